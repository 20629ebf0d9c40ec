"""A column of cells as numbers, however the locale or the logger wrote them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_kde.adapters.decoding.scalars import DIGITS, GAP_WORDS, to_number
from stream_kde.adapters.decoding.units import conversion, converted
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cells import (
    NUMBER,
    UNIT,
    Cells,
    as_floats,
    as_numpy,
    for_each_text,
    signed,
)
from stream_kde.arrays import Flags, Floats

# Sentinels for an empty cell and for unreadable text. Readings are finite, and NaN marks a gap.
BLANK, NOT_A_NUMBER = math.inf, -math.inf

# For each decimal mark, a number with thousands separators, as `1,234.5` or `1.234,5`.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[ '{other}]\d{{3}}){{1,3}}(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_FEWEST_FOR_A_PACE, _ON_SCHEDULE = 10, 0.8
_ONLY_NUMBERS = re.compile(r"[\d.,+-]*")


@dataclass(frozen=True)
class Numbers:
    """How one column's numbers are written.

    `decimal` is the decimal mark, or None if the sample did not show it. Then `1.234` is read with
    a decimal point, and the ambiguous `1,234` only if the file's format suggests a `usual` mark,
    as semicolons between cells suggest a decimal comma.
    """

    decimal: str | None = None
    usual: str | None = None
    unit: str = ""
    missing: frozenset[str] = frozenset()
    booleans: bool | None = None

    def read(self, cells: Cells) -> Floats:
        """A number, NaN for a gap, `BLANK` or `NOT_A_NUMBER` for each cell."""
        if not pa.types.is_string(cells.type):
            return _cast(cells)
        if self.unit == "K":  # It may mean kelvins or thousands, so cells without it are ambiguous.
            return for_each_text(cells, self._suffixed)
        plain = cells
        if self.decimal == ",":
            # Points become letters, so that `1.234` fails the fast cast and `number` decides.
            plain = pc.replace_substring(pc.replace_substring(cells, ".", "p"), ",", ".")
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so it is tried on the first cells alone.
            plain[:50].cast(pa.float64())
            return _cast(plain)
        # Arrow converts the plain numbers, and Python each different text among the rest.
        plain = pc.ascii_trim_whitespace(plain)
        matched = pc.match_substring_regex(plain, f"^{DIGITS}$")
        easy = pc.and_kleene(matched, matched.is_valid())
        values, where = np.empty(len(cells)), as_numpy(easy)
        values[where] = _cast(plain.filter(easy))
        values[~where] = for_each_text(cells.filter(pc.invert(easy)), self.number)
        return values

    def _suffixed(self, cell: str) -> float:
        return NOT_A_NUMBER if NUMBER.fullmatch(signed(cell)) else self.number(cell)

    def number(self, cell: str) -> float:
        """`read` for one cell."""
        text = signed(cell)
        if not text:
            return BLANK
        if text in self.missing or text.lower() in GAP_WORDS:
            return math.nan
        factor, shift = 1.0, 0.0
        if unit := UNIT.search(text):
            text, (factor, shift) = text[: unit.start()], _conversion(unit[1], self.unit)
        mark = self.decimal or _shows_mark(text) or (self.usual if "," in text else ".")
        if mark is None:
            return NOT_A_NUMBER
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^\d+{mark}-]", "", text)
        value = converted(to_number(text, self.booleans, comma=True), factor, shift)
        return value if math.isfinite(value) else NOT_A_NUMBER


def _cast(cells: Cells) -> Floats:
    """Cast to floats. Nulls become `BLANK`, and infinities NaN, lest they pass for sentinels."""
    values = as_floats(cells, BLANK)
    if (infinite := np.isinf(values)).any():
        values = np.where(infinite & as_numpy(cells.is_valid()), math.nan, values)
    return values


def readings_due(filled: Flags) -> Flags:
    """The rows in which a sensor should have given a number. `filled` are those in which it did.

    That is every row, unless the sensor is slower than the rows. One that is read hourly, in a
    table of minutes, may have `MM` in the rows between, and has not failed there.
    """
    rows, every = np.flatnonzero(filled), np.arange(len(filled))
    steps = np.diff(rows)
    # A slow sensor's steps repeat, as 6, 6, 6 or 2, 4, 2, 4. The steps between failures do not.
    if len(steps) < _FEWEST_FOR_A_PACE or np.mean(steps[2:] == steps[:-2]) < _ON_SCHEDULE:
        return np.ones(len(filled), bool)
    # A reading was missed at each row that is a whole period or more from the nearest reading.
    pace = np.median(np.maximum(steps[1:], steps[:-1]))
    after = np.clip(np.searchsorted(rows, every), 1, len(rows) - 1)
    nearest = np.minimum(np.abs(every - rows[after - 1]), np.abs(rows[after] - every))
    return np.asarray(nearest >= pace)


def find_unit(sample: Sequence[str]) -> str:
    """The unit typed after most of a column's numbers, if any. Of `W` and `kW`, the commoner.

    `1.2 K` among cells such as `950` is a dashboard's 1,200, but `291 K` among `290` is in kelvins.
    """
    if _ONLY_NUMBERS.fullmatch("".join(sample)):
        return ""
    cells = [signed(cell) for cell in sample if any(map(str.isdigit, cell[:3]))]
    sizes = defaultdict(list)
    for cell in cells:
        match = UNIT.search(cell)
        if NUMBER.fullmatch(number := cell[: match.start()] if match else cell):
            sizes[match[1] if match else ""].append(abs(to_number(number, comma=True)))
    if set(sizes) == {"", "K"} and math.isclose(median(sizes["K"]), median(sizes[""]), rel_tol=0.5):
        return "kelvin"
    if "" in sizes and all(_conversion(unit, "")[0] > 1 for unit in sizes if unit):
        return ""
    usual = max(filter(None, sizes), key=lambda unit: len(sizes[unit]), default="")
    alike = sum(len(sizes[unit]) for unit in sizes if unit and conversion(unit, usual)[0] > 0)
    return usual if 2 * alike > len(cells) else ""


def bare(cell: str, unit: str) -> str:
    """A cell without its unit, if that converts to `unit`: `1.2 kW` gives `1.2` for `W`."""
    match = UNIT.search(cell)
    return cell[: match.start()] if match and _conversion(match[1], unit)[0] > 0 else cell


def _conversion(unit: str, target: str) -> tuple[float, float]:
    """The factor and shift to `target`. With no target, only a multiplier such as `k` converts."""
    factor, shift = conversion(unit, target)
    return factor if target or factor > 1 else math.nan, shift


def find_decimal(samples: dict[str, list[str]], usual: str | None) -> dict[str, str | None]:
    """Each column's decimal mark: from its own cells, else from the others', else `usual`."""
    plain = {
        name: {UNIT.sub("", signed(cell)) for cell in cells if "," in cell or "." in cell}
        for name, cells in samples.items()
    }
    shown = {name: _commonest_mark(cells) for name, cells in plain.items()}
    marks = set(shown.values()) - {None}
    in_file = marks.pop() if len(marks) == 1 else None
    found = {}
    for name, cells in plain.items():
        doubtful = [cell for cell in sorted(cells) if NUMBER.fullmatch(cell) and "," in cell]
        found[name] = shown[name] or in_file or (usual if doubtful else None)
        if doubtful and found[name] is None:
            raise FileError(
                f"{doubtful[0]!r} in column {name!r} could have a decimal comma or a thousands "
                "comma; say which with --decimal , or --decimal ."
            )
    return found


def _commonest_mark(cells: Iterable[str]) -> str | None:
    marks = Counter(filter(None, map(_shows_mark, cells)))
    return marks.most_common(1)[0][0] if marks else None


def _shows_mark(cell: str) -> str | None:
    """The decimal mark that a cell proves: "," for `1,5`, but None for the ambiguous `1,234`."""
    if not NUMBER.fullmatch(cell):
        return None
    marks = [
        mark
        for mark, other in (".,", ",.")
        if _GROUPED[mark].fullmatch(cell) or (other not in cell and cell.count(mark) <= 1)
    ]
    return marks[0] if len(marks) == 1 else None
