"""The shape of a text table: what separates its cells, and where its names and its data are.

Titles and remarks may come first, so the later lines of the first block serve as a model of a data
row. The data start at the first row like those, and the header is the row above most like names.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cells import Kind, kind_of, usual_kind, without_unit
from stream_kde.adapters.files.source import MOST_LINES_IN_A_ROW, first_lines

SPACES = " "
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", SPACES: "spaces"}
_MOST_COLUMNS = 10_000
_HEAD_LINES, _HEAD_BYTES = 1_000, 1 << 19
_ROWS_OF_A_TABLE = 10
_MOMENTS = (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY)


class RaggedError(FileError):
    """Split at spaces, the lines differ widely in their number of cells, as free text does."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    units: tuple[str, ...]
    header: tuple[str, ...]  # As written, or empty if the file has none.
    first_line: int  # Of the data, counted from 0.
    examples: Sequence[Sequence[str]] = ()  # Some rows that have the usual number of cells.

    def description(self) -> str:
        separator = DELIMITERS.get(self.delimiter, repr(self.delimiter))
        start = f"; data from line {self.first_line + 1}" if self.first_line > 1 else ""
        header = "with" if self.header else "without"
        return f"A table separated by {separator}, {header} a header{start}."


def check_width(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise FileError(f"the file has more than {_MOST_COLUMNS:,} columns")


def csv_lines(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def has_digits(cells: Sequence[str]) -> bool:
    return any(map(str.isdigit, "".join(cells)))


def splits_a_number(row: Sequence[str], delimiter: str) -> bool:
    """Whether a row that is too wide may owe that to a decimal comma, as `12:00,21,5` does."""
    return delimiter == "," and re.search(r"(^|,)-?\d+,\d+(,|$)", ",".join(row)) is not None


def split_rows(lines: Sequence[bytes], delimiter: str) -> Iterator[tuple[slice, list[str]]]:
    """Yield each row's slice of `lines` and its cells. An unclosed quote affects only its line."""
    number = 0
    while number < len(lines):
        if not lines[number]:
            number += 1
            continue
        line, span = _decoded(lines[number], delimiter), 1
        if '"' not in line:
            row = line.split() if delimiter == SPACES else line.split(delimiter)
        else:
            ahead = lines[number : number + MOST_LINES_IN_A_ROW]
            texts = (_decoded(text, delimiter) + "\n" for text in ahead)
            reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                row, span = next(reader), reader.line_num
            except csv.Error:
                row = [cell.strip('" ') for cell in line.split(delimiter)]
        if any(cell.strip(" \t\0\x1a") for cell in row):
            yield slice(number, number + span), row
        number += span


def _decoded(line: bytes, delimiter: str) -> str:
    text = line.decode(errors="replace")
    return text.replace("\t", " ").strip() if delimiter == SPACES else text


def find_layout(block: bytes, delimiter: str | None = None, skip: int = 0) -> Layout:
    """Work out the layout from the first block of a file, past its first `skip` lines."""
    head = _head(block, skip)
    delimiter = delimiter or _find_delimiter(head)
    split = list(split_rows(head, delimiter))
    if not split:
        raise FileError("the file is empty")
    lines, rows = [span.start for span, _ in split], [row for _, row in split]
    start = _find_data(rows)
    above = rows[:start]
    data = [row for row in rows[start:] if not row[0].startswith("#")] or rows[start:]
    width, regular = Counter(map(len, data)).most_common(1)[0]
    check_width(width)
    if delimiter == SPACES and 3 * regular < 2 * len(data):
        raise RaggedError("its rows differ in width; name their separator with --delimiter")
    if sum(map(_is_dated_reading, above)) >= _ROWS_OF_A_TABLE:
        raise FileError(
            f"the rows change their form at line {skip + lines[start] + 1}, so the file holds "
            "several tables; save each as a file of its own, or pass over the first with --skip"
        )
    header: list[str] = []
    names, units = [""] * width, []
    if (index := _find_header(above, width)) is not None:
        header = above[index]
        names = _aligned(header, head[lines[index]], data, width, delimiter)
        units = next((row for row in above[index + 1 :] if len(row) == len(header)), [])
    examples = [row for row in data if len(row) == len(names)] or data
    return Layout(
        delimiter,
        unique_names(names),
        tuple(units) if len(units) == len(names) else ("",) * len(names),
        tuple(header),
        skip + lines[start],
        examples,
    )


def _head(block: bytes, skip: int) -> list[bytes]:
    """The lines in which the header and the first rows are looked for."""
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", block[:4096])) > 100:
        raise FileError("the file is not text, Parquet or a workbook; export it as CSV")
    # The limits on width and size are applied first, since splitting huge lines would be slow.
    head, size = first_lines(block, skip + _HEAD_LINES)[skip:], 0
    cells = (re.findall(rb"[\t;|,]| +(?=[-\d])", line[: 1 << 20]) for line in head[:2])
    check_width(max(map(len, cells), default=0) // 3)
    return [
        line for n, line in enumerate(head) if (size := size + len(line)) < _HEAD_BYTES or n < 9
    ]


def unique_names(names: Sequence[str]) -> tuple[str, ...]:
    """Column names with whitespace collapsed. A blank or repeated one gets its column's number."""
    taken: dict[str, None] = {}
    for number, written in enumerate(names, 1):
        name = " ".join(written.split()) or f"column{number}"
        while name in taken:
            name = f"{name}_{number}"
        taken[name] = None
    return tuple(taken)


def _find_delimiter(head: list[bytes]) -> str:
    """The first of `DELIMITERS` that splits most lines, and yields some numbers or dates."""
    lines = [line for line in head if line.strip() and not line.startswith(b"#")][-100:]
    if re.fullmatch(rb"[^,\n]*(\n-?\d+(,\d+)?)+", b"\n".join(lines)):
        return "\t"  # The file has one column, whose commas are decimal ones.
    for delimiter in DELIMITERS:
        rows = [row for _, row in split_rows(lines, delimiter)]
        split = [row for row in rows if len(row) > 1]
        if 2 * len(split) > len(rows) and any(_is_data(c) for row in split for c in row[:50]):
            return delimiter
    return ","


def _is_data(cell: str) -> bool:
    return kind_of(cell) not in (Kind.TEXT, Kind.BLANK)


def _is_dated_reading(row: list[str]) -> bool:
    kinds = set(map(kind_of, row[:50]))
    return Kind.NUMBER in kinds and not kinds.isdisjoint(_MOMENTS) and not row[0].startswith("#")


def _find_data(rows: list[list[str]]) -> int:
    """The number of the first row of data: it has a time, or a number, where later rows do."""
    later = [row for row in rows[len(rows) // 2 :][-100:] if any(map(_is_data, row))]
    later = later or [row for row in rows if any(map(_is_data, row))]
    if not later:
        raise FileError("the file has no rows of numbers")
    width = Counter(map(len, later)).most_common(1)[0][0]
    later = [row for row in later if len(row) == width]
    columns = list(zip(*(row[:200] for row in later), strict=True))
    kinds = [usual_kind(filter(_is_data, column)) for column in columns]
    # Rows are tested on one key column: the first with times, or else the one with most numbers.
    times = [n for n, kind in enumerate(kinds) if kind in _MOMENTS]
    filled = [sum(map(_is_data, column)) for column in columns]
    key = times[0] if times else filled.index(max(filled))

    def fits(row: list[str]) -> bool:
        return len(row) > key and kind_of(row[key]) in (_MOMENTS if times else (Kind.NUMBER,))

    # A line such as `Rate,100` above a table can look like data, so the search for the data begins
    # after any early row that is all text.
    first = 0
    for number, row in enumerate(rows[: min(100, len(rows) // 2)], 1):
        if fits(row) and _is_data(row[0]):
            break
        if len(row) == width > 1 and all(kind_of(cell) is Kind.TEXT for cell in row):
            first = number
    start = next(
        (n for n in range(first, len(rows)) if fits(rows[n]) and len(rows[n]) >= width), None
    )
    if start is None:
        raise FileError("the file has no rows of numbers")
    # The first rows may be narrower than the rest, if a column was added later.
    while start > first and fits(rows[start - 1]) and len(rows[start - 1]) > 1:
        start -= 1
    return start


def _find_header(above: list[list[str]], width: int) -> int | None:
    """The index of the row of column names, among the titles, metadata and units above the data."""

    def merit(index: int) -> tuple[int, ...]:
        """The signs of a row of names, the strongest first."""
        row = above[index]
        names = {tidy(cell).lstrip("#% ") for cell in row[:200]} - {""}
        kinds = set(map(kind_of, names))
        return (
            kinds.isdisjoint(_MOMENTS) and not row[0].endswith(":"),
            len(row) >= width - 1 and any(map(_names_a_clock, names)),
            len(row) == width,
            min(len(names), width),
            Kind.NUMBER not in kinds,
            -index,
        )

    # A comment, such as `# time level`, may be the header if it has about the table's width.
    candidates = [
        index
        for index, row in enumerate(above)
        if (len(row) > 1 or width == 1 or index == len(above) - 1)
        and not (row[0].startswith(("#", "```", "sep=")) and abs(len(row) - width) > (width > 2))
        and any(kind_of(cell) is Kind.TEXT and cell.strip("-=:| ") for cell in row)
    ]
    return max(candidates, key=merit, default=None)


def _names_a_clock(name: str) -> bool:
    usual = name not in DOUBTFUL_CLOCKS and clock_rank(without_unit(name)) is not None
    return usual or re.search("time|date", name, re.I) is not None


def _aligned(
    header: list[str], line: bytes, data: list[list[str]], width: int, delimiter: str
) -> list[str]:
    """Match the header's names to the data's columns, even if it has more or fewer cells."""
    names = [header[0].lstrip("#% "), *header[1:]]
    usual = [row for row in data if len(row) == width]
    kinds = [kind_of(cell) for cell in usual[0]]
    if delimiter != SPACES and len(names) >= width:
        return names
    if delimiter == SPACES:
        names = [name for name in names if name]
        if len(names) > width:  # Names may hold single spaces.
            names = re.split(r"\s{2,}|\t", line.decode(errors="replace").lstrip("#% ").strip())
    # One name may head a date and its time of day.
    pairs = [n for n in range(1, width) if kinds[n - 1 : n + 1] == [Kind.DATE, Kind.TIME_OF_DAY]]
    if len(names) + len(pairs) == width and (delimiter == SPACES or len(data[0]) == width):
        for n in pairs:
            names.insert(n, "time of day")
    if len(names) == width or (len(header) == 1 and width > 2):
        return names if len(names) == width else [""] * width  # A title names no columns.
    if len(names) < width and not any(has_digits(row[len(names) :]) for row in usual):
        return names + [""] * (width - len(names))
    if len(data[0]) == len(names) and not splits_a_number(usual[0], delimiter):
        return names  # The rows grew wider after the header was written.
    numbered = all(row[0].strip().isdecimal() for row in usual)
    if len(names) == width - 1 and numbered and (kinds[1] in _MOMENTS or line.startswith(b'"')):
        return ["", *names]  # R and pandas leave the row numbers without a name.
    raise FileError(
        f"the header has {len(names)} names but the rows have {width} cells, as in "
        f"{delimiter.join(usual[0])[:80]!r}; quote numbers that have decimal commas, name the "
        "separator with --delimiter, or pass over the header with --skip"
    )
