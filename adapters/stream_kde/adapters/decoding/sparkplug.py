"""Sparkplug B 3.0: a birth names and types a device's metrics, and data may give only aliases.

A node numbers all its messages from 0 to 255 and round again. While that `seq` is unbroken, every
value still holds, even across a reconnection. After a hole the node is stale until its next birth.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np

from stream_kde.adapters.decoding import json_rows
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.quality import is_good
from stream_kde.adapters.decoding.roles.sampled import Path
from stream_kde.adapters.decoding.units import unit_of
from stream_kde.adapters.names import source_name, topic_of
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Limits

_TOPIC = re.compile(r"spBv1\.0/([^/]+)/[ND](BIRTH|DATA|DEATH)/([^/]+)(?:/([^/]+))?")
# The part of the specification's schema that is read: name, number and type. `*` repeats.
_SCHEMA = {
    "Payload": "timestamp 1 uint64, metrics 2 *Metric, seq 3 uint64, uuid 4 string, body 5 bytes",
    "Metric": "name 1 string, alias 2 uint64, timestamp 3 uint64, datatype 4 uint32, "
    "is_historical 5 bool, is_null 7 bool, properties 9 Properties, int_value 10 uint32, "
    "long_value 11 uint64, float_value 12 float, double_value 13 double, boolean_value 14 bool, "
    "string_value 15 string, bytes_value 16 bytes, dataset_value 17 bytes, "
    "template_value 18 Template",
    "Template": "metrics 2 *Metric, is_definition 5 bool",
    "Properties": "keys 1 *string, values 2 *Property",
    "Property": "int_value 3 uint32, string_value 8 string",
}
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_UNSIGNED, _BOOLEAN = range(5, 9), 11
_ARRAYS = dict(enumerate(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"), 22))
_NOT_MEASURED = ("bdSeq", "Node Control/", "Device Control/", "Properties/")
_METRICS_PER_SERIES = 10  # Births also name text, switches and fields that are not wanted.


class Address(NamedTuple):
    group: str
    kind: str
    node: str
    device: str

    def topic(self, kind: str) -> str:
        if self.device:
            return f"spBv1.0/{self.group}/D{kind}/{self.node}/{self.device}"
        return f"spBv1.0/{self.group}/N{kind}/{self.node}"

    @property
    def command_topic(self) -> str:
        """The edge node's command topic, which also serves as the node's key."""
        return f"spBv1.0/{self.group}/NCMD/{self.node}"

    @property
    def sources(self) -> tuple[str, ...]:
        """The name prefixes of a device's series, or of those of a node and all its devices."""
        devices = () if self.device else (f"spBv1.0/{self.group}/DDATA/{self.node}",)
        return tuple(map(source_name, (self.topic("DATA"), *devices)))


class Birth(msgspec.Struct):
    aliases: dict[int, Path] = {}
    types: dict[Path, int] = {}
    units: dict[Path, str] = {}


class Node(msgspec.Struct):
    """An edge node's current session. `births` is by device, with the node's own under `""`."""

    session: int | None = None
    births: dict[str, Birth] = {}
    seq: int | None = None
    heard: float = 0.0  # When its values were last known to hold.
    is_cut: bool = False  # We have been disconnected since its last message.
    is_stale: bool = False


def address_of(topic: str) -> Address | None:
    match = _TOPIC.fullmatch(topic)
    return match and Address(*match.groups(""))


