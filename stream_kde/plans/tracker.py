"""All that a stream has shown about thinning, and the choice of the period.

The period is the longest of `LENGTHS` that the record holds three times, and goes past a day only
while it has too few readings. So the next length is measured before it is needed, and the one
after that keeps a trace from the record's start.
"""

import math
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.clock.timeline import Held
from stream_kde.plans.grading import READINGS
from stream_kde.plans.hold_errors import Holding
from stream_kde.plans.periods import ENOUGH_PERIODS, Periods, Rule
from stream_kde.settings import Settings

DAY = 86_400.0
LENGTHS = 1e-3, 1e-2, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, DAY, 7 * DAY, 30 * DAY
_LONGER, _TRACKED = dict(pairwise(LENGTHS)), 3
_ENOUGH_READINGS = 100  # in a day or a week
# Ticks are prime, so that no round cycle fits them. A user's period or error gets finer ones.
_TICKS, _RUNGS = 1021, 48
FINE = 5003, READINGS.size
# Pacing slows readings by this factor at least, which is judged on groups of so many.
PACED, GROUP = 1.25, 16
# Paced readings are judged by halving their rate, so their gaps are graded by this many errors.
PACED_ERRORS = 2.0

Knee = tuple[float, float, float]  # δ* and its range


class ThinningTracker(msgspec.Struct):
    ladder: tuple[Periods, ...] = ()  # the period's, and then longer ones that may be needed
    holding: Holding | None = None
    readings: int = 0  # that the periods have seen
    full_spacing: float = math.inf  # readings that are clearly further apart were paced
    knee: Knee | None = None  # at the full rate, once there has been pacing
    paced: Periods | None = None  # the last few, if no reading has come at the full rate since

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
            for start, stop in pairwise(turns):
                self._absorb(_rows(held, cuts[start], cuts[stop]), settings, bool(paced[start]))

    def prepend(self, earlier: "ThinningTracker", before: float, after: float) -> None:
        """Join an earlier stretch. Each was observed for so many seconds."""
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
        rule = Rule(settings.allowed_error, settings.window or math.inf, settings.counter)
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
        while len(ladder) > 1 and end >= (
            moment := ladder[1].origin + ENOUGH_PERIODS * ladder[1].length
        ):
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
            # The first batch outgrows the shortest lengths.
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
        self.ladder = _delayed(self.ladder, seconds)
        if self.holding:
            self.holding.origin += seconds


def _begin(length: float, held: Held, settings: Settings) -> Periods:
    ticks, rungs = FINE if settings.period or settings.error else (_TICKS, _RUNGS)
    return Periods.new(length, ticks, rungs, float(held.clocks[0]), held.values.shape[1])


def _next(length: float, readings: int, settings: Settings) -> float | None:
    """The length after this one, unless a record of so many readings will never need it."""
    if settings.period or not (longer := _LONGER.get(length)):
        return None
    seconds = ENOUGH_PERIODS * longer
    full = length >= DAY and readings * length / seconds >= _ENOUGH_READINGS
    return None if full or seconds > (settings.window or seconds) else longer


def _needed(ladder: list[Periods], readings: int, settings: Settings) -> list[Periods]:
    for count, periods in enumerate(ladder[:-1], 1):
        if not _next(periods.length, readings, settings):
            return ladder[:count]
    return ladder


def _delayed(ladder: tuple[Periods, ...], seconds: float) -> tuple[Periods, ...]:
    return tuple(replace(periods, origin=periods.origin + seconds) for periods in ladder)


def _rows(held: Held, start: int, stop: int) -> Held:
    edges = np.array([0, stop - start])
    return Held(
        held.values[start:stop], held.times[start:stop], held.clocks[start : stop + 1], edges
    )
