"""Gives each field of a sample one role. Tables and messages both come here.

Each field starts with the role that its name and its kind of value suggest, which is all that a
single row can show. The rows' behaviour then overrules that, in this order: clocks, identities,
counters, quality. Where the evidence is split, the field is a reading, which loses nothing.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_kde.adapters.decoding.roles import identity
from stream_kde.adapters.decoding.roles.clocks import as_time, choose_clocks
from stream_kde.adapters.decoding.roles.quality import as_flag
from stream_kde.adapters.decoding.roles.sampled import (
    BY_NAME,
    NO_VALUE_YET,
    Column,
    Role,
    Rows,
    Verdict,
)
from stream_kde.adapters.decoding.scalars import is_gap, is_identifier, to_number
from stream_kde.adapters.decoding.units import measured_in, shared_by
from stream_kde.adapters.decoding.vocabulary import Hint

UNLESS_FRACTIONAL = "it is named as a secret, and has had no fraction"
_NAMED_COUNTERS = (Hint.COUNTER, Hint.CLOCK)
_NAMED_IDENTIFIERS = (Hint.IDENTIFIER, Hint.DEVICE_NUMBER, Hint.VERSION)
_UNIT = re.compile(r"(?:(?:deg )?[^\d\s]{1,10}[23]?(?:/\S{1,4})?)?")
_ROWS_TO_COUNT, _LEVELS_TO_MEASURE = 10, 5
_NEAR_COLUMNS = 16  # A flag that its name does not give away is tried on so many to each side.


class Findings(NamedTuple):
    verdicts: dict[str, Verdict]
    rows: Rows  # With the times and devices that the fields give them.
    wants_more: bool  # Whether a field may be the identity of a fleet too large for this sample.


@np.errstate(all="ignore")  # Numbers near 1e308 overflow, and show nothing.
def classify(
    columns: Sequence[Column],
    rows: Rows,
    given: Mapping[str, Verdict],
    *,
    seek_clock: bool = True,
    seek_identity: bool = True,
    label_keys: Collection[str] = (),
) -> Findings:
    """`rows` has what is known from outside the columns, and the `given` verdicts stand.

    `label_keys` are plain keys that label a series if they hold text, beyond the usual ones.
    """
    verdicts = dict(given)
    free = [column for column in columns if column.name not in given]

    def having(*roles: Role) -> list[Column]:
        return [column for column in free if verdicts[column.name].role in roles]

    def readings() -> list[Column]:
        return [column for column in columns if verdicts[column.name].role is Role.READING]

    for column in free:
        named = seek_identity and identity.is_named_label(column, label_keys)
        verdicts[column.name] = Verdict(Role.IDENTITY, BY_NAME) if named else _suggested(column)
    rows = choose_clocks(columns, set(free), verdicts, rows, may_time=seek_clock)
    for column in columns:
        rows = rows.split(column) if verdicts[column.name].role is Role.IDENTITY else rows

    def mark_flags() -> None:
        others = set(readings())
        for place, column in enumerate(columns):
            if column.name not in given and verdicts[column.name].role in (Role.READING, Role.TEXT):
                near = columns[max(0, place - _NEAR_COLUMNS) : place + _NEAR_COLUMNS]
                flag = as_flag(column, [c for c in near if c in others], rows)
                verdicts[column.name] = flag or verdicts[column.name]

    mark_flags()
    candidates = []
    if seek_identity and len(rows.times) > 1:
        open_roles = (Role.READING, Role.TEXT, Role.IDENTIFIER)
        candidates = [column for column in having(*open_roles) if _may_be_identity(column)]
        found = identity.find_identities(candidates, readings(), rows)
        for column, why in found.items():
            verdicts[column.name], rows = Verdict(Role.IDENTITY, why), rows.split(column)
        if found:
            mark_flags()
    for column in having(Role.READING, Role.TEXT, Role.IDENTIFIER, Role.COUNTER):
        verdicts[column.name] = _by_steps(column, rows, verdicts[column.name])
    if not any(len(c.finite) and np.ptp(c.finite) for c in readings()):
        # With nothing else that varies, a count is what the source is there to report.
        for column in having(Role.COUNTER):
            if column.is_numeric and column.hint not in (*_NAMED_COUNTERS, *_NAMED_IDENTIFIERS):
                verdicts[column.name] = Verdict(Role.READING)
    only = readings()[:2]
    for column in having(Role.TEXT):
        verdicts[column.name] = _as_unit(column, only) or verdicts[column.name]
    _share_out(having(Role.QUALITY), columns, verdicts)
    undecided = (c for c in candidates if verdicts[c.name].role is not Role.IDENTITY)
    return Findings(verdicts, rows, any(map(identity.needs_more_rows, undecided)))


def left_out_by(hint: Hint) -> Verdict:
    """The verdict on a field whose name alone keeps it out."""
    if hint is Hint.RADIO:
        return Verdict(Role.IGNORED, "the network's report on the radio link")
    why = "it is named as a secret or a place" if hint is Hint.PRIVATE else UNLESS_FRACTIONAL
    return Verdict(Role.PRIVATE, why)


def _suggested(column: Column) -> Verdict:
    """The role that a field's name and its kind of value suggest."""
    hint = column.hint
    if hint in (Hint.PRIVATE, Hint.RADIO) or (hint is Hint.PRIVATE_IF_WHOLE and column.whole):
        return left_out_by(hint)
    if not column.is_numeric:
        if any(map(identity.holds_coordinates, column.levels[:3])):
            return Verdict(Role.PRIVATE, "it holds coordinates")
        if all(map(is_gap, column.levels)) and hint not in (*_NAMED_IDENTIFIERS, Hint.CLOCK):
            return Verdict(Role.READING, NO_VALUE_YET)
        return as_time(column) or _as_unit(column, ()) or Verdict(Role.TEXT)
    if time := as_time(column):
        return time
    if hint is Hint.COUNTER and (column.whole or "seq" not in column.key):
        return Verdict(Role.COUNTER, BY_NAME)
    if hint is Hint.VERSION or (hint in _NAMED_IDENTIFIERS and column.whole):
        return Verdict(Role.IDENTIFIER, "its name, and it does not vary like a measurement")
    if column.finite[0] >= 1e18 and is_identifier(column.by_frequency[0]):
        return Verdict(Role.IDENTIFIER, "more digits than any instrument gives")
    return Verdict(Role.READING)


