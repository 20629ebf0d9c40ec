"""Gives each reading its place in time, once.

The model is a device that sends each reading once, in order, on a clock that may be set back,
through a network that may delay readings or send them again. So a reading whose stamp is behind the
newest is explained by what the record already has at that time:

| the record has | so the reading is | and |
|---|---|---|
| the same reading | a *repeat* | counts once |
| other readings, all along a run | after a *setback* of the clock | is shifted past the newest |
| nothing | *delayed* | takes its place |

Readings wait, sorted, before they are *placed* for good. The *floor* is the stamp of the last one
placed. Before the floor, only landmarks (see `repeats`) and `holes` are remembered. Delayed
readings that fall in a hole are a *backlog*, and any others are *late* and are dropped. So is a
*stray*: a stamp far ahead of where the stream goes on.

Arrivals are judged in rounds of a fixed number, so how they were divided among calls cannot matter.
"""

import math

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.clock import holes, repeats
from stream_kde.clock.rows import MISSING, MOST, ROUND, Rows
from stream_kde.clock.setbacks import RUN, Round, Turn
from stream_kde.clock.steps import extreme_steps, latest_steps, usual_step
from stream_kde.jit import compiled

# DEPTH rows are kept waiting for late ones. More wait after a *pause*, a silence that takes over
# half of its round's time, since the sensor may then send a backlog. That is not done for a sensor
# that pauses often: 3 times in about 50 rounds.
DEPTH, _AFTER_PAUSE = 500, 8192
_OFTEN, _PAUSE_FADE = 3, 0.98
_FADE = 7 / 8  # the depth falls back by this factor with each round
# Stamps *leap* if they jump ahead by 8 usual steps. Up to 8 stamps after a leap can be strays.
_LEAP, _FEW = 8, 8

# Rows in their final order, and the offset that is to be added to their stamps.
Placed = list[tuple[Rows, float]]


