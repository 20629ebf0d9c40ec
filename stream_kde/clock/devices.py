"""A device's other fields show that a quiet one was not cut off.

If a plug's `power` is silent for an hour while its `voltage` keeps coming, the power has held. The
device *went on* through a field's silence if it was never itself silent for a quarter of it.

That is evidence only for a field that reports on change: one that is in every message is missing
only when its sensor is gone. So the field must often have quiet *spells*, which are silences that
the device went on through and that are far longer than the field's previous one.

`Device.vouches` takes messages one by one, and `Heard.vouches` gives the same for rows in bulk.
"""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats

_FAR = 4
# Spells are a habit when there are more than so many, and one in so many readings.
_FEW, _ONE_IN = 2, 32
_REMEMBERED = 64  # of a device's silences


class Spells(msgspec.Struct, gc=False, array_like=True):
    """How many readings one field has had, and how many quiet spells."""

    silence: float = math.inf  # the length of its latest
    readings: int = 0
    count: int = 0


class Device(msgspec.Struct, gc=False, array_like=True):
    """The device's silences that are longer than every later one, oldest first.

    The longest silence since any time is then the first of these that ends after it.
    """

    ends: list[float] = msgspec.field(default_factory=lambda: [-math.inf])
    lengths: list[float] = msgspec.field(default_factory=lambda: [math.inf])

    @property
    def last(self) -> float:
        return self.ends[-1]

    def vouches(self, field: Spells, before: float, stamp: float) -> bool:
        """Note a field's reading at `stamp`. Returns whether its value held since `before`."""
        ends, silence, previous = self.ends, stamp - before, field.silence
        if stamp > ends[-1]:
            self._note(stamp, stamp - ends[-1])
        field.readings += 1
        field.silence = silence if silence > 0 else previous
        if silence <= self.lengths[-1] or stamp < ends[-1]:
            return False
        if not _is_far(silence, self.longest_since(before)):
            return False
        field.count += _is_far(silence, previous)
        return bool(_is_habit(field.count, field.readings))

    def hear(self, columns: list[Floats]) -> "Heard":
        """Note a stretch of rows, given as the times of each field's readings."""
        stamps, last, steps = columns[0], self.last, np.empty(columns[0].size)
        steps[0] = stamps[0] - last
        np.subtract(stamps[1:], stamps[:-1], out=steps[1:])
        alike = all(np.array_equal(stamps, other) for other in columns[1:])
        if not (alike and steps.min() >= 0 and stamps[-1] < math.inf):
            stamps = np.unique(np.concatenate(columns))
            stamps = stamps[np.isfinite(stamps) & (stamps >= last)]
            steps = np.diff(stamps, prepend=last)
        earlier = Device(list(self.ends), list(self.lengths))
        # Later calls ask only for the longest silence since some field's last reading, so the
        # longest between each two of those readings is enough to remember.
        stops = stamps.searchsorted([times[-1] for times in columns], "right")
        for start, stop in pairwise(sorted({0, stamps.size, *stops.tolist()})):
            self._note(float(stamps[stop - 1]), float(steps[start:stop].max()))
        return Heard(stamps, steps, earlier)

    def _note(self, end: float, length: float) -> None:
        ends, lengths = self.ends, self.lengths
        while lengths and lengths[-1] <= length:
            del ends[-1], lengths[-1]
        ends.append(end)
        lengths.append(length)
        if len(ends) > _REMEMBERED:
            del ends[1], lengths[2]

    def longest_since(self, time: float) -> float:
        later = bisect_right(self.ends, time)
        return self.lengths[later] if later < len(self.ends) else 0.0


class Heard(NamedTuple):
    """A device's stamps in a stretch of rows, the silence before each, and its state until then."""

    stamps: Floats
    steps: Floats
    earlier: Device

    def vouches(self, field: Spells, before: float, times: Floats) -> Flags:
        """For each of a field's readings, whether the value before it held."""
        last = self.earlier.last
        # A field that is in every row has no spells.
        if not -math.inf < before < last and np.array_equal(times, self.stamps):
            field.readings += times.size
            tied = int(times.searchsorted(times[-1]))
            silence = float(times[-1] - (times[tied - 1] if tied else before))
            field.silence = silence if silence > 0 else field.silence
            return np.zeros(times.size, np.bool_)
        befores = np.append(before, times[:-1])
        edges = self.stamps.searchsorted(np.append(before, times), "right")
        longest = np.maximum.reduceat(np.append(self.steps, 0.0), edges)[:-1]
        longest[befores < last] = math.inf
        longest[0] = self.steps[edges[0] : edges[1]].max(initial=self.earlier.longest_since(before))
        moved = np.flatnonzero(times > befores)
        silences = np.append(field.silence, (times - befores)[moved])
        went_on = _is_far(silences[1:], longest[moved]) & (times[moved] >= last)
        counts = field.count + np.cumsum(went_on & _is_far(silences[1:], silences[:-1]))
        vouched = np.zeros(times.size, np.bool_)
        vouched[moved] = went_on & _is_habit(counts, field.readings + 1 + moved)
        field.silence, field.readings = float(silences[-1]), field.readings + times.size
        field.count = int(counts.max(initial=field.count))
        return vouched


def _is_far(silence: Any, other: Any) -> Any:
    return silence > _FAR * other


def _is_habit(spells: Any, readings: Any) -> Any:
    return (spells > _FEW) & (_ONE_IN * spells >= readings)
