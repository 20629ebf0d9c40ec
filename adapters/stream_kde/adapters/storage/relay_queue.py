"""The relay's messages that the far broker has not acknowledged yet, in a database of their own.

Each message is caused by a record of the service's journal. After a crash that journal is replayed
and yields the same messages again, so the queue saves how far it has got, and ignores those.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.storage.store import explained

log = logging.getLogger("stream_kde")

# Most transactions hold one short message, so small pages spare the disk.
_PAGE_BYTES = 512
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 0;
CREATE TABLE IF NOT EXISTS queue (number INTEGER PRIMARY KEY, topic, payload, retain, qos);
CREATE TABLE IF NOT EXISTS progress (only INTEGER PRIMARY KEY, next_cause, dropped, rules);
"""
_SHARE_DROPPED = 1 / 8  # of a full queue, at a time


class RelayQueue:
    """The queue is kept in the state folder or, without one, in a temporary file.

    `replay_end` is the position at which the service's journal ended when it started. `rules` is a
    checksum of the settings that decide what is sent.
    """

    def __init__(
        self, folder: Path | None, most_bytes: int, replay_end: int, rules: int = 0
    ) -> None:
        self._rules = rules
        self._file, self._most_bytes = (folder or Path()) / "relay.sqlite", most_bytes
        if folder:
            self._file.touch(0o600)
        with explained(self._file):
            self._db = sqlite3.connect(self._file if folder else "")
            self._db.executescript(_SCHEMA)
            saved = self._db.execute("SELECT next_cause, dropped, rules FROM progress").fetchone()
            waiting, last = self._db.execute("SELECT count(*), max(number) FROM queue").fetchone()
        self.close = self._db.close
        self.waiting: int = waiting
        self.dropped: int = saved[1] if saved else 0
        # A new queue skips the whole replay, which came before the relay was turned on.
        self._next_cause: int = min(saved[0], replay_end) if saved else replay_end
        if saved and saved[2] != rules:
            self._next_cause = 0  # the replay may now send other messages than the first run did
        self._last: int = last or 0
        self._handed_out = self._acknowledged = 0
        self._unwritten: list[tuple[int, str, bytes, bool, int]] = []
        self._changed = True

    def add(self, cause: int, messages: list[Delivery]) -> None:
        """Queue what the journal's record at position `cause` sends. Call `flush` soon after."""
        if cause >= self._next_cause:
            self._unwritten += (
                (number, each.topic, each.payload or b"", each.retained_at_source, each.qos)
                for number, each in enumerate(messages, self._last + 1)
            )
            self._last += len(messages)
            self.waiting += len(messages)
            self._next_cause, self._changed = cause + 1, True

    def unsent(self, most: int) -> list[tuple[int, str, bytes, bool, int]]:
        """The number, topic, payload, retain flag and QoS of the next messages to send."""
        with explained(self._file):
            query = "SELECT * FROM queue WHERE number > ? ORDER BY number LIMIT ?"
            rows = self._db.execute(query, (self._handed_out, most)).fetchall()
        self._handed_out = rows[-1][0] if rows else self._handed_out
        return rows

    def acknowledge(self, number: int) -> None:
        """Mark the oldest outstanding message as delivered. Call `flush` soon after."""
        self._acknowledged, self._changed = number, True
        self.waiting -= 1

    def flush(self) -> None:
        """Make the changes outlive the process. After a StoreError they wait for the next try."""
        if not self._changed:
            return
        with explained(self._file), self._db:
            self._db.execute("DELETE FROM queue WHERE number <= ?", (self._acknowledged,))
            dropped = self._make_room()
            self._db.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?)", self._unwritten)
            progress = self._next_cause, self.dropped + dropped, self._rules
            self._db.execute("REPLACE INTO progress VALUES (0, ?, ?, ?)", progress)
        if dropped and not self.dropped:
            log.error("The relay's queue is full, so its oldest messages are dropped.")
        self.dropped, self.waiting = self.dropped + dropped, self.waiting - dropped
        self._unwritten, self._changed = [], False

    def sync(self) -> None:
        """Make what was flushed to a state folder outlive a power cut. Any thread may call it."""
        with explained(self._file), closing(sqlite3.connect(self._file)) as other:
            other.execute("PRAGMA wal_checkpoint")

    def _make_room(self) -> int:
        """If the queue is full, delete the oldest unsent messages, and return their number."""
        if self._db.execute("PRAGMA page_count").fetchone()[0] * _PAGE_BYTES <= self._most_bytes:
            return 0
        oldest = "SELECT number FROM queue WHERE number > ? ORDER BY number LIMIT ?"
        values = self._handed_out, 1 + int(_SHARE_DROPPED * self.waiting)
        return self._db.execute(f"DELETE FROM queue WHERE number IN ({oldest})", values).rowcount