class Sessions:
    """Tracks births and deaths in `nodes`, and calls `count(reason, topic)` for unread metrics."""

    def __init__(
        self, nodes: dict[str, Node], limits: Limits, count: Callable[[str, str], None]
    ) -> None:
        self._nodes, self._limits, self._count = nodes, limits, count
        self._named = sum(1 + len(b.types) for node in nodes.values() for b in node.births.values())
        self.unborn: set[str] = set()
        """The command topics of nodes whose birth was missed. The caller removes them."""

    def take(self, address: Address, message: Message) -> tuple[list[Any], tuple[str, ...], float]:
        """A record for each metric; the devices ended by a death or a hole in `seq`; and when."""
        node = self._nodes.get(address.command_topic) or Node()
        gone: tuple[str, ...] = ()
        since = node.heard if node.is_cut else message.received
        if address.kind == "BIRTH":  # First, so that a refused birth leaves no old aliases behind.
            self._forget(address)
        payload = self._parse(message.payload)
        if not address.device and address.kind != "DATA":
            gone = address.sources if node.is_cut else ()
        elif not message.retain and self._has_hole(address, node, payload):
            gone, since = address._replace(device="").sources, node.heard
        if address.kind == "DEATH":
            # A broker may send the will of an earlier session after the new birth.
            sessions = {None} if address.device else {_session(payload), node.session}
            if message.retain or (None not in sessions and len(sessions) > 1):
                return [], (), since
            self._forget(address)
            gone = gone or address.sources
        elif address.kind == "BIRTH":
            node = self._learn(address, payload)
        if not message.retain:
            node.seq = payload.seq if payload.HasField("seq") else None
            node.heard, node.is_cut = message.received, False
        birth = node.births.get(address.device) or Birth()
        metrics = () if address.kind == "DEATH" else payload.metrics
        return list(self._records(address, birth, metrics, (), payload.timestamp)), gone, since

    def cut(self, time: float) -> None:
        """Note a lost connection. Each node's next `seq` will show whether a message was missed."""
        for node in self._nodes.values():
            if node.seq is not None and not node.is_cut:
                node.heard, node.is_cut = time, True

    def follows(self, series: str) -> bool:
        """Whether a series needs no gap at a lost connection, since `seq` will show any loss."""
        address = address_of(unquote(topic_of(series))) if series.startswith("spBv1") else None
        node = address and self._nodes.get(address.command_topic)
        return bool(node and node.is_cut)

    def _has_hole(self, address: Address, node: Node, payload: Any) -> bool:
        if node.seq is None or not payload.HasField("seq"):
            return node.is_cut
        if (payload.seq - node.seq) % 256 == 1 or (payload.seq == node.seq and not node.is_cut):
            return False
        # A subscription to some of a node's topics always sees holes, so count only the first.
        if not node.is_cut and (node.is_stale or "" not in node.births):
            return False
        # The aliases may have changed if a birth was missed, and a birth starts `seq` again.
        if node.is_cut or 0 < payload.seq < node.seq:
            for birth in node.births.values():
                birth.aliases = {}
        node.is_stale = True
        self._miss("sequence_hole", address)
        return True

    def _miss(self, reason: str, address: Address) -> None:
        self._count(reason, address.topic("DATA"))
        if len(self.unborn) < self._limits.series:
            self.unborn.add(address.command_topic)

    def _parse(self, data: bytes) -> Any:
        from google.protobuf.message import DecodeError

        most = self._limits.payload_bytes
        try:
            payload = _payload_type().FromString(data) if len(data) <= most else None
            if payload is not None and payload.uuid == "SPBV1.0_COMPRESSED":
                data = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(payload.body, most + 1)
                payload = _payload_type().FromString(data) if len(data) <= most else None
        except (DecodeError, zlib.error):
            raise RefusedError("malformed") from None
        if payload is None:
            raise RefusedError("too_large")
        return payload

    def _learn(self, address: Address, payload: Any) -> Node:
        """Keep a birth's names, types and aliases."""
        birth = Birth()
        for path, metric in _named(payload.metrics, ()):
            birth.types[path] = metric.datatype
            if metric.HasField("alias"):
                birth.aliases[metric.alias] = path
        if self._named + len(birth.types) >= _METRICS_PER_SERIES * self._limits.series:
            raise RefusedError("too_many_series")
        if any(sum(map(len, path)) > self._limits.name_length for path in birth.types):
            raise RefusedError("name_too_long")
        self._named += 1 + len(birth.types)
        node = self._nodes.setdefault(address.command_topic, Node())
        node.births[address.device] = birth
        if not address.device:
            node.session = _session(payload)
            self.unborn.discard(address.command_topic)
        return node

    def _forget(self, address: Address) -> None:
        """Drop a device's birth, or a node's with those of all its devices."""
        births = self._nodes.get(address.command_topic, Node()).births
        for device in births.keys() & {address.device} if address.device else list(births):
            self._named -= 1 + len(births.pop(device).types)
        if not births:
            self._nodes.pop(address.command_topic, None)

    def _records(
        self, address: Address, birth: Birth, metrics: Any, parent: Path, sent: int
    ) -> Iterator[Any]:
        if len(parent) >= self._limits.depth:
            raise RefusedError("too_deep")
        for metric in metrics:
            path = (*parent, _name(metric)) if metric.name else None
            if path is None and metric.HasField("alias"):
                path = birth.aliases.get(metric.alias)
            held, time = metric.WhichOneof("value"), metric.timestamp or sent
            if address.kind == "BIRTH" and not metric.is_historical:
                time = max(time, sent)  # A birth may give the time of the value's last change.
            datatype = metric.datatype or birth.types.get(path or ())
            # Without its type, a whole number could be negative or a date.
            if path is None or (datatype is None and held in ("int_value", "long_value")):
                self._miss("before_birth", address)
            elif held == "template_value":
                template = metric.template_value
                members = () if template.is_definition else template.metrics
                yield from self._records(address, birth, members, path, time)
            elif held == "dataset_value":
                self._count("data_set", address.topic("DATA"))
            elif not path[0].startswith(_NOT_MEASURED):
                unit, good = _properties(metric) if metric.HasField("properties") else ("", True)
                if unit and path in birth.types:
                    birth.units[path] = unit
                is_gap = metric.is_null or not good
                value = None if is_gap or not held else _value(getattr(metric, held), datatype)
                if is_gap or value is not None:
                    unit = unit or birth.units.get(path, "")
                    yield json_rows.metric(path, value, time or None, unit)


