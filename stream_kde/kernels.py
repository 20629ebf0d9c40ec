"""Kernels of order r on [-1, 1]: the biweight (1 - u²)² times an even polynomial.

A kernel of order r integrates to 1 and its moments 1 to r - 1 vanish. A symmetric kernel has no
odd moments, so an odd r shares the kernel of r + 1.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats
from stream_kde.jit import vectorised

# Above this, cancellation among the coefficients costs more than half the digits of a float.
MAX_ORDER = 12

_SAMPLES_PER_UNIT = 256
_FFT_SIZE = 1 << 17


@cache
def coefficients(r: int) -> Floats:
    """The read-only c with K(u) = c[0] + c[1]·u² + c[2]·u⁴ + ... for |u| ≤ 1.

    >>> coefficients(2) * 16 / 15
    array([ 1., -2.,  1.])
    """
    if not 1 <= r <= MAX_ORDER:
        raise ValueError(f"a kernel's order must be from 1 to {MAX_ORDER}, not {r}")
    terms = (r + 1) // 2
    # The factor is orthogonal to u², u⁴, ... under the biweight: a Jacobi polynomial in u².
    factor = [1.0]
    for k in range(terms - 1):
        factor.append(-factor[-1] * (terms - 1 - k) * (terms + k + 2.5) / ((k + 1) * (k + 1.5)))
    unscaled = np.convolve(factor, [1.0, -2.0, 1.0])
    scaled: Floats = unscaled / _integral(unscaled)
    scaled.flags.writeable = False
    return scaled


def kernel(r: int, u: ArrayLike) -> Floats:
    """K(u), which is 0 outside [-1, 1]."""
    offsets = np.asarray(u, dtype=np.float64)
    return terms(r, np.zeros(1), offsets.ravel(), 1.0).reshape(offsets.shape)


def terms(r: int, centres: Floats, points: Floats, bandwidth: ArrayLike) -> Floats:
    """K((point - centre)/h)/h by (centre, point). Each centre may have a bandwidth of its own."""
    bandwidths = np.full(centres.size, np.ravel(bandwidth))
    return _terms(polynomial(r), np.array(centres), np.array(points), bandwidths)


@cache
def polynomial(r: int) -> tuple[float, ...]:
    """The coefficients for `evaluate`: highest first, and as many for any order."""
    own = coefficients(r).tolist()
    return (0.0,) * (MAX_ORDER // 2 + 2 - len(own)) + tuple(reversed(own))


@vectorised
def evaluate(powers: tuple[float, ...] | Floats, u: float) -> float:
    total = 0.0
    for coefficient in powers:  # Horner's rule
        total = total * (u * u) + coefficient
    return 0.0 if abs(u) >= 1 else total


@vectorised
def _terms(powers: tuple[float, ...], centres: Floats, points: Floats, widths: Floats) -> Floats:
    values = np.empty((centres.size, points.size))
    for i in range(centres.size):
        centre, scale = centres[i], 1 / widths[i]
        for k in range(points.size):
            values[i, k] = evaluate(powers, (points[k] - centre) * scale) * scale
    return values


@cache
def squared_norm(r: int) -> float:
    """∫K²."""
    return _integral(np.convolve(coefficients(r), coefficients(r)))


def pitch(r: int) -> float:
    """How many bandwidths apart triangular kernels must be to have this kernel's ∫K²."""
    return 2 / 3 / squared_norm(r)


def moment(r: int, j: int) -> float:
    """∫uʲK(u)du."""
    return 0.0 if j % 2 or 0 < j < r else _integral(coefficients(r), j)


def transform(r: int, s: ArrayLike) -> Floats:
    """∫K(u)·cos(su)du, within 1e-5 for r up to 8. At bandwidth h and frequency ω, s = hω."""
    return np.asarray(np.interp(np.abs(s), *_transform_table(r), right=0))


@cache
def _transform_table(r: int) -> tuple[Floats, Floats]:
    half = kernel(r, np.arange(_SAMPLES_PER_UNIT) / _SAMPLES_PER_UNIT)
    # The upper half of the spectrum is aliased, and the transform there is already negligible.
    sums = 2 * np.fft.rfft(half, _FFT_SIZE).real[: _FFT_SIZE // 4] - half[0]
    return np.arange(sums.size) * (math.tau * _SAMPLES_PER_UNIT / _FFT_SIZE), sums / sums[0]


def _integral(even_polynomial: Floats, power: int = 0) -> float:
    """The integral over [-1, 1] of u to an even power, times a polynomial in u²."""
    return math.fsum(2 * c / (2 * k + power + 1) for k, c in enumerate(even_polynomial))
