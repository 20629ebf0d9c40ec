"""How a table's times are read, and its rows put in order."""

import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from support.tables import MOMENTS, START, TIMES, VALUES, rows

from stream_kde.adapters.files import batches, source
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.recording import read_batches


@pytest.mark.parametrize("text", [rows("{v}"), "level\n" + rows("{c}"), rows('{{"a": {v}}}')])
def test_a_rate_times_the_rows(read, small_blocks, text):
    with pytest.raises(FileError, match="--rate"):
        read(text)
    assert list(read(text, rate=4).values()) == [(VALUES, [n / 4 for n in range(40)])]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Time (s),x\n" + rows("{n},{v}"), 1),
        ("t,x\n" + rows("{n},{v}"), 1),
        ("elapsed_ms,x\n" + rows("{n},{v}"), 1e-3),
        ("millis,x\n" + rows("{n},{v}"), 1e-3),
        ("time,x\nmin,V\n" + rows("{n},{v}"), 60),
        (rows('{{"time_ms": {n}, "x": {v}}}'), 1e-3),
    ],
)
def test_relative_times_take_the_unit_in_their_name(read, text, seconds):
    assert read(text) == {"log/.x": (VALUES, pytest.approx([n * seconds for n in range(40)]))}


def test_times_of_day_pass_midnight(read, small_blocks):
    _, times = read("time,x\n" + rows("{t:%H:%M:%S},{v}") + "Total,9\n")["log/.x"]
    assert times == [22 * 3600 + 600 * n for n in range(40)]


def test_a_date_with_its_hour_is_no_epoch(read):
    hours = [START + timedelta(hours=n) for n in range(40)]
    found = read("measured;x\n" + rows("{t:%Y%m%d%H};{v}", hours))
    assert found == {"log/.x": (VALUES, [hour.timestamp() for hour in hours])}


def test_sessions_that_start_from_zero_are_not_shuffled_together(read):
    found = read("millis,x\n" + rows("{n}000,{v}") * 5)
    assert found == {"log/.x": (VALUES * 5, list(range(40)) * 5)}


def test_a_zone_moves_only_times_that_have_none(read):
    text = "time,x\n2024-03-31 01:30,1\n2024-03-31 03:30,2\n2024-03-31T02:30Z,4\n"
    first = datetime(2024, 3, 31, 0, 30, tzinfo=UTC).timestamp()
    assert read(text, timezone="Europe/Paris")["log/.x"][1] == [first, first + 3600, first + 7200]
    read(text)
    assert any("read as UTC" in note for note in read.summary.notes)


def test_fractions_read_alike_in_every_form(read):
    moments = [moment + timedelta(microseconds=81_007 * n) for n, moment in enumerate(MOMENTS)]
    for form in ("%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f000Z", "%d.%m.%Y %H:%M:%S,%f"):
        found = read("time;x\n" + rows(f"{{t:{form}}};{{v}}", moments))
        assert found["log/.x"][1] == [moment.timestamp() for moment in moments]


def test_day_and_month_are_asked_for_only_when_they_matter(read, small_blocks):
    early = [moment - timedelta(days=10) for moment in MOMENTS]
    for form in ("%d/%m/%Y", "%m/%d/%Y"):  # Only one order runs on across midnight.
        unbroken = read("time,x\n" + rows(f"{{t:{form} %H:%M}},{{v}}", early))
        assert unbroken["log/.x"][1] == [t.timestamp() for t in early]
    early[12:] = [moment + timedelta(hours=12) for moment in early[12:]]
    text = "time,x\n" + rows("{t:%d/%m/%Y %H:%M},{v}", early)
    with pytest.raises(FileError, match=r"02/01/2024 22:00 .* --date-order dmy"):
        read(text)
    assert read(text, date_order="dmy")["log/.x"][1] == [t.timestamp() for t in early]
    assert read(text + "13/01/2024 00:00,1\n")["log/.x"][1][:40] == [t.timestamp() for t in early]
    one_day = read("".join(text.splitlines(True)[:9]))
    assert np.diff(one_day["log/.x"][1]).tolist() == [600] * 7
    assert any("--date-order" in note for note in read.summary.notes)


def test_a_clock_that_steps_back_keeps_its_order_either_way_up(read):
    lines = rows("{e},{v}").splitlines(True)
    lines, times = lines[:20] + lines[14:], TIMES[:20] + TIMES[14:]
    for saved in (lines, lines[::-1]):
        assert read("ts,x\n" + "".join(saved))["log/.x"][1] == times


def test_sorting_in_spans_equals_sorting_in_memory(monkeypatch):
    monkeypatch.setattr(batches, "_SORTED_AT_ONCE", 1024)
    times = np.random.default_rng(0).integers(0, 3000, (20, 2, 500)).astype(float)
    values = np.arange(times.size, dtype=float).reshape(times.shape)
    given = [
        [batches.Column("ab"[s], values[b, s], times[b, s]) for s in (0, 1)] for b in range(20)
    ]
    result = list(batches.sorted_batches(given))
    assert max(sum(len(column.times) for column in batch) for batch in result) < 5000
    found = np.concatenate([c.values for batch in result for c in batch if c.series == "b"])
    order = np.argsort(times[:, 1].ravel(), kind="stable")
    np.testing.assert_array_equal(found, values[:, 1].ravel()[order])


@pytest.mark.parametrize("step", [1, -1])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, step):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1 << 14)
    path = tmp_path / "long.csv"
    path.write_text("time,x\n" + "".join(f"{n},{n % 7}.5\n" for n in range(400_000)[::step]))
    tracemalloc.start()
    count = sum(len(column.times) for batch in read_batches(path) for column in batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400_000
    assert peak < 16 * count / 3


@pytest.mark.parametrize("disorder", ["last third", "ring buffer", "late rows"])
def test_the_order_is_judged_on_the_whole_file(read, monkeypatch, disorder):
    monkeypatch.setattr(source, "BLOCK_BYTES", 20_000)
    order = np.arange(30_000)
    if disorder == "last third":
        np.random.default_rng(0).shuffle(order[20_000:])
    elif disorder == "ring buffer":
        order = np.roll(order, 7_000)
    else:
        order = np.append(np.delete(order, late := [9_000, 50, 20_000, 7, 800, 3]), late)
    values, times = read("t,x\n" + "".join(f"{n},{n}.5\n" for n in order))["log/.x"]
    assert times == list(range(30_000)) == [value - 0.5 for value in values]
