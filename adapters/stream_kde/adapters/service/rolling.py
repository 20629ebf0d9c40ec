"""Records a persistent session into a folder of log files, each of which appears whole and once.

Messages are journalled as the service's are. To roll over, the journal is written out under a
hidden name, that name is committed with the journal's position, and only then is the file renamed.
So after a crash, a file is either written again while still hidden, or only renamed.
"""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from io import FileIO
from pathlib import Path

import msgspec

from stream_kde.adapters.runtime.tasks import first_to_end, within
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.service.recording import listen, log_lines, whole_payloads
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.folder import locked
from stream_kde.adapters.storage.receipts import Receipts
from stream_kde.adapters.storage.store import Store, StoreError, row_of

log = logging.getLogger("stream_kde")

_SYNC_EVERY = 0.5


class Recorder(msgspec.Struct):
    """How far a folder's recording has got. It is saved under the name of this class."""

    client_id: str = ""
    topics: list[str] = []
    position: int = 0
    time: float = 0.0
    newest: str = ""
    """The name of the last file that was written."""
    receipts: Receipts = msgspec.field(default_factory=Receipts)


class RollingRecorder:
    def __init__(self, folder: Path, roll: float) -> None:
        self.messages = 0
        self._folder, self._state, self._roll_every = folder, folder / "_state", roll

    async def run(self, broker: BrokerSettings, duration: float | None = None) -> None:
        with ExitStack() as stack:
            try:
                link = self._open(stack, broker)
            except OSError as error:
                raise StoreError(f"cannot record into {self._folder}: {error}") from None
            # A log file is written in a thread, which cannot be cancelled, so wait for it.
            ended = asyncio.Event()
            rolling = asyncio.create_task(self._keep_rolling(ended))
            try:
                await first_to_end(listen(link, duration), self._sync(), asyncio.shield(rolling))
            finally:
                self._inbox.put_mark(time.time(), gap=False)
                ended.set()
                await rolling

    def _open(self, stack: ExitStack, broker: BrokerSettings) -> Link:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(locked(self._state))
        self._store = stack.enter_context(closing(Store(self._state, create=True)))
        self._store.upgrade()
        progress, _ = self._store.load(Recorder)
        self._show(progress.newest)
        if not (progress.client_id and progress.client_id.startswith(broker.client_id or "")):
            progress.client_id = broker.passing_id()
        progress.topics = sorted({*progress.topics, *broker.topics})
        self._store.write([row_of(progress)])
        with ExitStack() as reading:
            files = journal.open_files(self._state, reading)
            end, alive = journal.end_of(files, progress.position, progress.time)
        self._journal = stack.enter_context(closing(journal.Journal(self._state, end)))
        self._inbox = Inbox(self._journal, end)
        if end:
            self._inbox.put_mark(alive, gap=True)
        return Link(whole_payloads(broker), self._inbox, progress.client_id, progress.topics)

    async def _sync(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY)
            while self._inbox.pop():  # discard them: log files are written from the journal
                pass
            with suppress(OSError):
                await asyncio.to_thread(self._journal.sync)

    async def _keep_rolling(self, ended: asyncio.Event) -> None:
        is_last = False
        while not is_last:
            await within(self._roll_every, ended.wait())
            is_last, position = ended.is_set(), self._inbox.position
            try:
                self._journal.start_file(position)
                await asyncio.to_thread(self._roll, position)
                self._journal.trim(position)
            except (OSError, StoreError) as error:
                log.error("Cannot write the next file, so its messages wait: %s", error)

    def _roll(self, end: int) -> None:
        progress, _ = self._store.load(Recorder)
        self._show(progress.newest)
        if end == progress.position:
            return
        # The stamp never goes back, even if the clock does.
        stamp = max(time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), progress.newest[:16])
        name, messages = f"{stamp}-{progress.position:012d}.jsonl", 0
        unfinished = self._folder / f"_{name}"
        # Traffic can hold secrets, so only the folder's owner and group may read it.
        unfinished.touch(0o640 & self._folder.stat().st_mode)
        with unfinished.open("wb") as file:
            for line, is_message in log_lines(self._records(progress, end), progress.receipts):
                file.write(line)
                progress.newest, messages = name, messages + is_message
            file.flush()
            os.fsync(file.fileno())
        journal.sync_folder(self._folder)
        progress.position = end
        self._store.write([row_of(progress)])
        self.messages += messages
        self._show(progress.newest)

    def _records(self, progress: Recorder, end: int) -> Iterator[journal.Record]:
        for start, path in journal.files(self._state).items():
            if progress.position <= start < end:
                with FileIO(path) as file:
                    for record in journal.read(file):
                        progress.time = record.time
                        yield record

    def _show(self, name: str) -> None:
        """Rename the committed hidden log. Delete any other, which is empty or unfinished."""
        for path in self._folder.glob("_????????T??????Z-*.jsonl"):
            if path.name == f"_{name}":
                path.replace(self._folder / name)
                journal.sync_folder(self._folder)
            else:
                path.unlink()
