"""From a path or standard input to blocks of whole lines in UTF-8."""

import bz2
import codecs
import gzip
import lzma
import math
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from stream_kde.adapters.decoding.times import midnight
from stream_kde.adapters.files.account import FileError, ReadSummary, progress

BLOCK_BYTES = 2 << 20
LONGEST_LINE = 32 << 20
_HEAD_BYTES = 1 << 16
_LINE = re.compile(rb"(?s:(?=.))([^\r\n]*+)(?:\r\n?|\n)?")
# A header's lone `°` is too little to tell one code page from another, so the usual one is taken.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "latin_1"]
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# By their first bytes, formats that are known and not read.
_NOT_READ = {
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; pipe `zstd -dc` into `-`",
    rb"7z\xbc\xaf|Rar!|.{257}ustar": "a 7z, RAR or tar archive; unpack it, and give the folder",
    rb"SQLite format 3": "an SQLite database; export a table as CSV",
    rb"TDS[mh]": "in NI's TDMS format; export it as CSV, as npTDMS or NI's Excel add-in do",
    rb"\x89HDF|CDF[\x01\x02\x05]|MATLAB \d": "HDF5, NetCDF or MATLAB's; export it as CSV",
    rb"MDF {5}|UnFinMF": "in ASAM's MDF format; export it as CSV or Parquet, as asammdf does",
    rb"%PDF": "a PDF document; ask its source for CSV",
    rb"(?i)\s*<(\?xml|html|!doctype|table)": "XML or HTML; have a spreadsheet save it as CSV",
}
_DATE_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)")


class Source:
    """A file that can be read more than once. A pipe is first copied to a temporary file.

    `others` are files that the same logger wrote on other days.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        stack: ExitStack,
        summary: ReadSummary,
        others: Sequence[str] = (),
    ) -> None:
        self.name = "stdin" if path == "-" else stem(Path(path))
        self._summary, self._others = summary, others
        date = _DATE_IN_NAME.search(self.name)
        day = midnight("-".join(date.groups()), None) if date else math.nan
        self.day = day if math.isfinite(day) else None
        try:
            file: IO[bytes] = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
            )
            if path == "-" or not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        self.file = file
        self.size = file.seek(0, 2)
        self.saved = os.fstat(file.fileno()).st_mtime
        file.seek(0)
        self.magic = file.read(16)
        self.encoding: str | None = None
        self._whole: list[bytes] | None = None  # of a small file, which need be unpacked only once

    def siblings(self) -> Iterator["Source"]:
        """Each of the `others` that opens, for as long as it is being looked at."""
        for path in self._others:
            with suppress(FileError), ExitStack() as stack:
                yield Source(path, stack, ReadSummary())

    @cached_property
    def head(self) -> bytes:
        """The first block."""
        first = list(islice(self._blocks(), 2))
        self._whole = first if len(first) < 2 else None
        return first[0] if first else b""

    def blocks(self) -> Iterator[bytes]:
        """The text from its start, cut at line ends. Only the latest of these may be read on."""
        return self._blocks() if self._whole is None else iter(self._whole)

    def _blocks(self) -> Iterator[bytes]:
        rest = b""
        for data in self._utf8():
            end = _last_line_end(data)
            if end:
                yield b"".join((rest, memoryview(data)[:end]))
                rest = b""
            rest += data[end:]
            if len(rest) > LONGEST_LINE:
                raise FileError(f"a line is longer than {LONGEST_LINE >> 20} MiB")
        if rest:
            yield rest

    def _utf8(self) -> Iterator[bytes]:
        decoder = None
        for number, data in enumerate(self._bytes()):
            if number == 0:
                for magic, what in _NOT_READ.items():
                    if re.match(magic, data, re.DOTALL):
                        raise FileError(f"the file is {what}")
                self.encoding = _codec(self.encoding or _detect(data[:_HEAD_BYTES]))
                if self.encoding != "utf-8":
                    self._summary.note(f"Read as {self.encoding}; --encoding names another.")
                    decoder = codecs.getincrementaldecoder(self.encoding)(errors="replace")
            if decoder:
                data = decoder.decode(data).encode(errors="replace")
            yield data if number else data.removeprefix(codecs.BOM_UTF8)

    def _bytes(self) -> Iterator[bytes]:
        self.file.seek(0)
        for magic, unpack in _COMPRESSED.items():
            if self.magic.startswith(magic):
                yield from self._unpacked(unpack(self.file))
                return
        while data := self.file.read(BLOCK_BYTES):
            progress(self.file.tell() / max(self.size, 1), self.name)
            yield data

    def _unpacked(self, stream: Any) -> Iterator[bytes]:
        data = bytearray()
        try:
            while piece := stream.read1(_HEAD_BYTES):
                data += piece
                if len(data) >= BLOCK_BYTES:
                    progress(self.file.tell() / self.size, self.name)
                    yield bytes(data)
                    data.clear()
        except EOFError:
            # A logger that lost power leaves such a file, and all but its last line is good.
            self._summary.note("The compressed file is cut short; it is read up to the cut.")
            del data[_last_line_end(bytes(data)) :]
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise FileError(f"the compressed file is damaged: {error}") from None
        yield bytes(data)


def first_lines(block: bytes, count: int) -> list[bytes]:
    """A block's first lines, without the cost of splitting the rest."""
    return [line[1] for line in islice(_LINE.finditer(block), count)]


def without_lines(block: bytes, count: int) -> bytes:
    return block[max((line.end() for line in islice(_LINE.finditer(block), count)), default=0) :]


def _last_line_end(data: bytes) -> int:
    """Where to cut: after the last line, or a few lines earlier if that is inside quotes."""
    mark = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(mark) + 1
    for _ in range(20):
        # An odd number of quotes in a line opens or closes a cell that spans lines.
        start = data.rfind(mark, 0, max(end - 1, 0)) + 1
        if data.count(b'"', start, end) % 2 and data.count(b'"', 0, start) % 2 == 0:
            return start if start and data.count(b'"', start, last) % 2 else last
        end = start
    return last


def _detect(head: bytes) -> str:
    whole = head if b"\0" in head else head.rpartition(b"\n")[0] or head
    match = charset_normalizer.from_bytes(whole, cp_isolation=_ENCODINGS, threshold=1).best()
    return match.encoding if match else "utf-8"


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise FileError(f"--encoding {encoding!r} is unknown; try cp1252 or utf-16") from None
    name = codecs.lookup(encoding).name
    return "utf-8" if name == "ascii" else name


def stem(path: Path) -> str:
    """A file's name without its suffix, or that of its compression."""
    if path.suffix.lower() in (".gz", ".bz2", ".xz"):
        path = path.with_suffix("")
    return path.stem.encode(errors="surrogateescape").decode(errors="replace")
