"""How far the answers can be trusted yet, judged from how the blocks differ from each other."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats


class Status(StrEnum):
    LEARNING = "learning"
    READY = "ready"
    UNDERSAMPLED = "undersampled"
    DRIFTING = "drifting"
    CONSTANT = "constant"


class Dependence(NamedTuple):
    independent: float = 1.0  # how many independent readings the record is worth, at its slowest
    memory: float = 0.0  # the correlation of neighbouring blocks
    shift: float = 0.0  # the largest change between earlier and later blocks, in standard errors
    freedom: float = 1.0  # degrees of freedom of a variance measured between the blocks


_ENOUGH_READINGS = 64
_DRIFT_READINGS = 100
_MANY_READINGS = 2000
# Blocks that are too short to be independent count as 32 to 50 readings, however short they are.
_ENOUGH_INDEPENDENT = 100
_SHIFT = 4.2
_SHIFT_TO_SETTLE = 3.5
# In standard deviations: a long record shows changes that are real but of no consequence.
_LEAST_CHANGE = 0.3
_MEMORY, _MEMORY_ONCE_SETTLED = 0.25, 0.5


def rank_signals(sums: Floats) -> Floats:
    """Each block's level and spread, from sums by (block, knot). One reading has variance 1.

    They are measured in ranks, so no wild value can dominate them.
    """
    shares = sums.sum(axis=0) / sums.sum()
    level = np.cos(np.pi * (shares.cumsum() - shares / 2))
    scores = np.array([level, level**2])
    scores -= (scores @ shares)[:, None]
    scales = np.sqrt(scores**2 @ shares)
    signals: Floats = sums @ (scores / np.where(scales > 1e-6, scales, np.inf)[:, None]).T
    return signals


def measure(signals: Floats, seconds: Floats) -> Dependence:
    """From time integrals by (block, signal) that sum to 0 over the blocks."""
    count, observed = seconds.size, seconds.sum()
    if count < 3 or not signals.any():
        return Dependence()
    means = signals / seconds[:, None]
    long_run = seconds @ means**2 / (count - 1)
    # Differences between neighbours are all but blind to a trend or a step.
    local = 1 / (1 / seconds[1:] + 1 / seconds[:-1]) @ (means[1:] - means[:-1]) ** 2 / (count - 1)
    local += 1e-9 * seconds.mean()
    before = seconds[:-1].cumsum()[:, None]
    evidence = np.maximum(before * (1 - before / observed), 1e-12 * observed)
    changes = np.abs(signals[:-1].cumsum(axis=0)) / evidence
    relative = long_run / long_run.max()
    # One signal's memory is noisier than that of all together, but can hide among the others'.
    memories = 1 - local / (long_run + 1e-12 * seconds.mean())
    return Dependence(
        independent=float(observed / long_run.max()),
        memory=float(max(1 - local.sum() / long_run.sum(), memories.max() - 0.15)),
        shift=float((changes * np.sqrt(evidence / local) * (changes > _LEAST_CHANGE)).max()),
        # Kernel estimates vary in about twice as many ways as these signals do.
        freedom=float(2 * (count - 1) * relative.sum() ** 2 / (relative @ relative)),
    )


def judge(
    dependence: Dependence, readings: float, undersampled: bool, was_settled: bool
) -> tuple[Status, str]:
    """The status of a signal that has more than one value, and its reason."""
    if readings < _ENOUGH_READINGS:
        return Status.LEARNING, f"Only {readings:.0f} readings so far: too few to judge."
    if dependence.shift > _SHIFT and readings >= _DRIFT_READINGS:
        return Status.DRIFTING, (
            "Later values differ from earlier ones, so the density shows where the signal has "
            "been so far and the advised interval may keep growing."
        )
    needed = min(_ENOUGH_INDEPENDENT, readings / 2)
    if was_settled:
        short = dependence.independent < 0.7 * needed or dependence.memory > _MEMORY_ONCE_SETTLED
    else:
        # In short blocks, noise hides much of a slow signal's memory.
        noisy = readings < _MANY_READINGS and not undersampled
        short = dependence.independent < needed or dependence.memory > _MEMORY * (
            0.4 if noisy else 1
        )
        short = short or dependence.shift > _SHIFT_TO_SETTLE
    if short:
        return Status.LEARNING, (
            "The record is short beside the signal's slowest changes, so the advised interval "
            "is provisional."
        )
    if undersampled:
        return Status.UNDERSAMPLED, (
            "Each reading already adds about as much to the density as an independent one would; "
            "faster ones might tell more."
        )
    return Status.READY, "The record spans enough of the signal's changes to settle the interval."
