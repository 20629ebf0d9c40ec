"""What a state folder remembers of its service: the name, the broker session and the settings."""

import hashlib
import re
from collections.abc import Iterable

import msgspec

from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import BrokerSettings, new_client_id
from stream_kde.adapters.storage.store import Store


class Identity(msgspec.Struct):
    """A folder of version 1 has only the first three fields."""

    client_id: str
    topics: list[str]
    """Every filter that the session may still be subscribed to, including dropped ones."""
    settings: bytes
    name: str = ""
    account: str = ""
    filters: list[str] = []
    """The filters in the present settings."""

    def read_settings(self) -> Settings:
        return msgspec.msgpack.decode(self.settings, type=Settings)


def saved_identity(store: Store) -> Identity | None:
    row = store.read("service", Identity.__name__)
    return row and msgspec.msgpack.decode(row.data, type=Identity)


def next_identity(before: Identity | None, settings: Settings) -> Identity:
    """A folder keeps its name and its session, unless the settings give others."""
    broker, topics = settings.broker, sorted(set(settings.broker.topics))
    if before:
        client_id, name = before.client_id, before.name or default_name(broker, before.topics)
    else:
        client_id, name = new_client_id(), default_name(broker, topics)
        # Services with the same topics but folders of their own must not share a status.
        name += f"-{client_id[-6:]}" * bool(settings.service.state)
    reading = Settings(
        limits=settings.limits,
        topic=settings.topic,
        override=settings.override,
        relay=settings.relay,
        # Any of these turns alerts on, whose incidents are in the reports.
        events=settings.events,
        page=settings.page,
        gauges=settings.gauges,
        home_assistant=settings.home_assistant,
    )
    return Identity(
        broker.client_id or client_id,
        sorted({*topics, *(before.topics if before else ())}),
        msgspec.msgpack.encode(reading),
        settings.service.name or name,
        account_of(broker),
        topics,
    )


def account_of(broker: BrokerSettings) -> str:
    return f"{broker.user or ''}@{broker.address}"


def default_name(broker: BrokerSettings, topics: Iterable[str]) -> str:
    """A readable name that differs between brokers, users and sets of topic filters."""
    topics = sorted(set(topics))
    digest = hashlib.sha256(repr((str(broker.address), broker.user, topics)).encode()).hexdigest()
    words = re.findall(r"[A-Za-z0-9]+", " ".join([broker.address.host, *topics]))
    return f"{'-'.join(words)[:40].rstrip('-')}-{digest[:10]}"
