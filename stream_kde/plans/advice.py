"""The advice, and a sampling plan, as plain data."""

from typing import Literal

import msgspec

from stream_kde.settings import DEFAULT_ERROR

# An interval must spare this factor of the readings to be worth acting on.
LEAST_SAVING = 1.1

Kind = Literal["varying", "counter", "constant", "stuck"]
Limit = Literal["period", "delta_star", "spacing"]


class Loss(msgspec.Struct, frozen=True):
    """Of holding the last kept reading, in the sensor's units. `typical` is the mean error."""

    typical: float
    worst: float
    peak: float
    peak_kept: float


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """How often a sensor is worth sampling. Times are in seconds.

    At `interval`, the share of each `period` spent below any level stays within `error` of what
    all the readings give. `limit` is what set it. It would have left `kept` of the `readings`.
    Of the periods that came after advice was given, `tried` were thinned by it, and it `held` in
    so many. A stuck sensor has not changed for `still` seconds.
    """

    interval: float | None = None
    saving: float | None = None
    period: float | None = None
    error: float = DEFAULT_ERROR
    settled: bool = False
    reason: str
    kind: Kind = "varying"
    limit: Limit | None = None
    readings: int = 0
    kept: int = 0
    tried: int = 0
    held: int = 0
    loss: Loss | None = None
    still: float | None = None


class Deadband(msgspec.Struct, frozen=True):
    """The messages left by sending only on a move past `deadband`, or after `heartbeat` seconds."""

    deadband: float
    heartbeat: float
    messages: int


class Trial(msgspec.Struct, frozen=True):
    """What really thinning a recording gave. Errors are largest gaps between two cdfs."""

    kept: int
    stretches: int
    held: float
    typical_error: float
    worst_error: float


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """How to sample. Times are in seconds. `interval` is None if `reason` allows no advice.

    `error` is the largest gap between the true cdf and that of `readings` readings `interval`
    apart, nine times in ten. `density_error` is the density's root mean square error over its
    own size. `avoid` lists cadences that resonate with a cycle in the signal.
    """

    question: Literal["budget", "accuracy", "period"]
    reason: str
    settled: bool = False
    interval: float | None = None
    saving: float | None = None
    readings: int | None = None
    duration: float | None = None
    error: float | None = None
    density_error: float | None = None
    avoid: tuple[float, ...] = ()
    trial: Trial | None = None
