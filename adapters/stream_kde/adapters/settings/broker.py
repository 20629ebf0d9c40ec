"""The `[broker]` section of the settings."""

import os
import re
import secrets
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from stream_kde.adapters.names import OUTPUT_PREFIX

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
# Brokers hang up on control characters. Surrogates stand for bytes that were not UTF-8.
_NOT_IN_MQTT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_AWS_LEVELS = 8


def new_client_id() -> str:
    """A random id of at most 23 letters and digits, which every MQTT 3.1.1 broker must accept."""
    return f"streamkde{secrets.token_hex(7)}"


class Address(NamedTuple):
    """Where a broker listens. It holds no credentials, so it is safe to log."""

    scheme: str
    host: str
    port: int
    path: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"

    @property
    def secure(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")


class BrokerSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to reach the broker, and which topic filters to subscribe to."""

    password_variable: ClassVar[str] = "STREAM_KDE_PASSWORD"
    url: str = "mqtt://localhost:1883"
    topics: tuple[str, ...] = ()
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,128}\Z")] | None = None
    exact_id: bool = False
    topic_levels: Annotated[int, msgspec.Meta(ge=3)] | None = None
    keepalive: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 30

    def __post_init__(self) -> None:
        if not self.address.secure and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError("certificates need a broker address that starts mqtts:// or wss://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not self.user:
            raise ValueError("password_file needs a username")
        for topic in self.topics:
            _check_filter(topic)

    @property
    def address(self) -> Address:
        # No message here repeats the URL, which may hold a password.
        try:
            parts = urlsplit(self.url if "://" in self.url else f"mqtt://{self.url}")
            port = parts.port
            (parts.hostname or "").encode("idna")  # as a socket will, refusing 10.0..1
        except ValueError:
            raise ValueError("the broker address should look like mqtt://HOST:PORT") from None
        if parts.password is not None:
            raise ValueError(
                "the broker address holds a password, which other users could see; "
                f"put it in {self.password_variable} or a password file"
            )
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError(
                "the broker address needs mqtt://, mqtts://, ws:// or wss:// and a host"
            )
        path = (parts.path or "/mqtt") if parts.scheme.startswith("ws") else ""
        return Address(parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme], path)

    @property
    def user(self) -> str | None:
        return self.username or unquote(urlsplit(self.url).username or "") or None

    def passing_id(self) -> str:
        """An id for a temporary connection. Using the service's id would disconnect the service."""
        if not self.client_id:
            return new_client_id()
        return self.client_id if self.exact_id else self.client_id + secrets.token_hex(3)

    def fitted(self, topic: str) -> str:
        """Fit a topic of ours to the broker's limit on levels, by joining some with %2F.

        With a limit of 3, stream_kde/a/b/estimate becomes stream_kde/a%2Fb/estimate.
        """
        aws = self.address.host.endswith((".amazonaws.com", ".amazonaws.com.cn"))
        most, levels = self.topic_levels or (aws and _AWS_LEVELS), topic.split("/")
        if not most or len(levels) <= most or levels[0] != OUTPUT_PREFIX:
            return topic
        return "/".join([*levels[: most - 2], "%2F".join(levels[most - 2 : -1]), levels[-1]])

    def password(self) -> str | None:
        """Read at each connection, so that it is never part of the settings and can be rotated."""
        if self.password_file:
            return Path(self.password_file).read_text(encoding="utf-8-sig").rstrip("\r\n")
        return os.environ.get(self.password_variable)


def _check_filter(topic: str) -> None:
    levels = topic.split("/")
    if levels[0] == "$share":
        raise ValueError(
            f"{topic!r} is a shared subscription, which would split each series between "
            "consumers; give each process its own topic filter"
        )
    inside_a_level = any(len(level) > 1 and ("+" in level or "#" in level) for level in levels)
    if _NOT_IN_MQTT.search(topic):
        raise ValueError(f"{topic!r} holds a character that no topic may")
    if not topic or inside_a_level or "#" in levels[:-1]:
        raise ValueError(
            f"{topic!r} is not a topic filter: + stands for one whole level, # for the last ones"
        )
