"""What has arrived and is in the journal, but has not been through the pipeline yet."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable

from stream_kde.adapters.readings import Delivery, Reading
from stream_kde.adapters.storage.journal import Journal, Record

log = logging.getLogger("stream_kde")

_MOST_BYTES = 32 << 20
_OVERHEAD = 250  # bytes of Python objects around a message or a record
# A record is applied in one go, so its size bounds how long the event loop is held.
_MESSAGES_PER_RECORD = 32


class Inbox:
    """A source should pause while it `is_full`. A `put` returns False if the journal fails."""

    def __init__(self, journal: Journal | None = None, position: int = 0) -> None:
        self.position = position
        """The position of the next record."""
        self.time = 0.0
        """The time of the last record."""
        self.size = 0
        self.failure: OSError | None = None
        """Why the journal cannot be written, while that is so."""
        self.filled = asyncio.Event()
        self.unwanted: Callable[[Delivery], str | None] = lambda _: None
        """Gives a reason, if there is one, to count a message and keep it off the disk."""
        self._journal = journal
        self._records: deque[tuple[Record, int]] = deque()

    def is_full(self) -> bool:
        return self.size > _MOST_BYTES

    def put_messages(
        self, deliveries: list[Delivery], time: float, resumed: bool | None = None
    ) -> bool:
        size, wanted, reasons = 0, [], []
        for delivery in deliveries:
            if reason := self.unwanted(delivery):
                reasons.append(reason)
            else:
                wanted.append(delivery)
                size += _OVERHEAD + len(delivery.topic) + len(delivery.payload or b"")
        starts = range(0, len(wanted) or 1, _MESSAGES_PER_RECORD)
        records = [
            Record(position, time, wanted[start : start + _MESSAGES_PER_RECORD])
            for position, start in enumerate(starts, self.position)
        ]
        records[0].left_out, records[0].resumed = dict(Counter(reasons)) if reasons else {}, resumed
        return self._put(records, size)

    def put_reading(self, reading: Reading, time: float) -> bool:
        return self._put([Record(self.position, time, readings=[reading])], _OVERHEAD)

    def put_mark(self, time: float, *, gap: bool) -> bool:
        """Record that the connection was lost at this time (`gap`), or that it was still up."""
        return self._put([Record(self.position, time, gap=gap)], 0)

    def pop(self) -> Record | None:
        if not self._records:
            self.filled.clear()
            return None
        record, size = self._records.popleft()
        self.size -= size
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
            self._records.append((record, share))
            self.size += share
        self.position += len(records)
        self.time = records[0].time
        self.filled.set()
        return True
