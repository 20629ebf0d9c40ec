"""The bias and variance of every candidate kernel, from sums on a lattice.

The sums are laid on an even grid and Fourier transformed. A kernel passes each frequency with some
gain, so its bias is the signal's power that it holds back, and its variance the noise that it
passes. Knots and quantised levels add power of their own at high frequencies. That *comb* is no
detail of the density, so the signal is cut off where the comb begins to show.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.fft import rfftn

from stream_kde import kernels
from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.jit import compiled, vectorised
from stream_kde.measured.kernel_choice import ORDERS, Candidates
from stream_kde.sums.bank import Blocks
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lattice import Lattice, onto_even
from stream_kde.sums.points import closed_up, width

_BANDWIDTHS = 48
# Detail counts as signal where its power is this many times that of its noise.
_CAUTION = 2.0
_ABOVE_COMB = 5.0  # the signal is cut off where its power is not this many times the comb's
# By dimension: points on each axis of the Fourier grid, and the most widths that it spans.
_GRID = {1: (512, 16.0), 2: (96, 6.0), 3: (32, 4.0)}
_UNSMOOTHED = np.ones((1, len(ORDERS) * _BANDWIDTHS), np.float32)  # the gains of a missing axis
Circle = tuple[float, float] | None


class _Axis(NamedTuple):
    """One axis laid on the even grid."""

    places: Floats  # of the knots, in cells
    cell: float
    width: float
    comb: Floats
    discrete: bool  # whether all of its values are atoms, as a switch's are


def candidates(basis: Lattice, blocks: Blocks, totals: Floats, circle: Circle) -> Candidates:
    """Atoms add to the variances but not to the bias, since no kernel should try to show them."""
    atoms, turn = basis.atoms(totals), circle[1] - circle[0] if circle else None
    dimensions, observed = len(basis.shape), blocks.seconds.sum()
    side = _GRID[dimensions][0]
    masses, sums = blocks.sums.sum(axis=0), blocks.sums
    if any_atoms := atoms.any():
        masses, sums = masses * ~atoms, sums * ~atoms
    masses /= observed
    axes = [_lay_out(basis, masses, a, turn) for a in range(dimensions)]
    grid = onto_even(np.array([axis.places for axis in axes]), side + 1)
    binned = grid.move_rows(sums).reshape(-1, *[side + 1] * dimensions)
    for a in range(1, dimensions + 1):
        binned.swapaxes(0, a)[0] += binned.swapaxes(0, a)[side]
    spectra = rfftn(
        binned[(slice(None), *[slice(side)] * dimensions)], axes=range(1, dimensions + 1)
    )
    mean, spread = mean_and_long_run(np.ascontiguousarray(spectra).view(np.float32), blocks.seconds)
    sharpen = _sharpening(side, tuple(axis.discrete for axis in axes))
    combs = np.array([axis.comb for axis in axes])
    tables, blinds = _tables(mean.ravel(), spread.ravel(), sharpen, masses.sum(), observed, combs)
    tables = tables.reshape(3, *spectra.shape[1:])
    for a, blind in enumerate(blinds.tolist()):
        tables[0].swapaxes(0, a)[blind : side - blind + 1] = 0
    if any_atoms:
        shares, atom_spread = mean_and_long_run(blocks.sums[:, atoms], blocks.seconds)
        tables[1] += shares @ (1 - shares)
        tables[2] += atom_spread.sum()
    unit = next((axis for axis in axes if not axis.discrete), axes[0])
    ratios = [round(axis.width / axis.cell / (unit.width / unit.cell), 2) for axis in axes]
    # A discrete axis is not smoothed, so that it does not narrow the others' bandwidths.
    gains = [_UNSMOOTHED] * (3 - dimensions) + [
        _gains(side, dimensions, a, ratios[a] * (not axes[a].discrete)) for a in range(dimensions)
    ]
    risks = _filtered(tables.reshape(3, -1), *gains)
    bias, variance, long_run = risks.reshape(3, len(ORDERS), -1)
    bandwidths = np.empty((len(ORDERS), _BANDWIDTHS, dimensions))
    for a, axis in enumerate(axes):
        bandwidths[..., a] = axis.cell * (2 if axis.discrete else ratios[a] * _ladder(side))
    return Candidates(bandwidths, bias, np.maximum(variance, 1e-12), long_run)


@compiled
def _tables(
    mean: Floats, spread: Floats, sharpen: Floats, mass: float, observed: float, combs: Floats
) -> tuple[Floats, Integers]:
    """By frequency: the signal's power, a reading's variance, and the long-run variance.

    Also returns, for each axis, the first frequency at which the comb hides the signal.
    """
    tables, power = np.empty((3, sharpen.size)), np.empty(sharpen.size)
    for i in range(sharpen.size):
        power[i] = min((mean[2 * i] ** 2 + mean[2 * i + 1] ** 2) * sharpen[i], mass * mass)
        tables[1, i], tables[2, i] = (
            mass - power[i],
            (spread[2 * i] + spread[2 * i + 1]) * sharpen[i],
        )
        tables[0, i] = power[i] - _CAUTION * tables[2, i] / observed
    dimensions, half = combs.shape
    blinds, stride = np.zeros(dimensions, np.int64), 1
    for a in range(dimensions - 1, -1, -1):
        for i in range(half):
            # The signal's power has zeros of its own, so average it over five frequencies.
            nearby = 0.0
            for k in range(max(i - 2, 0), min(i + 3, half)):
                nearby += power[k * stride] / 5
            if combs[a, i] > nearby / _ABOVE_COMB + tables[2, i * stride] / observed:
                break
            blinds[a] += 1
        stride *= half + 1 if a == dimensions - 1 else 2 * half
    return tables, blinds


def _lay_out(basis: Lattice, masses: Floats, a: int, turn: float | None) -> _Axis:
    """Wide gaps are closed up, so that a far mode costs the grid no resolution."""
    dimensions, step = len(basis.shape), basis.steps[a]
    side, most_widths = _GRID[dimensions]
    marginal = basis.marginal(masses, a)
    used = marginal.nonzero()[0]
    used = used if used.size else np.zeros(1, np.int64)
    points, free = basis.knots[a, used], np.inf
    if turn:
        # Cut the circle at its widest gap.
        gaps = np.diff(points, prepend=points[-1] - turn)
        used, free = np.roll(used, -gaps.argmax()), gaps.max()
        points = (basis.knots[a, used] - basis.knots[a, used[0]]) % turn
    shares = marginal[used]
    unit = max(width(points, shares), step)
    near = closed_up(points, unit)
    cell = min(near[-1] + min(1.5 * unit, free), most_widths * unit) / side
    cell = cell if free < unit else _in_step(cell, step)
    # Far tails wrap around, and spread thinly over the grid.
    places, near = np.zeros(basis.knots.shape[1]), near / cell
    places[used] = near if near[-1] < side else np.fmod(near, side)
    discrete = dimensions > 1 and marginal[basis.axis_atoms(masses, a)].sum() > 0.99
    if discrete:
        return _Axis(places.round() % side, cell, unit, np.zeros(side // 2), discrete)
    # Values rounded twice, as °C to °F, ripple over a few levels. That counts as comb too.
    gap = unit * (shares @ shares) / max(shares.sum() ** 2, 1e-300)
    finest = max(step, min(3 * gap, unit / 4.5))
    comb = _comb(near, shares, finest / cell, step / cell, side)
    return _Axis(places, cell, unit, comb, discrete)


def _in_step(cell: float, step: float) -> float:
    """The least cell, from this size up, that does not beat against a quantised signal's levels."""
    if step <= 1e-15 * cell:
        return cell
    return step / (step // cell) if step > cell else step * -(-cell // step)


@compiled
def _comb(places: Floats, masses: Floats, finest: float, step: float, side: int) -> Floats:
    """By frequency, the mean power that comes only from the mass sitting on knots or levels.

    Binning on uneven knots leaks some of it to lower frequencies, in proportion to their fourth
    power. Unlike noise it does not shrink as the record grows, so it would come to pass for detail.
    """
    half = side // 2
    comb, leaks = np.zeros(half + 1), np.zeros(half + 1)
    for i in range(places.size):
        widest = max(
            places[i] - places[max(i - 1, 0)], places[min(i + 1, places.size - 1)] - places[i]
        )
        onset = int(half / max(widest, finest, 1.0))
        comb[onset] += masses[i] ** 2
        leaks[onset] += masses[i] ** 2 * (widest > 1.5 * step) * (widest / half) ** 4
    for i in range(half):
        comb[i + 1] += comb[i]
        leaks[half - i - 1] += leaks[half - i]
    for i in range(half):
        comb[i] += leaks[i + 1] * float(i) ** 4
    return comb[:half]


@vectorised
def _filtered(tables: Floats, first: Singles, second: Singles, last: Singles) -> Floats:
    """By candidate: its squared bias, up to a constant, and what it passes of the two variances."""
    risks, leading, at = np.zeros((3, last.shape[1])), np.empty(last.shape[1]), 0
    for i in range(len(first)):
        for j in range(len(second)):
            for c in range(leading.size):
                leading[c] = np.float64(first[i, c]) * second[j, c]
            for k in range(len(last)):
                # The last axis has only half of its frequencies.
                counted, at = 2.0 if k else 1.0, at + 1
                signal, variance = counted * tables[0, at - 1], counted * tables[1, at - 1]
                long_run = counted * tables[2, at - 1]
                for c in range(leading.size):
                    gain = leading[c] * last[k, c]
                    risks[0, c] += signal * gain * (gain - 2)
                    risks[1, c] += variance * gain * gain
                    risks[2, c] += long_run * gain * gain
    return risks


@lru_cache
def _ladder(side: int) -> Floats:
    """Bandwidths in cells of the grid."""
    return 2 * (side / 3) ** (np.arange(_BANDWIDTHS) / (_BANDWIDTHS - 1))


@lru_cache
def _frequencies(side: int, dimensions: int) -> list[Floats]:
    whole, half = np.fft.fftfreq(side), np.fft.rfftfreq(side)
    return [2 * np.pi * cycles for cycles in [whole] * (dimensions - 1) + [half]]


@lru_cache
def _sharpening(side: int, discrete: tuple[bool, ...]) -> Floats:
    """What undoes the binning's blur in a power spectrum."""
    sharpen = np.ones(())
    for axis, unblurred in zip(_frequencies(side, len(discrete)), discrete, strict=True):
        blur = np.sinc(axis / (2 * np.pi)) ** (0 if unblurred else 4)
        sharpen = np.multiply.outer(sharpen, 1 / blur)
    return sharpen.ravel()


@lru_cache(maxsize=16)
def _gains(side: int, dimensions: int, axis: int, ratio: float) -> Singles:
    """The candidates' transforms, by (frequency, candidate)."""
    scaled = np.outer(_frequencies(side, dimensions)[axis], ratio * _ladder(side))
    return np.hstack([kernels.transform(order, scaled) for order in ORDERS], dtype=np.float32)
