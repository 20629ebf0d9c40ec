"""History as a table, with a row for each span."""

import codecs
import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_kde.adapters.audit.sheet import as_text
from stream_kde.adapters.history.archive import spans_within
from stream_kde.adapters.history.time_ranges import Range
from stream_kde.adapters.pipeline.report import PROBABILITIES, Report
from stream_kde.history.spans import distribution_of

Rows = list[tuple[Any, ...]]  # of one series

_TIME = pa.timestamp("ms", "UTC")
_FIRST = {"series": pa.string(), "start": _TIME, "end": _TIME, "observed": "f8", "readings": "i8"}
_VALUES = ("mean", "min", *(f"p{100 * share:02.0f}" for share in PROBABILITIES), "max")
_SCHEMA = pa.schema(_FIRST | dict.fromkeys(_VALUES, "f8"))


def rows_of(folder: Path, reports: Iterable[Report], wanted: Range) -> Iterator[Rows]:
    for report in reports:
        rows = []
        for span in spans_within(folder, report, wanted):
            # A span alone does not know that its values wrap around.
            found = (
                distribution_of([span], report.estimate.marginal(0)) if report.circular else span
            )
            times = round(1000 * span.start), round(1000 * span.end)
            values = found.mean, *found.quantile((0, *PROBABILITIES, 1))
            rows.append((report.series, *times, span.observed, span.readings, *values))
        if rows:
            yield rows


def write_parquet(file: IO[bytes], histories: Iterable[Rows]) -> None:
    with pq.ParquetWriter(file, _SCHEMA) as writer:
        for rows in histories:
            writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA))


def write_csv(file: IO[bytes], histories: Iterable[Rows]) -> None:
    plain = True
    with TemporaryFile() as spool:
        writer = csv.writer(codecs.getwriter("utf-8")(spool))
        writer.writerow(_SCHEMA.names)
        for series, start, end, *figures in (row for rows in histories for row in rows):
            plain &= (name := as_text(series)).isascii()
            times = np.datetime_as_string(np.array([start, end], "M8[ms]"), timezone="UTC")
            writer.writerow([name, *times, *(f"{figure:.12g}" for figure in figures)])
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        file.write(b"" if plain else codecs.BOM_UTF8)
        spool.seek(0)
        file.writelines(spool)
