"""A span's distribution: seconds at a few dozen knots, in each of eight blocks of time.

Neighbouring values are joined at their mean, as in Dunning's t-digest, so merging again and again
does not blur them. A value that holds much of the time, such as a meter's 0, is never joined. The
blocks keep what a comparison needs to allow for dependence.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats
from stream_kde.history.calendar import Slot

if TYPE_CHECKING:
    from stream_kde.density import Distribution

BLOCKS = 8
KNOTS = 72
_RANGE_BLOCKS, _RANGE_KNOTS = 32, 512
# Values are grouped by rank, and with this weight by distance, so that no group spans a valley.
_BY_DISTANCE = 0.25
_HEAVIEST_MEAN = 6 / KNOTS  # the most of a span's time that joined values can hold
_BULK = np.array([0.01, 0.99])
_SCATTER = np.array([-3, -1, 1, 3]) / 8


class Span(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """The distribution within one cell of the calendar. Closed, it is saved in under 2 KiB."""

    cell: Slot
    start: float
    end: float
    """When it was first and last observed."""
    observed: float
    readings: int
    origin: float
    clock: float
    """When the series began; and its observed clock at the span's end, which orders the spans."""
    knots: np.ndarray
    shares: np.ndarray  # of the time observed, by (block, knot)
    exact: bytes | bool
    """A bit for each knot that is one value and not a mean of several, or one answer for all."""

    @property
    def seconds(self) -> Floats:
        shares = self.shares.astype(np.float64)
        seconds: Floats = shares * (self.observed / shares.sum())
        return seconds

    @property
    def singles(self) -> Flags:
        if isinstance(self.exact, bytes):
            return np.unpackbits(np.frombuffer(self.exact, np.uint8), count=self.knots.size) > 0
        return np.asarray(self.exact | (self.shares.sum(axis=0) > _HEAVIEST_MEAN))

    @property
    def block_times(self) -> Floats:
        """The middle of each block."""
        return self.cell.start + (np.arange(BLOCKS) + 0.5) * (self.cell.length / BLOCKS)

    def quantile(self, q: ArrayLike) -> Floats:
        """The least value that has each share of the time at or below it."""
        knots, seconds, _ = _scattered(self)
        held = seconds.sum(axis=0)
        knots, below = knots[held > 0], held[held > 0].cumsum()
        found: Floats = knots.take(below.searchsorted(np.multiply(q, below[-1])), mode="clip")
        return found

    def closed(self) -> "Span":
        return msgspec.structs.replace(self, shares=self.shares.astype(np.float16))

    def between(self, start: float, end: float) -> "Span | None":
        """The blocks whose middles lie in a range of time, if anything was observed in them."""
        times, half = self.block_times, self.cell.length / BLOCKS / 2
        seconds = self.seconds * ((start <= times) & (times < end))[:, None]
        if not (observed := float(seconds.sum())):
            return None
        first, last = times[seconds.any(axis=1)][[0, -1]].tolist()
        return msgspec.structs.replace(
            self,
            start=max(self.start, first - half),
            end=min(self.end, last + half),
            observed=observed,
            readings=round(self.readings * observed / self.observed),
            shares=seconds / observed,
        )


def merged(spans: Sequence[Span], cell: Slot) -> Span:
    """One open span of several that lie within a cell."""
    values = np.concatenate([span.knots for span in spans])
    seconds, first = np.zeros((BLOCKS, values.size)), 0
    for span in spans:
        own, first = seconds[:, first : first + span.knots.size], first + span.knots.size
        if span.cell == cell:
            own[:] = span.seconds
        else:
            places = (span.block_times - cell.start) // (cell.length / BLOCKS)
            own[:] = (np.arange(BLOCKS)[:, None] == places.clip(0, BLOCKS - 1)) @ span.seconds
    singles = np.concatenate([span.singles for span in spans])
    knots, seconds, singles = _condensed(values, seconds, singles, KNOTS)
    observed = sum(span.observed for span in spans)
    return Span(
        cell=cell,
        start=min(span.start for span in spans),
        end=max(span.end for span in spans),
        observed=observed,
        readings=sum(span.readings for span in spans),
        origin=spans[0].origin,
        clock=max(span.clock for span in spans),
        knots=knots,
        shares=(seconds / observed).astype(np.float32),
        exact=np.packbits(singles).tobytes(),
    )


