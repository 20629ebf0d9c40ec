"""Broken, huge and random messages are counted, and harm no other."""

import json
import random

import pytest
from support.probe import NOW, Probe

from stream_kde.adapters.settings import Limits, Settings


def found(payload):
    return Probe().send(payload).fed


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize(
    ("payload", "topic", "reason"),
    [
        ('{"value":', "t", "malformed"),
        (b"\xff\xfe1", "t", "malformed"),
        ("", "t", "empty"),
        ("hello", "u", "no_readings"),
        ("7,25", "u", "not_a_number"),
        (" " * 2**20 + "1", "t", "too_large"),
        (nested(17), "t", "too_deep"),
        ("[" * 200_000, "t", "too_deep"),
        ({f"k{k}": 1 for k in range(101)}, "t", "too_many_fields"),
        ({f"k{k}": {f"j{j}": 1 for j in range(40)} for k in range(40)}, "t", "too_many_fields"),
        ([{"name": f"d{k}", "x": 1} for k in range(101)], "t", "too_many_fields"),
        ([{"n": f"d{k}", "v": 1} for k in range(101)], "t", "too_many_fields"),
        ({"k" * 1000: 1}, "t", "name_too_long"),
        ("1", "t" * 1001, "name_too_long"),
        (list(range(65)), "t", "long_array"),
        ([{"n": "a", "v": 1}, {"n": "b", "v": 1, "gain_": 2}], "t", "unsupported_senml"),
        ("1", "stream_kde/t/estimate", "own_output"),
        ("60", "cmnd/pump/TelePeriod", "ignored"),
        ({"expire_after": 60}, "homeassistant/sensor/node/x/config", "ignored"),
    ],
    ids=lambda argument: str(argument)[:20],
)
def test_a_bad_message_is_counted_once_and_harms_no_other(payload, topic, reason):
    probe = Probe(Settings(limits=Limits(fields=100)))
    probe.send("1").send(payload, NOW + 1, topic).send("2", NOW + 2)
    assert probe.fed == {"t": [(1, NOW), (2, NOW + 2)]}
    assert probe.skipped == {reason: 1}


def test_messages_just_inside_the_limits_are_taken():
    assert len(found(nested(16))) == 1
    assert len(found({f"k{k}": 1 for k in range(1500)})) == 1500
    assert len(found([{"ts": NOW - k / 100, "value": k} for k in range(5000)])["t"]) == 5000


def test_the_log_grows_with_the_logarithm_of_the_faults(caplog):
    probe = Probe()
    for k in range(5000):
        probe.send("{", topic=f"bad\n{k}")
    assert probe.skipped == {"malformed": 5000}
    assert len(caplog.text.splitlines()) == len(caplog.records) == 4


_KEYS = ["ts", "t", "time", "t0", "dt", "value", "x", "y", "id", "model", "name", "tags", "meta"]
_KEYS += ["n", "v", "bn", "bt", "bv", "vb", "bver", "", ".", "\ud800", "a_"]
_SCALARS = [None, True, 0, -1, 1.5, 1e308, -1e308, 5e-324, 10**400, float("nan"), float("inf")]
_SCALARS += [NOW, NOW - 3, NOW * 1000, 1e19, "", "nan", "1e999", "3", "3,5 V", "a", "ON", "\udfff"]
_SCALARS += ["2027-01-15T07:51:40", "9999-12-31T23:59:59-23:00", "0001-01-01", "2027-W01-1"]


def _document(random, depth):
    kind = random.random()
    if depth == 0 or kind < 0.25:
        return random.choice(_SCALARS) if kind % 0.05 < 0.04 else NOW + random.uniform(-9, 9)
    if kind < 0.5:
        return [_document(random, depth - 1) for _ in range(random.randrange(4))]
    return {
        random.choice(_KEYS): _document(random, random.randrange(depth))
        for _ in range(random.randrange(6))
    }


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"units": True, "booleans": True, "decimal_comma": True, "timezone": "Europe/Paris"},
        {"joint": (("x", "y"),), "rate": "dt", "missing": (0,), "identity": ("id", "tags")},
        {"clock": "device", "time": "meta.t", "step": 0.5, "include": ("*x", "value", "id")},
        {"clock": "device"},
    ],
)
def test_fuzzed_messages_raise_nothing_and_yield_only_finite_readings_in_order(keys):
    # The probe itself fails on a value or time that is not finite, and on time going back.
    generator, probe = random.Random(5), Probe(**keys)
    for k in range(600):
        payload = bytearray(json.dumps(_document(generator, 4)).encode())
        for _ in range(generator.choice([0, 0, 0, 1, 3])):
            at = generator.randrange(len(payload) + 1)
            payload[at : at + generator.randrange(3)] = generator.randbytes(generator.randrange(3))
        probe.send(bytes(payload), NOW + k / 100, generator.choice(["t", "t/status"]))
    assert sum(map(len, probe.fed.values())) > 100
