"""The anomaly, drift and change events of one series.

Every decision falls at a given reading and goes by the readings' own times, so a recording raises
the events that the live stream did, however either was divided into messages.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.changes.detector import Detector
from stream_kde.changes.events import Anomaly, Change, Drift, Event
from stream_kde.changes.rarity import LEAST_READINGS, Rarity, rarity_of, readings_until_refit
from stream_kde.clock.rows import are_readings
from stream_kde.density.circle import wrapped
from stream_kde.estimator import StreamKDE
from stream_kde.status import Status

_REMEMBERED = 256  # anomalies, in case they are sent again


class AlertState(msgspec.Struct):
    detector: Detector = msgspec.field(default_factory=Detector.new)
    rarity: Rarity | None = None
    until_fit: int = LEAST_READINGS
    newest: float = -math.inf
    count: float = math.nan  # a counter's reading at that time
    drifting: bool = False
    anomalies: list[float] = []  # their times
    odd_since: float | None = None  # the start of an unbroken run of them
    untold: Anomaly | None = None
    quiet: tuple[float, float] = (0.0, 0.0)  # from when until when they are kept back


class Alerts:
    """Takes each reading just after the series' estimator has, and calls `tell` with events.

    With no `threshold` it looks for changes alone, which costs far less.
    """

    def __init__(
        self,
        series: str,
        estimator: StreamKDE,
        tell: Callable[[Event], None],
        threshold: float | None,
        quiet: float,
        state: AlertState | None = None,
    ) -> None:
        self.state = state or AlertState()
        self._series, self._estimator, self._tell = series, estimator, tell
        self._threshold, self._quiet = threshold, quiet
        self._settings = settings = estimator.settings
        self._plain = not (settings.bounds or settings.counter or settings.circular)

    @property
    def room(self) -> float:
        """The most rows that the estimator may take before they are passed on to here."""
        return self.state.until_fit if self._threshold else math.inf

    def update(self, x: Any, t: float) -> None:
        state = self.state
        value = x if self._plain else self._as_estimated(x, t)
        state.newest = t
        if type(value) is float and (changes := state.detector.update(value, t)):
            self._tell_changes(changes)
        if self._threshold:
            self._judge(value, t, self._threshold)
            self._count(1)

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        """At most `room` rows."""
        known = are_readings(xs)
        xs, ts, state = xs[known], ts[known], self.state
        if not (self._plain and xs.ndim == 1 and ts.size):
            for x, t in zip(xs.tolist(), ts.tolist(), strict=True):
                self.update(x if xs.ndim == 1 else tuple(x), t)
            return
        state.newest = float(ts[-1])
        self._tell_changes(state.detector.update_many(xs, ts))
        if not self._threshold:
            return
        rows = np.arange(ts.size)
        if state.rarity:
            # Of a run of usual readings in order of time, only the first and the last can matter.
            plain = state.rarity.surely_below(self._threshold, xs)
            inner = (
                plain[:-2] & plain[1:-1] & plain[2:] & (ts[:-2] <= ts[1:-1]) & (ts[1:-1] <= ts[2:])
            )
            rows = np.delete(rows, rows[1:-1][inner])
        for x, t in zip(xs[rows].tolist(), ts[rows].tolist(), strict=True):
            self._judge(x, t, self._threshold)
        self._count(ts.size)

    def mark(self, kind: float, t: float) -> None:
        pass

    def advance(self, time: float) -> None:
        """Tell the anomalies that were kept back, if the quiet time is over."""
        state = self.state
        if state.untold and not state.quiet[0] <= time < state.quiet[1]:
            untold, state.untold = state.untold, None
            self._tell_anomaly(untold, state.quiet[1])

    def _judge(self, value: Any, time: float, threshold: float) -> None:
        state = self.state
        if state.untold:
            self.advance(time)
        if state.rarity and value is not None:
            if (score := state.rarity.score(value)) < threshold:
                state.odd_since = None
            elif time not in state.anomalies:
                self._note_anomaly(Anomaly(value, score, 1, series=self._series, time=time))

    def _count(self, readings: int) -> None:
        self.state.until_fit -= readings
        if self.state.until_fit <= 0:
            self._fit()

    def _as_estimated(self, x: Any, t: float) -> Any:
        """The value that the estimator counts, or None."""
        settings, state = self._settings, self.state
        if type(x) is tuple:
            return None
        if settings.counter:
            rise, seconds, state.count = x - state.count, t - state.newest, x
            return rise / seconds if rise >= 0 and seconds > 0 else None
        if settings.circular:
            return wrapped(x, *settings.circular)
        return x if settings.limits[0] <= x <= settings.limits[1] else None

    def _tell_changes(self, changes: list[Change]) -> None:
        for change in changes:
            change.series = self._series
            if circle := self._settings.circular:
                change.shift = math.remainder(change.shift, circle[1] - circle[0])
            self._tell(change)

    def _note_anomaly(self, anomaly: Anomaly) -> None:
        state, time = self.state, anomaly.time
        state.anomalies = [*state.anomalies[1 - _REMEMBERED :], time]
        state.odd_since = time if state.odd_since is None else state.odd_since
        if not state.quiet[0] <= time < state.quiet[1]:
            self._tell_anomaly(anomaly, time)
        elif state.untold:
            count = state.untold.count + 1
            state.untold = max(state.untold, anomaly, key=lambda each: each.score)
            state.untold.count = count
        else:
            state.untold = anomaly

    def _tell_anomaly(self, anomaly: Anomaly, now: float) -> None:
        # The longer an excursion has lasted, the less news there is in its going on.
        lasted = 0.0 if self.state.odd_since is None else now - self.state.odd_since
        self.state.quiet = now, now + (self._quiet and max(self._quiet, lasted))
        self._tell(anomaly)

    def _fit(self) -> None:
        state, estimate = self.state, self._estimator.estimate()
        state.until_fit = readings_until_refit(estimate)
        state.rarity = rarity_of(estimate)
        # "learning" says neither, so a status that wavers through it raises no second alarm.
        drifting = estimate.status == Status.DRIFTING
        if estimate.status != Status.LEARNING and drifting != state.drifting:
            state.drifting = drifting
            self._tell(Drift(drifting, estimate.reason, series=self._series, time=state.newest))
