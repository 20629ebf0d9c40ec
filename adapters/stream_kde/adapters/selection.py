"""Which series a user means by a name or a filter."""

from collections.abc import Iterable
from urllib.parse import unquote

from stream_kde.adapters.names import matches, topic_of


def selects(patterns: Iterable[str], series: str) -> bool:
    """Whether a filter covers the series' name, or its topic and so all of that topic's fields."""
    topic = unquote(topic_of(series))
    return any(matches(pattern, series) or matches(pattern, topic) for pattern in patterns)
