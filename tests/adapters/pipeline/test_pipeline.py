"""The pipeline with real estimators: reports, saved state, limits and failures."""

import csv
import gc
import json
import math
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from unittest import mock

import jsonschema
import msgspec
import numpy as np
import pytest
from support import ROOT
from support.probe import NOW, message

from stream_kde import StateError, StreamKDE
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Reading
from stream_kde.adapters.settings import Limits, Settings
from stream_kde.adapters.settings.overrides import with_overrides
from stream_kde.printed.paper_settings import PaperSettings
from stream_kde.simulators import ornstein_uhlenbeck

DOCS = ROOT / "docs"
SCHEMA = json.loads((DOCS / "report.schema.json").read_text(encoding="utf-8"))


def pipeline_with(**keys):
    return Pipeline(Settings().overridden(**keys))


def signal(size, seed=1):
    return ornstein_uhlenbeck(size, 0.1, seed=seed), NOW + 0.1 * np.arange(size)


def publish(pipeline, values, times, topic="t", received=None):
    for value, time in zip(values.tolist(), times.tolist(), strict=True):
        pipeline.take(message({"ts": time, "value": value}, received or time, topic))
    return pipeline


def checked(report):
    """The report as plain JSON, once it has passed the schema and come back unchanged."""
    plain = json.loads(report.to_json(), parse_constant=pytest.fail)
    jsonschema.validate(plain, SCHEMA)
    assert Report.from_json(report.to_json()) == report
    return plain


def test_a_report_is_that_of_the_estimator_fed_directly():
    values, times = signal(20_000)
    report = publish(Pipeline(), values, times).report("t")
    kde = StreamKDE()
    kde.update_many(values, times)
    estimate, plain = kde.estimate(), checked(report)
    assert (report.topic, plain["readings"], plain["end"]) == (
        "stream_kde/t/estimate",
        20_000,
        times[-1],
    )
    assert (plain["status"], plain["delta_star"]) == (estimate.status, estimate.delta_star)
    assert plain["quantiles"]["0.95"] == estimate.quantile(0.95) == report.estimate.quantile(0.95)
    assert plain["saving"] == estimate.advice.saving
    x, pdf, low, high = (np.array(column) for column in plain["density"].values())
    assert pdf == pytest.approx(estimate.pdf(x), rel=1e-3, abs=1e-4)
    assert np.trapezoid(pdf, x) == pytest.approx(1, abs=0.01)
    assert len(low) == len(x)
    assert (low <= high).all()
    assert {(cell.r, float(cell.gamma)) for cell in report.cells} == set(estimate.cells)
    assert plain["inflation"]
    assert len(report.to_json()) < 15_000


@pytest.mark.parametrize(
    "values",
    [
        [5.0],
        [5.0] * 3000,
        [0.0, 1.0] * 1500,
        [1e200],
        [1e140, -1e140, 0.0],
        np.arange(3000.0),
        np.arange(50) * 1e-300,
    ],
    ids=["one", "constant", "switch", "none accepted", "huge", "counter", "tiny"],
)
def test_reports_of_odd_series_are_strict_json(values):
    pipeline = Pipeline()
    pipeline.extend("a+b #1", values, np.arange(len(values)))
    report = pipeline.report("a+b #1")
    assert checked(report)["readings"] + sum(report.skipped.values()) == len(values)
    assert report.topic == "stream_kde/a%2Bb %231/estimate"


def test_the_schema_and_the_manual_are_those_of_the_report_type():
    def shapes(schema):
        return {name: list(shape["properties"]) for name, shape in schema["$defs"].items()}

    assert shapes(SCHEMA) == shapes(msgspec.json.schema(Report))
    manual = (DOCS / "reports.md").read_text(encoding="utf-8")
    assert [key for key in Report.__struct_fields__ if f"`{key}`" not in manual] == []


def test_a_recording_whose_clock_steps_back_gives_one_report_as_rows_and_as_messages(shared):
    with (shared / "recordings" / "nab_machine_temperature.csv").open() as file:
        rows = list(csv.DictReader(file))
    live, replayed = Pipeline(), Pipeline()
    for k, row in enumerate(rows):
        live.take(message(row, NOW + k / 5000))
    times = [
        datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC).timestamp() for row in rows
    ]
    replayed.extend("t", [float(row["value"]) for row in rows], times)
    report = replayed.report("t")
    assert live.report("t").to_json() == report.to_json()
    assert (report.readings, report.clock_steps, report.end) == (len(rows), 1, times[-1])


