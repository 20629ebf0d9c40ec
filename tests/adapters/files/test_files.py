"""The same readings, saved in many ways, come back as the same numbers and times."""

import bz2
import gzip
import json
import lzma
import random

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support.tables import ISO, MOMENTS, TIMES, VALUES, rows

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.settings import TopicSettings

CLEAN = "time,level\n" + rows(ISO + ",{v}")


def grouped(thousands, point):
    marks = str.maketrans({",": thousands, ".": point})
    cells = (f"{value:,.2f}".translate(marks) for value in VALUES)
    return "time;level\n" + "".join(f"{t};{c}\n" for t, c in zip(TIMES, cells, strict=True))


def negatives(form):
    cells = (form.format(-value) if value < 0 else value for value in VALUES)
    return "time,level\n" + "".join(f"{t},{c}\n" for t, c in zip(TIMES, cells, strict=True))


SAVED = {
    "plain": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "no last line end": CLEAN.rstrip(),
    "blank lines": CLEAN.replace("\n", "\n\n  \n", 9) + ",\n,\n",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "quotes and spaces": '"time", "level"\n' + rows(f'"{ISO}", "{{v}}"'),
    "each line in quotes": '"time,""level"""\r\n' + rows(f'"{ISO},{{v}}"'),
    "last separator": "time,level\n" + rows(ISO + ",{v},"),
    "decimal comma": "time;level\n" + rows(ISO + ";{c}"),
    "quoted decimal comma": "time,level\n" + rows(ISO + ',"{c}"'),
    "thousands commas": grouped(",", "."),
    "thousands points": grouped(".", ","),
    "thousands spaces": grouped("\u00a0", ","),
    "brackets": negatives("({})"),
    "spaced minus": negatives("- {}"),
    "last minus": negatives("{}-"),
    "typographic minus": negatives("\u2212{}"),
    "units in cells": "time,level\n" + rows(ISO + ",{v} °C"),
    "title": "Tank 7, north yard, March\n\n" + CLEAN,
    "details": "Logger,TL-4\nRate,100\nStarted,2024-01-12\nSerial,991\n" + CLEAN,
    "details before epochs": "Rate,100\nSerial,991\nts,level\n" + rows("{e},{v}"),
    "comments": "# exported today, by hand\n"
    + CLEAN.replace("\n2024-01-13", "\n# a note\n2024-01-13", 1),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "units row": CLEAN.replace("\n", "\nUTC,mm\n", 1),
    "group row": "Details,Values\n" + CLEAN,
    "value first": "level,time\n" + rows("{v}," + ISO),
    "row numbers": ",time,level\n" + rows("{n}," + ISO + ",{v}"),
    "unnamed row numbers": "time,level\n" + rows("{n}," + ISO + ",{v}"),
    "identifiers": "time,msg_id,level,uptime\n" + rows(ISO + ",{n}7,{v},{n}00"),
    "text ids": "id,time,level\n" + rows("r{n}x," + ISO + ",{v}"),
    "remarks over lines": "time,remarks,level\n" + rows(ISO + ',"a {n},\n""b""",{v}'),
    "aligned": "# time               level\n" + rows(" " + ISO + "  {v:9}"),
    "aligned parts": "#YY MM DD hh mm level\n#yr mo dy hr mn m\n" + rows("{t:%Y %m %d %H %M} {v}"),
    "date and time": "Date,Time,level\n" + rows("{t:%d.%m.%Y},{t:%H:%M},{v}"),
    "date, hour and minute": "date,hour,minute,level\n" + rows("{t:%Y%m%d,%H,%M},{v}"),
    "day first": "time,level\n" + rows("{t:%d/%m/%Y %H:%M:%S},{v}"),
    "month first": "time,level\n" + rows("{t.month}/{t.day}/{t:%y %I:%M:%S %p},{v}"),
    "month name": "time,level\n" + rows("{t:%d-%b-%Y %H:%M:%S.000},{v}"),
    "compact": "timestamp,level\n" + rows("{t:%Y%m%d%H%M%S},{v}"),
    "compact with T": "time,level\n" + rows("{t:%Y%m%dT%H%M%SZ},{v}"),
    "dotted time": "Date;Time;level\n" + rows("{t:%d/%m/%Y;%H.%M.%S};{c}"),
    "ctime": "time,level\n" + rows("{t:%a %b %d %H:%M:%S %Y},{v}"),
    "in words": "time,level\n" + rows('"{t:%B %d, %Y at %I:%M%p}",{v}'),
    "no colons": "time,level\n" + rows("{t:%Y-%m-%d_%H-%M-%S},{v}"),
    "offset": "time,level\n" + rows("{i:%Y-%m-%dT%H:%M:%S%z},{v}"),
    "spaced offset": "time,level\n" + rows("{i:%Y/%m/%d %H:%M:%S %z},{v}"),
    "named UTC": "time,level\n" + rows(ISO + " UTC,{v}"),
    "epoch ms": "ts,level\n" + rows("{e:.0f}000,{v}"),
    "epoch ns": "when,level\n" + rows("{e:.0f}000000000,{v}"),
    "spreadsheet days": "Date,level\n"
    + "".join(f"{t / 86400 + 25569:.10f},{v}\n" for t, v in zip(TIMES, VALUES, strict=True)),
    "constant start": "start,time,level\n" + rows("2024-01-01 00:00:00," + ISO + ",{v}"),
    "newest first": "time,level\n" + "".join(CLEAN.splitlines(True)[:0:-1]),
    "shuffled": "time,level\n" + "".join(random.Random(1).sample(CLEAN.splitlines(True)[1:], 40)),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": ("Température du réservoir en °C\n" + CLEAN).encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "json lines": rows('{{"ts": {e}, "level": {v}}}'),
    "json with text": rows('{{"level": "{v}", "time": "{i:%Y-%m-%dT%H:%M:%S%z}", "seq": {n}}}'),
    "json day first": rows('{{"date": "{t:%d/%m/%Y}", "time": "{t:%H:%M}", "level": {v}}}'),
    "json array": json.dumps([{"ts": t, "level": v} for t, v in zip(TIMES, VALUES, strict=True)]),
    "json lines, CR": rows('{{"ts": {e}, "level": {v}}}').replace("\n", "\r"),
    "json columns": json.dumps({"ts": TIMES, "level": VALUES}, indent=1),
}


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_readings(read, request, form, blocks):
    if blocks == "many":
        request.getfixturevalue("small_blocks")
    assert read(SAVED[form]) == {"log/.level": (VALUES, TIMES)}
    assert not read.summary.skipped


