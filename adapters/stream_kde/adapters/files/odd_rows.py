"""Rows that have more or fewer cells than their table has columns.

Such a row is either whole, as when a logger leaves out empty cells or an update adds a column, or
damaged. A whole one is read from the left. It is taken for damaged if
- a cell looks like its neighbour's and not its own, so one was lost or added before it; or
- few rows have its width, and it may have been cut short or run into the next.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.files.cells import Kind, kind_of, usual_kind

ROWS_OF_A_HABIT = 3  # So many rows of one width are the logger's doing, and not damage.


class Usual(NamedTuple):
    """What a column's cells are like: their kind and, with a margin, their range."""

    kind: Kind
    low: float
    high: float

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Usual":
        numbers = [x for cell in set(cells) if not math.isnan(x := to_number(cell, comma=True))]
        low, high = min(numbers, default=-math.inf), max(numbers, default=math.inf)
        return cls(usual_kind(cells[:20]), low - (high - low), high + (high - low))

    def admits(self, cell: str) -> bool:
        if self.kind is Kind.NUMBER:
            return self.low <= to_number(cell, comma=True) <= self.high
        return kind_of(cell) is self.kind


def is_whole(row: Sequence[str], columns: Sequence[Usual], *, habit: bool) -> bool:
    """Whether to read a row from the left. With `habit`, many rows have its width."""
    extra = len(row) - len(columns)
    for place, (cell, own) in enumerate(zip(row, columns, strict=False)):
        neighbours = 0 <= place - extra < len(columns) and columns[place - extra].admits(cell)
        if neighbours and cell.strip() and not own.admits(cell):
            return False
    if extra > 0:
        return habit or not has_digits(row[len(columns) :])
    return habit or (len(row) > 1 and columns[len(row) - 1].admits(row[-1]))


def has_digits(cells: Sequence[str]) -> bool:
    return any(map(str.isdigit, "".join(cells)))


def splits_a_number(row: Sequence[str], delimiter: str) -> bool:
    """Whether a row that is too wide may owe that to a decimal comma, as `12:00,21,5` does."""
    return delimiter == "," and re.search(r"(^|,)-?\d+,\d+(,|$)", ",".join(row)) is not None
