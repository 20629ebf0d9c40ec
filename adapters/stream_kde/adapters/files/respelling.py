"""Rewrites unusual spellings of times, such as `12h30`, into ones that `decoding.times` parses.

Each rule is a regular expression and its replacement, valid in both Python and Arrow. A column is
rewritten only by the rules that match its first cells.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stream_kde.adapters.decoding.times import DAY, midnight

Rule = tuple[str, str]

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = rf"\d\d?[-/]\d\d?|\d\d?\.\d\d?\.|{_MONTH} +\d\d?|\d\d?[- ]{_MONTH}"
NO_YEAR = rf"^ *({_DAY_AND_MONTH}),? +(\d\d?:\S*[ A-Za-z]*)$"  # `07/14 01:00`, `Jul 14 01:00`
NO_HOUR = r"^(\d\d?:\d\d[.,]\d+)$"  # `59:58.5`, which is all that a spreadsheet's CSV may keep
SHORT_DATE = r"^([0-3]\d)([0-3]\d)([0-3]\d)\b"  # `240131` or `310124`
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_UNTIL = rf"({_TIME})-({_TIME})$"
_RULES = (
    (r"^[A-Z]+#|\[[\w/]+\]$", ""),  # a PLC's `DT#`, and Java's `[Europe/Paris]` after an offset
    (rf"({_TIME}) ?(?:-|–|to) (?:\S+ )?{_TIME}$", r"\1"),  # an interval: keep its start
    (rf"[T ]00:00(?::00(?:\.0+)?)? ({_TIME})", r" \1"),  # a date at midnight, and then its time
    (rf"^({_TIME}(?: [AP]M)?),? (\d+[-/.]\w+[-/.]\d+)$", r"\2 \1"),  # the time before the date
    (r"([-/]\d\d|/\d{4})[-:](\d\d)[.:](\d\d)[.:](\d\d)", r"\1 \2:\3:\4"),  # `2024-01-31-12.00.00`
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?", r"\1-\2-\3 "),
    (r"^(\d{8}):(\d{4})$", r"\1T\2"),
    (r"(\d)[時时시] ?(\d\d?)[分분] ?(\d\d?)[秒초]", r"\1:\2:\3"),
    (r"(^|\D)(\d\d?)[h時时시] ?(\d\d)[分분]?$", r"\1\2:\3"),  # `12h30`
    (rf"({_TIME}) ?([ap])\.?(?: ?m\.)?$", r"\1 \2m"),  # `1:30 p`, `1:30 p. m.`
    (r"^(\d{1,3})(?: ?d(?:ays?)?,? |\.)(\d\d?:\d\d:\d\d)", r"\1 days \2"),  # elapsed: `1.02:00:00`
    (NO_HOUR, r"0:\1"),
    (SHORT_DATE, r"\1/\2/\3"),
)
# An abbreviation such as `EST` means what it does in the first of these zones that uses it. So CST
# is Chicago's, as in RFC 822. IST is left out, since India, Ireland and Israel all use it.
_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Halifax", "America/Anchorage", "Pacific/Honolulu", "Europe/London", "Europe/Lisbon"),
    *("Europe/Paris", "Europe/Helsinki", "Europe/Moscow", "Africa/Johannesburg", "Asia/Tokyo"),
    *("Asia/Seoul", "Australia/Sydney", "Australia/Adelaide", "Australia/Perth"),
    "Pacific/Auckland",
)
_ABBREVIATION = re.compile(r":[\d.,]+ ?(?:[AP]M )?([A-Z]{3,4})(?: \d{4})?$")


def respelled(text: str) -> str:
    """Apply every rule to one cell, to classify it. A date with no year gets a stand-in year."""
    for pattern, replacement in (*_RULES, (NO_YEAR, r"\1 2000 \2")):
        text = re.sub(pattern, replacement, text)
    return text


def find_rules(
    texts: Sequence[str], saved: float, zone: tzinfo | None
) -> tuple[tuple[Rule, ...], list[str]]:
    """The rules for a column with these cells, and a sentence on each thing that they assume."""
    some, notes = [*texts[:20], *texts[-20:]], []
    rules = [rule for rule in _RULES if any(re.search(rule[0], text) for text in some)]
    # In `12:00-13:00`, the second half may be an offset from UTC or the end of an interval. An
    # offset takes one or two values, and an end takes many.
    if len({end[2] for text in some if (end := re.search(_UNTIL, text))}) > 2:
        rules.append((_UNTIL, r"\1"))
    if 2 * sum(bool(re.search(NO_YEAR, text)) for text in some) > len(some):
        year = _first_year(texts, saved)
        rules.append((NO_YEAR, rf"\1 {year} \2"))
        notes.append(f"The dates have no year, so they are read as starting in {year}.")
    names = (_ABBREVIATION.search(text) for text in some if not re.search(r":.*[+-]\d", text))
    for name in sorted({name[1] for name in names if name} - {"UTC"}):
        if offsets := zone_offsets(name, zone):
            rules += [
                (rf"(\b|\d){key}( \d{{4}})?$", rf"\1{offset}\2") for key, offset in offsets.items()
            ]
            known = " and ".join(f"{key} is UTC{offset}" for key, offset in offsets.items())
            notes.append(f"{known}; --timezone names another zone.")
        elif zone is None:
            notes.append(f"The zone {name} is not used; name it with --timezone.")
    return tuple(dict.fromkeys(rules)), notes


def _first_year(texts: Sequence[str], saved: float) -> int:
    """The year in which yearless dates start: the latest that puts the first before `saved`.

    All the dates must exist in that year, so a 29 February means a leap year.
    """
    dates = {match[1]: None for text in texts if (match := re.search(NO_YEAR, text))}
    latest = datetime.fromtimestamp(saved + DAY, UTC).year  # The file's zone may be ahead of UTC.
    for year in range(latest, latest - 8, -1):
        days = [[midnight(f"{date} {year}", order) for order in ("dmy", "mdy")] for date in dates]
        all_exist = all(any(map(math.isfinite, own)) for own in days)
        if all_exist and any(day <= saved + DAY for day in days[0]):
            return year
    return latest


@lru_cache(maxsize=64)
def zone_offsets(name: str, given: tzinfo | None = None) -> dict[str, str]:
    """For `EST` or `EDT`, the offsets of both, as `-0500` and `-0400`. Empty if it is unknown."""
    with suppress(ZoneInfoNotFoundError):
        for zone in (*filter(None, [given]), *map(ZoneInfo, _ZONES)) if name.isupper() else ():
            seasons = (datetime(2024, month, 15, tzinfo=zone) for month in (1, 7))
            if name in (offsets := {f"{moment:%Z}": f"{moment:%z}" for moment in seasons}):
                return offsets
    return {}


def zone_in(heading: str) -> tzinfo | None:
    """The fixed zone that a column's name gives, as `Time (UTC)`, `GMT-05:00` or `CET` do."""
    if match := re.search(r"\b(?:UTC|GMT)(?: ?([+-])([01]?\d):?([0-5]\d)?)?\b", heading):
        offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    for name in re.findall(r"\b[A-Z]{3,4}\b", heading):
        if offset_text := zone_offsets(name).get(name):
            return datetime.strptime(offset_text, "%z").tzinfo
    return None
