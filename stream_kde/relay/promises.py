"""What the relay promises, checked, and how near it has come to breaking each promise."""

import math
from array import array
from numbers import Real
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_kde import settings
from stream_kde.durations import Duration, seconds
from stream_kde.relay import rule


class Errors(NamedTuple):
    """The worst error in any period so far, each on the scale of its promise."""

    distribution: float
    total: float
    peaks: float
    lag: float


class Promises(msgspec.Struct, frozen=True, kw_only=True):
    """What holds for one field in every period. None drops a promise.

    R is the range of the readings in this period or the one before, whichever is wider.
    """

    period: Duration = 86_400
    distribution: float | None = 0.05
    """The share of the time below any level is off by no more than this."""
    total: float | None = 0.02
    """The integral over time is off by no more than this share of that of the absolute value."""
    peaks: float | None = 0.05
    """The highest and the lowest value are off by no more than this share of R."""
    lag: float | None = 0.25
    """The value held is never off by more than this share of R."""
    tolerance: float | None = None
    """Nor by more than this, in the sensor's units."""
    heartbeat: Duration | None = None
    """A reading that is withheld goes once nothing has been sent for this long."""
    spec: settings.Bounds | None = None
    """Limits, of which every crossing is sent at once."""

    def __post_init__(self) -> None:
        self.new_account()

    def new_account(self) -> "array[float]":
        low, high = settings.interval("spec", self.spec or (None, None))
        heartbeat = None if self.heartbeat is None else seconds(self.heartbeat)
        return rule.new_account(
            period=settings.above("period", seconds(self.period), 0),
            distribution=_share("distribution", self.distribution),
            total=_share("total", self.total),
            peaks=_share("peaks", self.peaks),
            lag=_share("lag", self.lag),
            tolerance=_limit("tolerance", self.tolerance),
            heartbeat=_limit("heartbeat", heartbeat),
            spec=(-math.inf if low is None else low, math.inf if high is None else high),
        )


def _share(name: str, value: float | None) -> float:
    return math.inf if value is None else settings.share(name, value)


def _limit(name: str, value: float | None) -> float:
    return math.inf if value is None else 0.0 if value == 0 else settings.above(name, value, 0)


def accounts_for(fields: int, promises: dict[str, Any]) -> "list[array[float]]":
    """One for each field. `tolerance` and `spec` may be lists, with an entry for each."""
    tolerances, specs = promises.get("tolerance"), promises.get("spec")
    if not np.iterable(tolerances):
        tolerances = [tolerances] * fields
    if specs is None or any(isinstance(end, Real) for end in specs) or specs == (None, None):
        specs = [specs] * fields
    own = {"tolerance": list(tolerances), "spec": list(specs)}
    for name, entries in own.items():
        if len(entries) != fields:
            raise ValueError(f"{name} has {len(entries)} entries, for {fields} field(s)")
    shared = {name: value for name, value in promises.items() if name not in own}
    return [
        Promises(**shared, tolerance=tolerance, spec=spec).new_account()
        for tolerance, spec in zip(own["tolerance"], own["spec"], strict=True)
    ]
