"""A file's text, as blocks of whole lines in UTF-8."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from stream_kde.adapters.files.account import FileError, ReadSummary, progress
from stream_kde.adapters.files.sequences import days_named

BLOCK_BYTES = 2 << 20
LONGEST_LINE = 32 << 20
MOST_LINES_IN_A_ROW = 20  # A quoted cell may hold line breaks.
_LINE = re.compile(rb"(?s:(?=.))([^\r\n]*+)(?:\r\n?|\n)?")
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp1253", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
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


class Source:
    """A file on disk, which may be compressed. It is opened anew for each pass over it."""

    def __init__(self, path: Path, summary: ReadSummary, day: float | None = None) -> None:
        self.path, self.name, self._summary = path, stem(path), summary
        self.encoding: str | None = None  # detected on the first pass, unless it is set before
        # The date that the path names, as its midnight in UTC. A caller may know it better.
        self.day = day or days_named([path.name]).get(path.name)
        self.followers: list[Source] = []  # files in which the same table may go on
        self.size, self.saved = path.stat().st_size, path.stat().st_mtime
        with path.open("rb") as file:
            self.magic = file.read(16)

    @property
    def head(self) -> bytes:
        """The first block."""
        return next(self.blocks(), b"")

    def blocks(self) -> Iterator[bytes]:
        """The text from its start, cut at line ends."""
        rest = b""
        for data in self._in_utf8():
            if end := _last_line_end(data):
                yield b"".join((rest, memoryview(data)[:end]))
                rest = b""
            rest += data[end:]
            if len(rest) > LONGEST_LINE:
                raise FileError(f"a line is longer than {LONGEST_LINE >> 20} MiB")
        if rest:
            yield rest

    def _in_utf8(self) -> Iterator[bytes]:
        chunks = self._uncompressed()
        first = next(chunks).removeprefix(codecs.BOM_UTF8)
        for magic, what in _NOT_READ.items():
            if re.match(magic, first, re.DOTALL):
                raise FileError(f"the file is {what}")
        self.encoding = self.encoding or _encoding_of(first)
        if self.encoding == "utf-8":
            return chain([first], chunks)
        self._summary.note(f"Read as {self.encoding}; --encoding names another.")
        texts = codecs.iterdecode(chain([first], chunks), self.encoding, errors="replace")
        return (text.removeprefix("\ufeff").encode(errors="replace") for text in texts)

    def _uncompressed(self) -> Iterator[bytes]:
        unpack = next(
            (to for magic, to in _COMPRESSED.items() if self.magic.startswith(magic)), None
        )
        pieces, size = list[bytes](), 0
        try:
            with self.path.open("rb") as file:
                stream = unpack(file) if unpack else file
                # Unlike `read`, `read1` returns the good part of a truncated file before raising.
                while piece := stream.read1(BLOCK_BYTES - size):
                    pieces.append(piece)
                    if (size := size + len(piece)) == BLOCK_BYTES:
                        progress(file.tell() / self.size, self.name)
                        yield b"".join(pieces)
                        pieces, size = [], 0
        except EOFError:
            # A logger that lost power leaves such a file, and all but its last line is good.
            self._summary.note("The compressed file is cut short; it is read up to the cut.")
            pieces = [b"".join(pieces).rpartition(b"\n")[0]]
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise FileError(f"the file is damaged: {error}") from None
        yield b"".join(pieces)


def first_lines(block: bytes, count: int) -> list[bytes]:
    """A block's first lines, without the cost of splitting the rest."""
    return [line[1] for line in islice(_LINE.finditer(block), count)]


def without_lines(block: bytes, count: int) -> bytes:
    """A block without its first lines."""
    return block[max((line.end() for line in islice(_LINE.finditer(block), count)), default=0) :]


def stem(path: Path) -> str:
    """A file's name without its suffix, or that of its compression."""
    if path.suffix.lower() in (".gz", ".bz2", ".xz"):
        path = path.with_suffix("")
    return path.stem.encode(errors="surrogateescape").decode(errors="replace")


def _last_line_end(data: bytes) -> int:
    """Where to end a block: after its last line, or earlier if that would split a quoted cell."""
    mark = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(mark) + 1
    for _ in range(MOST_LINES_IN_A_ROW):
        # An odd number of quotes in a line opens or closes a cell that spans lines.
        start = data.rfind(mark, 0, max(end - 1, 0)) + 1
        if data.count(b'"', start, end) % 2 and data.count(b'"', 0, start) % 2 == 0:
            return start if start and data.count(b'"', start, last) % 2 else last
        end = start
    return last


def _encoding_of(head: bytes) -> str:
    """Guess the encoding from the first non-ASCII line, since rows of numbers mislead chardet."""
    is_wide = b"\0" in head[:100]  # as in UTF-16
    lines = [] if head.isascii() else head.splitlines()
    text = head[:4096] if is_wide else next(filterfalse(bytes.isascii, lines), b"")
    if not is_wide and text.decode(errors="ignore").encode() == text:
        return "utf-8"
    # The lone `°` or `é` of Western text is too little to tell one code page from another.
    if not is_wide and not re.search(rb"[\x80-\xff]{3}", text):
        return "cp1252"
    import chardet

    found = chardet.detect(text, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return codecs.lookup(found["encoding"] or "utf-8").name
