"""The distribution of a recorded series over a range of its time."""

import numpy as np
from msgspec.structs import asdict, replace

from stream_kde.clock.held import Held
from stream_kde.estimate import Estimate
from stream_kde.estimator import StreamKDE
from stream_kde.settings import Settings

_FOREVER = 1e30  # seconds


class Excerpt:
    """The time that a series spent between two of its own stamps, `end` left out.

    Outages were judged on the whole series, and a value that held into the range counts there.
    """

    def __init__(self, start: float, end: float, settings: Settings) -> None:
        self._start, self._end, self._clock = start, end, 0.0
        self._estimator = StreamKDE(**asdict(replace(settings, counter=False, max_hold=_FOREVER)))

    def add(self, held: Held) -> None:
        stamps, holds = held.stamps, np.diff(held.clocks)
        holds = np.minimum(holds, self._end - stamps) - np.maximum(self._start - stamps, 0)
        if (within := holds > 0).any():
            clocks = np.append(self._clock, holds[within]).cumsum()
            self._estimator.update_many(held.values[within], clocks[:-1])
            self._clock = float(clocks[-1])

    def estimate(self) -> Estimate:
        """Its times are on the range's observed clock."""
        self._estimator.mark_gap(self._clock)
        return self._estimator.estimate()
