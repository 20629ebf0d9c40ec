"""A recording that has been read into a spool, from which any process can go over it again."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import msgspec
import numpy as np

from stream_kde.adapters.files.account import ReadSummary, progress
from stream_kde.adapters.files.batches import Batch, gathered
from stream_kde.adapters.files.log import Gap, time_of
from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

_EVENTS_AT_ONCE = 10_000
_SHARES = 4  # The same on every machine, so that results cannot depend on its cores.
_FEWEST_SHARED = 8  # series
_decode_events = msgspec.msgpack.Decoder(list[Message | Gap]).decode


@dataclass
class Stored:
    """What one or more files held: a log's events, or else batches of readings."""

    paths: list[str]
    settings: Settings
    summary: ReadSummary
    size: int  # of the files, in bytes
    is_log: bool
    spool: Spool
    places: list[Place] = field(default_factory=list)
    first: float = math.inf
    last: float = -math.inf
    # Not kept for a log: the number of readings by series, and of time steps in each direction.
    readings: Counter[str] = field(default_factory=Counter)
    steps_forward: int = 0
    steps_back: int = 0
    longest_back: float = 0.0  # in seconds
    has_lines: bool = False  # Whether its lines are payloads with no arrival times, as JSON Lines.
    is_share: bool = False  # Whether it is one of the parts that `shares` made.

    def with_events(self, events: Iterator[Message | Gap]) -> Self:
        while some := list(islice(events, _EVENTS_AT_ONCE)):
            self.places.append(self.spool.put(msgspec.msgpack.encode(some)))
            self.first, self.last = min(self.first, time_of(some[0])), time_of(some[-1])
        return self

    def with_batches(self, batches: Iterable[Batch]) -> "Stored":
        """The same recording, with these batches in place of its own."""
        new = Stored(self.paths, self.settings, self.summary, self.size, False, self.spool)
        new.has_lines = self.has_lines
        latest: dict[str, float] = {}
        for batch in filter(None, batches):
            new.places.append(self.spool.put(batch))
            for series, _, times in batch:
                steps = np.diff(times, prepend=latest.get(series, times[0]))
                latest[series] = float(times[-1])
                new.steps_forward += int(np.count_nonzero(steps > 0))
                new.steps_back += int(np.count_nonzero(steps < 0))
                new.longest_back = max(new.longest_back, -steps.min())
                new.readings[series] += len(times)
                new.first, new.last = min(new.first, float(times[0])), max(new.last, latest[series])
        return new

    def events(self) -> Iterator[Message | Gap]:
        for packed in self._items() if self.is_log else ():
            yield from _decode_events(packed)

    def batches(self, *, interleaved: bool = False) -> Iterator[Batch]:
        """The stored readings. `interleaved` is ignored: their order was fixed on storing them."""
        return gathered([c for c in batch if c.series in self.readings] for batch in self._items())

    def extend(self, later: Self) -> None:
        """Append a recording that follows this one in time."""
        self.paths += later.paths
        self.summary.add(later.summary)
        self.size += later.size
        self.places += later.places
        self.readings.update(later.readings)
        self.last = max(self.last, later.last)

    def shares(self) -> list[Self]:
        """Split into up to four parts, to run in parallel. A device's series stay together."""
        sources = {
            source: n for n, source in enumerate(dict.fromkeys(map(source_of, self.readings)))
        }
        if (
            len(sources) < 2
            or not _FEWEST_SHARED <= len(self.readings) <= self.settings.limits.series
        ):
            return [self]
        parts = [Counter[str]() for _ in range(min(len(sources), _SHARES))]
        for series, count in self.readings.items():
            parts[sources[source_of(series)] % _SHARES][series] = count
        each = self.size / self.readings.total()
        return [
            replace(self, readings=own, size=round(each * own.total()), is_share=True)
            for own in parts
        ]

    def _items(self) -> Iterator[Any]:
        for number, place in enumerate(self.places):
            progress(number / len(self.places))
            yield self.spool.get(place)
