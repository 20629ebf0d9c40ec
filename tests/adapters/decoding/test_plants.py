"""What gateways, controllers and hubs send beside their readings."""

import pytest
from support.probe import GAP, NOW, Probe

from stream_kde.adapters.settings import Limits, Settings, TopicSettings


def sent(payloads, topic="t", **keys):
    """Each series' values, after one message a second."""
    probe = Probe(**keys)
    for second, payload in enumerate(payloads):
        probe.send(payload, NOW + second, topic)
    return {name: probe.values(name) for name in probe.series}


@pytest.mark.parametrize(
    ("key", "good", "bad"),
    [
        ("quality", 192, 0),
        ("Quality", 216, 24),
        ("quality", 128, 76),
        ("quality", 0x4_00C0, 0x4_0018),
        ("quality", 192, 500),
        ("quality", "GOOD", "Bad"),
        ("quality", 0, 0x8000_0000),
        ("q", True, False),
        ("Validity", 1, 0),
        ("reachable", True, False),
        ("status", "Good", "UncertainLastUsableValue"),
        ("StatusCode", {"Code": 0}, {"Code": 0x8005_0000, "Symbol": "BadCommunicationError"}),
        ("StatusCode", {}, -0x7FFB_0000),
        ("StatusCode", 0x96_0000, 0x4090_0000),
        ("StatusCode", 0x480, 0x8000_0480),
    ],
)
def test_bad_quality_is_a_gap_and_the_flag_is_no_sensor(key, good, bad):
    payloads = [{"value": x, key: flag} for x, flag in ((5, good), (0, bad), (6, good))]
    assert sent(payloads) == {"t": [5, GAP, 6]}


def test_a_makers_own_bits_leave_a_good_quality_good():
    assert sent([{"value": 5, "quality": code} for code in (192, 0x20C0, 128)]) == {"t": [5] * 3}


def test_a_quality_of_zero_is_still_bad_after_a_restart():
    later = Probe()
    later.import_state(Probe().send({"value": 5, "quality": 192}).export_state())
    later.send({"value": 0, "quality": 0}, NOW + 1).send({"value": 6, "quality": 192}, NOW + 2)
    assert [x for x in later.values() if x != GAP] == [6]


def test_a_flag_may_be_for_one_field():
    payloads = [{"flow": 1, "flow_quality": flag, "head": 2} for flag in (192, 8, 192)]
    assert sent(payloads) == {"t/.flow": [1, GAP, 1], "t/.head": [2, 2, 2]}


@pytest.mark.parametrize(
    ("other", "qualities"),
    [("x", [73, 192, 0]), ("x", [0, 1, 2]), ("pm25", ["good", "bad"]), ("x", ["fair", "bad"])],
)
def test_the_quality_of_a_link_or_the_air_spoils_nothing(other, qualities):
    found = sent([{other: 7, "quality": quality} for quality in qualities])
    assert found.pop(f"t/.{other}") == [7] * len(qualities)
    assert found == ({} if isinstance(qualities[0], str) else {"t/.quality": qualities})


def test_opc_ua_writers_stay_apart_and_a_bad_value_may_be_left_out():
    def message(writer, value):
        field = {"Value": value} if value else {"StatusCode": {"Code": 0x8000_0000}}
        field["ServerTimestamp"] = "2027-01-15T08:00:00Z"
        data = {"DataSetWriterId": writer, "MinorVersion": 9, "Payload": {"Oil": field}}
        return {"MessageId": "a", "MessageType": "ua-data", "Messages": [data]}

    assert sent([message(4, 1.5), message(5, 70), message(4, None), message(5, 71)]) == {
        "t/@DataSetWriterId=4/.Messages.Payload.Oil.Value": [1.5, GAP],
        "t/@DataSetWriterId=5/.Messages.Payload.Oil.Value": [70, 71],
    }


