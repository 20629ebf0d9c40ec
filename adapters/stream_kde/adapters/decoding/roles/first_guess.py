"""The role that a field's name and its kind of value suggest, which is all that one row shows."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from stream_kde.adapters.decoding import vocabulary
from stream_kde.adapters.decoding.roles.quality import named_flag
from stream_kde.adapters.decoding.roles.sampled import Field, Role, Verdict, Why
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK, is_gap, is_identifier
from stream_kde.adapters.decoding.times import YEAR_2100, is_written_time, to_time
from stream_kde.adapters.decoding.units import measured_in
from stream_kde.adapters.decoding.vocabulary import DEVICE_KEYS, SECRETS, Hint, clock_rank, plain
from stream_kde.adapters.names import MAIN_FIELD

NAMED_IDENTIFIERS = (Hint.IDENTIFIER, Hint.DEVICE_NUMBER, Hint.VERSION)
_STATED = {vocabulary.TIME: Role.CLOCK, vocabulary.UNIT: Role.UNIT, vocabulary.TAGS: Role.IDENTITY}
_LONGEST_LABEL = 200
# Values of `id` that identify a message, not a device: counters, hashes, UUIDs and long tokens.
_MESSAGE_ID = re.compile(r"[0-9a-f-]*|[^.]{20,}|(?:m|msg|message|evt|event|req)[-_]?\d+", re.I)
_COORDINATES = re.compile(r"\D*\d{1,3}\.\d{2,}[^\d.]{1,8}\d{1,3}\.\d{2,}(?![.\d])")
_ONE_COORDINATE = re.compile(r"\d{1,5}[.,](?:\d\d+ ?° ?[NSEW]|\d{4,}(?: ?[NSE]|W))")


def guess(field: Field, values: Sequence[Any], number: float, labels: Collection[str]) -> Verdict:
    """A field's likely role, from its name and its usual `values`, the commonest first.

    `labels` are the keys that name a device.
    `number` is NaN unless the field holds numbers, and has a fraction if any of them has.
    """
    hint, usual, is_whole = field.hint, values[0] if values else "", not number % 1 > 0
    if hint is Hint.STATED:
        return Verdict(_STATED[field.within[0]], "its format", ((),), settled=True)
    if hint is Hint.POSITION:
        return Verdict(Role.IGNORED)
    if hint is Hint.RADIO:
        return Verdict(Role.IGNORED, "the network's report on the radio link")
    if values and _is_named_label(field, usual, number, labels):
        return Verdict(Role.IDENTITY, Why.NAME)
    text = usual[:_LONGEST_LABEL] if type(usual) is str else ""
    is_place = _COORDINATES.match(text) or (number != number and _ONE_COORDINATE.fullmatch(text))
    if hint is Hint.PRIVATE or is_place:
        return Verdict(Role.PRIVATE, "it is named as a secret or a place, or holds coordinates")
    if hint is Hint.PRIVATE_IF_WHOLE and is_whole:
        return Verdict(Role.PRIVATE, Why.NO_FRACTION)
    if verdict := _as_time(field, usual, number) or (is_whole and named_flag(field, values)):
        return verdict
    if number != number:
        if all(map(is_gap, values)) and hint not in NAMED_IDENTIFIERS:
            return Verdict(Role.READING, Why.NO_VALUE)
        own = measured_in(field.key, field.beside, values)
        if own is None:
            return Verdict(Role.TEXT)
        return Verdict(Role.UNIT, Why.NAME, tuple((*field.parent, key) for key in own))
    if hint is Hint.COUNTER and (is_whole or "seq" not in field.key):
        return Verdict(Role.COUNTER, Why.NAME)
    if hint is Hint.VERSION or (hint in NAMED_IDENTIFIERS and is_whole):
        return Verdict(Role.IDENTIFIER, "its name, and it does not vary like a measurement")
    if is_identifier(usual):
        return Verdict(Role.IDENTIFIER, "more digits than any instrument gives")
    return Verdict(Role.READING)


def is_plain(verdict: Verdict, field: Field, *, whole: bool) -> bool:
    """Whether more rows are unlikely to change a role. Whole numbers may yet be ids or flags."""
    if verdict.role is Role.READING:
        return not whole or field.hint is Hint.QUANTITY
    is_unit = verdict.role is Role.UNIT and bool(verdict.of)
    return verdict.role is Role.CLOCK or is_unit or field.hint is Hint.POSITION


def may_be_shown(label: object) -> bool:
    """Whether a value can go in a series' name, which coordinates may not."""
    text = str(label)
    is_short = len(text) <= _LONGEST_LABEL
    return is_short and not (_COORDINATES.match(text) or _ONE_COORDINATE.fullmatch(text))


def _as_time(field: Field, usual: Any, number: float) -> Verdict | None:
    """The verdict on a time field: `ts` is always a clock, `t` if it holds times, others `TIME`."""
    if number != number:
        is_time = is_written_time(str(usual))
    else:
        is_named = field.hint in (Hint.MAYBE_TIME, Hint.IDENTIFIER)
        is_time = is_named and EARLIEST_SET_CLOCK <= to_time(number)[0] < YEAR_2100
    if field.hint is Hint.CLOCK or (is_time and clock_rank(("", *field.within)[-1]) is not None):
        return Verdict(Role.CLOCK, Why.NAME)
    return Verdict(Role.TIME, "it holds times") if is_time else None


def _is_named_label(field: Field, usual: Any, number: float, labels: Collection[str]) -> bool:
    """Whether a field names a device by its key alone. It must be top-level or inside `tags`."""
    key, beside, top = field.key, field.beside, plain(field.within[0]) if field.within else ""
    if top not in labels or len(field.within) != 1 + (top == "tags") or not may_be_shown(usual):
        return False
    is_word = type(usual) is str and number != number and not is_gap(usual)
    # Beside a field that is only called `value`, the others say what it is the value of.
    names_the_value = MAIN_FIELD in beside
    if key in ("location", "measurement"):
        return is_word and usual[0].isalpha()  # Not coordinates, nor a number with its unit.
    if field.hint in SECRETS:
        return is_word and top == "key" and names_the_value  # A table of keys and values.
    if top == "tags" or (key in ("channel", "id") and "model" in beside):  # Telegraf; rtl_433
        return True
    if key == "idx":  # Domoticz
        return "name" not in beside and ("nvalue" in beside or "svalue" in beside)
    if key in DEVICE_KEYS or number == number:
        numbered = ("node", "station", *(("sensor", "device") if names_the_value else ()))
        is_whole = field.hint is not Hint.QUANTITY and not number % 1 > 0
        return is_whole and key in (*DEVICE_KEYS, *numbered)
    if key == "devicename":  # A device can be renamed, so its number is the better label.
        return is_word and not any(other in beside for other in DEVICE_KEYS)
    if key == "id":
        return is_word and not _MESSAGE_ID.fullmatch(usual)
    return is_word and key != "channel" and (key != "type" or names_the_value)
