"""Keeps what each estimator was fed in a temporary file, so that it can be gone over again."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.estimator import StreamKDE
from stream_kde.plans.recorded import held_in

_WAITING = 1 << 11  # numbers that a series keeps in memory


class Track:
    """One series' readings, and the marks of its gaps, in a spool that it shares with others."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._axes = spool, 0
        self._waiting = array("d")  # rows of a time and its values
        self._places: list[Place] = []

    def update(self, x: Any, t: float) -> None:
        waiting = self._waiting
        waiting.append(t)
        if type(x) is tuple:
            self._axes = len(x)
            waiting.extend(x)
        else:
            self._axes = 1
            waiting.append(x)
        if len(waiting) >= _WAITING:
            self._spill()

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        rows = np.column_stack((ts, xs))
        self._axes = rows.shape[1] - 1
        self._waiting.frombytes(rows.tobytes())
        if len(self._waiting) >= _WAITING:
            self._spill()

    def mark(self, kind: float, t: float) -> None:
        if self._axes:
            self.update((kind,) * self._axes, t)

    def held(self, estimator: StreamKDE, *, rates: bool = True) -> Iterator[Held]:
        """The readings as the series' estimator held them. Without `rates`, a counter's counts."""
        settings = estimator.settings if rates else replace(estimator.settings, counter=False)
        return held_in(self._pieces(), settings, untimed=estimator._timeline.untimed)

    def _pieces(self) -> Iterator[tuple[Floats, Floats]]:
        yield from (self._split(self._spool.get(place)) for place in self._places)
        if self._waiting:
            yield self._split(self._waiting.tobytes())

    def _split(self, data: bytes) -> tuple[Floats, Floats]:
        rows = np.frombuffer(data).reshape(-1, self._axes + 1)
        return rows[:, 1:].copy(), rows[:, 0].copy()

    def _spill(self) -> None:
        self._places.append(self._spool.put(self._waiting.tobytes()))
        self._waiting = array("d")


@contextmanager
def tracking(pipeline: Pipeline, wanted: Callable[[str], bool]) -> Iterator[dict[str, Track]]:
    """Yields a dict that gains a track for each wanted series as the pipeline meets it."""
    tracks: dict[str, Track] = {}
    with Spool() as spool:
        pipeline.observers.append(
            lambda name: tracks.setdefault(name, Track(spool)) if wanted(name) else None
        )
        yield tracks
