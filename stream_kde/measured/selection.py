"""δ*, and the cadence of each of the paper's pairs (r, γ). The lanes choose, and the pairs name.

The inflation of a cadence δ is the variance of a density from n readings δ apart, over that from n
independent readings:

    I(δ) = S/(C₀·δ) + excess(δ)

The first term is the variance that even the full-rate estimate would have in that time. The excess
is what thinning adds to it, and a lane measures it. It changes slowly with δ, except where a
cadence resonates with a cycle.

A smooth curve through the lanes' I meets the limit at the *time unit* τ. δ* is the first cadence
from τ up that its own lane does not show to be beyond the limit. That cadence is then given to the
pair (r*, γ*), where γ* is the measured roughness γ̂ rounded to the grid, and the paper's formulas
space the other pairs around it.
"""

import math
import statistics
from functools import cached_property, lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from stream_kde import schedule
from stream_kde.arrays import Floats
from stream_kde.measured.kernel_choice import ORDERS
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above

Pair = tuple[int, float]

# Neighbouring γ are at least this many rungs apart, so that their estimates differ.
_RUNGS_PER_GAMMA = 2
# I is near (1 + (S/C₀δ)^p)^(1/p) with p from 1¼ for a noisy path to 2 for a smooth one.
_POWER = 1.5
_NEAR = 3  # rungs from the knee, within which lanes shape the smooth curve
# A lane's own excess outweighs the smooth curve once it has run for this share of the record.
_PRIOR_SHARE = 1 / 32
# A lane is beyond the limit only if it stays so with its excess lowered by this many errors.
_STANDARD_ERRORS = 2.0
# Within about this share of a period, the readings of a cycle repeat each other.
_OF_A_CYCLE = 0.1


class Lane(NamedTuple):
    """What a lane's comparisons with the full-rate sums have shown."""

    excess: float  # in units of C₀
    share: float  # of the record, over which it was compared
    error: float  # the relative standard error of the excess


class Inflation:
    """I(δ) by rung, for a signal with the correlation time S/C₀ = `time`."""

    def __init__(self, time: float, spacing: float, limit: float, lanes: dict[int, Lane]) -> None:
        self.time, self.spacing, self.limit, self.lanes = time, spacing, limit, lanes
        self._scale = 1.0
        knee = self.least_within(limit)
        ratios = [
            self._excess(rung) / self._smooth_excess(rung)
            for rung in lanes
            if abs(rung - knee) <= _NEAR
        ]
        # A median, so that no resonant lane bends the curve.
        self._scale = statistics.median_low(ratios) if len(ratios) > 2 else 1.0

    def least_within(self, bound: float) -> int:
        """The fastest rung at which the smooth curve is within the bound."""
        start = max(fastest_rung(self.spacing), rung_above(self.time / bound + 1e-300))
        bound = max(bound, 1 + 1e-3)
        return next(r for r in count(start) if self._repeated(r) + self._smooth_excess(r) <= bound)

    def at(self, rung: int, errors: float = 0.0) -> float:
        """I by the rung's own lane if it has one, less so many of its standard errors."""
        error = self.lanes[rung].error if rung in self.lanes else 0.0
        return self._repeated(rung) + self._excess(rung) / (1 + errors * error)

    def _repeated(self, rung: int) -> float:
        return self.time / cadence_of(rung)

    def _smooth_excess(self, rung: int) -> float:
        repeated = min(self._repeated(rung), 1e6)
        return min(self._scale * (math.pow(1 + repeated**_POWER, 1 / _POWER) - repeated), 1.0)

    def _excess(self, rung: int) -> float:
        if (lane := self.lanes.get(rung)) is None:
            return self._smooth_excess(rung)
        weight = lane.share / (lane.share + _PRIOR_SHARE)
        return weight * lane.excess + (1 - weight) * self._smooth_excess(rung)


def time_unit(inflation: Inflation, before: int | None, slack: float) -> int | None:
    """The rung of τ, or None if the readings' own spacing is within the limit.

    So that δ* does not flicker, the rung that was chosen `before` stands until its inflation
    exceeds the limit by the factor `slack`, or a faster rung is within the limit.
    """
    limit = inflation.limit
    if inflation.time / inflation.spacing <= limit * slack ** (1 if before is None else -1):
        return None
    if before is None:
        return inflation.least_within(limit)
    return min(max(before, inflation.least_within(limit * slack)), inflation.least_within(limit))


