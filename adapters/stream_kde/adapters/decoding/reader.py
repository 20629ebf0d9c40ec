"""Reads a message's rows into readings, by the roles that their fields have been given."""

import math
from collections.abc import Callable
from typing import Any

from stream_kde.adapters.decoding import senml
from stream_kde.adapters.decoding.json_rows import MOST_CHANNELS, Items, Row, paths_of, row_of
from stream_kde.adapters.decoding.layouts import Layout, Names, is_known
from stream_kde.adapters.decoding.line_protocol import point_of
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.roles.quality import is_bad
from stream_kde.adapters.decoding.roles.sampled import Role, Verdict
from stream_kde.adapters.decoding.scalars import (
    EARLIEST_SET_CLOCK,
    resembles_number,
    split_unit,
)
from stream_kde.adapters.decoding.sources import POSITION, Labels, Place, Source
from stream_kde.adapters.decoding.times import FARTHEST_TIME, ticks_per_second, to_time
from stream_kde.adapters.decoding.units import converted, in_first_unit, unit_of
from stream_kde.adapters.names import MAIN_FIELD, fields_of, series_name, source_name
from stream_kde.adapters.readings import Found
from stream_kde.adapters.settings import Limits

# A row at the top of a message, with the labels, time and unit that its format states.
Record = tuple[Row, Labels, float | None, Any]
Count = Callable[[str, str, int], None]

_CHARACTERS_PER_ENTRY = 200


class UnknownFieldError(Exception):
    """A row has a field with no role yet. Classify the message, and read it again."""


