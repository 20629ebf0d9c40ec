"""Zip archives and workbooks, unpacked into temporary files that are then read like any other."""

import json
import lzma
import shutil
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.sequences import alike, days_named, is_hidden, pattern_of
from stream_kde.adapters.files.source import Source, stem

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of zip, xlsx and ods; of xls
MOST_TABLES = 1_000
_MOST_FILES, _MOST_BYTES = 400, 16 << 30
_A_FEW_LINES = 500  # bytes
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError)


class Member(NamedTuple):
    """A file that was unpacked from another, with the settings that its format implies."""

    path: Path
    label: str = "a table"  # what a message calls it
    title: str = ""  # goes into series' names, as `FILE/TITLE`, unless all members share it
    encoding: str | None = "utf-8"
    delimiter: str | None = None
    time: str | None = None
    identity: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    is_rewritten: bool = False  # If so, `--skip` was applied in writing it, and is not again.
    day: float | None = None  # the date that its path names, as in `Source`


# Identifies a table: its header as text, and its label columns, if the format says which they are.
Heading = tuple[str, tuple[str, ...] | None]


def write_tables(rows: Iterable[tuple[Heading, bytes]], folder: Path) -> list[Member]:
    """Write a file for each table, given chunks of rows, each with its table's heading."""
    members: dict[Heading, Member] = {}
    for heading, text in rows:
        if heading not in members:
            if len(members) == MOST_TABLES:
                raise FileError(f"the file holds more than {MOST_TABLES:,} different tables")
            label = f"table {len(members) + 1}"
            members[heading] = Member(folder / label, label, identity=heading[1])
            text = heading[0].encode() + text
        with members[heading].path.open("ab") as file:
            file.write(text)
    return list(members.values())


def unpacked(source: Source, folder: Path, sheet: str | None, summary: ReadSummary) -> list[Member]:
    """A zip archive's files, or a workbook's visible sheets, or only the one `sheet`."""
    try:
        if source.magic.startswith(b"PK") and _is_archive(source.path):
            summary.note("A zip archive.")
            with zipfile.ZipFile(source.path) as archive:
                return _unzipped(archive, folder, summary)
    except _DAMAGE as error:
        raise FileError(f"the zip archive or workbook cannot be unpacked: {error}") from None
    summary.note("A workbook.")
    program = sys.executable, "-P", Path(__file__).with_name("workbook.py")
    done = subprocess.run(
        [*program, source.path, folder, *filter(None, [sheet])], capture_output=True
    )
    if done.returncode:
        raise FileError(
            "the workbook is damaged, or a sheet needs more than the limit of 2 GiB; clear any "
            "stray cell far from the table, or save the sheet as CSV"
        )
    if isinstance(files := json.loads(done.stdout), str):
        raise FileError(files)
    return [
        Member(folder / file, f"sheet {title!r}", title, delimiter="," if "csv" in file else None)
        for title, file in files.items()
    ]


def _is_archive(path: Path) -> bool:
    """Whether a zip file is a plain archive. Workbooks are zip files too."""
    with zipfile.ZipFile(path) as archive:
        return {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())


def _unzipped(archive: zipfile.ZipFile, folder: Path, summary: ReadSummary) -> list[Member]:
    files = [f for f in archive.infolist() if not f.is_dir() and not is_hidden(Path(f.filename))]
    sizes = [file.file_size for file in files]
    if not 0 < len(files) <= _MOST_FILES or sum(sizes) > _MOST_BYTES:
        raise FileError(
            f"a zip archive may hold 1 to {_MOST_FILES} files and {_MOST_BYTES >> 30} GiB; "
            "unpack it, and give the folder"
        )
    # Beside the data, an export often has a few lines about the device or the session.
    if short := [f for f in files if f.file_size < min(_A_FEW_LINES, max(sizes) / 10)]:
        summary.note(f"Passed over as too short: {listed(file.filename for file in short)}.")
    files, members = sorted(set(files) - set(short), key=lambda file: file.filename), []
    groups = alike(file.filename for file in files)
    days = {name: day for group in groups for name, day in days_named(group.paths).items()}
    for number, file in enumerate(sorted(files, key=lambda file: days.get(file.filename, 0.0))):
        inside = Path(file.filename)
        (path := folder / str(number) / inside.name).parent.mkdir()
        with archive.open(file) as packed, path.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
        if zipfile.is_zipfile(path) and _is_archive(path):
            raise FileError("the zip archive holds another; unpack it, and give the folder")
        # A logger's daily files share a title, so that they are one recording.
        pattern, dated = pattern_of(inside)
        title = str(pattern.with_suffix("") if dated else inside.with_name(stem(inside)))
        label, day = repr(file.filename), days.get(file.filename)
        members.append(Member(path, label, title.strip("-_. /"), encoding=None, day=day))
    return members
