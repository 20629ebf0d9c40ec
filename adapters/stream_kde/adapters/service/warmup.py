"""Runs made-up readings through the estimator, so that numba compiles or loads it in advance.

The service does so away from its event loop, a command while it reads its files, and
`hatch_build.py` while a wheel is built.
"""

import threading
from contextlib import suppress
from functools import partial

import numpy as np

from stream_kde.adapters.pipeline.feed import Surroundings
from stream_kde.adapters.pipeline.series import Series
from stream_kde.adapters.runtime.tasks import until
from stream_kde.adapters.settings import Settings, TopicSettings

_READINGS = 6500  # enough to reach the code that an estimator runs only every few thousand
_warmed: set[tuple[str, int]] = set()


async def warm_up(settings: Settings, dimensions: int | None = None) -> None:
    """Run every kind of estimator that the settings ask for, or those of so many dimensions."""

    def exercise() -> None:
        for table in (settings.override, *map(settings.for_topic, settings.topic)):
            for size in [dimensions] if dimensions else {1, *map(len, table.joint or ())}:
                if (repr(table), size) not in _warmed:
                    _exercise(table, size)
                    _warmed.add((repr(table), size))
        if settings.events.enabled or settings.shows_incidents:
            _exercise_changes()
        if settings.relay.to:
            _exercise_relay()

    # Unlike `asyncio.to_thread`, a daemon thread does not make Ctrl-C wait for the compiler.
    thread = threading.Thread(target=exercise, name="stream_kde warm-up", daemon=True)
    thread.start()
    await until(lambda: not thread.is_alive(), every=0.002)


def exercise_all() -> None:
    """Compile all that ordinary use needs."""
    for table in (TopicSettings(), TopicSettings(window=500), TopicSettings(circular=(0, 1))):
        _exercise(table, 1)
    for dimensions in (2, 3):
        _exercise(TopicSettings(), dimensions)
    _exercise_changes()
    _exercise_audit()
    _exercise_relay()


def _exercise_relay() -> None:
    from stream_kde.adapters.relay.decisions import Relay

    Relay.load_rule()


def _exercise_audit() -> None:
    from stream_kde import StreamKDE
    from stream_kde.plans import recorded, thinning, ways

    times = np.arange(64.0)
    (table,) = recorded.tables([thinning.held_in(times, times, StreamKDE().settings)], 32.0, 64.0)
    ways.by_deadband(table, np.ones(1), np.ones(1), heartbeat=8.0)
    ways.try_way([table], [ways.Column(1.0)], partial(ways.by_relay, promises=[{}]))


def _exercise_changes() -> None:
    from stream_kde.changes.alerts import Alerts
    from stream_kde.estimator import StreamKDE

    alerts = Alerts("", StreamKDE(), lambda _: None, None, spec=None, threshold=1, quiet=0)
    alerts.update(0.0, 0.0)
    alerts.room(np.zeros(2), np.ones(2))
    alerts.update_many(np.zeros(2), np.ones(2), nan_is_gap=True)


def load_estimator(table: TopicSettings | None = None, dimensions: int = 1) -> Series:
    """Compile the code that an ordinary stream needs, or load it from the cache in a second."""
    from stream_kde.adapters.runtime.compiling import compiling_explained

    walk = np.random.default_rng(0).normal(size=(_READINGS, dimensions)).cumsum(axis=0).squeeze()
    with compiling_explained():
        series = Series("warm-up", table or TopicSettings(), Surroundings())
        series.extend(np.sin(walk / 3), np.arange(float(_READINGS)))
        series.snapshot().report()
    return series


def _exercise(table: TopicSettings, dimensions: int) -> None:
    """`load_estimator`, then the code for a saved, interrupted, quantised or unordered stream."""
    steps = np.random.default_rng(0).integers(-1, 2, (_READINGS, dimensions)).squeeze()
    times = 2.0 * _READINGS + (np.arange(_READINGS) ^ 1)  # each pair is swapped
    times[_READINGS // 2 :] += 100
    # Errors are ignored here. If a real series meets the same one, the pipeline logs it.
    with suppress(Exception):
        saved = load_estimator(table, dimensions).to_bytes()
        series = Series("warm-up", table, Surroundings(), saved)
        series.interrupt(_READINGS, certain=True)
        series.estimator._timeline.untimed = True  # as for messages that carry no time
        series.extend(1.4 * steps.cumsum(axis=0), times)
        series.snapshot().report()
