"""From raw readings to whole batches of readings, in order, with the time that each one held."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Final, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock import holds, outages, screening
from stream_kde.clock.backlog import Backlog
from stream_kde.clock.held import Held
from stream_kde.clock.order import Order
from stream_kde.clock.packing import packed, unpacked
from stream_kde.clock.rows import HUGE, MISSING, Rows, joined
from stream_kde.state import duplicate

# One more kind of mark. In place of a time it has the clock offset of the readings after it.
_OFFSET = 0.0
# Large enough to hide Python's overhead, small enough for the processor's cache.
_CHUNK = 1 << 17
_SIDES: Final = "left", "right"


class Timeline(msgspec.Struct):
    """Screens readings, and keeps those that wait for their place or for their batch.

    Readings that still wait are in its counts and times only after `settle`. It replaces its arrays
    and never writes to them, or to those that it is given, so a shallow copy is a snapshot.
    """

    values: np.ndarray
    times: np.ndarray
    marks: np.ndarray  # among the placed readings, in the form that `holds.weigh` takes
    order: Order
    rhythm: np.ndarray
    habits: np.ndarray  # these two are what `outages` remembers
    silences: np.ndarray
    faults: np.ndarray
    max_hold: float
    low: float
    high: float
    placed: int = 0  # how many rows are readings at their final times; the rest wait in `order`
    marked: bool = False  # whether there may be marks among the rest
    untimed: bool = False  # whether the stamps are times of arrival
    latest: float = -math.inf  # the stamp that came last
    readings: int = 0
    oldest: float | None = None
    newest: float | None = None
    reached: float = -math.inf  # the latest time that was weighed

    @classmethod
    def new(
        cls, max_hold: float | None = None, low: float | None = None, high: float | None = None
    ) -> Self:
        return cls(
            values=np.empty((0, 0)),
            times=np.empty(0),
            marks=np.empty((0, 3)),
            order=Order(np.empty((0, 0)), np.empty(0, complex), Backlog.new()),
            rhythm=np.zeros(1, holds.RHYTHM),
            habits=np.zeros(0, outages.HABITS),
            silences=np.zeros((0, 0), outages.SILENCE),
            faults=np.zeros(len(screening.FAULTS), np.int64),
            max_hold=max_hold or 0.0,
            low=-HUGE if low is None else max(low, -HUGE),
            high=HUGE if high is None else min(high, HUGE),
        )

    @property
    def dimensions(self) -> int:
        """0 before the first reading."""
        return int(self.values.shape[1])

    @property
    def spacing(self) -> float | None:
        return float(self.rhythm["spacing"][0]) or None

    @property
    def skips(self) -> dict[str, int]:
        order, counts = self.order, dict(zip(screening.FAULTS, self.faults.tolist(), strict=True))
        counts |= {"duplicate": order.duplicate, "late": order.late, "stray": order.stray}
        return {reason: count for reason, count in counts.items() if count}

    @property
    def unplaced(self) -> float:
        """The share of the readings for which no place in time was found."""
        lost = self.order.late + self.order.stray
        return lost / max(lost + self.readings, 1)

    def excluded(self, start: float, observed: float) -> float:
        """The seconds from `start` to the newest reading that are not among those observed."""
        end = self.newest or 0.0
        missing = end - start - observed + float(self.rhythm["hold"][0])
        return missing if missing > 1e-9 * (end - start) + 64 * math.ulp(end) else 0.0

    def doubt(self, start: float) -> outages.Doubt:
        """The silences since `start` that could be rests or outages. `max_hold` leaves none."""
        if self.max_hold or self.oldest is None or self.newest is None:
            return outages.Doubt(0.0, 0.0)
        return outages.doubt_since(start, self.silences, self.rhythm[0], self.newest - self.oldest)

    def batches(self, values: Floats, times: Floats, nan_is_gap: bool) -> Iterator[Held]:
        """Like `push`, a chunk at a time. Readings that need no change are not even copied."""
        # Compiled code would be compiled again for any other kind of array.
        usable = values.flags.carray and times.flags.carray
        for start in range(0, times.size, _CHUNK):
            first, stop, rows = start - self.times.size, start + _CHUNK, None
            if usable and first >= 0 and self._ends_with(values[first:start], times[first:start]):
                rows = Rows(values[first:stop], times[first:stop])
            rows = rows or self._followed(values[start:stop], times[start:stop])
            if held := self._take(rows, nan_is_gap):
                yield held

    def push(self, values: Floats, times: Floats, nan_is_gap: bool = False) -> Held | None:
        """Take values of shape (m, d), and return the batches that they complete."""
        return self._take(self._followed(values, times), nan_is_gap)

    def settle(self) -> Held | None:
        """Place every reading as if no more would come, and return the batches completed."""
        return self._weigh(self._ordered(Rows(self.values, self.times), final=True), False)

    def finish(self) -> Held | None:
        """Weigh every reading, as if the stream ended here."""
        return self._weigh(self._ordered(Rows(self.values, self.times), final=True), True)

    def copy(self) -> Self:
        timeline = copy(self)
        timeline.order = copy(self.order)
        return timeline

    def packed(self) -> Self:
        """A copy with its stamps compressed, for saving. It needs `unpack` before any other use."""
        timeline = self.copy()
        timeline.times, timeline.order.landmarks = packed(self.times), packed(self.order.landmarks)
        return timeline

    def unpack(self) -> None:
        self.times = unpacked(self.times)
        self.order.landmarks = unpacked(self.order.landmarks, 2 + self.dimensions)

    def settled(self) -> Self:
        """A copy whose counts include the readings that wait. It is fit for nothing else."""
        timeline = self.copy()
        timeline._ordered(Rows(timeline.values, timeline.times), final=True)
        return timeline

    def first(self, readings: int) -> Self:
        """A copy of a settled timeline, with only so many of the readings that wait."""
        earlier = self.copy()
        earlier.values, earlier.times = earlier.values[:readings], earlier.times[:readings]
        earlier.placed = earlier.times.size
        return earlier

    def count_too(self, earlier: "Timeline") -> None:
        """Add the counts of an earlier stretch."""
        self.faults = self.faults + earlier.faults
        for count in ("duplicate", "late", "stray", "steps"):
            setattr(self.order, count, getattr(self.order, count) + getattr(earlier.order, count))
        if earlier.newest is not None:
            self.rhythm = duplicate(self.rhythm)
            self.rhythm["old_doubt"] += earlier.doubt(-math.inf).seconds
            self.rhythm["old_doubt_time"] = self.rhythm["old_doubt_time"].clip(earlier.newest)
            self.readings, self.oldest = self.readings + earlier.readings, earlier.oldest

    def followed_by(self, later: Self) -> Self:
        """Joined to a stretch that has weighed nothing yet. Both are settled, and are used up."""
        later.count_too(self)
        later.rhythm, later.habits, later.silences = self.rhythm, self.habits, self.silences
        between = np.array([(-1, MISSING, self.newest), (-1, _OFFSET, 0)])
        moved = np.vstack((between, later.marks)) + np.array([self.placed, 0, 0])
        later.marks = np.vstack((self.marks, moved))
        later.values = np.concatenate((self.values, later.values))
        later.times = np.concatenate((self.times, later.times))
        later.placed = later.times.size
        return later

    def _ends_with(self, values: Floats, times: Floats) -> bool:
        return times.tobytes() == self.times.tobytes() and values.tobytes() == self.values.tobytes()

    def _followed(self, values: Floats, times: Floats) -> Rows:
        kept = self.values.reshape(self.times.size, values.shape[1])
        values = np.ascontiguousarray(np.concatenate((kept, values)))
        return Rows(values, np.concatenate((self.times, times)))

    def _take(self, rows: Rows, nan_is_gap: bool) -> Held | None:
        """Screen, order and weigh. `rows` are those that wait, followed by the new ones."""
        kept, limits = self.times.size, (self.low, self.high)
        if screening.all_good(*rows, kept, *limits):
            self.latest = float(rows.times[-1]) if rows.size > kept else self.latest
        else:
            rows, self.faults = rows.copy(), self.faults.copy()
            size, self.latest, marked = screening.screen(
                *rows, kept, self.latest, *limits, nan_is_gap, self.faults
            )
            rows, self.marked = rows.only(slice(size)), self.marked or marked
        if self.latest == -math.inf:
            return None
        if not self.dimensions:
            axes = rows.values.shape[1]
            self.order.landmarks = np.empty((0, 2 + axes))
            self.habits = np.zeros(axes, outages.HABITS)
            self.silences = np.zeros((0, axes), outages.SILENCE)
        return self._weigh(self._ordered(rows, final=False), False)

    def _ordered(self, rows: Rows, final: bool) -> Rows:
        """The rows after a turn of `order`: first all that are placed, then those that wait."""
        before, order = self.placed, self.order
        order.coarse |= self.untimed
        if not order.is_due(rows.size - before, final):
            return rows
        forgotten = order.forgotten
        parts, rest, moved = order.advance(rows.only(slice(before, None)), final)
        self.readings += order.forgotten - forgotten
        if moved or self.marked:
            offset, placed = self._offsets[-1, 2], [rows.only(slice(before))]
            for part, shift in parts:
                if shift != offset:
                    self.marks = np.vstack((self.marks, (self.placed - 1, _OFFSET, shift)))
                    offset = shift
                placed.append(part if part.readings.all() else self._unmarked(part))
                self.placed += placed[-1].size
            rows, self.marked = joined(*placed, rest), self.marked and not rest.readings.all()
        self.placed = rows.size - rest.size
        if self.placed > before:
            self.oldest = float(rows.times[0]) if self.oldest is None else self.oldest
            latest = float(
                rows.times[before : self.placed].max() if moved else rows.times[self.placed - 1]
            )
            self.newest = latest if self.newest is None else max(latest, self.newest)
            self.readings += self.placed - before
        return rows

    def _unmarked(self, rows: Rows) -> Rows:
        """Move the marks among placed rows to `marks`. A silence keeps its first of each kind."""
        readings = rows.readings
        index, marks = self.placed - 1 + readings.cumsum()[~readings], rows.only(~readings)
        table = np.column_stack((index, marks.values[:, 0], marks.times))[index >= 0]
        table = np.vstack((self.marks, table))
        _, firsts = np.unique(table[:, 0] + 1j * table[:, 1], return_index=True)
        self.marks = table[np.union1d(firsts, np.flatnonzero(table[:, 1] == _OFFSET))]
        return rows.only(readings)

    def _weigh(self, rows: Rows, final: bool) -> Held | None:
        """Hand on the whole batches among the placed rows, and keep the other rows."""
        self.values, self.times = rows
        if self.placed < (1 if final else holds.BATCH + holds.LOOKAHEAD):
            if rows.times.base is not None:
                self.values, self.times = rows.copy()
            return None
        values, times = rows.values[: self.placed], rows.times[: self.placed]
        marks = self.marks[self.marks[:, 1] != _OFFSET] if self.marks.size else self.marks
        self.rhythm, self.habits = duplicate(self.rhythm), duplicate(self.habits)
        clocks, edges, cut, rests, self.silences = holds.weigh(
            Rows(values, times),
            marks,
            self.rhythm,
            self.habits,
            self.silences,
            self.max_hold,
            self.order.window,
            self.untimed,
            final,
        )
        used, offsets = clocks.size - 1, None
        times = times[:used]
        if self.marks.size:
            index, _, shifts = self._offsets.T
            if shifts.any():
                offsets = shifts[index.searchsorted(np.arange(used)) - 1]
            # A backlog's times go back. They are made to stand still, and `offsets` has the rest.
            if times[0] < self.reached or (times[1:] < times[:-1]).any():
                stamps, times = times, np.maximum.accumulate(times).clip(self.reached)
                offsets = times - stamps + (0.0 if offsets is None else offsets)
            carried = (-1, _OFFSET, shifts[index.searchsorted(used) - 1])
            onward = self.marks[self.marks[:, 0] >= used] - np.array([used, 0, 0])
            self.marks = np.vstack((carried, onward)) if carried[2] else onward
        self.values, self.times = rows.values[used:].copy(), rows.times[used:].copy()
        self.placed, self.reached = self.placed - used, float(times[-1])
        held = Held(values[:used], times, clocks, edges, offsets, cut)
        return _with_rests(held, rests) if rests else held

    @property
    def _offsets(self) -> Floats:
        return np.vstack(((-1, _OFFSET, 0), self.marks[self.marks[:, 1] == _OFFSET]))


def _with_rests(held: Held, rests: list[holds.Rests]) -> Held:
    """Put the rests that are given back between the batches, as rows with their own stamps."""
    silences = np.concatenate([each.silences for each in rests])
    rows = np.concatenate([np.full(len(each.silences), each.row) for each in rests])
    lengths = [each.silences["length"][:, 0] for each in rests]
    clocks = [each.clock + own.cumsum() - own for each, own in zip(rests, lengths, strict=True)]
    offsets = np.zeros(held.times.size) if held.offsets is None else held.offsets
    times, added = held.times[rows - 1], rows + np.arange(rows.size)
    moved = held.outages + rows.searchsorted(held.outages, "right")
    return Held(
        np.insert(held.values, rows, silences["level"], axis=0),
        np.insert(held.times, rows, times),
        np.insert(held.clocks, rows, np.concatenate(clocks)),
        # They are batches of their own, so that no batch grows.
        np.union1d(*(held.edges + rows.searchsorted(held.edges, side) for side in _SIDES)),
        np.insert(offsets, rows, offsets[rows - 1] + times - silences["start"][:, 0]),
        np.union1d(moved, np.append(added - 1, added)),
    )
