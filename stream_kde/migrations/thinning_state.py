"""The advice's evidence in state version 1, rewritten in the layout of versions 2 and 3."""

from typing import Any

import numpy as np

from stream_kde.state import array_of

# Version 1 counted each cadence's gaps in bins. These are the bins' ratios to the error allowed.
_OLD_RATIOS = 2.0 ** ((np.arange(16) - 12.5) / 5)
# Version 2 keeps up to 32 periods, each with a 4-bit grade for each of 4 starts and 80 cadences.
_TICKS, _RUNGS, _STARTS, _BITS, _MOST_PERIODS = 5003, 80, 4, 4, 32
_GRADE_EDGES = np.append(1e-9, 2.0 ** ((np.arange(1, 15) - 9) / 8))


def migrate_thinning(estimator: dict[str, Any], version: int) -> Any:
    if version > 1:
        return estimator["thinning"]
    tracker, period = estimator.pop("periods", None), estimator["settings"].get("period")
    # Only a series with a `period` had evidence. The others start with their next readings.
    return {"ladder": [_periods(tracker, period)]} if tracker and period else {}


def _periods(tracker: dict[str, Any], length: float) -> list[Any]:
    (now,) = array_of(tracker["open"])
    moments = np.arange(0.5, now["filled"] * _TICKS / max(now["ticks"], 1)) / _TICKS
    offsets = array_of(tracker["trace"]).take((moments * now["ticks"]).astype(np.int64), axis=1)
    trace = np.copysign(np.abs(offsets.astype(float)) ** 0.25, offsets + 0.0).astype(np.float32)

    # Version 1 kept a histogram of errors, and not each period's, so periods get its quantiles.
    count = min(round(float(now["periods"])), _MOST_PERIODS)
    shares = array_of(tracker["gaps"]).cumsum(axis=1) / (now["periods"] or 1)
    levels = (np.arange(count * _STARTS) + 0.5) / (count * _STARTS or 1)
    ratios = _OLD_RATIOS.take([rung.searchsorted(levels) for rung in shares], mode="clip")
    by_start = _GRADE_EDGES.searchsorted(ratios).reshape(_RUNGS, _STARTS, count).transpose(2, 0, 1)
    grades = (by_start << _BITS * np.arange(_STARTS)).sum(axis=2).astype(np.uint16)

    measured = np.arange(-count, 0), np.full(count, np.nan), grades
    start, centres = float(now["start"]), array_of(tracker["origins"])
    return [length, _TICKS, start, -count, centres, trace, *measured, 0, int(now["readings"])]
