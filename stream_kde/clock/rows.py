"""Readings, and the *marks* that travel among them as evidence about a silence.

For example, a last will becomes an OFFLINE mark, which ends the hold of the reading before it.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats

# Beyond this a square overflows, so the number counts as infinite.
HUGE = 1e150
# `order` sorts arrivals ROUND at a time, and keeps at most MOST rows waiting for late ones.
ROUND, MOST = 256, 1 << 16

# A mark is a row that has one of these numbers in place of a value.
MISSING = -1.0123e300  # the sensor had no value at this stamp
OFFLINE = -1.0234e300  # the same, from a last will: its stamp is at least the latest reading's
UNHEARD = -1.0345e300  # nobody was listening from here on, which matters if the silence is long
ALIVE = -1.0456e300  # the sensor would have reported a change, so this silence is a hold


class Rows(NamedTuple):
    """Values of shape (m, d), and their times."""

    values: Floats
    times: Floats

    @property
    def size(self) -> int:
        return self.times.size

    @property
    def readings(self) -> Flags:
        """Which rows are not marks."""
        return self.values[:, 0] >= -HUGE

    @property
    def keys(self) -> np.ndarray:
        """A number for each row, which is the same for rows with the same time and values."""
        mixed = sum(axis * np.pi**-number for number, axis in enumerate(self.values.T))
        return self.times + 1j * mixed

    def only(self, which: slice | np.ndarray) -> "Rows":
        return Rows(self.values[which], self.times[which])

    def copy(self) -> "Rows":
        return Rows(self.values.copy(), self.times.copy())

    def followed_by(self, *others: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, *others, strict=True)))

    def with_marks(self, before: np.ndarray, kind: float, times: Floats) -> "Rows":
        """With a mark put in before each of these rows."""
        values = np.insert(self.values, before, kind, axis=0)
        return Rows(values, np.insert(self.times, before, times))


def are_readings(values: Floats) -> Flags:
    """Which rows, of shape (m,) or (m, d), are neither marks nor hold a NaN."""
    return np.asarray((values >= -HUGE).reshape(len(values), -1).all(axis=1))
