"""The `[service]` section of the settings."""

from typing import Annotated

import msgspec

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class ServiceSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the service keeps its state, how often it reports, and where it answers HTTP."""

    state: str | None = None
    trial: bool = False
    every: Seconds = 10.0
    checkpoint: Seconds = 900.0
    idle: Seconds = 3600.0
    http: str | None = None
