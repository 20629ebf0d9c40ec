"""The way into a series: its readings are screened, stamped, and given to its estimators.

Evidence about the silences between them goes along as *marks*; see `clock.rows`.
"""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stream_kde.adapters.pipeline.observers import Observer, Sink
from stream_kde.adapters.pipeline.shelf import Shelf
from stream_kde.adapters.pipeline.silences import Silences
from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.readings import Value
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.arrays import Floats
from stream_kde.changes.events import Event
from stream_kde.clock.arrival import Arrival
from stream_kde.clock.devices import Device, Heard
from stream_kde.clock.rows import ALIVE, MISSING, OFFLINE, UNHEARD, Rows

if TYPE_CHECKING:
    from stream_kde.changes.alerts import Alerts
    from stream_kde.intake import Intake


class Surroundings(NamedTuple):
    """What a pipeline provides for one of its series, and asks of it."""

    tally: Callable[[str, str, int], None] = lambda *_: None
    tell: Callable[[Event], None] = lambda _: None
    observers: Sequence[Observer] = ()
    silences: Silences | None = None
    device: Device | None = None
    shelf: Shelf | None = None
    alerts: EventSettings | None = None
    history: bool = False
    archived: bool = False


class Feed:
    """The part of a `Series` that takes readings.

    A stamp that is over `future` seconds ahead of its arrival is replaced by the arrival time.
    """

    __slots__ = (
        *("_arrival", "_count", "_device", "_disordered", "_estimators", "_future", "_newest"),
        *("_observers", "_screen", "_silences", "_sinks", "_skipped", "alerts", "name"),
    )

    def __init__(
        self,
        name: str,
        screen: Screen,
        arrival: Arrival,
        future: float,
        estimators: "list[Intake[Any]]",
        alerts: "Alerts | None",
        around: Surroundings,
    ) -> None:
        self.name, self.alerts, self._estimators = name, alerts, estimators
        self._screen, self._arrival, self._future = screen, arrival, future
        self._count, self._device, self._silences = around.tally, around.device, around.silences
        observers = alerts, *(observe(name) for observe in around.observers)
        self._observers = [sink for sink in observers if sink is not None]
        self._sinks: list[Intake[Any] | Sink] = [*estimators, *self._observers]
        self._skipped: dict[str, int] = {}
        # `_disordered` says that a stamp may have gone back since the repeats were last counted.
        self._newest, self._disordered = arrival.stamp, False

    def add_skipped(self, reason: str, number: int) -> None:
        """Add to the readings that the series' report gives as left out."""
        if number:
            self._skipped[reason] = self._skipped.get(reason, 0) + number

    def add(self, value: Value, time: float | None, received: float, by_exception: bool) -> None:
        """Take a reading, with the device's own time if it gave one. A NaN value is a gap."""
        arrival = self._arrival
        before, timed = arrival.stamp, arrival.timed
        if reason := self._screen.reason(value):
            self._skip(reason, 1)
            if time is None:
                self.interrupt(received, certain=True)
                return
        elif self._silences:
            spacing = 0.0 if time is None else time - before
            self._silences.hear(self.name, received, spacing, by_exception)
        stamp = arrival.take(value, time, received, self._future)
        if time is not None and not arrival.timed:
            self._count("clock_stuck" if time == arrival.stuck else "clock_ahead", self.name, 0)
        # A series is untimed (stamped on arrival) from its start until its device gives a time.
        if arrival.timed != timed and (arrival.timed or before == -math.inf):
            self._set_untimed(timed)
        arrival.by_exception = by_exception
        if (self._device and self._device.vouches(arrival.spells, before, stamp)) or by_exception:
            self._mark(ALIVE, math.nextafter(stamp, -math.inf))
        if stamp > self._newest:
            self._newest = stamp
        else:
            self._disordered = True
        if reason:
            self._mark(MISSING, stamp)
        else:
            for sink in self._sinks:
                sink.update(value, stamp)

    def add_batch(
        self, batch: list[tuple[Value, float]], received: float, by_exception: bool
    ) -> None:
        """Take the timed readings that one message holds."""
        if batch[0][1] > batch[-1][1]:
            batch.reverse()  # newest first: readings that share a time are reversed too
        batch.sort(key=itemgetter(1))
        shift = 0.0
        if batch[0][1] > max(received, self._arrival.stamp) + self._future:
            self._count("clock_ahead", self.name, 0)
            shift = received - batch[-1][1]
        for value, time in batch:
            self.add(value, time + shift, received, by_exception)

    def extend(self, values: Floats, times: Floats, heard: Heard | None = None) -> None:
        """Take rows whose times are known to be right. `heard` has their device's silences."""
        missing, codes = self._screen.gaps(values)
        if (gaps := missing | codes).any():
            self._skip("missing", int(missing.sum()))
            self._skip("fault_code", int(codes.sum()))
            values = values.copy()
            values[gaps] = math.nan
        if self._silences and not gaps.all():
            self._silences.hear_column(self.name, times[~gaps] if gaps.any() else times)
        arrival, last = self._arrival, float(times[-1])
        if heard and (vouched := heard.vouches(arrival.spells, arrival.stamp, times)).any():
            stamps = np.nextafter(times[vouched], -math.inf)
            values, times = Rows(values, times).with_marks(np.flatnonzero(vouched), ALIVE, stamps)
        if not arrival.timed:
            self._set_untimed(False)
        arrival.take(0.0, last, last, math.inf)
        self._newest, self._disordered = max(self._newest, last), True
        while times.size:
            size = self.alerts.room(values, times) if self.alerts else times.size
            for sink in self._sinks:
                sink.update_many(values[:size], times[:size], nan_is_gap=True)
            values, times = values[size:], times[size:]

    def interrupt(self, time: float, certain: bool) -> None:
        """Say that readings stopped at this arrival time.

        It is `certain` after a last will. If the service was offline, a backlog may yet fill in.
        """
        if self._arrival.stamp > -math.inf:
            stamp = self._arrival.stamp_at(time)
            if self._arrival.by_exception:
                self._mark(ALIVE, stamp)
            self._mark(OFFLINE if certain or not self._arrival.timed else UNHEARD, stamp)

    def _mark(self, kind: float, stamp: float) -> None:
        for estimator in self._estimators:
            estimator._mark(kind, stamp)
        for observer in self._observers:
            observer.mark(kind, stamp)

    def _skip(self, reason: str, number: int) -> None:
        if number:
            self.add_skipped(reason, number)
            self._count(reason, self.name, number)

    def _set_untimed(self, untimed: bool) -> None:
        for estimator in self._estimators:
            estimator._timeline.untimed = untimed
