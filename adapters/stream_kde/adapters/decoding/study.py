"""How the roles of a topic's fields are learnt while its messages are being read.

A field gets a role from the first message that has it, so nothing waits. The topic's first
messages are kept as a sample, which is reviewed as it grows. If a review changes the readings of a
series, the series is made again from the sample: a `Revision`.

When the sample is closed, the fields that varied in it are settled. One that was constant has
shown nothing, so its first change starts another sample, whose findings hold from then on.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.reader import Reader
from stream_kde.adapters.decoding.roles import fault_codes
from stream_kde.adapters.decoding.roles.angles import circle_of
from stream_kde.adapters.decoding.roles.classifier import classify
from stream_kde.adapters.decoding.roles.identity import needs_more_rows
from stream_kde.adapters.decoding.roles.sampled import (
    BY_NAME,
    BY_SETTING,
    Column,
    Field,
    Role,
    Rows,
    Verdict,
)
from stream_kde.adapters.decoding.scalars import split_unit, to_number
from stream_kde.adapters.decoding.topic_fields import Learnt, Topic, is_plain
from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Limits
from stream_kde.arrays import Floats

Revision = dict[str, Floats]
"""The series to discard, each with the values that it will have once the sample is read again."""

MESSAGES_A_SAMPLE = 512
_FEW_ROWS, _FEW_MESSAGES, _ENOUGH_IF_PLAIN = 8, 32, 128
_BYTES_A_MESSAGE, _BYTES_OF_ALL_SAMPLES = 1024, 32 << 20
_OVERHEAD = 120  # bytes of memory for each message kept
_FINAL = (Role.IDENTITY, Role.PRIVATE, Role.IGNORED, Role.CLOCK)  # More rows will not change these.


class Study:
    """A sample has up to so many `messages`. `saved` has the topics that outlive a restart."""

    def __init__(self, limits: Limits, saved: dict[str, Learnt], messages: int) -> None:
        self._limits, self._saved, self._messages = limits, saved, messages
        self._bytes = sum(map(_size, saved.values()))

    def begin(self, topic: Topic, *, is_new: bool) -> None:
        """Start a topic's study, or take it up where its saved state left off."""
        learnt = topic.learnt
        if learnt.sample:
            topic.sample_bytes = _size(learnt)
        else:
            learnt.whole, learnt.reviewed = is_new, 0
            learnt.due = _FEW_MESSAGES if is_new or learnt.due else 0

    def keep(self, topic: Topic, message: Message, rows: int) -> Revision:
        """Add a message of so many rows to its topic's sample, and review that if it is due."""
        learnt, size, cost = topic.learnt, len(topic.sample), len(message.payload) + _OVERHEAD
        if topic.surprised:
            soon = size + max(_FEW_ROWS // rows, size // 4, 1)
            topic.surprised, learnt.due = False, min(learnt.due or soon, soon)
        topic.sample.append((message.payload, message.received))
        topic.sample_bytes += cost
        self._bytes += cost
        # When memory is short the largest samples give way first, and a small one tries again.
        if topic.sample_bytes > _BYTES_OF_ALL_SAMPLES - self._bytes:
            (self._close if learnt.reviewed >= _FEW_MESSAGES else self.drop)(topic)
        return self.review(topic) if len(topic.sample) >= learnt.due > 0 else {}

    def review(self, topic: Topic) -> Revision:
        """Classify the sample, and decide when to do so again."""
        learnt, (before, columns, rows) = topic.learnt, self._read_sample(topic)
        old = {c.name: learnt.verdicts.get(c.name) or Verdict(Role.TEXT) for c in columns}
        given = {
            c.name: topic.verdict_on(c.field) for c in columns if _stands(old[c.name], c, learnt)
        }
        found = classify(columns, rows, given, topic.settings, topic.labels)
        judged = [c for c in columns if c.name not in given and found[c.name].why != BY_SETTING]
        new = {c.name: _revised(old[c.name], found[c.name], c, learnt.whole) for c in judged}
        learnt.verdicts |= new
        topic.layouts.clear()
        revision: Revision = {}
        if learnt.whole and any(_effect(old[name]) != _effect(new[name]) for name in new):
            revision = _revision(before, self._read_sample(topic)[0], learnt.reviewed)
        elif learnt.whole and learnt.reviewed < _ENOUGH_IF_PLAIN:
            revision = _revision(before, before, learnt.reviewed)
        self._plan(topic, judged)
        return revision

    def drop(self, topic: Topic) -> None:
        """Let go of a sample. The topic's series can no longer be made again."""
        self._bytes -= topic.sample_bytes
        topic.sample = topic.learnt.sample = []
        topic.sample_bytes, topic.learnt.whole, topic.learnt.reviewed = 0, False, 0

    def _plan(self, topic: Topic, judged: list[Column]) -> None:
        """Reviews come often while a fleet or a flag may show, and otherwise seldom."""
        learnt, size = topic.learnt, len(topic.sample)
        learnt.reviewed, topic.surprised, verdicts = size, False, learnt.verdicts
        unsure = [c for c in judged if not is_plain(verdicts[c.name], c.field, whole=c.whole)]
        doubtful = [c for c in unsure if verdicts[c.name].role not in _FINAL]
        limit = self._messages if unsure else _ENOUGH_IF_PLAIN
        limit = _FEW_MESSAGES if topic.sample_bytes > self._messages * _BYTES_A_MESSAGE else limit
        if any(map(needs_more_rows, doubtful)):
            learnt.due = size + max(size // 4, _FEW_ROWS)
        elif size < limit:
            may_be_flag = any(c.whole and not c.is_fine and c.levels[1:] for c in doubtful)
            learnt.due = min(size + max(size // 2, 4) if may_be_flag else 4 * size, limit)
        else:
            # A device's number that never changed stays out of the name, but labels any other.
            for column in doubtful if topic.labels else ():
                if column.hint is Hint.DEVICE_NUMBER and (only := verdicts[column.name].constant):
                    verdicts[column.name] = Verdict(Role.IDENTITY, BY_NAME, first=only)
            self._close(topic)
            # One message would show as much again, so a large fleet's saved state can stay small.
            if not unsure and all(
                v.why in ("", BY_NAME) and not v.with_unit for v in verdicts.values()
            ):
                self._saved.pop(topic.name, None)

    def _close(self, topic: Topic) -> None:
        for verdict in topic.learnt.verdicts.values():
            verdict.settled = verdict.constant is None
            if verdict.role is not Role.IDENTITY:
                verdict.first = verdict.constant
        topic.learnt.due = 0
        topic.layouts.clear()
        self.drop(topic)

    def _read_sample(self, topic: Topic) -> tuple[dict[str, Floats], list[Column], Rows]:
        """The sample as series, whose rows are a value, a time and a message; and as a table."""
        reader, series = Reader(self._limits, {}), defaultdict(list)
        fields: dict[str, tuple[Field, list[int], list[Any]]] = {}
        arrivals: list[float] = []
        parents: list[int] = []
        for message, (payload, received) in enumerate(topic.sample):
            with suppress(RefusedError):
                for name, value, time in reader.read(topic, parse(payload), received):
                    series[name].append((value, time, message))
                start = len(parents)
                for layout, cells, parent, position in reader.rows:
                    for field, raw in layout.fields_and_values(cells, position):
                        _, rows, raws = fields.get(field.name) or fields.setdefault(
                            field.name, (field, [], [])
                        )
                        rows.append(len(parents))
                        raws.append(raw)
                    arrivals.append(received)
                    parents.append(parent if parent < 0 else start + parent)
        table = Rows(
            np.array(arrivals), np.zeros(len(parents), np.intp), np.array(parents, np.intp)
        )
        columns = [_column(topic, *field) for field in fields.values()]
        return {name: np.array(rows, float) for name, rows in series.items()}, columns, table


def _size(learnt: Learnt) -> int:
    return sum(len(payload) + _OVERHEAD for payload, _ in learnt.sample)


def _column(topic: Topic, field: Field, rows: list[int], raws: list[Any]) -> Column:
    """Text such as `19,8 °C` counts as numbers if it varies, and mostly has the same unit."""
    levels: dict[Any, int] = {}
    codes = np.array([levels.setdefault(raw, len(levels)) for raw in raws], np.intp)
    numbers = np.array([raw if type(raw) is float else topic.number(raw) for raw in levels])
    may_measure = field.hint in (Hint.NONE, Hint.QUANTITY) and topic.settings.units is None
    if may_measure and np.isnan(numbers).all():
        texts, units = zip(
            *(split_unit(raw, topic.settings.decimal_comma) for raw in levels), strict=True
        )
        ((unit, count),), bare = (
            Counter(units).most_common(1),
            np.array(list(map(to_number, texts))),
        )
        # A few whole numbers with a letter, such as `1A` and `2A`, are more likely names.
        if unit and count > max(len(levels) / 2, 2 if (bare % 1 > 0).any() else 12):
            numbers = bare
    return Column(field, np.array(rows), numbers[codes], lambda: (list(levels), codes))


def _stands(old: Verdict, column: Column, learnt: Learnt) -> bool:
    """Whether a verdict is beyond review. Series that cannot be made again keep their labels."""
    is_lone_item = column.hint is Hint.POSITION and not column.numbers.any()
    return old.settled or is_lone_item or (old.role is Role.IDENTITY and not learnt.whole)


def _revised(old: Verdict, found: Verdict, column: Column, is_whole: bool) -> Verdict:
    """A review's verdict, as far as it can stand beside the readings that were already taken."""
    may_end_a_series = (Role.IDENTITY, Role.QUALITY, Role.CLOCK, Role.TIME)
    if old.role is Role.READING and not is_whole and found.role not in may_end_a_series:
        found = old
    only = str(column.levels[0])
    is_constant = len(column.levels) == 1 and len(only) < 200 and old.first in (None, only)
    # A flag's numbering is known from its first good value, unless that is 0.
    is_known = found.role in _FINAL or (found.role is Role.QUALITY and found.codes and only != "0")
    is_open = is_constant and not (is_known or is_plain(found, column.field, whole=column.whole))
    has_unit = column.is_numeric and any(split_unit(raw, None)[1] for raw in column.levels[:3])
    return structs.replace(
        found, constant=only if is_open else None, first=old.first, with_unit=has_unit
    )


def _effect(verdict: Verdict) -> tuple[Any, ...]:
    return verdict.role, verdict.why, verdict.of, verdict.codes, verdict.bad


def _revision(before: dict[str, Floats], after: dict[str, Floats], reviewed: int) -> Revision:
    """The series whose readings have changed, or that now show a circle or early fault codes."""
    revision, nothing = {}, np.empty((0, 3))
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, nothing), after.get(name, nothing)
        values, messages = new[np.isfinite(new[:, 0])].T[::2]
        seen = values[: np.count_nonzero(messages < reviewed) or 1]
        is_same = np.array_equal(old, new, equal_nan=True)
        if not is_same or _screened(name, seen, values) != _screened(name, values, values):
            revision[name] = values
    return revision


@np.errstate(all="ignore")
def _screened(series: str, seen: Floats, values: Floats) -> tuple[Any, list[int]]:
    """A series' circle and the rows of its fault codes, if it began by looking at `seen`."""
    rows = np.flatnonzero(fault_codes.codes_in(fault_codes.foreseen(seen), values)).tolist()
    return circle_of(series, seen[~np.isin(seen, values[rows])] if rows else seen), rows
