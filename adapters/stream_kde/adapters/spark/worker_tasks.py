"""What runs on Spark's workers: the rows of a source in, the rows of its reports out."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from pyspark.sql.streaming.state import GroupState

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.spark.stepped_clocks import Columns, in_order, with_steps_restored
from stream_kde.state import decode, encode

_COLUMNS = {
    "source": "string",
    "series": "string",
    "status": "string",
    "readings": "long",
    "skipped": "map<string, long>",
    **dict.fromkeys(("end", "observed", "excluded", "spacing", "delta_star"), "double"),
    **dict.fromkeys(("p05", "median", "p95", "interval", "saving", "period"), "double"),
    "settled": "boolean",
    "report": "string",
}
OUTPUT = ", ".join(f"`{name}` {kind}" for name, kind in _COLUMNS.items())
STATE = "saved binary"
# Seconds. Spark drops rows behind its watermark, so this allows for a host's clock being set back.
WATERMARK_DELAY = 86_400
_QUANTILES = {"p05": "0.05", "median": "0.5", "p95": "0.95"}
_ROWS_AT_ONCE = 256

Row = dict[str, Any]


class _Saved(msgspec.Struct):
    pipeline: bytes
    series: dict[str, bytes]
    newest: float = -math.inf


def whole_groups(settings: Settings, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The reports of a batch's partition, which is sorted by source and time and read in pieces."""

    def rows() -> Iterator[Row]:
        for source, parts in groupby(_by_source(frames), itemgetter(0)):
            pipeline = Pipeline(settings)
            for columns in with_steps_restored(part for _, part in parts):
                _feed(pipeline, source, columns)
            yield from _rows(pipeline, source)

    return _frames(rows())


def continued_group(
    settings: Settings,
    idle: float | None,
    key: tuple[str],
    frames: Iterable[pd.DataFrame],
    state: GroupState,
) -> Iterator[pd.DataFrame]:
    """Add one source's rows of a micro-batch, in any order, to its state, and give its reports."""
    if state.hasTimedOut:
        state.remove()
        return
    saved = decode(state.get[0], _Saved) if state.exists else _Saved(b"", {})
    pipeline = Pipeline(settings, recall=saved.series.get)
    if saved.pipeline:
        pipeline.import_state(saved.pipeline)
    columns = in_order(_columns(pd.concat(frames)), saved.newest)
    _feed(pipeline, key[0], columns)
    newest = next((time for time in columns["time"][::-1] if math.isfinite(time)), saved.newest)
    yield from _frames(_rows(pipeline, key[0]))
    saved.series |= {name: pipeline.export_series(name) for name in pipeline.resident}
    state.update((encode(_Saved(pipeline.export_state(), saved.series, newest)),))
    if idle:
        due = state.getCurrentProcessingTimeMs() + math.ceil(1000 * (idle - WATERMARK_DELAY))
        state.setTimeoutTimestamp(max(due, state.getCurrentWatermarkMs() + 1))


def _columns(frame: pd.DataFrame) -> Columns:
    return {str(name): column.to_numpy() for name, column in frame.items()}


def _by_source(frames: Iterable[pd.DataFrame]) -> Iterator[tuple[str, Columns]]:
    for columns in map(_columns, frames):
        sources = columns["source"]
        changes = np.flatnonzero(sources[1:] != sources[:-1]) + 1
        for start, stop in pairwise([0, *changes, len(sources)] if len(sources) else []):
            yield sources[start], {name: column[start:stop] for name, column in columns.items()}


def _feed(pipeline: Pipeline, source: str, columns: Columns) -> None:
    times = columns["time"].astype(np.float64)
    if not source:
        pipeline.count("unnamed", source, len(times))
    elif "value" in columns:
        pipeline.extend(source, columns["value"], times)
    else:
        given = (columns[name].tolist() for name in ("topic", "payload", "retain", "copy"))
        for time, topic, payload, retain, copy in zip(times.tolist(), *given, strict=True):
            counts = pipeline.tally.skipped.copy() if copy else pipeline.tally.skipped
            if math.isfinite(time):
                pipeline.take(Message(topic, bytes(payload), time, retain))
            else:
                pipeline.count("bad_time", topic)
            pipeline.tally.skipped = counts  # a will is counted in its own group


def _rows(pipeline: Pipeline, source: str) -> Iterator[Row]:
    """A row for each series, and one with no series for what was skipped outside them all."""
    in_series: Counter[str] = Counter()
    for report in pipeline.reports():
        in_series.update(report.skipped)
        yield _row(report) | {"source": source}
    # A failure of ours is not a bad row: Spark must try the task again, or fail the job.
    pipeline.tally.troubles.raise_if_failed()
    if outside := pipeline.skipped - in_series:
        yield dict.fromkeys(_COLUMNS) | {"source": source, "skipped": dict(outside)}


def _row(report: Report) -> Row:
    figures = msgspec.structs.asdict(report.advice) | msgspec.structs.asdict(report)
    figures |= {name: report.quantiles[share] for name, share in _QUANTILES.items()}
    return {name: figures.get(name) for name in _COLUMNS} | {"report": report.to_json().decode()}


def _frames(rows: Iterator[Row]) -> Iterator[pd.DataFrame]:
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        yield pd.DataFrame(some, columns=list(_COLUMNS), dtype=object)
