"""Tries a plan on a recording by really thinning it."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.clock.stamps import seconds
from stream_kde.clock.timeline import Timeline
from stream_kde.counters import Differencer
from stream_kde.density.circle import wrapped
from stream_kde.plans.advice import Plan, Trial
from stream_kde.settings import Settings

_MOST_READINGS, _MOST_STRETCHES, _MOST_TAKEN = 1 << 21, 5_000, 1 << 18
_ROUNDING = 1e-11


def try_plan(
    plan: Plan, xs: ArrayLike, ts: ArrayLike, settings: Settings | None = None
) -> Trial | None:
    """Take the held value once an interval, in each stretch of the plan's duration.

    A period is compared with itself at full rate, and any other stretch with the whole recording.
    NaN values are gaps. The result is None if the recording is shorter than one stretch.
    """
    given = settings or Settings()
    return try_plan_on(held_in(xs, ts, given), plan, given)


def held_in(xs: ArrayLike, ts: ArrayLike, settings: Settings) -> Iterator[Held]:
    """The readings in the order, and with the holds, that an estimator would give them."""
    timeline, times = Timeline.new(settings.max_hold, *(settings.bounds or ())), seconds(ts)
    if times.size:
        values = np.asarray(xs, np.float64).reshape(times.size, -1)
        values = wrapped(values, *settings.circular) if settings.circular else values
        yield from filter(None, (timeline.push(values, times, True), timeline.finish()))


def signal_of(record: Iterable[Held], settings: Settings) -> Iterator[Held]:
    """What an estimator makes of these readings: themselves, or a counter's rates."""
    differencer = None
    for held in record:
        differencer = differencer or Differencer.new(held.values.shape[1])
        yield from filter(None, [differencer.rates(held) if settings.counter else held])


def try_plan_on(record: Iterable[Held], plan: Plan, settings: Settings) -> Trial | None:
    """As `try_plan`, for batches. To bound memory, it tries the first two million readings."""
    if not (plan.interval and plan.duration and plan.error):
        return None
    parts, readings, observed = [], 0, 0.0
    for held in signal_of(record, settings):
        parts += [held] * (readings < _MOST_READINGS)
        readings, observed = readings + held.times.size, float(held.clocks[-1])
    if not (parts and (stretches := math.floor(parts[-1].clocks[-1] / plan.duration + 1e-9))):
        return None
    if plan.question == "period" and plan.saving == 1:
        return Trial(readings, stretches, 1.0, 0.0, 0.0)  # the plan is to keep every reading
    values = np.concatenate([held.values for held in parts])
    clocks = np.concatenate([parts[0].clocks[:1], *(held.clocks[1:] for held in parts)])
    offsets = np.arange(min(plan.interval, plan.duration) / 2, plan.duration, plan.interval)
    most = min(stretches, _MOST_STRETCHES, max(_MOST_TAKEN // offsets.size, 1))
    starts = np.unique(np.linspace(0, stretches - 1, most).round()) * plan.duration
    moments = np.add.outer(starts, offsets)
    taken = values[clocks[:-1].searchsorted(moments, "right") - 1]
    if settings.counter:
        taken = _averaged(values, clocks, taken, moments, plan.interval)

    whole = None if plan.question == "period" else _cdfs(values, clocks, 0, clocks[-1])
    errors = [
        max(map(_gap, whole or _cdfs(values, clocks, start, start + plan.duration), each.T))
        for start, each in zip(starts, taken, strict=True)
    ]
    return Trial(
        kept=min(max(round(observed / plan.interval), 1), readings),
        stretches=len(errors),
        held=float(np.mean(np.array(errors) <= plan.error)),
        typical_error=float(np.median(errors)),
        worst_error=max(errors),
    )


def _cdfs(values: Floats, clocks: Floats, start: float, end: float) -> list[tuple[Floats, Floats]]:
    """For each axis, the sorted values of a stretch, and the share of its time before each."""
    first = max(int(clocks.searchsorted(start, "right")) - 1, 0)
    holds = np.diff(clocks[first : clocks.searchsorted(end) + 1].clip(start, end))
    axes = ((axis, axis.argsort()) for axis in values[first : first + holds.size].T)
    return [
        (axis[order], np.append(0, holds[order].cumsum()) / holds.sum()) for axis, order in axes
    ]


def _gap(cdf: tuple[Floats, Floats], taken: Floats) -> float:
    """The largest gap between that cdf and the cdf of these readings."""
    (levels, shares), taken, steps = cdf, np.sort(taken), np.arange(taken.size + 1) / taken.size
    below, up_to = shares[levels.searchsorted(taken)], shares[levels.searchsorted(taken, "right")]
    return float(max((steps[1:] - up_to).max(), (below - steps[:-1]).max()))


def _averaged(
    rates: Floats, clocks: Floats, taken: Floats, moments: Floats, interval: float
) -> Floats:
    """What a counter read once an `interval` would give: its mean rate around each moment."""
    counts = np.vstack((0 * rates[0], rates * np.diff(clocks)[:, None])).cumsum(axis=0)
    ends = np.add.outer([-interval / 2, interval / 2], moments).clip(0, clocks[-1])
    before, after = np.stack([np.interp(ends, clocks, axis) for axis in counts.T], axis=-1)
    lengths = (ends[1] - ends[0])[..., None]
    means = (after - before) / lengths
    # Rounding must not move a steady rate off its exact value.
    return np.where(np.abs(means - taken) * lengths <= _ROUNDING * counts[-1], taken, means)
