"""A recording played out on its own clock: as readings or as messages."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Generic, Self, TypeVar

import msgspec
import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.files.metronome import Metronome
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.settings import Settings

_ITEMS_BETWEEN_YIELDS = 256


Item = TypeVar("Item", Reading, Message)


class Playback(Generic[Item]):
    """An async iterator over a recording. Its type tells `watch` to report on recorded time."""

    def __init__(self, items: AsyncGenerator[Item], speed: float | None) -> None:
        self._items: AsyncGenerator[Item] = items
        self.speed = speed

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        return await anext(self._items)

    async def aclose(self) -> None:
        await self._items.aclose()


def readings(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> Playback[Reading]:
    """A file's readings in order of time, with the series' names and times that `replay` uses."""
    return Playback(_readings(path, speed, settings), speed)


def messages(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> Playback[Message]:
    """A log's messages as they came, or a `{"ts": ..., "value": ...}` for each reading."""
    return Playback(_messages(path, speed, settings), speed)


async def _readings(
    path: FilePath, speed: float | None, settings: Settings | None
) -> AsyncGenerator[Reading]:
    metronome = Metronome(speed)
    with open_recording(path, settings) as recording:
        for item, reading in enumerate(_rows(recording)):
            await _turn(metronome.wait_for(reading.time), item)
            yield reading


async def _messages(
    path: FilePath, speed: float | None, settings: Settings | None
) -> AsyncGenerator[Message]:
    with open_recording(path, settings) as recording:
        async for message in paced_messages(recording, speed):
            yield message


async def paced_messages(
    recording: Recording | Stored, speed: float | None
) -> AsyncIterator[Message]:
    metronome = Metronome(speed)
    source = recording.events() if recording.is_log else _as_messages(_rows(recording))
    for item, event in enumerate(source):
        if isinstance(event, Message):
            await _turn(metronome.wait_for(event.received), item)
            yield event


def _rows(recording: Recording | Stored) -> Iterator[Reading]:
    for batch in filter(None, recording.batches(interleaved=True)):
        rows = [
            Reading(column.series, tuple(value) if type(value) is list else value, moment)
            for column in batch
            for value, moment in zip(column.values.tolist(), column.times.tolist(), strict=True)
        ]
        # Sorting by the latest time so far merges the series, and keeps the order within each.
        latest = np.concatenate([np.maximum.accumulate(column.times) for column in batch])
        yield from map(rows.__getitem__, np.argsort(latest, kind="stable").tolist())


def _as_messages(rows: Iterator[Reading]) -> Iterator[Message]:
    shift, topics = None, {}
    for row in rows:
        if shift is None:
            # A consumer would take a time near 1970 for a clock that was never set.
            shift = (
                0.0 if row.time >= EARLIEST_SET_CLOCK else EARLIEST_SET_CLOCK + 86_400 - row.time
            )
        if row.series not in topics:
            topics[row.series] = row.series.replace("/.", "/").replace("/@", "/")
        moment = row.time + shift
        payload = msgspec.json.encode({"ts": moment, "value": row.value})
        yield Message(topics[row.series], payload, moment)


async def _turn(wait: float, item: int) -> None:
    """Wait for an item's turn. Even at full speed, other tasks get theirs now and then."""
    if wait or item % _ITEMS_BETWEEN_YIELDS == 0:
        await asyncio.sleep(wait)
