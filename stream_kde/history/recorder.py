"""Cuts a series' readings into a span for each hour, a batch of readings at a time."""

import math
from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.history.calendar import HOUR, cell_at
from stream_kde.history.spans import BLOCKS, Span, aged, merged

_AGE_EVERY = 256  # spans
_EDGES = np.linspace(0, 1, BLOCKS + 1)
_ROUNDING = 1e-6  # seconds


class Recorder(msgspec.Struct):
    """A one-field series' history: a `Span` for each hour, oldest first. The last is still open."""

    archived: bool
    """Whether the service moves closed spans to disk. If not, old ones are merged here."""
    spans: tuple[Span, ...] = ()
    age_at: int = _AGE_EVERY
    until: float = math.inf
    """The stamp after which nothing is recorded, while history is turned off."""

    def absorb(self, held: Held) -> None:
        if held.values.shape[1] > 1:
            return
        spans, stamps = list(self.spans), held.stamps
        steps_back = np.flatnonzero(stamps[1:] < stamps[:-1]) + 1
        for first, last in pairwise(sorted({*held.edges.tolist(), *steps_back.tolist()})):
            last = first + int(stamps[first:last].searchsorted(self.until, "right"))
            if last == first:
                continue
            rows = slice(first, last)
            _record(spans, held.values[rows, 0], stamps[rows], held.clocks[first : last + 1])
            if not self.archived and len(spans) >= self.age_at:
                spans[:-1] = aged(spans[:-1])
                self.age_at = len(spans) + _AGE_EVERY
        self.spans = tuple(spans)

    def extend(self, later: Sequence[Span], delay: float) -> None:
        """Append the spans of a later record, whose observed clock began `delay` after this one."""
        spans = list(self.spans)
        for span in later:
            origin = (spans or later)[0].origin
            _append(spans, msgspec.structs.replace(span, origin=origin, clock=span.clock + delay))
        self.spans = tuple(spans)


def _append(spans: list[Span], new: Span) -> None:
    """Merge a span into the last if they share a cell. Otherwise it closes the last."""
    if spans and spans[-1].cell == new.cell:
        spans[-1] = merged([spans[-1], new], new.cell)
    else:
        spans[-1:] = [*(span.closed() for span in spans[-1:]), new]


def _record(spans: list[Span], values: Floats, times: Floats, clocks: Floats) -> None:
    """Add readings to the spans of their cells. A hold that crosses an edge is split there.

    Reading i begins at times[i], and holds for clocks[i + 1] - clocks[i] seconds.
    """
    # Go back an hour to agree with `aged`, which takes the newest span's start for the present.
    first, now = 0, float(times[-1] + (clocks[-1] - clocks[-2])) - HOUR
    time, clock = float(times[0]), float(clocks[0])
    while True:
        cell = cell_at(time, now)
        edges = cell.start + cell.length * _EDGES
        last = max(int(times.searchsorted(cell.end)), first)
        # `cuts` is the observed clock at each edge of a block. It stands still during an outage.
        holders = times.searchsorted(edges) - 1
        cuts = np.minimum(clocks[holders] + (edges - times[holders]), clocks[holders + 1])
        cuts[(holders < 0) | (cuts < clock)] = clock
        oldest = max(first - 1, 0)
        within = np.minimum(np.maximum(clocks[oldest : last + 1], cuts[:-1, None]), cuts[1:, None])
        seconds = within[:, 1:] - within[:, :-1]
        if observed := float(seconds.sum()):
            opens = not spans or spans[-1].cell != cell
            piece = Span(
                cell=cell,
                start=time,
                end=min(float(times[last - 1] + (clocks[last] - clocks[last - 1])), cell.end),
                observed=observed,
                readings=last - first,
                origin=spans[0].origin if spans else time,
                clock=float(cuts[-1]),
                knots=values[oldest:last],
                shares=seconds / observed,
                exact=True,
            )
            _append(spans, merged([piece], cell) if opens else piece)
        first, clock = last, float(cuts[-1])
        holding = clocks[last] - clock > _ROUNDING
        # Past some 10¹⁹ seconds, an hour is lost in rounding.
        if cell.end <= time or not (holding or last < times.size):
            return
        time = cell.end if holding else float(times[last])
