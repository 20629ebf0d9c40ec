"""Which columns of a table tell the time.

A clock is one or more columns, its *parts*: a main one, and then ever finer ones, such as a date,
an hour and a minute. A column qualifies by its cells, which must parse as times and mostly advance.
Its name is only a hint, which breaks ties and lowers the evidence that the cells must give.

Of several candidates the most complete wins: a date with its time, then an epoch such as Unix time,
then a date with numbers after it, then elapsed time, and last a time of day or a date alone.
"""

import re
from collections.abc import Sequence

import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import COMPACT, DAY
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank
from stream_kde.adapters.files.account import FileError, listed
from stream_kde.adapters.files.cells import Kind, kind_of, without_unit
from stream_kde.adapters.files.clock import UNITS, in_seconds
from stream_kde.adapters.files.respelling import SHORT_DATE, zone_offsets
from stream_kde.adapters.files.sample import Sample, run_one_way

Names = tuple[str, ...]
# For each column of a clock, a key of `UNITS` if it is a count, or else what its text holds.
Parts = dict[str, str | Kind]

_TIME_WORD = re.compile(
    r"time|date|datum|fecha|elapsed|epoch|^(zeit|temps|tiempo|tijd|tempo)", re.I
)
_DATE_PARTS = (UNITS["year"].spellings, r"mm|mo|mon|month", r"dd|dy|day")
_YEAR = r"(19|20)\d\d"
_AFTER_A_TIME = re.compile(r"[ap]m|z|(utc|gmt)?([+-]\d\d:\d\d)?", re.I)
_SERIALS = 25_570, 73_050  # A spreadsheet's numbers for the days from 1970 to 2099.
_LATEST_EPOCH = 3e9  # Unix time in 2065. More seconds than this count from LabVIEW's 1904.
_HINTED, _UNHINTED = 100, 200  # `_rank` of a name with, and without, a word such as "time"
# What may follow a date, an hour or a minute: that part's length in seconds, and the possible units
# of the next column. Unless that column is named for its unit, its largest value must reach the
# number beside the unit: 1, 2, 3 after a date may number devices, so hours must reach 12.
# Any other part can be followed only by a column that is named as a fraction of a second.
_FINER: dict[str | Kind, tuple[float, dict[str, float]]] = {
    Kind.DATE: (DAY, {"h": 12, "d": 0, "hhmm": 100, "hhmmss": 10_000, "s": np.inf}),
    "h": (3600, {"min": 30}),
    "min": (60, {"s": 30}),
}
_WITHIN_A_SECOND = 1, dict.fromkeys(("ms", "us", "ns"), np.inf)


def find_parts(given: Names, sample: Sample, time_unit: str | None, *, as_text: bool) -> Parts:
    """The clock's columns, each with its unit or kind: those `given`, or else the best found.

    With `as_text` the user has given a format, which parses all the columns as one text.
    """
    names = given or _main_columns(sample)
    if as_text:
        return dict.fromkeys(names, Kind.TEXT)
    kinds = {name: _kind(name, sample) for name in names}
    parts: Parts = {}
    if _is_numbered_date(names[:3], sample):
        parts = dict.fromkeys(names[:3], Kind.DATE)
    elif is_year_and_day(names[:2], sample):
        parts = dict.fromkeys(names[:2], Kind.DATE)
    elif kinds[names[0]] is Kind.NUMBER and Kind.TEXT not in kinds.values():
        # A number beside a time of day is a spreadsheet's date.
        time_unit = time_unit or ("excel" if Kind.TIME_OF_DAY in kinds.values() else None)
        parts, time_unit = {names[0]: time_unit or _unit_of(names[0], sample)}, None
    for name in names[len(parts) :]:
        # A number before some text is part of that text, as in `14`, `Jul`, `01:00`.
        if any(kinds[later] is not Kind.NUMBER for later in names[names.index(name) :]):
            parts[name] = kinds[name]
            continue
        span, units = _next_units(parts)
        unit = time_unit or _named_unit(name, sample) or _finer_unit(name, parts, sample)
        parts[name] = unit or (next(iter(units)) if span > 1 else "s")
    return parts if given else _extended(parts, sample)


