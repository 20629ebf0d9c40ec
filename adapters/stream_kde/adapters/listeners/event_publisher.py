"""Publishes the pipeline's events on `stream_kde/<series>/event`."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import takewhile

import msgspec

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Host, Listener, Outgoing
from stream_kde.changes.events import LINK, Drift, Event, Silence, kind_of


class _Saved(msgspec.Struct, array_like=True):
    drifting: set[str] = set()
    unsent: dict[str, msgspec.Raw] = {}  # only the first release left any
    told: dict[str, dict[str, float]] = {}  # by series and `_key`, the `_moment` of the last event
    pending: dict[int, tuple[str, bytes]] = {}  # the topic and payload, until acknowledged
    link: Silence | None = None  # the link's open incident, of which the journal knows nothing


class Events(Listener):
    """After a crash the journal raises its events again, and those that were told are dropped."""

    name = "events"

    def __init__(self) -> None:
        self._saved = _Saved()
        self._waiting: list[Event] = []
        self._sent = -1  # the number of the last pending event that this run has handed on

    @property
    def pressing(self) -> bool:
        return bool(self._waiting or self._saved.pending)

    def on_start(self, service: Host) -> None:
        self._ready, self._pipeline = service.ready, service.pipeline
        service.pipeline.on_event.append(self._take)
        if self._saved.link:
            service.pipeline.silences.reopen(self._saved.link)

    def follows(self, series: str) -> bool:
        return self._pipeline.settings.events.drift or series in self._saved.drifting

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        """Drift is a status, which only a report has. "learning" neither raises nor clears it."""
        known, drifting = self._saved.drifting, report.status == "drifting"
        wanted = self._pipeline.settings.events.drift or not drifting
        if wanted and report.status != "learning" and drifting != (report.series in known):
            known ^= {report.series}
            end = report.end or now
            self._pipeline.tell(
                Drift(
                    series=report.series,
                    time=end,
                    noticed=end,
                    active=drifting,
                    severity="info",
                    drifting=drifting,
                    reason=report.reason,
                )
            )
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
        self._saved.told.pop(series, None)
        return ()

    def save(self) -> bytes:
        self._number()
        return msgspec.json.encode(self._saved)

    def load(self, data: bytes) -> None:
        self._saved = msgspec.json.decode(data, type=_Saved)
        pending = self._saved.pending
        while self._saved.unsent:
            series, payload = self._saved.unsent.popitem()
            pending[len(pending)] = _topic(series), bytes(payload)

    def _number(self) -> None:
        """Make the waiting events pending."""
        saved = self._saved
        last = max(self._sent, next(reversed(saved.pending), -1))
        for number, event in enumerate(self._waiting, last + 1):
            saved.told.setdefault(event.series, {})[_key(event)] = _moment(event)
            if isinstance(event, Silence) and event.series == LINK:
                saved.link = event if event.active else None
            saved.pending[number] = _topic(event.series), msgspec.json.encode(event)
        self._waiting = []

    def _forget(self, number: int) -> None:
        self._saved.pending.pop(number, None)

    def _take(self, event: Event) -> None:
        told = self._saved.told.get(event.series, {}).get(_key(event), -math.inf)
        # A silence is found again by the passing of time, after the journal has been read.
        may_repeat = isinstance(event, Silence) or not self._ready.is_set()
        if not (may_repeat and _moment(event) <= told):
            self._waiting.append(event)


def _topic(series: str) -> str:
    return report_topic(series).removesuffix("estimate") + "event"


def _key(event: Event) -> str:
    return f"{kind_of(event)} {event.axis} {event.active:d}"


def _moment(event: Event) -> float:
    """What an event has in common with its repeat. A restart puts off when a silence is noticed."""
    return event.time if isinstance(event, Silence) else event.noticed
