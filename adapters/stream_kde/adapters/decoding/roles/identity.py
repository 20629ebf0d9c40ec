"""Which fields say what device, or what quantity, a row is about.

A field is an identity if it has few values, which recur, and the rows make more sense once they
are split by it: rows no longer share a time, each part comes at regular intervals, or readings that
jumped about become smooth. A state such as a pump's mode also moves the readings, but it lasts for
many rows, and splitting by it makes the intervals irregular.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from stream_kde.adapters.decoding.roles.first_guess import may_be_shown
from stream_kde.adapters.decoding.roles.sampled import OF_A_RECORD, Codes, Column, Role, Rows
from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.decoding.vocabulary import DEVICE_KEYS, Hint

_OPEN = (Role.READING, Role.TEXT, Role.IDENTIFIER, Role.COUNTER, Role.UNIT)
_HINTED = (Hint.DEVICE_NUMBER, Hint.MAYBE_DEVICE, Hint.IDENTIFIER)
_NO_DEVICE = (Hint.QUANTITY, Hint.VERSION, Hint.MAYBE_TIME, Hint.COUNTER)
_HINTED_ROWS, _UNHINTED_ROWS = 4, 6  # rows needed per value, with a device-like name and without
_REGULAR = 0.15  # see `_timing`
_SMOOTHER, _ROUGHER = 4, 0.75  # see `_smoothing`
_MOST_READINGS, _MOST_CANDIDATES, _MOST_PAIRED, _LARGEST_FLEET = 8, 24, 4, 20_000


def find_identities(
    candidates: Sequence[Column], readings: Sequence[Column], rows: Rows
) -> dict[Column, str]:
    """Those of the candidates that tell the rows' devices apart, each with the evidence."""
    recurring = [c for c in candidates if _may_be_identity(c) and _recurs(c.codes, [c])]
    # Of two fields that split alike, prefer fewer values: a device's id outlasts a session's.
    recurring.sort(key=lambda c: (_is_bare(c), len(c.levels), c.field.key not in DEVICE_KEYS))
    recurring = [c for c in recurring[:_MOST_CANDIDATES] if all(map(may_be_shown, c.levels))]
    readings = sorted(readings, key=lambda c: (-len(c.finite), c.whole))[:_MOST_CANDIDATES]
    if not np.isfinite(rows.times).any():  # With no times, the row number stands in.
        rows = Rows(np.arange(len(rows.times), dtype=float), rows.devices, rows.parents)
    found: dict[Column, str] = {}
    devices, alone = rows, list(combinations(recurring, 1))
    # Try fields alone, in pairs, then alone again: a Modbus register may need its slave's id.
    for turn, group in enumerate([*alone, *combinations(recurring[:_MOST_PAIRED], 2), *alone]):
        if found.keys().isdisjoint(group) and (found or group[1:] or turn < len(alone)):
            others = [column for column in readings if column not in (*found, *group)]
            if why := _evidence(group, others, devices):
                found, devices = found | dict.fromkeys(group, why), devices.split(*group)
    # A firmware version splits a fleet in two, and is needless once the serial number is found.
    for column in list(found):
        if rows.split(*found.keys() - {column}).devices.max() == devices.devices.max():
            del found[column]
    return found


def find_positions(columns: Sequence[Column], rows: Rows) -> list[Column]:
    """The arrays whose items only position tells apart: they have no distinct times or labels."""
    arrays = [column for column in columns if column.hint is Hint.POSITION and column.is_free]
    array_of, is_named, is_mixed = np.full(len(rows.times), -1), set(), set()
    for number, array in enumerate(arrays):
        array_of[array.rows] = number
    for column in columns:
        if (number := array_of[column.rows].max()) >= 0 and column.verdict.role is Role.READING:
            before, after = (column.rows[places] for places in rows.neighbours(column.rows))
            apart = np.abs(rows.times[after] - rows.times[before]) > 0
            shared = ~apart & (rows.parents[before] == rows.parents[after]) & (array_of[after] >= 0)
            if np.count_nonzero(shared) > 0.9 * np.count_nonzero(arrays[number].numbers):
                is_mixed.add(number)
        elif column.verdict.role in OF_A_RECORD:
            is_named.add(number)
    return [array for n, array in enumerate(arrays) if n in is_mixed or n not in is_named]


def needs_more_rows(column: Column) -> bool:
    """Whether a field may identify a fleet so large that the sample has too few rows per device."""
    counts = np.bincount(column.codes) if _may_be_identity(column) else np.zeros(0)
    if not 1 < len(counts) < _LARGEST_FLEET or np.median(counts) >= _UNHINTED_ROWS:
        return False
    is_polled = np.ptp(counts) <= 1 and counts.mean() > 1.1  # as when polled in turn
    comes_back = np.median(counts) > 1 and not _is_bare(column)
    return bool(column.hint is Hint.DEVICE_NUMBER or is_polled or comes_back)


def _may_be_identity(column: Column) -> bool:
    # A `unit` that is the unit of no field may be a machine, as in `unit: "B"`.
    is_open = column.verdict.role in _OPEN and not column.verdict.of
    if not is_open or column.hint in _NO_DEVICE:
        return False
    if not column.is_numeric:  # `on` and `off` take turns too, but are no devices.
        return all(np.isnan(to_number(raw, booleans=True)) for raw in column.usual[:2])
    # Numbers with fractions may be labels too, as the depths of a string of probes are.
    first = column.finite[:400].tolist()
    return column.hint is not Hint.STATE and (column.whole or 4 * len(set(first)) <= len(first))


