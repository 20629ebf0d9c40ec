"""`stream-kde reset`: forget saved series."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import WHICH_STATE, with_settings
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.names import selects

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@click.argument("patterns", metavar="SERIES...", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Do not ask before resetting what a filter covers.")
@with_settings(*WHICH_STATE)
def reset(*, settings: "Settings", patterns: tuple[str, ...], yes: bool) -> None:
    """Forget series, whether or not the service is running.

    SERIES is a name as `show` prints it, a topic, or a filter such as 'plant/#'. A series' next
    reading starts it afresh.
    """
    from stream_kde.adapters.storage.folder import find_state
    from stream_kde.adapters.storage.store import Store

    folder = find_state(settings)
    with closing(Store(folder)) as store:
        saved = {name for name, (_, kept) in store.positions().items() if kept}
        # Exact names need no replay of the journal, which takes time.
        names = set(patterns) if saved.issuperset(patterns) else _covered(folder, patterns)
        if not (yes or names.issubset(patterns)):
            click.confirm(f"Forget {len(names):,} series, from {min(names)!r} on?", abort=True)
        store.request_resets(names)
    for name in sorted(names):
        click.echo(f"Reset {name!r}.")


def _covered(folder: Path, patterns: tuple[str, ...]) -> set[str]:
    from stream_kde.adapters.storage.recovery import saved_pipeline

    with saved_pipeline(folder) as pipeline:
        known = set(pipeline.series)
    names: set[str] = set()
    for pattern in patterns:
        found = {pattern} & known or {name for name in known if selects([pattern], name)}
        if not found:
            raise UserError(f"{folder} holds no series {pattern!r}; nothing was reset")
        names |= found
    return names
