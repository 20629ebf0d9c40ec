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

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density import Distribution
from stream_kde.density.circle import emptiest, short_way
from stream_kde.density.spread import deviations, regrouped
from stream_kde.estimate import Estimate
from stream_kde.wording import rounded

_LEVEL = 0.05
# Bonferroni weights: the share of _LEVEL for the mean, then for each cosine. The rest is a margin.
_WEIGHTS = np.array([0.15, 0.2, 0.25, 0.08, 0.07, 0.025, 0.025, 0.025, 0.025])
# Two records are binned at different knots, which moves a score or a gap by up to this much.
_RESOLUTION = 0.004
# With a standard error above this, in standard deviations, a plain difference could go unseen.
_TOO_VAGUE = 0.25
# Blocks may be shorter than the signal's correlation time, so they are tested in ever fewer and
# longer groups, and the largest p-value counts. Each row has the number of groups, a cap on the
# correlation of neighbouring groups, and a standard error that is small enough to stop at.
_GROUPINGS = (32, 0.9, 0.17), (8, 0.75, _TOO_VAGUE), (4, 0.3, _TOO_VAGUE)
_LEAST_READINGS = 8
# A gap is "more than usual" above this many times the gap between quarters of one record.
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
        """A short label: from the test if it decided, and otherwise from `gap` and `usual_gap`."""
        if self.differs is not None:
            return "differs" if self.differs else "alike"
        if self.usual_gap is None:
            return "too few readings"
        if _is_unusual(self.gap, self.usual_gap):
            return "more than usual"
        return "drifts throughout" if self.gap > _FAR_APART else "within the usual"


def compare(a: Estimate | Distribution, b: Estimate | Distribution) -> Comparison:
    """Compare two estimates of one value, or two marginals.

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
    knots, records = _on_shared_knots(first, second)
    gap, at = _largest_gap(first, second, knots[0] if first.circular else -np.inf)
    usual, p_value, vague = None, 1.0, True
    if min(first.readings, second.readings) >= _LEAST_READINGS:
        usual, (p_value, vague) = _usual_gap(records), _test(knots, records)

    # The test can miss a brief episode, so it does not call records alike whose gap is glaring.
    glaring = usual is not None and _is_unusual(gap, 2 * usual)
    if p_value < _LEVEL:
        differs, judgement = True, "That is beyond chance."
    elif vague or glaring:
        differs, judgement = None, "The records are too short to tell a lasting change from chance."
    else:
        differs, judgement = False, "Two records of one signal would differ as much."
    shift = short_way(_centre(second) - _centre(first), first.circular)
    reason = f"{_extent(gap, usual)} {judgement}"
    return Comparison(
        gap=gap,
        at=at,
        shift=shift,
        usual_gap=usual,
        p_value=p_value,
        differs=differs,
        reason=reason,
    )


def among_many(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Leave undecided the differences that so many comparisons could show by chance.

    This is Benjamini and Hochberg's rule: of those that still differ, one in twenty may be false.
    """
    chances = np.sort([each.p_value for each in comparisons])
    passing = chances < _LEVEL * np.arange(1, chances.size + 1) / chances.size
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


def _distribution(record: Estimate | Distribution) -> Distribution:
    if isinstance(record, Estimate):
        if record.dimensions > 1:
            raise ValueError("compare joint estimates an axis at a time, with marginal(axis)")
        record = record.marginal(0)
    if not isinstance(record, Distribution):
        raise TypeError(f"compare takes estimates, not a {type(record).__name__}")
    if not record.knots.size:
        raise ValueError("a record with no readings cannot be compared")
    return record


def _centre(record: Distribution) -> float:
    return (record.mean or 0.0) if record.circular else float(record.quantile(0.5))


def _on_shared_knots(a: Distribution, b: Distribution) -> tuple[Floats, list[Floats]]:
    """The knots of both, and each record's seconds by (block, knot).

    A circle is cut open at the emptiest point of both together, so that its knots lie on a line.
    """
    knots, places = np.unique(np.append(a.knots, b.knots), return_inverse=True)
    if circle := a.circular:
        masses = np.bincount(places, np.append(a.masses, b.masses)).astype(float)
        start = emptiest(knots, masses, circle)
        knots = np.append(knots[start:], knots[:start] + circle[1] - circle[0])
        places = (places - start) % knots.size
    records = []
    for each, own in zip((a, b), np.split(places, [a.knots.size]), strict=True):
        records.append(np.zeros((len(each.blocks), knots.size)))
        records[-1][:, own] = each.blocks
    return knots, [blocks[blocks.any(axis=1)] for blocks in records]


