"""Which cell of a row does what, worked out once for each shape of row that a topic sends."""

from collections import defaultdict
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import unquote

from stream_kde.adapters.decoding.field_settings import (
    BY_SETTING,
    assigned,
    is_excluded,
    is_open,
    is_wanted,
    preferred,
)
from stream_kde.adapters.decoding.joint_fields import Axis
from stream_kde.adapters.decoding.json_rows import Path, Shape, paths_of
from stream_kde.adapters.decoding.roles.classifier import UNLESS_FRACTIONAL, left_out_by
from stream_kde.adapters.decoding.roles.quality import flag_path
from stream_kde.adapters.decoding.roles.sampled import NO_VALUE_YET, Role, Verdict
from stream_kde.adapters.decoding.sources import Labels, Place, Source
from stream_kde.adapters.decoding.units import shared_by
from stream_kde.adapters.decoding.vocabulary import (
    HEADERS,
    LABEL_ORDER,
    VALUE_KEYS,
    Hint,
    clock_rank,
    labels_private,
    plain,
)
from stream_kde.adapters.names import MAIN_FIELD, field_name, series_name, source_name

_NO_STATE = (Role.READING, Role.CLOCK, Role.TIME, Role.COUNTER, Role.IGNORED)
_LEFT_OUT = (Role.IDENTIFIER, Role.COUNTER, Role.TIME)


class Cell(NamedTuple):
    number: int  # in its row
    path: Path  # from its row
    verdict: Verdict


class Names(NamedTuple):
    """A layout's series for one device: (cell, series) pairs, under the cells of their clocks."""

    source: str
    readings: list[tuple[tuple[int, ...], list[tuple[int, str]]]]
    private: bool  # Whether its labels say that a value is a secret or a coordinate.
    left_out: str  # The name of one number that is no reading, as an example.


def verdict_on(source: Source, place: Place, path: Path) -> Verdict | None:
    given = assigned(source.settings, (*place.path, *path), ".".join(path))
    learnt = source.learnt.verdicts.get(place.key(path))
    return preferred(given, learnt) if given else learnt


def is_known(source: Source, place: Place, path: Path) -> bool:
    if place.key(path) in source.learnt.verdicts:
        return True
    given = assigned(source.settings, (*place.path, *path), ".".join(path))
    return given is not None and not is_open(given)


def closed_hint(source: Source, path: Path) -> Hint | None:
    """The hint for which an array stays unread, unless the settings may name its fields."""
    hint, settings = source.hint(path, {}), source.settings
    closed = hint in (Hint.PRIVATE, Hint.RADIO) and not (settings.include or settings.roles)
    return hint if closed else None


def _verdict_in_use(source: Source, place: Place, path: Path, is_array: bool) -> Verdict | None:
    """A cell's verdict under `include` and `exclude`. None for an array whose items are read."""
    whole, settings = (*place.path, *path), source.settings
    if not is_array:
        verdict = verdict_on(source, place, path) or Verdict(Role.READING)
    elif hint := closed_hint(source, whole):
        verdict = left_out_by(hint)
    else:
        return None
    # Labels and clocks go on working where the settings only choose among the readings.
    if verdict.role in (Role.READING, Role.PRIVATE, *_LEFT_OUT):
        is_out = not is_wanted(settings, whole)
    else:
        is_out = verdict.role not in (Role.IDENTITY, Role.CLOCK) and is_excluded(settings, whole)
    return Verdict(Role.IGNORED, BY_SETTING) if is_out else verdict


def _for(path: Path, clocks: list[tuple[Path, int]]) -> tuple[int, ...]:
    return tuple(number for scope, number in clocks if path[: len(scope)] == scope)


