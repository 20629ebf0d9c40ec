"""Fields by which a source marks its own readings as bad.

There are three kinds of evidence: the field's name, values that follow a known convention, and
readings that freeze or lie far off under some of its values. Any two make it a quality flag. One
is not enough: `quality` may be that of the air, and a pump's power also rests at 0 while it is off.
"""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

import numpy as np

from stream_kde.adapters.decoding.roles.sampled import Column, Field, Path, Role, Rows, Verdict
from stream_kde.adapters.decoding.scalars import GAP_WORDS, to_number
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, Hint, plain, words_of
from stream_kde.arrays import Flags, Floats

# A flag's key is an optional reading's name and then the kind of flag, as in `flow_quality`.
_NAME = re.compile(
    r"(.*?)\.?(reachable|(?:is)?(?:valid|good)|validity|(?:opc)?quality(?:code)?|integrity"
    r"|statuscode|status|q|q[acf]|flag|questionable|invalid|uncertain)\d*"
)
_TRUE_IF_BAD = ("questionable", "invalid", "uncertain")
_OWN_CODES = ("qa", "qc", "qf", "flag")  # Each data centre numbers these in its own way.
_OF_THE_SENSOR = re.compile(r"\b(?:ok|exception|flags?|stale|qual|sts|online|connected|comms?)\b")
_ERROR = re.compile(r"\b(?:err|error|fault)\b")
# Fields with these names may report on a sensor, or on the machine that it measures.
_REPORT = re.compile(r"\b(?:err|error|fault|status|state|success|result|health|diag|bad)\b")
_FAILED_READ = re.compile(
    r"\b(?:sensor|read|comms?|modbus|crc|checksum|timed? ?out|bad|invalid|stale)\b"
)
_AT_REST = re.compile(r"\b(?:stand ?by|idle|off|stop\w*|sleep\w*|night|paused?|waiting)\b")
# Quantities that do not drop to zero when a machine stops.
_AMBIENT = re.compile(r"\b(?:temp(?:erature)?|hum(?:idity)?|rh|ph|co 2)\b")
_INNER_KEYS = ("value", "code", "symbol", "name")  # as in `{"statusCode": {"value": 0}}`
# Keys of an object that wraps one value. OPC UA may omit a bad value, leaving its time or writer.
_BESIDE_A_VALUE = (*VALUE_KEYS, "sourcetimestamp", "datasetwriterid")
_AIR = re.compile(r"pm\d|co2|voc|aqi|iaq")
_GOOD_WORD = re.compile(r"\W*(?:good|ok(?![a-z])|valid)", re.I)
_BAD_WORD = re.compile(
    r"(?<![a-z])(?:bad|uncertain|invalid|stale|questionable|down|fault|fail|error|offline"
    r"|unavailable|disconnected|time_?out)",
    re.I,
)
_CODE_AT_END = re.compile(r"\((0x[0-9a-f]{1,8})\)$", re.I)  # Telegraf's `... StatusGood (0x0)`
# Classic OPC's low byte: two bits of quality, four of its cause, two of limits. Siemens, after
# PROFIBUS PA, has a second good quality (128), and Ignition has 200 to 203.
_GOOD = {*range(128, 132), *range(192, 196), *range(200, 204), *range(216, 220)}
_CLASSIC = {*range(36), *range(64, 73), 76, *range(80, 92), *_GOOD, 500}
_UA_UNCERTAIN = 1 << 30  # OPC UA and Ignition keep the verdict in the top two of 32 bits.
_NO_VERDICT = GAP_WORDS - {"error", "offline", "unavailable"}
_FEWEST_ROWS, _MOST_VALUES = 4, 12


def is_good(code: int) -> bool:
    """Whether a classic OPC code is good. Its high byte is the maker's own, and is ignored."""
    return not _is_ua_fault(code) and (128 <= code < 256 or code % 256 in _GOOD)


def is_bad(verdict: Verdict, raw: object) -> bool:
    """Whether a flag's value marks its readings as bad, by the numbering in `verdict.codes`.

    "classic" and "ua" are OPC's, where 192 and 0 are good. Under "truth" 1 is good, and under
    "any" both 1 and 192 are. Under "=3", which a setting gives, only 3 is good.
    """
    codes, code, text = verdict.codes, _code(raw), str(raw)
    if text in verdict.bad:
        return True
    if codes.startswith("="):
        is_same_number = code is not None and code == _code(codes[1:])
        return not (is_same_number or text.strip().lower() in (codes[1:].lower(), *_NO_VERDICT))
    if code is None:
        return bool(codes and not _GOOD_WORD.match(text) and _BAD_WORD.search(text))
    if codes in ("truth", "any"):
        return not (code == 1 or (codes == "any" and is_good(code)))
    return not is_good(code) if codes == "classic" else _is_ua_fault(code)


