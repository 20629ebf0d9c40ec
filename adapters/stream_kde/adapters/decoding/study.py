"""How the roles of a topic's fields are learnt while its messages are being read.

A field gets a role from the first message that has it, so nothing waits. The topic's first
messages are kept as a sample, which is reviewed (classified again) as it grows. If a review changes
the readings of a series, the series is rebuilt from the sample: a `Revision`.

When the sample is closed, the roles of the fields that varied in it are final. A constant field has
given no evidence, so its first change starts another sample, which affects only later readings.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.reader import Count, Reader
from stream_kde.adapters.decoding.roles import fault_codes
from stream_kde.adapters.decoding.roles.angles import circle_of
from stream_kde.adapters.decoding.roles.classifier import classify
from stream_kde.adapters.decoding.roles.first_guess import is_plain, may_be_shown
from stream_kde.adapters.decoding.roles.identity import needs_more_rows
from stream_kde.adapters.decoding.roles.sampled import Column, Field, Path, Role, Rows, Verdict, Why
from stream_kde.adapters.decoding.scalars import numbers_with_unit, split_unit, to_number
from stream_kde.adapters.decoding.topic_fields import Learnt, Topic
from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Limits
from stream_kde.arrays import Floats

Revision = dict[str, Floats]
"""The series to discard, each with the values that it will have once the sample is read again."""
_Series = dict[str, Floats]  # By name. A row is a reading's value, time and message number.

MESSAGES_A_SAMPLE = 512
# A first review comes after so many rows if a field is in doubt, or else so many messages.
_FEW_ROWS, _FEW_MESSAGES = 8, 32
_ENOUGH_IF_PLAIN, _MANY_FIELDS = 128, 256
_BYTES_A_MESSAGE, _BYTES_OF_ALL_SAMPLES = 1024, 32 << 20
_OVERHEAD = 120  # bytes of memory for each message kept
_FINAL = (Role.IDENTITY, Role.PRIVATE, Role.IGNORED, Role.CLOCK)  # More rows will not change these.


class Study:
    """Keeps and reviews each topic's sample, which normally ends after `messages` messages.

    What is learnt about a topic goes into `saved`, which is part of the pipeline's saved state.
    """

    def __init__(
        self, limits: Limits, saved: dict[str, Learnt], messages: int, count: Count
    ) -> None:
        self._limits, self._saved, self._messages, self._count = limits, saved, messages, count
        self._bytes = sum(map(_size, saved.values()))

    def begin(self, topic: Topic, *, is_new: bool) -> None:
        """Start a topic's study, or take it up where its saved state left off."""
        if (learnt := topic.learnt).sample:
            topic.sample_bytes = _size(learnt)
        else:
            learnt.whole, learnt.reviewed = is_new, 0
            learnt.due = _FEW_MESSAGES if is_new or learnt.due else 0

    def keep(self, topic: Topic, message: Message, rows: list[Any]) -> Revision:
        """Add a message with these rows to its topic's sample, and review that if it is due."""
        learnt, size, cost = topic.learnt, len(topic.sample), len(message.payload) + _OVERHEAD
        if not topic.is_barren:
            self._saved[topic.name] = learnt
        for row in rows:
            if row[0].has_secrets:  # Keep private and excluded values out of the saved state.
                learnt.sample = []
        if topic.surprised:
            soon = size + max(_FEW_ROWS // len(rows), size // 4, 1)
            topic.surprised, learnt.due = False, min(learnt.due or soon, soon)
        topic.sample.append((message.payload, message.received))
        topic.sample_bytes += cost
        self._bytes += cost
        # Near the memory limit, end any sample that is larger than the room left. One that is too
        # short to have been judged is dropped, and starts again.
        if topic.sample_bytes > _BYTES_OF_ALL_SAMPLES - self._bytes:
            (self._close if learnt.reviewed >= _FEW_MESSAGES else self.drop)(topic)
        return self.review(topic) if len(topic.sample) >= learnt.due > 0 else {}

    def review(self, topic: Topic) -> Revision:
        """Classify the sample, and decide when to do so again."""
        learnt, (before, unread, columns, rows) = topic.learnt, self._read_sample(topic)
        classify(columns, rows, topic.settings, topic.labels)
        judged, changed = [column for column in columns if column.is_free], False
        for column in judged:
            old = learnt.verdicts.get(column.field.path) or column.verdict
            column.verdict = learnt.verdicts[column.field.path] = _revised(
                old, column, learnt.whole
            )
            changed |= structs.replace(old, constant=column.verdict.constant) != column.verdict
        topic.layouts.clear()
        revision: Revision = {}
        if learnt.whole and (changed or learnt.reviewed < _ENOUGH_IF_PLAIN):
            after, still_unread = self._read_sample(topic)[:2] if changed else (before, unread)
            # Text such as `19,8 °C` was counted as skipped, and may now have been read.
            for series in sorted(unread.keys() | still_unread.keys()):
                if change := still_unread[series] - unread[series]:
                    self._count("not_a_number", series, change)
            revision = _revision(before, after, learnt.reviewed)
        learnt.reviewed, topic.surprised = len(topic.sample), False
        self._plan(topic, [c for c in judged if not is_plain(c.verdict, c.field, whole=c.whole)])
        return revision

    def drop(self, topic: Topic) -> None:
        """Free a topic's sample. Its series can no longer be rebuilt."""
        self._bytes -= topic.sample_bytes
        topic.sample = topic.learnt.sample = []
        topic.sample_bytes, topic.learnt.whole, topic.learnt.reviewed = 0, False, 0

    def _plan(self, topic: Topic, unsure: list[Column]) -> None:
        """Set the next review, or close the sample. A possible device id or flag hastens it."""
        learnt, size = topic.learnt, len(topic.sample)
        doubtful = [column for column in unsure if column.verdict.role not in _FINAL]
        is_large = topic.sample_bytes > self._messages * _BYTES_A_MESSAGE
        limit = _FEW_MESSAGES if is_large else self._messages if unsure else _ENOUGH_IF_PLAIN
        if any(map(needs_more_rows, doubtful)):
            learnt.due = size + max(size // 4, _FEW_ROWS)
        elif size < limit:
            may_be_flag = any(c.whole and not c.is_fine and c.levels[1:] for c in doubtful)
            is_soon = may_be_flag and size < MESSAGES_A_SAMPLE
            learnt.due = min(size + max(size // 2, 4) if is_soon else 4 * size, limit)
        else:
            self._close(topic)
            # If `id` was always 7, that device keeps its plain name, and a later 8 gets `@id=8`.
            for verdict in (c.verdict for c in doubtful if c.hint is Hint.DEVICE_NUMBER):
                if verdict.constant and topic.labels:
                    verdict.role, verdict.why, verdict.constant = Role.IDENTITY, Why.NAME, ()
            # Roles that one message gives away need no saving, which keeps a fleet's state small.
            if not unsure and all(v.why in ("", Why.NAME) for v in learnt.verdicts.values()):
                self._saved.pop(topic.name, None)

    def _close(self, topic: Topic) -> None:
        """End a sample. Only the fields that were constant in it can be judged again."""
        for verdict in topic.learnt.verdicts.values():
            verdict.settled = not verdict.constant
            verdict.first = str(verdict.constant[0]) if verdict.constant else verdict.first
        topic.learnt.due = 0
        topic.layouts.clear()
        self.drop(topic)

    def _read_sample(self, topic: Topic) -> tuple[_Series, Counter[str], list[Column], Rows]:
        """Decode the sample by the present roles.

        Returns its series, how often each held text that is no number, and the classifier's input.
        """

        def note(reason: str, where: str, number: int) -> None:
            if reason == "not_a_number":
                unread[where] += number

        reader, series, unread = Reader(self._limits, {}, note), defaultdict(list), Counter[str]()
        by_layout, arrivals, parents = defaultdict(list), list[float](), list[int]()
        for message, (payload, received) in enumerate(topic.sample):
            with suppress(RefusedError):
                for name, value, time in reader.read(topic, parse(payload), received):
                    series[name].append((value, time, message))
                start = len(parents)
                for layout, cells, parent, position in reader.rows:
                    by_layout[layout].append((*cells, position, len(parents)))
                    arrivals.append(received)
                    parents.append(parent if parent < 0 else start + parent)
        fields: dict[Path, tuple[Field, list[int], list[Any]]] = {}
        for layout, rows in by_layout.items():
            *values, positions, numbers = zip(*rows, strict=True)
            own = [(cell.field, values[cell.number]) for cell in layout.cells]
            # An item's position counts as the value of its array's field.
            for field, raws in [*own, (layout.array, positions)] if layout.array else own:
                fields.setdefault(field.path, (field, [], []))[1].extend(numbers)
                fields[field.path][2].extend(raws)
        table = Rows(np.array(arrivals), np.zeros(len(parents), np.intp), np.array(parents))
        # Among very many fields, as when keys are ids, those seen only once are not judged.
        least = 1 if len(fields) < _MANY_FIELDS else 2
        columns = [_column(topic, *each) for each in fields.values() if len(each[1]) >= least]
        readings = {name: np.array(rows, float) for name, rows in series.items()}
        return readings, unread, columns, table


def _size(learnt: Learnt) -> int:
    return sum(len(payload) + _OVERHEAD for payload, _ in learnt.sample)


def _column(topic: Topic, field: Field, rows: list[int], raws: list[Any]) -> Column:
    """A field's values as a column for the classifier. A final verdict is locked in place."""
    levels, order = dict[Any, int](), np.argsort(rows)
    codes = np.array([levels.setdefault(raw, len(levels)) for raw in raws], np.intp)[order]
    numbers = np.array([raw if type(raw) is float else topic.number(raw) for raw in levels])
    may_measure = field.hint in (Hint.NONE, Hint.QUANTITY) and topic.settings.units is None
    # In `2.351°E`, the letter is no unit.
    if may_measure and np.isnan(numbers).all() and all(map(may_be_shown, levels)):
        numbers = np.array(numbers_with_unit(levels))
    column = Column(field, np.array(rows)[order], numbers[codes], lambda: (list(levels), codes))
    old = topic.verdict_on(field)
    # An identity stays one if the series that are named by it can no longer be rebuilt.
    if old.settled or (old.role is Role.IDENTITY and not topic.learnt.whole):
        column.verdict, column.is_free = old, False
    return column


def _revised(old: Verdict, column: Column, is_whole: bool) -> Verdict:
    """The verdict to store after a review, with the field's value if that has been constant.

    If the sample lacks earlier messages (not `is_whole`), a reading's series cannot be rebuilt. The
    field then stays a reading, unless it proves to be an identity, a quality flag or a time.
    """
    found, (only, *others) = column.verdict, column.levels
    may_end_a_series = (Role.IDENTITY, Role.QUALITY, Role.CLOCK, Role.TIME)
    if old.role is Role.READING and not is_whole and found.role not in may_end_a_series:
        found = old
    fits = len(str(only)) < (200 if type(only) is str else 19) and not isinstance(only, tuple)
    is_constant = fits and not others and old.first in (None, str(only))
    # A constant flag such as 192 shows its convention. 0 does not: it is good or bad by protocol.
    is_known = found.role in _FINAL or (found.role is Role.QUALITY and found.codes and only)
    is_open = is_constant and not (is_known or is_plain(found, column.field, whole=column.whole))
    if found.role is Role.READING and column.is_numeric and _is_written_with_unit(column):
        found = Verdict(Role.READING, "numbers with a unit", with_unit=True)
    return structs.replace(found, constant=(only,) * is_open, first=old.first)


def _is_written_with_unit(column: Column) -> bool:
    """Whether values are like `19,8 °C`. None may be a plain number, or `503 Error` would pass."""
    is_text = all(np.isnan(to_number(raw)) for raw in column.usual)
    return is_text and any(split_unit(raw, None)[1] for raw in column.usual)


@np.errstate(all="ignore")
def _revision(before: _Series, after: _Series, reviewed: int) -> Revision:
    """The series to rebuild: their readings changed, or their circle or fault codes did."""

    def screened(seen: Floats) -> tuple[Any, list[float]]:
        """The circle and the fault codes that the series gets if it is judged by `seen` alone."""
        possible = fault_codes.OF_THERMOMETERS
        codes = values[fault_codes.codes_in(fault_codes.foreseen(seen, possible), values, possible)]
        return circle_of(name, seen[~np.isin(seen, codes)] if len(codes) else seen), codes.tolist()

    revision, nothing = {}, np.empty((0, 3))
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, nothing), after.get(name, nothing)
        values, _, messages = new[np.isfinite(new[:, 0])].T
        is_same = old is new or np.array_equal(old, new, equal_nan=True)
        seen = values[: np.count_nonzero(messages < reviewed) or 1]
        if not is_same or (len(seen) < len(values) and screened(seen) != screened(values)):
            revision[name] = values
    return revision
