"""The live page, on the service's HTTP server. It answers GET and changes nothing."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

import msgspec
from aiohttp import web

from stream_kde.adapters.history.archive import whole_history
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.views import sentences
from stream_kde.adapters.views.page.detail import detail_of
from stream_kde.adapters.views.page.document import chart_library, live_document
from stream_kde.adapters.views.page.fleet_rows import Row, notes, row_of, totals, unreported
from stream_kde.adapters.views.page.recent import Recent
from stream_kde.adapters.views.page.traces import Traces

log = logging.getLogger("stream_kde")

_CAUGHT_UP_AT_ONCE = 20
_HEADERS = {
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class LivePage(Listener):
    """A browser asks for the rows that changed since its cursor, and for the series it shows."""

    name = "page"
    _service: Service

    def __init__(self) -> None:
        # Each row with the number of the change that made it. The latest change comes last.
        self._entries: dict[str, tuple[Row, int]] = {}
        self._traces = Traces()
        self._changes = 0
        self._announced = False
        self._totals: dict[str, Any] = {}
        self._totalled = -1  # the number of the change at which the totals were last added up
        self._total_due = 0.0  # the earliest time to add them up again
        # Changes on a restart, or when a series is removed. A browser whose cursor names another
        # edition is sent every row again.
        self._edition = secrets.token_hex(4)

    def on_start(self, service: Service) -> None:
        self._service = service
        self._traces.observe(service.pipeline)
        saved, self._entries = self._entries, {}
        for series in service.pipeline.series:
            self._put(saved[series][0] if series in saved else unreported(series))

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        self._traces[report.series].note(report.end, report.delta_star)
        self._put(row_of(report))
        return ()

    def on_tick(self, now: float) -> Iterable[Outgoing]:
        if not self._announced and self._service.url:
            self._announced = True
            log.info("The live page is at %s/", self._service.url)
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._traces.pop(series, None)
        if self._entries.pop(series, None):
            self._edition = secrets.token_hex(4)
            self._changes += 1
        return ()

    def save(self) -> bytes:
        return msgspec.msgpack.encode(
            {name: (row, self._traces[name].knees, n) for name, (row, n) in self._entries.items()}
        )

    def load(self, data: bytes) -> None:
        try:
            saved = msgspec.msgpack.decode(data, type=dict[str, tuple[Row | list[Any], bytes, int]])
        except msgspec.DecodeError:
            log.warning("The page's saved history cannot be read, so it starts afresh.")
            return
        for series, (row, knees, _) in saved.items():
            # State version 1 has rows as arrays, with no advice. A report fills them in again.
            self._put(row if isinstance(row, Row) else unreported(series))
            self._traces[series].knees = knees

    def add_routes(self, app: web.Application) -> None:
        app.router.add_get("/", self._page)
        app.router.add_get("/plotly.min.js", self._library)
        app.router.add_get("/rows", self._rows)
        app.router.add_get("/detail", self._detail)

    def _put(self, row: Row) -> None:
        self._changes += 1
        self._entries.pop(row.series, None)
        self._entries[row.series] = row, self._changes

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=live_document(), content_type="text/html", headers=_HEADERS)

    async def _library(self, _: web.Request) -> web.FileResponse:
        headers = _HEADERS | {"Content-Type": "text/javascript; charset=utf-8"}
        return web.FileResponse(chart_library(), headers=headers)

    async def _rows(self, request: web.Request) -> web.Response:
        edition, _, change = request.query.get("cursor", "").partition("-")
        whole = not (edition == self._edition and change.isdecimal() and len(change) < 20)
        since = 0 if whole else int(change)
        if not whole:
            await self._catch_up()
        self._total()
        changed = takewhile(lambda entry: entry[1] > since, reversed(self._entries.values()))
        service, now = self._service, time.time()
        skipped, assumed = service.pipeline.skipped, service.pipeline.notes
        del skipped["own_output"]  # a filter such as '#' brings the reports back, which is no loss
        return _json(
            {
                "cursor": f"{self._edition}-{self._changes}",
                "whole": whole,
                "rows": [row for row, _ in changed],
                "title": ", ".join(service.settings.broker.topics),
                "connected": service.connected,
                "relay": service.relay and sentences.relayed(service.relay.total),
                "now": now,
                # Times that came with no zone must show as they were written.
                "zone": "UTC" if assumed["zoneless_time"] else None,
                **(self._totals if self._totalled > since else {}),
                **notes(skipped, sentences.assumed(+assumed)),
            }
        )

    def _total(self) -> None:
        """Add up the fleet's saving, but spend no more than a thirtieth of the time on that."""
        if self._totalled != self._changes and (began := time.monotonic()) >= self._total_due:
            rows = {series: row for series, (row, _) in self._entries.items()}
            self._totals = totals(rows, self._service.pipeline.traffic)
            self._totalled = self._changes = self._changes + 1
            self._total_due = began + 30 * (time.monotonic() - began)

    async def _catch_up(self) -> None:
        """Fill in a few blank rows: series that were saved with the page off, and are silent."""
        blank = (name for name, (row, _) in self._entries.items() if row.heard is None)
        for series in list(islice(blank, _CAUGHT_UP_AT_ONCE * self._service.ready.is_set())):
            with suppress(KeyError):
                self.on_report(await self._service.report(series), time.time())

    async def _detail(self, request: web.Request) -> web.Response:
        series = request.query.get("series", "")
        if series not in self._entries:
            raise web.HTTPNotFound(text="There is no such series.")
        report = await self._service.report(series)
        spans = await asyncio.to_thread(whole_history, self._service.folder, report)
        trace = self._traces[series]
        trace.recent = trace.recent or Recent(self._service.settings.for_series(series))
        return _json(detail_of(report, trace, spans))


def _json(content: object) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, content_type="application/json", headers=_HEADERS)
