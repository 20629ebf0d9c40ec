"""Files and folders, read into recordings on every core.

The files of one logger, whose names differ only in a date, are read by the layout and roles of the
largest. Small ones are read some at a time, as if they were one file. If rows are then lost or out
of order, they are read one by one, and a file that still does not fit is detected afresh.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.sequences import Alike, alike, follow
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.settings import Settings

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

_BYTES_WORTH_A_PROCESS = 200_000
_FILES_AT_ONCE, _BYTES_AT_ONCE = 32, 4 << 20


class LeftOut(NamedTuple):
    path: str
    why: str


class Folders:
    """Reads each file into a spool, and joins those that follow one another."""

    def __init__(self, settings: Settings, spool: Spool, *, interleaved: bool = False) -> None:
        self._settings, self._spool, self._interleaved = settings, spool, interleaved
        self._model = cache(self._open_model)

    def read(
        self, files: Sequence[str], meanwhile: Callable[[], object] | None = None
    ) -> tuple[list[Stored], list[LeftOut]]:
        """With `meanwhile`, other processes may do the reading while this one calls it."""
        if missing := [path for path in files if path != "-" and not Path(path).exists()]:
            raise FileError(f"cannot read {missing[0]}: No such file or directory")
        if "-" in files or sum(map(_size, files)) < _BYTES_WORTH_A_PROCESS:
            meanwhile = None
        # Series are named after their recording, so a group is read again if this guess was wrong.
        guess = {group: group.dated and len(group.paths) > 1 for group in alike(files)}
        found = self._read_groups(guess, meanwhile)
        is_one = {group: _follow(group, _stored(own)) for group, own in found.items()}
        found |= self._read_groups(
            {g: one for g, one in is_one.items() if one != guess[g]}, meanwhile
        )
        recordings, left_out = [], []
        for group, own in found.items():
            recordings += _joined(_stored(own)) if is_one[group] else _stored(own)
            left_out += [each for each in own if isinstance(each, LeftOut)]
        return recordings, left_out

    def _read_groups(
        self, is_one: dict[Alike, bool], meanwhile: Callable[[], object] | None
    ) -> dict[Alike, list[Stored | LeftOut]]:
        def read(lot: tuple[Alike, Sequence[str]]) -> list[Stored | LeftOut]:
            return self._read(lot[1], lot[0] if is_one[lot[0]] else None)

        lots = []
        for group, one in is_one.items():
            fitting = (
                _BYTES_AT_ONCE // max(1, *map(_size, group.paths)) if one and group.dated else 1
            )
            count = max(min(fitting, _FILES_AT_ONCE), 1)
            lots += [(group, group.paths[n : n + count]) for n in range(0, len(group.paths), count)]
        results = on_cores(read, lots, meanwhile) if meanwhile else map(read, lots)
        found: dict[Alike, list[Stored | LeftOut]] = {group: [] for group in is_one}
        for (group, _), result in zip(lots, results, strict=True):
            found[group] += result
        return found

    def _read(self, paths: Sequence[str], group: Alike | None) -> list[Stored | LeftOut]:
        """Files that are taken for parts of a `group` have its name."""
        # Imported here, so that a process that only waits for others need not load Arrow.
        from stream_kde.adapters.files.recording import open_recording

        if group and group.dated and (model := self._model(group)):
            with suppress(FileError):
                stored = model.over(paths).stored(self._spool, paths, interleaved=self._interleaved)
                lost_rows = 100 * stored.summary.bad_rows >= stored.summary.rows
                if not (lost_rows or (paths[1:] and stored.steps_back)):
                    return [stored]
        if paths[1:]:
            return [each for path in paths for each in self._read([path], group)]
        try:
            with open_recording(paths[0], self._named(group)) as recording:
                stored = recording.stored(self._spool, paths, interleaved=self._interleaved)
        except FileError as error:
            return [LeftOut(paths[0], str(error))]
        why = " ".join(["the file holds no readings.", *stored.summary.sentences()])
        return [stored if stored.places else LeftOut(paths[0], why)]

    def _open_model(self, group: Alike) -> "Recording | None":
        from stream_kde.adapters.files.recording import open_recording

        largest, settings = max(group.paths, key=_size), self._named(group)
        with suppress(FileError), open_recording(largest, settings, siblings=group.paths) as model:
            return model
        return None

    def _named(self, group: Alike | None) -> Settings:
        file = self._settings.file
        named = structs.replace(file, name=file.name or (group and group.name) or None)
        return structs.replace(self._settings, file=named)


def _stored(results: Sequence[Stored | LeftOut]) -> list[Stored]:
    return [each for each in results if isinstance(each, Stored)]


def _follow(group: Alike, parts: Sequence[Stored]) -> bool:
    """Whether the group's files that could be read are one recording."""
    logs, spans = {part.is_log for part in parts}, sorted((part.first, part.last) for part in parts)
    several = sum(len(part.paths) for part in parts) > 1
    return several and len(logs) == 1 and follow(spans, with_gaps=group.dated or True in logs)


def _joined(parts: list[Stored]) -> list[Stored]:
    parts.sort(key=lambda part: (part.first, part.last))
    for later in parts[1:]:
        parts[0].extend(later)
    return parts[:1]


def _size(path: str) -> int:
    return Path(path).stat().st_size
