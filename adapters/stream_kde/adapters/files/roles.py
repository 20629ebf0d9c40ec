"""Classifies a table's columns, and groups its rows into devices by their label columns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding import vocabulary
from stream_kde.adapters.decoding.roles.classifier import classify
from stream_kde.adapters.decoding.roles.sampled import (
    Codes,
    Column,
    Field,
    Role,
    Rows,
    Verdict,
    Why,
)
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, Hint, plain
from stream_kde.adapters.files.cells import Cells, Kind, distinct, without_unit
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Floats

_LABEL_KEYS = vocabulary.FILE_LABEL_KEYS | {"topic"}
_DATE_PART = re.compile(r"year|month|day|hour|minute|weekday|doy", re.I)
_ROW_NUMBER = re.compile(r"column\d+|unnamed.*|index|row|rec(ord)?|scan|frame|[ni#]|n[or]\.?", re.I)
_PHYSICAL_UNIT = re.compile(
    r"[(\[] ?(?:[mk]?[WVA]|dBm|[hkM]?Pa|m?bar|psi|k?N|°[CF]|rpm|%|\w+/\w+)[)\]]$"
)
_ROWS_OF_NAMES = 100  # A shorter table may name each of its sensors only once.


def find_roles(
    sample: Sample, clock: Sequence[str], times: Floats, topic: TopicSettings
) -> dict[str, Verdict]:
    """The verdict on each column. `times` are those that the `clock` gave the sample's rows."""
    keys = {name: plain(without_unit(name)) for name in sample.names}
    beside, every = {key: name for name, key in keys.items()}, np.arange(len(times))
    columns = {}
    for name in (name for name in keys if name not in clock):
        field = Field((name,), (keys[name],), keys[name], _hint(name, beside), beside)
        cells, numbers = sample.block[name], np.full(len(times), math.nan)
        if sample.kinds[name] is Kind.NUMBER or field.key in VALUE_KEYS:
            numbers = sample.numbers(name).read(cells)
        numbers = np.where(np.isinf(numbers), math.nan, numbers)
        column = columns[name] = Column(field, every, numbers, partial(_levels, cells))
        if verdict := _given(name, column, sample, topic):
            column.verdict, column.is_free = verdict, False
    rows = Rows(times, np.zeros_like(every), np.full_like(every, -1))
    labels = _LABEL_KEYS if topic.identity is None else ()
    # With `time` set, the classifier takes no other column for a clock.
    classify([*columns.values()], rows, structs.replace(topic, time="\0", identity=()), labels)
    timing = Verdict(Role.CLOCK, "it times the rows")
    return {name: columns[name].verdict if name in columns else timing for name in keys}


def _hint(name: str, beside: dict[str, str]) -> Hint:
    hint = vocabulary.hint_of((without_unit(name) or name,), beside)
    if hint is not Hint.PRIVATE and _PHYSICAL_UNIT.search(name):
        return Hint.QUANTITY
    if hint is Hint.NONE and _ROW_NUMBER.fullmatch(name):
        return Hint.MAYBE_COUNTER
    return Hint.COUNTER if hint is Hint.CLOCK else hint  # The rows have their clock already.


def _levels(cells: Cells) -> tuple[list[str], Codes]:
    texts, codes = distinct(cells)
    return texts if len(texts) > 1000 else list(map(tidy, texts)), codes.astype(np.intp)


def _given(name: str, column: Column, sample: Sample, topic: TopicSettings) -> Verdict | None:
    """A column's role by the rules for tables only, such as `year` being a time; else None."""
    key, kind, rows = column.field.key, sample.kinds[name], len(column.rows)
    if name in (topic.identity or ()):
        return Verdict(Role.IDENTITY, Why.SETTING)
    if name in (topic.roles or ()) or name in (topic.include or ()):
        return None
    is_part = column.whole and _DATE_PART.fullmatch(name)
    if is_part or kind in (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY):
        return Verdict(Role.TIME, "it holds times")
    if key not in _LABEL_KEYS or (column.hint is Hint.PRIVATE and key != "key"):
        return None
    if rows > 2 and sample.levels[name] == 2 and not any(sample.cells[name][1:]):
        return Verdict(Role.IDENTIFIER, "only the first row has it")
    # A label says what each row is about, so it has to come more than once.
    is_new = kind is Kind.TEXT and len(column.levels) == rows
    if is_new and (key in ("id", "key") or rows >= _ROWS_OF_NAMES):
        return Verdict(Role.COUNTER, "it is new in each row")
    is_label = kind is Kind.TEXT and key == "id" and topic.identity is None
    return Verdict(Role.IDENTITY, Why.NAME) if is_label else None


class Devices:
    """Sorts rows by the columns that are `labels`.

    `Hall` and `HALL` are one label, in its commonest spelling, unless letter case alone tells
    apart the sample's rows of one time, as with `T` and `t`.
    """

    def __init__(self, labels: Sequence[str], sample: Block, times: Floats) -> None:
        self._labels, counts = labels, Counter[str]()
        for texts, codes in (_levels(sample[name]) for name in labels):
            counts.update(dict(zip(texts, np.bincount(codes).tolist(), strict=False)))
        usual = {text.casefold(): text for text, _ in reversed(counts.most_common())}
        self._spelt: Callable[[str], str] = str
        exact = self._repeats(sample, times) if len(usual) < len(counts) else math.inf
        self._spelt = lambda text: usual.setdefault(text.casefold(), text)
        if exact < math.inf and self._repeats(sample, times) > 20 * exact + 2:
            self._spelt = str

    def of(self, block: Block, rows: int) -> dict[tuple[str, ...], Codes]:
        """The rows of each combination of labels in a block."""
        combinations: list[tuple[str, ...]] = [()]
        codes = np.zeros(rows, np.intp)
        for name in self._labels:
            written, own = _levels(block[name])
            texts, size = [self._spelt(tidy(text)) for text in written], len(written)
            pairs = np.arange(size)
            if combinations[1:]:
                pairs, own = np.unique(codes * size + own, return_inverse=True)
            found: dict[tuple[str, ...], int] = {}
            longer = ((*combinations[pair // size], texts[pair % size]) for pair in pairs.tolist())
            codes = np.array([found.setdefault(each, len(found)) for each in longer], np.intp)[own]
            combinations = list(found)
        order = np.argsort(codes.astype(np.min_scalar_type(len(combinations))), kind="stable")
        parts = zip(combinations, np.split(order, np.bincount(codes).cumsum()), strict=False)
        return {texts: own for texts, own in parts if len(own)}

    def _repeats(self, block: Block, times: Floats) -> int:
        """How many rows repeat the time of another row of their device."""
        devices = self.of(block, len(times)).values()
        return sum(len(rows) - len(np.unique(times[rows], equal_nan=False)) for rows in devices)
