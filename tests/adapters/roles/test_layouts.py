"""Layouts whose roles only behaviour shows, as messages, JSON Lines and tables, under any names.

`stream-kde inspect` is tried on the same ones.
"""

import csv
import io
import json
import random
import re
import string
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support.fleet import publish
from support.probe import NOW
from support.tables import Reader

from stream_kde.adapters.cli import main
from stream_kde.adapters.files.log import log_line
from stream_kde.adapters.files.recording import open_recording
from stream_kde.adapters.files.replay import replay
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import load_settings

START, SIZE = NOW - 10**6, 120


def walk(level, seed, spread=1.0, digits=2):
    noise = np.random.default_rng(seed).normal(0, 0.3 * spread, SIZE)
    x, values = 0.0, []
    for step in noise:
        values.append(round(level + (x := 0.9 * x + step), digits or None))
    return [float(value) if digits else int(value) for value in values]


A, B, C = walk(4, 1), walk(60, 2), walk(21, 3)
BAD = [50 <= n < 75 for n in range(SIZE)]
GOOD = [x for x, bad in zip(C, BAD, strict=True) if not bad]


def devices(labels, series=(A, B), periods=(60, 60), offsets=(0, 7), more=lambda k, n: {}):
    """Records of several devices, each on its own beat."""
    records = [
        {"ts": START + offsets[k] + periods[k] * n, **labels[k], **more(k, n), "x": values[n]}
        for k, values in enumerate(series)
        for n in range(SIZE)
    ]
    return sorted(records, key=lambda record: record["ts"]), list(series)


def one(fields, *expected):
    return [{"ts": START + 60 * n, **fields(n)} for n in range(SIZE)], [*map(list, expected)]


def flagged(good, bad, wrong=lambda n: 0):
    return one(lambda n: {"x": wrong(n) if BAD[n] else C[n], "f": bad if BAD[n] else good}, GOOD)


def at_random():
    order, left = random.Random(1).sample([0, 1] * SIZE, 2 * SIZE), [iter(A), iter(B)]
    records = [{"ts": START + 9 * n, "d": "pq"[k], "x": next(left[k])} for n, k in enumerate(order)]
    return records, [A, B]


