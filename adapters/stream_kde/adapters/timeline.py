"""The time policy: where each reading of one series goes on the estimator's clock.

The estimator needs times that never go back. Devices, brokers and loggers do not promise that, so:

- A reading with the time and value of a recent one was delivered twice, and counts once.
- A reading behind the newest is late, unless the next ones follow it: then the clock has stepped
  back, and they all continue one usual spacing after the newest.
- A reading with no credible time takes its arrival time, moved onto the device's clock.
- Untimed readings that arrive in a burst after a silence are a backlog, and get the usual spacing.
- An interruption is a gap, unless timestamped readings fill it.

A *stamp* is a time on the device's clock; the estimator sees the stamp plus `offset`.
"""

import math
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_kde.adapters.readings import Value
from stream_kde.arrays import Floats

# Covers every time zone, for a local time that was read as UTC.
FUTURE = 86_400.0
# A device clock this close to the arrival time is right; one that stands still this long is stuck.
AGREEMENT = 120.0
READINGS_TO_CONFIRM_STEP = 3
# Memory of past readings: this many at least, and more if they came too recently for the broker
# to have seen them acknowledged.
REMEMBERED, MOST_REMEMBERED, UNACKNOWLEDGED_SECONDS = 128, 2048, 2.0
_STEPS_CONSULTED = 32
_SHORTEST_STEP = 1e-6

_MARK = struct.Struct("<dd")
_pack = _MARK.pack
_REMEMBERED_BYTES = REMEMBERED * _MARK.size


class Sink(Protocol):
    """The part of an estimator that takes readings."""

    def update(self, x: Any, t: float, /) -> None: ...
    def update_many(self, xs: Floats, ts: Floats, /, *, nan_is_gap: bool) -> None: ...
    def mark_gap(self, t: float, /) -> None: ...


class TimelineState(msgspec.Struct, gc=False):
    """All that a timeline knows."""

    stamp: float = -math.inf  # of the latest reading
    received: float = -math.inf  # when that stamp first arrived
    timed: bool = True  # whether the stamp was the device's own
    offset: float = 0.0
    steps_back: int = 0
    highest: float = -math.inf  # no remembered stamp is later
    marks: bytearray = bytearray()  # stamp and value of recent readings
    old_marks: int = 0  # bytes of them that the next trim drops
    trimmed: float = -math.inf
    held: list[tuple[Value, float]] = []  # behind the newest: late, or the start of a step back
    repeating: bool = False  # inside a redelivered run, or expecting one
    coarse: bool = False  # equal readings with equal stamps are ordinary here
    stuck: float | None = None
    cut: float | None = None  # the stamp at which an interruption began
    cut_certain: bool = False
    skew: float = 0.0  # stamp minus arrival, for untimed readings
    silence: float = 0.0  # before the latest untimed reading
    pace: float = 0.0  # the spacing given to a backlog
    backlog: float = 0.0  # seconds of silence that a backlog may still fill
    patience: int = 0


