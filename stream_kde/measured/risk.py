"""The bias and variance of every candidate kernel: at given points here, or else on a lattice."""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.circle import Circle
from stream_kde.measured import lattice_risk
from stream_kde.measured.kernel_choice import ORDERS, Candidates
from stream_kde.sums.bank import Blocks
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import width
from stream_kde.sums.probes import Probes

_PROBE_BANDWIDTHS = 2.0 ** np.arange(-3, 1.1, 0.5)  # in widths of the first readings


def new_probes(points: Floats, values: Floats) -> Probes:
    """Sums at these points for every order, and for bandwidths that suit these first readings."""
    # If the readings are all alike, their distances to the points set the width.
    columns = [
        np.sort(seen if np.ptp(seen) else np.append(seen[0], given))
        for seen, given in zip(values.T, points.T, strict=True)
    ]
    ladder = np.outer(_PROBE_BANDWIDTHS, [width(each, np.ones(each.size)) for each in columns])
    orders = np.repeat(ORDERS, len(ladder)).tolist()
    return Probes.new(points, orders, np.tile(ladder, (len(ORDERS), 1)))


def candidates(
    basis: Lattice | Probes, blocks: Blocks, totals: Floats, circle: Circle | None
) -> Candidates:
    """Each kernel's risk. At given points, its bias is how it differs from the next narrower."""
    if isinstance(basis, Lattice):
        return lattice_risk.candidates(basis, blocks, totals, circle)
    shape, observed = (len(ORDERS), _PROBE_BANDWIDTHS.size), blocks.seconds.sum()
    volumes = (basis.bandwidths / basis.bandwidths[0]).prod(axis=1).reshape(shape)
    terms, squares = basis.split(blocks.sums)
    terms = terms.reshape(len(terms), *shape, -1) / volumes[..., None]
    mean, spread = mean_and_long_run(terms, blocks.seconds)
    variance = squares.sum(axis=0).reshape(shape) / observed / volumes**2 - (mean**2).sum(axis=-1)
    change, noise = mean_and_long_run(np.diff(terms, axis=2), blocks.seconds)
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