ON = [n // 11 % 3 > 0 for n in range(SIZE)]
POWER = [round(100 * x) * on for x, on in zip(C, ON, strict=True)]
DAY = [int(n % 50 > 20) for n in range(SIZE)]
SUN = [x * day for x, day in zip(B, DAY, strict=True)]
SLOW = np.sin(np.arange(SIZE) / 9).round(3).tolist()
CYCLE = [round(30 * np.sin(n * np.pi / 8) + C[n] / 9, 2).item() for n in range(SIZE)]
MODES = [["idle", "low", "high"][n // 13 % 3] for n in range(SIZE)]
LOAD = [round(x + 100 * len(mode), 2) for x, mode in zip(C, MODES, strict=True)]
LEVELS = [random.Random(n).choice((1, 2, 3)) for n in range(SIZE)]
FAN = [round(x + 30 * level, 2) for x, level in zip(C, LEVELS, strict=True)]
REACTIVE, COARSE = [192, *walk(130, 4, 30, 0)[1:]], walk(42, 5, 2, 0)
LAYOUTS = {
    "text": devices([{"d": "A1"}, {"d": "B2"}]),
    "numbers": devices([{"d": 1}, {"d": 2}]),
    "alike": devices([{"d": "north"}, {"d": "south"}], (C, walk(21, 9))),
    "one time": devices([{"d": "A1"}, {"d": "B2"}], offsets=(0, 0)),
    "evenly spaced": devices([{"d": 7}, {"d": 9}], offsets=(0, 30)),
    "own beats": devices([{"d": "fast"}, {"d": "slow"}], periods=(10, 170)),
    "depths": devices([{"d": 0.5}, {"d": 2.5}], offsets=(0, 0)),
    "in no order": at_random(),
    "two keys": devices(
        [{"d": d, "e": e} for d in ("hall", "roof") for e in ("in", "out")],
        (A, B, C, walk(-9, 4)),
        [60] * 4,
        [0] * 4,
    ),
    "a session that ends": devices(
        [{"d": "aa"}, {"d": "bb"}], more=lambda k, n: {"e": f"s{k}{n > 60 and k}"}
    ),
    "a maker of several": devices(
        [{"e": "acme", "d": "p"}, {"e": "acme", "d": "q"}, {"e": "zeta", "d": "r"}],
        (A, B, C),
        [60] * 3,
        (0, 5, 11),
    ),
    "a count of parts": one(lambda n: {"c": 900 + n, "x": C[n]}, C, range(900, 900 + SIZE)),
    "opc": flagged(192, 8),
    "ua": flagged(0, 0x8034_0000),
    "ignition": flagged(192, -1073741056),
    "words": flagged("{ok}", "{down}"),
    "telegraf": flagged("All is well. StatusGood (0x0)", "No node. StatusBad (0x80340000)"),
    "stale": flagged(0, 3, lambda n: C[49]),
    "error text": one(lambda n: {"x": "E-07" if BAD[n] else C[n]}, GOOD),
    "a pump that stops": one(lambda n: {"f": int(ON[n]), "x": POWER[n]}, ON, POWER),
    "a state that blips": one(lambda n: {"m": "ab"[n in (40, 70)], "x": 20.5}, [20.5] * SIZE),
    "a night at first": one(lambda n: {"f": int(n % 50 > 20), "x": SUN[n]}, DAY, SUN),
    "a daily cycle": one(
        lambda n: {"h": n % 16, "x": CYCLE[n]}, [*range(16)] * 7 + [*range(8)], CYCLE
    ),
    "two gateways": one(lambda n: {"d": f"g{n % 2}", "x": SLOW[n]}, SLOW),
    "modes": one(lambda n: {"m": MODES[n], "x": LOAD[n]}, LOAD),
    "fan levels": one(lambda n: {"m": LEVELS[n], "x": FAN[n]}, LEVELS, FAN),
    "whole numbers": one(
        lambda n: {"q": REACTIVE[n], "v": C[n], "s": COARSE[n]}, REACTIVE, C, COARSE
    ),
}


def written(records, form):
    if form == "table":
        writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()
    if form == "lines":
        return "".join(json.dumps(record) + "\n" for record in records)
    arrivals = [next(iter(record.values())) + 0.25 for record in records]
    if form == "nested":
        records = [{"a": {"b": record}} for record in records]
    if form == "batches":
        records, arrivals = [records[n : n + 6] for n in range(0, len(records), 6)], arrivals[5::6]
    pairs = zip(records, arrivals, strict=True)
    return b"".join(log_line(Message("t", json.dumps(r).encode(), time)) for r, time in pairs)


def readings(tmp_path, records, form):
    """Each series' readings and their times, without its name."""
    found = Reader(tmp_path)(written(records, form)).values()
    return sorted([(x, t) for x, t in zip(*own, strict=True) if x == x] for own in found)


@pytest.mark.parametrize("form", ["messages", "nested", "batches", "lines", "table"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_device_gets_its_own_readings_whatever_the_fields_are_called(tmp_path, name, form):
    records, expected = LAYOUTS[name]
    found = readings(tmp_path, records, form)
    assert [[x for x, _ in own] for own in found] == sorted(expected)
    generator = random.Random(name + form)
    names = {key: "".join(generator.choices(string.ascii_lowercase, k=7)) for key in records[0]}
    renamed = [{names[key]: raw for key, raw in record.items()} for record in records]
    assert readings(tmp_path, renamed, form) == found


@pytest.mark.parametrize("form", ["messages", "lines", "table"])
@pytest.mark.parametrize(
    "more",
    [
        lambda n: {"x": 3 * C[n] if BAD[n] else C[n], "Questionable": BAD[n]},
        lambda n: {"x": 0 if BAD[n] else C[n], "exception": 11 * BAD[n]},
        lambda n: {"x": 0 if BAD[n] else C[n], "Sts_00": "E" * BAD[n], "msgCount": n},
    ],
)
def test_a_name_backs_up_what_a_flag_or_a_counter_does(tmp_path, more, form):
    (found,) = readings(tmp_path, one(more)[0], form)
    assert [x for x, _ in found] == GOOD


@pytest.mark.parametrize("form", ["messages", "table"])
@pytest.mark.parametrize("key", ["error", "fault", "status"])
def test_a_machine_that_stops_on_an_error_keeps_its_zeros(tmp_path, key, form):
    speeds = [x * (not bad) for x, bad in zip(B, BAD, strict=True)]
    found = readings(tmp_path, one(lambda n: {"x": speeds[n], key: 4 * BAD[n]})[0], form)
    assert speeds in [[x for x, _ in own] for own in found]


@pytest.mark.parametrize("form", ["messages", "table"])
def test_single_zeros_under_an_error_are_failed_reads(tmp_path, form):
    records, _ = one(lambda n: {"x": B[n] if n % 11 else 0, "errCode": 0 if n % 11 else 3})
    (found,) = readings(tmp_path, records, form)
    assert [x for x, _ in found] == [x for n, x in enumerate(B) if n % 11]


@pytest.mark.parametrize("form", ["messages", "lines"])
def test_numbers_with_a_unit_are_readings_once_they_vary(tmp_path, form):
    def record(n):
        return {"x": f"{C[n]} °C".replace(".", ","), "net": f"{4 + n // 7 % 2}G", "y": A[n]}

    found = readings(tmp_path, one(record)[0], form)
    assert [[x for x, _ in own] for own in found] == [A, C]


def test_a_file_of_numbers_with_a_unit_reports_none_as_skipped(tmp_path):
    path = saved(tmp_path, one(lambda n: {"x": f"{C[n]} °C"})[0], "lines")
    with open_recording(path) as recording:
        assert sum(len(column.times) for batch in recording.batches() for column in batch) == SIZE
    assert not [text for text in recording.summary.sentences() if "Skipped" in text]


def test_dotnets_dates_time_a_nested_value(tmp_path):
    stamps = [f"/Date({1000 * int(START + n)}+0100)/" for n in range(SIZE)]
    records = [{"Value": {"Value": x, "At": at}} for x, at in zip(C, stamps, strict=True)]
    assert readings(tmp_path, records, "lines") == [[(x, START + n) for n, x in enumerate(C)]]


@pytest.mark.parametrize("form", ["messages", "table"])
def test_secrets_and_places_stay_out_in_other_languages(tmp_path, form):
    names = "Latitud Longitud Breitengrad Längengrad 纬度 经度 широта 密码 Kennwort contraseña"
    more = {"wifi_pass": "s3cr3t", "session": 7731}
    records, _ = one(lambda n: {"x": C[n], **dict.fromkeys(names.split(), B[n]), **more})
    assert len(readings(tmp_path, records, form)) == 1
    assert len(readings(tmp_path, one(lambda n: {"x": C[n], "longitud": B[n]})[0], form)) == 2


def inspect(*arguments):
    result = CliRunner().invoke(main, ["inspect", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


def saved(tmp_path, records, form):
    text = written(records, form)
    (path := tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def roles(output):
    rows = [re.split(r"  +", line.strip()) for line in output.splitlines()[2:] if line]
    return {name: (role, count) for name, role, count, *_ in rows}


@pytest.mark.parametrize("form", ["messages", "lines", "table"])
def test_every_field_is_listed_with_its_role_and_count(tmp_path, form):
    more = {"dead": -9999, "lat": 48.857, "note": "\x1b[2J"}
    records = enumerate(LAYOUTS["a session that ends"][0])
    output = inspect(saved(tmp_path, [r | more | {"msg_no": n} for n, r in records], form))
    assert roles(output) == {
        **{"ts": ("clock", "240"), "d": ("identity", "240"), "e": ("text", "240")},
        **{"msg_no": ("counter", "240"), "x": ("reading", "240"), "dead": ("dead sensor", "240")},
        **{"lat": ("private", "240"), "note": ("text", "240")},
    }
    assert "48.8" not in output
    assert "\x1b" not in output


@pytest.mark.parametrize("form", ["nested", "batches", "table"])
@pytest.mark.parametrize("layout", ["numbers", "ua", "stale"])
def test_the_printed_settings_change_nothing(tmp_path, layout, form):
    path, config = saved(tmp_path, LAYOUTS[layout][0], form), tmp_path / "roles.toml"
    config.write_text(inspect(path, "--toml"))
    assert replay(path, load_settings(config)) == replay(path)


def test_a_short_listen_to_a_broker(mosquitto):
    command = [sys.executable, "-m", "stream_kde.adapters", "inspect", "--broker", mosquitto.url]
    command += ["--topic", "a/#", "--count", "20"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        run.stderr.readline()  # It says when it has subscribed.
        publish(
            mosquitto, [("a/b", json.dumps({"seq": n, "x": n % 7 / 3}).encode()) for n in range(20)]
        )
        output = run.communicate(timeout=60)[0]
    assert roles(output) == {"seq": ("counter", "20"), "x": ("reading", "20")}
