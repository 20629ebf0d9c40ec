"""What is kept for a series beside its estimator: when it was heard, its history and its alerts."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from stream_kde.adapters.pipeline.shelf import switch_history
from stream_kde.adapters.pipeline.silences import Silences
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.changes.events import Event

if TYPE_CHECKING:
    from stream_kde import StreamKDE
    from stream_kde.changes.alerts import Alerts


class Watching(NamedTuple):
    """What a pipeline wants of one series."""

    silences: Silences | None = None
    alerts: EventSettings | None = None
    tell: Callable[[Event], None] = lambda _: None
    history: bool = False
    archived: bool = False


UNWATCHED = Watching()


def start_watching(
    name: str,
    estimator: "StreamKDE",
    settings: TopicSettings,
    watching: Watching,
    saved: bytes | None,
) -> "Alerts | None":
    """Turn the estimator's history on or off, and return its alerts if they are wanted."""
    from stream_kde.history.recorder import Recorder  # which loads numba

    switch_history(estimator, Recorder(watching.archived) if watching.history else None)
    if not (wanted := watching.alerts):
        return None
    from stream_kde.changes.alerts import Alerts

    return Alerts(
        name,
        estimator,
        watching.tell,
        saved,
        spec=settings.spec,
        threshold=wanted.threshold,
        quiet=wanted.quiet,
    )
