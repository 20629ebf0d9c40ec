"""What the clock hands on: batches of readings, each with the time for which it held."""

from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.jit import compiled

_MAGNITUDE = 2**63 - 1  # every bit of a float but its sign


class Held(msgspec.Struct, frozen=True, dict=True):
    """Reading i held from `clocks[i]` to `clocks[i + 1]`. Batch b starts at row `edges[b]`.

    `clocks` is the *observed clock*, which starts at 0 and stands still during outages.
    `outages` lists the rows that an outage followed, so that the next row does not continue them.

    `times` never go back. They are ahead of the device's own stamps by `offsets`: after its clock
    was set back, and for readings that are summed later than their stamps, as a backlog is.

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
        return _extremes(np.ascontiguousarray(self.values), self.edges)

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


@compiled
def _extremes(values: Floats, edges: Integers) -> Floats:
    """Compares the floats' bits as integers, since numba vectorises only an integer's maximum."""
    axes, numbers = values.shape[1], values.reshape(-1)
    extremes = np.empty((edges.size - 1, axes, 2))
    for batch in range(edges.size - 1):
        for axis in range(axes):
            low, high = _MAGNITUDE, -_MAGNITUDE
            start, stop = np.uint64(edges[batch]), np.uint64(edges[batch + 1])
            # A single axis has a loop of its own, because one with a stride is not vectorised.
            for row in range(start, stop if axes == 1 else start):
                key = _sortable(np.float64(numbers[row]).view(np.int64))
                low, high = min(low, key), max(high, key)
            for row in range(start, start if axes == 1 else stop):
                key = _sortable(np.float64(values[row, axis]).view(np.int64))
                low, high = min(low, key), max(high, key)
            extremes[batch, axis, 0] = np.int64(_sortable(low)).view(np.float64)
            extremes[batch, axis, 1] = np.int64(_sortable(high)).view(np.float64)
    return extremes


@compiled
def _sortable(bits: Any) -> Any:
    """Turns a float's bits into an integer that sorts as the float does, and back again."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)