def is_year_and_day(names: Names, sample: Sample) -> bool:
    """Whether two columns could be a year and the day of that year, as `2024,45`."""
    return (
        len(names) == 2
        and _all_match(names[0], _YEAR, sample)
        and _all_match(names[1], r"[0-3]?\d?\d", sample)
        and not _is_called(names[1], _DATE_PARTS[1])
    )


def clocks_side_by_side(sample: Sample, first: Names) -> list[Names]:
    """Split columns such as `time,a,time,b` into a group for each sensor, with its clock first.

    `first` is the clock found for the whole table. The list is empty if it has no such groups.
    """
    names, kind = sample.names, _kind(first[0], sample)
    clocks = [name for name in names if _kind(name, sample) is kind]
    if kind is Kind.NUMBER:
        clocks = [name for name in clocks if re.sub(r"[_.]\d+$", "", name) == names[0]]
    step = names.index(clocks[1]) if clocks[1:] else 0
    if first != names[:1] or step < 2 or tuple(clocks) != names[::step] or len(names) % step == 1:
        return []
    if any(map(sample.constant, clocks)) or len({tuple(sample.cells[n]) for n in clocks}) == 1:
        return []
    return [names[start : start + step] for start in range(0, len(names), step)]


def _main_columns(sample: Sample) -> Names:
    """The columns that the clock starts with, by the order of preference at the top of the file."""
    moments, days, hours, numbers, texts = (
        _of_kind(kind, sample)
        for kind in (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY, Kind.NUMBER, Kind.TEXT)
    )
    # A spreadsheet may write a date as its midnight, with the time of day in another column.
    if moments and hours and _all_match(moments[0], r".*[T ]00:00(:00(\.0+)?)?", sample):
        days.insert(0, moments.pop(0))
    if moments and not sample.constant(moments[0]):
        return (moments[0],)
    counts = [name for name in numbers if _counts_time(name, sample)]
    if moments and not (hours or counts):
        return (moments[0],)
    date = tuple(days[:1]) or _date_in_parts(sample, hours)
    if date and hours:
        return (*date, hours[0])
    if epochs := [name for name in counts if sample.median(name) >= EARLIEST_SET_CLOCK]:
        return (epochs[0],)
    if date[1:] or (date and len(_extended({date[0]: Kind.DATE}, sample)) > 1):
        return date
    hinted = [name for name in counts if _rank(name) <= _HINTED or _is_a_unit(name)]
    if found := hinted or hours or days or counts or [n for n in texts if _rank(n) < _HINTED]:
        _refuse_doubtful(found[0], days, sample)
        return (found[0],)
    raise FileError(
        f"none of the columns {listed(sample.names)} is clearly the time; name it with --time, "
        "or give the rows a second with --rate"
    )


def _extended(parts: Parts, sample: Sample) -> Parts:
    """Add the columns that directly follow `parts` and refine them: finer units, `PM` or a zone."""
    for name in sample.names[max(map(sample.names.index, parts)) + 1 :]:
        cells = list(filter(None, sample.varied[name]))
        if sample.kinds[name] is Kind.NUMBER and (unit := _finer_unit(name, parts, sample)):
            parts = parts | {name: unit}
        elif (
            cells
            and all(_AFTER_A_TIME.fullmatch(cell) or zone_offsets(cell) for cell in cells)
            and not _read_together((*parts, name), Kind.TEXT, sample)
        ):
            parts = parts | {name: Kind.TEXT}
        else:
            break
    return parts


def _finer_unit(name: str, parts: Parts, sample: Sample) -> str | None:
    """The unit of column `name` if it subdivides the last of `parts`, as hours do a date.

    Its values must fit within that part, as 0 to 24 hours do in a day. Unless it is named for the
    unit, they must also advance between rows that have the same cells in `parts`.
    """
    span, units = _next_units(parts)
    values, earlier = sample.values(name), np.array([sample.cells[part] for part in parts])
    counts = sample.numbers(name).read(sample.block[name][: earlier.shape[1]])
    tied = (earlier[:, 1:] == earlier[:, :-1]).all(axis=0)
    advances = run_one_way(counts[:-1][tied], counts[1:][tied])
    for unit, least in units.items() if len(values) else ():
        seconds = in_seconds(values, unit)
        is_named = _is_called(name, UNITS[unit].spellings + "|mm" * (unit == "min"))
        fits = 0 <= seconds.min() <= seconds.max() <= span - (unit == "d")
        if fits and (is_named or (advances and values.max() >= least)):
            return unit
    return None


