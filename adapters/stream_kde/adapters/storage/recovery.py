"""Reads a state folder back: the checkpoint, then the journal since."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path

import msgspec

from stream_kde.adapters.names import selects
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.registry import Disk
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Flow
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.folder_identity import Identity, saved_identity
from stream_kde.adapters.storage.journal import Record
from stream_kde.adapters.storage.receipts import Receipts
from stream_kde.adapters.storage.store import Row, Store, StoreError
from stream_kde.state import StateError

log = logging.getLogger("stream_kde")

_VERIFIED_BYTES, _VERIFIED_SERIES = 64 << 20, 5_000  # well under a second's reading


class Checkpoint(msgspec.Struct):
    """The row that completes a checkpoint. Every series is saved at its position or a later one."""

    time: float
    pipeline: bytes
    stored: list[str]
    unreported: list[str]
    receipts: Receipts = msgspec.field(default_factory=Receipts)
    relayed: Flow = msgspec.field(default_factory=Flow)


class Counts(msgspec.Struct):
    """The counts of skipped readings, saved along with each batch of series.

    A saved series ignores the journal's earlier records, so replay would not count its skips again.
    """

    skipped: dict[str, int]
    notes: dict[str, int]


def service_row(record: Identity | Checkpoint | Counts, position: int = 0) -> Row:
    return Row("service", type(record).__name__, position, msgspec.msgpack.encode(record))


class Recovery:
    """An applier at the checkpoint, and the records that bring it up to date. It writes nothing."""

    def __init__(self, folder: Path, store: Store, settings: Settings | None = None) -> None:
        self._folder, self._store = folder, store
        self._stack = ExitStack()
        self._files = journal.open_files(folder, self._stack)
        try:
            self.identity = saved_identity(store)
            self._serving = settings is not None
            settings = settings or (self.identity.read_settings() if self.identity else Settings())
            self.applier = Applier(settings, self._recall)
            self.applier.pipeline.disk = Disk(self._recall, self._sums)
            self.unreported: list[str] = []
            self.relayed = Flow()
            """The relay's running totals. They are kept while it is turned off."""
            self.resets = store.resets()
            self._positions = store.positions()
            self._counts = store.read("service", Counts.__name__)
            self._restore_checkpoint()
            self.end, self.last_alive = self._find_end()
            self._place_series()
        except BaseException:
            self.close()
            raise

    def verify(self) -> None:
        """Raise StoreError if a checksum is wrong. A large folder is only partly checked."""
        size = 0
        for name in islice(self._positions.keys() - self.resets, _VERIFIED_SERIES):
            rows = self._store.read("series", name), self._store.read("sums", name)
            size += sum(len(row.data) for row in rows if row)
            if size > _VERIFIED_BYTES:
                break

    def records(self) -> Iterator[Record]:
        """The records since the checkpoint. Apply each one before asking for the next."""
        applier, damaged = self.applier, list[int]()
        with self._stack:
            for (start, file), following in zip(self._files.items(), self._ends(), strict=True):
                empty = True
                for record in journal.read(file, damaged.append) if start < self.end else ():
                    empty = False
                    self._restore_counts()
                    if record.position < self.end:
                        yield record
                if damaged:
                    log.warning(
                        "Stepped over %d torn or damaged bytes in %s.", damaged.pop(), file.name
                    )
                elif applier.position < following and not empty:
                    raise StoreError(
                        f"{journal.path_at(self._folder, applier.position)} is missing. Restore "
                        "it, or make an empty file of that name to go on without its messages."
                    )
                if applier.position < following:
                    yield Record(following - 1, applier.time, gap=True)
        applier.skip_to(self.end)
        self._restore_counts()

    def close(self) -> None:
        self._stack.close()

    def _ends(self) -> list[int]:
        """The position at which each file should end.

        The last is not checked beside a running service, whose database may be ahead of it.
        """
        return [*self._files, self.end * self._serving][1:]

    def _restore_counts(self) -> None:
        if self._counts and self.applier.position >= self._counts.position:
            counts = msgspec.msgpack.decode(self._counts.data, type=Counts)
            self.applier.pipeline.tally.skipped |= Counter(counts.skipped)
            self.applier.pipeline.tally.notes |= Counter(counts.notes)
            self._counts = None

    def _recall(self, series: str) -> bytes | None:
        row = self._store.read("series", series)
        return (row.data or None) if row else None

    def _sums(self, series: str) -> bytes:
        if not (row := self._store.read("sums", series)):
            raise StoreError(f"{self._store.path} is damaged: it has lost the sums of {series!r}")
        return row.data

    def _restore_checkpoint(self) -> None:
        if row := self._store.read("service", Checkpoint.__name__):
            checkpoint = msgspec.msgpack.decode(row.data, type=Checkpoint)
            self.applier.pipeline.import_state(checkpoint.pipeline)
            self.applier.position, self.applier.time = row.position, checkpoint.time
            self.unreported, self.applier.receipts = checkpoint.unreported, checkpoint.receipts
            self.relayed = checkpoint.relayed
            if lost := set(checkpoint.stored) - self._positions.keys():
                raise StoreError(f"{self._store.path} is damaged: it has lost {min(lost)!r}")
        if relay := self.applier.relay:
            relay.total = self.relayed
            for topic in self._store.positions("relay"):
                if row := self._store.read("relay", topic):
                    relay.import_topic(row.data)
        if min(self._files, default=0) > self.applier.position:
            raise StoreError(
                f"{self._store.path} is damaged or older than the journal beside it. "
                "Restore a backup of the whole folder, or move it aside."
            )

    def _find_end(self) -> tuple[int, float]:
        end, alive = journal.end_of(self._files, self.applier.position, self.applier.time)
        # If the journal's tail was lost, do not reuse positions that a saved series has passed.
        return max([end, *(at for at, _ in self._positions.values())]), alive

    def _place_series(self) -> None:
        """Take account of the series that were saved or reset after the checkpoint."""
        applier = self.applier
        if self.identity and not self.identity.name:
            self.unreported += self._positions  # version 1: its retained reports are outdated
        positions = self._positions | dict.fromkeys(self.resets, (self.end, False))
        for name, (position, kept) in positions.items():
            if position >= applier.position:
                # The row is newer than what the checkpoint says of this series.
                if not kept:
                    applier.forget(name)
                else:
                    applier.pipeline.expect_newer(name)
                    if position > applier.position:
                        self.unreported.append(name)
                applier.pause(name, position)


@contextmanager
def saved_applier(folder: str | Path) -> Iterator[Applier]:
    """What a state folder holds now, even while a service is running on it."""
    with closing(Store(Path(folder))) as store:
        store.freeze()
        with closing(Recovery(Path(folder), store)) as recovery:
            for record in recovery.records():
                recovery.applier.apply(record)
        yield recovery.applier
        recovery.applier.pipeline.tally.troubles.raise_if_failed()


@contextmanager
def saved_pipeline(folder: str | Path) -> Iterator[Pipeline]:
    with saved_applier(folder) as applier:
        yield applier.pipeline


def saved_reports(
    folder: Path, patterns: Sequence[str], *, estimates: bool = False, now: float | None = None
) -> Iterator[Report]:
    """Reports on the series that match, marked if they are overdue by `now`.

    Unless `estimates` is set, reports come without their large `estimate`.
    """
    with saved_applier(folder) as applier:
        for name in applier.pipeline.series:
            if selects(patterns, name):
                try:
                    report = applier.snapshot(name, now).report()
                except StateError as error:
                    raise StoreError(f"{folder}: {error}") from None
                applier.pipeline.release(name)
                yield report if estimates else msgspec.structs.replace(report)
