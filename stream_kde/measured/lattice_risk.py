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
from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.density.circle import Circle, wrapped
from stream_kde.jit import vectorised
from stream_kde.measured.kernel_choice import ORDERS, Candidates
from stream_kde.sums.bank import Blocks
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import closed_up, width

_BANDWIDTHS, _WIDEST = 48, 3.0
# Detail counts as signal where its power is this many times that of its noise.
_CAUTION = 2.0
_ABOVE_COMB = 5.0  # the signal is cut off where its power is not this many times the comb's
# By the number of axes: how many frequencies each has, and how far apart the lowest are.
_FREQUENCIES = {1: (64, 0.5), 2: (32, 0.8), 3: (16, 1.1)}
_SPREADING = 0.07  # the highest are this share apart


class _Axis(NamedTuple):
    width: float
    used: Integers  # the knots that have any mass
    waves: Singles  # by (used knot, wave): the cosines of all frequencies, and then their sines
    comb: Floats
    discrete: bool  # whether all of its values are atoms, as a switch's are


def candidates(basis: Lattice, blocks: Blocks, totals: Floats, circle: Circle | None) -> Candidates:
    """Atoms add to the variances but not to the bias, since no kernel should try to show them."""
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
    """Wide gaps are closed up, since few frequencies cannot tell far modes apart."""
    frequencies, step = _frequencies(len(basis.shape))[0], basis.steps[a]
    marginal = basis.marginal(masses, a)
    used = marginal.nonzero()[0] if marginal.any() else np.zeros(1, np.intp)
    points, shares = basis.knots[a, used], marginal[used]
    # With nothing but atoms the widest kernel wins, and it should reach no further than a step.
    unit = max(width(points, shares), step) if shares.any() else (step or 1.0) / _WIDEST
    discrete = len(basis.shape) > 1 and float(shares @ basis.atoms(masses, a)[used]) > 0.99
    near = np.arange(used.size * 1.0) if discrete else closed_up(points, unit) / unit
    comb = _comb(near, shares, step / unit, frequencies) * (not discrete)
    if circle:
        # Whole waves to the turn make its two ends one place.
        turn = circle[1] - circle[0]
        near = wrapped(points - points[shares.argmax()], -turn / 2, turn / 2) / unit
        frequencies = (frequencies * turn / unit / math.tau).round() * math.tau * unit / turn
    phases = np.outer(near.clip(-1e6, 1e6).astype(np.float32), frequencies.astype(np.float32))
    return _Axis(unit, used, np.hstack((np.cos(phases), np.sin(phases))), comb, discrete)


def _comb(places: Floats, masses: Floats, step: float, frequencies: Floats) -> Floats:
    """By frequency, the mean power that comes only from the mass sitting on knots or levels.

    A knot's own power shows from the frequency that its gaps resolve. Binning on uneven knots leaks
    some of it to lower frequencies, in proportion to their fourth power. Unlike noise it does not
    shrink as the record grows, so it would come to pass for detail.
    """
    gaps, powers = np.concatenate(([0.0], places[1:] - places[:-1], [0.0])), masses**2
    widest, size = np.maximum(gaps[1:], gaps[:-1]), frequencies.size
    # Values rounded twice, as °C to °F, ripple over a few levels. That counts as comb too.
    finest = max(step, min(3 * powers.sum() / max(masses.sum() ** 2, 1e-300), 1 / 4.5), 1e-9)
    onsets = frequencies[1:].searchsorted(math.pi / np.maximum(widest, finest))
    leaks = np.bincount(onsets, powers * (widest > 1.5 * step) * (widest**2) ** 2, size + 1)
    leaked = leaks[:0:-1].cumsum()[::-1] * (frequencies / math.pi) ** 4
    return np.asarray(np.bincount(onsets, powers, size).cumsum() + leaked)


def _spectra(sums: Floats, seconds: Floats, axes: list[_Axis]) -> tuple[Floats, Floats]:
    """By frequency: the power of the mean density, and the long-run variance.

    Kernels are symmetric, so a frequency stands for its negative too. The mean of their powers is
    the sum of the squares of every product of cosines and sines.
    """
    spectra, product = sums.astype(np.float32), np.matmul if len(axes) > 2 else _product
    for axis in reversed(axes):  # each turn transforms the last axis, and makes it the first
        rows = spectra.take(axis.used, axis=-1).reshape(-1, axis.used.size)
        spectra = product(rows, axis.waves).reshape(*spectra.shape[:-1], -1)
        spectra = spectra.transpose(0, -1, *range(1, len(axes)))
    mean, long_run = mean_and_long_run(spectra, seconds)
    halves, both = (2, axes[0].comb.size) * len(axes), tuple(range(0, 2 * len(axes), 2))
    return (mean**2).reshape(halves).sum(axis=both), long_run.reshape(halves).sum(axis=both)


@vectorised
def _product(rows: Singles, waves: Singles) -> Singles:
    """rows @ waves. For a small product, BLAS wakes threads that then spin for far longer."""
    spectra, knots = np.zeros((len(rows), waves.shape[1]), np.float32), len(waves)
    # Four knots at a time, since loading and storing the spectra is most of the work.
    for k in range(0, knots - 3, 4):
        first, second, third, fourth = waves[k], waves[k + 1], waves[k + 2], waves[k + 3]
        for row in range(len(rows)):
            a, b, c, d = rows[row, k], rows[row, k + 1], rows[row, k + 2], rows[row, k + 3]
            for w in range(first.size if a or b or c or d else 0):
                spectra[row, w] += a * first[w] + b * second[w] + c * third[w] + d * fourth[w]
    for k in range(knots - knots % 4, knots):
        for row in range(len(rows)):
            for w in range(waves.shape[1]):
                spectra[row, w] += rows[row, k] * waves[k, w]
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
    """The bandwidths, from one wave of the highest frequency up."""
    return np.geomspace(math.tau / _frequencies(dimensions)[0][-1], _WIDEST, _BANDWIDTHS)


@cache
def _gains(dimensions: int, exponent: int) -> Floats:
    """By (frequency, candidate): a power of the kernel's gain, times the frequency's span."""
    frequencies, spans = _frequencies(dimensions)
    scaled = np.outer(frequencies, _ladder(dimensions))
    return np.hstack([kernels.transform(r, scaled) for r in ORDERS]) ** exponent * spans[:, None]
