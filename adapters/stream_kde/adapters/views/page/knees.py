"""What the page keeps of a series beside its report: δ* over time, and its latest readings."""

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import PageSettings
from stream_kde.adapters.views.page.recent import MOST_FOLLOWED, Recent
from stream_kde.arrays import Floats
from stream_kde.clock.devices import Heard

_MOST_POINTS = 48
_FIRST_MARK, _GROWTH = 100, 1.3
MOST_TRACED = 200


class Trace(msgspec.Struct, gc=False):
    knees: bytes = b""  # see `points`
    recent: Recent = msgspec.field(default_factory=Recent)


class Traces(dict[str, Trace]):
    """By series. The first few hundred to come into memory have their readings followed."""

    def observe(self, pipeline: Pipeline) -> None:
        followed: set[str] = set()

        def observer(series: str) -> Recent:
            recent = self.setdefault(series, Trace()).recent
            if len(followed) < MOST_FOLLOWED:
                followed.add(series)
                recent.follow(pipeline.settings.for_series(series))
            return recent

        pipeline.observers.append(observer)


def points(history: bytes) -> Floats:
    """Rows of a time and δ*. They are kept as bytes, which take a sixth of the memory of lists."""
    return np.frombuffer(history, "<f8").reshape(-1, 2)


def extended(history: bytes, time: float | None, delta_star: float | None) -> bytes:
    """With one more point, and if need be without the one that is missed least."""
    if time is None or delta_star is None:
        return history
    rows = points(history)
    # A clock that stepped back writes over the time that it repeats.
    rows = np.vstack((rows[rows[:, 0] < time], (time, delta_star)))
    if len(rows) > _MOST_POINTS:
        rows = np.delete(rows, 1 + np.argmin(rows[2:, 0] - rows[:-2, 0]), axis=0)
    return rows.astype("<f8").tobytes()


class TracingPipeline(Pipeline):
    """Notes δ* each time a series has grown by a share, since a file's length is not known ahead.

    Each note costs about a millisecond, so only the first `MOST_TRACED` long series get them.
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
        if name in self.resident and (name in self._traced or len(self._traced) < MOST_TRACED):
            self._traced.add(name)
            try:
                now, trace = self.snapshot(name), self.histories[name]
                trace.knees = extended(trace.knees, now.end, now.estimate.delta_star)
            except Exception as error:
                self.count("failed", name, 0, error)
