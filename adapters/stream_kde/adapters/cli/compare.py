"""`stream-kde compare`: how two files, two series or two ranges of time differ."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.files import FILE_FLAGS, check_page, page_flag, reading, tell
from stream_kde.adapters.cli.options import COUNTER, WHICH_STATE, with_settings
from stream_kde.adapters.cli.ranges import FROM, TO, calendar_of

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@click.argument("given", metavar="[FILE] A B", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print each comparison as a JSON line.")
@page_flag("Also write a web page with the densities laid over each other.")
@click.option("--series", "only", metavar="SERIES", multiple=True, help="Compare only these.")
@FROM
@TO
@with_settings(*FILE_FLAGS, COUNTER, *WHICH_STATE)
def compare(
    *,
    settings: "Settings",
    given: tuple[str, ...],
    as_json: bool,
    page: Path | None,
    only: tuple[str, ...],
    start: str | None,
    end: str | None,
) -> None:
    """Say which distributions differ between A and B, and by how much.

    A and B are two files. Or they are two series, topics or columns, or two ranges of time
    written FROM..TO, in FILE if one is given and otherwise in the saved state.

    \b
      stream-kde compare march.csv april.csv
      stream-kde compare plant/pump1 plant/pump2 --from 7d
      stream-kde compare log.csv ..2026-03-08 2026-03-08..
      stream-kde compare 14d..7d 7d..
    """
    if len(given) not in (2, 3):
        raise click.UsageError("give A and B, after a FILE if they are in one")
    import msgspec

    from stream_kde.adapters.history.sides import Side, paired, read_recording, read_state
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.views.changes import show_comparisons

    if page:
        for name in given:
            check_page(page, name)
    (*path, a, b), calendar = given, calendar_of(settings)
    sides = [Side(title, "#", calendar.range(start, end), only) for title in (a, b)]
    files = [(name, sides) for name in path]
    if not path and (_is_file(a) or _is_file(b)):
        # Series are named after their file, so both files go by the first one's name.
        name = settings.file.name or Path(a).name.partition(".")[0] or "file"
        file = msgspec.structs.replace(settings.file, name=name)
        settings = msgspec.structs.replace(settings, file=file)
        files = [(side.title, [side]) for side in sides]
    else:
        for side in sides:
            if ".." in side.title and "/" not in side.title:
                side.range = calendar.range(*side.title.split("..", 1)).within(side.range)
            else:
                side.name = side.title
    with compiling_explained():
        for name, its_sides in files:
            with reading(name, settings) as recording:
                read_recording(recording, its_sides)
        if not files:
            read_state(settings, sides)
        rows, alone = paired(*sides)
    tell([f"{name!r} is on one side only." for name in alone])
    if page:
        from stream_kde.adapters.views.page.document import write_comparison

        write_comparison(page, (a, b), rows)
        tell([f"Wrote {page}."])
    if not as_json:
        show_comparisons((a, b), rows)
    for row in rows if as_json else ():
        figures = msgspec.structs.asdict(row.comparison) | {"verdict": row.comparison.verdict}
        quantiles = {"a": row.a.quantiles, "b": row.b.quantiles}
        click.echo(msgspec.json.encode({"series": row.series, **figures, "quantiles": quantiles}))


def _is_file(text: str) -> bool:
    return text == "-" or (Path(text).exists() and not Path(text).is_dir())
