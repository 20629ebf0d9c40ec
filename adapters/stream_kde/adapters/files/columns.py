"""Whose readings a table's cells are: its roles, applied to each block of rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from stream_kde.adapters.decoding.field_settings import names_outright
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.units import in_first_unit, unit_of
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, labels_private, plain
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind, distinct, for_each_text, kind_of
from stream_kde.adapters.files.numbers import NOT_A_NUMBER, readings_due
from stream_kde.adapters.files.roles import find_roles, label_codes, restarts_time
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
        self.roles = roles = find_roles(sample, clock, times, file, topic)
        missing = [text.rpartition("=") for text in file.missing]
        for column, _, _ in missing:
            if column and sample.column(column).casefold() != column.casefold():
                raise FileError(f"--missing takes a column's name, not {column!r}")
        self.numbers = {}
        for key in roles.values:
            own = (tidy(code) for of, _, code in missing if of.casefold() in ("", key.casefold()))
            numbers = sample.numbers(key)
            self.numbers[key] = replace(numbers, missing=frozenset(own), booleans=topic.booleans)
        self._units = {key: self.numbers[key].unit or _unit(sample, key) for key in roles.values}
        self._numeric = {key for key in roles.values if sample.kinds[key] is Kind.NUMBER}
        self._include, self._examples = topic.include, sample.varied
        self._qualifiers = (*roles.labels, *roles.spare, *roles.units.values())
        self._others = [key for key in sample.names if key not in clock]
        self.wanted = list(dict.fromkeys((*roles.values, *roles.flags, *self._qualifiers)))
        self.labelled = bool(roles.labels)
        if roles.labels:
            summary.note(f"A series for each {listed(roles.labels)}.")
        if roles.flags:
            summary.note(f"Quality: {listed(roles.flags)}; a reading that is not good is a gap.")
        combinations = label_codes(sample.block, roles.labels, len(times), roles.fold)[0]
        self._spellings = {roles.fold(text): text for own in combinations for text in own}

    def for_file(self, name: str, summary: ReadSummary) -> Self:
        """A copy with which to `split` the blocks of one file, whose series start with `name`."""
        own = copy(self)
        own._begin(name, summary)
        return own

    def _begin(self, name: str, summary: ReadSummary) -> None:
        self._name, self._summary, self._spellings = name, summary, dict(self._spellings)
        self._seen: dict[str, None] = {}
        self._private: set[str] = set()
        self._last_row: tuple[Block, Floats] | None = None
        self._filled: set[str] = set()  # the columns that have had a number
        self._begun: set[str] = set()  # and the series
        self._texts = {key: ReadSummary() for key in self.roles.values}

    def convert(self, block: Block) -> Converted:
        """This keeps no state, so that it can run on several threads."""
        values = {name: numbers.read(block[name]) for name, numbers in self.numbers.items()}
        marks = [
            (for_each_text(block[key], flag.is_bad) == 1, flag.fields)
            for key, flag in self.roles.flags.items()
        ]
        stops = self._stops(block)
        for bad, fields in marks if stops is None else [*marks, (stops, ())]:
            for name in values.keys() & (fields or values):
                gaps = bad if name in self._numeric else bad & np.isfinite(values[name])
                values[name] = np.where(gaps, math.nan, values[name])
        return Converted(block, values, stops)

    def _stops(self, block: Block) -> Flags | None:
        """WinCC marks a shutdown or a lost connection with a row for a tag such as `$RT_OFF$`."""
        tags = [block[name] for name in self.roles.labels if plain(name) == "varname"]
        return for_each_text(tags[0], lambda tag: "$RT_" in tag) == 1 if tags else None

    def split(self, rows: Converted, times: Floats) -> Iterator[Readings]:
        """Each series' readings. Rows whose time is NaN are left out."""
        timed = np.isfinite(times)
        units = {name: distinct(rows.block[key]) for name, key in self.roles.units.items()}
        sources = self._sources(rows.block, times)
        if rows.stops is not None:
            sources = self._with_stops(sources, rows.stops)
        for group in self.roles.groups:
            values = rows.values[group[0]]
            if len(group) > 1:
                values = self._joint(rows, group)
            whole = np.isfinite(values).all() and timed.all()
            paths = [tuple(name.split(".")) for name in group]
            unasked = plain(group[0]) in VALUE_KEYS and not names_outright(self._include, group[0])
            for source, own in sources:
                series = series_name(source, *paths)
                if unasked and source in self._private:
                    self._summary.skip(f"rows because {REASONS['private']}", len(own), series)
                    continue
                readings = Readings(series, values[own], own)
                if whole or np.isfinite(readings.values).any():
                    self._begun.add(series)
                    self._filled.update(group)
                if not whole:
                    readings = self._with_gaps(readings, group[0], rows.block, timed)
                if len(readings.values):
                    yield from self._in_units(readings, group, units)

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
            numeric = series in self._begun or (name in self._numeric and not self.labelled)
            if (gaps := text & numeric & readings_due(np.isfinite(first))).any():
                self._summary.note(f"A gap starts where {name!r} holds text", example)
                values, kept = np.where(gaps, math.nan, values), kept | gaps
            reason = f"cells of {name!r} without a number"
            self._texts[name].skip(reason, int((text & ~gaps).sum()), example)
        return Readings(series, values[kept], rows[kept])

    def _in_units(
        self, readings: Readings, group: tuple[str, ...], written: dict[str, Any]
    ) -> Iterator[Readings]:
        """The readings in their series' first unit, and apart from them any of another quantity."""
        units, name = self._summary.units, group[0] if len(group) == 1 else ""
        if name not in self.roles.units:
            if self._units.get(name):
                units[readings.series] = self._units[name]
            yield readings
            return
        rows = np.arange(len(written[name][1]))[readings.rows]
        texts, codes = written[name][0], written[name][1][rows]
        values, parts = readings.values.copy(), defaultdict(list)
        for code in codes[np.sort(np.unique(codes, return_index=True)[1])].tolist():
            series, factor, shift = in_first_unit(units, readings.series, unit_of(texts[code]))
            values[codes == code] = values[codes == code] * factor + shift
            parts[series].append(code)
        for series, own in parts.items():
            yield Readings(series, values[where := np.isin(codes, own)], rows[where])

    def _sources(self, block: Block, times: Floats) -> list[tuple[str, Any]]:
        """The start of each series' name, and its rows."""
        labels, spare = self.roles.labels, self.roles.spare
        if not labels and not spare:
            return [(source_name(self._name), slice(None))]
        combinations, codes = label_codes(block, labels, len(times), fold := self.roles.fold)
        self._check_spare(block, codes, times)
        spell = self._spellings.setdefault
        combinations = [tuple(spell(fold(text), text) for text in own) for own in combinations]
        order = np.argsort(codes.astype(np.min_scalar_type(len(combinations))), kind="stable")
        ends = np.cumsum(np.bincount(codes, minlength=len(combinations)))
        names = [source_name(self._name, zip(labels, texts, strict=True)) for texts in combinations]
        self._private.update(compress(names, (any(map(labels_private, c)) for c in combinations)))
        return list(zip(names, np.split(order, ends[:-1]), strict=False))

    def _with_stops(self, sources: list[tuple[str, Any]], stops: Flags) -> list[tuple[str, Any]]:
        """With the rows that mark a stop among those of every series so far."""
        own = {source: rows for source, rows in sources if not stops[rows].any()}
        self._seen |= dict.fromkeys(own)
        if len(marks := np.flatnonzero(stops)) * len(self._seen) > _MOST_GAPS_A_BLOCK:
            raise FileError(f"the log's $RT_ marks make more than {_MOST_GAPS_A_BLOCK:,} gaps")
        return [(source, np.union1d(own.get(source, marks), marks)) for source in self._seen]

    def _check_spare(self, block: Block, codes: npt.NDArray[np.intp], times: Floats) -> None:
        """Refuse to merge series whose label did not change within the first block."""
        if not len(times):
            return
        before, self._last_row = self._last_row, (block, times[-1:])
        for name in self.roles.spare:
            restarts = restarts_time(block[name], codes, times)
            if before and not self.roles.labels:
                ends = before[0][name][-1:], block[name][:3]
                cells = pa.concat_arrays([end.cast(pa.string()) for end in ends])
                seam = np.append(before[1], times[:3])
                restarts |= restarts_time(cells, np.zeros(len(seam), np.intp), seam)
            if restarts:
                raise FileError(
                    f"time starts again where column {name!r} changes, so the file seems to hold "
                    f"several series; split them with --by {name!r}, or keep them one with --by ''"
                )

    def summarise(self) -> None:
        """Note what was used, once all the blocks have been split."""
        roles, summary = self.roles, self._summary
        used = [name for name in roles.values if name in self._filled]
        if summary.survey:
            summary.survey.note_table(self._name, roles.verdicts, self._examples, summary.rows)
        if used:
            summary.note(f"Values: {listed(used)}.")
        if units := [f"{name} in {unit}" for name in used if (unit := self.numbers[name].unit)]:
            summary.note(f"Units: {listed(units)}.")
        taken = {*used, *roles.labels, *roles.flags, *roles.units.values()}
        if rest := [name for name in self._others if name not in taken]:
            summary.note(f"Not used: {listed(rest)}; --value or --by takes a column in.")
        for name in used or roles.values:
            summary.add(self._texts[name])


def together(parts: list[Converted]) -> Converted:
    """Consecutive blocks as one."""
    if len(parts) == 1:
        return parts[0]
    block, values, stops = parts[0]

    def joined(name: str) -> Any:
        cells = [part.block[name] for part in parts]
        alike = len({each.type for each in cells}) == 1
        return pa.concat_arrays(cells if alike else [each.cast(pa.string()) for each in cells])

    return Converted(
        {name: joined(name) for name in block},
        {name: np.concatenate([part.values[name] for part in parts]) for name in values},
        None if stops is None else np.concatenate([part.stops for part in parts]),
    )


def _unit(sample: Sample, name: str) -> str:
    """The unit in the row below a column's name."""
    return unit_of(sample.units[name]) if kind_of(sample.units[name]) is Kind.TEXT else ""
