"""Newton's method for a penalised log density, and how noise passes through the result.

The Hessian H is diag(fit) + rowsᵀ·diag(weights)·rows, which has three bands beside its diagonal.
It is factorised as LDLᵀ. Row i of a `factor` holds 1/D[i] and the three entries of L below (i, i).
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import vectorised

# Empty cells get this much mass, so that their logarithm is finite.
TRACE = 1e-9


@vectorised
def newton_step(
    logs: Floats,
    fit: Floats,
    widths: Floats,
    mass: Floats,
    rows: Floats,
    weights: Floats,
    factor: Floats,
) -> None:
    """One Newton step, in place, on `logs` (the log density) and `fit` (its mass in each cell)."""
    # Factorise and solve forward in one pass. Eliminating a row updates the next three: a, b and c
    # carry the updates to their entries of H, and first, second and third to their right-hand
    # sides.
    a0 = a1 = a2 = b0 = b1 = c0 = first = second = third = 0.0
    for i in range(logs.size):
        j = min(i, weights.size - 1)
        weight = weights[j] if i == j else 0.0
        p, q, r, s = rows[0, j], rows[1, j], rows[2, j], rows[3, j]
        inverse = 1 / (a0 + (weight * p * p + fit[i] + TRACE))
        u1, u2, u3 = a1 + weight * p * q, a2 + weight * p * r, weight * p * s
        l1, l2, l3 = u1 * inverse, u2 * inverse, u3 * inverse
        a0, a1 = b0 + weight * q * q - l1 * u1, b1 + weight * q * r - l1 * u2
        a2, b0 = weight * q * s - l1 * u3, c0 + weight * r * r - l2 * u2
        b1, c0 = weight * r * s - l2 * u3, weight * s * s - l3 * u3
        logs[i] = side = first + (fit[i] + TRACE) * (logs[i] - 1) + mass[i] + 2 * TRACE
        first, second, third = second - l1 * side, third - l2 * side, -l3 * side
        factor[i, 0], factor[i, 1], factor[i, 2], factor[i, 3] = inverse, l1, l2, l3
    first = second = third = 0.0
    for i in range(logs.size - 1, -1, -1):
        rest = factor[i, 0] * logs[i] - factor[i, 2] * second - factor[i, 3] * third
        first, second, third = rest - factor[i, 1] * first, first, second
        logs[i] = first
    for i in range(logs.size):
        # The likelihood hardly constrains an empty cell, so a step could overshoot there by far.
        ceiling, fit[i] = max(3 * fit[i], 1e-3), widths[i] * np.exp(logs[i])
        if fit[i] > ceiling:
            logs[i], fit[i] = np.log(ceiling / widths[i]), ceiling


@vectorised
def optimism(factor: Floats, noise: Floats, fit: Floats) -> float:
    """How far a fit's error on its own data understates that on new data: see `fits`.

    It is Σ zᵀH⁻¹z over the columns z of √fit · noise. As H = LDLᵀ, a forward solve is enough.
    """
    # For each column: what is to be subtracted from the next three cells, and the sum so far.
    pending, total = np.zeros((4, noise.shape[1])), 0.0
    for i in range(fit.size):
        root, inverse = np.sqrt(fit[i]), factor[i, 0]
        a, b, c = factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(pending.shape[1]):
            side = root * noise[i, k] - pending[0, k]
            pending[0, k], pending[1, k] = pending[1, k] + a * side, pending[2, k] + b * side
            pending[2, k] = c * side
            pending[3, k] += inverse * side * side
    for k in range(pending.shape[1]):
        total += pending[3, k]
    return total


@vectorised
def errors_of(factor: Floats, noise: Floats) -> Floats:
    """H⁻¹ · noise: the change in the log density that each column of noise would cause."""
    size, count = noise.shape
    sides = np.zeros((size + 6, count))  # three rows of zeros at each end spare checks there
    for i in range(size):
        a, b, c = factor[max(i - 1, 0), 1], factor[max(i - 2, 0), 2], factor[max(i - 3, 0), 3]
        for k in range(count):
            earlier = a * sides[i + 2, k] + b * sides[i + 1, k] + c * sides[i, k]
            sides[i + 3, k] = noise[i, k] - earlier
    for i in range(size - 1, -1, -1):
        inverse, a, b, c = factor[i, 0], factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(count):
            later = a * sides[i + 4, k] + b * sides[i + 5, k] + c * sides[i + 6, k]
            sides[i + 3, k] = inverse * sides[i + 3, k] - later
    return sides[3:-3]
