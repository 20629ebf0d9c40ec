"""Which fields say what device, or what quantity, a row is about.

A field is an identity if it has few values, which recur, and the rows make more sense once they
are split by it: rows no longer share a time, each part keeps a regular beat, or readings that
jumped about become smooth. A state such as a pump's mode also moves the readings, but it stays a
while, and splitting by it breaks the beat.
"""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from stream_kde.adapters.decoding.roles.sampled import Codes, Column, Rows
from stream_kde.adapters.decoding.scalars import is_gap, to_number
from stream_kde.adapters.decoding.vocabulary import DEVICE_KEYS, NAME_KEYS, Hint
from stream_kde.adapters.names import MAIN_FIELD

# The rows that a typical value needs, with a name like a device's and without one.
_HINTED_ROWS, _UNHINTED_ROWS = 4, 6
_HINTED = (Hint.DEVICE_NUMBER, Hint.MAYBE_DEVICE, Hint.IDENTIFIER)
_REGULAR = 0.15  # see `_irregularity`
_SMOOTHER, _ROUGHER = 4, 0.75  # see `_smoothing`
_LEAST_TURNS = 0.2  # of the rows, at which the device changes
_MOST_READINGS, _MOST_CANDIDATES, _MOST_PAIRED, _LONGEST_NAME = 8, 24, 4, 200
# A bare `id` as often numbers the message. Those are counters, hashes, UUIDs and long tokens.
_MESSAGE_ID = re.compile(r"[0-9a-f-]*|[^.]{20,}|(?:m|msg|message|evt|event|req)[-_]?\d+", re.I)
_COORDINATES = re.compile(r"^\D*\d{1,3}\.\d{2,}[^\d.]{1,8}\d{1,3}\.\d{2,}(?![.\d])")


def may_be_shown(label: object) -> bool:
    """Whether a value can go in a series' name, which coordinates may not."""
    return len(str(label)) <= _LONGEST_NAME and not holds_coordinates(label)


def holds_coordinates(raw: object) -> bool:
    return _COORDINATES.search(str(raw)[:_LONGEST_NAME]) is not None


def is_named_label(column: Column, more_keys: Collection[str]) -> bool:
    """Whether its name, and the kind of value, make a label of a field from its first row."""
    key, beside, path = column.key, column.beside, column.path
    is_tag = len(path) == 2 and path[0].lower() == "tags"
    known = key in (*NAME_KEYS, *DEVICE_KEYS, "channel", "id", "idx") or key in more_keys
    if not (is_tag or (len(path) == 1 and known)) or not column.by_frequency:
        return False
    usual = column.by_frequency[0]
    is_word = isinstance(usual, str) and not column.is_numeric and not is_gap(usual)
    if not may_be_shown(usual) or (column.hint is Hint.QUANTITY and column.is_numeric):
        return False
    if key in ("location", "measurement"):
        return is_word and usual[0].isalpha()  # Not coordinates, nor a value with its unit.
    if column.hint in (Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE):
        return is_word and key in more_keys and MAIN_FIELD in beside  # A table of key and value.
    if is_tag or key in DEVICE_KEYS:
        return is_tag or column.whole
    if key in ("channel", "id") and "model" in beside:  # rtl_433
        return True
    if key == "idx":  # Domoticz
        return "name" not in beside and ("nvalue" in beside or "svalue" in beside)
    if key == "devicename" and any(other in DEVICE_KEYS for other in beside):
        return key in more_keys  # A device can be renamed, and its number lasts.
    if column.is_numeric:
        # Beside a field that is only called `value`, the others say what it is the value of.
        numbered = ("node", "station", *(("sensor", "device") if MAIN_FIELD in beside else ()))
        return column.whole and key in numbered
    if key == "id":
        return is_word and to_number(usual) != to_number(usual) and not _MESSAGE_ID.fullmatch(usual)
    return is_word and key != "channel" and (key != "type" or MAIN_FIELD in beside)


def find_identities(
    candidates: Sequence[Column], readings: Sequence[Column], rows: Rows
) -> dict[Column, str]:
    """Those of the candidates that tell the rows' devices apart, each with the evidence."""
    # Of two that split alike, the first wins: the one with fewer values is the one that lasts.
    recurring = [column for column in candidates if _recurs(column, column.codes)]
    recurring.sort(key=lambda c: (_is_bare_number(c), len(c.levels), -_likelihood(c)))
    recurring = [c for c in recurring if all(map(may_be_shown, c.levels))][:_MOST_CANDIDATES]
    readings = sorted(readings, key=lambda c: (-len(c.finite), c.whole))[:_MOST_CANDIDATES]
    if not np.isfinite(rows.times).any():  # Then their order has to do.
        rows = Rows(np.arange(len(rows.times), dtype=float), rows.devices)
    found: dict[Column, str] = {}

    def evidence(column: Column, *partners: Column) -> str:
        labels, others = [*found, *partners], rows
        for label in labels:
            others = others if label is column else others.split(label)
        return _evidence(column, [c for c in readings if c not in (*labels, column)], others)

    # A field may show its worth only once another has split the rows, as a slave and a register do.
    for group in [*combinations(recurring, 1), *combinations(recurring[:_MOST_PAIRED], 2)]:
        if not all(column in found for column in group) and all(evidence(c, *group) for c in group):
            found |= {column: evidence(column, *group) for column in group}
    # A firmware version splits a fleet in two, and is needless once the serial number is found.
    for column in list(found) if len(found) > 1 else ():
        if not evidence(column):
            del found[column]
    return found


