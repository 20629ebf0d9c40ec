"""The paper's selection rules as printed: pure functions of the lanes' estimates.

Everything here is in the paper's units, and each array holds one value for each point x.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_kde import kernels, schedule
from stream_kde.arrays import Floats, Integers
from stream_kde.printed.paper_settings import PaperSettings

Smoother = Callable[[int, float], Floats]
"""One lane's kernel estimate at the points, given the kernel's order and bandwidth."""


class Selection(NamedTuple):
    """At each point: r*, γ*, their lane's cadence and estimate, and the bound on its error."""

    r_star: Integers
    gamma_star: Floats
    delta_star: Floats
    pdf: Floats
    bound: Floats


def smoothings(settings: PaperSettings, r: int, d: int) -> list[tuple[int, float]]:
    """The (order, bandwidth) pairs that `estimate_and_threshold` asks of a lane of order r."""
    h, pilot = (schedule.bandwidth(settings.n, order, d, settings.c) for order in (r, r + 2))
    return [(r, h), (2, h)] + ([] if r % 2 else [(r, pilot), (r + 2, pilot)])


def estimate_and_threshold(
    settings: PaperSettings, r: int, d: int, smooth: Smoother
) -> tuple[Floats, Floats]:
    """f̂_{r,γ} and η̂(r, γ) from that pair's lane.

    The slides leave the preliminary estimators open. Here f̃ uses the biweight, which is never
    negative. At a pilot bandwidth g the kernels of order r and r + 2 differ by gʳ·b_r + o(gʳ),
    which gives b̃; g = h_n(r + 2) shrinks slowly enough for it to converge. For odd r, b_r = 0.
    """
    pairs = smoothings(settings, r, d)
    estimate, preliminary, *pilots = (smooth(*pair) for pair in pairs)
    bias = np.abs(pilots[0] - pilots[1]) / pairs[-1][1] ** r if pilots else 0.0
    norm = math.sqrt(kernels.squared_norm(r) ** d)
    noise = 2**1.5 * settings.c ** (-d / 2) * np.sqrt(preliminary.clip(0)) * norm
    return estimate, settings.a * (noise + settings.c**r * bias)


def select_order(estimates: Floats, thresholds: Floats, rates: Floats) -> Integers:
    """The row of r*: the largest r whose estimate is within η̂·rate of each lower order's."""
    passes = [
        (np.abs(estimates - candidate) / rates[:, None] <= thresholds)[:row].all(axis=0)
        for row, candidate in enumerate(estimates)
    ]
    return np.asarray(len(passes) - 1 - np.argmax(passes[::-1], axis=0))


def select_gamma(estimates: Floats, zeta: float, rates: Floats) -> Integers:
    """The row of γ*: the least γ whose estimate is within ζ·rate of each larger γ's."""
    passes = [
        (np.abs(estimates[row:] - candidate) / rates <= zeta).all(axis=0)
        for row, candidate in enumerate(estimates)
    ]
    return np.asarray(np.argmax(passes, axis=0))


def select(settings: PaperSettings, d: int, estimates: Floats, thresholds: Floats) -> Selection:
    """Select r* and then γ*, from f̂ and η̂ of shape (orders, gammas, points).

    This serves all four schemes, since a known r₀ or γ₀ is a grid of one value. r* is selected on
    the lanes of the last γ: the fixed design's, or else γ₀'s.
    """
    orders, gammas = settings.orders, settings.gammas(d)
    rates = np.array([schedule.rate(settings.n, r, d) for r in orders])
    cadences = np.array(settings.cadences(d))
    points = np.arange(estimates.shape[2])
    row = select_order(estimates[:, -1], thresholds[:, -1], rates)
    column = select_gamma(estimates[row, :, points].T, settings.zeta, rates[row])
    # Theorems 3 and 4, with r* for r₀ and η̂/a for C₁: each search adds its own threshold to C₁.
    constant = thresholds[row, -1, points] / settings.a
    if settings.r is None:
        constant *= settings.a + 1
    if settings.gamma is None:
        constant += settings.zeta
    return Selection(
        r_star=np.array(orders)[row],
        gamma_star=np.array(gammas, dtype=np.float64)[column],
        delta_star=cadences[row, column],
        pdf=estimates[row, column, points],
        bound=constant * rates[row],
    )
