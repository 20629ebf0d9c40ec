"""A snapshot under the paper calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import schedule
from stream_kde.arrays import Floats
from stream_kde.printed import rules
from stream_kde.printed.learning_period import LearningPeriod, PaperState
from stream_kde.printed.paper_summary import PaperPoint, PaperSummary
from stream_kde.printed.rules import Selection

_REPORTED_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True)
class PaperCell:
    """A grid pair: its lane has taken `count` readings, `cadence` seconds apart.

    `bandwidth` is h_n(r), in the paper's units. Points are as for `PaperEstimate.select`.
    """

    cadence: float
    bandwidth: float
    count: int
    _evaluate: Callable[[ArrayLike | None], Floats] = field(repr=False, compare=False)

    def pdf(self, xs: ArrayLike | None = None) -> Floats:
        """f̂_{r,γ}(x) in the signal's units. NaN while the lane is empty."""
        return np.asarray(self._evaluate(xs)[0])

    def threshold(self, xs: ArrayLike | None = None) -> Floats:
        """η̂(r, γ) at each x, in the units of `pdf`."""
        return np.asarray(self._evaluate(xs)[1])


class PaperEstimate:
    """The printed rules on the readings so far. Until `progress` is 1, lanes hold fewer than n."""

    def __init__(self, state: PaperState) -> None:
        self.settings, self._lanes = state.settings, state.finish()
        self.readings, self.skipped = state.timeline.readings, state.timeline.skips
        self.dimensions = state.timeline.dimensions

    @property
    def progress(self) -> float:
        """The share of its n readings that the slowest lane has."""
        return float(self._lanes.bank.lanes.counts.min()) / self.settings.n if self._lanes else 0.0

    @property
    def remaining(self) -> float | None:
        """Seconds of readings that the learning period still needs; None before the first."""
        return max(self._lanes.period - self._lanes.bank.clock, 0.0) if self._lanes else None

    @cached_property
    def cells(self) -> dict[tuple[int, float], PaperCell]:
        """By (r, γ). Empty before the first reading."""
        settings, lanes, d = self.settings, self._lanes, self.dimensions
        if lanes is None:
            return {}
        return {
            (r, gamma): PaperCell(
                cadence=float(lanes.bank.lanes.table["cadence"][lane]),
                bandwidth=schedule.bandwidth(settings.n, r, d, settings.c),
                count=int(lanes.bank.lanes.counts[lane]),
                _evaluate=partial(self._in_signal_units, lanes, r, lane),
            )
            for r, row in zip(settings.orders, lanes.index.tolist(), strict=True)
            for gamma, lane in zip(settings.gammas(d), row, strict=True)
        }

    @cached_property
    def points(self) -> Floats:
        """The default points, (m, d): `at`, or five quantiles, or for d > 1 the medians."""
        if self.settings.at:
            return np.array(self.settings.points)
        if self._lanes is None:
            return np.empty((0, self.dimensions))
        shares = _REPORTED_QUANTILES if self.dimensions == 1 else (0.5,)
        return np.unique(self._lanes.quantiles(shares), axis=0)

    def select(self, xs: ArrayLike | None = None) -> Selection:
        """r*(x), γ*(x), δ*(x) in seconds, and the adaptive estimate and its error bound.

        `xs` has shape (m,) or (m, d), and is `points` by default. With `at`, it must be among
        those. Raises ValueError while `progress` is 0.
        """
        lanes = self._lanes
        if lanes is None or not self.progress:
            raise ValueError("some lane has no reading yet: wait until progress is above 0")
        points = self._checked(xs)
        table = np.array(
            [
                [self._in_paper_units(lanes, r, lane, points) for lane in row]
                for r, row in zip(self.settings.orders, lanes.index.tolist(), strict=True)
            ]
        )
        chosen = rules.select(self.settings, self.dimensions, table[:, :, 0], table[:, :, 1])
        volume = lanes.scale.prod()
        return chosen._replace(pdf=chosen.pdf / volume, bound=chosen.bound / volume)

    def pdf(self, xs: ArrayLike | None = None) -> Floats:
        """f̂_{r*,γ*}(x) as printed, so it can dip below zero and need not integrate to 1."""
        return self.select(xs).pdf

    def summary(self) -> PaperSummary:
        """The progress, and the selection at `points`."""
        columns = (self.points, *self.select()) if self.progress else ()
        rows = zip(*(column.tolist() for column in columns), strict=True)
        points = [
            PaperPoint(
                x=tuple(x) if len(x) > 1 else x[0],
                pdf=pdf,
                bound=bound,
                r_star=r,
                gamma_star="inf" if gamma == math.inf else gamma,
                delta_star=delta,
            )
            for x, r, gamma, delta, pdf, bound in rows
        ]
        return PaperSummary(
            scheme=self.settings.scheme,
            n=self.settings.n,
            progress=self.progress,
            remaining=self.remaining,
            undersampled=self._lanes is not None and self._lanes.undersampled,
            points=tuple(points),
        )

    def _checked(self, xs: ArrayLike | None) -> Floats:
        points = self.points if xs is None else np.atleast_1d(np.asarray(xs, dtype=np.float64))
        if points.ndim == 1:
            points = points[:, None] if self.dimensions == 1 else points[None]
        if points.shape[1:] != (self.dimensions,) or not points.size or np.isnan(points).any():
            raise ValueError(f"points must be numbers, in the shape (m, {self.dimensions})")
        return points

    def _in_paper_units(self, lanes: LearningPeriod, r: int, lane: int, points: Floats) -> Floats:
        """f̂ and η̂, of shape (2, m)."""
        if not lanes.bank.lanes.counts[lane]:
            return np.full((2, len(points)), np.nan)
        smooth = lanes.smoother(lane, points)
        return np.array(rules.estimate_and_threshold(self.settings, r, self.dimensions, smooth))

    def _in_signal_units(
        self, lanes: LearningPeriod, r: int, lane: int, xs: ArrayLike | None
    ) -> Floats:
        return self._in_paper_units(lanes, r, lane, self._checked(xs)) / float(lanes.scale.prod())
