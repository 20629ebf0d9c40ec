"""Which columns of a table tell the time.

The evidence is in the cells: they read as a time, and on the whole they advance. A name is a
hint. It chooses between columns that are equally good, and lowers the evidence that is needed.

The fullest clock wins: a date with its time, then an epoch, then a date in numbered parts, then
the time elapsed, and last a time of day or a date alone.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import COMPACT
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank, plain
from stream_kde.adapters.files.account import FileError, listed
from stream_kde.adapters.files.cells import Kind, kind_of, without_unit
from stream_kde.adapters.files.clock import EPOCH, UNITS, in_seconds
from stream_kde.adapters.files.respelling import zone_offsets
from stream_kde.adapters.files.sample import Sample

Names = tuple[str, ...]

_DATE_PARTS = (r"y{2,4}|yr|year", r"mm|mo|mon|month", r"dd|dy|day")
# The parts of a time of day, with how many of each make the part before it.
TIME_PARTS = {"h": 24, "min": 60, "s": 60, "ms": 1000}
_TIME_WORD = re.compile(
    r"time|date|datum|fecha|elapsed|epoch|^(zeit|temps|tiempo|tijd|tempo)", re.I
)
SHORT_DATE = r"^([0-3]\d)([0-3]\d)([0-3]\d)\b"  # `240131` or `310124`
SERIALS = 25_570, 73_050  # A spreadsheet's numbers for the days from 1970 to 2099.
_HINTED, _UNHINTED = 100, 200  # ranks, after those of the usual names for a clock
_AFTER_A_TIME = re.compile(r"[ap]m|z|(utc|gmt)?([+-]\d\d:\d\d)?", re.I)
_LATEST_EPOCH = 3e9  # 2065; from there on, seconds are LabVIEW's


def find_columns(sample: Sample) -> Names:
    """The columns that together make a row's time, the largest part first."""
    moments, days, hours = (
        _of_kind(kind, sample) for kind in (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY)
    )
    counts = [name for name in _of_kind(Kind.NUMBER, sample) if _counts_time(name, sample)]
    if moments and hours and _all_match(moments[0], r".*[T ]00:00(:00(\.0+)?)?", sample):
        days.insert(0, moments.pop(0))
    if moments and not (sample.constant(moments[0]) and (hours or counts)):
        return _with_suffixes((moments[0],), sample)
    if hours and (date := tuple(days[:1]) or _date_before(hours[0], sample)):
        return _with_suffixes((*date, hours[0]), sample)
    if hours and (serials := [name for name in sample.names if _is_serial_date(name, sample)]):
        return serials[0], hours[0]
    if epochs := [name for name in counts if sample.median(name) >= EARLIEST_SET_CLOCK]:
        return _with_suffixes((epochs[0],), sample)
    if date := _numbered_date(sample):
        last = max(date, key=sample.names.index)
        return (*date, *(hours[:1] or _time_after(last, date, sample)))
    if days and (parts := _time_after(days[0], (days[0],), sample)):
        return (days[0], *parts)
    hinted = [name for name in counts if _rank(name) <= _HINTED or _is_a_unit(name, sample)]
    named = [name for name in _of_kind(Kind.TEXT, sample) if _rank(name) < _HINTED]
    if found := hinted or hours or days or counts or named:
        _refuse_doubtful(found[0], days, sample)
        return _with_suffixes((found[0],), sample) if found is hours else (found[0],)
    raise FileError(
        f"none of the columns {listed(sample.names)} is clearly the time; name it with --time, "
        "or give the rows a second with --rate"
    )


def clocks_side_by_side(sample: Sample, first: Names) -> list[Names]:
    """Where each sensor has a time of its own, as in `time,a,time,b`, each one's columns.

    The first of each is its clock. Empty if the table is not of that shape.
    """
    names, kind = sample.names, clock_kind(first[0], sample)
    clocks = [name for name in names if clock_kind(name, sample) is kind]
    if kind is Kind.NUMBER:
        clocks = [name for name in clocks if re.sub(r"[_.]\d+$", "", name) == names[0]]
    step = names.index(clocks[1]) if clocks[1:] else 0
    if first != names[:1] or step < 2 or tuple(clocks) != names[::step] or len(names) % step == 1:
        return []
    if any(map(sample.constant, clocks)) or len({tuple(sample.cells[n]) for n in clocks}) == 1:
        return []
    return [names[start : start + step] for start in range(0, len(names), step)]


def clock_kind(name: str, sample: Sample) -> Kind:
    """A column's kind, knowing that `20240131` may be a date and `18.00.00` a time."""
    kind = sample.kinds[name]
    if kind is Kind.NUMBER:
        if _all_match(name, COMPACT + r"([01]\d|2[0-4])([0-5]\d([0-5]\d(\.\d+)?)?)?", sample):
            return Kind.MOMENT
        short = "date" in name.lower() and _all_match(name, SHORT_DATE, sample)
        return Kind.DATE if short or _all_match(name, COMPACT, sample) else kind
    place = sample.names.index(name)
    after_date = place and sample.kinds[sample.names[place - 1]] is Kind.DATE
    dotted = after_date and _all_match(name, r"[0-2]?\d(\.[0-5]\d){2}", sample)
    return Kind.TIME_OF_DAY if dotted else kind


