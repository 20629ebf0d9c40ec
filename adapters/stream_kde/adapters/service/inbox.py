"""What has arrived and is in the journal, but has not been through the pipeline yet."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from time import time as wall_clock

from stream_kde.adapters.readings import Delivery, Reading
from stream_kde.adapters.storage.journal import Journal, Record

log = logging.getLogger("stream_kde")

_MOST_BYTES = 32 << 20
_OVERHEAD = 250  # bytes of Python objects around a message or a record
# A record is applied in one go, so its size bounds how long the event loop is held.
_MESSAGES_PER_RECORD = 32
_LONGEST_TIMER = 60.0  # seconds, since the wall clock may be set meanwhile


class Inbox:
    """A source should pause while `room` is clear. A `put` returns False if the journal fails.

    A message for which `unwanted` gives a reason is only counted, and never reaches the disk.
    """

    def __init__(
        self,
        journal: Journal | None = None,
        position: int = 0,
        unwanted: Callable[[Delivery], str | None] = lambda _: None,
    ) -> None:
        self.position = position
        """The position of the next record."""
        self.time = 0.0
        """The time of the last record."""
        self.size = 0
        self.failure: OSError | None = None
        """Why the journal cannot be written, while that is so."""
        self.room = asyncio.Event()
        self.room.set()
        self.filled = asyncio.Event()
        self._journal, self._unwanted = journal, unwanted
        self._batches: deque[tuple[Record, int]] = deque()
        self._mark_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def put_messages(
        self, deliveries: list[Delivery], time: float, resumed: bool | None = None
    ) -> bool:
        size, wanted = 0, []
        left_out: dict[str, int] = {}
        for delivery in deliveries:
            if reason := self._unwanted(delivery):
                left_out[reason] = left_out.get(reason, 0) + 1
            else:
                wanted.append(delivery)
                size += _OVERHEAD + len(delivery.topic) + len(delivery.payload or b"")
        starts = range(0, len(wanted) or 1, _MESSAGES_PER_RECORD)
        records = [
            Record(position, time, wanted[start : start + _MESSAGES_PER_RECORD])
            for position, start in enumerate(starts, self.position)
        ]
        records[0].left_out, records[0].resumed = left_out, resumed
        return self._put(records, size)

    def put_reading(self, reading: Reading, time: float) -> bool:
        return self._put([Record(self.position, time, readings=[reading])], _OVERHEAD)

    def put_mark(self, time: float, *, gap: bool) -> bool:
        """Record that the connection was lost at this time (`gap`), or that it was still up."""
        return self._put([Record(self.position, time, gap=gap)], 0)

    def mark_at(self, time: float) -> None:
        """Put a mark at this time, so that the relay's timers go through the journal too.

        It replaces the time that was asked for before.
        """
        if time != self._mark_at:
            if self._timer:
                self._timer.cancel()
            self._mark_at, wait = time, min(max(time - wall_clock(), 0), _LONGEST_TIMER)
            if time < math.inf:
                self._timer = asyncio.get_running_loop().call_later(wait, self._mark_now)

    def _mark_now(self) -> None:
        wanted, self._mark_at = self._mark_at, math.inf
        if self.time < wanted:  # or else a record that will do is already waiting
            if (now := wall_clock()) < wanted:
                self.mark_at(wanted)
            else:
                self.put_mark(now, gap=False)

    def pop(self) -> Record | None:
        if not self._batches:
            self.filled.clear()
            return None
        record, size = self._batches.popleft()
        self.size -= size
        if self.size < _MOST_BYTES * 3 // 4:
            self.room.set()
        return record

    def _put(self, records: list[Record], size: int) -> bool:
        if self._journal:
            try:
                self._journal.append(records)
            except OSError as error:
                if not self.failure:
                    log.error("Taking no messages until the journal can be written: %s.", error)
                self.failure = error
                return False
            if self.failure:
                log.warning("The journal can be written again.")
                self.failure = None
        share = size // len(records) + _OVERHEAD
        for record in records:
            self._batches.append((record, share))
            self.size += share
        self.position += len(records)
        self.time = records[0].time
        self.filled.set()
        if self.size > _MOST_BYTES:
            self.room.clear()
        return True
