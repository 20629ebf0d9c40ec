"""Files in the shapes that dashboards, databases, spreadsheets and serial monitors write."""

import json
import math
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support.tables import ISO, MOMENTS, TIMES, VALUES, rows

from stream_kde.adapters.files.account import FileError

OTHERS = [n + 0.5 for n in range(40)]
ZONED = "{t:%Y-%m-%dT%H:%M:%SZ}"


def test_a_unit_may_change_its_prefix(read):
    cells = ["950 W", "1.25 kW", "980 W", "500 mW", "3 V", "990 W"]
    values, _ = read("time,p\n" + "".join(f"{n},{c}\n" for n, c in enumerate(cells)))["log/.p"]
    np.testing.assert_array_equal(values, [950, 1250, 980, 0.5, math.nan, 990])
    assert "Units: 'p in W'." in read.summary.notes


def test_a_spreadsheets_errors_are_gaps(read):
    values, _ = read("time,x\n0,1\n1,#N/A\n2,2\n3,#DIV/0!\n4,3\n")["log/.x"]
    np.testing.assert_array_equal(values, [1, math.nan, 2, math.nan, 3])


def test_epochs_that_a_spreadsheet_rounded_are_refused(read):
    with pytest.raises(FileError, match="lost their last digits"):
        read("ts,x\n" + "".join(f"{1000 * time:.5E},1\n" for time in TIMES))


def test_an_epoch_may_change_its_unit(read):
    text = "ts,x\n" + "".join(f"{t * 1000 ** (n // 15):.0f},1\n" for n, t in enumerate(TIMES))
    assert read(text)["log/.x"][1] == TIMES


@pytest.mark.parametrize(
    "form", ["{i:%a %b %d %Y %H:%M:%S} GMT+0530 (India Standard Time)", "{i:%F %T} GMT+5:30"]
)
def test_offsets_as_browsers_write_them(read, form):
    assert read("time,x\n" + rows(form + ",{v}"))["log/.x"] == (VALUES, TIMES)


@pytest.mark.parametrize("minutes", [10, 30, 60])
@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_comes_twice_is_told_by_the_order_of_rows(read, minutes, step):
    start = datetime(2024, 10, 26, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=minutes * n) for n in range(40)]
    local = [moment.astimezone(ZoneInfo("Europe/Paris")) for moment in moments]
    text = "time,x\n" + "".join(rows(ISO + ",{v}", local).splitlines(True)[::step])
    found = read(text, timezone="Europe/Paris")
    assert found == {"log/.x": (VALUES, [moment.timestamp() for moment in moments])}


def influx_table(number, field, tags="host"):
    values = ",".join("a" for _ in tags.split(","))
    header = f",result,table,_time,_value,_field,{tags}\n"
    return header + rows(f",,{number},{ZONED},{{v}},{field},{values}")


@pytest.mark.parametrize("saved", [{}, {",": ";"}, {"\n": "\r"}], ids=str)
def test_influxdb_tables_may_differ_in_width(read, small_blocks, saved):
    groups = "#group,false,false,false,false,true,true,true\r\n#default,_result,,,,,,\r\n"
    text = influx_table(0, "u") + "\n" + groups + influx_table(1, "v", "rack,site")
    assert read((text + influx_table(2, "w")).translate(str.maketrans(saved))) == {
        f"log/@_field={labels}/._value": (VALUES, TIMES)
        for labels in ("u,host=a", "v,rack=a,site=a", "w,host=a")
    }


def test_influxdb_fields_stay_apart_whatever_the_group_key(read):
    groups = "#group,false,false,false,false,false,true\n"
    assert list(read(groups + influx_table(0, "u") + influx_table(0, "v").partition("\n")[2])) == [
        f"log/@_field={field},host=a/._value" for field in "uv"
    ]


def test_a_list_in_a_cell_is_no_number(read):
    assert list(read("time,x,raw\n" + rows(ISO + ',{v},"121,122,121,121,1{n:02}"'))) == ["log/.x"]


def test_influxdb_tables_are_series_and_their_numbers_are_not(read):
    assert read(influx_table(0, "u") + "\n" + influx_table(1, "v")) == {
        f"log/@_field={field},host=a/._value": (VALUES, TIMES) for field in "uv"
    }


@pytest.mark.parametrize(
    "text",
    [
        "time,x\n" + rows(ISO + ",{v}") + rows("{e},{v}") * 2,
        "time,x,y\n" + rows(ISO + ",{v},1") * 3 + "time,y,x\n" + rows(ISO + ",1,{v}"),
        "A\ntime,x\n" + rows(ISO + ",{v}") + "B\ntime,x\n" + rows(ISO + ",{n}"),
    ],
    ids=["other times", "other names", "other values"],
)
def test_unlike_tables_in_one_file_are_neither_dropped_nor_mixed(read, text):
    with pytest.raises(FileError, match="several tables"):
        read(text)


