"""At `limits.series`, makes room by resetting series that were heard once or twice, long ago."""

import logging
import math

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.runtime.tasks import Turn

log = logging.getLogger("stream_kde")

_RARE = 2  # readings
_SHARE_FREED = 0.05
_MOST_OPENED = 500  # in one search, since each may have to be read from disk


class Vacancies:
    def __init__(self, pipeline: Pipeline, long_ago: float) -> None:
        self._pipeline, self._long_ago = pipeline, long_ago
        self._safe_until: dict[str, float] = {}

    async def find(self, now: float) -> list[str]:
        """The series to reset. The caller must do so before any more readings are applied."""
        pipeline, turn = self._pipeline, Turn()
        if pipeline.size < pipeline.settings.limits.series:
            pipeline.tally.troubles.refused.clear()
            return []
        wanted = math.ceil(_SHARE_FREED * pipeline.settings.limits.series)
        due = [name for name in pipeline.series if self._safe_until.get(name, now) <= now]
        found: list[str] = []
        for name in due[:_MOST_OPENED]:
            if len(found) < wanted and self._gives_way(name, now):
                found.append(name)
            if turn.over:
                await turn.give_way()
        # Check them again, since readings may have come while other tasks ran.
        if found := [name for name in found if self._gives_way(name, now)]:
            log.info("%d series that were heard once or twice, long ago, are reset.", len(found))
        return found

    def _gives_way(self, name: str, now: float) -> bool:
        try:
            snapshot = self._pipeline.snapshot(name)
            rare = snapshot.estimate.readings <= _RARE
            until = (snapshot.heard or 0.0) + self._long_ago if rare else math.inf
        except Exception as error:
            self._pipeline.count("failed", name, error=error)
            until = math.inf
        if until > now:
            self._safe_until[name] = until
            return False
        self._safe_until.pop(name, None)
        return True
