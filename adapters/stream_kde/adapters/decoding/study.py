"""How the roles of a topic's fields are learnt while its messages are being read.

A field gets a role from the first message that has it, so nothing waits. The topic's first
messages are kept as a sample, which is classified again as it grows. If that changes the readings
of a series, the series is made again from the sample: a `Revision`.

When the sample is complete, the fields that varied in it are settled. One that was constant has
shown nothing, so its first change starts another sample, whose findings hold from then on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.reader import Reader, Record, UnknownFieldError
from stream_kde.adapters.decoding.roles import fault_codes
from stream_kde.adapters.decoding.roles.angles import circle_of
from stream_kde.adapters.decoding.roles.identity import may_be_shown
from stream_kde.adapters.decoding.roles.sampled import BY_NAME, FEW_LEVELS, Column, Role, Verdict
from stream_kde.adapters.decoding.sampling import Examined, examine
from stream_kde.adapters.decoding.sources import POSITION, Learnt, Place, Source
from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.adapters.names import field_name, fields_of, labels_of
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Limits
from stream_kde.arrays import Floats

Revision = dict[str, Floats]
"""The series to discard, each with the values that it will have once the sample is read again."""
_Parsed = list[tuple[list[Record], float]]

MESSAGES_A_SAMPLE = 512
_BYTES_A_MESSAGE, _BYTES_OF_ALL_SAMPLES = 1024, 32 << 20
_OVERHEAD = 120  # bytes of memory for each message kept
_FEW_MESSAGES, _ENOUGH_IF_PLAIN, _MANY_FIELDS = 32, 128, 256


class Study:
    """`known(topic)` gives the names of the series that a topic has already.

    A sample waits for a constant field to change until it has so many `messages`.
    """

    def __init__(
        self,
        limits: Limits,
        topics: dict[str, Learnt],
        known: Callable[[str], list[str]],
        label_keys: frozenset[str],
        messages: int,
    ) -> None:
        self._limits, self._topics, self._known = limits, topics, known
        self._label_keys, self._messages = label_keys, messages
        self.kept = 0
        """The bytes in all samples."""
        self.recount()

    def recount(self) -> None:
        """Call this after dropping sources, since private samples go with them."""
        self.kept = sum(_size(learnt.sample) for learnt in self._topics.values())

    def resume(self, source: Source) -> None:
        """Take up a topic's study where its saved state left off."""
        learnt = source.learnt
        source.sample_bytes = _size(source.sample)
        if len(source.sample) < max(learnt.reviewed, 1) and learnt.verdicts:  # It was not saved.
            learnt.whole, learnt.reviewed = False, 0

    def meet(self, source: Source, records: list[Record], received: float) -> None:
        """Give roles to the new fields of one message."""
        learnt = source.learnt
        if len(learnt.verdicts) > 2 * self._limits.fields:  # Its keys are ever new.
            learnt.verdicts = {k: v for k, v in learnt.verdicts.items() if v.role is Role.IDENTITY}
            source.lay_out_again()
        if source.named is None:
            series = [] if learnt.whole else self._known(source.topic)
            labels = {f"@{key}" for name in series for key, _ in labels_of(name)}
            source.named = labels | {f".{fields_of(name)}" for name in series} or ()
            learnt.whole |= not (series or learnt.verdicts)
        stands = partial(_earlier, source)
        new = [
            each
            for each in self._examined(source, [(records, received)], stands)
            if each.key not in learnt.verdicts
        ]
        for key, column, verdict, _ in new:
            verdict.constant = _constant(column, verdict)
            # `sensors[].#` stays an identity if there is a series such as `.sensors.0.x`.
            first_item = f".{key.replace('[].', '.').lstrip('.')}".replace(POSITION, "0.")
            if key.endswith(POSITION) and any(n.startswith(first_item) for n in source.named):
                verdict.role = Role.IDENTITY
            learnt.verdicts[key] = verdict
        is_calm = all(map(_is_calm, new))
        if (learnt.whole or not is_calm) and not learnt.studying and not source.address:
            learnt.studying, learnt.wait = True, _FEW_MESSAGES if is_calm else 4

    def keep(self, source: Source, message: Message) -> Revision | None:
        """Add a message to its topic's sample, and review the roles if that is due."""
        learnt, size = source.learnt, len(message.payload) + _OVERHEAD
        if source.surprised:
            source.surprised, learnt.studying, learnt.wait = False, True, 1
            learnt.least = learnt.least or len(source.sample) + _FEW_MESSAGES
        source.sample.append((message.payload, message.received))
        source.sample_bytes += size
        self.kept += size
        messages = len(source.sample)
        # The largest samples give way first, and a small one tries again later.
        if source.sample_bytes > _BYTES_OF_ALL_SAMPLES - self.kept:
            (self._complete if learnt.reviewed >= _FEW_MESSAGES else self.drop)(source)
        elif not learnt.wait:
            if messages >= self._messages:
                self._complete(source)
        elif messages >= learnt.reviewed + max(learnt.wait, learnt.reviewed // 4):
            return self.review(source)
        return None

    def review(self, source: Source) -> Revision | None:
        """Classify the sample, and decide when to do so again."""
        learnt, reader = source.learnt, Reader(self._limits, {})
        parsed = [(reader.records(source, data, at), at) for data, at in source.sample]
        earlier, size = dict(learnt.verdicts), len(parsed)
        found = self._examined(source, parsed, partial(_settled, learnt))
        for each in found:
            learnt.verdicts[each.key] = _revised(learnt, each)
        revision = self._revision(source, parsed, earlier) if learnt.whole else None
        source.lay_out_again()
        learnt.reviewed = size
        is_wide = len(found) > _MANY_FIELDS
        large = is_wide or source.sample_bytes > self._messages * _BYTES_A_MESSAGE
        left = max(_FEW_MESSAGES if large else MESSAGES_A_SAMPLE, learnt.least) - size
        learnt.least = learnt.least if size < learnt.least else 0
        has_constants = any(each.constant is not None for each in learnt.verdicts.values())
        # Reviews come soon while a fleet or a flag may show, then seldom, then only on a change.
        if not is_wide and any(each.wants_more for each in found):
            learnt.wait = max(4, size // 4)
        elif left > 0 and any(map(_is_doubtful, found)):
            learnt.wait = min(max(4, min(2 * learnt.wait, size)), left)
        elif left > 0 and size < _ENOUGH_IF_PLAIN:
            learnt.wait = min(3 * size, _ENOUGH_IF_PLAIN - size)
        elif has_constants and not large and size < self._messages:
            learnt.wait = 0
        else:
            self._complete(source)
            # One message would show as much again, so a large fleet's saved state can stay small.
            if all(_is_calm(each) and each.verdict.why in ("", BY_NAME) for each in found):
                self._topics.pop(source.topic, None)
        return revision

    def _complete(self, source: Source) -> None:
        """Settle the fields that varied. A constant device number will label any other device."""
        learnt = source.learnt
        for verdict in learnt.verdicts.values():
            if verdict.sole is not None and verdict.constant is not None:
                verdict.role, verdict.why, verdict.constant = Role.IDENTITY, BY_NAME, None
            verdict.settled = verdict.constant is None
        learnt.examined, learnt.studying = True, False
        source.lay_out_again()
        self.drop(source)

    def drop(self, source: Source) -> None:
        """Let go of a sample. The topic's series can no longer be made again."""
        learnt = source.learnt
        self.kept -= source.sample_bytes
        is_saved = learnt.sample is source.sample
        source.sample, source.sample_bytes = [], 0
        learnt.sample = source.sample if is_saved else []
        learnt.whole, learnt.reviewed, learnt.least = False, 0, 0

    def _examined(
        self, source: Source, parsed: _Parsed, stands: Callable[[Place, Column], Verdict | None]
    ) -> list[Examined]:
        return list(examine(source, parsed, stands, self._limits.depth, self._label_keys))

    def _revision(self, source: Source, parsed: _Parsed, earlier: dict[str, Verdict]) -> Revision:
        learnt = source.learnt
        same = list(map(_effect, earlier.values())) == list(map(_effect, learnt.verdicts.values()))
        if same and learnt.reviewed >= _ENOUGH_IF_PLAIN:
            return {}  # So many readings have shown their circle and their fault codes.
        now, first = self._series(source, parsed, learnt.verdicts)
        before = now if same else self._series(source, parsed, earlier)[0]
        revision = {}
        for name in sorted(now.keys() | before.keys()):
            values = np.array([value for _, value, _ in now.get(name, ())])
            # NaN differs from itself, but its text does not.
            changed = not same and repr(now.get(name)) != repr(before.get(name))
            seen = values[: first[name] or 1]
            if changed or _screened(name, seen, values) != _screened(name, values, values):
                revision[name] = values
        return revision

    def _series(
        self, source: Source, parsed: _Parsed, verdicts: dict[str, Verdict]
    ) -> tuple[dict[str, list[Found]], dict[str, int]]:
        """Each series' readings under some verdicts, and how many the last review had seen."""
        trial = Source(source.topic, source.settings, Learnt(dict(verdicts)))
        trial.states_fields = source.states_fields
        reader, series = Reader(self._limits, {}), defaultdict(list)
        first: dict[str, int] = defaultdict(int)
        for number, (records, received) in enumerate(parsed):
            with suppress(RefusedError, UnknownFieldError):
                for reading in reader.read(trial, records, received):
                    series[reading[0]].append(reading)
                    first[reading[0]] += number < source.learnt.reviewed
        trial.lay_out_again()  # Its layouts refer back to it, which delays freeing.
        return series, first


def _size(sample: Iterable[tuple[bytes, float]]) -> int:
    return sum(len(payload) + _OVERHEAD for payload, _ in sample)


def _effect(verdict: Verdict) -> tuple[Any, ...]:
    return verdict.role, verdict.of, verdict.codes, verdict.bad


@np.errstate(all="ignore")
def _screened(series: str, seen: Floats, values: Floats) -> tuple[Any, list[int]]:
    """The circle and the fault codes of a series' values, if it began by looking at `seen`."""
    seen, values = seen[np.isfinite(seen)], values[np.isfinite(values)]
    state = fault_codes.foreseen(seen)
    codes = fault_codes.codes_in(state, values, fault_codes.CUSTOMARY) if len(values) else None
    rows = [] if codes is None else np.flatnonzero(codes).tolist()
    return circle_of(series, seen[~np.isin(seen, values[rows])]), rows


def _is_calm(field: Examined) -> bool:
    """Whether a field is plainly a measurement or a clock, so that its role will hardly change."""
    role = field.verdict.role
    return role is Role.CLOCK or (role is Role.READING and not field.column.whole)


def _is_doubtful(field: Examined) -> bool:
    """Whether more rows may show a field to be a flag or a label."""
    if field.verdict.role is Role.COUNTER:  # It may be the address in a first round of polling.
        return field.column.hint is not Hint.COUNTER and field.column.is_numeric
    role, bad, codes = field.verdict.role, field.verdict.bad, field.verdict.codes
    is_open = role in (Role.READING, Role.TEXT, Role.IDENTIFIER, Role.TIME)
    is_open |= role is Role.QUALITY and bool(bad or not codes)  # It follows no convention.
    return is_open and field.column.whole and 1 < len(field.column.levels) <= FEW_LEVELS


def _constant(column: Column, verdict: Verdict) -> Any:
    """A field's only value, if its role may change with that and the value can be saved."""
    is_open = verdict.role not in (Role.IDENTITY, Role.PRIVATE, Role.IGNORED, Role.CLOCK)
    if not is_open or (verdict.role is Role.READING and not column.whole):
        return None
    only, *others = column.levels
    fits = len(text := str(only)) < (200 if type(only) is str else 19) and text.isprintable()
    return only if fits and not others else None


def _settled(learnt: Learnt, place: Place, column: Column) -> Verdict | None:
    verdict = learnt.verdicts.get(place.key(column.path))
    return verdict if verdict and verdict.settled else None


def _earlier(source: Source, place: Place, column: Column) -> Verdict | None:
    """A field's verdict so far. Where none was saved, the names of the topic's series show it."""
    verdict = source.learnt.verdicts.get(place.key(column.path))
    if verdict or not source.named or column.hint is Hint.PRIVATE:
        return verdict
    if f"@{'.'.join(column.path)}" in source.named and all(map(may_be_shown, column.levels)):
        return Verdict(Role.IDENTITY, "its series are named by it", settled=True)
    has_series = f".{field_name((*place.path, *column.path))}" in source.named
    return Verdict(Role.READING) if has_series else None


def _revised(learnt: Learnt, field: Examined) -> Verdict:
    """A review's verdict, as far as it can stand beside the readings that were already taken."""
    key, column, verdict, _ = field
    old = learnt.verdicts.get(key)
    if old and old.settled:
        return old
    constant = _constant(column, verdict)
    if old and not learnt.whole:
        sole = old.sole
        if constant != old.constant:
            was_alone = learnt.examined and old.constant is not None
            constant, sole = None, str(old.constant) if was_alone else sole
        # This sample may lack the good value that showed a flag to be one.
        is_flag = old.role is Role.QUALITY and verdict.codes != "classic"
        is_flag &= column.whole and len(column.levels) <= FEW_LEVELS
        has_series = old.role is Role.READING and (
            verdict.role not in (Role.IDENTITY, Role.QUALITY) or verdict.why == BY_NAME
        )
        lasts = old.role in (Role.IDENTITY, Role.CLOCK) or key.endswith(POSITION)
        verdict = structs.replace(old if is_flag or has_series or lasts else verdict, sole=sole)
    verdict.constant = constant
    # A device's number that never changes stays out of the name, until another device comes.
    is_device = column.hint is Hint.DEVICE_NUMBER and verdict.role is not Role.READING
    if is_device and constant is not None:
        verdict.sole = str(constant)
    return verdict
