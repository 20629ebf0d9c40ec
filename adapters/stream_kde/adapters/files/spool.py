"""A temporary file for data that must be gone over again and may not fit in memory."""

import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Self

from stream_kde.adapters.errors import UserError

Place = int


class Spool:
    """Stores anything that pickles. `put` returns the offset, or *place*, that `get` takes.

    Processes that are forked after it was opened may all use it, and send it to one another.
    """

    def __init__(self) -> None:
        self._owner = tempfile.TemporaryFile()  # noqa: SIM115
        self._descriptor = self._owner.fileno()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._owner.close()

    def __getstate__(self) -> dict[str, int]:
        return {"_descriptor": self._descriptor}

    def put(self, item: object) -> Place:
        with self._opened() as file:
            place = file.seek(0, os.SEEK_END)
            pickle.dump(item, file, protocol=5)
        return place

    def get(self, place: Place) -> Any:
        with self._opened() as file:
            file.seek(place)
            return pickle.load(file)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """Forked processes share the file's position, so each takes a lock and a fresh buffer."""
        self._lock(exclusive=True)
        try:
            with open(self._descriptor, "r+b", closefd=False) as file:
                yield file
        except OSError as error:
            raise UserError(
                f"cannot use {tempfile.gettempdir()}: {error.strerror}; "
                "the variable TMPDIR names another folder for temporary files"
            ) from None
        finally:
            self._lock(exclusive=False)

    def _lock(self, *, exclusive: bool) -> None:
        if sys.platform == "linux":  # Nowhere else are processes forked.
            import fcntl

            fcntl.lockf(self._descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_UN)
