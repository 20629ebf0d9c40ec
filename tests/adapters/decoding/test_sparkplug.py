"""Sparkplug B: births, aliases, deaths and rebirths."""

import asyncio
import base64
import gzip
import json
import struct
import time
from datetime import datetime

import aiomqtt
import pytest
from support import sparkplug as spb
from support.live import live_reports, until
from support.probe import GAP, NOW, Probe
from support.sparkplug import metric, payload

from stream_kde.adapters.aio import watch
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Limits, Settings, TopicSettings

BIRTH, DATA, DEATH = (f"spBv1.0/g/D{kind}/n/d" for kind in ("BIRTH", "DATA", "DEATH"))
AMPS = f"{DATA}/.Motor/Amps"


def send(probe, topic, after, *metrics, retain=False):
    return probe.send(payload(NOW + after, *metrics), NOW + after, topic, retain)


def born(probe=None, **keys):
    probe = send(probe or Probe(), "spBv1.0/g/NBIRTH/n", 0, metric(4, "bdSeq", kind=spb.INT64))
    return send(probe, BIRTH, 0, metric(-1, "Motor/Amps", 0, spb.INT16, NOW - 900), **keys)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (spb.INT8, 251, [-5]),
        (spb.INT8, -5, [-5]),
        (spb.INT16, 65_000, [-536]),
        (spb.INT32, -70_000, [-70_000]),
        (spb.INT64, -(2**40), [-(2**40)]),
        (spb.UINT32, 4_000_000_000, [4e9]),
        (spb.FLOAT, 1.25, [1.25]),
        (spb.DOUBLE, 0.1, [0.1]),
        (spb.DATE, 5000, []),
        (spb.TEXT, "on", []),
        (23, struct.pack("<2h", -3, 4), [-3, 4]),
    ],
)
def test_types(kind, value, expected):
    probe = send(Probe(), BIRTH, 0, metric(value, "x", 1, kind))
    assert [x for name in probe.series for x in probe.values(name)] == expected


def test_aliases_and_types_outlive_a_restart():
    later = Probe()
    later.import_state(born().export_state())
    for after, value, more in [(1, -7, {}), (2, None, {}), (3, 8, {}), (4, 0, {"Quality": 500})]:
        send(later, DATA, after, metric(value, alias=0, **more))
    assert later.fed == {AMPS: [(-7, NOW + 1), (GAP, NOW + 2), (8, NOW + 3), (GAP, NOW + 4)]}


def test_a_birth_counts_from_when_it_was_sent():
    assert born().fed == {AMPS: [(-1, NOW)]}


def test_a_retained_birth_gives_its_aliases_but_no_reading():
    assert send(born(retain=True), DATA, 1, metric(2, alias=0)).values(AMPS) == [2]


def test_data_that_cannot_be_named_or_typed_is_counted():
    probe = send(Probe(), DATA, 0, metric(1.5, alias=0), metric(-1, "n"), metric(2.5, "f"))
    assert (probe.fed, probe.skipped) == ({f"{DATA}/.f": [(2.5, NOW)]}, {"before_birth": 2})


@pytest.mark.parametrize("topic", ["spBv1.0/g/NBIRTH/n", BIRTH, DEATH])
def test_old_aliases_end_with_their_birth(topic):
    probe = send(send(born(), topic, 1), DATA, 2, metric(5, alias=0))
    assert probe.skipped["before_birth"] == 1


def test_a_death_is_a_gap_unless_it_is_of_an_earlier_session():
    probe = send(born(), "spBv1.0/g/DBIRTH/n2/d", 0, metric(1.0, "x"))
    for after, session in ((1, 3), (2, 4)):
        send(probe, "spBv1.0/g/NDEATH/n", after, metric(session, "bdSeq", kind=spb.INT64))
    send(probe, BIRTH, 9, metric(3.0, "Motor/Amps"))
    send(probe, "spBv1.0/g/DDATA/n2/d", 9, metric(2.0, "x"))
    assert probe.fed[AMPS] == [(-1, NOW), (GAP, NOW + 2), (3, NOW + 9)]
    assert probe.values("spBv1.0/g/DDATA/n2/d/.x") == [1, 2]


def test_templates_units_and_compression():
    members = [metric(-2, "rpm", kind=spb.INT8), metric(7, "PinCode", kind=spb.INT8)]
    probe = send(
        Probe(), BIRTH, 0, metric(members, "Pump", 3, spb.TEMPLATE), metric(1.0, "p", engUnit="bar")
    )
    packed = gzip.compress(payload(NOW + 1, metric([metric(-3, "rpm")], alias=3)))
    probe.send(spb.fields((4, "SPBV1.0_COMPRESSED"), (5, packed)), NOW + 1, DATA)
    assert probe.series == [f"{DATA}/.Pump.rpm", f"{DATA}/.p"]
    assert probe.values(f"{DATA}/.Pump.rpm") == [-2, -3]
    assert probe.decoder.memory.units == {f"{DATA}/.p": "bar"}


