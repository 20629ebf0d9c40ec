"""InfluxDB's annotated CSV: tables of any widths, each under its own header."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stream_kde.adapters.files.archives import Heading, Member, write_tables
from stream_kde.adapters.files.layout import split_rows

_NAMES = rb'[ ",;\t]*result"?[,;\t][ "]*table\b[^\n]*'
_HEAD = re.compile(rb'\n("?#[^\n]*|%b)' % _NAMES)
_NOT_TAGS = ("", "result", "table", "_start", "_stop", "_time", "_value")


def delimiter_of(lines: Iterable[bytes]) -> str | None:
    """The delimiter, if one of these lines is the header of an InfluxDB table."""
    headers = (line for line in lines if re.match(_NAMES, line) and b"_time" in line)
    return next((chr(line.partition(b"result")[2].lstrip(b'"')[0]) for line in headers), None)


def tables(blocks: Iterable[bytes], delimiter: str, folder: Path) -> list[Member]:
    members = write_tables(_rows(blocks, delimiter), folder)
    return [m._replace(delimiter=delimiter, time="_time", exclude=("table",)) for m in members]


def _rows(blocks: Iterable[bytes], delimiter: str) -> Iterator[tuple[Heading, bytes]]:
    heading: Heading | None = None
    annotations: dict[str, list[str]] = {}
    for block in blocks:
        # The pieces are runs of rows and, between those, single annotations and headers.
        pieces = _HEAD.split(b"\n" + block.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        for place, text in enumerate(pieces):
            if place % 2 == 0:
                if heading and (rows := text.strip(b"\n")):
                    yield heading, rows + b"\n"
                continue
            cells = [cell.strip() for _, row in split_rows([text], delimiter) for cell in row]
            if cells[0].startswith("#"):
                annotations[cells[0]] = cells
            else:
                heading = text.decode(errors="replace") + "\n", _tags(cells, annotations)
                annotations = {}


def _tags(names: list[str], annotations: dict[str, list[str]]) -> tuple[str, ...] | None:
    """The columns that tell series apart: those in the `#group` annotation, and columns of text.

    The annotation alone is not enough, since a query may regroup the rows and leave tags out of it.
    """
    groups, types = (
        dict(zip(names, annotations.get(key, ()), strict=False)) for key in ("#group", "#datatype")
    )
    tags = {name for name in names if groups.get(name) == "true"}
    if "_value" in names:  # Otherwise the fields are columns, and some of them may be text.
        tags |= {name for name in names if types.get(name, "string") == "string"}
    elif not tags:
        tags = {name for name in names if types.get(name) == "string"}
    return tuple(sorted(tags.difference(_NOT_TAGS))) if tags else None
