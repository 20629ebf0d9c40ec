"""Tables as blocks of named Arrow columns, and delimited text as such a table."""

import csv
import io
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import groupby, islice
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa
from pyarrow import csv as arrow_csv

from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.cells import Cells
from stream_kde.adapters.files.layout import SPACES, Layout, split_rows
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.odd_rows import ROWS_OF_A_HABIT, is_whole, splits_a_number
from stream_kde.adapters.files.source import Source, first_lines, without_lines

Block = dict[str, Cells]
Blocks = Callable[[], Iterator[bytes]]  # Text from its start, cut at line ends.
_COLUMNS_A_BLOCK = 1_000


class Sheet(Protocol):
    """A table, read in two steps so that the costly `parse` can run on several threads."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    decimal: str | None  # The decimal mark that the format suggests.

    def pieces(self, wanted: Sequence[str]) -> Iterator[Any]: ...
    def parse(self, piece: Any, wanted: Sequence[str], summary: ReadSummary) -> Block: ...


class RowSheet(Sheet, Protocol):
    """A sheet whose rows can be written out again, as text below `header`."""

    def header(self) -> bytes: ...
    def as_written(self, piece: Any, summary: ReadSummary) -> tuple[Block, list[bytes]]: ...


class Part(NamedTuple):
    """One of a file's tables, with the settings that its format implies."""

    sheet: RowSheet
    name: str
    time: str
    identity: tuple[str, ...] | None
    exclude: tuple[str, ...] = ()


