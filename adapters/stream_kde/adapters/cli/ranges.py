"""What the commands that take a range of time share."""

import time
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import setting

if TYPE_CHECKING:
    from stream_kde.adapters.history.time_ranges import Calendar
    from stream_kde.adapters.settings import Settings

FROM = click.option(
    "--from", "start", metavar="TIME", help="Such as '2026-03-01 06:00', or 7d for so long ago."
)
TO = click.option("--to", "end", metavar="TIME", help="The end of that range, itself left out.")
ZONE = setting(
    "--timezone", "file.timezone", metavar="ZONE", help="Of those times.  [default: UTC]"
)


def calendar_of(settings: "Settings") -> "Calendar":
    from stream_kde.adapters.history.time_ranges import Calendar

    return Calendar(settings.file.timezone or settings.override.timezone, time.time())
