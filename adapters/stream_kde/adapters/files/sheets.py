"""Tables as blocks of named Arrow columns, and delimited text as such a table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa
from pyarrow import csv as arrow_csv

from stream_kde.adapters.files import source as source_module
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.cells import Cells
from stream_kde.adapters.files.layout import SPACES, Layout, csv_lines, split_rows
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.odd_rows import RowCheck
from stream_kde.adapters.files.source import Source, first_lines, without_lines

Block = dict[str, Cells]


class Sheet(Protocol):
    """A table. It comes in `pieces` of many rows, each of which `parse` splits into columns."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    decimal: str | None  # The decimal mark that the format suggests.

    def pieces(self, wanted: Sequence[str]) -> Iterator[Any]: ...
    def parse(self, piece: Any, wanted: Sequence[str], summary: ReadSummary) -> Block: ...


class RowSheet(Sheet, Protocol):
    """A sheet whose rows can be written out again, as text below `header`."""

    def pieces(self, wanted: Sequence[str], scale: int = 1) -> Iterator[Any]: ...
    def header(self) -> bytes: ...
    def as_written(self, piece: Any, summary: ReadSummary) -> tuple[Block, list[bytes]]: ...


class TextSheet:
    """Delimited text. Arrow reads each piece, after any irregular rows in it have been mended."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self._layout, self._check = source, layout, RowCheck(layout)
        self.files = [source, *source.followers]
        self.names, self.units = layout.names, layout.units
        self.decimal: str | None = "," if layout.delimiter == ";" else None
        self._types, self._point = dict[str, Any](), "."

    def expect(
        self, numbers: Mapping[str, Numbers], types: Mapping[str, Any], texts: Collection[str]
    ) -> None:
        """Have Arrow convert `numbers`, and timestamps of `types`, as it parses, which is faster.

        Columns in `texts` stay text. Once a cell fails to convert, all are read as text again.
        """
        self._point = "," if any(each.decimal == "," for each in numbers.values()) else "."
        plain = (
            n for n, of in numbers.items() if not of.unit and (of.decimal or ".") == self._point
        )
        wanted = {name: kind for name, kind in types.items() if kind and kind.unit == "us"}
        wanted |= dict.fromkeys(plain, pa.float64())
        self._types = {name: kind for name, kind in wanted.items() if name not in texts}

    def pieces(self, wanted: Sequence[str], scale: int = 1) -> Iterator[bytes]:
        """The data lines, in pieces of about `scale` blocks. Small files are joined, for speed."""
        waiting, size = list[bytes](), 0
        for source in self.files:
            source.encoding = self.source.encoding
            for number, block in enumerate(source.blocks()):
                text = block if number else self._below_header(block)
                waiting += [text] if text.endswith((b"\n", b"\r")) or not text else [text, b"\n"]
                if (size := size + len(text)) >= (scale - 0.5) * source_module.BLOCK_BYTES:
                    yield b"".join(waiting)
                    waiting, size = [], 0
        if size:
            yield b"".join(waiting)

    def parse(self, piece: bytes, wanted: Sequence[str], summary: ReadSummary) -> Block:
        delimiter, quoted = self._layout.delimiter, b'"' in piece
        if delimiter == SPACES and not quoted:
            piece = _single_spaced(piece)
        # Arrow misreads a quote that follows a space, so such text goes to `_mended`.
        if not (quoted and (delimiter == SPACES or f'{delimiter} "'.encode() in piece)):
            with suppress(pa.ArrowInvalid):
                block = self._typed(piece, wanted)
                # A quote that is never closed swallows lines, and raises nothing.
                if not quoted or len(block[wanted[0]]) == (
                    piece.count(b"\n") or piece.count(b"\r")
                ):
                    return block
        return self._typed(self._mended(piece, summary), wanted)

    def header(self) -> bytes:
        head = self.source.head
        return head[: len(head) - len(without_lines(head, self._layout.first_line))]

    def as_written(self, piece: bytes, summary: ReadSummary) -> tuple[Block, list[bytes]]:
        lines = piece.splitlines(keepends=True)
        rows = list(self._check.whole_rows(piece.splitlines(), summary))
        text = csv_lines((cells for _, cells in rows), self._layout.delimiter)
        return self._read(text, self.names, {}), [b"".join(lines[span]) for span, _ in rows]

    def _below_header(self, head: bytes) -> bytes:
        """A file's first block, from its first row of data on.

        Refuses a file whose data may start on another line than in the first file.
        """
        if self.source.followers and self._outline(head) != self._first_outline:
            raise FileError("the files are not of one layout")
        return without_lines(head, self._layout.first_line)

    def _outline(self, head: bytes) -> list[tuple[int, int, bool]]:
        """For each row above the data: its line, its width, and whether it is the header."""
        layout = self._layout
        above = split_rows(first_lines(head, layout.first_line), layout.delimiter)
        return [(span.start, len(row), tuple(row) == layout.header) for span, row in above]

    @cached_property
    def _first_outline(self) -> list[tuple[int, int, bool]]:
        return self._outline(self.source.head)

    def _mended(self, piece: bytes, summary: ReadSummary) -> bytes:
        """Rewrite irregular rows with one cell per column, for Arrow, and drop damaged ones."""
        delimiter, lines = (
            self._layout.delimiter,
            piece.decode(errors="replace").encode().splitlines(),
        )
        mark, marks, quoted = delimiter.encode(), len(self.names) - 1, b'"' in piece
        plain = [b"" if quoted or line.count(mark) != marks else line for line in lines]
        odd = [b"" if same else line for line, same in zip(lines, plain, strict=True)]
        for span, cells in self._check.whole_rows(odd, summary):
            plain[span.start] = csv_lines([cells], delimiter)
        return b"\n".join(plain)

    def _typed(self, text: bytes, wanted: Sequence[str]) -> Block:
        with suppress(pa.ArrowInvalid):
            return self._read(text, wanted, self._types)
        block = self._read(text, wanted, {})
        self._types = {}  # The rows parse as text, so a cell failed to convert: stop converting.
        return block

    def _read(self, text: bytes, wanted: Sequence[str], types: dict[str, Any]) -> Block:
        # Arrow's threads split the text at a line end, which is unsafe if it may be inside quotes.
        is_shared = len(text) > source_module.BLOCK_BYTES // 2 and b'"' not in text
        size = len(text) // (2 if is_shared else 1) + 1
        table = arrow_csv.read_csv(
            pa.BufferReader(text or b"\n"),
            arrow_csv.ReadOptions(use_threads=is_shared, block_size=size, column_names=self.names),
            arrow_csv.ParseOptions(delimiter=self._layout.delimiter),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()) | types,
                include_columns=wanted,
                null_values=[""],
                decimal_point=self._point,
            ),
        )
        return {name: whole(table[name]) for name in wanted}


def whole(column: Any) -> Cells:
    """A chunked Arrow column as one array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ").replace(b"\r", b"\n")
    while b"  " in text:
        text = text.replace(b"    ", b" ").replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
