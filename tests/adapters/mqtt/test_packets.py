"""Reading in batches, against packets built one at a time."""

import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fleet import packet, publish_packet

from stream_kde.adapters.mqtt.packets import Packets
from stream_kde.adapters.readings import Delivery

LARGEST = 300
OTHERS = [packet(0x20, b"\0\0"), packet(0x62, b"\0\7"), packet(0x90, b"\0\1" + b"\1" * 200)]
MESSAGES = st.tuples(
    st.text(min_size=1, max_size=90),
    st.sampled_from([0, 1, 120, 127, LARGEST, LARGEST + 1, 17_000]).map(lambda n: b"\x32" * n),
    st.integers(1, 65535),
    st.integers(0, 2),
    st.booleans(),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(MESSAGES | st.sampled_from(OTHERS), max_size=8),
    st.lists(st.sampled_from([1, 2, 3, 50, 400, 100_000]), min_size=1, max_size=4),
)
def test_packets_come_out_the_same_however_the_bytes_are_cut(items, cuts):
    wire = b"".join(item if item in OTHERS else publish_packet(*item) for item in items)
    packets, found, offset = Packets(LARGEST), ([], bytearray()), 0
    while offset < len(wire):
        cuts.append(cuts.pop(0))
        for whole, part in zip(found, packets.feed(wire[offset : offset + cuts[0]]), strict=True):
            whole.extend(part)
        offset += cuts[0]
    messages = [item for item in items if item not in OTHERS]
    assert found == (
        [
            Delivery(topic, data if len(data) <= LARGEST else None, retain, qos and number, qos=qos)
            for topic, data, number, qos, retain in messages
        ],
        b"".join(
            packet(0x30 + 0x10 * qos, struct.pack(">H", number))
            for *_, number, qos, _ in messages
            if qos
        ),
    )
    assert packets.unsent == packet(0x70, b"\0\7") * items.count(OTHERS[1])
    assert packets.unanswered == 1 - items.count(OTHERS[0]) - items.count(OTHERS[2])


def test_an_oversized_payload_is_never_held():
    wire = publish_packet("big", bytes(20 << 20)) + publish_packet("small", b"1")
    packets, found = Packets(1 << 20), []
    tracemalloc.start()
    for start in range(0, len(wire), 1 << 15):
        found += packets.feed(wire[start : start + (1 << 15)])[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [
        Delivery("big", None, packet=1, qos=1),
        Delivery("small", b"1", packet=1, qos=1),
    ]
    assert peak < 1 << 20


@pytest.mark.parametrize("wire", [b"\x30\xff\xff\xff\xff\x01", b"<html>" * 99, b"HTTP/1.1" * 99])
def test_what_is_no_packet_ends_the_connection(wire):
    with pytest.raises(ConnectionError, match="malformed"):
        Packets(LARGEST).feed(wire)