def test_home_assistants_history_names_each_entity_once(read):
    history = [
        [{"state": str(v), "last_changed": t.isoformat()} for t, v in zip(MOMENTS, x, strict=True)]
        for x in (VALUES, OTHERS)
    ]
    history[0][0]["entity_id"], history[1][0]["entity_id"] = "a", "b"
    assert read(json.dumps(history)) == {
        "log/@entity_id=a/.state": (VALUES, TIMES),
        "log/@entity_id=b/.state": (OTHERS, TIMES),
    }


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("{t:%H:%M:%S}.000 -> {v},{n}.5", ("column2", "column3")),
        ("{t:%H:%M:%S}.000 -> Level: {v}%  Air temp: {n}.5°C", ("Level (%25)", "Air temp (°C)")),
        ("{t:%H:%M:%S}.000 -> T = {v} *C\n{t:%H:%M:%S}.000 -> T = {n}.5 F", ("T (*C)", "T (F)")),
        ("[" + ISO + "] {v}\t{n}.5", ("column2", "column3")),
        (ISO + " x={v} y={n}.5", ("x", "y")),
        ("millis:{e:.0f}000,x:{v},y:{n}.5", ("x", "y")),
    ],
)
def test_a_serial_monitors_log(read, form, names):
    found = read("Starting sensor 2...\n" + rows(form))
    assert {name: values for name, (values, _) in found.items()} == {
        f"log/.{names[0]}": VALUES,
        f"log/.{names[1]}": OTHERS,
    }
    assert all(set(np.diff(times)) == {600} for _, times in found.values())
    assert read.summary.skipped.total() == 1


def test_a_serial_log_takes_neither_a_preamble_nor_half_a_decimal_comma(read):
    preamble = "".join(f"gain{n} = {n}\n" for n in range(60))
    assert read(preamble + "time,x\n" + rows(ISO + ",{v}") * 2)["log/.x"][0] == VALUES * 2
    assert read(rows(ISO + " x={v}") + "2024-02-01 00:00:00 x=21,5\n") == {
        "log/.x": (VALUES, TIMES)
    }


def long_file(kind, key, records):
    if kind == "csv":
        return f"ts,{key},x\n" + "".join(f"{t},{label},{x}\n" for t, label, x in records)
    return "".join(json.dumps({"ts": t, key: label, "x": x}) + "\n" for t, label, x in records)


@pytest.mark.parametrize("kind", ["csv", "json"])
@pytest.mark.parametrize(("key", "labels"), [("depth", (0.5, 2.5)), ("id", (1, 2))])
def test_numbers_that_take_turns_at_each_time_are_labels(read, kind, key, labels):
    records = [
        (t, label, x)
        for t, *both in zip(TIMES, VALUES, OTHERS, strict=True)
        for label, x in zip(labels, both, strict=True)
    ]
    assert read(long_file(kind, key, records)) == {
        f"log/@{key}={labels[0]}/.x": (VALUES, TIMES),
        f"log/@{key}={labels[1]}/.x": (OTHERS, TIMES),
    }


@pytest.mark.parametrize("kind", ["csv", "json"])
@pytest.mark.parametrize(("key", "labels"), [("node", (1, 2)), ("sensor", (1, 2)), ("type", "tp")])
def test_sensors_that_report_in_no_order_are_told_apart(read, kind, key, labels):
    which = random.Random(2).choices((0, 1), k=40)
    records = [(TIMES[n], labels[k], 500 * k + n + 0.5) for n, k in enumerate(which)]
    assert {name: x for name, (x, _) in read(long_file(kind, key, records)).items()} == {
        f"log/@{key}={label}/.x": [x for _, own, x in records if own == label] for label in labels
    }


def test_a_label_in_json_lines_may_first_change_far_down(read):
    records = [(TIMES[0] + n, tag, n % 7) for tag in "ab" for n in range(3000)]
    assert list(read(long_file("json", "tag", records))) == ["log/@tag=a/.x", "log/@tag=b/.x"]


@pytest.mark.parametrize("key", ["sample", "level", "sensor"])
def test_a_coarse_clock_makes_no_label_of_a_count_or_a_measurement(read, key):
    levels = [0, 1] * 20 if key == "sample" else random.Random(3).choices((4, 5, 6), k=40)
    records = [(TIMES[n // 2], levels[n], x) for n, x in enumerate(VALUES)]
    assert read(long_file("csv", key, records))["log/.x"][0] == VALUES


@pytest.mark.parametrize("option", ["value", "by"])
def test_a_misspelt_json_field_is_refused(read, option):
    with pytest.raises(FileError, match="no field 'levl'; the file has 'ts', 'level'"):
        read(rows('{{"ts": {e}, "level": {v}}}'), **{option: ("levl",)})


def test_a_wincc_log_that_was_tidied_by_hand(read):
    lines = [f"{1 - n % 2 * (n > 30)};{n}.5;{TIMES[n]};a" for n in range(40)] * 3
    lines[2], lines[3] = lines[2].replace("1;", "n/a;", 1), lines[3].replace("1;", "see log;", 1)
    text = "Plant 2\nVALIDITY;Var Value;ts;Var Name\n" + "\n".join(lines) + "\n2;0;2e9;$RT_OFF$\n"
    ((name, (values, times)),) = read(text).items()
    assert (name, np.isnan(values).sum(), times[-1]) == ("log/@Var Name=a/.Var Value", 16, 2e9)
