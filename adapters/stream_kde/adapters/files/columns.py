"""Turns each block of a table's rows into series, by the roles of the table's columns."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.roles.field_settings import is_wanted, names_outright
from stream_kde.adapters.decoding.roles.quality import is_bad
from stream_kde.adapters.decoding.roles.sampled import Role
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.units import in_first_unit, unit_of
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, labels_private, plain
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind, distinct, for_each_text, kind_of
from stream_kde.adapters.files.numbers import NOT_A_NUMBER, Numbers, readings_due
from stream_kde.adapters.files.roles import Devices, find_roles
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.names import series_name, source_name
from stream_kde.adapters.pipeline.tally import REASONS
from stream_kde.adapters.settings import Settings
from stream_kde.arrays import Flags, Floats

_MOST_GAPS_A_BLOCK = 10_000_000

# One series' values in a block, and their rows: a slice, or an array of indices.
Readings = tuple[str, Floats, Any]


class Converted(NamedTuple):
    """A block with its columns of values as numbers."""

    block: Block
    values: dict[str, Floats]
    stops: Flags | None  # Rows that mark a stop of the whole log.


class Columns:
    """A table's columns, with roles chosen from a `sample`. `clock` names its time columns."""

    def __init__(
        self,
        sample: Sample,
        clock: Sequence[str],
        times: Floats,
        name: str,
        settings: Settings,
        summary: ReadSummary,
    ) -> None:
        self._sample, self._name, self._summary = sample, name, summary
        file, topic = settings.file, settings.for_topic(name)
        asked = list(dict.fromkeys(map(sample.column, file.value)))
        joint = tuple(tuple(map(sample.column, group)) for group in topic.joint or ())
        axes = {axis for group in joint for axis in group}
        include = (*asked, *axes) if asked or file.joint else topic.include
        by = topic.identity and tuple(map(sample.column, topic.identity))
        self._topic = topic = structs.replace(topic, include=include, identity=by, joint=joint)
        self._verdicts = verdicts = find_roles(sample, clock, times, topic)
        # Sorted, so that the order of the columns does not change a series' name.
        self.labels = tuple(dict.fromkeys((*(by or ()), *sorted(self._having(Role.IDENTITY)))))
        self._devices = Devices(self.labels, sample.block, times)
        self._flags = self._having(Role.QUALITY)
        asked = asked or [name for name in verdicts if name not in axes and self._is_offered(name)]
        self._groups = [*((name,) for name in asked), *joint]  # the columns of each series
        if not self._groups:
            raise FileError(
                f"none of the columns {listed(sample.names)} is clearly a measurement; "
                "name one with --value"
            )
        self.numbers = {name: self._numbers(name, file.missing) for name in (*asked, *sorted(axes))}
        numeric = [(name,) for name in asked if sample.kinds[name] is Kind.NUMBER]
        only, units = numeric * (len(numeric) == 1), self._having(Role.UNIT)
        self._units = {own: name for name in units for own in verdicts[name].of or only}
        # Text columns that hardly vary in the sample may yet name a device: see `_check_spare`.
        spare = self._having(Role.TEXT, Role.IDENTIFIER) if by is None else []
        self._spare = {n: sample.cells[n][0] for n in spare if sample.levels[n] <= 2}
        self._direction = -1 if np.sum(np.diff(times) < 0) > np.sum(np.diff(times) > 0) else 1
        self._qualifiers = (*self._flags, *self.labels, *self._units.values())
        self.wanted = list(dict.fromkeys((*self.numbers, *self._qualifiers, *self._spare)))
        self._last_times: dict[str, float] = {}  # of each device so far
        self._private: set[str] = set()  # the devices whose labels say that they hold a secret
        self._filled: set[str] = set()  # the columns and the series that have had a number
        self._texts: dict[str, ReadSummary] = defaultdict(ReadSummary)  # by column
        if self.labels:
            summary.note(f"A series for each {listed(self.labels)}.")
        if self._flags:
            summary.note(f"Quality: {listed(self._flags)}; a reading that is not good is a gap.")

    def convert(self, block: Block) -> Converted:
        values = {name: numbers.read(block[name]) for name, numbers in self.numbers.items()}
        # WinCC marks a shutdown or a lost connection with a row for a tag such as `$RT_OFF$`.
        tags = [block[name] for name in self.labels if plain(name) == "varname"]
        stops = for_each_text(tags[0], lambda tag: "$RT_" in tag) == 1 if tags else None
        marks = [] if stops is None else [(stops, set(values))]
        for flag in self._flags:
            verdict = self._verdicts[flag]
            own = values if () in verdict.of else {name for (name,) in verdict.of if name in values}
            marks.append((for_each_text(block[flag], partial(is_bad, verdict)) == 1, set(own)))
        for bad, columns in marks:
            for name in columns:
                is_numeric = self._sample.kinds[name] is Kind.NUMBER
                gaps = bad if is_numeric else bad & np.isfinite(values[name])
                values[name] = np.where(gaps, math.nan, values[name])
        return Converted(block, values, stops)

    def split(self, rows: Converted, times: Floats) -> Iterator[Readings]:
        """Each series' readings. Rows whose time is NaN are left out."""
        if survey := self._summary.survey:
            for name, examples in self._sample.varied.items():
                survey(self._name, name, partial(self._verdicts.get, name), examples, len(times))
        timed, sources = np.isfinite(times), self._sources(rows.block, times, rows.stops)
        for group in self._groups:
            column, paths = group[0], [tuple(name.split(".")) for name in group]
            values = self._joint(rows, group) if group[1:] else rows.values[column]
            units = distinct(rows.block[self._units[group]]) if group in self._units else None
            is_whole = np.isfinite(values).all() and timed.all()
            may_be_private = plain(column) in VALUE_KEYS and not names_outright(self._topic, column)
            for source, own in sources.items():
                readings = (series := series_name(source, *paths)), values[own], own
                if may_be_private and source in self._private:
                    self._summary.skip(f"rows because {REASONS['private']}", len(own), series)
                    continue
                if is_whole or np.isfinite(readings[1]).any():
                    self._filled.update((series, *group))
                if not is_whole:
                    readings = self._with_gaps(readings, column, rows.block, timed)
                if len(readings[1]):
                    yield from self._in_units(readings, group, units)

    def summarise(self) -> None:
        """Note what was used, once all the blocks have been split."""
        summary, used = self._summary, [name for name in self.numbers if name in self._filled]
        if used:
            summary.note(f"Values: {listed(used)}.")
        if units := [f"{name} in {unit}" for name in used if (unit := self.numbers[name].unit)]:
            summary.note(f"Units: {listed(units)}.")
        taken = {*used, *self._having(Role.CLOCK), *self._qualifiers}
        if rest := [name for name in self._verdicts if name not in taken]:
            summary.note(f"Not used: {listed(rest)}; --value or --by takes a column in.")
        for name in used or self.numbers:
            summary.add(self._texts[name])

    def _having(self, *roles: Role) -> list[str]:
        return [name for name, verdict in self._verdicts.items() if verdict.role in roles]

    def _is_offered(self, name: str) -> bool:
        """Whether a column is read by default. One of just `offline` may get numbers later."""
        role, is_one_word = self._verdicts[name].role, len(self._sample.varied[name]) <= 3
        may_start_late = role is Role.TEXT and (is_one_word or plain(name) in VALUE_KEYS)
        return (role is Role.READING or may_start_late) and is_wanted(self._topic, (name,))

    def _numbers(self, name: str, missing: Sequence[str]) -> Numbers:
        """The parser for a column's numbers, with the words that `--missing` makes gaps."""
        words = set()
        for column, _, word in (text.rpartition("=") for text in missing):
            if column and self._sample.column(column).casefold() != column.casefold():
                raise FileError(f"--missing takes a column's name, not {column!r}")
            if column.casefold() in ("", name.casefold()):
                words.add(tidy(word))
        numbers = self._sample.numbers(name)
        return replace(numbers, missing=frozenset(words), booleans=self._topic.booleans)

    def _joint(self, rows: Converted, group: tuple[str, ...]) -> Floats:
        """A joint series' points, a row each. If an axis is blank (inf) or a gap (NaN), all are."""
        values = np.column_stack([rows.values[name] for name in group])
        blank, some = (values == math.inf).any(axis=1), np.isfinite(values)
        incomplete = int(np.count_nonzero(blank & some.any(axis=1)))
        self._summary.skip(f"rows with only some of {listed(group)}", incomplete)
        values[~some.all(axis=1)] = math.nan
        values[blank] = math.inf
        return values

    def _with_gaps(self, readings: Readings, name: str, block: Block, timed: Flags) -> Readings:
        """The readings without blank or untimed cells. Text in place of a number starts a gap."""
        series, values, rows = readings
        rows = np.arange(len(timed)) if isinstance(rows, slice) else rows
        first = values[:, 0] if values.ndim > 1 else values
        kept, text = timed[rows] & ~np.isinf(first), timed[rows] & (first == NOT_A_NUMBER)
        if text.any():
            example = str(block[name][int(rows[text.argmax()])])
            is_numeric = self._sample.kinds[name] is Kind.NUMBER and not self.labels
            gaps = text & (is_numeric or series in self._filled) & readings_due(np.isfinite(first))
            if gaps.any():
                self._summary.note(f"A gap starts where {name!r} holds text", example)
                values, kept = np.where(gaps, math.nan, values), kept | gaps
            reason = f"cells of {name!r} without a number"
            self._texts[name].skip(reason, int((text & ~gaps).sum()), example)
        return series, values[kept], rows[kept]

    def _in_units(self, readings: Readings, group: Sequence[str], units: Any) -> Iterator[Readings]:
        """Convert readings to their series' first unit. An unrelated unit makes another series.

        `units` is the unit column, if any, as its distinct texts and each row's index into them.
        """
        (series, values, rows), below = readings, self._sample.units[group[0]]
        if units is None:
            unit = self.numbers[group[0]].unit or (kind_of(below) is Kind.TEXT and unit_of(below))
            if unit and not group[1:]:
                self._summary.units[series] = unit
            yield readings
            return
        rows = np.arange(len(units[1]))[rows]
        codes, values, parts = units[1][rows], values.copy(), defaultdict(list)
        for code in codes[np.sort(np.unique(codes, return_index=True)[1])].tolist():
            own, factor, shift = in_first_unit(self._summary.units, series, unit_of(units[0][code]))
            values[codes == code] = values[codes == code] * factor + shift
            parts[own].append(code)
        for name, alike in parts.items():
            yield name, values[where := np.isin(codes, alike)], rows[where]

    def _sources(self, block: Block, times: Floats, stops: Flags | None) -> dict[str, Any]:
        """Each device's rows, by its series' prefix. Rows that are `stops` go to every device."""
        sources: dict[str, Any] = {} if self.labels else {source_name(self._name): slice(None)}
        for texts, rows in self._devices.of(block, len(times)).items() if self.labels else ():
            source = source_name(self._name, zip(self.labels, texts, strict=True))
            if any(map(labels_private, texts)):
                self._private.add(source)
            if stops is None or not stops[rows[0]]:
                sources[source] = rows
        if len(times):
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
            texts, codes = distinct(block[name])
            if not (changed := np.array([tidy(text) != first for text in texts])[codes]).any():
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
