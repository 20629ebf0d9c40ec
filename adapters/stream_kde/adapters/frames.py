"""A DataFrame of pandas or polars in, and a pandas one out."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from msgspec.structs import asdict

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.settings import Settings
from stream_kde.clock.devices import Device
from stream_kde.clock.stamps import seconds
from stream_kde.plans.advice import Loss

_OF_THE_REPORT = "status", "readings", "observed", "spacing", "delta_star"
_OF_THE_ADVICE = "interval", "kept", "saving", "period", "settled", "kind", "tried", "held"


def reports(frame: Any, time: Any = None, **settings: Any) -> dict[Any, Report]:
    """A report on each column of numbers that has any, by the column's name.

    `time` names the column of times, unless it is a datetime index or the only column of
    datetimes. An empty cell is no reading. `settings` are those of `StreamKDE`.
    """
    table = nw.from_native(frame, eager_only=True)
    times = seconds(_times(table, time))
    pipeline, found = Pipeline(Settings().overridden(**settings)), {}
    heard = Device().hear([times]) if times.size else None
    for column, kind in table.schema.items():
        if column != time and kind.is_numeric():
            values = table.get_column(column).cast(nw.Float64).to_numpy()
            known = ~np.isnan(values)
            pipeline.extend(name := str(column), values[known], times[known], heard)
            pipeline.tally.troubles.raise_if_failed()
            if name in pipeline.resident:
                found[column] = pipeline.report(name)
                pipeline.forget(name)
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


def _times(table: nw.DataFrame[Any], time: Any) -> Any:
    if time is not None:
        if time not in table.columns:
            raise ValueError(f"there is no column {time!r}")
        return table.get_column(time).to_native()
    index = nw.maybe_get_index(table)
    if index is not None and index.dtype.kind in ("M", "m"):
        return index
    dated = [column for column, kind in table.schema.items() if kind in (nw.Datetime, nw.Date)]
    if len(dated) != 1:
        raise ValueError("name the column of times, as in reports(frame, time='seconds')")
    return table.get_column(dated[0]).to_native()
