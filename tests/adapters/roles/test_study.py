"""What names cannot take away, what stays private, and how findings outlive a restart."""

import tracemalloc

import numpy as np
import pytest
from support.probe import GAP, NOW, Probe, message

from stream_kde.adapters.decoding.roles.angles import DEGREES
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.state import encode

NOISE = np.random.default_rng(7).normal(size=2000).tolist()


def fed(payloads, probe=None, start=0, **keys):
    probe = probe or Probe(**keys)
    for number, payload in enumerate(payloads, start):
        probe.send(payload, NOW + 10 * number)
    return probe


def counts(probe):
    return {name: sum(x != GAP for x in probe.values(name)) for name in probe.series}


def restarted(probe):
    series = {name: probe.export_series(name) for name in probe.series}
    later = Pipeline(probe.settings, recall=series.get)
    later.import_state(probe.export_state())
    return later


def two_devices(start, stop, key="who"):
    return [{key: "pq"[n % 2], "x": 50 * (n % 2) + NOISE[n]} for n in range(start, stop)]


@pytest.mark.parametrize("digits", [2, None])
def test_a_name_takes_no_measurement_away(digits):
    def record(n):
        x = round(300 + 5 * NOISE[n], digits)
        named = dict.fromkeys(("fw", "ver", "t0", "TS", "sensor"), x)
        return {"time": NOW + 10 * n, "port": {"rpm": x}, "header": {"pressure": x}, **named}

    fields = ("TS", "fw", "header.pressure", "port.rpm", "sensor", "t0", "ver")
    assert counts(fed(map(record, range(80)))) == {f"t/.{field}": 80 for field in fields}


def test_numbers_that_are_left_out_are_counted():
    probe = fed({"seq": n, "fw": 1.2, "x": NOISE[n]} for n in range(50))
    assert (probe.series, probe.skipped) == (["t/.x"], {"not_a_reading": 100})


@pytest.mark.parametrize("first", [0, 50])
@pytest.mark.parametrize("other", [-200, 32767])
def test_a_switch_between_zero_and_a_customary_code_loses_nothing(first, other):
    probe = fed({"battery_power": other * (n % 100 >= 50)} for n in range(first, first + 200))
    assert counts(probe) == {"t/.battery_power": 200}


@pytest.mark.parametrize("code", [-1, 8191, 999])
def test_any_value_far_outside_fine_readings_is_a_fault_code_from_the_start(code):
    probe = fed(code if n % 10 == 0 else round(400 + NOISE[n], 1) for n in range(200))
    assert counts(probe) == {"t": 180}


@pytest.mark.parametrize(
    ("key", "centre", "spread"),
    [("dir_rad", 600, 50), ("bearing_rad", 7, 1), ("cog", 18_000, 300), ("wind_dir", 400, 60)],
)
def test_what_leaves_one_turn_is_no_angle(key, centre, spread):
    values = [0.25, *(round(centre + spread * x, 2) for x in NOISE[:199])]
    report = fed({key: value} for value in values).report(f"t/.{key}")
    assert (report.circular, report.readings) == (None, 200)


def test_an_angle_shows_by_its_jumps_and_a_switch_is_none():
    records = ({"a": 20 * x % 360, "b": (355 + x) * (n % 9 > 3)} for n, x in enumerate(NOISE[:200]))
    probe = fed(records)
    assert (probe.report("t/.a").circular, probe.report("t/.b").circular) == (DEGREES, None)


@pytest.mark.parametrize("stop", [600, 1500])
def test_a_direction_that_leaves_its_circle_late_is_not_wrapped_and_keeps_its_past(stop):
    values = [200 + 2500 * (n >= stop) + x for n, x in enumerate(NOISE[: stop + 400])]
    pipeline = Pipeline(Settings(events=EventSettings(enabled=True)), history=True)
    for number, value in enumerate(values):
        pipeline.take(message({"wind_dir": value}, NOW + 10 * number))
    report = pipeline.report("t/.wind_dir")
    assert (report.circular, pipeline.notes["no_angle"]) == (None, 1)
    assert (report.readings, report.skipped) == (len(values) - 4, {"fault_code": 4})
    quantiles = [report.quantiles["0.25"], report.quantiles["0.95"], report.mean]
    assert quantiles == pytest.approx([200, 2701, np.mean(values)], abs=10)


