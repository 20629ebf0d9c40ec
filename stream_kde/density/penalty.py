"""The adaptive penalty on the third derivative of a log density.

Row j and weight j belong to the third difference over nodes j to j + 3. A heavier weight is a wider
bandwidth at that place. The numbers in the weights' formulas were fitted to simulated densities.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import vectorised

# With a heavier weight, rounding in the factorisation would swamp the likelihood.
HEAVIEST = 1e9
# A fit misses a feature where its squared residuals are this many times their variance.
LACK_OF_FIT = 10.0
# A row fades where its first and last gaps differ by more than this factor.
STEEPEST = 2.5
# How much heavier the penalty is where nodes crowd, and how much lighter toward the ends. The
# first suits heavy tails, and the second light ones.
PROFILES = np.array([[6.0, 1.0], [15.0, 4.0]])


def lay_penalty(nodes: Floats) -> tuple[Floats, Floats]:
    """The rows, and for each profile the part of the weights that depends only on the nodes.

    Row j gives 0 for any parabola over its nodes, and on even nodes it is (-1, 3, -3, 1).
    """
    spans = nodes[3:] - nodes[:-3]
    b, c = (nodes[1:-2] - nodes[:-3]) / spans, (nodes[2:-1] - nodes[:-3]) / spans
    rows = np.column_stack(((b - 1) * (1 - c) * (c - b), c * (1 - c), b * (b - 1), b * c * (c - b)))
    # Where the cells grow by decades the density is a power law, and nothing like a parabola.
    evenness = np.minimum(STEEPEST * np.minimum(b / (1 - c), (1 - c) / b), 1.0)
    rows *= (evenness**2 * np.sqrt(20 / np.vecdot(rows, rows)))[:, None]
    logs, outward = np.log(spans), np.arange(4, 2 * nodes.size - 2, 2) / nodes.size - 1
    crowding = (moving_average(logs, 0.12 * nodes.size) - logs).clip(-1, 1)
    return rows, np.exp(PROFILES @ np.array((crowding, 1 / 3 - outward**2)))


def moving_average(values: Floats, width: float) -> Floats:
    """With weights that fall exponentially over about `width` places."""
    table = np.empty((4, values.size))
    table[0], table[1] = values, 1
    smooth_ratio(table, values.size, width)
    return np.asarray(table[0])


@vectorised
def relax(relaxed: Floats, fit: Floats, mass: Floats, variance: Floats, table: Floats) -> bool:
    """Lighten all later penalties where `fit` missed `mass` by more than `variance` explains.

    So a narrow peak keeps its own bandwidth while the rest of the curve goes on smoothing.
    Returns whether there was such a place.
    """
    pooled, missed = 0.0, False
    for i in range(fit.size):
        pooled += variance[i]
    for i in range(fit.size):
        table[0, i] = (fit[i] - mass[i]) * (fit[i] - mass[i])
        # An empty cell shows no variance, so each is averaged with one in proportion to the fit.
        table[1, i] = (variance[i] + pooled * fit[i] + 1e-12) / 2
    smooth_ratio(table, fit.size, 2.0)
    for j in range(relaxed.size):
        miss = max(table[0, j + 1], table[0, j + 2])
        if miss > LACK_OF_FIT:
            relaxed[j], missed = max(relaxed[j] * (LACK_OF_FIT / miss) ** 6.0 / 5, 1e-12), True
    return missed


@vectorised
def weigh(
    weights: Floats,
    bandwidth: float,
    laid: tuple[Floats, Floats],
    logs: Floats,
    fit: Floats,
    relaxed: Floats,
    bends: Floats,
) -> None:
    """Set the weights for a bandwidth. They are lighter where the last `fit` bent sharply."""
    rows, by_spacing = laid
    for j in range(weights.size):
        third = rows[j, 0] * logs[j] + rows[j, 1] * logs[j + 1]
        weights[j] = third + rows[j, 2] * logs[j + 2] + rows[j, 3] * logs[j + 3]
    for j in range(weights.size):
        bends[0, j] = np.sqrt(np.sqrt(weights[j] * weights[j] * by_spacing[j])) + 1e-9
        bends[1, j] = 1.0
    smooth_ratio(bends, weights.size, 1.9 * bandwidth)
    usual, scale = 0.0, bandwidth**6.0 / fit.size
    for j in range(weights.size):
        usual += bends[0, j] * (fit[j + 1] + fit[j + 2]) / 2
    for j in range(weights.size):
        straightness = (usual / (bends[0, j] + 0.33 * usual)) ** 2.0
        weights[j] = min(scale * by_spacing[j] * straightness**2.0, HEAVIEST) * relaxed[j]


@vectorised
def smooth_ratio(table: Floats, size: int, width: float) -> None:
    """Replace row 0 by its moving sum over that of row 1. Rows 2 and 3 are working space."""
    memory = width / (1 + width)
    above = below = 0.0
    for i in range(size):
        table[2, i], table[3, i] = above, below
        above, below = memory * above + table[0, i], memory * below + table[1, i]
    above = below = 0.0
    for step in range(size):
        i = max(size - 1 - step, 0)
        above, below = memory * above + table[0, i], memory * below + table[1, i]
        table[0, i] = (memory * table[2, i] + above) / (memory * table[3, i] + below)
