"""The `[relay]` section of the settings. The promises are keys of each topic's table."""

from typing import Annotated, ClassVar

import msgspec

from stream_kde.adapters.settings.broker import BrokerSettings

DEFAULT_PREFIX = "thinned"
# Levels of a topic, with no wildcard or control character, and no $ first.
_PREFIX = r"\A(?!\$)[^/+#\x00-\x1f\x7f-\x9f]+(/[^/+#\x00-\x1f\x7f-\x9f]+)*\Z"


class FarBrokerSettings(BrokerSettings, frozen=True, kw_only=True):
    """`[relay.to]`. It has its own password, so that neither broker is sent the other's."""

    password_variable: ClassVar[str] = "STREAM_KDE_TO_PASSWORD"
    url: str


class RelaySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A service relays if `to` is set."""

    to: FarBrokerSettings | None = None
    prefix: Annotated[str, msgspec.Meta(pattern=_PREFIX, max_length=200)] | None = None
    max_waiting_bytes: Annotated[int, msgspec.Meta(ge=1 << 16)] = 1 << 30

    def __post_init__(self) -> None:
        if self.to and not isinstance(self.to, FarBrokerSettings):
            raise TypeError("`to` should be a FarBrokerSettings")
        if self.to and self.to.topics:
            raise ValueError("topics belong under [broker], not [relay.to]")
