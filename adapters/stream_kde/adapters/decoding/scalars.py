"""Numbers, as devices write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

# 2001-09-09. Clocks that were never set start at 1970, 1980 or 2000, or count from power-on.
EARLIEST_SET_CLOCK = 1e9
# In lower case: text that says there is no value just now.
GAP_WORDS = frozenset(
    {"unavailable", "unknown", "offline", "error", "none", "null", "n/a", "na", "", "-", "--"}
    | {"nan", "-nan", "inf", "-inf", "infinity", "-infinity", "ovf"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
)

DIGITS = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(DIGITS, re.ASCII)
_WITH_UNIT = re.compile(rf"({DIGITS}) ?((?:[^\W\d_]|[%°])[^\s\d]*[23]?)")
_DECIMAL_COMMA = re.compile(r"\d,(?!\d{3}(?!\d))\d")  # `1,234 W` may have a thousands comma.
_NEARLY_A_NUMBER = re.compile(r"[+-]?\d+(?:(?:[._]|[,;|] ?|\s+)[+-]?\d+)* ?[^\s\d]{0,8}")
_LONGEST_NUMBER, _MOST_DIGITS = 100, 18
_SWITCH = {"on": 1.0, "true": 1.0, "open": 1.0, "off": 0.0, "false": 0.0, "closed": 0.0}


def to_number(raw: object, booleans: bool | None = None, comma: bool | None = None) -> float:
    """The finite number that a JSON scalar stands for, else NaN."""
    if type(raw) is float and -1e308 < raw < 1e308:
        return raw
    if isinstance(raw, bool):
        return float(raw) if booleans else math.nan
    if isinstance(raw, str) and len(raw) <= _LONGEST_NUMBER:
        text = raw.strip()
        if comma and "." not in text:
            text = text.replace(",", ".")
        if _NUMBER.fullmatch(text):
            raw = float(text)
        elif booleans:
            return _SWITCH.get(text.lower(), math.nan)
    if isinstance(raw, (int, float)) and -1e308 < raw < 1e308:
        return float(raw)
    return math.nan


def split_unit(raw: object, comma: bool | None) -> tuple[object, str]:
    """`3.5 V` as its number and its unit. Anything else stays as it is, with no unit."""
    if isinstance(raw, str) and len(raw) <= _LONGEST_NUMBER:
        is_decimal = "." not in raw and (comma or _DECIMAL_COMMA.search(raw))
        text = tidy(raw.replace(",", ".") if is_decimal else raw)
        if not _NUMBER.fullmatch(text) and (match := _WITH_UNIT.fullmatch(text)):
            return match[1], match[2]
    return raw, ""


def numbers_with_unit(values: Collection[object]) -> list[float]:
    """The numbers in distinct texts such as `19,8 °C`. All NaN unless most share a unit."""
    texts, units = zip(*(split_unit(raw, None) for raw in values), strict=True)
    numbers, ((unit, count),) = list(map(to_number, texts)), Counter(units).most_common(1)
    # A few whole numbers with a letter, such as `1A` and `2A`, are more likely names.
    enough = max(len(values) / 2, 2 if any(x % 1 > 0 for x in numbers) else 12)
    return numbers if unit and count > enough else [math.nan] * len(values)


def is_identifier(raw: object) -> bool:
    """Whether a whole number has more digits than any instrument gives."""
    if isinstance(raw, str):
        return len(raw) > _MOST_DIGITS and raw.isdigit()
    return type(raw) is int and raw >= 10**_MOST_DIGITS


def is_gap(raw: object) -> bool:
    """Whether a JSON scalar that gave no number says that the measurement failed."""
    if isinstance(raw, str):
        text = raw.strip().lower()
        return text in GAP_WORDS or (len(text) <= _LONGEST_NUMBER and bool(_NUMBER.fullmatch(text)))
    return not isinstance(raw, bool)


def resembles_number(raw: object) -> bool:
    """Whether text such as `21,5`, `3.58 V` or `21.5;40` was probably meant as a measurement."""
    return (
        isinstance(raw, str)
        and len(raw) <= _LONGEST_NUMBER
        and _NEARLY_A_NUMBER.fullmatch(raw.strip()) is not None
    )


def tidy(text: str) -> str:
    """Text without padding, full-width forms or the typographic minus."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip(" \t\r\n\0")
