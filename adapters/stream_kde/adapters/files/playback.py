"""A recording played out on its own clock: as readings or as messages."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator

import msgspec
import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.settings import Settings

_ITEMS_BETWEEN_YIELDS = 256


class Pacer:
    """Maps recorded time onto the wall clock, `speed` times as fast. None never waits."""

    def __init__(self, speed: float | None) -> None:
        if speed is not None and not speed > 0:
            raise ValueError(f"speed must be above 0, not {speed}")
        self._speed = speed if speed != math.inf else None
        self._origin = 0.0
        self._latest = math.inf

    def wait_for(self, recorded: float) -> float:
        """Seconds to sleep before this recorded time is due."""
        if self._speed is None:
            return 0.0
        due, now = recorded / self._speed, time.monotonic()
        # At the start, and when the recorded clock steps back, play on from now.
        if due < self._latest - 1:
            self._origin, self._latest = now - due, due
        self._latest = max(self._latest, due)
        return max(self._origin + due - now, 0.0)

    async def sleep(self, recorded: float, item: int) -> None:
        """Wait for an item's turn. Even at full speed, other tasks get theirs now and then."""
        wait = self.wait_for(recorded)
        if wait or item % _ITEMS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(wait)


async def readings(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> AsyncIterator[Reading]:
    """A file's readings in order of time, with the series' names and times that `replay` uses."""
    pacer = Pacer(speed)
    with open_recording(path, settings) as recording:
        for item, reading in enumerate(_rows(recording)):
            await pacer.sleep(reading.time, item)
            yield reading


async def messages(
    path: FilePath, *, speed: float | None = None, settings: Settings | None = None
) -> AsyncIterator[Message]:
    """A log's messages as they came, or a `{"ts": ..., "value": ...}` for each reading."""
    with open_recording(path, settings) as recording:
        async for message in paced_messages(recording, speed):
            yield message


async def paced_messages(recording: Recording, speed: float | None) -> AsyncIterator[Message]:
    pacer = Pacer(speed)
    source = recording.events() if recording.is_log else _as_messages(_rows(recording))
    for item, event in enumerate(source):
        if isinstance(event, Message):
            await pacer.sleep(event.received, item)
            yield event


def _rows(recording: Recording) -> Iterator[Reading]:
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
