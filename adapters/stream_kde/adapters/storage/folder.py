"""A service's name, and what follows from it: its status topic and its state folder."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from stream_kde.adapters.names import OUTPUT_PREFIX, matches
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.storage.folder_identity import account_of, default_name, saved_identity
from stream_kde.adapters.storage.store import FILE_NAME, Store, StoreError


def service_name(settings: Settings) -> str:
    """Once a service has opened its folder, its settings hold the name that is saved there."""
    return settings.service.name or default_name(settings.broker, settings.broker.topics)


def status_topic(settings: Settings) -> str:
    return f"{OUTPUT_PREFIX}/{service_name(settings)}/status"


def state_folder(settings: Settings) -> Path:
    """The folder in the settings, or else a default one for the broker and the topics.

    If topics have only been added, dropped, widened or narrowed, the earlier folder is used again.
    """
    if settings.service.state:
        return Path(settings.service.state).expanduser()
    own, topics = _home() / service_name(settings), settings.broker.topics
    if settings.service.name or not topics:
        return own
    known = dict(_default_folders(settings.broker))
    same = [folder for folder, filters in known.items() if set(filters) == set(topics)]
    if same or own.exists():
        return same[0] if same else own
    related = [
        folder
        for folder, filters in known.items()
        if (_covers(topics, filters) or _covers(filters, topics)) and not _in_use(folder)
    ]
    return max(related, key=lambda folder: (folder / FILE_NAME).stat().st_mtime, default=own)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other processes out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock", timeout=0, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise StoreError(
            f"{folder} is in use by another stream-kde; stop it, or choose another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()


def find_state(settings: Settings) -> Path:
    """The folder that the settings name or, if they name none, the only one that there is."""
    if settings.service.state or settings.service.name or settings.broker.topics:
        return state_folder(settings)
    folders = sorted(path.parent for path in _home().glob(f"*/{FILE_NAME}"))
    if not folders:
        raise StoreError(f"there is no saved state in {_home()}; name a folder with --state")
    if len(folders) > 1:
        raise StoreError("choose one:" + "".join(f"\n  --state {folder}" for folder in folders))
    return folders[0]


def _default_folders(broker: BrokerSettings) -> Iterator[tuple[Path, list[str]]]:
    """The folders with default names that belong to this broker and user, and their topics."""
    for path in _home().glob(f"*-{'[0-9a-f]' * 10}/{FILE_NAME}"):
        with suppress(StoreError), closing(Store(path.parent)) as store:
            if (saved := saved_identity(store)) and (
                saved.account == account_of(broker)
                or path.parent.name == default_name(broker, saved.topics)
            ):
                yield path.parent, saved.filters or saved.topics


def _covers(wide: Sequence[str], narrow: Sequence[str]) -> bool:
    return bool(narrow) and all(any(matches(each, one) for each in wide) for one in narrow)


def _in_use(folder: Path) -> bool:
    with suppress(StoreError, OSError), locked(folder):
        return False
    return True


def _home() -> Path:
    return platformdirs.user_state_path("stream-kde", appauthor=False)
