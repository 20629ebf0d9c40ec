"""A recording through the same pipeline as live traffic, on recorded time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, split_at
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.folders import Folders
from stream_kde.adapters.files.log import Gap, time_of
from stream_kde.adapters.files.metronome import Metronome
from stream_kde.adapters.files.sequences import files_in
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.names import source_name, source_of
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.pipeline.troubles import Troubles
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.arrays import Floats

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

Answer = TypeVar("Answer")
# Feeds a recording into the new pipeline that it is given, and answers for each series.
Job = Callable[[Pipeline, Stored], dict[str, Answer]]

_Step = Batch | Message | Gap
_PACING_SECONDS = 0.05


class Answers(NamedTuple, Generic[Answer]):
    """What the jobs answered, and what their pipelines left out."""

    by_series: dict[str, Answer]
    skipped: Counter[str]
    troubles: Troubles


def replay(path: str | PathLike[str], settings: Settings | None = None) -> list[Report]:
    """The final report on each series in a file, or in all the files of a folder."""

    def job(pipeline: Pipeline, recording: Stored) -> dict[str, Report]:
        feed_into(pipeline, recording)
        return {report.series: report for report in last_reports(pipeline, recording)}

    with Spool() as spool:
        read = Folders(settings or Settings(), spool).read(list(files_in([fspath(path)])))
        for file, why in read.left_out.items():
            raise FileError(why if file == str(Path(path)) else f"{file}: {why}")
        found = answers(read.recordings, job, in_turn=True)
    found.troubles.raise_if_failed()
    return [renamed(report, name) for name, report in found.by_series.items()]


def answers(
    recordings: Sequence[Stored],
    job: Job[Answer],
    new_pipeline: Callable[[Settings], Pipeline] = Pipeline,
    *,
    in_turn: bool = False,
) -> Answers[Answer]:
    """Run a job on each recording, or on shares of its devices, on every core unless `in_turn`.

    Where two recordings name a device alike, its series' names start with their paths.
    """

    def work(share: Stored) -> Answers[Answer]:
        found = job(pipeline := new_pipeline(share.settings), share)
        return Answers(found, pipeline.skipped, pipeline.tally.troubles)

    shares = [[each] if in_turn or recordings[1:] else each.shares() for each in recordings]
    tasks = [share for own in shares for share in own]
    results = iter([work(task) for task in tasks] if in_turn else on_cores(work, tasks))
    whole, by_path = Answers[Answer]({}, Counter(), Troubles()), {}
    for recording, own in zip(recordings, shares, strict=True):
        found: dict[str, Answer] = {}
        for part in islice(results, len(own)):
            found |= part.by_series
            whole.skipped.update(part.skipped)
            whole.troubles.failures |= part.troubles.failures
        in_file_order = {name: found[name] for name in recording.readings if name in found}
        by_path[recording.paths[0]] = in_file_order | found if own[1:] else found
    homes = Counter(source for found in by_path.values() for source in set(map(source_of, found)))
    for path, found in by_path.items():
        for name, answer in found.items():
            clashes = homes[source_of(name)] > 1
            whole.by_series[f"{source_name(path)}: {name}" if clashes else name] = answer
    return whole


def renamed(report: Report, name: str) -> Report:
    if name == report.series:
        return report
    copy = structs.replace(report, series=name)
    vars(copy).update(vars(report))
    return copy


def last_reports(pipeline: Pipeline, recording: Stored) -> Iterator[Report]:
    """Each series' report at the end of the recording."""
    pipeline.finish()
    if recording.is_share:  # Devices in other shares may have gone on for longer.
        pipeline.advance(recording.last)
    return pipeline.reports()


def feed_into(
    pipeline: Pipeline,
    recording: "Recording | Stored",
    *,
    speed: float | None = None,
    every: float | None = None,
    running: Callable[[list[Report]], None] = lambda _: None,
) -> None:
    """`running` gets the reports that changed in each `every` seconds of recorded time."""
    metronome, period = Metronome(speed), None
    pace = speed * _PACING_SECONDS if speed and speed < math.inf else None
    from stream_kde.adapters.runtime.compiling import compiling_explained

    with compiling_explained():
        units, read = pipeline.decoder.memory.units, recording.summary.units
        grains = [grain for grain in (every, pace) if grain]
        steps: Iterator[tuple[float, _Step]] = ((time_of(e), e) for e in recording.events())
        if not recording.is_log:
            batches = recording.batches(interleaved=pace is not None)
            steps = _parts(batches, grains, pipeline.foreseen)
        for moment, step in steps:
            if every and period != (period := math.floor(moment / every)):
                units.update((name, read[name]) for name in pipeline.changed if name in read)
                running([pipeline.report(name) for name in sorted(pipeline.changed)])
                pipeline.changed.clear()
            if wait := metronome.wait_for(moment):
                time.sleep(wait)
            _feed(pipeline, step)
    _pass_on(recording.summary, pipeline)


def _pass_on(summary: ReadSummary, pipeline: Pipeline) -> None:
    """Put in the series' reports what the reader knows of them."""
    pipeline.decoder.memory.units.update(summary.units)
    for (series, reason), number in summary.cells.items():
        pipeline.add_skipped(series, reason, number)
    for series in pipeline.series if summary.bad_rows else ():
        pipeline.add_skipped(series, "bad_row", summary.bad_rows)


def _parts(
    batches: Iterator[Batch], grains: list[float], foreseen: dict[str, Floats]
) -> Iterator[tuple[float, _Step]]:
    """Batches cut at every multiple of each grain, and the first time in each part.

    Meanwhile `foreseen` holds the whole batch, so that fault codes are judged as if it were uncut.
    """
    for batch in filter(None, batches):
        foreseen.update((column.series, column.values) for column in batch)
        parts = [batch]
        if grains:
            times = np.concatenate([column.times for column in batch])
            edges = np.unique([np.floor(times / grain) * grain for grain in grains])
            parts = split_at(batch, edges)
        for part in filter(None, parts):
            yield min(float(column.times[0]) for column in part), part
        foreseen.clear()


def _feed(pipeline: Pipeline, step: _Step) -> None:
    if isinstance(step, Message):
        pipeline.take(step)
    elif isinstance(step, Gap):
        pipeline.gap(step.time)
    else:
        pipeline.extend_together(step)
