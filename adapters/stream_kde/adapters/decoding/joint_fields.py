"""Fields of one message that are declared to be one series of several dimensions."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from stream_kde.adapters.names import series_name, source_of
from stream_kde.adapters.readings import Found

Groups = tuple[tuple[str, ...], ...]  # as in the setting `joint`


@lru_cache(maxsize=65_536)
def axes_of(groups: Groups, field: str) -> list[tuple[str, int, int]]:
    """For each joint series that has this field: its name, the field's axis, its dimensions."""
    source, paths = source_of(field), [[tuple(m.split(".")) for m in group] for group in groups]
    return [
        (series_name(source, *own), axis, len(own))
        for own in paths
        for axis, path in enumerate(own)
        if series_name(source, path) == field
    ]


def joined(groups: Groups, found: list[Found], count: Callable[[str, str], None]) -> list[Found]:
    """The readings, with those of a joint series' fields at one time combined into one point."""
    readings: list[Found] = []
    partial: dict[tuple[str, float | None], dict[int, Any]] = {}
    for name, value, time in found:
        if not (axes := axes_of(groups, name)):
            readings.append((name, value, time))
        for series, position, dimensions in axes:
            members = partial.setdefault((series, time), {})
            members[position] = value
            if len(members) == dimensions:
                point = tuple(members[axis] for axis in range(dimensions))
                readings.append((series, math.nan if any(map(math.isnan, point)) else point, time))
                del partial[series, time]
    for series, _ in partial:
        count("incomplete", series)
    return readings
