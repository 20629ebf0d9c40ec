"""A recording through the same pipeline as live traffic, on recorded time."""

import math
import time
from collections.abc import Iterator

from stream_kde.adapters.files.log import Gap
from stream_kde.adapters.files.playback import Pacer, steps
from stream_kde.adapters.files.recording import FilePath, Recording, open_recording
from stream_kde.adapters.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.report import Report
from stream_kde.adapters.settings import Settings

_PACING_SECONDS = 0.05


def replay(path: FilePath, settings: Settings | None = None) -> list[Report]:
    """The final report on each series in a file."""
    with open_recording(path, settings) as recording:
        pipeline = Pipeline(recording.settings)
        for _ in feed(recording, pipeline):
            pass
        return list(pipeline.reports())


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
    for moment, step in steps(recording, *grains, interleaved=paced):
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
