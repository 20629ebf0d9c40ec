"""The state of a `StreamKDE`: it hands each batch of readings to all that is kept of them."""

import math
from typing import Self

import msgspec
import numpy as np

from stream_kde.clock.held import Held
from stream_kde.clock.timeline import Timeline
from stream_kde.counters import Differencer
from stream_kde.density.fields import Fields
from stream_kde.history.recorder import Recorder
from stream_kde.measured import ladder, risk, roughness
from stream_kde.measured.calibration import Calibration, Review
from stream_kde.measured.cycles import Correlator
from stream_kde.measured.review import carry_out
from stream_kde.measured.trace import Trace
from stream_kde.plans.tracker import ThinningTracker
from stream_kde.settings import Settings
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice

_FIRST_MILESTONE = 64  # readings
_FIRST_SAMPLED = 32  # batches


class Sums(msgspec.Struct):
    bank: Bank
    fields: Fields
    review: Review

    @classmethod
    def new(cls, first: Held, settings: Settings) -> Self:
        """Empty sums, whose first guesses at width and spacing come from this batch."""
        dimensions, spacing = first.values.shape[1], first.clocks[-1] / first.times.size
        basis = (
            risk.new_probes(np.array(settings.at), first.values)
            if settings.at
            else Lattice.new(dimensions, None, settings.limits)
        )
        bank = Bank.new(basis, settings.window)
        review = Review(roughness.new_sums(dimensions), Correlator.new(dimensions, spacing, 0.0))
        fields = Fields.new(0 if settings.at else dimensions, settings.window)
        return cls(bank, fields, review)


class State(msgspec.Struct, tag="measured"):
    """All that a `StreamKDE` holds. It has no sums until a batch is complete."""

    settings: Settings
    timeline: Timeline
    sums: Sums | None = None
    thinning: ThinningTracker = msgspec.field(default_factory=ThinningTracker)
    differencer: Differencer | None = None
    recorder: Recorder | None = None

    def __post_init__(self) -> None:
        self.timeline.order.window = self.settings.window or math.inf

    def absorb(self, readings: Held) -> None:
        """Add whole batches, and stop between them for each review that falls due."""
        if not (held := self._signal(readings)):
            return
        self.follow(held)
        sums = self._sums_for(held)
        while True:
            review = sums.review
            due = review.batches_due - review.batches
            if held.clocks[-1] >= review.due:
                due = min(due, int(held.clocks[held.edges[1:]].searchsorted(review.due)) + 1)
            if (due := max(due, 1)) > held.batches:
                break
            self._add(sums, held.part(0, due))
            carry_out(sums.bank, review, self.settings)
            held = held.part(due, held.batches)
        self._add(sums, held)

    def follow(self, held: Held) -> None:
        """Hand readings to the sampling advice and the hourly history, which keep sums apart."""
        self.thinning.absorb(held, self.settings)
        if self.recorder:
            self.recorder.absorb(held)

    def finish(self) -> Held | None:
        """Sum the readings that wait, as if the stream ended here. Returns them for `follow`."""
        if held := self._signal(self.timeline.finish()):
            self._add(self._sums_for(held), held)
        return held

    def milestone(self) -> "State | None":
        """The state of a stream with less than one batch, as it was a few readings ago.

        Such a stream is summed afresh for each estimate, so δ* and the status would flicker. They
        are taken from this state, which changes only at 64, 77, 91, ... readings: 19% apart.
        """
        rows = self.timeline.times.size
        if self.sums or rows < _FIRST_MILESTONE:
            return None
        rows = math.ceil(ladder.cadence_of(ladder.rung_above(rows + 0.5) - 1))
        return State(self.settings, self.timeline.first(rows))

    def calibration(self) -> Calibration | None:
        """The calibration of the readings that have been summed."""
        sums = self.sums
        return Calibration(sums.bank, sums.review, self.settings) if sums else None

    def _signal(self, held: Held | None) -> Held | None:
        """What is estimated: the readings themselves, or a counter's rates."""
        if held and self.settings.counter:
            self.differencer = self.differencer or Differencer.new(held.values.shape[1])
            return self.differencer.rates(held)
        return held

    def _sums_for(self, held: Held) -> Sums:
        if self.sums is None:
            self.sums = Sums.new(held.part(0, 1), self.settings)
        return self.sums

    def _add(self, sums: Sums, held: Held) -> None:
        if not held.batches:
            return
        for part in sums.fields.ridge.follow(held, sums.bank):
            sums.bank.absorb(part)
        sums.fields.absorb(held, sums.bank)
        review, window = sums.review, self.settings.window
        review.correlator.absorb(held, window)
        review.trace = (review.trace or Trace.new(held)).after(held, sums.bank.start, window)
        _sample_increments(review, held, window)
        review.batches += held.batches


def _sample_increments(review: Review, held: Held, window: float | None) -> None:
    """γ̂ needs only some of the readings: the first batches, and then one in each stride."""
    first, stop = review.batches, review.batches + held.batches
    later = max(first, _FIRST_SAMPLED)
    strided = range(later + -later % review.stride, stop, review.stride)
    for number in (*range(first, min(stop, _FIRST_SAMPLED)), *strided):
        rows = slice(held.edges[number - first], held.edges[number - first + 1])
        times = held.times[rows]
        if window:
            review.increments *= math.exp(-2 * review.stride * (times[-1] - times[0]) / window)
        for axis, increments in enumerate(review.increments):
            roughness.add_increments(increments, held.values[rows, axis].copy(), times)
