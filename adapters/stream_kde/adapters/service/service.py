"""The service: a source fills the inbox, the ledger empties it, and the reporter follows."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline import Pipeline
from stream_kde.adapters.report import Report
from stream_kde.adapters.service.audience import Audience
from stream_kde.adapters.service.configured import configured_listeners
from stream_kde.adapters.service.feed import Source, feed
from stream_kde.adapters.service.folder import state_folder
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.journal import Record
from stream_kde.adapters.service.keeper import Keeper
from stream_kde.adapters.service.ledger import Ledger
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.reporter import Reporter
from stream_kde.adapters.service.store import StoreError
from stream_kde.adapters.service.tasks import Turn, cancel, first_to_end
from stream_kde.adapters.service.warmup import warm_up
from stream_kde.adapters.settings import Settings, SettingsError

log = logging.getLogger("stream_kde")

_GATHER = 0.02  # seconds for which records collect, since a batch costs less than its parts
_SYNC_EVERY = 0.5
_RETRY = 10.0
_LAST_REPORTS, _LAST_CHECKPOINT = 5.0, 30.0  # seconds allowed for each at exit


class Service:
    """Follows the broker in `settings`, or `source` if one is given.

    It keeps state on disk if `durable`, and publishes reports and its status if `publish`.
    """

    ledger: Ledger
    inbox: Inbox
    reporter: Reporter

    def __init__(
        self,
        settings: Settings,
        source: Source | None = None,
        *,
        listeners: Sequence[Listener] = (),
        durable: bool = True,
        publish: bool = True,
    ) -> None:
        if source is None and not settings.broker.topics:
            raise SettingsError("give a topic filter to subscribe to, such as 'sensors/#'")
        self.settings = settings
        self.audience = Audience([*configured_listeners(settings), *listeners], self.send)
        self.keeper: Keeper | None = None
        self.link: Link | None = None
        self.url: str | None = None
        """Where it answers HTTP, if it does."""
        self.store_failure: str | None = None
        self._opened = asyncio.Event()
        self.ready = asyncio.Event()
        """Set once the estimator is compiled and the journal has been recovered."""
        self.finishing = False
        self._source = source
        self._durable = durable and not settings.service.trial
        self._publish = publish
        self._dimensions = {1}
        self._applied = asyncio.Event()

    @property
    def pipeline(self) -> Pipeline:
        return self.ledger.pipeline

    async def listening(self) -> None:
        """Wait until messages sent to the broker will reach this service."""
        await self._opened.wait()
        if self.link:
            await self.link.subscribed.wait()

    async def report(self, series: str) -> Report:
        """A fresh report, outside the ration. KeyError if there is no such series."""
        await self.ready.wait()
        return await asyncio.to_thread(self.pipeline.snapshot(series).report)

    def send(self, message: Outgoing) -> None:
        """Publish a message, if there is a broker."""
        if self.link:
            self.link.outbox.put(message)

    async def run(self) -> None:
        """Run until cancelled, or until `source` ends. Either way, finish tidily."""
        async with AsyncExitStack() as stack:
            await self._open(stack)
            if self.settings.service.http is not None:
                from stream_kde.adapters.service.http import serving

                self.url = await stack.enter_async_context(
                    serving(self, self.settings.service.http)
                )
            self._opened.set()
            taking = asyncio.create_task(self._take())
            working = asyncio.create_task(self._work())
            reporting = asyncio.create_task(self._after_ready(self.reporter.run))
            keeping = asyncio.create_task(self._after_ready(self._keep))
            ticking = asyncio.create_task(self._tick())
            tasks = taking, working, reporting, keeping, ticking
            stack.push_async_callback(cancel, *tasks)
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if done == {taking} and not self.link:
                    await first_to_end(self._catch_up(), asyncio.shield(working))
                    await cancel(reporting)
                    await self.reporter.flush()
                for task in done:
                    task.result()
            finally:
                self.finishing = True
                await cancel(reporting, keeping, ticking)
                await self._finish(taking, sound=self.ready.is_set() and not working.done())

    async def _open(self, stack: AsyncExitStack) -> None:
        settings = self.settings
        if self._durable:
            opening = asyncio.ensure_future(
                asyncio.to_thread(Keeper, state_folder(settings), settings)
            )
            try:
                await asyncio.shield(opening)
            finally:
                # Even if cancelled, wait: the thread is about to hold the folder's lock.
                self.keeper = keeper = await opening
                stack.push_async_callback(asyncio.to_thread, keeper.close)
            log.info("Keeping state in %s.", keeper.folder)
            self.ledger, self.inbox = keeper.ledger, Inbox(keeper.journal, keeper.recovery.end)
            self.audience.load(keeper.store)
            if keeper.recovery.end:
                self.inbox.put_mark(keeper.recovery.last_alive, gap=True)
        else:
            self.ledger, self.inbox = await asyncio.to_thread(Ledger, settings, None), Inbox()
        self.reporter = Reporter(self.pipeline, settings.service.every, self._deliver, self._busy)
        if self._source is None:
            self.link = Link(
                settings,
                self.inbox,
                partial(self.audience.tell, lambda listener: listener.on_connect()),
                announce=self._publish and not settings.service.trial,
                client_id=self.keeper.client_id if self.keeper else None,
                old_topics=self.keeper.old_topics if self.keeper else None,
            )
        for listener in self.audience.listeners:
            listener.on_start(self)

    async def _take(self) -> None:
        if self.link:
            await self.link.run()
        elif self._source is not None:
            await feed(self._source, self.inbox)

    async def _work(self) -> None:
        await warm_up(self.settings)
        if self.keeper:
            recovery = self.keeper.recovery
            await self._apply(recovery.records())
            self.reporter.note(set(recovery.unreported).intersection(self.pipeline.series))
            self._announce_resets(recovery.resets)
        self.ready.set()
        while True:
            await self._apply(iter(self.inbox.pop, None))
            await self.inbox.filled.wait()
            await asyncio.sleep(_GATHER)

    async def _apply(self, records: Iterator[Record]) -> None:
        turn = Turn()
        for record in records:
            for reading in record.readings:
                if type(reading.value) is tuple and len(reading.value) not in self._dimensions:
                    self._take_news()
                    self._dimensions.add(len(reading.value))
                    await warm_up(self.settings, len(reading.value))
            self.ledger.apply(record)
            if turn.over:
                self._take_news()
                await turn.give_way()
        self._take_news()

    def _take_news(self) -> None:
        """Called before each pause in applying records, so that other tasks see whole records."""
        self.reporter.note(self.ledger.news())
        self._applied.set()

    def _busy(self) -> bool:
        return self.inbox.size > 0 and time.time() > self.ledger.time + 5 * _GATHER

    async def _catch_up(self) -> None:
        position = self.inbox.position
        while self.ledger.position < position:
            self._applied.clear()
            await self._applied.wait()

    async def _after_ready(self, job: Callable[[], Awaitable[None]]) -> None:
        await self.ready.wait()
        await job()

    async def _deliver(self, report: Report) -> None:
        self.audience.tell(lambda listener: listener.on_report(report, time.time()))
        if self.link and self._publish:
            self.link.outbox.put(Outgoing(report.topic, report.to_json(), retain=True))
            await self.link.outbox.wait_for_room()

    def _announce_resets(self, names: list[str]) -> None:
        for name in names:
            log.info("Reset %r.", name)
            self.reporter.forget(name)
            if self._publish:
                self.send(Outgoing(report_topic(name), b"", retain=True))
            self.audience.tell(partial(lambda name, listener: listener.on_reset(name), name))

    async def _tick(self) -> None:
        """The short chores, which a long checkpoint must not hold up."""
        while True:
            for _ in range(round(1 / _SYNC_EVERY)):
                await asyncio.sleep(_SYNC_EVERY)
                if self.keeper:
                    await self._guarded(asyncio.to_thread(self.keeper.journal.sync))
            if self.ready.is_set():
                self.audience.tell(lambda listener: listener.on_tick(time.time()))
            await self._guarded(self._save_listeners())

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(_RETRY if self.store_failure else min(self._chore_period(), 1))
            if self.keeper and await self._guarded(self._tidy(self.keeper)):
                self.store_failure = None

    def _chore_period(self) -> float:
        return min(self.settings.service.checkpoint, self.settings.service.idle)

    async def _tidy(self, keeper: Keeper) -> None:
        self._announce_resets(await keeper.reset_requested())
        await keeper.evict_idle()
        if keeper.checkpoint_due():
            await self._checkpoint(keeper)

    async def _checkpoint(self, keeper: Keeper) -> None:
        keeper.journal.start_file(self.inbox.position)
        await self._catch_up()
        await keeper.checkpoint(self.reporter.unreported)

    async def _save_listeners(self, *, everyone: bool = False) -> None:
        if self.keeper and (rows := self.audience.unsaved(everyone=everyone)):
            await self.keeper.write(rows)
            self.audience.mark_saved(rows)

    async def _guarded(self, writing: Awaitable[None]) -> bool:
        """A failed write loses nothing, since the journal is trimmed only after a good one."""
        try:
            await writing
        except (OSError, StoreError) as error:
            if not self.store_failure:
                log.error("Cannot save state, and will try again: %s", error)
            self.store_failure = str(error)
            return False
        return True

    async def _finish(self, taking: asyncio.Task[None], *, sound: bool) -> None:
        link = self.link
        if link:
            link.stop_taking()
        if link and link.subscribed.is_set():
            self.inbox.put_mark(time.time(), gap=False)
            if sound and self._publish:
                await _within(_LAST_REPORTS, self._catch_up, self.reporter.flush)
            await _within(_LAST_REPORTS, link.say_goodbye)
        await cancel(taking)
        await self._guarded(self._save_listeners(everyone=True))
        if sound and self.keeper:
            await self._guarded(_within(_LAST_CHECKPOINT, partial(self._checkpoint, self.keeper)))


async def _within(seconds: float, *steps: Callable[[], Awaitable[None]]) -> None:
    """As much of the steps as there is time for."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for step in steps:
                await step()