def _is_bare(column: Column) -> bool:
    """Whether a column holds numbers, and its name does not suggest a device."""
    return column.is_numeric and column.hint not in _HINTED


def _recurs(codes: Codes, group: Sequence[Column]) -> bool:
    counts = np.bincount(codes)
    enough = _HINTED_ROWS if all(column.hint in _HINTED for column in group) else _UNHINTED_ROWS
    return bool(np.count_nonzero(counts) > 1 and np.median(counts[counts > 0]) >= enough)


def _evidence(group: Sequence[Column], readings: Sequence[Column], rows: Rows) -> str:
    """Why the rows should be split further by some columns; empty if they should not."""
    # Judge on the rows of the commonest reading. Rows with different fields cannot be mixed up.
    labelled = np.isfinite(sum(rows.spread(column, column.codes) for column in group))
    present = (c.rows[labelled[c.rows] & np.isfinite(c.numbers)] for c in readings)
    own, finer = max(present, key=len, default=group[0].rows[:0]), rows.split(*group)
    (before, after), parts = rows.neighbours(own), finer.devices[own]
    if not (changes := parts[before] != parts[after]).any() or not _recurs(parts, group):
        return ""
    (shared, irregular), (still_shared, still_irregular) = _timing(rows, own), _timing(finer, own)
    is_bare, keeps_beat = any(map(_is_bare, group)), still_irregular < 2 * _REGULAR
    # A number with no device-like name may be a reading, such as a fan's level, and splitting would
    # lose it. Signs of that: the rows were regular unsplit, or the number changes in every row.
    if is_bare and not keeps_beat and (irregular < _REGULAR or changes.mean() > 0.9):
        return ""
    gain = max(_smoothing(reading, rows, finer) for reading in readings[:_MOST_READINGS])
    if is_bare and gain < _ROUGHER:
        return ""
    smaller_parts = 1 - np.bincount(parts).max() / len(own)
    if shared > np.clip(0.9 * smaller_parts, 0.05, 0.3) and still_shared < 0.05 * shared:
        return "it parts rows of one time"
    if any(column.hint is Hint.STATE for column in group):
        return ""
    # How often the value would change from row to row if the devices came in a random order.
    shares = np.bincount(parts) / np.bincount(rows.devices[own]).max()
    chance = 1 - np.sum(shares**2) / np.sum(shares)
    needed = 0.5 if group[0].hint in _HINTED else 0.8 - len(own) ** -0.5
    takes_turns = changes.mean() > max(0.2, needed * chance)
    if takes_turns and gain > _SMOOTHER:
        return "it makes the readings smoother"
    if still_shared > 0.3 or any(_counts_messages(column, gain) for column in group):
        return ""
    if all(column.hint is Hint.DEVICE_NUMBER for column in group):
        return "its values keep coming back"
    if still_shared > 0.05 or still_irregular > _REGULAR:
        return ""
    if irregular > 2 * still_irregular + 0.01 and changes.sum() > 2 * len(np.unique(parts)):
        return "each of its values comes at regular times"
    is_plausible = gain >= _ROUGHER or not (gain or group[0].is_numeric)
    return "its values take turns" if takes_turns and is_plausible and not is_bare else ""


def _counts_messages(column: Column, gain: float) -> bool:
    """Whether a column that cycles is a message counter that wraps, not devices polled in turn."""
    size, steps = len(column.levels), np.diff(column.finite)
    if size < 16 or not len(steps) or np.mean(steps == np.median(steps)) < 0.9:
        return False
    fills_bits = size & (size - 1) == 0 and column.finite.min() == 0  # such as 0 to 255
    # A counter that starts again at each reboot has its low values more often than its high ones.
    restarts = np.ptp(np.bincount(column.codes)) > 2
    return bool(fills_bits or restarts or 0 < gain < _ROUGHER)


def _timing(rows: Rows, own: Codes) -> tuple[float, float]:
    """The share of rows with the same time as their device's previous row, and the irregularity.

    Irregularity is how much successive intervals differ: 0 for a fixed period, 0.5 if random.
    Each device counts alike, so a rare one that comes at random is not hidden by a usual one.
    """
    before, after = (own[places] for places in rows.neighbours(own))
    waits = rows.times[after] - rows.times[before]
    shared, devices, waits = (
        float(np.mean(waits == 0)),
        rows.devices[after][waits > 0],
        waits[waits > 0],
    )
    if not (same := devices[1:] == devices[:-1]).any():
        return shared, 1.0
    changes = (np.abs(np.diff(waits)) / (waits[1:] + waits[:-1]))[same]
    counts, sums = np.bincount(devices[1:][same]), np.bincount(devices[1:][same], changes)
    return shared, float(np.mean(sums[counts > 0] / counts[counts > 0]))


def _smoothing(reading: Column, rows: Rows, finer: Rows) -> float:
    """How many times smaller a reading's steps are in the finer split; 0 if it has none there."""
    mixed, sizes = rows.steps(reading), []
    for steps in (np.abs(mixed), np.abs(finer.steps(reading))):
        # The largest tenth of the steps are capped, so that a few fault codes do not decide.
        largest = np.sort(steps)[int(0.9 * len(steps))] if len(steps) else 0.0
        sizes.append(np.minimum(steps, largest).mean() if largest else 0.0)
    # Mixed devices zigzag. A reading that mostly keeps rising or falling is one signal.
    most = 1 if np.count_nonzero(mixed[1:] * mixed[:-1] > 0) > 0.7 * len(mixed) else np.inf
    return float(min(sizes[0] / sizes[1], most)) if sizes[1] else 0.0
