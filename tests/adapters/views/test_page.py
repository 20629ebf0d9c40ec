"""The report file in a real browser, against the reports that it was made from."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from support.browser import (
    MARKUP,
    assert_markup_is_text,
    choose,
    layout,
    open_report,
    plotted,
    shows,
)
from support.fleet import START, stream

from stream_kde.adapters.cli import main
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.views.page import traces
from stream_kde.adapters.views.page.detail import detail_of
from stream_kde.display import words
from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.wording import duration, percent

DENSITY = "#marginals .chart"
SIGNAL = ornstein_uhlenbeck(5_000, 0.1, seed=1)
TIMES = START + np.arange(SIGNAL.size)


async def curves(page, selector=DENSITY):
    return {trace.get("name"): trace for trace in await plotted(page, selector)}


async def test_a_report_file_shows_every_kind_of_series(page, tmp_path):
    tables = {"smooth": TopicSettings(spec=(-1, 1.5)), "vane": TopicSettings(circular=(0, 360))}
    pipeline = traces.TracingPipeline(Settings(topic=tables))
    joint = f"mast/.{MARKUP},v"
    for name, values in {
        "smooth": SIGNAL,
        "on and off": (SIGNAL > 0) * (130 + SIGNAL),
        "stray": np.where(TIMES % 500, 20 + SIGNAL, -140 + SIGNAL),
        "drifting": SIGNAL + np.linspace(0, 30, SIGNAL.size),
        "vane": 20 * SIGNAL % 360,
        "levels": TIMES[:700] // 7 % 7,
        "constant": np.ones(200),
        "single": [3.0],
        "young": [41.0, 42.0, 43.0],
        joint: np.column_stack([SIGNAL, 100 + SIGNAL[::-1] ** 2]),
    }.items():
        pipeline.extend(name, values, TIMES[: len(values)])
    pipeline.extend("smooth", [np.nan], [TIMES[-1] + 1])
    await open_report(page, tmp_path, pipeline, MARKUP)

    await choose(page, "smooth")
    report = pipeline.report("smooth")
    density, advice = report.density, report.advice
    assert [trace["y"] for trace in await plotted(page, DENSITY)] == [
        density.low,
        density.high,
        density.pdf,
        report.adaptive.pdf,
    ]
    assert [shape["x0"] for shape in (await layout(page, DENSITY))["shapes"]] == [-1, 1.5]
    await shows(page, "#cautions", f"outside -1 to 1.5 for {percent(report.spec.outside)}")
    await shows(page, "#advice", f"Sample every {duration(advice.interval)}")
    await shows(page, "#grounds", advice.reason)
    await shows(page, "#figures", duration(report.delta_star))
    shown = await page.locator("#marginals dd").all_inner_texts()
    assert list(map(float, shown)) == pytest.approx([*report.quantiles.values()][1:-1], abs=0.006)
    marks = {
        name: each["x"][0] for name, each in (await curves(page, "#inflation")).items() if name
    }
    assert marks == {"now": report.spacing, "advised": advice.interval, "δ*": report.delta_star}
    await shows(page, "#skipped", "1 skipped because the value is missing")
    await page.get_by_text("The mathematics").click()
    cell = report.estimate.cells[report.r_star, float(report.gamma_star)]
    await page.expect(page.locator("#cells .selected")).to_have_text(duration(cell.cadence))

    await page.get_by_label("Compare with").fill("drift")
    await page.keyboard.press("Enter")
    await shows(page, f"{DENSITY} .legend", "drifting")
    assert (await curves(page))["drifting"]["y"] == pipeline.report("drifting").density.pdf

    await choose(page, "drifting")
    await shows(page, "#advice", pipeline.report("drifting").summary[0])
    await shows(page, "#density-note", "It drifts")
    assert None not in await curves(page)  # the band's edges have no name
    await choose(page, "stray")
    assert 10 < (await layout(page, DENSITY))["xaxis"]["range"][0] < 19
    await choose(page, "on and off")
    assert [0] in [trace["x"] for trace in await plotted(page, DENSITY)]
    await choose(page, "vane")
    await shows(page, "#cautions", "360 is the same as 0")
    await choose(page, "levels")
    await shows(page, "#marginals", "and 3 more exact values")
    for name in ("young", "constant", "single"):
        await choose(page, name)
        await page.expect(page.locator("#inflation")).to_be_hidden()

    await choose(page, joint)
    (contour,) = await plotted(page, "#joint")
    assert np.transpose(contour["z"]).ravel().tolist() == pipeline.report(joint).grid.pdf
    await page.expect(page.locator("#joint .xtitle")).to_have_text(MARKUP)
    await page.expect(page.locator("#title")).to_have_text(MARKUP)
    await assert_markup_is_text(page)


async def test_the_reader_keeps_their_place_in_the_list(page, tmp_path):
    pipeline = traces.TracingPipeline(Settings())
    for number in range(1, 131):
        pipeline.extend(f"Room {number}", [1, 2, 3], np.arange(3) * (200 - number))
    pipeline.extend("Room 0", [1], [0])
    await open_report(page, tmp_path, pipeline)
    names, search = page.locator("#rows a"), page.get_by_role("searchbox", name="Search")
    await page.get_by_role("button", name="Series", exact=True).click()
    assert await names.all_inner_texts() == [f"Room {number}" for number in range(100)]
    await page.get_by_role("button", name="Next").click()
    await shows(page, "#count", "101 to 131 of 131")
    await page.get_by_role("button", name="Now every").click()
    await page.reload()
    await page.expect(names.first).to_have_text("Room 130")

    await search.fill("cellar")
    await shows(page, "#count", "No series matches")
    await search.fill("13 room")
    await page.expect(names).to_have_text(["Room 130", "Room 113", "Room 13"])
    await search.fill("")
    await search.press("Enter")
    await page.expect(page).to_have_title("Room 130 · file · stream-kde")
    await page.locator("article").evaluate("pane => { pane.scrollTop = 50 }")
    for key in ("ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await shows(page, "#name", "Room 129")
    assert await page.locator("article").evaluate("pane => pane.scrollTop") == 0

    # News that would sort the focused row to the end leaves it where it is.
    await page.evaluate(
        "take({ ...embedded, whole: false, rows: [{ series: 'Room 129', spacing: 1e6 }] })"
    )
    await page.expect(names.nth(1)).to_be_focused()
    await page.expect(names.nth(1)).to_have_text("Room 129")
    for _ in range(2):
        await page.keyboard.press("Tab")
    await page.expect(page.locator("article")).to_be_focused()

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.get_by_text("All series").click()
    await names.nth(60).scroll_into_view_if_needed()
    for go_back in (page.go_back, page.get_by_text("All series").click):
        before = await page.evaluate("scrollY")
        await names.nth(60).click()
        await shows(page, "#name", await names.nth(60).inner_text())
        assert await page.locator("article").evaluate("pane => pane.scrollWidth") <= 360
        await go_back()
        await page.expect(page.locator("article")).to_be_hidden()
        assert await page.evaluate("scrollY") == before > 1_000
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_replay_s_page_says_what_can_be_slowed_has_changed_or_is_silent(page, tmp_path):
    table, out, size = tmp_path / "=plant.csv", tmp_path / "out.html", SIGNAL.size
    stamps = np.datetime64("2026-03-01T00:00:00") + np.arange(size) * np.timedelta64(1, "m")
    steps = SIGNAL + 8 * (np.arange(size) >= 3_900)
    rows = [
        f"{stamp},{x:.4f},{y:.4f},{'' if row >= 2_000 else 'ERR' if row == 700 else x}"
        for row, (stamp, x, y) in enumerate(zip(stamps, SIGNAL[::-1], steps, strict=True))
    ]
    table.write_text("\n".join(["time,pm2.5,Level (%),dead", *rows]))
    result = CliRunner().invoke(main, ["replay", str(table), "--json", "--report", str(out)])
    reports = {each["series"]: each for each in map(json.loads, result.stdout.splitlines())}
    dust, level = reports["=plant/.pm2.5"], reports["=plant/.Level (%25)"]
    await page.context.set_offline(True)
    await page.goto(out.as_uri())

    slowed = sum(each["saving"] > 1 for each in reports.values())
    await shows(page, "#slowed", f"{slowed} of 3 series can be slowed")
    # The whole message goes at the shortest interval that any of its fields needs.
    kept = round(size * 60 / min(each["advice"]["interval"] for each in reports.values()))
    said = re.search(r"would be ([\d,]+)", await page.locator("#total").inner_text())[1]
    assert int(said.replace(",", "")) == pytest.approx(kept, abs=2)
    await shows(page, "#incidents", "1 open incident")
    await shows(page, "#silent", "=plant/.dead2 days earlier")
    await shows(page, "#reading", "Times without a zone are read as UTC")
    await shows(page, "#rows .device", "=plant")
    async with page.expect_download() as download:
        await page.get_by_text("Download CSV").click()
    saved = (await (await download.value).path()).read_text("utf-8-sig")
    by_name = {row["series"]: row for row in csv.DictReader(saved.splitlines())}
    assert by_name["'=plant/.dead"]["silent"] == "true"
    for key in ("interval", "saving"):
        assert float(by_name["'=plant/.pm2.5"][key]) == dust["advice"][key]
    savings = [float(row["saving"]) for row in by_name.values()]
    assert savings == sorted(savings, reverse=True)

    await page.get_by_role("searchbox", name="Search").fill("level (%)")
    await shows(page, "#rows .series", words.action(Report.from_json(json.dumps(level)).advice))
    await page.expect(page.locator("#rows a")).to_have_text(["=plant/.Level (%)"])
    await page.locator("#silent a").click()
    await shows(page, "#cautions", "Silent for 2.1 days")
    await shows(page, "#skipped", "1 skipped")

    await page.locator("#incidents a").click()
    await shows(page, "#name", "=plant/.Level (%)")
    await shows(page, "#extent", "2026-03-04 11:19:00, UTC")  # as in the file, though in Tokyo
    assert (await plotted(page, "#history"))[0]["y"][-1] == level["delta_star"]
    picture, marks = await plotted(page, "#past")
    await shows(page, "#past", "Mar 3")
    (began,) = marks["x"]
    assert abs(np.datetime64(began) - stamps[3_900]) < np.timedelta64(2, "h")
    shares, edges = np.array(picture["z"], float), np.array(picture["y"])
    means = (edges[1:] + edges[:-1]) / 2 @ shares
    assert means[[1, -2]] == pytest.approx([steps[60:120].mean(), steps[-80:-20].mean()], abs=0.5)

    async def means_of_ranges():
        both = await plotted(page, "#ranges")
        return [np.average(each["x"], weights=each["y"]) for each in both]

    split = float(await page.get_by_label("Second range from").input_value())
    later = stamps >= np.datetime64(int(split), "s")
    assert abs(later.argmax() - 3_900) <= 120
    assert await means_of_ranges() == pytest.approx(
        [steps[~later].mean(), steps[later].mean()], abs=0.2
    )
    await page.get_by_label("Second range from").select_option(index=0)
    assert (await means_of_ranges())[1] == pytest.approx(steps.mean(), abs=0.2)
    await page.get_by_label("Time zone").select_option("Asia/Tokyo")
    await shows(page, "#extent", "2026-03-04 20:19:00, Asia/Tokyo")

    # On paper, even from a phone, the list and the detail are both there, and no chart is cut.
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.evaluate("dispatchEvent(new Event('beforeprint'))")
    await page.emulate_media(media="print")
    await page.set_viewport_size({"width": 700, "height": 1_000})
    await page.expect(page.locator("#rows")).to_be_visible()
    for chart in ("#past", "#ranges", "#inflation", DENSITY):
        box = await page.locator(chart).bounding_box()
        assert (await layout(page, chart))["width"] == pytest.approx(box["width"], abs=1)
        assert 300 < box["x"] + box["width"] <= 700


async def test_a_comparison_lays_the_densities_over_each_other(page, tmp_path):
    files, out = [tmp_path / "before.csv", tmp_path / "after.csv"], tmp_path / "out.html"
    for path, shift in zip(files, (0, 3), strict=True):
        table = np.column_stack([TIMES, SIGNAL, SIGNAL[::-1] + shift])
        np.savetxt(path, table, "%.4f", ",", header="ts,alike,<img src=x>", comments="")
    result = CliRunner().invoke(main, ["compare", *map(str, files), "--report", str(out)])
    assert result.exit_code == 0, result.output
    await page.goto(out.as_uri())
    await shows(page, "#advice", "1 of 2 series differs")
    await shows(page, "h2", "<img src=x> differs")
    await shows(page, "dd", "+3.0")
    named = [trace for trace in await plotted(page, ".chart") if "name" in trace]
    peaks = [trace["x"][np.argmax(trace["y"])] for trace in named]
    assert peaks[1] - peaks[0] == pytest.approx(3, abs=0.1)
    await assert_markup_is_text(page)


@pytest.mark.parametrize("step", [0.02, 0.1, 0.5, 3])
def test_the_repetition_chart_s_caption_is_read_off_its_mark(step):
    pipeline = Pipeline()
    pipeline.extend("x", ornstein_uhlenbeck(TIMES.size, step, seed=2), TIMES)
    report = pipeline.report("x")
    chart = detail_of(report, traces.Trace(), ())["repetition"]
    marks = dict(chart["marks"])
    assert ("At δ*" in chart["note"]) == ("δ*" in marks)
    assert ("advised" in marks) == words.slows(report.advice)
    height = np.interp(marks.get("δ*", marks["now"]), *np.transpose(report.inflation))
    said = float(re.search(r"about ([\d.]+)", chart["note"])[1])
    assert said == pytest.approx(height, rel=0.06)
    assert ("The curve is uncertain" in chart["note"]) == (said > 2)


def test_a_quantised_sensor_s_past_has_no_empty_stripes():
    pipeline = Pipeline(history=True)
    pipeline.extend("x", np.round(SIGNAL * 5) / 10 + 9, 60 * np.arange(SIGNAL.size))
    report = pipeline.report("x")
    shares = np.mean(
        detail_of(report, traces.Trace(), report.estimate.history)["past"]["shares"], axis=0
    )
    assert shares[(shares.cumsum() > 0.01) & (shares.cumsum() < 0.99)].all()
    assert shares.sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("out", ["boiler.csv", "absent/out.html"])
def test_replay_refuses_to_write_over_its_input_or_to_nowhere(tmp_path, out):
    table = tmp_path / "boiler.csv"
    table.write_text(text := "ts,heat\n1,2\n2,3\n")
    result = CliRunner().invoke(main, ["replay", str(table), "--report", str(tmp_path / out)])
    assert result.exit_code
    assert "--report" in result.stderr
    assert table.read_text() == text


def test_history_stays_small_and_spans_the_whole_time():
    trace = traces.Trace()
    for time in range(2_000):
        trace.note(time, time + 1)
    times, advised = trace.points().T
    assert (times[0], times[-1]) == (0, 1_999)
    assert len(times) < 50
    assert np.diff(times).max() < 100
    assert (advised == times + 1).all()


def test_tracing_a_log_changes_no_report():
    plain, traced = Pipeline(), traces.TracingPipeline(Settings())
    for topic, payload in stream(2, 400):
        for pipeline in (plain, traced):
            pipeline.take(Message(topic, payload, 2 * START))
    # A page turns alerts on, so its reports also say from when each series is watched.
    assert [replace(each, watched_from=None) for each in traced.reports()] == list(plain.reports())
    assert traced.changed == plain.changed
    assert len(traced.histories["plant/1"].points()) > 3


def test_the_chart_library_is_found_without_importing_it():
    code = (
        "import sys; from stream_kde.adapters.views.page.document import chart_library; "
        "print(chart_library().is_file(), 'plotly' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False\n"
