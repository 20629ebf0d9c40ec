"""Gives each reading its place in time, once.

The model is a device that sends each reading once, in order, on a clock that may be reset, through
a network that may delay readings or send them again. So a reading whose stamp is behind the newest
is explained by what the record already has at that time:

| the record has | so the reading is | and |
|---|---|---|
| the same reading | a *repeat* | counts once |
| other readings, all along a run | after a *step* of the clock | the run follows the newest |
| nothing | *delayed* | takes its place |

Readings wait, sorted, before they are *placed* for good, and the *floor* is the stamp of the last
one placed. Above the floor the record is known exactly. Below it only landmarks (`repeats`) and
holes (`holes`) are known: a reading that falls in a hole is a `backlog`, and one that nothing
explains is *late*, and is dropped. So is a *stray*: a stamp far ahead of where the stream goes on.

Arrivals are judged in rounds of a fixed number, so how they were chunked does not matter.
"""

import math

import msgspec
import numpy as np

from stream_kde.arrays import Flags
from stream_kde.clock.backlog import Backlog
from stream_kde.clock.repeats import (
    AS_DENSE,
    contradictions,
    ends_daylight_saving,
    interleaved,
    is_coarse,
    repeated,
    shares_stamps,
    unbroken,
    with_landmarks,
)
from stream_kde.clock.rounds import DEPTH, MOST, ROUND, calm_rounds, deepened, latest_steps
from stream_kde.clock.rows import HUGE, Rows, gap_at, joined

# A turn is where stamps go back. It can be a step only if this many rows then carry on in order.
_RUN = 16
# A leap forward is this many usual steps. Up to so few stamps beyond one are strays.
_LEAP, _FEW = 8, 8

# Rows in their final order, and the offset that was added to their stamps.
Placed = list[tuple[Rows, float]]


