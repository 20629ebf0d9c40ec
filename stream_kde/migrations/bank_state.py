"""Banks of sums that versions 1 and 2 saved, in today's layout.

Both kept closed blocks in numbered slots, version 1 as floats and version 2 as parts of each cell's
total. Version 1 also had unused lanes, and no pilot, batch means or search for cycles.
"""

from typing import Any

import numpy as np

from stream_kde import kernels
from stream_kde.arrays import Floats, Records
from stream_kde.measured.cycles import Correlator
from stream_kde.state import array_of
from stream_kde.sums.batch_means import BatchMeans
from stream_kde.sums.binning import AXIS
from stream_kde.sums.blocks import BLOCK, BLOCKS, PROGRESS, pack_table
from stream_kde.sums.lanes import LANE, Lanes

Saved = dict[str, Any]


def migrate_sums(sums: Saved, version: int) -> Saved:
    sums["bank"] = migrate_bank(sums["bank"], version, measured=True)
    if version == 1:
        sums["review"] = review = sums.pop("memo")
        review["due"], review["batches_due"] = review.pop("review_due"), 4 * review["batches"]
        # An infinite spacing suits no readings, so the next review starts the search for cycles.
        review["correlator"] = Correlator.new(len(array_of(review["increments"])), np.inf, 0.0)
    return sums


def migrate_bank(old: Saved, version: int, measured: bool = False) -> Saved:
    """One bank. `measured` marks a `StreamKDE`'s main bank, whose unused lanes are dropped."""
    basis, table = old["basis"], table_of(old, version)
    blocks = _converted(array_of(old["blocks"]), BLOCK)
    codes = np.zeros((BLOCKS, table.shape[1]), "u2" if "knots" in basis else "i4")
    pack_table(table[:-1], codes, blocks)
    if version == 1 and "knots" in basis:
        _add_extremes(basis, table.sum(axis=0))
    bank = {
        "basis": basis,
        "open_block": table[-1],
        "codes": codes,
        "closed_totals": table[:-1].sum(axis=0),
        "blocks": blocks,
        "progress": _converted(array_of(old["progress"]), PROGRESS),
        "lanes": _lanes(old, version, measured),
        "batch_means": BatchMeans.new(),
    }
    if pilot := old.get("pilot"):
        levels, terms = array_of(old["batch_means"]["levels"]), bank["lanes"].before.shape[1]
        bank["batch_means"] = BatchMeans.new(terms, levels)
        pitches = array_of(pilot["bandwidths"]) * kernels.pitch(pilot["order"])
        bank["pilot"] = np.array([pitches, array_of(pilot["centre"])])
    return bank


def table_of(old: Saved, version: int) -> Floats:
    """An old bank's sums by (block, cell), oldest first, and the open block last."""
    if version == 1:
        by_slot = array_of(old["closed_blocks"]).T
    else:
        parts = array_of(old["closed_parts"]).astype(np.float64)
        by_slot = parts / np.maximum(abs(parts).sum(axis=0), 1) * array_of(old["closed_totals"])
    slots = array_of(old["blocks"])["slot"][: array_of(old["progress"])["closed"][0]]
    return np.ascontiguousarray(np.vstack((by_slot[slots], array_of(old["open_block"]))))


def _add_extremes(lattice: Saved, totals: Floats) -> None:
    old, knots = array_of(lattice["axes"]), array_of(lattice["knots"])
    axes, cube = _converted(old, AXIS), totals.reshape([knots.shape[1]] * len(knots))
    axes["reach"] = (old["core_high"] - old["core_low"]) / 2
    axes["middle"] = old["core_low"] + axes["reach"]
    for a, used in enumerate(cube.nonzero()):
        axes["lowest"][a] = knots[a, used].min(initial=np.inf)
        axes["highest"][a] = knots[a, used].max(initial=-np.inf)
    lattice["axes"], lattice["hits"] = axes, array_of(lattice["hits"]).astype(np.uint8)


def _lanes(bank: Saved, version: int, measured: bool) -> Lanes:
    """The old lanes, with all their sums in the newer row. Version 1's inflation is not kept."""
    old = array_of(bank["lanes"])
    table, awake = _converted(old, LANE), (old["quota"] > 0) | (not measured)
    table["middle"], table["opened"] = old["first"], np.inf
    if version == 1:
        terms, sums = 0, array_of(bank["open_lanes"]) + array_of(bank["closed_lanes"])
    else:
        terms, columns = len(array_of(bank["lane_terms"])), array_of(bank["lane_columns"])
        sums = columns[:, ::2] + columns[:, 1::2]
        table["squares"], table["ticks"] = old["excess"], old["compared"]
        table["blocks"] = old["compared"] ** 2 / (old["compared_squares"] + 1e-300)
        for field in "squares", "ticks":
            table[field] /= old["cadence"]
    lanes = Lanes.new(int(awake.sum()), len(sums), terms)
    lanes.table, lanes.sums[:, 0] = table[awake], sums.T[awake]
    return lanes


def _converted(old: Records, kind: np.dtype) -> Records:
    """Records of today's kind, with the old values of the fields that both have, and else 0."""
    records = np.zeros(old.size, kind)
    for name in set(kind.names or ()).intersection(old.dtype.names or ()):
        records[name] = old[name]
    return records