def named_flag(field: Field, values: Sequence[Any]) -> Verdict | None:
    """The verdict on a field that has a flag's name, and whose values follow a convention."""
    kind, of, is_named, beside_value = _read_name(field)
    codes = _convention(values, kind, beside_value or kind != "quality") if is_named else ""
    if codes and kind not in _OWN_CODES:
        return Verdict(Role.QUALITY, "its name, and values of a known kind", of, codes)
    return None


def behaving_flag(column: Column, readings: Sequence[Column], rows: Rows) -> Verdict | None:
    """The verdict on a column if some of the `readings` beside it fail under some of its values."""
    kind, of, is_named, _ = _read_name(column.field)
    # `salinity_qc` is a flag even while it shows no fault.
    is_of_a_reading = kind in _OWN_CODES and of != (column.field.parent,)
    by_name = Verdict(Role.QUALITY, "its name", of) if is_of_a_reading else None
    words = words_of(column.field.path[-1]) if column.field.path else ""
    is_report = bool(_REPORT.search(words))
    # A field such as `error` may be sent only when something is wrong. Its absence is a value too.
    is_occasional = is_report and len(column.rows) < len(rows.times)
    if column.hint is Hint.QUANTITY or not 1 < len(column.levels) + is_occasional <= _MOST_VALUES:
        return None if column.levels[1:] else by_name
    codes = _convention(column.usual, kind, trusted=False).replace("truth", "")
    is_sure = is_named and kind not in ("status", "q", "flag")
    is_backed = is_sure or _blames_the_sensor(column, words, rows)
    suspects = {  # the flag's values under which a fixed reading is taken for a failure
        code
        for code, said in enumerate(words_of(str(raw)) for raw in column.levels)
        if is_backed
        or (codes and not _AT_REST.search(said))
        or (is_report and _FAILED_READ.search(said))
    }
    own, spoilt = np.nan_to_num(rows.spread(column, column.codes), nan=-1), {}
    for reading in (each for each in readings if each.field.path[: len(of[0])] == of[0]):
        backed = range(len(column.levels)) if is_report and _has_placeholder(reading) else suspects
        if backed or reading.is_fine:
            marks = own[reading.rows]
            spoilt[reading.field.path] = _spoiling(column, marks, reading, rows, backed, is_sure)
    if bad := sorted({str(column.levels[code]) for some in spoilt.values() for code in some}):
        why = f"readings freeze or lie far off under {', '.join(map(repr, bad))}"
        return Verdict(Role.QUALITY, why, tuple(filter(spoilt.get, spoilt)), codes, tuple(bad))
    return by_name


def _blames_the_sensor(flag: Column, words: str, rows: Rows) -> bool:
    """Whether a field whose name has these `words` reports failed reads, not a machine's faults."""
    if _OF_THE_SENSOR.search(words):
        return True
    if not _ERROR.search(words):
        return False
    # A machine that stops on an error stays stopped for a while, but failed reads come singly.
    unusual = flag.codes != np.bincount(flag.codes).argmax()
    before, after = (unusual[places] for places in rows.neighbours(flag.rows))
    return bool(_FAILED_READ.search(words) or np.sum(before & after) < 0.2 * np.sum(after))


def _has_placeholder(reading: Column) -> bool:
    """Whether a reading jumps to a value that no stopped machine explains: -1, or 0 for a pH."""
    is_ambient = _AMBIENT.search(words_of(" ".join(reading.field.path[-1:])))
    for value in (-1, 0) if is_ambient else (-1,):
        others = reading.finite[reading.finite != value]
        if 0 < len(others) < len(reading.finite) and np.abs(others - value).min() > 1:
            return True
    return False


def _read_name(field: Field) -> tuple[str, tuple[Path], bool, bool]:
    """Parse a field's name as that of a flag, such as `flow_quality`.

    Returns its kind (`quality`), the field or object that it is for (`flow`), whether the name
    clearly means a flag, and whether a key such as `value` stands beside it.
    """
    key, parent = field.key if field.hint is not Hint.QUANTITY else "", field.parent
    is_inner = field.key in _INNER_KEYS and field.within[1:] and _NAME.fullmatch(plain(parent[-1]))
    if is_inner:
        key, parent = plain(parent[-1]), parent[:-1]
    if not (name := _NAME.fullmatch(key)):
        return "", (parent,), False, False
    prefix, kind = name.groups()
    for end in ("", ".value", "value") if prefix else ():
        if reading := field.beside.get(prefix + end):
            return kind, ((*parent, reading),), True, False
    beside_value = bool(is_inner) or any(key in field.beside for key in _BESIDE_A_VALUE)
    # `quality` may be that of the air, and `status` or `q` may be anything.
    is_vague = kind in ("status", "q") or any(map(_AIR.search, islice(field.beside, 100)))
    is_named = prefix in ("", "data", "is") and (beside_value or not is_vague)
    return kind, (parent,), is_named, beside_value


