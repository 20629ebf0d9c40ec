"""What a serial monitor saves: `12:00:01.250 -> Temp: 21.5 C  Humidity: 40%`.

Each line becomes a JSON record, so that it is read like any other.
"""

import re
from collections.abc import Sequence

import msgspec

from stream_kde.adapters.decoding.scalars import DIGITS

_STAMP = r"(?:[\d/.-]{8,10}[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?Z?"
_START = re.compile(rf"\[({_STAMP})\] *|({_STAMP})( ->|[ ,;\t])\s*")
_VALUE = rf"({DIGITS}|nan|inf|ovf)(?![\d.])"
_UNIT = r"[^\s\d,;:=|+.-]{1,6}"
# `Temp: 21.5 C`. A word after the value is its unit, unless it names the next value.
_NAMED = re.compile(
    rf"([^\W\d][\w ()%°/]{{0,40}}?) *[:=]\s*{_VALUE}(?!,\d)"
    rf"(?: ?({_UNIT})(?=[,;|]|\s*$|\s++[^:=]))?[\s,;|]*"
)
_BARE = re.compile(rf"(){_VALUE}(?: ?({_UNIT}))?(?:[\s,;|]+|$)")
_LONGEST_LINE = 2_000


def is_serial(lines: Sequence[bytes]) -> bool:
    """Whether most lines have named values, or start as `[12:00:01]` or `12:00:01 ->` do."""
    count = 0
    for line in lines:
        _, marked, fields = _split(line)
        count += bool(fields) and (marked or all(name for name, _ in fields))
    return 2 * count > len(lines)


def as_record(line: bytes) -> bytes:
    stamp, _, fields = _split(line)
    record = {"time": stamp} if stamp else {}
    for number, (name, value) in enumerate(fields, len(record) + 1):
        record[name if name and name not in record else f"column{number}"] = value
    # Other lines, such as a greeting at start-up, are counted as holding no measurement.
    return msgspec.json.encode(record if fields else {"meta": line.decode(errors="replace")})


def _split(line: bytes) -> tuple[str, bool, list[tuple[str, str]]]:
    """A line's time, whether it is written `[time]` or `time ->`, and its names and values.

    There are no values if the line holds anything else.
    """
    text = line.decode(errors="replace") if len(line) <= _LONGEST_LINE else ""
    start = _START.match(text)
    stamp, marked = (start[1] or start[2], start[3] in (None, " ->")) if start else ("", False)
    place, fields = start.end() if start else 0, []
    while place < len(text):
        if not (field := _NAMED.match(text, place) or _BARE.match(text, place)):
            return stamp, marked, []
        name, value, unit = field.groups()
        fields.append((f"{name} ({unit})" if name and unit else name, value))
        place = field.end()
    return stamp, marked, fields