def test_a_file_without_a_header_keeps_its_first_row(read):
    found = read(rows("{t:%d/%m/%Y %H:%M};{c};{c}"))
    assert found == {"log/.column2": (VALUES, TIMES), "log/.column3": (VALUES, TIMES)}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["T °C", "µ", "Größe ±1°", "débit m³/h"])
def test_names_keep_their_letters(read, encoding, name):
    garbled = b"\n\xfe\xc8\x9a\xf1\n" * (encoding != "utf-16")
    assert list(read(CLEAN.replace("level", name).encode(encoding) + garbled)) == [f"log/.{name}"]


@pytest.mark.parametrize(
    ("encoding", "time", "name"),
    [
        ("cp932", "日時", "温度"),
        ("cp932", "time", "温度(℃)"),
        ("gbk", "时间", "温度"),
        ("cp949", "시간", "온도"),
        ("cp1251", "Время", "Температура"),
        ("utf-16-le", "time", "T °C"),
    ],
)
def test_other_scripts_are_read_in_their_code_pages(read, encoding, time, name):
    text = CLEAN.replace("time,level", f"{time},{name}")
    assert read(text.encode(encoding)) == {f"log/.{name}": (VALUES, TIMES)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("time,level\n", "no rows"),
        ("time,level\n" + rows(ISO + ",{c}"), "decimal commas"),
        ("time,level\n" + rows(ISO + ',"1,{n:03}"'), "--decimal"),
        ("time,level\n" + rows("45000.{n:03},{v}"), "--time-unit excel"),
        ("time,level\n" + rows(ISO + " o'clock,{v}"), "--time-format"),
        ("T,level\n" + rows("{n}.5,{v}"), "--time"),
        ("time,seq\n" + rows(ISO + ",{n}"), "--value"),
        ("time,level\n" + rows("{v},{n}.5"), "neither rises nor falls"),
        ("day,time,x\n" + rows("{t:%d,%H:%M},{v}"), "part of the date"),
        (rows(ISO + ",123 - INFO - pump says temp={v} ok"), "free-text log"),
        (b"TDSm" + bytes(200), "TDMS"),
        (gzip.compress(bytes(257) + b"ustar"), "tar archive"),
        (b"1," * 10**6, "10,000 columns"),
        (rows("a/b {v}"), "mosquitto_sub -F"),
        (b"PK\x03\x04 and so on", "workbook"),
        (bytes(range(256)) * 20, "not text"),
        (b"PAR1 and so on", "damaged"),
        (b"\x1f\x8b and so on, and so on", "damaged"),
        (b"[\n{", "JSON"),
        (b"1," * 18_000_000, "longer than"),
    ],
    ids=lambda value: value if len(value) < 20 and isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)


