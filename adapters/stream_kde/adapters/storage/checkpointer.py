"""Owns a state folder: locks it, writes checkpoints, and moves idle series out of memory."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stream_kde.adapters.runtime.tasks import Turn
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.folder import locked
from stream_kde.adapters.storage.folder_identity import next_identity
from stream_kde.adapters.storage.recovery import Checkpoint, Counts, Recovery, service_row
from stream_kde.adapters.storage.set_aside import set_aside_unfit
from stream_kde.adapters.storage.store import Row, Store, StoreError
from stream_kde.history.spans import Span

# A checkpoint is due when the journal reaches this many bytes, or has taken this many seconds of
# CPU to apply. That bounds the time to recover from a crash.
_MOST_JOURNAL, _MOST_WORK = 32 << 20, 3.0
_MOST_WHOLE = 250  # series with their sums in memory, all of which a checkpoint may have to write
_TRANSACTION_BYTES = 8 << 20
_TRANSACTION_ROWS = 2_000


class Checkpointer:
    """Opening one blocks while the database is checked, and raises StoreError if it is damaged."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.checkpoints = 0
        self.work = 0.0
        """CPU seconds spent applying records since the last checkpoint. The service adds to it."""
        self.settings = settings
        self._last_checkpoint = time.monotonic()
        self._checkpointed = -1
        # Exported, and kept here until a write succeeds.
        self._closed: dict[str, list[Span]] = {}
        self._relay_rows: dict[str, bytes] = {}
        self.saving = asyncio.Lock()
        """Held while series are written, so that no other task evicts or resets them meanwhile."""
        self.before_saving: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        """Saves what must reach the disk first, such as unsent events and the relay's queue."""
        with ExitStack() as stack:
            try:
                self._open(stack)
            except OSError as error:
                raise StoreError(f"cannot keep state in {folder}: {error}") from None
            self.close = stack.pop_all().close

    def _open(self, stack: ExitStack) -> None:
        folder, settings = self.folder, self.settings
        stack.enter_context(locked(folder))
        # The database is created before any journal, so a journal alone means that it was lost.
        self.store = stack.enter_context(closing(Store(folder, create=not journal.files(folder))))
        set_aside_unfit(folder, self.store, settings)
        self.recovery = stack.enter_context(closing(Recovery(folder, self.store, settings)))
        self.recovery.verify()
        self.applier = self.recovery.applier
        self.identity = next_identity(self.recovery.identity, settings)
        self.old_topics = sorted(set(self.identity.topics) - {*settings.broker.topics})
        resets = [Row("series", name, self.recovery.end, b"") for name in self.recovery.resets]
        self.store.upgrade()
        self._writer = stack.enter_context(closing(Store(folder)))
        self._writer.write([self._identity(), *resets])
        with suppress(StoreError):  # shrinking needs free disk space, and can wait
            self._writer.shrink()
        self.journal = stack.enter_context(closing(journal.Journal(folder, self.recovery.end)))
        self._thread = stack.enter_context(ThreadPoolExecutor(1, "stream_kde store"))

    def checkpoint_due(self) -> bool:
        long = self.journal.size > _MOST_JOURNAL or self.overworked
        age = time.monotonic() - self._last_checkpoint
        wanted = long or age > self.settings.service.checkpoint
        return wanted and self.applier.position > self._checkpointed and not self.applier.failures

    @property
    def overworked(self) -> bool:
        return self.work > _MOST_WORK

    @property
    def crowded(self) -> bool:
        pipeline = self.applier.pipeline
        return (
            len(pipeline.resident) > self.settings.service.resident
            or len(pipeline.whole) > _MOST_WHOLE
        )

    async def checkpoint(self, unreported: Iterable[str]) -> None:
        """Save what has changed, and delete the journal that this makes needless."""
        async with self.saving:
            applier, pipeline = self.applier, self.applier.pipeline
            position, work = applier.position, self.work
            receipts = replace(applier.receipts, kept=applier.receipts.kept.copy())
            relayed = replace(self.recovery.relayed)
            checkpoint = Checkpoint(
                applier.time, pipeline.export_state(), [], [*unreported], receipts, relayed
            )
            if relay := applier.relay:
                self._relay_rows |= {topic: relay.export_topic(topic) for topic in relay.unsaved}
                relay.unsaved.clear()
            await self._save(list(applier.unsaved))
            if applier.failures:
                return
            positions = await asyncio.wrap_future(self._thread.submit(self._writer.positions))
            stored = {name for name, (_, kept) in positions.items() if kept}
            if withdrawn := stored.difference(pipeline.series):  # by the pipeline, as misread
                await self.write_resets(list(withdrawn))
            checkpoint.stored = sorted(stored - withdrawn)
            rows = [Row("relay", topic, position, data) for topic, data in self._relay_rows.items()]
            await self.before_saving()
            await self.write([*rows, service_row(checkpoint, position), self._identity()])
            self._relay_rows = {}
            await asyncio.wrap_future(self._thread.submit(self._writer.drop_resets, position))
            self.journal.trim(position)
            self.checkpoints += 1
            self.work -= work
            self._last_checkpoint, self._checkpointed = time.monotonic(), position

    async def evict(self) -> None:
        """Move out the series that are idle and, if memory is crowded, some others."""
        async with self.saving:
            applier, settings = self.applier, self.settings.service
            used, since = applier.used, time.monotonic() - settings.idle
            leaving = {name for name, last in used.items() if last < since}
            leaving |= _surplus(applier.pipeline.whole, leaving, _MOST_WHOLE)
            leaving |= _surplus(applier.pipeline.resident, leaving, settings.resident)
            await self._save([name for name in leaving if name in applier.unsaved])
            for name in leaving:
                if name not in applier.unsaved and name not in applier.pipeline.changed:
                    applier.pipeline.release(name)
                    used.pop(name, None)

    async def write_resets(self, names: list[str]) -> None:
        for name in names:
            self._closed.pop(name, None)
        await self.write([Row("series", name, self.applier.position, b"") for name in names])
        await asyncio.wrap_future(self._thread.submit(self._writer.shrink))

    async def write(self, rows: list[Row]) -> None:
        """In one transaction, with the closed spans of the series among them."""
        saved = (row.name for row in rows if row.kind == "series")
        closed = {name: self._closed[name] for name in saved if name in self._closed}

        def write() -> None:
            # Sync first, or after a power cut a row could be ahead of the end of the journal.
            self.journal.sync()
            self._writer.write(rows, closed)

        await asyncio.wrap_future(self._thread.submit(write))
        for name in closed:
            self._closed.pop(name, None)

    async def _save(self, names: list[str]) -> None:
        applier = self.applier
        names.sort(reverse=True)  # a transaction then touches few pages of the indexes
        while names:
            rows: list[Row] = []
            size, turn = 0, Turn()
            try:
                while names and size < _TRANSACTION_BYTES and len(rows) < _TRANSACTION_ROWS:
                    for row in self._export(names.pop()):
                        rows.append(row)
                        size += len(row.data)
                    if turn.over:
                        await turn.give_way()
                counts = self._counts()
                await self.before_saving()
                await self.write(rows + counts)
            except BaseException:
                applier.unsaved.update(row.name for row in rows)
                raise

    def _export(self, name: str) -> list[Row]:
        """A series' rows. There are none if it has failed: it then stays unsaved, and in memory."""
        applier, pipeline = self.applier, self.applier.pipeline
        if name not in applier.unsaved or applier.has_failed(name):
            return []
        try:
            if name in pipeline.whole and (recorder := pipeline.estimator(name).recorder):
                self._closed.setdefault(name, []).extend(recorder.spans[:-1])
                recorder.spans = recorder.spans[-1:]
            rest, sums = pipeline.export_parts(name)
        except Exception as error:
            pipeline.count("failed", name, error=error)
            return []
        applier.unsaved.discard(name)
        rows = [Row("series", name, applier.position, rest)]
        return [*rows, Row("sums", name, 0, sums)] if sums else rows

    def _counts(self) -> list[Row]:
        pipeline, position = self.applier.pipeline, self.applier.position
        counts = service_row(Counts(pipeline.skipped, pipeline.notes), position)
        return [counts] if position >= self.recovery.end else []

    def _identity(self) -> Row:
        return service_row(replace(self.identity, topics=self.identity.filters + self.old_topics))


def _surplus(held: Collection[str], leaving: set[str], most: int) -> set[str]:
    """Which further series to evict, if over `most` are held.

    They are chosen at random. With sensors that report in turn, the least recently used series
    would be the worst choice, since it is the next one needed.
    """
    if len(held) <= most:
        return set()
    staying = [name for name in held if name not in leaving]
    return set(random.sample(staying, max(len(staying) - most * 4 // 5, 0)))
