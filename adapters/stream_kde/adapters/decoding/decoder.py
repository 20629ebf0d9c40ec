"""From a message to its readings, whatever its format."""

import math
from collections.abc import Callable

import msgspec

from stream_kde.adapters.decoding import senml, sparkplug
from stream_kde.adapters.decoding.availability import Availability
from stream_kde.adapters.decoding.fields import Field, Topic
from stream_kde.adapters.decoding.influx import point_of
from stream_kde.adapters.decoding.joint import joined
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.vocabulary import clock_rank
from stream_kde.adapters.decoding.walk import Walk
from stream_kde.adapters.names import MAIN_FIELD, OUTPUT_PREFIX, source_name
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Settings

# The tree of fields is a cache, emptied when it holds this many for each series allowed.
_CACHED_PER_SERIES = 5
_MOST_OPENING_BYTES, _BYTES_OF_A_MESSAGE = 32 << 20, 200
# Zigbee2MQTT has most devices report an unchanged value once an hour.
_LONGEST_REPEAT = 3600.0


class Memory(msgspec.Struct):
    """What earlier messages said that later ones depend on. It is saved across restarts."""

    units: dict[str, str] = {}  # by series
    sole_ids: dict[str, str] = {}  # see BareIds
    unreachable: set[str] = set()
    proven: set[str] = set()  # Fields whose values have shown them to be flags, or measurements.
    nodes: dict[str, sparkplug.Node] = {}
    sleeping: set[str] = set()  # Tasmota devices that have announced deep sleep


