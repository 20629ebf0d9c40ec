"""Files and folders, read into recordings on every core.

The files of one logger, whose names differ only in a date, are read as if they were one file, so
that their layout and roles are detected once. If that fails, as when the header changes or the
times overlap, the list of files is halved and each half is tried, down to single files. The parts
are joined into one recording if they follow one another in time.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.sequences import MOST_OVERLAP, Alike, alike, days_named, follow
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.settings import Settings

_BYTES_WORTH_A_PROCESS = 200_000
# Many files are split into runs that are read in parallel. Each run has a month of daily files or
# more, so that it has a day above 12, which shows whether the day or the month is written first.
_FILES_A_RUN, _BYTES_A_RUN, _MOST_RUNS = 31, 2 << 20, 4


class Read(NamedTuple):
    recordings: list[Stored]
    left_out: dict[str, str]  # for each path that could not be read, the reason


def read_files(
    files: Sequence[str],
    settings: Settings,
    spool: Spool,
    *,
    interleaved: bool = False,
    meanwhile: Callable[[], object] | None = None,
) -> Read:
    """Read files into `spool`. If `meanwhile` is given, it may run while other processes read."""
    if missing := [path for path in files if path != "-" and not Path(path).exists()]:
        raise FileError(f"cannot read {missing[0]}: No such file or directory")
    groups = alike(files)
    days = {path: day for group in groups for path, day in days_named(group.paths).items()}
    forks = "-" not in files and _size(files) > _BYTES_WORTH_A_PROCESS

    def read_groups(groups: Mapping[Alike, Sequence[str]], *, as_one: bool) -> dict[Alike, Read]:
        def read(task: tuple[Alike, Sequence[str]]) -> Read:
            name = settings.file.name or (task[0].name if as_one else None)
            return _read(task[1], _with(settings, name=name), spool, days, interleaved)

        tasks = []
        for group, paths in groups.items():
            worth = min(len(paths) // _FILES_A_RUN, _size(paths) // _BYTES_A_RUN, _MOST_RUNS)
            runs = max(worth, 1) if as_one else len(paths)
            tasks += [(group, run) for run in _runs(paths, math.ceil(len(paths) / runs))]
        results = on_cores(read, tasks, meanwhile) if forks and meanwhile else map(read, tasks)
        by_group = groupby(zip(tasks, results, strict=True), lambda done: done[0][0])
        return {group: _together(result for _, result in own) for group, own in by_group}

    # The first guess is that dated files are one recording, and numbered files separate devices.
    tried = read_groups({g: g.paths for g in groups if g.dated and g.paths[1:]}, as_one=True)
    joined = {group: read for group, read in tried.items() if _follow(group, read.recordings)}
    apart = read_groups({g: g.paths for g in groups if g not in joined}, as_one=False)
    # Files that were read apart but follow one another are read again, under one name.
    in_order = {
        group: [*(part.paths[0] for part in sorted(parts, key=_span)), *left_out]
        for group, (parts, left_out) in apart.items()
        if _follow(group, parts)
    }
    joined |= read_groups(in_order, as_one=True)
    return _together(_joined(joined[g]) if g in joined else apart[g] for g in groups)


def _read(
    paths: Sequence[str],
    settings: Settings,
    spool: Spool,
    days: Mapping[str, float],
    interleaved: bool,
) -> Read:
    """Read files as one recording or, if they do not fit together, each half of them in turn."""
    # Imported here, so that a process that only waits for others need not load Arrow.
    from stream_kde.adapters.files.recording import open_recording

    size, day = (len(paths) + 1) // 2, days.get(paths[0])
    try:
        with open_recording(paths[0], settings, followed_by=paths[1:], day=day) as recording:
            table = recording.table
            if paths[1:] and not (table and table.spans_files):
                size = 1
                raise FileError("only tables of text with full times can be read as one")
            # If the files are split below, one day's date may be ambiguous, so pass the order on.
            settings = _with(settings, date_order=table.clock.order) if table else settings
            stored = recording.stored(spool, paths, interleaved=interleaved)
        if not stored.places:
            raise FileError(" ".join(["the file holds no readings.", *stored.summary.sentences()]))
        # If half an average file's rows were skipped, one file may be in another format.
        lost_rows = 2 * stored.summary.bad_rows > stored.summary.rows / len(paths)
        overlap = stored.longest_back > MOST_OVERLAP * (stored.last - stored.first) / len(paths)
        if len(paths) == 1 or not (lost_rows or overlap):
            return Read([stored], {})
    except FileError as error:
        if len(paths) == 1:
            return Read([], {paths[0]: str(error)})
    return _together(_read(part, settings, spool, days, interleaved) for part in _runs(paths, size))


def _runs(paths: Sequence[str], size: int) -> list[Sequence[str]]:
    return [paths[start : start + size] for start in range(0, len(paths), size)]


def _together(reads: Iterable[Read]) -> Read:
    whole = Read([], {})
    for recordings, left_out in reads:
        whole.recordings.extend(recordings)
        whole.left_out.update(left_out)
    return whole


def _size(paths: Iterable[str]) -> int:
    return sum(Path(path).stat().st_size for path in paths if path != "-")


def _with(settings: Settings, **file: str | None) -> Settings:
    return structs.replace(settings, file=structs.replace(settings.file, **file))


def _follow(group: Alike, parts: Sequence[Stored]) -> bool:
    """Whether the group's files that could be read are one recording."""
    logs, spans = {part.is_log for part in parts}, sorted(map(_span, parts))
    several = sum(len(part.paths) for part in parts) > 1
    return several and len(logs) == 1 and follow(spans, with_gaps=group.dated or True in logs)


def _joined(read: Read) -> Read:
    parts = sorted(read.recordings, key=_span)
    for later in parts[1:]:
        parts[0].extend(later)
    return Read(parts[:1], read.left_out)


def _span(part: Stored) -> tuple[float, float]:
    return part.first, part.last
