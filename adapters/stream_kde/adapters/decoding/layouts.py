"""Which cell of a row does what, worked out once for each shape of row that a topic sends."""

from collections import defaultdict
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any

import msgspec

from stream_kde.adapters.decoding.field_settings import is_wanted
from stream_kde.adapters.decoding.json_rows import Row, Shape
from stream_kde.adapters.decoding.roles.first_guess import UNLESS_FRACTIONAL
from stream_kde.adapters.decoding.roles.sampled import (
    BY_NAME,
    BY_SETTING,
    NO_VALUE_YET,
    Field,
    Role,
    Verdict,
)
from stream_kde.adapters.decoding.units import shared_unit
from stream_kde.adapters.decoding.vocabulary import (
    HEADERS,
    TAGS,
    TIME,
    UNIT,
    VALUE_KEYS,
    clock_order,
    label_order,
    labels_private,
    plain,
)
from stream_kde.adapters.names import MAIN_FIELD, series_name, source_name
from stream_kde.adapters.settings import TopicSettings

# The keys and values that say whose row it is. If the position of an array's item says so, the
# key is a number: how many keys come before that position in the names of the item's fields.
Labels = tuple[tuple[Any, str], ...]
Note = tuple[str, str, int]  # what was left out or assumed, where, and how many times
# For one device: each value's number, series, clocks and cell, and the notes on its row. The cell
# is None if a number there can be taken as it stands.
Named = tuple[list[tuple[int, str, tuple[int, ...], "Cell | None"]], list[Note]]

POSITION = "#"
"""Ends the name of an array's field, whose role says whether its items are known by position."""
_STATES = (Role.IDENTITY, Role.QUALITY, Role.UNIT, Role.IDENTIFIER, Role.TEXT, Role.PRIVATE)
_LEFT_OUT = (Role.IDENTIFIER, Role.COUNTER, Role.TIME)


class Cell(msgspec.Struct):
    number: int  # in its row; -1 for a reading that a bad row leaves out, as in OPC UA
    field: Field
    verdict: Verdict
    # For a cell that holds an array, the layouts of its items.
    layouts: "dict[Shape, Layout] | None" = None
    # For that or a reading: the cells of its clocks, best first, and of its flags and units.
    clocks: tuple[int, ...] = ()
    qualifiers: "tuple[Cell, ...]" = ()


