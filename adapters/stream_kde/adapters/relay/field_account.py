"""One field as the relay sees it: its promises, its clock, and the message that it waits in."""

import math

import msgspec

from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.settings import TopicSettings
from stream_kde.clock.arrival import FUTURE, Arrival
from stream_kde.relay import FieldGate, Promises

_HEARTBEAT = 3_600.0
# A clock that stays behind its newest stamp for this long has been set back for good.
_LONGEST_LATE = 3_600.0


def promises_of(settings: TopicSettings) -> Promises:
    """What the relay promises for a series with these settings."""
    given = {
        "period": settings.period,
        "distribution": settings.error,
        "total": settings.total_error,
        "peaks": settings.peak_error,
        "lag": settings.lag_error,
        "tolerance": settings.tolerance,
        "heartbeat": settings.heartbeat or _HEARTBEAT,
    }
    spec = None
    if settings.spec and not settings.counter:  # a counter's limits are those of its rate
        low, high = sorted(settings.spec)  # on a circle they may be either way round
        spec = low, max(high, math.nextafter(low, math.inf))
    return Promises(spec=spec, **{key: x for key, x in given.items() if x is not None})


class Withheld(msgspec.Struct, array_like=True, gc=False):
    """A message that has not been sent, and holds the latest reading of each of its series."""

    message: Delivery
    series: list[str]
    release_at: float
    """When it must go, on the clock of arrivals."""


class SavedAccount(msgspec.Struct, array_like=True):
    gate: bytes = b""
    ranges: list[list[float]] = []
    arrival: Arrival = msgspec.field(default_factory=Arrival)
    newest: float = -math.inf
    due: float = math.inf
    timed: bool = False


class FieldAccount:
    """Times are on the field's own clock, unless they are called `now`."""

    __slots__ = (
        *("_arrival", "_future", "_late_since", "_screen", "_settings", "_timed"),
        *("due", "gate", "newest", "wake_at", "withheld"),
    )

    def __init__(self, series: str, settings: TopicSettings, saved: SavedAccount) -> None:
        self.gate = FieldGate(promises_of(settings), settings.zone, saved.gate)
        self.newest, self.due = saved.newest, saved.due
        self.withheld: Withheld | None = None
        self.wake_at = math.inf
        """The earliest timer that is set for this field."""
        self._settings, self._screen = settings, Screen(series, settings, saved.ranges)
        self._arrival, self._timed = saved.arrival, saved.timed
        self._future = math.inf if settings.clock == "device" else FUTURE
        self._late_since: float | None = None

    def stamp(self, value: float, time: float | None, now: float) -> float:
        """The time of a reading: the device's own if it is credible, or else its arrival."""
        arrival = self._arrival
        if time is None or arrival.doubt(value, time, now, self._future):
            return arrival.stamp_untimed(now)
        arrival.note(value, time, now)
        return time

    def read(self, value: float, stamp: float, now: float) -> float:
        """Take the reading that was just stamped. Returns for how long it may be withheld."""
        if stamp >= self.newest:
            self.newest, self._late_since = stamp, None
        elif self._late_since is None:
            self._late_since = now
        elif now > self._late_since + _LONGEST_LATE:
            self.gate = FieldGate(promises_of(self._settings), self._settings.zone)
            self.newest, self._late_since = stamp, None
        self._timed = self._arrival.timed
        self.due = self.gate.read(math.nan if self._screen.reason(value) else value, stamp)
        return self.due - stamp

    def sent(self, now: float) -> None:
        """A receiver holds a reading from its own stamp if it has one, or else from now."""
        self.gate.sent(self.newest if self._timed else self._arrival.stamp_at(now))
        self.withheld = None

    def interrupt(self) -> None:
        """Start a gap, so that the next reading is sent."""
        self.gate.read(math.nan, self.newest)
        self.gate.sent(self.newest)

    def saved(self) -> SavedAccount:
        state = self._screen.ranges, self._arrival, self.newest, self.due, self._timed
        return SavedAccount(self.gate.to_bytes(), *state)
