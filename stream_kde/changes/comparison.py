"""How two records differ, and whether that is more than chance or than is usual for them.

The test allows for dependent readings. Each block of time gets a few scores: its mean value, and
the first components of the Cramér-von Mises statistic (Durbin and Knott, 1972), which are cosines
of the pooled rank. Each score is put to Welch's test with the variance between blocks, and a
weighted Bonferroni bound joins the tests.

A slow signal seldom has enough independent readings for any test. So the gap between the records
is also set beside a yardstick that assumes nothing: the gap between quarters of the same record.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.wording import rounded

if TYPE_CHECKING:
    from stream_kde.density import Distribution
    from stream_kde.estimate import Estimate

LEVEL = 0.05
# The share of the level that goes to the mean value, and to each cosine. The rest is a margin.
_WEIGHTS = np.array([0.15, 0.2, 0.25, 0.08, 0.07, 0.025, 0.025, 0.025, 0.025])
# Two records are binned at different knots, which moves a score or a gap by up to this much.
_RESOLUTION = 0.004
# With a standard error above this, in standard deviations, a plain difference could go unseen.
_TOO_VAGUE = 0.25
# Above this one, blocks may be shorter than the signal's memory, so longer groups are tested too.
_PRECISE = 0.17
# For each number of groups, the most correlation between neighbours that is believed.
_GROUPS = {32: 0.9, 8: 0.75, 4: 0.3}
_LEAST_READINGS = 8
_PARTS = 4
# A gap is more than usual from this many times the yardstick.
_UNUSUAL = 1.25
# Records this far apart are not called usual, even if their own quarters are as far apart.
_FAR_APART = 0.5


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """How a second record differs from a first."""

    gap: float
    """The largest difference between their shares of time at or below a value."""
    at: float
    """The value where it lies."""
    shift: float
    """The second's median less the first's. On a circle, of their mean directions."""
    usual_gap: float | None = None
    """The median gap between two quarters of one record. None if there are too few readings."""
    p_value: float
    """At most the chance of so clear a difference between records of one steady signal."""
    differs: bool | None
    """None if the records are too short for the test to decide."""
    reason: str

    @property
    def verdict(self) -> str:
        """In a word or three: by the test where it decides, and otherwise by the yardstick."""
        if self.differs is not None:
            return "differs" if self.differs else "alike"
        if self.usual_gap is None:
            return "too few readings"
        if _is_unusual(self.gap, self.usual_gap):
            return "more than usual"
        return "drifts throughout" if self.gap > _FAR_APART else "within the usual"


class _Record(NamedTuple):
    """Seconds by (block, knot). A circle has been cut open, so that its knots lie on a line."""

    knots: Floats
    blocks: Floats


class _Scores(NamedTuple):
    means: Floats
    variances: Floats  # of the means
    freedom: Floats


def compare(
    a: "Estimate | Distribution", b: "Estimate | Distribution", *, readings: int | None = None
) -> Comparison:
    """Compare two estimates of one value, or two marginals.

    A marginal does not know its readings: give as `readings` those of the shorter record.

    >>> from stream_kde import StreamKDE
    >>> from stream_kde.simulators import ornstein_uhlenbeck
    >>> def record(seed, level):
    ...     kde = StreamKDE()
    ...     kde.update_many(level + ornstein_uhlenbeck(20_000, 0.1, seed), np.arange(20_000))
    ...     return kde.estimate()
    >>> compare(record(1, 0), record(2, 0)).verdict, compare(record(1, 0), record(2, 0.5)).verdict
    ('alike', 'differs')
    """
    first, second = _distribution(a), _distribution(b)
    if first.circular != second.circular:
        raise ValueError("the two records must have the same setting `circular`")
    if readings is None:
        readings = min(getattr(each, "remembered", _LEAST_READINGS) for each in (a, b))
    start = _common_start(first, second)
    gap, at = _largest_gap(first, second, start)
    usual, p_value, vague = None, 1.0, True
    if readings >= _LEAST_READINGS:
        records = _from_start(first, start), _from_start(second, start)
        usual, (p_value, vague) = _usual_gap(records), _test(*records)

    # The test can miss a brief episode, so it does not call records alike whose gap is glaring.
    glaring = usual is not None and _is_unusual(gap, 2 * usual)
    if p_value < LEVEL:
        differs, judgement = True, "That is beyond chance."
    elif vague or glaring:
        differs, judgement = None, "The records are too short to tell a lasting change from chance."
    else:
        differs, judgement = False, "Two records of one signal would differ as much."
    return Comparison(
        gap=gap,
        at=at,
        shift=_shift(first, second),
        usual_gap=usual,
        p_value=p_value,
        differs=differs,
        reason=f"{_extent(gap, usual)} {judgement}",
    )


def among_many(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Leave undecided the differences that so many comparisons could show by chance.

    This is Benjamini and Hochberg's rule: of those that still differ, one in twenty may be false.
    """
    chances = np.sort([each.p_value for each in comparisons])
    passing = chances < LEVEL * np.arange(1, chances.size + 1) / chances.size
    limit = chances[passing].max(initial=-1)
    judgement = f"Among {chances.size:,} series, that may be chance."
    return [
        msgspec.structs.replace(
            each, differs=None, reason=f"{_extent(each.gap, each.usual_gap)} {judgement}"
        )
        if each.differs and each.p_value > limit
        else each
        for each in comparisons
    ]


