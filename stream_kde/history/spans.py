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
_KNOTS = 72
_RANGE_BLOCKS, _RANGE_KNOTS = 32, 512
# Values are grouped by rank, and with this weight by distance, so that no group spans a valley.
_BY_DISTANCE = 0.25
_HEAVIEST_MEAN = 6 / _KNOTS  # the most of a span's time that joined values can hold

# Knots, their seconds by (block, knot), and whether each is one value and not a mean.
_Digest = tuple[Floats, Floats, Flags]


class Span(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """The distribution within one cell of the calendar. Closed, it is saved in under 2 KiB."""

    cell: Slot
    start: float
    end: float
    """When it was first and last observed."""
    observed: float
    readings: int
    origin: float
    """When the series began."""
    clock: float
    """The seconds that the series had observed by the span's end, which order the spans."""
    knots: np.ndarray
    shares: np.ndarray  # of the time observed, by (block, knot)
    exact: bytes | bool
    """A bit for each knot: set if it is one exact value, and not a mean. A bool stands for all."""

    @property
    def seconds(self) -> Floats:
        shares = self.shares.astype(np.float64)
        return np.asarray(shares * (self.observed / shares.sum()))

    @property
    def singles(self) -> Flags:
        """Whether each knot is one exact value, and not the mean of several."""
        if isinstance(self.exact, bytes):
            return np.unpackbits(np.frombuffer(self.exact, np.uint8), count=self.knots.size) > 0
        return np.asarray(self.exact | (self.shares.sum(axis=0) > _HEAVIEST_MEAN))

    @property
    def block_times(self) -> Floats:
        """The middle of each block."""
        return self.cell.start + (np.arange(BLOCKS) + 0.5) * (self.cell.length / BLOCKS)

    @property
    def mean(self) -> float:
        return float(np.average(self.knots, weights=self.seconds.sum(axis=0)))

    def quantile(self, q: ArrayLike) -> Floats:
        """The least value that has each share of the time at or below it."""
        knots, seconds, _ = _scattered(self)
        used = (held := seconds.sum(axis=0)) > 0
        found = np.quantile(knots[used], np.asarray(q), weights=held[used], method="inverted_cdf")
        return np.asarray(found)

    def closed(self) -> "Span":
        """A copy for a span that has ended, with its shares in half precision to save space."""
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
    digests = []
    for span in spans:
        seconds = span.seconds
        if span.cell != cell:
            seconds = _regrouping((span.block_times - cell.start) / cell.length, BLOCKS) @ seconds
        digests.append((span.knots, seconds, span.singles))
    knots, seconds, singles = _pooled(digests, _KNOTS)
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
    kept: list[Span] = []
    while groups:
        shortest = min(cell.length for cell in groups)
        for cell in [cell for cell in groups if cell.length == shortest]:
            group = groups.pop(cell)
            span = (
                group[0]
                if [each.cell for each in group] == [cell]
                else merged(group, cell).closed()
            )
            longer = cell.successor(now)
            (groups[longer] if longer else kept).append(span)
    return sorted(kept, key=lambda span: span.cell)


def distribution_of(spans: Sequence[Span], like: "Distribution") -> "Distribution":
    """The distribution over these spans. It takes its atoms and step from `like`, the series'."""
    from stream_kde.density import Distribution

    # Neighbouring blocks are joined into groups of about equal time.
    lengths = np.array([span.seconds.sum(axis=1) for span in spans])
    places = (lengths.cumsum().reshape(lengths.shape) - lengths / 2) / lengths.sum()
    digests = [
        (knots, _regrouping(own, _RANGE_BLOCKS) @ seconds, singles)
        for own, (knots, seconds, singles) in zip(places, map(_scattered, spans), strict=True)
    ]
    knots, seconds, singles = _pooled(digests, _RANGE_KNOTS)
    return Distribution(
        knots,
        seconds[seconds.any(axis=1)],
        np.isin(knots, [atom.value for atom in like.atoms]),
        like.step if singles.all() else 0.0,
        circular=like.circular,
        exact=lambda: singles.astype(float),
        readings=sum(span.readings for span in spans),
    )


def _regrouping(places: Floats, blocks: int) -> Flags:
    """The matrix that adds old blocks, at `places` from 0 to 1, into so many new ones."""
    return np.asarray(np.floor(places * blocks).clip(0, blocks - 1) == np.arange(blocks)[:, None])


def _scattered(span: Span) -> _Digest:
    """The span's knots, with each merged one split into four nearby values to smooth the cdf."""
    gaps = np.diff(span.knots, prepend=span.knots[0], append=span.knots[-1])
    widths = np.minimum(gaps[:-1], gaps[1:]) * ~span.singles
    values = span.knots[:, None] + widths[:, None] * np.array([-3, -1, 1, 3]) / 8
    return values.ravel(), span.seconds.repeat(4, axis=1) / 4, span.singles.repeat(4)


def _pooled(digests: Sequence[_Digest], most: int) -> _Digest:
    """Several digests of the same blocks as one, with at most so many knots, in order."""
    values, seconds, singles = (np.concatenate(each, -1) for each in zip(*digests, strict=True))
    held, order = seconds.sum(axis=0), values.argsort()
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
    low, high = np.interp([0.01, 0.99], ranks, values).tolist()
    distances = (values.clip(low, high) - low) / (high - low or 1.0)
    # The arccosine gives the tails more groups.
    by_rank, count = np.arccos(1 - 2 * np.minimum(ranks, 1)) / np.pi, most - 2
    places = (1 - _BY_DISTANCE) * by_rank + _BY_DISTANCE * distances
    while True:
        alone = singles & (shares * count > 1)
        alone[0] = alone[-1] = True
        groups = np.minimum(places * count, count - 1).astype(int)
        firsts = _starts_of_runs(np.where(alone, -1 - np.arange(alone.size), groups))
        if firsts.size <= most:
            return firsts
        count -= max((firsts.size - most) // 2, 1)


def _starts_of_runs(items: np.ndarray) -> np.ndarray:
    return np.concatenate(([True], items[1:] != items[:-1])).nonzero()[0]