class Decoder(Walk):
    """Finds readings, and tells `count(reason, where)` what it left out or assumed.

    `known(topic)` gives the names of the series that a topic has already.
    """

    def __init__(
        self,
        settings: Settings,
        count: Callable[[str, str], None],
        known: Callable[[str], list[str]] = lambda _: [],
        memory: Memory | None = None,
    ) -> None:
        self.memory = memory = memory or Memory()
        super().__init__(
            settings.limits, count, known, memory.units, memory.sole_ids, memory.proven
        )
        self.sessions = sparkplug.Sessions(memory.nodes, settings.limits, self._leave_out)
        self._settings = settings
        self._paces_tasmota = any(rule.preset for rule in settings.control)
        self._roots: dict[str, Field] = {}
        self._most_cached = max(_CACHED_PER_SERIES * settings.limits.series, 10_000)
        self._opening_bytes = 0
        self._latest: dict[str, tuple[object, float]] = {}
        self.by_exception = False
        """Whether the last message's sender is silent for as long as its values hold."""
        self.gone: tuple[str, ...] = ()
        """The devices that it said have gone, as the starts of their series' names."""
        self.carried: list[Found] = []
        """Every reading in the last message, before any are joined or dropped as repeats."""
        self._document: object = None
        self.again: list[Message] = []
        """If it showed that its topic's series mix several devices: the messages that made them.

        The caller discards those series and decodes these again, which hold the last message too.
        """

    def decode(self, message: Message) -> list[Found]:
        """A message's readings. RefusedError says why a message is left out whole."""
        # The announcement may be retained, or come on a topic that is ignored.
        if self._paces_tasmota and message.payload.startswith(b'{"DeepSleep":'):
            self.memory.sleeping.update(message.topic.split("/")[1:2])
        if self._cached > self._most_cached:
            self._roots, self._latest, self._cached, self._opening_bytes = {}, {}, 0, 0
        self.carried, self.gone, self.batched, self._document = [], (), False, None
        root = self._roots.get(message.topic) or self._open(message.topic)
        topic, found = root.topic, self._begin(message.received)
        self.by_exception = False
        if topic.settings.ignore:
            raise RefusedError("ignored")
        if topic.address:
            topic = self._sparkplug(topic.address, message)
        elif topic.availability and self._announces(topic.availability, message):
            return found
        else:
            self._payload(root, message)
        if self.memory.unreachable and not self.memory.unreachable.isdisjoint(topic.sources):
            found = [(series, math.nan, time) for series, _, time in found]
        self.carried = found
        if topic.settings.joint:
            found = joined(topic.axes, found, self._leave_out)
        if topic.opening is not None:
            self._keep_opening(topic, topic.opening, message)
        return self._news(topic, found) if topic.resends and not self.batched else found

    @property
    def rest(self) -> list[tuple[str, object]]:
        """The last message's text and boolean fields, other than clocks."""
        items = self._document.items() if type(self._document) is dict else ()
        return [(k, v) for k, v in items if type(v) in (str, bool) and clock_rank(k) is None]

    @property
    def undecided(self) -> bool:
        """Whether some messages so far may yet have to be read `again`."""
        return self._opening_bytes > 0

    def interrupt(self) -> None:
        """Some holds have ended, so a value that comes again is news."""
        self._latest.clear()

    def forget(self, series: str) -> None:
        """A series starts afresh, with its next reading and in that reading's unit."""
        self.memory.units.pop(series, None)
        self._latest.pop(series, None)

    def _open(self, topic: str) -> Field:
        if topic.startswith(f"{OUTPUT_PREFIX}/"):
            raise RefusedError("own_output")
        if len(topic) > self._limits.name_length:
            raise RefusedError("name_too_long")
        root = self._roots[topic] = self._keep(Field(Topic(topic, self._settings.for_topic(topic))))
        return root

    def _payload(self, root: Field, message: Message) -> None:
        if message.retain:
            raise RefusedError("retained")
        if not 0 < len(message.payload) <= self._limits.payload_bytes:
            raise RefusedError("too_large" if message.payload else "empty")
        self._document = document = parse(message.payload)
        if type(document) is dict:
            self._object(root, document, None, 1, True)
        elif type(document) is not list:
            if not (type(document) is str and "=" in document and self._points(root, document)):
                self._value(root, document, None, 0)
        elif senml.is_pack(document):
            self.batched = True
            for name, value, time, unit in senml.resolve(document, self._received):
                own_time = None if root.topic.settings.clock == "arrival" else time
                self._named(root, (name or MAIN_FIELD,), value, own_time, unit)
        else:
            self._block(root, document, {}, None, None, 0)

    def _points(self, root: Field, text: str) -> bool:
        """Read lines of InfluxDB's protocol. False if there are none."""
        lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
        points = [point for point in map(point_of, lines) if point]
        self.batched, identity = len(points) > 1, root.topic.settings.identity
        for device, fields, time in points:
            if identity is not None:
                device = tuple(label for label in device if label[0] in identity)
            field = self._branch(root, device)
            self._object(field, fields, self._time(root.topic, time), 2, False)
        for _ in range(len(lines) - len(points) if points else 0):
            self._leave_out("malformed", root.topic.name)
        return bool(points)

    def _sparkplug(self, address: sparkplug.Address, message: Message) -> Topic:
        """Births and data make the same series, named for the topic of the data."""
        name = address.topic("DATA")
        root = self._roots.get(name) or self._open(name)
        if root.topic.settings.ignore:
            raise RefusedError("ignored")
        if address.kind == "DEATH":
            if not message.retain and self.sessions.dies(address, message.payload):
                devices = f"spBv1.0/{address.group}/DDATA/{address.node}"
                self.gone = tuple(map(source_name, [name] if address.device else [name, devices]))
            return root.topic
        metrics = self.sessions.read(address, message.payload)
        if message.retain:  # Its aliases are good all the same.
            raise RefusedError("retained")
        self.batched = self.by_exception = True
        for path, value, milliseconds, unit in metrics:
            self._named(root, path, value, self._time(root.topic, milliseconds), unit)
        return root.topic

    def _announces(self, availability: Availability, message: Message) -> bool:
        """Whether the message only says if a device is there."""
        there, unreachable = availability.is_there(message.payload), self.memory.unreachable
        if there:
            unreachable.discard(availability.source)
        elif there is not None:
            if availability.relayed and len(unreachable) < self._limits.series:
                unreachable.add(availability.source)
            self.gone = () if message.retain else (availability.source,)
            self.interrupt()
        if there is not None and message.retain:
            raise RefusedError("retained")
        return there is not None

    def _keep_opening(self, topic: Topic, opening: list[Message], message: Message) -> None:
        opening.append(message)
        self._opening_bytes += len(message.payload) + _BYTES_OF_A_MESSAGE
        if topic.ids_settled or self._opening_bytes > _MOST_OPENING_BYTES:
            self._opening_bytes -= sum(len(kept.payload) + _BYTES_OF_A_MESSAGE for kept in opening)
            topic.opening = None
            self.again = opening if topic.mixed else []

    def _news(self, topic: Topic, found: list[Found]) -> list[Found]:
        """Without the cached fields that Zigbee2MQTT sends along with whichever one changed."""
        news, latest, now = [], self._latest, self._received
        if now != now:  # In a file, only the reading may have a time.
            now = next((time for _, _, time in found if time is not None), now)
        self.by_exception, topic.heard = now - topic.heard < _LONGEST_REPEAT, now
        for reading in found:
            value, since = latest.get(reading[0], (None, now))
            if reading[1] != value or not abs(now - since) < _LONGEST_REPEAT:
                latest[reading[0]] = reading[1], now
                news.append(reading)
        if found and not news:
            self._leave_out("cached", topic.name)
        return news
