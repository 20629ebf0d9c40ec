"""A state folder's SQLite database: checkpoints and history, written in the same transactions.

A series is saved with the journal position that it had reached. So series can be saved one by one,
only when they have changed, and while readings keep coming. A series' sums (its estimator's state)
have a row of their own, since they are large and change less often. Its finished hours of history
move from that row to the table `spans` as it is written, so each hour is in exactly one of the two.
"""

import math
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from stream_kde.adapters.errors import UserError
from stream_kde.history.calendar import Slot
from stream_kde.history.spans import Span, aged
from stream_kde.migrations.folder_state import HISTORY_FILE, migrate_folder, view_as_current
from stream_kde.state import StateError, decode, encode

FILE_NAME = "checkpoint.sqlite"
VERSION = 3
Kind = Literal["series", "sums", "listener", "service", "relay"]
Saved = TypeVar("Saved", bound=msgspec.Struct)

_EMPTY = "length(data) = 0"
_REST_OF_A_SERIES = "resets WHERE name", "saved WHERE kind = 'sums' AND name", "spans WHERE series"
# The indexes let a start learn where every series stands without reading any of them.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS saved (
    kind TEXT, name TEXT, position INTEGER, checksum INTEGER, data BLOB, PRIMARY KEY (kind, name)
);
CREATE INDEX IF NOT EXISTS places ON saved (kind, name, position);
CREATE INDEX IF NOT EXISTS emptied ON saved (kind, name) WHERE {_EMPTY};
CREATE TABLE IF NOT EXISTS resets (name TEXT PRIMARY KEY);
CREATE TABLE main.spans (
    series TEXT, start REAL, length REAL, clock REAL, data BLOB,
    PRIMARY KEY (series, start, length, clock)
);
PRAGMA user_version = {VERSION};
"""


class StoreError(UserError):
    """The state folder cannot be used as it is. Nothing in it has been overwritten."""


class Row(NamedTuple):
    """`data` reflects every record before `position`. A series with no data was reset there."""

    kind: Kind
    name: str
    position: int
    data: bytes
    closed: Sequence[Span] = ()
    """Spans of history that leave a series as it is written, for the table `spans`."""

    def checksum(self) -> int:
        return zlib.crc32(self.data, zlib.crc32(f"{self.position} {self.name}".encode()))


def row_of(record: msgspec.Struct, position: int = 0) -> Row:
    """A row for a struct that a folder has one of, such as `Identity`, named after its class."""
    return Row("service", type(record).__name__, position, msgspec.msgpack.encode(record))


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Raise the errors of the database at `path` as a `StoreError`."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot use {path}: {error}") from None
    except (sqlite3.DatabaseError, UnicodeDecodeError, StateError) as error:
        raise StoreError(
            f"{path} is damaged ({error}). Restore a backup, or move the folder aside."
        ) from None


class Store:
    """One connection, for one thread at a time."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.path, self._old_history = folder / FILE_NAME, folder / HISTORY_FILE
        if not self.path.is_file():
            if not create:
                raise StoreError(f"there is no saved state in {folder}")
            self.path.touch(0o600)  # SQLite gives its other files the same mode
        with explained(self.path), ExitStack() as stack:
            self._db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            stack.callback(self._db.close)
            self._check_version(create)
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA journal_size_limit = {32 << 20}")
            self.close = stack.pop_all().close

    def upgrade(self) -> None:
        """Migrate an older folder. Call this before writing; older releases then refuse it."""
        with explained(self.path):
            if self._version() < VERSION:
                steps = migrate_folder(self._old_history.exists())
                self._db.executescript(f"BEGIN; DROP VIEW spans; {_SCHEMA} {steps} COMMIT;")
                if self._old_history.exists():
                    self._db.execute("DETACH history")
        for path in self.path.parent.glob(f"{HISTORY_FILE}*"):
            path.unlink()

    def freeze(self) -> None:
        """From now on, see the file as it is at the next read, whatever a service writes."""
        self._db.execute("BEGIN")

    def read(self, kind: Kind, name: str) -> Row | None:
        query = "SELECT position, data, checksum FROM saved WHERE kind = ? AND name = ?"
        for position, data, checksum in self._select(query, kind, name):
            row = Row(kind, name, position, data)
            if isinstance(data, bytes) and row.checksum() == checksum:
                return row
            remedy = "reset that series" if kind in ("series", "sums") else "move the folder aside"
            raise StoreError(
                f"{self.path} is damaged: the checksum of {name!r} does not match. "
                f"Restore a backup, or {remedy}."
            )
        return None

    def load(self, kind: type[Saved]) -> tuple[Saved, int]:
        """The struct that was saved by `row_of`, or else a blank one, and its position."""
        row = self.read("service", kind.__name__)
        return (msgspec.msgpack.decode(row.data, type=kind), row.position) if row else (kind(), 0)

    def positions(self, kind: Kind = "series") -> dict[str, tuple[int, bool]]:
        """For each row of a kind: its position, and whether it has data."""
        rows = f"FROM saved WHERE kind = '{kind}'"
        emptied = {name for (name,) in self._select(f"SELECT name {rows} AND {_EMPTY}")}
        found = self._select(f"SELECT name, position {rows} ORDER BY name")
        return {name: (position, name not in emptied) for name, position in found}

    def spans(self, series: str) -> list[Span]:
        """A series' closed spans, in no order."""
        with explained(self.path):
            rows = self._db.execute("SELECT data FROM spans WHERE series = ?", (series,))
            return [decode(data, Span) for (data,) in rows]

    def write(self, rows: Iterable[Row]) -> None:
        """Write all the rows in order, or none. A reset deletes the rest of its series."""
        with explained(self.path), self._db:
            for row in rows:
                values = row.kind, row.name, row.position, row.checksum(), row.data
                self._db.execute("REPLACE INTO saved VALUES (?, ?, ?, ?, ?)", values)
                if row.closed:
                    self._add_spans(row.name, row.closed)
                for rest in _REST_OF_A_SERIES if row.kind == "series" and not row.data else ():
                    self._db.execute(f"DELETE FROM {rest} = ?", (row.name,))

    def drop_empty(self, before: int) -> None:
        """Delete the empty rows that mark resets, once a checkpoint has passed their position."""
        with explained(self.path), self._db:
            self._db.execute(f"DELETE FROM saved WHERE {_EMPTY} AND position < ?", (before,))

    def shrink(self) -> None:
        """Rewrite the file if over half of it is unused. Smaller holes are soon filled again."""
        with explained(self.path):
            query = "SELECT * FROM pragma_freelist_count, pragma_page_count"
            free, pages = self._db.execute(query).fetchone()
            if 2 * free > pages:
                self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def request_resets(self, names: Iterable[str]) -> None:
        """Ask the service to reset these series: within a second, or else at its next start."""
        with explained(self.path), self._db:
            self._db.executemany("REPLACE INTO resets VALUES (?)", zip(names))

    def resets(self) -> list[str]:
        return [name for (name,) in self._select("SELECT name FROM resets")]

    def _select(self, query: str, *values: str) -> list[Any]:
        with explained(self.path):
            return self._db.execute(query, values).fetchall()

    def _add_spans(self, series: str, spans: Sequence[Span]) -> None:
        """Store new spans of history, and merge old ones into longer ones, as hours into days."""
        query = "SELECT start, length, clock FROM spans WHERE series = ?"
        filed = {Slot(*cell): clock for *cell, clock in self._db.execute(query, (series,))}
        # Skip spans that are stored already. Version 2 could leave one in its series as well.
        newest = max(filed.values(), default=-math.inf)
        if not (spans := [span for span in spans if span.clock > newest]):
            return
        now = spans[-1].cell.start
        changing = {span.cell for span in spans} | {cell for cell in filed if cell.successor(now)}
        for cell in list(changing):
            while longer := cell.successor(now):
                changing.add(cell := longer)
        old, these = [], "FROM spans WHERE series = ? AND start = ? AND length = ?"
        for cell in changing.intersection(filed):
            (data,) = self._db.execute(f"SELECT data {these}", (series, *cell)).fetchone()
            old.append(decode(data, Span))
            self._db.execute(f"DELETE {these}", (series, *cell))
        rows = [(series, *span.cell, span.clock, encode(span)) for span in aged([*old, *spans])]
        self._db.executemany("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", rows)

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _check_version(self, create: bool) -> None:
        version = self._version()
        if version > VERSION:
            raise StoreError(f"{self.path} has version {version}; upgrade stream-kde to read it")
        if version < 1:
            if not create or self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise StoreError(f"{self.path} is damaged, or is not a checkpoint")
            self._db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {_SCHEMA} COMMIT;")
        elif version < VERSION:
            if has_history := self._old_history.exists():
                self._db.execute("ATTACH ? AS history", (str(self._old_history),))
            self._db.execute(view_as_current(has_history))
