"""Reports for an async application, from MQTT or from any async iterable of readings."""

import asyncio
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from stream_kde.adapters.files.playback import Playback
from stream_kde.adapters.listeners.configured import configured_listeners
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.iterable_source import Source
from stream_kde.adapters.service.listener import Host, Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.overrides import with_overrides
from stream_kde.changes.events import Event

__all__ = [
    "Event",
    "Listener",
    "Message",
    "Outgoing",
    "Reading",
    "Report",
    "Reports",
    "Settings",
    "watch",
]

_MOST_REPORTS, _MOST_EVENTS = 100, 100_000  # unread
_EVERY_WHEN_PACED = 10.0  # seconds of the wall's clock


@asynccontextmanager
async def watch(
    source: str | Source | None = None,
    topics: str | Sequence[str] = (),
    *,
    every: float | None = None,
    state: str | os.PathLike[str] | None = None,
    publish: bool = False,
    events: bool = False,
    settings: Settings | None = None,
    listeners: Sequence[Listener] = (),
) -> AsyncIterator["Reports"]:
    """Follow a broker's topics, or an async iterable of `Reading` or `Message`.

    `source` is the broker's URL or the iterable; without it, the broker is that of `settings`.
    Each series is reported on at most once in `every` seconds. Nothing is written to disk
    without `state`, and no report is sent to the broker without `publish`. With a broker, the
    block is entered once the subscription stands. `events` turns alerts on: see `with_events`.

    A recording from `files.playback` is reported on by its own clock, and waits for the reader.
    """
    url, items = (source, None) if isinstance(source, str) else (None, source)
    given = {
        "broker.url": url,
        "broker.topics": (topics,) if isinstance(topics, str) else tuple(topics),
        "service.every": every,
        "service.state": state and os.fspath(state),
    }
    settings = with_overrides(settings or Settings(), given)
    mailbox = _Mailbox()
    durable = bool(settings.service.state)
    listeners = [*configured_listeners(settings), *listeners, mailbox]
    # After the listeners are chosen, since to ask for events here is not to publish them.
    settings = with_overrides(settings, {"events.enabled": events or None})
    if recorded := isinstance(items, Playback):
        items = _by_recorded_time(items, lambda: service, mailbox)
    service: Service = Service(
        settings,
        items,
        listeners=listeners,
        durable=durable,
        publish=publish,
        timed=not recorded,
    )
    running = asyncio.create_task(service.run())
    running.add_done_callback(lambda _: mailbox.filled.set())
    reports = Reports(service, mailbox, running)
    try:
        await first_to_end(service.listening(), asyncio.shield(running))
        yield reports
    finally:
        if not service.finishing:
            running.cancel()
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()  # a second cancellation cuts the tidy ending short
        failure = None if running.cancelled() else running.exception()
    if failure and not reports.raised:
        raise failure


async def _by_recorded_time(
    playback: Playback[Any], get_service: Callable[[], Service], mailbox: "_Mailbox"
) -> AsyncIterator[Reading | Message]:
    """Has reports made and read at each multiple of `every`, as `replay --every` makes them."""
    service, period = get_service(), None
    every = service.settings.service.every or _EVERY_WHEN_PACED * (playback.speed or math.inf)
    async with aclosing(playback):
        async for item in playback:
            moment = item.received if isinstance(item, Message) else item.time
            if period != (period := math.floor(moment / every)):
                await service.report_all()
                await mailbox.emptied.wait()
            yield item
    await service.report_all(last=True)


class _Mailbox(Listener):
    """The unread events, and each series' newest unread report.

    Past a number of reports it keeps just the name, to bound the memory.
    """

    def __init__(self) -> None:
        self.unread: dict[str, Report | None] = {}
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.filled, self.emptied = asyncio.Event(), asyncio.Event()
        self.emptied.set()

    def on_start(self, service: Host) -> None:
        service.pipeline.on_event.append(self._take)

    def _take(self, event: Event) -> None:
        self.events.append(event)
        self.filled.set()

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        kept = self.unread.get(report.series) or len(self.unread) < _MOST_REPORTS
        self.unread[report.series] = report if kept else None
        self.filled.set()
        self.emptied.clear()
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self.unread.pop(series, None)
        return ()


class Reports:
    """An async iterator of reports. A slow reader gets each series' newest, and delays nothing."""

    def __init__(self, service: Service, mailbox: _Mailbox, running: asyncio.Task[None]) -> None:
        self.service = service
        self.raised = False
        self._mailbox, self._running = mailbox, running

    @property
    def series(self) -> list[str]:
        return self.service.pipeline.series

    @property
    def skipped(self) -> dict[str, int]:
        """Messages and readings left out, by reason."""
        return dict(self.service.pipeline.skipped)

    async def latest(self, series: str) -> Report:
        """A report on one series now. KeyError if there is no such series."""
        return await self.service.report(series)

    async def with_events(self) -> AsyncIterator[Report | Event]:
        """The same reports, and before them each event that raises or clears an incident."""
        events = self._mailbox.events
        while await self._wait_for(events):
            yield events.popleft() if events else await anext(self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Report:
        if not await self._wait_for(()):
            raise StopAsyncIteration
        unread = self._mailbox.unread
        name = next(iter(unread))
        report = unread[name] or await self.latest(name)
        newer = unread.pop(name, None)
        return newer or report

    async def _wait_for(self, events: Sequence[Event]) -> bool:
        """Wait for a report, or for one of these events. False if the service has ended."""
        while not (self._mailbox.unread or events):
            self._mailbox.emptied.set()
            if self._running.done():
                if not self._running.cancelled():
                    self.raised = True
                    self._running.result()
                return False
            self._mailbox.filled.clear()
            await self._mailbox.filled.wait()
        return True
