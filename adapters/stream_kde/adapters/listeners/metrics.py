"""Prometheus metrics and a health check, on the service's HTTP server."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector

from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Host, Listener, Outgoing
from stream_kde.changes.events import kind_of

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
    "skipped_total": "Messages and readings left out.",
    "clock_notes_total": "Readings kept on an assumption about their time.",
    "incidents": "Series with an open incident.",
    "relay_error": "The worst error of any field so far, as a share.",
    "relay_messages_in_total": "Messages that the relay has taken.",
    "relay_messages_out_total": "Messages that it has passed on or queued.",
    "relay_bytes_in_total": "Bytes of topic and payload that it has taken.",
    "relay_bytes_out_total": "Bytes of topic and payload that it has passed on or queued.",
    "relay_connected": "1 if it is connected to the far broker.",
    "relay_waiting": "Messages that wait for the far broker.",
    "relay_dropped_total": "Messages that a full queue dropped, or the far broker refused.",
}


def family(
    name: str, meaning: str, labels: list[str], samples: Iterable[tuple[Sequence[str], Any]]
) -> Metric:
    """A counter if its name ends in _total, or else a gauge. Samples that are None are left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"stream_kde_{name}", meaning, labels=labels)
    for values, figure in samples:
        if figure is not None:
            metric.add_metric(values, figure)
    return metric


class Metrics(Listener, Collector):
    """Read when scraped, so they cost ingestion nothing. No label holds a series' name."""

    name = "metrics"

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._incidents: dict[str, list[tuple[str, str]]] = {}  # by series: kind and severity

    def on_start(self, service: Host) -> None:
        self._service = service

    def follows(self, series: str) -> bool:
        return False  # a change in its incidents brings a report all the same

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        self.on_reset(report.series)
        if report.incidents:
            self._incidents[report.series] = [(kind_of(x), x.severity) for x in report.incidents]
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._incidents.pop(series, None)
        return ()

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._incidents)

    def load(self, data: bytes) -> None:
        self._incidents = msgspec.msgpack.decode(data, type=dict[str, list[tuple[str, str]]])

    def add_routes(self, app: web.Application) -> None:
        app.add_routes([web.get("/metrics", self._metrics), web.get("/health", self._health)])

    def collect(self) -> Iterator[Metric]:
        pipeline, relay = self._service.pipeline, self._service.relay
        for name, figure in self._service.vitals().figures.items():
            yield family(name, _MEANINGS[name], [], [([], figure)])
        incidents = Counter(each for own in self._incidents.values() for each in set(own))
        yield family("incidents", _MEANINGS["incidents"], ["kind", "severity"], incidents.items())
        for name, label, figures in (
            ("skipped_total", "reason", pipeline.skipped),
            ("clock_notes_total", "reason", pipeline.notes),
            ("relay_error", "promise", relay.worst() if relay else {}),
        ):
            samples = (([key], figure) for key, figure in figures.items())
            yield family(name, _MEANINGS[name], [label], samples)

    async def _metrics(self, _: web.Request) -> web.Response:
        if not self._service.ready.is_set():  # the counters are still being recovered
            raise web.HTTPServiceUnavailable(text="Starting.")
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self.registry), headers=headers)

    async def _health(self, _: web.Request) -> web.Response:
        found = self._service.vitals().problems
        return web.json_response({"ok": not found, "problems": found}, status=503 if found else 200)
