"""The service, which joins its parts and runs them as tasks.

A source (the broker, or an async iterable) puts messages in the inbox, which journals them. The
worker passes them through the pipeline, and the reporter then reports on the series that changed.
With a state folder, the saver writes checkpoints. In a relay, the forwarder passes messages on.
"""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import count
from operator import methodcaller
from pathlib import Path
from zlib import crc32

from msgspec.structs import replace

from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.runtime.tasks import cancel, first_to_end, until, within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.forwarder import Forwarder
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.iterable_source import Source, feed
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.service.listener import Listener
from stream_kde.adapters.service.reporter import Reporter
from stream_kde.adapters.service.saver import Saver
from stream_kde.adapters.service.unwanted import unwanted
from stream_kde.adapters.service.vacancies import keep_making_room
from stream_kde.adapters.service.worker import Worker
from stream_kde.adapters.settings import Settings, SettingsError
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.folder import Identity, state_folder
from stream_kde.adapters.storage.relay_queue import RelayQueue

log = logging.getLogger("stream_kde")

_LAST_WORDS = 5.0  # seconds allowed at exit for the last reports, and again to send them
_HELD_EVERY = 10  # seconds between checks for reports that were held back and are now due


class Service:
    """Follows the broker in `settings`, or `source` if one is given.

    It keeps state on disk if `durable`, and publishes reports and its status if `publish`.
    Reports come as time passes if `timed`, and otherwise only from `report_all` and at the end.
    It is `ready` once the estimator is compiled and the journal has been recovered.
    """

    def __init__(
        self,
        settings: Settings,
        source: Source | None = None,
        listeners: Sequence[Listener] = (),
        durable: bool = True,
        publish: bool = True,
        timed: bool = True,
    ) -> None:
        if source is None and not settings.broker.topics:
            raise SettingsError("give a topic filter to subscribe to, such as 'sensors/#'")
        self.settings, self.dispatcher = settings, Dispatcher(listeners)
        self.saver: Saver | None = None
        self.link: Link | None = None
        self.forwarder: Forwarder | None = None
        self.folder: Path | None = None
        self.url: str | None = None
        """Where it answers HTTP, if it does."""
        self.ready, self.finishing = asyncio.Event(), False
        self._source, self._publish, self._timed = source, publish, timed
        self._durable = durable and not settings.service.trial
        self._opened, self._stopped = asyncio.Event(), asyncio.Event()

    @property
    def connected(self) -> bool:
        """Whether the subscription stands and the broker answers. True if there is no broker."""
        return self.link is None or self.link.answering

    @property
    def problems(self) -> list[str]:
        saver, far = self.saver, self.forwarder
        checks = {
            "starting": not self.ready.is_set(),
            "not connected to the broker": not self.connected,
            "the journal cannot be written": self.inbox.failure,
            "state cannot be saved": saver and saver.failure,
            "a failure left readings uncounted": self.applier.failures,
            "a report cannot be made": self.reporter.failing,
            "there is no room for a sensor": self.pipeline.tally.troubles.refused,
            "the relay is not connected to the far broker": far and not far.connected,
            "the relay's queue cannot be written": far and far.failure,
        }
        return [problem for problem, found in checks.items() if found]

    async def listening(self) -> None:
        """Wait until messages sent to the broker will reach this service."""
        await self._opened.wait()
        if self.link:
            await self.link.subscribed.wait()

    async def report(self, series: str) -> Report:
        """A report made now, whenever the last one was. KeyError if there is no such series."""
        await self.ready.wait()
        return await asyncio.to_thread(self.applier.snapshot(series).report)

    async def report_all(self, *, last: bool = False) -> None:
        """Process all that has arrived, and report on what changed. `last` ends the recording."""
        await self._catch_up()
        if last:
            self.pipeline.finish()
            self._worker.take_news()
        await self.reporter.flush()

    def stop(self) -> None:
        """Ask `run` to finish and return. Calling it again does not interrupt the shutdown."""
        self._stopped.set()

    async def run(self) -> None:
        """Run until stopped or cancelled, or until `source` ends. Each way, finish tidily."""
        async with AsyncExitStack() as stack:
            await self._open(stack)
            link, saver, start = self.link, self.saver, asyncio.create_task
            taking = start(self._take())
            working = start(self._worker.run(self.ready, is_live=bool(link)))
            chores = start(first_to_end(self._chores(), self._stopped.wait()))
            # The syncing and the forwarder go on during shutdown, as the worker does.
            lasting = [start(saver.keep_syncing())] if saver else []
            lasting += [start(self.forwarder.run())] if self.forwarder else []
            tasks = taking, working, chores, *lasting
            stack.push_async_callback(cancel, *tasks)
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if done == {taking} and not link:
                    await first_to_end(self._catch_up(), asyncio.shield(working))
                    await cancel(chores)
                    await self.reporter.flush()
                    self.pipeline.tally.troubles.raise_if_failed()
                for task in done:
                    task.result()
            finally:
                self.finishing = True
                await cancel(chores)
                await self._finish(taking, sound=self.ready.is_set() and not working.done())

    async def _open(self, stack: AsyncExitStack) -> None:
        checkpointer = await self._open_state(stack)
        settings, dispatcher, queue = self.settings, self.dispatcher, None
        self.pipeline, self.relay = self.applier.pipeline, self.applier.relay
        if self._source is None:
            kept = checkpointer.identity if checkpointer else Identity()
            announce, relaying = self._publish and not settings.service.trial, bool(self.relay)
            self.link = Link(settings, self.inbox, kept.client_id, kept.topics, announce, relaying)
            self.link.on_connect, dispatcher.outbox = self._on_connect, self.link.outbox
        outbox = dispatcher.outbox if self._publish else None
        self.reporter = reporter = Reporter(self.applier, dispatcher, outbox)
        if (far := settings.relay.to) and not settings.service.trial:
            replay_end = checkpointer.recovery.end if checkpointer else 0
            rules = crc32(repr((settings.override, settings.topic)).encode())
            queue = RelayQueue(self.folder, settings.relay.max_waiting_bytes, replay_end, rules)
            stack.callback(queue.close)
            self.forwarder = Forwarder(settings, far, queue, self.link)
            self.applier.on_relayed = queue.add
        self.inbox.unwanted = unwanted(self.pipeline, dispatcher.topics, self.forwarder)
        if checkpointer:
            self.saver = Saver(checkpointer, self.inbox, dispatcher, reporter, queue)
        self._worker = Worker(self.applier, self.inbox, reporter, self.saver, self.forwarder)
        for listener in dispatcher.listeners:
            listener.on_start(self)
        if settings.service.http is not None:
            from stream_kde.adapters.service.http import serving

            self.url = await stack.enter_async_context(serving(dispatcher.listeners, settings))
        self._opened.set()

    async def _open_state(self, stack: AsyncExitStack) -> Checkpointer | None:
        settings = self.settings
        if not self._durable:
            self.applier = await asyncio.to_thread(Applier, settings)
            self.inbox = Inbox()
            return None
        opening = asyncio.ensure_future(
            asyncio.to_thread(lambda: Checkpointer(state_folder(settings), settings))
        )
        try:
            await asyncio.shield(opening)
        finally:
            # Even if cancelled, wait: the thread is about to hold the folder's lock.
            checkpointer = await opening
            stack.push_async_callback(asyncio.to_thread, checkpointer.close)
        log.info("Keeping state in %s.", checkpointer.folder)
        named, recovery = checkpointer.identity.name, checkpointer.recovery
        self.settings = replace(settings, service=replace(settings.service, name=named))
        self.folder, self.applier = checkpointer.folder, checkpointer.applier
        self.inbox = Inbox(checkpointer.journal, recovery.end)
        self.dispatcher.load(checkpointer.store)
        if recovery.end:
            self.inbox.put_mark(recovery.last_alive, gap=True)
        return checkpointer

    async def _take(self) -> None:
        if self.link:
            await self.link.run()
        elif self._source is not None:
            await feed(self._source, self.inbox)

    async def _catch_up(self) -> None:
        """Wait until all that has arrived so far has been through the pipeline."""
        await self.ready.wait()
        position = self.inbox.position
        await until(lambda: self.applier.position >= position, every=0.002)

    async def _chores(self) -> None:
        await self.ready.wait()
        chores = [self._tick(), keep_making_room(self.applier, self._worker.forget)]
        if self._timed:
            chores.append(self.reporter.run())
        if self.saver:
            chores.append(self.saver.keep_tidy(self._worker.reset))
        await first_to_end(*chores)

    def _on_connect(self) -> None:
        self.reporter.published.clear()  # the broker may have lost what it retained
        self.dispatcher.tell(methodcaller("on_connect"))

    async def _tick(self) -> None:
        """Each second: look for silent sensors, call the listeners, and queue delayed reports."""
        listening_since, reporter = math.inf, self.reporter
        for ticks in count():
            await asyncio.sleep(1)
            if link := self.link:
                # Time in which the broker was not answering does not count as a sensor's silence.
                now = link.session.heard if link.answering else time.time()
                listening_since = min(listening_since, now) if link.answering else math.inf
                applied_until = self.applier.time if self.inbox.size else now
                self.pipeline.advance(applied_until, listening_since)
                self._worker.take_news()
            now = time.time()
            self.dispatcher.tell(methodcaller("on_tick", now))
            if ticks % _HELD_EVERY == 0:
                reporter.note({series for series, due in reporter.held.items() if due <= now})

    async def _finish(self, taking: asyncio.Task[None], *, sound: bool) -> None:
        """Shut down. If the worker failed or was not ready (not `sound`), skip the checkpoint."""
        link, far = self.link, self.forwarder
        if link:
            link.taking = False
        if link and link.subscribed.is_set():
            # A gap makes the relay release what it has withheld.
            self.inbox.put_mark(time.time(), gap=bool(self.relay))
            if sound and self._publish:
                self.reporter.published.clear()
                self.reporter.note(set(self.reporter.held))
                await within(_LAST_WORDS, self.report_all())
            self.dispatcher.tell(methodcaller("on_stop"))
            await within(_LAST_WORDS, link.say_goodbye())
        await cancel(taking)
        if far and sound:
            await within(_LAST_WORDS, self._catch_up())
            await within(_LAST_WORDS, until(lambda: not (far.connected and far.queue.waiting)))
        if self.saver:
            await self.saver.finish(checkpoint=sound)
