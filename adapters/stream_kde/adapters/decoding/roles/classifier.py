"""Gives each field of a sample one role. Tables and messages both come here.

Each field starts with the role that its name and its kind of value suggest. The rows' behaviour
then overrules that, in this order: clocks, quality, identities, counters. Where the evidence is
split, the field is a reading, which loses nothing.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from stream_kde.adapters.decoding.field_settings import overruled
from stream_kde.adapters.decoding.roles.first_guess import NAMED_IDENTIFIERS, guess
from stream_kde.adapters.decoding.roles.identity import find_identities, shares_times
from stream_kde.adapters.decoding.roles.quality import behaving_flag
from stream_kde.adapters.decoding.roles.sampled import BY_SETTING, Column, Role, Rows, Verdict
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import DAY, YEAR_2100, ticks_per_second, to_time
from stream_kde.adapters.decoding.vocabulary import Hint, clock_order
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Floats

_UNDECIDED = (Role.READING, Role.TEXT)
_NEAR = 30 * DAY  # An unnamed number is a time only if it is this near to its row's time.
_NEAR_COLUMNS = 16  # A flag is tried on so many columns to each side of it.


@np.errstate(all="ignore")  # Numbers near 1e308 overflow, and show nothing.
def classify(
    columns: Sequence[Column],
    rows: Rows,
    given: dict[str, Verdict],
    settings: TopicSettings,
    labels: Collection[str],
) -> dict[str, Verdict]:
    """Every column's verdict. Those that are `given`, or that the settings give, stand.

    `labels` are the keys that name a device. If there are none, no identity is looked for.
    """
    verdicts = {
        c.name: given.get(c.name) or overruled(_guess(c, labels), c.field, settings)
        for c in columns
    }
    free = [c for c in columns if c.name not in given and verdicts[c.name].why != BY_SETTING]

    def having(among: Sequence[Column], *roles: Role) -> list[Column]:
        return [column for column in among if verdicts[column.name].role in roles]

    def find_flags() -> None:
        readings, candidates = set(having(columns, Role.READING)), set(having(free, *_UNDECIDED))
        for place, column in enumerate(columns):
            if column in candidates and column.whole and not column.is_fine:
                near = columns[max(0, place - _NEAR_COLUMNS) : place + _NEAR_COLUMNS]
                near = [other for other in near if other in readings and other is not column]
                verdicts[column.name] = behaving_flag(column, near, rows) or verdicts[column.name]

    def split_devices() -> Rows:
        bare_units = [c for c in having(free, Role.UNIT) if not verdicts[c.name].of]
        candidates = having(free, *_UNDECIDED, Role.IDENTIFIER) + bare_units if labels else []
        found = find_identities(candidates, having(columns, Role.READING), rows)
        verdicts.update({column.name: Verdict(Role.IDENTITY, why) for column, why in found.items()})
        return rows.split(*found)

    rows = _find_clocks(columns, set(free), verdicts, rows, settings)
    rows = named = rows.split(*having(columns, Role.IDENTITY))
    find_flags()
    rows = split_devices()
    # Items of an array that say neither when nor what they are can be told apart only by position.
    for column in (c for c in free if c.hint is Hint.POSITION):
        if shares_times(column, rows):
            verdicts[column.name], rows = Verdict(Role.IDENTITY), rows.split(column)
            rows = split_devices()
    if rows is not named:
        find_flags()
    for column in having(free, *_UNDECIDED, Role.IDENTIFIER, Role.COUNTER, Role.CLOCK):
        verdicts[column.name] = _by_steps(column, rows, verdicts[column.name])
    _share_out_flags(columns, verdicts)
    return verdicts


def _guess(column: Column, labels: Collection[str]) -> Verdict:
    if column.hint is Hint.POSITION:
        return Verdict(Role.IGNORED)
    if not column.is_numeric:
        return guess(column.field, column.usual, math.nan, labels)
    if column.whole:
        return guess(column.field, column.usual, float(column.finite.max()), labels)
    number = float(column.finite[column.finite != np.floor(column.finite)].max())
    return guess(column.field, [number], number, labels)


def _find_clocks(
    columns: Sequence[Column],
    free: set[Column],
    verdicts: dict[str, Verdict],
    rows: Rows,
    settings: TopicSettings,
) -> Rows:
    """The rows with their times. Where no named clock runs, a field whose times advance is one."""
    arrivals, timed = rows.times, set()
    may_be_times = (Role.CLOCK, Role.TIME, Role.READING)
    candidates = [c for c in columns if verdicts[c.name].role in may_be_times]
    for column in sorted(candidates, key=lambda c: clock_order(c.field.path)):
        role, field = verdicts[column.name].role, column.field
        is_small = column.finite.max(initial=0) < EARLIEST_SET_CLOCK
        if role is Role.READING and (
            column not in free or column.hint is Hint.QUANTITY or is_small
        ):
            continue
        if role is not Role.READING and settings.time and verdicts[column.name].why != BY_SETTING:
            continue
        is_trusted = role is Role.CLOCK and settings.clock == "device"
        times, known = (
            _times(column, -math.inf if is_trusted else EARLIEST_SET_CLOCK),
            rows.times[column.rows],
        )
        if role is Role.READING and np.mean(np.abs(times - known) < _NEAR) > 0.5:
            verdicts[column.name] = Verdict(Role.TIME, "epochs near the time of its row")
        elif role is Role.READING and np.isfinite(known).any():
            continue
        if (array := field.path[: len(field.path) - len(field.within)]) in timed:
            continue
        is_named = role is Role.CLOCK and (len(field.within) == 1 or column not in free)
        if (
            not (is_named or settings.time)
            and column in free
            and _advances(times, arrivals[column.rows])
        ):
            verdicts[column.name] = Verdict(Role.CLOCK, "it holds times that advance")
        elif not (is_named and np.nanmax(times, initial=0) > np.nanmin(times, initial=math.inf)):
            continue
        timed.add(array)
        own = rows.spread(column, times)
        rows = Rows(np.where(np.isnan(own), rows.times, own), rows.devices, rows.parents)
    return rows


def _times(column: Column, earliest: float = EARLIEST_SET_CLOCK) -> Floats:
    """In seconds, with NaN where a clock was unreadable or not set."""
    if column.is_numeric:
        times = column.numbers / ticks_per_second(float(column.finite.max()))
    else:
        times = np.array([to_time(raw)[0] for raw in column.levels])[column.codes]
    return np.where((times >= earliest) & (times < YEAR_2100), times, math.nan)


def _advances(times: Floats, arrivals: Floats) -> bool:
    """Whether nearly every message brings a new time, and the times mostly run one way."""
    different, messages = (len(np.unique(each[np.isfinite(each)])) for each in (times, arrivals))
    fewer, more = sorted((np.sum(np.diff(times) > 0), np.sum(np.diff(times) < 0)))
    return bool(different >= max(3, 0.8 * messages) and more > 2 * fewer)


def _by_steps(column: Column, rows: Rows, verdict: Verdict) -> Verdict:
    """A counter of messages is new in each row, and a measurement goes up and down in small steps.

    A count that rises by one may also be of parts or pulses, so it needs a counter's name too.
    """
    role, hint = verdict.role, column.hint
    if len(column.rows) < 4 or (
        role is Role.READING and hint not in (Hint.MAYBE_COUNTER, Hint.STATE)
    ):
        return verdict
    is_new = role in (Role.TEXT, Role.IDENTIFIER) and len(column.levels) > 0.9 * len(column.rows)
    if not column.is_numeric:
        if is_new and (hint in NAMED_IDENTIFIERS or len({len(str(x)) for x in column.levels}) == 1):
            return Verdict(Role.COUNTER, "it is new in each row")
        is_code = role is Role.TEXT and len(column.finite)
        return Verdict(Role.IDENTIFIER, "codes, some of digits") if is_code else verdict
    steps = rows.steps(column)
    # Several devices may draw their numbers from one counter.
    for own in (steps, np.diff(column.finite)) if role is not Role.CLOCK else ():
        if len(own) > 2 and np.mean(own == 1) > 0.6 and np.mean(own > 0) > 0.95:
            return Verdict(Role.COUNTER, "its name, and whole numbers that rise by one")
    moves, times = steps[steps != 0], role is Role.CLOCK and np.isfinite(_times(column)).any()
    # The numbers of a fleet may lie close together, so small steps show nothing there.
    is_id = hint is Hint.DEVICE_NUMBER or column.field.key.endswith(("id", "addr", "address"))
    if len(np.unique(column.finite)) >= 5 and np.sum(moves < 0) > max(1, 0.25 * len(moves)):
        is_small = np.median(np.abs(moves)) < 0.25 * np.median(np.abs(column.finite))
        if not times and (not column.whole or (is_small and not is_id)):
            return Verdict(Role.READING, "it varies like a measurement")
    return Verdict(Role.COUNTER, "it is new in each row") if is_new else verdict


def _share_out_flags(columns: Sequence[Column], verdicts: dict[str, Verdict]) -> None:
    """In `a, valid1, b, valid2`, each flag is for the reading before it and not for the row."""
    flags = (c for c in columns if verdicts[c.name].of == ("",))
    stems = {column: column.field.key.rstrip("0123456789") for column in flags}
    counts, reading = Counter(stems.values()), ""
    for column in columns:
        if verdicts[column.name].role is Role.READING:
            reading = column.name
        elif column in stems and counts[stems[column]] > 1:
            verdicts[column.name].of = (reading,)
