"""Version 1 of a bank had lanes at rest, one span of sums a lane, and no batch means."""

from typing import Any

import msgspec
import numpy as np

from stream_kde.measured.cycles import Correlator
from stream_kde.state import array_of
from stream_kde.sums.bank import Bank
from stream_kde.sums.basis import Pilot
from stream_kde.sums.binning import AXIS
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import quantiles, width
from stream_kde.sums.probes import Probes


def migrate_sums(sums: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        sums["bank"] = bank = _bank_from(sums["bank"], measured=True)
        sums["review"] = review = sums.pop("memo")
        review["due"], review["batches_due"] = review.pop("review_due"), 4 * review["batches"]
        dimensions, spacing = len(array_of(review["increments"])), bank.by_block().spacing
        review["correlator"] = Correlator.new(dimensions, spacing, bank.clock)
    return sums


def migrate_paper_lanes(lanes: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        lanes["bank"] = _bank_from(lanes["bank"], measured=False)
    return lanes


def _bank_from(saved: dict[str, Any], measured: bool) -> Bank:
    basis = msgspec.convert(
        saved["basis"], Lattice | Probes, dec_hook=lambda _, packed: array_of(packed)
    )
    if isinstance(basis, Lattice):
        old, basis.axes = basis.axes, np.zeros(basis.axes.size, AXIS)
        basis.axes[["knots", "chosen", "credit"]] = old[["knots", "chosen", "credit"]]
        basis.axes["reach"] = (old["core_high"] - old["core_low"]) / 2
        basis.axes["middle"] = old["core_low"] + basis.axes["reach"]
        basis.hits = basis.hits.astype(np.uint8)
    progress, lanes = array_of(saved["progress"]), array_of(saved["lanes"])
    bank = Bank.new(basis, float(progress["window"][0]))
    bank.blocks, closed = array_of(saved["blocks"]), array_of(saved["closed_blocks"]).T
    slots = bank.blocks["slot"][: progress["closed"][0]]
    bank.set_table(np.vstack((closed[slots], array_of(saved["open_block"]))))
    for name in ("closed", "clock", "due"):
        bank.progress[name] = progress[name]
    blocks, variance = bank.by_block(), 1.0
    totals = blocks.sums.sum(axis=0)
    for a, masses in enumerate(basis.marginals(totals)):
        used = bank.lattice.axis(a)[masses > 0]
        bank.lattice.axes["lowest"][a] = used.min(initial=np.inf)
        bank.lattice.axes["highest"][a] = used.max(initial=-np.inf)
    if measured:
        bank.set_pilot(_pilot(basis, totals), blocks)
        variance = basis.term_variance(totals / blocks.seconds.sum(), bank.terms)

    awake = (lanes["quota"] > 0) | (not measured)
    lanes, sums = lanes[awake], array_of(saved["open_lanes"]) + array_of(saved["closed_lanes"])
    bank.set_lanes(lanes["cadence"].tolist())
    new, counts = bank.lanes, lanes["next"] - lanes["first"]
    new["origin"] = lanes["origin"] + lanes["first"] * lanes["cadence"]
    new["quota"], new["next"], new["compared"] = lanes["quota"], counts, lanes["compared"]
    new["excess"] = variance * lanes["excess"]
    bank.lane_columns[:, ::2] = sums[:, awake]
    bank.set_window(float(progress["window"][0]))
    return bank


def _pilot(basis: Lattice | Probes, totals: np.ndarray) -> Pilot:
    """Any will do until the next review."""
    if isinstance(basis, Probes):
        return Pilot(int(basis.orders[2]), basis.bandwidths[2], basis.points[0])
    axes = [(basis.axis(a), masses) for a, masses in enumerate(basis.marginals(totals))]
    centre = np.concatenate([quantiles(*axis, [0.5]) for axis in axes])
    return Pilot(2, np.array([width(*axis) / 4 for axis in axes]), centre)


def migrate_bank(saved: dict[str, Any], version: int) -> Any:
    return _bank_from(saved, measured=False) if version == 1 else saved
