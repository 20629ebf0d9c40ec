"""Gathers the advice's evidence from a stream, and chooses the length of the period.

The period is the longest of `LENGTHS` that the record holds three times, or a day as soon as it
holds one. It goes past a day only if a day has too few readings. Three lengths are followed at
once, so that the next has been measured from the record's start by the time it is needed.
"""

import math
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.clock.held import Held
from stream_kde.plans.grading import READINGS
from stream_kde.plans.hold_errors import Holding
from stream_kde.plans.periods import DAY, ENOUGH_PERIODS, Periods, Rule
from stream_kde.settings import Settings

LENGTHS = 1e-3, 1e-2, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, DAY, 7 * DAY, 30 * DAY
_LONGER, _TRACKED = dict(pairwise(LENGTHS)), 3
_ENOUGH_READINGS = 100  # in a day or a week, or else the period grows
# Ticks and rungs; a user's own period or error gets more. A prime count fits no round cycle.
_USUAL, _FINE = (1021, 48), (5003, READINGS.size)
# A GROUP of readings counts as paced if it is this many times slower than the full rate.
PACED, GROUP = 1.25, 16
# Paced periods are graded against this many times the error, since they are thinned twice over.
PACED_ERRORS = 2.0

Knee = tuple[float, float, float]  # δ* and its range


class ThinningTracker(msgspec.Struct):
    ladder: tuple[Periods, ...] = ()  # of the length in use, and then of longer ones
    holding: Holding | None = None
    readings: int = 0  # that the periods have seen
    full_spacing: float = math.inf  # between readings at the full rate, once a device is paced
    knee: Knee | None = None  # δ* as it was at the full rate, once a device is paced
    paced: Periods | None = None  # the latest paced periods, until readings at the full rate come

    @property
    def periods(self) -> Periods | None:
        return self.ladder[0] if self.ladder else None

    def absorb(self, held: Held, settings: Settings) -> None:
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
        if not (self.periods and self.holding and earlier.periods and earlier.holding):
            return
        self.holding.include(earlier.holding)
        theirs, self.paced = earlier.periods, None
        self._pause(before)
        if theirs.length > self.periods.length:
            self.ladder, self.readings = _delayed(earlier.ladder, after), earlier.readings
        elif theirs.length == self.periods.length:
            self.ladder = self.periods.behind(theirs), *self.ladder[1:]

    def forget_periods(self) -> None:
        self.ladder, self.paced, self.readings = (), None, 0

    def _absorb(self, held: Held, settings: Settings, paced: bool) -> None:
        start, end = float(held.clocks[0]), float(held.clocks[-1])
        self.holding = self.holding or Holding.new(start)
        totals = not (settings.counter or settings.circular)
        rule = Rule(settings.allowed_error, settings.window or math.inf, settings.counter, totals)
        if paced:
            self.holding.absorb_paced(held)
            self._pause(end - start)
            if periods := self.periods:
                watched = self.paced or _begin(periods.length, held, settings)
                rule = rule._replace(error=PACED_ERRORS * rule.error, window=periods.length)
                self.paced = watched.after(held, end, rule)
            return
        self.paced = None
        self.holding.absorb(held, settings.window)
        ladder = self._filled(held, settings)
        while len(ladder) > 1:
            moment = max(ladder[1].origin + ladder[1].needed * ladder[1].length, start)
            if moment > end:
                break
            readings = self.readings + int(held.clocks.searchsorted(moment))
            if len(ladder := _needed(ladder, readings, settings)) > 1:
                del ladder[0]
                if length := _next(ladder[-1].length, readings, settings):
                    ladder.append(ladder[-1].lengthened(length, held, moment, rule))
        self.readings += len(held.values)
        ladder = _needed(ladder, self.readings, settings)
        self.ladder = tuple([periods.after(held, end, rule) for periods in ladder])

    def _filled(self, held: Held, settings: Settings) -> list[Periods]:
        """The ladder, with any lengths that it lacks begun now."""
        ladder = list(self.ladder)
        if not ladder:
            # Skip the lengths that the first batch already holds three times.
            seconds = min(held.clocks[held.edges[1]] - held.clocks[0], settings.window or math.inf)
            fitting = [each for each in LENGTHS if each <= min(seconds / ENOUGH_PERIODS, DAY)]
            first = settings.period or max(fitting, default=LENGTHS[0])
            ladder = [_begin(first, held, settings)]
        while len(ladder) < _TRACKED and (
            length := _next(ladder[-1].length, self.readings, settings)
        ):
            ladder.append(_begin(length, held, settings))
        return ladder

    def _pause(self, seconds: float) -> None:
        """Leave these seconds out of the periods and windows."""
        self.ladder = _delayed(self.ladder, seconds)
        if self.holding:
            self.holding.origin += seconds


def _begin(length: float, held: Held, settings: Settings) -> Periods:
    ticks, rungs = _FINE if settings.period or settings.error else _USUAL
    return Periods.new(length, ticks, rungs, float(held.clocks[0]), held.values.shape[1])


def _next(length: float, readings: int, settings: Settings) -> float | None:
    """The length after this one, unless a record of so many readings will never need it."""
    if settings.period or not (longer := _LONGER.get(length)):
        return None
    seconds = ENOUGH_PERIODS * longer
    full = length >= DAY and readings * length / seconds >= _ENOUGH_READINGS
    return None if full or seconds > (settings.window or seconds) else longer


def _needed(ladder: list[Periods], readings: int, settings: Settings) -> list[Periods]:
    """The ladder without the lengths that a record of so many readings will never need."""
    for count, periods in enumerate(ladder[:-1], 1):
        if not _next(periods.length, readings, settings):
            return ladder[:count]
    return ladder


def _delayed(ladder: tuple[Periods, ...], seconds: float) -> tuple[Periods, ...]:
    return tuple(replace(periods, origin=periods.origin + seconds) for periods in ladder)
