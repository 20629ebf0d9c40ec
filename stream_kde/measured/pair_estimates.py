"""The paper's estimate f̂ for each grid pair (r, γ)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import kernels, schedule
from stream_kde.arrays import Floats
from stream_kde.density.circle import wrapped
from stream_kde.jit import vectorised
from stream_kde.measured import kernel_choice
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above
from stream_kde.measured.selection import Pair, pair_rungs
from stream_kde.measured.smoother import as_rows

# The cadence, count, offset and inferred readings of a `Cell`, and what sums the others.
_Sample = tuple[float, int, float, int, Callable[[], Floats | float]]

_CURVE_POINTS = 120
_EXACT_POWERS = 22  # of ten, in a float
_MOST_TERMS = kernels.coefficients(kernel_choice.ORDERS[-1]).size


@dataclass(frozen=True)
class Cell:
    """A pair's estimate from `count` readings, `cadence` seconds apart, from `offset` seconds on.

    They span the whole record, or window. The seconds are counted from the first reading and leave
    outages out. The kernel has order r and reaches `bandwidth` to either side, with a number for
    each axis if there are several.

    A fast cadence that was taken up late has missed its first `inferred` readings. The full-rate
    density of that stretch of time stands in for them.
    """

    cadence: float
    bandwidth: float | tuple[float, ...]
    count: int
    offset: float
    inferred: int
    _calibration: Calibration = field(repr=False, compare=False)
    _order: int = field(repr=False, compare=False)
    _sums_taken: Callable[[], Floats | float] = field(repr=False, compare=False)

    def pdf(self, xs: ArrayLike) -> Floats:
        """As the formula gives it, so an order above 2 can dip below zero."""
        bandwidths, basis = np.atleast_1d(self.bandwidth), self._calibration.bank.basis
        points, shape = as_rows(xs, bandwidths.size)
        smooth = partial(basis.smooth, self._shares(), self._order, bandwidths)
        if circle := self._calibration.settings.circular:
            images = (wrapped(points, *circle) + turn for turn in _turns(circle))
            return np.reshape(sum(map(smooth, images)), shape)
        return smooth(points).reshape(shape)

    def curve(self) -> tuple[Floats, Floats]:
        """Values around the bulk of the readings, and `pdf` there. Of several axes, the first's."""
        lattice, h = self._calibration.bank.lattice, np.ravel(self.bandwidth)[0]
        masses = lattice.marginal(self._shares(), 0)
        knots, masses = lattice.axis(0)[masses > 0], masses[masses > 0]
        xs = _points_to_draw(knots, masses, h)
        if circle := self._calibration.settings.circular:
            xs = np.append(wrapped(xs, *circle), (circle[0], math.nextafter(circle[1], -math.inf)))
            knots, masses = np.add.outer(_turns(circle), knots).ravel(), np.tile(masses, 3)
        xs = np.unique(xs)
        own, pdf = kernels.coefficients(self._order).tolist(), np.empty(xs.size)
        terms = (0.0,) * (_MOST_TERMS - len(own)) + tuple(own[::-1])
        _sum_within_reach(knots, masses, h, terms, xs, pdf)
        return xs, pdf

    def _shares(self) -> Floats:
        """Each cell's share of the readings."""
        sums, blocks = self._sums_taken(), self._calibration.blocks
        if self.inferred:
            sums += self.inferred * blocks.mean_of_first(self.inferred * self.cadence)
        return np.asarray(sums / self.count)


def _turns(circle: tuple[float, float]) -> Floats:
    """A kernel reaches a value on a circle directly, or by going round either way."""
    return (circle[1] - circle[0]) * np.arange(-1.0, 2.0)