class TextSheet:
    """Arrow reads each regular block; an irregular one is first put right row by row."""

    def __init__(self, blocks: Blocks, layout: Layout, source: Source | None = None) -> None:
        self._blocks, self._layout = blocks, layout
        self.names, self.units = layout.names, layout.units
        self.decimal: str | None = "," if layout.delimiter == ";" else None
        # What the file itself says of its date, for times that lack a year or a day.
        self.saved, self.day = (source.saved, source.day) if source else (time.time(), None)
        self._source = source
        self._types: dict[str, Any] = {}
        self._point = "."

    def over(self, source: Source) -> Self | None:
        """The same sheet in another file, if that has the same header on the same line."""
        layout = self._layout
        source.encoding = self._source.encoding if self._source else None
        head = first_lines(next(source.blocks(), b""), layout.first_line)
        if not any(tuple(row) == layout.header for _, row in split_rows(head, layout.delimiter)):
            return None
        sheet = copy(self)
        sheet._blocks, sheet.day = source.blocks, source.day
        return sheet

    def siblings(self) -> Iterator[Self]:
        """The same sheet in each of the logger's other files that has it."""
        for source in self._source.siblings() if self._source else ():
            if sheet := self.over(source):
                yield sheet

    def expect(
        self, numbers: Mapping[str, Numbers], types: Mapping[str, Any], texts: Collection[str]
    ) -> None:
        """Have Arrow convert columns as it reads, which is faster, until a cell does not fit."""
        self._point = "," if any(each.decimal == "," for each in numbers.values()) else "."
        plain = (
            n for n, of in numbers.items() if not of.unit and (of.decimal or ".") == self._point
        )
        wanted = {**types, **dict.fromkeys(plain, pa.float64())}
        self._types = {name: kind for name, kind in wanted.items() if name not in texts}

    def pieces(self, wanted: Sequence[str]) -> Iterator[bytes]:
        blocks, skip = self._blocks(), self._layout.first_line
        # Each column of each piece has a fixed cost, so a wide table has larger pieces.
        while some := list(islice(blocks, 1 + len(self.names) // _COLUMNS_A_BLOCK)):
            piece, skip = without_lines(b"".join(some), skip), 0
            if piece:
                yield piece

    def parse(self, piece: bytes, wanted: Sequence[str], summary: ReadSummary) -> Block:
        delimiter, block, quoted = self._layout.delimiter, None, b'"' in piece
        if delimiter == SPACES and not quoted:
            piece = _single_spaced(piece)
        if not (quoted and (delimiter == SPACES or f'{delimiter} "'.encode() in piece)):
            with suppress(pa.ArrowInvalid):
                block = self._read(piece, delimiter, wanted, self._types) if self._types else None
            if block is None:
                self._types = {}
                with suppress(pa.ArrowInvalid):
                    block = self._read(piece, delimiter, wanted, {})
        # A quote that is never closed swallows lines, and raises nothing.
        if block is None or (quoted and len(block[wanted[0]]) != _count_lines(piece)):
            rows = self._whole_rows(piece.splitlines(), summary)
            return self._read(csv_lines(cells for _, cells in rows), ",", wanted, {})
        return block

    def header(self) -> bytes:
        layout, head = self._layout, next(self._blocks(), b"")
        if layout.header and not layout.first_line:  # It was taken off as the file was read.
            return csv_lines([layout.header], layout.delimiter)
        return head[: len(head) - len(without_lines(head, layout.first_line))]

    def as_written(self, piece: bytes, summary: ReadSummary) -> tuple[Block, list[bytes]]:
        lines = (piece if piece.endswith((b"\n", b"\r")) else piece + b"\n").splitlines(True)
        rows = list(self._whole_rows(piece.splitlines(), summary))
        block = self._read(csv_lines(cells for _, cells in rows), ",", self.names, {})
        return block, [b"".join(lines[span]) for span, _ in rows]

    def _read(
        self, text: bytes, delimiter: str, wanted: Sequence[str], types: dict[str, Any]
    ) -> Block:
        table = arrow_csv.read_csv(
            pa.BufferReader(text or b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self.names
            ),
            arrow_csv.ParseOptions(delimiter=delimiter),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()) | types,
                include_columns=wanted,
                null_values=[""],
                decimal_point=self._point,
            ),
        )
        return {name: whole(table[name]) for name in wanted}

    def _whole_rows(
        self, lines: list[bytes], summary: ReadSummary
    ) -> Iterator[tuple[slice, list[str]]]:
        """The lines of each row that is not damaged, and a cell for each column."""
        layout, width = self._layout, len(self.names)
        rows = [(at, _trimmed(row, width)) for at, row in split_rows(lines, layout.delimiter)]
        rows = [(at, r) for at, r in rows if len(r) == width or not r[0].startswith(("#", "```"))]
        widths = Counter(len(row) for _, row in rows)
        for size, group in groupby(rows, lambda each: len(each[1])):
            run = list(group)
            if size != width and not self._is_whole(run[0][1], widths[size]):
                summary.rows += len(run)
                example = layout.delimiter.join(run[0][1])
                summary.skip_rows(f"rows without {width} cells", len(run), example)
                continue
            if size > width:
                summary.skip("cells past the last column", len(run) * (size - width), run[0][1][-1])
            yield from ((at, row[:width] + [""] * (width - size)) for at, row in run)

    def _is_whole(self, row: list[str], alike: int) -> bool:
        delimiter, too_wide = self._layout.delimiter, len(row) > len(self.names)
        # Between spaces an empty cell leaves no trace, so it could have been anywhere.
        if splits_a_number(row, delimiter) if too_wide else delimiter == SPACES:
            return False
        return is_whole(row, self._layout.usual, habit=alike >= ROWS_OF_A_HABIT)


def csv_lines(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def whole(column: Any) -> Cells:
    """A chunked Arrow column as one array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _trimmed(row: list[str], width: int) -> list[str]:
    """Without empty cells past the last column."""
    return row[:width] if len(row) > width and not "".join(row[width:]).strip() else row


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ").replace(b"\r", b"\n")
    while b"  " in text:
        text = text.replace(b"    ", b" ").replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _count_lines(text: bytes) -> int:
    return (text.count(b"\n") or text.count(b"\r")) + (not text.endswith((b"\n", b"\r")))
