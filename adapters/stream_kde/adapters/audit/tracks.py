"""Keeps each estimator's readings in a temporary file, so that they can be gone over again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.clock.held import Held
from stream_kde.estimator import StreamKDE
from stream_kde.plans.thinning import signal_of


class Track:
    """One series' readings, in the order and with the holds that its estimator gave them."""

    def __init__(self, estimator: StreamKDE, spool: Spool) -> None:
        self._estimator, self._spool = estimator, spool
        self._places: list[Place] = []
        estimator._tap = lambda held: self._places.append(spool.put(held))

    def __iter__(self) -> Iterator[Held]:
        # Asking for the timeline hands on any readings that the estimator has buffered.
        last = self._estimator._timeline.copy().finish()
        yield from map(self._spool.get, self._places)
        yield from filter(None, [last])

    def signal(self) -> Iterator[Held]:
        """What was estimated: the same readings, or a counter's rates."""
        return signal_of(self, self._estimator.settings)


@contextmanager
def tracking(pipeline: Pipeline, wanted: Callable[[str], bool]) -> Iterator[dict[str, Track]]:
    """Yields a dict that gains a track for each wanted series as the pipeline meets it."""

    def follow(name: str, estimator: StreamKDE) -> None:
        if wanted(name):
            tracks[name] = Track(estimator, spool)

    tracks: dict[str, Track] = {}
    with Spool() as spool:
        pipeline.on_estimator.append(follow)
        yield tracks
