"""Checks the promises that a user asks for, and opens the accounts that keep them."""

import math
from array import array
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from stream_kde import settings
from stream_kde.durations import seconds
from stream_kde.relay import rule


class Errors(NamedTuple):
    """The worst error in any period so far, each on the scale of its promise."""

    distribution: float
    total: float
    peaks: float
    lag: float


def account_for(**promises: Any) -> "array[float]":
    """A field's account. The keywords are those of `rule.new_account`, and None drops a promise."""
    return rule.new_account(**{name: _checked(name, value) for name, value in promises.items()})


def accounts_for(fields: int, tolerance: Any = None, spec: Any = None, **shared: Any) -> list[Any]:
    """An account for each field. `tolerance` and `spec` may be lists, with an entry for each."""
    tolerances = list(tolerance) if np.iterable(tolerance) else [tolerance] * fields
    spec = spec.tolist() if isinstance(spec, np.ndarray) else spec
    is_one = not np.iterable(spec) or spec == (None, None) or any(isinstance(x, Real) for x in spec)
    specs = [spec] * fields if is_one else list(spec)
    for name, entries in ("tolerance", tolerances), ("spec", specs):
        if len(entries) != fields:
            raise ValueError(f"{name} has {len(entries)} entries, for {fields} field(s)")
    own = zip(tolerances, specs, strict=True)
    return [account_for(**shared, tolerance=units, spec=limits) for units, limits in own]


def _checked(name: str, value: Any) -> Any:
    if name == "spec":
        low, high = settings.interval(name, (None, None) if value is None else value)
        return -math.inf if low is None else low, math.inf if high is None else high
    if value is None and name != "period":
        return math.inf
    if name in ("distribution", "total", "peaks", "lag"):
        return settings.share(name, value)
    number = seconds(value) if name in ("period", "heartbeat") else value
    return 0.0 if number == 0 and name != "period" else settings.above(name, number, 0)