@pytest.mark.parametrize(
    "private",
    [
        {"gps": {"x": 2.351, "y": 48.857}},
        {"card": 48857, "badge": 48857, "rfid": 48857, "card_id": 48857},
        {"tags": {"key": "48857", "place": "48.857,2.351", "location": "48.857"}},
    ],
)
def test_secrets_and_places_reach_no_name_and_no_saved_state(private):
    probe = fed({"x": x, **private} for x in NOISE[:40])
    assert probe.series == ["t/.x"]
    later = restarted(probe)
    later.take(message({"x": 1.5, **private}, NOW + 400))
    assert b"857" not in probe.export_state() + later.export_state()


def test_what_a_plain_topic_shows_later_is_saved_too():
    probe = fed({"x": x} for x in NOISE[:200])
    later = restarted(fed(two_devices(200, 240), probe, 200))
    later.take(message({"who": "r", "x": 1.5}, NOW + 2400))
    assert "t/@who=r/.x" in later.series


def test_senml_with_base_fields_first_sums_and_coordinates():
    pack = [{"bt": NOW - 5, "bs": 100}, {"n": "e", "u": "W", "v": 2, "s": 7}]
    probe = Probe().send([*pack, {"n": "y", "u": "lat", "v": 48.8}])
    assert probe.fed == {"t/.e": [(2, NOW - 5)], "t/.e.sum": [(107, NOW - 5)]}
    assert (probe.report("t/.e.sum").unit, probe.skipped) == ("W·s", {"private": 1})


def test_a_label_counts_for_readings_that_are_all_in_an_array():
    records = [
        {"who": r["who"], "data": [{"ts": NOW + 10 * n, "x": r["x"]}]}
        for n, r in enumerate(two_devices(0, 60))
    ]
    assert counts(fed(records)) == {f"t/@who={who}/.data.x": 30 for who in "pq"}


@pytest.mark.parametrize("key", ["id", "adr"])
def test_240_devices_with_small_numbers_stay_apart(key):
    probe = fed({key: n % 240 + 1, "x": n % 240 * 37 % 50 + NOISE[n]} for n in range(1920))
    assert counts(probe) == {f"t/@{key}={number}/.x": 8 for number in range(1, 241)}


@pytest.mark.parametrize("stop", [3, 11, 40, 600])
def test_a_restart_at_any_point_changes_no_report(stop):
    records = two_devices(0, 640)
    later = restarted(fed(records[:stop]))
    for number, record in enumerate(records[stop:], stop):
        later.take(message(record, NOW + 10 * number))
    whole = fed(records)
    assert later.series == whole.series == ["t/@who=p/.x", "t/@who=q/.x"]
    assert [later.report(n) for n in later.series] == [whole.report(n) for n in whole.series]


def test_a_device_that_comes_late_leaves_the_first_its_name():
    probe = fed({"who": "p", "x": x} for x in NOISE[:600])
    found = counts(fed(two_devices(600, 800), probe, 600))
    assert list(found) == ["t/.x", "t/@who=q/.x"]
    assert found["t/@who=q/.x"] > 85


def test_a_reset_is_not_undone_by_a_revision():
    probe = fed(two_devices(0, 6))
    probe.forget("t/.x")
    assert counts(fed(two_devices(6, 60), probe, 6))["t/@who=p/.x"] <= 27


def test_a_released_state_keeps_its_series_names(monkeypatch):
    names = ["a/.x", "a/@id=2/.x", "b", "c/.n", "c/.x", "d/.s.0.x", "d/.s.1.x"]
    memory = {"sole_ids": {"a/@id=": "1"}, "proven": ["b/.quality"]}
    saved = {"messages": 9, "skipped": {}, "notes": {}, "series": dict.fromkeys(names)}
    with monkeypatch.context() as patch:
        patch.setattr("stream_kde.state.VERSION", 2)
        data = encode(saved | {"decoder": memory})
    (probe := Probe()).import_state(data)
    for n, x in enumerate(NOISE[:100]):
        probe.send({"id": 2 - n % 2, "x": x}, NOW + n, "a")
        probe.send({"value": x, "quality": 192 * (n > 9)}, NOW + n, "b")
        probe.send({"n": n, "x": x}, NOW + n, "c")
        probe.send({"s": [{"k": "u", "x": x}, {"k": "v", "x": 9 + x}]}, NOW + n, "d")
    assert counts(probe) == dict(zip(names, [50, 50, 90, 100, 100, 100, 100], strict=True))


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ({}, {"t/.k": 40, "t/.x": 40}),
        ({"seq": "reading", "k": "ignored"}, {"t/.seq": 40, "t/.x": 40}),
        ({"k": "identity"}, {"t/@k=0/.x": 30, "t/@k=1/.x": 10}),
        ({"k": "quality=0"}, {"t/.x": 30}),
        ({"k": "quality"}, {"t/.x": 10}),
        ({"?": "private", "x": "reading"}, {"t/.x": 40}),
    ],
)
def test_the_settings_give_any_role(roles, expected):
    records = ({"seq": n, "k": int(n >= 30), "x": NOISE[n]} for n in range(40))
    assert counts(fed(records, roles=roles)) == expected


