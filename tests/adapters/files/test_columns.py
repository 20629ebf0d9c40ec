"""Which columns are readings or labels, and what their cells mean."""

import json
import math

import numpy as np
import pytest
from support.tables import ISO, TIMES, VALUES, rows

from stream_kde.adapters.files import source
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.recording import read_batches
from stream_kde.adapters.settings import TopicSettings


def test_decimals_that_come_late_are_not_taken_for_thousands(read, small_blocks):
    text = "time;x\n" + rows(ISO + ";0") + "2024-02-01 00:00;1.234\n2024-02-02 00:00;2,5\n"
    assert read(text)["log/.x"][0][-2:] == [1.234, 2.5]


def test_cells_are_readings_gaps_or_nothing(read):
    cells = ["1", "", "NaN", "unavailable", "-999", "ERR", "inf", "oops", "2", "3", "4", "5.5", "6"]
    text = "time,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
    values, times = read(text, missing=("-999.0", "ERR"))["log/.x"]
    np.testing.assert_array_equal(values, [1, *[math.nan] * 6, 2, 3, 4, 5.5, 6])
    assert times == [0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
    assert "A gap starts where 'x' holds text, such as 'oops'." in read.summary.sentences()


@pytest.mark.parametrize("absent", ["", "MM"])
def test_a_sensor_may_start_late(read, small_blocks, absent):
    text = "time,a,b\n" + rows(f"{ISO},{{v}},{absent}") + "2024-02-01 00:00,1,2\n"
    assert read(text)["log/.b"][0][-1] == 2


@pytest.mark.parametrize("label", ["entity_id", "place", "meter_id"])
@pytest.mark.parametrize("names", [("hall", "roof"), ("3", "7")])
@pytest.mark.parametrize("order", ["grouped", "interleaved", "newest first"])
def test_a_long_table_has_a_series_for_each_label(read, label, names, order):
    lines = rows(f"{ISO},{names[0]},{{v}}").splitlines(True)
    lines += rows(f"{ISO},{names[1]},{{n}}.5").splitlines(True)
    if order != "grouped":
        lines.sort(reverse=order == "newest first")
    by = (label,) if (label, names[0]) == ("place", "3") else ()
    assert read(f"time,{label},value\n" + "".join(lines), by=by) == {
        f"log/@{label}={names[0]}": (VALUES, TIMES),
        f"log/@{label}={names[1]}": ([n + 0.5 for n in range(40)], TIMES),
    }


def test_a_status_or_a_batch_is_no_label(read):
    lines = rows(ISO + ",{v}").splitlines()
    text = "".join(
        f"{line},{'ok' if n % 9 else 'low'},b{n // 10},{n % 3 // 2}\n"
        for n, line in enumerate(lines)
    )
    found = read("time,x,status,batch_id,signal\n" + text)
    assert found == {
        "log/.x": (VALUES, TIMES),
        "log/.signal": ([n % 3 // 2 for n in range(40)], TIMES),
    }


def test_a_label_that_shows_itself_late_is_not_merged_in_silence(read, small_blocks):
    text = "time,place,x\n" + rows(ISO + ",hall,{v}") + rows(ISO + ",roof,{v}")
    for size in range(380, 420):
        source.BLOCK_BYTES = size
        with pytest.raises(FileError, match="--by 'place'"):
            read(text)
    assert len(read(text, by=("place",))) == 2
    assert read(text, by=("",), sort=False) == {"log/.x": (VALUES * 2, TIMES * 2)}


@pytest.mark.parametrize("key", ["device", "room", "topic"])
def test_json_lines_tell_devices_apart(read, key):
    records = [{"ts": t, key: "ab"[n % 2], "env": {"x": n}} for n, t in enumerate(TIMES)]
    found = read("\n".join(map(json.dumps, records)) + '\n{"ts": 17\n{"env": {"x": 1}}')
    start = "" if key == "topic" else f"log/@{key}="
    assert found == {
        f"{start}a/.env.x": (list(range(0, 40, 2)), TIMES[::2]),
        f"{start}b/.env.x": (list(range(1, 40, 2)), TIMES[1::2]),
    }
    assert read.summary.skipped.total() == 2


@pytest.mark.parametrize("form", ["{e},{v},{n}.5", '{{"ts": {e}, "u": {v}, "v": {n}.5}}'])
def test_joint_columns_make_points(read, form):
    text = ("" if form[1] == "{" else "ts,u,v\n") + rows(form)
    points = [[value, n + 0.5] for n, value in enumerate(VALUES)]
    assert read(text, joint=("u,v",)) == {"log/.u,v": (points, TIMES)}


def test_missing_may_name_a_column(read):
    text = "time,a,b\n0,1,1\n1,7,7\n2,X,2\n3,3,3\n"
    found = read(text, missing=("A=7", "a=X"))
    np.testing.assert_array_equal(found["log/.a"][0], [1, math.nan, math.nan, 3])
    assert found["log/.b"][0] == [1, 7, 2, 3]
    with pytest.raises(FileError, match="no column 'c'"):
        read(text, missing=("c=7",))


def test_secrets_and_coordinates_are_taken_only_by_name(read):
    text = "time,lat,pin,x\n" + rows(ISO + ",48.{n},4711,{v}")
    assert list(read(text)) == ["log/.x"]
    assert list(read(text, topic={"#": TopicSettings(include=("*", "lat"))})) == [
        *("log/.lat", "log/.x")
    ]


def test_kelvins_are_not_thousands(read):
    assert read("t,x\n0,290 K\n1,291\n2,292 K\n")["log/.x"][0] == [290, 291, 292]
    assert read("t,x\n0,4.2 K\n1,4.3 K\n")["log/.x"][0] == [4.2, 4.3]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Pin", "{v}"),
        ("Pin (W)", "{n}00"),
        ("Id,Iq", "{n},1"),
        ("adc_code", "{n}7"),
        ("accel_lat", "{v}"),
    ],
)
def test_a_quantity_may_be_named_like_a_secret_or_an_identifier(read, header, cell):
    found = read(f"time,{header}\n" + rows(f"{ISO},{cell}"))
    assert list(found) == [f"log/.{name}" for name in header.split(",")]


def test_letter_case_tells_labels_apart_where_nothing_else_does(read):
    found = read("time,tag,value\n" + rows(f"{ISO},P,{{v}}\n{ISO},p,1"))
    assert found == {"log/@tag=P": (VALUES, TIMES), "log/@tag=p": ([1] * 40, TIMES)}


def test_many_series_come_in_few_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 4000)
    lines = (f"{n // 50},s{n % 50},{n},W\n" for n in range(10_000))
    (path := tmp_path / "log.csv").write_text("t,sensor,value,unit\n" + "".join(lines))
    own = [c.values for batch in read_batches(path) for c in batch if c.series == "log/@sensor=s7"]
    assert (len(own), np.concatenate(own).tolist()) == (1, list(range(7, 10_000, 50)))


