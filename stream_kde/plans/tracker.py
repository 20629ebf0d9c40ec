"""Gathers the advice's evidence from a stream, and chooses the length of the period.

The period is the longest of `_LENGTHS` that fits into the record three times, or a day once the
record is a day long. It grows past a day only if a day has too few readings. A stream cannot be
read again, so every length that may yet be needed is graded from the start (the *ladder*), and each
is dropped once the next has enough periods to take its place.
"""

import math
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.clock.held import Held
from stream_kde.plans.grading import READINGS, Rule
from stream_kde.plans.hold_errors import Holding
from stream_kde.plans.periods import DAY, ENOUGH_PERIODS, Periods
from stream_kde.settings import Settings

_LENGTHS = 1e-3, 1e-2, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, DAY, 7 * DAY, 30 * DAY
_ENOUGH_READINGS = 100  # in a day or a week, or else the period grows
# (Ticks per period, candidate intervals). A user who sets `period` or `error` gets the finer pair.
# The ticks are prime, so that they cannot fall in step with a round cycle.
_USUAL, _FINE = (1021, 48), (5003, READINGS.size)
# Each GROUP of readings counts as paced (slowed by the closed loop) if its mean spacing is over
# PACED times that of the full rate.
PACED, GROUP = 1.25, 16
# Paced periods are allowed this many times the error, since grading thins them a second time.
PACED_ERRORS = 2.0

Knee = tuple[float, float, float]  # δ* and its range


class ThinningTracker(msgspec.Struct):
    ladder: tuple[Periods, ...] = ()  # the period length in use, then the longer candidates
    holding: Holding | None = None
    readings: int = 0  # that the periods have seen
    full_spacing: float = math.inf  # between readings at the full rate, once a device is paced
    knee: Knee | None = None  # δ* as it was at the full rate, once a device is paced
    paced: Periods | None = None  # the latest paced periods, until readings at the full rate come

    def absorb(self, held: Held, settings: Settings) -> None:
        """Paced readings are kept out of the evidence, since they would make any rate look safe."""
        if self.full_spacing == math.inf:
            self._absorb(held, settings, paced=False)
            return
        for batch in range(held.batches):
            first, last = held.edges[batch : batch + 2]
            cuts = np.append(np.arange(first, last, GROUP), last)
            paced = np.diff(held.clocks[cuts]) > PACED * self.full_spacing * np.diff(cuts)
            turns = [0, *(np.flatnonzero(np.diff(paced)) + 1), paced.size]
            runs = replace(held, edges=cuts[turns])
            for run, turn in enumerate(turns[:-1]):
                self._absorb(runs.part(run, run + 1), settings, bool(paced[turn]))

    def prepend(self, earlier: "ThinningTracker", before: float, after: float) -> None:
        """Add an earlier record, observed for `before` seconds, to this one of `after` seconds."""
        if not (self.ladder and self.holding and earlier.ladder and earlier.holding):
            return
        self.holding.include(earlier.holding)
        self.holding.origin += before
        self.ladder, self.paced = _delayed(self.ladder, before), None
        if earlier.ladder[0].length > self.ladder[0].length:
            self.ladder, self.readings = _delayed(earlier.ladder, after), earlier.readings
        elif earlier.ladder[0].length == self.ladder[0].length:
            self.ladder = self.ladder[0].behind(earlier.ladder[0]), *self.ladder[1:]

    def forget_periods(self) -> None:
        self.ladder, self.paced, self.readings = (), None, 0

    def _absorb(self, held: Held, settings: Settings, paced: bool) -> None:
        start, end = float(held.clocks[0]), float(held.clocks[-1])
        self.holding = self.holding or Holding.new(start)
        totals = not (settings.counter or settings.circular)
        rule = Rule(settings.allowed_error, settings.counter, totals)
        if not paced:
            self.holding.absorb(held, settings.window)
            ladder, window = self._ladder_for(held, settings), settings.window or math.inf
            self.ladder, self.paced = tuple(each.after(held, rule, window) for each in ladder), None
            self.readings += len(held.values)
            return
        # The paced seconds are left out of the periods and windows, by moving their origins.
        self.holding.pass_over(held)
        self.ladder = _delayed(self.ladder, end - start)
        if self.ladder:
            watched = self.paced or _begin(self.ladder[0].length, held, settings)
            self.paced = watched.after(held, rule._replace(error=PACED_ERRORS * rule.error), 0)

    def _ladder_for(self, held: Held, settings: Settings) -> list[Periods]:
        """The ladder for these readings, less each length that a longer one can now replace."""
        if settings.period:
            return [*self.ladder] or [_begin(settings.period, held, settings)]
        longest = (settings.window or math.inf) / ENOUGH_PERIODS
        ladder = [*self.ladder[:1], *(each for each in self.ladder[1:] if each.length <= longest)]
        if (last := ladder[-1].length if ladder else 0) < DAY:
            lengths = (each for each in _LENGTHS if last < each <= max(longest, _LENGTHS[0]))
            ladder += [_begin(length, held, settings) for length in lengths]
        needed = ladder[:1]
        for shorter, longer in pairwise(ladder):
            ready = longer.origin + longer.needed * longer.length
            if shorter.length >= DAY:
                readings = self.readings + held.clocks[:-1].searchsorted(ready)
                if readings * shorter.length >= _ENOUGH_READINGS * ENOUGH_PERIODS * longer.length:
                    break
            needed = [longer] if ready <= held.clocks[-1] else [*needed, longer]
        return needed


def _begin(length: float, held: Held, settings: Settings) -> Periods:
    ticks, rungs = _FINE if settings.period or settings.error else _USUAL
    return Periods.new(length, ticks, rungs, float(held.clocks[0]), held.values.shape[1])


def _delayed(ladder: tuple[Periods, ...], seconds: float) -> tuple[Periods, ...]:
    return tuple(replace(periods, origin=periods.origin + seconds) for periods in ladder)
