"""The four signs that a long silence was a rest, as one axis of a batch shows them.

A sign's strength is a likelihood ratio. A rest shows the sign, while an outage, which begins at a
random moment, shows it only by chance. That chance is measured on the batch's ordinary readings.

- `ON_CHANGE`: the sensor never sends small changes, and the step across the silence is like its
  other steps, although the signal usually moves further in such a time. A valve does this.
- `SWITCHED_OFF`: the value was near zero, and it jumped there or jumps away. A plug does this.
- `SETTLED`: the value had stopped moving, and moves fast after the silence. A scale does this.
- `SAME_PLACE`: earlier silences began at this value too, and the signal carries on from it.
  A tank does this when it is full.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats, Record
from stream_kde.clock.steps import OCTAVES, octave
from stream_kde.jit import compiled, vectorised

SIGNS = 4
ON_CHANGE, SWITCHED_OFF, SETTLED, SAME_PLACE = range(SIGNS)

_NEAR = 0.02  # two values are near within this share of the batch's range
# Two steps are alike within the first factor, and one is far larger beyond the second.
_ALIKE, _FAR = 1.4, 4.0
_OFF = 0.1  # a load that is switched off draws less than this share of its running value,
_BESIDE = 8  # which is looked for among so many readings on either side of the silence
# A deadband shows when steps just above some size are this many times as common as all below it.
_CROWDED = 32


class Axis(NamedTuple):
    """One axis of a batch, and of the readings just after it."""

    levels: Floats
    steps: Floats  # the size of each change of level, with zeros after the last
    weights: Floats  # each ordinary reading's hold over their mean hold, and 0 for the others
    ordinary: int  # how many readings are ordinary,
    spacing: float  # their mean hold,
    step: float  # and their mean step
    spread: float  # the range of the levels


@compiled
def axis_of(values: Floats, axis: int, holds: Floats, limit: float) -> Axis:
    """Readings are ordinary if they held for no longer than `limit`."""
    levels, steps, weights = np.empty(len(values)), np.zeros(holds.size + 2), np.zeros(holds.size)
    low = high = levels[0] = values[0, axis]
    for k in range(1, levels.size):
        levels[k] = values[k, axis]
        steps[k - 1] = abs(levels[k] - levels[k - 1])
        low, high = min(low, levels[k]), max(high, levels[k])
    ordinary, seconds, travel = 0, 0.0, 0.0
    for k in range(holds.size):
        if 0 < holds[k] <= limit:
            ordinary, seconds, travel = ordinary + 1, seconds + holds[k], travel + steps[k]
            weights[k] = holds[k]
    spacing = seconds / ordinary if ordinary else limit
    for k in range(holds.size):
        weights[k] /= spacing
    return Axis(levels, steps, weights, ordinary, spacing, travel / max(ordinary, 1), high - low)


@compiled
def reports_on_change(axis: Axis, so_far: bool) -> bool:
    """Whether it has a deadband or is a counter. A batch too short to tell leaves it as `so_far`.

    A counter needs no deadband, because it cannot have moved away and back during a silence.
    """
    sizes, rises, falls = np.zeros(OCTAVES + 1), 0, 0
    for k in range(min(axis.weights.size, axis.levels.size) - 1):
        # The step into a rest is left out: a drive may stop part of the way through one.
        if axis.weights[k] and axis.weights[k + 1]:
            sizes[octave(axis.steps[k] / axis.spread) if axis.steps[k] else 0] += 1
            rises += axis.levels[k + 1] > axis.levels[k]
            falls += axis.levels[k + 1] < axis.levels[k]
    smaller = sizes[0]
    for k in range(1, OCTAVES):
        if sizes[k] + sizes[k + 1] >= _CROWDED * (smaller + 1):
            return True
        smaller += sizes[k]
    return bool(rises >= 4 * _CROWDED * (falls + 1) or (so_far and smaller < 8 * _CROWDED))


@compiled
def on_change(axis: Axis, k: int, silence: float) -> float:
    """How much more common a step of this size is between ordinary readings than across outages."""
    across = max(axis.steps[k], axis.step)
    low, high = across / _ALIKE if across > _ALIKE * axis.step else 0.0, across * _ALIKE
    # Outages are mimicked by pairs of readings that far apart: at three lags, as cycles fit some.
    lag, chance = min(silence / axis.spacing, axis.weights.size / 2), 0.0
    for share in 0.6, 0.8, 1.0:
        chance += _share_moved(axis, max(int(share * lag), 1), low, high) / 3
    return _share_moved(axis, 1, low, high) / chance


@compiled
def switched_off(axis: Axis, k: int) -> float:
    running = jump = 0.0
    for i in range(max(k - _BESIDE, 0), min(k + _BESIDE, axis.levels.size)):
        running = axis.levels[i] if abs(axis.levels[i]) > abs(running) else running
        jump = max(jump, axis.steps[i])
    if jump > _FAR * axis.step and -_NEAR < axis.levels[k] / running < _OFF:
        return 1 / _share_near(axis, 0.0, abs(running) / 2)
    return 0.0


@compiled
def settled(axis: Axis, k: int, chance: float) -> float:
    """`chance` is `share_waking(axis)`."""
    if k < 2 or k + 2 >= axis.levels.size:
        return 1.0  # the readings that would tell are in another batch
    # After a fault code the signal moves too, but by nothing like the jump back from the code.
    gradual = axis.steps[k] < _FAR**2 * axis.steps[k + 1]
    return (_wakes(axis.steps, k) and gradual) / chance


@compiled
def share_waking(axis: Axis) -> float:
    """The share of the ordinary time at which a calm signal is about to move fast."""
    weight = 0.0
    for k in range(2, axis.weights.size):
        weight += axis.weights[k] * _wakes(axis.steps, k)
    return _share(weight, axis.ordinary)


@compiled
def same_place(axis: Axis, k: int, earlier: Record) -> float:
    """A rest is expected near the level of any `earlier` silence, or at a new level.

    The new level counts as one more of them: after three silences its probability is a quarter.
    """
    if axis.steps[k] > _FAR * max(axis.step, axis.steps[k + 1]):
        return 0.0
    level, reach, near = axis.levels[k], _NEAR * axis.spread, 0
    for j in range(earlier.size):
        near += abs(earlier[j]["level"] - level) <= reach
    return float((1 + (near and near / _share_near(axis, level, reach))) / (1 + earlier.size))


@compiled
def _wakes(steps: Floats, k: int) -> bool:
    """Whether the two steps after step k are far larger than the two before it."""
    return bool(_FAR * (steps[k - 2] + steps[k - 1]) < steps[k + 1] + steps[k + 2])


@vectorised
def _share_near(axis: Axis, level: float, reach: float) -> float:
    """The share of the ordinary time that is spent within `reach` of a level."""
    levels, weights, weight = axis.levels, axis.weights, 0.0
    for k in range(weights.size):
        weight += weights[k] * (abs(levels[k] - level) <= reach)
    return _share(weight, axis.ordinary)


@vectorised
def _share_moved(axis: Axis, lag: int, low: float, high: float) -> float:
    """The share of the ordinary time at which the level moves this far in `lag` readings."""
    levels, later, weights = axis.levels, axis.levels[lag:], axis.weights
    weight = total = 0.0
    for k in range(weights.size - lag):
        moved = abs(later[k] - levels[k])
        weight += weights[k] * ((low <= moved) & (moved <= high))
        total += weights[k]
    return _share(weight, total)


@compiled
def _share(count: float, total: float) -> float:
    """A share that is never 0, since what has not been seen may still happen."""
    return (count + 0.25) / (total + 0.5)
