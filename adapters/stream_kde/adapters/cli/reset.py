"""`stream-kde reset`: forget one saved series."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from stream_kde.adapters.cli.options import WHICH_STATE, with_settings
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.settings import Settings


@click.command()
@click.argument("names", metavar="SERIES...", nargs=-1, required=True)
@with_settings(*WHICH_STATE)
def reset(*, settings: "Settings", names: tuple[str, ...]) -> None:
    """Forget a series, whether or not the service is running.

    Its next reading starts it afresh. Give whole names, as `show` prints them.
    """
    from stream_kde.adapters.service.folder import find_state
    from stream_kde.adapters.service.recovery import saved_pipeline
    from stream_kde.adapters.service.store import Store

    folder = find_state(settings)
    with closing(Store(folder)) as store:
        if unknown := set(names) - store.positions().keys():
            with saved_pipeline(folder) as pipeline:
                unknown -= set(pipeline.series)
        if unknown:
            raise UserError(f"{folder} holds no series {min(unknown)!r}; nothing was reset")
        for name in names:
            store.request_reset(name)
            click.echo(f"Reset {name!r}.")
