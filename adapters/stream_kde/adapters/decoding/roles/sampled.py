"""The classifier's input (`Column`, `Rows`) and its output (a `Verdict` for each field)."""

import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

from stream_kde.adapters.decoding.vocabulary import Hint
from stream_kde.arrays import Floats

Path = tuple[str, ...]
Codes = npt.NDArray[np.intp]


class Why:
    """The values of `Verdict.why` that other code tests for."""

    NAME, SETTING, NO_VALUE = "its name", "the settings", "no value so far"
    NO_FRACTION = "it is named as a secret, and has had no fraction"


class Role(StrEnum):
    READING = "reading"
    CLOCK = "clock"
    TIME = "time"  # some other time, such as that of the last restart
    IDENTITY = "identity"
    QUALITY = "quality"
    UNIT = "unit"
    COUNTER = "counter"  # of messages or rows
    IDENTIFIER = "identifier"
    TEXT = "text"
    PRIVATE = "private"
    IGNORED = "ignored"


OF_A_RECORD = (Role.CLOCK, Role.TIME, Role.IDENTITY)
"""An array's item with a field of such a role is a record of a batch, not a numbered channel."""


class Verdict(msgspec.Struct, omit_defaults=True, gc=False):
    """A field's role, and the evidence for it in words. It is saved across restarts."""

    role: Role
    why: str = ""
    of: tuple[Path, ...] = ()  # The fields or objects that a flag or a unit applies to.
    codes: str = ""  # How a flag's values are numbered: see `quality.is_bad`.
    bad: tuple[str, ...] = ()  # Values of a flag that the sample has shown to be bad.
    with_unit: bool = False  # A reading that is written with its unit, as in `19,8 °C`.
    constant: tuple[Any, ...] = ()  # Its only value so far, if any. A change prompts a review.
    first: str | None = None  # Its only value in the first sample. That device gets no label.
    settled: bool = False  # The role is final.


class Field(msgspec.Struct, gc=False):
    """Where a field stands. The examples are for `{"probes": [{"air": {"Temp": 21}}]}`."""

    path: Path  # all the keys that lead to it: `("probes", "air", "Temp")`
    within: Path  # those from the start of its row: `("air", "Temp")`
    key: str  # the last of them, without case or separators: `temp`
    hint: Hint
    beside: Mapping[str, str]  # the keys of its object, from plain to written: `{"temp": "Temp"}`

    @property
    def parent(self) -> Path:
        return self.path[:-1] if self.within else self.path


class Column:
    """One field's values in a sample, and its verdict, which may change only if `is_free`.

    `rows` are the rows that have the field, and `numbers` has NaN where it holds no number.
    `encode` is slow, and is called only if `levels` or `codes` are needed.
    """

    def __init__(
        self, field: Field, rows: Codes, numbers: Floats, encode: Callable[[], tuple[Any, Codes]]
    ) -> None:
        self.field, self.hint = field, field.hint
        self.verdict, self.is_free = Verdict(Role.READING), True
        self.rows, self.numbers, self._encode = rows, numbers, encode
        self.finite = numbers[np.isfinite(numbers)]
        self.whole = not np.count_nonzero(np.floor(self.finite) - self.finite)
        self.is_fine = len(set(self.finite[:200].tolist())) > 12  # more than a flag or state has

    @cached_property
    def _encoded(self) -> tuple[list[Any], Codes]:
        return self._encode()

    @property
    def levels(self) -> list[Any]:
        """The column's distinct values."""
        return self._encoded[0]

    @property
    def codes(self) -> Codes:
        """For each of the column's rows, the index of its value in `levels`."""
        return self._encoded[1]

    @cached_property
    def usual(self) -> list[Any]:
        """Up to 40 non-null values, commonest first. Stray ones (2% of rows) are left out."""
        counts = np.bincount(self.codes)
        order = np.argsort(-counts, kind="stable")[:40]
        if len(order) > 3:
            order = order[: np.searchsorted(counts[order].cumsum(), 0.98 * len(self.codes)) + 1]
        return [self.levels[code] for code in order if self.levels[code] not in (None, "")]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of its different values are numbers, unlike hexadecimal ids."""
        if len(self.finite) in (0, len(self.numbers)):
            return len(self.finite) > 0
        numeric = len(np.unique(self.codes[np.isfinite(self.numbers)]))
        return self.hint is Hint.QUANTITY or 2 * numeric >= len(self.levels) - 1


class Rows:
    """Each row's time (NaN if unknown) and device, and the row whose array it is in (or -1)."""

    def __init__(self, times: Floats, devices: Codes, parents: Codes) -> None:
        self.times, self.devices, self.parents = times, devices, parents
        self._neighbours: dict[bytes, tuple[Codes, Codes]] = {}

    def spread(self, column: Column, values: npt.NDArray[Any]) -> Floats:
        """A column's values for all rows. An array's items inherit them, and other rows get NaN."""
        spread, above = np.full(len(self.times), math.nan), self.parents
        spread[column.rows] = values
        while (inherits := np.isnan(spread) & (above >= 0)).any():
            spread[inherits] = spread[above[inherits]]
            above = np.where(above >= 0, self.parents[above], -1)
        return spread

    def split(self, *columns: Column) -> "Rows":
        """These rows, with each device divided by the values of some columns."""
        devices = self.devices
        for column in columns:
            codes = np.fmax(self.spread(column, column.codes + 1), 0).astype(np.intp)
            devices = np.unique(devices * (len(column.levels) + 1) + codes, return_inverse=True)[1]
        return Rows(self.times, devices, self.parents) if columns else self

    def neighbours(self, rows: Codes) -> tuple[Codes, Codes]:
        """Pairs of a device's consecutive rows, as indices into `rows`: (earlier, later)."""
        if (key := rows.tobytes()) not in self._neighbours:
            order = np.lexsort((self.times[rows], self.devices[rows]))
            same = np.diff(self.devices[rows][order]) == 0
            self._neighbours[key] = order[:-1][same], order[1:][same]
        return self._neighbours[key]

    def steps(self, column: Column) -> Floats:
        """How a column's numbers change from each of a device's rows to its next."""
        before, after = self.neighbours(column.rows)
        steps: Floats = column.numbers[after] - column.numbers[before]
        return steps[np.isfinite(steps)]
