"""The settings file: one section for each adapter, and a table for each topic pattern."""

import tomllib
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec import structs

from stream_kde.adapters.errors import UserError
from stream_kde.adapters.names import matches, topic_of
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.settings.control import ControlSettings
from stream_kde.adapters.settings.duration_keys import Seconds, converted
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.adapters.settings.listeners import (
    PAGE_PORT,
    CappedSettings,
    EventSettings,
    HomeAssistantSettings,
    PageSettings,
)
from stream_kde.adapters.settings.relay import RelaySettings
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.adapters.settings.topics import RoleName, holds_no_readings
from stream_kde.printed.paper_settings import PaperSettings

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e15)]
Share = Annotated[float, msgspec.Meta(ge=1e-6, lt=1)]
Fields = tuple[str, ...]


class SettingsError(UserError, ValueError):
    """The settings cannot be read, or ask for something impossible."""


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[limits]` section. A message or a new series that exceeds one is refused and counted."""

    series: Count = 200_000
    payload_bytes: Count = 1 << 20
    depth: Annotated[int, msgspec.Meta(ge=1, le=100)] = 16
    fields: Count = 10_000
    name_length: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1_000


class _Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a topic's table that apply to whole messages, and so not to one field."""

    ignore: bool | None = None
    include: Fields | None = None
    exclude: Fields | None = None
    identity: Fields | None = None
    roles: dict[str, RoleName] | None = None
    joint: tuple[Annotated[Fields, msgspec.Meta(min_length=2)], ...] | None = None
    time: str | None = None
    timezone: str | None = None
    clock: Literal["auto", "arrival", "device"] | None = None
    step: str | Positive | None = None
    rate: str | Positive | None = None
    booleans: bool | None = None
    units: bool | None = None
    decimal_comma: bool | None = None
    rebirth: bool | None = None


class TopicSettings(_Decoding, frozen=True, kw_only=True):
    """How to read a topic's messages and estimate its series. None leaves a key as it was."""

    missing: tuple[float | Annotated[str, msgspec.Meta(pattern=r"^none$|.=.")], ...] | None = None
    unit: str | None = None
    n: Count | None = None
    window: Seconds | None = None
    inflation: Positive | None = None
    max_hold: Seconds | None = None
    bounds: tuple[float, float] | None = None
    circular: tuple[float, float] | None = None
    at: tuple[tuple[float, ...], ...] | None = None
    period: Seconds | None = None
    error: Positive | None = None
    counter: bool | None = None
    spec: tuple[float, float] | None = None
    history: bool | None = None
    paper: PaperSettings | None = None
    # The relay's promises, beside `period`, `error` and `spec`.
    total_error: Share | None = None
    peak_error: Share | None = None
    lag_error: Share | None = None
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=1e300)] | None = None
    heartbeat: Seconds | None = None

    def __post_init__(self) -> None:
        if self.step is not None and self.rate is not None:
            raise ValueError("give step or rate, not both")
        if any(len(set(fields)) < len(fields) for fields in self.joint or ()):
            raise ValueError("joint lists a field twice in one series")
        if self.spec and not (self.spec[0] <= self.spec[1] or self.circular):
            raise ValueError("spec must be [low, high], with -inf or inf for an open end")
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise ValueError(
                    f"timezone {self.timezone!r} is unknown; it should look like 'Europe/Paris'"
                ) from None

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    def given(self) -> dict[str, Any]:
        """The keys that are set."""
        return {key: value for key, value in structs.asdict(self).items() if value is not None}


_RIVALS = {"step": "rate", "rate": "step", "bounds": "circular", "circular": "bounds"}
_IGNORED, _WANTED = TopicSettings(ignore=True), TopicSettings(ignore=False)


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The whole file. `Settings()` is every default."""

    broker: BrokerSettings = msgspec.field(default_factory=BrokerSettings)
    service: ServiceSettings = msgspec.field(default_factory=ServiceSettings)
    file: FileSettings = msgspec.field(default_factory=FileSettings)
    page: PageSettings = PageSettings()
    events: EventSettings = EventSettings()
    gauges: CappedSettings = CappedSettings()
    home_assistant: HomeAssistantSettings = HomeAssistantSettings()
    relay: RelaySettings = msgspec.field(default_factory=RelaySettings)
    control: tuple[ControlSettings, ...] = ()
    limits: Limits = Limits()
    topic: dict[str, TopicSettings] = {}
    override: TopicSettings = TopicSettings()

    def __post_init__(self) -> None:
        if (self.page.enabled or self.gauges.enabled) and self.service.http is None:
            structs.force_setattr(self, "service", structs.replace(self.service, http=PAGE_PORT))
        for pattern, table in self.topic.items():
            levels = pattern.split("/")
            if "*" in levels or "#" in levels[:-1]:
                raise ValueError(
                    f"[topic.{pattern!r}] would match nothing: + stands for one level, "
                    "and a final # for the rest"
                )
            if _is_series_pattern(pattern) and (
                keys := table.given().keys() & _Decoding.__struct_fields__
            ):
                raise ValueError(
                    f"[topic.{pattern!r}] names a field, but {min(keys)} applies to whole topics"
                )

    @property
    def shows_incidents(self) -> bool:
        """Whether the page, the gauges or Home Assistant is on. They need every series' alerts."""
        return self.page.enabled or self.gauges.enabled or self.home_assistant.enabled

    def for_topic(self, topic: str) -> TopicSettings:
        """All the `[topic]` tables whose pattern matches, merged. A later table's keys win."""
        return self._merged(topic, None)

    def for_series(self, series: str) -> TopicSettings:
        """As `for_topic`, and with the tables whose patterns name this field or device."""
        return self._merged(unquote(topic_of(series)), series)

    def asks_to_ignore(self, topic: str) -> bool:
        """Whether the settings ignore a topic explicitly, and not just by default as a command."""
        tables = [table for pattern, table in self.topic.items() if matches(pattern, topic)]
        return bool(_laid_over(_WANTED, [*tables, self.override]).ignore)

    def overridden(self, **keys: Any) -> "Settings":
        """These settings with `keys` laid over every topic's. None means not given."""
        override = _laid_over(self.override, [TopicSettings(**keys)])
        return structs.replace(self, override=override)

    def _merged(self, topic: str, series: str | None) -> TopicSettings:
        commanded = any(matches(rule.command_filter, topic) for rule in self.control)
        tables = [_IGNORED] if commanded or holds_no_readings(topic) else []
        for pattern, table in self.topic.items():
            name = series if _is_series_pattern(pattern) else topic
            if name is not None and matches(pattern, name):
                # Command topics are ignored by default, unless a table for them has `include`.
                wanted = table.include and holds_no_readings(pattern)
                tables += [_WANTED, table] if wanted else [table]
        return _laid_over(tables[0], [*tables[1:], self.override]) if tables else self.override


def _is_series_pattern(pattern: str) -> bool:
    return topic_of(pattern) != pattern


def _laid_over(base: TopicSettings, tables: Iterable[TopicSettings]) -> TopicSettings:
    for table in tables:
        given = table.given()
        # Of two keys that exclude each other, the later table's wins.
        rivals = {_RIVALS[key]: None for key in given.keys() & _RIVALS.keys()}
        if base.roles and table.roles:
            given["roles"] = base.roles | table.roles
        base = structs.replace(base, **(rivals | given))
    return base


def load_settings(path: str | PathLike[str]) -> Settings:
    """Read a TOML file. Any fault in it is a SettingsError that names the file and the key."""
    where = str(path)
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        plain = tomllib.loads(text)
        # msgspec's own message would not say which of these tables is at fault.
        for pattern, table in plain["topic"].items() if type(plain.get("topic")) is dict else ():
            where = f"{path}, [topic.{pattern!r}]"
            converted(table, TopicSettings)
        where = str(path)
        return converted(plain, Settings)
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; the file holds no-break spaces" if "\xa0" in text else ""
        raise SettingsError(f"{path} is not valid TOML: {error}{hint}") from None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise SettingsError(f"{where}: {error}") from None