def rebirth_request(now: float) -> bytes:
    """The command that has an edge node send its births again."""
    payload = _payload_type()(timestamp=int(1000 * now))
    payload.metrics.add(name="Node Control/Rebirth", datatype=_BOOLEAN, boolean_value=True)
    return bytes(payload.SerializeToString())


def _session(payload: Any) -> int | None:
    return next((m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq"), None)


def _name(metric: Any) -> str:
    if not isinstance(metric.name, str):  # Protobuf gives bytes for what is not UTF-8.
        raise RefusedError("malformed")
    return metric.name


def _named(metrics: Any, parent: Path) -> Iterator[tuple[Path, Any]]:
    """The metrics that have names, and the members of those that are templates."""
    for metric in metrics:
        if metric.name and not metric.template_value.is_definition:
            yield (path := (*parent, _name(metric))), metric
            yield from _named(metric.template_value.metrics, path)


def _properties(metric: Any) -> tuple[str, bool]:
    """A metric's unit, and whether its quality is good."""
    given = dict(zip(metric.properties.keys, metric.properties.values, strict=False))
    good = "Quality" not in given or is_good(given["Quality"].int_value)
    return unit_of(given["engUnit"].string_value) if "engUnit" in given else "", good


def _value(raw: Any, datatype: int | None) -> Any:
    if type(raw) is int:
        if bits := _SIGNED_BITS.get(datatype or 0):  # Two's complement, in an unsigned field.
            return (raw + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
        return raw if datatype in _UNSIGNED else None
    if type(raw) is bytes:
        if (code := _ARRAYS.get(datatype or 0)) is None:
            return None
        return np.frombuffer(raw, f"<{code}", len(raw) // int(code[1])).tolist()
    return raw


@cache
def _payload_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        if name == "Metric":
            message.oneof_decl.add(name="value")
        for key, number, written in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if written[0] == "*" else kinds.LABEL_OPTIONAL
            field = message.field.add(name=key, number=int(number), label=label)
            if (kind := written.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if name == "Metric" and key.endswith("_value"):
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))
