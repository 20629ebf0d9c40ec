"""The paper's estimate f̂ for each grid pair (r, γ).

The pair (r*, γ*) has the cadence δ*, and the paper's formulas space the other pairs around it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import kernels, schedule
from stream_kde.arrays import Floats
from stream_kde.density.circle import wrapped
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.kernel_choice import ORDERS
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above
from stream_kde.measured.selection import Pair
from stream_kde.measured.smoother import as_rows

# Neighbouring γ are at least this many rungs apart, so that their estimates differ.
_RUNGS_PER_GAMMA = 2
_CURVE_POINTS = 120
_EXACT_POWERS = 22  # of ten, in a float


@dataclass(frozen=True)
class Cell:
    """A pair's estimate from `count` readings, `cadence` seconds apart, from `offset` seconds on.

    They span the whole record, or window. The seconds are counted from the first reading and leave
    outages out. The kernel has order r and reaches `bandwidth` to either side, with a number for
    each axis if there are several.

    If the cadence's lane started late, it has missed the first `inferred` of those readings. The
    density of all readings in that stretch of time stands in for them.
    """

    cadence: float
    count: int
    offset: float
    inferred: int
    _sums_taken: Callable[[], Floats] = field(repr=False, compare=False)
    bandwidth: float | tuple[float, ...]
    _order: int = field(repr=False, compare=False)
    _calibration: Calibration = field(repr=False, compare=False)

    def pdf(self, xs: ArrayLike) -> Floats:
        """As the formula gives it, so an order above 2 can dip below zero."""
        bandwidths, basis = np.atleast_1d(self.bandwidth), self._calibration.bank.basis
        points, shape = as_rows(xs, bandwidths.size)
        smooth = partial(basis.smooth, self._shares(), self._order, bandwidths)
        return np.reshape(sum(map(smooth, self._images(points))), shape)

    def curve(self) -> tuple[Floats, Floats]:
        """Values around the bulk of the readings, and `pdf` there. Of several axes, the first's."""
        lattice, h = self._calibration.bank.lattice, float(np.ravel(self.bandwidth)[0])
        knots, masses = lattice.axis(0), lattice.marginal(self._shares(), 0)
        knots, masses = knots[masses > 0], masses[masses > 0]
        xs = _points_to_draw(knots, masses, h)
        if circle := self._calibration.settings.circular:
            xs = np.unique([*wrapped(xs, *circle), circle[0], math.nextafter(circle[1], -math.inf)])
        terms = sum(kernels.terms(self._order, knots, each, h) for each in self._images(xs))
        return xs, masses @ terms

    def _images(self, points: Floats) -> list[Floats]:
        """A kernel reaches a value on a circle directly, or by going round either way."""
        if not (circle := self._calibration.settings.circular):
            return [points]
        return [wrapped(points, *circle) + turns * (circle[1] - circle[0]) for turns in (-1, 0, 1)]

    def _shares(self) -> Floats:
        """Each cell's share of the readings."""
        taken, (sums, seconds, _) = self._sums_taken(), self._calibration.blocks
        if self.inferred:
            # The share of each block that lies within the time that was missed.
            missed = ((self.inferred * self.cadence - seconds.cumsum()) / seconds + 1).clip(0, 1)
            missed[0] += 1e-9  # which rounding can leave at 0 for a very short time
            taken += self.inferred * np.einsum("b,bc", missed, sums) / (missed @ seconds)
        return np.asarray(taken / self.count)


