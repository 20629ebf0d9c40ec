"""Which files are parts of one recording: a logger's daily files, or a rotated log.

Their paths are alike but for a date or a number, and their times follow one another. A number
could also name a device, as in `tank2.csv`, so numbered tables must follow with hardly a gap.
Numbered logs may have gaps, since their topics say whose readings they hold.
"""

import calendar
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from stream_kde.adapters.decoding.times import ORDERS, midnight

_WORDS = *calendar.month_name[1:], *calendar.month_abbr[1:], *calendar.day_name
_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-_./]?[01]\d|\d\d[-_.]\d\d[-_.](?:19|20)?\d\d)(?:[-_./:TZ ]?\d|Z)*"
    rf"|(?:\d+[-_ ]?)?(?<![a-z])(?:{'|'.join(_WORDS)})(?![a-z])(?:[-_ ]?\d)*",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)")
_NESTED_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)/([01]\d)/([0-3]\d)(?!\d)")
_SIX_DIGITS = re.compile(r"(?<!\d)(\d\d)(\d\d)(\d\d)(?!\d)")
_PACKED, _ROTATED = re.compile(r"\.(?:gz|bz2|xz)$", re.IGNORECASE), re.compile(r"\.\d+$")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_MOST_GAP, MOST_OVERLAP = 0.02, 0.1  # as shares of the shorter of two files' durations


class Alike(NamedTuple):
    """Paths that differ only in a date, if `dated`, or else in a number, and their common name."""

    paths: tuple[str, ...]
    name: str
    dated: bool


def files_in(paths: Iterable[str]) -> Iterator[str]:
    """The paths, with each folder replaced by the files in and below it."""
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            yield str(Path(path))
            continue
        for file in sorted(Path(path).rglob("*")):
            if file.is_file() and not is_hidden(file.relative_to(path)):
                yield str(file)


def is_hidden(path: Path) -> bool:
    """Whether a path within a folder belongs to the system or to our own state, not to the user."""
    return any(part[0] == "." or part in ("_state", "__MACOSX") for part in path.parts)


def alike(paths: Iterable[str]) -> list[Alike]:
    """The paths in groups that differ only in a date or a number."""
    groups: defaultdict[tuple[Path, bool], list[str]] = defaultdict(list)
    places = {path: _with_dashes(Path(path).absolute()) for path in paths}
    top = Path(os.path.commonpath([place.parent for place in places.values()] or [Path()]))
    for path, place in places.items():
        groups[pattern_of(place.relative_to(top))].append(path)
    return [
        Alike(_by_date(group), pattern.stem.strip("-_. ") or (top / pattern).parent.name, dated)
        for (pattern, dated), group in groups.items()
    ]


def days_named(paths: Sequence[str]) -> dict[str, float]:
    """The date that each of one logger's paths names, as its midnight in UTC. Empty if unknown.

    `01.03.2024` and `240301` can be read in several orders, so the order is taken in which the
    dates span the least time. A lone file's date must be unambiguous, and in its own name.
    """
    places = [_with_dashes(Path(path)) if paths[1:] else Path(Path(path).name) for path in paths]
    texts = [_date_in(place.name) or _date_in(place.parent.name) for place in places]
    orders = {tuple(midnight(text, order) for text in texts) for order in ORDERS}
    spans = sorted((max(own) - min(own), own) for own in orders if all(map(math.isfinite, own)))
    if not spans or (spans[1:] and spans[0][0] == spans[1][0]):
        return {}
    return dict(zip(paths, spans[0][1], strict=True))


def _date_in(name: str) -> str:
    if match := _YEAR_FIRST.search(name):
        return "-".join(match.groups())
    if match := _DATE.search(name):
        return match[0].replace("_", "-")
    return "-".join(match.groups()) if (match := _SIX_DIGITS.search(name)) else ""


def _with_dashes(path: Path) -> Path:
    """`2024/01/31.csv` as `2024-01-31.csv`, so that nested folders count as one date."""
    return Path(_NESTED_DATE.sub(r"\1-\2-\3", path.as_posix()))


def _by_date(paths: list[str]) -> tuple[str, ...]:
    """The paths in the order of their dates, since names such as `31.01.2024` do not sort so."""
    days = days_named(paths)
    return tuple(sorted(paths, key=lambda path: (days.get(path, 0.0), path)))


def pattern_of(path: Path) -> tuple[Path, bool]:
    """The path without its date or its last number, and whether it had a date."""
    plain = Path(_ROTATED.sub("", _PACKED.sub("", str(_with_dashes(path)))))
    stem, parent = _DATE.sub("", plain.stem), _DATE.sub("", str(plain.parent))
    dated = (stem, parent) != (plain.stem, str(plain.parent))
    stem = stem if dated else _LAST_NUMBER.sub("", stem)
    return Path(parent.lstrip("/"), f"{stem}_{plain.suffix}"), dated


def follow(spans: Sequence[tuple[float, float]], *, with_gaps: bool) -> bool:
    """Whether files with these first and last times, in order, are one recording.

    If any two overlap, they come from different devices, and then none is joined.
    """
    gaps = [(b[0] - a[1], min(a[1] - a[0], b[1] - b[0])) for a, b in pairwise(spans)]
    if any(gap < -MOST_OVERLAP * length for gap, length in gaps):
        return False
    return with_gaps or 2 * sum(abs(gap) <= _MOST_GAP * length for gap, length in gaps) > len(gaps)
