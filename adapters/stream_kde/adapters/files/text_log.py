"""MQTT traffic as `mosquitto_sub -v` or `-F` writes it: perhaps a time, a topic, and a payload."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import islice

from stream_kde.adapters.decoding.scalars import is_gap, to_number
from stream_kde.adapters.decoding.times import DAY, midnight, to_time
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.clock import READ_AS_UTC
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings.files import DateOrder

_LINE = re.compile(
    r"(?:\[?(?:(?P<epoch>\d{10,19}(?:\.\d+)?)|(?:(?:[A-Z][a-z]{2},? )?"
    r"(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|[A-Z][a-z]{2} +\d\d?)[T_ ])?"
    r"(?P<clock>\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z? ?[+-]\d\d:?\d\d|Z| UTC)?))"
    r"\]?(?: ?[:;,|\t-] ?| +))?(?P<rest>.*)",
    re.DOTALL,
)
_BEFORE_JSON = re.compile(r'([^{\["=]*?)(?:^| ?[:;,|\t] ?| )([{\[].*)', re.DOTALL)
_BEFORE_VALUE = re.compile(r"([^\s;,|]*[^\s;,|:])(?: ?[:;,|\t] ?| )(.*)", re.DOTALL)
_LOOKS_LIKE_TOPIC = re.compile(r"(?=[^a-z]*[a-z])[^\s\"'=#+]*/", re.I)
_MOST_LINES_OF_A_PAYLOAD = 10_000


def is_text_log(lines: Sequence[bytes]) -> bool:
    """Whether the first line is a message, where a table would have a header, and most others."""
    if not any(map(_parts, islice(_joined(lines), 1))):
        return False
    found = [_parts(text) for text in _joined(lines)]
    fits = [bool(parts and _is_whole_payload(parts[2])) for parts in found]
    return 2 * sum(fits) > len(fits)


def is_stamped(lines: Sequence[bytes]) -> bool:
    parts = _parts(next(_joined(lines)))
    return bool(parts and (parts[0]["epoch"] or parts[0]["clock"]))


class TextLog:
    """Reads the lines of one log.

    A first time with no year or date, such as `23:59:58`, is taken for the latest such moment
    before the file was `saved`. Each later one is the nearest to the time before it.
    """

    def __init__(
        self, name: str, saved: float, zone: tzinfo | None, order: DateOrder | None
    ) -> None:
        self._name, self._saved, self._zone, self._order = name, saved, zone, order
        self._last = math.nan

    def messages(self, blocks: Iterable[bytes], summary: ReadSummary) -> Iterator[Message]:
        """The log's messages, whose time of arrival is NaN if the log has no times."""
        for text in _joined(line for block in blocks for line in block.splitlines()):
            summary.rows += 1
            parts = _parts(text)
            received = self._time(parts[0], summary) if parts else math.nan
            if parts is None or (received != received and self._last == self._last):
                summary.skip_rows("lines without a message", 1, text)
                continue
            self._last = received
            payload = b"" if parts[2] == "(null)" else parts[2].encode(errors="surrogateescape")
            topic = parts[1].encode(errors="surrogateescape").decode(errors="replace")
            yield Message(topic or self._name, payload, received)

    def _time(self, line: re.Match[str], summary: ReadSummary) -> float:
        if not line["clock"]:
            return to_time(line["epoch"])[0]
        date, times = line["date"], []
        if date and date[0].isdigit():
            dates = [date if len(date) > 4 and date[4] == "-" else self._settled(date)]
        else:
            near = self._saved if self._last != self._last else self._last
            year = datetime.fromtimestamp(min(max(near, 0), 1e11), UTC).year
            days = [near + step * DAY for step in (-1, 0, 1)]
            dates = [f"{date} {year + step}" for step in (-1, 0, 1)] if date else [*map(_iso, days)]
        for each in dates:
            time, zoneless = to_time(f"{each} {line['clock']}", self._zone, self._last + 1)
            times += [time] if time == time else []
            if zoneless:
                summary.note(READ_AS_UTC)
        if len(times) > 1 and self._last != self._last:
            latest = self._saved + DAY * bool(date)  # The log's zone may be ahead of ours.
            return max((time for time in times if time <= latest), default=times[0])
        return min(times, key=lambda time: abs(time - self._last), default=math.nan)

    def _settled(self, date: str) -> str:
        order = self._order or ("dmy" if "." in date else None)
        if order is None and math.isnan(midnight(date, None)):
            raise FileError(f"say how to read dates such as {date} with --date-order")
        return _iso(midnight(date, order))


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat() if 0 <= time < 1e11 else "?"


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


def _parts(text: str) -> tuple[re.Match[str], str, str] | None:
    """A line's time, topic and payload. A topic may hold spaces, but then not end in a number."""
    line = _LINE.match(text)
    assert line
    rest = line["rest"].strip()
    if split := _BEFORE_JSON.match(rest):
        bare = " " not in split[1] and "," not in split[1] and split[2][0] == "{"
        if (bare and split.start(2) + line.start("rest")) or _LOOKS_LIKE_TOPIC.match(split[1]):
            return line, split[1], split[2]
    if not ((split := _BEFORE_VALUE.match(rest)) and _LOOKS_LIKE_TOPIC.match(split[1])):
        return None
    more, _, last = split[2].rpartition(" ")
    if more[:1].isalpha() and "=" not in more and _is_scalar(last):
        return line, f"{split[1]} {more}".rstrip(" :"), last
    return line, split[1], split[2]


def _is_scalar(text: str) -> bool:
    return is_gap(text) or not math.isnan(to_number(text, booleans=True, comma=True))


def _is_whole_payload(text: str) -> bool:
    """Whether a text is one payload. `21.5,40` is more likely the rest of a table's row."""
    return text[:1] in '{["' or "=" in text or not re.search(r"[\s;,|][-+\d]", text)
