"""The incidents of one series, whose readings it takes just after the estimator does.

The estimator sums a reading only after a thousand more have come, which for a slow sensor is days.
An alert cannot wait, so it follows the newest readings and passes over older ones. Only the
estimator's clock can tell a resent backlog from a clock that was set back, so that is asked.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.changes.events import Change, Event
from stream_kde.changes.incidents import Incidents
from stream_kde.changes.tracking import YOUTH, is_question, rows_until_question
from stream_kde.density.circle import wrapped
from stream_kde.estimator import StreamKDE
from stream_kde.migrations.alert_state import migrate_alerts
from stream_kde.state import decode, encode

_REPORTED_CHANGES = 8


class _State(msgspec.Struct):
    axes: list[Incidents] = []
    changes: list[Change] = []


class Alerts:
    """Calls `tell` with each event. Each axis of a joint series is watched by itself."""

    def __init__(
        self,
        series: str,
        estimator: StreamKDE,
        tell: Callable[[Event], None],
        saved: bytes | None,
        spec: tuple[float, float] | None,
        threshold: float,
        quiet: float,
    ) -> None:
        state = decode(saved, _State, migrate_alerts) if saved else _State()
        self._axes, self.changes = state.axes, state.changes
        self._series, self._estimator, self._tell = series, estimator, tell
        self._circle, self._spec = estimator.settings.circular, spec
        self._sensitivity, self._newest = (threshold, quiet), self._front("time")
        self._configure(len(self._axes))

    @property
    def incidents(self) -> list[Event]:
        """Those that are open."""
        return [
            replace(event, series=self._series, axis=axis)
            for axis, incidents in enumerate(self._axes)
            for event in incidents.current()
        ]

    @property
    def watched_from(self) -> float | None:
        """When the series is old enough for a change to be told from its cycles."""
        return (
            self._front("start") + YOUTH
            if self._axes and self._axes[0].tracks["readings"]
            else None
        )

    @property
    def watched(self) -> bool:
        return self._front("time") >= (self.watched_from or np.inf)

    def to_bytes(self) -> bytes:
        return encode(_State(self._axes, self.changes))

    def update(self, x: Any, t: float) -> None:
        point = x if type(x) is tuple else (wrapped(x, *self._circle) if self._circle else x,)
        if not self._axes:
            self._configure(len(point))
        for axis, incidents in enumerate(self._axes):
            if events := incidents.update(point[axis], t):
                self._tell_of(events, axis)
        if t < self._newest:
            self._ask_clock()
        else:
            self._newest = t

    def room(self, xs: Floats, ts: Floats) -> int:
        """How many of these rows the estimator may take before the clock has to be asked."""
        behind = int(self._axes[0].tracks["behind"][0]) if self._axes else 0
        first = _plain(xs.reshape(ts.size, -1)[:, 0])
        return rows_until_question(first, _plain(ts), self._front("time"), behind)

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        columns = (wrapped(xs, *self._circle) if self._circle else xs).reshape(ts.size, -1).T
        if not self._axes:
            self._configure(len(columns))
        for axis, incidents in enumerate(self._axes):
            self._tell_of(incidents.update_many(_plain(columns[axis]), _plain(ts)), axis)
        self._ask_clock()

    def mark(self, kind: float, t: float) -> None:
        for axis, incidents in enumerate(self._axes):
            self._tell_of(incidents.update(kind, t), axis)

    def _configure(self, dimensions: int) -> None:
        self._axes = self._axes or [Incidents.new() for _ in range(dimensions)]
        spec = self._spec if dimensions == 1 else None
        for incidents in self._axes:
            incidents.configure(self._estimator.settings, spec, *self._sensitivity)

    def _front(self, field: str) -> float:
        return float(self._axes[0].tracks[field][0]) if self._axes else -np.inf

    def _ask_clock(self) -> None:
        if is_question(int(self._front("behind"))):
            clock = self._estimator._timeline.settled()
            if clock.newest and (newest := clock.newest - clock.order.offset) < self._front("time"):
                for incidents in self._axes:
                    incidents.set_back(newest)
        self._newest = self._front("time")

    def _tell_of(self, events: list[Event], axis: int) -> None:
        for event in events:
            named = replace(event, series=self._series, axis=axis)
            if isinstance(named, Change) and named.active:
                self.changes = [*self.changes, named][-_REPORTED_CHANGES:]
            self._tell(named)


def _plain(numbers: Floats) -> Floats:
    """Compiled code would be compiled again for any other kind of array."""
    return np.require(numbers, np.float64, ["C", "A", "W"])
