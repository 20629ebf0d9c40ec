"""A file whose rows belong to several tables, dealt out by their headers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from stream_kde.adapters.files import source
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.sheets import Blocks
from stream_kde.adapters.files.spool import Place, Spool

Header = TypeVar("Header", bound=Hashable)
MOST_TABLES = 1_000


def dealt(rows: Iterable[tuple[Header, bytes]], stack: ExitStack) -> dict[Header, Blocks]:
    """Group the rows by their header. The text waits in a spool until `stack` closes."""
    spool, size = stack.enter_context(Spool()), 0
    places: defaultdict[Header, list[Place]] = defaultdict(list)
    waiting: defaultdict[Header, list[bytes]] = defaultdict(list)

    def write() -> None:
        for header, texts in waiting.items():
            places[header].append(spool.put(b"".join(texts)))
        waiting.clear()
        if len(places) > MOST_TABLES:
            raise FileError(f"the file holds more than {MOST_TABLES:,} different tables")

    for header, text in rows:
        waiting[header].append(text)
        if (size := size + len(text)) >= source.BLOCK_BYTES:
            write()
            size = 0
    write()
    return {header: partial(map, spool.get, own) for header, own in places.items()}
