"""Step 1 of the measured selection: the order r* and the bandwidths, from the stream's own risk.

The risk of a kernel for n independent readings is bias² + C₀/n, where C₀ is the integrated variance
of one kernel term. The spread between blocks gives S, the long-run integrated variance of the
full-rate estimate, dependence included. S/C₀ is the time that one independent reading is worth.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_kde import kernels, lattice
from stream_kde.arrays import Flags, Floats
from stream_kde.bank import Blocks
from stream_kde.lattice import Lattice
from stream_kde.probes import Probes

# An odd order shares the kernel of the even one above it.
ORDERS = (2, 4, 6)
_BANDWIDTHS = 48
# Detail counts as signal where its power is this many times that of its noise.
_CAUTION = 2.0
_ABOVE_COMB = 5.0
# By dimension: points on each axis of the Fourier grid, and the most widths that it spans.
_GRID = {1: (512, 16.0), 2: (96, 6.0), 3: (48, 4.0)}
_PROBE_BANDWIDTHS = 2.0 ** np.arange(-3, 1.1, 0.5)


class Candidates(NamedTuple):
    """Tables by (order, bandwidth); `bandwidths` has one more index, the axis."""

    bandwidths: Floats
    bias: Floats
    variance: Floats
    long_run: Floats


class KernelChoice(NamedTuple):
    n: float
    order: int
    index: dict[int, int]  # of the best bandwidth for n independent readings, by order
    bandwidths: Floats  # by (order, index, axis)
    worth: float  # S/C₀, in seconds
    variance: float  # C₀
    for_record: tuple[int, int]  # the order and index that suit the readings actually seen

    def bandwidth(self, order: int, index: int | None = None) -> Floats:
        order += order % 2
        chosen: Floats = self.bandwidths[
            ORDERS.index(order), self.index[order] if index is None else index
        ]
        return chosen


def choose(
    candidates: Candidates, observed: float, spacing: float, n: int | None, inflation: float
) -> KernelChoice:
    """With no budget, n is the count at the knee, which in turn depends on the kernel."""
    bandwidths, bias, variance, long_run = candidates
    worths = long_run / variance
    for_record = np.unravel_index((bias + long_run / observed).argmin(), bias.shape)
    # From the fewest readings upward, because at a large n noise passes for detail.
    best = np.unravel_index(worths.argmax(), worths.shape)
    for _ in range(1 if n else 4):
        count = n or max(observed / max(worths[best] / (0.9 * inflation), spacing), 2.0)
        risk = bias + variance / count
        best = np.unravel_index(risk.argmin(), risk.shape)
    return KernelChoice(
        n=count,
        order=ORDERS[best[0]],
        index=dict(zip(ORDERS, risk.argmin(axis=1).tolist(), strict=True)),
        bandwidths=bandwidths,
        worth=float(worths[best]),
        variance=float(variance[best]),
        for_record=(ORDERS[for_record[0]], int(for_record[1])),
    )


def lattice_candidates(basis: Lattice, blocks: Blocks, atoms: Flags) -> Candidates:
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
        widths[a] = max(lattice.width(points, marginal[used]), basis.steps[a])
        closed_up = lattice.closed_up(points, widths[a])
        span = min(closed_up[-1] + 1.5 * widths[a], most_widths * widths[a])
        cells[a] = _in_step(span / side, basis.steps[a])
        # Far tails wrap around, and spread thinly over the grid.
        places.append(np.zeros(basis.shape[a]))
        places[a][used] = closed_up / cells[a] % (side - 1)
        combs.append(_comb(closed_up / cells[a], marginal[used], basis.steps[a] / cells[a], side))
    grid = lattice.onto_even(places, side).move(smooth.T.astype(np.float32, order="C"))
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


def new_probes(points: Floats, values: Floats) -> Probes:
    """A ladder of bandwidths at every order, in units measured on each axis of these readings."""
    widths = [lattice.width(np.sort(column), np.ones(len(column))) for column in values.T]
    ladder = _PROBE_BANDWIDTHS[:, None] * widths
    orders = np.repeat(ORDERS, len(ladder)).tolist()
    return Probes.new(points, orders, np.tile(ladder, (len(ORDERS), 1)))


def probe_index(order: int, index: int) -> int:
    return ORDERS.index(order + order % 2) * _PROBE_BANDWIDTHS.size + index


def probe_candidates(basis: Probes, blocks: Blocks) -> Candidates:
    """Summed over the points. The bias shows in the change from the next narrower kernel."""
    shape, observed = (len(ORDERS), _PROBE_BANDWIDTHS.size), blocks.seconds.sum()
    volumes = (basis.bandwidths / basis.bandwidths[0]).prod(axis=1).reshape(shape)
    terms, squares = basis.split(blocks.sums)
    terms = np.moveaxis(terms, 0, -1).reshape(*shape, -1, len(terms)) / volumes[..., None, None]
    mean, spread = mean_and_long_run(terms, blocks.seconds)
    variance = squares.sum(axis=0).reshape(shape) / observed / volumes**2 - (mean**2).sum(axis=-1)
    change, noise = mean_and_long_run(np.diff(terms, axis=1), blocks.seconds)
    excess = np.maximum((change**2 - noise / observed).sum(axis=-1), 0)
    bias = np.zeros(shape)
    bias[:, 1:] = (
        np.maximum.accumulate(excess, axis=1) / (1 - 0.5 ** (np.c_[list(ORDERS)] / 2)) ** 2
    )
    # A kernel too narrow to have caught many readings only seems to have no variance.
    starved = (mean**2).sum(axis=-1) * blocks.readings.sum() < 30 * variance + 1e-300
    bias[:, :-1][starved[:, :-1]] = np.inf
    bandwidths = basis.bandwidths.reshape(*shape, -1)
    return Candidates(bandwidths, bias, np.maximum(variance, 1e-300), spread.sum(axis=-1))


def mean_and_long_run(sums: np.ndarray, seconds: Floats) -> tuple[np.ndarray, Floats]:
    """From sums whose last index is the block: their mean rate, and seconds × its variance."""
    real = sums.real.dtype
    mean = sums.sum(axis=-1) / real.type(seconds.sum())
    weights = (seconds / seconds.sum()).astype(real)
    deviations = sums * (1 / seconds).astype(real) - mean[..., None]
    squares = np.einsum("...b,b->...", np.square(np.abs(deviations)), weights)
    return mean, squares.astype(np.float64) * seconds.sum() / max(seconds.size - 1, 1)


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
