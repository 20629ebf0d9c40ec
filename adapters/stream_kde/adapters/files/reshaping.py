"""Text tables in shapes that spreadsheets leave, rewritten as plain ones."""

import re
from collections.abc import Iterator

from stream_kde.adapters.files.cells import Kind, kind_of
from stream_kde.adapters.files.layout import Layout, split_rows
from stream_kde.adapters.files.sheets import Blocks, csv_lines
from stream_kde.adapters.files.source import first_lines, without_lines

_QUOTED_LINE = re.compile(rb'^"((?:[^"\r\n]|"")*)"(?=\r|$)', re.MULTILINE)
_FEWEST_TIMES = 12


def is_quoted_whole(block: bytes) -> bool:
    """Whether each line is one quoted cell, as after a spreadsheet failed to split a CSV file."""
    lines = list(filter(None, first_lines(block, 20)))
    return len(lines) > 1 and all(b"," in line and _QUOTED_LINE.fullmatch(line) for line in lines)


def unquoted(blocks: Blocks) -> Blocks:
    return lambda: (_QUOTED_LINE.sub(lambda m: m[1].replace(b'""', b'"'), b) for b in blocks())


def has_times_across(layout: Layout) -> bool:
    """Whether columns are headed by times of day, as in a meter's `date,00:30,01:00,...`."""
    return sum(kind_of(name) is Kind.TIME_OF_DAY for name in layout.names) >= _FEWEST_TIMES


def stacked(blocks: Blocks, layout: Layout) -> tuple[Blocks, Layout]:
    """A row for each cell under a time of day, after the cells that its row starts with."""
    times = [n for n, name in enumerate(layout.names) if kind_of(name) is Kind.TIME_OF_DAY]

    def rows() -> Iterator[bytes]:
        for number, block in enumerate(blocks()):
            lines = without_lines(block, 0 if number else layout.first_line).splitlines()
            yield csv_lines(
                (
                    [*row[: times[0]], layout.names[n], row[n]]
                    for _, row in split_rows(lines, layout.delimiter)
                    for n in times
                    if n < len(row)
                ),
                layout.delimiter,
            )

    return rows, Layout.plain(layout.delimiter, [*layout.names[: times[0]], "time of day", "value"])
