"""From a JSON value to rows, which is how the classifier and the reader both see a message.

An object is one row, with a cell for each value inside it at any depth. A short array of plain
values gives a cell for each channel. Any other array is a single cell that holds further rows.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK, to_number
from stream_kde.adapters.decoding.times import DAY, YEAR_2100, to_time
from stream_kde.adapters.decoding.vocabulary import clock_rank
from stream_kde.adapters.settings import TopicSettings

Path = tuple[str, ...]
# A row's keys, in order: `key` for a plain value, `(key, shape)` for an object, and `(key, None)`
# for `Items`. A value that stands alone has the key None.
Shape = tuple[Any, ...]
Row = tuple[Shape, list[Any]]

MOST_CHANNELS = 64
_NESTED = frozenset((dict, list))
_CHANNELS = tuple(map(str, range(MOST_CHANNELS)))
_ALONE = (None,)


class Items(NamedTuple):
    """An array's JSON values or rows, perhaps with a time for each or a step between them."""

    values: list[Any]
    stamps: list[Any] | None = None
    step: float = 0.0


def row_of(raw: Any, settings: TopicSettings, depth: int) -> Row:
    """`depth` is how many more levels of nesting are allowed."""
    cells: list[Any] = []
    if type(raw) is dict:
        return _object(raw, cells, settings, depth), cells
    if type(raw) is not list:
        return raw if type(raw) is tuple else (_ALONE, [raw])
    return ((None, _array(raw, cells, settings, depth, _step(settings, {}))),), cells


def paths_of(shape: Shape, above: Path = ()) -> Iterator[tuple[Path, bool]]:
    """The keys that lead to each cell of a row, and whether the cell holds `Items`."""
    for part in shape:
        key, inner = part if type(part) is tuple else (part, ())
        path = above if key is None else (*above, key)
        if inner:
            yield from paths_of(inner, path)
        elif inner is None or type(part) is not tuple:
            yield path, inner is None


def dig(record: Any, dotted: str) -> Any:
    """The value under a key or a dotted path of keys, or None."""
    if dotted in record:
        return record[dotted]
    for key in dotted.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _object(record: dict[str, Any], cells: list[Any], settings: TopicSettings, depth: int) -> Shape:
    if not depth:
        raise RefusedError("too_deep")
    keys = tuple(record)
    if keys and keys[0][:1].isdigit() and _are_times(keys):
        cells.append(Items(list(record.values()), list(keys)))
        return ((None, None),)
    if "svalue" in record and ";" in str(record["svalue"]):  # Domoticz's channels
        record = record | {"svalue": str(record["svalue"]).split(";")}
    if _NESTED.isdisjoint(map(type, record.values())):
        cells += record.values()
        return keys
    shape: list[Any] = []
    step = math.nan
    if list in map(type, record.values()):
        step = _step(settings, record)
        if columns := _timed_columns(record, settings):
            stamps, *others = (record[key] for key in columns)
            rows = [(columns[1:], list(row)) for row in zip(*others, strict=True)]
            shape.append((None, None))
            cells.append(Items(rows, stamps))
        spent = columns or (("dt",) if step > 0 else ())
        record = {key: record[key] for key in keys if key not in spent} if spent else record
    for key, raw in record.items():
        if type(raw) is dict:
            shape.append((key, _object(raw, cells, settings, depth - 1)))
        elif type(raw) is list:
            shape.append((key, _array(raw, cells, settings, depth - 1, step)))
        else:
            shape.append(key)
            cells.append(raw)
    return tuple(shape)


def _array(
    items: list[Any], cells: list[Any], settings: TopicSettings, depth: int, step: float
) -> Shape | None:
    if not depth:
        raise RefusedError("too_deep")
    if not items:
        return ()
    first = items[0]
    pairs = type(first) is list and all(type(item) is list and len(item) == 2 for item in items)
    if pairs and _is_time(first[0], settings):
        cells.append(Items([item[1] for item in items], [item[0] for item in items]))
    elif 0 < step < 1e9 and type(first) is not dict:
        cells.append(Items(items, None, step))
    elif len(items) <= MOST_CHANNELS and _NESTED.isdisjoint(map(type, items)):
        cells += items
        return _CHANNELS[: len(items)]
    else:
        cells.append(Items(items))
    return None


def _timed_columns(record: dict[str, Any], settings: TopicSettings) -> tuple[str, ...]:
    """The key of an array of times, then those of the arrays of values that go with it."""
    plain = {
        key: raw
        for key, raw in record.items()
        if type(raw) is list and raw and _NESTED.isdisjoint(map(type, raw))
    }
    for key, stamps in plain.items() if len(plain) > 1 else ():
        if _is_time(stamps[0], settings):
            # Without a clock's name, they might be the totals of three phases.
            span = to_time(stamps[-1])[0] - to_time(stamps[0])[0]
            unnamed = len(stamps) > 2 and 0 < abs(span) < 30 * DAY and settings.clock != "device"
            others = [other for other in plain if other != key and len(plain[other]) == len(stamps)]
            if others and (key == settings.time or clock_rank(key) is not None or unnamed):
                return key, *others
    return ()


def _is_time(raw: Any, settings: TopicSettings) -> bool:
    return to_time(raw)[0] >= (-math.inf if settings.clock == "device" else EARLIEST_SET_CLOCK)


def _are_times(keys: tuple[str, ...]) -> bool:
    """Fewer than three epochs could be serial numbers."""
    if not (":" in keys[0] or (len(keys) > 2 and len(keys[0]) > 9)):
        return False
    return all(EARLIEST_SET_CLOCK < to_time(key)[0] < YEAR_2100 for key in keys)


def _step(settings: TopicSettings, record: dict[str, Any]) -> float:
    """Seconds between the samples of the blocks in an object, or NaN if its arrays are none."""
    given = settings.rate or settings.step or ("dt" if "t0" in record else math.nan)
    number = to_number(dig(record, given)) if isinstance(given, str) else given
    return 1 / number if settings.rate and number else number