def test_topics_that_are_used_once_and_hold_no_reading_cost_no_lasting_memory(monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.decoding.decoder._MOST_BARREN", 50)
    pipeline, sizes = Pipeline(), []
    tracemalloc.start()
    for number in range(1000):
        pipeline.take(message({"result": "done"}, NOW, f"reply/{number}"))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[500:]) - max(sizes[:500]) < 500 * 200  # A topic that is kept takes 3,000.


def test_topics_that_begin_alike_learn_apart():
    probe = Probe()
    for n, record in enumerate(two_devices(0, 40)):
        probe.send(record, NOW + 10 * n, "a").send(record | {"who": "p"}, NOW + 10 * n, "b")
    assert counts(probe) == {"a/@who=p/.x": 20, "a/@who=q/.x": 20, "b/.x": 40}


def test_a_series_that_is_made_again_keeps_its_gaps():
    probe = fed(two_devices(0, 6))
    probe.send("offline", NOW + 55, "t/LWT")
    fed(two_devices(6, 40), probe, 6)
    assert probe.fed["t/@who=p/.x"][3] == (GAP, NOW + 55)


def test_nothing_but_fault_codes_is_a_dead_sensor():
    probe = fed({"a": -9999, "b": x} for x in NOISE[:5])
    assert [probe.report(name).action for name in probe.series] == ["dead sensor", "too early"]


def spoilt(n):
    """A reading that is 0 for 30 of 100 rows."""
    return 0 if 40 <= n < 70 else round(20 + NOISE[n], 2)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (lambda n: {"x": spoilt(n), "sensor_ok": bool(spoilt(n))}, [70]),
        (lambda n: {"x": spoilt(n), "status": "running" if spoilt(n) else "stopped"}, [100]),
        (lambda n: {"x": spoilt(n) or 90 + NOISE[n], "x_qc": 1 if spoilt(n) else 4}, [70]),
        (lambda n: {"x": spoilt(n) or 90 + NOISE[n], "fault": not spoilt(n)}, [100]),
        (lambda n: {"value": spoilt(n), "quality": 200 + n % 4 if spoilt(n) else 8}, [70]),
        (lambda n: {"value": spoilt(n), "status": {"battery": 80}}, [100, 100]),
        (lambda n: {"value": spoilt(n), "statusCode": {"value": 0 if spoilt(n) else 2**31}}, [70]),
        (
            lambda n: {"a": spoilt(n), "valid1": bool(spoilt(n)), "b": NOISE[n], "valid2": True},
            [70, 100],
        ),
    ],
)
def test_a_name_and_one_more_sign_make_a_flag(record, expected):
    assert list(counts(fed(map(record, range(100)))).values()) == expected


@pytest.mark.parametrize(
    ("key", "good", "bad", "kept"),
    [
        ("temperature", {"error": False}, {"error": True}, 70),
        ("humidity", {"status": 0}, {"status": 4}, 70),
        ("ph", {}, {"fault": 1}, 70),
        ("x", {"error": ""}, {"error": "timeout"}, 70),
        ("x", {}, {"error": "CRC mismatch"}, 70),
        ("x", {"sensorError": 0}, {"sensorError": 1}, 70),
        ("x", {"status": "ok"}, {"status": "E01"}, 70),
        ("x", {"status": "ok"}, {"status": "standby"}, 100),
        ("x", {}, {"error": "belt jammed"}, 100),
        ("temperature", {"heating": 1}, {"heating": 0}, 100),
    ],
)
def test_a_run_of_zeros_is_a_gap_unless_a_machine_may_have_stopped(key, good, bad, kept):
    probe = fed({key: spoilt(n), **(good if spoilt(n) else bad)} for n in range(100))
    assert counts(probe)[f"t/.{key}"] == kept


