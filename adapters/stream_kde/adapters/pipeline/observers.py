"""The pipeline's one hook: whatever is to be fed beside a series' estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from stream_kde.arrays import Floats
from stream_kde.clock.rows import are_readings
from stream_kde.clock.stamps import Value


class Sink(Protocol):
    """The intake of an estimator. Readings come as they arrived: late or repeated ones too.

    Among the rows of `update_many` may be marks, and NaN for a gap.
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
