"""Rows of another width, text among numbers, compressed trends, and rows to be written again."""

import math

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support.tables import ISO, TIMES, VALUES, rows

from stream_kde.adapters.files.recording import open_recording

LINES = rows(ISO + ";{n}.5;5{n:03}.5").splitlines()
A, B = [n + 0.5 for n in range(40)], [5000.5 + n for n in range(40)]


def table(changed, end=""):
    lines = (
        changed.get(n, "{}" + end).format(line, *line.split(";")) for n, line in enumerate(LINES)
    )
    return "time;a;b\n" + "\n".join(lines) + "\n"


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize(
    ("changed", "end"),
    [
        ({7: "{};valve opened"}, ""),
        (dict.fromkeys(range(33, 40), "{};1.5;7"), ""),
        (dict.fromkeys(range(13, 40), "{};1.5;7"), ""),
        ({}, ";OK"),
    ],
    ids=["a remark", "a few wider", "most wider", "an unnamed status"],
)
def test_cells_past_the_last_column_cost_no_reading(read, request, changed, end, blocks):
    if blocks == "many" and len(changed) > 20:
        request.getfixturevalue("small_blocks")
    assert read(table(changed, end)) == {"log/.a": (A, TIMES), "log/.b": (B, TIMES)}
    assert not read.summary.bad_rows


def test_a_row_may_lack_its_last_cell(read):
    found = read(table({7: "{1};{2}"}))
    assert (found["log/.a"][0], found["log/.b"][0]) == (A, B[:7] + B[8:])


@pytest.mark.parametrize("end", ["", ";"])
@pytest.mark.parametrize(
    "changed",
    [{7: "{1};{3}"}, {7: "{0}{0}"}, {7: "{};x;1;2"}, dict.fromkeys((7, 8, 9), "{1};9;{2};{3}")],
    ids=["a cell lost", "two run together", "garbled", "a cell put in"],
)
def test_damaged_rows_are_counted_and_give_no_value(read, changed, end):
    if end and "9;" in changed[7]:
        changed = {n: form + end for n, form in changed.items()}
    found = read(table(changed, end))
    assert found["log/.a"][0] == [x for n, x in enumerate(A) if n not in changed]
    assert found["log/.b"][0] == [x for n, x in enumerate(B) if n not in changed]
    assert read.summary.bad_rows == len(changed)


def test_text_is_a_gap_only_where_a_reading_was_due(read):
    slow = [f"{n}.5" if n % 4 == 0 and n != 120 else "MM" for n in range(200)]
    fast = ["Err" if n % 50 == 7 else n for n in range(200)]
    found = read("t,slow,fast\n" + "".join(f"{n},{slow[n]},{fast[n]}\n" for n in range(200)))
    gaps = {name: np.array(times)[np.isnan(x)].tolist() for name, (x, times) in found.items()}
    assert gaps == {"log/.slow": [120], "log/.fast": [7, 57, 107, 157]}


def test_a_compressed_trend_is_noted_and_can_be_joined(read, small_blocks):
    """A tank fills in about a minute and drains in about ten, so it is evenly at every level."""
    random = np.random.default_rng(0)
    times = np.cumsum(np.tile([600, 60], 30) * random.uniform(0.8, 1.2, 60)).round()
    levels = np.tile([20, 80], 30) + random.uniform(-1, 1, 60).round(2)
    text = "t,x\n" + "".join(f"{t},{x}\n" for t, x in zip(times, levels, strict=True))
    assert read(text)["log/.x"][0] == levels.tolist()
    assert any("--join" in note for note in read.summary.notes)
    values, moments = read(text, join=True)["log/.x"]
    assert values == pytest.approx(np.interp(moments, times, levels))
    assert (np.diff(moments) > 0).all()
    assert np.diff(moments).max() < 100
    read("t,x\n" + "".join(f"{n},{x}\n" for n, x in enumerate(levels)))
    assert not any("--join" in note for note in read.summary.notes)


@pytest.mark.parametrize("step", [1, -1])
def test_rows_come_with_their_text(tmp_path, small_blocks, step):
    head = "Tank 7\r\ntime,sensor,x,remark\r\n"
    lines = rows(ISO + ",s,{v},fine").replace("\n", "\r\n").splitlines(True)
    lines[3] = lines[3].replace("fine", '"two\r\nlines"')
    (path := tmp_path / "log.csv").write_text(head + "".join(lines[::step]) + "Total", newline="")
    with open_recording(path) as recording:
        found = list(recording.rows())
        assert recording.table.sheet.header() == head.encode()
    assert [(row.time, row.readings, row.text.decode()) for row in found] == [
        (time, [("log/@sensor=s/.x", value)], line)
        for time, value, line in zip(TIMES, VALUES, lines, strict=True)
    ]
    assert (found[0].source, found[0].rest) == ("log/@sensor=s", ("fine",))


def test_the_rows_of_a_parquet_file_come_as_csv(tmp_path):
    parquet.write_table(pa.table({"ts": TIMES[:2], "x": [1.5, math.nan]}), tmp_path / "log")
    with open_recording(tmp_path / "log") as recording:
        text = recording.table.sheet.header() + b"".join(row.text for row in recording.rows())
    assert text.decode() == f"ts,x\n{TIMES[0]:.0f},1.5\n{TIMES[1]:.0f},nan\n"
