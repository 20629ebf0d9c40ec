"""The penalty on the third derivative of a log density, and its banded linear systems."""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled, vectorised


@compiled
def third_differences(nodes: Floats) -> Floats:
    """Row j is blind to parabolas over nodes j to j + 3, and as long as (-1, 3, -3, 1)."""
    rows = np.empty((nodes.size - 3, 4))
    for j in range(nodes.size - 3):
        spacing = (nodes[j + 3] - nodes[j]) / 3
        for p in range(4):
            product = 1.0
            for q in range(4):
                if q != p:
                    product *= (nodes[j + p] - nodes[j + q]) / spacing
            rows[j, p] = 1 / product
        length = np.sqrt(rows[j, 0] ** 2 + rows[j, 1] ** 2 + rows[j, 2] ** 2 + rows[j, 3] ** 2)
        for p in range(4):
            rows[j, p] *= np.sqrt(20) / length
    return rows


@vectorised
def solve(diagonal: Floats, rows: Floats, stiffness: Floats, sides: Floats) -> None:
    """Solve (diag(diagonal) + rowsᵀ·diag(stiffness)·rows)·x = sides in place, by LDLᵀ.

    `sides` has a column for each system, and three spare rows of zeros after the last.
    """
    size = diagonal.size
    factor = np.zeros((size + 3, 4))
    for i in range(size):
        if i < size - 3:
            for p in range(4):
                for q in range(p, 4):
                    factor[i + p, q - p] += stiffness[i] * rows[i, p] * rows[i, q]
        pivot = 1 / (factor[i, 0] + diagonal[i])
        factor[i, 0] = pivot
        for p in range(1, 4):
            multiplier = factor[i, p] * pivot
            for q in range(p, 4):
                factor[i + p, q - p] -= multiplier * factor[i, q]
            factor[i, p] = multiplier

    for i in range(size):
        a, b, c = factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(sides.shape[1]):
            value = sides[i, k]
            sides[i + 1, k] -= a * value
            sides[i + 2, k] -= b * value
            sides[i + 3, k] -= c * value
    for i in range(size - 1, -1, -1):
        pivot, a, b, c = factor[i, 0], factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(sides.shape[1]):
            later = a * sides[i + 1, k] + b * sides[i + 2, k] + c * sides[i + 3, k]
            sides[i, k] = pivot * sides[i, k] - later
