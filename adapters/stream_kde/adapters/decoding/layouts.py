"""Which cell of a row does what, worked out once for each shape of row that a topic sends."""

from collections import defaultdict
from functools import cached_property
from operator import itemgetter
from typing import Any

import msgspec

from stream_kde.adapters.decoding import vocabulary
from stream_kde.adapters.decoding.json_rows import Shape
from stream_kde.adapters.decoding.roles.field_settings import is_wanted
from stream_kde.adapters.decoding.roles.sampled import OF_A_RECORD, Field, Path, Role, Verdict, Why
from stream_kde.adapters.decoding.units import shared_unit
from stream_kde.adapters.decoding.vocabulary import HEADERS, TAGS, TIME, UNIT, VALUE_KEYS, plain
from stream_kde.adapters.names import MAIN_FIELD, series_name, source_name
from stream_kde.adapters.settings import TopicSettings

# The (key, value) pairs that identify a row's device, such as ("id", "7"). If an array's items
# are told apart by position, the key is where that goes in a path: (1, "0") gives `probes.0.x`.
Labels = tuple[tuple[Any, str], ...]
# How to read one device's rows. First, for each reading: its index in the row, its series, the
# indices of its clocks, its unit and flag cells, and its own cell (None if a plain number needs no
# more work). Second, the (reason, where, number) to count as skipped for each row.
Named = tuple[list[tuple[int, str, Any, Any, "Cell | None"]], list[tuple[str, str, int]]]

_STATES = (Role.IDENTITY, Role.QUALITY, Role.UNIT, Role.IDENTIFIER, Role.TEXT, Role.PRIVATE)
_LEFT_OUT = (Role.IDENTIFIER, Role.COUNTER, Role.TIME)


class Cell(msgspec.Struct, gc=False):
    number: int  # its index in the row; -1 if absent, as OPC UA omits a value that is bad
    field: Field
    verdict: Verdict
    layouts: "dict[Shape, Layout] | None" = None  # of its items, if it holds an array
    clocks: tuple[int, ...] = ()  # the indices of the cells that may give its time, best first
    qualifiers: "tuple[Cell, ...]" = ()  # the cells that hold its unit or its quality


