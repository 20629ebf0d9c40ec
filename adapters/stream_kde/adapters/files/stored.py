"""A recording that has been read into a spool, from which any process can go over it again."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import msgspec

from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.batches import Batch, gathered
from stream_kde.adapters.files.log import Gap
from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording
    from stream_kde.adapters.files.source import Progress

_EVENTS_AT_ONCE = 10_000
_SHARES = 4  # The same on every machine, so that results cannot depend on its cores.
_FEWEST_SHARED = 8  # series
_decode_events = msgspec.msgpack.Decoder(list[Message | Gap]).decode


@dataclass
class Contents:
    """What one or more files held, and where in the spool it is."""

    paths: list[str]
    settings: Settings
    summary: ReadSummary
    size: int  # in bytes
    is_log: bool
    places: list[Place] = field(default_factory=list)
    readings: Counter[str] = field(default_factory=Counter)  # by series; unknown for a log
    first: float = math.inf
    last: float = -math.inf
    steps_back: bool = False  # Looked for only where several files were read as one.

    def extend(self, later: Self) -> None:
        self.paths += later.paths
        self.summary.add(later.summary)
        self.size += later.size
        self.places += later.places
        self.readings.update(later.readings)
        self.last = max(self.last, later.last)


def store(
    paths: Sequence[str], recording: "Recording", spool: Spool, interleaved: bool
) -> Contents:
    """Read a recording to its end."""
    kept = Contents(
        [*paths], recording.settings, recording.summary, recording.size, recording.is_log
    )
    events = recording.events()
    while some := list(islice(events, _EVENTS_AT_ONCE)):
        kept.places.append(spool.put(msgspec.msgpack.encode(some)))
        kept.first, kept.last = min(kept.first, time_of(some[0])), max(kept.last, time_of(some[-1]))
    latest: dict[str, float] = {}
    for batch in () if kept.is_log else filter(None, recording.batches(interleaved=interleaved)):
        kept.places.append(spool.put(batch))
        for series, _, times in batch:
            kept.readings[series] += len(times)
            kept.first = min(kept.first, float(times[0]))
            kept.last = max(kept.last, float(times[-1]))
            if paths[1:]:
                kept.steps_back |= times[0] < latest.get(series, -math.inf)
                kept.steps_back |= bool((times[1:] < times[:-1]).any())
                latest[series] = times[-1]
    return kept


def time_of(event: Message | Gap) -> float:
    return event.time if isinstance(event, Gap) else event.received


class Stored:
    """Gives what the `Recording` did, as often as it is asked."""

    def __init__(
        self, contents: Contents, spool: Spool, progress: "Progress" = lambda _: None
    ) -> None:
        self.is_share = False
        self.contents, self._spool, self._progress = contents, spool, progress
        self.settings, self.summary = contents.settings, contents.summary
        self.size, self.is_log = contents.size, contents.is_log

    def events(self) -> Iterator[Message | Gap]:
        for packed in self._items() if self.is_log else ():
            yield from _decode_events(packed)

    def batches(self, *, interleaved: bool = False) -> Iterator[Batch]:
        """Whether they are `interleaved` was settled when they were stored."""
        own = self.contents.readings
        return gathered([c for c in batch if c.series in own] for batch in self._items())

    def shares(self) -> list["Stored"]:
        """Parts that can be estimated apart, since each has whole devices."""
        readings = self.contents.readings
        sources = list(dict.fromkeys(map(source_of, readings)))
        if len(sources) < 2 or not _FEWEST_SHARED <= len(readings) <= self.settings.limits.series:
            return [self]
        turn = {source: number % _SHARES for number, source in enumerate(sources)}
        shares = []
        for number in range(min(_SHARES, len(sources))):
            own = Counter({s: n for s, n in readings.items() if turn[source_of(s)] == number})
            size = round(self.size * own.total() / readings.total())
            shares.append(Stored(replace(self.contents, readings=own, size=size), self._spool))
            shares[-1].is_share = True
        return shares

    def _items(self) -> Iterator[Any]:
        for number, place in enumerate(self.contents.places):
            self._progress(number / len(self.contents.places))
            yield self._spool.get(place)
