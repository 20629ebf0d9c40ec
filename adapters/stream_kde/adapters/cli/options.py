"""Flags that commands share. Most override one key of the settings file."""

import functools
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stream_kde.durations import seconds

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
_SEPARATOR = "__"


class _NumberRange(click.FloatRange):
    """Also refuses nan, which passes click's own range check."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if math.isnan(number := float(super().convert(value, param, ctx))):
            self.fail("nan is not a number", param, ctx)
        return number


class Duration(_NumberRange):
    """Seconds, or such as 10min."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return super().convert(seconds(value), param, ctx)
        except ValueError as error:
            self.fail(str(error), param, ctx)


POSITIVE = _NumberRange(1e-9)
DURATION = Duration(1e-9)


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
    from stream_kde.adapters.settings import Settings, SettingsError, load_settings
    from stream_kde.adapters.settings.overrides import with_overrides

    keys = {key.replace(_SEPARATOR, "."): value for key, value in given.items()}
    try:
        return with_overrides(load_settings(config) if config else Settings(), keys)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None


def _inline_table(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tomllib.loads(f"table = {{{text}}}")["table"]
    except tomllib.TOMLDecodeError:
        raise click.BadParameter("it should look like 'n=1000, r=2'") from None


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
    setting("--client-id", "broker.client_id", help="The service's; others add six characters."),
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
# The broker and the topics name the default state folder.
WHICH_STATE = (STATE, *BROKER[:2], TOPIC)

PAPER = setting(
    "--paper",
    "override.paper",
    metavar="'KEY=VALUE, ...'",
    callback=_inline_table,
    help="Also apply the paper's printed rules. Giving r, gamma, both or neither picks the "
    "scheme; see docs/method.md.",
)
PERIOD = setting(
    "--period",
    "override.period",
    type=DURATION,
    help="Keep the distribution of each such period, such as 1d.",
)
MAX_HOLD = setting(
    "--max-hold",
    "override.max_hold",
    type=DURATION,
    help="The longest that a working sensor stays quiet. A longer silence is an outage.",
)
COUNTER = setting(
    "--counter",
    "override.counter",
    is_flag=True,
    help="The values are cumulative counts: estimate their rate per second.",
)
SPEC = setting(
    "--spec",
    "override.spec",
    type=(float, float),
    metavar="LOW HIGH",
    help="Limits that the values should stay within; inf leaves an end open.",
)
ERROR = setting(
    "--error",
    "override.error",
    type=float,
    metavar="SHARE",
    help="The largest gap allowed in a period's cdf.  [default: 0.05]",
)
ESTIMATOR = (
    setting(
        "--window",
        "override.window",
        type=DURATION,
        help="Remember only this long.",
    ),
    setting("--n", "override.n", type=int, metavar="READINGS", help="A budget to advise for."),
    PERIOD,
    ERROR,
    COUNTER,
    MAX_HOLD,
    SPEC,
    PAPER,
)

PATTERNS = click.argument("patterns", metavar="[SERIES]...", nargs=-1)
JSON_REPORTS = click.option(
    "--json", "as_json", is_flag=True, help="Print each series' report as a JSON line."
)
FULL = click.option("--full", is_flag=True, help="Describe every series, however many there are.")
