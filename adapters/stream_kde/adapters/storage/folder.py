"""Names a service, finds and locks its state folder, and defines the identity saved there."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock
import msgspec
import platformdirs

from stream_kde.adapters.names import OUTPUT_PREFIX, matches
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import BrokerSettings, new_client_id
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.adapters.storage.store import FILE_NAME, Store, StoreError


class Identity(msgspec.Struct):
    """What a folder remembers of its service. One of version 1 has only the first three fields."""

    client_id: str = ""
    topics: list[str] = []
    """Every filter that the session has been subscribed to, including dropped ones."""
    settings: bytes = msgspec.msgpack.encode({})
    name: str = ""
    account: str = ""
    filters: list[str] = []
    """The filters in the present settings."""

    def read_settings(self) -> Settings:
        return msgspec.msgpack.decode(self.settings, type=Settings)

    def under(self, settings: Settings) -> "Identity":
        """The identity under new settings. The name and client id stay, unless those set them."""
        broker, filters = settings.broker, sorted(set(settings.broker.topics))
        client_id = self.client_id or new_client_id()
        name = self.name or _default_name(broker, self.topics or filters)
        if settings.service.state and not self.client_id:
            # Services with the same topics but folders of their own must not share a status.
            name += f"-{client_id[-6:]}"
        # Only the sections that bear on reports are needed to read the folder back.
        kept = msgspec.structs.replace(
            settings, broker=BrokerSettings(), service=ServiceSettings(), control=()
        )
        return Identity(
            broker.client_id or client_id,
            sorted({*filters, *self.topics}),
            msgspec.msgpack.encode(kept),
            settings.service.name or name,
            _account_of(broker),
            filters,
        )


def service_name(settings: Settings) -> str:
    """The name in the settings, or a default. A running service puts its saved name in them."""
    return settings.service.name or _default_name(settings.broker, settings.broker.topics)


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other processes out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / "lock", timeout=0, thread_local=False):
            yield
    except filelock.Timeout:
        raise StoreError(
            f"{folder} is in use by another stream-kde; stop it, or choose another folder"
        ) from None


def _default_name(broker: BrokerSettings, topics: Iterable[str]) -> str:
    """A readable name that differs between brokers, users and sets of topic filters."""
    topics = sorted(set(topics))
    digest = hashlib.sha256(repr((str(broker.address), broker.user, topics)).encode()).hexdigest()
    words = re.findall(r"[A-Za-z0-9]+", " ".join([broker.address.host, *topics]))
    return f"{'-'.join(words)[:40].rstrip('-')}-{digest[:10]}"


def _default_folders(broker: BrokerSettings) -> Iterator[tuple[Path, list[str]]]:
    """The folders with default names that belong to this broker and user, and their topics."""
    for path in _home().glob(f"*-{'[0-9a-f]' * 10}/{FILE_NAME}"):
        with suppress(StoreError), closing(Store(path.parent)) as store:
            saved, _ = store.load(Identity)
            is_named_so = path.parent.name == _default_name(broker, saved.topics)
            if is_named_so or saved.account == _account_of(broker):
                yield path.parent, saved.filters or saved.topics


def _account_of(broker: BrokerSettings) -> str:
    return f"{broker.user or ''}@{broker.address}"


def _covers(wide: Sequence[str], narrow: Sequence[str]) -> bool:
    return bool(narrow) and all(any(matches(each, one) for each in wide) for one in narrow)


def _in_use(folder: Path) -> bool:
    with suppress(StoreError, OSError), locked(folder):
        return False
    return True


def _home() -> Path:
    return platformdirs.user_state_path("stream-kde", appauthor=False)
