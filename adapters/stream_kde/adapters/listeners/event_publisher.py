"""Publishes the pipeline's events on `stream_kde/<series>/event`."""

import math
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from itertools import count

import msgspec

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.changes.events import LINK, Drift, Event, Silence, kind_of


class _Saved(msgspec.Struct, array_like=True):
    drifting: set[str] = set()
    unsent: dict[str, msgspec.Raw] = {}  # only in states saved by version 0.1
    told: dict[str, dict[str, float]] = {}  # by series and `_key`, the `_moment` of the last event
    pending: dict[int, tuple[str, bytes]] = {}  # the topic and payload, until acknowledged
    link: Silence | None = None  # the broker's outage, if open; recovery cannot find it again


class Events(Listener):
    """After a crash, replaying the journal raises its events again.

    So the time of the last published event of each kind is saved, and those up to it are dropped.
    """

    name = "events"

    def __init__(self) -> None:
        self._saved, self._earlier = _Saved(), _Saved()  # now, and as the last run left it
        self._unsent: list[Outgoing] = []
        self._numbers = count()

    @property
    def pressing(self) -> bool:
        return bool(self._saved.pending)

    def on_start(self, service: Service) -> None:
        self._ready, self._pipeline = service.ready, service.pipeline
        service.pipeline.on_event.append(self._take)
        if self._saved.link:
            service.pipeline.silences.reopen(self._saved.link)

    def follows(self, series: str) -> bool:
        return self._pipeline.settings.events.drift or series in self._saved.drifting

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        """Raise an event when the status becomes or stops being "drifting". Ignore "learning"."""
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
        unsent, self._unsent = self._unsent, []
        return unsent

    def on_stop(self) -> Iterable[Outgoing]:
        return self.on_tick(math.nan)

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._saved.drifting.discard(series)
        for state in self._saved, self._earlier:
            state.told.pop(series, None)
        return ()

    def save(self) -> bytes:
        return msgspec.json.encode(self._saved)

    def load(self, data: bytes) -> None:
        self._earlier = earlier = msgspec.json.decode(data, type=_Saved)
        self._saved = _Saved(earlier.drifting, told=deepcopy(earlier.told), link=earlier.link)
        for series, payload in earlier.unsent.items():
            self._publish(_topic(series), bytes(payload))
        for message in earlier.pending.values():
            self._publish(*message)

    def _take(self, event: Event) -> None:
        told = self._earlier.told.get(event.series, {}).get(_key(event), -math.inf)
        # Most repeats come during recovery. A silence comes later, when a timer finds it again.
        if _moment(event) <= told and (isinstance(event, Silence) or not self._ready.is_set()):
            return
        self._saved.told.setdefault(event.series, {})[_key(event)] = _moment(event)
        if isinstance(event, Silence) and event.series == LINK:
            self._saved.link = event if event.active else None
        self._publish(_topic(event.series), msgspec.json.encode(event))

    def _publish(self, topic: str, payload: bytes) -> None:
        pending, number = self._saved.pending, next(self._numbers)
        pending[number] = topic, payload
        self._unsent.append(Outgoing(topic, payload).then(partial(pending.__delitem__, number)))


def _topic(series: str) -> str:
    return report_topic(series).removesuffix("estimate") + "event"


def _key(event: Event) -> str:
    return f"{kind_of(event)} {event.axis} {event.active:d}"


def _moment(event: Event) -> float:
    """A time that an event shares with its repeat. After a restart a silence is noticed later."""
    return event.time if isinstance(event, Silence) else event.noticed
