"""The advice and the other sampling plans, as plain data."""

from typing import Literal

import msgspec

from stream_kde.settings import DEFAULT_ERROR

# A slower interval is advised only if it divides the number of readings by at least this.
LEAST_SAVING = 1.1
# The intervals that people set, in seconds.
ROUND_INTERVALS = (
    *(step / 10**power for power in range(6, 0, -1) for step in (1, 2, 5)),
    *(step * unit for unit in (1.0, 60.0) for step in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(hours * 3_600.0 for hours in (1, 2, 3, 4, 6, 12, 24, 48, 168)),
)

Kind = Literal["varying", "counter", "constant", "stuck"]
Limit = Literal["period", "delta_star", "spacing"]


class Loss(msgspec.Struct, frozen=True):
    """What a slower sensor loses, in its own units, if the receiver holds the last reading.

    `typical` is the mean error. `peak` is the highest reading, and `peak_kept` the highest sent.
    """

    typical: float
    worst: float
    peak: float
    peak_kept: float


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """How often a sensor is worth sampling. Times are in seconds.

    At `interval`, the share of each `period` spent below any level stays within `error` of what
    all the readings give. `limit` names what set the interval.

    Slowing from `present_spacing` to `interval` would leave `kept` of the `readings`, which is
    `saving` times fewer. If the sensor has been slowed before, it already sends `saved` times fewer
    than it did. `mean_spacing` is the mean time between the readings behind the advice.

    As a backtest, `tried` periods were each thinned by the advice from earlier periods, and `held`
    of them stayed within `error`. Recording for `remaining` more seconds would settle the advice,
    or complete the first day. A stuck sensor has not changed for `still` seconds.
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
    saved: float | None = None
    mean_spacing: float | None = None
    present_spacing: float | None = None
    remaining: float | None = None


class Trial(msgspec.Struct, frozen=True):
    """What really thinning a recording gave. An error is the largest gap between two cdfs."""

    kept: int
    stretches: int
    held: float
    typical_error: float
    worst_error: float


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """How to sample. Times are in seconds. `interval` is None if `reason` allows no advice.

    `error` is the largest gap between the true cdf and that of `readings` readings `interval`
    apart, nine times in ten. `density_error` is the density's root mean square error over its
    own size. `avoid` lists intervals that fall in step with a cycle in the signal.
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