def _largest_gap(a: Distribution, b: Distribution, start: float) -> tuple[float, float]:
    """The largest gap between two cdfs, and where it lies. On a circle they count from `start`.

    Both cdfs are piecewise linear, so only their corners need checking.
    """
    first, second = a.empirical, b.empirical
    values = np.union1d(first.corners, second.corners)
    gaps = np.append(
        first.up_to(values) - second.up_to(values), first.below(values) - second.below(values)
    )
    gaps = np.abs(gaps - (first.below(np.array(start)) - second.below(np.array(start))))
    # Of gaps that differ only by rounding, the lowest value's is named.
    return min(float(gaps.max()), 1.0), float(values[gaps.round(9).argmax() % values.size])


def _usual_gap(records: Sequence[Floats]) -> float | None:
    gaps = []
    for blocks in records:
        below = regrouped(blocks, 4).cumsum(axis=1)
        gaps += [np.abs(one - other).max() for one, other in combinations(below / below[:, -1:], 2)]
    return float(np.median(gaps)) if gaps else None


def _test(knots: Floats, records: Sequence[Floats]) -> tuple[float, bool]:
    """The p-value, and whether the records are too short for a high one to mean anything."""
    from scipy.special import stdtr

    if min(map(len, records)) < _GROUPINGS[-1][0]:
        return 1.0, True
    pooled = np.mean([blocks.sum(axis=0) / blocks.sum() for blocks in records], axis=0)
    scores, chances = _scores(knots, pooled), np.zeros(_WEIGHTS.size)
    for groups, most_memory, precise in _GROUPINGS:
        found = [_score_means(scores, regrouped(blocks, groups), most_memory) for blocks in records]
        means, variances, freedoms = np.swapaxes(found, 0, 1)
        variance = variances.sum(axis=0) + _RESOLUTION**2
        freedom = 1 / np.maximum(((variances / variance) ** 2 / freedoms).sum(axis=0), 1e-3)
        statistics = np.abs(means[1] - means[0]) / np.sqrt(variance)
        chances = np.maximum(chances, 2 * stdtr(freedom, -statistics))
        # The first two cosines measure the level and the spread.
        if (error := np.sqrt(variance[1:3].max())) < precise:
            break
    return min(float((chances / _WEIGHTS).min()), 1.0), bool(error > _TOO_VAGUE)


def _scores(knots: Floats, pooled: Floats) -> Floats:
    """Each score's value at each knot, scaled to a variance near 1 under the `pooled` masses."""
    ranks = pooled.cumsum() - pooled / 2
    # Ranks cannot tell records that lie far apart from those that just fail to overlap, so the
    # first score is the value itself. It is clipped to the middle 96%, against fault codes.
    low, high = knots[pooled.cumsum().searchsorted([0.02, 0.98])]
    values = (knots.clip(low, high) - low) / (high - low or 1.0)
    values /= np.sqrt(np.cov(values, aweights=pooled, ddof=0)) or 1.0
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, _WEIGHTS.size), ranks))
    return np.vstack([values, cosines])


def _score_means(
    scores: Floats, groups: Floats, most_memory: float
) -> tuple[Floats, Floats, Floats]:
    """Each score's mean over a record, that mean's variance, and its degrees of freedom."""
    seconds, sums = groups.sum(axis=1), scores @ groups.T
    shares, errors = seconds / seconds.sum(), deviations(sums, seconds)
    variances = np.vecdot(errors, errors)
    # Von Neumann's ratio estimates the correlation of neighbouring groups, which inflates the
    # variance as in an AR(1) process. For caution, none of that correlation is put down to chance.
    steps = np.diff(sums / seconds) ** 2 / (1 / shares[1:] + 1 / shares[:-1])
    memory = (1 - steps.sum(axis=1) / ((len(groups) - 1) * variances + 1e-12)).clip(0, most_memory)
    shortfall = (1 + memory) / (1 - memory)
    freedom = np.maximum(1 / (shares @ shares) / shortfall - 1, 1.0)
    return sums.sum(axis=1) / seconds.sum(), variances * shortfall, freedom
