"""Numbers and times, as devices write them."""

import math
import re
from datetime import UTC, datetime, tzinfo

# 2001-09-09. Clocks that were never set start at 1970, 1980 or 2000, or count from power-on.
EARLIEST_SET_CLOCK = 1e9
# Times farther from 1970 than this are noise, and would cost a float its fractions of a second.
FARTHEST_TIME = 1e11
# In lower case: text that says there is no value just now.
GAP_WORDS = frozenset(
    {"unavailable", "unknown", "offline", "error", "none", "null", "n/a", "na", "", "-", "--"}
    | {"nan", "-nan", "inf", "-inf", "infinity", "-infinity", "ovf"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
)
_EPOCH = datetime(1970, 1, 1)

DIGITS = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(DIGITS, re.ASCII)
_WITH_UNIT = re.compile(rf"({DIGITS}) ?(?:[^\W\d_]|[%°])[^\s\d]*[23]?")
_NEARLY_A_NUMBER = re.compile(r"[+-]?\d+(?:[.,_]\d+)* ?[^\s\d]{0,8}")
_LONGEST_NUMBER = 100
_SWITCH = {"on": 1.0, "true": 1.0, "open": 1.0, "off": 0.0, "false": 0.0, "closed": 0.0}


def to_number(
    raw: object, booleans: bool | None = None, units: bool | None = None, comma: bool | None = None
) -> float:
    """The finite number that a JSON scalar stands for, else NaN."""
    if isinstance(raw, bool):
        return float(raw) if booleans else math.nan
    if isinstance(raw, str) and len(raw) <= _LONGEST_NUMBER:
        text = raw.strip()
        if comma and "." not in text:
            text = text.replace(",", ".")
        if _NUMBER.fullmatch(text):
            raw = float(text)
        elif units and (match := _WITH_UNIT.fullmatch(text)):
            raw = float(match[1])
        elif booleans:
            return _SWITCH.get(text.lower(), math.nan)
    if isinstance(raw, (int, float)) and -1e308 < raw < 1e308:
        return float(raw)
    return math.nan


def is_gap(raw: object) -> bool:
    """Whether a JSON scalar that gave no number says that the measurement failed."""
    if isinstance(raw, str):
        text = raw.strip().lower()
        return text in GAP_WORDS or (len(text) <= _LONGEST_NUMBER and bool(_NUMBER.fullmatch(text)))
    return not isinstance(raw, bool)


def resembles_number(raw: object) -> bool:
    """Whether text such as `21,5` or `3.58 V` was probably meant as a measurement."""
    return (
        isinstance(raw, str)
        and len(raw) <= _LONGEST_NUMBER
        and _NEARLY_A_NUMBER.fullmatch(raw.strip()) is not None
    )


def ticks_per_second(epoch: float) -> int:
    """Whether an epoch is in s, ms, µs or ns: for dates from 1973 to 5138 its size tells."""
    return 1 if epoch < 1e11 else 10**3 if epoch < 1e14 else 10**6 if epoch < 1e17 else 10**9


def to_time(raw: object, zone: tzinfo | None = None, now: float = math.nan) -> tuple[float, bool]:
    """Seconds since 1970 (NaN if unreadable), and whether UTC had to be assumed.

    In the hour that comes twice, a local time that seems an hour old `now` is of the second.
    """
    if isinstance(raw, str) and (raw[4:5] in ("-", "/") or raw[8:9] == "T"):
        try:
            moment = datetime.fromisoformat(raw.upper().replace("/", "-").replace(" UTC", "Z"))
            if moment.tzinfo is None and zone in (None, UTC):
                return (moment - _EPOCH).total_seconds(), zone is None
            time = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
            if 1800 < now - time < 5400 and moment.tzinfo is None:
                time = max(time, moment.replace(tzinfo=zone, fold=1).timestamp())
            return time, False
        except (ValueError, OverflowError):
            return math.nan, False
    number = to_number(raw)
    if not -FARTHEST_TIME < number < FARTHEST_TIME * 1e9:
        return math.nan, False
    # Dividing the integer keeps the digits of an epoch in nanoseconds.
    return (raw if type(raw) is int else number) / ticks_per_second(number), False
