"""The bank of kernel sums that both calibrations read.

Every reading is added, weighted by the time that it held, to the open *block*: a stretch of time
with sums of its own. The spread between blocks shows how uncertain any answer is. Beside them run
the *lanes*, which each take one reading per cadence, as a slower sensor would.

Sums are kept on a *basis*: a lattice of knots, or the points that the user gave in `at`.
"""

import math
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats, Records
from stream_kde.clock.held import Held
from stream_kde.sums import accumulation
from stream_kde.sums.batch_means import BatchMeans
from stream_kde.sums.blocks import BLOCK, BLOCKS, PROGRESS
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lanes import LANE
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.parts import Closed, pack, unpack
from stream_kde.sums.pilot import Pilot
from stream_kde.sums.placement import Placement, project
from stream_kde.sums.probes import Probes

Basis = Lattice | Probes

# A lane starts this share of a cadence late. It is irrational, so that no tick falls exactly on a
# reading's time, where rounding would decide which reading it takes.
_OFF_BEAT = math.sqrt(0.2)


class Blocks(NamedTuple):
    """Full-rate sums by (block, cell), oldest first, with each block's seconds and readings."""

    sums: Floats
    seconds: Floats
    readings: Floats

    @property
    def spacing(self) -> float:
        """The mean time between readings."""
        return float(self.seconds.sum() / max(self.readings.sum(), 1))

    @property
    def spacings(self) -> Floats:
        return self.seconds / np.maximum(self.readings, 1)

    def mean_of_first(self, seconds: float) -> Floats:
        """The sums per second of the record's start. A block that is cut counts in proportion."""
        weights = ((seconds - self.seconds.cumsum()) / self.seconds + 1).clip(0, 1)
        weights[0] += 1e-9  # which rounding can leave at 0 for a very short time
        return np.asarray(weights @ self.sums / (weights @ self.seconds))

    def only(self, which: slice | Flags) -> "Blocks":
        return Blocks(self.sums[which], self.seconds[which], self.readings[which])


