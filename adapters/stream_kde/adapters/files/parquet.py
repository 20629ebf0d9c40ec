"""Tables whose columns have types: Parquet files, and Arrow tables in memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from stream_kde.adapters.files.account import FileError, ReadSummary, listed, progress
from stream_kde.adapters.files.cells import Cells
from stream_kde.adapters.files.layout import check_width, csv_lines, unique_names
from stream_kde.adapters.files.sheets import Block, whole
from stream_kde.adapters.files.source import Source

_MOST_ROWS, _CELLS_A_PIECE = 1 << 16, 1 << 21
_LONGEST_TEXT = 250  # Longer text is neither a label nor a number.
_KEPT = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration)


class ArrowSheet:
    """A table in memory. Numbers and timestamps keep their types."""

    decimal: str | None = "."

    def __init__(self, table: Any, paths: Sequence[str]) -> None:
        self._table = table
        self.names, self.units = unique_names(paths), ("",) * len(paths)
        self._paths = dict(zip(self.names, paths, strict=True))

    def pieces(self, wanted: Sequence[str], scale: int = 1) -> Iterator[Any]:
        yield from self._table.to_batches(scale * _MOST_ROWS)

    def parse(self, piece: Any, wanted: Sequence[str], summary: ReadSummary) -> Block:
        table = _flat(pa.Table.from_batches([piece]))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return {name: _plain(whole(columns[self._paths[name]])) for name in wanted}

    def header(self) -> bytes:
        return csv_lines([self.names])

    def as_written(self, piece: Any, summary: ReadSummary) -> tuple[Block, list[bytes]]:
        block = self.parse(piece, self.names, summary)
        columns = (cells.cast(pa.string()).to_pylist() for cells in block.values())
        return block, [csv_lines([row]) for row in zip(*columns, strict=True)]


class ParquetSheet(ArrowSheet):
    """Only the wanted columns are read. Structs open into dotted names."""

    def __init__(self, source: Source, summary: ReadSummary) -> None:
        with _explained():
            metadata = parquet.read_metadata(source.path)
            check_width(metadata.num_columns)
            sizes: Counter[str] = Counter()  # For each column of text, its bytes per row.
            for group in map(metadata.row_group, range(min(metadata.num_row_groups, 10))):
                for chunk in map(group.column, range(group.num_columns)):
                    if chunk.physical_type.endswith("BYTE_ARRAY"):
                        size = chunk.total_uncompressed_size // max(group.num_rows, 1000)
                        sizes[chunk.path_in_schema] = max(sizes[chunk.path_in_schema], size)
            flat = _flat(pa.Table.from_batches([], metadata.schema.to_arrow_schema())).schema
            paths = [f.name for f in flat if not pa.types.is_nested(f.type)]
            paths = [path for path in dict.fromkeys(paths) if sizes[path] <= _LONGEST_TEXT]
            # Dictionary encoding keeps a text that repeats in every row in memory only once.
            self._file = parquet.ParquetFile(
                source.path,
                metadata=metadata,
                read_dictionary=[path for path in paths if path in sizes],
                pre_buffer=False,
                buffer_size=1 << 16,
            )
        kept = set(paths)
        if left_out := [name for name in flat.names if name not in kept]:
            summary.note(f"Lists and long texts are not read: {listed(left_out)}.")
        super().__init__(None, paths)

    def pieces(self, wanted: Sequence[str], scale: int = 1) -> Iterator[Any]:
        rows, done = min(scale * _MOST_ROWS, _CELLS_A_PIECE // max(len(wanted), 1)), 0
        with _explained():
            for batch in self._file.iter_batches(rows, columns=[self._paths[n] for n in wanted]):
                done += len(batch)
                progress(done / self._file.metadata.num_rows)
                yield batch


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FileError(f"the Parquet file cannot be read, and may be damaged: {error}") from None


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _plain(cells: Cells) -> Cells:
    """Numbers, timestamps, durations or text: the kinds that the rest of the reader knows."""
    if any(test(cells.type) for test in _KEPT):
        return cells
    try:
        if pa.types.is_dictionary(cells.type):
            texts = cells.dictionary.cast(pa.string())
            texts.validate(full=True)
            return pc.utf8_slice_codeunits(texts, 0, _LONGEST_TEXT).take(cells.indices)
        return cells.cast(pa.string())
    except pa.ArrowException:
        return pa.nulls(len(cells), pa.string())
