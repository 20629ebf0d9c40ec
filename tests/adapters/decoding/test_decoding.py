"""What the pipeline finds in a message, and what it calls it."""

import json
from datetime import UTC, datetime

import pytest
from support.probe import GAP, NOW, Probe

from stream_kde.adapters.settings import Settings, TopicSettings

THEN = NOW - 500  # 2027-01-15 07:51:40 UTC


def found(payload, **keys):
    return Probe(**keys).send(payload).fed


@pytest.mark.parametrize(
    "payload",
    [
        b"-7.25",
        b"\t-7.250\n",
        b'"-7.25"',
        b"-725e-2",
        b"-7.25\0\0",
        b"\xef\xbb\xbf-7.25",
        b"-07.25",
        b'{"value":-7.25}',
    ],
)
def test_a_bare_number_or_value_takes_the_name_of_the_topic(payload):
    assert found(payload) == {"t": [(-7.25, NOW)]}


@pytest.mark.parametrize(
    "payload",
    [
        "7,25",
        "7_000",
        "0x10",
        "٧",
        "7 bar",
        "true",
        "ON",
        "1e400",
        "9" * 400,
        "[]",
        "{}",
        "2027-01-15",
    ],
)
def test_nothing_else_passes_for_a_number(payload):
    probe = Probe().send(payload)
    assert not probe.fed
    assert probe.skipped


@pytest.mark.parametrize(
    ("payload", "keys", "value"),
    [
        ("7,25", {"decimal_comma": True}, 7.25),
        ("7.25 bar", {"units": True}, 7.25),
        ("7,25°C", {"units": True, "decimal_comma": True}, 7.25),
        ("12 µg/m3", {"units": True}, 12),
        ("ON", {"booleans": True}, 1),
        ("false", {"booleans": True}, 0),
    ],
)
def test_settings_widen_what_is_a_number(payload, keys, value):
    assert found(payload, **keys) == {"t": [(value, NOW)]}


@pytest.mark.parametrize(
    "stamp",
    [
        THEN,
        int(THEN),
        str(int(THEN)),
        THEN * 1e3,
        *(int(THEN) * 10**power for power in (3, 6, 9)),
        "2027-01-15T07:51:40Z",
        "2027-01-15t07:51:40.000000000z",
        "2027-01-15T02:21:40-05:30",
        "2027-01-15 08:51:40+0100",
    ],
)
@pytest.mark.parametrize("key", ["ts", "Time", "@timestamp", "lastSeen", "t"])
def test_times_are_read_in_any_usual_form(key, stamp):
    probe = Probe().send({key: stamp, "value": 2})
    assert probe.fed == {"t": [(2, THEN)]}
    assert not probe.notes


def test_a_time_without_a_zone_is_not_placed_in_silence(caplog):
    payload = {"time": "2027-01-15 07:51:40", "value": 2}
    assert found(payload) == {"t": [(2, THEN)]}
    assert "set timezone" in caplog.text
    probe = Probe(timezone="Asia/Tokyo").send(payload)
    assert probe.fed == {"t": [(2, THEN - 9 * 3600)]}
    assert not probe.notes


@pytest.mark.parametrize(
    ("stamp", "note"),
    [
        (4711, "clock_unset"),
        (-1, "clock_unset"),
        ("2000-01-01T00:03:00Z", "clock_unset"),
        ("0001-01-01T00:00:00Z", "clock_unset"),
        ("noon", "clock_unreadable"),
        ("2027-13-45T00:00:00Z", "clock_unreadable"),
        (NOW + 10**7, "clock_ahead"),
        (1e300, "clock_unreadable"),
    ],
)
def test_a_clock_that_cannot_be_right_gives_way_to_arrival(stamp, note):
    probe = Probe().send({"ts": stamp, "value": 2})
    assert probe.fed == {"t": [(2, NOW)]}
    assert probe.notes == {note: 1}


