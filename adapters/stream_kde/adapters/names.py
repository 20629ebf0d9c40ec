"""Names of series.

A name is the topic, then `/@key=value` if the payload says which device sent it, then `/.field`
unless the payload is a bare number or the field is `value`. Whatever could be mistaken for one of
those marks, or may not stand in a topic, is percent-encoded, so two sources never share a name.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

OUTPUT_PREFIX = "stream_kde"
MAIN_FIELD = "value"

# Wildcards, and the control characters and non-characters that MQTT lets a broker refuse.
_NON_CHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_UNSAFE = rf"+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NON_CHARACTERS}"
_IN_ANY_NAME = re.compile(f"[{_UNSAFE}]")
_IN_TOPIC = re.compile(f"[%{_UNSAFE}]|(?:^|(?<=/))[.@]")
_IN_KEY = re.compile(f"[%.,{_UNSAFE}]")
_IN_DEVICE = re.compile(f"[%/,={_UNSAFE}]")
_AFTER_TOPIC = re.compile("/[.@]")


def source_name(topic: str, device: Iterable[tuple[str, str]] = ()) -> str:
    """The name of a topic's bare value, and the start of the names of its fields."""
    labels = ",".join(
        f"{_escape(_IN_DEVICE, key)}={_escape(_IN_DEVICE, label)}" for key, label in device
    )
    return _escape(_IN_TOPIC, topic) + (f"/@{labels}" if labels else "")


def series_name(source: str, *paths: tuple[str, ...]) -> str:
    """The name of the field at a path of keys, or of the joint series of several."""
    if paths in (((),), ((MAIN_FIELD,),)):
        return source
    return f"{source}/.{','.join(map(field_name, paths))}"


@lru_cache(maxsize=4096)
def field_name(path: tuple[str, ...]) -> str:
    """A path of keys, as it stands in a series' name."""
    return ".".join(_escape(_IN_KEY, key) for key in path)


def labels_of(series: str) -> list[tuple[str, str]]:
    """The device labels in a series' name, as pairs: `t/@id=7/.x` gives `[("id", "7")]`."""
    pairs = (label.partition("=") for label in source_of(series).partition("/@")[2].split(","))
    return [(unquote(key), unquote(text)) for key, mark, text in pairs if mark]


def topic_of(series: str) -> str:
    """The part of a name that stands for the topic."""
    return _AFTER_TOPIC.split(series, maxsplit=1)[0]


def source_of(series: str) -> str:
    """The topic or file, with the labels that tell its senders apart."""
    return series.partition("/.")[0]


def fields_of(series: str) -> str:
    """The part of a name that stands for its field or fields: empty for a bare value."""
    return series.partition("/.")[2]


def report_topic(series: str) -> str:
    """Where a series' report is published. Names from files may still need escaping."""
    return f"{OUTPUT_PREFIX}/{_escape(_IN_ANY_NAME, series)}/estimate"


def matches(pattern: str, topic: str) -> bool:
    """Whether an MQTT filter, with `+` for one level and `#` for the rest, covers a topic."""
    return _compiled(pattern).fullmatch(f"/{topic}") is not None


def selects(patterns: Iterable[str], series: str) -> bool:
    """Whether a filter covers the series' name, or its topic and so all of that topic's fields."""
    names = {series, unquote(series), unquote(topic_of(series))}  # views show it decoded
    return any(matches(pattern, name) for pattern in patterns for name in names)


@lru_cache(maxsize=16_384)
def _compiled(pattern: str) -> re.Pattern[str]:
    wildcards = {"+": "/[^/]*", "#": "(?:/.*)?"}
    levels = (wildcards.get(level, f"/{re.escape(level)}") for level in pattern.split("/"))
    return re.compile("".join(levels), re.DOTALL)


def _escape(special: re.Pattern[str], text: str) -> str:
    return special.sub(_percent_encoded, text)


def _percent_encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))
