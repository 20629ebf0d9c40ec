"""Watches one series: for silence always, and for other events where the settings ask."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from stream_kde.adapters.pipeline.report import Overdue
from stream_kde.adapters.pipeline.shelf import switch_history
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.arrays import Floats
from stream_kde.changes.events import Change, Event, Silence
from stream_kde.changes.silence import Pulse
from stream_kde.history.recorder import Recorder
from stream_kde.state import decode, encode

if TYPE_CHECKING:
    from stream_kde import StreamKDE
    from stream_kde.changes.alerts import Alerts


class Watching(NamedTuple):
    """What a pipeline wants of one series."""

    tell: Callable[[Event], None] = lambda _: None
    events: EventSettings | None = None
    changes: bool = False  # in its reports, even without events
    history: bool = False
    archived: bool = False


UNWATCHED = Watching()
_GLANCE = 4096  # rows that are searched for a silence at a time


class MonitorState(msgspec.Struct):
    pulse: Pulse = msgspec.field(default_factory=Pulse)
    alerts: bytes | None = None


class Monitor:
    __slots__ = ("_max_hold", "_name", "_tell", "alerts", "pulse")

    def __init__(
        self, name: str, estimator: "StreamKDE", watching: Watching, saved: MonitorState
    ) -> None:
        self._name, self.pulse, self._max_hold = name, saved.pulse, estimator.settings.max_hold
        self._tell = watching.tell if watching.events else None
        self.alerts: Alerts | None = None
        switch_history(estimator, Recorder(watching.archived) if watching.history else None)
        if watching.events or watching.changes:
            from stream_kde.changes import alerts

            events = watching.events
            threshold, quiet = (events.threshold, events.quiet) if events else (None, 0.0)
            state = decode(saved.alerts, alerts.AlertState) if saved.alerts else None
            self.alerts = alerts.Alerts(name, estimator, self._tell_of, threshold, quiet, state)

    @property
    def patience(self) -> float:
        return self._max_hold or self.pulse.patience

    @property
    def wait(self) -> tuple[float, float]:
        """The last arrival, and for how long after it `advance` has nothing to tell."""
        wait = math.inf if self.pulse.silent else self.patience
        if self.alerts and (state := self.alerts.state).untold:
            wait = min(wait, state.quiet[1] - state.newest)
        return self.pulse.heard, wait

    @property
    def changes(self) -> list[Change]:
        return self.alerts.state.detector.changes if self.alerts else []

    def state(self) -> MonitorState:
        return MonitorState(self.pulse, encode(self.alerts.state) if self.alerts else None)

    def overdue(self, now: float) -> Overdue | None:
        heard = self.pulse.heard
        return Overdue(heard, max(now - heard, self.patience)) if self.pulse.silent else None

    def hear(self, time: float, by_exception: bool = False) -> None:
        """Note a reading's arrival. A sensor that reports by exception may say nothing for ever."""
        pulse = self.pulse
        if self._tell:
            if not pulse.unheard:
                self._check_silence(time)
            if pulse.silent:
                self._tell(
                    Silence(False, pulse.heard, time - pulse.heard, series=self._name, time=time)
                )
        pulse.hear(time)
        if by_exception:
            pulse.arrivals = 0

    def parts(self, values: Floats, times: Floats) -> Iterator[slice]:
        """Note the arrival of rows, and cut them wherever the alerts must see the estimator."""
        gaps = np.isnan(values if values.ndim == 1 else values.sum(axis=1))
        heard = times[~gaps] if gaps.any() else times
        if self._tell:
            while heard.size:
                self.hear(float(heard[0]))
                if count := self.pulse.uneventful(heard[1:_GLANCE], self.patience):
                    self.pulse.hear_many(heard[1 : 1 + count])
                heard = heard[1 + count :]
        elif heard.size:
            self.pulse.hear_many(heard)
        start = 0
        while start < times.size:
            stop = int(min(start + self.alerts.room, times.size)) if self.alerts else times.size
            yield slice(start, stop)
            start = stop

    def advance(self, now: float, listening_since: float) -> bool:
        """Let time pass with no arrival. Whether that makes the series overdue."""
        if self.alerts and self.alerts.state.untold:
            self.alerts.advance(self.alerts.state.newest + max(now - self.pulse.heard, 0))
        waited = now - max(self.pulse.heard, listening_since)
        return waited > self.patience and self._check_silence(now)

    def interrupt(self, time: float) -> None:
        """Nobody is listening from now on."""
        if self._tell and not self.pulse.unheard:
            self._check_silence(time)
        self.pulse.unheard = True

    def _check_silence(self, now: float) -> bool:
        pulse, patience = self.pulse, self.patience
        if pulse.silent or not patience < now - pulse.heard < math.inf:
            return False
        pulse.silent = True
        self._tell_of(
            Silence(True, pulse.heard, patience, series=self._name, time=pulse.heard + patience)
        )
        return True

    def _tell_of(self, event: Event) -> None:
        if self._tell:
            self._tell(event)
