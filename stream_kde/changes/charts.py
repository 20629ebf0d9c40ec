"""Control charts at doubling lengths, whose limits are learnt from the series itself.

Time is cut into blocks of 5 s, 10 s and so on up to a day. At each length, a *contrast* is the mean
of the last four blocks less a baseline: the mean since the last change or, to find a step in a
series that drifts, the four blocks before. A contrast shows a change if it is

- far larger than its own root mean square, by Student's test;
- larger than any of the last two to four weeks, by a margin;
- large enough to matter, beside the series' standard deviation; and
- present in each of the four blocks, so that it has lasted.

A cycle or a drift shows in the earlier contrasts too, and so widens the limits. A skewed signal,
such as a dust count, is noisier when it is high, and then swings further by chance. So the margin
for a change of level grows with the recent differences between consecutive readings.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Record
from stream_kde.history.calendar import DAY
from stream_kde.jit import compiled

LENGTHS = 15
WIDTHS = DAY / 2.0 ** np.arange(LENGTHS)[::-1]  # seconds in a block
TESTED = 4  # blocks
# Blocks kept. Limits are learnt only from those before the tested four, or a change would widen
# the very limits that it is tested against.
_KEPT = 3 * TESTED

# A block holds the means of four scores: the value, its distance from the centre, whether it is
# near the centre, and its move since the reading before. Each has a contrast with its long mean.
# STEP is the value's contrast with the four blocks before.
LEVEL, SPREAD, SHAPE, NOISE, STEP = range(5)
SCORES, CONTRASTS = 4, 5

CHART = np.dtype(
    [
        ("number", "f8"),  # of the open block, counted from time 0
        ("seconds", "f8"),  # observed in the open block
        ("sums", "f8", SCORES),  # of each score × seconds in the open block
        ("means", "f8", (SCORES, _KEPT)),  # of the closed blocks, oldest first; NaN if unobserved
        ("baselines", "f8", SCORES),  # the long mean of each score,
        ("based", "f8", SCORES),  # and the number of blocks in it
        ("learnt", "f8", CONTRASTS),  # how many past contrasts are summed in `squares` and `steps`
        ("squares", "f8", CONTRASTS),
        ("steps", "f8", CONTRASTS),  # the squared differences between neighbouring blocks
        ("peaks", "f8", (2, CONTRASTS)),  # the largest of this fortnight and of the last
    ]
)

# A series is steady at a length if the mean of four blocks varies by under this many standard
# deviations, as the mean of eight independent readings does.
_STEADY = 0.35
_MARGIN = 1.2
# What a change must reach: its size in standard deviations, and the share of it in each block.
_IF_STEADY, _IF_UNSTEADY = (0.75, 0.3), (2.0, 0.5)
_UNSTEADY_EVIDENCE = 3.2  # a z-score
# Spread and shape have longer tails than the level, and they move whenever the level does.
_MORE_EVIDENCE, _SAME_LEVEL = 1.0, 0.5
_MOST_NOISE = 3.0  # the largest factor by which noise widens the margin
_MOST_DEPENDENCE = 6.0  # at most so many neighbouring contrasts count as a single one


@compiled
def add(chart: Record, number: float, seconds: float, sums: Floats) -> None:
    """Add to the block of this number. Any that were passed over count as unobserved."""
    if number > chart["number"]:
        for _ in range(int(min(number - chart["number"], _KEPT))):
            _close(chart)
        chart["number"] = number
    chart["seconds"] += seconds
    for score in range(SCORES):
        chart["sums"][score] += sums[score]


@compiled
def test(chart: Record, evidence: float, doubt: float) -> int:
    """Close the open block, and return the contrast that shows a change, or -1.

    A steady series is tested for level, spread and shape, and a change needs the z-score
    `evidence`. Any series is also tested for a large change of level, which must exceed past
    contrasts by the usual margin plus `doubt`. An infinite `doubt` turns that test off.
    """
    _close(chart)
    _learn(chart)
    distance = chart["baselines"][SPREAD]
    deviation = unit_of(LEVEL, distance)
    if chart["squares"][LEVEL] <= chart["learnt"][LEVEL] * (_STEADY * deviation) ** 2:
        same_level = abs(_contrast(chart, LEVEL, _KEPT)) <= _SAME_LEVEL * deviation
        for score in range(NOISE if same_level else 1):
            needed = evidence + _MORE_EVIDENCE * (score != LEVEL)
            if _has_changed(chart, score, unit_of(score, distance), _IF_STEADY, _MARGIN, needed):
                return score
    for which in (STEP, LEVEL):
        if _has_changed(chart, which, deviation, _IF_UNSTEADY, _MARGIN + doubt, _UNSTEADY_EVIDENCE):
            return which
    return -1


def change_in(chart: Record, which: int) -> tuple[int, Floats, Floats]:
    """How many blocks ago a contrast's change began, and each score before and after it."""
    means, score = chart["means"][:, -2 * TESTED :], which % SCORES
    before = np.median(means[:, :TESTED], axis=1) if which == STEP else chart["baselines"]
    # The likeliest start of a step: where (the sum of the differences since)² / blocks is largest.
    sums = np.nancumsum(means[score, ::-1] - before[score])
    blocks = 1 + int((sums**2 / np.arange(1, sums.size + 1)).argmax())
    return blocks, before, np.nanmedian(means[:, -blocks:], axis=1)


