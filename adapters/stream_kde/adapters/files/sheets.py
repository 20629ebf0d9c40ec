"""Tables as blocks of named Arrow columns, and delimited text as such a table."""

import csv
import io
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import groupby
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa
from pyarrow import csv as arrow_csv

from stream_kde.adapters.files import source as source_module
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.cells import Cells
from stream_kde.adapters.files.layout import SPACES, Layout, split_rows
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.odd_rows import (
    ROWS_OF_A_HABIT,
    has_digits,
    is_whole,
    splits_a_number,
)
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
    """Delimited text. Arrow reads each block, after any irregular rows in it have been mended."""

    def __init__(self, blocks: Blocks, layout: Layout, source: Source | None = None) -> None:
        self._files, self._layout = [blocks], layout
        self.names, self.units = layout.names, layout.units
        self.decimal: str | None = "," if layout.delimiter == ";" else None
        # What the file itself says of its date, for times that lack a year or a day.
        self.saved, self.day = (source.saved, source.day) if source else (time.time(), None)
        self._source = source
        self._types: dict[str, Any] = {}
        self._point = "."

    def over(self, *sources: Source) -> Self | None:
        """The same sheet in other files, one after another, if each has its header."""
        layout = self._layout
        for source in sources:
            source.encoding = self._source.encoding if self._source else None
            rows = split_rows(first_lines(source.head, layout.first_line), layout.delimiter)
            if not any(tuple(row) == layout.header for _, row in rows):
                return None
        sheet = copy(self)
        sheet._files, sheet.day = [source.blocks for source in sources], sources[0].day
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
        # Each column of each piece has a fixed cost, so small files are joined, and a wide table
        # has larger pieces.
        enough = source_module.BLOCK_BYTES * (0.5 + len(self.names) // _COLUMNS_A_BLOCK)
        waiting, size = list[bytes](), 0
        for blocks in self._files:
            for number, block in enumerate(blocks()):
                text = block if number else without_lines(block, self._layout.first_line)
                waiting += [text] if text.endswith((b"\n", b"\r")) or not text else [text, b"\n"]
                if (size := size + len(text)) >= enough:
                    yield b"".join(waiting)
                    waiting, size = [], 0
        if size:
            yield b"".join(waiting)

    def parse(self, piece: bytes, wanted: Sequence[str], summary: ReadSummary) -> Block:
        delimiter, quoted = self._layout.delimiter, b'"' in piece
        if delimiter == SPACES and not quoted:
            piece = _single_spaced(piece)
        if not (quoted and (delimiter == SPACES or f'{delimiter} "'.encode() in piece)):
            with suppress(pa.ArrowInvalid):
                block = self._typed(piece, wanted)
                # A quote that is never closed swallows lines, and raises nothing.
                if not quoted or len(block[wanted[0]]) == _count_lines(piece):
                    return block
        return self._typed(self._mended(piece, summary), wanted)

    def header(self) -> bytes:
        layout, head = self._layout, next(self._files[0](), b"")
        if layout.header and not layout.first_line:  # It was taken off as the file was read.
            return csv_lines([layout.header], layout.delimiter)
        return head[: len(head) - len(without_lines(head, layout.first_line))]

    def as_written(self, piece: bytes, summary: ReadSummary) -> tuple[Block, list[bytes]]:
        lines = piece.splitlines(keepends=True)
        rows = list(self._whole_rows(piece.splitlines(), summary))
        block = self._read(
            csv_lines((cells for _, cells in rows), self._layout.delimiter), self.names, {}
        )
        return block, [b"".join(lines[span]) for span, _ in rows]

    def _mended(self, piece: bytes, summary: ReadSummary) -> bytes:
        """With each row as Arrow expects it, or left out. Only lines that may need it are split."""
        delimiter, lines = (
            self._layout.delimiter,
            piece.decode(errors="replace").encode().splitlines(),
        )
        mark, marks, quoted = delimiter.encode(), len(self.names) - 1, b'"' in piece
        plain = [b"" if quoted or line.count(mark) != marks else line for line in lines]
        odd = [b"" if same else line for line, same in zip(lines, plain, strict=True)]
        write = csv.writer(_Echo(), delimiter=delimiter).writerow
        for span, cells in self._whole_rows(odd, summary):
            plain[span.start] = write(cells).encode()
        return b"\n".join(plain)

    def _typed(self, text: bytes, wanted: Sequence[str]) -> Block:
        with suppress(pa.ArrowInvalid):
            return self._read(text, wanted, self._types)
        block = self._read(text, wanted, {})
        self._types = {}  # It was a cell that did not fit, and not a row.
        return block

    def _read(self, text: bytes, wanted: Sequence[str], types: dict[str, Any]) -> Block:
        table = arrow_csv.read_csv(
            pa.BufferReader(text or b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self.names
            ),
            arrow_csv.ParseOptions(delimiter=self._layout.delimiter),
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
        rows = [
            (span, row)
            for span, row in split_rows(lines, layout.delimiter)
            if len(row) == width or not row[0].startswith(("#", "```"))
        ]
        widths = Counter(len(row) for _, row in rows)
        # A run is rows of one width on adjacent lines, which share the verdict on the first.
        runs = groupby(enumerate(rows), lambda each: (len(each[1][1]), each[1][0].start - each[0]))
        for (size, _), group in runs:
            run = [row for _, row in group]
            if size != width and not self._is_whole(run[0][1], widths[size]):
                summary.rows += len(run)
                example = layout.delimiter.join(run[0][1])
                summary.skip_rows(f"rows without {width} cells", len(run), example)
                continue
            if extra := [cell for _, row in run for cell in row[width:] if cell.strip()]:
                summary.skip("cells past the last column", len(extra), extra[0])
            yield from ((at, row[:width] + [""] * (width - size)) for at, row in run)

    def _is_whole(self, row: list[str], alike: int) -> bool:
        delimiter, width = self._layout.delimiter, len(self.names)
        if len(row) < width and delimiter == SPACES:
            return False  # An empty cell leaves no trace there, so it could have been anywhere.
        if has_digits(row[width:]) and splits_a_number(row, delimiter):
            return False
        return is_whole(row, self._layout.usual, habit=alike >= ROWS_OF_A_HABIT)


class _Echo:
    """A file for `csv.writer`, whose `writerow` then returns the line."""

    def write(self, line: str) -> str:
        return line


def csv_lines(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def whole(column: Any) -> Cells:
    """A chunked Arrow column as one array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ").replace(b"\r", b"\n")
    while b"  " in text:
        text = text.replace(b"    ", b" ").replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")
