"""Four patterns in a sensor's values, or *signs*, that suggest that a long silence was a rest.

A sign's strength is a likelihood ratio. A rest shows the sign, while an outage, which begins at a
random moment, shows it only by chance. That chance is measured on the batch's *ordinary* readings,
which are those that no long silence followed. A *step* is the change from one value to the next.

- `ON_CHANGE`: the sensor never sends small changes, and the step across the silence is like its
  other steps, although the signal usually moves further in such a time. A valve does this.
- `SWITCHED_OFF`: the value was near zero, and it jumped there or jumps away. A plug does this.
- `SETTLED`: the value had stopped moving, and moves fast after the silence. A scale does this.
- `SAME_PLACE`: earlier silences began at this value too, and the signal carries on from it.
  A tank does this when it is full.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.clock.steps import OCTAVES, octave
from stream_kde.jit import compiled

SIGNS = 4
ON_CHANGE, SWITCHED_OFF, SETTLED, SAME_PLACE = range(SIGNS)

_NEAR = 0.02  # two values are near within this share of the batch's range
# Two steps are alike within the first factor, and one is far larger beyond the second.
_ALIKE, _FAR = 1.4, 4.0
_OFF = 0.1  # a load that is switched off draws less than this share of its running value,
_BESIDE = 8  # which is looked for among so many readings on either side of the silence
# A deadband shows when steps just above some size are this many times as common as all below it.
_CROWDED = 32
_EARLIER = 32  # the silences whose values are compared


@compiled
def ratios_of(
    levels: Floats, holds: Floats, limit: float, rows: Integers, places: Floats, on_change: bool
) -> Floats:
    """Each sign's likelihood ratio for the silences after these `rows`.

    `levels` are one axis' values, and may go on past the batch.
    `places` are the values at which all remembered silences began, with these silences last.
    `on_change` says that the sensor reports on change.
    """
    steps, wakes = np.zeros(levels.size + _BESIDE), np.zeros(holds.size)
    low = high = levels[0]
    for k in range(1, levels.size):
        steps[k - 1] = abs(levels[k] - levels[k - 1])
        low, high = min(low, levels[k]), max(high, levels[k])
    ordinary, count, seconds, travel = np.zeros(holds.size, np.bool_), 0, 0.0, 0.0
    for k in range(holds.size):
        wakes[k] = k >= 2 and _FAR * (steps[k - 2] + steps[k - 1]) < steps[k + 1] + steps[k + 2]
        if 0 < holds[k] <= limit:
            ordinary[k], count = True, count + 1
            seconds, travel = seconds + holds[k], travel + steps[k]
    step, spacing = travel / max(count, 1), seconds / count if count else limit
    waking, ratios = _share(wakes, ordinary, 1.0, 1.0), np.zeros((rows.size, SIGNS))

    for new, k in enumerate(rows):
        if on_change:
            ratios[new, ON_CHANGE] = _on_change(
                levels, steps, ordinary, k, step, holds[k] / spacing
            )
        ratios[new, SWITCHED_OFF] = _switched_off(levels, steps, ordinary, k, step)
        if k < 2 or k + 2 >= levels.size:
            ratios[new, SETTLED] = 1.0  # the readings that would tell are not at hand
        elif steps[k] < _FAR**2 * steps[k + 1]:  # a far larger step is a fault code ending
            ratios[new, SETTLED] = wakes[k] / waking
        if steps[k] <= _FAR * max(step, steps[k + 1]):
            earlier = places[: places.size - rows.size + new][-_EARLIER:]
            ratios[new, SAME_PLACE] = _same_place(levels, ordinary, k, earlier, high - low)
    return ratios


@compiled
def shows_deadband(levels: Floats, holds: Floats, limit: float) -> bool:
    """Whether the steps between values all but stop below some size.

    A counter passes too, because it cannot have moved away and come back during a silence.
    """
    sizes, rises, falls = np.zeros(OCTAVES + 1), 0, 0
    low = high = levels[0]
    for level in levels:
        low, high = min(low, level), max(high, level)
    for k in range(holds.size - 1):
        # The step into a rest is left out: a drive may stop part of the way through one.
        if 0 < holds[k] <= limit and 0 < holds[k + 1] <= limit:
            step = levels[k + 1] - levels[k]
            sizes[octave(abs(step) / (high - low)) if step else 0] += 1
            rises, falls = rises + (step > 0), falls + (step < 0)
    smaller = sizes[0]
    for k in range(1, OCTAVES):
        if sizes[k] + sizes[k + 1] >= _CROWDED * (smaller + 1):
            return True
        smaller += sizes[k]
    return bool(rises >= 4 * _CROWDED * (falls + 1))


@compiled
def _on_change(
    levels: Floats, steps: Floats, ordinary: Flags, k: int, usual: float, missed: float
) -> float:
    """The ratio for ON_CHANGE at step k, across a silence as long as `missed` readings.

    It is how often neighbouring readings differ by about this step, over how often readings that
    are `missed` apart do. The latter mimics an outage.
    """
    across = max(steps[k], usual)
    low, high = across / _ALIKE if across > _ALIKE * usual else 0.0, across * _ALIKE
    chance, moved = 0.0, np.empty(ordinary.size)
    for share in 0.6, 0.8, 1.0:  # three lags, since a cycle may come back exactly at one
        lag = max(int(share * min(missed, ordinary.size / 2)), 1)
        later = levels[lag : ordinary.size]
        for i in range(later.size):
            moved[i] = abs(later[i] - levels[i])
        chance += _share(moved, ordinary[: later.size], low, high) / 3
    return _share(steps, ordinary[:-1], low, high) / chance


@compiled
def _switched_off(levels: Floats, steps: Floats, ordinary: Flags, k: int, usual: float) -> float:
    """The ratio for SWITCHED_OFF: 1 over the share of readings under half the running value."""
    running = jump = 0.0
    for i in range(max(k - _BESIDE, 0), min(k + _BESIDE, levels.size)):
        running, jump = levels[i] if abs(levels[i]) > abs(running) else running, max(jump, steps[i])
    if jump > _FAR * usual and -_NEAR < levels[k] / running < _OFF:
        return 1 / _share(levels, ordinary, -abs(running) / 2, abs(running) / 2)
    return 0.0


@compiled
def _same_place(levels: Floats, ordinary: Flags, k: int, earlier: Floats, spread: float) -> float:
    """The ratio for SAME_PLACE: high if `earlier` silences began near this otherwise rare value.

    A rest is taken to begin at any one of their values, or at a new one, with equal probability.
    So after three silences elsewhere, the ratio is a quarter.
    """
    low, high, near = levels[k] - _NEAR * spread, levels[k] + _NEAR * spread, 0
    for place in earlier:
        near += low <= place <= high
    return (1 + near / _share(levels, ordinary, low, high)) / (1 + earlier.size)


@compiled
def _share(numbers: Floats, ordinary: Flags, low: float, high: float) -> float:
    """The share of the ordinary readings whose number is in a range.

    It is never 0, since what has not been seen may still happen.
    """
    count = total = 0
    for k in range(ordinary.size):
        count += ordinary[k] & (low <= numbers[k]) & (numbers[k] <= high)
        total += ordinary[k]
    return (count + 0.25) / (total + 0.5)
