"""Which columns of a table are measurements, and which say whose measurements they are."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from stream_kde.adapters.decoding.field_settings import (
    BY_SETTING,
    assigned,
    is_open,
    is_wanted,
    preferred,
)
from stream_kde.adapters.decoding.roles.classifier import classify
from stream_kde.adapters.decoding.roles.quality import is_bad
from stream_kde.adapters.decoding.roles.sampled import BY_NAME, Codes, Column, Role, Rows, Verdict
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.vocabulary import LABEL_ORDER, VALUE_KEYS, Hint, hint_of, plain
from stream_kde.adapters.files.account import FileError, listed
from stream_kde.adapters.files.cells import Cells, Kind, distinct, without_unit
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.arrays import Floats

Fold = Callable[[str], str]

LABEL_KEYS = frozenset({"tag", "series", "signal", "quantity", "field", "key", "statisticid"})
"""What files in long form call their label, beyond the names that messages use for a device."""
_DATE_PART = re.compile(r"year|month|day|hour|minute|weekday|doy", re.I)
_PHYSICAL_UNIT = re.compile(
    r"[(\[] ?(?:[mk]?[WVA]|dBm|[hkM]?Pa|m?bar|psi|k?N|°[CF]|rpm|%|\w+/\w+)[)\]]$"
)
_FEW_LEVELS, _ROWS_OF_NAMES = 100, 100


class Flag(NamedTuple):
    is_bad: Callable[[str], bool]
    fields: tuple[str, ...]  # The columns that it is for, unless it is for all.


@dataclass(frozen=True)
class Roles:
    verdicts: dict[str, Verdict]  # for every column
    labels: tuple[str, ...]
    groups: tuple[tuple[str, ...], ...]  # The columns of each series: several if it is joint.
    spare: tuple[str, ...]  # Not taken for labels, though later rows may show them to be.
    flags: dict[str, Flag]
    units: dict[str, str]  # For a column of values, the column that holds its unit.
    fold: Fold  # What makes two spellings of a label the same.

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for group in self.groups for name in group))


def find_roles(
    sample: Sample,
    clock: Sequence[str],
    times: Floats,
    settings: FileSettings,
    topic: TopicSettings,
) -> Roles:
    """Classify the columns that are not the `clock`. `times` are those of the sample's rows."""
    joint = [tuple(map(sample.column, group)) for group in topic.joint or ()]
    members = [name for group in joint for name in group]
    asked = list(dict.fromkeys(map(sample.column, settings.value)))
    labels = [sample.column(name) for name in topic.identity or ()]
    beside = {plain(without_unit(name)): name for name in sample.names}
    columns = [_column(name, sample, beside) for name in sample.names if name not in clock]
    given = {c.name: verdict for c in columns if (verdict := _given(c, sample, topic))}
    partly = {name: given.pop(name) for name in list(given) if is_open(given[name])}
    given |= {name: Verdict(Role.READING, BY_SETTING) for name in (*asked, *members)}
    given |= {name: Verdict(Role.IDENTITY, BY_SETTING) for name in labels}
    verdicts = {name: Verdict(Role.CLOCK, "it times the rows") for name in clock}
    verdicts |= classify(
        columns,
        Rows(times, np.zeros(len(times), np.intp)),
        given,
        seek_clock=False,
        seek_identity=topic.identity is None,
        label_keys=LABEL_KEYS | {"topic", "devicename"},
    ).verdicts
    verdicts |= {name: preferred(verdict, verdicts[name]) for name, verdict in partly.items()}

    def having(*roles: Role) -> list[str]:
        return [c.name for c in columns if verdicts[c.name].role in roles]

    # Sorted, so that the order of the columns does not change a series' name.
    labels += sorted(set(having(Role.IDENTITY)).difference(labels))
    if not asked and not settings.joint:
        # A sensor may be absent for the whole of the sample, with one word in each cell.
        late = [name for name in having(Role.TEXT) if _may_start_late(name, sample)]
        offered = {*having(Role.READING), *late}.difference(members)
        asked = [name for name in sample.names if name in offered and is_wanted(topic, (name,))]
    if not asked and not joint:
        raise FileError(
            f"none of the columns {listed(sample.names)} is clearly a measurement; "
            "name one with --value"
        )
    for name in set(having(Role.READING)).difference(asked, members):
        verdicts[name] = Verdict(Role.IGNORED, BY_SETTING)
    numeric = [name for name in asked if sample.kinds[name] is Kind.NUMBER]
    units = {own: name for name in having(Role.UNIT) for own in verdicts[name].of or numeric}
    spare = having(Role.TEXT, Role.IDENTIFIER) if topic.identity is None else []
    return Roles(
        {name: verdicts[name] for name in sample.names},
        tuple(labels),
        (*((name,) for name in asked), *joint),
        tuple(name for name in spare if sample.levels[name] < _FEW_LEVELS),
        {n: Flag(partial(is_bad, verdicts[n]), verdicts[n].of or ()) for n in having(Role.QUALITY)},
        units,
        _fold(sample, labels, times),
    )


