"""The advice's evidence in state versions 1 and 2, rewritten in today's layout."""

from typing import Any

import numpy as np

from stream_kde.state import array_of

# Version 1 counted each interval's errors in bins. These are the bins' ratios to the error allowed.
_OLD_RATIOS = 2.0 ** ((np.arange(16) - 12.5) / 5)
_TICKS, _RUNGS, _STARTS, _MOST_PERIODS = 5003, 80, 4, 32
_GRADE_EDGES = np.append(1e-9, 2.0 ** ((np.arange(1, 15) - 9) / 8))


def migrate_thinning(estimator: dict[str, Any], version: int) -> Any:
    if version == 1:
        tracker, period = estimator.pop("periods", None), estimator["settings"].get("period")
        # Only a series with a `period` had evidence. The others start with their next readings.
        return {"ladder": [_from_counts(tracker, period)]} if tracker and period else {}
    tracker = estimator["thinning"]
    ladder = [_unpacked(*periods) for periods in tracker["ladder"]]
    return tracker | {"ladder": ladder, "paced": tracker["paced"] and _unpacked(*tracker["paced"])}


def _unpacked(*fields: Any) -> list[Any]:
    """Version 2 kept fourth roots of offsets from centres, and four grades to a number."""
    centres, roots, indices, readings, packed = map(array_of, fields[4:9])
    trace = centres[:, None] + roots.astype(float) ** 3 * np.abs(roots)
    grades = (packed[..., None] >> 4 * np.arange(_STARTS)) % 16
    return [*fields[:4], trace, indices, readings, grades.astype(np.uint8), *fields[9:]]


def _from_counts(tracker: dict[str, Any], length: float) -> list[Any]:
    (now,) = array_of(tracker["open"])
    moments = np.arange(0.5, now["filled"] * _TICKS / max(now["ticks"], 1)) / _TICKS
    offsets = array_of(tracker["trace"]).take((moments * now["ticks"]).astype(np.int64), axis=1)
    trace = array_of(tracker["origins"])[:, None] + offsets

    # The old counts do not say which period had which error, so each gets some of their quantiles.
    count = min(round(float(now["periods"])), _MOST_PERIODS)
    shares = array_of(tracker["gaps"]).cumsum(axis=1) / (now["periods"] or 1)
    levels = (np.arange(count * _STARTS) + 0.5) / (count * _STARTS or 1)
    ratios = _OLD_RATIOS.take([rung.searchsorted(levels) for rung in shares], mode="clip")
    grades = _GRADE_EDGES.searchsorted(ratios).reshape(_RUNGS, _STARTS, count).transpose(2, 0, 1)
    graded = np.arange(-count, 0), np.full(count, np.nan), grades.astype(np.uint8)
    return [length, _TICKS, float(now["start"]), -count, trace, *graded, 0, int(now["readings"])]
