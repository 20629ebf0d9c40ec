"""From a message to its readings, whatever its format."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import unquote

import msgspec
import numpy as np

from stream_kde.adapters.decoding import sparkplug
from stream_kde.adapters.decoding.availability import Availability
from stream_kde.adapters.decoding.joint_fields import joined
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.reader import Reader, Record, UnknownFieldError
from stream_kde.adapters.decoding.roles.sampled import NO_VALUE_YET
from stream_kde.adapters.decoding.sources import Learnt, Source
from stream_kde.adapters.decoding.study import MESSAGES_A_SAMPLE, Revision, Study
from stream_kde.adapters.names import OUTPUT_PREFIX, topic_of
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Settings

# The layouts are a cache, emptied when it holds this many entries for each series allowed.
_CACHED_PER_SERIES = 8
_MOST_BARREN, _MOST_BREAKS = 5_000, 100
# Zigbee2MQTT has most devices report an unchanged value once an hour.
_LONGEST_REPEAT = 3600.0
_NO_FAULT = ("not_a_reading", "clock_unset", "clock_unreadable", "zoneless_time")


class Memory(msgspec.Struct):
    """What earlier messages said that later ones depend on. It is saved across restarts."""

    units: dict[str, str] = {}  # by series
    unreachable: set[str] = set()
    nodes: dict[str, sparkplug.Node] = {}
    sleeping: set[str] = set()  # Tasmota devices that have announced deep sleep
    topics: dict[str, Learnt] = {}
    # The latest times at which readings stopped, each with the start of the names that it is for.
    breaks: list[tuple[float, str]] = []


class Decoder:
    """Finds readings, and tells `count(reason, where, number)` what it left out or assumed.

    `known(topic)` gives the names of the series that a topic has already. A file has the
    `label_keys` of a table as well as a message's, and can keep a longer `sample` of messages.
    """

    def __init__(
        self,
        settings: Settings,
        count: Callable[[str, str, int], None],
        known: Callable[[str], list[str]] = lambda _: [],
        memory: Memory | None = None,
        *,
        label_keys: frozenset[str] = frozenset(),
        sample: int = MESSAGES_A_SAMPLE,
    ) -> None:
        self.memory = memory = memory or Memory()
        self._settings, self._limits, self._count = settings, settings.limits, count
        self.reader = Reader(settings.limits, memory.units)
        self._study = Study(settings.limits, memory.topics, known, label_keys, sample)
        self.sessions = sparkplug.Sessions(memory.nodes, settings.limits, self._leave_out)
        self._paces_tasmota = any(rule.preset for rule in settings.control)
        self._sources: dict[str, Source] = {}
        # Topics that have given no reading may each be used once, so only the latest are kept.
        self._barren: dict[str, Source] = {}
        self._most_cached = max(_CACHED_PER_SERIES * settings.limits.series, 10_000)
        self._latest: dict[str, tuple[object, float]] = {}
        self._revised: tuple[Source, list[tuple[bytes, float]]] | None = None
        self.carried: list[Found] = []
        """Every reading in the last message, before any are joined or dropped as repeats."""
        self.batched = False
        """Whether it may have held several readings of one series."""
        self.faulty = False
        """Whether part of it was counted as a fault."""
        self.partly_read = False
        """Whether part of it could not be read at all."""
        self.by_exception = False
        """Whether its sender is silent for as long as its values hold."""
        self.gone: tuple[str, ...] = ()
        """The devices that it said have gone, as the starts of their series' names."""
        self.gone_since = 0.0
        """When they were last known to be there."""
        self.revision: Revision | None = None
        """The series that it showed to be wrong. Discard them, then take what `revised` gives."""

    @property
    def rest(self) -> list[tuple[str, object]]:
        """The last message's values that are neither readings, times nor counters, by field.

        A field that began as null may hold words, such as an alarm's, as well as numbers.
        """
        return [
            (".".join((*layout.place.path, *cell.path)), cells[cell.number])
            for layout, cells in self.reader.rows
            for cell in layout.states + layout.blanks
            if cell.verdict.why != NO_VALUE_YET
            or math.isnan(layout.source.number(cells[cell.number]))
        ]

    @property
    def undecided(self) -> bool:
        """Whether any series so far may yet be revised."""
        return any(source.learnt.whole for source in self._sources.values())

    def decode(self, message: Message) -> list[Found]:
        """A message's readings. RefusedError says why a message is left out whole."""
        self.batched = self.faulty = self.partly_read = self.by_exception = False
        self.carried, self.gone, self.revision, self.reader.rows = [], (), None, []
        # The announcement may be retained, or come on a topic that is ignored.
        if self._paces_tasmota and message.payload.startswith(b'{"DeepSleep":'):
            self.memory.sleeping.update(message.topic.split("/")[1:2])
        source = self._sources.get(message.topic) or self._open(message.topic)
        if source.settings.ignore:
            raise RefusedError("ignored")
        if source.address:
            source, records = self._sparkplug(source.address, message)
        elif source.availability and self._announces(source.availability, message):
            return []
        elif message.retain:
            raise RefusedError("retained")
        elif 0 < len(message.payload) <= self._limits.payload_bytes:
            self.reader.notes.clear()
            records = self.reader.records(source, message.payload, message.received)
        else:
            raise RefusedError("too_large" if message.payload else "empty")
        found = self._read(source, records, message.received)
        for reason, where, number in self.reader.notes:
            self.faulty |= reason not in _NO_FAULT
            self.partly_read |= reason in ("long_array", "malformed")
            self._count(reason, where, number)
        if self._barren and found and source.topic in self._barren:
            self._sources[source.topic] = self._barren.pop(source.topic)
        if self.memory.unreachable and not self.memory.unreachable.isdisjoint(source.devices):
            found = [(series, math.nan, time) for series, _, time in found]
        elif source.learnt.studying or (source.surprised and not source.address):
            self._study_further(source, message, has_readings=bool(found))
        self.carried = found
        if source.axes:
            found = joined(source.axes, found, self._leave_out)
        if source.resends and not self.batched:
            if not (news := self._news(source, found, message.received)) and found:
                self._leave_out("cached", source.topic)
            return news
        return found

    def revised(self) -> Iterator[tuple[list[Found], float]]:
        """The readings of the `revision`'s series, and the arrival time, message by message."""
        if not (self.revision and self._revised):
            return
        source, sample = self._revised
        source.heard = -math.inf
        breaks = [time for time, start in self.memory.breaks if start in ("", *source.devices)]
        for payload, received in sample:
            while breaks and breaks[0] < received:
                yield [(series, math.nan, None) for series in self.revision], breaks.pop(0)
            with suppress(RefusedError):
                found = self._read(source, self.reader.records(source, payload, received), received)
                found = joined(source.axes, found, lambda *_: None)
                found = [reading for reading in found if reading[0] in self.revision]
                resends = source.resends and not self.batched
                yield self._news(source, found, received) if resends else found, received
        self.revision = None

    def conclude(self, *, review: bool) -> Iterator[Revision]:
        """Revise no series from now on. A last `review` yields revisions, to handle one by one."""
        for source in [*self._sources.values(), *self._barren.values()]:
            if review and source.learnt.whole and len(sample := source.sample) > 1:
                self._note(source, sample, self._study.review(source))
                yield self.revision or {}
            source.learnt.whole = False

    def interrupt(self, time: float) -> None:
        """Messages stopped coming at this time."""
        self._break(time, "")
        self.sessions.cut(time)

    def forget(self, series: str) -> None:
        """A series starts afresh, with its next reading and in that reading's unit."""
        self.memory.units.pop(series, None)
        self._latest.pop(series, None)
        learnt = self.memory.topics.get(unquote(topic_of(series)))
        if learnt and series not in (self.revision or ()):
            learnt.whole = False  # A later revision must not undo a reset.

    def _leave_out(self, reason: str, where: str) -> None:
        self.faulty = True
        self._count(reason, where, 1)

    def _break(self, time: float, source: str) -> None:
        """After a gap, a value that comes again is news, and a revision has to repeat the gap."""
        self._latest.clear()
        self.memory.breaks = [*self.memory.breaks[-_MOST_BREAKS:], (time, source)]

    def _open(self, topic: str) -> Source:
        if source := self._barren.get(topic):
            return source
        if topic.startswith(f"{OUTPUT_PREFIX}/"):
            raise RefusedError("own_output")
        if len(topic) > self._limits.name_length:
            raise RefusedError("name_too_long")
        if len(self._barren) >= _MOST_BARREN:
            for old in list(self._barren)[: _MOST_BARREN // 2]:
                self._study.drop(dropped := self._barren.pop(old))
                dropped.lay_out_again()  # Its layouts refer back to it, which delays freeing.
        learnt = self.memory.topics.get(topic)
        source = Source(topic, self._settings.for_topic(topic), learnt or Learnt())
        self._study.resume(source)
        (self._sources if learnt else self._barren)[topic] = source
        return source

    def _study_further(self, source: Source, message: Message, *, has_readings: bool) -> None:
        topics, sample = self.memory.topics, source.sample
        if has_readings and source.topic not in topics and len(topics) < self._limits.series:
            topics[source.topic] = source.learnt
        # What a message hides from reports must not last in the saved state either.
        hides = source.states_labels or any(note[0] == "private" for note in self.reader.notes)
        if hides or any(layout.ignores for layout, _ in self.reader.rows):
            source.learnt.sample = []
        self._note(source, sample, self._study.keep(source, message))

    def _read(self, source: Source, records: list[Record], received: float) -> list[Found]:
        reader, noted = self.reader, len(self.reader.notes)
        if reader.cached > self._most_cached:
            # Layouts refer back to their source, and such cycles would be freed much later.
            for each in [source, *self._sources.values(), *self._barren.values()]:
                each.lay_out_again()
            self._sources, self._barren = {source.topic: source}, {}
            self._latest, reader.cached = {}, 0
            self._study.recount()
        try:
            found = reader.read(source, records, received)
        except UnknownFieldError:
            del reader.notes[noted:]
            self._study.meet(source, records, received)
            found = reader.read(source, records, received, last_try=True)
        self.batched = reader.batched
        return found

    def _note(
        self, source: Source, sample: list[tuple[bytes, float]], revision: Revision | None
    ) -> None:
        self.revision, self._revised = revision, (source, sample) if revision else None
        if revision:
            for axis in (axis for name in list(revision) for axis in source.axes.get(name, ())):
                revision[axis.series] = np.empty(0)
            self._count("read_again", source.topic, 1)

    def _sparkplug(
        self, address: sparkplug.Address, message: Message
    ) -> tuple[Source, list[Record]]:
        """Births and data make the same series, named for the topic of the data."""
        name, reader = address.topic("DATA"), self.reader
        source = self._sources.get(name) or self._open(name)
        reader.notes.clear()
        metrics, self.gone, self.gone_since = self.sessions.take(address, message)
        if source.settings.ignore:
            raise RefusedError("ignored")
        if message.retain and address.kind != "DEATH":  # Its aliases are good all the same.
            raise RefusedError("retained")
        self.by_exception = True
        return source, [
            reader.stated(source, path, value, reader.time_of(source, milliseconds), unit)
            for path, value, milliseconds, unit in metrics
        ]

    def _announces(self, availability: Availability, message: Message) -> bool:
        """Whether the message only says if a device is there."""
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
        return there is not None

    def _news(self, source: Source, found: list[Found], now: float) -> list[Found]:
        """Without the cached fields that Zigbee2MQTT sends along with whichever one changed."""
        news, latest = [], self._latest
        if now != now:  # In a file, only the reading may have a time.
            now = next((time for _, _, time in found if time is not None), now)
        self.by_exception, source.heard = now - source.heard < _LONGEST_REPEAT, now
        for reading in found:
            value, since = latest.get(reading[0], (None, now))
            if reading[1] != value or not abs(now - since) < _LONGEST_REPEAT:
                latest[reading[0]] = reading[1], now
                news.append(reading)
        return news
