"""At `limits.series`, makes room by resetting series that were heard once or twice, long ago."""

import math
from collections.abc import AsyncIterator

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.runtime.tasks import Turn

_RARE = 2  # readings
_SHARE_FREED = 0.05
_MOST_OPENED = 500  # in one search, since each may have to be read from disk


class Vacancies:
    def __init__(self, pipeline: Pipeline, long_ago: float) -> None:
        self._pipeline, self._long_ago = pipeline, long_ago
        self._safe_until: dict[str, float] = {}

    async def find(self, now: float) -> AsyncIterator[str]:
        """The series to reset. Reset each at once, before it can get another reading."""
        pipeline, limit, turn = self._pipeline, self._pipeline.settings.limits.series, Turn()
        if pipeline.size < limit:
            pipeline.tally.troubles.refused.clear()
            return
        due = [name for name in pipeline.series if self._safe_until.get(name, now) <= now]
        for name in due[:_MOST_OPENED]:
            if pipeline.size <= (1 - _SHARE_FREED) * limit:
                break
            self._safe_until[name] = self._expiry(name)
            if self._safe_until[name] <= now:
                del self._safe_until[name]
                yield name
            await turn.give_way()

    def _expiry(self, name: str) -> float:
        try:
            snapshot = self._pipeline.snapshot(name)
        except Exception:  # it was reset meanwhile, or its reports will tell of the failure
            return math.inf
        is_rare = snapshot.estimate.readings <= _RARE
        return (snapshot.heard or 0.0) + self._long_ago if is_rare else math.inf
