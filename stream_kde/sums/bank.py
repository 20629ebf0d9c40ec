"""The bank of kernel sums that both calibrations read.

Every reading is added, weighted by the time that it held, to the open *block*: a stretch of time
with sums of its own. The spread between blocks shows how uncertain any answer is. Beside them run
the *lanes*, which each take one reading per cadence, as a slower sensor would.

Sums are kept on a *basis*: a lattice of knots, or the points that the user gave in `at`. Comparing
lanes or short stretches of time on every cell would cost more than adding the readings. So they are
compared on a coarse density, the *pilot*. Its *terms* are the sums of a few dozen evenly spaced
kernels, about as wide as the chosen kernel, which stay in place when the knots move.
"""

import math
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_kde.arrays import Flags, Floats
from stream_kde.clock.held import Held
from stream_kde.sums.accumulation import accumulate
from stream_kde.sums.batch_means import BatchMeans
from stream_kde.sums.blocks import BLOCK, BLOCKS, PROGRESS, pack_table, unpack_table
from stream_kde.sums.dependence import mean_and_long_run
from stream_kde.sums.lanes import Lanes
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.placement import Placement
from stream_kde.sums.probes import Probes

Basis = Lattice | Probes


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

    def only(self, which: slice | Flags) -> "Blocks":
        return Blocks(self.sums[which], self.seconds[which], self.readings[which])


class Bank(msgspec.Struct, dict=True):
    basis: Basis
    open_block: np.ndarray
    codes: np.ndarray  # the closed blocks' sums by (block, cell), as `blocks` packs them
    closed_totals: np.ndarray
    blocks: np.ndarray
    progress: np.ndarray
    lanes: Lanes
    batch_means: BatchMeans
    pilot: np.ndarray | None = None  # by axis: how far apart its terms are, and then their middle

    @classmethod
    def new(cls, basis: Basis, window: float | None = None) -> Self:
        """An empty bank, with no lanes and no pilot."""
        return cls(
            basis=basis,
            open_block=np.zeros(basis.size),
            # Sums at given points are few, and may be negative.
            codes=np.zeros((BLOCKS, basis.size), "u2" if isinstance(basis, Lattice) else "i4"),
            closed_totals=np.zeros(basis.size),
            blocks=np.zeros(BLOCKS + 1, BLOCK),
            progress=np.array([(0, 0, 0, window or math.inf)], PROGRESS),
            lanes=Lanes.new(0, basis.size),
            batch_means=BatchMeans.new(),
        )

    @cached_property
    def terms(self) -> Placement | None:
        """The map that reduces sums by cell to the terms of the pilot, if there is a pilot."""
        return None if self.pilot is None else self.basis.terms(self.pilot)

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

    def totals(self) -> Floats:
        """The full-rate sums of all that is remembered."""
        exact = self.progress["window"][0] == math.inf
        return np.asarray(
            self.open_block + self.closed_totals if exact else self.table().sum(axis=0)
        )

    def table(self) -> Floats:
        """The sums by (block, cell): the closed blocks, oldest first, and then the open one."""
        table = np.empty((self.closed + 1, self.open_block.size))
        exact = self.progress["window"][0] == math.inf and isinstance(self.basis, Lattice)
        unpack_table(
            self.codes, self.blocks, self.closed_totals[: None if exact else 0], table[:-1]
        )
        table[-1] = self.open_block
        return table

    def set_table(self, table: Floats) -> None:
        self.open_block, self.closed_totals = table[-1].copy(), table[:-1].sum(axis=0)
        pack_table(table[:-1], self.codes, self.blocks)

    def by_block(self) -> Blocks:
        """The closed blocks, and then the open one unless it is empty."""
        table = self.table()
        starts, readings = self.blocks["clock"][: len(table)], self.blocks["readings"][: len(table)]
        seconds = np.concatenate((starts[1:], self.progress["clock"])) - starts
        return Blocks(table, seconds, readings).only(slice(None if seconds[-1] > 0 else -1))

    def pilot_variances(self, blocks: Blocks) -> tuple[float, float]:
        """The pilot's long-run variance S, and one reading's variance C₀, from these blocks."""
        if not self.terms:
            return 0.0, 1.0
        mean, long_run = mean_and_long_run(self.terms.move_rows(blocks.sums), blocks.seconds)
        squares = (
            self.basis.squared_terms(blocks.sums.sum(axis=0), self.terms) / blocks.seconds.sum()
        )
        return float(long_run.sum()), max(float(squares - mean @ mean), 1e-12)

    def set_pilot(self, pilot: Floats, blocks: Blocks, old: tuple[float, float]) -> None:
        """Replace the pilot. `old` is what `pilot_variances` gave for these blocks before.

        The variances that lanes and batch means have measured so far are rescaled to the new one.
        """
        self.pilot, lanes, levels = pilot, self.lanes, self.batch_means.levels
        self.terms = terms = self.basis.terms(pilot)
        if old[0]:
            new = self.pilot_variances(blocks)
            levels["squares"] *= new[0] / old[0]
            lanes.table["squares"] *= new[1] / old[1]
        self.batch_means = BatchMeans.new(terms.size, levels)
        lanes.table["opened"] = math.inf
        lanes.before = np.zeros((lanes.table.size, terms.size), np.float32)

    def set_window(self, window: float) -> None:
        self.set_table(self.table())  # which renews the exact totals
        self.progress["window"] = window

    def absorb(self, held: Held) -> None:
        """Add batches of readings, and choose new knots for any batch that does not fit."""
        refitted = False
        while True:
            placed, batches = self.basis.place(held, self.progress["window"][0], refitted)
            if batches:
                accumulate(
                    placed,
                    held.times,
                    held.clocks,
                    held.edges[: batches + 1],
                    (self.open_block, self.codes, self.closed_totals, self.blocks, self.progress),
                    astuple(self.lanes),
                    astuple(self.batch_means),
                    # An empty placement of the same type spares compiling this again for None.
                    self.terms or placed._replace(cells=placed.cells[:0], size=0),
                )
            if batches == held.batches:
                return
            held = held.part(batches, held.batches)
            if refitted := isinstance(self.basis, Lattice):
                table = self.table()
                self.move_to(self.lattice.refitted(table.sum(axis=0), held.part(0, 1)), table)

    def move_to(self, lattice: Lattice, table: Floats) -> None:
        """Carry this table of blocks, and the lanes, over to other knots."""
        old, lanes, before = self.lattice, self.lanes, self._growing_terms()
        self.basis = lattice
        vars(self).pop("terms", None)
        if self.clock:
            carrying = lattice.carrying(old)
            self.set_table(carrying.move_rows(table))
            rows = lanes.sums.reshape(-1, lattice.size)
            rows[:] = carrying.move_rows(rows)
        # Batch means and lanes measure how far the pilot's terms have grown from a baseline. Moving
        # the knots changes the terms slightly, which is not growth, so the baselines move as much.
        if self.terms:
            change = self._growing_terms() - before
            self.batch_means.before += change[0]
            lanes.before += change[1:]

    def _growing_terms(self) -> Floats:
        """The pilot's terms of the open block, and then those of each lane's newer row."""
        if not self.terms:
            return np.empty(0)
        return self.terms.move_rows(np.vstack((self.open_block, self.lanes.sums[:, 0])))
