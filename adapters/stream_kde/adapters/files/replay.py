"""A recording through the same pipeline as live traffic, on recorded time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.batches import Batch, split_at
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.folders import read_files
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
from stream_kde.adapters.runtime.compiling import compiling_explained
from stream_kde.adapters.settings import Settings
from stream_kde.arrays import Floats

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording

Answer = TypeVar("Answer")
# A job feeds a recording into a fresh pipeline, and returns a result, such as a report, by series.
Job = Callable[[Pipeline, Stored], dict[str, Answer]]

_PACING_SECONDS = 0.05


class Answers(NamedTuple, Generic[Answer]):
    """The jobs' results by series, with the readings that were skipped and the errors met."""

    by_series: dict[str, Answer]
    skipped: Counter[str]
    troubles: Troubles


def replay(path: str | PathLike[str], settings: Settings | None = None) -> list[Report]:
    """The final report on each series in a file, or in all the files of a folder."""

    def job(pipeline: Pipeline, recording: Stored) -> dict[str, Report]:
        feed_into(pipeline, recording)
        return {report.series: report for report in last_reports(pipeline, recording)}

    with Spool() as spool:
        files = list(files_in([fspath(path)]))
        recordings, left_out = read_files(files, settings or Settings(), spool)
        for file, why in left_out.items():
            raise FileError(why if file == str(Path(path)) else f"{file}: {why}")
        found = answers(recordings, job, in_turn=True)
    found.troubles.raise_if_failed()
    return [renamed(report, name) for name, report in found.by_series.items()]


def answers(
    recordings: Sequence[Stored],
    job: Job[Answer],
    new_pipeline: Callable[[Settings], Pipeline] = Pipeline,
    *,
    in_turn: bool = False,
) -> Answers[Answer]:
    """Run `job` on each recording, in parallel unless `in_turn`, and merge the results.

    A lone recording is split by device, to use every core. If two recordings have a device of the
    same name, its series' names are prefixed with each recording's path.
    """

    def work(task: Stored) -> Answers[Answer]:
        found = job(pipeline := new_pipeline(task.settings), task)
        return Answers(found, pipeline.skipped, pipeline.tally.troubles)

    tasks = recordings[0].shares() if len(recordings) == 1 and not in_turn else recordings
    results = [*map(work, tasks)] if in_turn else on_cores(work, tasks)
    homes = Counter(source for part in results for source in set(map(source_of, part.by_series)))
    found, skipped, troubles = dict[str, Answer](), Counter[str](), Troubles()
    for task, part in zip(tasks, results, strict=True):
        for name, answer in part.by_series.items():
            clashes = homes[source_of(name)] > 1
            found[f"{source_name(task.paths[0])}: {name}" if clashes else name] = answer
        skipped.update(part.skipped)
        troubles.failures |= part.troubles.failures
    if len(tasks) > len(recordings):  # The series go back into the order of their file.
        found = {name: found[name] for name in recordings[0].readings if name in found} | found
    return Answers(found, skipped, troubles)


def renamed(report: Report, name: str) -> Report:
    """A copy of a report under another name, with the estimate that `replace` would drop."""
    copy = structs.replace(report, series=name)
    vars(copy).update(vars(report))
    return copy


def last_reports(pipeline: Pipeline, recording: Stored) -> Iterator[Report]:
    """Each series' report at the end of the recording."""
    pipeline.finish()
    if recording.is_share:  # Run on to the end of the whole file, which other devices may set.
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
    """Feed a whole recording into a pipeline, at `speed` times the recorded pace if that is given.

    After each `every` seconds of recorded time, `running` is called with the reports that changed.
    """
    metronome, period, summary = Metronome(speed), None, recording.summary
    pace = speed * _PACING_SECONDS if speed and speed < math.inf else None
    grains, units = [grain for grain in (every, pace) if grain], pipeline.decoder.memory.units
    steps = (
        recording.events()
        if recording.is_log
        else _cut(recording.batches(), grains, pipeline.foreseen)
    )
    with compiling_explained():
        for step in steps:
            if grains:
                now = min(c.times[0] for c in step) if isinstance(step, list) else time_of(step)
                if every and period != (period := math.floor(now / every)):
                    units.update(summary.units)
                    running([pipeline.report(name) for name in sorted(pipeline.changed)])
                    pipeline.changed.clear()
                if wait := metronome.wait_for(now):
                    time.sleep(wait)
            if isinstance(step, Message):
                pipeline.take(step)
            elif isinstance(step, Gap):
                pipeline.gap(step.time)
            else:
                pipeline.extend_together(step)
    # What the reader knows of the series goes into their reports.
    units.update(summary.units)
    for (series, reason), number in summary.cells.items():
        pipeline.add_skipped(series, reason, number)
    for series in pipeline.series if summary.bad_rows else ():
        pipeline.add_skipped(series, "bad_row", summary.bad_rows)


def _cut(
    batches: Iterator[Batch], grains: list[float], whole: dict[str, Floats]
) -> Iterator[Batch]:
    """Cut batches at every multiple of each of `grains`, which are in seconds.

    While a batch's parts are fed, `whole` holds its uncut values. The pipeline detects fault codes
    from those, so that `--every` and `--speed` do not change the results.
    """
    for batch in filter(None, batches):
        whole.update((column.series, column.values) for column in batch)
        parts = [batch]
        if grains:
            times = np.concatenate([column.times for column in batch])
            parts = split_at(batch, np.unique([times // grain * grain for grain in grains]))
        yield from filter(None, parts)
        whole.clear()
