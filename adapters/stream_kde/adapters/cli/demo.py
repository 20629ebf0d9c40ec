"""`stream-kde demo`: the whole path, with nothing to set up."""

import math
import sys
from importlib.util import find_spec

import click

from stream_kde.adapters.cli.options import DURATION
from stream_kde.adapters.errors import UserError

_SCRIPTED_SECONDS = 20


@click.command()
@click.option(
    "--duration",
    type=DURATION,
    help="How long the sensors publish.  [default: until Ctrl-C in a terminal, else 20]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every report as a JSON line.")
def demo(*, duration: float | None, as_json: bool) -> None:
    """Watch simulated sensors through a built-in broker."""
    if find_spec("amqtt") is None:
        raise UserError("the demo needs its broker: install stream-kde with the extra [demo]")
    from stream_kde.adapters.demo import Demo
    from stream_kde.adapters.listeners.console import display
    from stream_kde.adapters.mqtt.connection import run_loop, until_signalled
    from stream_kde.adapters.runtime.output import spooled_output
    from stream_kde.adapters.views import terminal

    if duration is None:
        duration = math.inf if sys.stdout.isatty() else _SCRIPTED_SECONDS
    performance = Demo()
    with (
        spooled_output(performance.stopping.set),
        display(as_json=as_json, transient=True) as listener,
    ):
        run_loop(until_signalled(performance.run(duration, [listener])))
    if not as_json:
        click.echo()
        terminal.show(list(performance.reports.values()), full=True)
        for sentence in performance.savings():
            click.secho(f"\n{sentence}", bold=True)
