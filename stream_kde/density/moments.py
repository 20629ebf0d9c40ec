"""The exact mean and standard deviation of one field, each reading weighted by its hold.

Knots cannot give them: a spike that is shared between two distant knots adds to the variance.
A window forgets whole blocks, so the moments are kept from the start of each block up to now.
Nothing is ever subtracted, and a wild reading leaves no trace once it has been forgotten.
"""

import math
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.density.circle import Circle, wrapped
from stream_kde.jit import compiled, vectorised


class Moments(msgspec.Struct, frozen=True):
    """For each stretch from one of `starts` to the present: seconds, mean and variance."""

    starts: np.ndarray  # on the observed clock
    table: np.ndarray  # by (start, coordinate, those three)

    @classmethod
    def new(cls, circle: Circle | None) -> Self:
        return cls(np.zeros(1), np.zeros((1, 2 if circle else 1, 3)))

    def after(self, held: Held, starts: Floats, circle: Circle | None) -> "Moments":
        """With these readings added. `starts` are those of the blocks that hold them by now."""
        old = starts < held.clocks[0]
        table = self._since(starts) * old[:, None, None]
        for axis, values in enumerate(_coordinates(held.values[:, 0], circle)):
            _add_batches(values, held.clocks, held.edges, starts, table, axis)
        return Moments(starts, table)

    def behind(self, earlier: "Moments", delay: float, starts: Floats) -> "Moments":
        """Joined to a stretch that came before this one, and was observed for `delay` seconds."""
        table = np.concatenate((earlier.table, self.table))
        for row in range(len(earlier.table)):
            for axis, (seconds, mean, variance) in enumerate(self.table[0].tolist()):
                _pool(table, row, axis, seconds, mean, variance)
        both = Moments(np.append(earlier.starts, self.starts + delay), table)
        return Moments(starts, both._since(starts))

    def _since(self, starts: Floats) -> Floats:
        return self.table.take(self.starts.searchsorted(starts, "right") - 1, axis=0)


def moments_of(values: Floats, masses: Floats, circle: Circle | None) -> Floats:
    """A row of `Moments.table` for values whose masses add to 1."""
    points = _coordinates(values, circle)
    means = points @ masses
    return np.column_stack((np.ones(means.size), means, (points - means[:, None]) ** 2 @ masses))


def mean_and_std(row: Floats, circle: Circle | None) -> tuple[float, float]:
    """On a circle, the mean direction and √(−2 ln R), where R is the length of the mean vector."""
    _, means, variances = row.T.tolist()
    if not circle:
        return means[0], math.sqrt(variances[0])
    radian, (cosine, sine) = (circle[1] - circle[0]) / math.tau, means
    # R² is 1 less the two variances, which keep their digits where the spread is small.
    spread = math.sqrt(-math.log1p(-min(sum(variances), 1 - 1e-15)))
    return wrapped(radian * math.atan2(sine, cosine), *circle), radian * spread


def _coordinates(values: Floats, circle: Circle | None) -> Floats:
    """A row of the values themselves, or for angles one of cosines and one of sines."""
    if not circle:
        return np.ascontiguousarray(values[None])
    angles = values * (math.tau / (circle[1] - circle[0]))
    return np.array((np.cos(angles), np.sin(angles)))


@compiled
def _add_batches(
    values: Floats, clocks: Floats, edges: Integers, starts: Floats, table: Floats, axis: int
) -> None:
    """A batch at a time, so that rounding does not depend on how the readings were chunked."""
    for batch in range(edges.size - 1):
        first, stop = edges[batch], edges[batch + 1]
        since, (seconds, mean, variance) = clocks[first], (0.0, 0.0, 0.0)
        for row in range(starts.size):
            if starts[row] >= clocks[stop]:
                break
            if row == 0 or starts[row] > since:
                since = max(starts[row], clocks[first])
                while clocks[first + 1] <= since and first + 1 < stop:
                    first += 1
                seconds, mean, variance = _measure(values, clocks, first, stop, since)
            _pool(table, row, axis, seconds, mean, variance)


@vectorised
def _measure(
    values: Floats, clocks: Floats, first: int, stop: int, since: float
) -> tuple[float, float, float]:
    """The moments from `since`, a moment in the hold of reading `first`, up to reading `stop`."""
    seconds, origin, mean, square = clocks[stop] - since, values[first], 0.0, 0.0
    scale = 1 / max(seconds, 1e-300)
    for i in range(np.uint64(first + 1), np.uint64(stop)):
        offset = values[i] - origin
        weighted = offset * ((clocks[i + np.uint64(1)] - clocks[i]) * scale)
        mean, square = mean + weighted, square + weighted * offset
    return seconds, origin + mean, max(square - mean * mean, 0.0)


@compiled
def _pool(table: Floats, row: int, axis: int, seconds: float, mean: float, variance: float) -> None:
    """Add a stretch to a row, by the formula of Chan, Golub and LeVeque."""
    own = table[row, axis]
    own[0] += seconds
    share, distance = seconds / max(own[0], 1e-300), mean - own[1]
    own[1] += share * distance
    own[2] = (1 - share) * (own[2] + share * distance * distance) + share * variance
