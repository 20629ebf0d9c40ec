"""InfluxDB's line protocol."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from stream_kde.adapters.decoding.roles.first_guess import may_be_shown
from stream_kde.adapters.decoding.vocabulary import SECRETS, TAGS, TIME, hint_of


def point_of(line: str, kept: Collection[str] | None = None) -> dict[str, Any] | None:
    """Parse a line into a record, or None if it is invalid. `kept`, if given, selects the tags."""
    try:
        point = parse_line(line)
    except LineFormatError:
        return None
    # `temp=21 hum=40` would pass for a measurement named `temp=21`.
    if point is None or "=" in point["measurement"]:
        return None
    public = (tag for tag in sorted(point["tags"].items()) if _is_public(*tag))
    tags = ("measurement", point["measurement"]), *public
    labels = {key: text for key, text in tags if kept is None or key in kept}
    return {TAGS: labels or None, TIME: point["time"], **point["fields"]}


@lru_cache(maxsize=1024)
def _is_public(key: str, text: str) -> bool:
    """Whether a tag puts neither a secret nor a coordinate in a series' name."""
    is_place_name = key.lower() == "location" and text[:1].isalpha()
    return may_be_shown(text) and (is_place_name or hint_of((key,)) not in SECRETS)