def _points_to_draw(knots: Floats, masses: Floats, h: float) -> Floats:
    """Where to evaluate a curve, so that no points are spent on empty parts of the axis.

    The axis is cut into stretches one bandwidth long. The heaviest get points, as do those beside.
    """
    centre = knots[masses.argmax()]
    places = np.floor((knots - centre) / h)
    (starts,) = np.concatenate(([True], places[1:] != places[:-1])).nonzero()
    heaviest = starts[(-np.add.reduceat(masses, starts)).argsort()[: _CURVE_POINTS // 3]]
    stretches = sorted({at + side for at in places[heaviest].tolist() for side in (-1, 0, 1)})
    each = min(max(_CURVE_POINTS // len(stretches), 2), 16)
    xs: Floats = centre + h * np.add.outer(stretches, np.arange(each + 1) / each).ravel()
    digits = 3 - math.floor(math.log10(h))  # so that a report prints them short
    return np.unique(xs.round(digits) if abs(digits) <= _EXACT_POWERS else xs)


def cells_of(calibration: Calibration, selected: Calibration) -> dict[Pair, Cell]:
    """Every pair's estimate. Where δ* is the readings' own spacing, each takes every reading.

    The sums come from `calibration`, and δ* from `selected`. These differ only within a stream's
    first batch, when δ* is taken from slightly fewer readings so that it does not flicker.
    """
    choice, knee, cells = selected.choice, selected.knee.rung, {}
    rungs = _paper_rungs(2.0 ** round(math.log2(choice.n)), choice.bandwidths.shape[-1])
    shift = (knee or 0) - rungs[choice.order, selected.gamma_star]
    lanes = {
        rung_above(c): i for i, c in enumerate(calibration.bank.lanes.table["cadence"].tolist())
    }
    sample = cache(partial(_sample, calibration, lanes))  # many pairs come to the same rung
    samples = {
        own: sample(None if knee is None else _nearest(calibration, own + shift, [knee, *lanes]))
        for own in set(rungs.values())
    }
    for order in range(1, ORDERS[-1] + 1):
        bandwidths = tuple(calibration.choice.bandwidth(order).tolist())
        bandwidth = bandwidths if len(bandwidths) > 1 else bandwidths[0]
        for gamma in schedule.gamma_grid(len(bandwidths)):
            cells[order, gamma] = Cell(*samples[rungs[order, gamma]], bandwidth, order, calibration)
    return cells


@lru_cache
def _paper_rungs(n: float, dimensions: int) -> dict[Pair, int]:
    """The cadences that the paper gives each pair for n readings, in its own unit of time."""
    rungs = {}
    for order in range(1, ORDERS[-1] + 1):
        h, previous = schedule.bandwidth(n, order, dimensions), -math.inf
        for gamma in schedule.gamma_grid(dimensions)[:-1]:
            own = rung_above(schedule.covariance_time(h, gamma, dimensions) + 1e-300)
            rungs[order, gamma] = previous = int(max(own, previous + _RUNGS_PER_GAMMA))
    # The fixed design is one cadence for every order, slow enough whatever γ₀ is.
    fixed = max(rungs.values()) + _RUNGS_PER_GAMMA
    return rungs | {(order, math.inf): fixed for order, _ in rungs}


def _nearest(calibration: Calibration, rung: int, offered: list[int]) -> int:
    """The rung nearest to this one among those that the trace holds and those `offered`."""
    if trace := calibration.trace:
        offered.append(max(rung, trace.fastest, fastest_rung(calibration.spacing)))
    return min(offered, key=lambda other: (abs(other - rung), other))


def _sample(
    calibration: Calibration, lanes: dict[int, int], rung: int | None
) -> tuple[float, int, float, int, Callable[[], Floats]]:
    """The readings at a rung: their cadence, count, offset, number inferred and (lazily) sums.

    They come from its lane or from the trace, whichever has more. The rung None is every reading.
    """
    bank, trace, readings = calibration.bank, calibration.trace, int(calibration.readings)
    if rung is None:
        sums = calibration.totals * (readings / calibration.blocks.seconds.sum())
        return calibration.evidence.spacing, readings, bank.start, 0, sums.copy
    cadence, count, first_tick = cadence_of(rung), 0, bank.clock + cadence_of(rung) / 2
    taken: Callable[[], Floats] = partial(np.zeros, bank.basis.size)
    if rung in lanes:
        lane, taken = bank.lanes.table[lanes[rung]], partial(bank.lanes.total, lanes[rung])
        count = int(lane["next"] - lane["first"])
        first_tick = float(lane["origin"] + lane["first"] * cadence)
    if trace and rung >= trace.fastest:
        start, traced = trace.taken_at(rung)
        if len(traced) >= max(count, 1):
            first_tick, count, taken = start, len(traced), partial(bank.basis.sums_of, traced)
    inferred = max(math.floor((first_tick - bank.start) / cadence), 0 if count else 1)
    return cadence, count + inferred, first_tick - inferred * cadence, inferred, taken