def _column(name: str, sample: Sample, beside: dict[str, str]) -> Column:
    cells, path = sample.block[name], (without_unit(name) or name,)
    numbers = np.full(len(cells), math.nan)
    if sample.kinds[name] is Kind.NUMBER or plain(path[0]) in VALUE_KEYS:
        numbers = sample.numbers(name).read(cells)
        numbers = np.where(np.isinf(numbers), math.nan, numbers)
    hint = hint_of(path, beside)
    if hint is not Hint.PRIVATE and _PHYSICAL_UNIT.search(name):
        hint = Hint.QUANTITY
    return Column(name, path, hint, beside, np.arange(len(cells)), numbers, partial(_levels, cells))


def _levels(cells: Cells) -> tuple[list[Any], Codes]:
    written, codes = distinct(cells)
    return (written, codes.astype(np.intp)) if len(written) > 10_000 else _tidy_codes(cells, str)


def _given(column: Column, sample: Sample, topic: TopicSettings) -> Verdict | None:
    """The role of a column that the settings, or something that only tables have, decide."""
    name, kind = column.name, sample.kinds[column.name]
    if verdict := assigned(topic, (name,), name):
        return verdict
    is_part = _DATE_PART.fullmatch(name) and column.whole
    if is_part or kind in (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY) or column.hint is Hint.CLOCK:
        moves = kind is Kind.NUMBER and not is_part and sample.levels[name] > 2
        return (
            None if moves and not sample.one_way(name, 3) else Verdict(Role.TIME, "it holds times")
        )
    if (
        column.key in LABEL_ORDER
        and len(sample.cells[name]) > 2
        and sample.levels[name] == 2
        and not any(sample.cells[name][1:])
    ):
        return Verdict(Role.IDENTIFIER, "only the first row has it")
    if kind is Kind.TEXT and column.hint is not Hint.QUANTITY:
        # A label says what each row is about, so it has to come more than once.
        rows, is_id = len(column.rows), column.key in ("id", "key")
        if len(column.levels) == rows and (is_id or rows >= _ROWS_OF_NAMES):
            return Verdict(Role.COUNTER, "it is new in each row")
        if column.key == "id" and topic.identity is None:
            return Verdict(Role.IDENTITY, BY_NAME)
    return None


def _may_start_late(name: str, sample: Sample) -> bool:
    is_value = plain(name) in VALUE_KEYS
    return is_value or (len(sample.varied[name]) <= 3 and hint_of((name,)) is not Hint.IDENTIFIER)


def _fold(sample: Sample, labels: Sequence[str], times: Floats) -> Fold:
    """`Hall` and `HALL` are one label, unless only case parts rows of one time, as `T` and `t`."""
    folded, exact = (label_codes(sample.block, labels, len(times), f) for f in (str.casefold, str))
    if len(folded[0]) == len(exact[0]):
        return str.casefold
    apart = _shared_times(folded[1], times) > 20 * _shared_times(exact[1], times) + 2
    return str if apart else str.casefold


def label_codes(
    block: Block, labels: Sequence[str], rows: int, fold: Fold = str.casefold
) -> tuple[list[tuple[str, ...]], npt.NDArray[np.intp]]:
    """The different combinations of labels in a block, and which of them each row has."""
    combinations: list[tuple[str, ...]] = [()]
    codes = np.zeros(rows, np.intp)
    for name in labels:
        texts, own = _tidy_codes(block[name], fold)
        if len(combinations) == 1:
            pairs, codes = np.arange(len(texts)), own
        else:
            pairs, codes = np.unique(codes * len(texts) + own, return_inverse=True)
        combinations = [
            (*combinations[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()
        ]
    return combinations, codes


def restarts_time(cells: Cells, codes: npt.NDArray[np.intp], times: Floats) -> bool:
    """Whether a series' time starts again where this column changes, and hardly anywhere else."""
    steps = np.diff(times)
    forward, back = steps > 0, steps < 0
    if back.sum() > forward.sum():
        back = forward
    back &= codes[1:] == codes[:-1]
    if not back.any():
        return False
    own = _tidy_codes(cells)[1]
    changes = (own[1:] != own[:-1]) & (codes[1:] == codes[:-1])
    return bool((back & changes).sum() > 0.9 * max(back.sum(), changes.sum()))


def _tidy_codes(cells: Cells, fold: Fold = str.casefold) -> tuple[list[str], npt.NDArray[np.intp]]:
    """The labels, each in its commonest spelling, and which of them each cell holds."""
    written, codes = distinct(cells)
    texts, counts = list(map(tidy, written)), np.bincount(codes, minlength=len(written))
    spellings: dict[str, str] = {}
    for place in np.argsort(-counts, kind="stable").tolist():
        spellings.setdefault(fold(texts[place]), texts[place])
    numbers = {folded: number for number, folded in enumerate(spellings)}
    merged = [numbers[fold(text)] for text in texts]
    return list(spellings.values()), np.array(merged, np.intp)[codes]


def _shared_times(codes: npt.NDArray[np.intp], times: Floats) -> int:
    order = np.lexsort((times, codes))
    return int(np.count_nonzero((np.diff(codes[order]) == 0) & (np.diff(times[order]) == 0)))
