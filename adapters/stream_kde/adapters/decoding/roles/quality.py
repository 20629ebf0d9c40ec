"""Fields by which a source marks its own readings as bad.

There are three kinds of evidence: the field's name, values that follow a known convention, and
readings that freeze or vanish under its unusual values. Any two make it a quality flag. One is not
enough: `quality` may be that of the air, and a pump's power also freezes at 0 while it is off.
"""

import re
from collections.abc import Iterable

import numpy as np

from stream_kde.adapters.decoding.roles.sampled import (
    BY_NAME,
    FEW_LEVELS,
    Column,
    Role,
    Rows,
    Verdict,
)
from stream_kde.adapters.decoding.scalars import GAP_WORDS, to_number
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, Hint, plain, words_of
from stream_kde.arrays import Floats

_NAME = re.compile(
    r"(.*?)\.?(reachable|(?:is)?(?:valid|good)|validity|(?:opc)?quality(?:code)?|integrity"
    r"|statuscode|status|q|q[acf]|flag)\d*"
)
# These are as often about the machine as about its sensor, so they only back up behaviour.
_FAULT_NAME = re.compile(
    r"\b(?:ok|err|error|exception|fault|flags?|stale|bad|health|qual|diag|sts|online|connected"
    r"|comms?)\b"
)
_TRUE_IF_BAD = re.compile(r"(?:is)?(?:questionable|invalid|uncertain)")
_OWN_CODES = ("qa", "qc", "qf", "flag")  # Each data centre numbers these in its own way.
_INNER_KEYS = ("value", "code", "symbol", "name")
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
_FEWEST_ROWS = 4


def is_good(code: int) -> bool:
    """Of classic OPC's codes. Their high byte is the maker's, and Ignition's faults lie there."""
    return not _is_ua_fault(code) and (128 <= code < 256 or code % 256 in _GOOD)


def is_bad(verdict: Verdict, raw: object) -> bool:
    """Whether a flag's value marks its readings as bad.

    0 is bad if the flag's `codes` are "truth" or "classic" (OPC), and good if they are "ua".
    Under "any", for a flag that the settings name, only 1 and classic OPC's good codes are good.
    Under "=3", which a setting gives too, only 3 is good.
    """
    if str(raw) in verdict.bad:
        return True
    if verdict.codes.startswith("="):
        good = verdict.codes[1:].lower()
        same_number = _code(raw) is not None and _code(raw) == _code(good)
        return not (same_number or str(raw).strip().lower() in (good, *_NO_VERDICT))
    code = _code(raw)
    if code is None:
        text = str(raw)
        return bool(verdict.codes and not _GOOD_WORD.match(text) and _BAD_WORD.search(text))
    if verdict.codes == "truth":
        return code != 1
    if verdict.codes == "any":
        return code != 1 and not is_good(code)
    return not is_good(code) if verdict.codes == "classic" else _is_ua_fault(code)


def flag_path(path: tuple[str, ...]) -> tuple[str, ...]:
    """A flag's keys, without the last one of `{"statusCode": {"value": 0}}`."""
    is_inner = len(path) > 1 and plain(path[-1]) in _INNER_KEYS and _NAME.fullmatch(plain(path[-2]))
    return path[:-1] if is_inner else path


def as_flag(column: Column, readings: Iterable[Column], rows: Rows) -> Verdict | None:
    """The verdict on a column if it is a quality flag of some of the `readings`."""
    path = flag_path(column.path)
    if not path or not column.whole or (column.hint is Hint.QUANTITY and path == column.path):
        return None
    if _TRUE_IF_BAD.fullmatch(column.key) and set(map(_code, column.by_frequency)) <= {0, 1}:
        return Verdict(Role.QUALITY, "its name, and it is true or false", codes="=false")
    name = _NAME.fullmatch(plain(path[-1]))
    kind, prefix = (name[2], name[1]) if name else ("", "")
    own = [column.beside.get(prefix + end, "") for end in ("", ".value", "value")]
    named = next(((field,) for field in own if field and prefix), None)
    beside_value = path != column.path or any(
        # A bad OPC UA value comes with its time alone.
        key in column.beside
        for key in (*VALUE_KEYS, "sourcetimestamp", "datasetwriterid")
    )
    if kind in ("status", "q"):
        is_named = bool(named or (beside_value and not prefix))
    else:
        of_air = not beside_value and any(map(_AIR.search, column.beside))
        is_named = bool(name and (named or prefix in ("", "data")) and not of_air)
    if not name and column.is_fine:
        return None
    trusted = beside_value or kind != "quality"
    codes = _convention(column, kind, trusted) if name or len(column.rows) > 1 else ""
    if codes and is_named and kind not in _OWN_CODES:
        return Verdict(Role.QUALITY, "its name, and values of a known kind", named, codes)
    if len(column.levels) > FEW_LEVELS:
        return None
    is_sure = is_named and kind not in ("status", "q", "flag")
    # As in C, a status of 0 is success and any other names a failure. A switch has only 0 and 1.
    is_errno = column.key in ("status", "stat", "st") and column.finite.max(initial=0) > 1
    is_errno = is_errno and column.finite.min() == 0
    backed = is_sure or is_errno or bool(codes not in ("", "truth"))
    backed = backed or bool(_FAULT_NAME.search(words_of(path[-1])))
    spoilt = {}
    for reading in readings if len(column.rows) >= 3 * _FEWEST_ROWS and column.levels[1:] else ():
        is_beside = reading is not column and reading.path[: len(path) - 1] == path[:-1]
        if is_beside and (not named or reading.name in named) and (backed or reading.is_fine):
            spoilt[reading.name] = _spoiling(column, reading, rows, backed, is_sure)
    bad = tuple(sorted({str(column.levels[code]) for own in spoilt.values() for code in own}))
    if bad and not (is_errno and "0" in bad):
        why = f"readings freeze, vanish or lie far off under {', '.join(map(repr, bad))}"
        fields = tuple(field for field, own in spoilt.items() if own)
        return Verdict(Role.QUALITY, why, fields, "" if codes == "truth" else codes, bad)
    return Verdict(Role.QUALITY, BY_NAME, named) if named and kind in _OWN_CODES else None