def needs_more_rows(column: Column) -> bool:
    """Whether a field may be the identity of so many devices that each has come too seldom."""
    counts = np.bincount(column.codes)
    if np.median(counts) >= _UNHINTED_ROWS or len(counts) < 2:
        return False
    if counts.max() == 1:
        return column.hint is Hint.DEVICE_NUMBER
    recurs = column.hint in _HINTED or (not column.is_numeric and np.median(counts) > 1)
    return bool(recurs or (np.ptp(counts) <= 1 and counts.mean() > 1.1))


def _likelihood(column: Column) -> int:
    return (column.key in DEVICE_KEYS) + (column.hint in _HINTED)


def _is_bare_number(column: Column) -> bool:
    return column.is_numeric and column.hint not in _HINTED


def _recurs(column: Column, codes: Codes) -> bool:
    counts = np.bincount(codes)
    enough = _HINTED_ROWS if column.hint in _HINTED else _UNHINTED_ROWS
    return bool(np.count_nonzero(counts) > 1 and np.median(counts[counts > 0]) >= enough)


def _evidence(column: Column, readings: Sequence[Column], rows: Rows) -> str:
    """Why the rows should be split further by a column; empty if they should not."""
    # Only rows that share a reading can be mixed, so messages of different kinds need no label.
    present = [np.intersect1d(column.rows, c.rows[np.isfinite(c.numbers)], True) for c in readings]
    own, finer = max(present, key=len, default=column.rows[:0]), rows.split(column)
    before, after = rows.neighbours(own), finer.neighbours(own)
    if len(after[0]) == len(before[0]) or not _recurs(column, finer.devices[own]):
        return ""
    times, parts = rows.times[own], finer.devices[own]
    irregular, still_irregular = _irregularity(rows, own), _irregularity(finer, own)
    changes = parts[before[0]] != parts[before[1]]
    # A bare number would be lost as a reading, so it needs more. A level that is sampled keeps the
    # source's own beat, and one that is sent when it changes never comes twice in a row.
    is_bare, keeps_beat = _is_bare_number(column), still_irregular < 2 * _REGULAR
    if is_bare and not keeps_beat and (irregular < _REGULAR or changes.mean() > 0.9):
        return ""
    gains = [gain for c in readings[:_MOST_READINGS] if (gain := _smoothing(c, rows, finer))]
    is_rougher = bool(gains) and max(gains) < _ROUGHER
    if is_bare and (is_rougher or not gains):
        return ""
    shared, still_shared = (np.mean(times[a] == times[b]) for a, b in (before, after))
    is_state = column.hint is Hint.STATE
    if shared > 0.3 and still_shared < 0.05 * shared and (keeps_beat or not is_bare):
        return "" if is_state and column.is_numeric else "it parts rows of one time"
    if is_state:
        return ""
    # How often the value would change from row to row if the devices came in a random order.
    shares = np.bincount(parts) / np.bincount(rows.devices[own]).max()
    chance = 1 - np.sum(shares**2) / np.sum(shares)
    needed = 0.5 if column.hint in _HINTED else 0.8 - len(own) ** -0.5
    interleaved = changes.mean() > needed * chance
    if interleaved and max(gains, default=0) > _SMOOTHER:
        return f"it makes a reading {max(gains):.0f} times smoother"
    if _counts_messages(column, is_rougher):
        return ""
    if column.hint is Hint.DEVICE_NUMBER and still_shared < 0.3:
        return "its values keep coming back"
    if still_shared > 0.05 or still_irregular > _REGULAR:
        return ""
    if irregular > 2 * still_irregular + 0.01 and changes.sum() > 2 * len(column.levels):
        return "each of its values comes at regular times"
    is_plausible = not is_bare and not is_rougher and (gains or not column.is_numeric)
    # A state that blips now and then also changes as often as chance would have it.
    takes_turns = interleaved and changes.mean() > _LEAST_TURNS
    return "its values take turns" if takes_turns and is_plausible else ""


def _counts_messages(column: Column, is_rougher: bool) -> bool:
    """Whether it rises steadily and comes round again, as a counter does, not as a polled fleet."""
    size, steps = len(column.levels), np.diff(column.finite)
    if size < 16 or not len(steps) or np.mean(steps == np.median(steps)) < 0.9:
        return False
    fills_bits = size & (size - 1) == 0 and column.finite.min() == 0
    # A counter that starts again at each reboot has its low values more often than its high ones.
    restarts = np.ptp(np.bincount(column.codes)) > 2
    return bool(fills_bits or restarts or is_rougher)


def _irregularity(rows: Rows, own: Codes) -> float:
    """How much each wait differs from the next: 0 for a steady beat, 0.5 for random times.

    Each device counts alike, so a rare value that comes at random is not hidden by a usual one.
    """
    before, after = rows.neighbours(own)
    waits = rows.times[own][after] - rows.times[own][before]
    devices, waits = rows.devices[own][before][waits > 0], waits[waits > 0]
    same = devices[1:] == devices[:-1]
    if not same.any():
        return 1.0
    changes = (np.abs(np.diff(waits)) / (waits[1:] + waits[:-1]))[same]
    counts, sums = np.bincount(devices[1:][same]), np.bincount(devices[1:][same], changes)
    return float(np.mean(sums[counts > 0] / counts[counts > 0]))


def _smoothing(reading: Column, rows: Rows, finer: Rows) -> float:
    """How many times smaller a reading's steps are in the finer split; 0 if it has none there."""
    sizes = []
    for steps in (np.abs(rows.steps(reading)), np.abs(finer.steps(reading))):
        # The largest tenth are cut down, so that a few fault codes do not decide.
        largest = np.sort(steps)[int(0.9 * len(steps))] if len(steps) else 0.0
        sizes.append(np.minimum(steps, largest).mean() if largest else 0.0)
    return float(sizes[0] / sizes[1]) if sizes[1] else 0.0
