"""Measures a signal's δ* afresh from one stretch of fast readings.

A long-lived estimator will not do: once a device has slowed it sees a held signal, whose δ* is
longer, and acting on that would slow the device without end.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.estimator import StreamKDE
from stream_kde.plans.answers import resonant
from stream_kde.plans.behaviour import Behaviour, changed_pace
from stream_kde.settings import Settings
from stream_kde.status import Status

# Without a budget of its own, δ* would depend on how long each check happened to last.
BUDGET = 1_000
_FIRST_LOOK, _GROWTH = 128, 1.15
# `ready` needs about 100, which leaves δ* too rough to act on.
_INDEPENDENT = 400
_TRACE, _TRACED_A_KNEE = 4_096, 4


class Advice(NamedTuple):
    interval: float  # infinite for a constant
    spacing: float
    avoid: tuple[float, ...] = ()


class Check(msgspec.Struct):
    estimator: StreamKDE
    advice: Advice | None = None  # while it is settled
    readings: int = 0
    look_at: int = _FIRST_LOOK
    patience: int = 2_000  # readings, after which a check that has seen a change starts again
    # A sample of the readings, a few for each δ*, from which to learn how the signal behaves.
    values: list[tuple[float, ...]] = []
    times: list[float] = []
    stride: float = 0.0

    @classmethod
    def new(cls, settings: Settings) -> Self:
        kept = ("inflation", "max_hold", "bounds", "circular", "at")
        return cls(StreamKDE(settings.n or BUDGET, **{key: getattr(settings, key) for key in kept}))

    def add(self, value: tuple[float, ...], time: float) -> bool:
        """Take a reading, and say whether the advice was looked at again."""
        reading: Any = value if len(value) > 1 else value[0]
        self.estimator.update(reading, time)
        self.readings += 1
        if not self.times or time >= self.times[-1] + self.stride:
            self.values.append(value)
            self.times.append(time)
            if len(self.times) > _TRACE:
                del self.values[: _TRACE // 8], self.times[: _TRACE // 8]
        if self.readings < self.look_at:
            return False
        self._look()
        return True

    def behaviours(self, lag: float) -> list[Behaviour]:
        return [Behaviour.of(axis, np.array(self.times), lag) for axis in self._axes()]

    def _axes(self) -> list[Floats]:
        return list(np.array(self.values).T)

    def _look(self) -> None:
        estimate = self.estimator.estimate()
        status, knee, spacing = estimate.status, estimate.delta_star, estimate.spacing
        self.look_at, self.advice = math.ceil(self.readings * _GROWTH), None
        if status == Status.CONSTANT and spacing:
            self.advice = Advice(math.inf, spacing)
        if not (knee and spacing):
            return
        self.stride = knee / _TRACED_A_KNEE
        ripe = (estimate.effective_readings or 0) >= _INDEPENDENT
        mixed = ripe and any(changed_pace(x, np.array(self.times), knee) for x in self._axes())
        if status == Status.DRIFTING or mixed:
            if self.readings >= self.patience:
                self._start_again()
        elif ripe and status in (Status.READY, Status.UNDERSAMPLED):
            avoid = resonant(estimate.inflation, estimate.settings.inflation)
            self.advice = Advice(knee, spacing, avoid)

    def _start_again(self) -> None:
        """With more patience, because a slow signal looks like drift in a short record."""
        self.estimator = Check.new(self.estimator.settings).estimator
        self.patience, self.readings, self.look_at = 2 * self.readings, 0, _FIRST_LOOK
        self.values, self.times, self.stride = [], [], 0.0
