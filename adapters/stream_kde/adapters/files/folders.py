"""Files and folders, read into recordings on every core.

The files of one logger, whose names differ only in a date, are read by the layout and roles of the
largest. Small ones are read some at a time, as if they were one file. If rows are then lost or out
of order, they are read one by one, and a file that still does not fit is detected afresh.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.sequences import Alike, alike, follow
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.spooled import Stored, store
from stream_kde.adapters.settings import Settings

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

_BYTES_WORTH_A_PROCESS = 200_000
_FILES_AT_ONCE, _BYTES_AT_ONCE = 32, 4 << 20


class Read(NamedTuple):
    recordings: list[Stored]
    left_out: dict[str, str]  # why, by path


class _Task(NamedTuple):
    """Files to read at once. If they are taken for parts of a `group`, they have its name."""

    paths: Sequence[str]
    group: Alike | None = None


class Folders:
    """Reads each file once into a spool, and joins those that follow one another."""

    def __init__(self, settings: Settings, spool: Spool, *, interleaved: bool = False) -> None:
        self._settings = settings
        self._store = partial(store, spool=spool, interleaved=interleaved)
        self._model = cache(self._open_model)

    def read(self, files: Sequence[str], meanwhile: Callable[[], object] | None = None) -> Read:
        """With `meanwhile`, other processes may do the reading while this one calls it."""
        if missing := [path for path in files if path != "-" and not Path(path).exists()]:
            raise FileError(f"cannot read {missing[0]}: No such file or directory")
        large = "-" not in files and sum(map(_size, files)) > _BYTES_WORTH_A_PROCESS
        left_out: dict[str, str] = {}

        def parts_of(groups: dict[Alike, bool]) -> dict[Alike, list[Stored]]:
            tasks = [(g, task) for g, joined in groups.items() for task in _tasks(g, joined)]
            work = [task for _, task in tasks]
            forks = large and meanwhile
            done = on_cores(self._read, work, meanwhile) if forks else map(self._read, work)
            parts: dict[Alike, list[Stored]] = {group: [] for group in groups}
            for (group, _), read in zip(tasks, done, strict=True):
                left_out.update(read.left_out)
                for part in read.recordings:
                    if part.places or not files[1:]:  # A lone file's account says why it is empty.
                        parts[group].append(part)
                    else:
                        left_out.update(dict.fromkeys(part.paths, "the file holds no readings"))
            return parts

        # Series are named after their recording, so a group is read again if this guess was wrong.
        guess = {group: group.dated and len(group.paths) > 1 for group in alike(files)}
        parts = parts_of(guess)
        joined = {group: _follow(group, own) for group, own in parts.items()}
        parts |= parts_of({group: one for group, one in joined.items() if one != guess[group]})
        recordings = []
        for group, own in parts.items():
            recordings += [_one_recording(own)] if joined[group] and own else own
        return Read(recordings, left_out)

    def _read(self, task: _Task) -> Read:
        # Imported here, so that a process that only waits for others need not load Arrow.
        from stream_kde.adapters.files.recording import open_like, open_recording

        paths, group = task
        if group and group.dated and (model := self._model(group)):
            with suppress(FileError), open_like(model, paths) as recording:
                contents = self._store(paths, recording)
                if (
                    not contents.steps_back
                    and 100 * contents.summary.bad_rows <= contents.summary.rows
                ):
                    return Read([contents], {})
        if paths[1:]:
            each = [self._read(_Task([path], group)) for path in paths]
            left_out = {path: why for one in each for path, why in one.left_out.items()}
            return Read([part for one in each for part in one.recordings], left_out)
        try:
            with open_recording(paths[0], self._named(group)) as recording:
                return Read([self._store(paths, recording)], {})
        except FileError as error:
            return Read([], {paths[0]: str(error)})

    def _open_model(self, group: Alike) -> "Recording | None":
        from stream_kde.adapters.files.recording import open_recording

        largest = max(group.paths, key=_size)
        with (
            suppress(FileError),
            open_recording(largest, self._named(group), others=group.paths) as model,
        ):
            return model
        return None

    def _named(self, group: Alike | None) -> Settings:
        if group is None or self._settings.file.name:
            return self._settings
        return structs.replace(
            self._settings, file=structs.replace(self._settings.file, name=group.name)
        )


def _tasks(group: Alike, joined: bool) -> Iterator[_Task]:
    count = _BYTES_AT_ONCE // max(1, *map(_size, group.paths)) if joined and group.dated else 1
    count = max(min(count, _FILES_AT_ONCE), 1)
    for start in range(0, len(group.paths), count):
        yield _Task(group.paths[start : start + count], group if joined else None)


def _follow(group: Alike, parts: Sequence[Stored]) -> bool:
    """Whether the group's files that could be read are one recording."""
    logs, spans = {part.is_log for part in parts}, sorted((part.first, part.last) for part in parts)
    several = sum(len(part.paths) for part in parts) > 1
    return several and len(logs) == 1 and follow(spans, with_gaps=group.dated or True in logs)


def _one_recording(parts: Sequence[Stored]) -> Stored:
    first, *rest = sorted(parts, key=lambda part: (part.first, part.last))
    for later in rest:
        first.extend(later)
    return first


def _size(path: str) -> int:
    return Path(path).stat().st_size