def _is_ua_fault(code: int) -> bool:
    return abs(code) < 4 * _UA_UNCERTAIN and code % (4 * _UA_UNCERTAIN) >= _UA_UNCERTAIN


def _code(raw: object) -> int | None:
    """The number that a flag's value stands for; None for a word."""
    if isinstance(raw, str):
        if at_end := _CODE_AT_END.search(raw[-20:]):
            return int(at_end[1], 16)
        raw = {"true": 1, "false": 0}.get(raw.strip().lower(), raw)
    number = to_number(raw, booleans=True) if not isinstance(raw, str) else to_number(raw)
    return int(number) if number == number else None


def _convention(column: Column, kind: str, trusted: bool) -> str:
    """The numbering that a column's values follow, if any. Zeros prove it only if `trusted`."""
    few = column.levels if len(column.levels) <= 3 else column.by_frequency[:40]
    usual = [raw for raw in few if str(raw).strip().lower() not in _NO_VERDICT]
    words = [str(raw) for raw in usual if _code(raw) is None]
    codes = {code for raw in usual if (code := _code(raw)) is not None}
    if any(map(_GOOD_WORD.match, words)):
        return "ua"
    if len(words) > len(codes) or not usual:
        return "ua" if trusted and words and all(map(_BAD_WORD.search, words)) else ""
    is_truth = any(str(raw).lower() in ("true", "false") for raw in usual)
    if is_truth or kind in ("reachable", "validity") or kind.endswith(("valid", "good")):
        # A `status` that is true or false is a switch's. WinCC's validity may also be 2.
        return "truth" if kind != "status" and codes <= {0, 1, 2} else ""
    plain_codes = {code % (1 << 16) for code in codes if not _is_ua_fault(code)}
    # In any other field, 128 is more often a reading or the bit for a fault.
    proof = _GOOD if "quality" in kind else {192}
    if plain_codes & proof and all(c in _CLASSIC or is_good(c) for c in plain_codes if c < 1 << 16):
        return "classic" if all(c in _CLASSIC or c > 255 for c in plain_codes) else ""
    # The low bits of a good OPC UA code hold remarks, such as that a limit was reached.
    if all(c == 0 or (kind == "statuscode" and c >= 1 << 10) for c in plain_codes):
        return "ua" if any(map(_is_ua_fault, codes)) or (trusted and kind) else ""
    return "classic" if kind in ("opcquality", "qualitycode") and codes <= _CLASSIC else ""


def _spoiling(flag: Column, reading: Column, rows: Rows, backed: bool, is_sure: bool) -> list[int]:
    """The flag's codes under which a reading that otherwise moves is frozen or holds no number.

    Unless other evidence has `backed` the flag, only one thing counts, which no change in the
    machine can cause: a noisy reading that stays exactly where it last was. Readings that
    lie far off may be a real emergency, so they count only where the name `is_sure`.
    """
    codes = rows.of(flag, flag.codes)[reading.rows]
    before, after = rows.neighbours(reading.rows)
    steps = reading.numbers[after] - reading.numbers[before]
    still, entered = ~(np.abs(steps) > 0), codes[before] != codes[after]
    moved = codes[after][~still & ~entered]
    if not is_sure and len(np.unique(moved)) >= len(flag.levels):
        return []
    frozen, lively = [], np.zeros(len(steps), bool)
    for code in range(len(flag.levels)):
        under = codes[after] == code
        values = reading.numbers[codes == code]
        held = (
            (under & entered).any()
            and still[under].all()
            and (backed or not np.isnan(values).any())
        )
        # One value that is usual under the other codes too is no sign of a fault.
        rare = len(values) and np.sum(reading.numbers[codes != code] == values[0]) < 0.2 * len(
            codes
        )
        fixed = (rare and len(np.unique(values)) == 1) or (
            np.count_nonzero(under & ~entered) >= _FEWEST_ROWS and still[under & ~entered].all()
        )
        far = is_sure and code != np.bincount(flag.codes).argmax() and _lie_apart(values, reading)
        if np.count_nonzero(under) >= _FEWEST_ROWS and (held or far or (backed and fixed)):
            frozen.append(code)
        else:
            lively |= under & ~entered
    moves = np.sign(steps[lively & ~still])
    noisy = len(moves) > 0.8 * lively.sum() and np.sum(np.diff(moves) != 0) > 0.25 * len(moves)
    enough = len(moves) >= 2 * _FEWEST_ROWS and len(moves) > 0.3 * lively.sum()
    good = [code for code in frozen if _GOOD_WORD.match(str(flag.levels[code]))]
    return frozen if enough and (backed or noisy) and not good else []


def _lie_apart(values: Floats, reading: Column) -> bool:
    """Whether most of these values are many times further from the median than is usual."""
    if not len(reading.finite) or not len(values):
        return False
    distances = np.abs(reading.finite - (centre := np.median(reading.finite)))
    return bool(np.mean(np.abs(values - centre) > 8 * np.median(distances)) > 0.5)
