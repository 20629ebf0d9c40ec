"""Reads a state folder back: the checkpoint, then the journal since."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from stream_kde.adapters.names import selects
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Flow
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.folder import Identity
from stream_kde.adapters.storage.journal import Record
from stream_kde.adapters.storage.receipts import Receipts
from stream_kde.adapters.storage.store import Store, StoreError
from stream_kde.state import StateError

log = logging.getLogger("stream_kde")


class Checkpoint(msgspec.Struct):
    """The row that completes a checkpoint. Every series is saved at its position or a later one."""

    time: float = 0.0
    pipeline: bytes = b""
    stored: list[str] = []
    unreported: list[str] = []
    receipts: Receipts = msgspec.field(default_factory=Receipts)
    relayed: Flow = msgspec.field(default_factory=Flow)
    """The relay's running totals. They are kept while it is turned off."""


class Counts(msgspec.Struct):
    """The counts of skipped readings, saved along with each batch of series.

    In recovery a series skips the records from before it was saved, so these cannot be recounted.
    """

    skipped: dict[str, int] = {}
    notes: dict[str, int] = {}


class Recovery:
    """An applier at the checkpoint, and the records that bring it up to date. It writes nothing.

    A service gives its `settings`. Otherwise, those that the folder was last run with apply.
    """

    def __init__(self, store: Store, stack: ExitStack, settings: Settings | None = None) -> None:
        self._folder, self._serving = store.path.parent, settings is not None
        self._files = journal.open_files(self._folder, stack)
        identity, _ = store.load(Identity)
        self.applier = applier = Applier(settings or identity.read_settings(), store)
        checkpoint, applier.position = store.load(Checkpoint)
        self.unreported, self.relayed = checkpoint.unreported, checkpoint.relayed
        self._counts, self._counted_at = store.load(Counts)
        self.resets, positions = store.resets(), store.positions()
        if lost := set(checkpoint.stored) - positions.keys():
            raise StoreError(f"{store.path} is damaged: it has lost {min(lost)!r}")
        if min(self._files, default=0) > applier.position:
            raise StoreError(
                f"{store.path} is damaged or older than the journal beside it. "
                "Restore a backup of the whole folder, or move it aside."
            )
        self._restore(checkpoint, store)
        end, self.last_alive = journal.end_of(self._files, applier.position, applier.time)
        # If the journal's tail was lost, do not reuse positions that a saved series has passed.
        self.end = max([end, *(position for position, _ in positions.values())])
        self._place_series(positions | dict.fromkeys(self.resets, (self.end, False)))
        if not identity.name:  # a folder of version 1: publish its reports again in today's form
            self.unreported += positions

    def records(self) -> Iterator[Record]:
        """The records since the checkpoint. Apply each one before asking for the next."""
        applier, damaged = self.applier, list[int]()
        # Each file should reach the next one's first position. Only a service checks the last file:
        # under `show`, a running service may have saved series past the files that were opened.
        ends = [*self._files, self.end if self._serving else 0][1:]
        for (start, file), end in zip(self._files.items(), ends, strict=True):
            empty = True
            with file:
                for record in journal.read(file, damaged.append) if start < self.end else ():
                    empty = False
                    self._restore_counts()
                    if applier.position <= record.position < self.end:
                        yield record
            if damaged:
                log.warning("Skipped %d torn or damaged bytes in %s.", damaged.pop(), file.name)
            elif applier.position < end and not empty:
                raise StoreError(
                    f"{journal.path_at(self._folder, applier.position)} is missing. Restore "
                    "it, or make an empty file of that name to go on without its messages."
                )
            if applier.position < end:
                yield Record(end - 1, applier.time, gap=True)
        applier.skip_to(self.end)
        self._restore_counts()

    def _restore(self, checkpoint: Checkpoint, store: Store) -> None:
        applier = self.applier
        applier.time, applier.receipts = checkpoint.time, checkpoint.receipts
        if checkpoint.pipeline:
            applier.pipeline.import_state(checkpoint.pipeline)
        if relay := applier.relay:
            relay.total = checkpoint.relayed
            for topic in store.positions("relay"):
                if (row := store.read("relay", topic)) and row.data:
                    relay.import_topic(row.data)

    def _restore_counts(self) -> None:
        if self.applier.position >= self._counted_at >= 0:
            self.applier.pipeline.tally.skipped |= Counter(self._counts.skipped)
            self.applier.pipeline.tally.notes |= Counter(self._counts.notes)
            self._counted_at = -1

    def _place_series(self, positions: dict[str, tuple[int, bool]]) -> None:
        """A series that was saved or reset since the checkpoint skips the journal up to then."""
        applier = self.applier
        for name, (position, kept) in positions.items():
            if position >= applier.position:
                (applier.pipeline.expect if kept else applier.forget)(name)
                applier.pause(name, position)
            if position > applier.position:
                self.unreported.append(name)


def recovered(store: Store) -> Applier:
    """All that a folder holds, under the settings that it was last run with."""
    with ExitStack() as stack:
        recovery = Recovery(store, stack)
        for record in recovery.records():
            recovery.applier.apply(record)
    return recovery.applier


@contextmanager
def _saved_applier(folder: str | Path) -> Iterator[Applier]:
    with closing(Store(Path(folder))) as store:
        store.freeze()
        yield (applier := recovered(store))
        applier.pipeline.tally.troubles.raise_if_failed()


@contextmanager
def saved_pipeline(folder: str | Path) -> Iterator[Pipeline]:
    """What a state folder holds now, even while a service is running on it."""
    with _saved_applier(folder) as applier:
        yield applier.pipeline


def saved_reports(
    folder: Path, patterns: Sequence[str], *, estimates: bool = False, now: float | None = None
) -> Iterator[Report]:
    """Reports on the series that match, marked if they are overdue by `now`.

    Unless `estimates` is set, reports come without their large `estimate`.
    """
    with _saved_applier(folder) as applier:
        for name in applier.pipeline.series:
            if selects(patterns, name):
                try:
                    report = applier.snapshot(name, now).report()
                except StateError as error:
                    raise StoreError(f"{folder}: {error}") from None
                applier.pipeline.release(name)
                yield report if estimates else msgspec.structs.replace(report)
