"""A topic as the decoder knows it: its settings, and the roles that its fields have shown."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate, product
from typing import Any

import msgspec
from msgspec import structs

from stream_kde.adapters.decoding.availability import availability_of
from stream_kde.adapters.decoding.json_rows import Block, Row, Shape, fields_of_row
from stream_kde.adapters.decoding.layouts import Cell, Layout
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.roles.field_settings import names_outright, overruled
from stream_kde.adapters.decoding.roles.first_guess import guess, is_plain, may_be_shown
from stream_kde.adapters.decoding.roles.sampled import Field, Path, Role, Verdict
from stream_kde.adapters.decoding.scalars import split_unit, to_number
from stream_kde.adapters.decoding.sparkplug import address_of
from stream_kde.adapters.decoding.vocabulary import SECRETS, TAGS, Hint, hint_of, path_of_topic
from stream_kde.adapters.names import MAIN_FIELD, field_name, fields_of, labels_of, source_name
from stream_kde.adapters.settings import Limits, TopicSettings

_READING = Verdict(Role.READING)
_MOST_SHARED = 100  # layouts, and cells in each
_shared: dict[Any, Layout] = {}


class Learnt(msgspec.Struct, omit_defaults=True):
    """A topic's field roles, and the sample that they are being learnt from. It is saved."""

    verdicts: dict[Path, Verdict] = {}
    sample: list[tuple[bytes, float]] = []  # payloads and arrival times
    whole: bool = False  # The sample holds every message that the topic's series were made from.
    reviewed: int = 0  # How many messages the sample had at its last review.
    due: int = 0  # How many it will have at its next review. 0 if no sample is being kept.


class Topic:
    """One topic's decoding state. `series` are its existing series; `labels`, device keys."""

    def __init__(
        self,
        name: str,
        settings: TopicSettings,
        learnt: Learnt,
        series: list[str],
        labels: Collection[str],
    ) -> None:
        self.name, self.settings, self.learnt = name, settings, learnt
        self.labels = labels if settings.identity is None else ()
        self.layouts: dict[Shape, Layout] = {}
        self.address, self.availability = address_of(name), availability_of(name)
        self.resends, self.heard = name.startswith("zigbee2mqtt"), -math.inf
        # The same list as `learnt.sample`, until a message holds something that must not be saved.
        self.sample, self.sample_bytes = learnt.sample, 0
        self.surprised = False  # A doubtful field has appeared or changed, so review soon.
        self.is_barren = not learnt.verdicts  # It has given no reading so far.
        # The `@labels` and `.fields` in existing series' names. They restore unsaved roles.
        self._named: Collection[str] = ()
        if series:
            self._named = {f"@{key}" for each in series for key, _ in labels_of(each)}
            self._named |= {f".{fields_of(each) or MAIN_FIELD}" for each in series}

    @cached_property
    def devices(self) -> tuple[str, ...]:
        """The topic's prefixes (`a`, `a/b`, `a/b/c`), any of which may be declared offline."""
        return tuple(accumulate(source_name(self.name).split("/"), "{}/{}".format))

    def number(self, raw: Any) -> float:
        """The number that a cell stands for under the topic's settings, or NaN."""
        settings, raw = self.settings, raw.values[0] if type(raw) is Block else raw
        bare = split_unit(raw, settings.decimal_comma)[0] if settings.units else raw
        return to_number(bare, settings.booleans, settings.decimal_comma)

    def verdict_on(self, field: Field) -> Verdict:
        return overruled(self.learnt.verdicts.get(field.path, _READING), field, self.settings)

    def lay_out(self, row: Row, array: Field | None, limits: Limits) -> Layout:
        """The layout of a row at the top of a message, or in an `array`. New fields get a role."""
        (shape, values), verdicts, cells = row, self.learnt.verdicts, []
        if len(values) > limits.fields:
            raise RefusedError("too_many_fields")
        if len(verdicts) > 2 * limits.fields:  # Keys such as ids never repeat, so bound the memory.
            verdicts = {path: v for path, v in verdicts.items() if v.role is Role.IDENTITY}
            self.learnt.verdicts = verdicts
        fields = fields_of_row(
            shape, array.path if array else (), limits.name_length - len(self.name)
        )
        self.resends |= not array and "linkquality" in shape
        self.labels = () if fields and fields[0].within[:1] == (TAGS,) else self.labels
        for number, field in enumerate(fields):
            if field.hint is Hint.POSITION:
                cells.append(Cell(number, field, _READING, {}))
                continue
            field = self._with_own_hint(field)
            if field.path not in verdicts:
                verdicts[field.path] = self._first_verdict(field, values[number])
            cells.append(Cell(number, field, self.verdict_on(field)))
        return self._layout_of([*cells, *self._absent(cells)], row, array)

    def _layout_of(self, cells: list[Cell], row: Row, array: Field | None) -> Layout:
        """Make a layout, or copy a like topic's, unless the row has an array or a constant."""
        shape, values = row
        if len(cells) > _MOST_SHARED or any(c.layouts == {} or c.verdict.constant for c in cells):
            return Layout(cells, values, array, self.settings)
        given = self.settings.identity, self.settings.clock, self.settings.time
        roles = ((c.field.path, c.field.hint, structs.astuple(c.verdict)) for c in cells)
        key = (shape, array and array.path, given, *map(type, values), *roles)
        if (layout := _shared.get(key)) is None:
            if len(_shared) >= _MOST_SHARED:
                _shared.clear()
            layout = _shared[key] = Layout(cells, values, array, self.settings)
        return layout.for_another_topic()

    def _absent(self, cells: list[Cell]) -> Iterator[Cell]:
        """Cells for known readings that this row flags but omits, so a bad flag starts a gap."""
        flags = [cell for cell in cells if cell.verdict.role is Role.QUALITY]
        here = {cell.field.path for cell in cells} if flags else ()
        for flag in flags:
            for scope, key in product(flag.verdict.of, ((), ("value",), ("Value",), ("v",))):
                known = self.learnt.verdicts.get(path := scope + key)
                if path and known and known.role is Role.READING and path not in here:
                    yield Cell(-1, structs.replace(flag.field, path=path), known)

    def _with_own_hint(self, field: Field) -> Field:
        """The field, with its hint corrected for this topic.

        A bare value takes its hint from the topic, so `car/latitude` is private. An object that
        `include` names passes no hint to its fields, so `location.floor` can be a reading.
        """
        path, hint = field.path, field.hint
        if path in ((), (MAIN_FIELD,)):
            hint = hint_of(path_of_topic(self.name), field.beside)
            hint = field.hint if path and hint not in SECRETS else hint
        for depth in range(1, len(path)) if self.settings.include else ():
            if hint is not Hint.STATED and names_outright(self.settings, ".".join(path[:depth])):
                hint = hint_of(path[depth:], field.beside)
        return field if hint is field.hint else structs.replace(field, hint=hint)

    def _first_verdict(self, field: Field, raw: Any) -> Verdict:
        """A guess from one value, unless the names of the topic's series show the field's role."""
        number = self.number(raw)
        verdict = guess(field, () if raw is None else (raw,), number, self.labels)
        if self._named and field.hint is not Hint.PRIVATE:
            if self.labels and f"@{'.'.join(field.within)}" in self._named and may_be_shown(raw):
                return Verdict(Role.IDENTITY, "its series are named by it", settled=True)
            if f".{field_name(field.path) or MAIN_FIELD}" in self._named:
                verdict = Verdict(Role.READING)
        self.surprised |= not is_plain(verdict, field, whole=not number % 1 > 0)
        return verdict
