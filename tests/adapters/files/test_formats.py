"""Formats with a signature: workbooks, LabVIEW, text logs, pandas' JSON and Parquet."""

import io
import json
import os
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet
from support.tables import ISO, MOMENTS, TIMES, VALUES, rows

from stream_kde.adapters.files import archives
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.recording import open_recording

NAIVE = [moment.replace(tzinfo=None) for moment in MOMENTS]
TABLE = [["time", "level"], *map(list, zip(NAIVE, VALUES, strict=True))]
CLEAN = {"log/.level": (VALUES, TIMES)}


def workbook(kind, **sheets):
    file = io.BytesIO()
    if kind == "xls":
        book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
        for title, table in sheets.items():
            sheet = book.add_sheet(title)
            for row, cells in enumerate(table):
                for column, cell in enumerate(cells):
                    sheet.write(row, column, cell, *[dated] * isinstance(cell, datetime))
        book.save(file)
    else:
        with pd.ExcelWriter(file, engine="odf" if kind == "ods" else "openpyxl") as writer:
            for title, table in sheets.items():
                pd.DataFrame(table).to_excel(writer, sheet_name=title, header=False, index=False)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["xlsx", "xls", "ods"])
def test_a_workbook_with_a_cover_and_a_title(read, kind):
    assert (
        read(workbook(kind, About=[["Tank 7"]], Data=[["North yard", ""], ["", ""], *TABLE]))
        == CLEAN
    )
    assert any("Passed over sheet 'About'" in note for note in read.summary.notes)


def test_each_sheet_has_its_own_series(read):
    book = workbook("xlsx", A=TABLE, B=TABLE)
    assert read(book) == {f"log/{sheet}/.level": (VALUES, TIMES) for sheet in "AB"}
    assert read(book, sheet="B") == CLEAN
    with pytest.raises(FileError, match="no sheet 'C'"):
        read(book, sheet="C")


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_sheets_dates_times_ids_and_errors(read):
    book = openpyxl.Workbook()
    book.active.append(["Date", "Time", "sensor_id", "level"])
    for moment, value in zip(NAIVE, [*VALUES[:-1], "#DIV/0!"], strict=True):
        book.active.append([moment.date(), moment.time(), 7, value])
    values, times = read(saved(book))["log/@sensor_id=7/.level"]
    np.testing.assert_array_equal([values, times], [[*VALUES[:-1], np.nan], TIMES])


def test_a_sheet_of_one_column_is_detected_again(read):
    lines = ("time;level\n" + rows(ISO + ";{c}")).splitlines()
    assert read(workbook("xlsx", Data=[[line] for line in lines])) == CLEAN


def test_a_sheet_s_elapsed_times_pass_a_day(read):
    book, days = openpyxl.Workbook(), [n / 4 for n in range(40)]
    for row in [("time", "level"), *zip(days, VALUES, strict=True)]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = "hh:mm"
    assert read(saved(book)) == {"log/.level": (VALUES, [86_400 * day for day in days])}


def test_a_cell_in_the_furthest_corner_is_refused(read):
    book = openpyxl.Workbook()
    for corner in ("CL1048576", "XFD1048576"):
        book.active["A1"] = book.active[corner] = 1
        with pytest.raises(FileError, match="limit"):
            read(saved(book))


def lvm(columns, *, segments=1, separator="\t", decimal=".", restart=False, dated=True):
    """Channels A and B, ten minutes apart."""
    name = "Tab" if separator == "\t" else "Comma"
    lines = ["LabVIEW Measurement|", f"Separator|{name}", f"X_Columns|{columns}"]
    lines += ["Date|2020/01/01", "Time|01:00:00", "***End_of_Header***"]
    spread = "{0}||{0}|" if columns == "Multi" else "{0}|{0}|"
    for own in np.split(np.arange(40), segments):
        start = MOMENTS[own[0] if dated else 0]
        tags = {"Samples": len(own), "Date": f"{start:%Y/%m/%d}", "Time": f"{start:%H:%M:%S}.0"}
        tags |= {"Y_Unit_Label": "V", "X_Dimension": "Time", "Delta_X": "600.0"}
        lines += ["|", "Channels|2", *(f"{tag}|{spread.format(x)}" for tag, x in tags.items())]
        lines += ["***Start_Special***", "1|2|3", "***End_Special***", "***End_of_Header***"]
        lines += [f"X_Value|A\\2Cx|{'X_Value|' * (columns == 'Multi')}B|Comment"]
        for n in own:
            x = "" if columns == "No" else f"{600.0 * (n - restart * own[0])}"
            middle = f"{x}|" * (columns == "Multi")
            lines += [f"{x}|{VALUES[n]}|{middle}{n}.5" + "|valve opened" * int(n == 3)]
    return "\r\n".join(lines).replace(".", decimal).replace("|", separator)