def test_devices_that_show_themselves_late_leave_no_mixed_series(read, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.files.decoded._MESSAGES_A_BATCH", 100)
    lines = (f'a/b {{"ts": {TIMES[0] + n}, "meter_id": {n % 150}, "x": 1}}\n' for n in range(900))
    assert list(read("".join(lines))) == [f"a/b/@meter_id={n}/.x" for n in range(150)]


def test_a_label_may_say_that_a_value_is_a_coordinate(read):
    text = "time,entity_id,state\n" + rows(f"{ISO},car_latitude,48.8\n{ISO},Long Key,{{v}}")
    assert list(read(text)) == ["log/@entity_id=Long Key/.state"]
    assert sum(read.summary.skipped.values()) == 40
    assert len(read(text, value=("state",))) == 2


def test_a_serial_number_in_the_first_row_alone_is_no_label(read):
    text = rows(ISO + ",{v},").replace(",\n", ",012345\n", 1)
    assert read("time,x,Serial Number\n" + text) == {"log/.x": (VALUES, TIMES)}


def test_json_lines_may_list_one_device_after_another(read):
    records = [{"ts": TIMES[0] + n, "who": who, "x": n % 7} for who in "ab" for n in range(3000)]
    assert list(read("\n".join(map(json.dumps, records)))) == ["log/@who=a/.x", "log/@who=b/.x"]
