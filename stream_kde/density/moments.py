"""The exact mean and variance of one field, each reading weighted by the time that it held.

Knots cannot give the variance: a spike that is shared between two distant knots adds to it.
A window forgets whole blocks, so the moments are kept from the start of each block up to now.
Nothing is ever subtracted, and a wild reading leaves no trace once it has been forgotten.
"""

from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.jit import vectorised


class Moments(msgspec.Struct, frozen=True):
    starts: np.ndarray  # of the blocks, on the observed clock
    table: np.ndarray  # for each start, the seconds, mean and variance from then up to now

    @classmethod
    def new(cls) -> Self:
        return cls(np.zeros(1), np.zeros((1, 3)))

    def after(self, held: Held, starts: Floats) -> "Moments":
        """A copy with these readings added. `starts` are the blocks' starts, with them included."""
        rows = self.table.take(self.starts.searchsorted(starts, "right") - 1, axis=0)
        table = rows * (starts < held.clocks[0])[:, None]
        _add(np.ascontiguousarray(held.values[:, 0]), held.clocks, held.edges, starts, table)
        return Moments(starts, table)

    def behind(self, earlier: "Moments", delay: float) -> "Moments":
        """The moments of the record `earlier`, which lasted `delay` seconds, and then this one."""
        # Add this record to the earlier one as two readings at mean ± std, which match its moments.
        (seconds, mean, variance), table = self.table[0], earlier.table.copy()
        values = mean + np.sqrt(variance) * np.array([-1.0, 1.0])
        _add(
            values, np.linspace(delay, delay + seconds, 3), np.array([0, 2]), earlier.starts, table
        )
        return Moments(
            np.append(earlier.starts, self.starts + delay), np.vstack((table, self.table))
        )


@vectorised
def _add(values: Floats, clocks: Floats, edges: Integers, starts: Floats, table: Floats) -> None:
    """Add a batch at a time, so that rounding does not depend on how the readings were chunked."""
    for batch in range(edges.size - 1):
        first, stop, seconds, mean, variance = edges[batch], edges[batch + 1], 0.0, 0.0, 0.0
        for row in range(starts.size):
            if starts[row] >= clocks[stop]:
                break
            # A block that starts within the batch gets only the part from there on.
            if row == 0 or starts[row] > clocks[first]:
                while clocks[first + 1] <= starts[row]:
                    first += 1
                seconds, shift, square = clocks[stop] - max(starts[row], clocks[first]), 0.0, 0.0
                origin, scale = values[first], 1 / max(seconds, 1e-300)
                for i in range(np.uint64(first + 1), np.uint64(stop)):
                    offset = values[i] - origin
                    weighted = offset * ((clocks[i + np.uint64(1)] - clocks[i]) * scale)
                    shift, square = shift + weighted, square + weighted * offset
                mean, variance = origin + shift, max(square - shift * shift, 0.0)
            # The formula of Chan, Golub and LeVeque pools the moments of two stretches.
            table[row, 0] += seconds
            share, distance = seconds / max(table[row, 0], 1e-300), mean - table[row, 1]
            table[row, 1] += share * distance
            table[row, 2] = (1 - share) * (table[row, 2] + share * distance**2.0) + share * variance