def test_a_gap_carries_no_weight():
    pipeline = pipeline_with(max_hold=1e6)
    for second, payload in [(0, "1"), (30, "unavailable"), (1000, "2"), (1010, "null")]:
        pipeline.take(message(payload, NOW + second))
    report = pipeline.report("t")
    assert (report.observed, report.clock, report.skipped) == (40, "arrival", {"missing": 2})


def test_an_untimed_backlog_is_not_taken_for_the_sampling_rate():
    pipeline = Pipeline()
    for k, second in enumerate([*range(0, 500, 10), *(5000 + np.arange(400) / 5000)]):
        pipeline.take(message(str(k % 7), NOW + float(second)))
    report = pipeline.report("t")
    assert (report.readings, report.spacing) == (450, pytest.approx(10, rel=0.01))


def test_restarts_with_redelivery_end_in_the_uninterrupted_report():
    values, times = signal(6000)
    times[3000:] -= 1.25
    disk, pipeline, start = {}, Pipeline(), 0
    for end in (5, 700, 2999, 3001, 3002, 3010, 6000):
        publish(pipeline, values[start:end], times[start:end])
        disk["t"], state = pipeline.export_series("t"), pipeline.export_state()
        pipeline = Pipeline(recall=disk.get)
        pipeline.import_state(state)
        pipeline.gap(times[end - 1] + 0.05)
        start = max(end - 25, 0)
    resumed, whole = pipeline.report("t"), publish(Pipeline(), values, times).report("t")
    assert resumed.skipped == pipeline.skipped == {"duplicate": 5 + 5 * 25}
    assert msgspec.structs.replace(resumed, skipped={}) == whole


def test_evicted_series_keep_their_place_and_hear_of_gaps():
    disk = {}
    evicting = Pipeline(Settings(limits=Limits(series=1)), recall=disk.get)
    steady = Pipeline()
    for second, topic, payload in [
        (0, "d/x", "1"),
        (9, "d/x", "2"),
        (10, "d/LWT", "Offline"),
        (20, "d/x", "3"),
    ]:
        for pipeline in (evicting, steady):
            pipeline.take(message(payload, NOW + second, topic))
        for name in list(evicting.resident):
            disk[name] = evicting.export_series(name)
            evicting.release(name)
    evicting.take(message("1", topic="new"))
    assert (evicting.series, list(evicting.resident)) == (["d/x"], [])
    assert evicting.skipped == {"too_many_series": 1}
    assert list(evicting.reports()) == list(steady.reports())
    evicting.forget("d/x")
    evicting.take(message("1", topic="new"))
    assert (evicting.series, evicting.changed) == (["new"], {"new"})


def test_a_paused_series_takes_nothing():
    disk = {"t": publish(Pipeline(), *signal(10)).export_series("t")}
    pipeline = Pipeline(recall=disk.get)
    pipeline.expect("t")
    pipeline.paused.add("t")
    pipeline.take(message("1", NOW + 5))
    assert (pipeline.report("t").readings, pipeline.skipped) == (10, {})


def test_state_whose_sums_do_not_apply_is_refused():
    data = publish(pipeline_with(window=60.0), *signal(10)).export_series("t")
    with pytest.raises(StateError, match="bounds was None"):
        pipeline_with(bounds=(0.0, 1.0)).import_series("t", data)
    compatible = pipeline_with(window=90.0, missing=(-127.0,), paper=PaperSettings(at=(0.0,)))
    compatible.import_series("t", data)
    assert compatible.report("t").readings == 10


def test_damaged_or_misplaced_state_is_refused_and_never_started_afresh():
    data = publish(Pipeline(), *signal(10)).export_series("t")
    for name, bad in [("t", data[:-1]), ("t", b""), ("u", data), ("t", Pipeline().export_state())]:
        with pytest.raises(StateError):
            Pipeline().import_series(name, bad)
    pipeline = Pipeline(recall=lambda name: data[:-1])
    pipeline.expect("t")
    pipeline.take(message("1"))
    assert (list(pipeline.resident), pipeline.skipped) == ([], {"failed": 1})


def test_one_failing_series_does_not_stop_the_rest(caplog):
    pipeline = Pipeline()
    pipeline.add(Reading("t/.a", (1, 2), NOW))
    pipeline.take(message({"a": 1, "b": 2}, NOW + 1))
    assert pipeline.skipped == {"failed": 1}
    assert "must hold 2" in caplog.text
    with mock.patch.object(
        StreamKDE, "estimate", side_effect=[MemoryError, StreamKDE().estimate()]
    ):
        assert [report.series for report in pipeline.reports()] == ["t/.b"]
    assert pipeline.skipped == {"failed": 2}


