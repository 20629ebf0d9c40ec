"""A recording that has been read into a spool, from which any process can go over it again."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import msgspec

from stream_kde.adapters.files.account import ReadSummary, progress
from stream_kde.adapters.files.batches import Batch, gathered
from stream_kde.adapters.files.log import Gap, time_of
from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

_EVENTS_AT_ONCE = 10_000
_SHARES = 4  # The same on every machine, so that results cannot depend on its cores.
_FEWEST_SHARED = 8  # series
_decode_events = msgspec.msgpack.Decoder(list[Message | Gap]).decode


@dataclass
class Stored:
    """What one or more files held. It gives what their `Recording` did, as often as it is asked."""

    paths: list[str]
    settings: Settings
    summary: ReadSummary
    size: int  # in bytes
    is_log: bool
    spool: Spool
    places: list[Place] = field(default_factory=list)
    readings: Counter[str] = field(default_factory=Counter)  # by series; unknown for a log
    first: float = math.inf
    last: float = -math.inf
    steps_back: bool = False  # Looked for only where several files were read as one.
    is_share: bool = False

    def events(self) -> Iterator[Message | Gap]:
        for packed in self._items() if self.is_log else ():
            yield from _decode_events(packed)

    def batches(self, *, interleaved: bool = False) -> Iterator[Batch]:
        """Whether they are `interleaved` was settled when they were stored."""
        return gathered([c for c in batch if c.series in self.readings] for batch in self._items())

    def extend(self, later: Self) -> None:
        self.paths += later.paths
        self.summary.add(later.summary)
        self.size += later.size
        self.places += later.places
        self.readings.update(later.readings)
        self.last = max(self.last, later.last)

    def shares(self) -> list[Self]:
        """Parts that can be estimated apart, since each has whole devices."""
        sources = list(dict.fromkeys(map(source_of, self.readings)))
        if (
            not sources[1:]
            or not _FEWEST_SHARED <= len(self.readings) <= self.settings.limits.series
        ):
            return [self]
        turn = {source: number % _SHARES for number, source in enumerate(sources)}
        parts = [Counter[str]() for _ in sources[:_SHARES]]
        for series, count in self.readings.items():
            parts[turn[source_of(series)]][series] = count
        each = self.size / self.readings.total()
        return [
            replace(self, readings=own, size=round(each * own.total()), is_share=True)
            for own in parts
        ]

    def _items(self) -> Iterator[Any]:
        for number, place in enumerate(self.places):
            progress(number / len(self.places))
            yield self.spool.get(place)


def store(paths: Sequence[str], recording: "Recording", spool: Spool, interleaved: bool) -> Stored:
    """Read a recording to its end."""
    settings, summary = recording.settings, recording.summary
    kept = Stored([*paths], settings, summary, recording.size, recording.is_log, spool)
    events = recording.events()
    while some := list(islice(events, _EVENTS_AT_ONCE)):
        kept.places.append(spool.put(msgspec.msgpack.encode(some)))
        kept.first, kept.last = min(kept.first, time_of(some[0])), max(kept.last, time_of(some[-1]))
    if kept.is_log:
        return kept
    kept.places, latest = recording.spooled(spool, interleaved=interleaved), dict[str, float]()
    for batch in map(spool.get, kept.places):
        for series, _, times in batch:
            if paths[1:] and (
                times[0] < latest.get(series, -math.inf) or (times[1:] < times[:-1]).any()
            ):
                kept.steps_back = True
            kept.readings[series] += len(times)
            kept.first, latest[series] = min(kept.first, float(times[0])), float(times[-1])
            kept.last = max(kept.last, latest[series])
    return kept