class Layout:
    """`row` is the first of its shape, and `array` the field that holds such rows, if any."""

    def __init__(
        self, row: Row, array: Field | None, cells: list[Cell], settings: TopicSettings
    ) -> None:
        (self.shape, first), self.array = row, array
        self.named: dict[Labels, Named] = {}
        self.values = [cell for cell in cells if cell.verdict.role is Role.READING]
        self.cells = [cell for cell in cells if cell.layouts is None and cell.number >= 0]
        by_role = defaultdict(list)
        for cell in self.cells:
            by_role[cell.verdict.role].append(cell)
        self.is_record = not by_role.keys().isdisjoint((Role.CLOCK, Role.TIME, Role.IDENTITY))
        """Whether such a row says when or what it is, so that its position in an array need not."""
        self.private = Role.PRIVATE in by_role
        is_stated = any(c.field.within[:1] in ((TAGS,), (UNIT,)) for c in self.cells[:1])
        self.has_secrets = self.private or Role.IGNORED in by_role or is_stated
        """Whether its message may hold something that reports leave out on purpose."""
        labels = by_role[Role.IDENTITY]
        labels.sort(key=lambda cell: label_order(cell.field.within, settings.identity or ()))
        self.labels = tuple((c.number, _label_key(c.field), c.verdict.first) for c in labels)
        if (qualifiers := by_role[Role.UNIT] + by_role[Role.QUALITY]) or by_role[Role.CLOCK]:
            self._attach(by_role[Role.CLOCK], qualifiers, settings)
        found = [cell for cell in self.cells if cell.verdict.why != BY_SETTING]
        self.left_out = tuple(
            cell
            for cell in found
            if cell.verdict.role is Role.IGNORED
            or (cell.verdict.role in _LEFT_OUT and type(first[cell.number]) is not str)
        )
        # A number shows these to be readings after all: any number in text, a fraction in `Pin`.
        self.hopeful = tuple(
            c for c in found if c.verdict.role is Role.TEXT or c.verdict.why == UNLESS_FRACTIONAL
        )
        # `watched` picks the cells that have been constant so far, and `usual` is what it gave.
        constants = {
            c.number: first[c.number] if str(first[c.number]) == c.verdict.constant else Ellipsis
            for c in found
            if c.verdict.constant is not None
        }
        self.watched = itemgetter(*constants) if constants else None
        self.usual = self.watched(constants) if self.watched else None

    @cached_property
    def states(self) -> list[Cell]:
        """The cells that may hold a state, such as an alarm. A field that began as null may."""
        return [c for c in self.cells if c.verdict.role in _STATES or c.verdict.why == NO_VALUE_YET]

    def fields_and_values(self, row: list[Any], position: int) -> list[tuple[Field, Any]]:
        """An item's position counts as the value of its array's field."""
        pairs = [(cell.field, row[cell.number]) for cell in self.cells]
        return [*pairs, (self.array, position)] if self.array else pairs

    def name(self, topic: str, labels: Labels, settings: TopicSettings) -> Named:
        hidden = any(labels_private(text) for _, text in labels)
        source = source_name(topic, [label for label in labels if type(label[0]) is str])
        slots, private = [], self.private
        for cell in self.values:
            path, is_reading = _with_positions(cell.field, labels), cell.layouts is None
            is_value = len(self.values) == 1 or cell.field.key in VALUE_KEYS
            if is_reading and hidden and is_value and cell.verdict.why != BY_SETTING:
                private = True  # Its label says that it is a secret or a coordinate.
            elif not is_reading or is_wanted(settings, path):
                is_plain = is_reading and not (
                    cell.qualifiers or cell.verdict.with_unit or settings.units
                )
                own = None if is_plain else cell
                slots.append((cell.number, series_name(source, path), cell.clocks, own))
        self.has_secrets |= len(slots) < len(self.values)
        notes = [("private", source, 1)] * private
        if self.left_out:
            example = series_name(source, self.left_out[0].field.path)
            notes.append(("not_a_reading", example, len(self.left_out)))
        return slots, notes

    def _attach(self, clocks: list[Cell], qualifiers: list[Cell], settings: TopicSettings) -> None:
        """Give each value the clocks, flags and units of the objects that it is in."""
        scopes = {cell.number: _scopes(cell.field) for cell in self.values}
        filled = {scope for own in scopes.values() for scope in own}
        timed, qualified = defaultdict(list), defaultdict(list)
        clocks.sort(key=lambda c: (c.verdict.why == BY_NAME, clock_order(c.field.path)))
        for cell in clocks if settings.clock != "arrival" else ():
            scope, why = cell.field.parent, cell.verdict.why
            if settings.time and why != BY_SETTING and cell.field.key != TIME:
                continue
            # A clock with no value beside it times the object around it, unless only its name says
            # that it is a clock: `wifi.time` may be when the link came up.
            while scope and (
                why == BY_SETTING
                or plain(scope.rpartition(".")[2]) in HEADERS
                or (why != BY_NAME and scope not in filled)
            ):
                scope = scope.rpartition(".")[0]
            timed[scope].append(cell.number)
        only = [cell.field.name.rstrip(POSITION) for cell in self.values if len(self.values) == 1]
        for cell in qualifiers:
            for scope in cell.verdict.of or only:
                qualified[scope].append(cell)
        for cell in self.values:
            cell.clocks = tuple(n for scope in scopes[cell.number] for n in timed.get(scope, ()))
            cell.qualifiers = tuple(c for s in scopes[cell.number] for c in qualified.get(s, ()))


def _with_positions(field: Field, labels: Labels) -> tuple[str, ...]:
    """A field's keys, with the positions of any items that it is in."""
    path = field.path
    for key, position in reversed(labels):
        path = (*path[:key], position, *path[key:]) if type(key) is int else path
    return path


def _scopes(field: Field) -> list[str]:
    """The names by which a clock, flag or unit may refer to a field, the innermost first."""
    name = field.name.rstrip(POSITION)
    names = list(accumulate(name.split("."), "{}.{}".format)) if name else []
    return [*reversed(names), "", *shared_unit(field.key)]


def _label_key(field: Field) -> str:
    return ".".join(field.within).removeprefix(f"{TAGS}.") or MAIN_FIELD
