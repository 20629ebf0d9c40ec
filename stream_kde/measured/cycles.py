"""Finds a cycle of any period, from how the signal differs from itself at many lags.

Level k notes the value that holds once every 4^k readings, and compares it with the last 32 that it
noted, as a multiple-tau correlator does. A cycle is a lag at which these differences dip well below
their mean at the shorter lags: the signal has come back to where it was. The differences are capped
at their usual size, so that no fault code or change of range outweighs the rest.
"""

import math
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Record, Singles
from stream_kde.clock.held import Held
from stream_kde.jit import compiled, vectorised
from stream_kde.sums.points import holding

_LEVELS, _FACTOR, _LAGS = 9, 4, 32
# Each level of lags samples this many values in a row (a *run*). To save time, it then rests until
# the record has grown by half.
_RUN, _REST = 288, 0.5
_LEAST_REST = 4096  # a window shortens that rest, but not to fewer readings than this
_KEPT = 0.85  # of the sums after each run, so that a cycle that has stopped is forgotten
_LEVEL = np.dtype(
    [("step", "f8"), ("due", "f8"), ("taken", "i8"), ("weight", "f8"), ("usual", "f8")]
)
# At a cycle's lag, ln(difference / mean difference at shorter lags) must be below -_DEPTH, less an
# allowance for chance. The other two size that allowance, for few periods seen and for few values.
_DEPTH, _BY_PERIODS, _BY_TICKS = 0.15, 0.7, 2.4
# A cycle that the last review found needs only this share of that dip.
_ONCE_SEEN = 0.75


class Correlator(msgspec.Struct):
    levels: np.ndarray
    noted: np.ndarray  # past values minus the newest, so that float32 will do: (level, axis, lag)
    newest: np.ndarray  # by (level, axis)
    differences: np.ndarray  # by (level, lag)

    @classmethod
    def new(cls, dimensions: int, spacing: float, clock: float) -> Self:
        levels = np.zeros(_LEVELS, _LEVEL)
        levels["step"] = spacing * _FACTOR ** np.arange(_LEVELS)
        levels["due"] = clock + math.sqrt(0.2) * spacing
        noted = np.zeros((_LEVELS, dimensions, _LAGS), np.float32)
        return cls(levels, noted, np.zeros(noted.shape[:2]), np.zeros((_LEVELS, _LAGS), np.float32))

    def suits(self, recent: float, mean: float) -> bool:
        """Whether the lags suit readings with this recent spacing, and this mean over the record.

        Lags that were scaled to an opening burst of readings would all be shorter than a cycle.
        """
        return bool(min(recent, mean) / _FACTOR**3 < self.levels["step"][0] < _FACTOR * recent)

    def absorb(self, held: Held, window: float | None) -> None:
        arrays = self.levels, self.noted, self.newest, self.differences
        _absorb(held.values, held.clocks, *arrays, window or math.inf)

    def period(self, seen_before: bool) -> float | None:
        """The period of the shortest cycle, if there is any. Its multiples look like cycles too."""
        level, lag = _first_dip(self.levels, self.differences, _ONCE_SEEN if seen_before else 1.0)
        if not lag:
            return None
        # The dip lies at the vertex of a parabola through the squared differences around it.
        reach = max(min(lag // 6, _LAGS - 1 - lag), 1)
        heights = self.differences[level, lag - reach : lag + reach + 1].astype(np.float64) ** 2
        x = np.arange(-reach, reach + 1)
        curve = x * x - reach * (reach + 1) / 3
        slope, bend = heights @ x / (x @ x), heights @ curve / (curve @ curve)
        vertex = min(max(-slope / max(2 * bend, 1e-9 * abs(slope), 1e-300), -reach), reach)
        return float((lag + 1 + vertex) * self.levels["step"][level])


@compiled
def _first_dip(levels: Record, differences: Singles, strictness: float) -> tuple[int, int]:
    """The level and the index of the lag at which the signal first comes back, or zeros."""
    dips = np.zeros(_LAGS)
    for index in range(levels.size):
        found, ticks, total, deepest = differences[index], levels[index]["weight"] + 1e-9, 0.0, 0.0
        for lag in range(_LAGS - 1):
            total += found[lag] + 1e-20
            # Skip the short lags, which the finer level below covers. At this level's coarse step,
            # a dip there could be the alias of a faster cycle.
            if lag < (_LAGS // _FACTOR - 2 if index else 1) or ticks <= lag + 1:
                continue
            share = (found[lag] + 1e-20) * (lag + 1) / total
            chance = math.sqrt((_BY_PERIODS**2 * (lag + 1) + _BY_TICKS**2) / ticks)
            lowest = found[lag] <= min(found[lag - 1], found[lag + 1])
            if lowest and share < math.exp(-(_DEPTH + chance) * strictness):
                dips[lag], deepest = 1 - share, max(deepest, 1 - share)
        for lag in range(_LAGS):
            # A harmonic dips less than the period does, and the period's multiples about as much.
            if dips[lag] > 0.6 * deepest:
                return index, lag
    return 0, 0


@vectorised
def _absorb(
    values: Floats,
    clocks: Floats,
    levels: Record,
    noted: Singles,
    newest: Floats,
    differences: Singles,
    window: float,
) -> None:
    for index in range(levels.size):
        level, i = levels[index], 0
        while level["due"] < clocks[-1]:
            if clocks[i + 1] <= level["due"]:
                i += 1
                if clocks[i + 1] <= level["due"]:
                    i = holding(clocks, level["due"], i, clocks.size - 1)
            for axis in range(values.shape[1]):
                total = np.float32(0)
                change = np.float32(min(max(newest[index, axis] - values[i, axis], -1e30), 1e30))
                for lag in range(_LAGS - 1, 0, -1):
                    noted[index, axis, lag] = noted[index, axis, lag - 1] + change
                noted[index, axis, 0], newest[index, axis] = change, values[i, axis]
                for lag in range(_LAGS):
                    total += abs(noted[index, axis, lag])
                if level["taken"] >= _LAGS and total > 1e-30:
                    # `usual` tracks the 90th percentile of `total`, and caps what an outlier adds.
                    usual = level["usual"] or total
                    level["usual"] = usual * (1.09 if total > usual else 0.99)
                    scale, squares = np.float32(_LAGS / max(total, usual)), np.float32(1e-30)
                    for lag in range(_LAGS):
                        scaled = abs(noted[index, axis, lag]) * scale
                        differences[index, lag] += scaled
                        squares += scaled * scaled
                    # A value counts less if few of its differences are large, as after a spike.
                    level["weight"] += (total * scale) ** 3 / (_LAGS**2 * squares * values.shape[1])
            level["taken"] += 1
            level["due"] = max(level["due"] + level["step"], level["due"] * (1 + 1e-12))
            # Skip a reading that holds for longer than all the lags.
            idle = np.floor((clocks[i + 1] - level["due"]) / level["step"])
            if idle > _LAGS:
                level["due"], level["taken"] = level["due"] + idle * level["step"], 0
            elif level["taken"] == _RUN:
                longest = max(window / 2, _LEAST_REST * levels[0]["step"])
                rest = min(_REST * level["due"], longest) - _RUN * level["step"]
                level["taken"] = 0 if rest > 0 else _LAGS
                level["due"] += max(np.floor(rest / level["step"]), 0.0) * level["step"]
                kept = min(_KEPT, math.exp(-2 * _RUN * level["step"] / window))
                level["weight"] *= kept
                for lag in range(_LAGS):
                    differences[index, lag] *= kept
