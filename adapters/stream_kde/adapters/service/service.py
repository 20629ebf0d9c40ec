"""The service, which joins its parts and runs them as tasks.

A source (the broker, or an async iterable) puts messages in the inbox, which journals them. The
applier passes them through the pipeline, and the reporter then reports on the series that changed.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import aiomqtt
from msgspec.structs import asdict, replace

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import Turn, cancel, first_to_end, within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.echoes import Echoes
from stream_kde.adapters.service.forwarder import Forwarder
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.iterable_source import Source, feed
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.service.listener import Listener, Outgoing, Vitals
from stream_kde.adapters.service.outbox import settle
from stream_kde.adapters.service.publication import Publication, unchanged_for
from stream_kde.adapters.service.reporter import Reporter
from stream_kde.adapters.service.saver import Saver
from stream_kde.adapters.service.vacancies import Vacancies
from stream_kde.adapters.service.warmup import warm_up
from stream_kde.adapters.settings import Settings, SettingsError
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.folder import state_folder
from stream_kde.adapters.storage.journal import Record
from stream_kde.adapters.storage.relay_queue import open_queue

if TYPE_CHECKING:
    from stream_kde.adapters.relay.decisions import Relay

log = logging.getLogger("stream_kde")

_EVERY = 10.0  # least seconds between a series' reports, unless that is set
# Seconds for which records collect, since a batch costs less than its parts. A relay waits less.
_GATHER = 0.02
_LAST_WORDS = 5.0  # seconds allowed at exit for the last reports, and again to send them


class Service:
    """Follows the broker in `settings`, or `source` if one is given.

    It keeps state on disk if `durable`, and publishes reports and its status if `publish`.
    Reports come as time passes if `rationed`, and otherwise only from `report_all` and at the end.
    """

    applier: Applier
    pipeline: Pipeline
    inbox: Inbox
    reporter: Reporter
    _vacancies: Vacancies

    def __init__(
        self,
        settings: Settings,
        source: Source | None = None,
        *,
        listeners: Sequence[Listener] = (),
        durable: bool = True,
        publish: bool = True,
        rationed: bool = True,
    ) -> None:
        if source is None and not settings.broker.topics:
            raise SettingsError("give a topic filter to subscribe to, such as 'sensors/#'")
        self.settings = settings
        self.dispatcher = Dispatcher(listeners, self.send)
        self.checkpointer: Checkpointer | None = None
        self.saver: Saver | None = None
        self.link: Link | None = None
        self.forwarder: Forwarder | None = None
        self.folder: Path | None = None
        self.url: str | None = None
        self.ready = asyncio.Event()
        self.finishing = False
        self._source, self._every = source, settings.service.every or _EVERY
        self._durable = durable and not settings.service.trial
        self._publish, self._rationed = publish, rationed
        self._publication = Publication(everything=settings.service.every is not None)
        self._echoes = Echoes(lambda: self.pipeline.series)
        # A relay passes commands and the like on, although they hold no readings.
        ignored = settings.asks_to_ignore if settings.relay.to else self._holds_no_readings
        self._ignored = lru_cache(50_000)(ignored)
        self._dimensions = {1}
        self._opened, self._applied = asyncio.Event(), asyncio.Event()
        self._stopped = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self.link is None or self.link.answering

    @property
    def relay(self) -> "Relay | None":
        return self.applier.relay

    def vitals(self) -> Vitals:
        link, checkpointer, reporter = self.link, self.checkpointer, self.reporter
        checks = {
            "starting": not self.ready.is_set(),
            "not connected to the broker": not self.connected,
            "the journal cannot be written": self.inbox.failure,
            "state cannot be saved": self.saver and self.saver.failure,
            "a failure left readings uncounted": self.applier.failures,
            "a report cannot be made": reporter.failing,
            "there is no room for a sensor": self.pipeline.tally.troubles.refused,
        }
        figures = {
            "healthy": not any(checks.values()),
            "messages_total": self.pipeline.messages,
            "series": self.pipeline.size,
            "series_in_memory": len(self.pipeline.resident),
            "series_unreported": len(reporter.unreported),
            "reports_total": reporter.reports,
            "report_delay_seconds": reporter.delay,
            "listener_failures_total": self.dispatcher.failures,
            "inbox_bytes": self.inbox.size,
            "connections_total": link.connections if link else 0,
            "unpublished_total": link.outbox.dropped if link else 0,
            "checkpoints_total": checkpointer.checkpoints if checkpointer else 0,
            "journal_bytes": checkpointer.journal.size if checkpointer else 0,
        }
        if self.relay:
            totals = asdict(self.relay.total)
            figures |= {f"relay_{name}_total": count for name, count in totals.items()}
        if far := self.forwarder:
            checks["the relay is not connected to the far broker"] = not far.connected
            checks["the relay's queue cannot be written"] = far.failure
            figures["relay_connected"] = far.connected
            figures["relay_waiting"] = far.queue.waiting
            figures["relay_dropped_total"] = far.dropped
        return Vitals([problem for problem, found in checks.items() if found], figures)

    async def listening(self) -> None:
        """Wait until messages sent to the broker will reach this service."""
        await self._opened.wait()
        if self.link:
            await self.link.subscribed.wait()

    async def catch_up(self) -> None:
        """Wait until all that has arrived so far has been through the pipeline."""
        position = self.inbox.position
        while self.applier.position < position:
            self._applied.clear()
            await self._applied.wait()

    async def report(self, series: str) -> Report:
        await self.ready.wait()
        return await asyncio.to_thread(self.applier.snapshot(series).report)

    async def report_all(self, *, last: bool = False) -> None:
        """Report on each series with news, of all that has arrived so far."""
        await self.ready.wait()
        await self.catch_up()
        if last:
            self.pipeline.finish()
            self._take_news()
        await self.reporter.flush()

    def send(self, message: Outgoing) -> None:
        """Publish a message, if there is a broker."""
        if self.link:
            aiomqtt.Topic(message.topic)  # raises in the listener, rather than in a later batch
            self.link.outbox.put(message)
            self._echoes.note_sent(message.topic)
        else:
            settle(message)

    def stop(self) -> None:
        """Ask `run` to finish and return. Calling it again does not interrupt the shutdown."""
        self._stopped.set()

    async def run(self) -> None:
        """Run until stopped or cancelled, or until `source` ends. Each way, finish tidily."""
        async with AsyncExitStack() as stack:
            await self._open(stack)
            if (address := self.settings.service.http) is not None:
                from stream_kde.adapters.service.http import serving

                self.url = await stack.enter_async_context(
                    serving(self.dispatcher.listeners, address, self.settings.service.token_file)
                )
            self._opened.set()
            taking = asyncio.create_task(self._take())
            working = asyncio.create_task(self._work())
            report = self.reporter.run if self._rationed else self._stopped.wait
            reporting = asyncio.create_task(self._after_ready(report))
            chores = [asyncio.create_task(chore) for chore in self._chores()]
            # Unlike the chores, the forwarder goes on during shutdown, to empty its queue.
            forwarding = [asyncio.create_task(self.forwarder.run())] if self.forwarder else []
            tasks = taking, working, reporting, *chores, *forwarding
            stack.push_async_callback(cancel, *tasks)
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if done == {taking} and not self.link:
                    await first_to_end(self.catch_up(), asyncio.shield(working))
                    await cancel(reporting)
                    await self.reporter.flush()
                    self.pipeline.tally.troubles.raise_if_failed()
                for task in done:
                    task.result()
            finally:
                self.finishing = True
                await cancel(reporting, *chores)
                await self._finish(taking, sound=self.ready.is_set() and not working.done())

    async def _open(self, stack: AsyncExitStack) -> None:
        settings = self.settings
        if self._durable:
            opening = asyncio.ensure_future(
                asyncio.to_thread(lambda: Checkpointer(state_folder(settings), settings))
            )
            try:
                await asyncio.shield(opening)
            finally:
                # Even if cancelled, wait: the thread is about to hold the folder's lock.
                self.checkpointer = checkpointer = await opening
                stack.push_async_callback(asyncio.to_thread, checkpointer.close)
            log.info("Keeping state in %s.", checkpointer.folder)
            named = replace(settings.service, name=checkpointer.identity.name)
            self.settings = settings = replace(settings, service=named)
            self.folder, self.applier = checkpointer.folder, checkpointer.applier
            self.inbox = Inbox(checkpointer.journal, checkpointer.recovery.end, self._unwanted)
            self.dispatcher.load(checkpointer.store)
            if checkpointer.recovery.end:
                self.inbox.put_mark(checkpointer.recovery.last_alive, gap=True)
        else:
            self.applier = await asyncio.to_thread(Applier, settings, None)
            self.inbox = Inbox(unwanted=self._unwanted)
        self.pipeline = self.applier.pipeline
        self.reporter = Reporter(self.applier, self._every, self._deliver, self._room, self._busy)
        self._vacancies = Vacancies(self.pipeline, settings.service.idle)
        if self._source is None:
            self.link = Link(
                settings,
                self.inbox,
                self._on_connect,
                announce=self._publish and not settings.service.trial,
                relaying=bool(self.relay),
                client_id=self.checkpointer.identity.client_id if self.checkpointer else None,
                old_topics=self.checkpointer.old_topics if self.checkpointer else None,
            )
        if (far := settings.relay.to) and not settings.service.trial:
            most, replayed = settings.relay.max_waiting_bytes, self.checkpointer
            queue = open_queue(self.folder, most, replayed.recovery.end if replayed else 0)
            self.forwarder = Forwarder(settings, far, stack.enter_context(queue), self.link)
            self.applier.on_relayed = self.forwarder.queue.add
        if self.checkpointer:
            self.saver = Saver(self.checkpointer, self.dispatcher, self._checkpoint, self.forwarder)
        for listener in self.dispatcher.listeners:
            listener.on_start(self)

    def _chores(self) -> Iterator[Coroutine[None, None, object]]:
        yield self._stopped.wait()
        yield self._after_ready(self._tick)
        yield self._after_ready(self._keep_resetting)
        if self.saver:
            yield self.saver.keep_syncing()
            yield self._after_ready(self.saver.keep_tidy)

    async def _take(self) -> None:
        if self.link:
            await self.link.run()
        elif self._source is not None:
            await feed(self._source, self.inbox)

    async def _work(self) -> None:
        await warm_up(self.settings)
        if self.relay:
            await asyncio.to_thread(self.relay.load_rule)
        if self.checkpointer:
            recovery = self.checkpointer.recovery
            await self._apply(recovery.records())
            self.reporter.note(set(recovery.unreported).intersection(self.pipeline.series))
            self._announce_resets(recovery.resets)
        self.ready.set()
        while True:
            await self._apply(iter(self.inbox.pop, None))
            await self.inbox.filled.wait()
            await asyncio.sleep(_GATHER / 4 if self.forwarder else _GATHER)

    async def _apply(self, records: Iterator[Record]) -> None:
        turn, began = Turn(), time.thread_time()
        for record in records:
            for reading in record.readings:
                if type(reading.value) is tuple and len(reading.value) not in self._dimensions:
                    self._take_news()
                    self._dimensions.add(len(reading.value))
                    await warm_up(self.settings, len(reading.value))
            self.applier.apply(record)
            if turn.over:
                await self._pause(began)
                await turn.give_way()
                began = time.thread_time()
        await self._pause(began)

    async def _pause(self, began: float) -> None:
        self._take_news()
        if self.saver:
            await self.saver.make_room(time.thread_time() - began)

    def _on_connect(self) -> None:
        self._publication.begin_again()
        self.dispatcher.tell(lambda listener: listener.on_connect())

    def _unwanted(self, delivery: Delivery) -> str | None:
        """The reason to count a message without journalling it, if there is one."""
        topic = delivery.topic
        if self._echoes.is_echo(topic, delivery.payload or b"") or (
            self.forwarder and self.forwarder.is_own(topic)
        ):
            return "own_output"
        return "ignored" if self._ignored(topic[: self.settings.limits.name_length]) else None

    def _holds_no_readings(self, topic: str) -> bool:
        return bool(self.settings.for_topic(topic).ignore)

    def _take_news(self) -> None:
        """Pass on what the applied records changed. Called before any other task gets to run."""
        if withdrawn := self.pipeline.withdrawn:
            self._forget(sorted(withdrawn.difference(self.pipeline.resident)))
            withdrawn.clear()
        self.reporter.note(self.applier.news())
        self.reporter.hasten(self.pipeline.alarmed)
        self.pipeline.alarmed.clear()
        if self.forwarder:
            self.forwarder.flush()
        if self.relay and self.link and self.ready.is_set() and not self.finishing:
            self.inbox.mark_at(self.relay.next_due)
        self._applied.set()

    async def _checkpoint(self, checkpointer: Checkpointer) -> None:
        checkpointer.journal.start_file(self.inbox.position)
        if not checkpointer.overworked:  # an overdue checkpoint must not wait for a backlog
            await self.catch_up()
        await checkpointer.checkpoint(self.reporter.unreported | self._publication.held)

    def _busy(self) -> bool:
        """Whether messages are waiting longer than batching explains."""
        return self.inbox.size > 0 and time.time() > self.applier.time + 5 * _GATHER

    async def _after_ready(self, job: Callable[[], Awaitable[object]]) -> None:
        await self.ready.wait()
        await job()

    def _deliver(self, report: Report) -> float:
        """Returns the least time until the series' next report."""
        link, now = self.link if self._publish else None, time.time()
        # The report goes first, since a listener may announce an entity that reads its topic.
        if link and self._publication.admits(report, now):
            link.outbox.put(Outgoing(report.topic, report.to_json(), retain=True))
        self.dispatcher.tell(lambda listener: listener.on_report(report, now))
        followed = any(each.follows(report.series) for each in self.dispatcher.listeners)
        if followed or self.settings.service.every:
            return self._every
        return max(self._every, unchanged_for(report))

    async def _room(self) -> None:
        if self.link and self._publish:
            await self.link.outbox.wait_for_room()

    async def _keep_resetting(self) -> None:
        while True:
            await asyncio.sleep(min(self.settings.service.idle, 1))
            if self.saver and self.checkpointer:
                async with self.checkpointer.saving:
                    await self.saver.guarded(self._reset(self.checkpointer))
            else:
                await self._reset(None)

    async def _reset(self, checkpointer: Checkpointer | None) -> None:
        """Reset stale series to make room, and any that `stream-kde reset` has named."""
        names = await self._vacancies.find(self.applier.time)
        names += checkpointer.store.resets() if checkpointer else []
        self._forget(names)
        if checkpointer and names:
            await checkpointer.write_resets(names)

    def _forget(self, names: list[str]) -> None:
        for name in names:
            self.applier.forget(name)
        self._announce_resets(names)

    def _announce_resets(self, names: list[str]) -> None:
        if names:
            log.info("Reset %r%s.", names[0], f" and {len(names) - 1:,} more" * (len(names) > 1))
        for name in names:
            self.reporter.forget(name)
            self._publication.forget(name)
            # Listeners go first, so that an entity is withdrawn before its topic is cleared.
            self.dispatcher.tell(partial(lambda name, listener: listener.on_reset(name), name))
            if self._publish:
                self.send(Outgoing(report_topic(name), b"", retain=True))

    async def _tick(self) -> None:
        listening_since = math.inf
        while True:
            await asyncio.sleep(1)
            if link := self.link:
                # Time in which the broker was not answering does not count as a sensor's silence.
                now = link.heard if link.answering else time.time()
                listening_since = min(listening_since, now) if link.answering else math.inf
                applied_until = self.applier.time if self.inbox.size else now
                self.pipeline.advance(applied_until, listening_since)
                self._take_news()
            self.dispatcher.tell(lambda listener: listener.on_tick(time.time()))
            self.reporter.note(self._publication.overdue(time.time()))

    async def _finish(self, taking: asyncio.Task[None], *, sound: bool) -> None:
        """Shut down. Last reports and a checkpoint are made only if the pipeline is `sound`."""
        link = self.link
        self.inbox.mark_at(math.inf)
        if link:
            link.stop_taking()
        if link and link.subscribed.is_set():
            # A gap makes the relay release what it has withheld.
            self.inbox.put_mark(time.time(), gap=bool(self.relay))
            if sound and self._publish:
                self._publication.everything = True
                self.reporter.note(set(self._publication.held))
                await within(_LAST_WORDS, self.catch_up, self.reporter.flush)
            self.dispatcher.tell(lambda listener: listener.on_stop())
            await within(_LAST_WORDS, link.say_goodbye)
        await cancel(taking)
        if self.forwarder and sound:
            await within(_LAST_WORDS, self.catch_up, self.forwarder.drain)
        if self.saver:
            await self.saver.finish(checkpoint=sound)
