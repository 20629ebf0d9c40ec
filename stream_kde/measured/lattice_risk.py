"""The bias and variance of every candidate kernel, from sums on a lattice.

Each block's sums are Fourier transformed. A kernel passes each frequency with some gain, so its
bias is the signal's power that it holds back, and its variance the noise that it passes. Values are
measured in widths of their axis's distribution, so the same frequencies and gains serve any signal.

Knots and quantised levels add power of their own at high frequencies. That *comb* is no detail of
the density, so the signal is cut off where the comb begins to show.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from stream_kde import kernels
from stream_kde.arrays import Floats, Singles
from stream_kde.density.circle import Circle, wrapped
from stream_kde.jit import compiled, vectorised
from stream_kde.measured.kernel_choice import ORDERS, Candidates
from stream_kde.sums.bank import Blocks
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import closed_up, count_below, width

_BANDWIDTHS, _WIDEST = 48, 3.0
# Detail counts as signal where its power is this many times that of its noise.
_CAUTION = 2.0
_ABOVE_COMB = 5.0  # the signal is cut off where its power is not this many times the comb's
# By the number of axes: how many frequencies each has, and how far apart the lowest are.
_FREQUENCIES = {1: (64, 0.5), 2: (32, 0.8), 3: (16, 1.1)}
_SPREADING = 0.07  # the highest are this share apart


class _Axis(NamedTuple):
    width: float
    waves: Singles  # by (knot, wave): the cosines of all frequencies, and then their sines
    comb: Floats
    discrete: bool  # whether all of its values are atoms, as a switch's are


def candidates(basis: Lattice, blocks: Blocks, totals: Floats, circle: Circle | None) -> Candidates:
    """The bias and variances of every order and bandwidth.

    Point masses add to the variances but not to the bias, as no kernel should narrow to show them.
    """
    dimensions, observed = len(basis.shape), blocks.seconds.sum()
    atoms = basis.atoms(totals, 0) if dimensions == 1 else np.zeros(basis.size, np.bool_)
    sums = blocks.sums * ~atoms if atoms.any() else blocks.sums
    masses = sums.sum(axis=0) / observed
    axes = [_lay_out(basis, masses, a, circle) for a in range(dimensions)]
    power, long_run = _spectra(sums.reshape(-1, *basis.shape), blocks.seconds, axes)
    signal, variance = power - _CAUTION * long_run / observed, masses.sum() - power
    for a, axis in enumerate(axes):
        along = (0,) * a + (slice(None),) + (0,) * (dimensions - 1 - a)
        # The signal's power has zeros of its own, so average it over five frequencies.
        nearby = np.convolve(power[along], np.full(5, 1 / 5), "same")
        hidden = axis.comb > nearby / _ABOVE_COMB + long_run[along] / observed
        if hidden.any():
            signal.swapaxes(0, a)[hidden.argmax() :] = 0
    if atoms.any():
        shares, spread = mean_and_long_run(blocks.sums[:, atoms], blocks.seconds)
        variance, long_run = variance + shares @ (1 - shares), long_run + spread.sum()

    # The bias is Σ signal·(1 - gain)², which is given less the constant Σ signal.
    passed = _passed(np.array([signal, variance, long_run]), axes, 2)
    bias, ladder = passed[0] - 2 * _passed(signal, axes, 1), _ladder(dimensions)
    bandwidths = np.empty((len(ORDERS), _BANDWIDTHS, dimensions))
    for a, axis in enumerate(axes):
        bandwidths[..., a] = axis.width * (ladder[0] if axis.discrete else ladder)
    return Candidates(bandwidths, bias, np.maximum(passed[1], 1e-12), passed[2])


def _lay_out(basis: Lattice, masses: Floats, a: int, circle: Circle | None) -> _Axis:
    """The cosines and sines at each knot of axis `a`, with which its sums are Fourier transformed.

    Wide gaps between knots are narrowed first, since so few frequencies would alias distant modes.
    """
    frequencies, step = _frequencies(len(basis.shape))[0], basis.steps[a]
    marginal = basis.marginal(masses, a)
    used = marginal.nonzero()[0] if marginal.any() else np.zeros(1, np.intp)
    points, shares = basis.knots[a, used], marginal[used]
    # If every value is an atom, as in a switch, the widest kernel is chosen. It must not reach
    # past the next level.
    unit = max(width(points, shares), step) if shares.any() else (step or 1.0) / _WIDEST
    discrete = len(basis.shape) > 1 and float(shares @ basis.atoms(masses, a)[used]) > 0.99
    near = np.arange(used.size * 1.0) if discrete else closed_up(points, unit) / unit
    comb = _comb(near, shares, step / unit, frequencies) * (not discrete)
    if circle:
        # With a whole number of waves in a turn, 359° lies next to 0°.
        turn = circle[1] - circle[0]
        near = wrapped(points - points[shares.argmax()], -turn / 2, turn / 2) / unit
        frequencies = (frequencies * turn / unit / math.tau).round() * math.tau * unit / turn
    # Sines are taken as shifted cosines, in place: more arrays would cost more than the waves do.
    places = np.ones((basis.shape[a], 2), np.float32)
    places[used, 0], shifts = near.clip(-1e6, 1e6), np.repeat((0, -math.pi / 2), frequencies.size)
    waves = places @ np.array([np.concatenate((frequencies, frequencies)), shifts], np.float32)
    np.cos(waves, out=waves)
    return _Axis(unit, waves, comb, discrete)


@compiled
def _comb(places: Floats, masses: Floats, step: float, frequencies: Floats) -> Floats:
    """By frequency, the spurious power that comes from the mass sitting on knots or levels.

    A knot adds its mass squared at frequencies above π over the gap beside it. Binning on uneven
    knots leaks some of that to lower frequencies, in proportion to their fourth power. Unlike
    noise, this power does not shrink as the record grows, so it would come to pass for detail.
    """
    size, power, mass = frequencies.size, 0.0, 1e-150
    for share in masses:
        power, mass = power + share * share, mass + share
    # Values rounded twice, as from °C to °F, make some levels likelier than their neighbours. So
    # detail finer than about three levels is taken as spurious too.
    finest = max(step, min(3 * power / mass**2, 1 / 4.5), 1e-9)
    comb, leaks = np.zeros(size), np.zeros(size + 1)
    for i in range(places.size):
        below, above = places[max(i - 1, 0)], places[min(i + 1, places.size - 1)]
        widest = max(places[i] - below, above - places[i])
        onset = max(count_below(frequencies, math.pi / max(widest, finest)) - 1, 0)
        comb[onset] += masses[i] ** 2
        leaks[onset] += masses[i] ** 2 * (widest > 1.5 * step) * widest**4
    for i in range(1, size):
        comb[i] += comb[i - 1]
        leaks[size - i] += leaks[size - i + 1]
    for i in range(size):
        comb[i] += leaks[i + 1] * (frequencies[i] / math.pi) ** 4
    return comb


def _spectra(sums: Floats, seconds: Floats, axes: list[_Axis]) -> tuple[Floats, Floats]:
    """By frequency: the power of the mean density, and the long-run variance.

    Kernels are symmetric, so a frequency stands for its negative too. The mean of their powers is
    the sum of the squares of every product of cosines and sines.
    """
    # With several axes matmul will do: it makes many small products, for which BLAS uses no thread.
    spectra = (np.matmul if len(axes) > 1 else _product)(sums.astype(np.float32), axes[-1].waves)
    for a, axis in enumerate(axes[:-1], 1):
        spectra = (axis.waves.T @ spectra.swapaxes(a, -2)).swapaxes(a, -2)
    mean, long_run = mean_and_long_run(spectra, seconds)
    halves, both = (2, axes[0].comb.size) * len(axes), tuple(range(0, 2 * len(axes), 2))
    return (mean**2).reshape(halves).sum(axis=both), long_run.reshape(halves).sum(axis=both)


@vectorised
def _product(rows: Singles, waves: Singles) -> Singles:
    """rows @ waves. BLAS would wake threads for this, which then spin for far longer."""
    spectra = np.zeros((len(rows), waves.shape[1]), np.float32)
    # Storing is most of the work, so take four knots at a time. A lattice has a multiple of 4.
    for k in range(0, len(waves) - 3, 4):
        first, second, third, fourth = waves[k], waves[k + 1], waves[k + 2], waves[k + 3]
        for row in range(len(rows)):
            a, b, c, d = rows[row, k], rows[row, k + 1], rows[row, k + 2], rows[row, k + 3]
            for w in range(first.size if a or b or c or d else 0):
                spectra[row, w] += a * first[w] + b * second[w] + c * third[w] + d * fourth[w]
    return spectra


def _passed(table: Floats, axes: list[_Axis], exponent: int) -> Floats:
    """∫ table·gain^exponent over all frequencies, by (..., order, bandwidth).

    A discrete axis is not smoothed, so that it does not narrow the others' bandwidths.
    """
    passed = table[..., None]
    for axis in reversed(axes):
        gains = _gains(len(axes), 0 if axis.discrete else exponent)
        passed = np.einsum("...fc,fc->...c", passed, gains)
    return passed.reshape(*passed.shape[:-1], len(ORDERS), -1)


@cache
def _frequencies(dimensions: int) -> tuple[Floats, Floats]:
    """The frequencies, which are even at first and then spread out, and the span of each."""
    count, pitch = _FREQUENCIES[dimensions]
    growth = _SPREADING * (np.arange(count) + 0.5)
    return pitch / _SPREADING * np.sinh(growth), pitch * np.cosh(growth)


@cache
def _ladder(dimensions: int) -> Floats:
    """The candidate bandwidths, in widths of the axis, from the shortest wavelength up."""
    return np.geomspace(math.tau / _frequencies(dimensions)[0][-1], _WIDEST, _BANDWIDTHS)


@cache
def _gains(dimensions: int, exponent: int) -> Floats:
    """By (frequency, candidate): a power of the kernel's gain, times the frequency's span."""
    frequencies, spans = _frequencies(dimensions)
    scaled = np.outer(frequencies, _ladder(dimensions))
    return np.hstack([kernels.transform(r, scaled) for r in ORDERS]) ** exponent * spans[:, None]
