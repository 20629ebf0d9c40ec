"""The penalty on the third derivative of a log density, and how it adapts to sharp features.

Each *row* of the penalty takes a third difference over four neighbouring nodes, and the penalty is
the weighted sum of their squares. A heavier weight is a wider bandwidth at that place. The numbers
in the weights' formulas were fitted to simulated densities.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import vectorised

# With a heavier weight, rounding in the factorisation would swamp the likelihood.
_HEAVIEST = 1e9
# A fit misses a feature where its squared residuals are this many times their variance.
_LACK_OF_FIT = 10.0
# A row's penalty is reduced where its first and last gaps differ by more than this factor.
_STEEPEST = 2.5
# A *profile* varies the penalty along the grid. Its two numbers say how much heavier it is where
# nodes crowd, and how much lighter toward the ends. The first suits heavy tails, the second light.
_PROFILES = np.array([[7.0, 0.0], [17.0, 4.0]])


def lay_penalty(nodes: Floats) -> tuple[Floats, Floats]:
    """The rows, and for each profile the part of the weights that depends only on the nodes.

    Row j gives 0 for any parabola over its nodes, and on even nodes it is (-1, 3, -3, 1).
    """
    spans = nodes[3:] - nodes[:-3]
    b, c = (nodes[1:-2] - nodes[:-3]) / spans, (nodes[2:-1] - nodes[:-3]) / spans
    rows = np.array(((b - 1) * (1 - c) * (c - b), c * (1 - c), b * (b - 1), b * c * (c - b)))
    # Where cells widen fast, as in a power-law tail, the log density is nothing like a parabola.
    evenness = np.minimum(_STEEPEST * np.minimum(b / (1 - c), (1 - c) / b), 1.0)
    rows *= evenness**2 * np.sqrt(20 / (rows * rows).sum(axis=0))
    logs, outward = np.log(spans), np.arange(4, 2 * nodes.size - 2, 2) / nodes.size - 1
    crowding = (moving_average(logs, 0.12 * nodes.size) - logs).clip(-1, 1)
    return rows, np.exp(_PROFILES @ np.array((crowding, 1 / 3 - outward**2)))


@vectorised
def weigh(
    bandwidth: float, rows: Floats, profile: Floats, easing: Floats, logs: Floats, fit: Floats
) -> Floats:
    """Each penalty row's weight at a bandwidth. It is lighter where the last `fit` bent sharply."""
    bends = np.empty(profile.size)
    for j in range(profile.size):
        third = 0.0
        for k in range(4):
            third += rows[k, j] * logs[j + k]
        bends[j] = np.sqrt(np.sqrt(third * third * profile[j])) + 1e-9
    bends, usual = moving_average(bends, 1.9 * bandwidth), 0.0
    for j in range(profile.size):
        usual += bends[j] * (fit[j + 1] + fit[j + 2]) / 2
    weights, scale = np.empty(profile.size), bandwidth**6.0 / fit.size
    for j in range(profile.size):
        straightness = (usual / (bends[j] + 0.33 * usual)) ** 2.0
        weights[j] = min(scale * profile[j] * straightness**2.0, _HEAVIEST) * easing[j]
    return weights


@vectorised
def relax(easing: Floats, fit: Floats, mass: Floats, variance: Floats) -> bool:
    """Lower `easing`, a factor on the weights, where `fit` is further from `mass` than noise is.

    So a narrow peak keeps its own bandwidth while the rest of the curve goes on smoothing.
    Returns whether there was such a place.
    """
    pooled, misses, missed = 0.0, np.empty(fit.size), False
    for i in range(fit.size):
        pooled += variance[i]
    for i in range(fit.size):
        # An empty cell has no measured variance, so blend in a variance proportional to the fit.
        misses[i] = (fit[i] - mass[i]) ** 2.0 / ((variance[i] + pooled * fit[i]) / 2 + 1e-12)
    misses = moving_average(misses, 1.7)
    for j in range(easing.size):
        miss = max(misses[j + 1], misses[j + 2])
        if miss > _LACK_OF_FIT:
            easing[j], missed = max(easing[j] * (_LACK_OF_FIT / miss) ** 6.0 / 5, 1e-12), True
    return missed


@vectorised
def moving_average(values: Floats, width: float) -> Floats:
    """With weights that fall exponentially to both sides, over about `width` places."""
    memory, sums, weights = width / (1 + width), np.empty(values.size), np.empty(values.size)
    total = weight = 0.0
    for i in range(values.size):
        total, weight = memory * total + values[i], memory * weight + 1
        sums[i], weights[i] = total, weight
    total = weight = 0.0
    for i in range(values.size - 1, -1, -1):
        sums[i] = (sums[i] + total) / (weights[i] + weight)
        total, weight = memory * (total + values[i]), memory * (weight + 1)
    return sums
