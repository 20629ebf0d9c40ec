"""Reports on a DataFrame or a Series of pandas or polars, and a pandas DataFrame of reports."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import narwhals.stable.v2 as nw
import pyarrow as pa
from msgspec.structs import asdict

from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.parquet import ArrowSheet
from stream_kde.adapters.files.recording import Recording, laid_over
from stream_kde.adapters.files.replay import feed_into, renamed
from stream_kde.adapters.files.table import Table
from stream_kde.adapters.names import MAIN_FIELD, fields_of, source_of
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.clock.stamps import seconds
from stream_kde.plans.advice import Loss

_TIME = "seconds since 1970"
_OF_THE_REPORT = "status", "readings", "observed", "spacing", "delta_star"
_OF_THE_ADVICE = "interval", "kept", "saving", "period", "settled", "kind", "tried", "held"


def reports(frame: Any, time: Any = None, by: Any = None, **settings: Any) -> dict[Any, Report]:
    """A report on each series in a frame, which is read as `stream-kde plan` reads a table.

    The key is the column's name. Where labels tell devices apart, it is a tuple of the labels and
    then the name, as in `("hall", "temperature")`. `by` names the labels; `by=[]` takes none.

    `time` names the column of times, unless it is a datetime index or the only column of
    datetimes. An empty cell is no reading. `settings` are those of `StreamKDE`.
    """
    table = _as_table(frame)
    time, times = _times(table, time)
    columns = {
        column: _cells(table.get_column(column)) for column in table.columns if column != time
    }
    if not len(table) or not columns:
        return {}
    arrow = pa.table([seconds(times), *columns.values()], [_TIME, *map(str, columns)])
    sheet = ArrowSheet(arrow, arrow.column_names)
    keys = dict(zip(sheet.names[1:], columns, strict=True))
    labels = () if by is None else tuple(map(str, by if isinstance(by, list | tuple) else [by]))
    file = FileSettings(time=(_TIME,), time_unit="s", by=labels or ("",) * (by is not None))
    try:
        own, summary = laid_over(Settings(file=file).overridden(**settings)), ReadSummary()
        recording = Recording([Table(sheet, "frame", own, summary)], 0, own, summary)
        feed_into(pipeline := Pipeline(own), recording)
    except FileError as error:
        raise ValueError(str(error)) from None
    found = {}
    for name in list(pipeline.resident):
        key = _key(name, keys, table)
        title = "/".join(map(str, key)) if isinstance(key, tuple) else str(key)
        found[key] = renamed(pipeline.report(name), title)
        pipeline.forget(name)
    pipeline.tally.troubles.raise_if_failed()
    return found


def to_frame(reports: Iterable[Report] | Mapping[Any, Report]) -> Any:
    """A pandas DataFrame with a row for each report: its advice, and its quantiles."""
    import pandas as pd

    return pd.DataFrame(map(row, reports.values() if isinstance(reports, Mapping) else reports))


def row(report: Report) -> dict[str, Any]:
    """The figures of a report that fit in a table."""
    advice = report.advice
    return {
        "series": report.series,
        **{key: getattr(report, key) for key in _OF_THE_REPORT},
        **{key: getattr(advice, key) for key in _OF_THE_ADVICE},
        **(asdict(advice.loss) if advice.loss else dict.fromkeys(Loss.__struct_fields__)),
        **{f"q{round(100 * float(share)):02}": x for share, x in report.quantiles.items()},
        "reason": advice.reason,
    }


def _as_table(frame: Any) -> nw.DataFrame[Any]:
    given = nw.from_native(frame, eager_only=True, allow_series=True)
    if isinstance(given, nw.Series):
        given = given.alias(MAIN_FIELD if given.name in (None, "") else given.name).to_frame()
    table: nw.DataFrame[Any] = given
    if getattr(nw.maybe_get_index(table), "nlevels", 1) > 1:
        table = nw.from_native(table.to_native().reset_index(), eager_only=True)
    return table


def _times(table: nw.DataFrame[Any], time: Any) -> tuple[Any, Any]:
    """The name of the column of times, or None for the index, and the times."""
    index = nw.maybe_get_index(table)
    if time is None and index is not None and index.dtype.kind in ("M", "m"):
        return None, index
    if time is None:
        dated = [column for column, kind in table.schema.items() if kind in (nw.Datetime, nw.Date)]
        if len(dated) != 1:
            raise ValueError("name the column of times, as in reports(frame, time='seconds')")
        time = dated[0]
    if time not in table.columns:
        raise ValueError(f"there is no column {time!r}")
    return time, table.get_column(time).to_native()


def _cells(column: nw.Series[Any]) -> Any:
    """A frame's column as an Arrow array. NaN becomes null, which is read as an empty cell."""
    if column.dtype.is_float():
        return pa.array(column.cast(nw.Float64).to_numpy(), from_pandas=True)
    with suppress(pa.ArrowException):
        return column.to_arrow()
    return column.cast(nw.String).to_arrow()  # Its objects are of mixed types.


def _key(series: str, columns: Mapping[str, Any], table: nw.DataFrame[Any]) -> Any:
    """The key for a series in `reports`: its labels and column, parsed back from its name."""
    field = unquote(fields_of(series)) or MAIN_FIELD
    labels = []
    for pair in filter(None, source_of(series).partition("/@")[2].split(",")):
        name, _, label = map(unquote, pair.partition("="))
        kind = table.schema[columns[name]]
        labels.append(int(label) if label and kind.is_integer() else label)
    column = columns.get(field, field)
    return (*labels, column) if labels else column