def test_options_settle_what_the_file_cannot(read):
    text = "time,level\n" + rows(ISO + ',"1,{n:03}"')
    assert read(text, decimal=".")["log/.level"][0][:2] == [1000, 1001]
    assert read(text, decimal=",")["log/.level"][0][:2] == [1.0, 1.001]
    odd = "junk 1 2\nyear^day^at^x^y\n" + rows("{t:%Y^%j^%H%M}^{v}^7")
    options = {"time": ("YEAR", "2", "at"), "time_format": "%Y %j %H%M", "value": ("x",)}
    assert read(odd, skip=1, delimiter="^", name="a/b", **options) == {"a/b/.x": (VALUES, TIMES)}
    with pytest.raises(FileError, match="no column 'depth'; the file has 'time', 'level'"):
        read(CLEAN, value=("depth",))


@pytest.mark.parametrize(
    "damage", ["2024-01-13 00:0", '"2024-01-13 00:0', "\0\0\0x", "Total,17", "1,2,3", "time,level"]
)
def test_a_damaged_row_is_counted_and_harms_no_other(read, damage):
    lines = CLEAN.splitlines(True)
    assert read("".join([*lines[:9], damage + "\n", *lines[9:]])) == {"log/.level": (VALUES, TIMES)}
    assert (read.summary.rows, read.summary.skipped.total()) == (41, 1)


def test_a_gzip_file_that_was_cut_short_gives_its_whole_rows(read):
    values, times = read(gzip.compress(CLEAN.encode(), 0)[:-200])["log/.level"]
    assert 25 < len(values) < 40
    assert (values, times) == (VALUES[: len(values)], TIMES[: len(values)])
    assert any("cut short" in note for note in read.summary.notes)


def test_rows_may_leave_out_their_empty_cells(read):
    lines = rows(ISO + ",{v}").splitlines()
    text = "time,a,b\n" + "".join(f"{line}{',5' * (n % 4 == 1)}\n" for n, line in enumerate(lines))
    assert read(text) == {"log/.a": (VALUES, TIMES), "log/.b": ([5] * 10, TIMES[1::4])}


def test_a_topic_table_applies_to_the_file_of_its_name(read):
    topic = {"log": TopicSettings(exclude=("b*",), missing=(VALUES[3],), timezone="Etc/GMT+1")}
    (name, (values, times)), *rest = read(
        "time,a,b2\n" + rows(ISO + ",{v},{v}"), topic=topic
    ).items()
    assert (name, rest, times[0]) == ("log/.a", [], TIMES[0] + 3600)
    assert np.flatnonzero(np.isnan(values)).tolist() == [3]


@pytest.mark.parametrize("kind", ["zoned", "naive", "text", "epoch"])
def test_parquet(read, tmp_path, kind):
    stamps = {
        "zoned": pa.array(MOMENTS, pa.timestamp("ns", "Asia/Tokyo")),
        "naive": pa.array(MOMENTS, pa.timestamp("ms")),
        "text": pa.array([moment.isoformat() for moment in MOMENTS], pa.large_string()),
        "epoch": pa.array([int(time) * 10**9 for time in TIMES]),
    }
    columns = {
        "time": stamps[kind],
        "sensor": pa.array(["a"] * 40).dictionary_encode(),
        "env": [{"x": value} for value in [None, *VALUES[1:]]],
        "raw": [[1, 2]] * 40,
    }
    parquet.write_table(pa.table(columns), tmp_path / "saved", row_group_size=7)
    found = read((tmp_path / "saved").read_bytes())
    assert found == {"log/@sensor=a/.env.x": (VALUES[1:], TIMES[1:])}


def test_odd_names_stay_text(read):
    found = read('time,"a/#+\x1b[2J\'; DROP"\n' + rows(ISO + ",{v}"), "[x] *é.CSV")
    assert found == {"[x] *é/.a/%23%2B%1B[2J'; DROP": (VALUES, TIMES)}


def test_mangled_files_are_read_or_refused_but_never_crash(read):
    rng, outcomes = random.Random(5), set()
    for text in list(SAVED.values()) * 4:
        data = bytearray(text.encode() if isinstance(text, str) else text)
        del data[rng.choice((30, 90, 300, len(data))) :]
        for _ in range(rng.choice((1, 3, 30))):
            place = rng.randrange(len(data) + 1)
            data[place : place + rng.randrange(3)] = bytes([rng.choice(b'\n\0",;:.- 09e#{[\xff')])
        try:
            found = read(bytes(data))
        except FileError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for values, times in found.values():
            assert np.isfinite(times).all()
            assert not np.isinf(values).any()
    assert outcomes == {"read", "refused"}
