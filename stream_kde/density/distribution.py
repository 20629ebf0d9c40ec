"""The distribution of one field's values over time.

`cdf`, `share`, `quantile` and `sample` all come from one function, the readings' own cdf, so they
cannot disagree. Only `pdf`, `band` and `curve` are smoothed.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats
from stream_kde.density.circle import Circle, circular_mean_and_std, emptiest, wrapped
from stream_kde.density.continuous import Continuous
from stream_kde.density.empirical import Empirical
from stream_kde.density.pieces import Piece
from stream_kde.density.spread import deviations, replicates
from stream_kde.sums.dependence import standard_errors

# A simultaneous band treats a fitted curve as this many independent points.
_INDEPENDENT_POINTS = 48
_UNKNOWN = np.full(1, np.nan)


class Atom(NamedTuple):
    """A value that the signal holds exactly, and the share of the time that it does."""

    value: float
    mass: float


class Distribution:
    """Made from the seconds held at sorted `knots`, none empty, in consecutive `blocks` of time.

    Methods take a number or an array and answer in kind. Before any reading they answer NaN.

    Args:
        atoms: Which knots are point masses, and so are left out of `pdf`.
        step: The step to which the values are quantised, or 0.
        exact: Gives the part of each knot's time that was spent on that very value. By default
            it is all of it where there is a step, and otherwise none.
        moments: The seconds observed, and the readings' own mean and variance. By default they
            are the knots'.
        readings: How many there were, if that is known.

    >>> seconds = np.array([[6.0, 1.0, 2.0, 1.0]])
    >>> power = Distribution(np.array([0.0, 129, 130, 131]), seconds, seconds[0] > 5, step=1.0)
    >>> print(power.atoms, power.quantile(0.8), power.mean)
    (Atom(value=0.0, mass=0.6),) 130.0 52.0
    """

    def __init__(
        self,
        knots: Floats,
        blocks: Floats,
        atoms: Flags,
        step: float = 0.0,
        *,
        circular: Circle | None = None,
        exact: Callable[[], Floats] | None = None,
        moments: tuple[float, ...] | None = None,
        readings: float = math.inf,
    ) -> None:
        self.knots, self.blocks, self.step, self.circular = knots, blocks, step, circular
        self._exact, self._moments, self._whole = exact, moments, Piece(knots, blocks)
        self.readings = readings
        self.masses = self._whole.by_knot / self._whole.seconds
        # A single knot beside the atoms has no width to smooth over, so it is an atom too.
        self._is_atom = atoms | (np.count_nonzero(~atoms) == 1)
        values, masses = knots[self._is_atom].tolist(), self.masses[self._is_atom].tolist()
        self.atoms = tuple(map(Atom, values, masses))

    @property
    def mean(self) -> float | None:
        """The average over time. On a circle it is the mean direction."""
        return self._mean_and_std[0]

    @property
    def std(self) -> float | None:
        """The standard deviation over time. On a circle it is the circular one."""
        return self._mean_and_std[1]

    @property
    def integral(self) -> float | None:
        """The values times the seconds that each held, such as joules from watts."""
        if self.circular or self.mean is None:
            return None
        return self.mean * (self._moments[0] if self._moments else self._whole.seconds)

    def cdf(self, xs: ArrayLike) -> Floats:
        """The share of the time at or below each value. A circle counts from its lower limit."""
        return self.empirical.up_to(np.asarray(xs, float))[()]

    def share(self, low: ArrayLike | None, high: ArrayLike | None) -> Floats:
        """The share of the time within these limits, both included; None leaves an end open.

        On a circle, 350 to 10 passes north.
        """
        first, last = self.circular or (-math.inf, math.inf)
        start = np.asarray(first if low is None else low, float)
        stop = np.asarray(last if high is None else high, float)
        laps = np.zeros(())
        if self.circular:
            whole = stop - start >= last - first
            start, stop = (self._wrapped(np.where(whole, first, end)) for end in (start, stop))
            laps = whole | (start > stop)
        elif np.any(start > stop):
            raise ValueError(f"the lower limit must not be above the upper: {start} and {stop}")
        return np.clip(self.empirical.up_to(stop) - self.empirical.below(start) + laps, 0, 1)[()]

    def share_interval(
        self, low: float | None, high: float | None, level: float = 0.95
    ) -> tuple[Floats, Floats]:
        """Wilson's confidence interval for `share`, from the effective number of readings."""
        share = self.share(low, high)
        first = 0 if low is None else int(self.knots.searchsorted(self._wrapped(low)))
        slack = standard_errors(self._replicates, level) ** 2 / self._effective_count(share, first)
        centre = (share + slack / 2) / (1 + slack)
        margin = np.sqrt(slack * share * (1 - share) + slack**2 / 4) / (1 + slack)
        return np.clip(centre - margin, 0, share), np.clip(centre + margin, share, 1)

    def quantile(self, q: ArrayLike) -> Floats:
        """The least value at which `cdf` reaches each share.

        On a circle the shares count from its emptiest point, so a north wind's median is north.
        """
        shares = _checked(q)
        if self._origin:
            # Shares of exactly 0 and 1 would be the same point of the circle.
            shares = (shares.clip(1e-5, 1 - 1e-5) + self.masses[: self._origin].sum()) % 1
        return self.empirical.quantile(shares)[()]

    def quantile_interval(self, q: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
        """Limits for each true quantile, from the error of the cdf there (Woodruff's method).

        A limit is infinite where the quantile may well lie beyond every reading.
        """
        shares = _checked(q)
        readings = self._effective_count(shares, self._origin)
        error = np.sqrt(shares * (1 - shares) / readings)
        margin = standard_errors(self._replicates, level) * error
        low, high = (self.quantile(np.clip(shares + side * margin, 0, 1)) for side in (-1, 1))
        if self.circular or not self.knots.size:
            return low, high
        # An atom at an end, such as 0 W, is taken for a limit that the signal cannot pass.
        below = ((1 - shares) ** readings > (1 - level) / 2) & ~self._is_atom[0]
        above = (shares**readings > (1 - level) / 2) & ~self._is_atom[-1]
        return np.where(below, -np.inf, low)[()], np.where(above, np.inf, high)[()]

    def sample(self, size: int, seed: int | None = None) -> Floats:
        """Independent draws from `cdf`."""
        return self.quantile(np.random.default_rng(seed).random(size))

    def pdf(self, xs: ArrayLike) -> Floats:
        """The smoothed density beside the atoms: it integrates to 1 less their mass."""
        return self._continuous.pdf(self._wrapped(xs))[()]

    def band(
        self, xs: ArrayLike, level: float = 0.95, *, simultaneous: bool = False
    ) -> tuple[Floats, Floats]:
        """Lower and upper limits that hold the true density at each point with chance `level`.

        If `simultaneous`, that is the chance at all points together, from the 1% quantile to 99%.
        """
        if simultaneous and 0 < level < 1:
            level = 1 - (1 - level) / _INDEPENDENT_POINTS  # Bonferroni's bound
        errors = standard_errors(self._replicates, level)
        low, high = self._continuous.band(self._wrapped(xs), errors, simultaneous)
        return low[()], high[()]

    def curve(self, points: int = 200) -> tuple[Floats, Floats]:
        """At most `points` values, closest where the density bends, and the density at them."""
        return self._continuous.outline(points)

    @cached_property
    def empirical(self) -> Empirical:
        if not self.knots.size:
            return Empirical(_UNKNOWN, _UNKNOWN, _UNKNOWN, 0.0)
        exact = np.maximum(self._is_atom, self._exact() if self._exact else float(self.step > 0))
        return Empirical(self.knots, self.masses, exact, self.step)

    def _effective_count(self, shares: Floats, first: int) -> Floats:
        """The effective number of independent readings behind each of these shares of the time.

        For the share p of the knots from `first` up to any other, that is p(1 - p) over p's
        variance between blocks. It changes little from knot to knot, so it is interpolated at
        `shares`.
        """
        below = np.cumsum(np.roll(self._replicates, -first, axis=1), axis=1).T
        reached, spread = below.sum(axis=1) / below[-1].sum(), deviations(below, below[-1])
        inner = (reached > 1e-9) & (reached < 1 - 1e-9)
        if not inner.any():
            return np.full_like(shares, np.inf)  # a constant leaves no doubt
        per_reading = np.vecdot(spread, spread)[inner] / (reached * (1 - reached))[inner]
        return np.asarray(1 / (np.interp(shares, reached[inner], per_reading) + 1e-30))

    def _wrapped(self, xs: ArrayLike) -> Floats:
        values = np.asarray(xs, float)
        return wrapped(values, *self.circular) if self.circular else values

    @cached_property
    def _origin(self) -> int:
        """The knot from which quantiles count."""
        return emptiest(self.knots, self.masses, self.circular) if self.circular else 0

    @cached_property
    def _mean_and_std(self) -> tuple[float, float] | tuple[None, None]:
        if not self.knots.size:
            return None, None
        if self.circular:
            return circular_mean_and_std(self.knots, self.masses, self.circular)
        if self._moments:
            return self._moments[1], math.sqrt(self._moments[2])
        mean = float(self.masses @ self.knots)
        return mean, math.sqrt(self.masses @ (self.knots - mean) ** 2)

    @cached_property
    def _continuous(self) -> Continuous:
        smooth = self._whole.take(np.flatnonzero(~self._is_atom)) if self.atoms else self._whole
        return Continuous(smooth, self._whole, self.step, self.circular)

    @cached_property
    def _replicates(self) -> Floats:
        return replicates(self._whole).blocks if self.knots.size else np.ones((2, 1))


NO_READINGS = Distribution(np.empty(0), np.empty((1, 0)), np.empty(0, np.bool_))


def _checked(q: ArrayLike) -> Floats:
    shares = np.asarray(q, float)
    if np.count_nonzero((shares >= 0) & (shares <= 1)) < shares.size:
        raise ValueError(f"quantiles lie between 0 and 1, not at {shares}")
    return shares