class Order(msgspec.Struct):
    """What is known of a stream's order. The timeline keeps the waiting rows themselves."""

    landmarks: np.ndarray
    before_step: np.ndarray  # keys of the last readings before a step, which may yet be resent
    backlog: Backlog
    window: float = math.inf  # the seconds that the estimator remembers
    waiting: int = 0  # the rows that are sorted; those after them have only arrived
    due: int = ROUND  # the arrivals that make up the next round
    depth: float = float(DEPTH)  # how many rows are kept waiting
    pauses: float = 0.0  # a fading count of the rounds that had a long pause
    last: float = -math.inf  # the stamp of the latest new reading
    overtaken: int = 0  # readings since the newest stamp came
    shuffled: bool = False  # whether the latest round had too many turns to hold a step
    coarse: bool = False  # whether the clock gives one stamp to several readings
    floor: float = -math.inf  # no place is open before this stamp
    placed: int = 0
    offset: float = 0.0  # added to stamps, to make up for the steps
    steps: int = 0
    step_row: int = 0  # of the latest step: the rows placed before it,
    step_from: float = math.inf  # the stamp that the clock left,
    step_spacing: float = 0.0  # and the usual step between stamps then
    resending: bool = False  # whether the present run below the floor has met a known reading
    unproven: int = 0  # its other readings, which are repeats if it has, and otherwise late
    duplicate: int = 0
    late: int = 0
    stray: int = 0
    forgotten: int = 0  # readings of a backlog that the window had already passed

    def is_due(self, rows: int, final: bool) -> bool:
        """Whether `advance` has anything to do with so many rows."""
        return bool(rows or self.backlog.times.size) if final else rows >= self.waiting + self.due

    def advance(self, rows: Rows, final: bool) -> tuple[Placed, Rows, bool]:
        """Take the waiting rows and the arrivals, which are only read.

        Returns those placed, the rest, and whether any row was moved, dropped or restamped.
        """
        placed: Placed = []
        copied, shifted = False, bool(self.offset or self.backlog.times.size)
        while (arrived := rows.size - self.waiting) >= (1 if final else self.due):
            ready = self._pass_calm(rows, final)
            if ready is None:
                rows, copied = rows if copied else rows.copy(), True
                stop = self.waiting + min(arrived, self.due)
                rows = self._without_backlog(rows, stop, placed)
                if rows.size - self.waiting < arrived:
                    continue
                rows = self._judge_round(rows, stop, final, placed)
                ready = self.waiting - int(self.depth)
            if rows.size > self.waiting or not final:
                rows = self._place(rows, ready, placed)
        if final:
            self._end_resending()
            if self.backlog.times.size:
                self._place_backlog(rows, placed)
            if not self._ends_plainly(rows):
                rows, copied = self._without_strays(rows.copy(), True), True
                self.backlog = self.backlog.with_holes_among(rows, self.floor)
            rows = self._place(rows, self.waiting, placed)
            self.floor = math.nextafter(self.floor, math.inf)
        return placed, rows, copied or shifted

    def _ends_plainly(self, rows: Rows) -> bool:
        """Whether the last rows are readings that cannot be strays."""
        if rows.size < 2:
            return not rows.size
        before, last = rows.times[-2:].tolist()
        real = min(rows.values[-2:, 0].tolist()) >= -HUGE
        return bool(real and last <= self.last and last - before <= self.window)

    def _pass_calm(self, rows: Rows, final: bool) -> int | None:
        """Accept the rounds that are simply in order, if any. Returns the rows to place."""
        unsettled = self.before_step.size or self.backlog.times.size or self.due > ROUND
        if unsettled or rows.times[self.waiting] < self.floor:
            return None
        start = self.waiting
        self.waiting, ready, self.depth, self.pauses, holes = calm_rounds(
            *rows, start, self.depth, self.pauses, self.backlog.holes, self.coarse, final
        )
        if self.waiting == start:
            return None
        self.backlog = msgspec.structs.replace(self.backlog, holes=holes)
        self.last, self.overtaken, self.shuffled = float(rows.times[self.waiting - 1]), 0, False
        self._end_resending()
        return ready

    def _judge_round(self, rows: Rows, stop: int, final: bool, placed: Placed) -> Rows:
        before = self.waiting
        rows, stepped = self._sort(rows, stop, final and stop == rows.size)
        if self.backlog.times.size:
            self.backlog = self.backlog.after_live(max(self.waiting - before, 0))
            if self.backlog.is_due or stepped is not None:
                self._place_backlog(rows, placed)
        if stepped is not None:
            rows = self._step_back(self._without_strays(rows, True), stepped, placed)
        self.backlog = self.backlog.with_holes_among(rows.only(slice(self.waiting)), self.floor)
        return rows

    def _without_backlog(self, rows: Rows, stop: int, placed: Placed) -> Rows:
        """Set aside those of a round's arrivals that belong in a hole that has closed."""
        arrivals = rows.only(slice(self.waiting, stop))
        if not (self.backlog.holes.size and (old := arrivals.times < self.floor).any()):
            return rows
        self.backlog, taken = self.backlog.gather(arrivals, old, self.last)
        rows = _keeping(
            rows, np.append(np.arange(self.waiting), self.waiting + np.flatnonzero(~taken)), stop
        )
        if self.backlog.is_due:
            self._place_backlog(rows, placed)
        return rows

    def _place_backlog(self, rows: Rows, placed: Placed) -> None:
        """Place the backlog's runs, but for the readings that the window has already passed."""
        horizon = self.last - self.window if self.backlog.among_live else -math.inf
        self.backlog, runs, repeats = self.backlog.release(self.coarse, self.last)
        self.duplicate += repeats
        # A gap mark ends the hold of the last live reading where the next live one begins.
        until = gap_at(rows.times[0] if self.waiting else self.floor, rows)
        for run in runs:
            self.landmarks = with_landmarks(self.landmarks, *run, self.placed)
            self.placed, stale = self.placed + run.size, run.times < horizon
            self.forgotten += int(np.sum(stale & run.readings))
            if (run.readings & ~stale).any():
                values, times = joined(until, run.only(~stale))
                placed.append((Rows(values, times + self.offset), self.offset))

    def _sort(self, rows: Rows, stop: int, final: bool) -> tuple[Rows, float | None]:
        """Judge one round. Returns the rows, and the stamp that the clock stepped to if it did."""
        start, whole = self.waiting, rows.only(slice(stop))
        arrivals = whole.only(slice(start, None))
        real, old, keys = arrivals.readings, arrivals.times < self.floor, arrivals.keys
        if start and rows.times[start - 1] > self.floor:
            old |= arrivals.times == self.floor
        descents = np.sum(np.diff(arrivals.times[real]) < 0)
        shuffled = bool(descents > 1 + arrivals.size // _RUN)
        self.coarse = self.coarse or is_coarse(whole.only(slice(max(start - DEPTH, 0), None)))
        near = whole.only(slice(rows.times[:start].searchsorted(arrivals.times.min()), None))
        known = repeated(near, self.coarse)[-arrivals.size :]
        if self.coarse and shuffled and shares_stamps(rows.times[: start or stop][-DEPTH:]):
            known[:] = False  # equal readings at one stamp cannot be told from repeats
        if self.before_step.size:
            known |= self._resent_from_before_step(arrivals, known | old)
        if old.any():
            known |= old & np.isin(keys, self._landmark_rows.keys)

        cut, stepped = self._far_turn(arrivals, old, known, final)
        if stepped is None and not shuffled:
            turn, stepped = self._near_turn(near, arrivals, known, final)
            cut = min(cut, turn) if stepped is None else turn
        if (turn := self._hour_turn(whole, arrivals, known)) <= min(cut, arrivals.size - 1):
            cut, stepped = turn, float(arrivals.times[turn])
        self.shuffled = shuffled

        # The arrivals from `cut` on are judged in the next round.
        if not old.any() or stepped is not None:
            self._end_resending()
        self.resending |= bool(old.any() and (known & real)[:cut].any())
        self.duplicate += int(np.sum((known & real)[:cut]))
        self.unproven += int(np.sum((old & ~known & real)[:cut]))
        rows = self._merged(rows, start + np.flatnonzero(~(old | known)[:cut]), start + cut)
        undecided = arrivals.size - cut if stepped is None else 0
        self.due = max(ROUND + undecided, 2 * undecided, self.waiting // 8 * bool(descents))
        return self._without_strays(rows, False), stepped

    def _resent_from_before_step(self, arrivals: Rows, behind: Flags) -> Flags:
        """Which arrivals repeat readings from just before the latest step.

        After a step the clock passes through the same stamps again, so a steady value matches its
        earlier readings without being resent. A match is a repeat only if the stamps jumped to it.
        """
        match, steps = np.isin(arrivals.keys, self.before_step), np.diff(arrivals.times)
        starts = match & np.append(True, ~match[:-1])
        steps = np.append(arrivals.times[0] - self.last, np.where(behind[:-1], -1, steps))
        turned = (steps < 0) | (steps > 2 * self.step_spacing)
        resent: Flags = match & np.append(False, turned[starts])[starts.cumsum()]
        return resent

    def _far_turn(
        self, arrivals: Rows, old: Flags, known: Flags, final: bool
    ) -> tuple[int, float | None]:
        """Look for a step to below the floor. Returns its index and the stamp that it went to.

        With no stamp, the index is where a run begins that is still too short to judge.
        """
        edges = np.flatnonzero(np.diff(old, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges[(np.diff(edges)[:, 0] >= _RUN) | (edges[:, 1] == old.size)]:
            run, matches = arrivals.only(slice(start, stop)), np.flatnonzero(known[start:stop])
            if run.size >= _RUN and self._is_new(
                run, bool(matches.size), final and stop == old.size
            ):
                return start, float(run.times.min())
            # A run that is too long to wait for the next landmark goes unproven.
            if stop == old.size and not final and run.size <= MOST:
                return start + (matches[-1] + 1 if matches.size else 0), None
        return old.size, None

    def _is_new(self, run: Rows, matched: bool, final: bool) -> bool:
        """Whether a run below the floor has other readings than the record, by the landmarks.

        `matched` says that some of its readings are known.
        """
        low, high, numbers = run.times.min(), run.times.max(), self.landmarks[:, 0]
        stamps = np.append(self.landmarks[:, 1], self.floor)
        crossed = (numbers >= self.step_row) & (low <= stamps[:-1]) & (stamps[:-1] <= high)
        if contradictions(self._landmark_rows.only(crossed), run):
            return True
        if matched:
            return False
        # A repeat would have brought the landmarks that it crosses, unless the network lost one.
        enough = 1 if final or (self.unproven > MOST and not self.resending) else 2
        if crossed.sum() >= enough and run.size >= AS_DENSE * np.ptp(numbers[crossed]):
            return True
        # A repeat has no more rows than lie between the landmarks around it.
        ends = np.sort((stamps[:-1], stamps[1:]), axis=0)
        around = np.diff(numbers, append=self.placed)[(ends[0] <= high) & (low <= ends[1])]
        return bool(run.size > around.sum())

    def _near_turn(
        self, near: Rows, arrivals: Rows, known: Flags, final: bool
    ) -> tuple[int, float | None]:
        """Like `_far_turn`, for a step to a stamp among the waiting rows, which are `near`."""
        new = np.flatnonzero(~known & arrivals.readings)
        stamps = np.append(self.last, arrivals.times[new])
        turns = np.flatnonzero(np.diff(stamps) < 0)
        for turn, end in zip(turns, np.append(turns, new.size)[1:], strict=True):
            start, stop = new[turn], np.append(new, known.size)[end]
            if end - turn < _RUN and end < new.size:
                continue
            # Where the value was steady, the step's first readings look like repeats.
            while start and known[start - 1] and arrivals.times[start - 1] < arrivals.times[start]:
                start -= 1
            if stop - start < _RUN and not final:
                return start, None
            run = arrivals.only(slice(start, stop))
            again = run.readings & (self.floor <= run.times) & (run.times <= stamps[turn])
            if (run := run.only(again & ~known[start:stop])).size < 3:
                continue
            first = near.only(slice(near.size - known.size + start))
            low, high = run.times.min(), run.times.max()
            first = first.only(first.readings & (low <= first.times) & (first.times <= high))
            # Among repeats, new readings may be ones that were lost the first time.
            lost = known[start:stop][again].any() and not unbroken(first.times)
            if contradictions(first, run) >= 3 or (
                interleaved(first.times, run.times) and not lost
            ):
                return start, float(arrivals.times[start])
        return known.size, None

    def _hour_turn(self, whole: Rows, arrivals: Rows, known: Flags) -> int:
        """The index at which daylight saving ends while the value is steady, or the round's size.

        Such readings are the same as those of the hour before, so only the stamps can tell.
        """
        rows = np.flatnonzero(arrivals.readings)
        stamps = np.append(self.last if self.waiting else arrivals.times[0], arrivals.times[rows])
        steps = latest_steps(whole.times)
        turns = ends_daylight_saving(stamps, steps[steps.size // 2] if steps.size else 0.0)
        for turn in np.flatnonzero(turns & np.append(True, ~known[rows])[:-1]):
            values = arrivals.values[rows[turn : turn + _RUN]]
            if (values[stamps[turn + 1 : turn + 1 + _RUN] <= stamps[turn]] == values[0]).all():
                return int(rows[turn])
        return arrivals.size

    def _merged(self, rows: Rows, new: np.ndarray, stop: int) -> Rows:
        """Sort the `new` rows in among the waiting ones, and drop other arrivals before `stop`."""
        start, stamps = self.waiting, rows.times[new[rows.only(new).readings]]
        if stamps.size:
            newest = rows.times[start - 1] if start else -math.inf
            since = stamps.size - 1 - int(stamps.argmax())
            self.overtaken = since if stamps.max() >= newest else self.overtaken + stamps.size
            recent = np.sort(np.append(stamps, self.last if start else stamps[0]))
            self.depth, self.pauses = deepened(
                np.diff(recent).max(), np.ptp(recent), self.depth, self.pauses
            )
            reach = start - int(rows.times[:start].searchsorted(stamps.min(), "right"))
            self.depth = float(min(max(self.depth, DEPTH + 2 * reach), MOST))
            self.last = float(stamps[-1])
        order = np.append(np.arange(start), new)
        order = order[rows.times[order].argsort(kind="stable")]
        self.waiting = order.size
        return _keeping(rows, order, stop)

    def _without_strays(self, rows: Rows, final: bool) -> Rows:
        """Drop the few waiting stamps that lie a leap ahead of the latest arrival.

        Until `final`, they are kept as long as the stream could reach them while they wait.
        """
        waiting = rows.only(slice(self.waiting))
        stamps = waiting.times[waiting.readings]
        now = int(stamps.searchsorted(self.last, "right"))
        # A last stamp that would alone empty the window is suspect too.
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
            return _keeping(rows, np.arange(cut), waiting.size)
        if final and self.overtaken > ahead.size and not self.shuffled:
            # The clock was ahead for a while. Its readings count, but not the leap.
            waiting.times[cut:] -= ahead[0] - waiting.times[cut - 1] - steps[steps.size // 2]
        return rows

    def _step_back(self, rows: Rows, stamp: float, placed: Placed) -> Rows:
        """Place all that waits, and offset what follows so that it carries on one spacing later."""
        last = rows.only(slice(max(self.waiting - ROUND // 2, 0), self.waiting))
        keys = last.keys
        steps = latest_steps(last.times if last.size > 1 else rows.times[: self.waiting + _RUN])
        rows = self._place(rows, self.waiting, placed)
        self.step_spacing = float(steps[steps.size // 2]) if steps.size else 0.0
        self.offset += self.floor + self.step_spacing - stamp
        self.steps, self.step_row, self.step_from = self.steps + 1, self.placed, self.floor
        self.floor = self.last = stamp
        self.before_step, self.depth = keys, float(DEPTH)
        return rows

    def _place(self, rows: Rows, count: int, placed: Placed) -> Rows:
        if count <= 0:
            return rows
        part, previous = rows.only(slice(count)), self.floor
        self.landmarks = with_landmarks(self.landmarks, *part, self.placed)
        self.floor, self.before_step = float(part.times[-1]), self.before_step[:0]
        self.waiting, self.placed = self.waiting - count, self.placed + count
        while self.offset:
            # The offset ends at a silence that is longer than it, or when the clock is put right.
            stamps, earlier = part.times, np.append(previous, part.times[:-1])
            passes = (earlier < self.step_from) & (self.step_from <= stamps)
            leaps = stamps - earlier > _LEAP * self.step_spacing
            back = np.flatnonzero((passes & leaps) | (stamps > earlier + self.offset))
            at = back[0] if back.size else part.size
            placed.append((Rows(part.values[:at], stamps[:at] + self.offset), self.offset))
            part = part.only(slice(at, None))
            if not back.size:
                break
            previous = float(stamps[at])
            owed = float(earlier[at] + self.offset - previous)
            self.offset = owed + self.step_spacing if owed > 0 else 0.0
        placed.append((part, self.offset))
        return rows.only(slice(count, None))

    def _end_resending(self) -> None:
        self.duplicate += self.unproven * self.resending
        self.late += self.unproven * (not self.resending)
        self.unproven, self.resending = 0, False

    @property
    def _landmark_rows(self) -> Rows:
        return Rows(self.landmarks[:, 2:], self.landmarks[:, 1])


def _keeping(rows: Rows, kept: np.ndarray, stop: int) -> Rows:
    """Of the rows before `stop`, keep only those at `kept`. This works in place."""
    rows.put(stop - kept.size, rows.only(kept))
    return rows.only(slice(stop - kept.size, None))