def nested(depth):
    return metric([nested(depth - 1)], "a") if depth else metric(1.0, "x")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"\xff\xff", "malformed"),
        (payload(NOW, metric(1.0, b"\xff")), "malformed"),
        (payload(NOW, metric(bytes(5000), "x")), "too_large"),
        (spb.fields((4, "SPBV1.0_COMPRESSED"), (5, gzip.compress(bytes(10**6)))), "too_large"),
        (payload(NOW, nested(17)), "too_deep"),
        (payload(NOW, *(metric(1.0, f"m{n}") for n in range(11))), "too_many_fields"),
        (payload(NOW, *(metric("a", f"m{n}") for n in range(200))), "too_many_series"),
        (payload(NOW, metric(1.0, "x" * 1001)), "name_too_long"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_limits(data, reason):
    probe = Probe(Settings(limits=Limits(payload_bytes=4000, fields=10, series=5)))
    assert probe.send(data, topic=BIRTH).skipped == {reason: 1}


def test_sample_messages_of_both_protocols(shared):
    probe = Probe()
    for line in (shared / "inputs" / "industrial-payloads.jsonl").read_text().splitlines():
        case = json.loads(line)
        data = base64.b64decode(case["payload"]) if "encoding" in case else case["payload"].encode()
        found = probe.decoder.decode(Message(case["topic"], data, NOW))
        assert sorted((name.rpartition("/.")[2], x, t) for name, x, t in found if x == x) == sorted(
            (
                each["field"],
                each["value"],
                each["time"]
                and pytest.approx(datetime.fromisoformat(each["time"]).timestamp(), abs=1e-5),
            )
            for each in case["expect"]
        )


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_missed_birth_is_asked_for_only_if_the_settings_allow(mosquitto, allowed):
    settings = Settings(topic={"spBv1.0/g/#": TopicSettings(rebirth=allowed)})
    async with (
        aiomqtt.Client(mosquitto.host, mosquitto.port) as node,
        watch(mosquitto.url, "spBv1.0/#", settings=settings) as reports,
    ):
        await node.subscribe("spBv1.0/g/NCMD/n", qos=1)
        await node.publish(DATA, payload(NOW, metric(3, alias=0)), qos=1)
        await until(lambda: reports.service.pipeline.skipped["before_birth"])
        if not allowed:
            await asyncio.sleep(1.5)  # Listeners are asked once a second.
            assert not len(node.messages)
            return
        request = await anext(node.messages)
        assert request.qos == 0
        assert spb.fields((1, "Node Control/Rebirth"), (4, 11), (14, True)) in request.payload
        now = time.time()
        await node.publish(BIRTH, payload(now, metric(-1, "Motor/Amps", 0, spb.INT16)), qos=1)
        await node.publish(DATA, payload(now + 1, metric(3, alias=0)), qos=1)
        (report,) = await live_reports(reports, 4)
    assert (report.series, report.readings) == (AMPS, 2)


def numbered(probe, topic, after, seq, *metrics):
    return probe.send(payload(NOW + after, *metrics, seq=seq), NOW + after, topic)


def running():
    """A node whose device has a slow metric and a fast one, and whose last `seq` was 40."""
    probe = numbered(Probe(), "spBv1.0/g/NBIRTH/n", 0, 38, metric(4, "bdSeq", kind=spb.INT64))
    numbered(probe, BIRTH, 0, 39, metric(22.0, "slow", 1), metric(900.0, "fast", 2))
    return numbered(probe, DATA, 10, 40, metric(901.0, alias=2))


def test_a_reconnection_with_seq_unbroken_loses_nothing():
    probe = running()
    probe.gap(NOW + 20)
    numbered(probe, DATA, 25, 41, metric(902.0, alias=2))
    numbered(probe, DATA, 9000, 42, metric(23.0, alias=1))
    assert probe.report(f"{DATA}/.slow").observed >= 9000
    assert not probe.decoder.sessions.unborn


@pytest.mark.parametrize("is_cut", [True, False])
def test_aliases_are_not_believed_after_a_rebirth_that_was_missed(is_cut):
    probe = running()
    if is_cut:
        probe.gap(NOW + 20)
    numbered(probe, DATA, 60, 3, metric(903.0, alias=1))
    assert probe.fed[f"{DATA}/.slow"] == [(22, NOW), (GAP, NOW + (20 if is_cut else 10))]
    assert probe.skipped == {"sequence_hole": 1, "before_birth": 1, "no_readings": 1}
    assert probe.decoder.sessions.unborn == {"spBv1.0/g/NCMD/n"}


def test_one_lost_message_ends_the_holds_and_keeps_the_aliases():
    probe = numbered(running(), DATA, 30, 42, metric(23.0, alias=1))
    numbered(probe, DATA, 40, 47, metric(24.0, alias=1))
    assert probe.values(f"{DATA}/.slow") == [22, GAP, 23, 24]
    assert probe.decoder.sessions.unborn


def test_seq_goes_round():
    probe = running()
    for number in range(41, 300):
        numbered(probe, DATA, number, number % 256, metric(float(number), alias=1))
    assert GAP not in probe.values(f"{DATA}/.slow")


def test_data_is_in_the_unit_of_its_birth():
    probe = send(Probe(), BIRTH, 0, metric(1.0, "p", 1, engUnit="bar"))
    send(probe, BIRTH, 1, metric(200.0, "p", 1, engUnit="kPa"))
    assert send(probe, DATA, 2, metric(300.0, alias=1)).values(f"{DATA}/.p") == [1, 2, 3]
