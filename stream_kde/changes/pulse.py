"""How long a sensor may be silent before it is overdue: four times its *habit*.

The habit is the second longest of its recent silences, so a nightly rest sets it and a single
outage does not. Times are those of arrival, so a sensor that sends in batches is not overdue
between them.
"""

import math

import msgspec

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
    arrivals: int = 0  # counted only up to _ENOUGH_ARRIVALS
    habit: float = 0.0
    silent: bool = False
    # For each of the last four weeks with a notable silence: the week's number and its two longest.
    weeks: tuple[tuple[float, float, float], ...] = ()
    max_hold: float | None = None  # the user's setting, which replaces the learnt patience
    # For speed: an arrival before `until`, after a silence of at most `routine`, teaches nothing,
    # so the caller may just set `heard` and skip `hear`.
    until: float = -math.inf
    routine: float = 0.0

    @property
    def patience(self) -> float:
        """The seconds of silence after which it is overdue."""
        if self.max_hold or self.arrivals < _LEAST_ARRIVALS:
            return self.max_hold or math.inf
        habit = self.habit if self.arrivals >= _ENOUGH_ARRIVALS else 2 * self.habit
        return max(_MARGIN * habit, LEAST_PATIENCE)

    def hear(self, time: float, silence: float) -> None:
        """Note an arrival, and the silence that is to be learnt from it."""
        self.arrivals += self.arrivals < _ENOUGH_ARRIVALS and time // 1 > self.heard
        self.heard, self.silent, week = time, False, time // WEEK
        if _NOTABLE < silence < math.inf:
            self.learn(silence)
        second = self.weeks[-1][2] if self.weeks and self.weeks[-1][0] == week else 0.0
        self.until = (week + 1) * WEEK if self.arrivals >= _ENOUGH_ARRIVALS else time // 1 + 1
        self.routine = min(max(second, _NOTABLE), self.max_hold or math.inf)

    def learn(self, silence: float) -> None:
        week, earlier = self.heard // WEEK, self.weeks
        if earlier and earlier[-1][0] == week:
            earlier, (_, *longest) = earlier[:-1], earlier[-1]
        else:
            longest = [0.0, 0.0]
        first, second, _ = sorted((*longest, silence), reverse=True)
        self.weeks = (*earlier[1 - _WEEKS :], (week, first, second))
        self.habit = sorted(each for _, *two in self.weeks for each in two)[-2]
