"""InfluxDB's annotated CSV: tables of any widths, each under its own header."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from stream_kde.adapters.files.layout import Layout, split_rows
from stream_kde.adapters.files.sections import dealt
from stream_kde.adapters.files.sheets import Part, TextSheet

_NAMES = rb'[ ",;\t]*result"?[,;\t][ "]*table\b[^\n]*'
_HEAD = re.compile(rb'\n("?#[^\n]*|%b)' % _NAMES)
_NOT_TAGS = ("", "result", "table", "_start", "_stop", "_time", "_value")

_Header = tuple[tuple[str, ...], tuple[str, ...] | None]


def delimiter_of(lines: Iterable[bytes]) -> str | None:
    """The delimiter, if one of these lines is the header of an InfluxDB table."""
    headers = (line for line in lines if re.match(_NAMES, line) and b"_time" in line)
    return next((chr(line.partition(b"result")[2].lstrip(b'"')[0]) for line in headers), None)


def parts(blocks: Iterable[bytes], delimiter: str, name: str, stack: ExitStack) -> Iterator[Part]:
    for (names, tags), text in dealt(_rows(blocks, delimiter), stack).items():
        sheet = TextSheet(text, Layout.plain(delimiter, names))
        yield Part(sheet, name, time="_time", identity=tags, exclude=("table",))


def _rows(blocks: Iterable[bytes], delimiter: str) -> Iterator[tuple[_Header, bytes]]:
    """Runs of rows, each with its table's column names and, if those are known, its tags."""
    header: _Header | None = None
    annotations: dict[str, list[str]] = {}
    for block in blocks:
        lines = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for place, text in enumerate(_HEAD.split(b"\n" + lines)):
            if place % 2 == 0:
                if header and (rows := text.strip(b"\n")):
                    yield header, rows + b"\n"
                continue
            cells = [cell.strip() for _, row in split_rows([text], delimiter) for cell in row]
            if cells[0].startswith("#"):
                annotations[cells[0]] = cells
            else:
                header, annotations = (tuple(cells), _tags(cells, annotations)), {}


def _tags(names: list[str], annotations: dict[str, list[str]]) -> tuple[str, ...] | None:
    """The columns that name a series. A query may group by any, so the group key may lack some."""
    groups, types = (
        dict(zip(names, annotations.get(key, ()), strict=False)) for key in ("#group", "#datatype")
    )
    tags = {name for name in names if groups.get(name) == "true"}
    if "_value" in names:  # Otherwise the fields are columns, and some of them may be text.
        tags |= {name for name in names if types.get(name, "string") == "string"}
    elif not tags:
        tags = {name for name in names if types.get(name) == "string"}
    return tuple(sorted(tags.difference(_NOT_TAGS))) if tags else None
