"""The `[service]` section of the settings."""

from typing import Annotated

import msgspec

from stream_kde.adapters.settings.duration_keys import DURATION

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9), DURATION]
LOOPBACK = "127.0.0.1"


class ServiceSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the service keeps its state, how often it reports, and where it answers HTTP."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")] | None = None
    state: str | None = None
    trial: bool = False
    every: Seconds | None = None
    checkpoint: Seconds = 21_600.0
    idle: Seconds = 3_600.0
    resident: Annotated[int, msgspec.Meta(ge=1)] = 20_000
    http: str | int | None = None
    token_file: str | None = None

    def __post_init__(self) -> None:
        if self.http is not None:
            listen_address(self.http)


def listen_address(address: str | int) -> tuple[str, int]:
    """The host and port of `[HOST:]PORT`."""
    host, _, port = str(address).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError(f"http should be PORT or HOST:PORT, not {address!r}")
    return host.strip("[]") or LOOPBACK, int(port)
