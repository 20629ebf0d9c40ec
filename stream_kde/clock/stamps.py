"""Times as people give them, turned into seconds."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from stream_kde.arrays import Floats

Time = float | datetime | np.datetime64
# One number, or one number an axis for a joint series.
Value = float | tuple[float, ...]


def seconds(ts: Any) -> Floats:
    """Times as seconds, from numbers, datetimes or durations. A missing one is NaN."""
    # A pandas column with a zone would otherwise become slow objects.
    zoned = getattr(getattr(ts, "dtype", None), "tz", None) is not None
    times = np.asarray(ts, dtype="datetime64[ns]") if zoned else np.asarray(without_na(ts))
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    if times.dtype.kind == "m":
        return np.asarray(times / np.timedelta64(1, "s"))
    if times.dtype.kind == "O":
        return np.array([second(t) for t in times.ravel()]).reshape(times.shape)
    if times.dtype.kind not in "fiu":
        raise TypeError(f"times must be seconds or datetimes, not {times.dtype}")
    return times.astype(np.float64, copy=False)


def are_times(given: Any) -> bool:
    """Whether this is a datetime or a duration, or a column of them."""
    if isinstance(given, list | tuple) and given:
        given = given[0]
    if (kind := getattr(getattr(given, "dtype", None), "kind", "O")) != "O":
        return kind in "Mm"
    column = np.asarray(given)
    first = next(column.flat, None)
    return column.dtype.kind in "Mm" or isinstance(first, date | timedelta)


def without_na(column: Any) -> Any:
    """NaN for what is missing: numpy would ignore a mask, and cannot convert pandas' NA."""
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "fiub":
        return np.ma.filled(column.astype(np.float64), np.nan)
    plain = getattr(getattr(column, "dtype", None), "kind", "O") != "O"
    if plain or not hasattr(column, "isna") or not np.any(missing := np.asarray(column.isna())):
        return column
    return np.where(missing, np.nan, np.asarray(column, dtype=object))


def second(t: Any) -> float:
    """One time as seconds. A datetime without a zone is taken as UTC."""
    if t is None or t != t:
        return math.nan
    if isinstance(t, datetime):
        return (t if t.tzinfo else t.replace(tzinfo=UTC)).timestamp()
    if isinstance(t, np.datetime64 | np.timedelta64 | str | bytes):
        return float(seconds(t))
    return float(t)


def index_of(xs: Any) -> Any:
    index = getattr(xs, "index", None)
    if getattr(getattr(index, "dtype", None), "kind", "") not in ("M", "m"):
        raise TypeError("give the readings' times, or values that have a datetime index")
    return index