def test_joint_fields_report_as_joint_columns_do():
    (u, times), (v, _) = signal(3000), signal(3000, seed=2)
    live, replayed = pipeline_with(joint=(("u", "v"),)), Pipeline()
    for time, a, b in zip(times.tolist(), u.tolist(), (v + 10).tolist(), strict=True):
        live.take(message({"ts": time, "v": b, "u": a}, time))
    replayed.extend("t/.u,v", np.column_stack((u, v + 10)), times)
    (report,) = live.reports()
    assert report == replayed.report("t/.u,v")
    medians = [marginal["quantiles"]["0.5"] for marginal in checked(report)["marginals"]]
    assert medians == pytest.approx([np.median(u), np.median(v) + 10], abs=0.1)
    (across, up), pdf = report.grid.axes, np.reshape(report.grid.pdf, (32, 32))
    assert pdf[12, 20] == pytest.approx(report.estimate.pdf([[across[12], up[20]]])[0], rel=0.01)


@pytest.mark.parametrize("dimensions", [1, 4])
@pytest.mark.parametrize("size", [1, 3000])
def test_estimates_at_given_points_are_reported(dimensions, size):
    at = ((0.0,) * dimensions, (1.5,) * dimensions)
    pipeline = pipeline_with(at=at)
    pipeline.extend("t", np.random.default_rng(1).normal(size=(size, dimensions)), range(size))
    plain = checked(pipeline.report("t"))
    assert [tuple(point["x"]) for point in plain["points"]] == list(at)
    assert size == 1 or plain["points"][0]["pdf"] > 2 * plain["points"][1]["pdf"]


def test_the_paper_calibration_runs_beside_the_measured_one_and_is_saved_with_it():
    from stream_kde.paper import PaperKDE

    settings = PaperSettings(n=105, at=(0.0,))
    values, times = signal(5000)
    first = publish(pipeline_with(paper=settings), values[:900], times[:900])
    second = pipeline_with(paper=settings)
    second.import_series("t", first.export_series("t"))
    second.extend("t", values[900:], times[900:])
    alone = PaperKDE(settings)
    alone.update_many(values, times)
    report = second.report("t")
    assert report.paper == alone.estimate().summary()
    assert checked(report)["paper"]["progress"] == 1
    assert msgspec.structs.replace(report, paper=None) == publish(Pipeline(), values, times).report(
        "t"
    )


def test_a_series_costs_a_few_kibibytes_beside_its_estimator():
    class Nothing:
        recorder = None

        def __init__(self, settings):
            self.settings = settings

        def update(self, x, t):
            pass

    with mock.patch("stream_kde.adapters.pipeline.series.new_estimator", Nothing):
        pipeline = Pipeline()
        tracemalloc.start()
        for k in range(100 * 600):  # past the messages that are kept as a sample
            pipeline.take(message({"ts": NOW + k, "value": math.sin(k)}, NOW + k, f"s/{k % 100}"))
        used, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert used / len(pipeline.series) < 8 * 1024


def test_the_reports_of_many_young_series_do_not_keep_their_sums():
    pipeline = Pipeline()
    for k in range(20):
        pipeline.extend(f"s/{k}", [1.0, 2.5, 4.0], [0, 1, 2])
    expected = pipeline.report("s/0").estimate.quantile(0.3)
    tracemalloc.start()
    reports = list(pipeline.reports())
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used / len(reports) < 50 * 1024
    assert reports[0].estimate.quantile(0.3) == expected


def test_the_pipeline_is_made_without_importing_numba():
    code = "import sys; from stream_kde.adapters.pipeline.pipeline import Pipeline; Pipeline()"
    code += "; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_limits_that_are_open_at_both_ends_are_none():
    pipeline = Pipeline(Settings().overridden(spec=(-np.inf, np.inf)))
    pipeline.extend("flow", np.arange(10.0), np.arange(10.0))
    assert pipeline.report("flow").spec is None


def test_topics_past_the_limit_are_freed_without_the_garbage_collector():
    pipeline = Pipeline(with_overrides(Settings(), {"limits.series": 10}))
    gc.collect()
    gc.disable()
    try:
        for number in range(8_000):
            pipeline.take(message(1, NOW, f"new/{number}"))
        assert gc.collect() < 2_000
    finally:
        gc.enable()
