"""Tries a plan, or a deadband, on a recording by really thinning it, a piece at a time."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.clock.stamps import seconds
from stream_kde.jit import compiled
from stream_kde.plans.advice import Deadband, Plan, Trial
from stream_kde.plans.recorded import held_in
from stream_kde.settings import Settings

_MOST_STRETCHES, _MOST_TAKEN = 5_000, 1 << 18
_HEARTBEATS = np.array([1.0, 10, 60, 300, 900, 3_600, 21_600, 86_400])
_ROUNDING = 1e-11
_BEATS = 0.1  # the share of messages that a heartbeat may add


def try_plan(
    plan: Plan, xs: ArrayLike, ts: ArrayLike, settings: Settings | None = None
) -> Trial | None:
    """Take the held value once an interval, in each stretch of the plan's duration.

    A period is compared with itself at full rate, and any other stretch with the whole recording.
    NaN values are gaps. The result is None if the recording is shorter than one stretch.
    """
    times = seconds(ts)
    pieces = [(np.asarray(xs, np.float64).reshape(times.size, -1), times)] if times.size else []
    given = settings or Settings()
    return try_plan_on(lambda: held_in(pieces, given), plan, given)


def try_plan_on(read: Callable[[], Iterable[Held]], plan: Plan, settings: Settings) -> Trial | None:
    """As `try_plan`, in flat memory. The recording is read several times."""
    if not (plan.interval and plan.duration and plan.error):
        return None
    readings, observed = 0, 0.0
    for held in read():
        readings, observed = readings + held.times.size, float(held.clocks[-1])
    if not (stretches := math.floor(observed / plan.duration + 1e-9)):
        return None
    if plan.question == "period" and plan.saving == 1:
        return Trial(readings, stretches, 1.0, 0.0, 0.0)  # the plan is to keep every reading
    offsets = np.arange(min(plan.interval, plan.duration) / 2, plan.duration, plan.interval)
    most = min(stretches, _MOST_STRETCHES, max(_MOST_TAKEN // offsets.size, 1))
    starts = np.unique(np.linspace(0, stretches - 1, most).round()) * plan.duration
    moments = np.add.outer(starts, offsets).ravel().clip(max=math.nextafter(observed, 0))
    values = np.concatenate([_taken(held, moments) for held in read()])
    if settings.counter:
        values = _averaged(read(), values, moments, plan.interval, observed)
    taken = np.sort(values.reshape(starts.size, offsets.size, -1), axis=1)

    if plan.question == "period":
        cdfs, ends = [_Cdf(each) for each in taken], starts + plan.duration
    else:
        cdfs, starts, ends = [_Cdf(np.sort(values, axis=0))], np.zeros(1), np.array([observed])
    for held in read():
        for index in range(ends.searchsorted(held.clocks[0]), starts.searchsorted(held.clocks[-1])):
            cdfs[index].add(held, starts[index], ends[index])
    errors = [cdfs[index % len(cdfs)].gap(each) for index, each in enumerate(taken)]
    return Trial(
        kept=min(max(round(observed / plan.interval), 1), readings),
        stretches=len(errors),
        held=float(np.mean(np.array(errors) <= plan.error)),
        typical_error=float(np.median(errors)),
        worst_error=max(errors),
    )


def try_deadband(record: Iterable[Held], tolerance: float, settings: Settings) -> Deadband:
    """Send a reading once it is further than `tolerance` from the last one sent.

    The heartbeat, which tells silence from an outage, is the shortest that adds few messages.
    """
    turn = settings.circular[1] - settings.circular[0] if settings.circular else math.inf
    messages, times = np.zeros(_HEARTBEATS.size, np.int64), np.full(_HEARTBEATS.size, -math.inf)
    sent = None
    for held in record:
        sent = np.zeros((_HEARTBEATS.size, held.values.shape[1])) if sent is None else sent
        _send(held.values, held.times, tolerance, turn, sent, times, messages)
    chosen = np.argmax(messages <= (1 + _BEATS) * messages[-1])
    return Deadband(tolerance, float(_HEARTBEATS[chosen]), int(messages[chosen]))


class _Cdf:
    """The time spent below, and at or below, each of some sorted levels of shape (m, d)."""

    def __init__(self, levels: Floats) -> None:
        self._levels = levels.T.copy()
        self._seconds = np.zeros((len(self._levels), 2, len(levels) + 1))

    def add(self, held: Held, start: float, end: float) -> None:
        first = max(int(held.clocks.searchsorted(start, "right")) - 1, 0)
        holds = np.diff(held.clocks[first : held.clocks.searchsorted(end) + 1].clip(start, end))
        values = held.values[first : first + holds.size].T
        for levels, axis, spent in zip(self._levels, values, self._seconds, strict=True):
            places = levels.searchsorted(axis)
            spent[1] += np.bincount(places, holds, levels.size + 1)
            equal = levels.take(places, mode="clip") == axis
            places[equal] = levels.searchsorted(axis[equal], "right")
            spent[0] += np.bincount(places, holds, levels.size + 1)

    def gap(self, taken: Floats) -> float:
        """The largest gap on any axis to the cdf of these levels, which are sorted too."""
        steps, gaps = np.arange(len(taken) + 1) / len(taken), []
        for levels, axis, shares in zip(self._levels, taken.T, self._shares, strict=True):
            below, up_to = shares[:, levels.searchsorted(axis)]
            gaps += [(steps[1:] - up_to).max(), (below - steps[:-1]).max()]
        return float(max(gaps))

    @cached_property
    def _shares(self) -> Floats:
        shares: Floats = self._seconds.cumsum(axis=2) / self._seconds[0, 0].sum()
        return shares


def _taken(held: Held, moments: Floats) -> Floats:
    within = moments[slice(*moments.searchsorted(held.clocks[[0, -1]]))]
    return held.values[held.clocks.searchsorted(within, "right") - 1]


def _averaged(
    record: Iterable[Held], taken: Floats, moments: Floats, interval: float, observed: float
) -> Floats:
    """A counter that is read less often gives the mean rates around those that were `taken`."""
    ends = np.add.outer([-interval / 2, interval / 2], moments).clip(0, observed)
    counts, count = np.zeros((2, *taken.shape)), np.zeros(taken.shape[1])
    for held in record:
        rises = np.vstack((count, held.values * np.diff(held.clocks)[:, None])).cumsum(axis=0)
        within, count = (held.clocks[0] <= ends) & (ends <= held.clocks[-1]), rises[-1]
        counts[within] = np.transpose([np.interp(ends[within], held.clocks, x) for x in rises.T])
    seconds = (ends[1] - ends[0])[:, None]
    means = (counts[1] - counts[0]) / seconds
    # Rounding must not move a steady rate off its atom.
    return np.where(np.abs(means - taken) * seconds <= _ROUNDING * count, taken, means)


@compiled
def _send(
    values: Floats,
    times: Floats,
    tolerance: float,
    turn: float,
    sent: Floats,
    sent_at: Floats,
    messages: Integers,
) -> None:
    # A move of just the tolerance must not pass it through rounding: 20.1 - 20.0 > 0.1.
    tolerance *= 1 + 1e-9
    for lane in range(_HEARTBEATS.size):
        for row in range(times.size):
            due = times[row] - sent_at[lane] >= _HEARTBEATS[lane]
            for axis in range(values.shape[1]):
                moved = abs(values[row, axis] - sent[lane, axis])
                due |= min(moved, turn - moved) > tolerance
            if due:
                for axis in range(values.shape[1]):
                    sent[lane, axis] = values[row, axis]
                sent_at[lane] = times[row]
                messages[lane] += 1
