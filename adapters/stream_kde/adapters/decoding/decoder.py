"""From a message to its readings, whatever its format."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from urllib.parse import unquote

import msgspec
import numpy as np

from stream_kde.adapters.decoding import sparkplug
from stream_kde.adapters.decoding.availability import Availability
from stream_kde.adapters.decoding.joint_fields import axes_of, joined
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.reader import Count, Reader
from stream_kde.adapters.decoding.roles.sampled import Why
from stream_kde.adapters.decoding.study import MESSAGES_A_SAMPLE, Revision, Study
from stream_kde.adapters.decoding.topic_fields import Learnt, Topic
from stream_kde.adapters.decoding.vocabulary import LABEL_KEYS
from stream_kde.adapters.names import OUTPUT_PREFIX, topic_of
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Settings

# The cache of row layouts is emptied when it holds this many entries for each series allowed.
_CACHED_PER_SERIES = 8
_MOST_BARREN, _MOST_BREAKS = 5_000, 100
# Zigbee2MQTT has most devices report an unchanged value once an hour.
_LONGEST_REPEAT = 3600.0
_NO_FAULT = ("not_a_reading", "clock_unset", "clock_unreadable", "zoneless_time")
_Sample = list[tuple[bytes, float]]


class Memory(msgspec.Struct):
    """What earlier messages said that later ones depend on. It is saved across restarts."""

    units: dict[str, str] = {}  # by series
    unreachable: set[str] = set()
    nodes: dict[str, sparkplug.Node] = {}
    sleeping: set[str] = set()  # Tasmota devices that have announced deep sleep
    topics: dict[str, Learnt] = {}
    # The latest outages: a time, and the prefix of the series' names that it affects ("" for all).
    breaks: list[tuple[float, str]] = []


class Decoder:
    """Turns messages into readings, and tells `count` what it left out or assumed.

    `known(topic)` gives the names of the series that a topic has already. `labels` are the keys
    that name a device, and `sample` is how many of a topic's messages are kept to judge its fields.
    """

    def __init__(
        self,
        settings: Settings,
        count: Count,
        known: Callable[[str], list[str]] = lambda _: [],
        memory: Memory | None = None,
        *,
        labels: Collection[str] = LABEL_KEYS,
        sample: int = MESSAGES_A_SAMPLE,
    ) -> None:
        self.memory = memory = memory or Memory()
        self._settings, self._limits, self._count = settings, settings.limits, count
        self._known, self._labels = known, labels
        self.reader = Reader(settings.limits, memory.units, self._note)
        self._study = Study(settings.limits, memory.topics, sample, count)
        self.sessions = sparkplug.Sessions(memory.nodes, settings.limits, self._note)
        self._paces_tasmota = any(rule.preset for rule in settings.control)
        self._topics: dict[str, Topic] = {}
        # Topics with no reading so far. They may be one-off reply topics, so the oldest go.
        self._barren: OrderedDict[str, Topic] = OrderedDict()
        self._most_cached = max(_CACHED_PER_SERIES * settings.limits.series, 10_000)
        self._latest: dict[str, tuple[object, float]] = {}  # by series, for `_news`
        self._revised: tuple[Topic, _Sample]
        self.carried: list[Found] = []
        """Every reading in the last message, before any are joined or dropped as repeats."""
        self.batched = False
        """Whether the last message may have held several readings of one series."""
        self.faulty = False
        """Whether part of the last message was counted as a fault."""
        self.partly_read = False
        """Whether part of the last message could not be read at all."""
        self.by_exception = False
        """Whether the last message's sender reports only on change, so silence means no change."""
        self.gone: tuple[str, ...] = ()
        """The devices that the last message declared offline, as prefixes of series' names."""
        self.gone_since = 0.0
        """When the devices in `gone` were last known to be online."""
        self.revision: Revision | None = None
        """Series that proved misread. The caller discards them and refills them from `revised`."""

    @property
    def rest(self) -> list[tuple[str, object]]:
        """The last message's values that are neither readings, times nor counters, by field."""
        return [
            (".".join(cell.field.path), cells[cell.number])
            for layout, cells, _, _ in self.reader.rows
            for cell in layout.states
            if cell.verdict.why != Why.NO_VALUE
            or math.isnan(self.reader.topic.number(cells[cell.number]))
        ]

    @property
    def undecided(self) -> bool:
        """Whether a later review of some topic's sample may still rebuild one of its series."""
        return any(topic.learnt.whole for topic in self._topics.values())

    def decode(self, message: Message) -> list[Found]:
        """A message's readings. RefusedError says why a message is left out whole."""
        self.batched = self.faulty = self.partly_read = self.by_exception = False
        self.carried, self.gone, self.revision = [], (), None
        # Checked first, since Tasmota's deep sleep notice may be retained or on an ignored topic.
        if self._paces_tasmota and message.payload.startswith(b'{"DeepSleep":'):
            self.memory.sleeping.update(message.topic.split("/")[1:2])
        if self.reader.cached > self._most_cached:
            for each in [*self._topics.values(), *self._barren.values()]:
                each.layouts.clear()
            self._latest, self.reader.cached = {}, 0
        topic = self._topics.get(message.topic) or self._open(message.topic)
        if topic.settings.ignore:
            raise RefusedError("ignored")
        if topic.address:
            topic, document = self._sparkplug(topic.address, message)
        elif topic.availability and self._announces(topic.availability, message):
            return []
        elif message.retain:
            raise RefusedError("retained")
        elif 0 < len(message.payload) <= self._limits.payload_bytes:
            document = parse(message.payload)
        else:
            raise RefusedError("too_large" if message.payload else "empty")
        found = self.reader.read(topic, document, message.received)
        self.batched = self.reader.batched
        if found and topic.is_barren and len(self._topics) < self._limits.series:
            self._topics[topic.name], topic.is_barren = self._barren.pop(topic.name), False
        if self.memory.unreachable and not self.memory.unreachable.isdisjoint(topic.devices):
            found = [(series, math.nan, time) for series, _, time in found]
        elif (topic.learnt.due or topic.surprised) and not topic.address:
            sample = topic.sample  # A review may end the sample, which a revision still needs.
            if revision := self._study.keep(topic, message, self.reader.rows):
                self._announce_revision(topic, sample, revision)
        self.carried = found
        if topic.settings.joint:
            found = joined(topic.settings.joint, found, self._note)
        if topic.resends and found and not (found := self._news(topic, found, message.received)):
            self._note("cached", topic.name, 1)
        return found

    def revised(self) -> Iterator[tuple[list[Found], float]]:
        """Decode the sample again: each message's readings for the `revision`, and its arrival."""
        if not (revision := self.revision):
            return
        (topic, sample), reader = self._revised, Reader(self._limits, self.memory.units)
        topic.heard = -math.inf
        breaks = [time for time, start in self.memory.breaks if start in ("", *topic.devices)]
        for payload, received in sample:
            while breaks and breaks[0] < received:
                yield [(series, math.nan, None) for series in revision], breaks.pop(0)
            with suppress(RefusedError):
                found, self.batched = reader.read(topic, parse(payload), received), reader.batched
                found = joined(topic.settings.joint or (), found, lambda *_: None)
                found = [reading for reading in found if reading[0] in revision]
                yield self._news(topic, found, received) if topic.resends else found, received
        self.revision = None

    def conclude(self, *, review: bool) -> Iterator[Revision]:
        """Make all series final. With `review`, first judge each sample and yield its revision."""
        for topic in [*self._topics.values(), *self._barren.values()]:
            sample, learnt = topic.sample, topic.learnt
            is_due = review and learnt.whole and len(sample) > learnt.reviewed
            if is_due and (revision := self._study.review(topic)):
                self._announce_revision(topic, sample, revision)
                yield revision
            learnt.whole = False

    def interrupt(self, time: float) -> None:
        """Note that all messages stopped at this time, as when the connection is lost."""
        self._break(time, "")
        self.sessions.cut(time)

    def forget(self, series: str) -> None:
        """Drop a series' unit and last value, so that its next reading starts it afresh."""
        self.memory.units.pop(series, None)
        self._latest.pop(series, None)
        learnt = self.memory.topics.get(unquote(topic_of(series)))
        if learnt and series not in (self.revision or ()):
            learnt.whole = False  # Rebuilding from the sample would bring back the old readings.

    def _note(self, reason: str, where: str, number: int = 1) -> None:
        self.faulty |= reason not in _NO_FAULT
        self.partly_read |= reason in ("long_array", "malformed")
        self._count(reason, where, number)

    def _break(self, time: float, source: str) -> None:
        """Record an outage for `revised` to replay. After it, a repeated value counts as new."""
        self._latest.clear()
        self.memory.breaks = [*self.memory.breaks[-_MOST_BREAKS:], (time, source)]

    def _open(self, name: str) -> Topic:
        if topic := self._barren.get(name):
            return topic
        if name.startswith(f"{OUTPUT_PREFIX}/"):
            raise RefusedError("own_output")
        if len(name) > self._limits.name_length:
            raise RefusedError("name_too_long")
        if len(self._barren) >= _MOST_BARREN:
            self._study.drop(self._barren.popitem(last=False)[1])
        learnt, series = self.memory.topics.get(name) or Learnt(), self._known(name)
        topic = Topic(name, self._settings.for_topic(name), learnt, series, self._labels)
        self._study.begin(topic, is_new=not (learnt.verdicts or series))
        (self._barren if topic.is_barren else self._topics)[name] = topic
        return topic

    def _announce_revision(self, topic: Topic, sample: _Sample, revision: Revision) -> None:
        self.revision, self._revised = revision, (topic, sample)
        for name in list(revision):
            revision |= {axis[0]: np.empty(0) for axis in axes_of(topic.settings.joint or (), name)}
        self._count("read_again", topic.name, 1)

    def _sparkplug(self, address: sparkplug.Address, message: Message) -> tuple[Topic, object]:
        """A Sparkplug message's records, and its DATA topic, which also names a birth's series."""
        name = address.topic("DATA")
        topic = self._topics.get(name) or self._open(name)
        records, self.gone, self.gone_since = self.sessions.take(address, message)
        if topic.settings.ignore:
            raise RefusedError("ignored")
        if message.retain and address.kind != "DEATH":  # A retained birth still gives aliases.
            raise RefusedError("retained")
        self.by_exception = True
        return topic, records

    def _announces(self, availability: Availability, message: Message) -> bool:
        """Apply a message such as `offline` on `…/LWT`. False if it is no such message."""
        there, unreachable = availability.is_there(message.payload), self.memory.unreachable
        if there:
            unreachable.discard(availability.source)
        elif there is not None:
            if availability.relayed and len(unreachable) < self._limits.series:
                unreachable.add(availability.source)
            self.gone = () if message.retain else (availability.source,)
            self.gone_since = message.received
            self._break(message.received, availability.source)
        if there is not None and message.retain:
            raise RefusedError("retained")
        self.reader.rows = []
        return there is not None

    def _news(self, topic: Topic, found: list[Found], now: float) -> list[Found]:
        """Drop the unchanged values that Zigbee2MQTT resends from its cache with each change."""
        if self.batched:
            return found
        news, latest = [], self._latest
        if now != now:  # A message from a file may have no arrival time, so use a reading's.
            now = next((time for _, _, time in found if time is not None), now)
        self.by_exception, topic.heard = now - topic.heard < _LONGEST_REPEAT, now
        for reading in found:
            value, since = latest.get(reading[0], (None, now))
            if reading[1] != value or not abs(now - since) < _LONGEST_REPEAT:
                latest[reading[0]] = reading[1], now
                news.append(reading)
        return news
