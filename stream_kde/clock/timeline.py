"""From raw readings to whole batches of readings, in order, with the time that each one held."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.clock import holds, screening
from stream_kde.clock.held import Held
from stream_kde.clock.order import Order
from stream_kde.clock.outages import Doubt, Judge
from stream_kde.clock.packing import packed, unpacked
from stream_kde.clock.rows import HUGE, MISSING, Rows
from stream_kde.state import duplicate

# Large enough to hide Python's overhead, small enough for the processor's cache.
_CHUNK = 1 << 18


class Timeline(msgspec.Struct):
    """Screens readings, and keeps those that wait for their place or for their batch.

    `values` and `times` hold first the *placed* readings, whose order is final but which do not yet
    fill a batch, and then those that `order` may still move. The latter are counted only after
    `settle`. Arrays are replaced and never written to, so `copy` need not copy them.
    """

    values: np.ndarray
    times: np.ndarray
    marks: np.ndarray  # among the placed readings, in the form that `Weigher.weigh` takes
    offsets: np.ndarray  # each placed reading at which the clock's offset changes, and that offset
    order: Order
    judge: Judge
    rhythm: np.ndarray
    faults: np.ndarray
    max_hold: float
    low: float
    high: float
    placed: int = 0  # how many of the rows are placed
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
            offsets=np.zeros((1, 2)),
            order=Order(np.empty((0, 0)), np.empty((0, 2)), np.empty(0, complex)),
            judge=Judge.new(0),
            rhythm=np.zeros(1, holds.RHYTHM),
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

    def doubt(self, start: float) -> Doubt:
        """The silences since `start` that could be rests or outages. `max_hold` leaves none."""
        if self.max_hold or self.oldest is None or self.newest is None:
            return Doubt()
        return self.judge.doubt(start, self.rhythm["clock"][0], self.newest - self.oldest)

    def batches(self, values: Floats, times: Floats, nan_is_gap: bool) -> Iterator[Held]:
        """Like `push`, a chunk at a time. Readings that need no change are not even copied."""
        # Compiled code would be compiled again for any other kind of array.
        usable = values.flags.carray and times.flags.carray
        for start in range(0, times.size, _CHUNK):
            first, stop = start - self.times.size, start + _CHUNK
            if usable and first >= 0 and self._keeps(values[first:start], times[first:start]):
                held = self._take(Rows(values[first:stop], times[first:stop]), nan_is_gap)
            else:
                held = self.push(values[start:stop], times[start:stop], nan_is_gap)
            if held:
                yield held

    def push(self, values: Floats, times: Floats, nan_is_gap: bool = False) -> Held | None:
        """Take values of shape (m, d), and return the batches that they complete."""
        kept = Rows(self.values.reshape(self.times.size, values.shape[1]), self.times)
        values, times = kept.followed_by(Rows(values, times))
        return self._take(Rows(np.ascontiguousarray(values), times), nan_is_gap)

    def settle(self) -> Held | None:
        """Place every reading as if no more would come, and return the batches completed."""
        return self._weigh(self._all_placed(), final=False)

    def finish(self) -> Held | None:
        """Weigh every reading, as if the stream ended here."""
        return self._weigh(self._all_placed(), final=True)

    def copy(self) -> Self:
        return replace(self, order=copy(self.order), judge=copy(self.judge))

    def packed(self) -> Self:
        """A copy with its stamps compressed, for saving. It needs `unpack` before any other use."""
        order = replace(self.order, landmarks=packed(self.order.landmarks))
        return replace(self, times=packed(self.times), order=order)

    def unpack(self) -> None:
        self.times = unpacked(self.times)
        self.order.landmarks = unpacked(self.order.landmarks, 2 + self.dimensions)

    def settled(self) -> Self:
        """A copy whose counts include the readings that wait. Use it only for counts."""
        timeline = self.copy()
        timeline._all_placed()
        return timeline

    def first(self, readings: int) -> Self:
        """A copy of a settled timeline, with only so many of the readings that wait."""
        values, times = self.values[:readings], self.times[:readings]
        return replace(self.copy(), values=values, times=times, placed=times.size)

    def count_too(self, earlier: "Timeline") -> None:
        """Add the counts of an earlier stretch."""
        self.faults = self.faults + earlier.faults
        for count in ("duplicate", "late", "stray", "steps"):
            setattr(self.order, count, getattr(self.order, count) + getattr(earlier.order, count))
        if earlier.newest is not None:
            self.judge.old_doubt += earlier.doubt(-math.inf).seconds
            self.judge.old_doubt_time = max(self.judge.old_doubt_time, earlier.newest)
            self.readings, self.oldest = self.readings + earlier.readings, earlier.oldest

    def followed_by(self, later: Self) -> Self:
        """Append a later timeline with no whole batch yet. Call `settle` on both; both change."""
        later.count_too(self)
        later.rhythm, later.judge, rows = self.rhythm, self.judge, self.placed
        gap = np.array([rows - 1, MISSING, self.newest])
        later.marks = np.vstack((self.marks, gap, later.marks + np.array([rows, 0, 0])))
        later.offsets = np.vstack((self.offsets, later.offsets + np.array([rows, 0])))
        later.values = np.concatenate((self.values, later.values))
        later.times = np.concatenate((self.times, later.times))
        later.placed = later.times.size
        return later

    def _keeps(self, values: Floats, times: Floats) -> bool:
        return times.tobytes() == self.times.tobytes() and values.tobytes() == self.values.tobytes()

    def _take(self, rows: Rows, nan_is_gap: bool) -> Held | None:
        """Screen, order and weigh. `rows` are those that were kept, followed by the new ones."""
        kept, limits = self.times.size, (self.low, self.high)
        if plain := screening.all_plain(*rows, self.placed, *limits):
            self.latest = float(rows.times[-1]) if rows.size > kept else self.latest
        else:
            rows, self.faults = rows.copy(), self.faults.copy()
            size, self.latest = screening.screen(
                *rows, kept, self.latest, *limits, nan_is_gap, self.faults
            )
            rows = rows.only(slice(size))
        if self.latest == -math.inf:
            return None
        if not self.dimensions:
            axes = rows.values.shape[1]
            self.order.landmarks, self.judge = np.empty((0, 2 + axes)), Judge.new(axes)
        return self._weigh(self._ordered(rows, plain, final=False), final=False)

    def _all_placed(self) -> Rows:
        rows = Rows(self.values, self.times)
        return self._ordered(rows, plain=False, final=True) if rows.size > self.placed else rows

    def _ordered(self, rows: Rows, plain: bool, final: bool) -> Rows:
        """The rows whose place in time is now certain, in order; or all of them, if `final`.

        Pass `plain` only if every row is known to be a reading, and not a mark such as OFFLINE.
        """
        before, forgotten = self.placed, self.order.forgotten
        self.order.coarse |= self.untimed
        parts, rest, moved = self.order.advance(rows.only(slice(before, None)), final)
        if moved or not plain:
            rows = rows.only(slice(before)).followed_by(*[self._admit(*p) for p in parts], rest)
        self.placed = rows.size - rest.size
        self.readings += self.placed - before + self.order.forgotten - forgotten
        if (times := rows.times[before : self.placed]).size:
            newest = float(times.max() if moved else times[-1])
            self.oldest = float(rows.times[0]) if self.oldest is None else self.oldest
            self.newest = newest if self.newest is None else max(newest, self.newest)
        return rows

    def _admit(self, rows: Rows, offset: float) -> Rows:
        """Offset newly placed rows, move their marks to `self.marks`, and return the readings."""
        rows, readings = Rows(rows.values, rows.times + offset), rows.readings
        if offset != self.offsets[-1, 1]:
            self.offsets = np.vstack((self.offsets, (self.placed, offset)))
        if not readings.all():
            index, marks = self.placed - 1 + readings.cumsum()[~readings], rows.only(~readings)
            table = np.column_stack((index, marks.values[:, 0], marks.times))[index >= 0]
            table, rows = np.vstack((self.marks, table)), rows.only(readings)
            # Each silence keeps only its first mark of each kind.
            self.marks = table[np.unique(table[:, 0] + 1j * table[:, 1], return_index=True)[1]]
        self.placed += rows.size
        return rows

    def _weigh(self, rows: Rows, final: bool) -> Held | None:
        """Hand on the whole batches among the placed rows, and keep the other rows."""
        held, used = None, 0
        if self.placed >= (1 if final else holds.BATCH + holds.LOOKAHEAD):
            self.rhythm = duplicate(self.rhythm)
            settings = self.max_hold, self.order.window, self.untimed
            weigher = holds.Weigher(self.rhythm, self.judge, *settings)
            held, rests = weigher.weigh(rows.only(slice(self.placed)), self.marks, final)
            used = held.times.size
            held = self._with_offsets(held) if used else None
            held = held.with_rests(np.vstack(rests)) if held and rests else held
            if self.marks.size:
                self.marks = self.marks[self.marks[:, 0] >= used] - np.array([used, 0, 0])
        self.values, self.times = rows.only(slice(used, None)).copy()
        self.placed -= used
        return held

    def _with_offsets(self, held: Held) -> Held:
        """Fill in `offsets`: how far each reading's time is ahead of its own stamp.

        Times must never go back, so a late backlog's readings all get the latest time so far.
        """
        times, offsets = held.times, None
        if len(self.offsets) > 1 or self.offsets[0, 1]:
            firsts, shifts = self.offsets.T
            offsets = shifts[firsts.searchsorted(np.arange(times.size), "right") - 1]
            current = self.offsets[firsts.searchsorted(times.size, "right") - 1 :]
            self.offsets = (current - np.array([times.size, 0])).clip(min=(0, -math.inf))
        if self.marks.size and (times[0] < self.reached or (times[1:] < times[:-1]).any()):
            times = np.maximum.accumulate(times).clip(self.reached)
            offsets = times - held.times + (0.0 if offsets is None else offsets)
        self.reached = float(times[-1])
        return replace(held, times=times, offsets=offsets)