def test_what_a_gateway_repeats_of_an_unreachable_device_is_a_gap_across_restarts():
    probe = Probe().send("1", topic="pv/7/status/reachable").send("310", topic="pv/7/0/power")
    probe.send("0", NOW + 1, "pv/7/status/reachable").send("310", NOW + 2, "pv/7/0/power")
    assert probe.fed["pv/7/0/power"][:2] == [(310, NOW), (GAP, NOW + 1)]
    assert probe.series == ["pv/7/0/power"]
    later = Probe()
    later.import_state(probe.export_state())
    later.send("310", NOW + 3, "pv/7/0/power").send("55", NOW + 3, "pv/70/0/power")
    later.send("1", NOW + 4, "pv/7/status/reachable").send("12", NOW + 5, "pv/7/0/power")
    assert [x for x in later.values("pv/7/0/power") if x != GAP] == [12]
    assert later.values("pv/70/0/power") == [55]


def test_a_bridge_speaks_for_all_its_devices():
    probe = Probe().send({"rh": 40}, topic="zigbee2mqtt/a/b").send("1", topic="other")
    probe.send({"state": "offline"}, NOW + 1, "zigbee2mqtt/bridge/state")
    probe.send({"rh": 40}, NOW + 9, "zigbee2mqtt/a/b")
    assert (probe.values("zigbee2mqtt/a/b/.rh"), probe.values("other")) == ([40, GAP, 40], [1])


