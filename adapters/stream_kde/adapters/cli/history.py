"""`stream-kde history`: each series' distribution, hour by hour, as a table."""

from itertools import chain
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import PATTERNS, WHICH_STATE, with_settings
from stream_kde.adapters.cli.ranges import FROM, TO, ZONE, calendar_of
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@PATTERNS
@click.option(
    "--out",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    default="-",
    metavar="FILE",
    help="A .csv or .parquet file.  [default: CSV on standard output]",
)
@FROM
@TO
@with_settings(ZONE, *WHICH_STATE)
def history(
    *, settings: "Settings", patterns: tuple[str, ...], out: str, start: str | None, end: str | None
) -> None:
    """Export the saved history: quantiles for each hour, and for longer spans further back.

    SERIES is a name, a topic or a filter such as 'plant/#'. Without one, all are exported.
    """
    from stream_kde.adapters.history.export import rows_of, write_csv, write_parquet
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.storage.folder import find_state
    from stream_kde.adapters.storage.recovery import saved_reports

    if out != "-" and not out.lower().endswith((".csv", ".parquet")):
        raise click.BadParameter("name a file that ends in .csv or .parquet", param_hint="--out")
    write = write_parquet if out.lower().endswith(".parquet") else write_csv
    folder, wanted = find_state(settings), calendar_of(settings).range(start, end)
    histories = rows_of(folder, saved_reports(folder, patterns or ("#",), estimates=True), wanted)
    with compiling_explained():
        if not (first := next(histories, None)):
            raise UserError(f"{folder} holds no such history")
        try:
            with click.open_file(out, "wb") as file:
                write(file, chain([first], histories))
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise UserError(f"cannot write {out}: {error.strerror}") from None
