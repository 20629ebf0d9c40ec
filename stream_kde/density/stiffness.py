"""How hard the penalty presses at each place, which sets the bandwidth point by point.

Entry j of each array belongs to the third difference over nodes j to j + 3.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled, vectorised

# Stiffer than this, the factorisation would lose the likelihood to rounding.
STIFFEST = 1e9
# A fit misses a feature where its squared residuals are this many times their variance.
MISFIT = 5.0


@compiled
def evenness_of(nodes: Floats) -> Floats:
    """Stiffness that evens the bandwidth out among nearby cells, but not across distant scales."""
    logs = np.empty(nodes.size - 3)
    for j in range(logs.size):
        logs[j] = np.log(nodes[j + 3] - nodes[j])
    usual = blur(logs, 0.1 * nodes.size)
    for j in range(logs.size):
        usual[j] = np.exp(6 * min(max(usual[j] - logs[j], -0.7), 0.7))
    return usual


@vectorised
def stiffen(
    bandwidth: float, rows: Floats, evenness: Floats, give: Floats, logs: Floats, fit: Floats
) -> Floats:
    """The stiffness for a bandwidth: less where the last fit bent sharply, and more elsewhere."""
    bends = np.empty(give.size)
    for j in range(bends.size):
        third = 0.0
        for p in range(4):
            third += rows[j, p] * logs[j + p]
        bends[j] = np.sqrt(np.sqrt(third * third * evenness[j])) + 1e-9
    bends = blur(bends, 0.7 * bandwidth)
    usual = 0.0
    for j in range(bends.size):
        usual += bends[j] * (fit[j + 1] + fit[j + 2]) / 2
    stiffness, scale = np.empty(give.size), bandwidth**6 / logs.size
    for j in range(bends.size):
        straightness = (usual / (bends[j] + usual / 10)) ** 3
        stiffness[j] = min(scale * evenness[j] * straightness, STIFFEST) * give[j]
    return stiffness


@vectorised
def relent(give: Floats, fit: Floats, mass: Floats, scatter: Floats) -> None:
    """Lower `give` for good where `fit` misses `mass` by more than its variance `scatter` explains.

    A narrow peak then keeps its own bandwidth, while the rest of the curve goes on smoothing.
    """
    misses, expected, pooled = np.empty(fit.size), np.empty(fit.size), scatter.sum()
    for i in range(fit.size):
        misses[i] = (fit[i] - mass[i]) ** 2
        # An empty cell shows no variance of its own, so average with that of a count.
        expected[i] = (scatter[i] + pooled * fit[i] + 1e-12) / 2
    misses, expected = blur(misses, 2.0), blur(expected, 2.0)
    for j in range(give.size):
        misfit = max(misses[j + 1] / expected[j + 1], misses[j + 2] / expected[j + 2])
        if misfit > MISFIT:
            give[j] = max(give[j] * (MISFIT / misfit) ** 6 / 5, 1e-12)


@compiled
def blur(values: Floats, width: float) -> Floats:
    """A moving average whose weights fall exponentially over about `width` places."""
    sums, weights = np.zeros(values.size), np.zeros(values.size)
    memory, forward, backward, weight = width / (1 + width), 0.0, 0.0, 0.0
    for i in range(values.size):
        mirror = values.size - 1 - i
        forward = memory * forward + values[i]
        backward = memory * backward + values[mirror]
        weight = memory * weight + 1
        sums[i] += forward
        sums[mirror] += backward
        weights[i] += weight
        weights[mirror] += weight
    for i in range(values.size):
        sums[i] = (sums[i] - values[i]) / (weights[i] - 1)
    return sums
