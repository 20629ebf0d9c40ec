"""`stream-kde show`: reports from saved state."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import (
    FULL,
    JSON_REPORTS,
    PATTERNS,
    WHICH_STATE,
    with_settings,
)
from stream_kde.adapters.cli.ranges import FROM, TO, ZONE, calendar_of
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.history.time_ranges import Calendar, Range
    from stream_kde.adapters.settings import Settings


@click.command()
@PATTERNS
@JSON_REPORTS
@FULL
@FROM
@TO
@with_settings(ZONE, *WHICH_STATE)
def show(
    *,
    settings: "Settings",
    patterns: tuple[str, ...],
    as_json: bool,
    full: bool,
    start: str | None,
    end: str | None,
) -> None:
    """Report on saved series, whether or not the service is running.

    SERIES is a name, a topic or a filter such as 'plant/#'. Without one, all are shown. With
    --from or --to, it shows their distribution over that range of their history.
    """
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.storage.folder import find_state
    from stream_kde.adapters.storage.recovery import saved_reports
    from stream_kde.adapters.views import terminal

    folder = find_state(settings)
    if start or end:
        calendar = calendar_of(settings)
        with compiling_explained():
            _show_range(folder, patterns, calendar.range(start, end), calendar, as_json)
        return
    shown = []
    with compiling_explained():
        for report in saved_reports(folder, patterns or ("#",), now=time.time()):
            if as_json:
                click.echo(report.to_json())
            shown.append(report)
    if not shown:
        raise UserError(f"{folder} holds no {'such ' * bool(patterns)}series")
    if not as_json:
        terminal.show(shown, full=full)


def _show_range(
    folder: Path, patterns: tuple[str, ...], wanted: "Range", calendar: "Calendar", as_json: bool
) -> None:
    import msgspec

    from stream_kde.adapters.history.archive import summaries
    from stream_kde.adapters.storage.recovery import saved_reports
    from stream_kde.adapters.views.changes import show_summaries

    reports = saved_reports(folder, patterns or ("#",), estimates=True)
    if not (found := list(summaries(folder, reports, wanted))):
        raise UserError(f"{folder} holds no {'such ' * bool(patterns)}history in that range")
    if as_json:
        click.echo(msgspec.json.Encoder().encode_lines(found), nl=False)
    else:
        show_summaries(found, calendar)
