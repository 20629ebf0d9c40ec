"""The stamp of a reading that came in a message: the device's own if credible, or its arrival."""

import math

import msgspec

from stream_kde.clock.devices import Spells
from stream_kde.clock.stamps import Value

# How far a stamp may be ahead of its arrival. A day allows for any local time read as UTC.
FUTURE = 86_400.0
# A clock that stands still for this long, while the value changes, is stuck.
_STUCK = 120.0


class Arrival(msgspec.Struct, gc=False):
    """How one series' stamps have related to the times at which they arrived."""

    stamp: float = -math.inf  # of the latest reading
    received: float = -math.inf  # when that stamp first arrived
    timed: bool = True  # whether that stamp was the device's own, rather than an arrival time
    skew: float = 0.0  # stamp minus arrival time, for untimed readings
    stuck: float | None = None  # the stamp at which its clock was found to stand still
    value: Value = 0.0  # of the latest reading that had a stamp of its own
    by_exception: bool = False  # whether its source says that it reports only changes
    spells: Spells = msgspec.field(default_factory=Spells)

    def take(self, value: Value, time: float | None, received: float, future: float) -> float:
        """A reading's stamp: its own `time`, unless that is missing, stuck or too far ahead."""
        if time == self.stamp and received > self.received + _STUCK and value != self.value:
            self.stuck = time
        if time is None or time == self.stuck or received + future < time > self.stamp + future:
            # If the device gave times before, `skew` makes the arrival times carry on from those.
            if self.timed:
                self.skew = self.stamp - self.received if self.stamp > -math.inf else 0.0
            time, self.received, self.timed = received + self.skew, received, False
            if time < self.stamp:  # the host's own clock was set back
                time, self.skew = self.stamp, self.stamp - received
        else:
            self.value, self.timed = value, True
            self.received = self.received if time == self.stamp else received
        self.stamp = time
        return time

    def stamp_at(self, time: float) -> float:
        """What the series' clock showed at an arrival time since the latest reading."""
        return self.stamp + max(time - self.received, 0.0)