def _next_units(parts: Parts) -> tuple[float, dict[str, float]]:
    kinds = list(parts.values())
    return _FINER.get(kinds[-1], _WITHIN_A_SECOND) if Kind.DATE in kinds else _WITHIN_A_SECOND


def _unit_of(name: str, sample: Sample) -> str:
    """The unit of a clock's main column of numbers, from its name, its size or its steps."""
    cells, size, values = sample.cells[name], sample.median(name), sample.values(name)
    if 2 * len(set(cells)) < len(cells) and re.fullmatch(r"1\.\d{1,5}E\+1\d", cells[0]):
        raise FileError(
            f"times such as {cells[0]} in column {name!r} have lost their last digits, as happens "
            "when a spreadsheet saves long numbers; use the original file, or give --rate"
        )
    if (unit := _named_unit(name, sample)) and not (unit == "s" and size > _LATEST_EPOCH):
        return unit
    if size >= EARLIEST_SET_CLOCK:
        return _epoch_of(size) or "epoch"
    # Take the unit with the evenest steps: 940, 950, 1000 are even only as 9:40, 9:50, 10:00.
    readings = {unit: in_seconds(values, unit) for unit in ("s", "hhmm", "hhmmss")}
    valid = (unit for unit, times in readings.items() if np.isfinite(times).all())
    unit = max(valid, key=lambda unit: np.sum(np.diff(readings[unit], 2) == 0))
    if unit != "s" or not _SERIALS[0] <= values.min(initial=np.inf) <= _SERIALS[1]:
        return unit
    # Numbers near 45,000 may be seconds or a spreadsheet's days. They are days if the step is an
    # odd fraction that makes whole seconds, as 0.000694 days make a minute.
    step = float(np.median(np.abs(np.diff(values)))) if len(values) > 1 else 0.0
    in_days = abs(step * DAY - round(step * DAY)) < 0.1 and abs(step - round(step, 4)) > 1e-7
    if in_days or "date" in name.lower():
        return "excel"
    raise FileError(
        f"times such as {size:.10g} in column {name!r} could be a spreadsheet's dates or "
        "seconds; say which with --time-unit excel or --time-unit s"
    )


def _epoch_of(count: float) -> str | None:
    """The epoch (Unix, LabVIEW, Windows or .NET) that puts a count in 2001 to 2065, if any."""
    for unit in ("epoch", "labview", "filetime", "dotnet"):
        if EARLIEST_SET_CLOCK <= in_seconds(np.array([count]), unit)[0] < _LATEST_EPOCH:
            return unit
    return None


def _counts_time(name: str, sample: Sample) -> bool:
    """Whether a column of numbers is a clock. A name like `T` or `response_time` is not enough."""
    bare, values = without_unit(name), sample.values(name)
    if clock_rank(bare) is not None and bare not in DOUBTFUL_CLOCKS:
        return True
    if sample.constant(name):
        return False
    # Epoch times need not advance, since rows may be shuffled or grouped by sensor.
    if (size := sample.median(name)) >= EARLIEST_SET_CLOCK and _epoch_of(size):
        return sample.one_way(name) or bool(np.ptp(values) < 0.1 * size)
    if _is_a_unit(name) or bare == "t" or _TIME_WORD.search(name):
        return sample.one_way(name)
    if name != sample.names[0] or not sample.names[1:] or not sample.one_way(name):
        return False
    # With no hint, a first column that advances is the time, unless it numbers the rows or is in
    # a unit such as `(Hz)`.
    steps = np.abs(np.diff(values))
    numbers_rows = np.mean(steps <= 1) > 0.95 and np.isin(steps, (0, 1)).any()
    return bool(_named_unit(name, sample) or (bare == name and not numbers_rows))


