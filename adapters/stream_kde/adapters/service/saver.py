"""Decides when a state folder is written. A write that fails loses nothing, and is tried again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from stream_kde.adapters.runtime.tasks import until, within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.reporter import Reporter
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.relay_queue import RelayQueue
from stream_kde.adapters.storage.store import StoreError

log = logging.getLogger("stream_kde")

# A checkpoint is due when the journal reaches this many bytes, or has taken this many seconds of
# CPU to apply. That bounds the time to recover from a crash.
_MOST_JOURNAL, _MOST_WORK = 32 << 20, 3.0
_SYNC_EVERY, _TIDY_EVERY, _RETRY, _LAST_CHECKPOINT = 0.5, 1.0, 10.0, 30.0  # seconds


class Saver:
    """Syncing and checkpointing are separate tasks, so that a checkpoint never delays a sync."""

    def __init__(
        self,
        checkpointer: Checkpointer,
        inbox: Inbox,
        dispatcher: Dispatcher,
        reporter: Reporter,
        queue: RelayQueue | None,
    ) -> None:
        self.checkpointer, self.checkpoints = checkpointer, 0
        self.failure: Exception | None = None
        """Why state cannot be saved, while that is so."""
        self._applier, self._inbox = checkpointer.applier, inbox
        self._dispatcher, self._reporter, self._queue = dispatcher, reporter, queue
        self._work = 0.0  # CPU seconds spent applying records since the last checkpoint
        self._last_time, self._last_position = time.monotonic(), -1
        self._saving = asyncio.Lock()
        checkpointer.before_writing = self._before_writing
        if queue:
            checkpointer.sync_first.append(queue.sync)

    async def keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY)
            await self._guarded(asyncio.to_thread(self.checkpointer.journal.sync))

    async def keep_tidy(self, reset: Callable[[list[str]], None]) -> None:
        """Save listeners, carry out what `stream-kde reset` asks, evict, and write checkpoints."""
        settings = self._applier.pipeline.settings.service
        period = min(settings.checkpoint, settings.idle, _TIDY_EVERY)
        while True:
            await asyncio.sleep(_RETRY if self.failure else period)
            if await self._guarded(self._tidy(reset, settings.checkpoint)):
                self.failure = None

    async def make_room(self, work: float) -> None:
        """Note the CPU seconds spent on records, and wait until few enough series are in memory."""
        self._work += work
        while self.checkpointer.crowded and not await self._guarded(self._evict()):  # noqa: ASYNC110
            await asyncio.sleep(_RETRY)

    async def finish(self, *, checkpoint: bool) -> None:
        self.checkpointer.pending += self._dispatcher.rows(lambda _: True)
        await self._guarded(self.checkpointer.write())
        if checkpoint:
            await self._guarded(within(_LAST_CHECKPOINT, self._checkpoint()))

    async def _tidy(self, reset: Callable[[list[str]], None], longest_wait: float) -> None:
        self.checkpointer.pending += self._dispatcher.rows(self._dispatcher.is_due)
        await self.checkpointer.write()  # which also deletes the requests that were carried out
        reset(self.checkpointer.store.resets())
        await self._evict()
        is_due = (
            self.checkpointer.journal.size > _MOST_JOURNAL
            or self._work > _MOST_WORK
            or time.monotonic() > self._last_time + longest_wait
        )
        if is_due and self._applier.position > self._last_position and not self._applier.failures:
            await self._checkpoint()

    async def _evict(self) -> None:
        async with self._saving:
            await self.checkpointer.evict()

    async def _checkpoint(self) -> None:
        applier, reporter, end = self._applier, self._reporter, self._inbox.position
        self.checkpointer.journal.start_file(end)
        # Wait until the older journal files are applied, so that the checkpoint can delete them.
        # Under a long backlog, stop waiting once a crash would repeat too much work.
        await until(lambda: applier.position >= end or self._work > _MOST_WORK)
        async with self._saving:
            position, work = applier.position, self._work
            if await self.checkpointer.checkpoint(lambda: reporter.unreported | {*reporter.held}):
                self.checkpoints, self._work = self.checkpoints + 1, self._work - work
                self._last_time, self._last_position = time.monotonic(), position

    def _before_writing(self) -> None:
        """Save unsent events and relayed messages before any series is saved.

        Recovery skips the records that a saved series includes, so it would not produce them again.
        """
        self.checkpointer.pending += self._dispatcher.rows(lambda listener: listener.pressing)
        if self._queue:
            self._queue.flush()

    async def _guarded(self, writing: Awaitable[None]) -> bool:
        """Await a write, and return whether it worked. If not, the journal still has its data."""
        try:
            await writing
        except (OSError, StoreError) as error:
            if not self.failure:
                log.error("Cannot save state, and will try again: %s", error)
            self.failure = error
            return False
        return True