def test_a_stopped_machine_keeps_its_true_zeros_and_loses_its_false_readings():
    def record(n):
        x = spoilt(n)
        return {"power": x, "temp": x, "distance": x or -1, "status": int(x > 0)}

    assert counts(fed(map(record, range(100)))) == {
        "t/.distance": 70,
        "t/.power": 100,
        "t/.temp": 70,
    }


def test_numbers_with_a_unit_are_not_left_counted_as_skipped():
    probe = fed(f"{20 + x:.1f} °C".replace(".", ",") for x in NOISE[:50])
    assert (counts(probe), probe.skipped, probe.report("t").skipped) == ({"t": 50}, {}, {})


def test_numbers_with_a_unit_are_read_though_a_gap_is_the_commonest_value():
    probe = fed({"x": f"{20 + NOISE[n]:.1f} °C" if n % 4 else "unavailable"} for n in range(100))
    assert counts(probe) == {"t/.x": 75}


def test_an_error_among_plain_numbers_is_no_number_with_a_unit():
    probe = fed({"x": "503 Error" if n % 10 == 4 else NOISE[n]} for n in range(100))
    assert counts(probe) == {"t/.x": 90}


@pytest.mark.parametrize("first", [[], [{"a": ""}]])
@pytest.mark.parametrize("form", ["{:.3f}°E", "{:.5f} N", "{:.4f}W"])
def test_a_coordinate_is_no_number_with_a_unit(form, first):
    assert not fed([*first, *({"a": form.format(48 + x / 99)} for x in NOISE[:50])]).series


ROOM = [round(20 + x, 1) for x in NOISE[:400]]


@pytest.mark.parametrize(
    ("key", "values", "lost"),
    [
        ("temperature", [85.0 if n % 70 == 0 else x for n, x in enumerate(ROOM)], 6),
        ("flow", [85.0 if n % 70 == 0 else x for n, x in enumerate(ROOM)], 0),
        ("temperature", [min(round(x + n / 4, 1), 85.0) for n, x in enumerate(ROOM)], 0),
        ("temperature", [85.0 if n % 100 >= 60 else x for n, x in enumerate(ROOM)], 0),
    ],
)
def test_a_thermometers_lone_85_is_a_fault_code_but_no_ramp_or_level_is(key, values, lost):
    assert counts(fed({key: value} for value in values)) == {f"t/.{key}": 400 - lost}
    (table := Probe()).extend(f"t/.{key}", values, NOW + np.arange(400))
    assert table.skipped["fault_code"] == lost


@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_level_of_85_that_comes_late_loses_only_its_first_reading(size):
    probe, rest = fed({"temp": x} for x in ROOM), [85.0] * 50 + ROOM[:49] + [85.0]
    for start in range(0, 100, size):
        part = rest[start : start + size]
        probe.extend("t/.temp", part, NOW + 4000 + 10 * (start + np.arange(len(part))))
    assert probe.skipped == fed({"temp": x} for x in ROOM + rest).skipped == {"fault_code": 1}


def test_a_level_of_85_is_kept_across_a_restart():
    later = restarted(fed({"temp": x} for x in [*ROOM, 85.0]))
    later.take(message({"temp": 85.0}, NOW + 4010))
    assert later.report("t/.temp").skipped == {"fault_code": 1}


def test_two_numbers_may_name_a_device_only_together():
    probe = Probe()
    for n in range(300):
        record = {
            "slave": 1 + n % 3 // 2,
            "register": 40001 + n % 3 % 2,
            "x": 9 * (n % 3) + NOISE[n],
        }
        probe.send(record, NOW + 60 * (n // 3) + 3 * (n % 3))
    assert list(counts(probe).values()) == [100] * 3


@pytest.mark.parametrize("item", [lambda k, x: {"n": k, "v": x}, lambda k, x: {"ts": None, k: x}])
def test_items_that_share_their_time_but_no_field_keep_their_names(item):
    assert counts(fed([item("a", x), item("b", -x)] for x in NOISE[:140])) == {
        "t/.a": 140,
        "t/.b": 140,
    }


def test_items_that_share_their_time_and_have_no_label_are_channels():
    records = ([{"ts": NOW + 10 * n, "x": 9 * k + NOISE[n]} for k in (0, 1)] for n in range(40))
    assert counts(fed(records)) == {"t/.0.x": 40, "t/.1.x": 40}
