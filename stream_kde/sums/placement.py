"""The form in which a basis hands readings to the sums."""

import msgspec
import numpy as np

from stream_kde.arrays import Singles
from stream_kde.jit import compiled

# A short tuple lets the compiler unroll the loop over it.
Offsets = tuple[np.uint32, ...] | np.ndarray
_UNROLLED = 8


class Placement(msgspec.Struct, frozen=True):
    """Item i adds shares[i, k] to the sum at cells[i] + offsets[k], among `size` sums."""

    cells: np.ndarray
    shares: np.ndarray
    offsets: np.ndarray
    size: int

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, Offsets]:
        offsets = tuple(self.offsets) if self.offsets.size <= _UNROLLED else self.offsets
        return self.cells, self.shares, offsets

    def move(self, sums: np.ndarray) -> np.ndarray:
        """Carry sums with a row for each item over to the cells."""
        moved = np.zeros((self.size, sums.size // len(sums)), np.float32)
        flat = sums.reshape(len(sums), -1).astype(np.float32, copy=False)
        carry(flat, self.cells, self.shares, self.offsets, moved)
        return moved.reshape(self.size, *sums.shape[1:]).astype(sums.dtype, copy=False)


@compiled
def carry(
    sums: Singles, cells: np.ndarray, shares: Singles, offsets: np.ndarray, moved: Singles
) -> None:
    columns = np.uint64(sums.shape[1])
    source, target = sums.reshape(-1), moved.reshape(-1)
    for i in range(np.uint64(cells.size)):
        occupied = False
        for column in range(columns):
            occupied |= source[i * columns + column] != 0
        for k in range(np.uint64(offsets.size * occupied)):
            share, row = shares[i, k], (cells[i] + offsets[k]) * columns
            if share != 0:
                for column in range(columns):
                    target[row + column] += share * source[i * columns + column]


class Gauge(msgspec.Struct, frozen=True):
    """A coarse kernel under which lanes are compared with the full-rate sums.

    `placement` takes cells to its terms, and `variance` is their summed variance for one reading.
    """

    placement: Placement
    variance: float

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, float]:
        terms = self.placement
        return terms.cells, terms.shares, terms.offsets, terms.size, self.variance