def _is_unusual(gap: float, usual: float) -> bool:
    return gap > _UNUSUAL * usual + _RESOLUTION


def _extent(gap: float, usual: float | None) -> str:
    sentence = f"They differ by up to {rounded(100 * gap)} points"
    if usual is None:
        return f"{sentence}."
    return f"{sentence}, and quarters of the same record usually by {rounded(100 * usual)}."


def _distribution(record: "Estimate | Distribution") -> "Distribution":
    from stream_kde.density import Distribution
    from stream_kde.estimate import Estimate

    if isinstance(record, Estimate):
        if record.dimensions > 1:
            raise ValueError("compare joint estimates an axis at a time, with marginal(axis)")
        record = record.marginal(0)
    if not isinstance(record, Distribution):
        raise TypeError(f"compare takes estimates, not a {type(record).__name__}")
    if not record.blocks.any():
        raise ValueError("a record with no readings cannot be compared")
    return record


def _common_start(a: "Distribution", b: "Distribution") -> float:
    """The value from which both cdfs count: on a circle, the emptiest point of both together."""
    from stream_kde.density.circle import emptiest

    if a.circular is None:
        return -np.inf
    knots, places = np.unique(np.append(a.knots, b.knots), return_inverse=True)
    masses = np.bincount(places, np.append(_masses(a.blocks), _masses(b.blocks))).astype(float)
    return float(knots[emptiest(knots, masses, a.circular)])


def _from_start(record: "Distribution", start: float) -> _Record:
    low, high = record.circular or (0, 0)
    knots = record.knots + (high - low) * (record.knots < start)
    order = knots.argsort()
    return _Record(knots[order], record.blocks[record.blocks.any(axis=1)].take(order, axis=1))


def _largest_gap(a: "Distribution", b: "Distribution", start: float) -> tuple[float, float]:
    """Both cdfs are straight between their corners, so the gap is largest at one of those."""
    first, second = a.empirical, b.empirical
    values = np.union1d(first.corners, second.corners)
    gaps = np.append(
        first.up_to(values) - second.up_to(values), first.below(values) - second.below(values)
    )
    gaps = np.abs(gaps - (first.below(np.array(start)) - second.below(np.array(start))))
    # Of gaps that differ only by rounding, the lowest value's is named.
    return min(float(gaps.max()), 1.0), float(values[gaps.round(9).argmax() % values.size])


def _shift(a: "Distribution", b: "Distribution") -> float:
    from stream_kde.density.circle import short_way

    if a.circular:
        return float(short_way(b.mean - a.mean, a.circular))
    return float(b.quantile(0.5) - a.quantile(0.5))