class Layout:
    """Every field of the shape must have a verdict. `row` is the first row of that shape."""

    def __init__(self, source: Source, place: Place, shape: Shape, row: list[Any]) -> None:
        self.source, self.place = source, place
        self.named: dict[Labels, Names] = {}
        paths = list(enumerate(paths_of(shape)))
        verdicts = [_verdict_in_use(source, place, *cell) for _, cell in paths]
        # Tuples, since a fleet has a layout for each topic and an empty tuple takes no memory.
        self.cells = tuple(
            Cell(n, cell[0], v) for (n, cell), v in zip(paths, verdicts, strict=True) if v
        )
        self._arrays = tuple(
            (n, cell[0]) for (n, cell), v in zip(paths, verdicts, strict=True) if not v
        )
        self._readings = self._having(Role.READING)
        clocks = self._clocks()
        self.arrays = tuple((n, place.inside(p), _for(p, clocks)) for n, p in self._arrays)
        self.labels = tuple(
            (cell.number, ".".join(cell.path) or MAIN_FIELD, cell.verdict.sole)
            for cell in sorted(self._having(Role.IDENTITY), key=self._label_order)
        )
        self.flags = tuple(
            (cell, self._scope(cell), _for(cell.path, clocks))
            for cell in self._having(Role.QUALITY)
        )
        self.units = tuple((cell.number, self._scope(cell)) for cell in self._having(Role.UNIT))
        self.private = bool(self._having(Role.PRIVATE))
        self.ignores = bool(self._having(Role.IGNORED))
        self.states = tuple(cell for cell in self.cells if cell.verdict.role not in _NO_STATE)
        self.blanks = tuple(cell for cell in self._readings if cell.verdict.why == NO_VALUE_YET)
        learnt = [cell for cell in self.cells if cell.verdict.why != BY_SETTING]
        self.left_out = tuple(
            cell
            for cell in learnt
            if cell.verdict.role is Role.IGNORED
            or (cell.verdict.role in _LEFT_OUT and type(row[cell.number]) is not str)
        )
        # A number shows these to be readings after all: any number in text, a fraction in `Pin`.
        self.hopeful = tuple(
            cell
            for cell in learnt
            if cell.verdict.role is Role.TEXT
            or (cell.verdict.role is Role.PRIVATE and cell.verdict.why == UNLESS_FRACTIONAL)
        )
        source.resends |= not place.path and "linkquality" in shape
        constants = {c.number: c.verdict.constant for c in learnt if c.verdict.constant is not None}
        self.watched = itemgetter(*constants) if constants else None
        self.usual = self.watched(constants) if self.watched else None
        self.is_plain = not (
            self.arrays or self.flags or self.units or self.private or self.left_out
        )

    def name(self, labels: Labels) -> Names:
        source, above = source_name(self.source.topic, labels), self.place.path
        hidden = any(labels_private(text) for _, text in labels)
        by_clocks, private, clocks = defaultdict(list), False, self._clocks()
        for number, path, verdict in self._readings:
            is_value = len(self._readings) == 1 or plain(("", *path)[-1]) in VALUE_KEYS
            if hidden and is_value and verdict.why != BY_SETTING:
                private = True
                continue
            series = series_name(source, (*above, *path))
            by_clocks[_for(path, clocks)].append((number, series))
            dotted = ".".join((*above, *path)) or MAIN_FIELD
            if joint := [group for group in self.source.settings.joint or () if dotted in group]:
                self.source.axes[series] = [_axis(source, group, dotted) for group in joint]
        left_out = series_name(source, (*above, *self.left_out[0].path)) if self.left_out else ""
        return Names(source, list(by_clocks.items()), private, left_out)

    def _clocks(self) -> list[tuple[Path, int]]:
        """The object that each clock times, and its cell: the innermost first, then by name."""
        found, settings, filled = [], self.source.settings, self._filled()
        for number, path, verdict in self._having(Role.CLOCK):
            given = settings.time and verdict.why == BY_SETTING
            if settings.clock == "arrival" or (not given and (settings.time or not path)):
                continue
            # A header's clock, or any with nothing to time beside it, is that of the object around.
            scope, rank = path[:-1], clock_rank(("", *path)[-1])
            while scope and (given or plain(scope[-1]) in HEADERS or scope not in filled):
                scope = scope[:-1]
            found.append((-len(scope), len(path), rank is None, rank or 0, scope, number))
        return [(scope, number) for *_, scope, number in sorted(found)]

    def absent(self, source: str) -> list[str]:
        """The series of readings that a bad row has left out, or has replaced by an object."""
        prefix, here, filled = self.place.prefix, {c.path for c in self._readings}, self._filled()
        paths = [
            tuple(map(unquote, key.removeprefix(prefix).split(".")))
            for key, verdict in self.source.learnt.verdicts.items()
            if verdict.role is Role.READING and key.startswith(prefix)
            if "[]" not in key.removeprefix(prefix)
        ]
        return [
            series_name(source, (*self.place.path, *path))
            for path in paths
            if path not in here
            if path[:-1] not in filled or path in filled
        ]

    def _having(self, role: Role) -> tuple[Cell, ...]:
        return tuple(cell for cell in self.cells if cell.verdict.role is role)

    def _filled(self) -> set[Path]:
        """The objects that have a reading or an array inside them."""
        inside = [cell.path for cell in self._readings] + [path for _, path in self._arrays]
        return {path[:depth] for path in inside for depth in range(len(path) + 1)}

    def _scope(self, cell: Cell) -> tuple[str, ...]:
        """The fields that a flag or a unit is for, as the starts of their names and a dot."""
        own = cell.verdict.of
        if own is None and (shared := shared_by(("", *cell.path)[-1])):
            own = tuple(field_name(c.path) for c in self._readings if shared.search(c.path[-1]))
        if own is None:
            own = (field_name(flag_path(cell.path)[:-1]),)
        above, own = field_name(self.place.path), tuple(name.removesuffix("[]") for name in own)
        return tuple("".join(f"{part}." for part in (above, name) if part) for name in own)

    def _label_order(self, cell: Cell) -> tuple[int, Path]:
        given = self.source.settings.identity or ()
        dotted, first = ".".join(cell.path), plain(next(iter(cell.path), ""))
        ranks = [n for n, key in enumerate(given) if f"{dotted}.".startswith(f"{key}.")]
        ranks.append(len(given) + (*LABEL_ORDER, first).index(first))
        return ranks[0], cell.path


def _axis(source: str, members: tuple[str, ...], member: str) -> Axis:
    series = series_name(source, *(tuple(each.split(".")) for each in members))
    return Axis(series, members.index(member), len(members))
