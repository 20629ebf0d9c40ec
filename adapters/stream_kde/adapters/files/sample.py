"""The first block of a table, from which its clock and its columns' roles are detected."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind, usual_kind
from stream_kde.adapters.files.numbers import Numbers, bare, find_decimal, find_unit
from stream_kde.adapters.files.sheets import Block, Sheet
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.arrays import Floats

_ROWS_LOOKED_AT, _CELLS_LOOKED_AT = 10_000, 300


class Sample:
    """What the first rows show of each column.

    By column name, `cells` has the first few hundred texts, `levels` the number of distinct texts
    in the first 10,000 rows, and `varied` the first and last few of those distinct texts.
    """

    def __init__(self, sheet: Sheet, block: Block, decimal: str | None) -> None:
        self.names, self.block = sheet.names, block
        self.units = dict(zip(sheet.names, sheet.units, strict=True))
        self._decimal, self._usual_decimal = decimal, sheet.decimal
        self.cells: dict[str, list[str]] = {}
        self.varied: dict[str, list[str]] = {}
        self.levels: dict[str, int] = {}
        size = max(20, min(_CELLS_LOOKED_AT, 10_000 // len(self.names)))
        for name, cells in block.items():
            self.cells[name] = _texts(cells[:size])
            different = cells[:_ROWS_LOOKED_AT].unique()
            self.levels[name] = len(different)
            self.varied[name] = _texts(different[: size // 2]) + _texts(
                different[max(size // 2, len(different) - size // 2) :]
            )
        self.kinds = {name: self._kind(name) for name in self.names}
        self._numbers: dict[str, Numbers] = {}

    def column(self, asked: str) -> str:
        """The column that the user means, by name in any case or by number from 1."""
        folded = tidy(asked).casefold()
        alike = [name for name in self.names if tidy(name).casefold() == folded]
        if asked in self.names or len(alike) == 1:
            return asked if asked in self.names else alike[0]
        if asked.isdecimal() and 1 <= int(asked) <= len(self.names):
            return self.names[int(asked) - 1]
        raise FileError(f"there is no column {asked!r}; the file has {listed(self.names)}")

    def numbers(self, name: str) -> Numbers:
        """How a column's numbers are written."""
        if name not in self._numbers:
            decimal = self._decimal or self._marks.get(name)
            self._numbers[name] = Numbers(
                decimal, self._usual_decimal, find_unit(self.varied[name])
            )
        return self._numbers[name]

    def stored(self, name: str) -> bool:
        """Whether a column holds times that need no parsing."""
        return bool(pa.types.is_temporal(self.block[name].type))

    def constant(self, name: str) -> bool:
        return len(self.varied[name]) == 1

    def median(self, name: str) -> float:
        values = self.values(name)
        return float(np.median(values)) if len(values) else 0.0

    def one_way(self, name: str, odds: int = 20) -> bool:
        """Whether a column rises over `odds` times as often as it falls, or the reverse."""
        values = self.values(name)
        return run_one_way(values[:-1], values[1:], odds)

    def values(self, name: str) -> Floats:
        """The numbers in a column's first rows."""
        values = self.numbers(name).read(self.block[name][:_ROWS_LOOKED_AT])
        return values[np.isfinite(values)]

    @cached_property
    def _marks(self) -> dict[str, str | None]:
        numeric = {n: self.varied[n] for n, kind in self.kinds.items() if kind is Kind.NUMBER}
        return find_decimal(numeric, self._usual_decimal)

    def _kind(self, name: str) -> Kind:
        if self.stored(name):
            return Kind.MOMENT
        # Each different text counts once, so a column that is mostly `n/a` is still numbers.
        # On a tie, the kind that comes first wins.
        unit, cells = find_unit(self.varied[name]), self.varied[name]
        numbers_first = sorted(cells, key=lambda cell: not any(map(str.isdigit, cell[:3])))
        return usual_kind(bare(cell, unit) for cell in numbers_first)


def take_sample(sheet: Sheet, settings: FileSettings, topic: TopicSettings) -> Sample:
    """A sample made of the sheet's first piece that has any rows."""
    for piece in sheet.pieces(sheet.names):
        block = sheet.parse(piece, sheet.names, ReadSummary())
        if block and len(block[sheet.names[0]]):
            return Sample(sheet, block, settings.decimal or ("," if topic.decimal_comma else None))
    raise FileError("the file has no rows of numbers")


def run_one_way(before: Floats, after: Floats, odds: int = 20) -> bool:
    """Whether the steps from `before` to `after` go one way `odds` times as often as the other."""
    fewer, more = sorted((np.count_nonzero(after > before), np.count_nonzero(after < before)))
    return bool(more > odds * fewer)


def _texts(cells: pa.Array) -> list[str]:
    if pa.types.is_temporal(cells.type):
        cells = cells.view(pa.int64())
    return [tidy(text or "") for text in cells.cast(pa.string()).to_pylist()]