def _date_in_parts(sample: Sample, hours: Sequence[str]) -> Names:
    """Find a date spread over columns, as `2024,1,31` or `Jan,31`. `hours` hold times of day."""
    names = sample.names
    for place, name in enumerate(names):
        if name in hours[:1]:
            for run in (names[max(place - size, 0) : place] for size in (3, 2, 1)):
                if run and _read_together((*run, name), Kind.MOMENT, sample):
                    return run
        if hours and "date" in name.lower() and _all_match(name, r"[3-6]\d{4}", sample):
            return (name,)  # as a spreadsheet numbers its days
        if _is_called(name, _DATE_PARTS[0]) or _all_match(name, _YEAR, sample):
            near = names[place : place + 3] + names[max(place - 2, 0) : place]
            named = tuple(next((n for n in near if _is_called(n, p)), "") for p in _DATE_PARTS)
            for run in (named, names[place : place + 3], names[max(place - 2, 0) : place + 1]):
                if all(run) and _is_numbered_date(run, sample):
                    return run
            # A count after a year is its day only if it is named so, or a time of day follows.
            if not hours and is_year_and_day(pair := names[place : place + 2], sample):
                clock = _extended(dict.fromkeys(pair, Kind.DATE), sample)
                if len(clock) > 2 or _is_called(pair[1], "doy"):
                    return pair
    return ()


def _refuse_doubtful(name: str, days: Sequence[str], sample: Sample) -> None:
    """Refuse column `name` as the clock if it does not advance, or another seems part of it."""
    kind = _kind(name, sample)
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
        parts += [other for other in rest if kind_of(other) is Kind.TIME_OF_DAY]  # as headings
    else:
        parts = [day for day in days if not sample.constant(day)]
        parts += [other for other in rest if _is_called(other, "doy")]
    if parts:
        raise FileError(
            f"column {parts[0]!r} seems part of the date or time, beside {name!r}; give each time "
            "a row, name its columns with --time, and their form with --time-format or --time-unit"
        )


def _of_kind(kind: Kind, sample: Sample) -> list[str]:
    """The columns of one kind, with the likeliest clock first.

    Those with few distinct values, such as the export's start in every row, go last.
    """
    found = [name for name in sample.names if _kind(name, sample) is kind]
    most = max((sample.levels[name] for name in found if kind is not Kind.NUMBER), default=0)
    return sorted(found, key=lambda n: (sample.constant(n), 3 * sample.levels[n] < most, _rank(n)))


def _kind(name: str, sample: Sample) -> Kind:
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


def _rank(name: str) -> int:
    """How strongly a name suggests a clock, 0 being the strongest."""
    rank = clock_rank(without_unit(name))
    return rank if rank is not None else _HINTED if _TIME_WORD.search(name) else _UNHINTED


def _named_unit(name: str, sample: Sample) -> str | None:
    """The unit at the end of a name, as in `Time (ms)` or `time_ms`, or in the row below it."""
    for text in (name, sample.units[name], sample.numbers(name).unit):
        words = re.findall(r"[^\W_A-Z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", text)
        for key, unit in UNITS.items():
            if words and re.fullmatch(unit.spellings, words[-1], re.I):
                return key
    return None


def _is_a_unit(name: str) -> bool:
    """Whether a column is called `millis`, `seconds` or the like, and no more."""
    return any(_is_called(name, UNITS[unit].spellings) for unit in ("s", "ms", "us", "ns"))


def _is_called(name: str, spellings: str) -> bool:
    # A repeated name, such as a second `MM`, has had its column's number added.
    return re.fullmatch(rf"(?:{spellings})(?:_\d+)?", name, re.I) is not None


def _is_numbered_date(names: Names, sample: Sample) -> bool:
    return len(names) == 3 and _read_together(names, Kind.DATE, sample, "-")


def _read_together(names: Names, kind: Kind, sample: Sample, between: str = " ") -> bool:
    """Whether some columns' cells, joined, are of this kind in nearly every row."""
    rows = zip(*(sample.cells[name] for name in names), strict=True)
    kinds = [kind_of(between.join(row)) for row in rows]
    return kinds.count(kind) > 0.9 * len(kinds)


def _all_match(name: str, form: str, sample: Sample) -> bool:
    """Whether a column's cells have this form, but for a stray one."""
    cells = [cell for cell in sample.cells[name] if cell]
    if not any(re.fullmatch(form, cell) for cell in cells[:5]):
        return False
    return sum(bool(re.fullmatch(form, cell)) for cell in cells) > 0.95 * len(cells)