class Bank(msgspec.Struct, dict=True):
    basis: Basis
    open_block: np.ndarray
    closed_parts: np.ndarray  # with the totals, the closed blocks as `parts` packs them
    closed_totals: np.ndarray
    blocks: np.ndarray
    progress: np.ndarray
    lanes: np.ndarray
    lane_columns: np.ndarray  # by (cell, column), with two columns for each lane
    lane_terms: np.ndarray  # under a window, each lane's pilot terms when the open block began
    batch_means: BatchMeans
    pilot: Pilot | None  # without one, lanes are not compared and no batch means are taken

    @classmethod
    def new(cls, basis: Basis, window: float | None = None, pilot: Pilot | None = None) -> Self:
        """An empty bank with no lanes."""
        terms = basis.terms(pilot).size if pilot else 0
        return cls(
            basis=basis,
            open_block=np.zeros(basis.size),
            # Sums at given points are few, and may be negative.
            closed_parts=np.zeros(
                (BLOCKS, basis.size), "u2" if isinstance(basis, Lattice) else "i4"
            ),
            closed_totals=np.zeros(basis.size),
            blocks=np.zeros(BLOCKS + 1, BLOCK),
            progress=np.array([(0, 0, 0, window or math.inf, math.inf)], PROGRESS),
            lanes=np.zeros(0, LANE),
            lane_columns=np.zeros((basis.size, 0), np.float32),
            lane_terms=np.zeros((terms, 0), np.float32),
            batch_means=BatchMeans.new(terms),
            pilot=pilot,
        )

    @cached_property
    def terms(self) -> Placement:
        """From the cells to the pilot's terms."""
        return self.basis.terms(self.pilot) if self.pilot else self.basis.no_terms

    @property
    def lattice(self) -> Lattice:
        """The basis, for answers that exist only on knots."""
        if not isinstance(self.basis, Lattice):
            raise ValueError("this estimate exists only at the points given in `at`")
        return self.basis

    @property
    def clock(self) -> float:
        """Seconds observed, forgotten ones included."""
        return float(self.progress["clock"][0])

    @property
    def start(self) -> float:
        """The observed clock at the oldest reading that is remembered."""
        return float(self.blocks["clock"][0])

    @property
    def closed(self) -> int:
        return int(self.progress["closed"][0])

    @property
    def counts(self) -> Floats:
        """How many readings each lane's sums hold."""
        counts: Floats = self.lanes["next"] - self.lanes["first"]
        return counts

    def lane_sums(self, lane: int) -> Floats:
        total: Floats = self.lane_columns[:, 2 * lane : 2 * lane + 2].sum(axis=1, dtype=np.float64)
        return total

    def totals(self) -> Floats:
        """A lattice's full-rate sums of all that is remembered, in seconds."""
        totals: Floats = self.open_block + self.closed_totals
        return totals

    def table(self) -> Floats:
        """The sums by (block, cell): the closed blocks, oldest first, and then the open one."""
        table = np.empty((self.closed + 1, self.open_block.size))
        unpack(self._closed, self.blocks["slot"][: len(table) - 1].copy(), table)
        table[-1] = self.open_block
        return table

    def set_table(self, table: np.ndarray) -> None:
        self.open_block = table[-1].astype(np.float64)
        self.closed_parts.fill(0)
        pack(np.ascontiguousarray(table.T, np.float32), len(table) - 1, self._closed)
        self.blocks["slot"] = np.arange(BLOCKS + 1)

    def by_block(self) -> Blocks:
        """The closed blocks, and then the open one unless it is empty."""
        table = self.table()
        blocks: Records = self.blocks[: len(table)]
        seconds = np.concatenate((blocks["clock"][1:], self.progress["clock"])) - blocks["clock"]
        return Blocks(table, seconds, blocks["readings"]).only(
            slice(None if seconds[-1] > 0 else -1)
        )

    def between_blocks(self, blocks: Blocks) -> float:
        """The long-run variance of the pilot's terms, as these blocks give it."""
        return float(mean_and_long_run(self.terms.move_rows(blocks.sums), blocks.seconds)[1].sum())

    def set_lanes(
        self, cadences: list[float], phase: float = _OFF_BEAT, quota: float = math.inf
    ) -> None:
        """Run lanes at just these cadences.

        A new one first ticks `phase` of its cadence from now, and stops after `quota` ticks.
        """
        old = {cadence: lane for lane, cadence in enumerate(self.lanes["cadence"].tolist())}
        sources = [old.get(cadence, len(old)) for cadence in cadences]
        if cadences == list(old):
            return
        fresh = np.zeros(1, LANE)
        fresh["quota"], fresh["opened"] = quota, math.inf
        self.lanes = lanes = np.append(self.lanes, fresh)[sources]
        new = lanes["cadence"] == 0
        lanes["cadence"] = cadences
        lanes["origin"][new] = self.clock + phase * lanes["cadence"][new]
        # Under a window, a lane's two columns take turns for half of it each.
        lanes["turn"] = np.maximum(np.floor(self.progress["window"] / 2 / lanes["cadence"]), 1)
        self.lane_terms = _taken(self.lane_terms, sources, 1)
        self.lane_columns = _taken(self.lane_columns, sources, 2)

    def backdate_lane(self, lane: int, first_tick: float, readings: Floats) -> None:
        """Make an empty lane one that has taken these readings, from that moment on."""
        self.lanes["origin"][lane], self.lanes["next"][lane] = first_tick, len(readings)
        self.lane_columns[:, 2 * lane + 1] = self.basis.sums_of(readings)

    def set_window(self, window: float) -> None:
        """The lanes start again, since their columns took turns by the old window."""
        self.progress["window"], cadences = window, self.lanes["cadence"].tolist()
        self.set_lanes([])
        self.set_lanes(cadences)

    def set_pilot(self, pilot: Pilot, blocks: Blocks) -> None:
        """Change the pilot. Variances that were measured so far are rescaled to the new one."""
        old, before = self.terms, self.between_blocks(blocks)
        self.pilot, self.terms = pilot, self.basis.terms(pilot)
        self.batch_means.levels["squares"] *= before and self.between_blocks(blocks) / before
        self.batch_means.interrupt()
        means = blocks.sums.sum(axis=0) / blocks.seconds.sum()
        now, then = (self.basis.term_variance(means, each) for each in (self.terms, old))
        self.lanes["excess"] *= now / then
        self.lanes["opened"] = math.inf

    def absorb(self, held: Held) -> None:
        """Add batches of readings, and choose new knots for any batch that does not fit."""
        refitted = False
        while held.batches:
            placement, batches = self.basis.place(held, self.progress["window"][0], refitted)
            if batches:
                accumulation.accumulate(
                    placement.arrays,
                    held.times,
                    held.clocks,
                    held.edges[: batches + 1],
                    (self.open_block, self._closed, self.lane_columns, self.lane_terms),
                    self.blocks,
                    self.lanes,
                    self.progress,
                    self.terms.arrays,
                    self.batch_means.arrays,
                )
            if batches == held.batches:
                return
            held = held.part(batches, held.batches)
            if refitted := isinstance(self.basis, Lattice):
                self.move_to(self.lattice.refitted(self.totals(), held.part(0, 1)))

    def move_to(self, lattice: Lattice) -> None:
        """Carry every sum over to other knots."""
        old, (block, lanes) = self.lattice, self._running_terms()
        self.basis = lattice
        vars(self).pop("terms", None)
        if self.clock:
            carrying = lattice.carrying(old)
            self.set_table(carrying.move_rows(self.table()))
            if self.lanes.size:
                self.lane_columns = carrying.move(self.lane_columns)
            # Batch means and lanes measure how much the terms grow. A move changes them slightly
            # too, so their starting values change by as much.
            moved_block, moved_lanes = self._running_terms()
            self.batch_means.before += moved_block - block
            self.lane_terms += moved_lanes - lanes

    def _running_terms(self) -> tuple[Floats | float, np.ndarray | float]:
        """The pilot's terms of the open block, and under a window those of the lanes."""
        if not (self.pilot and self.clock):
            return 0.0, 0.0
        block = project(self.open_block, self.terms.arrays, self.terms.size)
        if self.progress["window"][0] == math.inf:
            return block, 0.0
        lanes = self.terms.move(self.lane_columns)
        return block, lanes[:, ::2] + lanes[:, 1::2]

    @property
    def _closed(self) -> Closed:
        return self.closed_parts, self.closed_totals


def _taken(table: np.ndarray, lanes: list[int], width: int) -> np.ndarray:
    """These lanes' columns of a table. An index past the last lane gives zeros."""
    columns = np.array([width * lane + k for lane in lanes for k in range(width)], np.intp)
    if not table.size:
        return np.zeros((len(table), columns.size), table.dtype)
    taken = table.take(columns, axis=1, mode="clip")
    taken[:, columns >= table.shape[1]] = 0
    return taken