@pytest.mark.parametrize("topic", ["zigbee2mqtt/plug", "hub/plug"])
def test_cached_fields_do_not_set_the_spacing(topic):
    probe = Probe()
    for n in range(500):
        probe.send({"power": n, "volts": 230 + n // 400, "linkquality": 9}, NOW + 10 * n, topic)
    assert len(probe.values(f"{topic}/.power")) == 500
    assert probe.times(f"{topic}/.volts") == [0, 3600, 4000]


@pytest.mark.parametrize(
    ("key", "ids"),
    [("id", [4, 9, 9, 4]), ("sensor", [0, 1, 1, 0]), ("sensor", [701, 702]), ("meter_id", [1, 2])],
)
def test_numbered_devices_stay_apart_from_their_first_message(key, ids):
    ids = ids * 12
    assert sent([{key: number, "x": 100 * number + n} for n, number in enumerate(ids)]) == {
        f"t/@{key}={own}/.x": [100 * own + n for n, number in enumerate(ids) if number == own]
        for own in ids
    }


@pytest.mark.parametrize("levels", [[511, 512, 513, 511, 513], [0] * 9 + [1] * 9])
def test_a_sensor_may_be_a_reading(levels):
    assert list(sent([{"sensor": n, "x": 1} for n in levels * 9])) == ["t/.sensor", "t/.x"]


def test_a_device_that_had_its_topic_to_itself_keeps_its_name_across_restarts():
    probe, later = Probe(), Probe()
    for second in range(-600, 0):
        probe.send({"id": 1, "value": 1}, NOW + second)
    later.import_state(probe.export_state())
    later.send({"id": 2, "value": 2}, NOW + 7).send({"id": 1, "value": 1}, NOW + 8)
    assert later.fed == {"t/@id=2": [(2, NOW + 7)], "t": [(1, NOW + 8)]}


@pytest.mark.parametrize(
    ("payloads", "expected"),
    [
        ([{"value": 900, "unit": "W"}, {"value": 1.5, "unit": "kW"}], [900, 1500]),
        ([{"p": 1, "uom": "bar"}, {"p": 990, "uom": "hPa"}], [1, 0.99]),
        ([{"n": 4, "unit": "C"}, {"n": 212, "unit": "°F"}], [4, 100]),
        ([{"A": {"Temperature": x}, "TempUnit": u} for x, u in ((4, "C"), (50, "F"))], [4, 10]),
        ([[{"n": "p", "u": "Pa", "v": 5}], [{"n": "p", "bu": "kPa", "v": 2}]], [5, 2000]),
        (["959", "1.017 K", "2 Mil"], [959, 1017, 2e6]),
        (["290 K", "291 K"], [290, 291]),
        (["3.5 V", "900 mV", "4"], [3.5, 0.9, 4]),
    ],
)
def test_a_unit_that_changes_is_converted_to_the_first(payloads, expected):
    assert list(sent(payloads, units=True).values()) == [pytest.approx(expected)]


def test_a_series_that_is_reset_takes_its_next_unit():
    probe = Probe().send({"value": 900, "unit": "W"})
    probe.forget("t")
    report = probe.send({"value": 1.5, "unit": "kW"}, NOW + 1).report("t")
    assert (probe.values(), report.unit) == ([1.5], "kW")


def test_a_unit_of_another_kind_is_another_series():
    payloads = [{"value": 20, "unit": "°C"}, {"value": 55, "unit": "%"}] * 2
    assert sent(payloads) == {"t": [20, 20], "t/.value (%25)": [55, 55]}


@pytest.mark.parametrize(
    ("topic", "payload"),
    [
        ("meter/equipment_id", "4530"),
        ("meter/x", "4530303031323334353637383930313233"),
        ("pv/7/device/hwpartnumber", "269553683"),
        ("pv/7/status/last_update", "1773480413"),
        ("zigbee2mqtt/hall/lamp/set", {"brightness": 200}),
        ("zigbee2mqtt/hall/lamp/set/brightness", "200"),
        ("stat/pump/RESULT", {"TelePeriod": 60}),
        ("pump/cmnd/Dimmer", "60"),
        ("alarm/panel", {"code": "4711"}),
        ("lock/door", {"users": {"1": {"pin_code": 4711}}, "PIN": 1, "apiKey": 2, "password2": 3}),
        ("lock/door/pin", "4711"),
        ("car/a", [{"name": "gps_lat", "value": 48.8}, {"entity_id": "a.b_longitude", "state": 2}]),
        ("lock/door", {"Pin": 4711, "door_code": 1, "code": 2.5, "raw_code": 3, "passphrase": 4}),
        ("lock/door", {"secret": {"pin": 1.5}, "pin": {"new": 1}}),
        ("car/a", {"home_lat": 48.8, "lat1": 48.8, "ping": {"lat": 48.8}, "speed": {"lon": 2.3}}),
        ("ha/sensor/phone_latitude/state", "48.85"),
        ("phone/a", {"lat": 48.85, "lon": 2.35, "gps": [48.85, 2.35], "latitude_i": 488500000}),
        ("ttn/up", {"locations": {"user": {"altitude": 35}}, "geometry": {"coordinates": [2, 4]}}),
    ],
)
def test_identifiers_commands_secrets_and_places_are_counted_and_left_out(topic, payload):
    probe = Probe().send(payload, topic=topic)
    assert not probe.fed
    assert probe.skipped


def test_names_that_only_resemble_those_are_readings():
    keys = ["pin_temperature", "pin4", "long_term", "lat_ms", "conversion", "position", "keypad"]
    keys += ["adc_code", "ADC2RawCode", "accel_lat", "accLong", "p99_lat", "token_count"]
    keys += ["Pin", "Pout", "Id", "Iq", "battery_info"]
    assert len(sent([dict.fromkeys(keys, 5)], "settings/reset/a")) == len(keys)


def test_the_level_above_may_give_a_name_another_sense():
    assert sent([{"accel": {"lat": 1}}]) | sent(["2"], "car/adc/code") == {
        "t/.accel.lat": [1],
        "car/adc/code": [2],
    }


@pytest.mark.parametrize(
    ("topic", "key"), [("psu/Pin", "value"), ("psu", "Pin"), ("grid", "negative_sequence")]
)
def test_a_fraction_shows_a_reading_for_good(topic, key):
    probe, later = Probe().send({key: "12.5" if key == "Pin" else 12.5}, topic=topic), Probe()
    later.import_state(probe.export_state())
    for each in (probe, later):
        each.send({key: 1200}, NOW + 1, topic)
        assert (each.values(*each.series)[-1], each.skipped) == (1200, {})


@pytest.mark.parametrize(("key", "first", "step"), [("meter_id", 1, 1), ("id", 70_001, 13)])
def test_hundreds_of_numbered_devices_stay_apart(key, first, step):
    ids = range(first, first + 230 * step, step)
    found = sent([{key: number, "value": number} for number in [*ids] * 5])
    assert found == {f"t/@{key}={number}": [number] * 5 for number in ids}


def test_a_secret_tag_stays_out_of_the_name():
    assert list(sent(["m,token=s3,lat=48.8,site=a x=1"])) == ["t/@measurement=m,site=a/.x"]


def test_include_takes_them_in():
    tables = {"+/set": TopicSettings(include=("x",)), "#": TopicSettings(include=("*", "lat"))}
    probe = Probe(Settings(topic=tables)).send({"lat": 4, "lon": 5, "x": 1})
    probe.send({"x": 1}, topic="a/set").send({"x": 1}, topic="a/b/set")
    assert probe.series == ["a/set/.x", "t/.lat", "t/.x"]
    assert sent(["7"], "a/pin", include=("value",)) == {"a/pin": [7]}


def test_a_lorawan_uplink_gives_only_what_its_device_measured():
    hotspots = [{"name": f"h{n}", "rssi": -90, "lat": 4, "reported_at": NOW} for n in range(9)]
    uplink = {"dev_eui": "0A", "dc": {"balance": 9}, "fcnt": 3, "payload_size": 4, "port": 2}
    uplink |= {"decoded": {"payload": {"x": 1}}, "hotspots": hotspots, "reported_at": NOW - 2}
    assert Probe().send(uplink).fed == {"t/@dev_eui=0A/.decoded.payload.x": [(1, NOW - 2)]}


def test_domoticz_joins_its_values_in_one_text():
    payloads = [{"idx": 3, "svalue": "-4.5;61"}, {"idx": 8, "svalue": "7"}]
    assert sent(payloads) == {
        "t/@idx=3/.svalue.0": [-4.5],
        "t/@idx=3/.svalue.1": [61],
        "t/@idx=8/.svalue": [7],
    }
    assert Probe().send({"other": "-4.5;61"}).skipped == {"not_a_number": 1}


def test_keys_may_be_times_but_not_two_serial_numbers():
    timed = {str(int(1000 * (NOW - n))): n for n in range(3)}
    assert Probe().send({"x": timed}).fed == {"t/.x": [(n, NOW - n) for n in (2, 1, 0)]}
    assert len(sent([{"1700000001": 1, "1700000002": 2}])) == 2


def test_line_protocol():
    lines = [
        "# a comment",
        rf'oil\ pan,z=1,a=x\,y c=-1.5e1,n=4i,on=t,note="p q=1" {int(NOW - 2)}000000000',
        "broken,a= c=1",
        f"vat c=3 {int(NOW - 1)}",
        "vat d=4\r",
    ]
    probe = Probe().send("\n".join(lines))
    assert probe.fed == {
        "t/@measurement=oil pan,a=x%2Cy,z=1/.c": [(-15, NOW - 2)],
        "t/@measurement=oil pan,a=x%2Cy,z=1/.n": [(4, NOW - 2)],
        "t/@measurement=vat/.c": [(3, NOW - 1)],
        "t/@measurement=vat/.d": [(4, NOW)],
    }
    assert probe.skipped == {"malformed": 1}
    assert not sent(["temp=21 hum=40"])
    assert sent(["m,a=1,b=2 x=3"], identity=("b",)) == {"t/@b=2/.x": [3]}


def test_line_protocol_is_held_to_the_limit_on_fields():
    probe = Probe(Settings(limits=Limits(fields=10)))
    probe.send("m " + ",".join(f"k{n}=1" for n in range(11)))
    assert probe.send("".join(f"m,n={n} x=1\n" for n in range(11))).skipped == {
        "too_many_fields": 2
    }


def test_half_a_character_in_a_unit_or_an_id_does_not_stop_the_state_being_saved():
    probe, later = Probe(), Probe()
    for second in range(5):
        probe.send({"idx": "\ud800", "value": 1, "unit": "\ud800"}, NOW + second)
    later.import_state(probe.export_state())
    assert later.series == ["t"]


@pytest.mark.parametrize("states", [[True, False, False], [1, 0, 0]])
def test_the_status_of_a_switch_is_no_quality(states):
    found = sent([{"value": 4, "status": state} for state in states], booleans=True)
    assert found == {"t": [4, 4, 4], "t/.status": [1, 0, 0]}


def test_a_radio_that_changes_channel_is_one_device():
    assert list(sent([{"channel": 1 + 5 * (n // 10 % 2), "x": 1} for n in range(60)])) == ["t/.x"]
