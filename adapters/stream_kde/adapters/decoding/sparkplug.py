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

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.quality import is_good
from stream_kde.adapters.decoding.units import unit_of
from stream_kde.adapters.decoding.vocabulary import TIME, UNIT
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

Path = tuple[str, ...]


class Address(NamedTuple):
    group: str
    kind: str
    node: str
    device: str

    def topic(self, kind: str) -> str:
        if self.device:
            return f"spBv1.0/{self.group}/D{kind}/{self.node}/{self.device}"
        return f"spBv1.0/{self.group}/N{kind}/{self.node}"


class Birth(msgspec.Struct):
    aliases: dict[int, Path] = {}
    types: dict[Path, int] = {}
    units: dict[Path, str] = {}


class Node(msgspec.Struct):
    """The births of an edge node's current session. Its own is under the empty name."""

    session: int | None = None
    births: dict[str, Birth] = {}
    seq: int | None = None
    heard: float = 0.0  # When its values were last known to hold.
    is_cut: bool = False  # We have been disconnected since its last message.
    is_stale: bool = False


class News(NamedTuple):
    records: list[dict[str, Any]]
    gone: tuple[str, ...]  # The starts of the names of series whose values stopped holding,
    since: float  # and when they did.


def address_of(topic: str) -> Address | None:
    match = _TOPIC.fullmatch(topic)
    return match and Address(*match.groups(""))


class Sessions:
    """Follows births and deaths in `nodes`. `count(reason, topic)` hears of unread metrics."""

    def __init__(
        self, nodes: dict[str, Node], limits: Limits, count: Callable[[str, str], None]
    ) -> None:
        self._nodes, self._limits, self._count = nodes, limits, count
        self._named = sum(map(_size, nodes.values()))
        self.unborn: set[str] = set()
        """The command topics of nodes whose birth was missed. The caller removes them."""

    def take(self, address: Address, message: Message) -> News:
        """The metrics of a birth or of data, and the devices that a death or a hole ends."""
        node = self._nodes.get(_command_topic(address), _NO_NODE)
        since = node.heard if node.is_cut else message.received
        if address.kind == "BIRTH":  # First, so that a refused birth leaves no old aliases behind.
            self._forget(address)
        payload = self._parse(message.payload)
        gone: tuple[str, ...] = ()
        if not address.device and address.kind != "DATA":
            gone = _sources(address) if node.is_cut else ()
        elif not message.retain and self._has_hole(address, node, payload):
            gone, since = _sources(address._replace(device="")), node.heard
        if address.kind == "DEATH":
            # A broker may send the will of an earlier session after the new birth.
            sessions = {_session(payload), node.session}
            if message.retain or (
                not address.device and None not in sessions and len(sessions) > 1
            ):
                return News([], (), since)
            self._forget(address)
            gone = gone or _sources(address)
        elif address.kind == "BIRTH":
            _learn(born := Birth(), payload.metrics, ())
            self._keep(address, born, _session(payload))
        node = self._nodes.get(_command_topic(address)) or Node()
        if not message.retain:
            node.seq = payload.seq if payload.HasField("seq") else None
            node.heard, node.is_cut = message.received, False
        birth = node.births.get(address.device, _NO_BIRTH)
        metrics = () if address.kind == "DEATH" else payload.metrics
        return News(
            list(self._metrics(address, birth, metrics, (), payload.timestamp)), gone, since
        )

    def cut(self, time: float) -> None:
        """Messages stopped coming. Each node's next one will show whether any was missed."""
        for node in self._nodes.values():
            if node.seq is not None and not node.is_cut:
                node.heard, node.is_cut = time, True

    def follows(self, series: str) -> bool:
        """Whether `seq` will tell if a series missed anything during a cut."""
        address = address_of(unquote(topic_of(series))) if series.startswith("spBv1") else None
        return bool(address and self._nodes.get(_command_topic(address), _NO_NODE).is_cut)

    def _has_hole(self, address: Address, node: Node, payload: Any) -> bool:
        if node.seq is None or not payload.HasField("seq"):
            return node.is_cut
        if (payload.seq - node.seq) % 256 == 1 or (payload.seq == node.seq and not node.is_cut):
            return False
        # A subscription to some of a node's topics sees holes all the time. They mean nothing new.
        if not node.is_cut and (node.is_stale or "" not in node.births):
            return False
        # The aliases may have changed if a birth was missed, and a birth starts `seq` again.
        if node.is_cut or 0 < payload.seq < node.seq:
            self._named -= sum(len(birth.aliases) for birth in node.births.values())
            for birth in node.births.values():
                birth.aliases = {}
        node.is_stale = True
        self._miss("sequence_hole", address)
        return True

    def _miss(self, reason: str, address: Address) -> None:
        self._count(reason, address.topic("DATA"))
        if len(self.unborn) < self._limits.series:
            self.unborn.add(_command_topic(address))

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

    def _keep(self, address: Address, birth: Birth, session: int | None) -> None:
        size = 1 + len(birth.types) + len(birth.aliases)
        if self._named + size > 2 * _METRICS_PER_SERIES * self._limits.series:
            raise RefusedError("too_many_series")
        if any(sum(map(len, path)) > self._limits.name_length for path in birth.types):
            raise RefusedError("name_too_long")
        self._named += size
        node = self._nodes.setdefault(_command_topic(address), Node())
        node.births[address.device] = birth
        if not address.device:
            node.session = session
            self.unborn.discard(_command_topic(address))

    def _forget(self, address: Address) -> None:
        node = self._nodes.pop(key := _command_topic(address), _NO_NODE)
        if address.device and address.device in node.births:
            self._named -= _size(Node(births={"": node.births.pop(address.device)}))
        if not address.device:
            self._named -= _size(node)
        elif node.births:
            self._nodes[key] = node

    def _metrics(
        self, address: Address, birth: Birth, metrics: Any, parent: Path, sent: int
    ) -> Iterator[dict[str, Any]]:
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
                if not metric.template_value.is_definition:
                    yield from self._metrics(
                        address, birth, metric.template_value.metrics, path, time
                    )
            elif held == "dataset_value":
                self._count("data_set", address.topic("DATA"))
            elif not path[0].startswith(_NOT_MEASURED):
                unit, good = _properties(metric) if metric.HasField("properties") else ("", True)
                if unit and path in birth.types:
                    birth.units[path] = unit
                unit = unit or birth.units.get(path, "")
                if metric.is_null or not good:
                    yield _record(path, None, time, unit)
                elif held and (value := _value(getattr(metric, held), datatype)) is not None:
                    yield _record(path, value, time, unit)


