"""Background work on a state folder. A write that fails loses nothing, and is tried again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from stream_kde.adapters.runtime.tasks import within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.forwarder import Forwarder
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.store import Row, StoreError

log = logging.getLogger("stream_kde")

_SYNC_EVERY, _TIDY_EVERY, _RETRY = 0.5, 1.0, 10.0
_LAST_CHECKPOINT = 30.0  # seconds allowed at exit


class Saver:
    """Syncing and checkpointing are separate tasks, so that a checkpoint never delays a sync."""

    def __init__(
        self,
        checkpointer: Checkpointer,
        dispatcher: Dispatcher,
        checkpoint: Callable[[Checkpointer], Awaitable[None]],
        forwarder: Forwarder | None,
    ) -> None:
        self.failure: str | None = None
        """Why state cannot be saved, while that is so."""
        self._checkpointer, self._dispatcher = checkpointer, dispatcher
        self._forwarder = forwarder
        checkpointer.before_saving = self._save_pressing
        self._checkpoint = partial(checkpoint, checkpointer)

    async def keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY)
            await self.guarded(asyncio.to_thread(self._checkpointer.journal.sync))
            await self.guarded(self._write(self._dispatcher.unsaved()))

    async def keep_tidy(self) -> None:
        settings = self._checkpointer.settings.service
        period = min(settings.checkpoint, settings.idle, _TIDY_EVERY)
        while True:
            await asyncio.sleep(_RETRY if self.failure else period)
            if await self.guarded(self._tidy()):
                self.failure = None

    async def make_room(self, work: float) -> None:
        """Note the CPU seconds spent on records, and wait until few enough series are in memory."""
        self._checkpointer.work += work
        while self._checkpointer.crowded and not await self.guarded(self._checkpointer.evict()):  # noqa: ASYNC110
            await asyncio.sleep(_RETRY)

    async def finish(self, *, checkpoint: bool) -> None:
        await self.guarded(self._write(self._dispatcher.unsaved(everyone=True)))
        if checkpoint:
            await self.guarded(within(_LAST_CHECKPOINT, self._checkpoint))

    async def _tidy(self) -> None:
        await self._checkpointer.evict()
        if self._checkpointer.checkpoint_due():
            await self._checkpoint()

    async def _save_pressing(self) -> None:
        await self._write(self._dispatcher.pressing())
        if self._forwarder:
            await self._forwarder.secure()

    async def _write(self, rows: list[Row]) -> None:
        if rows:
            await self._checkpointer.write(rows)
            self._dispatcher.mark_saved(rows)

    async def guarded(self, writing: Awaitable[None]) -> bool:
        """Await a write, and return whether it worked. If not, the journal still has its data."""
        try:
            await writing
        except (OSError, StoreError) as error:
            if not self.failure:
                log.error("Cannot save state, and will try again: %s", error)
            self.failure = str(error)
            return False
        return True
