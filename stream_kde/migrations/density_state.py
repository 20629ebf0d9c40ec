"""What is kept of each field. Version 1 had only joint sums, and version 2 had no moments."""

from copy import deepcopy

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.moments import Moments
from stream_kde.density.ridge import Ridge, rebinned
from stream_kde.migrations.bank_state import Saved, migrate_bank, table_of
from stream_kde.state import array_of
from stream_kde.sums.bank import Bank
from stream_kde.sums.binning import ENOUGH_HITS
from stream_kde.sums.lattice import KNOTS_PER_AXIS

_PARTS = (np.arange(7) - 3) / 7  # into which a joint knot is split, as shares of its span
# A joint lattice had so few knots that binning alone could leave up to this share on one.
_MOST_BINNED = 0.1


def migrate_fields(sums: Saved, version: int) -> Saved:
    joint = sums["bank"]
    count = len(array_of(joint["basis"]["knots"])) if "knots" in joint["basis"] else 0
    if version == 1:
        banks = [_field_of(joint, axis) for axis in range(count) if count > 1]
        moments = [_moments(joint, 1, axis) for axis in range(count)]
        return {"banks": banks, "moments": moments, "ridge": Ridge.new(count)}
    fields = sums["fields"]
    fields["moments"] = [_moments(bank, 2, 0) for bank in fields["banks"] or [joint] * count]
    fields["banks"] = [migrate_bank(bank, 2) for bank in fields["banks"]]
    if ridge := fields["ridge"].get("bank"):
        fields["ridge"]["bank"] = migrate_bank(ridge, 2)
    return dict(fields)


def _along(bank: Saved, version: int, axis: int) -> tuple[Floats, Floats]:
    """The knots of one axis that have any time, and their seconds by (block, knot)."""
    knots, table = array_of(bank["basis"]["knots"]), table_of(bank, version)
    side = knots.shape[1]
    sums = table.reshape(len(table), side**axis, side, -1).sum(axis=(1, 3))
    return knots[axis, sums.any(axis=0)], sums[:, sums.any(axis=0)]


def _moments(bank: Saved, version: int, axis: int) -> Moments:
    """Moments rebuilt from the binned sums: the mean is exact, and the spread a little wide."""
    knots, sums = _along(bank, version, axis)
    onward = sums[::-1].cumsum(axis=0)[::-1]
    seconds = onward.sum(axis=1)
    shares = onward / np.maximum(seconds[:, None], 1e-300)
    means = shares @ knots
    variances = np.vecdot(shares, (knots - means[:, None]) ** 2)
    starts = array_of(bank["blocks"])["clock"][: len(onward)].copy()
    return Moments(starts, np.column_stack((seconds, means, variances)))


def _field_of(joint: Saved, axis: int) -> Bank:
    """One field's own bank. Each binned knot is split, so that the cdf has no stairs."""
    knots, sums = _along(joint, 1, axis)
    # If most of the lattice's knots are unused, each reading has one to itself.
    few = 2 * knots.size <= array_of(joint["basis"]["knots"]).shape[1]
    exact = (sums.sum(axis=0) > _MOST_BINNED * sums.sum()) | few
    gaps = np.diff(knots, prepend=knots[0], append=knots[-1])
    points = knots[:, None] + np.outer(np.minimum(gaps[:-1], gaps[1:]) * ~exact, _PARTS)
    parts = sums.repeat(_PARTS.size, axis=1) / _PARTS.size
    lattice, table = rebinned(points.reshape(-1, 1), parts, KNOTS_PER_AXIS[1])
    lattice.hits[np.isin(lattice.knots, knots[exact])] = ENOUGH_HITS
    lattice.steps[0] = array_of(joint["basis"]["steps"])[axis] * few
    bank, migrated = Bank.new(lattice), migrate_bank(deepcopy(joint), 1)
    bank.blocks, bank.progress = migrated["blocks"], migrated["progress"]
    bank.set_table(table)
    return bank
