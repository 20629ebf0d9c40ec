"""The `stream-kde` command. Each command has a module, and imports what is heavy when it runs."""

import logging
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

import click

from stream_kde.adapters.errors import UserError

_SHARED = "files", "options", "ranges"  # the modules that hold no command
_PASSWORD = re.compile(r"([\w/]:)(?!//)\S+@")  # as in mqtt://user:password@host


class _Commands(click.Group):
    """Finds the command `name` in the module `name` of this package."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in iter_modules(__path__) if module.name not in _SHARED]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(_PASSWORD.sub(r"\1...@", str(error))) from None
        except click.UsageError as error:
            if _PASSWORD.search(message := error.format_message()):
                raise click.UsageError(_PASSWORD.sub(r"\1...@", message), error.ctx) from None
            raise


class _StandardError(logging.Handler):
    """Logs to whatever `sys.stderr` is at the moment, since a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stream-kde")
def main() -> None:
    """The live distribution of every MQTT sensor, and how often it is worth sampling."""
    # Our matrices are small, so NumPy's extra threads would only burn CPU time waiting.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s", handlers=[_StandardError()])
    logging.getLogger("stream_kde").setLevel(logging.INFO)
