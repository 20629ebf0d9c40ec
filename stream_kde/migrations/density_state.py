"""Version 1 of the saved state kept nothing of each field by itself."""

from typing import Any

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.timeline import Held
from stream_kde.density.fields import Fields
from stream_kde.state import array_of

_DRAWS = 2048  # from each block
# A joint lattice had so few knots that binning alone could leave up to this share on one.
_MOST_BINNED = 0.1


def migrate_fields(sums: dict[str, Any], version: int) -> Any:
    return _fields_from(sums["bank"]) if version == 1 else sums["fields"]


def _fields_from(bank: dict[str, Any]) -> Fields:
    """From a bank as version 1 saved it. Joint sums are read back to each field as readings."""
    if "knots" not in bank["basis"]:
        return Fields.new(0, None)
    knots, (progress,) = array_of(bank["basis"]["knots"]), array_of(bank["progress"])
    blocks = array_of(bank["blocks"])[: progress["closed"] + 1]
    closed = array_of(bank["closed_blocks"]).T[blocks["slot"][:-1]]
    cube = np.vstack([closed, array_of(bank["open_block"])])
    cube = cube.reshape(len(blocks), *[knots.shape[1]] * len(knots))
    marginals = [
        np.moveaxis(cube, axis + 1, 1).reshape(len(blocks), len(line), -1).sum(axis=2)
        for axis, line in enumerate(knots)
    ]
    fields = Fields.new(len(knots), float(progress["window"]))
    for own in fields.banks:
        own.progress["clock"] = own.blocks["clock"] = blocks["clock"][0]
    stops = np.append(blocks["clock"][1:], progress["clock"])
    for index in np.flatnonzero(stops > blocks["clock"]).tolist() if fields.banks else ():
        clocks = np.linspace(blocks["clock"][index], stops[index], _DRAWS + 1)
        times = blocks["time"][index] + clocks[:-1] - clocks[0]
        columns = [_draws(line, sums, index) for line, sums in zip(knots, marginals, strict=True)]
        fields.absorb(Held(np.column_stack(columns), times, clocks, np.array([0, _DRAWS])))
    return fields


def _draws(knots: Floats, sums: Floats, block: int) -> Floats:
    """Even quantiles of one block, with each binned knot spread halfway to its neighbours."""
    used = sums.any(axis=0)
    knots, totals, masses = knots[used], sums.sum(axis=0)[used], sums[block, used]
    exact = (totals > _MOST_BINNED * totals.sum()) | (2 * knots.size <= used.size)
    gaps = np.diff(knots, prepend=knots[0], append=knots[-1])
    reach = np.where(exact, 0, np.minimum(gaps[:-1], gaps[1:]) / 2)
    edges = np.column_stack([knots - reach, knots + reach]).ravel()
    below = np.repeat(np.append(0, masses.cumsum()), 2)[1:-1]
    # Each block has an offset of its own, or the draws would recur as if they were exact values.
    shares = (np.arange(_DRAWS) + (block + 1) / (len(sums) + 1)) / _DRAWS
    return np.asarray(np.interp(shares * below[-1], below, edges))
