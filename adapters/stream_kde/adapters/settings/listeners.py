"""The `[page]`, `[events]`, `[gauges]` and `[home_assistant]` sections of the settings."""

from typing import Annotated

import msgspec

from stream_kde.adapters.names import selects
from stream_kde.adapters.settings.duration_keys import DURATION

PAGE_PORT = 8765


class PageSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    enabled: bool = False


class _ForSomeSeries(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    enabled: bool = False
    series: tuple[str, ...] = ("#",)

    def covers(self, series: str) -> bool:
        return selects(self.series, series)


class EventSettings(_ForSomeSeries, frozen=True, kw_only=True):
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.999
    quiet: Annotated[float, msgspec.Meta(ge=0, le=1e9), DURATION] = 300.0
    drift: bool = False


class CappedSettings(_ForSomeSeries, frozen=True, kw_only=True):
    """For `[gauges]`, and whatever else costs another system something for each series."""

    limit: Annotated[int, msgspec.Meta(ge=1)] = 100


class HomeAssistantSettings(CappedSettings, frozen=True, kw_only=True):
    prefix: Annotated[str, msgspec.Meta(pattern=r"\A[\w.-]+(/[\w.-]+)*\Z")] = "homeassistant"
