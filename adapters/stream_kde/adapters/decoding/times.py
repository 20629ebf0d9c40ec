"""Times as devices and files write them, in seconds since 1970. NaN is a time that is unreadable.

The regular expressions work in both Python and Arrow, so messages and table columns parse alike.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK as EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.scalars import tidy, to_number
from stream_kde.adapters.settings.files import DateOrder

DAY = 86_400.0
# Times farther from 1970 than this are noise, and would cost a float its fractions of a second.
FARTHEST_TIME = 100 * EARLIEST_SET_CLOCK
YEAR_2100 = 4.1e9
ORDERS: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
PARTS = re.compile(
    r"(?i)^[\s\x00]*(?P<date>[^:]*?)(?:(?:^|[T_,\s-]+|,? at )(?P<hour>\d{1,4}):(?P<minute>[0-5]?\d)"
    "(?::(?P<second>[0-5]?\\d|60)(?:[.,:](?P<fraction>\\d+))?)?[\\s\u202f]*(?P<half>[ap]m)?"
    r"\s*(?P<zone>(?:Z|UTC|GMT)?(?:[+-]\d\d?:?(?:\d\d)?)?)(?: [A-Z]{3,5}\b| \(.*\))??)?"
    r"[\s\x00]*$"
)
COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
USUAL_SPELLING = re.compile(r":(?!.* \d{4}$)")
# Rewrite `20240131T120000`, `2024-01-31_12-00-00` and `Wed Jan 31 12:00:00 2024` to fit `PARTS`.
RESPELLINGS = (
    (COMPACT + r"[T_ -]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (COMPACT + r"[T_ -]?(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (COMPACT + r"[T_ -]?(\d\d)$", r"\1-\2-\3 \4:00"),
    (r"^(.*\d) (\d\d:\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),
    (r"([T_ ]\d\d?)[.-](\d\d)[.-](\d\d)($|[^:\d])", r"\1:\2:\3\4"),
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.I)
_DOTNET = re.compile(r"/Date\((-?\d{1,14})(?:[+-]\d{4})?\)/")  # milliseconds, in UTC
_EPOCH, _LONGEST = datetime(1970, 1, 1), 100


def ticks_per_second(epoch: float) -> int:
    """Whether an epoch is in s, ms, µs or ns: for dates from 1973 to 5138 its size tells."""
    return 1 if epoch < 1e11 else 10**3 if epoch < 1e14 else 10**6 if epoch < 1e17 else 10**9


def to_time(raw: object, zone: tzinfo | None = None, now: float = math.nan) -> tuple[float, bool]:
    """The time that a JSON scalar stands for, and whether UTC had to be assumed.

    When daylight saving ends, an hour of local times comes twice. A time that would be about an
    hour before `now` is taken to be in the second of those hours.
    """
    if type(raw) is int and 0 <= raw < 1e20:  # Dividing an integer keeps its nanoseconds.
        return raw / ticks_per_second(raw), False
    number = math.nan if isinstance(raw, str) and raw[4:5] == "-" else to_number(raw)
    if isinstance(raw, str) and number != number:
        if raw[:1] == "/" and (match := _DOTNET.fullmatch(raw)):
            return int(match[1]) / 1000, False
        time, zoned = _written(raw)
        if zoned or zone is None:
            return time, not zoned and time == time
        first = from_local(time, zone, 0)
        return max(first, from_local(time, zone, 1)) if 1800 < now - first < 5400 else first, False
    is_sane = -FARTHEST_TIME < number < FARTHEST_TIME * 1e9
    return number / ticks_per_second(number) if is_sane else math.nan, False


def is_written_time(text: str) -> bool:
    """Whether a text includes a time of day. A bare date or a number does not."""
    has_hour = len(text) > 7 and (":" in text or text[8:9] == "T") and split(text).get("hour")
    return bool(has_hour or _DOTNET.fullmatch(text))


def from_local(time: float, zone: tzinfo, fold: int) -> float:
    """Correct a local time that was parsed as UTC. `fold` is 1 for an hour's second occurrence."""
    try:
        return datetime.fromtimestamp(time, UTC).replace(tzinfo=zone, fold=fold).timestamp()
    except (ValueError, OverflowError, OSError):
        return math.nan


def split(text: str) -> dict[str, str]:
    """A time's date, hour and so on, as the groups of `PARTS`; empty if the text is no time."""
    if len(text) > _LONGEST:
        return {}
    for pattern, replacement in () if USUAL_SPELLING.search(text) else RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return match.groupdict("") if (match := PARTS.match(text)) else {}


def hour_start(date: str, hour: str, half: str, zone: str, order: DateOrder | None) -> float:
    """The epoch at which an hour began. With no date: seconds since midnight, even past 24 h."""
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    if date and hours > 24:
        return math.nan
    digits = re.sub(r"\D", "", zone)
    digits = digits.zfill(4) if len(digits) > 2 else digits.zfill(2) + "00"
    offset = (-1 if "-" in zone else 1) * (3600 * int(digits[:2]) + 60 * int(digits[2:]))
    return (midnight(date, order) if date else 0.0) + 3600 * hours - offset


@lru_cache(maxsize=1 << 16)
def midnight(date: str, order: DateOrder | None) -> float:
    """The start of a date in UTC. With no `order`, an ambiguous date such as 03/04/26 is NaN."""
    words = re.findall(
        r"\d+|[^\W\d]+", _WEEKDAY.sub("", re.sub(COMPACT, r"\1 \2 \3", tidy(date[:60])))
    )
    if len(words) != 3:
        return math.nan
    if len(words[0]) == 4 and words[0].isdigit():
        order = "ymd"
    elif not (words[0] + words[1]).isdigit():  # The month has a name.
        order = "dmy" if words[0].isdigit() else "mdy"
    with suppress(ValueError, KeyError):
        year, month, day = (dict(zip(order or "", words, strict=True))[part] for part in "ymd")
        # A year in two digits is between 1969 and 2068, as in C.
        full = {2: 1969 + (int(year) - 69) % 100, 4: int(year)}[len(year)]
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        return (datetime(full, number, int(day[:3])) - _EPOCH).total_seconds()
    return math.nan


def _written(text: str) -> tuple[float, bool]:
    """A date and time read as UTC unless it has a zone, and whether it has."""
    try:
        moment = datetime.fromisoformat(text)
        zoned = moment.tzinfo is not None
        return moment.timestamp() if zoned else (moment - _EPOCH).total_seconds(), zoned
    except (ValueError, OverflowError):
        if not (parts := split(text)).get("date"):
            return math.nan, False
    date, hour, minute, second, fraction, half, zone = parts.values()
    whole = hour_start(date, hour, half, zone, None) + 60 * int(minute or 0) + int(second or 0)
    return (whole * 1e6 + int(fraction[:6].ljust(6, "0"))) / 1e6, bool(zone)
