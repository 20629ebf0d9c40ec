"""What the classifier is given, a sample of each field, and what it answers."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

from stream_kde.adapters.decoding.vocabulary import Hint, plain
from stream_kde.arrays import Floats

Codes = npt.NDArray[np.intp]
FEW_LEVELS = 12
BY_NAME, NO_VALUE_YET = "its name", "no value so far"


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


class Verdict(msgspec.Struct, omit_defaults=True, gc=False):
    """A field's role, and the evidence for it in words. It is saved across restarts."""

    role: Role
    why: str = ""
    # Quality and units: the readings that it belongs to. None means all in the same object.
    of: tuple[str, ...] | None = None
    # Quality: the numbering of its codes (see `quality.is_bad`), and further values that are bad.
    codes: str = ""
    bad: tuple[str, ...] = ()
    # Identity: a device that had the source to itself, and keeps a name without this label.
    sole: str | None = None
    # The value of a field that did not change in its sample. Its role is open until it does.
    constant: str | int | float | bool | None = None
    settled: bool = False


class Column:
    """One field's values in a sample of rows.

    `name` is unique among the columns, and `path` is the keys that lead to it from its record.
    `beside` maps the plain keys of its object to their columns' names. `rows` are the rows that
    have it, and `numbers` has NaN for those that hold no number. `encode` gives its different
    values and which of them each row holds; it is slow, and called only if it is needed.
    """

    def __init__(
        self,
        name: str,
        path: tuple[str, ...],
        hint: Hint,
        beside: Mapping[str, str],
        rows: Codes,
        numbers: Floats,
        encode: Callable[[], tuple[list[Any], Codes]],
    ) -> None:
        self.name, self.path, self.hint, self.beside = name, path, hint, beside
        self.rows, self.numbers, self._encode = rows, numbers, encode
        self.key = plain(path[-1]) if path else ""
        self.finite = numbers[np.isfinite(numbers)]
        self.whole = not np.count_nonzero(self.finite % 1)

    @cached_property
    def _encoded(self) -> tuple[list[Any], Codes]:
        return self._encode()

    @property
    def levels(self) -> list[Any]:
        return self._encoded[0]

    @property
    def codes(self) -> Codes:
        return self._encoded[1]

    @cached_property
    def by_frequency(self) -> list[Any]:
        """Its values, the commonest first, without nulls and without the rarest 2% of rows."""
        counts = np.bincount(self.codes)
        order = np.argsort(-counts, kind="stable")
        usual = order[: np.searchsorted(counts[order].cumsum(), 0.98 * len(self.codes)) + 1]
        return [self.levels[code] for code in usual if self.levels[code] not in (None, "")]

    @cached_property
    def is_fine(self) -> bool:
        """Whether its first numbers take more values than a flag or a state would."""
        return len(set(self.finite[:200].tolist())) > FEW_LEVELS

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of its different values are numbers, unlike hexadecimal ids."""
        if len(self.finite) in (0, len(self.numbers)):
            return len(self.finite) > 0
        numeric = len(np.unique(self.codes[np.isfinite(self.numbers)]))
        return self.hint is Hint.QUANTITY or 2 * numeric >= len(self.levels) - 1


class Rows:
    """The time of each row of a sample (NaN if unknown), and the device that it belongs to."""

    def __init__(self, times: Floats, devices: Codes) -> None:
        self.times, self.devices = times, devices

    def split(self, column: Column) -> "Rows":
        """These rows, with each device divided by the values of a column."""
        codes = np.zeros(len(self.devices), np.intp)
        codes[column.rows] = column.codes + 1
        pairs = self.devices * (len(column.levels) + 1) + codes
        return Rows(self.times, np.unique(pairs, return_inverse=True)[1])

    def neighbours(self, rows: Codes) -> tuple[Codes, Codes]:
        """Pairs of places in `rows` that follow each other, in time, within one device."""
        order = np.lexsort((self.times[rows], self.devices[rows]))
        same = np.diff(self.devices[rows][order]) == 0
        return order[:-1][same], order[1:][same]

    def steps(self, column: Column) -> Floats:
        """How a column's numbers change from each of a device's rows to its next."""
        before, after = self.neighbours(column.rows)
        steps: Floats = column.numbers[after] - column.numbers[before]
        return steps[np.isfinite(steps)]

    def of(self, column: Column, values: npt.NDArray[Any]) -> Floats:
        """Values that go with a column's rows, spread over all rows with NaN between."""
        spread = np.full(len(self.times), np.nan)
        spread[column.rows] = values
        return spread
