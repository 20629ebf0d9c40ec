"""`stream-kde inspect`: what each field of a file or a topic was taken for, and why."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.files import FILE_FLAGS, reading
from stream_kde.adapters.cli.options import BROKER, DURATION, TOPIC, with_settings

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@click.argument("path", metavar="[FILE]", required=False, type=click.Path(allow_dash=True))
@click.option("--toml", is_flag=True, help="Print the decisions as settings to edit.")
@click.option(
    "--duration", type=DURATION, default="30s", show_default=True, help="To listen to a broker."
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many messages.")
@with_settings(TOPIC, *BROKER, *FILE_FLAGS)
def inspect(
    path: str | None, *, settings: "Settings", toml: bool, duration: float, count: int | None
) -> None:
    """List each field of a file, or of a broker's topics, with its role and the evidence."""
    from stream_kde.adapters.views.inspection import Inspection

    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            _listen(path := str(Path(folder, "messages.jsonl")), settings, duration, count)
        with reading(path, settings) as recording:
            found = Inspection(recording)
            click.echo("\n".join(found.toml() if toml else found.table()))


def _listen(path: str, settings: "Settings", duration: float, count: int | None) -> None:
    from stream_kde.adapters.mqtt.connection import run_loop, until_signalled
    from stream_kde.adapters.service.recording import Recorder, open_log

    if not settings.broker.topics:
        raise click.UsageError("give a FILE, or --broker and at least one --topic")
    with open_log(path) as file:
        recorder = Recorder(file, count)
        run_loop(until_signalled(recorder.run(settings.broker, duration)))
    if not recorder.messages:
        raise click.ClickException("no message came; try another --topic or a longer --duration")