def out_of_step(period: float) -> int:
    """A rung at which a cycle's readings stop repeating each other, and fall at ever new phases."""
    first = rung_above(_OF_A_CYCLE * period)
    return min(range(first, first + 3), key=lambda r: abs(period / cadence_of(r) % 1 - 0.5))


def select(inflation: Inflation, unit: int, slack: float, cycle: float | None = None) -> int:
    """The rung of δ*: the first from the time unit up that its own lane does not rule out.

    The smooth curve knows nothing of resonance. So where there is a `cycle`, a lane that passes is
    preferred to any rung without one, and such a rung must not keep to a few of its phases.
    """

    def passes(rung: int) -> bool:
        return inflation.at(rung, _STANDARD_ERRORS) <= inflation.limit * slack

    passing = filter(passes, count(unit))
    if cycle is None:
        return next(passing)
    tried = [rung for rung in inflation.lanes if 0 <= rung - unit <= _NEAR and passes(rung)]
    return min(tried) if tried else next(r for r in passing if not _in_step(r, cycle))


def _in_step(rung: int, period: float) -> bool:
    """Whether up to four cadences come to whole periods, as far as the period can be known."""
    periods = cadence_of(rung) / period
    return periods < 20 and any(abs(math.remainder(k * periods, 1)) < 0.05 for k in range(1, 5))


class Knee:
    """δ*, and the inflation around it. There is no rung where δ* is the readings' own spacing."""

    def __init__(self, measured: Inflation, rung: int | None) -> None:
        self._measured, self.rung = measured, rung
        self.cadence = measured.spacing if rung is None else cadence_of(rung)

    @cached_property
    def cadences(self) -> Floats:
        """The readings' own spacing, and then rungs from well below δ* to well above."""
        return np.array([self._measured.spacing, *map(cadence_of, self._rungs)])

    @cached_property
    def inflation(self) -> Floats:
        """I at each of the `cadences`."""
        measured = self._measured
        return np.array([measured.time / measured.spacing, *map(measured.at, self._rungs)])

    @property
    def _rungs(self) -> range:
        measured, limit = self._measured, self._measured.limit
        time = max(measured.time, measured.spacing)
        ends = time / (4 * limit), time * max(4, 2 / (limit - 1)), self.cadence
        wanted = [*map(rung_above, ends), *measured.lanes]
        return range(max(fastest_rung(measured.spacing), min(wanted)), max(wanted) + 2)


def nearest_gamma(gamma_hat: float | None, dimensions: int) -> float:
    """γ̂ rounded to the grid. While it is unknown, every axis is taken for a diffusion."""
    roughness = dimensions / 2 if gamma_hat is None else gamma_hat
    return min(schedule.gamma_grid(dimensions), key=lambda gamma: abs(gamma - roughness))


def pair_rungs(n: float, dimensions: int, selected: Pair, rung: int) -> dict[Pair, int]:
    """The cadences for n readings that the paper gives each pair, scaled to the selected one's."""
    rungs = _unscaled_rungs(2.0 ** round(math.log2(n)), dimensions)
    return {pair: rung + own - rungs[selected] for pair, own in rungs.items()}


@lru_cache
def _unscaled_rungs(n: float, dimensions: int) -> dict[Pair, int]:
    rungs = {}
    for order in range(1, ORDERS[-1] + 1):
        h, previous = schedule.bandwidth(n, order, dimensions), -math.inf
        for gamma in schedule.gamma_grid(dimensions)[:-1]:
            own = rung_above(schedule.covariance_time(h, gamma, dimensions) + 1e-300)
            rungs[order, gamma] = previous = int(max(own, previous + _RUNGS_PER_GAMMA))
    # The fixed design is one cadence for every order, slow enough whatever γ₀ is.
    fixed = max(rungs.values()) + _RUNGS_PER_GAMMA
    return rungs | {(order, math.inf): fixed for order, _ in rungs}