@pytest.mark.parametrize(
    ("payload", "keys", "expected"),
    [
        (
            {"ts": THEN, "air": {"rh": "40", "fan": [9, 8]}, "ok": True, "unit": "%"},
            {},
            {"t/.air.rh": [(40, THEN)], "t/.air.fan.0": [(9, THEN)], "t/.air.fan.1": [(8, THEN)]},
        ),
        (
            {"ts": THEN, "a": {"ts": THEN - 9, "x": 1}, "b": {"ts": 5, "x": 2}},
            {},
            {"t/.a.x": [(1, THEN - 9)], "t/.b.x": [(2, THEN)]},
        ),
        ({"header": {"time": THEN, "n": 4}, "x": 1}, {}, {"t/.x": [(1, THEN)]}),
        (
            {
                "id": 5,
                "seq": 1,
                "frameId": 2,
                "uptime": 3,
                "boot_time": THEN,
                "rxInfo": [{"snr": 1}],
            },
            {},
            {},
        ),
        (
            {"t": 21, "Ts": 22, "cycle_time": 0.4, "grid": 1, "left_channel": 2},
            {},
            {
                f"t/.{k}": [(v, NOW)]
                for k, v in [
                    ("t", 21),
                    ("Ts", 22),
                    ("cycle_time", 0.4),
                    ("grid", 1),
                    ("left_channel", 2),
                ]
            },
        ),
        ('{"a":nan,"nan b":-Infinity,"c":1e999,"inf":4}', {}, {"t/.inf": [(4, NOW)]}),
        # Batches and blocks
        (
            [{"ts": THEN + k, "x": k} for k in (1, 2, 0)],
            {},
            {"t/.x": [(0, THEN), (1, THEN + 1), (2, THEN + 2)]},
        ),
        ({"x": [[THEN + 1, 6], [THEN, 5]]}, {}, {"t/.x": [(5, THEN), (6, THEN + 1)]}),
        ({"t": [THEN, THEN + 1], "x": [5, 6]}, {}, {"t/.x": [(5, THEN), (6, THEN + 1)]}),
        ({"t0": THEN, "dt": 2, "x": [5, 6]}, {}, {"t/.x": [(5, THEN), (6, THEN + 2)]}),
        (
            {"ts": THEN, "fs": 4, "x": [5, 6]},
            {"rate": "fs"},
            {"t/.x": [(5, THEN), (6, THEN + 0.25)]},
        ),
        ({"x": [5, 6]}, {"step": 0.5}, {"t/.x": [(5, NOW - 0.5), (6, NOW)]}),
        ([5, 6], {"rate": 2}, {"t": [(5, NOW - 0.5), (6, NOW)]}),
        ([{"x": 5}, {"x": 6}], {}, {"t/.0.x": [(5, NOW)], "t/.1.x": [(6, NOW)]}),
        # SenML
        (
            [
                {"bn": "well:", "bt": THEN, "bv": 10, "n": "ph", "v": -3},
                {"n": "ph", "t": 2, "v": -2},
                {"bn": "", "n": "s", "vs": "3"},
            ],
            {},
            {"t/.well:ph": [(7, THEN), (8, THEN + 2)]},
        ),
        (
            [{"n": "q", "v": 2}, {"n": "q", "t": -30, "v": 1}],
            {},
            {"t/.q": [(1, NOW - 30), (2, NOW)]},
        ),
        # Devices that share a topic
        ({"id": 9, "model": "K2", "x": 1}, {}, {"t/@model=K2,id=9/.x": [(1, NOW)]}),
        ({"device_id": 9, "value": 1}, {}, {"t/@device_id=9": [(1, NOW)]}),
        ({"deviceName": "new", "devEUI": "0a", "value": 1}, {}, {"t/@devEUI=0a": [(1, NOW)]}),
        ({"id": "hall", "value": 1}, {}, {"t/@id=hall": [(1, NOW)]}),
        ({"id": "7f3a09c2", "value": 1}, {}, {"t": [(1, NOW)]}),
        ({"node": 3, "x": 1}, {}, {"t/@node=3/.x": [(1, NOW)]}),
        ({"sensor": 3, "value": 1}, {}, {"t/@sensor=3": [(1, NOW)]}),
        ({"location": "48.8,2.3", "x": 1}, {}, {"t/.x": [(1, NOW)]}),
        ({"sensor": 3}, {}, {"t/.sensor": [(3, NOW)]}),
        ({"type": "rain", "value": 1}, {}, {"t/@type=rain": [(1, NOW)]}),
        ({"type": "report", "room": "hall", "x": 1}, {}, {"t/@room=hall/.x": [(1, NOW)]}),
        (
            {"id": "Line1.Press2.OilLevel", "v": 1},
            {},
            {"t/@id=Line1.Press2.OilLevel/.v": [(1, NOW)]},
        ),
        ({"sensor": "4.5"}, {}, {"t/.sensor": [(4.5, NOW)]}),
        (
            [{"name": "a", "value": 1}, {"name": "b", "value": 2}],
            {},
            {"t/@name=a": [(1, NOW)], "t/@name=b": [(2, NOW)]},
        ),
        ({"at": {"bay": 3}, "x": 1}, {"identity": ("at.bay",)}, {"t/@at.bay=3/.x": [(1, NOW)]}),
        ({"name": "a", "value": 1}, {"identity": ()}, {"t": [(1, NOW)]}),
        # Choosing fields and clocks
        ({"dt": THEN, "x": 1}, {}, {"t/.x": [(1, THEN)]}),
        ({"SourceTimestamp": "20270115T075900Z", "x": 1}, {}, {"t/.x": [(1, NOW - 60)]}),
        ({"eventTime": "2027/01/15 07:59:00 UTC", "x": 1}, {}, {"t/.x": [(1, NOW - 60)]}),
        ({"a": {"x": 1, "id": 2}, "b": 3}, {"include": ("a",)}, {"t/.a.x": [(1, NOW)]}),
        ({"a": {"x": 1, "id": 2}}, {"include": ("*",)}, {"t/.a.x": [(1, NOW)]}),
        ({"Id": 1, "Iq": 2}, {"include": ("Id",)}, {"t/.Id": [(1, NOW)]}),
        (
            {"rxInfo": [{"snr": 4, "k": 1}]},
            {"include": ("*.snr",)},
            {"t/.rxInfo.0.snr": [(4, NOW)]},
        ),
        ({"a": {"x": 1}, "p [Pa]": 2, "b": 3}, {"exclude": ("a", "p [Pa]")}, {"t/.b": [(3, NOW)]}),
        ({"k": {"when": THEN}, "ts": NOW, "x": 1}, {"time": "k.when"}, {"t/.x": [(1, THEN)]}),
        ({"ts": THEN, "x": 1}, {"clock": "arrival"}, {"t/.x": [(1, NOW)]}),
        ({"ts": 12.5, "x": 1}, {"clock": "device"}, {"t/.x": [(1, 12.5)]}),
        ({"ts": NOW + 1e8, "x": 1}, {"clock": "device"}, {"t/.x": [(1, NOW + 1e8)]}),
        (
            {"w": {"v": 2, "u": 1}, "x": 3},
            {"joint": (("w.u", "w.v"),)},
            {"t/.w.u,w.v": [((1, 2), NOW)], "t/.x": [(3, NOW)]},
        ),
        (
            {"t0": THEN, "dt": 1, "u": [1, 2, 3], "v": [4, None, 6]},
            {"joint": (("u", "v"),)},
            {"t/.u,v": [((1, 4), THEN), (GAP, THEN + 1), ((3, 6), THEN + 2)]},
        ),
    ],
)
def test_readings_of_a_message(payload, keys, expected):
    probe = Probe(**keys)
    assert probe.send(payload).fed == expected
    # The second time round, every decision comes from the cache.
    probe.send(payload, topic="u").fed.clear()
    for name in probe.series:
        probe.forget(name)
    assert probe.send(payload).fed == expected


