"""Applies journal records to the pipeline and the relay, and tracks what is not saved yet."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from stream_kde.adapters.names import source_name
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.registry import Disk
from stream_kde.adapters.pipeline.report import Snapshot
from stream_kde.adapters.readings import Delivery, Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.journal import Record
from stream_kde.adapters.storage.receipts import Receipts
from stream_kde.adapters.storage.store import Kind, Store, StoreError

if TYPE_CHECKING:
    from stream_kde.adapters.relay.decisions import Relay


class Applier:
    """Records go through `apply`, whether they have just arrived or are being recovered."""

    def __init__(self, settings: Settings, store: Store | None = None) -> None:
        durable, self._store = store is not None, store
        self.pipeline = Pipeline(settings, recall=self._recalled, history=durable, archived=durable)
        self.pipeline.disk = Disk(self._read, lambda series: self._read(series, "sums"))
        self.relay: Relay | None = None
        if settings.relay.to:
            from stream_kde.adapters.relay import decisions

            self.relay = decisions.Relay(settings)
        self.on_relayed: Callable[[int, list[Delivery]], None] = lambda position, messages: None
        """Takes the messages that a record has made the relay send."""
        self.position = 0
        """The position (the serial number in the journal) of the next record to apply."""
        self.time = 0.0
        """The time of the last record applied."""
        self.receipts = Receipts()
        self.failures = self.pipeline.tally.troubles.failures
        self.unsaved: set[str] = set()
        self.used: dict[str, float] = {}
        """When each series in memory was last needed, on the monotonic clock."""
        self._resume: defaultdict[int, list[str]] = defaultdict(list)

    def pause(self, series: str, position: int) -> None:
        """Have a series skip the records before `position`, which its saved state includes."""
        if position > self.position:
            self.pipeline.paused.add(series)
            self._resume[position].append(series)

    def apply(self, record: Record) -> None:
        self.skip_to(record.position)
        pipeline, received = self.pipeline, record.time
        relay, news = self.relay, self.receipts.news(record)
        if relay:
            relay.advance(received)
        for reason, number in record.left_out.items():
            self._leave_out(reason, "", number)
        if repeats := len(record.messages) - len(news):
            self._leave_out("duplicate", "", repeats)
        for delivery in news:
            if delivery.payload is None:
                self._leave_out("too_large", delivery.topic)
                continue
            try:
                pipeline.take(Message(delivery.topic, delivery.payload, received, delivery.retain))
                if relay:
                    relay.take(delivery, pipeline.decoder, received)
            except Exception as error:
                pipeline.count("failed", source_name(delivery.topic), error=error)
                if relay:  # pass it on unthinned, so that a bug here loses no message
                    relay.going.append(delivery)
        for reading in record.readings:
            pipeline.add(reading)
        if record.gap:
            pipeline.gap(received)
            if relay:
                relay.interrupt(received)
        if relay and relay.going:
            going, relay.going = relay.going, []
            self.on_relayed(record.position, going)
        self.time = received
        self.skip_to(record.position + 1)

    def skip_to(self, position: int) -> None:
        """Move on to a position, and resume the series that were paused until then."""
        if self._resume:
            for passed in range(self.position + 1, position + 1):
                self.pipeline.resume(self._resume.pop(passed, []))
        self.position = position

    def snapshot(self, series: str, now: float | None = None) -> Snapshot:
        """The pipeline's snapshot of a series, with the relay's counts added."""
        snapshot = self.pipeline.snapshot(series, now)
        return replace(snapshot, relay=self.relay.relayed(series)) if self.relay else snapshot

    def news(self) -> set[str]:
        """The series that changed since the last call."""
        changed = set(self.pipeline.changed)
        self.pipeline.changed.clear()
        self.unsaved |= changed
        self.used.update(dict.fromkeys(changed, time.monotonic()))
        return changed

    def forget(self, series: str) -> None:
        self.pipeline.forget(series)
        if self.relay:
            self.relay.forget(series)
        self.unsaved.discard(series)
        self.used.pop(series, None)
        self.failures.pop(series, None)

    def _leave_out(self, reason: str, topic: str, number: int = 1) -> None:
        self.pipeline.messages += number
        self.pipeline.count(reason, topic, number)

    def _recalled(self, series: str) -> bytes:
        # Loading a series can change it: a gap that passed while it was on disk is applied.
        self.unsaved.add(series)
        self.used[series] = time.monotonic()
        return self._read(series)

    def _read(self, series: str, kind: Kind = "series") -> bytes:
        if not (row := self._store and self._store.read(kind, series)):
            raise StoreError(f"the state folder is damaged: it has lost the {kind} of {series!r}")
        return row.data
