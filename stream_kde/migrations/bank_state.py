"""Banks of sums that version 1 saved, in the layout of version 2, which still stands.

Version 1 kept closed blocks as floats, had lanes at rest, and had no pilot, batch means or search
for cycles. The record types here are written out, so that they stay those of version 2.
"""

from typing import Any

import numpy as np

from stream_kde.arrays import Floats, Records
from stream_kde.state import array_of

Saved = dict[str, Any]

_AXIS = "knots middle reach stray chosen lowest highest credit"
_PROGRESS = "closed clock due window lag"
_LANE = "cadence origin quota first opened next turn excess compared compared_squares"
_CYCLE_LEVEL = "step due taken weight usual"
_WHOLE_NUMBERS = "knots", "closed", "taken", "level"
_PILOT_TERMS = {1: 33, 2: 13**2, 3: 9**3}  # on a lattice, by its number of axes


def migrate_sums(sums: Saved, version: int) -> Saved:
    if version == 1:
        sums["bank"] = migrate_bank(sums["bank"], version, measured=True)
        sums["review"] = review = sums.pop("memo")
        review["due"], review["batches_due"] = review.pop("review_due"), 4 * review["batches"]
        # With no lag short enough for the readings, the next review starts the search afresh.
        axes = len(array_of(review["increments"]))
        review["correlator"] = {
            "levels": _records(_CYCLE_LEVEL, 1, step=np.inf, due=np.inf),
            "noted": np.zeros((1, axes, 32), np.float32),
            "newest": np.zeros((1, axes)),
            "differences": np.zeros((1, 32), np.float32),
        }
    return sums


def migrate_paper_lanes(lanes: Saved, version: int) -> Saved:
    return lanes | {"bank": migrate_bank(lanes["bank"], version)}


def migrate_bank(old: Saved, version: int, measured: bool = False) -> Saved:
    """Only the main bank of the `measured` calibration has a pilot."""
    if version > 1:
        return old
    basis, progress, blocks = old["basis"], array_of(old["progress"]), array_of(old["blocks"])
    slots, open_block = blocks["slot"][: progress["closed"][0]], array_of(old["open_block"])
    closed = np.zeros((32, open_block.size))
    closed[: slots.size], blocks["slot"] = array_of(old["closed_blocks"]).T[slots], range(33)
    if on_knots := "knots" in basis:
        pilot = _mend_lattice(basis, closed.sum(axis=0) + open_block)
        terms = _PILOT_TERMS[pilot["centre"].size] * measured
    else:
        # The measured calibration's pilot was the third of its kernels.
        points, bandwidths = array_of(basis["points"]), array_of(basis["bandwidths"])
        pilot = {"order": 2, "bandwidths": bandwidths[2 * measured], "centre": points[0]}
        terms = len(points) * measured
    # Each block's part of a cell is a whole number, and only a part that is nothing is 0.
    parts = closed / np.abs(closed).max(axis=0).clip(1e-290) * (2**15 - 1 if on_knots else 2**25)
    parts = np.sign(parts) * np.abs(parts).round().clip(1)
    lanes, columns = _lanes(old, progress["window"][0], measured)
    levels = np.zeros(56 * measured, [("newest", "f8"), ("squares", "f4"), ("count", "f4")])
    levels["newest"] = -np.inf
    kept = {name: progress[name] for name in ("closed", "clock", "due", "window")}
    return {
        "basis": basis,
        "open_block": open_block,
        "closed_parts": parts.astype("u2" if on_knots else "i4"),
        "closed_totals": np.abs(closed).sum(axis=0),
        "blocks": blocks,
        "progress": _records(_PROGRESS, 1, lag=np.inf, **kept),
        "lanes": lanes,
        "lane_columns": columns,
        "lane_terms": np.zeros((terms, lanes.size), np.float32),
        "batch_means": {
            "levels": levels,
            "newest": np.zeros((8, terms), np.float32),
            "piece": _records("level due", 1, level=-1),
            "before": np.zeros(terms),
        },
        "pilot": pilot if measured else None,
    }


def _mend_lattice(lattice: Saved, totals: Floats) -> Saved:
    """Give each axis its extremes. Returns a pilot, which need only do until the next review."""
    old, knots = array_of(lattice["axes"]), array_of(lattice["knots"])
    reach = (old["core_high"] - old["core_low"]) / 2
    kept = {name: old[name] for name in ("knots", "chosen", "credit")}
    axes = _records(_AXIS, old.size, reach=reach, middle=old["core_low"] + reach, **kept)
    cube, quartiles = totals.reshape([knots.shape[1]] * len(knots)), np.empty((3, len(knots)))
    for a, line in enumerate(knots):
        masses = np.moveaxis(cube, a, 0).reshape(line.size, -1).sum(axis=1)
        axes["lowest"][a] = line[masses > 0].min(initial=np.inf)
        axes["highest"][a] = line[masses > 0].max(initial=-np.inf)
        quartiles[:, a] = line[masses.cumsum().searchsorted(np.arange(1, 4) / 4 * masses.sum())]
    lattice["axes"], lattice["hits"] = axes, array_of(lattice["hits"]).astype(np.uint8)
    spreads = quartiles[2] - quartiles[0]
    return {"order": 2, "bandwidths": np.where(spreads, spreads / 1.5, 1.0), "centre": quartiles[1]}


def _lanes(bank: Saved, window: float, measured: bool) -> tuple[Records, np.ndarray]:
    """The lanes that were awake, and their columns. What they had measured is measured anew."""
    old = array_of(bank["lanes"])
    awake = (old["quota"] > 0) | (not measured)
    old, sums = (
        old[awake],
        (array_of(bank["open_lanes"]) + array_of(bank["closed_lanes"]))[:, awake],
    )
    # Under a window the two columns hold half of one each, and here they share the sums.
    counts, turn = old["next"] - old["first"], np.floor(window / 2 / old["cadence"]).clip(1)
    kept = np.minimum(counts, 2 * turn)
    older = np.minimum(kept, turn) * (window < np.inf)
    columns = sums[..., None] * (np.column_stack((older, kept - older)) / counts.clip(1)[:, None])
    origin = old["origin"] + (old["next"] - kept) * old["cadence"]
    lanes = _records(_LANE, old.size, origin=origin, next=kept, turn=turn, opened=np.inf)
    lanes["cadence"], lanes["quota"] = old["cadence"], old["quota"]
    return lanes, columns.reshape(len(sums), 2 * old.size).astype(np.float32)


def _records(names: str, size: int, **values: Any) -> Records:
    """Zeros but for these values, with a field for each of the names."""
    fields = [(name, "i8" if name in _WHOLE_NUMBERS else "f8") for name in names.split()]
    records = np.zeros(size, fields)
    for name, value in values.items():
        records[name] = value
    return records
