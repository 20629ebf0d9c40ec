"""The relay's state for one field: its promises, its clock, and its withheld message."""

import math
from array import array
from datetime import datetime, timedelta
from typing import Any

import msgspec

from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.settings import TopicSettings
from stream_kde.clock.arrival import FUTURE, Arrival
from stream_kde.relay import rule
from stream_kde.relay.promises import account_for

_HOUR = 3_600.0
# A clock that stays behind its newest stamp for this long has been set back for good.
_LONGEST_LATE = _HOUR


def promises_of(settings: TopicSettings) -> dict[str, Any]:
    """What the relay promises for a series with these settings, as keywords for `account_for`."""
    given: dict[str, Any] = {
        "period": settings.period,
        "distribution": settings.error,
        "total": settings.total_error,
        "peaks": settings.peak_error,
        "lag": settings.lag_error,
        "tolerance": settings.tolerance,
        "heartbeat": settings.heartbeat or _HOUR,
    }
    if settings.spec and not settings.counter:  # a counter's limits are those of its rate
        low, high = sorted(settings.spec)  # on a circle they may be either way round
        given["spec"] = low, max(high, math.nextafter(low, math.inf))
    return {key: x for key, x in given.items() if x is not None}


class Withheld(msgspec.Struct, array_like=True, gc=False):
    """A message that has not been sent, and holds the latest reading of each of its series."""

    number: int  # in order of arrival
    message: Delivery
    series: list[str]
    release_at: float = math.inf  # on the clock of arrivals


class SavedAccount(msgspec.Struct, array_like=True):
    account: bytes = b""
    ranges: list[list[float]] = []
    arrival: Arrival = msgspec.field(default_factory=Arrival)
    newest: float = -math.inf
    due: float = math.inf
    timed: bool = False


class FieldAccount:
    """Times are on the field's own clock, unless they are called `now`."""

    def __init__(self, series: str, settings: TopicSettings, saved: SavedAccount) -> None:
        self.account, earlier = account_for(**promises_of(settings)), array("d", saved.account)
        # A saved account carries on under new promises, unless the period is new too.
        if earlier and earlier[rule.PERIOD] == self.account[rule.PERIOD]:
            self.account[rule.X : len(earlier)] = earlier[rule.X :]
        self.newest, self.due = saved.newest, saved.due
        self.withheld: Withheld | None = None
        self.wake_at = math.inf
        """The earliest timer that is set for this field."""
        self._settings, self._screen = settings, Screen(series, settings, saved.ranges)
        self._arrival, self._timed, self._late_since = saved.arrival, saved.timed, math.inf
        self._future = math.inf if settings.clock == "device" else FUTURE
        # Daylight saving moves the ends of a day, but not those of an hour.
        self._zone = settings.zone if self.account[rule.PERIOD] > _HOUR else None

    def stamp(self, value: float, time: float | None, now: float) -> float:
        """The time of a reading: the device's own if it is credible, or else its arrival."""
        return self._arrival.take(value, time, now, self._future)

    def read(self, value: float, stamp: float, now: float) -> float:
        """Take the reading that was just stamped. Returns for how long it may be withheld."""
        if stamp < self.newest and now > self._late_since + _LONGEST_LATE:
            self.account, self.newest = account_for(**promises_of(self._settings)), stamp
        if stamp >= self.newest:
            self.newest, self._late_since = stamp, math.inf
        else:
            self._late_since = min(self._late_since, now)
        if self._zone and stamp >= self.account[rule.END]:
            self._open_local_period(stamp)
        self._timed = self._arrival.timed
        self.due = rule.read(self.account, math.nan if self._screen.reason(value) else value, stamp)
        return self.due - stamp

    def sent(self, now: float) -> None:
        """Note that the latest reading went. It holds from its own stamp, or from now if none."""
        since, self.withheld = self.newest if self._timed else self._arrival.stamp_at(now), None
        if self._zone and since >= self.account[rule.END]:
            self._open_local_period(since)
        rule.sent(self.account, since)

    def interrupt(self) -> None:
        """Start a gap, so that the next reading is sent."""
        rule.read(self.account, math.nan, self.newest)
        rule.sent(self.account, self.newest)

    def saved(self) -> SavedAccount:
        used = self.account[: max(int(self.account[rule.CELLS_END]), rule.CELLS)].tobytes()
        state = self._screen.ranges, self._arrival, self.newest, self.due, self._timed
        return SavedAccount(used, *state)

    def _open_local_period(self, time: float) -> None:
        """Periods follow the zone's wall clock, so that a day starts at midnight there."""
        period, epoch = self.account[rule.PERIOD], datetime(1970, 1, 1, tzinfo=self._zone)
        length = timedelta(seconds=period)
        number = (datetime.fromtimestamp(time, self._zone) - epoch) // length
        start, end = ((epoch + each * length).timestamp() for each in (number, number + 1))
        if start > self.account[rule.END] + period / 2:
            rule.next_period(self.account, start, period)
        rule.next_period(self.account, end if end > time else end + period, end - start)
