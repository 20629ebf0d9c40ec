"""InfluxDB's line protocol."""

from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from stream_kde.adapters.decoding.roles.identity import may_be_shown
from stream_kde.adapters.decoding.vocabulary import Hint, hint_of

Point = tuple[tuple[tuple[str, str], ...], dict[str, Any], int | None]


def point_of(line: str) -> Point | None:
    """A line's labels, fields and time, or None if it is not a point."""
    try:
        point = parse_line(line)
    except LineFormatError:
        return None
    # `temp=21 hum=40` would pass for a measurement named `temp=21`.
    if point is None or "=" in point["measurement"]:
        return None
    tags = (tag for tag in sorted(point["tags"].items()) if _is_public(*tag))
    return (("measurement", point["measurement"]), *tags), point["fields"], point["time"]


def _is_public(key: str, text: str) -> bool:
    """Whether a tag puts neither a secret nor a coordinate in a series' name."""
    is_place_name = key.lower() == "location" and text[:1].isalpha()
    private = hint_of((key,)) in (Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE)
    return may_be_shown(text) and (is_place_name or not private)
