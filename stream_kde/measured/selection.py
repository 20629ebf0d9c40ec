"""Chooses δ*, from the correlation time and from what the lanes have measured.

The inflation of a cadence δ is the variance of a density from n readings δ apart, over that from n
independent readings:

    I(δ) = S/(C₀·δ) + excess(δ)

The first term is the variance that even the full-rate estimate would have in that time. The excess
is what thinning adds to it, and a lane measures it. It changes slowly with δ, except where a
cadence resonates with a cycle.

A smooth curve through the lanes' I meets the limit at the *time unit* τ. δ* is the first cadence
from τ up that its own lane does not show to be beyond the limit.
"""

import math
from dataclasses import dataclass
from itertools import count
from statistics import median_low
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above

Pair = tuple[int, float]

# The smooth curve is I = (1 + (S/C₀δ)^p)^(1/p), with its excess scaled to the lanes'. The true p is
# from 1¼ for a noisy path to 2 for a smooth one.
_POWER = 1.5
_NEAR = 3  # rungs from the knee, within which lanes shape the smooth curve
# A lane rules its cadence out only if its inflation is over the limit by this many standard errors.
_STANDARD_ERRORS = 2.0
# Within about this share of a period, the readings of a cycle repeat each other.
_OF_A_CYCLE = 0.1


class Lane(NamedTuple):
    """What a lane's comparisons with the full-rate sums have shown."""

    excess: float  # in units of C₀
    blocks: float  # over which it was compared
    error: float  # the relative standard error of the excess


@dataclass
class Knee:
    """δ* and the inflation around it, for a signal with the correlation time S/C₀ = `time`.

    `time_unit` is the rung of τ, and `rung` that of δ*. Both are None if the readings' own spacing
    is within the limit. `before` is the time unit of the last review. So that δ* does not flicker,
    it stands until its inflation is over `limit` times `slack`, or a faster rung is within `limit`.
    """

    time: float
    spacing: float
    limit: float
    lanes: dict[int, Lane]
    before: int | None = None
    slack: float = 1.0
    cycle: float | None = None

    def __post_init__(self) -> None:
        self._scale = 1.0
        rough = self._least_within(self.limit)
        near = [rung for rung in self.lanes if abs(rung - rough) <= _NEAR]
        if len(near) > 2:
            # A median, so that no resonant lane bends the curve.
            self._scale = median_low(self._excess(r) / self._smooth_excess(r) for r in near)
        self.time_unit = self._time_unit()
        self.rung = None if self.time_unit is None else self._select(self.time_unit)
        self.cadence = self.spacing if self.rung is None else cadence_of(self.rung)

    @property
    def cadences(self) -> Floats:
        """The readings' own spacing, and then rungs from well below δ* to well above."""
        return np.array([self.spacing, *map(cadence_of, self._rungs())])

    @property
    def inflation(self) -> Floats:
        """I at each of the `cadences`."""
        return np.array([self.time / self.spacing, *map(self._inflation, self._rungs())])

    def _time_unit(self) -> int | None:
        unit, limit, before = None, self.limit, self.before
        if self.time / self.spacing > limit * self.slack ** (1 if before is None else -1):
            unit = self._least_within(limit)
            if before is not None:
                unit = min(max(before, self._least_within(limit * self.slack)), unit)
        # A cycle averages out in the long run and so adds little to S, yet close readings of it
        # still repeat each other.
        if self.cycle and (least := _out_of_step(self.cycle)) >= fastest_rung(self.spacing):
            return least if unit is None else max(unit, least)
        return unit

    def _select(self, unit: int) -> int:
        """The first rung from the time unit up that its own lane does not rule out.

        Only a lane can show that a cadence resonates with a cycle. So where there is a cycle, a
        nearby rung whose lane passes is preferred. Failing that, rungs are skipped if they would
        sample only a few phases of the cycle, as half its period would.
        """

        def passes(rung: int) -> bool:
            return self._inflation(rung, _STANDARD_ERRORS) <= self.limit * self.slack

        passing = filter(passes, count(unit))
        if self.cycle is None:
            return next(passing)
        tried = [rung for rung in self.lanes if 0 <= rung - unit <= _NEAR and passes(rung)]
        return min(tried) if tried else next(r for r in passing if not _in_step(r, self.cycle))

    def _least_within(self, bound: float) -> int:
        """The fastest rung at which the smooth curve is within the bound."""
        rung = max(fastest_rung(self.spacing), rung_above(self.time / bound + 1e-300))
        while self.time / cadence_of(rung) + self._smooth_excess(rung) > max(bound, 1 + 1e-3):
            rung += 1
        return rung

    def _inflation(self, rung: int, errors: float = 0.0) -> float:
        """I by the rung's own lane if it has one, less so many of its standard errors."""
        error = self.lanes[rung].error if rung in self.lanes else 0.0
        return self.time / cadence_of(rung) + self._excess(rung) / (1 + errors * error)

    def _smooth_excess(self, rung: int) -> float:
        repeated = min(self.time / cadence_of(rung), 1e6)
        return min(self._scale * (math.pow(1 + repeated**_POWER, 1 / _POWER) - repeated), 1.0)

    def _excess(self, rung: int) -> float:
        """The lane's excess, shrunk towards the smooth curve, which weighs as much as one block."""
        excess, blocks, _ = self.lanes.get(rung, (0.0, 0.0, 0.0))
        return (blocks * excess + self._smooth_excess(rung)) / (blocks + 1)

    def _rungs(self) -> range:
        time = max(self.time, self.spacing)
        ends = time / (4 * self.limit), time * max(4, 2 / (self.limit - 1)), self.cadence
        wanted = [*map(rung_above, ends), *self.lanes]
        return range(max(fastest_rung(self.spacing), min(wanted)), max(wanted) + 2)


def _out_of_step(period: float) -> int:
    """The fastest rung worth using for a cycle: about a tenth of its period, but no divisor of it.

    Of three rungs, it takes the one whose readings in one period fall midway between the last's.
    """
    first = rung_above(_OF_A_CYCLE * period)
    return min(range(first, first + 3), key=lambda r: abs(period / cadence_of(r) % 1 - 0.5))


def _in_step(rung: int, period: float) -> bool:
    """Whether readings at this rung return to the same phase of the cycle within four readings.

    For a cadence of over 20 periods, the period is not known well enough to tell.
    """
    periods = cadence_of(rung) / period
    return periods < 20 and any(abs(math.remainder(k * periods, 1)) < 0.05 for k in range(1, 5))
