"""Puts some messages of a topic before the classifier, as a table for each place in them."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stream_kde.adapters.decoding.field_settings import BY_SETTING, assigned, is_excluded, is_open
from stream_kde.adapters.decoding.json_rows import Items, Path, Row, Shape, paths_of, row_of
from stream_kde.adapters.decoding.layouts import closed_hint
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.reader import Record
from stream_kde.adapters.decoding.roles.classifier import Findings, classify
from stream_kde.adapters.decoding.roles.identity import find_identities, is_named_label
from stream_kde.adapters.decoding.roles.sampled import Codes, Column, Role, Rows, Verdict
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.sources import POSITION, Place, Source
from stream_kde.adapters.decoding.times import to_time
from stream_kde.adapters.decoding.vocabulary import Hint, plain
from stream_kde.adapters.names import field_name

_Cells = dict[Path, tuple[list[int], list[Any]]]
_NUMBERS = frozenset((int, float))


class Examined(NamedTuple):
    key: str  # see `Place.key`
    column: Column
    verdict: Verdict
    wants_more: bool


class _Table(NamedTuple):
    place: Place
    rows: list[Row]
    known: Rows
    positions: list[int]  # Empty unless these are the items of arrays that give them no times.


def examine(
    source: Source,
    messages: Sequence[tuple[list[Record], float]],
    stands: Callable[[Place, Column], Verdict | None],
    depth: int,
    label_keys: frozenset[str],
) -> Iterator[Examined]:
    """A verdict on each field that the settings leave open, unless an earlier one `stands`."""
    records = [(record, received) for own, received in messages for record in own]
    devices: dict[Any, int] = {}
    known = Rows(
        np.array([received if time is None else time for (_, _, time, _), received in records]),
        np.array([devices.setdefault(record[1], len(devices)) for record, _ in records], np.intp),
    )
    tables, settings = (
        deque([_Table(Place(), [r[0] for r, _ in records], known, [])]),
        source.settings,
    )
    while tables:
        place, rows, known, positions = table = tables.popleft()
        earlier = source.learnt.verdicts.get(place.prefix + POSITION)
        if positions and earlier and earlier.role is Role.IDENTITY and not source.learnt.whole:
            known = known.split(_positions(table))  # Its series have been named by position.
        cells, arrays = _by_field(rows)
        arrays = {p: own for p, own in arrays.items() if not closed_hint(source, (*place.path, *p))}
        columns = _columns(source, place, cells)
        given: dict[str, Verdict] = {}
        for column in columns:
            whole = (*place.path, *column.path)
            verdict = assigned(settings, whole, ".".join(column.path))
            verdict = verdict if verdict and not is_open(verdict) else stands(place, column)
            works = column.hint is Hint.CLOCK or is_named_label(column, label_keys)
            if not verdict and is_excluded(settings, whole) and not works:
                verdict = Verdict(Role.IGNORED, BY_SETTING)
            given |= {column.name: verdict} if verdict else {}
        # A device's readings may all be in an array, so their sum stands in for them here.
        sums = [
            _summed(source, path, *held, depth)
            for path, held in arrays.items()
            if columns and rows[1:]
        ]
        given |= {column.name: Verdict(Role.READING) for column in sums}
        found = classify(
            [*columns, *sums],
            known,
            given,
            seek_clock=settings.time is None and not source.states_fields,
            seek_identity=settings.identity is None and not source.states_labels,
            label_keys=label_keys,
        )
        for column in columns:
            if (verdict := found.verdicts[column.name]).why != BY_SETTING:
                yield Examined(place.key(column.path), column, verdict, found.wants_more)
        if positions:
            yield _position(table, columns, found)
        for path, (numbers, held) in arrays.items():
            tables.append(_items(source, place.inside(path), numbers, held, found.rows, depth))


def _by_field(rows: list[Row]) -> tuple[_Cells, _Cells]:
    """For each plain field, and for each array: the rows that have it, and its values there."""
    by_shape: dict[Shape, list[int]] = defaultdict(list)
    for number, (shape, _) in enumerate(rows):
        by_shape[shape].append(number)
    found: tuple[_Cells, _Cells] = ({}, {})
    for shape, numbers in by_shape.items():
        columns = zip(*(rows[number][1] for number in numbers), strict=True)
        for (path, is_array), values in zip(paths_of(shape), columns, strict=True):
            own = found[is_array].setdefault(path, ([], []))
            own[0].extend(numbers)
            own[1].extend(values)
    for cells in found if len(by_shape) > 1 else ():
        for path, (numbers, raws) in cells.items():
            order = sorted(range(len(numbers)), key=numbers.__getitem__)
            cells[path] = sorted(numbers), [raws[place] for place in order]
    return found


def _columns(source: Source, place: Place, cells: _Cells) -> list[Column]:
    objects: dict[Path, dict[str, str]] = defaultdict(dict)
    for path in cells:
        for depth, key in enumerate(path):
            objects[path[:depth]][plain(key)] = field_name(path[: depth + 1])
    columns = []
    for path, (rows, raws) in cells.items():
        beside, numbers = objects[path[:-1]], None
        if _NUMBERS.issuperset(map(type, raws)):
            with suppress(OverflowError):
                numbers = np.array(raws, float)
        if numbers is None:
            levels, codes = _encoded(raws)
            numbers = np.array([source.number(raw) for raw in levels])[codes]
        hint, encode = source.hint((*place.path, *path), beside), partial(_encoded, raws)
        columns.append(
            Column(field_name(path), path, hint, beside, np.array(rows), numbers, encode)
        )
    return columns


def _summed(source: Source, path: Path, rows: list[int], arrays: list[Items], depth: int) -> Column:
    """For each row, the sum of the fractional numbers in the first item of an array."""

    def total(items: Items) -> float:
        cells = row_of(items.values[0], source.settings, depth)[1]
        inner = sum(total(cell) for cell in cells if type(cell) is Items)
        return inner + sum(x for x in cells if type(x) is float and abs(x) < EARLIEST_SET_CLOCK)

    totals = list(map(total, arrays))
    name, encode = f"{field_name(path)}[]", partial(_encoded, totals)
    return Column(name, path, Hint.QUANTITY, {}, np.array(rows), np.array(totals, float), encode)


def _encoded(raws: list[Any]) -> tuple[list[Any], Codes]:
    levels: dict[Any, int] = {}
    codes = [levels.setdefault(raw, len(levels)) for raw in raws]
    return list(levels), np.array(codes, np.intp)


def _items(
    source: Source, place: Place, parents: list[int], arrays: list[Items], known: Rows, depth: int
) -> _Table:
    """Each item starts with the time and the device of the row that holds its array."""
    if (left := depth - place.prefix.count(".")) < 0:
        raise RefusedError("too_deep")
    rows = [row_of(item, source.settings, left) for items in arrays for item in items.values]
    own = np.repeat(parents, [len(items.values) for items in arrays])
    times, start = known.times[own], 0
    positions: list[int] = []
    for values, stamps, step in arrays:
        span = slice(start, start := start + len(values))
        if stamps:
            times[span] = [to_time(stamp)[0] for stamp in stamps]
        times[span] += step * np.arange(len(values))
        positions += range(len(values))
    untimed = any(not (items.stamps or items.step) for items in arrays)
    return _Table(place, rows, Rows(times, known.devices[own]), positions if untimed else [])


def _positions(table: _Table) -> Column:
    every, encode = np.arange(len(table.positions)), partial(_encoded, table.positions)
    return Column(POSITION, (), Hint.IDENTIFIER, {}, every, np.full(len(every), math.nan), encode)


def _position(table: _Table, columns: list[Column], found: Findings) -> Examined:
    """Items that say neither when nor what they are can be told apart only by their place."""
    positions, column = table.positions, _positions(table)
    roles = {found.verdicts[each.name].role for each in columns}
    readings = [each for each in columns if found.verdicts[each.name].role is Role.READING]
    by_position = Role.IDENTITY not in roles and Role.CLOCK not in roles
    if not by_position and Role.IDENTITY not in roles:
        # Items that have one time in each message are channels, and no batch.
        steps = np.diff(found.rows.times)[np.array(positions[1:], np.intp) > 0]
        by_position = not steps.any() and bool(find_identities([column], readings, found.rows))
    verdict = Verdict(Role.IDENTITY if by_position else Role.IGNORED)
    return Examined(table.place.prefix + POSITION, column, verdict, False)
