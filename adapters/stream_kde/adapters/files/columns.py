"""Whose readings a table's cells are: its roles, applied to each block of rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.field_settings import is_wanted, names_outright
from stream_kde.adapters.decoding.roles.quality import is_bad
from stream_kde.adapters.decoding.roles.sampled import Role
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.units import in_first_unit, unit_of
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, labels_private, plain
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind, distinct, for_each_text, kind_of
from stream_kde.adapters.files.numbers import NOT_A_NUMBER, readings_due
from stream_kde.adapters.files.roles import Devices, find_roles
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.names import series_name, source_name
from stream_kde.adapters.pipeline.tally import REASONS
from stream_kde.adapters.settings import Settings
from stream_kde.arrays import Flags, Floats

_MOST_GAPS_A_BLOCK = 10_000_000


class Converted(NamedTuple):
    """A block with its columns of values as numbers."""

    block: Block
    values: dict[str, Floats]
    stops: Flags | None  # Rows that mark a stop of the whole log.


class Readings(NamedTuple):
    """One series' values in a block, and their `rows`: a slice, a mask or an array of indices."""

    series: str
    values: Floats
    rows: Any


class Columns:
    """Chooses roles from a sample of rows, whose `times` the columns of `clock` gave."""

    def __init__(
        self,
        sample: Sample,
        clock: Sequence[str],
        times: Floats,
        name: str,
        settings: Settings,
        summary: ReadSummary,
    ) -> None:
        file, topic = settings.file, settings.for_topic(name)
        asked = list(dict.fromkeys(map(sample.column, file.value)))
        joint = [tuple(map(sample.column, group)) for group in topic.joint or ()]
        members = {member for group in joint for member in group}
        self._topic = topic = structs.replace(
            topic,
            include=(*asked, *members) if asked or file.joint else topic.include,
            identity=topic.identity and tuple(map(sample.column, topic.identity)),
            joint=tuple(joint),
        )
        self._sample, self._verdicts = sample, find_roles(sample, clock, times, topic)
        # Sorted, so that the order of the columns does not change a series' name.
        self.labels = tuple(
            dict.fromkeys((*(topic.identity or ()), *sorted(self._having(Role.IDENTITY))))
        )
        # A sensor may be absent for the whole of the sample, with one word in each cell.
        late = {
            n
            for n in self._having(Role.TEXT)
            if plain(n) in VALUE_KEYS or len(sample.varied[n]) <= 3
        }
        offered = late.union(self._having(Role.READING)) - members
        asked = asked or [n for n in sample.names if n in offered and is_wanted(topic, (n,))]
        self._groups = [*((name,) for name in asked), *joint]  # the columns of each series
        if not self._groups:
            raise FileError(
                f"none of the columns {listed(sample.names)} is clearly a measurement; "
                "name one with --value"
            )
        missing = defaultdict(set)
        for column, _, code in (text.rpartition("=") for text in file.missing):
            if column and sample.column(column).casefold() != column.casefold():
                raise FileError(f"--missing takes a column's name, not {column!r}")
            missing[column.casefold()].add(tidy(code))
        self.numbers = {
            name: replace(
                sample.numbers(name),
                missing=frozenset(missing[""] | missing[name.casefold()]),
                booleans=topic.booleans,
            )
            for group in self._groups
            for name in group
        }
        numeric = [name for name in asked if sample.kinds[name] is Kind.NUMBER]
        only = numeric if len(numeric) == 1 else []
        self._units = {
            own: n for n in self._having(Role.UNIT) for own in self._verdicts[n].of or only
        }
        self._flags, self._devices = (
            self._having(Role.QUALITY),
            Devices(self.labels, sample.block, times),
        )
        # These are no labels so far, but a file may list one device after another.
        spare = self._having(Role.TEXT, Role.IDENTIFIER) if topic.identity is None else []
        self._spare = {
            n: distinct(sample.block[n][:1])[0][0] for n in spare if sample.levels[n] <= 2
        }
        self._direction = -1 if np.sum(np.diff(times) < 0) > np.sum(np.diff(times) > 0) else 1
        others = (*self._flags, *self.labels, *self._spare, *self._units.values())
        self.wanted = list(dict.fromkeys((*self.numbers, *others)))
        if self.labels:
            summary.note(f"A series for each {listed(self.labels)}.")
        if self._flags:
            summary.note(f"Quality: {listed(self._flags)}; a reading that is not good is a gap.")

    def _having(self, *roles: Role) -> list[str]:
        return [name for name, verdict in self._verdicts.items() if verdict.role in roles]

    def for_file(self, name: str, summary: ReadSummary) -> Self:
        """A copy with which to `split` the blocks of one file, whose series start with `name`."""
        own = copy(self)
        own._begin(name, summary)
        return own

    def _begin(self, name: str, summary: ReadSummary) -> None:
        self._name, self._summary, self._spare = name, summary, dict(self._spare)
        self._last_times: dict[str, float] = {}  # of each device so far
        self._private: set[str] = set()  # the devices whose labels say that they hold a secret
        self._filled: set[str] = set()  # the columns and the series that have had a number
        self._texts: dict[str, ReadSummary] = defaultdict(ReadSummary)  # by column

    def convert(self, block: Block) -> Converted:
        values = {name: numbers.read(block[name]) for name, numbers in self.numbers.items()}
        # WinCC marks a shutdown or a lost connection with a row for a tag such as `$RT_OFF$`.
        tags = [block[name] for name in self.labels if plain(name) == "varname"]
        stops = for_each_text(tags[0], lambda tag: "$RT_" in tag) == 1 if tags else None
        marks: list[tuple[Any, tuple[str, ...]]] = [] if stops is None else [(stops, ("",))]
        for flag in self._flags:
            verdict = self._verdicts[flag]
            marks.append((for_each_text(block[flag], partial(is_bad, verdict)) == 1, verdict.of))
        for bad, columns in marks:
            for name in values if "" in columns else filter(values.__contains__, columns):
                is_numeric = self._sample.kinds[name] is Kind.NUMBER
                gaps = bad if is_numeric else bad & np.isfinite(values[name])
                values[name] = np.where(gaps, math.nan, values[name])
        return Converted(block, values, stops)

    def split(self, rows: Converted, times: Floats) -> Iterator[Readings]:
        """Each series' readings. Rows whose time is NaN are left out."""
        timed = np.isfinite(times)
        sources = self._sources(rows.block, times, rows.stops)
        for group in self._groups:
            column, paths = group[0], [tuple(name.split(".")) for name in group]
            values = self._joint(rows, group) if group[1:] else rows.values[column]
            units = (
                distinct(rows.block[self._units[column]])
                if column in self._units and not group[1:]
                else None
            )
            whole = np.isfinite(values).all() and timed.all()
            may_be_private = plain(column) in VALUE_KEYS and not names_outright(self._topic, column)
            for source, own in sources.items():
                series = series_name(source, *paths)
                if may_be_private and source in self._private:
                    self._summary.skip(f"rows because {REASONS['private']}", len(own), series)
                    continue
                readings = Readings(series, values[own], own)
                if whole or np.isfinite(readings.values).any():
                    self._filled.update((series, *group))
                if not whole:
                    readings = self._with_gaps(readings, column, rows.block, timed)
                if len(readings.values) and units:
                    yield from self._in_units(readings, *units)
                elif len(readings.values):
                    if unit := not group[1:] and (
                        self.numbers[column].unit or self._unit_below(column)
                    ):
                        self._summary.units[series] = unit
                    yield readings

    def _unit_below(self, name: str) -> str:
        """The unit in the row below a column's name."""
        text = self._sample.units[name]
        return unit_of(text) if kind_of(text) is Kind.TEXT else ""

    def _joint(self, rows: Converted, group: tuple[str, ...]) -> Floats:
        """A row for each point, all of whose axes are blank, or a gap, if one of them is."""
        values = np.column_stack([rows.values[name] for name in group])
        blank, some = (values == math.inf).any(axis=1), np.isfinite(values)
        partial = np.count_nonzero(blank & some.any(axis=1))
        self._summary.skip(f"rows with only some of {listed(group)}", int(partial))
        values[~some.all(axis=1)] = math.nan
        values[blank] = math.inf
        return values

    def _with_gaps(self, readings: Readings, name: str, block: Block, timed: Flags) -> Readings:
        """Without blank cells. Text in place of a number starts a gap."""
        series, values, rows = readings
        rows = np.arange(len(timed)) if isinstance(rows, slice) else rows
        first = values.reshape(len(values), -1)[:, 0] if len(values) else values
        kept, text = timed[rows] & ~np.isinf(first), timed[rows] & (first == NOT_A_NUMBER)
        if text.any():
            example = str(block[name][int(rows[text.argmax()])])
            is_numeric = self._sample.kinds[name] is Kind.NUMBER and not self.labels
            numeric = is_numeric or series in self._filled
            if (gaps := text & numeric & readings_due(np.isfinite(first))).any():
                self._summary.note(f"A gap starts where {name!r} holds text", example)
                values, kept = np.where(gaps, math.nan, values), kept | gaps
            reason = f"cells of {name!r} without a number"
            self._texts[name].skip(reason, int((text & ~gaps).sum()), example)
        return Readings(series, values[kept], rows[kept])

    def _in_units(self, readings: Readings, units: list[str], codes: Any) -> Iterator[Readings]:
        """The readings in their series' first unit, and apart from them any of another quantity."""
        rows = np.arange(len(codes))[readings.rows]
        codes, values, parts = codes[rows], readings.values.copy(), defaultdict(list)
        for code in codes[np.sort(np.unique(codes, return_index=True)[1])].tolist():
            unit = unit_of(units[code])
            series, factor, shift = in_first_unit(self._summary.units, readings.series, unit)
            values[codes == code] = values[codes == code] * factor + shift
            parts[series].append(code)
        for series, own in parts.items():
            yield Readings(series, values[where := np.isin(codes, own)], rows[where])

    def _sources(self, block: Block, times: Floats, stops: Flags | None) -> dict[str, Any]:
        """Each device's rows, by the start of its series' names. A stop is a row of all so far."""
        if not (self.labels or self._spare) or not len(times):
            return {source_name(self._name): slice(None)}
        combinations, codes = self._devices.of(block, len(times))
        order = np.argsort(codes.astype(np.min_scalar_type(len(combinations))), kind="stable")
        sources: dict[str, Any] = {}
        for texts, rows in zip(
            combinations, np.split(order, np.bincount(codes).cumsum()), strict=False
        ):
            source = source_name(self._name, zip(self.labels, texts, strict=True))
            if any(map(labels_private, texts)):
                self._private.add(source)
            if len(rows) and (stops is None or not stops[rows[0]]):
                sources[source] = rows if self.labels else slice(None)
        self._check_spare(block, sources, times)
        self._last_times |= {source: times[rows][-1] for source, rows in sources.items()}
        if stops is None:
            return sources
        if len(marks := np.flatnonzero(stops)) * len(self._last_times) > _MOST_GAPS_A_BLOCK:
            raise FileError(f"the log's $RT_ marks make more than {_MOST_GAPS_A_BLOCK:,} gaps")
        return {each: np.union1d(sources.get(each, marks), marks) for each in self._last_times}

    def _check_spare(self, block: Block, sources: dict[str, Any], times: Floats) -> None:
        """Refuse to merge two devices whose label first changes too late for the sample."""
        for name, first in list(self._spare.items()):
            if not (changed := for_each_text(block[name], first.__ne__) == 1).any():
                continue
            del self._spare[name]
            for source, rows in sources.items():
                steps = np.diff(times[rows], prepend=self._last_times.get(source, math.nan))
                if changed[rows].any() and self._direction * steps[changed[rows].argmax()] < 0:
                    raise FileError(
                        f"time starts again where column {name!r} changes, so the file seems to "
                        f"hold several series; split them with --by {name!r}, or keep them one "
                        "with --by ''"
                    )

    def summarise(self) -> None:
        """Note what was used, once all the blocks have been split."""
        summary, used = self._summary, [name for name in self.numbers if name in self._filled]
        if survey := summary.survey:
            for name, examples in self._sample.varied.items():
                verdict = partial(self._verdicts.__getitem__, name)
                survey.note(self._name, name, verdict, filter(None, examples), summary.rows)
        if used:
            summary.note(f"Values: {listed(used)}.")
        if units := [f"{name} in {unit}" for name in used if (unit := self.numbers[name].unit)]:
            summary.note(f"Units: {listed(units)}.")
        taken = {
            *used,
            *self._having(Role.CLOCK),
            *self.labels,
            *self._flags,
            *self._units.values(),
        }
        if rest := [name for name in self._verdicts if name not in taken]:
            summary.note(f"Not used: {listed(rest)}; --value or --by takes a column in.")
        for name in used or self.numbers:
            summary.add(self._texts[name])