def _may_be_identity(column: Column) -> bool:
    if column.hint in (Hint.QUANTITY, Hint.VERSION, Hint.MAYBE_TIME) or len(column.rows) < 4:
        return False
    if not column.is_numeric:
        # `on` and `off` take turns too.
        return all(np.isnan(to_number(raw, booleans=True)) for raw in column.by_frequency[:2])
    # Numbers with fractions may be labels too, as the depths of a string of probes are.
    first = column.finite[:400]
    return column.whole or 4 * len(np.unique(first)) <= len(first)


def _by_steps(column: Column, rows: Rows, suggested: Verdict) -> Verdict:
    """A counter rises by one, a measurement wanders in small steps, an identifier does neither."""
    size, hint = len(column.rows), column.hint
    if size < 2 or (suggested.role is Role.READING and (hint is Hint.QUANTITY or not column.whole)):
        return suggested
    if not column.is_numeric:
        texts = list(map(str, column.levels))
        alike = hint in _NAMED_IDENTIFIERS or len(set(map(len, texts))) == 1
        if alike and len(texts) > 0.9 * size and size >= _ROWS_TO_COUNT / 3:
            return Verdict(Role.COUNTER, "it is new in each row")
        return (
            Verdict(Role.IDENTIFIER, "codes, some of digits") if len(column.finite) else suggested
        )
    steps = rows.steps(column)
    # Several devices may draw their numbers from one counter.
    may_count = column.whole and len(column.finite) == size  # Only a measurement can fail.
    for own in (steps, np.diff(column.finite)) if may_count else ():
        enough = len(own) + 1 >= _ROWS_TO_COUNT / (1 if suggested.role is Role.READING else 3)
        if enough and np.mean(own == 1) > 0.6 and np.mean(own > 0) > 0.95:
            return Verdict(Role.COUNTER, "whole numbers that rise by one")
    moves, levels = np.abs(steps[steps != 0]), len(np.unique(column.finite))
    if suggested.role is Role.READING or not len(moves):
        return suggested
    if hint in _NAMED_COUNTERS:
        measures = levels > 2 and int(np.sum(steps < 0)) > max(1, 0.25 * len(moves))
    elif column.whole:
        small = bool(np.median(moves) < 0.25 * np.median(np.abs(column.finite)))
        measures = small and levels >= _LEVELS_TO_MEASURE and not _is_id(column)
    else:
        measures = levels > 2
    return Verdict(Role.READING, "it varies like a measurement") if measures else suggested


def _is_id(column: Column) -> bool:
    """The numbers of a fleet may lie close together, so small steps show nothing there."""
    return column.hint is Hint.DEVICE_NUMBER or column.key.endswith(("id", "addr", "address"))


def _as_unit(column: Column, readings: Sequence[Column]) -> Verdict | None:
    """`flow_unit` says whose unit it is. A bare `unit` needs a `value`, or a single reading."""
    if column.path and shared_by(column.path[-1]):
        return Verdict(Role.UNIT, BY_NAME)
    own = measured_in(column.key, column.beside)
    units = list(map(str, column.by_frequency)) if own is not None else ()
    if not units or not all(map(_UNIT.fullmatch, units)):
        return None
    own = own or tuple(reading.name for reading in readings if len(readings) == 1)
    return Verdict(Role.UNIT, BY_NAME, own) if own else None


def _share_out(
    flags: Sequence[Column], columns: Sequence[Column], verdicts: dict[str, Verdict]
) -> None:
    """Of several flags in a wide table that name no reading, each is for the one before it."""
    unassigned = [c for c in flags if len(c.path) == 1 and verdicts[c.name].of is None]
    if len({column.key.rstrip("0123456789") for column in unassigned}) < len(unassigned):
        for flag in unassigned:
            before = (c.name for c in reversed(columns[: columns.index(flag)]))
            own = next((name for name in before if verdicts[name].role is Role.READING), None)
            verdicts[flag.name].of = (own,) if own else None
