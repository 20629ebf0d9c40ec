"""What the clock hands on: batches of readings, each with the time for which it held."""

from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers


class Held(msgspec.Struct, frozen=True, dict=True):
    """Reading i held from `clocks[i]` to `clocks[i + 1]`. Batch b starts at row `edges[b]`.

    `clocks` is the *observed clock*, which starts at 0 and stands still during outages.
    `outages` lists the rows that an outage followed, so the next row is no neighbour in time.

    `times` never go back, and are ahead of the device's own stamps by `offsets`. For example, the
    offset is 3,600 after its clock was set back an hour. A late backlog has offsets too.

    The arrays may be views of a caller's, so never write to them or keep them.
    """

    values: Floats
    times: Floats
    clocks: Floats
    edges: Integers
    offsets: Floats | None = None
    outages: Integers = msgspec.field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def batches(self) -> int:
        return self.edges.size - 1

    @property
    def stamps(self) -> Floats:
        return self.times if self.offsets is None else self.times - self.offsets

    @cached_property
    def extremes(self) -> Floats:
        """The lowest and the highest value, of shape (batches, axes, 2)."""
        starts = self.edges[:-1]
        both = np.minimum.reduceat(self.values, starts), np.maximum.reduceat(self.values, starts)
        return np.stack(both, axis=2)

    def with_values(self, values: Floats) -> Self:
        """Other values, such as one axis of these, that held for the same times."""
        return type(self)(values, self.times, self.clocks, self.edges, self.offsets, self.outages)

    def part(self, first: int, last: int) -> Self:
        """The batches from `first` up to `last`."""
        start, stop, outages = self.edges[first], self.edges[last], self.outages
        part = type(self)(
            self.values[start:stop],
            self.times[start:stop],
            self.clocks[start : stop + 1],
            self.edges[first : last + 1] - start,
            None if self.offsets is None else self.offsets[start:stop],
            outages[(start <= outages) & (outages < stop)] - start if outages.size else outages,
        )
        if "extremes" in vars(self):
            vars(part)["extremes"] = self.extremes[first:last]
        return part

    def with_rests(self, rests: Floats) -> Self:
        """Put in rows for earlier silences that were left out, and have since proved to be rests.

        Each row of `rests` has the index at which to insert it, its clock, stamp and values. They
        form batches of their own, so that no batch grows. They are also listed in `outages`, with
        the row before them, since their neighbours here were not their neighbours in time.
        """
        rows = rests[:, 0].astype(np.int64)
        offsets = np.zeros(self.times.size) if self.offsets is None else self.offsets
        times, added = self.times[rows - 1], rows + np.arange(rows.size)
        edges = [self.edges + rows.searchsorted(self.edges + side) for side in (0, 1)]
        outages = self.outages + rows.searchsorted(self.outages, "right")
        return type(self)(
            np.insert(self.values, rows, rests[:, 3:], axis=0),
            np.insert(self.times, rows, times),
            np.insert(self.clocks, rows, rests[:, 1]),
            np.union1d(*edges),
            np.insert(offsets, rows, offsets[rows - 1] + times - rests[:, 2]),
            np.union1d(outages, np.append(added - 1, added)),
        )
