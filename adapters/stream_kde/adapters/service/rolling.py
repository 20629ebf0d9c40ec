"""Records a persistent session into a folder of log files, each of which appears whole and once.

Messages are journalled as the service's are. To roll over, the journal is written out under a
hidden name, that name is committed with the journal's position, and only then is the file renamed.
So after a crash, a file is either written again while still hidden, or only renamed.
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from io import FileIO
from pathlib import Path

import msgspec
from msgspec.structs import replace

from stream_kde.adapters.files.log import GAP_TOPIC, log_line
from stream_kde.adapters.readings import Message
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.settings import Limits, Settings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.folder import locked
from stream_kde.adapters.storage.receipts import Receipts
from stream_kde.adapters.storage.store import Row, Store, StoreError

log = logging.getLogger("stream_kde")

_SYNC_EVERY = 0.5


class _Progress(msgspec.Struct):
    client_id: str = ""
    topics: list[str] = []
    position: int = 0
    time: float = 0.0
    newest: str = ""
    """The name of the last file that was written."""
    receipts: Receipts = msgspec.field(default_factory=Receipts)


class RollingRecorder:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.messages = 0
        self._folder, self._state = folder, folder / "_state"
        self._settings = replace(settings, limits=Limits(payload_bytes=sys.maxsize))

    async def run(self, roll: float, duration: float | None = None) -> None:
        """Until cancelled, or for `duration` seconds from the first subscription."""
        with ExitStack() as stack:
            try:
                link = self._open(stack)
            except OSError as error:
                raise StoreError(f"cannot record into {self._folder}: {error}") from None
            # Threads cannot be cancelled, so every roll is waited for.
            ended = asyncio.Event()
            rolling = asyncio.create_task(self._keep_rolling(roll, ended))
            try:
                jobs = link.run(), self._keep_syncing(), self._last(link, duration)
                await first_to_end(*jobs, asyncio.shield(rolling))
            finally:
                self._inbox.put_mark(time.time(), gap=False)
                ended.set()
                await rolling

    def _open(self, stack: ExitStack) -> Link:
        broker = self._settings.broker
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(locked(self._state))
        self._store = stack.enter_context(closing(Store(self._state, create=True)))
        self._store.upgrade()
        progress = self._progress()
        self._show(progress.newest)
        if not (progress.client_id and progress.client_id.startswith(broker.client_id or "")):
            progress.client_id = broker.passing_id()
        progress.topics = sorted({*progress.topics, *broker.topics})
        self._commit(progress)
        with ExitStack() as reading:
            files = journal.open_files(self._state, reading)
            end, alive = journal.end_of(files, progress.position, progress.time)
        self._journal = stack.enter_context(closing(journal.Journal(self._state, end)))
        self._inbox = Inbox(self._journal, end)
        if end:
            self._inbox.put_mark(alive, gap=True)
        dropped = sorted(set(progress.topics).difference(broker.topics))
        return Link(self._settings, self._inbox, client_id=progress.client_id, old_topics=dropped)

    async def _last(self, link: Link, duration: float | None) -> None:
        await link.subscribed.wait()
        await (asyncio.Event().wait() if duration is None else asyncio.sleep(duration))

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY)
            while self._inbox.pop():  # a roll reads them from the journal
                pass
            with suppress(OSError):
                await asyncio.to_thread(self._journal.sync)

    async def _keep_rolling(self, roll: float, ended: asyncio.Event) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                async with asyncio.timeout(roll):
                    await ended.wait()
            last, position = ended.is_set(), self._inbox.position
            try:
                self._journal.start_file(position)
                await asyncio.to_thread(self._roll, position)
                self._journal.trim(position)
            except (OSError, StoreError) as error:
                log.error("Cannot write the next file, so its messages wait: %s", error)

    def _roll(self, end: int) -> None:
        progress = self._progress()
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
            for message, qos in self._read(progress, end):
                file.write(log_line(message, qos))
                messages += message.topic != GAP_TOPIC
            file.flush()
            os.fsync(file.fileno())
        if unfinished.stat().st_size:
            progress.newest = name
            journal.sync_folder(self._folder)
        else:
            unfinished.unlink()
        self._commit(replace(progress, position=end))
        self.messages += messages
        self._show(progress.newest)

    def _read(self, progress: _Progress, end: int) -> Iterator[tuple[Message, int]]:
        for start, path in journal.files(self._state).items():
            if not progress.position <= start < end:
                continue
            with FileIO(path) as file:
                for record in journal.read(file):
                    progress.time = now = record.time
                    for each in progress.receipts.news(record):
                        message = Message(each.topic, each.payload or b"", now, each.retain)
                        yield message, min(each.packet, 1)
                    if record.gap:
                        yield Message(GAP_TOPIC, b"", now), 0

    def _show(self, name: str) -> None:
        """Rename the committed hidden log, and delete any other, which a crash left unfinished."""
        for path in self._folder.glob("_????????T??????Z-*.jsonl"):
            if path.name == f"_{name}":
                path.replace(self._folder / name)
                journal.sync_folder(self._folder)
            else:
                path.unlink()

    def _progress(self) -> _Progress:
        row = self._store.read("service", "Recorder")
        return msgspec.msgpack.decode(row.data, type=_Progress) if row else _Progress()

    def _commit(self, progress: _Progress) -> None:
        self._store.write([Row("service", "Recorder", 0, msgspec.msgpack.encode(progress))])