def _points_to_draw(knots: Floats, masses: Floats, h: float) -> Floats:
    """Points in the heaviest stretches of the axis, each a bandwidth long, and in those beside."""
    centre = knots[masses.argmax()]
    places = np.floor((knots - centre) / h)
    (starts,) = np.concatenate(([True], places[1:] != places[:-1])).nonzero()
    heaviest = starts[(-np.add.reduceat(masses, starts)).argsort()[: _CURVE_POINTS // 3]]
    stretches = sorted({at + side for at in places[heaviest].tolist() for side in (-1, 0, 1)})
    each = min(max(_CURVE_POINTS // len(stretches), 2), 16)
    xs: Floats = centre + h * np.add.outer(stretches, np.arange(each + 1) / each).ravel()
    digits = 3 - math.floor(math.log10(h))  # so that a report prints them short
    return xs.round(digits) if abs(digits) <= _EXACT_POWERS else xs


@vectorised
def _sum_within_reach(
    knots: Floats, masses: Floats, h: float, terms: tuple[float, ...], xs: Floats, pdf: Floats
) -> None:
    """At rising `xs`, for the kernel that is this polynomial in u², highest power first."""
    start = stop = 0
    for k in range(xs.size):
        while start < knots.size and xs[k] - knots[start] >= h:
            start += 1
        while stop < knots.size and knots[stop] - xs[k] < h:
            stop += 1
        total = 0.0
        for i in range(np.uint64(start), np.uint64(stop)):
            u, kernel = (xs[k] - knots[i]) * (1 / h), 0.0
            for term in terms:
                kernel = kernel * (u * u) + term
            total += kernel * masses[i]
        pdf[k] = total / h


def cells_of(calibration: Calibration, selected: Calibration) -> dict[Pair, Cell]:
    """Every pair's estimate. Where δ* is the readings' own spacing, each takes every reading.

    The pairs are laid out around the δ* that was `selected`, which on a young stream is from fewer
    readings than the estimates are.
    """
    choice, start = calibration.choice, calibration.bank.start
    gammas = schedule.gamma_grid(choice.bandwidths.shape[-1])
    rungs = _rungs(calibration, selected)
    samples = {rung: _sample(calibration, rung) for rung in set(rungs.values())}
    spacing, readings = calibration.evidence.spacing, int(calibration.readings)
    scale = readings / calibration.blocks.seconds.sum()
    everything = spacing, readings, start, 0, lambda: scale * calibration.totals
    cells = {}
    for order in range(1, kernel_choice.ORDERS[-1] + 1):
        bandwidths = tuple(choice.bandwidth(order).tolist())
        bandwidth = bandwidths if len(bandwidths) > 1 else bandwidths[0]
        for gamma in gammas:
            sample = samples[rungs[order, gamma]] if rungs else everything
            cadence, count, offset, inferred, taken = sample
            cells[order, gamma] = Cell(
                cadence, bandwidth, count, offset, inferred, calibration, order, taken
            )
    return cells


def _rungs(calibration: Calibration, selected: Calibration) -> dict[Pair, int]:
    """Each pair's own rung if the trace has it, or else the nearest one that has readings."""
    choice, knee = selected.choice, selected.knee.rung
    if knee is None:
        return {}
    pair, fastest = (choice.order, selected.gamma_star), fastest_rung(calibration.spacing)
    wanted = pair_rungs(choice.n, choice.bandwidths.shape[-1], pair, knee)
    lanes, trace = calibration.bank.lanes["cadence"].tolist(), calibration.trace
    traced = (rung for rung in {*wanted.values()} if rung >= fastest and trace and trace.has(rung))
    offered = np.array(sorted({knee, *traced, *map(rung_above, lanes)}))
    nearest = np.abs(np.subtract.outer(list(wanted.values()), offered)).argmin(axis=1)
    return dict(zip(wanted, offered[nearest].tolist(), strict=True))


def _nothing() -> float:
    return 0.0


def _sample(calibration: Calibration, rung: int) -> _Sample:
    """From the rung's lane or from the trace, whichever reaches further back."""
    bank, trace, cadence = calibration.bank, calibration.trace, cadence_of(rung)
    taken: Callable[[], Floats | float] = _nothing
    count, first_tick = 0, bank.clock + cadence / 2
    if cadence in (cadences := bank.lanes["cadence"].tolist()):
        lane = cadences.index(cadence)
        origin, first, following = bank.lanes[["origin", "first", "next"]][lane].item()
        count, first_tick = int(following - first), origin + first * cadence
        taken = partial(bank.lane_sums, lane)
    if trace and trace.has(rung) and len((traced := trace.taken_at(rung))[1]) >= max(count, 1):
        first_tick, readings = traced
        count, taken = len(readings), partial(bank.basis.sums_of, readings)
    inferred = max(math.floor((first_tick - calibration.bank.start) / cadence), 0 if count else 1)
    return cadence, count + inferred, first_tick - inferred * cadence, inferred, taken
