"""Owns a state folder: locks it, writes checkpoints, and moves idle series out of memory.

Rows are made on the event loop and written in that order by a thread. They stay `pending` until a
write succeeds, so one that fails loses nothing.
"""

import asyncio
import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path

from stream_kde.adapters.names import topic_of
from stream_kde.adapters.runtime.tasks import Turn
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.folder import Identity, locked
from stream_kde.adapters.storage.recovery import Checkpoint, Counts, Recovery
from stream_kde.adapters.storage.set_aside import set_aside_unfit
from stream_kde.adapters.storage.store import Row, Store, StoreError, row_of
from stream_kde.history.spans import Span

_MOST_WHOLE = 250  # series with their large sums in memory; a checkpoint may have to write them all
_TRANSACTION_BYTES, _TRANSACTION_ROWS = 8 << 20, 2_000
_VERIFIED_BYTES, _VERIFIED_SERIES = 64 << 20, 5_000  # checked at a start, in under a second


class Checkpointer:
    """Opening one blocks while the database is checked, and raises StoreError if it is damaged.

    Run one of `checkpoint` and `evict` at a time.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self._settings = folder, settings.service
        self.pending: list[Row] = []
        self.before_writing: Callable[[], None] = lambda: None
        """Adds to `pending` what must be saved no later than a series, such as unsent events."""
        self.sync_first: list[Callable[[], None]] = []
        """Calls that sync other files before each write, so a power cut cannot leave them older."""
        self._writing = asyncio.Lock()
        self._relay_rows: dict[str, Row] = {}
        with ExitStack() as stack:
            try:
                self._open(stack, settings)
            except OSError as error:
                raise StoreError(f"cannot keep state in {folder}: {error}") from None
            self.close = stack.pop_all().close

    @property
    def crowded(self) -> bool:
        pipeline, most = self.applier.pipeline, self._settings.resident
        return len(pipeline.resident) > most or len(pipeline.whole) > _MOST_WHOLE

    def note_reset(self, series: str) -> None:
        self.pending.append(Row("series", series, self.applier.position, b""))

    async def checkpoint(self, unreported: Callable[[], Iterable[str]]) -> bool:
        """Save what has changed, and delete the journal that this makes needless.

        The journal is kept, and False returned, if a series has failed and so cannot be saved.
        """
        applier, pipeline = self.applier, self.applier.pipeline
        # The relay's topics must all be saved as of one moment. Other tasks run while most of
        # them are exported, so those that changed meanwhile are exported again, without a pause.
        turn = Turn()
        for _ in self._export_relay():
            await turn.give_way()
        list(self._export_relay())
        position, relay_rows = applier.position, list(self._relay_rows.values())
        state = pipeline.export_state(), pipeline.series, list(unreported()), applier.receipts
        last = row_of(Checkpoint(applier.time, *state, self.recovery.relayed), position)
        await self._save(applier.unsaved)
        if applier.failures:
            return False
        self.pending += [*relay_rows, last]
        self._relay_rows.clear()
        await self.write()
        await asyncio.wrap_future(self._thread.submit(self._writer.drop_empty, position))
        self.journal.trim(position)
        return True

    async def evict(self) -> None:
        """Move out the series that are idle and, if memory is crowded, some others."""
        applier, pipeline = self.applier, self.applier.pipeline
        since = time.monotonic() - self._settings.idle
        leaving = {name for name, last in applier.used.items() if last < since}
        leaving |= _surplus(pipeline.whole, leaving, _MOST_WHOLE)
        leaving |= _surplus(pipeline.resident, leaving, self._settings.resident)
        await self._save(leaving)
        for name in leaving - applier.unsaved - pipeline.changed:
            pipeline.release(name)
            applier.used.pop(name, None)

    async def write(self) -> None:
        """Write what is pending, in one transaction."""
        async with self._writing:
            if self.pending:
                self.before_writing()
                pipeline, position = self.applier.pipeline, self.applier.position
                rows, written = self.pending.copy(), len(self.pending)
                if position >= self.recovery.end:  # during recovery, the saved counts are newer
                    rows.append(row_of(Counts(pipeline.skipped, pipeline.notes), position))
                await asyncio.wrap_future(self._thread.submit(self._commit, rows))
                del self.pending[:written]

    def _open(self, stack: ExitStack, settings: Settings) -> None:
        folder = self.folder
        stack.enter_context(locked(folder))
        # The database is created before any journal, so a journal alone means that it was lost.
        self.store = stack.enter_context(closing(Store(folder, create=not journal.files(folder))))
        identity, _ = self.store.load(Identity)
        set_aside_unfit(self.store, identity, settings)
        self.recovery = recovery = Recovery(self.store, stack, settings)
        self.applier, self.identity = recovery.applier, identity.under(settings)
        self._verify()
        self.store.upgrade()
        self._writer = stack.enter_context(closing(Store(folder)))
        self.journal = stack.enter_context(closing(journal.Journal(folder, recovery.end)))
        self._thread = stack.enter_context(ThreadPoolExecutor(1, "stream_kde store"))
        resets = [Row("series", name, recovery.end, b"") for name in recovery.resets]
        self._commit([row_of(self.identity), *resets])

    def _verify(self) -> None:
        """Reading a row tests its checksum. A large folder is only partly checked."""
        size = 0
        for name in islice(self.applier.pipeline.series, _VERIFIED_SERIES):
            rows = self.store.read("series", name), self.store.read("sums", name)
            if (size := size + sum(len(row.data) for row in rows if row)) > _VERIFIED_BYTES:
                break

    def _commit(self, rows: list[Row]) -> None:
        for sync in self.journal.sync, *self.sync_first:
            sync()
        self._writer.write(rows)
        if not all(row.data for row in rows):
            with suppress(StoreError):  # shrinking needs free disk space, and can wait
                self._writer.shrink()

    def _export_relay(self) -> Iterator[None]:
        """Make a row for each changed topic of the relay. Yields after each, to allow a pause."""
        if relay := self.applier.relay:
            for topic in list(relay.unsaved):
                relay.unsaved.discard(topic)
                self._relay_rows[topic] = Row("relay", topic, 0, relay.export_topic(topic))
                yield

    async def _save(self, names: Iterable[str]) -> None:
        await self.write()
        size, turn = 0, Turn()
        for name in sorted(names):  # a transaction then touches few pages of the indexes
            rows = self._export(name)
            self.pending += rows
            size += sum(len(row.data) for row in rows)
            if size >= _TRANSACTION_BYTES or len(self.pending) >= _TRANSACTION_ROWS:
                await self.write()
                size = 0
            await turn.give_way()
        await self.write()

    def _export(self, name: str) -> list[Row]:
        """A series' rows, if it has changed.

        One that has raised an error stays unsaved, so that the next start replays its readings.
        """
        applier, pipeline = self.applier, self.applier.pipeline
        if name not in applier.unsaved or applier.failures.keys() & {name, topic_of(name)}:
            return []
        closed: tuple[Span, ...] = ()
        try:
            if name in pipeline.whole and (recorder := pipeline.estimator(name).recorder):
                closed, recorder.spans = recorder.spans[:-1], recorder.spans[-1:]
            rest, sums = pipeline.export_parts(name)
        except Exception as error:
            pipeline.count("failed", name, error=error)
            return []
        applier.unsaved.discard(name)
        row = Row("series", name, applier.position, rest, closed)
        return [row, Row("sums", name, 0, sums)] if sums else [row]


def _surplus(held: Collection[str], leaving: set[str], most: int) -> set[str]:
    """Which further series to evict, if over `most` are held.

    They are chosen at random. With sensors that report in turn, the least recently used series
    would be the worst choice, since it is the next one needed.
    """
    if len(held) <= most:
        return set()
    staying = [name for name in held if name not in leaving]
    return set(random.sample(staying, max(len(staying) - most * 4 // 5, 0)))
