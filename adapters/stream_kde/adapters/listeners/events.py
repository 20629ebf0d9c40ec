"""Publishes the pipeline's events on `stream_kde/<series>/event`."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import takewhile

import msgspec

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Host, Listener, Outgoing
from stream_kde.changes.events import Anomaly, Drift, Event, Silence


class _Saved(msgspec.Struct, array_like=True):
    # The first two hold what an earlier release left: its series do not know that they drifted.
    drifting: set[str] = set()
    unsent: dict[str, Anomaly] = {}
    told: dict[str, dict[str, float]] = {}  # by series and kind, the time of the last event
    pending: dict[int, tuple[str, bytes]] = {}  # the topic and payload, until acknowledged


class Events(Listener):
    """After a crash the journal raises its events again, and those that were saved are dropped."""

    name = "events"

    def __init__(self) -> None:
        self._saved = _Saved()
        self._waiting: list[Event] = []
        self._sent = -1  # the number of the last pending event that this run has handed on

    @property
    def pressing(self) -> bool:
        return bool(self._waiting or self._saved.pending)

    def on_start(self, service: Host) -> None:
        self._ready = service.ready
        service.pipeline.on_event.append(self._take)

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        if report.series in self._saved.drifting and report.status not in ("learning", "drifting"):
            self._saved.drifting.remove(report.series)
            self._take(Drift(False, report.reason, series=report.series, time=report.end or now))
        return ()

    def on_tick(self, now: float) -> Iterable[Outgoing]:
        self._number()
        pending = self._saved.pending
        new = list(takewhile(self._sent.__lt__, reversed(pending)))[::-1]
        self._sent = max(new, default=self._sent)
        return [Outgoing(*pending[each]).then(partial(self._forget, each)) for each in new]

    def on_stop(self) -> Iterable[Outgoing]:
        return self.on_tick(math.nan)

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._saved.drifting.discard(series)
        self._saved.unsent.pop(series, None)
        self._saved.told.pop(series, None)
        self._waiting = [event for event in self._waiting if event.series != series]
        return ()

    def save(self) -> bytes:
        self._number()
        return msgspec.json.encode(self._saved)

    def load(self, data: bytes) -> None:
        self._saved = msgspec.json.decode(data, type=_Saved)

    def _number(self) -> None:
        """Make the waiting events pending."""
        saved = self._saved
        last = max(self._sent, next(reversed(saved.pending), -1))
        for number, event in enumerate([*saved.unsent.values(), *self._waiting], last + 1):
            saved.told.setdefault(event.series, {})[_kind(event)] = event.time
            topic = report_topic(event.series).removesuffix("estimate") + "event"
            saved.pending[number] = topic, msgspec.json.encode(event)
        saved.unsent, self._waiting = {}, []

    def _forget(self, number: int) -> None:
        self._saved.pending.pop(number, None)

    def _take(self, event: Event) -> None:
        told = self._saved.told.get(event.series, {}).get(_kind(event), -math.inf)
        # The clock finds a silence again after the journal has been read.
        again = isinstance(event, Silence) or not self._ready.is_set()
        if isinstance(event, Drift) and event.series in self._saved.drifting:
            self._saved.drifting.remove(event.series)
        elif not (again and event.time <= told):
            self._waiting.append(event)


def _kind(event: Event) -> str:
    return type(event).__name__
