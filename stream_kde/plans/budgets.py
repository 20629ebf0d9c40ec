"""The plans that rest on δ*: for a budget of readings, and for an accuracy."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.kernel_choice import ORDERS
from stream_kde.plans.advice import Plan

# The 90% point of Kolmogorov's distribution: √n × the cdf's error for independent readings.
_KOLMOGOROV = 1.224
_DRAWS = 512
# A margin on the error, since a long-run variance from a few dozen blocks is itself uncertain.
_DOUBT = 1.15
# Variance inflation falls as the interval grows, except at an interval in step with a cycle in the
# signal. A rise by this factor marks such an interval.
_RISE = 1.4


def resonant(curve: Sequence[tuple[float, float]], limit: float) -> tuple[float, ...]:
    """The intervals in step with a cycle: their variance inflation is well above a faster one's."""
    found, least = [], math.inf
    for cadence, inflation in curve:
        if inflation > max(_RISE * least, limit):
            found.append(cadence)
        least = min(least, inflation)
    return tuple(found)


def for_budget(calibration: Calibration, n: int, spacing: float, limit: float) -> Plan:
    """The plan for n readings, from a calibration that was made for that many.

    The cdf's squared error has two parts: that of the full-rate record, which shrinks with its
    duration, and that from taking only n readings of it, which shrinks with n.
    """
    knee = calibration.knee
    curve = dict(zip(knee.cadences.tolist(), knee.inflation.tolist(), strict=True))
    interval, avoid = knee.cadence, resonant(list(curve.items()), limit)
    inflation, error, density_error = curve[interval], None, None
    if marginals := calibration.bank.basis.marginals(calibration.blocks.sums):
        between = max(inflation - calibration.correlation_time / interval, 0.0)
        repeated = _long_run_gap(marginals) ** 2 * calibration.shortfall / interval
        error = min(math.sqrt((repeated + between * _KOLMOGOROV**2) / n), 1.0)
        density_error = _density_error(calibration, inflation)
    return Plan(
        question="budget",
        reason=calibration.verdict[1],
        settled=calibration.settled,
        interval=interval,
        saving=interval / spacing,
        readings=n,
        duration=n * interval,
        error=error,
        density_error=density_error,
        avoid=avoid,
    )


def rescaled(plan: Plan, error: float) -> Plan:
    """The plan at the same interval, with as many readings as this error needs."""
    if not (plan.error and plan.readings and plan.interval):
        return Plan(question="accuracy", reason=plan.reason)
    n = max(math.ceil(plan.readings * (plan.error / error) ** 2), 2)
    return msgspec.structs.replace(
        plan, question="accuracy", readings=n, duration=n * plan.interval, error=error
    )


def _long_run_gap(marginals: list[Floats]) -> float:
    """The largest error of the full-rate cdf, nine times in ten, times √(seconds observed).

    It is a multiplier bootstrap over the record's blocks, on the worst axis.
    """
    seconds = marginals[0].sum(axis=1)
    draws = np.random.default_rng(0).standard_normal((_DRAWS, seconds.size))
    gaps = []
    for sums in marginals:
        below = sums.cumsum(axis=1)
        deviations = below - np.outer(seconds / seconds.sum(), below.sum(axis=0))
        gaps.append(np.quantile(np.abs(draws @ deviations).max(axis=1), 0.9))
    return float(_DOUBT * max(gaps) / math.sqrt(seconds.sum() * max(1 - 1 / seconds.size, 0.5)))


def _density_error(calibration: Calibration, inflation: float) -> float | None:
    """The density's root mean square error, over its own size."""
    choice = calibration.choice
    candidates = calibration.candidates(calibration.blocks)
    # `bias` is each kernel's squared bias minus the unknown ∫f². The best kernel has almost no
    # bias, so minus the least entry estimates ∫f², the density's squared size.
    size, chosen = (
        -candidates.bias.min(),
        (ORDERS.index(choice.order), choice.indices[choice.order]),
    )
    risk = candidates.bias[chosen] + size + inflation * candidates.variance[chosen] / choice.n
    return math.sqrt(risk / size) if size > 0 else None
