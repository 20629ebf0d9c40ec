"""When a sensor is overdue by its own habits.

Its habit is the second longest of its recent silences, so one outage does not become a habit, and
a nightly rest does. Times are those of arrival: a sensor that sends in batches is not overdue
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
    arrivals: int = 0  # counted as far as they matter
    habit: float = 0.0
    silent: bool = False
    # For each of the last few weeks in which it spoke: its number and its two longest silences.
    weeks: tuple[tuple[float, float, float], ...] = ()
    max_hold: float | None = None  # the user's own patience
    # An arrival before `until`, after a silence no longer than `routine`, changes only `heard`.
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
