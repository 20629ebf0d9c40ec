"""Gives each field of a sample one role. Tables and messages both come here.

Each field starts with the role that its name and its kind of value suggest. The rows' behaviour
then overrules that, in this order: clocks, quality, identities, counters. Where the evidence is
split, the field is a reading, which loses nothing.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from stream_kde.adapters.decoding.roles.field_settings import overruled
from stream_kde.adapters.decoding.roles.first_guess import NAMED_IDENTIFIERS, guess
from stream_kde.adapters.decoding.roles.identity import find_identities, find_positions
from stream_kde.adapters.decoding.roles.quality import behaving_flag
from stream_kde.adapters.decoding.roles.sampled import Column, Role, Rows, Verdict, Why
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import DAY, YEAR_2100, ticks_per_second, to_time
from stream_kde.adapters.decoding.vocabulary import Hint, clock_order
from stream_kde.adapters.settings import TopicSettings

_NEAR = 30 * DAY  # An unnamed number is a time only if it is this near to its row's time.
_NEAR_COLUMNS = 16  # A possible quality flag is tested on this many columns to each side.


@np.errstate(all="ignore")  # Numbers near 1e308 overflow, and show nothing.
def classify(
    columns: Sequence[Column], rows: Rows, settings: TopicSettings, labels: Collection[str]
) -> None:
    """Set the verdict of each column that `is_free`, and is not given one by the settings.

    `labels` are the keys that name a device. If there are none, no identity is looked for.
    """
    for column in (column for column in columns if column.is_free):
        column.verdict = overruled(_guess(column, labels), column.field, settings)
        column.is_free = column.verdict.why != Why.SETTING

    def split_devices(rows: Rows) -> Rows:
        free = [column for column in columns if column.is_free and labels]
        found = find_identities(free, [c for c in columns if c.verdict.role is Role.READING], rows)
        for column, why in found.items():
            column.verdict = Verdict(Role.IDENTITY, why)
        return rows.split(*found)

    rows = _find_clocks(columns, rows, settings)
    rows = named = rows.split(*(c for c in columns if c.verdict.role is Role.IDENTITY))
    _find_flags(columns, rows)
    rows = split_devices(rows)
    for column in (positions := find_positions(columns, rows)):
        column.verdict = Verdict(Role.IDENTITY, "nothing else tells its items apart")
    rows = split_devices(rows.split(*positions)) if positions else rows
    if rows is not named:
        _find_flags(columns, rows)
    for column in columns:
        if column.is_free and len(column.rows) > 3:
            column.verdict = _by_steps(column, rows) or column.verdict


def _guess(column: Column, labels: Collection[str]) -> Verdict:
    if not column.is_numeric:
        return guess(column.field, column.usual, math.nan, labels)
    if column.whole:
        return guess(column.field, column.usual, float(column.finite.max()), labels)
    number = float(column.finite[column.finite != np.floor(column.finite)].max())
    return guess(column.field, [number], number, labels)


def _find_clocks(columns: Sequence[Column], rows: Rows, settings: TopicSettings) -> Rows:
    """Give the rows their times, from a field named as a clock or else one whose times advance."""
    arrivals, timed = rows.times, set()
    for column in sorted(filter(_may_hold_times, columns), key=lambda c: clock_order(c.field.path)):
        field, role, known = column.field, column.verdict.role, rows.times[column.rows]
        times = column.numbers / ticks_per_second(column.finite.max(initial=0))
        if not column.is_numeric:
            times = np.array([to_time(raw)[0] for raw in column.levels])[column.codes]
        if settings.clock != "device":
            times[(times < EARLIEST_SET_CLOCK) | (times > YEAR_2100)] = math.nan
        if role is Role.READING and np.isfinite(known).any():
            if np.mean(np.abs(times - known) < _NEAR) <= 0.5:
                continue
            column.verdict = Verdict(Role.TIME, "epochs near the time of its row")
        if (array := field.path[: len(field.path) - len(field.within)]) in timed:
            continue
        different, messages = (len(np.unique(t[t == t])) for t in (times, arrivals[column.rows]))
        fewer, more = sorted((np.sum(np.diff(times) > 0), np.sum(np.diff(times) < 0)))
        # A clock's name is enough at the top of a row. Deeper down, it may time something else.
        is_named = role is Role.CLOCK and not (field.within[1:] and column.is_free)
        advances = different >= max(3, 0.8 * messages) and more > 2 * fewer
        if advances and not (is_named or settings.time):
            column.verdict = Verdict(Role.CLOCK, "its times advance")
        elif not (is_named and different > 1):
            continue
        timed.add(array)
        own = rows.spread(column, times)
        rows = Rows(np.where(np.isnan(own), rows.times, own), rows.devices, rows.parents)
    return rows


def _may_hold_times(column: Column) -> bool:
    role, is_large = column.verdict.role, column.finite.max(initial=0) >= EARLIEST_SET_CLOCK
    may_be_epoch = role is Role.READING and column.hint is not Hint.QUANTITY and is_large
    return role is Role.CLOCK or (column.is_free and (role is Role.TIME or may_be_epoch))


def _find_flags(columns: Sequence[Column], rows: Rows) -> None:
    stems = Counter(column.field.key.rstrip("0123456789") for column in columns)
    last_reading: tuple[str, ...] = ()
    for place, column in enumerate(columns):
        is_open = column.is_free and column.verdict.role in (Role.READING, Role.TEXT)
        if is_open and column.whole and not column.is_fine:
            near = columns[max(0, place - _NEAR_COLUMNS) : place + _NEAR_COLUMNS]
            near = [c for c in near if c.verdict.role is Role.READING and c is not column]
            column.verdict = behaving_flag(column, near, rows) or column.verdict
        if column.verdict.role is Role.READING:
            last_reading = column.field.path
        elif column.verdict.of == ((),) and stems[column.field.key.rstrip("0123456789")] > 1:
            column.verdict.of = (last_reading,)  # as in `a, valid1, b, valid2`


def _by_steps(column: Column, rows: Rows) -> Verdict | None:
    """A new verdict from how a field changes between rows, or None to keep the present one.

    A message counter is new in each row, and a measurement goes up and down in small steps.
    A count that rises by one may also be of parts or pulses, so it needs a counter's name too.
    """
    role, hint = column.verdict.role, column.hint
    is_unset_clock = role is Role.CLOCK and 0 < column.finite.max(initial=0) < EARLIEST_SET_CLOCK
    may_count = role is Role.READING and hint in (Hint.MAYBE_COUNTER, Hint.STATE)
    if not (may_count or is_unset_clock or role in (Role.TEXT, Role.IDENTIFIER, Role.COUNTER)):
        return None
    if column.is_numeric:
        steps = rows.steps(column)
        # Several devices may draw their numbers from one counter.
        for own in () if is_unset_clock else (steps, np.diff(column.finite)):
            if len(own) > 2 and np.mean(own == 1) > 0.6 and np.mean(own > 0) > 0.95:
                return Verdict(Role.COUNTER, "its name, and whole numbers that rise by one")
        # Device ids such as 101 to 108 also differ by small steps, yet are no measurement.
        is_id = hint is Hint.DEVICE_NUMBER or column.field.key.endswith(("id", "addr", "address"))
        moves = steps[steps != 0]
        if len(np.unique(column.finite)) >= 5 and np.sum(moves < 0) > max(1, 0.25 * len(moves)):
            is_small = np.median(np.abs(moves)) < 0.25 * np.median(np.abs(column.finite))
            if not column.whole or (is_small and not is_id):
                return Verdict(Role.READING, "it varies like a measurement")
    is_new = role in (Role.TEXT, Role.IDENTIFIER) and len(column.levels) > 0.9 * len(column.rows)
    if is_new and (hint in NAMED_IDENTIFIERS or len({len(str(x)) for x in column.levels}) == 1):
        return Verdict(Role.COUNTER, "it is new in each row")
    is_code = role is Role.TEXT and len(column.finite)
    return Verdict(Role.IDENTIFIER, "codes, some of digits") if is_code else None
