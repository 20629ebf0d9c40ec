"""JSON Lines, and JSON documents taken apart into their records."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, TypeGuard

import msgspec

from stream_kde.adapters.decoding import senml
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.vocabulary import clock_rank
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.message_lines import LARGEST_DOCUMENT, Line
from stream_kde.adapters.files.source import Source, first_lines, without_lines


class _Addressed(msgspec.Struct):
    topic: str


def json_lines(source: Source, name: str, summary: ReadSummary) -> Callable[[], Iterator[Line]]:
    """A function that lists a file's records. Each one's topic is its `topic` key, or `name`."""

    def line_of(record: bytes) -> Line:
        record = record.removesuffix(b",")
        if b'"topic"' in record:
            with suppress(ValueError, RecursionError):
                return Line(msgspec.json.decode(record, type=_Addressed).topic, record)
        return Line(name, record)

    records = _records_of_document(source)
    summary.note("JSON Lines." if records is None else "A JSON document.")
    return lambda: map(line_of, stripped_lines(source) if records is None else records)


def stripped_lines(source: Source) -> Iterator[bytes]:
    """A file's lines, stripped, without blank lines and comments."""
    lines = (line.strip() for block in source.blocks() for line in block.splitlines())
    return (line for line in lines if not is_comment(line))


def is_comment(line: bytes) -> bool:
    return not line or line.startswith((b"//", b"#", b"```"))


def _rows_of_frame(document: dict[str, Any]) -> Any:
    """A table from pandas' `to_json` as a record for each row. Any other document is unchanged."""
    names, index, rows = (document.get(key) for key in ("columns", "index", "data"))
    inner = list(document.values())
    if "schema" in document and _is_list_of(rows, dict):
        index = [row.pop("index", number) for number, row in enumerate(rows)]
    elif _is_list_of(names, str) and _is_list_of(rows, list):
        rows = [dict(zip(names, row, strict=False)) for row in rows]
    elif not _is_list_of(inner, dict):
        return document
    elif _is_index(document):
        index, rows = list(document), inner
    elif _is_index(inner[0]) and all(column.keys() == inner[0].keys() for column in inner):
        index = list(inner[0])
        rows = [{name: column[key] for name, column in document.items()} for key in index]
    else:
        return document
    if type(index) is not list or [*map(str, index)] == [*map(str, range(len(rows)))]:
        return rows
    timed = any(clock_rank(name) is not None for name in rows[0])
    return rows if timed else [{"time": at} | row for at, row in zip(index, rows, strict=False)]


def _is_list_of(items: Any, kind: type) -> TypeGuard[list[Any]]:
    return type(items) is list and bool(items) and all(type(item) is kind for item in items)


def _is_index(keys: Collection[str]) -> bool:
    """Whether an object's keys are times or row numbers, and not the names of fields."""
    return len(keys) > 2 and all(key[:1].isdigit() for key in keys)


def _records_of_document(source: Source) -> list[bytes] | None:
    """The records of a file that is one array or one object; else None."""
    blocks = source.blocks()
    text = (next(blocks, b"") + next(blocks, b"")).strip()
    first, rest = b"".join(first_lines(text, 1)), without_lines(text, 1)
    unclosed = first.startswith(b"[") and not first.rstrip().endswith(b"]")
    if rest and first.strip() != b"{" and not unclosed:
        return None
    for block in blocks:
        text += b" " + block
        if len(text) > LARGEST_DOCUMENT:
            raise FileError(
                f"a JSON document may be {LARGEST_DOCUMENT >> 20} MiB at most; make JSON Lines of "
                "it, as `jq -c '.[]'` does"
            )
    try:
        document = parse(text)
    except RefusedError:
        raise FileError("the file is neither JSON Lines nor one valid JSON document") from None
    document = _rows_of_frame(document) if isinstance(document, dict) else document
    # SenML records and [time, value] pairs mean something only within their array.
    records = isinstance(document, list) and not senml.is_pack(document)
    items = document if records else [document]
    if all(_is_list_of(item, dict) and "entity_id" in item[0] for item in items):
        # Home Assistant's history is a list for each entity, which only the first record names.
        items = [{"entity_id": item[0]["entity_id"]} | state for item in items for state in item]
    return [msgspec.json.encode([item] if type(item) is list else item) for item in items]
