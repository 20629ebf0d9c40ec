"""MQTT traffic as `mosquitto_sub -v` or `-F` writes it: perhaps a time, a topic, and a payload."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from stream_kde.adapters.decoding.scalars import is_gap, to_number
from stream_kde.adapters.files.message_lines import Line
from stream_kde.adapters.files.source import Source

# An epoch, or a time of day with or without a date, and the separator before the topic.
_STAMP = re.compile(
    r"(?:\[?(?:[A-Z][a-z]{2},? )?(\d{10,19}(?:\.\d+)?"
    r"|(?:(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|[A-Z][a-z]{2} +\d\d?)[T_ ])?"
    r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z? ?[+-]\d\d:?\d\d|Z| UTC)?)\]?(?: ?[:;,|\t-] ?| +))?"
)
_BEFORE_JSON = re.compile(r'([^{\["=]*?)(?:^| ?[:;,|\t] ?| )([{\[].*)', re.DOTALL)
_BEFORE_VALUE = re.compile(r"([^\s;,|]*[^\s;,|:])(?: ?[:;,|\t] ?| )(.*)", re.DOTALL)
_LOOKS_LIKE_TOPIC = re.compile(r"(?=[^a-z]*[a-z])[^\s\"'=#+]*/", re.I)
_MOST_LINES_OF_A_PAYLOAD = 10_000


def is_text_log(lines: Sequence[bytes]) -> bool:
    """Whether most lines are messages, including the first, which in a table would be a header."""
    found = [_line(text, "?") for text in _joined(lines)]
    fits = [bool(line.topic) and _is_one_payload(line.payload) for line in found]
    return bool(found and found[0].topic) and 2 * sum(fits) > len(fits)


def log_lines_of(source: Source, name: str) -> Iterator[Line]:
    """A text log's messages. A line with a time and JSON but no topic gets the topic `name`."""
    lines = (line for block in source.blocks() for line in block.splitlines())
    return (_line(text, name) for text in _joined(lines))


def _line(text: str, name: str) -> Line:
    stamp = _STAMP.match(text)
    assert stamp  # All of it is optional.
    topic, payload = _topic_and_payload(text[stamp.end() :].strip(), name if stamp[1] else "")
    topic = topic.encode(errors="surrogateescape").decode(errors="replace")
    payload = "" if payload == "(null)" else payload
    return Line(topic, payload.encode(errors="surrogateescape"), stamp[1] or "")


def _joined(lines: Iterable[bytes]) -> Iterator[str]:
    """The lines that are not blank, with those of an indented JSON payload joined into one."""
    held: list[str] = []
    for line in filter(bytes.strip, lines):
        text = line.decode(errors="surrogateescape")
        if held and text[0] in ' \t}]"' and len(held) < _MOST_LINES_OF_A_PAYLOAD:
            held.append(text)
            continue
        if held:
            yield "\n".join(held)
        held = [text] if text.rstrip()[-1:] in ("{", "[") else []
        if not held:
            yield text
    if held:
        yield "\n".join(held)


def _topic_and_payload(text: str, name: str) -> tuple[str, str]:
    """A line's topic, which may hold spaces, and payload. The topic is empty if none is found."""
    if split := _BEFORE_JSON.match(text):
        is_one_word = " " not in split[1] and "," not in split[1] and split[2][0] == "{"
        if is_one_word or _LOOKS_LIKE_TOPIC.match(split[1]):
            return split[1] or name, split[2]
    if not ((split := _BEFORE_VALUE.match(text)) and _LOOKS_LIKE_TOPIC.match(split[1])):
        return "", text
    more, _, last = split[2].rpartition(" ")
    is_value = is_gap(last) or not math.isnan(to_number(last, booleans=True, comma=True))
    if more[:1].isalpha() and "=" not in more and is_value:
        return f"{split[1]} {more}".rstrip(" :"), last
    return split[1], split[2]


def _is_one_payload(text: bytes) -> bool:
    """Whether text looks like one payload. `21.5,40` is more likely the rest of a table's row."""
    return text[:1] in b'{["' or b"=" in text or not re.search(rb"[\s;,|][-+\d]", text)
