"""Readings that come for a hole in the record after their place has closed.

They are gathered until no more come, and then placed as runs of their own among the live readings.
"""

import math
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Flags
from stream_kde.clock.holes import WIDE, remembered, with_holes
from stream_kde.clock.repeats import repeated
from stream_kde.clock.rounds import MOST, ROUND
from stream_kde.clock.rows import Rows, gap_at, joined

# A backlog is over when so many live readings have come since.
_LULL = 8 * ROUND


class Backlog(msgspec.Struct, frozen=True):
    """The holes, and the rows that have come for them."""

    holes: np.ndarray
    values: np.ndarray
    times: np.ndarray
    lull: int = 0  # live readings since the latest of them
    # Whether live readings came between them. If not, these may be the live ones, on a reset clock.
    among_live: bool = False

    @classmethod
    def new(cls) -> Self:
        return cls(np.empty((0, 3)), np.empty((0, 0)), np.empty(0))

    @property
    def is_due(self) -> bool:
        return self.lull >= _LULL or self.times.size >= MOST

    def with_holes_among(self, waiting: Rows, floor: float) -> Self:
        """Find the holes above the floor anew, since the rows that wait have changed."""
        holes = self.holes[self.holes[:, 1] <= floor]
        if floor > -math.inf:
            waiting = joined(gap_at(floor, waiting), waiting)
        for start in range(0, waiting.size, ROUND):
            holes = with_holes(holes, *waiting, start, min(start + ROUND + 1, waiting.size))
        if self.times.size:
            # A hole that is being filled must not be forgotten, or its rows would be.
            filling = self.holes[np.unique(self.holes[:, 0].searchsorted(self.times)) - 1]
            filling[:, 1] = filling[:, 1].clip(max=floor)
            holes = np.unique(np.vstack((holes, filling)), axis=0)
        return replace(self, holes=holes)

    def gather(self, arrivals: Rows, old: Flags, last: float) -> tuple[Self, Flags]:
        """Take those of the `old` arrivals that lie in a hole. Also returns which they are."""
        holes = self.holes
        inside = old & (holes[:, :1] < arrivals.times) & (arrivals.times < holes[:, 1:2])
        first, stamps = int(old.argmax()), arrivals.times
        # A clock that leapt ahead leaves a hole too. When it is put right, it lands as far into
        # that hole as it has run since the leap. That is a step, and no backlog.
        if not self.times.size and stamps[first] <= stamps[first : first + 2][-1]:
            starts, ends, usual = holes.T
            elapsed = stamps[:first].max(initial=last) - ends
            leapt = inside[:, first] & (abs(stamps[first] - starts - elapsed) < WIDE * usual)
            holes, inside = holes[~leapt], inside[~leapt]
        taken = np.asarray(inside.any(axis=0))
        if not taken.any():
            return replace(self, holes=holes), taken
        new = arrivals.only(taken)
        values, times = joined(Rows(self.values, self.times), new) if self.times.size else new
        among_live = self.among_live or not old[taken.argmax() :].all()
        return type(self)(holes, values, times, 0, among_live), taken

    def after_live(self, readings: int) -> Self:
        """Count live readings. Those of the backlog's own round may have come before it."""
        lull = self.lull + readings
        return replace(self, lull=lull, among_live=self.among_live or lull > ROUND)

    def release(self, coarse: bool, now: float) -> tuple[Self, list[Rows], int]:
        """Returns the emptied backlog, each hole's run ended by a gap mark, and the repeats."""
        rows, runs, left = Rows(self.values, self.times), [], [self.holes[:0]]
        known = repeated(rows, coarse)
        new = rows.only(np.flatnonzero(~known)[rows.times[~known].argsort(kind="stable")])
        for start, end, usual in self.holes:
            run = new.only(
                slice(new.times.searchsorted(start, "right"), new.times.searchsorted(end))
            )
            if run.size:
                runs.append(joined(run, gap_at(run.times[-1], run)))
            stamps = np.concatenate(([start], run.times[run.readings], [end]))
            gaps = np.column_stack((stamps[:-1], stamps[1:], np.full(stamps.size - 1, usual)))
            left.append(gaps[np.diff(stamps) > WIDE * usual])
        emptied = replace(self.new(), holes=remembered(np.vstack(left), now))
        return emptied, runs, int(np.sum(known & rows.readings))
