"""The timeline and the time policy of state version 1, as they are kept today."""

import math
from typing import Any

import numpy as np

from stream_kde.clock.rows import MISSING, Rows
from stream_kde.clock.timeline import Timeline
from stream_kde.state import array_of


def migrate_timeline(saved: dict[str, Any], version: int) -> Any:
    return _from_version_1(saved) if version == 1 else saved


def _from_version_1(saved: dict[str, Any]) -> Timeline:
    timeline = Timeline.new(saved["max_hold"], saved["low"], saved["high"])
    rhythm, habits = array_of(saved["rhythm"]), array_of(saved["habits"])
    for old in (rhythm, habits):
        for field in set(old.dtype.names) & set(timeline.rhythm.dtype.names or ()):
            timeline.rhythm[field] = old[field]
    timeline.rhythm["octaves"] = array_of(saved["octaves"])
    if (rests := int(habits["rest_votes"][0])) >= 3:
        timeline.rhythm["places"][0, :rests] = habits["rest_value"]
        timeline.rhythm[["silences", "rests", "evidence"]] = rests, rests, 2 * rests + 1
        timeline.rhythm[["longest", "second", "third"]] = habits["rest_silence"][0]
    order, (nan, infinite, late, out_of_bounds) = timeline.order, array_of(saved["skipped"])
    timeline.faults[:], order.late = (nan, infinite, out_of_bounds), int(late)
    if not saved["readings"]:
        return timeline

    rows = Rows(array_of(saved["values"]), array_of(saved["times"]))
    rows.values[np.isnan(rows.values[:, 0])] = MISSING
    timeline.values, timeline.times, timeline.marked = rows.values, rows.times, True
    order.waiting, order.last, timeline.latest = rows.size, saved["newest"], saved["newest"]
    order.placed = timeline.readings = saved["readings"] - int(rows.readings.sum())
    order.landmarks = np.zeros((min(order.placed, 1), 2 + timeline.dimensions))
    if order.placed:
        # Of the readings that were weighed, only where they began is known.
        order.landmarks[0, 1], order.floor = math.nextafter(saved["oldest"], -1), rows.times[0]
        timeline.oldest = saved["oldest"]
    return timeline


def take_offset(timeline: Timeline, offset: float, steps: int) -> None:
    """A series' clock steps were made up for before its estimator saw the stamps."""
    order = timeline.order
    order.offset, order.steps = offset, steps
    order.floor, order.last = order.floor - offset, order.last - offset
    order.landmarks[:, 1:2] -= offset
    timeline.times -= offset
    timeline.latest -= offset
