"""History in a state folder, and the commands `show`, `history` and `compare`."""

import asyncio
import csv
import io
import json
import shutil
import sqlite3
import time
from contextlib import closing
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from support import ROOT
from support.fleet import ServiceProcess, publish
from support.live import until

from stream_kde.adapters.aio import Reading, watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.files.log import GAP_TOPIC, log_line
from stream_kde.adapters.history.archive import whole_history
from stream_kde.adapters.history.export import rows_of
from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.storage.recovery import saved_pipeline
from stream_kde.adapters.storage.store import FILE_NAME, Row, Store
from stream_kde.history.calendar import DAY, HOUR
from stream_kde.history.spans import aged
from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.state import encode

MARCH = 1_740_787_200.0  # the first, in 2025
TIMES = MARCH + np.arange(0, 2 * DAY, 60)
STEADY = 20 + ornstein_uhlenbeck(TIMES.size, 1.0, seed=1)
WARMER = 20 + ornstein_uhlenbeck(TIMES.size, 1.0, seed=2) + 2 * (TIMES >= MARCH + DAY)
SERIES = {"a/.heat": STEADY, "b/.heat": WARMER, "=off/.heat": STEADY, "none/.heat": STEADY}


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def lines(*arguments):
    return [json.loads(line) for line in command(*arguments, "--json").stdout.splitlines()]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")

    async def source():
        for row, moment in enumerate(TIMES.tolist()):
            for series, values in SERIES.items():
                yield Reading(series, values[row], moment)

    async def run():
        tables = {"b": TopicSettings(spec=(-np.inf, 21)), "none": TopicSettings(history=False)}
        async with watch(source(), state=folder, settings=Settings(topic=tables)) as reports:
            return [report async for report in reports]

    asyncio.run(run())
    return folder


def test_show_marks_a_sensor_long_silent_and_gives_the_share_outside_its_limits(state):
    (report,) = lines("show", "b", "--state", state)
    assert report["silence"] == {
        "since": TIMES[-1],
        "age": pytest.approx(time.time() - TIMES[-1], abs=600),
    }
    spec = report["spec"]
    assert (spec["low"], spec["high"]) == (None, 21)
    assert spec["outside"] == pytest.approx(np.mean(WARMER > 21), abs=0.005)
    assert spec["interval"][0] < spec["outside"] < spec["interval"][1]


def test_the_first_release_s_series_are_marked_silent_too(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved" / "folder-1", tmp_path / "old")
    with mock.patch("time.time", return_value=4e9):
        assert all(report["silence"] for report in lines("show", "--state", folder))


def test_show_takes_a_range_in_a_zone(state):
    arguments = "show", "b", "--state", state, "--timezone", "Asia/Kolkata"
    arguments += "--from", "2025-03-02 06:00", "--to", "2025-03-02T14:00"
    (found,) = lines(*arguments)
    start = MARCH + DAY + HOUR / 2
    inside = WARMER[(start <= TIMES) & (start + 8 * HOUR > TIMES)]
    assert (found["start"], found["readings"]) == (start, 480)
    assert found["observed"] == pytest.approx(8 * HOUR, rel=1e-3)
    assert found["quantiles"]["0.5"] == pytest.approx(np.median(inside), abs=0.1)
    assert found["spec"]["outside"] == pytest.approx(np.mean(inside > 21), abs=0.02)
    assert "2025-03-02 06:00:00  2025-03-02 14:00:00" in command(*arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("show", "--from", "1h"), "no history in that range"),
        (("show", "none", "--to", "1h"), "no such history"),
        (("show", "--from", "06:00"), "is no time"),
        (("show", "--from", "1d", "--to", "2d"), "ends before it begins"),
        (("history", "--timezone", "Mars"), "zone 'Mars' is unknown"),
        (("compare", "a", "nothing"), "no readings for 'nothing'"),
    ],
)
def test_a_mistake_is_named(state, arguments, words):
    assert words in command(*arguments, "--state", state, status=1).stderr


