"""What a series is called, and how devices that share a topic are told apart."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.probe import NOW, Probe

from stream_kde.adapters.names import matches, report_topic, series_name, source_name, topic_of
from stream_kde.adapters.settings import Limits, Settings


def test_names_stay_the_same_when_the_cache_of_fields_is_emptied():
    probe = Probe(Settings(limits=Limits(series=1))).send({"x": 1})
    for k in range(6000):
        probe.send({f"k{k}": 1}, topic=f"new/{k}")
    assert probe.send({"x": 2}, NOW + 1).fed == {"t/.x": [(1, NOW), (2, NOW + 1)]}
    assert len(probe.decoder._topics) + len(probe.decoder._barren) < 6000


awkward = st.text("a/.@,=%2E+#\0\ud800\uffff", max_size=3)
sources = st.tuples(
    awkward,
    st.lists(st.tuples(awkward, awkward), max_size=2).map(tuple),
    st.lists(st.lists(awkward, min_size=1, max_size=2).map(tuple), max_size=2).map(tuple),
)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.sets(sources, min_size=20, max_size=40))
def test_names_are_distinct_and_safe_in_a_topic(triples):
    names = set()
    for topic, device, paths in triples:
        name = series_name(source_name(topic, device), *(paths or [()]))
        names.add(name)
        assert topic_of(name) == source_name(topic)
        assert report_topic(name) == f"stream_kde/{name}/estimate"
        assert not set(name) & set("+#\0\ud800\uffff")
    assert len(names) == len(triples)


def test_sources_that_look_alike_get_different_names():
    probe = Probe().send({"b": 1, "b.c": 1, "d": {"e": 1}, "d.e": 1, "d/e": 1}, topic="a")
    for topic in ("a/b", "a/.b", "a/%2Eb"):
        probe.send("1", topic=topic)
    assert len(probe.series) == 8


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("a/#", ["a", "a/", "a/b/c"], ["ab", "b/a"]),
        ("+/b", ["a/b", "/b"], ["b", "a/c/b", "a/bb"]),
        ("Na+ (mg.l)", ["Na+ (mg.l)"], ["Naa (mg.l)"]),
    ],
)
def test_topic_filters(pattern, covered, not_covered):
    assert [topic for topic in covered + not_covered if matches(pattern, topic)] == covered


def send_ids(probe, ids, **others):
    for second, number in enumerate(ids):
        probe.send({"id": number, "value": number, **others}, NOW + second)
    return probe


@pytest.mark.parametrize(("others", "start"), [({}, "t/@"), ({"type": "a"}, "t/@type=a,")])
def test_ids_that_keep_coming_back_are_devices(others, start):
    probe = send_ids(Probe(), [1, 2, 3] * 20, **others)
    assert {name: probe.values(name) for name in probe.series} == {
        f"{start}id={number}": [number] * 20 for number in (1, 2, 3)
    }
    assert probe.notes == {"read_again": 1}


def test_devices_known_by_their_ids_stay_apart_after_a_restart():
    restarted = Probe()
    restarted.import_state(send_ids(Probe(), [1, 2] * 10).export_state())
    assert list(send_ids(restarted, [2, 7]).fed) == ["t/@id=2", "t/@id=7"]


@pytest.mark.parametrize(
    "ids",
    [
        *([7] * 50, [*range(256)] * 6, [*range(40), *[0, 1, 2] * 6], sorted([*range(30)] * 2)),
        *([*range(100, 388)] * 6, [3 * n % 256 for n in range(1500)]),
    ],
    ids=["one device", "wrapping", "rebooting", "redelivered", "daily", "shared"],
)
def test_ids_that_count_messages_split_nothing(ids):
    probe = Probe()
    for second, number in enumerate(ids):
        probe.send({"id": number, "value": math.sin(second / 30)}, NOW + second)
    assert probe.series == ["t"]
