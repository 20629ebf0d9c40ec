"""What is kept of each field. Version 1 had only joint sums, and version 2 had no moments."""

from typing import Any

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.migrations.bank_state import migrate_bank
from stream_kde.state import array_of, pack_array

Saved = dict[str, Any]

_KNOTS, _ENOUGH_HITS = 640, 16  # of a bank with one axis
_PARTS = (np.arange(7) - 3) / 7  # into which a joint knot is split, as shares of its span
# A joint lattice had so few knots that binning alone could leave up to this share on one.
_MOST_BINNED = 0.1


def migrate_fields(sums: Saved, version: int) -> Saved:
    """Moments are taken from the knots, which keeps a mean and widens a spread very slightly."""
    joint = sums["bank"]
    count = len(array_of(joint["basis"]["knots"])) if "knots" in joint["basis"] else 0
    if version == 2:
        banks, ridge = sums["fields"]["banks"], sums["fields"]["ridge"]
    else:
        banks = [_field_of(joint, axis) for axis in range(count if count > 1 else 0)]
        ridge = {"shear": np.eye(count), "due": 0.0 if count > 1 else np.inf}
    moments = [_moments(bank, version) for bank in banks or [joint] * count]
    if ridge.get("bank"):
        ridge["bank"] = migrate_bank(ridge["bank"], version)
    banks = [migrate_bank(bank, version) for bank in banks]
    return {"banks": banks, "moments": moments, "ridge": ridge}


def _table(bank: Saved, version: int) -> Floats:
    """Seconds by (block, cell), oldest first, and the open block last."""
    if version == 1:
        by_slot = array_of(bank["closed_blocks"]).T
    else:
        parts = array_of(bank["closed_parts"])
        by_slot = parts / np.maximum(parts.sum(axis=0), 1) * array_of(bank["closed_totals"])
    slots = array_of(bank["blocks"])["slot"][: array_of(bank["progress"])["closed"][0]]
    return np.vstack((by_slot[slots], array_of(bank["open_block"])))


def _moments(bank: Saved, version: int) -> Saved:
    """Of a bank with one axis, from the start of each block to the end of the last."""
    onward = _table(bank, version)[::-1].cumsum(axis=0)[::-1]
    used = onward[0] > 0
    knots, seconds = array_of(bank["basis"]["knots"])[0, used], onward.sum(axis=1)
    shares = onward[:, used] / np.maximum(seconds[:, None], 1e-300)
    means = shares @ knots
    variances = np.vecdot(shares, (knots - means[:, None]) ** 2)
    return {
        "starts": array_of(bank["blocks"])["clock"][: len(onward)].copy(),
        "table": np.column_stack((seconds, means, variances)),
    }


def _field_of(joint: Saved, axis: int) -> Saved:
    """A version 1 bank of one field. Each binned knot is split, so that the cdf has no stairs."""
    basis, table = joint["basis"], _table(joint, 1)
    lattice = array_of(basis["knots"])
    cube = table.reshape(len(table), *[lattice.shape[1]] * len(lattice))
    sums = np.moveaxis(cube, axis + 1, 1).reshape(len(table), lattice.shape[1], -1).sum(axis=2)
    used = sums.any(axis=0)
    coarse, sums = lattice[axis, used], sums[:, used]
    exact = (sums.sum(axis=0) > _MOST_BINNED * sums.sum()) | (2 * coarse.size <= used.size)
    gaps = np.diff(coarse, prepend=coarse[0], append=coarse[-1])
    spans = np.where(exact, 0, np.minimum(gaps[:-1], gaps[1:]))
    fine, places = np.unique(coarse[:, None] + np.outer(spans, _PARTS), return_inverse=True)
    split = np.zeros((len(table), _KNOTS))
    np.add.at(split.T, places.reshape(coarse.size, -1), sums.T[:, None] / _PARTS.size)

    # The last knot only closes the range, and the unused ones are infinite.
    knots, axes = np.full((1, _KNOTS), np.inf), array_of(basis["axes"])[axis : axis + 1]
    knots[0, : fine.size + 1], axes["knots"] = (
        (*fine, np.nextafter(fine[-1], np.inf)),
        fine.size + 1,
    )
    blocks, closed = array_of(joint["blocks"]), np.zeros((_KNOTS, 32), np.float32)
    closed[:, blocks["slot"][: len(table) - 1]] = split[:-1].T
    own_basis = {
        "knots": knots,
        "axes": axes,
        "voids": np.full(knots.shape, exact.all()),
        "hits": np.isin(knots, coarse[exact]) * np.uint32(_ENOUGH_HITS),
        "blur": np.zeros(knots.shape, np.float32),
        "steps": array_of(basis["steps"])[axis : axis + 1] * exact.all(),
    }
    no_lanes = np.zeros((_KNOTS, 0), np.float32)
    own = {
        "open_block": split[-1],
        "closed_blocks": closed,
        "lanes": array_of(joint["lanes"])[:0],
        "open_lanes": no_lanes,
        "closed_lanes": no_lanes,
    }
    return joint | _saved(own) | {"basis": basis | _saved(own_basis)}


def _saved(arrays: Saved) -> Saved:
    return {name: pack_array(array) for name, array in arrays.items()}
