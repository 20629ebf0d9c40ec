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
    independent: float  # how many independent readings the record is worth, at its slowest
    memory: float  # the correlation of neighbouring blocks
    shift: float  # the largest change between earlier and later blocks, in standard errors
    freedom: float  # degrees of freedom of a variance measured between the blocks


_ENOUGH_READINGS = 64
_DRIFT_READINGS = 100
# Blocks that are too short to be independent count as 32 to 50 readings, however short they are.
_ENOUGH_INDEPENDENT = 100
_SHIFT = 5.0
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
    if count < 3:
        return Dependence(1.0, 0.0, 0.0, 1.0)
    means = signals / seconds[:, None]
    long_run = seconds @ means**2 / (count - 1) + 1e-300
    # Differences between neighbours are all but blind to a trend or a step.
    local = 1 / (1 / seconds[1:] + 1 / seconds[:-1]) @ (means[1:] - means[:-1]) ** 2 / (count - 1)
    before = seconds[:-1].cumsum()
    changes = (
        signals[:-1].cumsum(axis=0) ** 2 / (before * (1 - before / observed) + 1e-300)[:, None]
    )
    return Dependence(
        independent=float(observed / max(long_run.max(), 1e-15 * observed)),
        memory=float(1 - local.sum() / long_run.sum()) if local.any() else 0.0,
        shift=float(np.sqrt((changes.max(axis=0) / (local + 1e-9 * seconds.mean())).max())),
        # Kernel estimates vary in about twice as many ways as these two signals do.
        freedom=float(
            2
            * (count - 1)
            * np.square((long_run / long_run.max()).sum())
            / np.square(long_run / long_run.max()).sum()
        ),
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
    slack = 0.7 if was_settled else 1.0
    needed = slack * min(_ENOUGH_INDEPENDENT, readings / 2)
    if dependence.independent < needed or dependence.memory > (
        _MEMORY_ONCE_SETTLED if was_settled else _MEMORY
    ):
        return Status.LEARNING, (
            "The record is short beside the signal's slowest changes, so the advised interval "
            "is provisional."
        )
    if undersampled:
        return Status.UNDERSAMPLED, (
            "The readings hardly repeat each other, so none can be spared; "
            "faster ones might tell more."
        )
    return Status.READY, "The record spans enough of the signal's changes to settle the interval."