def test_history_exports_the_same_hours_as_csv_and_parquet(state, tmp_path):
    rows = list(csv.DictReader(io.StringIO(command("history", "--state", state).stdout)))
    command("history", "--state", state, "--out", tmp_path / "all.parquet")
    table = pq.read_table(tmp_path / "all.parquet")
    assert [row["series"] for row in rows[::48]] == ["'=off/.heat", "a/.heat", "b/.heat"]
    assert rows[49]["start"] == "2025-03-01T01:00:00.000Z"
    assert table["start"][49].as_py().timestamp() == MARCH + HOUR
    hours = STEADY.reshape(48, 60)
    for column, expected in (("mean", hours.mean(axis=1)), ("max", hours.max(axis=1))):
        assert [float(row[column]) for row in rows[:48]] == pytest.approx(expected, abs=1e-3)
        assert table[column].to_pylist()[:48] == pytest.approx(expected, abs=1e-3)


def test_history_gives_a_north_wind_s_hours_as_north(tmp_path):
    settings = Settings(topic={"wind": TopicSettings(circular=(0, 360))})
    pipeline = Pipeline(settings, history=True)
    pipeline.extend("wind", 10 * (STEADY - 20) % 360, TIMES)
    Store(tmp_path, create=True).close()
    (rows,) = rows_of(tmp_path, [pipeline.report("wind")], Range())
    directions = np.array([row[5:] for row in rows])
    assert np.abs((directions + 180) % 360 - 180).max() < 50
    assert (directions[:, 1] > 300).all()


def test_compare_takes_two_ranges_or_two_topics_of_saved_state(state):
    first, *rest = lines("compare", "..2025-03-02", "2025-03-02..", "--state", state)
    assert (first["series"], first["differs"]) == ("b/.heat", True)
    assert first["shift"] == pytest.approx(2, abs=0.2)
    assert [row["differs"] for row in rest] == [False, False]
    (row,) = lines("compare", "a", "b", "--to", "2025-03-02", "--state", state)
    assert (row["series"], row["differs"]) == ("a/.heat against b/.heat", False)
    assert lines("compare", "a", "b", "--from", "2025-03-02", "--state", state)[0]["differs"]


def table(path, rows, **columns):
    content = np.column_stack([TIMES, *columns.values()])[rows]
    np.savetxt(path, content, "%.3f", ",", header=",".join(["time", *columns]), comments="")
    return path


def test_compare_matches_the_columns_of_two_files_and_sorts_them(tmp_path):
    a = table(tmp_path / "a.csv", slice(1_440), steady=STEADY, warmer=WARMER, extra=STEADY)
    b = table(tmp_path / "b.csv", slice(1_440, None), warmer=WARMER, steady=STEADY)
    found = [(row["series"], row["differs"]) for row in lines("compare", a, b)]
    assert found == [("a/.warmer", True), ("a/.steady", False)]
    result = command("compare", a, b, "--report", tmp_path / "out.html")
    assert "1 of 2 series differs" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "'a/.extra' is on one side only" in result.stderr
    assert result.stdout.splitlines()[2].split()[:2] == ["a/.warmer", "differs"]
    assert "missing.csv" in command("compare", a, tmp_path / "missing.csv", status=1).stderr


def test_a_counter_that_has_no_rate_yet_does_not_stop_the_others_being_compared(tmp_path):
    once = np.where(TIMES == MARCH, 1, np.nan)
    path = table(tmp_path / "log.csv", slice(1_440), energy=STEADY.cumsum(), once=once)
    assert [row["series"] for row in lines("compare", path, path, "--counter")] == ["log/.energy"]


def test_compare_takes_two_ranges_or_two_columns_of_a_file(tmp_path):
    path = table(tmp_path / "log.csv", slice(None), steady=STEADY, warmer=WARMER)
    (row,) = lines("compare", path, "..2025-03-02", "2025-03-02..", "--series", "warmer")
    assert (row["differs"], row["shift"]) == (True, pytest.approx(2, abs=0.2))
    (row,) = lines("compare", path, "steady", "warmer", "--to", "2025-03-02")
    assert (row["series"], row["differs"]) == ("log/.steady against log/.warmer", False)


