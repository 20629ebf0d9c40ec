"""Observers let other code receive a series' readings, just as its estimator does."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from stream_kde.arrays import Floats
from stream_kde.clock.rows import are_readings
from stream_kde.clock.stamps import Value


class Sink(Protocol):
    """Gets the same input as a series' estimator: in order of arrival, even if late or repeated.

    A mark is evidence about a silence: see `clock.rows`. The rows of `update_many` may hold marks,
    and NaN for a gap.
    """

    def update(self, x: Any, t: float, /) -> None: ...
    def update_many(self, xs: Floats, ts: Floats, /, *, nan_is_gap: bool) -> None: ...
    def mark(self, kind: float, t: float, /) -> None: ...


# Given a series' name as it comes into memory, says where else its readings should go.
Observer = Callable[[str], Sink | None]


class EachReading(NamedTuple):
    """Calls a function with the value and time of each reading, and passes over gaps."""

    take: Callable[[Value, float], object]

    def update(self, x: Any, t: float) -> None:
        self.take(x, t)

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        known = are_readings(xs)
        for x, t in zip(xs[known].tolist(), ts[known].tolist(), strict=True):
            self.take(tuple(x) if xs.ndim > 1 else x, t)

    def mark(self, kind: float, t: float) -> None:
        pass