def _is_ua_fault(code: int) -> bool:
    return abs(code) < 4 * _UA_UNCERTAIN and code % (4 * _UA_UNCERTAIN) >= _UA_UNCERTAIN


def _code(raw: object) -> int | None:
    """The number that a flag's value stands for; None for a word."""
    if isinstance(raw, int):
        return int(raw)
    if at_end := _CODE_AT_END.search(text := str(raw).strip()[-20:]):
        return int(at_end[1], 16)
    number = to_number({"true": 1, "false": 0}.get(text.lower(), raw))
    return int(number) if number == number else None


def _convention(values: Sequence[Any], kind: str, trusted: bool) -> str:
    """The numbering (see `is_bad`) that a flag's values fit, if any. Zeros alone need `trusted`."""
    usual = [raw for raw in values if str(raw).strip().lower() not in _NO_VERDICT]
    words = [str(raw) for raw in usual if _code(raw) is None]
    codes = {code for raw in usual if (code := _code(raw)) is not None}
    if any(map(_GOOD_WORD.match, words)):
        return "ua"
    if len(words) > len(codes) or not usual:
        return "ua" if trusted and words and all(map(_BAD_WORD.search, words)) else ""
    if kind in _TRUE_IF_BAD:
        return "=false" if codes <= {0, 1} else ""
    is_truth = any(str(raw).lower() in ("true", "false") for raw in usual)
    if is_truth or kind in ("reachable", "validity") or kind.endswith(("valid", "good")):
        # A `status` that is true or false is a switch's. WinCC's validity may also be 2.
        return "truth" if kind != "status" and codes <= {0, 1, 2} else ""
    low = {code % (1 << 16) for code in codes if not _is_ua_fault(code)}
    # In a field that is not called quality, 128 is more often a reading or the bit for a fault.
    if low & (_GOOD if "quality" in kind else {192}):
        return "classic" if all(c in _CLASSIC or (c > 255 and is_good(c)) for c in low) else ""
    # The low bits of a good OPC UA code hold remarks, such as that a limit was reached.
    if all(c == 0 or (kind == "statuscode" and c >= 1 << 10) for c in low):
        return "ua" if trusted or any(map(_is_ua_fault, codes)) else ""
    return "classic" if kind in ("opcquality", "qualitycode") and codes <= _CLASSIC else ""


def _spoiling(
    flag: Column, codes: Floats, reading: Column, rows: Rows, backed: Collection[int], is_sure: bool
) -> list[int]:
    """The flag's values, as indices of its `levels`, under which a varying reading has failed.

    `codes` has the flag's value for each row of the reading. There are three signs of failure:
    - A noisy reading stays exactly where it last was. No machine does that, so this is enough.
    - It drops to a fixed value. A machine may have stopped, so this counts only under the values
      that other evidence has `backed`.
    - It lies far off. That may be an emergency, so this counts only if the flag's name `is_sure`.
    """
    (before, after), values = rows.neighbours(reading.rows), reading.numbers
    steps, entered = values[after] - values[before], codes[before] != codes[after]
    moved, lively, failed = np.abs(steps) > 0, ~entered, []
    moving = () if is_sure else set(codes[after][moved & lively].tolist())
    for code in (code for code in range(len(flag.levels)) if code not in moving):
        under, own = codes[after] == code, values[(codes == code) & np.isfinite(values)]
        if len(own) < _FEWEST_ROWS or _GOOD_WORD.match(str(flag.levels[code])):
            continue
        is_held = (under & entered).any() and not moved[under].any()
        # A value that is usual under the other codes too is no sign of a fault.
        is_rare = np.mean((codes != code) & (values == own[0])) < 0.2
        is_fixed = code in backed and is_rare and not np.ptp(own)
        if is_held or is_fixed or (is_sure and _lie_apart(codes == code, reading)):
            failed.append(code)
            lively &= ~under
    moves = np.sign(steps[lively & moved]) if failed else ()
    is_backed = all(code in backed for code in failed)
    if len(moves) < 2 * _FEWEST_ROWS or len(moves) < (0.3 if is_backed else 0.8) * lively.sum():
        return []
    # A total also stays where it was while its machine is off, but it only ever rises.
    return failed if is_backed or np.mean(np.diff(moves) != 0) > 0.25 else []


def _lie_apart(marked: Flags, reading: Column) -> bool:
    """Whether the `marked` rows are a minority, and most of their readings are far outliers."""
    distances = np.abs(reading.numbers - np.median(reading.finite))
    far = distances[marked] > 8 * np.nanmedian(distances)
    return bool(marked.mean() < 0.5 < far.mean())
