"""The streaming estimator."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import settings
from stream_kde.arrays import Floats, ShapeError
from stream_kde.carrying import carry_over
from stream_kde.clock.timeline import Timeline
from stream_kde.density.circle import wrapped
from stream_kde.durations import Duration, seconds
from stream_kde.estimate import Estimate
from stream_kde.estimator_state import State
from stream_kde.history.recorder import Recorder
from stream_kde.intake import Intake
from stream_kde.merging import merge
from stream_kde.migrations.estimators import migrate_measured
from stream_kde.plans.tracker import Knee
from stream_kde.settings import MAX_POINTS
from stream_kde.sums.lattice import check_axes


class StreamKDE(Intake[State]):
    """Learns a signal's distribution, and how often it is worth sampling, in bounded memory.

    It needs no range, bandwidth, unit or time scale.

    Args:
        n: A budget of readings to choose δ* for. Without one, n·δ* is the time observed.
        window: Seconds to remember. Without one, nothing is forgotten.
        inflation: The variance, over that of as many independent readings, that δ* allows.
        max_hold: Seconds of silence after which a sensor counts as out. Learnt if not given.
        bounds: (low, high) for the values, with None for an open end. Others are skipped.
        circular: (low, high) for values that wrap around, such as (0, 360).
        at: Points of shape (m, d) at which to estimate. Needed for more than three axes.
        period: Seconds, such as a day's, whose distributions the advice is to keep.
        error: The largest gap that the advice allows in a period's cdf; 0.05 if not given.
        counter: The values are cumulative counts, and their rate per second is to be estimated.

    Seconds may also be a timedelta, or text such as "10min".

    >>> from stream_kde.simulators import ornstein_uhlenbeck
    >>> kde = StreamKDE()
    >>> kde.update_many(ornstein_uhlenbeck(100_000, 0.02, seed=1), 0.02 * np.arange(100_000))
    >>> estimate = kde.estimate()
    >>> print(estimate.status, 0.3 < estimate.delta_star < 0.8)
    ready True
    """

    _STATE = State
    _MIGRATE = migrate_measured

    def __init__(
        self,
        n: int | None = None,
        window: Duration | None = None,
        *,
        inflation: float = 2.0,
        max_hold: Duration | None = None,
        bounds: settings.Bounds | None = None,
        circular: tuple[float, float] | None = None,
        at: ArrayLike | None = None,
        period: Duration | None = None,
        error: float | None = None,
        counter: bool = False,
    ) -> None:
        if period is not None and error is None:
            error = settings.DEFAULT_ERROR
        checked = settings.Settings(
            n=None if n is None else settings.whole("n", n, 1),
            window=None if window is None else settings.above("window", seconds(window), 0),
            inflation=settings.above("inflation", inflation, 1),
            max_hold=None if max_hold is None else settings.above("max_hold", seconds(max_hold), 0),
            bounds=None if bounds is None else settings.interval("bounds", bounds),
            circular=None if circular is None else settings.closed_interval("circular", circular),
            at=None if at is None else _points(at),
            period=None if period is None else settings.above("period", seconds(period), 0),
            error=None if error is None else settings.share("error", error),
            counter=bool(counter),
        )
        super().__init__(State(checked, Timeline.new(checked.max_hold, *(checked.bounds or ()))))

    @property
    def settings(self) -> settings.Settings:
        return self._state.settings

    def estimate(self) -> Estimate:
        """A snapshot. Taking one has no effect on later ones."""
        return Estimate._of(self._copy())

    @property
    def recorder(self) -> Recorder | None:
        """Set one to keep a small distribution for each hour from now on."""
        return self._flush().recorder

    @recorder.setter
    def recorder(self, recorder: Recorder | None) -> None:
        with self._lock:
            self._state.recorder = recorder

    def with_settings_of(self, other: "StreamKDE") -> Self:
        """A copy that carries on under other settings. `StateError` if its sums would not apply."""
        return self._resumed(carry_over(self._copy(), other.settings))

    def mark_paced(self, full_spacing: Duration, knee: Knee | None = None) -> None:
        """Say that the sensor will at times be slowed on purpose, from this spacing.

        Slowed readings miss fast changes, so advice drawn from them would slow the sensor further
        and further. They therefore count only towards the distribution. The advice rests on
        readings at the full rate, and δ* stays as it is until `knee`, (δ*, low, high), replaces it.
        """
        spacing = settings.above("full_spacing", seconds(full_spacing), 0)
        if knee is not None:
            delta_star, low, high = knee
            knee = settings.above("the knee's δ*", delta_star, 0), float(low), float(high)
        with self._lock:
            thinning = self._flush().thinning
            if knee is None and thinning.full_spacing == math.inf:
                estimate = self.estimate()
                if estimate.delta_star and estimate.delta_range:
                    knee = estimate.delta_star, *estimate.delta_range
            thinning.knee, thinning.full_spacing = knee or thinning.knee, spacing

    def __add__(self, other: "StreamKDE") -> Self:
        """A new estimator of two separate stretches of time, which carries on from the later."""
        if not isinstance(other, StreamKDE):
            return NotImplemented
        return self._resumed(merge(self._copy(), other._copy()))

    def _check_dimensions(self, dimensions: int) -> None:
        super()._check_dimensions(dimensions)
        chosen = self._state.settings
        if chosen.at is None:
            check_axes(dimensions)
        if chosen.at is not None and dimensions != len(chosen.at[0]):
            raise ShapeError(f"the points in `at` have {len(chosen.at[0])} axes, not {dimensions}")
        if dimensions > 1 and (chosen.bounds or chosen.circular):
            raise ShapeError("bounds and circular apply to readings of one value")

    def _prepare(self, values: Floats) -> Floats:
        circle = self._state.settings.circular
        return wrapped(values, *circle) if circle else values


def _points(at: ArrayLike) -> settings.Points:
    points = np.asarray(at, dtype=np.float64)
    if points.ndim not in (1, 2) or not points.size or not np.isfinite(points).all():
        raise ValueError("at must hold finite points, of shape (m, d)")
    if len(points) > MAX_POINTS:
        raise ValueError(f"at holds {len(points)} points, and the limit is {MAX_POINTS}")
    return tuple(map(tuple, points.reshape(len(points), -1).tolist()))
