"""From a JSON value to rows, which is how the classifier and the reader both see a message.

An object is one row, with a cell for each value inside it at any depth. A short array of plain
values gives a cell for each channel. Any other array is a single cell that holds a row for each
item, and a run of samples of one field is a single cell that holds a `Block`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from stream_kde.adapters.decoding import vocabulary
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.sampled import Field, Path
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK, to_number
from stream_kde.adapters.decoding.times import DAY, YEAR_2100, to_time
from stream_kde.adapters.decoding.vocabulary import POSITION, SECRETS, TAGS, TIME, UNIT, Hint, plain
from stream_kde.adapters.settings import TopicSettings

# A row's keys in order: `key` for a plain value, `(key, shape)` for an object, and `(key, None)`
# for an array of rows. So `{"a": 1, "b": {"c": 2}}` is the row `("a", ("b", ("c",))), [1, 2]`.
Shape = tuple[Any, ...]
Row = tuple[Shape, list[Any]]

MOST_CHANNELS = 64
_CHANNELS = tuple(map(str, range(MOST_CHANNELS)))
_NO_KEY = "<no key>"  # for a value that stands alone
_NESTED, _PLAIN = frozenset((dict, list)), frozenset((float, int, str, bool, type(None)))


class Block(NamedTuple):
    """A cell that holds samples: `step` seconds apart, or each with one of the `stamps`."""

    values: tuple[Any, ...]
    step: float
    stamps: tuple[Any, ...] = ()


def row_of(record: Any, settings: TopicSettings, depth: int) -> Row:
    """Flatten a JSON value, of at most `depth` levels, into a row. A tuple is a row already."""
    if type(record) is not dict:
        if type(record) is not list:
            return record if type(record) is tuple else ((_NO_KEY,), [record])
        record = {_NO_KEY: record}
    if not depth:
        raise RefusedError("too_deep")
    keys = tuple(record)
    if keys and "0" <= keys[0] < ":" and _are_times(keys):  # The first starts with a digit.
        record = {_NO_KEY: _timed(keys, tuple(record.values()))}
    elif "svalue" in record and ";" in str(record["svalue"]):  # Domoticz's channels
        record = record | {"svalue": str(record["svalue"]).split(";")}
    elif _NESTED.isdisjoint(map(type, record.values())):
        return keys, [*record.values()]
    if list in map(type, record.values()):
        record = _with_arrays_read(record, settings)
    shape: list[Any] = []
    cells: list[Any] = []
    for key, raw in record.items():
        if type(raw) is dict or type(raw) is tuple:
            inner, own = row_of(raw, settings, depth - 1)
            shape.append((key, inner))
            cells += own
        elif type(raw) is list:
            shape.append((key, None))
            cells.append([row_of(item, settings, depth - 1) for item in raw])
        else:
            shape.append(key)
            cells.append(raw)
    return tuple(shape), cells


def metric(path: Path, value: Any, time: float | None, unit: str) -> Row | dict[str, Any]:
    """A SenML or Sparkplug value, with its stated time and unit, in a form that `row_of` takes."""
    if len(path) == 1 and type(value) is not list:
        return (UNIT, TIME, path[0]), [unit, time, value]
    for key in reversed(path):
        value = {key: value}
    return {UNIT: unit, TIME: time, **value}


@lru_cache(maxsize=32)
def fields_of_row(shape: Shape, array: Path, longest: int) -> list[Field]:
    """A `Field` for each cell of a row. `array` is the path of the array that holds it, or ()."""
    above, cells = vocabulary.without_positions(array), list(_paths(shape))
    objects: dict[Path, dict[str, str]] = defaultdict(dict)
    for within, _ in cells:
        if sum(map(len, above + within)) > longest:
            raise RefusedError("name_too_long")
        for depth, key in enumerate(within):
            objects[within[:depth]][plain(key)] = key
    fields = []
    for within, is_array in cells:
        path, key, beside = above + within, plain(("", *within)[-1]), objects[within[:-1]]
        hint = (
            Hint.STATED
            if within[:1] in ((TIME,), (UNIT,), (TAGS,))
            else vocabulary.hint_of(path, beside)
        )
        if is_array:
            path, hint = (*(path if within else array), POSITION), Hint.POSITION
        elif UNIT in objects[()] and hint not in (*SECRETS, Hint.STATED):  # SenML or Sparkplug
            hint = Hint.MAYBE_TIME if hint in (Hint.CLOCK, Hint.MAYBE_TIME) else Hint.QUANTITY
        fields.append(Field(path, within, key, hint, beside))
    return fields


def _paths(shape: Shape, above: Path = ()) -> Iterator[tuple[Path, bool]]:
    """For each cell of a row: the keys that lead to it, and whether it holds an array."""
    for part in shape:
        key, inner = part if type(part) is tuple else (part, None)
        path = above if key == _NO_KEY else (*above, key)
        yield from [(path, part is not key)] if inner is None else _paths(inner, path)


def _with_arrays_read(record: dict[str, Any], settings: TopicSettings) -> dict[str, Any]:
    """A copy of an object, with each array replaced according to what it holds.

    A few plain values become a row of channels, and samples of one field a `Block`. Parallel
    arrays, as in `{"ts": [...], "flow": [...]}`, become one list of rows that each have a `TIME`.
    """
    step, record = _step(record, settings), dict(record)
    if step and "t0" in record:
        record.pop("dt", None)
    if len(record) > 1 and (columns := _timed_columns(record, settings)):
        shape, rows = (TIME, *columns[1:]), zip(*map(record.pop, columns), strict=True)
        record[_NO_KEY] = [(shape, list(row)) for row in rows]
    unread = () if settings.include or settings.roles else vocabulary.RADIO
    for key, items in record.items():
        if type(items) is not list:
            continue
        kinds = set(map(type, items))
        if plain(key) in unread:
            record[key] = len(items)  # LoRaWAN gateway reports are left out, so skip parsing them.
        elif kinds <= _PLAIN and step and items:
            record[key] = Block(tuple(items), step)
        elif kinds <= _PLAIN and len(items) <= MOST_CHANNELS:
            record[key] = _CHANNELS[: len(items)], items
        elif kinds == {list} and set(map(len, items)) == {2} and _is_time(items[0][0], settings):
            record[key] = _timed(*zip(*items, strict=True))
        elif kinds == {list} and step and _NESTED.isdisjoint(map(type, chain(*items))):
            channels = enumerate(zip(*items, strict=False))  # as in [[x, y, z], [x, y, z]]
            record[key] = {str(number): Block(values, step) for number, values in channels}
    return record


def _timed(stamps: tuple[Any, ...], values: tuple[Any, ...]) -> Block | list[dict[str, Any]]:
    """Pair values with their times: as a `Block` if all are scalars, or else as an object each."""
    if _NESTED.isdisjoint(map(type, stamps + values)):
        return Block(values, 0, stamps)
    pairs = zip(stamps, values, strict=True)
    return [{TIME: time} | (raw if type(raw) is dict else {_NO_KEY: raw}) for time, raw in pairs]


def _timed_columns(record: dict[str, Any], settings: TopicSettings) -> tuple[str, ...]:
    """The keys of an object's parallel arrays, that of the times first; () if none holds times."""
    arrays = {key: raw for key, raw in record.items() if type(raw) is list and raw}
    for key, stamps in arrays.items() if len(arrays) > 1 else ():
        if _is_time(stamps[0], settings):
            # Large meter totals look like epochs, so an unnamed array must span under 30 days.
            span = to_time(stamps[-1])[0] - to_time(stamps[0])[0]
            unnamed = len(stamps) > 2 and 0 < abs(span) < 30 * DAY and settings.clock != "device"
            is_clock = key == settings.time or vocabulary.clock_rank(key) is not None or unnamed
            alike = (k for k, values in arrays.items() if len(values) == len(stamps))
            columns = [k for k in alike if _NESTED.isdisjoint(map(type, arrays[k]))]
            if is_clock and key in columns and columns[1:]:
                return key, *(other for other in columns if other != key)
    return ()


def _is_time(raw: Any, settings: TopicSettings) -> bool:
    earliest = -math.inf if settings.clock == "device" else EARLIEST_SET_CLOCK
    return not (type(raw) is float and raw < earliest) and to_time(raw)[0] >= earliest


def _are_times(keys: tuple[str, ...]) -> bool:
    """Whether an object's keys are all times. One or two epochs could be serial numbers instead."""
    if not (":" in keys[0] or (len(keys) > 2 and len(keys[0]) > 9)):
        return False
    return all(EARLIEST_SET_CLOCK < to_time(key)[0] < YEAR_2100 for key in keys)


def _step(record: dict[str, Any], settings: TopicSettings) -> float:
    """The seconds between the samples in an object's arrays, or 0 if they are not samples."""
    given: Any = settings.rate or settings.step or ("dt" if "t0" in record else 0)
    if not given:
        return 0
    if isinstance(given, str):
        keys, given = [given] if given in record else given.split("."), record
        for key in keys:
            given = given.get(key) if type(given) is dict else None
    number = to_number(given)
    return 0 if not 1e-9 < number < 1e9 else 1 / number if settings.rate else number
