"""A device's other fields show that a quiet one was not cut off.

If a plug's `power` is silent for an hour while its `voltage` keeps coming, the power has held. The
device *went on* through a field's silence if it was never itself silent for a quarter of it.

This holds only for a field that reports on change. If a field is normally in every message, its
absence means that its sensor has failed. So the field must first show frequent quiet *spells*:
silences that the device went on through, and that are over four times the field's previous one.
"""

import math
from bisect import bisect_right
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats

_FAR = 4
# Spells are a habit when there have been more than 2, and one for every 32 readings.
_FEW, _ONE_IN = 2, 32
_REMEMBERED = 64  # of a device's silences


class Spells(msgspec.Struct, gc=False, array_like=True):
    """How many readings one field has had, and how many quiet spells."""

    silence: float = math.inf  # the length of the field's latest silence
    readings: int = 0
    count: int = 0


class Device(msgspec.Struct, gc=False, array_like=True):
    """The device's silences that are longer than every later one, oldest first.

    The longest silence since any time is then the first of these that ends after it.
    """

    ends: list[float] = msgspec.field(default_factory=lambda: [-math.inf])
    lengths: list[float] = msgspec.field(default_factory=lambda: [math.inf])

    def vouches(self, field: Spells, before: float, stamp: float) -> bool:
        """Note a field's reading at `stamp`. Returns whether its value held since `before`."""
        ends, lengths, silence, previous = self.ends, self.lengths, stamp - before, field.silence
        if (step := stamp - ends[-1]) > 0:
            while lengths and lengths[-1] <= step:
                del ends[-1], lengths[-1]
            ends.append(stamp)
            lengths.append(step)
            if len(ends) > _REMEMBERED:
                del ends[1], lengths[2]
        field.readings += 1
        field.silence = silence if silence > 0 else previous
        if silence <= lengths[-1] or step < 0:
            return False
        if silence <= _FAR * lengths[bisect_right(ends, before)]:
            return False
        field.count += silence > _FAR * previous
        return bool(_is_habit(field.count, field.readings))

    def hear(self, columns: list[Floats]) -> "Heard":
        """Note the device's silences in part of a table, given the times of each field's rows."""
        stamps, last = columns[0], self.ends[-1]
        alike = all(np.array_equal(stamps, other) for other in columns[1:])
        if not (alike and (stamps[1:] >= stamps[:-1]).all()):
            stamps = np.unique(np.concatenate(columns))
        stamps = stamps[stamps.searchsorted(last) : stamps.searchsorted(math.inf)]
        ends = np.append(self.ends, stamps)
        lengths = np.append(self.lengths, np.diff(ends[len(self.ends) - 1 :]))
        longest_since = np.maximum.accumulate(lengths[::-1])[::-1]
        kept = np.append(np.flatnonzero(lengths[:-1] > longest_since[1:]), ends.size - 1)
        kept = np.delete(kept, slice(1, -_REMEMBERED))
        self.ends, self.lengths = ends[kept].tolist(), lengths[kept].tolist()
        return Heard(ends, lengths, last)


class Heard(NamedTuple):
    """A device's silences: those that it remembered at the stamp `since`, and all later ones."""

    ends: Floats
    lengths: Floats
    since: float

    def vouches(self, field: Spells, before: float, times: Floats) -> Flags:
        """What `Device.vouches` would say of each of a field's readings."""
        vouched, readings = np.zeros(times.size, np.bool_), field.readings
        field.readings += times.size
        # For speed: a field that is in every row has no spells.
        if before == self.since and np.array_equal(times, self.ends[-times.size :]):
            field.silence = float(self.lengths[-1]) or field.silence
            return vouched
        stamps = np.append(before, times)
        moved = np.flatnonzero(stamps[1:] > stamps[:-1])
        silences = np.append(field.silence, np.diff(stamps)[moved])
        edges = self.ends.searchsorted(stamps, "right")
        longest = np.maximum.reduceat(np.append(self.lengths, 0.0), edges)[moved]
        went_on = (silences[1:] > _FAR * longest) & (times[moved] >= self.since)
        counts = field.count + np.cumsum(went_on & (silences[1:] > _FAR * silences[:-1]))
        vouched[moved] = went_on & _is_habit(counts, readings + 1 + moved)
        field.silence, field.count = float(silences[-1]), int(counts.max(initial=field.count))
        return vouched


def _is_habit(spells: Any, readings: Any) -> Any:
    return (spells > _FEW) & (_ONE_IN * spells >= readings)
