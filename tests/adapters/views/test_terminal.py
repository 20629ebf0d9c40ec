import io
import re

import numpy as np
import pytest
from msgspec import structs
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Overdue, Spec
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.views import terminal
from stream_kde.display import words
from stream_kde.simulators import diffusion
from stream_kde.wording import duration

NOISE = np.random.default_rng(0).normal(size=3000)


def report_on(values, name="tank"):
    pipeline = Pipeline()
    pipeline.extend(name, values, 0.02 * np.arange(len(values)))
    return pipeline.report(name)


def shown(reports, encoding="utf-8", **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    terminal.show(reports, Console(file=file, width=80, **options))
    file.seek(0)
    return file.read()


def test_one_report_and_a_table_lead_with_the_same_advice():
    report = report_on(np.cumsum(NOISE))
    interval, knee = duration(report.advice.interval), duration(report.delta_star)
    assert shown([report]).splitlines()[1].startswith(f"Sample every {interval},")
    assert f"δ* is {knee}" in shown([report])
    heading, row = (re.split("  +", line) for line in shown([report] * 4).splitlines()[:2])
    assert heading[:5] == ["series", "advice", "saving", "now every", "δ*"]
    assert row[1].endswith(interval)
    assert row[4].startswith(knee)


def test_no_word_reads_as_an_order_to_sample_faster():
    report = report_on(NOISE)
    assert report.status == "undersampled"
    for text in (shown([report]), shown([report] * 4)):
        assert "undersampled" not in text
        assert "keep" in text.lower()


def test_silence_limits_outages_and_cycles_are_told():
    report = structs.replace(
        report_on(NOISE),
        silence=Overdue(since=0, age=30 * 86_400),
        spec=Spec(low=None, high=2.0, outside=0.023, interval=(0.01, 0.04)),
        observed=300.0,
        excluded=3_300.0,
        cycle=7.3,
        unit="bar",
        circular=(0, 360),
        skipped={"fault_code": 5},
    )
    text = " ".join(shown([report]).split())
    assert text.startswith("tank Silent for 30 days")
    for part in ("above 2 bar for 2.3% of the time", "55 min, or 92% of the time", "every 7.3 s"):
        assert part in text
    assert "silent 30 days, 2.3% outside, 92% outage, 5 fault codes, wraps at 360" in shown(
        [report] * 4
    )
    assert "utage" not in shown([structs.replace(report, excluded=3.0)])


@pytest.mark.parametrize("long", ["x" * 200, "温" * 90])
def test_a_long_name_loses_its_middle_and_the_advice_stays_on_the_screen(long):
    reports = [report_on(NOISE[:99], f"{n}{long}/.pm2%2E5") for n in range(4)]
    lines = Text.from_ansi(shown(reports, force_terminal=True)).plain.splitlines()
    assert max(map(cell_len, lines)) <= 80
    for number, line in enumerate(lines[1:5]):
        assert re.match(
            rf"{number}\S+ ?\.\.\.\S+/\.pm2\.5 +{words.action(reports[0].advice)}", line
        )


def test_the_plot_has_the_shape_of_the_density():
    two_modes = NOISE + np.where(np.arange(3000) % 4, -6, 6)
    text = terminal.describe(report_on(two_modes)).plain
    lines = [line for line in text.splitlines() if line.startswith(" ")][:6]
    heights = [sum(line[n : n + 1].strip() != "" for line in lines) for n in range(2, 66)]
    assert (max(heights[:25]), max(heights[30:34])) == (6, 0)
    assert max(heights[40:]) in (2, 3)


def test_values_keep_the_digits_that_differ():
    assert "95% 101325.016" in terminal.describe(report_on(101325 + NOISE / 100)).plain


def test_a_counter_s_rate_is_said_to_be_one():
    pipeline = Pipeline(Settings().overridden(counter=True, unit="kWh"))
    pipeline.extend("meter", np.abs(NOISE).cumsum(), np.arange(NOISE.size))
    for count in (1, 4):
        assert "kWh/s" in shown([pipeline.report("meter")] * count)


def test_atoms_are_named():
    text = shown([report_on(np.where(np.arange(3000) % 100 < 70, 0, 130 + NOISE))])
    assert "exactly 0 for 70% of the time" in " ".join(text.split())


@pytest.mark.parametrize(
    "values", [[4.5], [4.5] * 99, NOISE * 1e-30, NOISE * 1e30, NOISE.reshape(-1, 2)]
)
@pytest.mark.parametrize("count", [1, 4])
def test_any_report_prints_in_ascii(values, count):
    assert shown([report_on(values, "größe")] * count, "ascii").count("gr??e") == count


@pytest.mark.parametrize("count", [1, 4])
def test_a_name_stays_text(count):
    reports = [report_on(NOISE, "[red]\x1b[2J\u202e")] * count
    assert shown(reports).count(r"[red]\x1b[2J\u202e") == count
    assert "\x1b[2J" not in shown(reports, force_terminal=True)


def test_a_joint_series_reports_the_adaptive_curve_of_its_first_field():
    values = diffusion(20_000, 0.1, seed=1, d=2) + np.array([50, 0])
    pipeline = Pipeline()
    pipeline.extend("mast/.u,v", values, np.arange(len(values)))
    curve = pipeline.report("mast/.u,v").adaptive
    assert np.trapezoid(curve.pdf, curve.x) == pytest.approx(1, abs=0.02)
    assert np.trapezoid(np.multiply(curve.x, curve.pdf), curve.x) == pytest.approx(50, abs=1)
