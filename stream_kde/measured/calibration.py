"""Draws the default calibration's answers from a bank of sums, each by a module of its own.

In order, they are the kernel, the correlation time under that kernel, δ* and the status.
"""

import math
from functools import cached_property

import msgspec
import numpy as np

from stream_kde import kernels, schedule
from stream_kde.arrays import Floats
from stream_kde.measured import kernel_choice, roughness, verdict
from stream_kde.measured.cycles import Correlator
from stream_kde.measured.evidence import Evidence, gather
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above
from stream_kde.measured.risk import candidates
from stream_kde.measured.selection import Knee, Lane
from stream_kde.measured.trace import Trace
from stream_kde.settings import Settings
from stream_kde.status import Status
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.batch_means import BatchMeans, LongRun
from stream_kde.sums.blocks import BLOCKS
from stream_kde.sums.dependence import Dependence, measure

_LEAST_READINGS = 16
_FIRST_REVIEW = 4  # batches
# The last review's δ* stands until its inflation is over the limit by so many standard errors of S.
_SLACK, _SLACK_IN_A_WINDOW = 0.45, 1.0
# S is measured with the pilot's coarse kernels. Converting it to the chosen kernel adds this error.
_PILOT_ERROR = 0.03
# `delta_range` reaches this many standard errors of S each way: over 2, as the kernel may be off.
_DOUBT = 2.8


class Review(msgspec.Struct):
    """What the calibration keeps beside the bank. Only readings change it, never an estimate."""

    increments: np.ndarray  # the sums that give γ̂, by axis
    correlator: Correlator
    batches: int = 0
    stride: int = 1  # between the batches whose increments are sampled
    due: float = math.inf  # the next review falls at this moment of the observed clock,
    batches_due: int = _FIRST_REVIEW  # or after this many batches
    trace: Trace | None = None
    # What the last review found. Later choices keep to it where they can, so as not to flicker.
    rung: int | None = None  # of the time unit
    settled: bool = False
    cyclic: bool = False


class Calibration:
    """Each decision is taken when first asked for, from a bank that no longer changes."""

    def __init__(self, bank: Bank, review: Review, settings: Settings) -> None:
        self.bank, self._review, self.settings = bank, review, settings
        self.trace, self.blocks = review.trace, bank.by_block()
        self.totals: Floats = self.blocks.sums.sum(axis=0)
        self.spacing, self.readings = self.blocks.spacing, max(float(self.blocks.readings.sum()), 1)
        self._constant = bank.basis.constant(self.totals, float(self.blocks.seconds.sum()))
        # Whether there are enough readings, which vary, to select anything.
        varied = bool(self.totals.any()) and not self._constant
        self.measurable = varied and self.spacing > 1e-10 and self.readings >= _LEAST_READINGS

    def candidates(self, blocks: Blocks) -> kernel_choice.Candidates:
        return candidates(self.bank.basis, blocks, self.totals, self.settings.circular)

    @cached_property
    def evidence(self) -> Evidence:
        # The open block changes with every reading, and would make the selection flicker.
        closed = self.bank.closed
        return gather(
            self.blocks,
            self.blocks.only(slice(closed)) if closed > 2 else self.blocks,
            lambda blocks: kernel_choice.choose(self.candidates(blocks), blocks, self.settings),
        )

    @property
    def choice(self) -> kernel_choice.KernelChoice:
        return self.evidence.choice

    @cached_property
    def gamma_hat(self) -> float | None:
        return roughness.gamma_hat(self._review.increments)

    @cached_property
    def cycle(self) -> float | None:
        return self._review.correlator.period(self._review.cyclic)

    @property
    def pilot(self) -> Floats:
        """The pilot whose terms are as wide as the chosen kernel: their spacing and middle."""
        pitches = self.choice.bandwidth(self.choice.order) * kernels.pitch(self.choice.order)
        return np.array([pitches, self.bank.basis.middle])

    @cached_property
    def dependence(self) -> Dependence:
        sums, seconds, _ = self.evidence.blocks
        return measure(self.bank.basis.signals(sums, seconds), seconds)

    @cached_property
    def long_run(self) -> LongRun:
        """The correlation time under the chosen kernel, with its error."""
        blocks, time = self.evidence.blocks, self.choice.correlation_time
        means = self.bank.batch_means if self.evidence.complete else BatchMeans.new()
        found = means.long_run(self.pilot_variances[0], time, blocks.seconds, self.dependence.modes)
        return LongRun(found.time, math.hypot(found.error, _PILOT_ERROR))

    @property
    def correlation_time(self) -> float:
        """The seconds that add as much as one independent reading."""
        return self.long_run.time

    @cached_property
    def knee(self) -> Knee:
        (time, error), spacing, lanes = self.long_run, self.evidence.spacing, {}
        for cadence, *_, squares, ticks, blocks in self.bank.lanes.table.tolist():
            if ticks and rung_above(cadence) >= fastest_rung(spacing):
                excess = squares / ticks / self.pilot_variances[1]
                freedom = self.dependence.modes * min(max(blocks, 1), 1.5 * BLOCKS)
                lanes[rung_above(cadence)] = Lane(excess, blocks, freedom**-0.5)
        errors = _SLACK_IN_A_WINDOW if self.settings.window else _SLACK
        slack = math.exp(errors * min(error, 0.15)) if self._review.due < math.inf else 1.0
        # A cycle makes S hard to measure. Too low an S gives too short a δ*, which is the worse
        # mistake, so S is then raised by two standard errors.
        time *= math.exp(2 * error if self.cycle else 0)
        return Knee(
            time, spacing, self.settings.inflation, lanes, self._review.rung, slack, self.cycle
        )

    @property
    def gamma_star(self) -> float:
        """γ̂ rounded to the grid of γ. It is ∞ if the readings are nearly independent already."""
        if self.knee.rung is None:
            return math.inf
        axes = len(self._review.increments)
        gamma = self.gamma_hat or axes / 2  # while it is unknown, that of a diffusion on each axis
        return min(schedule.gamma_grid(axes), key=lambda other: abs(other - gamma))

    @property
    def delta_range(self) -> tuple[float, float]:
        knee, doubt = self.knee, math.exp(_DOUBT * self.long_run.error)
        if knee.time_unit is None:
            return 0.0, knee.cadence
        # The knee was rounded up to the next cadence of the ladder, so it may be one step lower.
        return cadence_of(knee.time_unit - 1) / doubt, knee.cadence * doubt * self.shortfall

    @cached_property
    def verdict(self) -> verdict.Verdict:
        if not self.measurable:
            return verdict.CONSTANT if self._constant and self.readings > 1 else verdict.TOO_EARLY
        if self.evidence.outpaced:
            return verdict.SPED_UP
        undersampled, was_settled = self.knee.rung is None, self._review.settled
        found = verdict.judge(self.dependence, self.readings, undersampled, was_settled)
        return verdict.with_cycle(found, self.cycle) if self.cycle else found

    @property
    def settled(self) -> bool:
        return self.verdict.status in (Status.READY, Status.UNDERSAMPLED)

    @property
    def shortfall(self) -> float:
        """The factor by which S may be too low, while the record is short or drifts."""
        return 1.0 if self.settled else self.dependence.shortfall

    @cached_property
    def pilot_variances(self) -> tuple[float, float]:
        return self.bank.pilot_variances(self.evidence.blocks)
