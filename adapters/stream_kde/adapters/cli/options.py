"""Flags that commands share. Each overrides one key of the settings file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
_SEPARATOR = "__"


def setting(flag: str, key: str, **attributes: Any) -> Decorator:
    """A flag that overrides `key`, written `section.name`, when it is given."""
    return click.option(flag, key.replace(".", _SEPARATOR), default=None, **attributes)


def with_settings(*flags: Decorator) -> Decorator:
    """Add `--config` and `flags` to a command, which receives their result as `settings`."""
    config = click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A TOML file of settings. Flags override it.",
    )

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(*arguments: Any, config: Path | None, **values: Any) -> Any:
            given = {key: values.pop(key) for key in list(values) if _SEPARATOR in key}
            return command(*arguments, settings=_resolve(config, given), **values)

        decorated: Command = call
        for flag in reversed((*flags, config)):
            decorated = flag(decorated)
        return decorated

    return decorate


def _resolve(config: Path | None, given: dict[str, Any]) -> Any:
    from stream_kde.adapters.settings import Settings, load_settings

    try:
        plain = msgspec.to_builtins(load_settings(config) if config else Settings())
        for key, value in given.items():
            if value is not None and value != ():
                section, name = key.split(_SEPARATOR)
                plain.setdefault(section, {})[name] = value
        return msgspec.convert(plain, Settings)
    except (ValueError, msgspec.ValidationError) as error:
        raise click.UsageError(str(error)) from None


_FILE = click.Path(exists=True, dir_okay=False)

BROKER = (
    setting(
        "--broker",
        "broker.url",
        metavar="URL",
        help="mqtt://, mqtts://, ws:// or wss://HOST:PORT.  [default: mqtt://localhost:1883]",
    ),
    setting("--username", "broker.username", help="The password is in STREAM_KDE_PASSWORD."),
    setting("--password-file", "broker.password_file", type=_FILE, help="Or it is in this file."),
    setting("--ca-file", "broker.ca_file", type=_FILE, help="Trust this authority for TLS."),
    setting("--cert-file", "broker.cert_file", type=_FILE, help="A client certificate."),
    setting("--key-file", "broker.key_file", type=_FILE, help="The client certificate's key."),
)
TOPIC = setting(
    "--topic",
    "broker.topics",
    metavar="FILTER",
    multiple=True,
    help="A topic filter to subscribe to, such as 'sensors/#'. May be repeated.",
)
STATE = setting(
    "--state",
    "service.state",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Where state is kept.  [default: a folder for this broker and these topics]",
)
