"""A recording through the same pipeline as live traffic, on recorded time."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from stream_kde.adapters.files.ahead import read_ahead
from stream_kde.adapters.files.batches import Batch, split_at
from stream_kde.adapters.files.log import Gap
from stream_kde.adapters.files.playback import Pacer
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.report import Report
from stream_kde.adapters.settings import Settings

_PACING_SECONDS = 0.05
_LARGE_BYTES = 32 << 20


def replay(path: FilePath, settings: Settings | None = None) -> list[Report]:
    """The final report on each series in a file."""
    with open_recording(path, settings) as recording:
        return estimate(recording)[1]


def estimate(
    recording: Recording,
    *,
    speed: float | None = None,
    every: float | None = None,
    running: Callable[[list[Report]], None] = lambda _: None,
) -> tuple[Pipeline, list[Report]]:
    """The pipeline after the whole recording, and its reports. `running` gets the earlier ones."""
    from stream_kde.adapters.compiling import compiling_explained

    with compiling_explained():
        pipeline = Pipeline(recording.settings)
        for reports in feed(recording, pipeline, speed=speed, every=every):
            running(reports)
        return pipeline, list(pipeline.reports())


def feed(
    recording: Recording,
    pipeline: Pipeline,
    *,
    speed: float | None = None,
    every: float | None = None,
) -> Iterator[list[Report]]:
    """Feed the whole recording, yielding the reports that changed in each `every` recorded seconds.

    The last period's are left to the caller, who has the pipeline.
    """
    pacer, paced = Pacer(speed), speed is not None and speed < math.inf
    grains = [every] if every else []
    if speed and paced:
        grains.append(speed * _PACING_SECONDS)
    period = None
    for moment, step in _steps(recording, grains, paced):
        if every and period != (period := math.floor(moment / every)) and pipeline.changed:
            yield [pipeline.report(name) for name in sorted(pipeline.changed)]
            pipeline.changed.clear()
        if wait := pacer.wait_for(moment):
            time.sleep(wait)
        if isinstance(step, Message):
            pipeline.take(step)
        elif isinstance(step, Gap):
            pipeline.gap(step.time)
        else:
            for column in step:
                pipeline.extend(*column)


def _steps(
    recording: Recording, grains: list[float], interleaved: bool
) -> Iterator[tuple[float, Batch | Message | Gap]]:
    """Each step and its first time. Batches are cut at every multiple of each grain."""
    if recording.is_log:
        for event in recording.events():
            yield (event.time if isinstance(event, Gap) else event.received), event
        return
    batches = recording.batches(interleaved=interleaved)
    if recording.size > _LARGE_BYTES:
        batches = read_ahead(batches, _load_compiled_code)
    for batch in filter(None, batches):
        parts = [batch]
        if grains:
            times = np.concatenate([column.times for column in batch])
            parts = split_at(batch, np.unique([times // grain * grain for grain in grains]))
        for part in filter(None, parts):
            yield min(float(column.times[0]) for column in part), part


def _load_compiled_code() -> None:
    """This takes about as long as reading millions of rows, so the two are done side by side."""
    pipeline, times = Pipeline(), np.arange(2_000.0)
    pipeline.extend("sine", np.sin(times / 10), times)
    pipeline.report("sine")
