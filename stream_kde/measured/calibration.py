"""The measured calibration: everything that the bank says about how often to sample."""

import math
from functools import cached_property

import msgspec
import numpy as np

from stream_kde import kernels, status
from stream_kde.arrays import Flags, Floats
from stream_kde.measured import (
    contrasts,
    kernel_choice,
    lattice_risk,
    probe_risk,
    roughness,
    selection,
)
from stream_kde.measured.kernel_choice import Candidates, KernelChoice
from stream_kde.measured.selection import Knee, Pair
from stream_kde.settings import Settings
from stream_kde.status import Dependence, Status
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.placement import Gauge
from stream_kde.sums.points import quantiles

_LEAST_READINGS = 16
_LEAST_BLOCKS = 8
# How far the inflation at the last choice may stray. A window's evidence never grows.
_SLACK, _SLACK_IN_A_WINDOW = 1.08, 1.2


class Memo(msgspec.Struct):
    """What is kept between reviews. Only ingestion changes it, never an estimate."""

    increments: np.ndarray
    batches: int = 0
    review_due: float = 0.0  # on the observed clock
    rung: int | None = None
    settled: bool = False


class Calibration:
    """Each answer is worked out when first asked for, from a bank that no longer changes."""

    def __init__(self, bank: Bank, memo: Memo, settings: Settings) -> None:
        self.bank, self._memo, self._settings = bank, memo, settings

    @cached_property
    def blocks(self) -> Blocks:
        return self.bank.by_block()

    @cached_property
    def totals(self) -> Floats:
        totals: Floats = self.blocks.sums.sum(axis=0)
        return totals

    @cached_property
    def readings(self) -> float:
        """How many are remembered."""
        return max(float(self.blocks.readings.sum()), 1.0)

    @cached_property
    def constant(self) -> bool:
        basis = self.bank.basis
        if isinstance(basis, Lattice):
            return bool(np.count_nonzero(self.totals) == 1)
        terms, squares = basis.split(self.totals / self.blocks.seconds.sum())
        return bool(squares.any() and np.allclose((terms**2).sum(axis=1), squares, 1e-5, 0))

    @cached_property
    def measurable(self) -> bool:
        time_moved = self.blocks.seconds.sum() > 1e-10 * self.readings
        return (
            bool(time_moved and self.totals.any())
            and self.readings >= _LEAST_READINGS
            and not self.constant
        )

    @cached_property
    def gamma_hat(self) -> float | None:
        return roughness.gamma_hat(self._memo.increments)

    @cached_property
    def choice(self) -> KernelChoice:
        return self._first_choice if self._evidence is self.closed else self._choose(self._evidence)

    @cached_property
    def spacing(self) -> float:
        """The mean over the record."""
        return _mean_spacing(self.blocks)

    def candidates(self, blocks: Blocks) -> Candidates:
        basis, circle = self.bank.basis, self._settings.circular
        if not isinstance(basis, Lattice):
            return probe_risk.candidates(basis, blocks)
        turn = circle[1] - circle[0] if circle else None
        return lattice_risk.candidates(basis, blocks, basis.atoms(self.totals), turn)

    @cached_property
    def worth(self) -> float:
        """S/C₀: the seconds that add as much as one independent reading."""
        # Several axes vary in so many ways that the blocks alone are evidence enough.
        if len(self._memo.increments) > 1 or self._evidence is not self.closed:
            return self.choice.worth
        return contrasts.pooled(
            self.choice.worth, self.closed, self.bank.gauge, self.bank.progress[0]
        )

    @cached_property
    def knee(self) -> Knee:
        slack = _SLACK_IN_A_WINDOW if self._settings.window else _SLACK
        return selection.find_knee(
            self.worth,
            self.bank.lanes,
            _usual_spacing(self.blocks if self._evidence is self.closed else self._evidence),
            float(self.closed.seconds.sum()),
            self._settings.inflation,
            selection.Chosen(self._memo.rung, slack if self._memo.review_due else 1.0),
        )

    @cached_property
    def rungs(self) -> dict[Pair, int]:
        """Without a knee, every pair would read faster than the sensor does."""
        if self.knee.rung is None:
            return {}
        dimensions = len(self._memo.increments)
        return selection.pair_rungs(self.knee.rung, self.choice, dimensions, self.gamma_hat)

    @cached_property
    def gamma_star(self) -> float:
        """The least γ whose cadence, at r*, is not faster than the knee."""
        passing = (
            gamma
            for (order, gamma), rung in self.rungs.items()
            if order == self.choice.order and rung >= (self.knee.rung or 0)
        )
        return min(passing, default=math.inf)

    @cached_property
    def dependence(self) -> Dependence:
        basis, blocks = self.bank.basis, self._evidence
        if isinstance(basis, Lattice):
            marginals = (basis.marginal(blocks.sums, a) for a in range(len(basis.shape)))
            signals = np.hstack([status.rank_signals(sums) for sums in marginals])
        else:
            terms = basis.split(blocks.sums)[0][:, self._probe]
            terms = terms - np.outer(blocks.seconds / blocks.seconds.sum(), terms.sum(axis=0))
            left, sizes, _ = np.linalg.svd(terms, full_matrices=False)
            signals = (left * sizes)[:, :2] / math.sqrt(self.gauge().variance)
        return status.measure(signals, blocks.seconds)

    @cached_property
    def verdict(self) -> tuple[Status, str]:
        if self.constant and self.readings > 1:
            return Status.CONSTANT, "Every reading has the same value."
        if not self.measurable:
            return Status.LEARNING, "Too little has been seen so far to judge."
        if self._outpaced.any() and self._evidence is self.closed:
            return Status.LEARNING, (
                "Most of the record was sampled far more slowly than now, so the advised interval "
                "is an upper bound until the faster readings fill more of it."
            )
        undersampled = self.knee.rung is None
        return status.judge(self.dependence, self.readings, undersampled, self._memo.settled)

    @property
    def settled(self) -> bool:
        return self.verdict[0] in (Status.READY, Status.UNDERSAMPLED)

    @property
    def shortfall(self) -> float:
        """The factor by which blocks that are not independent understate a long-run variance."""
        memory = 0.0 if self.settled else min(max(self.dependence.memory, 0.0), 0.9)
        return (1 + memory) / (1 - memory)

    def pitches(self) -> Floats:
        """Of the triangular kernels that have the chosen kernel's ∫K²."""
        order = self.choice.order
        return self.choice.bandwidth(order) * (2 / 3) / kernels.squared_norm(order)

    def gauge(self) -> Gauge:
        basis = self.bank.basis
        if isinstance(basis, Lattice):
            return basis.gauge(self.totals, self.pitches())
        return basis.gauge(self.totals / self.blocks.seconds.sum(), self._probe)

    @property
    def _probe(self) -> int:
        return probe_risk.probe_index(self.choice.order, self.choice.indices[self.choice.order])

    @cached_property
    def closed(self) -> Blocks:
        # The open block changes with every reading, and would make the selection flicker.
        return self.blocks.only(slice(self.bank.closed)) if self.bank.closed > 2 else self.blocks

    @cached_property
    def _first_choice(self) -> KernelChoice:
        return self._choose(self.closed)

    @cached_property
    def _outpaced(self) -> Flags:
        """Blocks from before the sensor sped up, whose long holds would pass for the signal's."""
        closed, newest = self.closed, self.blocks.only(slice(-2, None))
        present = float((newest.seconds / np.maximum(newest.readings, 1)).min())
        slow = closed.seconds > closed.readings * max(4 * present, self._first_choice.worth / 4)
        outpaced: Flags = slow & (closed.seconds @ slow > closed.seconds.sum() / 4)
        return outpaced

    @cached_property
    def _evidence(self) -> Blocks:
        """The blocks that the selection rests on."""
        fast = ~self._outpaced
        usable = _LEAST_BLOCKS <= np.count_nonzero(fast) < fast.size
        return self.closed.only(fast) if usable else self.closed

    def _choose(self, blocks: Blocks) -> KernelChoice:
        settings, observed = self._settings, float(blocks.seconds.sum())
        return kernel_choice.choose(
            self.candidates(blocks), observed, _mean_spacing(blocks), settings.n, settings.inflation
        )


def _mean_spacing(blocks: Blocks) -> float:
    return float(blocks.seconds.sum() / max(blocks.readings.sum(), 1))


def _usual_spacing(blocks: Blocks) -> float:
    """The mean, unless a burst sets it while the sensor was far slower for most of the time."""
    spacings = blocks.seconds / np.maximum(blocks.readings, 1)
    order, mean = spacings.argsort(), _mean_spacing(blocks)
    median = float(quantiles(spacings[order], blocks.seconds[order], [0.5])[0])
    return median if median > 1.5 * mean else mean
