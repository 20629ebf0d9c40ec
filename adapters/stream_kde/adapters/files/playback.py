"""Async iterators over a recording's readings or messages, optionally at the recorded pace."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache
from typing import Generic, Self, TypeVar

import msgspec
import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.files.metronome import Metronome
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.settings import Settings

Item = TypeVar("Item", Reading, Message)

_ITEMS_BETWEEN_YIELDS = 256


class Playback(Generic[Item]):
    """An async iterator over a recording. Its type tells `watch` to report on recorded time."""

    def __init__(self, items: Generator[Item], speed: float | None) -> None:
        self._items: Generator[Item] = items
        self.speed, self._metronome, self._count = speed, Metronome(speed), 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if (item := next(self._items, None)) is None:
            raise StopAsyncIteration
        wait = self._metronome.wait_for(item.received if isinstance(item, Message) else item.time)
        # Even at full speed, other tasks get their turn now and then.
        if wait or self._count % _ITEMS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(wait)
        self._count += 1
        return item

    async def aclose(self) -> None:
        self._items.close()


def readings(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> Playback[Reading]:
    """A file's readings in order of time, with the series' names and times that `replay` uses."""
    return Playback(_from_file(path, settings, _readings), speed)


def messages(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> Playback[Message]:
    """A log's messages as they came, or a `{"ts": ..., "value": ...}` for each reading."""
    return Playback(_from_file(path, settings, _messages), speed)


def paced_messages(recording: Recording | Stored, speed: float | None) -> Playback[Message]:
    """`messages` of a recording that is already open."""
    return Playback(_messages(recording), speed)


def _from_file(
    path: FilePath, settings: Settings | None, items_of: Callable[[Recording], Iterable[Item]]
) -> Generator[Item]:
    with open_recording(path, settings) as recording:
        yield from items_of(recording)


def _readings(recording: Recording | Stored) -> Iterator[Reading]:
    for batch in filter(None, recording.batches(interleaved=True)):
        rows = [
            Reading(column.series, tuple(value) if type(value) is list else value, moment)
            for column in batch
            for value, moment in zip(column.values.tolist(), column.times.tolist(), strict=True)
        ]
        # Sorting by each series' running maximum of time interleaves them, and reorders none.
        latest = np.concatenate([np.maximum.accumulate(column.times) for column in batch])
        yield from map(rows.__getitem__, np.argsort(latest, kind="stable").tolist())


def _messages(recording: Recording | Stored) -> Generator[Message]:
    if recording.is_log:
        yield from (event for event in recording.events() if isinstance(event, Message))
        return
    shift, topic_of = None, cache(lambda series: series.replace("/.", "/").replace("/@", "/"))
    for row in _readings(recording):
        if shift is None:
            # A consumer would take a time near 1970 for a clock that was never set.
            shift = EARLIEST_SET_CLOCK + 86_400 - row.time if row.time < EARLIEST_SET_CLOCK else 0.0
        payload = msgspec.json.encode({"ts": row.time + shift, "value": row.value})
        yield Message(topic_of(row.series), payload, row.time + shift)
