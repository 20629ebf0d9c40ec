"""Reads a message into readings, by the roles that its topic's fields have been given."""

import math
from collections.abc import Callable
from typing import Any, cast

from stream_kde.adapters.decoding import senml
from stream_kde.adapters.decoding.json_rows import MOST_CHANNELS, Block, Row, Shape, metric, row_of
from stream_kde.adapters.decoding.layouts import Cell, Labels, Layout, Named
from stream_kde.adapters.decoding.line_protocol import point_of
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.quality import is_bad
from stream_kde.adapters.decoding.roles.sampled import Field, Role, Verdict
from stream_kde.adapters.decoding.scalars import resembles_number, split_unit, to_number
from stream_kde.adapters.decoding.times import EARLIEST_SET_CLOCK, FARTHEST_TIME, to_time
from stream_kde.adapters.decoding.topic_fields import Topic
from stream_kde.adapters.decoding.units import converted, in_first_unit, unit_of
from stream_kde.adapters.decoding.vocabulary import POSITION
from stream_kde.adapters.names import series_name, source_name
from stream_kde.adapters.readings import Found
from stream_kde.adapters.settings import Limits

Count = Callable[[str, str, int], None]
"""A callback for what was left out or assumed: the reason, the topic or series, and how many."""

_CHARACTERS_PER_ENTRY = 50
_NO_CLOCKS: tuple[int, ...] = ()


