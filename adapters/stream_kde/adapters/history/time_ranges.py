"""Ranges of time, as people type them."""

import math
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stream_kde.adapters.decoding.times import to_time
from stream_kde.adapters.errors import UserError
from stream_kde.durations import seconds


class Range(NamedTuple):
    """From `start` up to but not including `end`, in seconds since 1970."""

    start: float = -math.inf
    end: float = math.inf

    def within(self, other: "Range") -> "Range":
        return Range(max(self.start, other.start), min(self.end, other.end))


class Calendar:
    """Reads and writes times in one zone. A duration stands for so long before `now`."""

    def __init__(self, zone: str | None, now: float) -> None:
        try:
            self._zone, self._now = ZoneInfo(zone) if zone else UTC, now
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UserError(f"the zone {zone!r} is unknown; try such as Europe/Paris") from None

    def range(self, start: str | None, end: str | None) -> Range:
        """An end that is not given is open."""
        found = Range(self._time(start, -math.inf), self._time(end, math.inf))
        if found.start >= found.end:
            raise UserError(f"the range from {start} to {end} ends before it begins")
        return found

    def text(self, time: float) -> str:
        """A date, or seconds if the record counts them from its own start."""
        if not 1e8 < time < 1e11:
            return f"{time:.10g} s"
        return f"{datetime.fromtimestamp(time, self._zone):%Y-%m-%d %H:%M:%S}"

    def _time(self, text: str | None, default: float) -> float:
        if not (text := (text or "").strip()):
            return default
        if not math.isnan(time := to_time(text, self._zone)[0]):
            return time
        try:
            # A time of day would pass for a duration.
            if ":" not in text and math.isfinite(ago := seconds(text)):
                return self._now - abs(ago)
        except ValueError:
            pass
        raise UserError(
            f"{text!r} is no time: give such as '2026-03-01 06:00', or 7d for so long ago"
        )
