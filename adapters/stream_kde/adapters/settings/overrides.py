"""Lays flags or arguments over the settings."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stream_kde.adapters.settings import Settings, SettingsError
from stream_kde.adapters.settings.duration_keys import converted


def with_overrides(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """`given` has keys like `service.every`. None or () is a value that was not given."""
    plain = msgspec.to_builtins(settings)
    for key, value in given.items():
        if value is not None and value != ():
            *sections, name = key.split(".")
            table = plain
            for section in sections:
                table[section] = table = table.get(section) or {}
            table[name] = value
    try:
        return converted(plain, Settings)
    except msgspec.ValidationError as error:
        raise SettingsError(str(error)) from None
