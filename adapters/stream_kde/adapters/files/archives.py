"""Files that hold other files: a zip archive's members, and a workbook's sheets."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from stream_kde.adapters.files import workbook
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.sequences import is_hidden, pattern_of
from stream_kde.adapters.files.source import Source, stem

_ZIP = b"PK\x03\x04"
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")
_OF_A_WORKBOOK = frozenset({"[Content_Types].xml", "mimetype"})
_MOST_FILES, _MOST_BYTES = 400, 16 << 30
_A_FEW_LINES = 500  # bytes


class Member(NamedTuple):
    """A file that has been unpacked. Those of one logger, on different days, share a `title`."""

    path: Path
    title: str
    settings: dict[str, Any]  # those of `[file]` that its making has settled


def members(
    source: Source, sheet: str | None, summary: ReadSummary, stack: ExitStack
) -> dict[str, Member]:
    """By what to call each in a message. They last until `stack` closes."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    try:
        if source.magic.startswith(_ZIP):
            with zipfile.ZipFile(source.file) as archive:
                if _OF_A_WORKBOOK.isdisjoint(archive.namelist()):
                    return _unzipped(archive, folder, summary)
        sheets = workbook.export(source.file, folder, sheet)
    except workbook.WorkbookError as error:
        raise FileError(str(error)) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
        OSError,
        EOFError,
    ) as error:
        raise FileError(f"the zip archive or workbook cannot be unpacked: {error}") from None
    summary.note("A workbook.")
    return {
        f"sheet {title!r}": Member(
            path,
            title,
            {"encoding": "utf-8"} | ({"delimiter": ","} if path.suffix == ".csv" else {}),
        )
        for title, path in sheets.items()
    }


def _unzipped(archive: zipfile.ZipFile, folder: Path, summary: ReadSummary) -> dict[str, Member]:
    files = [f for f in archive.infolist() if not f.is_dir() and not is_hidden(Path(f.filename))]
    sizes = [file.file_size for file in files]
    if not files or len(files) > _MOST_FILES or sum(sizes) > _MOST_BYTES:
        raise FileError(
            f"a zip archive may hold 1 to {_MOST_FILES} files and {_MOST_BYTES >> 30} GiB; "
            "unpack it, and give the folder"
        )
    summary.note("A zip archive.")
    # Beside the data, an export often has a few lines about the device or the session.
    notes = [f for f in files if f.file_size < min(_A_FEW_LINES, max(sizes) / 10)]
    if notes:
        summary.note(f"Passed over as too short: {listed(file.filename for file in notes)}.")
    found = {}
    for number, file in enumerate(sorted(set(files) - set(notes), key=lambda f: f.filename)):
        inside = Path(file.filename)
        (path := folder / str(number) / inside.name).parent.mkdir()
        with archive.open(file) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        if zipfile.is_zipfile(path) and not _is_workbook(path):
            raise FileError("the zip archive holds another; unpack it, and give the folder")
        pattern, dated = pattern_of(inside)
        title = str(pattern.with_suffix("") if dated else inside.with_name(stem(inside)))
        found[repr(file.filename)] = Member(path, title.strip("-_. /"), {})
    return found


def _is_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return not _OF_A_WORKBOOK.isdisjoint(archive.namelist())