def named_unit(name: str, sample: Sample) -> str | None:
    """The unit at the end of a name, as in `Time (ms)` or `time_ms`, or in the row below it."""
    for text in (name, sample.units[name], sample.numbers(name).unit):
        words = re.findall(r"[^\W_A-Z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", text)
        for key, unit in UNITS.items():
            if words and re.fullmatch(unit.spellings, words[-1], re.I):
                return key
    return None


def epoch_unit(name: str, sample: Sample) -> str | None:
    """The epoch in which a column's numbers are times between 2001 and 2065, if there is one."""
    size = np.array([sample.median(name)])
    fitting = (
        unit
        for unit in (EPOCH, "labview", "filetime", "dotnet")
        if EARLIEST_SET_CLOCK <= in_seconds(size, unit)[0] < _LATEST_EPOCH
    )
    return next(fitting, None)


def packed_unit(name: str, sample: Sample) -> str | None:
    """How a column holds times of day, if it may: as `930`, as `93000`, or as parts of a day."""
    values = sample.values(name)
    if len(values) and 0 <= values.min() < values.max() < 1:
        return "d"
    for unit, last, minutes in (("hhmm", 2400, values), ("hhmmss", 240_000, values // 100)):
        if _are_within(values, 0, last) and minutes.max() >= 100:
            return unit if max((values % 100).max(), (minutes % 100).max()) < 60 else None
    return None


def is_year(name: str, sample: Sample) -> bool:
    return sample.kinds[name] is Kind.NUMBER and _are_within(sample.values(name), 1900, 2100)


def _of_kind(kind: Kind, sample: Sample) -> list[str]:
    """Those that advance come first: the start of an export, in every row, is a poor clock."""
    found = [name for name in sample.names if clock_kind(name, sample) is kind]
    most = max((sample.levels[name] for name in found if kind is not Kind.NUMBER), default=0)
    return sorted(found, key=lambda n: (sample.constant(n), 3 * sample.levels[n] < most, _rank(n)))


def _rank(name: str) -> int:
    """How strongly a name suggests a clock, 0 being the strongest."""
    rank = clock_rank(without_unit(name))
    return rank if rank is not None else _HINTED if _TIME_WORD.search(name) else _UNHINTED


def _counts_time(name: str, sample: Sample) -> bool:
    """Whether a column of numbers is a clock. `T` and `response_time` are more often not."""
    bare = without_unit(name)
    if clock_rank(bare) is not None and bare not in DOUBTFUL_CLOCKS:
        return True
    if sample.constant(name):
        return False
    is_first = name == sample.names[0]
    if not sample.one_way(name):
        # Rows may be shuffled, or list one sensor after another, and still have an epoch.
        values = sample.values(name)
        return bool(epoch_unit(name, sample) and np.ptp(values) < 0.1 * np.median(values))
    if (
        epoch_unit(name, sample)
        or _is_a_unit(name, sample)
        or bare == "t"
        or _TIME_WORD.search(name)
    ):
        return True
    # With no hint, a first column that advances is the time, unless it numbers the rows or is in
    # a unit such as `(Hz)`.
    steps = np.abs(np.diff(sample.values(name)))
    numbers_rows = np.mean(steps <= 1) > 0.95 and np.isin(steps, (0, 1)).any()
    unnamed = bare == name and not numbers_rows
    return is_first and len(sample.names) > 1 and bool(named_unit(name, sample) or unnamed)


def _is_a_unit(name: str, sample: Sample) -> bool:
    """Whether a column is called `millis`, `seconds` or the like, and no more."""
    whole = len(name.split()) == 1 and plain(name) == plain(without_unit(name))
    return whole and named_unit(name, sample) in ("s", "ms", "us", "ns")


def _is_serial_date(name: str, sample: Sample) -> bool:
    """Whether a column holds a spreadsheet's numbers for dates, each in several rows."""
    if sample.kinds[name] is not Kind.NUMBER or not _are_within(sample.values(name), *SERIALS):
        return False
    repeats = 2 * sample.levels[name] < len(sample.values(name))
    return "date" in name.lower() or (repeats and sample.one_way(name))


def _refuse_doubtful(name: str, days: Sequence[str], sample: Sample) -> None:
    """A name alone does not make a clock, and a date or a time of day may be only part of one."""
    kind = clock_kind(name, sample)
    if kind is Kind.NUMBER and not sample.constant(name) and not sample.one_way(name, 2):
        raise FileError(
            f"column {name!r} neither rises nor falls, so it may not be the time; name the "
            "time with --time, or pass over the lines above the header with --skip"
        )
    rest = [other for other in sample.names if other != name]
    if kind is Kind.TIME_OF_DAY:
        parts = [other for other in rest if _is_called(other, "day|doy|date")]
    elif kind is Kind.DATE:
        texts = (other for other in rest if sample.kinds[other] is Kind.TEXT)
        parts = [other for other in texts if _all_match(other, r".*\d[:h.]\d\d.*", sample)]
    else:
        parts = [day for day in days if not sample.constant(day)]
    if parts:
        raise FileError(
            f"column {parts[0]!r} seems part of the date or time, beside {name!r}; name the "
            "time's columns with --time, and give their form with --time-format or --time-unit"
        )


def _date_before(hour: str, sample: Sample) -> Names:
    """The columns before a time of day that, joined to it, read as a date, as `Jul`, `14` do."""
    place = sample.names.index(hour)
    for start in range(max(place - 3, 0), place):
        rows = zip(*(sample.cells[name] for name in sample.names[start : place + 1]), strict=True)
        kinds = [kind_of(" ".join(row)) for row in rows]
        if kinds.count(Kind.MOMENT) > 0.9 * len(kinds):
            return sample.names[start:place]
    return ()


def _with_suffixes(names: Names, sample: Sample) -> Names:
    """With the columns after the last that belong to it: `PM`, a zone, or parts of a second."""
    for after in sample.names[sample.names.index(names[-1]) + 1 :]:
        cells = list(filter(None, sample.varied[after]))
        if sample.kinds[after] is Kind.NUMBER:
            units = (UNITS[unit] for unit in ("ms", "us", "ns"))
            sizes = [unit.size for unit in units if _is_called(after, unit.spellings)]
            within = sizes and sizes[0] * sample.values(after).max(initial=0) < 1
            return (*names, after) if within else names
        if not cells or not all(_AFTER_A_TIME.fullmatch(c) or zone_offsets(c) for c in cells):
            break
        if kind_of(" ".join(sample.cells[name][0] for name in (*names, after))) is Kind.TEXT:
            break
        names = (*names, after)
    return names


def _numbered_date(sample: Sample) -> Names:
    """A date as numbers in three columns, or as a year and the day of that year."""
    names = sample.names
    trios = [names[start : start + 3] for start in range(len(names) - 2)]
    named = tuple(next((n for n in names if _is_called(n, part)), "") for part in _DATE_PARTS)
    for date in (*trios, named):
        if all(map(_is_called, date, _DATE_PARTS)):
            return date
    for date in trios:
        if is_year(date[0], sample) or is_year(date[2], sample):
            rows = zip(*(sample.cells[name] for name in date), strict=True)
            if all(kind_of("-".join(row)) is Kind.DATE for row in rows if any(row)):
                return date
    for year, day in pairwise(names):
        if is_year(year, sample) and _are_within(sample.values(day), 1, 366):
            return year, day
    return ()


def _time_after(last: str, date: Sequence[str], sample: Sample) -> Names:
    """The columns after a date that hold its hour, minute and so on, or all of them as `2359`.

    With no name to say so, such a column covers much of its range, and advances in those rows
    that the parts before it do not tell apart.
    """
    parts: list[str] = []
    tied = np.ones(max(len(sample.cells[last]) - 1, 0), bool)
    following = sample.names[sample.names.index(last) + 1 :]
    for after, (unit, size) in zip(following, TIME_PARTS.items(), strict=False):
        if sample.kinds[after] is not Kind.NUMBER:
            break
        for earlier in (*date, *parts):
            cells = np.array(sample.cells[earlier])
            tied &= cells[1:] == cells[:-1]
        steps = np.diff(sample.numbers(after).read(sample.block[after][: len(tied) + 1]))[tied]
        fewer, more = sorted((np.sum(steps > 0), np.sum(steps < 0)))
        advances, values = more > 20 * fewer, sample.values(after)
        if not parts and advances and (packed_unit(after, sample) or _is_a_unit(after, sample)):
            return (after,)
        covers = _are_within(np.floor(values), 0, size) and np.ptp(values) >= size / 2
        spellings = UNITS[unit].spellings + "|mm" * (unit == "min")
        if not (_is_called(after, spellings) or (advances and covers and unit != "ms")):
            break
        parts.append(after)
    return tuple(parts)


def _is_called(name: str, spellings: str) -> bool:
    # A repeated name, such as a second `MM`, has had its column's number added.
    return re.fullmatch(rf"(?:{spellings})(?:_\d+)?", name, re.I) is not None


def _all_match(name: str, form: str, sample: Sample) -> bool:
    """Whether a column's cells have this form, but for a stray one."""
    cells = [cell for cell in sample.cells[name] if cell]
    if not any(re.fullmatch(form, cell) for cell in cells[:5]):
        return False
    return sum(bool(re.fullmatch(form, cell)) for cell in cells) > 0.95 * len(cells)


def _are_within(values: np.ndarray, low: int, high: int) -> bool:
    """Whether there are values, and all are whole numbers from `low` to `high`."""
    return len(values) > 0 and bool(np.all((low <= values) & (values <= high) & (values % 1 == 0)))
