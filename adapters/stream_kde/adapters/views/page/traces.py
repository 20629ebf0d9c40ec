"""What the page keeps of a series beside its report: δ* over time, and its latest readings."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import PageSettings
from stream_kde.adapters.views.page.recent import Recent
from stream_kde.arrays import Floats
from stream_kde.clock.devices import Heard
from stream_kde.clock.rows import are_readings

_MOST_POINTS = 48
_FIRST_MARK, _GROWTH = 100, 1.3
_MOST_TRACED = 200
_MOST_FOLLOWED = 500  # series, at up to 24 KiB each


class Trace(msgspec.Struct, gc=False):
    """It observes its series in the pipeline, and passes the readings to `recent` if it has one."""

    knees: bytes = b""
    """Pairs of a time and δ*, as doubles. Lists would take six times the memory."""
    recent: Recent | None = None

    def points(self) -> Floats:
        """Rows of a time and δ*."""
        return np.frombuffer(self.knees, "<f8").reshape(-1, 2)

    def note(self, time: float | None, delta_star: float | None) -> None:
        """Add a point. Past the limit, drop the one whose neighbours are closest in time."""
        if time is None or delta_star is None:
            return
        rows = self.points()
        # A clock that stepped back writes over the time that it repeats.
        rows = np.vstack((rows[rows[:, 0] < time], (time, delta_star)))
        if len(rows) > _MOST_POINTS:
            rows = np.delete(rows, 1 + np.argmin(rows[2:, 0] - rows[:-2, 0]), axis=0)
        self.knees = rows.astype("<f8").tobytes()

    def update(self, x: Any, t: float) -> None:
        if self.recent and type(x) is float:
            self.recent.add(x, t)

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        if self.recent and xs.size == ts.size:
            known = are_readings(xs)
            self.recent.extend(xs[known], ts[known])

    def mark(self, kind: float, t: float) -> None:
        pass


class Traces(dict[str, Trace]):
    """By series. The first few hundred to come into memory have their readings followed."""

    def __missing__(self, series: str) -> Trace:
        return self.setdefault(series, Trace())

    def observe(self, pipeline: Pipeline) -> None:
        followed: set[str] = set()

        def observer(series: str) -> Trace:
            trace = self[series]
            if not trace.recent and len(followed) < _MOST_FOLLOWED:
                followed.add(series)
                trace.recent = Recent(pipeline.settings.for_series(series))
            return trace

        pipeline.observers.append(observer)


class TracingPipeline(Pipeline):
    """For the page of a file, which has no running reports: notes δ* as each series grows by 30%.

    Each note costs about a millisecond, so only the first `_MOST_TRACED` long series get them.
    """

    def __init__(self, settings: Settings) -> None:
        # As for the live page, each series keeps its history and watches for changes.
        super().__init__(replace(settings, page=PageSettings(enabled=True)))
        self.histories = Traces()
        self.histories.observe(self)
        self._traced: set[str] = set()
        self._seen: dict[str, int] = {}
        self._marks: dict[str, int] = {}

    def take(self, message: Message) -> None:
        earlier, self.changed = self.changed, set()
        super().take(message)
        for name in self.changed:
            self._advance(name, 1)
        earlier |= self.changed
        self.changed = earlier

    def extend(
        self, name: str, values: ArrayLike, times: ArrayLike, heard: Heard | None = None
    ) -> None:
        values, times = np.asarray(values), np.asarray(times)
        while len(times):
            room = self._marks.get(name, _FIRST_MARK) - self._seen.get(name, 0)
            super().extend(name, values[:room], times[:room], heard)
            self._advance(name, min(room, len(times)))
            values, times = values[room:], times[room:]

    def _advance(self, name: str, rows: int) -> None:
        seen = self._seen[name] = self._seen.get(name, 0) + rows
        if seen < self._marks.get(name, _FIRST_MARK):
            return
        self._marks[name] = round(seen * _GROWTH)
        if name in self.resident and (name in self._traced or len(self._traced) < _MOST_TRACED):
            self._traced.add(name)
            try:
                now = self.snapshot(name)
                self.histories[name].note(now.end, now.estimate.delta_star)
            except Exception as error:
                self.count("failed", name, 0, error)
