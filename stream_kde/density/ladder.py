"""Fits of one grid, from nearly its histogram to nearly a normal, each with its measured risk.

A fit maximises the likelihood less a penalty on the third derivative of the log density
(Silverman, Annals of Statistics 10, 1982). That acts as a kernel of order six which widens where
readings are scarce. It is never negative, needs no correction at an edge, and shrinks toward
the shapes that cost nothing: normal, exponential and uniform.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.penalty import solve, third_differences
from stream_kde.jit import compiled, vectorised

# The width of the equivalent kernel at each rung, in cells.
BANDWIDTHS = np.geomspace(0.6, 80.0, 16)
# Cross-validation undersmooths now and then, at great cost; overweighting the variance stops it.
CAUTION = 1.4
# Stiffer than this, the factorisation would lose the likelihood to rounding.
STIFFEST = 1e9
# Empty cells get this much mass, so that their logarithm is finite.
TRACE = 1e-9


@vectorised
def climb(
    nodes: Floats, widths: Floats, mass: Floats, noise: Floats, leeway: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fit `mass` at each bandwidth, until the cdf strays from the readings' by over `leeway`.

    `noise` (cell, block) is scaled so that its sums of squares are variances of `mass`. Returns
    for each rung the cells' fitted mass, its relative variance, the risk, and the part of the risk
    that is variance. The risk is squared error in the cells' mass, which has no scale of value.
    """
    size, count = noise.shape
    fits, variances = np.empty((BANDWIDTHS.size, size)), np.empty((BANDWIDTHS.size, size))
    risks, optimism = np.zeros(BANDWIDTHS.size), np.zeros(BANDWIDTHS.size)
    rows, evenness = third_differences(nodes), _evenness(nodes)
    sides = np.zeros((size + 3, count + 1))
    expected, logs, stiffness = _blur(mass, 0.5), np.empty(size), np.empty(size - 3)
    for i in range(size):
        expected[i] += 1000 * TRACE
        logs[i] = np.log(expected[i] / widths[i])
    for j in range(size - 3):
        stiffness[j] = BANDWIDTHS[0] ** 6 / size

    rungs = 0
    for rung in range(BANDWIDTHS.size):
        if rung > 0:
            _adapt(stiffness, rows, evenness, logs, expected, BANDWIDTHS[rung])
        # The last rung's fit is so near that one Newton step reaches this one. The same system
        # gives the change in the fit that each block causes.
        for i in range(size):
            expected[i] += TRACE
            for block in range(count):
                sides[i, block] = noise[i, block]
            sides[i, count] = expected[i] * (logs[i] - 1) + mass[i] + 2 * TRACE
        solve(expected, rows, stiffness, sides)

        total = 0.0
        for i in range(size):
            # Empty cells hardly hold the fit, so a full step can overshoot there without limit.
            ceiling = max(3 * expected[i], 1e-3)
            logs[i] = sides[i, count]
            expected[i] = widths[i] * np.exp(logs[i])
            if expected[i] > ceiling:
                expected[i], logs[i] = ceiling, np.log(ceiling / widths[i])
            total += expected[i]

        drift, faithful = 0.0, True
        for i in range(size):
            fit, covariance, variance = expected[i] / total, 0.0, 0.0
            for block in range(count):
                covariance += sides[i, block] * noise[i, block]
                variance += sides[i, block] ** 2
            fits[rung, i], variances[rung, i] = fit, variance
            optimism[rung] += fit * covariance
            risks[rung] += fit * (fit / 2 - mass[i] + CAUTION * covariance)
            drift += fit - mass[i]
            faithful &= abs(drift) <= leeway[i]
        if rung > 0 and not faithful:
            break
        rungs += 1
    return fits[:rungs], variances[:rungs], risks[:rungs], optimism[:rungs]


@compiled
def _evenness(nodes: Floats) -> Floats:
    """Stiffness that evens the bandwidth out among nearby cells, but not across distant scales."""
    logs = np.empty(nodes.size - 3)
    for j in range(logs.size):
        logs[j] = np.log(nodes[j + 3] - nodes[j])
    usual = _blur(logs, 0.1 * nodes.size)
    for j in range(logs.size):
        usual[j] = np.exp(6 * (usual[j] - logs[j]))
    return usual


@vectorised
def _adapt(
    stiffness: Floats, rows: Floats, evenness: Floats, logs: Floats, fit: Floats, bandwidth: float
) -> None:
    """Set `stiffness` for a bandwidth: less where the last fit bent sharply, more elsewhere."""
    bends = np.empty(stiffness.size)
    for j in range(bends.size):
        third = 0.0
        for p in range(4):
            third += rows[j, p] * logs[j + p]
        bends[j] = third * third * evenness[j]
    bends = _blur(bends, bandwidth / 2)
    usual = 0.0
    for j in range(bends.size):
        bends[j] = np.sqrt(np.sqrt(bends[j])) + 1e-9
        usual += bends[j] * (fit[j + 1] + fit[j + 2]) / 2
    scale = bandwidth**6 / logs.size
    for j in range(bends.size):
        stiffness[j] = min(scale * evenness[j] * (usual / (bends[j] + usual / 10)) ** 3, STIFFEST)


@compiled
def _blur(values: Floats, width: float) -> Floats:
    """Smooth exponentially, forward and back, over about `width` places."""
    blurred, memory = values.copy(), width / (1 + width)
    for i in range(1, values.size):
        blurred[i] = memory * blurred[i - 1] + (1 - memory) * blurred[i]
    for i in range(values.size - 2, -1, -1):
        blurred[i] = memory * blurred[i + 1] + (1 - memory) * blurred[i]
    return blurred
