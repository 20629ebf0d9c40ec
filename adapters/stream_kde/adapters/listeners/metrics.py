"""Prometheus metrics and a health check, on the service's HTTP server."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector

from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.changes.events import kind_of


def family(name: str, meaning: str, figures: Any, *labels: str) -> Metric:
    """A counter if its name ends in _total, or else a gauge.

    With `labels`, `figures` maps their values to a number each. A figure of None is left out.
    """
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"stream_kde_{name}", meaning, labels=labels)
    for values, figure in figures.items() if labels else [((), figures)]:
        if figure is not None:
            metric.add_metric([values] if isinstance(values, str) else values, figure)
    return metric


class Metrics(Listener, Collector):
    """The service's own metrics, computed at each scrape. No label holds a series' name."""

    name = "metrics"

    def __init__(self, *others: Collector) -> None:
        self._registry = CollectorRegistry()
        for collector in (self, ProcessCollector(registry=None), *others):
            self._registry.register(collector)
        self._incidents: dict[str, set[tuple[str, str]]] = {}  # by series: kind and severity

    def on_start(self, service: Service) -> None:
        self._service = service

    def follows(self, series: str) -> bool:
        return False  # a series is reported on anyway when its incidents change

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        self._incidents[report.series] = {(kind_of(x), x.severity) for x in report.incidents}
        return () if report.incidents else self.on_reset(report.series)

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._incidents.pop(series, None)
        return ()

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._incidents)

    def load(self, data: bytes) -> None:
        self._incidents = msgspec.msgpack.decode(data, type=dict[str, set[tuple[str, str]]])

    def add_routes(self, app: web.Application) -> None:
        app.add_routes([web.get("/metrics", self._metrics), web.get("/health", self._health)])

    def collect(self) -> Iterator[Metric]:
        return (family(*row) for row in self._rows())

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        service = self._service
        pipeline, reporter, link = service.pipeline, service.reporter, service.link
        saver, relay, far = service.saver, service.relay, service.forwarder
        journal = saver.checkpointer.journal if saver else None
        incidents = Counter(each for own in self._incidents.values() for each in own)
        yield "healthy", "1 if the health check passes.", not service.problems
        yield "messages_total", "Messages taken in.", pipeline.messages
        yield "skipped_total", "Messages and readings left out.", pipeline.skipped, "reason"
        yield "clock_notes_total", "Readings kept on an assumption.", pipeline.notes, "reason"
        yield "incidents", "Series with an open incident.", incidents, "kind", "severity"
        yield "series", "Series, on disk or in memory.", pipeline.size
        yield "series_in_memory", "Series in memory.", len(pipeline.resident)
        yield "series_unreported", "Series with news.", len(reporter.unreported)
        yield "reports_total", "Reports made.", reporter.reports
        yield "report_delay_seconds", "Lateness of the most overdue report.", reporter.delay
        yield "listener_failures_total", "Errors raised by listeners.", service.dispatcher.failures
        yield "inbox_bytes", "Memory held by messages that wait their turn.", service.inbox.size
        yield "connections_total", "Connections to the broker.", link.connections if link else 0
        yield "unpublished_total", "Messages given up on.", link.outbox.dropped if link else 0
        yield "checkpoints_total", "Checkpoints completed.", saver.checkpoints if saver else 0
        yield "journal_bytes", "Size of the journal.", journal.size if journal else 0
        if relay:
            yield "relay_error", "The worst error of any field so far.", relay.worst(), "promise"
            for key, total in msgspec.structs.asdict(relay.total).items():
                yield f"relay_{key}_total", "What the relay has taken in, or passed on.", total
        if far:
            yield "relay_connected", "1 if the relay is connected to the far broker.", far.connected
            yield "relay_waiting", "Messages that wait for the far broker.", far.queue.waiting
            yield "relay_dropped_total", "Messages that the relay gave up on.", far.dropped

    async def _metrics(self, _: web.Request) -> web.Response:
        if not self._service.ready.is_set():  # the counters are still being recovered
            raise web.HTTPServiceUnavailable(text="Starting.")
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._registry), headers=headers)

    async def _health(self, _: web.Request) -> web.Response:
        found = self._service.problems
        return web.json_response({"ok": not found, "problems": found}, status=503 if found else 200)
