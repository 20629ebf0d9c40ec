"""The incidents of one series, whose readings it takes just after the estimator does.

The estimator sums a reading only after a thousand more have come, which for a slow sensor is days.
An alert cannot wait, so it takes each reading at once, and ignores those older than the newest.
After many old ones in a row, it asks the estimator's timeline whether the sensor's clock was set
back, and if so carries on from the earlier time.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.changes.events import Change, Event
from stream_kde.changes.incidents import Incidents
from stream_kde.clock.rows import HUGE
from stream_kde.density.circle import wrapped
from stream_kde.estimator import StreamKDE
from stream_kde.jit import compiled
from stream_kde.migrations.alert_state import migrate_alerts
from stream_kde.state import decode, encode

_REPORTED_CHANGES = 8
_FIRST_QUESTION = 32  # old readings in a row before the timeline is asked; again at 64, 128, ...


class _State(msgspec.Struct):
    axes: list[Incidents] = []
    changes: list[Change] = []
    newest: float = -math.inf
    behind: int = 0  # readings in a row that were older than that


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
        self._axes, self.changes, self._newest, self._behind = msgspec.structs.astuple(state)
        self._series, self._estimator, self._tell = series, estimator, tell
        self._circle, self._spec = estimator.settings.circular, spec
        self._sensitivity = threshold, quiet
        self._configure(len(self._axes))

    @property
    def incidents(self) -> list[Event]:
        """The incidents that have been raised and not yet cleared."""
        found = ((axis, event) for axis, each in enumerate(self._axes) for event in each.current())
        return [replace(event, series=self._series, axis=axis) for axis, event in found]

    @property
    def watched_from(self) -> float | None:
        """When the series is old enough for a change to be told from its cycles."""
        return self._axes[0].grown_up if self._axes and self._axes[0].now > -math.inf else None

    @property
    def watched(self) -> bool:
        return bool(self._axes) and self._axes[0].now >= self._axes[0].grown_up

    def to_bytes(self) -> bytes:
        return encode(_State(self._axes, self.changes, self._newest, self._behind))

    def update(self, x: Any, t: float) -> None:
        if not self._axes:
            self._configure(np.size(x))
        if type(x) is tuple:
            for axis, incidents in enumerate(self._axes):
                self._tell_of(incidents.update(x[axis], t), axis)
        elif events := self._axes[0].update(wrapped(x, *self._circle) if self._circle else x, t):
            self._tell_of(events, 0)
        if t >= self._newest:
            self._newest, self._behind = t, 0
        else:
            self._behind += 1
            self._ask_clock()

    def room(self, xs: Floats, ts: Floats) -> int:
        """How many of these rows to give to the estimator, and then to `update_many`, in one go.

        The count stops where the timeline is to be asked, so it sees what it would row by row.
        """
        first = _plain(xs.reshape(ts.size, -1)[:, 0])
        rows, self._newest, self._behind = _count_old(first, _plain(ts), self._newest, self._behind)
        return rows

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

    def clear_all(self) -> None:
        for event in self.incidents:
            self._tell(replace(event, time=self._newest, noticed=self._newest, active=False))

    def _configure(self, dimensions: int) -> None:
        self._axes = self._axes or [Incidents.new() for _ in range(dimensions)]
        spec = self._spec if dimensions == 1 else None
        for incidents in self._axes:
            incidents.configure(self._estimator.settings, spec, *self._sensitivity)

    def _ask_clock(self) -> None:
        if self._behind >= _FIRST_QUESTION and self._behind.bit_count() == 1:
            clock = self._estimator._timeline.settled()
            if clock.newest and (newest := clock.newest - clock.order.offset) < self._newest:
                self._newest, self._behind = newest, 0
                for incidents in self._axes:
                    incidents.set_back(newest)

    def _tell_of(self, events: list[Event], axis: int) -> None:
        for event in events:
            named = replace(event, series=self._series, axis=axis)
            if isinstance(named, Change) and named.active:
                self.changes = [*self.changes, named][-_REPORTED_CHANGES:]
            self._tell(named)


@compiled
def _count_old(values: Floats, times: Floats, newest: float, behind: int) -> tuple[int, float, int]:
    """Count the rows until the timeline is next asked. Also returns `newest` and `behind`."""
    for row in range(times.size):
        if abs(values[row]) <= HUGE:
            behind, newest = behind + 1 if times[row] < newest else 0, max(newest, times[row])
            if behind >= _FIRST_QUESTION and behind & (behind - 1) == 0:
                return row + 1, newest, behind
    return times.size, newest, behind


def _plain(numbers: Floats) -> Floats:
    """As a contiguous, writable float array: numba would compile again for any other kind."""
    return np.require(numbers, np.float64, ["C", "A", "W"])
