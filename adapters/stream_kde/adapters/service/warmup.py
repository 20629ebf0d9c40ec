"""Has numba compile the estimator away from the event loop, before readings need it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import numpy as np

from stream_kde.adapters.pipeline.series import Series
from stream_kde.adapters.settings import Settings, TopicSettings

_READINGS = 3000  # well past the count at which an estimator builds its full state
_warmed: set[tuple[str, int]] = set()


async def warm_up(settings: Settings, dimensions: int | None = None) -> None:
    """Run every kind of estimator that the settings ask for, or those of so many dimensions."""
    for table in (settings.override, *map(settings.for_topic, settings.topic)):
        for size in [dimensions] if dimensions else {1, *map(len, table.joint or ())}:
            if (repr(table), size) not in _warmed:
                await _in_daemon_thread(partial(_exercise, table, size))
                _warmed.add((repr(table), size))
    if settings.events.enabled or settings.page.enabled:
        await _in_daemon_thread(_exercise_changes)


def exercise_all() -> None:
    """Have all that ordinary use needs compiled."""
    for table in (TopicSettings(), TopicSettings(window=500), TopicSettings(circular=(0, 1))):
        _exercise(table, 1)
    for dimensions in (2, 3):
        _exercise(TopicSettings(), dimensions)
    _exercise_changes()
    _exercise_audit()


def _exercise_audit() -> None:
    from stream_kde import StreamKDE
    from stream_kde.plans import recorded, ways

    times, columns = np.arange(64.0), [ways.Column(0.05)]
    record = recorded.held_in([(times[:, None], times)], StreamKDE().settings)
    (table,) = recorded.tables([record], 32.0, 64.0)
    for way in ways.by_deadband, ways.by_relay:
        ways.try_way([table], columns, partial(way, columns=columns, heartbeat=8.0))


def _exercise_changes() -> None:
    from stream_kde.changes.alerts import Alerts
    from stream_kde.estimator import StreamKDE

    alerts = Alerts("", StreamKDE(), lambda _: None, None, spec=None, threshold=1, quiet=0)
    alerts.update(0.0, 0.0)
    alerts.room(np.zeros(2), np.ones(2))
    alerts.update_many(np.zeros(2), np.ones(2), nan_is_gap=True)


def _exercise(table: TopicSettings, dimensions: int) -> None:
    from stream_kde.adapters.runtime.compiling import compiling_explained

    times = np.arange(float(_READINGS))
    times[_READINGS // 2 :] += 100  # an outage
    walk = np.random.default_rng(0).normal(size=(_READINGS, dimensions)).cumsum(axis=0)
    values = np.sin(walk / 3).squeeze()
    # A failure is the pipeline's to count and log, if a real series meets it too.
    with compiling_explained(), suppress(Exception):
        series = Series("warm-up", table, lambda *_: None)
        series.extend(values[:20], times[:20])
        series.snapshot().report()
        series.extend(values[20:], times[20:])
        series = Series("warm-up", table, lambda *_: None, series.to_bytes())
        series.interrupt(times[-1], certain=True)
        series.extend(values[:2] * 1e6, times[:2] + 2 * _READINGS)
        series.snapshot().report()
        quantised = Series("warm-up", table, lambda *_: None)
        quantised.extend(values.round(1) + 1e-9 * (values > values.round(1)), times)
        quantised.snapshot().report()
        # Rounded twice, and delivered out of order.
        messy, order = Series("warm-up", table, lambda *_: None), np.arange(_READINGS) ^ 1
        for rows in np.array_split(order, 30):
            messy.extend((7 * walk.squeeze().round()[rows] / 5).round(), times[rows])
        messy.snapshot().report()


async def _in_daemon_thread(exercise: Callable[[], None]) -> None:
    """Unlike `asyncio.to_thread`, this does not make Ctrl-C wait for the compiler."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            exercise()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="stream_kde warm-up", daemon=True).start()
    await asyncio.wrap_future(future)
