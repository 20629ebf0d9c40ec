"""Fits of one grid, from nearly its histogram to nearly a normal, each with its measured risk.

A fit maximises the likelihood less a penalty on the third derivative of the log density
(Silverman, Annals of Statistics 10, 1982). That acts as a kernel of order six which widens where
readings are scarce. It is never negative, needs no correction at an edge, and shrinks toward
the shapes that cost nothing: normal, exponential and uniform.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density import penalty
from stream_kde.jit import compiled, vectorised

# Empty cells get this much mass, so that their logarithm is finite.
TRACE = 1e-9
# A fit that misses a narrow feature is made again with less penalty there, at most so many times.
_ATTEMPTS = 4


class Path(NamedTuple):
    """A row for each bandwidth, narrowest first, up to the last whose cdf is within tolerance."""

    fits: Floats  # of the cells' mass
    factors: Floats  # of the Hessian, as `newton_step` leaves them
    losses: Floats  # squared error in the cells' mass, so that it does not depend on the unit
    optimism: Floats  # what leaving out a block at a time would add to the loss


def fit_paths(
    nodes: Floats,
    widths: Floats,
    mass: Floats,
    noise: Floats,
    tolerance: Floats,
    bandwidths: Floats,
) -> Iterator[Path]:
    """Fit the cells' `mass` at each bandwidth, for each profile of the penalty.

    The squares of a row of `noise` add to that cell's variance.
    """
    size, rungs, (rows, profiles) = mass.size, bandwidths.size, penalty.lay_penalty(nodes)
    first, variance = penalty.moving_average(mass, 0.5) + 1000 * TRACE, np.vecdot(noise, noise)
    for profile in profiles:
        path = np.empty((rungs, size)), np.empty((rungs, size, 5)), np.empty(rungs), np.empty(rungs)
        cells = widths, mass, variance, tolerance, first.copy(), np.log(first / widths)
        count = _climb(bandwidths, noise, cells, (rows, profile), path)
        yield Path(*(column[:count] for column in path))


def errors_of(factor: Floats, noise: Floats) -> Floats:
    """The change in a fit's log density that each block's noise causes, by (cell, block)."""
    changes = np.zeros((len(noise) + 6, noise.shape[1]))
    _solve(factor, noise, changes)
    return changes[3:-3]


@compiled
def _climb(
    bandwidths: Floats,
    noise: Floats,
    cells: tuple[Floats, ...],
    laid: tuple[Floats, Floats],
    path: tuple[Floats, ...],
) -> int:
    """Fill in the path, and return its length. Each fit is one Newton step from the one before."""
    widths, mass, variance, tolerance, expected, logs = cells
    rows, (fits, factors, losses, optimism) = laid[0], path
    weights, relaxed, room = np.empty(len(rows)), np.empty(len(rows)), np.empty((4, mass.size))
    for j in range(weights.size):
        weights[j], relaxed[j] = bandwidths[0] ** 6.0 / mass.size, 1.0
    for rung in range(bandwidths.size):
        for _ in range(_ATTEMPTS):
            if rung:
                penalty.weigh(weights, bandwidths[rung], laid, logs, expected, relaxed, room)
            newton_step(logs, expected, widths, mass, rows, weights, factors[rung])
            if not penalty.relax(relaxed, expected, mass, variance, room):
                break
        losses[rung], distance = _compare(expected, mass, tolerance, fits[rung])
        if rung and distance > 1:
            return rung
        optimism[rung] = _optimism(factors[rung], noise, fits[rung])
    return bandwidths.size


@vectorised
def _compare(expected: Floats, mass: Floats, tolerance: Floats, fit: Floats) -> tuple[float, float]:
    """Fill in the `fit`. Returns its loss, and the largest error of its cdf, in tolerances."""
    total = loss = drift = stray = 0.0
    for i in range(mass.size):
        total += expected[i]
    scale = 1 / total
    for i in range(mass.size):
        fit[i] = expected[i] * scale
        miss = fit[i] - mass[i]
        loss, drift = loss + miss * miss / 2, drift + miss
        stray = max(stray, abs(drift) / tolerance[i])
    return loss, stray if loss < np.inf else np.inf


@vectorised
def newton_step(
    logs: Floats,
    expected: Floats,
    widths: Floats,
    mass: Floats,
    rows: Floats,
    weights: Floats,
    factor: Floats,
) -> None:
    """Improve the log density, `logs`, and the mass that is `expected` in each cell.

    The Hessian diag(expected) + rowsᵀ·diag(weights)·rows is factorised as LDLᵀ. Row i of
    `factor` is left with 1/D, the three entries of L below the diagonal, and the solution.
    """
    # The Hessian is banded, so earlier rows leave only a 3×3 triangle (a, b, c) to the next ones.
    a0 = a1 = a2 = b0 = b1 = c0 = first = second = third = 0.0
    for i in range(logs.size):
        j = min(i, weights.size - 1)
        weight = weights[j] if i == j else 0.0
        p, q, r, s = rows[j, 0], rows[j, 1], rows[j, 2], rows[j, 3]
        inverse = 1 / (a0 + (weight * p * p + expected[i] + TRACE))
        u1, u2, u3 = a1 + weight * p * q, a2 + weight * p * r, weight * p * s
        l1, l2, l3 = u1 * inverse, u2 * inverse, u3 * inverse
        a0, a1, a2 = (
            b0 + weight * q * q - l1 * u1,
            b1 + weight * q * r - l1 * u2,
            weight * q * s - l1 * u3,
        )
        b0, b1, c0 = (
            c0 + weight * r * r - l2 * u2,
            weight * r * s - l2 * u3,
            weight * s * s - l3 * u3,
        )
        side = first + (expected[i] + TRACE) * (logs[i] - 1) + mass[i] + 2 * TRACE
        first, second, third = second - l1 * side, third - l2 * side, -l3 * side
        factor[i, 0], factor[i, 4] = inverse, side
        factor[i, 1], factor[i, 2], factor[i, 3] = l1, l2, l3
    first = second = third = 0.0
    for step in range(logs.size):
        i = max(logs.size - 1 - step, 0)  # known not to be negative, an index needs no check
        rest = factor[i, 0] * factor[i, 4] - factor[i, 2] * second - factor[i, 3] * third
        first, second, third = rest - factor[i, 1] * first, first, second
        logs[i] = first

    for i in range(logs.size):
        # The likelihood hardly constrains an empty cell, so a step could overshoot there by far.
        ceiling = max(3 * expected[i], 1e-3)
        expected[i] = widths[i] * np.exp(logs[i])
        if expected[i] > ceiling:
            expected[i], logs[i] = ceiling, np.log(ceiling / widths[i])


@vectorised
def _optimism(factor: Floats, noise: Floats, fit: Floats) -> float:
    """Σ over blocks of zᵀH⁻¹z, for z = √fit · noise. As H = LDLᵀ, a forward solve is enough."""
    # For each block: what is to be subtracted from the next three cells, and the sum so far.
    pending = np.zeros((4, noise.shape[1]))
    for i in range(fit.size):
        root, inverse = np.sqrt(fit[i]), factor[i, 0]
        a, b, c = factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(pending.shape[1]):
            side = root * noise[i, k] - pending[0, k]
            pending[0, k], pending[1, k] = pending[1, k] + a * side, pending[2, k] + b * side
            pending[2, k] = c * side
            pending[3, k] += inverse * side * side
    total = 0.0
    for k in range(pending.shape[1]):
        total += pending[3, k]
    return total


@vectorised
def _solve(factor: Floats, noise: Floats, sides: Floats) -> None:
    """Write H⁻¹ · noise to `sides[3:-3]`. The zeros around it spare checks at the ends."""
    size, count = noise.shape
    for i in range(size):
        a, b, c = factor[max(i - 1, 0), 1], factor[max(i - 2, 0), 2], factor[max(i - 3, 0), 3]
        for k in range(count):
            earlier = a * sides[i + 2, k] + b * sides[i + 1, k] + c * sides[i, k]
            sides[i + 3, k] = noise[i, k] - earlier
    for step in range(size):
        i = max(size - 1 - step, 0)
        inverse, a, b, c = factor[i, 0], factor[i, 1], factor[i, 2], factor[i, 3]
        for k in range(count):
            later = a * sides[i + 4, k] + b * sides[i + 5, k] + c * sides[i + 6, k]
            sides[i + 3, k] = inverse * sides[i + 3, k] - later
