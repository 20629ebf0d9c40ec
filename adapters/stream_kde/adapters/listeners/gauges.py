"""Prometheus gauges for each of a chosen, capped set of series."""

import time
from collections.abc import Iterable, Iterator

import msgspec
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stream_kde.adapters.listeners.chosen import Chosen
from stream_kde.adapters.listeners.metrics import family
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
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
    "value": "The value below which the series spends that share of its time.",
    "incident": "The size of an open incident: in the sensor's unit, or a duration in seconds.",
}
_MORE_LABELS = {"value": ["share"], "incident": ["kind", "severity"]}

_Sizes = dict[tuple[str, str], float]  # of the open incidents, by kind and severity


class _Latest(msgspec.Struct, frozen=True):
    heard: float
    quantiles: dict[str, float | None]
    figures: dict[str, float | None]
    incidents: _Sizes = {}


class Gauges(Listener, Collector):
    """Figures from each series' last report. They are saved, so a restart hides no silent one."""

    name = "gauges"

    def __init__(self, settings: CappedSettings) -> None:
        self._latest = Chosen[_Latest](settings, "gauges")

    def on_start(self, service: Service) -> None:
        self._pipeline = service.pipeline
        for series in self._latest.keys() - set(service.pipeline.series):
            self.on_reset(series)

    def follows(self, series: str) -> bool:
        return self._latest.admits(series)

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        if self._latest.admits(report.series):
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
        return ()

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._latest)

    def load(self, data: bytes) -> None:
        for series, latest in msgspec.msgpack.decode(data, type=dict[str, _Latest]).items():
            if self._latest.admits(series):
                self._latest[series] = latest

    def collect(self) -> Iterator[Metric]:
        """The label `name` is for people, and may not be unique. `series` is the exact name."""
        figures: dict[str, dict[tuple[str, ...], float | None]] = {key: {} for key in _MEANINGS}
        now = time.time()
        for series, latest in self._latest.items():
            names = series, readable(series)
            for key, figure in (latest.figures | {"age_seconds": now - latest.heard}).items():
                figures[key][names] = figure
            figures["value"] |= {(*names, share): x for share, x in latest.quantiles.items()}
            figures["incident"] |= {(*names, *key): x for key, x in latest.incidents.items()}
            # If all series under a topic such as plant/a fall silent, plant/a gets one incident.
            for each in self._pipeline.silences.covering(series):
                key_of_branch = each.series, readable(each.series), "silence", each.severity
                figures["incident"][key_of_branch] = now - each.since
        for key, meaning in _MEANINGS.items():
            labels = "series", "name", *_MORE_LABELS.get(key, ())
            yield family(f"sensor_{key}", meaning, figures[key], *labels)