def aged(spans: Iterable[Span]) -> list[Span]:
    """In order of time and one to a cell, with old spans merged into the longer cells now due."""
    groups: defaultdict[Slot, list[Span]] = defaultdict(list)
    now = 0.0
    for span in sorted(spans, key=lambda span: span.clock):
        groups[span.cell].append(span)
        now = span.cell.start
    kept = []
    while groups:
        shortest = min(cell.length for cell in groups)
        for cell in [cell for cell in groups if cell.length == shortest]:
            group = groups.pop(cell)
            whole = len(group) == 1 and group[0].cell == cell
            span = group[0] if whole else merged(group, cell).closed()
            if longer := cell.successor(now):
                groups[longer].append(span)
            else:
                kept.append(span)
    return sorted(kept, key=lambda span: span.cell)


def distribution_of(spans: Sequence[Span], like: "Distribution") -> "Distribution":
    """Of all the time in some spans. `like`, the whole series, tells the atoms and the step."""
    from stream_kde.density import Distribution

    values, blocks, flags = zip(*map(_scattered, spans), strict=True)
    # Neighbouring blocks are joined into groups of about equal time.
    lengths = np.concatenate([each.sum(axis=1) for each in blocks])
    places = (lengths.cumsum() - lengths / 2) // (lengths.sum() / _RANGE_BLOCKS)
    members = np.unique(places[lengths > 0])[:, None] == places
    parts = [part @ each for part, each in zip(np.hsplit(members, len(spans)), blocks, strict=True)]
    knots, seconds, singles = _condensed(
        np.concatenate(values), np.hstack(parts), np.concatenate(flags), _RANGE_KNOTS
    )
    atoms = np.isin(knots, [atom.value for atom in like.atoms])
    step, exact = like.step if singles.all() else None, lambda: singles.astype(float)
    return Distribution(knots, seconds, atoms, step, circular=like.circular, exact=exact)


def _scattered(span: Span) -> tuple[Floats, Floats, Flags]:
    """Knots, seconds and singles, with each mean spread out again toward its neighbours."""
    knots, seconds, singles = span.knots, span.seconds, span.singles
    if singles.all():
        return knots, seconds, singles
    gaps = np.diff(knots, prepend=knots[0], append=knots[-1])
    widths = np.where(singles, 0.0, np.minimum(gaps[:-1], gaps[1:]))
    values, count = (knots[:, None] + widths[:, None] * _SCATTER).ravel(), _SCATTER.size
    return values, seconds.repeat(count, axis=1) / count, singles.repeat(count)


def _condensed(
    values: Floats, seconds: Floats, singles: Flags, most: int
) -> tuple[Floats, Floats, Flags]:
    """At most so many sorted knots, their seconds by block, and which of them are single values."""
    held = seconds.sum(axis=0)
    order = values.argsort()
    order = order[held[order] > 0]
    starts = _starts_of_runs(values[order])
    values, exact = values[order[starts]], np.add.reduceat((held * singles)[order], starts)
    held = np.add.reduceat(held[order], starts)
    singles = 2 * exact > held
    if values.size > most:
        firsts = _group_starts(values, held / held.sum(), singles, most)
        sizes = np.append(firsts[1:], values.size) - firsts
        # Means are taken of offsets, so that a value alone in its group keeps every digit.
        offsets = np.add.reduceat(held * (values - values[firsts].repeat(sizes)), firsts)
        values = values[firsts] + offsets / np.add.reduceat(held, firsts)
        starts, singles = starts[firsts], singles[firsts] & (sizes == 1)
    return values, np.add.reduceat(seconds.take(order, axis=1), starts, axis=1), singles


def _group_starts(values: Floats, shares: Floats, singles: Flags, most: int) -> np.ndarray:
    """Where each of at most so many groups begins. Extremes and heavy single values stand alone."""
    ranks = shares.cumsum() - shares / 2
    low, high = np.interp(_BULK, ranks, values).tolist()
    distances = (np.minimum(np.maximum(values, low), high) - low) / (high - low or 1.0)
    # The arccosine gives the tails more groups.
    places = np.arccos(1 - 2 * np.minimum(ranks, 1)) * ((1 - _BY_DISTANCE) / np.pi)
    places += _BY_DISTANCE * distances
    count = most - 2
    while True:
        alone = singles & (shares * count > 1)
        alone[0] = alone[-1] = True
        groups = np.minimum(places * count, count - 1).astype(int)
        firsts = _starts_of_runs(np.where(alone, -1 - np.arange(alone.size), groups))
        if firsts.size <= most:
            return firsts
        count -= max((firsts.size - most) // 2, 1)


def _starts_of_runs(sorted_items: np.ndarray) -> np.ndarray:
    new = np.empty(sorted_items.size, np.bool_)
    new[0] = True
    np.not_equal(sorted_items[1:], sorted_items[:-1], out=new[1:])
    return new.nonzero()[0]
