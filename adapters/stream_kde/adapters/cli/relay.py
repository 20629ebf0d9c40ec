"""`stream-kde relay`: pass on only the messages that are needed, between brokers or from a file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.files import FILE_FLAGS, reading, tell
from stream_kde.adapters.cli.options import DURATION, ERROR, PERIOD, SPEC, setting, with_settings
from stream_kde.adapters.cli.run import AS_JSON, SERVICE_FLAGS, run_service
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False)
_FAR_BROKER = (
    setting("--to", "relay.to.url", metavar="URL", help="The broker to pass messages on to."),
    setting(
        "--to-username", "relay.to.username", help="The password is in STREAM_KDE_TO_PASSWORD."
    ),
    *(
        setting(
            f"--to-{name}", f"relay.to.{name.replace('-', '_')}", type=_FILE, help=f"As --{name}."
        )
        for name in ("password-file", "ca-file", "cert-file", "key-file")
    ),
    setting("--to-client-id", "relay.to.client_id", help="Six characters are added to it."),
    setting(
        "--prefix",
        "relay.prefix",
        help="Put before each topic.  [default: none; on one broker, thinned]",
    ),
)
_PROMISES = (
    setting(
        "--tolerance",
        "override.tolerance",
        type=float,
        help="The most that a held value may be off, in the sensor's units.",
    ),
    setting(
        "--heartbeat",
        "override.heartbeat",
        type=DURATION,
        help="Send a sensor's message at least this often.  [default: 1h]",
    ),
    SPEC,
    PERIOD,
    ERROR,
)


@click.command()
@click.argument("path", metavar="[FILE]", required=False)
@click.option(
    "-o", "--output", metavar="OUT", help="Write what FILE would have sent here, or to -."
)
@AS_JSON
@with_settings(*_FAR_BROKER, *_PROMISES, *SERVICE_FLAGS, *FILE_FLAGS)
def relay(*, settings: "Settings", path: str | None, output: str | None, as_json: bool) -> None:
    """Pass on a fraction of the messages, and keep each field's distribution, total and peaks.

    With --topic and --to, it relays between brokers, and does all that `run` does. With FILE, it
    prints what would have been saved. So does --trial for a broker, and it passes nothing on.
    """
    from stream_kde.adapters.settings.overrides import with_overrides

    if path is not None:
        _relay_file(path, output, settings)
        return
    if output:
        raise click.UsageError("--output needs a FILE to read")
    if not (settings.relay.to or settings.service.trial):
        raise click.UsageError("give a FILE, or the broker to relay to with --to URL")
    given = {
        "override.timezone": settings.file.timezone,
        "relay.to.url": None if settings.relay.to else settings.broker.url,
    }
    run_service(with_overrides(settings, given), as_json)


def _is_same_file(path: str, output: Path) -> bool:
    """Under any name, or as standard input."""
    with suppress(OSError):
        given = os.fstat(0) if path == "-" else Path(path).stat()
        return output.is_file() and os.path.samestat(given, output.stat())
    return False


def _relay_file(path: str, output: str | None, settings: "Settings") -> None:
    from stream_kde.adapters.files.relayed import relay_recording
    from stream_kde.adapters.relay.summary import summary_lines
    from stream_kde.adapters.runtime.compiling import compiling_explained

    if output and output != "-" and _is_same_file(path, Path(output)):
        raise click.BadParameter("name a file other than FILE", param_hint="--output")
    with reading(path, settings) as recording, compiling_explained():
        try:
            # A log may hold secrets, so a new file is its owner's alone.
            if output and output != "-" and not Path(output).exists():
                Path(output).touch(0o600)
            with click.open_file(output or os.devnull, "wb") as file:
                relayed = relay_recording(recording, file.write)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise UserError(f"cannot write {output}: {error.strerror}") from None
    if not relayed.total.messages_in:
        raise UserError(f"{path} holds nothing to relay")
    if output == "-":
        tell(summary_lines(relayed))
    else:
        click.echo("\n".join(summary_lines(relayed)))
