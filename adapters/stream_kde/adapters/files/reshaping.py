"""Rewrites two odd shapes as plain tables: lines quoted whole, and times of day as columns."""

import re
from pathlib import Path

from stream_kde.adapters.files.archives import Member
from stream_kde.adapters.files.cells import Kind, kind_of, usual_kind
from stream_kde.adapters.files.layout import Layout, csv_lines, split_rows
from stream_kde.adapters.files.source import Source, without_lines

_ONE_QUOTED_CELL = re.compile(rb'"(?=.*,)(?:[^"]|"")*"')
_MIDNIGHT = re.compile(r"0?0:00(:00)?|12:00(:00)? ?AM", re.I)
_FEWEST_TIMES = 12


def is_quoted_whole(lines: list[bytes]) -> bool:
    """Whether each line is one quoted cell, as after a spreadsheet failed to split a CSV file."""
    return len(lines) > 1 and all(map(_ONE_QUOTED_CELL.fullmatch, lines[:20]))


def unquoted(source: Source, folder: Path) -> list[Member]:
    rows = (row for block in source.blocks() for _, row in split_rows(block.splitlines(), ","))
    with (folder / source.path.name).open("w", encoding="utf-8") as file:
        file.writelines(",".join(row) + "\n" for row in rows)
    return [Member(folder / source.path.name)]


def times_across(layout: Layout) -> list[int]:
    """The columns that are headed by times of day, as in a meter's `date,00:30,01:00,...`."""
    columns = [n for n, name in enumerate(layout.names) if kind_of(name) is Kind.TIME_OF_DAY]
    return columns if len(columns) >= _FEWEST_TIMES else []


def stacked(source: Source, layout: Layout, folder: Path) -> list[Member]:
    """Write the table in long form, with a row for each cell under a time of day.

    Each row repeats the cells before the first time, and any labels after the last. Numbers
    after the last time are daily totals, and are left out.
    """
    times, names, delimiter = times_across(layout), layout.names, layout.delimiter
    hours = {n: names[n] for n in times}
    if _MIDNIGHT.fullmatch(hours[times[-1]]):  # In `00:30,...,23:30,00:00` it ends the day.
        hours[times[-1]] = "24:00"
    after = range(2 * times[-1] - times[-2], len(names))  # Each time may have a column of flags.
    kinds = {n: usual_kind(row[n] for row in layout.examples if n < len(row)) for n in after}
    texts = [n for n in after if kinds[n] is Kind.TEXT]
    with (folder / source.path.name).open("wb") as file:
        header = [*names[: times[0]], "time of day", "value", *(names[n] for n in texts)]
        file.write(csv_lines([header], delimiter))
        for number, block in enumerate(source.blocks()):
            lines = without_lines(block, 0 if number else layout.first_line).splitlines()
            for _, row in split_rows(lines, delimiter):
                start, labels = row[: times[0]], [row[n] for n in texts if n < len(row)]
                cells = ([*start, hours[n], row[n], *labels] for n in times if n < len(row))
                file.write(csv_lines(cells, delimiter))
    return [Member(folder / source.path.name, delimiter=delimiter, is_rewritten=True)]
