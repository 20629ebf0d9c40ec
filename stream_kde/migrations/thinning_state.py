"""The period tracker of state version 1, brought up to date."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_kde.plans.gaps import BITS, EDGES, STARTS, squeezed
from stream_kde.plans.periods import MOST_PERIODS, Periods
from stream_kde.plans.tracker import FINE, ThinningTracker
from stream_kde.state import array_of

_RATIOS = 2.0 ** ((np.arange(16) - 12.5) / 5)  # of a gap to the error, by bin


def migrate_thinning(estimator: dict[str, Any], version: int) -> Any:
    if version == 1:
        return _tracker_from(estimator.pop("periods", None), estimator["settings"].get("period"))
    return estimator["thinning"]


def _tracker_from(tracker: dict[str, Any] | None, period: float | None) -> ThinningTracker:
    """Only a series with a period had a tracker. The others' starts with what comes."""
    if not (tracker and period):
        return ThinningTracker()
    trace, (now,) = array_of(tracker["trace"]), array_of(tracker["open"])
    periods = Periods.new(period, *FINE, float(now["start"]), len(trace))
    periods = replace(periods, begun=int(now["readings"]), centres=array_of(tracker["origins"]))
    if now["filled"]:
        nearest = np.arange(0.5, now["filled"] * periods.ticks / now["ticks"]) / periods.ticks
        noted = trace.take((nearest * now["ticks"]).astype(np.int64), axis=1)
        periods = replace(periods, trace=np.vectorize(squeezed, [np.float32])(noted.astype(float)))

    # Gaps were counted by rung and size. Deal each rung's quantiles out to the periods.
    if count := min(round(float(now["periods"])), MOST_PERIODS):
        shares = array_of(tracker["gaps"]).cumsum(axis=1) / now["periods"]
        levels = (np.arange(count * STARTS) + 0.5) / (count * STARTS)
        ratios = _RATIOS.take([rung.searchsorted(levels) for rung in shares], mode="clip")
        by_start = EDGES.searchsorted(ratios).reshape(-1, STARTS, count).transpose(2, 0, 1)
        grades = (by_start << BITS * np.arange(STARTS)).sum(axis=2).astype(np.uint16)
        indices, readings = np.arange(count), np.full(count, np.nan)
        periods = periods.behind(
            replace(periods, open=count, indices=indices, readings=readings, grades=grades)
        )
    return ThinningTracker((periods,))