@compiled
def unit_of(score: int, distance: float) -> float:
    """A score's standard deviation, for normal values with this mean distance from the centre."""
    return (1.25 * distance, 0.75 * distance, 0.5)[score]


@compiled
def _close(chart: Record) -> None:
    means = chart["means"]
    for score in range(SCORES):
        for block in range(_KEPT - 1):
            means[score, block] = means[score, block + 1]
        means[score, _KEPT - 1] = chart["sums"][score] / chart["seconds"]
        chart["sums"][score] = 0
    chart["seconds"] = 0
    chart["number"] += 1


@compiled
def _learn(chart: Record) -> None:
    """Learn the contrasts of four blocks ago, and add the block before those to the baselines."""
    means, baselines, based = chart["means"], chart["baselines"], chart["based"]
    end = _KEPT - TESTED
    if not math.isnan(means[LEVEL, TESTED - 1]):
        for score in range(SCORES):
            based[score] += 1
            baselines[score] += (means[score, TESTED - 1] - baselines[score]) / based[score]
    for which in range(CONTRASTS):
        contrast, score = _contrast(chart, which, end), which % SCORES
        if not math.isnan(contrast):
            # A baseline of few blocks adds its own variance, which later contrasts will not have.
            excess = 1.0 if which == STEP else 1 + TESTED / based[score]
            chart["learnt"][which] += 1
            chart["squares"][which] += contrast**2 / excess
            chart["steps"][which] += (means[score, end - 1] - means[score, end - 2]) ** 2
            chart["peaks"][0, which] = max(chart["peaks"][0, which], abs(contrast))


@compiled
def _contrast(chart: Record, which: int, end: int) -> float:
    """The mean of the four blocks before `end`, less its baseline. NaN if either is unknown."""
    if which == STEP:
        return _mean(chart, LEVEL, end) - _mean(chart, LEVEL, end - TESTED)
    baseline = chart["baselines"][which] if chart["based"][which] >= TESTED else math.nan
    return float(_mean(chart, which, end) - baseline)


@compiled
def _mean(chart: Record, score: int, end: int) -> float:
    total = 0.0
    for block in range(end - TESTED, end):
        total += chart["means"][score, block]
    return total / TESTED


@compiled
def _has_changed(
    chart: Record,
    which: int,
    unit: float,
    least: tuple[float, float],
    margin: float,
    evidence: float,
) -> bool:
    contrast, score, learnt = _contrast(chart, which, _KEPT), which % SCORES, chart["learnt"][which]
    (size, share), peak = least, max(chart["peaks"][0, which], chart["peaks"][1, which])
    if score == LEVEL:
        noises = chart["means"][NOISE]
        noisier = min(noises[-3], noises[-2], noises[-1]) / max(chart["baselines"][NOISE], 1e-300)
        margin *= min(max(noisier, 1.0), _MOST_NOISE)
    if margin == math.inf or not abs(contrast) > max(margin * peak, size * unit):
        return False
    baseline = _mean(chart, score, _KEPT) - contrast
    for block in range(_KEPT - TESTED, _KEPT):
        if (chart["means"][score, block] - baseline) / contrast < share:
            return False
    # The contrast's variance is at least what independent blocks would give. Any excess shows
    # autocorrelation, so the degrees of freedom are divided by the ratio of the two.
    independent = max(chart["steps"][which] / learnt / (2 * TESTED), 1e-300)
    variance = max(chart["squares"][which] / learnt, independent)
    freedom = learnt / min(variance / independent, _MOST_DEPENDENCE)
    # Student's t as a z-score, by Wallace's approximation.
    return bool(freedom * math.log1p(contrast**2 / (variance * freedom)) > evidence**2)
