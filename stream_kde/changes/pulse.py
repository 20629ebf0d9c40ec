"""When a sensor is overdue by its own habits.

Its habit is the second longest of its recent silences, so one outage does not become a habit, and
a nightly rest does. Times are those of arrival: a sensor that sends in batches is not overdue
between them.
"""

import math
from itertools import pairwise

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.history.calendar import WEEK

_MARGIN = 4.0  # lets two messages in a row be lost
LEAST_PATIENCE = 10.0  # seconds: a shorter silence says more of the network than of the sensor
_NOTABLE = LEAST_PATIENCE / _MARGIN
# Arrivals within one second count once, since a burst says nothing of the time until the next.
# A few silences may all be short by chance, so the habit counts double until there are enough.
_LEAST_ARRIVALS, _ENOUGH_ARRIVALS = 8, 32
_WEEKS = 4


class Pulse(msgspec.Struct, array_like=True, gc=False):
    heard: float = -math.inf
    arrivals: int = 0  # counted as far as they matter
    habit: float = 0.0
    silent: bool = False
    # For each of the last few weeks in which it spoke: its number and its two longest silences.
    weeks: tuple[tuple[float, float, float], ...] = ()
    max_hold: float | None = None  # the user's own patience

    @property
    def patience(self) -> float:
        """The seconds of silence after which it is overdue."""
        if self.max_hold:
            return self.max_hold
        if self.arrivals < _LEAST_ARRIVALS:
            return math.inf
        habit = self.habit if self.arrivals >= _ENOUGH_ARRIVALS else 2 * self.habit
        return max(_MARGIN * habit, LEAST_PATIENCE)

    def hear(self, time: float, silence: float) -> None:
        """Note an arrival, and the silence that is to be learnt from it."""
        if self.arrivals < _ENOUGH_ARRIVALS and time // 1 > self.heard:
            self.arrivals += 1
        self.heard, self.silent = time, False
        if _NOTABLE < silence < math.inf:
            self._note(time // WEEK, silence)

    def hear_many(self, times: Floats) -> None:
        """As `hear` would one by one, with the silences between them."""
        if self.arrivals < _ENOUGH_ARRIVALS:
            seconds = np.diff(np.floor(times), prepend=np.floor(self.heard))
            self.arrivals = min(self.arrivals + int(np.sum(seconds > 0)), _ENOUGH_ARRIVALS)
        silences, self.heard = np.diff(times, prepend=self.heard), float(times[-1])
        if not (notable := silences > _NOTABLE).all():
            times, silences = times[notable], silences[notable]
        weeks = np.floor(times / WEEK)
        starts = [0, *(np.flatnonzero(weeks[1:] != weeks[:-1])[-_WEEKS:] + 1), weeks.size]
        for start, stop in pairwise(starts[-1 - _WEEKS :]):
            for _ in range(min(stop - start, 2)):
                row = start + silences[start:stop].argmax()
                self._note(float(weeks[start]), float(silences[row]))
                silences[row] = 0

    def expect(self, interval: float) -> None:
        """Take an interval as a habit at once, because the sensor has been told to keep it."""
        for _ in range(2 * math.isfinite(self.heard)):
            self._note(self.heard // WEEK, interval)

    def in_time(self, times: Floats) -> int:
        """How many of these arrivals come in time for certain.

        The habit can shorten only when a new week begins, so the count stops there.
        """
        silences = np.diff(times, prepend=self.heard)
        new_week = np.floor(times / WEEK) != self.weeks[-1][0] if self.weeks else True
        patience = min(self.patience, _MARGIN * max(self.habit, _NOTABLE))
        doubtful = (silences > patience) | (silences > _NOTABLE) & new_week
        return int(doubtful.argmax()) if doubtful.any() else times.size

    def _note(self, week: float, silence: float) -> None:
        if not self.weeks or self.weeks[-1][0] != week:
            self.weeks = (*self.weeks[1 - _WEEKS :], (week, 0.0, 0.0))
        elif silence <= self.weeks[-1][2]:
            return
        longest = self.weeks[-1][1]
        self.weeks = (*self.weeks[:-1], (week, max(longest, silence), min(longest, silence)))
        self.habit = sorted(each for _, *two in self.weeks for each in two)[-2]
