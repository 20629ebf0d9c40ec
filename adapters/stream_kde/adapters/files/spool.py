"""A temporary file for data that must be gone over again and may not fit in memory."""

import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from stream_kde.adapters.errors import UserError


class Place(NamedTuple):
    start: int
    size: int


class Spool:
    """Stores anything that pickles. Processes forked after it was opened may all use it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def put(self, item: object) -> Place:
        data = pickle.dumps(item, protocol=5)
        try:
            with self._locked():
                place = Place(self._file.seek(0, os.SEEK_END), self._file.write(data))
                self._file.flush()
        except OSError as error:
            raise UserError(
                f"cannot write to {tempfile.gettempdir()}: {error.strerror}; "
                "the variable TMPDIR names another folder for temporary files"
            ) from None
        return place

    def get(self, place: Place) -> Any:
        if sys.platform == "linux":
            return pickle.loads(os.pread(self._file.fileno(), place.size, place.start))
        self._file.seek(place.start)
        return pickle.loads(self._file.read(place.size))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Forked processes share the file's position. Only on Linux do we fork."""
        if sys.platform != "linux":
            yield
            return
        import fcntl

        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
