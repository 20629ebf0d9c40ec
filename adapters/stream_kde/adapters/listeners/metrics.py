"""Prometheus metrics and a health check, on the service's HTTP server."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector

from stream_kde.adapters.service.listener import Host, Listener

_MEANINGS = {
    "messages_total": "Messages taken in.",
    "reports_total": "Reports made.",
    "connections_total": "Connections made to the broker.",
    "unpublished_total": "Messages given up on.",
    "checkpoints_total": "Checkpoints completed.",
    "listener_failures_total": "Errors raised by listeners.",
    "healthy": "1 if the health check passes.",
    "series": "Series, on disk or in memory.",
    "series_in_memory": "Series in memory.",
    "series_unreported": "Series with news.",
    "inbox_bytes": "Memory held by messages that wait their turn.",
    "journal_bytes": "Size of the journal.",
    "report_delay_seconds": "Lateness of the most overdue report.",
    "relay_messages_in_total": "Messages that the relay has taken.",
    "relay_messages_out_total": "Messages that it has passed on or queued.",
    "relay_bytes_in_total": "Bytes of topic and payload that it has taken.",
    "relay_bytes_out_total": "Bytes of topic and payload that it has passed on or queued.",
    "relay_connected": "1 if it is connected to the far broker.",
    "relay_waiting": "Messages that wait for the far broker.",
    "relay_dropped_total": "Messages that a full queue dropped, or the far broker refused.",
}


class Metrics(Listener, Collector):
    """Read when scraped, so they cost ingestion nothing. No label holds a series' name."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def on_start(self, service: Host) -> None:
        self._service = service

    def add_routes(self, app: web.Application) -> None:
        app.add_routes([web.get("/metrics", self._metrics), web.get("/health", self._health)])

    def collect(self) -> Iterator[Metric]:
        pipeline, figures = self._service.pipeline, self._service.vitals().figures
        for name, figure in figures.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"stream_kde_{name}", _MEANINGS[name], figure)
        if relay := self._service.relay:
            meaning = "The worst error of any field so far, as a share."
            errors = GaugeMetricFamily("stream_kde_relay_error", meaning, labels=["promise"])
            for promise, error in relay.worst().items():
                errors.add_metric([promise], error)
            yield errors
        for name, meaning, counts in (
            ("skipped", "Messages and readings left out.", pipeline.skipped),
            ("clock_notes", "Readings kept on an assumption about their time.", pipeline.notes),
        ):
            family = CounterMetricFamily(f"stream_kde_{name}", meaning, labels=["reason"])
            for reason, number in counts.items():
                family.add_metric([reason], number)
            yield family

    async def _metrics(self, _: web.Request) -> web.Response:
        if not self._service.ready.is_set():  # the counters are still being recovered
            raise web.HTTPServiceUnavailable(text="Starting.")
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self.registry), headers=headers)

    async def _health(self, _: web.Request) -> web.Response:
        found = self._service.vitals().problems
        return web.json_response({"ok": not found, "problems": found}, status=503 if found else 200)
