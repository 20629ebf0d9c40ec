"""Stamps a series' readings, and gives them to its estimators with the evidence about silences."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_kde.adapters.pipeline.observers import Sink
from stream_kde.adapters.readings import Value
from stream_kde.arrays import Flags, Floats
from stream_kde.clock.arrival import Arrival
from stream_kde.clock.devices import Device, Heard
from stream_kde.clock.rows import ALIVE, MISSING, OFFLINE, UNHEARD

if TYPE_CHECKING:
    from stream_kde.intake import Intake


class Feed:
    """A NaN value is a gap. `note` is called with the reason whenever a stamp is not believed."""

    __slots__ = (
        *("_device", "_estimators", "_future", "_newest", "_note", "_observers", "_sinks"),
        *("arrival", "disordered"),
    )

    def __init__(
        self,
        estimators: "list[Intake[Any]]",
        observers: Sequence[Sink],
        arrival: Arrival,
        device: Device | None,
        future: float,
        note: Callable[[str], None],
    ) -> None:
        self._estimators, self._device = estimators, device
        self._future, self._note, self._newest = future, note, arrival.stamp
        self._observers = observers
        self._sinks: list[Intake[Any] | Sink] = [*estimators, *observers]
        self.arrival = arrival
        self.disordered = False
        """Whether a stamp may have gone back since this was last cleared."""

    def add(self, value: Value, time: float | None, received: float, by_exception: bool) -> None:
        """Take a message's reading, with the device's own time if it gave one."""
        arrival, before = self.arrival, self.arrival.stamp
        if time is not None and (doubt := arrival.doubt(value, time, received, self._future)):
            self._note(doubt)
            time = None
        if time is not None:
            self._note_timed(value, time, received)
        elif value != value:
            self.interrupt(received, certain=True)
            return
        else:
            for estimator in self._estimators if before == -math.inf else ():
                estimator._timeline.untimed = True
            time = arrival.stamp_untimed(received)
        arrival.by_exception = by_exception
        if (self._device and self._device.vouches(arrival.spells, before, time)) or by_exception:
            self._mark(ALIVE, math.nextafter(time, -math.inf))
        self._give(value, time)

    def add_batch(
        self, batch: list[tuple[Value, float]], received: float, by_exception: bool
    ) -> None:
        """Take the timed readings that one message holds."""
        if batch[0][1] > batch[-1][1]:
            batch.reverse()  # newest first: readings that share a time are reversed too
        batch.sort(key=itemgetter(1))
        shift = 0.0
        if batch[0][1] > max(received, self.arrival.stamp) + self._future:
            self._note("clock_ahead")
            shift = received - batch[-1][1]
        for value, time in batch:
            self.add(value, time + shift, received, by_exception)

    def add_row(self, value: Value, time: float) -> None:
        """Take a reading whose time is known to be right."""
        if self._device and self._device.vouches(self.arrival.spells, self.arrival.stamp, time):
            self._mark(ALIVE, math.nextafter(time, -math.inf))
        self._note_timed(0.0, time, time)
        self._give(value, time)

    def vouched(self, times: Floats, heard: Heard | None) -> Flags:
        """For rows that are about to come, whether the device shows that the value before held."""
        if heard is None:
            return np.zeros(times.size, np.bool_)
        return heard.vouches(self.arrival.spells, self.arrival.stamp, times)

    def extend(self, values: Floats, times: Floats, vouched: Flags) -> None:
        if vouched.any():
            rows = np.flatnonzero(vouched)
            values = np.insert(values, rows, ALIVE, axis=0)
            times = np.insert(times, rows, np.nextafter(times[rows], -math.inf))
        self._note_timed(0.0, last := float(times[-1]), last)
        for sink in self._sinks:
            sink.update_many(values, times, nan_is_gap=True)
        self._newest, self.disordered = max(self._newest, last), True

    def interrupt(self, time: float, certain: bool) -> None:
        """Say that readings stopped at this arrival time.

        It is `certain` after a last will. If only we were away, a backlog may yet fill the gap.
        """
        if self.arrival.stamp > -math.inf:
            stamp = self.arrival.stamp_at(time)
            if self.arrival.by_exception:
                self._mark(ALIVE, stamp)
            self._mark(OFFLINE if certain or not self.arrival.timed else UNHEARD, stamp)

    def _mark(self, kind: float, stamp: float) -> None:
        for estimator in self._estimators:
            estimator._mark(kind, stamp)
        for observer in self._observers:
            observer.mark(kind, stamp)

    def _note_timed(self, value: Value, stamp: float, received: float) -> None:
        if not self.arrival.timed:
            for estimator in self._estimators:
                estimator._timeline.untimed = False
        self.arrival.note(value, stamp, received)

    def _give(self, value: Value, stamp: float) -> None:
        if stamp > self._newest:
            self._newest = stamp
        else:
            self.disordered = True
        if value == value:
            for sink in self._sinks:
                sink.update(value, stamp)
        else:
            self._mark(MISSING, stamp)