@pytest.mark.parametrize(
    "ending",
    [Message("pump/status", b"offline", 0), Message(GAP_TOPIC, b"", 0)],
    ids=["will", "recorder"],
)
def test_ranges_of_a_log_are_held_as_replay_holds_them(tmp_path, ending):
    # It reports on change, and is at 50 for a tenth of each cycle. Twice a day it is cut off there.
    messages, random = [], np.random.default_rng(1)
    for start in np.arange(MARCH, MARCH + 2 * DAY, 1_800):
        rest = 1_620 + random.uniform(-50, 50)
        if start % (DAY / 2) != 3_600:
            messages.append(Message("pump/flow", b"0", start))
        else:
            messages.append(replace(ending, received=start))
        messages.append(Message("pump/flow", b"%.2f" % random.normal(50), start + rest))
    (log := tmp_path / "pump.log").write_bytes(b"".join(map(log_line, messages)))
    (whole,) = lines("compare", log, log)
    (ranged,) = lines("compare", log, "2025-01-01..", "..2026-01-01")
    assert ranged["quantiles"]["a"] == pytest.approx(whole["quantiles"]["a"], abs=0.02)


def test_a_value_that_holds_into_a_range_counts_there(tmp_path):
    path, holds = tmp_path / "door.csv", np.tile([600.0, 5_400], 40)
    rows = np.column_stack([MARCH + holds.cumsum() - holds, np.arange(80) % 2])
    np.savetxt(path, rows, "%d", ",", header="time,open", comments="")
    (row,) = lines("compare", path, "2025-03-01 00:20..2025-03-01 01:30", "..2025-03-01 00:10")
    assert (row["gap"], row["shift"]) == (1, -1)


def test_a_damaged_history_is_named_and_the_rest_still_opens(state, tmp_path):
    folder = shutil.copytree(state, tmp_path / "copy")
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        db.execute("UPDATE spans SET data = substr(data, 1, 99)")
    assert "is damaged" in command("history", "--state", folder, status=1).stderr
    assert len(lines("show", "--state", folder)) == 4


def test_filing_a_day_at_a_time_and_twice_over_bounds_the_disk_and_loses_nothing(tmp_path):
    pipeline, times = Pipeline(history=True, archived=True), MARCH + np.arange(0, 100 * DAY, 900)
    pipeline.extend("a", np.sin(times), times)
    estimate = pipeline.report("a").estimate
    with closing(Store(tmp_path, create=True)) as store:
        for start in range(0, len(estimate.history) - 30, 30):
            store.write(
                [Row("sums", "a", 0, b"", estimate.history[max(start - 9, 0) : start + 30])]
            )
    assert encode(whole_history(tmp_path, pipeline.report("a"))) == encode(aged(estimate.history))
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        count, largest = db.execute("SELECT count(*), max(length(data)) FROM spans").fetchone()
    assert count < 300
    assert largest <= 2048


async def test_history_survives_kill_9_exactly_and_goes_with_a_reset(mosquitto, tmp_path):
    rows = [{"ts": t, "value": x} for t, x in zip(TIMES.tolist(), STEADY.tolist(), strict=True)]
    messages = [("plant/a", json.dumps(rows[k : k + 10]).encode()) for k in range(0, len(rows), 10)]
    service = ServiceProcess(tmp_path, mosquitto.url, "[service]\ncheckpoint = 0.05")

    def filed():
        with closing(Store(service.state)) as store:
            return store.spans("plant/a")

    def feed(start, stop):
        service.start()
        service.wait_for("healthy")
        publish(mosquitto, messages[start:stop])
        service.wait_for_messages(stop)

    try:
        await asyncio.to_thread(feed, 0, 250)
        await until(filed)
        service.stop(9)
        await asyncio.to_thread(feed, 250, len(messages))
        with saved_pipeline(service.state) as saved:
            spans = whole_history(service.state, saved.report("plant/a"))
        await asyncio.to_thread(command, "reset", "plant/a", "--state", service.state)
        await until(lambda: not filed())
    finally:
        service.stop(9)
    undisturbed = Pipeline(history=True)
    undisturbed.extend("a", STEADY, TIMES)
    assert encode(spans) == encode(undisturbed.report("a").estimate.history)
