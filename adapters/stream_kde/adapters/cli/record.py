"""`stream-kde record`: save live traffic for `replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import BROKER, TOPIC, Duration, with_settings

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="FILE",
    help="Write here, or add to an earlier recording.  [default: standard output]",
)
@click.option(
    "--duration",
    type=Duration(0, 1e9, min_open=True),
    help="Stop after this long.",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many messages.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a run of files here instead, and lose no message in a crash or a restart.",
)
@click.option(
    "--roll", type=Duration(0.01, 1e9), default="1min", show_default=True, help="Time to a file."
)
@with_settings(TOPIC, *BROKER)
def record(
    *,
    settings: "Settings",
    output: str,
    duration: float | None,
    count: int | None,
    folder: Path | None,
    roll: float,
) -> None:
    """Save live messages, as `mosquitto_sub -F %j` does, until Ctrl-C."""
    from stream_kde.adapters.mqtt.connection import run_loop, until_signalled
    from stream_kde.adapters.service.recording import Recorder, open_log
    from stream_kde.adapters.service.rolling import RollingRecorder

    if not settings.broker.topics:
        raise click.UsageError("give at least one --topic, such as --topic 'sensors/#'")
    if folder and (count or output != "-"):
        raise click.UsageError("--folder goes with neither --output nor --count")
    with open_log(output) as file:
        recorder = RollingRecorder(folder, roll) if folder else Recorder(file, count)
        run_loop(until_signalled(recorder.run(settings.broker, duration)))
    click.echo(f"Recorded {recorder.messages:,} messages.", err=True)