def rebirth_request(now: float) -> bytes:
    """The command that has an edge node send its births again."""
    payload = _payload_type()(timestamp=int(1000 * now))
    payload.metrics.add(name="Node Control/Rebirth", datatype=_BOOLEAN, boolean_value=True)
    return bytes(payload.SerializeToString())


_NO_NODE, _NO_BIRTH = Node(), Birth()


def _command_topic(address: Address) -> str:
    return f"spBv1.0/{address.group}/NCMD/{address.node}"


def _sources(address: Address) -> tuple[str, ...]:
    """The starts of the names of a device's series, or of a node's and all its devices'."""
    devices = () if address.device else (f"spBv1.0/{address.group}/DDATA/{address.node}",)
    return tuple(map(source_name, (address.topic("DATA"), *devices)))


def _size(node: Node) -> int:
    return sum(1 + len(birth.types) + len(birth.aliases) for birth in node.births.values())


def _session(payload: Any) -> int | None:
    return next((m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq"), None)


def _name(metric: Any) -> str:
    if not isinstance(metric.name, str):  # Protobuf gives bytes for what is not UTF-8.
        raise RefusedError("malformed")
    return metric.name


def _learn(birth: Birth, metrics: Any, parent: Path) -> None:
    for metric in metrics:
        if metric.name and not metric.template_value.is_definition:
            birth.types[path := (*parent, _name(metric))] = metric.datatype
            if metric.HasField("alias"):
                birth.aliases[metric.alias] = path
            _learn(birth, metric.template_value.metrics, path)


def _properties(metric: Any) -> tuple[str, bool]:
    """A metric's unit, and whether its quality is good."""
    given = dict(zip(metric.properties.keys, metric.properties.values, strict=False))
    good = "Quality" not in given or is_good(given["Quality"].int_value)
    return unit_of(given["engUnit"].string_value) if "engUnit" in given else "", good


def _record(path: Path, value: Any, milliseconds: int, unit: str) -> dict[str, Any]:
    for key in reversed(path):
        value = {key: value}
    return {UNIT: unit, TIME: milliseconds or None, **value}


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
