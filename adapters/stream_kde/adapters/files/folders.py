"""Files and folders, read into recordings on every core."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.sequences import Alike, alike, follow
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.stored import Contents, store
from stream_kde.adapters.settings import Settings

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

_BYTES_WORTH_A_PROCESS = 200_000


class Read(NamedTuple):
    recordings: list[Contents]
    left_out: dict[str, str]  # why, by path


class Folders:
    """Reads each file once into a spool, and joins those that follow one another.

    `progress(path, share)` hears how far each file has got, in whichever process reads it.
    """

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        progress: Callable[[str, float], object] = lambda *_: None,
        *,
        interleaved: bool = False,
    ) -> None:
        self._settings, self._spool, self._progress = settings, spool, progress
        self._interleaved = interleaved
        self._groups: dict[str, Alike] = {}  # by path
        self._model = cache(self._open_model)

    def read(self, files: Sequence[str], meanwhile: Callable[[], object] | None = None) -> Read:
        """With `meanwhile`, other processes may do the reading while this one calls it."""
        groups = alike(files)
        self._groups = {path: group for group in groups for path in group.paths}
        if missing := [path for path in files if path != "-" and not Path(path).exists()]:
            raise FileError(f"cannot read {missing[0]}: No such file or directory")
        large = "-" not in files and sum(map(_size, files)) > _BYTES_WORTH_A_PROCESS

        def read_each(joined: dict[str, bool]) -> dict[str, Contents | str]:
            def work(path: str) -> Contents | str:
                return self._read(path, joined[path])

            if not (large and meanwhile and joined):
                return {path: work(path) for path in joined}
            return dict(zip(joined, on_cores(work, list(joined), meanwhile), strict=True))

        # Series are named after their recording, so a file is read again if this guess was wrong.
        guess = {path: group.dated and len(group.paths) > 1 for path, group in self._groups.items()}
        found = read_each(guess)
        if files[1:]:  # A lone file's account says why it is empty.
            empty = (
                p for p, part in found.items() if isinstance(part, Contents) and not part.places
            )
            found |= dict.fromkeys(empty, "the file holds no readings")
        runs = [run for group in groups for run in _runs(group, found)]
        found |= read_each({p: len(r) > 1 for r in runs for p in r if guess[p] != (len(r) > 1)})
        recordings = []
        for run in runs:
            parts = [part for path in run if isinstance(part := found[path], Contents)]
            for later in parts[1:]:
                parts[0].extend(later)
            recordings += parts[:1]
        return Read(recordings, {p: why for p, why in found.items() if isinstance(why, str)})

    def _read(self, path: str, joined: bool) -> Contents | str:
        """A file's contents, or why it cannot be read. If `joined`, it has its group's name."""
        group = self._groups[path]
        settings = self._named(group) if joined else self._settings
        model = self._model(group.paths[0]) if joined else None
        try:
            contents = self._stored(path, settings, model)
            if model and 2 * contents.summary.bad_rows > contents.summary.rows:
                contents = self._stored(path, settings, None)  # The logger's format has changed.
        except FileError as error:
            return str(error)
        return contents

    def _stored(self, path: str, settings: Settings, like: "Recording | None") -> Contents:
        # Imported here, so that a process that only waits for others need not load Arrow.
        from stream_kde.adapters.files.recording import open_recording

        progress = partial(self._progress, path)
        with open_recording(path, settings, progress=progress, like=like) as recording:
            return store(path, recording, self._spool, self._interleaved)

    def _open_model(self, path: str) -> "Recording | None":
        """The largest file of a group, in which the layout and the roles are detected for all."""
        from stream_kde.adapters.files.recording import open_recording

        group = self._groups[path]
        largest = max(group.paths, key=_size)
        try:
            with open_recording(largest, self._named(group), others=group.paths) as recording:
                return recording
        except FileError:
            return None

    def _named(self, group: Alike) -> Settings:
        file = structs.replace(self._settings.file, name=self._settings.file.name or group.name)
        return structs.replace(self._settings, file=file)


def _runs(group: Alike, found: dict[str, Contents | str]) -> list[list[str]]:
    """The group's readable files as recordings: all in order of time, or each by itself."""
    read = {path: part for path in group.paths if isinstance(part := found[path], Contents)}
    spans = {path: (part.first, part.last) for path, part in read.items()}
    ordered, logs = sorted(spans, key=spans.__getitem__), {part.is_log for part in read.values()}
    with_gaps = group.dated or logs == {True}
    if len(logs) == 1 and follow([spans[path] for path in ordered], with_gaps=with_gaps):
        return [ordered]
    return [[path] for path in read]


def _size(path: str) -> int:
    return Path(path).stat().st_size