@pytest.mark.parametrize("columns", ["No", "One", "Multi"])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"separator": ","},
        {"decimal": ","},
        {"segments": 4},
        {"segments": 40, "restart": True},
        {"segments": 4, "dated": False},
    ],
    ids=str,
)
def test_labview_in_every_layout(read, columns, form):
    assert read(lvm(columns, **form)) == {
        "log/.A%2Cx": (VALUES, TIMES),
        "log/.B": ([n + 0.5 for n in range(40)], TIMES),
    }
    assert not read.summary.skipped
    assert read.summary.units["log/.B"] == "V"


def test_labview_channels_may_have_steps_of_their_own(read):
    found = read(lvm("No").replace("600.0\t600.0", "2E-5\t4E-5"))
    assert found["log/.A%2Cx"][1] == pytest.approx(2e-5 * np.arange(40), rel=1e-12)
    assert found["log/.B"][1] == pytest.approx(4e-5 * np.arange(40), rel=1e-12)


def test_a_spectrum_and_too_many_tables_are_refused(read, monkeypatch):
    with pytest.raises(FileError, match="'Frequency', not time"):
        read(lvm("One").replace("\tTime\tTime", "\tFrequency\tFrequency"))
    monkeypatch.setattr(archives, "MOST_TABLES", 1)
    with pytest.raises(FileError, match="more than 1 different tables"):
        read(lvm("Multi"))


@pytest.mark.parametrize(
    ("form", "series"),
    [
        ("{i:%Y-%m-%dT%H:%M:%S%z} a/b {v}", "a/b"),
        ("{e:.9f} a/b {v}", "a/b"),
        (ISO + " : a/Cold Room/t : {v}", "a/Cold Room/t"),
        ("{e:.0f},a/b,{v}", "a/b"),
        ("{t:%d.%m.%Y %H:%M:%S} a/Cold Room {v}", "a/Cold Room"),
        ('[{t:%H:%M:%S}] a/probe 2 {{"x": {v}}}', "a/probe 2/.x"),
        ('{t:%b %d %H:%M:%S} tank {{"x":{v}}}', "tank/.x"),
        (ISO + ' {{"x":{v}}}', "log/.x"),
        ('a/b {{\n  "ts": {e},\n  "x": {v}\n}}', "a/b/.x"),
        ("a/b m,k=1 x={v} {e:.0f}", "a/b/@measurement=m,k=1/.x"),
        ("m,path=/a x={v} {e:.0f}000", "log/@measurement=m,path=%2Fa/.x"),
    ],
)
def test_text_logs_and_line_protocol(tmp_path, form, series):
    path = tmp_path / "log.txt"
    path.write_text(rows(form) + "Error: the connection was lost\n")
    os.utime(path, (TIMES[0], TIMES[0]))
    with open_recording(path) as recording:
        ((column,),) = recording.batches()
    assert (column.series, column.values.tolist(), column.times.tolist()) == (series, VALUES, TIMES)
    assert recording.summary.skipped.total() == 1


def test_a_log_without_years_passes_new_year(read):
    found = read("Dec 31 23:59:50 a/b 1\nJan  1 00:00:10 a/b 2\n")
    assert np.diff(found["a/b"][1]).tolist() == [20]


def test_a_table_with_topics_in_it_is_still_a_table(read):
    assert len(read(rows(ISO + ",a/b,{v},{v}"))) == 2
    assert list(read("time,topic,value\n" + rows(ISO + ",a/b,{v}"))) == ["log/@topic=a%2Fb"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("dates", ["iso", "epoch"])
def test_json_as_pandas_writes_it(read, orient, indexed, dates):
    frame = pd.DataFrame({"time": NAIVE if dates == "iso" else TIMES, "level": VALUES})
    frame = frame.set_index("time") if indexed and orient != "records" else frame
    assert read(frame.to_json(orient=orient, date_format="iso")) == CLEAN


def test_one_line_of_json_may_be_larger_than_a_message(read):
    records = [{"ts": TIMES[0] + n, "x": n, "note": "a" * 1000} for n in range(1100)]
    assert read(json.dumps({"data": records}))["log/.data.x"][0] == list(range(1100))


def test_parquet_columns_that_are_not_wanted_take_no_memory(read, tmp_path):
    size = 30_000
    notes = pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), ["a" * 100_000])
    table = pa.table({"ts": TIMES[0] + np.arange(size), "x": np.ones(size), "notes": notes})
    parquet.write_table(table, tmp_path / "wide", store_schema=False, compression="zstd")
    usual, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    try:
        assert len(read((tmp_path / "wide").read_bytes())["log/.x"][0]) == size
    finally:
        pa.set_memory_pool(usual)
    assert pool.max_memory() < 50 << 20


POOLS = []  # A pool must outlive all that came from it.
