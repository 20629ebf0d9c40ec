"""Fields of one message that are declared to be one series of several dimensions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stream_kde.adapters.readings import Found


class Axis(NamedTuple):
    """A field's place in a joint series."""

    series: str
    position: int
    dimensions: int


def joined(
    axes: dict[str, list[Axis]], found: list[Found], count: Callable[[str, str], None]
) -> list[Found]:
    """The readings, with those of a joint series' fields at one time combined into one point."""
    readings: list[Found] = []
    partial: dict[tuple[str, float | None], dict[int, Any]] = {}
    for name, value, time in found:
        if name not in axes:
            readings.append((name, value, time))
        for series, position, dimensions in axes.get(name, ()):
            members = partial.setdefault((series, time), {})
            members[position] = value
            if len(members) == dimensions:
                point = tuple(members[axis] for axis in range(dimensions))
                readings.append((series, math.nan if any(map(math.isnan, point)) else point, time))
                del partial[series, time]
    for series, _ in partial:
        count("incomplete", series)
    return readings
