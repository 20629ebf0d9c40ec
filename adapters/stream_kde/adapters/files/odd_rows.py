"""Rows that have more or fewer cells than their table has columns.

Such a row is either whole, as when a logger leaves out empty cells or an update adds a column, or
damaged. A whole one is read from the left. It is taken for damaged if
- its cells look shifted: one does not fit its own column, but fits the column that it would belong
  to if an earlier cell had been lost or added, as 55 does in `12:00,55` under `time,temp,rh`; or
- few rows have its width, and it may have been cut short or have run into the next row.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby

from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.cells import Kind, kind_of, usual_kind
from stream_kde.adapters.files.layout import SPACES, Layout, has_digits, split_rows, splits_a_number

_ROWS_OF_A_HABIT = 3  # So many rows of one width are the logger's doing, and not damage.


class _Usual:
    """What a column's cells are like: their kind and, with a margin, their range."""

    def __init__(self, cells: Sequence[str]) -> None:
        numbers = [x for cell in set(cells) if not math.isnan(x := to_number(cell, comma=True))]
        low, high = min(numbers, default=-math.inf), max(numbers, default=math.inf)
        self._kind = usual_kind(cells[:20])
        self._low, self._high = low - (high - low), high + (high - low)

    def admits(self, cell: str) -> bool:
        if self._kind is Kind.NUMBER:
            return self._low <= to_number(cell, comma=True) <= self._high
        return kind_of(cell) is self._kind


class RowCheck:
    """Tells whole rows from damaged ones, by comparing them with the table's first rows."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._width = layout, len(layout.names)

    def whole_rows(
        self, lines: list[bytes], summary: ReadSummary
    ) -> Iterator[tuple[slice, list[str]]]:
        """For each undamaged row, its slice of `lines` and its cells, padded or cut to fit."""
        delimiter, width = self._layout.delimiter, self._width
        rows = [
            (span, row)
            for span, row in split_rows(lines, delimiter)
            if len(row) == width or not row[0].startswith(("#", "```"))
        ]
        widths = Counter(len(row) for _, row in rows)
        # Rows of one width on adjacent lines share the verdict on the first, which saves time.
        runs = groupby(enumerate(rows), lambda each: (len(each[1][1]), each[1][0].start - each[0]))
        for (size, _), group in runs:
            run = [row for _, row in group]
            if size != width and not self._is_whole(run[0][1], widths[size] >= _ROWS_OF_A_HABIT):
                summary.rows += len(run)
                summary.skip_rows(
                    f"rows without {width} cells", len(run), delimiter.join(run[0][1])
                )
                continue
            if extra := [cell for _, row in run for cell in row[width:] if cell.strip()]:
                summary.skip("cells past the last column", len(extra), extra[0])
            yield from ((span, row[:width] + [""] * (width - size)) for span, row in run)

    @cached_property
    def _columns(self) -> list[_Usual]:
        rows = self._layout.examples
        return [_Usual([row[n] for row in rows if n < len(row)]) for n in range(self._width)]

    def _is_whole(self, row: list[str], is_habit: bool) -> bool:
        delimiter, columns, extra = self._layout.delimiter, self._columns, len(row) - self._width
        for place, (cell, own) in enumerate(zip(row, columns, strict=False)):
            shifted = 0 <= place - extra < len(columns) and columns[place - extra].admits(cell)
            if shifted and cell.strip() and not own.admits(cell):
                return False
        if extra > 0:
            is_a_remark = not has_digits(row[-extra:])
            return is_a_remark or (is_habit and not splits_a_number(row, delimiter))
        if delimiter == SPACES:
            return False  # Between runs of spaces, there is no telling which cell is missing.
        return is_habit or (len(row) > 1 and columns[len(row) - 1].admits(row[-1]))
