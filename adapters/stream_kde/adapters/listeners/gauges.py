"""Prometheus gauges for each of a chosen, capped set of series."""

import time
from collections.abc import Iterable, Iterator

import msgspec
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_kde.adapters.listeners.chosen import Chosen
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.hosts import guard_loopback
from stream_kde.adapters.service.listener import Host, Listener, Outgoing
from stream_kde.adapters.settings.listeners import CappedSettings
from stream_kde.adapters.views.sentences import readable
from stream_kde.changes.events import Silence, kind_of

_MEANINGS = {
    "advised_interval_seconds": "How often to sample and still keep the distribution.",
    "advice_settled": "1 once the advice is no longer provisional.",
    "saving_ratio": "Readings now over readings at the advised interval.",
    "spacing_seconds": "The present time between readings.",
    "delta_star_seconds": "The paper's figure: faster readings mostly repeat each other.",
    "outside_limits_ratio": "The share of the time spent outside the setting spec.",
    "silent": "1 while the series is overdue by its own habits.",
    "watched": "1 once the series is old enough for all of its alerts.",
    "age_seconds": "The time since the series was last heard.",
}


_Sizes = dict[tuple[str, str], float]  # of the open incidents, by kind and severity


class _Latest(msgspec.Struct, frozen=True):
    heard: float
    quantiles: dict[str, float | None]
    figures: dict[str, float | None]
    incidents: _Sizes = {}


class Gauges(Listener, Collector):
    """From each series' latest report. They are saved, so a silent one shows after a restart."""

    name = "gauges"

    def __init__(self, settings: CappedSettings) -> None:
        self._chosen = Chosen(settings, "gauges")
        self._latest: dict[str, _Latest] = {}
        self._pipeline: Pipeline | None = None

    def add_routes(self, app: web.Application) -> None:
        guard_loopback(app, self._address)

    def on_start(self, service: Host) -> None:
        self._address, self._pipeline = service.settings.service.http, service.pipeline
        for series in self._latest.keys() - set(service.pipeline.series):
            self.on_reset(series)

    def follows(self, series: str) -> bool:
        return self._chosen.may_admit(series)

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        if self._chosen.admits(report.series):
            figures = {
                "advised_interval_seconds": report.advice.interval,
                "advice_settled": float(report.advice.settled),
                "saving_ratio": report.advice.saving,
                "spacing_seconds": report.spacing,
                "delta_star_seconds": report.delta_star,
                "outside_limits_ratio": report.spec.outside if report.spec else None,
                "silent": float(report.silence is not None),
                "watched": float(report.watched),
            }
            own = (each for each in report.incidents if not isinstance(each, Silence))
            incidents: _Sizes = {(kind_of(each), each.severity): each.size for each in own}
            quantiles = report.quantiles if report.dimensions == 1 else {}
            self._latest[report.series] = _Latest(report.heard, quantiles, figures, incidents)
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._latest.pop(series, None)
        self._chosen.names.discard(series)
        return ()

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._latest)

    def load(self, data: bytes) -> None:
        saved = msgspec.msgpack.decode(data, type=dict[str, _Latest])
        self._latest = {name: each for name, each in saved.items() if self._chosen.admits(name)}

    def collect(self) -> Iterator[Metric]:
        """What is unknown is left out. Two names may read alike, so `series` is the exact one."""
        labels, now = ["series", "name"], time.time()
        values = GaugeMetricFamily(
            "stream_kde_sensor_value",
            "The value below which the series spends that share of its time.",
            labels=[*labels, "share"],
        )
        families = {
            key: GaugeMetricFamily(f"stream_kde_sensor_{key}", meaning, labels=labels)
            for key, meaning in _MEANINGS.items()
        }
        for series, latest in self._latest.items():
            names = [series, readable(series)]
            for share, value in latest.quantiles.items():
                if value is not None:
                    values.add_metric([*names, share], value)
            for key, figure in (latest.figures | {"age_seconds": now - latest.heard}).items():
                if figure is not None:
                    families[key].add_metric(names, figure)
        yield values
        yield from families.values()
        yield self._incidents(now)

    def _incidents(self, now: float) -> Metric:
        """A silence is given once, under the name of its branch, however many series it covers."""
        family = GaugeMetricFamily(
            "stream_kde_sensor_incident",
            "The size of an open incident: in the sensor's unit, or in seconds if stuck or silent.",
            labels=["series", "name", "kind", "severity"],
        )
        for series, latest in self._latest.items():
            for labels, size in latest.incidents.items():
                family.add_metric([series, readable(series), *labels], size)
        if silences := self._pipeline and self._pipeline.silences:
            found = {each.series: each for name in self._latest for each in silences.covering(name)}
            for branch, each in found.items():
                family.add_metric(
                    [branch, readable(branch), "silence", each.severity], now - each.since
                )
        return family