class Timeline:
    """Feeds one estimator. `count(reason, number)` is told of readings that are left out."""

    __slots__ = ("_count", "_future", "_sink", "state")

    def __init__(
        self,
        sink: Sink,
        count: Callable[[str, int], None],
        state: TimelineState,
        future: float = FUTURE,
    ) -> None:
        self._sink = sink
        self._count = count
        self._future = future
        self.state = state

    @property
    def end(self) -> float:
        """The time of the latest reading, on the clock that timed it."""
        return self.state.stamp if self.state.timed else self.state.received

    def add(self, value: Value, stamp: float, received: float, row: bool = False) -> None:
        """Take a timestamped reading. A `row` was not sent as a message, so was not resent."""
        state = self.state
        if stamp > received + self._future and stamp > state.stamp + self._future:
            self._count("clock_ahead", 0)
            self.add_untimed(value, received)
        elif self._is_next(stamp) or self._admit(value, stamp, received, row):
            self._remember(value, stamp, received)
            self._feed(value, stamp, received)

    def add_untimed(self, value: Value, received: float) -> None:
        """Take a reading that has only its arrival time."""
        state = self.state
        if state.timed:
            if value != value:
                self.interrupt(received, certain=True)
                return
            state.skew = state.stamp - state.received if state.marks else 0.0
            state.timed = False
            self._close_cut(received + state.skew)
        step = received + state.skew - state.stamp
        if step < state.silence / 15 or state.backlog > 0:
            state.skew += self._stretch(step)
        state.silence = step
        stamp = max(received + state.skew, state.stamp)
        self._remember(value, stamp, received)
        self._feed(value, stamp, received)
        state.received = received

    def add_batch(self, readings: Sequence[tuple[Value, float]], received: float) -> None:
        """Take the timestamped readings of one message, in order of time."""
        state = self.state
        horizon = max(received, state.stamp) + self._future
        if readings[0][1] > horizon:
            self._count("clock_ahead", 0)
            shift = received - readings[-1][1]
            readings = [(value, stamp + shift) for value, stamp in readings]
        # The message may have come before, or repeat earlier readings in case they were lost.
        for repeated in range(len(readings), 0, -1):
            value, stamp = readings[repeated - 1]
            if stamp <= state.highest and _mark(value, stamp) in state.marks:
                self._count("duplicate", repeated)
                readings = readings[repeated:]
                break
        # The last readings stand for the message, so that a long block does not flush the memory.
        for value, stamp in readings[:-2]:
            if stamp <= horizon and self._is_next(stamp):
                self._feed(value, stamp, received)
            else:
                self.add(value, stamp, received, row=True)
        for value, stamp in readings[-2:]:
            self.add(value, stamp, received, row=True)

    def extend(self, values: Floats, stamps: Floats) -> None:
        """Take rows with finite stamps: the same as `add` on each, but whole runs at a time."""
        ends = np.append(np.flatnonzero(stamps[1:] < stamps[:-1]) + 1, len(stamps))
        start = 0
        for end in ends.tolist():
            while start < end:
                stamp = float(stamps[start])
                if end - start > 8 and self._is_next(stamp):
                    start += self._feed_run(values[start:end], stamps[start:end])
                else:
                    self.add(_as_value(values[start]), stamp, stamp, row=True)
                    start += 1

    def interrupt(self, time: float, certain: bool = False) -> None:
        """Readings stopped at this arrival time: `certain`ly, or unless a backlog follows."""
        state = self.state
        if not state.marks:
            return
        stamp = state.stamp + max(time - state.received, 0.0)
        if not state.timed:
            self._feed(math.nan, stamp, max(time, state.received))
            return
        if state.cut is None:
            state.cut = stamp
        state.cut_certain |= certain
        state.repeating |= not certain

    def _is_next(self, stamp: float) -> bool:
        state = self.state
        return stamp > state.highest and state.timed and not state.held and state.cut is None

    def _admit(self, value: Value, stamp: float, received: float, row: bool) -> bool:
        """Deal with a reading that is not simply the next one. True if it is to be fed now."""
        state = self.state
        if stamp == state.stuck:
            self._count("clock_stuck", 0)
            self.add_untimed(value, received)
            return False
        state.repeating = stamp <= state.highest and self._is_repeat(value, stamp, row)
        if state.repeating:
            self._count("duplicate", 1)
            return False
        if stamp == state.stamp and received > state.received + AGREEMENT and not row:
            state.stuck = stamp
            return self._admit(value, stamp, received, row)
        if stamp < state.stamp:
            was_ahead = state.stamp > received + AGREEMENT > stamp > received - AGREEMENT
            if state.timed and (row or not was_ahead):
                self._hold(value, stamp, received)
                return False
            self._step_back(stamp)
        state.held.clear()
        state.timed = True
        self._close_cut(stamp)
        return True

    def _is_repeat(self, value: Value, stamp: float, row: bool) -> bool:
        state = self.state
        if state.marks.rfind(_mark(value, stamp), -_REMEMBERED_BYTES if row else 0) < 0:
            return False
        if state.repeating or stamp < state.stamp:
            return True
        if stamp > state.stamp:
            # After a step back, a steady value meets its old self without having been resent.
            return bool(stamp - state.stamp > 1.5 * self._steps().max(initial=0.0))
        if not (row or state.coarse):
            stamps, values = np.frombuffer(state.marks[-_REMEMBERED_BYTES:]).reshape(-1, 2).T
            state.coarse = max(len(np.unique(stamps)), len(np.unique(values))) < len(stamps)
        return not (row or state.coarse)

    def _hold(self, value: Value, stamp: float, received: float) -> None:
        """Count a reading as late, and take that back if it proves to start a step."""
        state = self.state
        if state.held and stamp < state.held[-1][1]:
            state.held.clear()
        state.held.append((value, stamp))
        self._remember(value, stamp, received)
        self._count("late", 1)
        if len(state.held) == READINGS_TO_CONFIRM_STEP:
            self._count("late", -READINGS_TO_CONFIRM_STEP)
            self._step_back(state.held[0][1])
            for reading in state.held:
                self._feed(*reading, received)
            state.held.clear()

    def _step_back(self, stamp: float) -> None:
        state = self.state
        self._close_cut(math.inf)
        steps = self._steps()
        # A low quantile: where blocks are remembered by their ends, half the steps span blocks.
        spacing = float(np.quantile(steps, 0.25, method="lower")) if len(steps) else 0.0
        state.offset += state.stamp + max(spacing, _SHORTEST_STEP) - stamp
        state.stamp = stamp
        state.steps_back += 1
        self._count("clock_stepped_back", 0)

    def _close_cut(self, stamp: float) -> None:
        """Judge an interruption, now that the stamp of the next reading is known."""
        state = self.state
        if state.cut is None:
            return
        steps = self._steps()
        unfilled = len(steps) > 0 and stamp - state.stamp > 3 * steps.max()
        if unfilled or (state.cut_certain and state.cut < stamp):
            start = state.cut if state.cut < stamp < math.inf else state.stamp
            self._sink.mark_gap(start + state.offset)
        state.cut, state.cut_certain = None, False

    def _stretch(self, step: float) -> float:
        """Seconds to add to the step before an untimed reading."""
        state = self.state
        if step < 0:  # the host's clock was set back
            return -step
        if state.backlog <= 0:
            steps = self._steps()[:-1]
            if len(steps) < 3:
                return 0.0
            short, usual, long = np.quantile(steps, (0.25, 0.5, 0.75)).tolist()
            # A sensor that reports on change has true bursts, and no pace to restore.
            if long > 2 * short or step > usual / 10 or state.silence < 1.5 * usual:
                return 0.0
            state.pace, state.backlog = usual, state.silence
        if step < state.pace / 2:
            state.backlog -= state.pace
            state.patience = 3
            self._count("backlog_spread", 0)
            return state.pace - step
        state.patience -= 1
        if state.patience <= 0:
            state.backlog = 0.0
        return 0.0

    def _steps(self) -> Floats:
        """The forward steps between the latest stamps."""
        steps = np.diff(np.frombuffer(self.state.marks[-_STEPS_CONSULTED * _MARK.size :])[::2])
        return steps[steps > 0]

    def _remember(self, value: Value, stamp: float, received: float) -> None:
        state = self.state
        state.marks += _pack(stamp, value) if type(value) is float else _mark(value, stamp)
        fresh = len(state.marks) - state.old_marks
        if fresh >= _REMEMBERED_BYTES and (
            received - state.trimmed > UNACKNOWLEDGED_SECONDS
            or fresh >= MOST_REMEMBERED * _MARK.size
        ):
            state.marks = state.marks[state.old_marks :]
            state.old_marks, state.trimmed = fresh, received
            state.highest = float(np.frombuffer(state.marks)[::2].max())

    def _feed(self, value: Value, stamp: float, received: float) -> None:
        state = self.state
        if stamp > state.stamp + state.offset:
            # The clock has come back past where it stepped from.
            state.offset = 0.0
        if stamp != state.stamp:
            state.stamp, state.received = stamp, received
            state.repeating = False
            if stamp > state.highest:
                state.highest = stamp
        if value == value:
            self._sink.update(value, stamp + state.offset)
        else:
            self._sink.mark_gap(stamp + state.offset)

    def _feed_run(self, values: Floats, stamps: Floats) -> int:
        """Feed rising stamps for as long as one offset holds, and return how many."""
        state = self.state
        if stamps[0] > state.stamp + state.offset:
            state.offset = 0.0
        times = stamps
        if state.offset:
            times = stamps + state.offset
            size = np.append(np.flatnonzero(stamps[1:] > times[:-1]) + 1, len(stamps))[0]
            values, stamps, times = values[:size], stamps[:size], times[:size]
        self._sink.update_many(values, times, nan_is_gap=True)
        values, recent = values[-REMEMBERED:], stamps[-REMEMBERED:]
        if values.ndim == 1:
            marks = np.column_stack((recent, values)).tobytes()
        else:
            marks = b"".join(map(_mark, map(_as_value, values), recent))
        state.marks = (state.marks + marks)[-_REMEMBERED_BYTES:]
        state.old_marks, state.repeating = 0, False
        state.stamp = state.received = state.highest = float(stamps[-1])
        return len(stamps)


def _mark(value: Value, stamp: float) -> bytes:
    return _pack(stamp, zlib.crc32(np.array(value).data) if isinstance(value, tuple) else value)


def _as_value(row: Any) -> Value:
    if row.ndim == 0:
        return float(row)
    return math.nan if np.isnan(row).any() else tuple(row.tolist())
