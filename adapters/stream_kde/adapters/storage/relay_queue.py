"""The relay's messages that the far broker has not acknowledged yet, in a journal of their own.

Messages are numbered, and a record's position is the number of its first message. A small file says
how many have been acknowledged or dropped. Each record also names the position in the service's
journal that caused it. After a crash that journal is replayed, and the messages that it causes a
second time are not queued again.
"""

import logging
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.journal import Journal, Record
from stream_kde.adapters.storage.store import StoreError

log = logging.getLogger("stream_kde")

_PROGRESS = struct.Struct("<QQ")  # messages done with, and those of them that were dropped
_LEAST_FILES = 8  # in a full queue, which drops a file at a time


@contextmanager
def open_queue(state: Path | None, most_bytes: int, replay_end: int) -> Iterator["RelayQueue"]:
    """The queue in a state folder or, without one, in a temporary folder.

    `replay_end` is the position at which the service's journal ended when it started.
    """
    with ExitStack() as stack:
        try:
            folder = state or Path(stack.enter_context(TemporaryDirectory()))
            queue = RelayQueue(folder / "relay", most_bytes, replay_end, stack)
        except OSError as error:
            raise StoreError(f"cannot keep the relay's queue: {error}") from None
        yield queue


class RelayQueue:
    def __init__(self, folder: Path, most_bytes: int, replay_end: int, stack: ExitStack) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._most_bytes = folder, most_bytes
        with ExitStack() as reading:
            files = journal.open_files(folder, reading)
            last = journal.last_record(files)
        self._end = max([last.position + len(last.messages) if last else 0, *files])
        self._queued_before = min(last.cause + 1, replay_end) if last else replay_end
        file_bytes = min(most_bytes // _LEAST_FILES, journal.FILE_BYTES)
        self._journal = Journal(folder, max(files, default=0), file_bytes)
        stack.callback(self._journal.close)
        # An empty first record keeps what came before the relay was turned on from being sent.
        self._unwritten = [] if last else [Record(self._end, 0.0, cause=replay_end - 1)]
        (folder / "progress").touch(0o600)
        self._progress = stack.enter_context(FileIO(folder / "progress", "r+"))
        saved = self._progress.read(_PROGRESS.size).ljust(_PROGRESS.size, b"\0")
        done, dropped = _PROGRESS.unpack(saved)
        self.dropped: int = dropped
        self._done: int = min(done, self._end)
        self._handed_out = self._done
        self._reading_from, self._offset = min(files, default=0), 0
        self._trimmed_to = 0
        self.flush()

    @property
    def waiting(self) -> int:
        """The number of messages."""
        return self._end - self._done

    def add(self, cause: int, messages: list[Delivery]) -> None:
        """Call `flush` soon after."""
        if cause >= self._queued_before:
            self._unwritten.append(Record(self._end, 0.0, messages, cause=cause))
            self._end += len(messages)

    def flush(self) -> None:
        """Make what was added outlive the process. After an OSError it is kept for the next try."""
        if self._unwritten:
            self._journal.append(self._unwritten)
            self._unwritten = []
        while self._journal.size > self._most_bytes:
            if len(starts := list(journal.files(self._folder))) < 2:
                break
            self._journal.trim(starts[1])
            if starts[1] > self._handed_out:
                self._skip_to(starts[1])

    def sync(self) -> None:
        """Make what was flushed outlive a power cut. It may run in another thread."""
        self._journal.sync()

    def unsent(self) -> Iterator[Delivery]:
        """The messages that have not been handed out yet, in order."""
        while True:
            start, complete = self._reading_from, self._reading_from < self._journal.start
            for record in self._read_on():
                if record.position > self._handed_out:  # a record was damaged
                    self._skip_to(record.position)
                for number, message in enumerate(record.messages, record.position):
                    if number >= self._handed_out:
                        self._handed_out = number + 1
                        yield message
            if not complete:
                return
            self._reading_from = min(each for each in journal.files(self._folder) if each > start)
            self._offset = 0

    def acknowledge(self) -> None:
        """Mark the oldest outstanding message as delivered. Call `save_progress` soon after."""
        self._done += 1

    def save_progress(self) -> None:
        with suppress(OSError):  # the cost is that a crash repeats more messages
            self._progress.seek(0)
            self._progress.write(_PROGRESS.pack(self._done, self.dropped))
            # Keep the file being read: a restart needs the newest record's `cause`.
            if self._trimmed_to < self._reading_from < self._done:
                self._journal.trim(self._reading_from)
                self._trimmed_to = self._reading_from

    def _read_on(self) -> Iterator[Record]:
        """The records that have been added to the current file since the last call."""
        try:
            with FileIO(journal.path_at(self._folder, self._reading_from)) as file:
                file.seek(self._offset)
                data = file.readall()
        except FileNotFoundError:  # it was dropped
            data = b""
        self._offset += len(data)
        return journal.records_in(data)

    def _skip_to(self, number: int) -> None:
        if not self.dropped:
            log.error("The relay's queue is full or damaged, so its oldest messages are dropped.")
        self.dropped += number - self._handed_out
        self._done += number - self._handed_out
        self._handed_out = number
        self.save_progress()