class Layout:
    """The cells of one shape of row, sorted by role, with each reading tied to its clock and flags.

    `row` is the first row of that shape, and `array` the field that holds such rows, if any.
    """

    def __init__(
        self, cells: list[Cell], row: list[Any], array: Field | None, settings: TopicSettings
    ) -> None:
        self.array = array
        self.named: dict[Labels, Named] = {}
        self.cells: list[Cell] = []  # those that hold a plain value
        self.hopeful: list[Cell] = []  # text or a `pin`, which a later value may prove a reading
        self.left_out: list[Cell] = []
        by_role, constants = defaultdict(list), {}
        for cell in cells:
            verdict = cell.verdict
            by_role[role := verdict.role].append(cell)
            if cell.layouts is None and cell.number >= 0:
                self.cells.append(cell)
                if verdict.constant:
                    constants[cell.number] = verdict.constant[0]
            if role is Role.READING or verdict.why == Why.SETTING:
                continue
            if role is Role.TEXT or verdict.why == Why.NO_FRACTION:
                self.hopeful.append(cell)
            if role is Role.IGNORED or (role in _LEFT_OUT and type(row[cell.number]) is not str):
                self.left_out.append(cell)
        # `watched(row)` gives the cells that have never changed, and `usual` their values so far.
        self.watched = itemgetter(*constants) if constants else None
        self.usual = self.watched(constants) if self.watched else None
        self.is_record = not by_role.keys().isdisjoint(OF_A_RECORD)
        self._private = Role.PRIVATE in by_role
        is_filtered = bool(cells) and cells[0].field.within[:1] in ((TAGS,), (UNIT,))
        self.has_secrets = self._private or Role.IGNORED in by_role or is_filtered
        """Whether such a row may hold private or excluded values, and so must not be saved."""
        self._values, labels = by_role[Role.READING], by_role[Role.IDENTITY]
        labels.sort(key=lambda c: vocabulary.label_order(c.field.within, settings.identity or ()))
        self.labels = [(cell.number, _label_key(cell.field), cell.verdict.first) for cell in labels]
        if clocks := settings.clock != "arrival" and by_role[Role.CLOCK]:
            self._attach_clocks(clocks, settings)
        if qualifiers := by_role[Role.UNIT] + by_role[Role.QUALITY]:
            self._attach_qualifiers(qualifiers)

    def for_another_topic(self) -> "Layout":
        """A copy without this topic's series names. It costs far less than a new layout."""
        layout = Layout.__new__(Layout)
        layout.__dict__ = self.__dict__ | {"named": {}}
        return layout

    @cached_property
    def states(self) -> list[Cell]:
        """The cells that may hold a state such as an alarm, and those that were null so far."""
        return [c for c in self.cells if c.verdict.role in _STATES or c.verdict.why == Why.NO_VALUE]

    def name(self, topic: str, labels: Labels, settings: TopicSettings) -> Named:
        """Name the series of the device with these labels, and list what its rows leave out."""
        source = source_name(topic, [label for label in labels if type(label[0]) is str])
        is_secret = labels and any(vocabulary.labels_private(text) for _, text in labels)
        slots, private = [], self._private
        for cell in self._values:
            path, is_array = cell.field.path, cell.layouts is not None
            for key, position in reversed(labels):
                path = (*path[:key], position, *path[key:]) if type(key) is int else path
            is_main = not is_array and (len(self._values) == 1 or cell.field.key in VALUE_KEYS)
            if is_secret and is_main and cell.verdict.why != Why.SETTING:
                private = True  # as in `{"name": "latitude", "value": 48.8}`
            elif is_array or is_wanted(settings, path):
                is_special = is_array or cell.number < 0 or cell.verdict.with_unit or settings.units
                series = series_name(source, vocabulary.without_positions(path))
                special = cell if is_special else None
                slots.append((cell.number, series, cell.clocks, cell.qualifiers, special))
        self.has_secrets |= len(slots) < len(self._values)
        notes = [("private", source, 1)] * private
        for cell in self.left_out[:1]:
            notes.append(
                ("not_a_reading", series_name(source, cell.field.path), len(self.left_out))
            )
        return slots, notes

    def _attach_clocks(self, clocks: list[Cell], settings: TopicSettings) -> None:
        """Give each reading the clocks of the objects around it, the innermost object's first."""
        filled = {scope for cell in self._values for scope in _scopes(cell.field.path)}
        timed = defaultdict(list)
        clocks.sort(key=lambda c: (c.verdict.why == Why.NAME, vocabulary.clock_order(c.field.path)))
        for cell in clocks:
            scope, why = (
                cell.field.parent if cell.verdict.why != Why.SETTING else (),
                cell.verdict.why,
            )
            # A clock also times its parent object if it is in a header, or if it advances and has
            # no reading beside it. A name is not enough: `wifi.time` may be a connection's start.
            while scope and (
                plain(scope[-1]) in HEADERS or (why != Why.NAME and scope not in filled)
            ):
                scope = scope[:-1]
            if not settings.time or why == Why.SETTING or cell.field.key == TIME:
                timed[scope].append(cell.number)
        for cell in self._values:
            cell.clocks = tuple([n for scope in _scopes(cell.field.path) for n in timed[scope]])

    def _attach_qualifiers(self, qualifiers: list[Cell]) -> None:
        """Give each reading its units and flags. A bare `unit` applies only to a lone reading."""
        qualified, only = defaultdict(list), self._values if len(self._values) == 1 else ()
        for cell in qualifiers:
            for scope in cell.verdict.of or [each.field.path for each in only]:
                qualified[scope].append(cell)
        for cell in self._values:
            scopes = (*_scopes(cell.field.path), shared_unit(cell.field.key))
            cell.qualifiers = tuple(each for scope in scopes for each in qualified[scope])


def _scopes(path: Path) -> list[Path]:
    """A field's path, and then that of each object around it, from the inside out."""
    return [path[:depth] for depth in range(len(path), -1, -1)]


def _label_key(field: Field) -> str:
    return ".".join(field.within).removeprefix(f"{TAGS}.") or MAIN_FIELD