def _usual_gap(records: Sequence[_Record]) -> float | None:
    gaps = []
    for record in records:
        below = _grouped(record.blocks, _PARTS).cumsum(axis=1)
        gaps += [np.abs(one - other).max() for one, other in combinations(below / below[:, -1:], 2)]
    return float(np.median(gaps)) if gaps else None


def _test(a: _Record, b: _Record) -> tuple[float, bool]:
    """The p-value, and whether the records are too short for a high one to mean anything."""
    from scipy.special import stdtr

    if min(len(a.blocks), len(b.blocks)) < min(_GROUPS):
        return 1.0, True
    scores = _scores_at_knots(a, b)
    chances, errors = np.zeros(_WEIGHTS.size), []
    for groups in _GROUPS:
        first, second = _measured(a, scores[0], groups), _measured(b, scores[1], groups)
        variances = first.variances + second.variances + _RESOLUTION**2
        doubts = first.variances**2 / first.freedom + second.variances**2 / second.freedom
        freedom = variances**2 / np.maximum(doubts, 1e-3 * variances**2)
        statistics = np.abs(second.means - first.means) / np.sqrt(variances)
        chances = np.maximum(chances, 2 * stdtr(freedom, -statistics))
        errors.append(np.sqrt(variances[1:3].max()))
        if errors[-1] < (_PRECISE if len(errors) == 1 else _TOO_VAGUE):
            break
    return min(float((chances / _WEIGHTS).min()), 1.0), bool(errors[-1] > _TOO_VAGUE)


def _scores_at_knots(a: _Record, b: _Record) -> list[Floats]:
    """For each record, by (score, knot). Over both records each score has a variance near 1."""
    knots, masses = np.append(a.knots, b.knots), [_masses(a.blocks), _masses(b.blocks)]
    ranks = np.mean(
        [
            np.interp(knots, each.knots, held.cumsum() - held / 2, 0, 1)
            for each, held in zip((a, b), masses, strict=True)
        ],
        axis=0,
    )
    # Ranks cannot tell records that lie far apart from those that just fail to overlap. The mean
    # can, and it is clipped to the middle 96% so that a fault code does not rule it.
    inner = knots[np.abs(ranks - 0.5) <= max(0.48, np.abs(ranks - 0.5).min())]
    values, pooled = knots.clip(inner.min(), inner.max()), np.concatenate(masses) / 2
    values = (values - inner.min()) / (np.ptp(inner) or 1.0)
    values /= np.sqrt(np.cov(values, aweights=pooled, ddof=0)) or 1.0
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, _WEIGHTS.size), ranks))
    return np.hsplit(np.vstack([values, cosines]), [a.knots.size])


def _measured(record: _Record, scores: Floats, groups: int) -> _Scores:
    """Each score's mean over a record, with its error as so many groups of blocks show it."""
    from stream_kde.density.spread import deviations
    from stream_kde.sums.dependence import measure

    blocks = _grouped(record.blocks, groups)
    seconds, sums = blocks.sum(axis=1), scores @ blocks.T
    means = sums.sum(axis=1) / seconds.sum()
    found = [measure(row[:, None], seconds) for row in sums - np.outer(means, seconds)]
    # To be safe, all of the correlation between neighbouring groups is taken to be real.
    memories = np.array([each.memory for each in found]).clip(0, _GROUPS[groups])
    shortfalls = (1 + memories) / (1 - memories)
    variances = np.square(deviations(sums, seconds)).sum(axis=1) * shortfalls
    return _Scores(means, variances, np.maximum(found[0].blocks / shortfalls - 1, 1.0))


def _grouped(blocks: Floats, groups: int) -> Floats:
    """Neighbouring blocks joined into at most so many, of about equal time."""
    seconds = blocks.sum(axis=1)
    places = ((seconds.cumsum() - seconds / 2) * (groups / seconds.sum())).astype(int)
    return np.add.reduceat(blocks, np.unique(places, return_index=True)[1])


def _masses(blocks: Floats) -> Floats:
    return np.asarray(blocks.sum(axis=0) / blocks.sum())
