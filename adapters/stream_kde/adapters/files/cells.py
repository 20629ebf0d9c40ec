"""Classifying a cell as a number, a time or text, and converting Arrow's columns to NumPy's.

Arrow's own `to_numpy`, `array` and `scalar` import pandas wherever it is installed, which takes
longer than reading most files, so the readers go through these functions instead.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from stream_kde.adapters.decoding import times
from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.files.respelling import respelled
from stream_kde.arrays import Floats

Cells: TypeAlias = Any  # A pyarrow.Array, which has no type information.

# `1,234.5` and `1 234,5` are numbers. Five groups or more, as in `1,200,300,400,500`, are a list.
_THOUSANDS, _A_LIST = r"(?:[., ']\d{3})*", r"(?:\d+[, ]){4}"
NUMBER = re.compile(
    rf"[+-]?(?!{_A_LIST})(?:\d+{_THOUSANDS}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?", re.I | re.A
)
_SPACED_SIGN = re.compile(r"^([+-]) +(?=\d)")
_OTHER_MINUS = re.compile(r"\((\d[\d., ]*)\)|(\d[\d., ]*)-")
UNIT = re.compile(r"(?<=\d) ?((?:[^\W\d_]|[%°])[^\s\d]{0,8}[23]?(?: [AD]C)?)$")
ELAPSED_DAYS = re.compile(r"(\d+) days")  # in place of a date, as in `2 days 03:00:00`


class Kind(Enum):
    BLANK = "blank"
    NUMBER = "number"
    MOMENT = "date and time"
    DATE = "date"
    TIME_OF_DAY = "time of day"
    TEXT = "text"


def signed(cell: str) -> str:
    """A cell without padding, with the minus of `(1.5)`, `1.5-` or `- 1.5` in its usual place."""
    cell = _SPACED_SIGN.sub(r"\1", tidy(cell[:200]))
    match = _OTHER_MINUS.fullmatch(cell)
    return f"-{match[1] or match[2]}" if match else cell


def without_unit(name: str) -> str:
    """A column's name without the unit of `Depth (m)` or `time_ms`."""
    return re.sub(r"\s*[(\[（].*|[_ /](?:[mun]?s|sec)$", "", name[:200])


@lru_cache(maxsize=8192)
def kind_of(cell: str) -> Kind:
    cell = signed(cell)
    if not cell or NUMBER.fullmatch(cell):
        return Kind.NUMBER if cell else Kind.BLANK
    # Most texts can be ruled out as times by a quick look for two numbers.
    if not re.search(r"\d\D{1,12}\d|\d{8}", cell):
        return Kind.TEXT
    kind = _kind_of_time(cell)
    return _kind_of_time(respelled(cell)) if kind is Kind.TEXT else kind


def _kind_of_time(cell: str) -> Kind:
    parts = times.split(cell)
    if not (date := parts.get("date")) or ELAPSED_DAYS.fullmatch(date):
        return Kind.TIME_OF_DAY if parts.get("hour") else Kind.TEXT
    if all(math.isnan(times.midnight(date, order)) for order in times.ORDERS):
        return Kind.TEXT
    return Kind.MOMENT if parts["hour"] else Kind.DATE


def usual_kind(cells: Iterable[str]) -> Kind:
    """The commonest kind among the cells that are not blank."""
    kinds = Counter(map(kind_of, cells))
    del kinds[Kind.BLANK]
    return kinds.most_common(1)[0][0] if kinds else Kind.BLANK


def as_numpy(cells: Cells) -> npt.NDArray[Any]:
    """A read-only view of numbers or truth values that have no nulls."""
    if pa.types.is_boolean(cells.type):
        return np.from_dlpack(cells.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(cells)


def as_floats(cells: Cells, null: float) -> Floats:
    """Numbers, or text that is all numbers, with `null` for nulls. Raises `ArrowInvalid`."""
    numbers = cells.cast(pa.float64(), safe=False)
    if not numbers.null_count:
        return as_numpy(numbers)
    floats = np.full(len(numbers), null)
    floats[as_numpy(numbers.is_valid())] = as_numpy(numbers.drop_null())
    return floats


def as_cells(texts: Iterable[str]) -> Cells:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), *map(pa.py_buffer, (ends, b"".join(encoded))))


def distinct(cells: Cells) -> tuple[list[str], npt.NDArray[np.int32]]:
    """A column's distinct texts, and each cell's index among them. A null is an empty text."""
    coded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return [text or "" for text in coded.dictionary.to_pylist()], as_numpy(coded.indices)


def for_each_text(cells: Cells, convert: Callable[[str], float | None]) -> Floats:
    """`convert` of every cell, called once for each different text."""
    texts, codes = distinct(cells)
    return np.array([convert(text) for text in texts], dtype=np.float64)[codes]


def joined(columns: Iterable[Cells], separator: str) -> Cells:
    """Each row's cells as one text, with one character between them."""
    first, *rest = (cells.cast(pa.string()) for cells in columns)
    if not rest:
        return first
    # A column of separators, made by padding empty texts, since `pa.scalar` would import pandas.
    between = pc.utf8_rpad(pc.utf8_slice_codeunits(first, 0, 0), 1, separator)
    return pc.binary_join_element_wise(first, *rest, between)