class Reader:
    """`units` holds each series' first unit, to which its later readings are converted."""

    def __init__(self, limits: Limits, units: dict[str, str]) -> None:
        self._limits, self._units = limits, units
        self._found: list[Found] = []
        self._received, self._last_try = 0.0, False
        self.notes: list[tuple[str, str, int]] = []
        """What it left out or assumed, as reason, place and number. The caller clears these."""
        self.rows: list[tuple[Layout, list[Any]]] = []
        """Those of the last message."""
        self.batched = False
        """Whether the last message may have held several readings of one series."""
        self.cached = 0
        """A measure of the memory that its layouts take."""

    def records(self, source: Source, payload: bytes, received: float) -> list[Record]:
        """The rows at the top of a payload in JSON, SenML or line protocol."""
        document, settings, depth = parse(payload), source.settings, self._limits.depth
        if type(document) is list and senml.is_pack(document):
            source.states_labels = source.states_fields = True
            records: list[Record] = []
            for path, value, time, unit in senml.resolve(document, received):
                if unit in senml.PLACES and settings.include is None:
                    self.notes.append(("private", source_name(source.topic), 1))
                else:
                    own_time = None if settings.clock == "arrival" else time
                    records.append(self.stated(source, path, value, own_time, unit))
            return records
        if type(document) is str and "=" in document:
            self._received = received
            if points := self._points(source, document):
                return points
        return [(row_of(document, settings, depth), (), None, None)]

    def stated(
        self, source: Source, path: tuple[str, ...], value: Any, time: float | None, unit: Any
    ) -> Record:
        """A value whose format gives its name, time and unit."""
        for key in reversed(path):
            value = {key: value}
        return row_of(value, source.settings, self._limits.depth), (), time, unit

    def read(
        self, source: Source, records: list[Record], received: float, *, last_try: bool = False
    ) -> list[Found]:
        """On the `last_try` a field with no role is a reading, and raises no UnknownFieldError."""
        found: list[Found] = []
        self._last_try = last_try
        self._found, self._received, self.rows = found, received, []
        self.batched = len(records) > 1 or source.states_fields
        for row, labels, time, unit in records:
            start = len(found)
            self._row(source, source.top, row, labels, time)
            if unit:
                self._convert(start, ("",), unit)
        if len(found) > self._limits.fields and len({r[0] for r in found}) > self._limits.fields:
            raise RefusedError("too_many_fields")
        return found

    def time_of(self, source: Source, raw: Any) -> float | None:
        """A stamp in seconds; None if the arrival time has to serve."""
        clock = source.settings.clock
        if clock == "arrival" or raw is None:
            return None
        if type(raw) is float and EARLIEST_SET_CLOCK < raw < FARTHEST_TIME:
            return raw
        if type(raw) is int and EARLIEST_SET_CLOCK < raw < 1e20:
            return raw / ticks_per_second(raw)
        time, zoneless = to_time(raw, source.zone, self._received)
        if time != time or (time < EARLIEST_SET_CLOCK and clock != "device"):
            reason = "clock_unset" if time == time else "clock_unreadable"
            self.notes.append((reason, source.topic, 1))
            return None
        if zoneless:
            self.notes.append(("zoneless_time", source.topic, 1))
        return time

    def _points(self, source: Source, text: str) -> list[Record]:
        lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
        records: list[Record] = []
        for labels, fields, stamp in filter(None, map(point_of, lines)):
            source.states_labels, kept = True, source.settings.identity
            labels = labels if kept is None else tuple(each for each in labels if each[0] in kept)
            row = row_of(fields, source.settings, self._limits.depth)
            records.append((row, labels, self.time_of(source, stamp), None))
        if 0 < len(records) < len(lines):
            self.notes.append(("malformed", source.topic, len(lines) - len(records)))
        return records

    def _row(
        self, source: Source, place: Place, row: Row, labels: Labels, time: float | None
    ) -> None:
        cells, found = row[1], self._found
        layout: Layout = place.layouts.get(row[0]) or self._lay_out(source, place, row)
        if layout.watched and layout.watched(cells) != layout.usual:
            source.surprised = True
        if layout.hopeful and self._finds_readings(source, layout, cells):
            self._row(source, place, row, labels, time)
            return
        self.rows.append((layout, cells))
        for number, key, sole in layout.labels:
            if cells[number] is not None and (text := str(cells[number])) != sole:
                labels = (*labels, (key, text))
        names = layout.named.get(labels) or self._name(layout, labels)
        start, has_units = len(found), source.settings.units
        for clocks, readings in names.readings:
            stamp = cells[clocks[0]] if clocks else time
            if clocks and not (type(stamp) is float and EARLIEST_SET_CLOCK < stamp < FARTHEST_TIME):
                stamp = self._stamp(source, clocks, cells, time)
            for number, series in readings:
                raw = cells[number]
                if type(raw) is float and not has_units:
                    found.append((series, raw, stamp))
                elif type(raw) is int and -1e18 < raw < 1e18 and not has_units:
                    found.append((series, float(raw), stamp))
                else:
                    found.append(self._from_text(source, series, raw, stamp))
        if layout.is_plain and not names.private:
            return
        for number, inner, clocks in layout.arrays:
            stamp = self._stamp(source, clocks, cells, time)
            self._items(source, inner, cells[number], labels, stamp)
        if layout.private or names.private:
            self.notes.append(("private", names.source, 1))
        if layout.left_out:
            self.notes.append(("not_a_reading", names.left_out, len(layout.left_out)))
        for number, scope in layout.units:
            self._convert(start, scope, cells[number])
        for flag, scope, clocks in layout.flags:
            if is_bad(flag.verdict, cells[flag.number]):
                stamp = self._stamp(source, clocks, cells, time)
                absent = [name for name in layout.absent(names.source) if _covers(scope, name)]
                found[start:] = [
                    (series, math.nan if _covers(scope, series) else value, at)
                    for series, value, at in found[start:]
                ] + [(series, math.nan, stamp) for series in absent]

    def _items(
        self, source: Source, place: Place, items: Items, labels: Labels, time: float | None
    ) -> None:
        values, stamps, step = items
        depth = self._limits.depth - place.prefix.count(".")
        by_position = False
        if not (stamps or step):
            verdict = source.learnt.verdicts.get(place.prefix + POSITION)
            if verdict is None and not self._last_try:
                raise UnknownFieldError
            by_position = verdict is None or verdict.role is Role.IDENTITY
        if by_position and len(values) > MOST_CHANNELS:
            series = series_name(source_name(source.topic, labels), place.path)
            self.notes.append(("long_array", series, 1))
            return
        self.batched |= not by_position
        # A block with no time of its own ends on arrival.
        start = self._received - step * (len(values) - 1) if time is None else time
        own, series, found = place, "", self._found
        for position, item in enumerate(values):
            if stamps:
                time = self.time_of(source, stamps[position])
            elif step:
                time = start + step * position
            elif by_position:
                own = place.positions.get(position) or place.at(position)
            if series and type(item) is float:
                found.append((series, item, time))
                continue
            size = len(found)
            self._row(source, own, row_of(item, source.settings, depth), labels, time)
            # In a block of samples, the first number shows the series of all the others.
            if type(item) is float and len(found) > size and not by_position:
                series = found[size][0]

    def _stamp(
        self, source: Source, clocks: tuple[int, ...], cells: list[Any], time: float | None
    ) -> float | None:
        for number in clocks:
            if (stamp := self.time_of(source, cells[number])) is not None:
                return stamp
        return time

    def _from_text(self, source: Source, series: str, raw: Any, time: float | None) -> Found:
        """Whatever is no number starts a gap, so that the reading before it is not held on."""
        value, settings = source.number(raw), source.settings
        if value != value and resembles_number(raw):
            self.notes.append(("not_a_number", series, 1))
        if settings.units:
            return self._in_unit(series, value, time, split_unit(raw, settings.decimal_comma)[1])
        return series, value, time

    def _finds_readings(self, source: Source, layout: Layout, cells: list[Any]) -> bool:
        """Whether a number in this row has made a reading of a field that was left out."""
        place, found = layout.place, False
        for number, path, verdict in layout.hopeful:
            raw = cells[number]
            is_word = type(raw) is bool or (type(raw) is str and (raw[30:] or raw[:1].isalpha()))
            if is_word and not source.settings.booleans:
                continue
            value = source.number(raw)
            # Among hexadecimal codes, a long one is now and then all digits.
            is_number = value == value and not (type(raw) is str and raw[6:])
            if value % 1 > 0 or (is_number and verdict.role is Role.TEXT):
                source.learnt.verdicts[place.key(path)], found = Verdict(Role.READING), True
                place.layouts.clear()
            elif verdict.role is Role.TEXT and resembles_number(raw):
                series = series_name(source_name(source.topic), (*place.path, *path))
                self.notes.append(("not_a_number", series, 1))
        return found

    def _lay_out(self, source: Source, place: Place, row: Row) -> Layout:
        paths = list(paths_of(row[0]))
        if len(paths) > self._limits.fields:
            raise RefusedError("too_many_fields")
        longest = max((sum(map(len, path)) for path, _ in paths), default=0)
        if len(source.topic) + len(place.prefix) + longest > self._limits.name_length:
            raise RefusedError("name_too_long")
        known = all(is_array or is_known(source, place, path) for path, is_array in paths)
        if not (known or self._last_try):
            raise UnknownFieldError
        self.cached += 1 + len(paths) * (1 + longest // _CHARACTERS_PER_ENTRY)
        layout = place.layouts[row[0]] = Layout(source, place, *row)
        return layout

    def _name(self, layout: Layout, labels: Labels) -> Names:
        names = layout.name(labels)
        sizes = [len(series) for _, readings in names.readings for _, series in readings]
        if max([len(names.source), *sizes]) > self._limits.name_length:
            raise RefusedError("name_too_long")
        self.cached += 1 + len(sizes) // 2 + sum(sizes) // _CHARACTERS_PER_ENTRY
        layout.named[labels] = names
        return names

    def _convert(self, start: int, scope: tuple[str, ...], unit: object) -> None:
        """Bring the readings since `start` to their series' units."""
        if text := unit_of(unit):
            found, units = self._found, self._units
            for place in range(start, len(found)):
                if units.get(series := found[place][0]) != text and _covers(scope, series):
                    found[place] = self._in_unit(*found[place], text)

    def _in_unit(self, series: str, value: Any, time: float | None, unit: str) -> Found:
        full = len(self._units) > 2 * self._limits.series and series not in self._units
        if value != value or full:
            return series, value, time
        series, factor, shift = in_first_unit(self._units, series, unit)
        return series, converted(value, factor, shift), time


def _covers(scope: tuple[str, ...], series: str) -> bool:
    return f"{fields_of(series) or MAIN_FIELD}.".startswith(scope)