@pytest.mark.parametrize(
    "word", ["unavailable", "Offline", "null", "NaN", "None", "-127", '{"value":null}']
)
def test_a_failed_reading_starts_a_gap(word):
    probe = Probe(missing=(-127,)).send("5").send(word, NOW + 1).send("6", NOW + 9)
    assert probe.fed == {"t": [(5, NOW), (GAP, NOW + 1), (6, NOW + 9)]}
    assert probe.skipped == {"missing": 1}


@pytest.mark.parametrize(
    ("leaf", "payload"),
    [("LWT", "Offline"), ("availability", {"state": "offline"}), ("online", "false")],
)
def test_a_device_going_offline_ends_the_holds_of_its_series_only(leaf, payload):
    probe = Probe()
    for topic in ("d/1", "d/1/deep/er", "d/10", "d/1-b"):
        probe.send("5", topic=topic)
    probe.send(payload, NOW + 1, f"d/1/{leaf}")
    assert {name for name in probe.fed if GAP in probe.values(name)} == {"d/1", "d/1/deep/er"}


def test_a_retained_message_is_not_a_reading():
    probe = Probe().send({"ts": THEN, "value": 1}, retain=True)
    assert (probe.fed, probe.skipped) == ({}, {"retained": 1})


def test_our_own_output_cannot_be_let_in_but_other_ignored_topics_can():
    probe = Probe(ignore=False).send("1", topic="stream_kde/status").send("1", topic="cmnd/x")
    assert probe.series == ["cmnd/x"]


def _expected_time(text, received):
    if text is None:
        return received
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def test_messages_in_the_shapes_of_real_devices(shared):
    tables = {"+/status/#": TopicSettings(exclude=("*.by_minute",))}
    cases = [json.loads(line) for line in (shared / "payloads.jsonl").read_text().splitlines()]
    for case in (case for case in cases if not case.get("log_line")):
        received = _expected_time(case.get("received_at"), 1_773_480_999.0)
        probe = Probe(Settings(topic=tables))
        probe.send(case["payload"], received, case["topic"], case.get("retain", False))
        expected = case["expect"]
        if ":nan," in case["payload"]:  # the field beside the unquoted nan is recovered
            expected = [{"field": "b", "value": 4.5, "time": None}]
        if case["payload"] == "-127.00":  # a fault code
            expected = []
        if '"s":88.5' in case["payload"]:  # SenML's sum
            expected = [{"field": "energy.sum", "value": 88.5, "time": None}]
        assert sum(map(len, probe.fed.values())) == len(expected), case
        for reading in expected:
            field = "" if reading["field"] == "value" else reading["field"]
            (name,) = (
                name for name in probe.fed if name.endswith(f".{field}" if field else case["topic"])
            )
            time = pytest.approx(_expected_time(reading["time"], received), abs=1e-5, rel=0)
            assert (reading["value"], time) in probe.fed[name], case
