"""Takes records from the inbox through the applier, and passes on what they changed."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator

from stream_kde.adapters.runtime.tasks import Turn, within
from stream_kde.adapters.service.forwarder import Forwarder
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.reporter import Reporter
from stream_kde.adapters.service.saver import Saver
from stream_kde.adapters.service.warmup import warm_up
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.journal import Record

log = logging.getLogger("stream_kde")

# Seconds to wait for more records, since they are cheaper to apply in batches. A relay waits less.
_GATHER = 0.02


class Worker:
    def __init__(
        self,
        applier: Applier,
        inbox: Inbox,
        reporter: Reporter,
        saver: Saver | None,
        forwarder: Forwarder | None,
    ) -> None:
        self._applier, self._pipeline, self._inbox = applier, applier.pipeline, inbox
        self._reporter, self._saver, self._forwarder = reporter, saver, forwarder
        self._dimensions = {1}  # of the readings that numba has been warmed up for

    async def run(self, ready: asyncio.Event, *, is_live: bool) -> None:
        """Recover the journal, set `ready`, and then apply records as they come.

        `is_live` says that records carry the present time, so the relay's timers can follow it.
        """
        inbox, relay = self._inbox, self._applier.relay
        await warm_up(self._pipeline.settings)
        if self._saver:
            recovery = self._saver.checkpointer.recovery
            await self._apply(recovery.records())
            self._reporter.note(set(recovery.unreported).intersection(self._pipeline.series))
            _log_resets(recovery.resets)
            for name in recovery.resets:
                self._reporter.withdraw(name)
        ready.set()
        while True:
            await self._apply(iter(inbox.pop, None))
            due = relay.next_due if relay and is_live else math.inf
            await within(min(due - time.time(), 1), inbox.filled.wait())
            if inbox.size:
                await asyncio.sleep(_GATHER / 4 if relay else _GATHER)
            # The relay's timers go through the journal, so that a replay makes the same decisions.
            elif time.time() >= due and not inbox.put_mark(time.time(), gap=False):
                await asyncio.sleep(1)

    def take_news(self) -> None:
        """Tell the reporter and the forwarder what has changed in the pipeline.

        Call this before the next `await`, or a checkpoint could miss a series that has changed.
        """
        pipeline = self._pipeline
        if pipeline.withdrawn:
            self.reset(sorted(pipeline.withdrawn.difference(pipeline.resident)))
            pipeline.withdrawn.clear()
        self._reporter.note(self._applier.news())
        self._reporter.hasten(pipeline.alarmed)
        pipeline.alarmed.clear()
        if self._forwarder:
            self._forwarder.flush()

    def reset(self, names: list[str]) -> None:
        _log_resets(names)
        for name in names:
            self.forget(name)

    def forget(self, series: str) -> None:
        """Discard a series: from memory, from the state folder and from the broker."""
        self._applier.forget(series)
        self._reporter.withdraw(series)
        if self._saver:
            self._saver.checkpointer.note_reset(series)

    async def _apply(self, records: Iterator[Record]) -> None:
        turn, began = Turn(), time.thread_time()
        for record in records:
            for reading in record.readings:
                if type(reading.value) is tuple and len(reading.value) not in self._dimensions:
                    self.take_news()
                    self._dimensions.add(len(reading.value))
                    await warm_up(self._pipeline.settings, len(reading.value))
            self._applier.apply(record)
            if turn.over:
                await self._end_turn(began)
                await turn.give_way()
                began = time.thread_time()
        await self._end_turn(began)

    async def _end_turn(self, began: float) -> None:
        self.take_news()
        if self._saver:
            await self._saver.make_room(time.thread_time() - began)


def _log_resets(names: list[str]) -> None:
    if names:
        log.info("Reset %r%s.", names[0], f" and {len(names) - 1:,} more" * (len(names) > 1))
