"""The bias and variance of every candidate kernel, from sums on a lattice."""

from functools import lru_cache

import numpy as np

from stream_kde import kernels
from stream_kde.arrays import Flags, Floats
from stream_kde.measured.kernel_choice import ORDERS, Candidates, mean_and_long_run
from stream_kde.sums.bank import Blocks
from stream_kde.sums.lattice import Lattice, onto_even
from stream_kde.sums.points import closed_up, width

_BANDWIDTHS = 48
# Detail counts as signal where its power is this many times that of its noise.
_CAUTION = 2.0
_ABOVE_COMB = 5.0
# By dimension: points on each axis of the Fourier grid, and the most widths that it spans.
_GRID = {1: (512, 16.0), 2: (96, 6.0), 3: (48, 4.0)}


def candidates(basis: Lattice, blocks: Blocks, atoms: Flags) -> Candidates:
    """By Parseval's identity on an even grid. Point masses add variance, but ask for no detail."""
    dimensions, observed = len(basis.shape), blocks.seconds.sum()
    side, most_widths = _GRID[dimensions]
    smooth = np.where(atoms, 0, blocks.sums) if atoms.any() else blocks.sums
    masses = smooth.sum(axis=0) / observed
    places, cells, widths = [], np.empty(dimensions), np.empty(dimensions)
    combs = []
    for a in range(dimensions):
        marginal = basis.marginal(masses, a)
        used = np.flatnonzero(marginal) if marginal.any() else np.zeros(1, np.int64)
        points = basis.knots[a, used]
        widths[a] = max(width(points, marginal[used]), basis.steps[a])
        near = closed_up(points, widths[a])
        span = min(near[-1] + 1.5 * widths[a], most_widths * widths[a])
        cells[a] = _in_step(span / side, basis.steps[a])
        # Far tails wrap around, and spread thinly over the grid.
        places.append(np.zeros(basis.shape[a]))
        places[a][used] = near / cells[a] % (side - 1)
        combs.append(_comb(near / cells[a], marginal[used], basis.steps[a] / cells[a], side))
    grid = onto_even(places, side).move(smooth.T.astype(np.float32, order="C"))
    spectra = np.fft.rfftn(grid.reshape(*[side] * dimensions, -1), axes=range(dimensions))
    mean, spread = mean_and_long_run(spectra, blocks.seconds)
    sharpen, counted = _spectral_weights(side, dimensions)
    mass = masses.sum()
    power = np.minimum(np.square(np.abs(mean)) * sharpen, mass**2)
    noise = spread * sharpen / observed
    signal = power - _CAUTION * noise
    for a, comb in enumerate(combs):
        # From where the comb stands out along an axis, the knots can tell nothing more.
        along = tuple(slice(side // 2) if other == a else 0 for other in range(dimensions))
        blind = np.append(comb > (noise + power / _ABOVE_COMB)[along], True).argmax()
        signal.swapaxes(0, a)[blind : side - blind + 1] = 0

    shares, atom_spread = mean_and_long_run(blocks.sums[:, atoms].T, blocks.seconds)
    ratios = widths / cells / (widths[0] / cells[0])
    gains = [_gains(side, dimensions, a, round(ratios[a], 2)) for a in range(dimensions)]
    tables = np.array(
        [
            signal,
            mass - power + shares @ (1 - shares),
            spread * sharpen + atom_spread.sum(),
        ]
    )
    kept = _filtered(signal[None] * counted, [gain[0] for gain in gains])[0]
    passed, variance, long_run = _filtered(tables * counted, [gain[1] for gain in gains])
    bandwidths = _ladder(side)[:, None] * ratios.round(2) * cells
    return Candidates(
        np.broadcast_to(bandwidths, (len(ORDERS), *bandwidths.shape)),
        passed - 2 * kept,
        np.maximum(variance, 1e-12),
        long_run,
    )


def _in_step(cell: float, step: float) -> float:
    """The least cell, from this size up, that does not beat against a quantised signal's levels."""
    if not step:
        return cell
    return step / (step // cell) if step > cell else step * -(-cell // step)


def _comb(places: Floats, masses: Floats, step: float, side: int) -> Floats:
    """By frequency, the mean power that comes only from the mass sitting on knots or levels."""
    gaps = np.maximum(places[1:] - places[:-1], step)
    widest = np.maximum(np.append(gaps, step), np.append(step, gaps))
    onsets = (side / 2 / np.maximum(widest, 1)).astype(np.intp)
    return np.bincount(onsets, masses**2, side)[: side // 2].cumsum()


def _filtered(tables: Floats, gains: list[Floats]) -> Floats:
    """Σ table·∏ gain over the frequencies, by (table, order, bandwidth)."""
    sums = tables @ gains[-1]
    for gain in gains[-2::-1]:
        sums = (sums * gain).sum(axis=-2)
    return sums.reshape(len(tables), len(ORDERS), -1)


def _ladder(side: int) -> Floats:
    """Bandwidths in cells of the grid."""
    return 2 * (side / 3) ** (np.arange(_BANDWIDTHS) / (_BANDWIDTHS - 1))


@lru_cache
def _frequencies(side: int, dimensions: int) -> list[Floats]:
    whole, half = np.fft.fftfreq(side), np.fft.rfftfreq(side)
    return [2 * np.pi * cycles for cycles in [whole] * (dimensions - 1) + [half]]


@lru_cache
def _spectral_weights(side: int, dimensions: int) -> tuple[Floats, Floats]:
    """What undoes the binning's blur in a power spectrum, and how often each frequency counts."""
    frequencies, sharpen = _frequencies(side, dimensions), np.ones(())
    for axis in frequencies:
        sharpen = np.multiply.outer(sharpen, np.sinc(axis / (2 * np.pi)) ** -4)
    return sharpen, np.where(frequencies[-1] == 0, 1.0, 2.0)


@lru_cache(maxsize=16)
def _gains(side: int, dimensions: int, axis: int, ratio: float) -> tuple[Floats, Floats]:
    """The candidates' transforms and their squares, by (frequency, candidate)."""
    scaled = np.outer(_frequencies(side, dimensions)[axis], ratio * _ladder(side))
    gains = np.hstack([kernels.transform(order, scaled) for order in ORDERS])
    return gains, gains**2
