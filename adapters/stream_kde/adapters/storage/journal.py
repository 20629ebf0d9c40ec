"""The journal: everything that was acknowledged and may not be in a checkpoint yet.

A record's *position* is its serial number. The journal is a sequence of files, each named after the
position of its first record. A record is a marker, a length, a CRC-32 and MessagePack. Nothing is
repaired in place: a reader skips a torn or damaged record to the next marker, and loses no other.
"""

import os
import struct
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from itertools import pairwise
from pathlib import Path

import msgspec

from stream_kde.adapters.readings import Delivery, Reading

_MARKER = b"\xf5KDJ"
_HEADER = struct.Struct("<4sII")
_FILE_BYTES = 8 << 20


class Record(msgspec.Struct, array_like=True, gc=False):
    """What arrived at one moment. An empty record says that the connection was still up."""

    position: int
    time: float
    messages: list[Delivery] = []
    readings: list[Reading] = []
    gap: bool = False
    left_out: dict[str, int] = {}
    """Messages that are counted, by reason, and kept off the disk."""
    resumed: bool | None = None
    """On a connection's first messages: whether the broker had kept the session."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def path_at(folder: Path, position: int) -> Path:
    return folder / f"{position:020d}.journal"


def files(folder: Path) -> dict[int, Path]:
    """The journal's files by first position, in order."""
    return {int(path.stem): path for path in sorted(folder.glob("[0-9]" * 20 + ".journal"))}


def open_files(folder: Path, stack: ExitStack) -> dict[int, FileIO]:
    """The journal's files, all opened now, so that a running service cannot delete one first."""
    opened = {}
    for start, path in files(folder).items():
        with suppress(FileNotFoundError):
            opened[start] = stack.enter_context(FileIO(path))
    return opened


def read(file: FileIO, on_damage: Callable[[int], None] = lambda _: None) -> Iterator[Record]:
    """A file's records. At the end, `on_damage` gets the number of bytes skipped, if any were."""
    file.seek(0)
    data = file.readall()
    view, offset, unread = memoryview(data), 0, len(data)
    while 0 <= offset <= len(data) - _HEADER.size:
        marker, length, checksum = _HEADER.unpack_from(data, offset)
        body = view[offset + _HEADER.size : offset + _HEADER.size + length]
        if marker == _MARKER and 0 < length == len(body) and zlib.crc32(body) == checksum:
            yield _decode(body)
            offset += _HEADER.size + length
            unread -= _HEADER.size + length
        else:
            offset = data.find(_MARKER, offset + 1)
    if unread:
        on_damage(unread)


def end_of(opened: dict[int, FileIO], position: int, time: float) -> tuple[int, float]:
    """Where the journal ends: the next free position, and the last record's time.

    `position` and `time` are the checkpoint's. They are returned if the journal has nothing newer.
    """
    for file in reversed(opened.values()):
        if records := list(read(file)):
            if records[-1].position >= position:
                position, time = records[-1].position + 1, records[-1].time
            break
    return max([position, *opened]), time


def sync_folder(folder: Path) -> None:
    """Make the creation and renaming of a folder's files outlive a power cut."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Journal:
    """The writing end. `sync` may run in another thread.

    Each file is synced before the next is begun, so positions missing between two files mean that
    a file was deleted.
    """

    def __init__(self, folder: Path, position: int) -> None:
        self._folder = folder
        self.size = sum(path.stat().st_size for path in files(folder).values())
        for path in list(files(folder).values())[-1:]:
            with FileIO(path, "a") as last:
                os.fsync(last.fileno())
        self._open(position)
        self._syncing = threading.Lock()

    def append(self, records: Sequence[Record]) -> None:
        """Once this returns, the records outlive the process. OSError means that none does."""
        if self._file_size >= _FILE_BYTES:
            self.start_file(records[0].position)
        data = bytearray()
        for record in records:
            body = _encode(record)
            data += _HEADER.pack(_MARKER, len(body), zlib.crc32(body))
            data += body
        try:
            written = self._file.write(data)
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError:
            self._file.truncate(self._file_size)
            raise
        self._file_size += written
        self.size += written

    def start_file(self, position: int) -> None:
        if self._file_size:
            with self._syncing:
                finished = self._file
                os.fsync(finished.fileno())
                self._open(position)
                finished.close()

    def sync(self) -> None:
        """Make everything appended so far outlive a power cut."""
        with self._syncing:
            os.fsync(self._file.fileno())

    def trim(self, position: int) -> None:
        """Delete the files whose records all come before `position`."""
        for (_, path), (end, _) in pairwise(files(self._folder).items()):
            if end <= position:
                size = path.stat().st_size
                path.unlink()
                self.size -= size

    def close(self) -> None:
        with self._file:
            self.sync()

    def _open(self, position: int) -> None:
        path = path_at(self._folder, position)
        path.touch(0o600)  # it holds whole payloads, and the folder may be open to others
        sync_folder(self._folder)
        self._file = FileIO(path, "a")
        self._file_size = self._file.tell()