class Reader:
    """Reads one message at a time, and converts readings to their series' unit in `units`."""

    topic: Topic
    """The topic of the last message."""

    def __init__(
        self, limits: Limits, units: dict[str, str], note: Count = lambda *_: None
    ) -> None:
        self._limits, self._units, self._note = limits, units, note
        self._found: list[Found] = []
        self._received = 0.0
        self.rows: list[tuple[Layout, list[Any], int, int]] = []
        """The last message's rows: layout, cells, parent row's index (or -1), position in array."""
        self.batched = False
        """Whether the last message may have held several readings of one series."""
        self.cached = 0
        """The rough size of the layouts and names cached so far, so the decoder can limit it."""

    def read(
        self, topic: Topic, document: Any, received: float, again: bool = False
    ) -> list[Found]:
        """The readings in a parsed payload, which may be SenML or the text of line protocol."""
        if type(document) is not dict and not topic.address:
            document = self._translated(topic, document, received)
        found = self._found = []
        self.topic, self._received, self.rows, self.batched = topic, received, [], False
        row = row_of(document, topic.settings, self._limits.depth)
        self._row(topic.layouts.get(row[0]) or self._lay_out(topic.layouts, row, None), row[1])
        if len(found) > self._limits.fields and len({r[0] for r in found}) > self._limits.fields:
            raise RefusedError("too_many_fields")
        # `_try_as_reading` clears the layouts if a field's role changes. Then read once more.
        return found if topic.layouts or again else self.read(topic, document, received, True)

    def _translated(self, topic: Topic, document: Any, received: float) -> Any:
        """SenML and line protocol as plain records. Anything else stays as it is."""
        if type(document) is list and senml.is_pack(document):
            records = list(senml.resolve(document, received))
            hidden = () if topic.settings.include else senml.PLACES
            public = [metric(*record) for record in records if record[-1] not in hidden]
            if len(public) < len(records):
                self._note("private", source_name(topic.name), len(records) - len(public))
            return public
        if type(document) is not str or "=" not in document:
            return document
        lines = [line for line in map(str.strip, document.split("\n")) if line and line[0] != "#"]
        points = list(filter(None, (point_of(line, topic.settings.identity) for line in lines)))
        if 0 < len(points) < len(lines):
            self._note("malformed", topic.name, len(lines) - len(points))
        return points[0] if len(points) == 1 else points or document

    def _row(
        self,
        layout: Layout,
        cells: list[Any],
        labels: Labels = (),
        time: float | None = None,
        parent: int = -1,
        position: int = 0,
    ) -> None:
        """Add a row's readings. An array's item starts with the labels and time of its `parent`."""
        if layout.watched and layout.watched(cells) != layout.usual:
            self.topic.surprised = True
        for hopeful in layout.hopeful:
            raw = cells[hopeful.number]
            if not (type(raw) is bool or (type(raw) is str and raw[:1].isalpha())):
                self._try_as_reading(hopeful, raw)
        here, found = len(self.rows), self._found
        self.rows.append((layout, cells, parent, position))
        for number, key, first in layout.labels:
            if cells[number] is not None and (text := str(cells[number])) != first:
                labels = (*labels, (key, text))
        slots, notes = layout.named.get(labels) or self._name(layout, labels)
        stamp, timed_by = time, _NO_CLOCKS
        for number, series, clocks, qualifiers, cell in slots:
            if clocks != timed_by:
                timed_by, stamp = clocks, cells[clocks[0]] if clocks else None
                if not (type(stamp) is float and EARLIEST_SET_CLOCK < stamp < FARTHEST_TIME):
                    stamp = self._time(clocks, cells, time)
            raw, start = cells[number], len(found) if qualifiers else 0
            if cell is None and type(raw) is float:
                found.append((series, raw, stamp))
            elif cell is None and type(raw) is int and -1e18 < raw < 1e18:
                found.append((series, float(raw), stamp))
            elif cell and cell.layouts is not None:
                self._items(cell, raw, labels, stamp, here)
            elif number >= 0:
                self._value(series, raw, stamp, bool(cell and cell.verdict.with_unit))
            elif any(is_bad(flag.verdict, cells[flag.number]) for flag in qualifiers):
                found.append((series, math.nan, stamp))
            for qualifier in qualifiers:
                verdict, said = qualifier.verdict, cells[qualifier.number]
                if verdict.role is Role.QUALITY:
                    if is_bad(verdict, said):
                        found[start:] = [(name, math.nan, at) for name, _, at in found[start:]]
                elif said and said != self._units.get(series) and (unit := unit_of(said)):
                    found[start:] = [self._in_unit(*reading, unit) for reading in found[start:]]
        for note in notes:
            self._note(*note)

    def _items(self, cell: Cell, items: list[Row], labels: Labels, time: Any, parent: int) -> None:
        """Read an array's items: as a batch if they have a time or label, or else as channels."""
        array, known, topic = cell.field, cast("dict[Shape, Layout]", cell.layouts), self.topic
        layouts = [known.get(item[0]) or self._lay_out(known, item, array) for item in items]
        if array.path not in topic.learnt.verdicts:
            are_records = any(layout.is_record for layout in layouts)
            role = Role.IGNORED if are_records else Role.IDENTITY
            topic.learnt.verdicts[array.path] = Verdict(role)
            topic.surprised |= not are_records
        by_position = topic.learnt.verdicts[array.path].role is Role.IDENTITY
        self.batched |= not by_position
        depth, is_too_long = array.path.index(POSITION), by_position and len(items) > MOST_CHANNELS
        if is_too_long:
            self._note("long_array", series_name(source_name(topic.name), array.path[:depth]), 1)
        for position, (layout, (_, cells)) in enumerate(zip(layouts, items, strict=True)):
            if is_too_long:
                self.rows.append((layout, cells, parent, position))  # A review may find a clock.
            else:
                own = (*labels, (depth, str(position))) if by_position else labels
                self._row(layout, cells, own, time, parent, position)

    def _value(self, series: str, raw: Any, time: float | None, with_unit: bool) -> None:
        """Add a cell's reading. If it is no number, add NaN, which ends the last value's hold."""
        settings, unit = self.topic.settings, None
        if type(raw) is Block:
            self._block(series, raw, time, with_unit)
            return
        if settings.units or (with_unit and type(raw) is str):
            raw, unit = split_unit(raw, settings.decimal_comma)
        value = to_number(raw, settings.booleans, settings.decimal_comma)
        if value != value and resembles_number(raw):
            self._note("not_a_number", series, 1)
        reading = series, value, time
        self._found.append(reading if unit is None else self._in_unit(*reading, unit))

    def _block(self, series: str, block: Block, time: float | None, with_unit: bool) -> None:
        """Add a block's samples. If it has no times at all, its last sample is at the arrival."""
        (values, step, stamps), settings, self.batched = block, self.topic.settings, True
        start = self._received - step * (len(values) - 1) if time is None else time
        earliest = math.inf if settings.clock == "arrival" else EARLIEST_SET_CLOCK
        for position, raw in enumerate(values):
            at: Any = stamps[position] if stamps else start + step * position
            if stamps and not (type(at) is float and earliest < at < FARTHEST_TIME):
                at = None if earliest == math.inf else self._time((position,), stamps, None)
            if type(raw) is float and not settings.units:
                self._found.append((series, raw, at))
            else:
                self._value(series, raw, at, with_unit)

    def _in_unit(self, series: str, value: Any, time: float | None, unit: str) -> Found:
        is_full = len(self._units) > 2 * self._limits.series and series not in self._units
        if value != value or is_full:
            return series, value, time
        series, factor, shift = in_first_unit(self._units, series, unit)
        return series, converted(value, factor, shift), time

    def _time(self, clocks: tuple[int, ...], cells: Any, outer: float | None) -> float | None:
        """The time on the first of these clocks that is usable, or else that of the outer row."""
        settings = self.topic.settings
        for number in clocks:
            if (raw := cells[number]) is None:
                continue
            time, zoneless = to_time(raw, settings.zone, self._received)
            if time >= EARLIEST_SET_CLOCK or (time == time and settings.clock == "device"):
                if zoneless:
                    self._note("zoneless_time", self.topic.name, 1)
                return time
            self._note("clock_unset" if time == time else "clock_unreadable", self.topic.name, 1)
        return outer

    def _try_as_reading(self, cell: Cell, raw: Any) -> None:
        """Make a field a reading if text turns to a number, or a suspected PIN has a fraction."""
        topic, value, is_text = self.topic, self.topic.number(raw), cell.verdict.role is Role.TEXT
        # A string of over six digits proves nothing: a hexadecimal code may have no letter.
        if value % 1 > 0 or (is_text and value == value and not (type(raw) is str and raw[6:])):
            topic.learnt.verdicts[cell.field.path] = Verdict(Role.READING)
            topic.layouts.clear()
        elif is_text and resembles_number(raw):
            self._note("not_a_number", series_name(source_name(topic.name), cell.field.path), 1)

    def _lay_out(self, layouts: dict[Shape, Layout], row: Row, array: Field | None) -> Layout:
        layout = layouts[row[0]] = self.topic.lay_out(row, array, self._limits)
        self.cached += 1 + len(row[1])
        return layout

    def _name(self, layout: Layout, labels: Labels) -> Named:
        slots, _ = named = layout.name(self.topic.name, labels, self.topic.settings)
        sizes = [len(slot[1]) for slot in slots] + [len(text) for _, text in labels]
        if sizes and max(sizes) > self._limits.name_length:
            raise RefusedError("name_too_long")
        self.cached += 1 + sum(sizes) // _CHARACTERS_PER_ENTRY
        layout.named[labels] = named
        return named
