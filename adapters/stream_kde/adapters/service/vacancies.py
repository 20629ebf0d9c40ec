"""At `limits.series`, makes room by resetting series that were heard once or twice, long ago."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress

from stream_kde.adapters.runtime.tasks import Turn
from stream_kde.adapters.storage.applier import Applier

log = logging.getLogger("stream_kde")

_RARE = 2  # readings
_SHARE_FREED = 0.05
_MOST_OPENED = 500  # in one search, since each may have to be read from disk


async def keep_making_room(applier: Applier, forget: Callable[[str], None]) -> None:
    pipeline, safe_until = applier.pipeline, dict[str, float]()
    limit, long_ago = pipeline.settings.limits.series, pipeline.settings.service.idle
    while True:
        await asyncio.sleep(min(long_ago, 1))
        if pipeline.size < limit:
            pipeline.tally.troubles.refused.clear()
            continue
        now, turn, freed = applier.time, Turn(), 0
        due = [name for name in pipeline.series if safe_until.get(name, now) <= now]
        for name in due[:_MOST_OPENED]:
            safe_until[name] = math.inf
            with suppress(Exception):  # it was reset meanwhile, or its reports tell of the failure
                if (snapshot := pipeline.snapshot(name)).estimate.readings <= _RARE:
                    safe_until[name] = (snapshot.heard or 0.0) + long_ago
            if safe_until[name] <= now:
                del safe_until[name]
                forget(name)
                freed += 1
            if pipeline.size <= (1 - _SHARE_FREED) * limit:
                break
            await turn.give_way()
        if freed:
            log.info("%d series that were heard once or twice, long ago, are reset.", freed)