class Order(msgspec.Struct):
    """What is known of a stream's order. The timeline keeps the waiting rows themselves."""

    landmarks: np.ndarray
    holes: np.ndarray
    before_step: np.ndarray  # keys of the last readings before a setback, which may yet be resent
    window: float = math.inf  # the seconds that the estimator remembers
    waiting: int = 0  # the rows that are sorted; those after them have only arrived
    due: int = ROUND  # the arrivals that make up the next round
    depth: float = float(DEPTH)  # how many rows are kept waiting; it grows while they come late
    pauses: float = 0.0  # a fading count of the rounds that had a pause
    last: float = -math.inf  # the stamp of the latest new reading that was no backlog
    overtaken: int = 0  # how many readings have come since the one with the newest stamp
    shuffled: bool = False  # whether the latest round's stamps went back too often to form runs
    coarse: bool = False  # whether the clock gives one stamp to several readings
    floor: float = -math.inf
    placed: int = 0
    offset: float = 0.0  # added to stamps, to make up for the setbacks
    steps: int = 0  # how many setbacks there were,
    step_row: int = 0  # the rows that were placed before the latest,
    step_spacing: float = 0.0  # and the usual step between stamps then
    # Arrivals before the floor can be compared only with landmarks. If one of a run matches, the
    # whole run counts as repeats, and otherwise as late.
    resending: bool = False  # whether one has matched
    unproven: int = 0  # the run's readings that are not counted either way yet
    duplicate: int = 0
    late: int = 0
    stray: int = 0
    forgotten: int = 0  # readings of a backlog that the window had already passed

    def advance(self, rows: Rows, final: bool) -> tuple[Placed, Rows, bool]:
        """Take the waiting rows and the arrivals, which are only read. `final` places them all.

        Returns those placed, the rest, and whether any row may have been moved or restamped.
        """
        placed: Placed = []
        copied, shifted = False, bool(self.offset)
        while (arrived := rows.size - self.waiting) >= (1 if final else self.due):
            ready = self._accept_in_order(rows, arrived if final else arrived // ROUND * ROUND)
            if ready is None:
                rows, copied = rows if copied else rows.copy(), True
                stop = self.waiting + min(arrived, self.due)
                rows = self._judge_round(rows, stop, final and stop == rows.size, placed)
                ready = self.waiting - int(self.depth)
            # The last rows are placed together below, which is quicker.
            if rows.size > self.waiting or not final:
                rows = self._place(rows, ready // ROUND * ROUND, placed)
        if final:
            self._end_resending()
            rows = self._place(self._without_strays(rows, True), self.waiting, placed)
            self.floor = math.nextafter(self.floor, math.inf)
        return placed, rows, copied or shifted or final

    def _accept_in_order(self, rows: Rows, most: int) -> int | None:
        """Accept any next rounds that need no sorting, and return how many rows to place."""
        start = self.waiting
        if self.before_step.size or self.due > ROUND or rows.times[0] < self.floor:
            return None
        self.waiting, ready, self.depth, self.pauses = _rounds_in_order(
            *rows, start, start + most, self.coarse, self.depth, self.pauses
        )
        if self.waiting == start:
            return None
        self.last, self.overtaken, self.shuffled = float(rows.times[self.waiting - 1]), 0, False
        self._end_resending()
        return ready

    def _judge_round(self, rows: Rows, stop: int, final: bool, placed: Placed) -> Rows:
        """Sort the arrivals before `stop` in among the waiting rows, if they can be judged yet."""
        start = self.waiting
        waiting, arrivals = rows.only(slice(start)), rows.only(slice(start, stop))
        real, old = arrivals.readings, self._without_place(waiting, arrivals.times)
        descents = np.sum(np.diff(arrivals.times[real]) < 0)
        self.shuffled = bool(descents > 1 + arrivals.size // RUN)
        known = self._repeats(rows.only(slice(stop)), old)

        judged = Round(arrivals, known, waiting, self.last, self.floor, final)
        turns = [Turn(arrivals.size)]
        if old.any():
            turns.append(judged.among_placed(old, self.landmarks, self.placed, self.step_row))
        if not self.shuffled:
            turns += judged.among_waiting(), judged.end_of_daylight_saving()
        cut, set_back = min([turn for turn in turns if turn.set_back] or turns)

        if set_back or not old.any():
            self._end_resending()
        self.resending |= bool(old.any() and (known & real)[:cut].any())
        self.duplicate += int(np.sum((known & real)[:cut]))
        self.unproven += int(np.sum((old & ~known & real)[:cut]))
        rows = self._merged(rows, start + np.flatnonzero(~(old | known)[:cut]), start + cut)
        # The arrivals from `cut` on are judged again in the next round, with more after them.
        undecided = 0 if set_back else arrivals.size - int(cut)
        self.due = max(ROUND + undecided, 2 * undecided, self.waiting // 8 * bool(descents))
        rows = self._without_strays(rows, set_back)
        return self._set_back(rows, placed) if set_back else rows

    def _without_place(self, waiting: Rows, stamps: Floats) -> Flags:
        """Which stamps are too old to place: before the last placed reading, and in no hole.

        This also forgets any hole that these stamps show to have been made by a wrong clock.
        """
        passed = waiting.size and waiting.times[-1] > self.floor
        old = stamps <= self.floor if passed else stamps < self.floor
        if old.any() and waiting.size and waiting.times[0] >= self.floor:
            newest, spacing = max(self.last, stamps.max()), usual_step(waiting.times)
            self.holes = holes.without_leap(self.holes, stamps[old], newest, spacing)
        return old & ~holes.in_hole(self.holes, stamps)

    def _repeats(self, rows: Rows, old: Flags) -> Flags:
        """Which arrivals repeat an earlier reading. They are the last of `rows`."""
        start = self.waiting
        arrivals, recent = rows.only(slice(start, None)), slice(max(start - DEPTH, 0), None)
        self.coarse = self.coarse or repeats.is_coarse(rows.only(recent))
        near = rows.only(slice(rows.times[:start].searchsorted(arrivals.times.min()), None))
        known = repeats.repeated(near, self.coarse)[-arrivals.size :]
        if self.coarse and self.shuffled and repeats.shares_stamps(rows.times[recent][:DEPTH]):
            known[:] = False  # equal readings at one stamp cannot be told from repeats
        if self.before_step.size:
            # After a setback the clock passes through the same stamps again, so new readings of a
            # steady value match old ones. A matching run is a repeat only if it begins with a jump
            # in the stamps, rather than one usual step after the reading before.
            match = np.isin(arrivals.keys, self.before_step)
            starts, steps = match & np.append(True, ~match[:-1]), np.diff(arrivals.times)
            steps = np.append(
                arrivals.times[0] - self.last, np.where((known | old)[:-1], -1, steps)
            )
            jumped = (steps < 0) | (steps > 2 * self.step_spacing)
            known |= match & np.append(False, jumped[starts])[starts.cumsum()]
        if old.any():
            known |= old & np.isin(arrivals.keys, repeats.landmark_rows(self.landmarks).keys)
        return known

    def _merged(self, rows: Rows, new: np.ndarray, stop: int) -> Rows:
        """Sort the `new` rows in among the waiting ones, and drop other arrivals before `stop`."""
        start, stamps = self.waiting, rows.times[new[rows.only(new).readings]]
        self.waiting, reach = start + new.size, 0
        if stamps.size:
            is_newest = stamps.max() >= rows.times[:start].max(initial=self.floor)
            since = stamps.size - 1 - int(stamps.argmax())
            self.overtaken = since if is_newest else self.overtaken + stamps.size
            self.last = float(np.append(self.last, stamps[stamps >= self.floor])[-1])
            # If an arrival was 100 rows late, 200 more rows are kept waiting. While a backlog is
            # coming, nothing is placed, since it may come in any order.
            reach = start - int(rows.times[:start].searchsorted(stamps.min(), "right"))
            reach = self.waiting if stamps.min() < self.floor else reach
        self.depth = float(min(max(self.depth * _FADE, DEPTH + 2 * reach), MOST))
        kept = np.append(np.arange(start), new)
        merged = rows.only(kept[rows.times[kept].argsort(kind="stable")])
        rows = rows.only(slice(stop - kept.size, None))
        rows.values[: kept.size], rows.times[: kept.size] = merged
        return rows

    def _without_strays(self, rows: Rows, final: bool) -> Rows:
        """Drop the few waiting stamps that lie a leap ahead of the latest arrival.

        Unless `final`, only those too far ahead for the stream to catch up with are dropped.
        """
        waiting = rows.only(slice(self.waiting))
        stamps = waiting.times[waiting.readings]
        now = int(stamps.searchsorted(self.last, "right"))
        # The very last stamp may be a stray too, if it is over a whole window past the others.
        now -= bool(final and 1 < now == stamps.size and stamps[-1] - stamps[-2] > self.window)
        if now == stamps.size or not (steps := latest_steps(stamps[:now])).size:
            return rows
        usual = steps[-min(3, (steps.size + 1) // 2)]
        leaps = np.flatnonzero(np.diff(stamps[now - 1 :]) > usual * (_LEAP if final else MOST))
        if not leaps.size or leaps[0] > now:
            return rows
        ahead = stamps[now + leaps[0] :]
        cut = int(waiting.times.searchsorted(np.nextafter(ahead[0], -math.inf)))
        if np.unique(ahead).size <= _FEW * leaps.size:
            self.stray, self.waiting = self.stray + ahead.size, cut
            return rows.only(slice(cut)).followed_by(rows.only(slice(waiting.size, None)))
        if final and self.overtaken > ahead.size and not self.shuffled:
            # Too many for strays: the clock was ahead for a while. Keep them, but close the leap.
            rows, leap = rows.copy(), ahead[0] - waiting.times[cut - 1] - steps[steps.size // 2]
            rows.times[cut : waiting.size] -= leap
        return rows

    def _set_back(self, rows: Rows, placed: Placed) -> Rows:
        """Place all that waits, and offset what follows so that it carries on one spacing later."""
        recent = rows.only(slice(max(self.waiting - ROUND // 2, 0), self.waiting))
        rows = self._place(rows, self.waiting, placed)
        stamp = float(rows.times[:RUN].min() if self.shuffled else rows.times[0])
        self.step_spacing = usual_step(recent.times) or usual_step(rows.times[:RUN])
        self.offset += self.floor + self.step_spacing - stamp
        self.steps, self.step_row, self.before_step = self.steps + 1, self.placed, recent.keys
        self.floor = self.last = stamp
        self.holes, self.depth = self.holes[self.holes[:, 1] <= stamp], float(DEPTH)
        return rows

    def _place(self, rows: Rows, count: int, placed: Placed) -> Rows:
        """Place the first `count` waiting rows, and all of any backlog. Returns the other rows."""
        if count > 0 and rows.times[0] < self.floor:
            backlog = int(rows.times[: self.waiting].searchsorted(self.floor))
            self._place_backlog(rows, backlog, placed)
            rows, count = rows.only(slice(backlog, None)), count - backlog
        if count <= 0:
            return rows
        part = rows.only(slice(count))
        previous = self.floor if self.placed else float(part.times[0])
        self.holes = holes.with_holes_in(self.holes, part, previous)
        self.floor, self.before_step = float(part.times[-1]), self.before_step[:0]
        self._count_placed(part)
        # A clock that was set back an hour and later jumps an hour ahead has been put right. So a
        # silence about as long as the offset cancels it, and is no outage.
        while self.offset:
            silences = np.diff(part.times, prepend=previous)
            row = int(np.argmax(long := silences > 0.9 * self.offset + self.step_spacing))
            if not long[row]:
                break
            placed.append((part.only(slice(row)), self.offset))
            part, previous = part.only(slice(row, None)), float(part.times[row])
            left = float(self.offset - silences[row])
            self.offset = left + self.step_spacing if left > 0 else 0.0
        placed.append((part, self.offset))
        return rows.only(slice(count, None))

    def _place_backlog(self, rows: Rows, count: int, placed: Placed) -> None:
        """Place the first `count` rows, with marks so that no hold runs on beyond its own hole."""
        backlog, live = rows.only(slice(count)), rows.times[count : self.waiting]
        holes_before = self.holes[:, 0].searchsorted(backlog.times)
        spacing = usual_step(rows.times[: self.waiting])
        self.holes = holes.filled(self.holes, backlog.times[backlog.readings], spacing)
        self._count_placed(backlog)
        # Readings older than the window are left out, but only if live readings are still coming.
        # Otherwise the clock may have been set back into the hole, and these are the live ones.
        passed = backlog.times < (self.last - self.window if self.overtaken < count else -math.inf)
        self.forgotten += int(np.sum(passed & backlog.readings))
        if (backlog := backlog.only(~passed)).readings.any():
            ends = 1 + np.flatnonzero(np.diff(holes_before[~passed], append=-1))
            # The first mark ends the last live reading's hold where the next live one begins.
            stamps = np.append(live[0] if live.size else self.floor, backlog.times[ends - 1])
            placed.append((backlog.with_marks(np.append(0, ends), MISSING, stamps), self.offset))

    def _count_placed(self, rows: Rows) -> None:
        self.landmarks = repeats.with_landmarks(self.landmarks, *rows, self.placed)
        self.waiting, self.placed = self.waiting - rows.size, self.placed + rows.size

    def _end_resending(self) -> None:
        self.duplicate += self.unproven * self.resending
        self.late += self.unproven * (not self.resending)
        self.unproven, self.resending = 0, False


@compiled
def _rounds_in_order(
    values: Floats, times: Floats, start: int, end: int, coarse: bool, depth: float, pauses: float
) -> tuple[int, int, float, float]:
    """Go as far as the first round in which stamps go back or a row repeats the one before it.

    Returns where that begins, how many rows may be placed, and the new `depth` and `pauses`.
    """
    ready = 0
    while start < end:
        first, stop = max(start - 1, 0), min(start + ROUND, end)
        (shortest, longest), twins = extreme_steps(times, first, stop), 0
        for row in range(first + 1, stop if shortest == 0 and not coarse else first):
            twins += (times[row] == times[row - 1]) & (values[row, 0] == values[row - 1, 0])
        if shortest < 0 or twins:
            break
        paused = 2 * longest > times[stop - 1] - times[first]
        pauses = _PAUSE_FADE * pauses + paused
        depth = max(depth * _FADE, _AFTER_PAUSE if paused and pauses < _OFTEN else DEPTH)
        start, ready = stop, max(ready, stop - int(depth))
    return start, ready, depth, pauses
