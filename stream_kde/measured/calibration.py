"""The measured calibration: its decisions in order, each taken by a module of its own.

They are the kernel, the correlation time under that kernel, the time unit, δ* and the status.
`kernel_choice` explains S and C₀, and `selection` the inflation I and the time unit.
"""

import math
from functools import cached_property

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.measured import kernel_choice, roughness, selection, verdict
from stream_kde.measured.cycles import Correlator
from stream_kde.measured.evidence import Evidence, gather
from stream_kde.measured.ladder import cadence_of, fastest_rung, rung_above
from stream_kde.measured.risk import candidates
from stream_kde.measured.trace import Trace
from stream_kde.settings import Settings
from stream_kde.status import Status
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.batch_means import BatchMeans, LongRun
from stream_kde.sums.dependence import Dependence, measure
from stream_kde.sums.pilot import Pilot

_LEAST_READINGS = 16
_FIRST_REVIEW = 4  # batches
# The time unit stands until its inflation exceeds the limit by this many standard errors of S.
_SLACK, _SLACK_IN_A_WINDOW = 0.45, 1.0
# S is measured under the pilot, and converted to the chosen kernel with about this error.
_PILOT_ERROR = 0.03
# The range of δ* reaches this many standard errors of S: over 2, as the kernel is uncertain too.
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
    # What the last review found, which later choices lean towards so that they do not flicker.
    rung: int | None = None  # of the time unit
    settled: bool = False
    cyclic: bool = False


class Calibration:
    """Each decision is taken when first asked for, from a bank that no longer changes."""

    def __init__(self, bank: Bank, review: Review, settings: Settings) -> None:
        self.bank, self._review, self.settings = bank, review, settings
        self.trace = review.trace
        self.blocks = bank.by_block()

    @cached_property
    def totals(self) -> Floats:
        totals: Floats = self.blocks.sums.sum(axis=0)
        return totals

    @cached_property
    def spacing(self) -> float:
        return self.blocks.spacing

    @cached_property
    def readings(self) -> float:
        return max(float(self.blocks.readings.sum()), 1.0)

    @cached_property
    def measurable(self) -> bool:
        """Whether there are enough readings, which vary, to select anything."""
        varied = bool(self.totals.any()) and not self._constant
        return varied and self.spacing > 1e-10 and self.readings >= _LEAST_READINGS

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
    def pilot(self) -> Pilot:
        """The chosen kernel, on the centre that the bank's pilot has."""
        centre = self.bank.pilot.centre if self.bank.pilot else np.zeros(1)
        return Pilot(self.choice.order, self.choice.bandwidth(self.choice.order), centre)

    @cached_property
    def dependence(self) -> Dependence:
        sums, seconds, _ = self.evidence.blocks
        return measure(self.bank.basis.signals(sums, seconds, self.pilot), seconds)

    @cached_property
    def long_run(self) -> LongRun:
        """The correlation time under the chosen kernel, with its error."""
        blocks, complete = self.evidence.blocks, self.evidence.complete
        means = self.bank.batch_means if complete else BatchMeans.new(0)
        between, time = self.bank.between_blocks(blocks), self.choice.correlation_time
        found = means.long_run(between, time, blocks.seconds, self.dependence.modes)
        return LongRun(found.time, math.hypot(found.error, _PILOT_ERROR))

    @property
    def correlation_time(self) -> float:
        """The seconds that add as much as one independent reading."""
        return self.long_run.time

    @cached_property
    def time_unit(self) -> int | None:
        """The rung at which the inflation meets the limit; None if every reading is within it."""
        unit = selection.time_unit(self._inflation, self._review.rung, self._slack)
        # A cycle averages out in the long run and so adds little to S, yet close readings of it
        # still repeat each other.
        if self.cycle and (least := selection.out_of_step(self.cycle)) >= self._fastest:
            return least if unit is None else max(unit, least)
        return unit

    @cached_property
    def knee(self) -> selection.Knee:
        inflation, unit = self._inflation, self.time_unit
        rung = None if unit is None else selection.select(inflation, unit, self._slack, self.cycle)
        return selection.Knee(inflation, rung)

    @property
    def gamma_star(self) -> float:
        """γ̂ on the grid, or the fixed design's ∞ where every pair takes every reading."""
        if self.time_unit is None:
            return math.inf
        return selection.nearest_gamma(self.gamma_hat, len(self._review.increments))

    @property
    def delta_range(self) -> tuple[float, float]:
        knee, doubt = self.knee, math.exp(_DOUBT * self.long_run.error)
        if self.time_unit is None:
            return 0.0, knee.cadence
        # The time unit was rounded up to a rung.
        return cadence_of(self.time_unit - 1) / doubt, knee.cadence * doubt * self.shortfall

    @cached_property
    def verdict(self) -> verdict.Verdict:
        if not self.measurable:
            return verdict.CONSTANT if self._constant and self.readings > 1 else verdict.TOO_EARLY
        if self.evidence.outpaced:
            return verdict.SPED_UP
        undersampled, was_settled = self.time_unit is None, self._review.settled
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
    def _constant(self) -> bool:
        return self.bank.basis.constant(self.totals, float(self.blocks.seconds.sum()))

    @property
    def _fastest(self) -> int:
        return fastest_rung(self.evidence.spacing)

    @property
    def _slack(self) -> float:
        errors = _SLACK_IN_A_WINDOW if self.settings.window else _SLACK
        reviewed = self._review.due < math.inf
        return math.exp(errors * min(self.long_run.error, 0.15)) if reviewed else 1.0

    @cached_property
    def _inflation(self) -> selection.Inflation:
        bank, seconds, lanes = self.bank, float(self.blocks.seconds.sum()), {}
        variance = bank.basis.term_variance(self.totals / seconds, bank.terms)
        measured = bank.lanes[["cadence", "excess", "compared", "compared_squares"]]
        for cadence, excess, compared, squares in measured.tolist():
            if compared and rung_above(cadence) >= self._fastest:
                error = math.sqrt(squares / self.dependence.modes) / compared
                lane = selection.Lane(excess / compared / variance, compared / seconds, error)
                lanes[rung_above(cadence)] = lane
        spacing, limit = self.evidence.spacing, self.settings.inflation
        # With a cycle S is hard to measure and I climbs steeply, so take S two errors higher.
        time = self.correlation_time * math.exp(2 * self.long_run.error if self.cycle else 0)
        return selection.Inflation(time, spacing, limit, lanes)
