"""The paper's learning period on the bank of sums: n readings a lane, at the exact cadences."""

import math
from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.clock.timeline import Timeline
from stream_kde.printed.paper_settings import PaperSettings
from stream_kde.printed.rules import Smoother, smoothings
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import quantiles
from stream_kde.sums.probes import Probes

# The printed bandwidths are far narrower than measured ones, so they need more knots.
_KNOTS_PER_AXIS = {1: 2048, 2: 200, 3: 56}
# No lattice on three axes is fine enough, so there the lanes keep up to this many raw readings.
_MOST_KEPT = 6_000_000
_KNOTS_FOR_COUNTING = 8  # on each axis, while the bank only counts the ticks of those lanes


class LearningPeriod(msgspec.Struct):
    """Pair (i, j) of the two grids reads lane `index[i, j]`. Pairs of one cadence share a lane."""

    bank: Bank
    index: np.ndarray
    scale: np.ndarray
    period: float
    readings: int = 0
    kept: np.ndarray | None = None  # by (lane, tick, axis)

    @classmethod
    def new(cls, settings: PaperSettings, d: int, first_time: float) -> Self:
        table = settings.cadences(d)
        cadences, index = np.unique(table, return_inverse=True)
        scale = np.ones(d) * settings.scale
        kernels = sorted({pair for r in settings.orders for pair in smoothings(settings, r, d)})
        orders, bandwidths = zip(*kernels, strict=True)
        keeps = d == 3 and not settings.at and cadences.size * settings.n <= _MOST_KEPT
        basis = (
            Probes.new(np.array(settings.points), orders, np.outer(bandwidths, scale))
            if settings.at
            else Lattice.new(d, _KNOTS_FOR_COUNTING if keeps else _KNOTS_PER_AXIS[d])
        )
        bank = Bank.new(basis)
        # A tick that falls on a reading takes it, whichever way their times were rounded.
        nudges = 1e-8 * cadences + 2 * math.ulp(first_time)
        bank.lanes = bank.lanes.at(cadences, cadences + nudges)
        bank.lanes.table["quota"] = settings.n
        period = float(settings.n * cadences[-1] + nudges[-1])
        kept = np.zeros((cadences.size, settings.n, d)) if keeps else None
        return cls(bank, index.reshape(np.shape(table)), scale, period, kept=kept)

    @property
    def undersampled(self) -> bool:
        """Whether the fastest lane ticks more often than the readings come."""
        return bool(1.01 * self.bank.lanes.table["cadence"][0] * self.readings < self.bank.clock)

    def absorb(self, held: Held, exact: bool) -> None:
        """Take the batches that begin within the learning period."""
        batches = int(held.clocks[held.edges[:-1]].searchsorted(self.period, "right"))
        if not batches:
            return
        held = held.part(0, batches)
        self.readings += held.times.size
        if self.kept is not None:
            for kept, (ticks, rows) in zip(self.kept, self._due(held), strict=True):
                kept[ticks] = held.values[rows]
        self.bank.absorb(self._taken(held) if exact or self.kept is not None else held)

    def smoother(self, lane: int, points: Floats) -> Smoother:
        """A lane's kernel estimates at points of shape (m, d), in the paper's units."""
        count, volume = int(self.bank.lanes.counts[lane]), float(self.scale.prod())
        if self.kept is not None:
            kept = self.kept[lane, :count]
            return lambda order, h: _exact(kept, order, h * self.scale, points) * (volume / count)
        means = self.bank.lanes.total(lane) * (volume / count)
        return lambda order, h: self.bank.basis.smooth(means, order, h * self.scale, points)

    def quantiles(self, shares: tuple[float, ...]) -> Floats:
        """By (share, axis)."""
        if self.kept is not None:
            lane = int(self.bank.lanes.counts.argmax())
            return np.quantile(
                self.kept[lane, : max(int(self.bank.lanes.counts[lane]), 1)], shares, 0
            )
        basis, totals = self.bank.lattice, self.bank.totals()
        marginals = enumerate(basis.marginals(totals))
        return np.column_stack(
            [quantiles(basis.axis(a), masses, shares) for a, masses in marginals]
        )

    def _due(self, held: Held) -> Iterator[tuple[Integers, Integers]]:
        """For each lane, the ticks that these readings may reach, and the row that each takes."""
        for lane in self.bank.lanes.table:
            reached = np.ceil((held.clocks[-1] - lane["origin"]) / lane["cadence"]) + 1
            ticks = np.arange(int(lane["next"]), int(min(reached, lane["quota"])))
            rows = held.clocks.searchsorted(lane["origin"] + ticks * lane["cadence"], "right") - 1
            yield ticks[rows < held.times.size], rows[rows < held.times.size].clip(0)

    def _taken(self, held: Held) -> Held:
        """Only the readings that some lane takes. Summing the others would be most of the work."""
        taken = np.zeros(held.clocks.size, np.bool_)
        for _, rows in self._due(held):
            taken[rows] = True
        taken[held.edges] = True
        marks = np.flatnonzero(taken)
        rows, edges = marks[:-1], marks.searchsorted(held.edges)
        return Held(held.values[rows], held.times[rows], held.clocks[marks], edges)


def _exact(values: Floats, order: int, bandwidths: Floats, points: Floats) -> Floats:
    """Σ K_h(point - value)."""
    sums = Probes.new(points, [order], bandwidths[None]).sums_of(values)
    return sums[:-1] / float(bandwidths.prod())


class PaperState(msgspec.Struct, tag="paper"):
    """All that a `PaperKDE` holds. It has no lanes until a batch is complete."""

    settings: PaperSettings
    timeline: Timeline
    lanes: LearningPeriod | None = None

    def absorb(self, held: Held) -> None:
        if self.lanes is None:
            self.lanes = LearningPeriod.new(
                self.settings, held.values.shape[1], float(held.times[0])
            )
        self.lanes.absorb(held, bool(self.settings.at))

    def finish(self) -> LearningPeriod | None:
        """Add the readings that wait for their batch, as if the stream ended here."""
        if held := self.timeline.finish():
            self.absorb(held)
        return self.lanes
