"""Bandwidths, cadences and grids of D. Blanke, "Adaptive sampling schemes for density estimation".

Here n is the number of readings, r the order of smoothness of the density, γ that of the path
(½ for a diffusion, 1 for a differentiable signal, summed over the d axes) and γ = ∞ the fixed
design. The formulas have no units: they suppose a spread and a correlation time near 1.

They are asymptotic too. A logarithm in them that is not positive (ln ln n for n ≤ e, ln 1/h for
h ≥ 1) is replaced by 1. That makes every cadence positive, and changes none that already was.
"""

import math
from collections.abc import Sequence

# The grids' exponents ν₁ and ν₂ need only exceed 1.
_GRID_EXPONENT = 1.1


def bandwidth(n: float, r: int, d: int = 1, c: float = 1.0) -> float:
    """h_n(r) = c·(ln n / n)^(1/(2r + d)).

    >>> round(bandwidth(105, 2), 3)
    0.536
    """
    _check(n, r=r, d=d, c=c)
    return c * math.pow(math.log(n) / n, 1 / (2 * r + d))


def cadence(
    n: float, r: int, gamma: float, d: int = 1, c: float = 1.0, p: int = 2, delta: float = 1.0
) -> float:
    """δ_h(r, γ), the time between readings. `delta` is that of the fixed design, γ = ∞.

    The slides' first table lacks the square root of the last branch; their second has it.

    >>> [round(cadence(105, 2, gamma), 2) for gamma in (0.5, 1, 1.5)]
    [0.82, 0.51, 1.01]
    """
    _check(n, gamma=gamma, p=p, delta=delta)
    h = bandwidth(n, r, d, c)
    if gamma == math.inf:
        return delta
    if r <= d / max(gamma, 1):
        return math.sqrt(math.log(n) ** 3 / (n * h**d)) * iterated_log(n, p)
    return _least_cadence(h, gamma, d) * iterated_log(n, p)


def ordered_cadences(
    n: float,
    r: int,
    gammas: Sequence[float],
    d: int = 1,
    c: float = 1.0,
    p: int = 2,
    delta: float = 1.0,
) -> tuple[float, ...]:
    """For each γ, the longest δ_h among the given γ up to it.

    A smoother path needs a slower cadence, but δ_h itself grows with γ only for very large n.

    >>> [round(each, 2) for each in ordered_cadences(105, 2, (0.5, 1, 1.5))]
    [0.82, 0.82, 1.01]
    """
    printed = {gamma: cadence(n, r, gamma, d, c, p, delta) for gamma in gammas}
    return tuple(max(printed[low] for low in gammas if low <= gamma) for gamma in gammas)


def covariance_time(h: float, gamma: float, d: int = 1) -> float:
    """∫₀¹ min(1, hᵈ·u^(-γ)) du: the bound on the kernel terms' correlations behind δ_n*(γ).

    It has the order of δ_n*(γ) as h shrinks, and unlike δ_h it rises with γ at every h below 1.

    >>> [round(covariance_time(0.2, gamma), 2) for gamma in (0.5, 1, 1.5)]
    [0.36, 0.52, 0.63]
    """
    volume = min(h**d, 1.0)
    if gamma == 1:
        return volume * (1 - math.log(volume))
    return (gamma * math.pow(volume, 1 / gamma) - volume) / (gamma - 1)


def mean_square_bandwidth(n: float, r: int, d: int = 1) -> float:
    """Theorem 1's h_n = n^(-1/(2r + d))."""
    _check(n, r=r, d=d)
    return math.pow(n, -1 / (2 * r + d))


def minimal_cadence(n: float, r: int, gamma: float, d: int = 1) -> float:
    """Theorem 1's δ_n*(γ₀): readings much further apart are as good as independent ones.

    >>> round(minimal_cadence(105, 2, 0.5), 1)
    0.4
    """
    _check(n, gamma=gamma)
    return _least_cadence(mean_square_bandwidth(n, r, d), gamma, d)


def rate(n: float, r: int, d: int = 1) -> float:
    """(ln n / n)^(r/(2r + d)), the almost sure rate of Theorems 3 and 4."""
    return bandwidth(n, r, d) ** r


def iterated_log(n: float, p: int = 2) -> float:
    """ln_p(n): the logarithm taken p times."""
    for _ in range(p):
        if n <= 1:
            return 1.0
        n = math.log(n)
    return n


def order_grid(n: float) -> tuple[int, ...]:
    """Δ_n = 1, ..., r_n, with r_n = ln n / (ln ln n)^1.1 rounded up, and at least 2.

    >>> order_grid(1000)
    (1, 2, 3, 4)
    """
    return tuple(range(1, max(2, math.ceil(1 / least_gamma_step(n))) + 1))


def gamma_grid(d: int = 1, step: float = 0.5) -> tuple[float, ...]:
    """Γ_n, the candidates for the path's smoothness γ₀: ½, 1, 1 + step, 1 + 2·step, ..., ∞.

    At least one step is taken, and they stop on reaching d, which bounds γ₀. The grid need not
    depend on n, since the default step is never below `least_gamma_step`.

    >>> gamma_grid()
    (0.5, 1.0, 1.5, inf)
    """
    if not 0 < step < math.inf:
        raise ValueError(f"step must be positive and finite, not {step}")
    steps = max(1, math.ceil((d - 1) / step))
    return (0.5, *(1.0 + j * step for j in range(steps + 1)), math.inf)


def least_gamma_step(n: float) -> float:
    """(ln ln n)^1.1 / ln n, the finest spacing τ_n that Γ_n may have."""
    _check(n)
    log = max(math.log(n), math.e)
    return math.pow(math.log(log), _GRID_EXPONENT) / log


def _least_cadence(h: float, gamma: float, d: int) -> float:
    if gamma == 1:
        return h**d * iterated_log(1 / h, 1)
    return math.pow(h, d / max(gamma, 1))


def _check(n: float, **positive: float) -> None:
    if not 2 <= n < math.inf:
        raise ValueError(f"n must be finite and at least 2, not {n}")
    for name, value in positive.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, not {value}")
