"""A snapshot of everything that an estimator knows."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec.structs import replace
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.density import Atom, Distribution
from stream_kde.density.distribution import NO_READINGS
from stream_kde.display import notebook, words
from stream_kde.estimator_state import State
from stream_kde.history.spans import Span
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.joint import JointDensity
from stream_kde.measured.pair_estimates import Cell, cells_of
from stream_kde.measured.selection import Pair
from stream_kde.plans import advising, budgets
from stream_kde.plans.advice import Advice, Plan
from stream_kde.plans.tracker import ThinningTracker
from stream_kde.settings import Settings, share, whole
from stream_kde.state import duplicate
from stream_kde.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_UNPLACED = 0.1
_Answer = TypeVar("_Answer", Advice, Plan)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The distribution of a signal's values over time, and how often it is worth sampling.

    It never changes. Each answer is worked out when first asked for, and is None while unknown.
    Times are in seconds, and values in the sensor's units.
    """

    settings: Settings
    dimensions: int
    readings: int
    """How many were accepted, those that a window has forgotten included."""
    skipped: dict[str, int]
    """The readings not accepted: nan, infinite, out_of_bounds, duplicate, late and stray."""
    end: float | None
    clock_steps: int
    """How often the clock stepped back. The readings after each continue from where it was."""
    clock_offset: float
    """How far such steps have put `end` ahead of the newest reading's own stamp."""
    _given: State
    _last: Held | None  # the unfinished batch, if `_of` has added it to the sums in `_given`

    @classmethod
    def _of(cls, state: State) -> Self:
        """Takes ownership of `state`. If it has under a batch, that is summed only when needed."""
        last, timeline = state.finish() if state.sums else None, state.timeline
        counts = timeline.readings, timeline.skips, timeline.newest
        steps = timeline.order.steps, timeline.order.offset
        return cls(state.settings, timeline.dimensions or 1, *counts, *steps, state, last)

    def __copy__(self) -> Self:
        """The same estimate without the answers worked out so far, so in far less memory."""
        return dataclasses.replace(self)

    def __repr__(self) -> str:
        marginals = self._marginals if self.readings and self.settings.at is None else []
        extent = words.extent(self.remembered, self.observed, self.spacing)
        lines = words.advised(self.advice) + words.cautions(
            self.observed, self.excluded, self.cycle
        )
        lines += [
            f"{extent}; δ*: {words.knee(self.status, self.delta_star)}; status: {self.status}"
        ]
        return notebook.summary(lines, marginals, self.skipped)

    # Where has the value been?

    @property
    def mean(self) -> float | None:
        """The average over the time observed. On a circle it is the mean direction."""
        return self._line.mean if self._is_line else None

    @property
    def std(self) -> float | None:
        """The standard deviation over the time observed. On a circle it is the circular one."""
        return self._line.std if self._is_line else None

    @property
    def integral(self) -> float | None:
        """`mean` times `observed`: joules from watts, or by how much a counter rose."""
        return self._line.integral if self._is_line else None

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """Exact values that hold a share of the time. `pdf` describes the rest."""
        return self._line.atoms if self._is_line else ()

    @property
    def step(self) -> float | None:
        """The step to which the values are quantised."""
        return self._record.bank.lattice.step(0) if self._record and self._is_line else None

    def cdf(self, xs: ArrayLike) -> Floats:
        """The share of the time spent at or below each value."""
        return self._line.cdf(xs)

    def share(self, low: ArrayLike | None, high: ArrayLike | None) -> Floats:
        """The share of the time within these limits, both included; None leaves an end open."""
        return self._line.share(low, high)

    def quantile(self, q: ArrayLike) -> Floats:
        return self._line.quantile(q)

    def sample(self, size: int, seed: int | None = None) -> Floats:
        """Independent draws from the distribution, atoms included."""
        return self._line.sample(size, seed)

    def pdf(self, xs: ArrayLike) -> Floats:
        """The density at values, or at points of shape (m, d)."""
        return (self._line if self._is_line else self._joint).pdf(xs)

    def grid(self, points: int = 64) -> tuple[tuple[Floats, ...], Floats]:
        """Even axes over the bulk of a joint density, and its values indexed by them."""
        return self._joint.grid(points)

    def marginal(self, axis: int) -> Distribution:
        """The distribution of one axis alone."""
        if not 0 <= axis < self.dimensions:
            raise ValueError(f"axis must be from 0 to {self.dimensions - 1}, not {axis}")
        return self._marginals[axis]

    def plot(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw the density with its band and atoms, or its contours in two dimensions."""
        if self.dimensions > 2 or self.settings.at is not None:
            raise ValueError("a plot needs one or two axes and no `at`: draw pdf(points) yourself")
        ax = notebook.titled_axes(ax, words.headline(self.advice, self.status, self.delta_star))
        if self.dimensions == 2:
            notebook.draw_contours(ax, *self.grid())
        elif self.readings:
            notebook.draw_line(ax, self._line, level)
        return ax

    # How sure is that?

    def band(
        self, xs: ArrayLike, level: float = 0.95, *, simultaneous: bool = False
    ) -> tuple[Floats, Floats]:
        """Limits for the density that allow for dependence: at each point, or at all together."""
        density = self._line if self._is_line else self._joint
        return density.band(xs, level, simultaneous=simultaneous)

    def quantile_interval(self, q: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
        return self._line.quantile_interval(q, level)

    def share_interval(
        self, low: float | None, high: float | None, level: float = 0.95
    ) -> tuple[Floats, Floats]:
        return self._line.share_interval(low, high, level)

    @property
    def correlation_time(self) -> float | None:
        """The time that adds as much to the density as one independent reading would."""
        found = self._measured
        return max(found.correlation_time * found.shortfall, found.spacing) if found else None

    @property
    def effective_readings(self) -> float | None:
        """How many independent readings would give as good a density."""
        return self.correlation_time and max(self.observed / self.correlation_time, 1.0)

    @property
    def status(self) -> Status:
        return self._verdict[0]

    @property
    def reason(self) -> str:
        """The status in a sentence."""
        return self._verdict[1]

    # How often should I sample?

    @cached_property
    def advice(self) -> Advice:
        """How often to sample: one interval to act on, with what it keeps and what it loses."""
        # If δ* may be as short as the present spacing, the readings are not known to be redundant.
        spare = not self.delta_range or self.delta_range[0] > 0
        slowest = (self.delta_star or math.inf) if spare else 0.0
        known = advising.Known(slowest, self.status == Status.CONSTANT, self.spacing, self.excluded)
        advice = advising.advise(self._thinning, self.settings, known)
        return self._unless_in_doubt(advice) if advice.kind == "varying" else advice

    @cached_property
    def period_plan(self) -> Plan:
        """The advice as a plan, with the intervals to avoid."""
        return advising.period_plan(self.advice, self._thinning)

    def budget_plan(self, n: int) -> Plan:
        """How far apart to take n readings, for how long, and how good the result will be."""
        settings = replace(self.settings, n=whole("n", n, 1))
        if not (self._measured and self.spacing and (sums := self._state.sums)):
            return Plan(question="budget", reason=self.reason)
        calibration = Calibration(sums.bank, sums.review, settings)
        plan = budgets.for_budget(calibration, int(n), self.spacing, settings.inflation)
        return self._unless_in_doubt(plan)

    def accuracy_plan(self, error: float) -> Plan:
        """How to record so that the cdf is nowhere off by more than `error`, nine times in ten."""
        plan = budgets.rescaled(self.budget_plan(1_000), share("error", error))
        # The best interval depends a little on the number of readings.
        return budgets.rescaled(self.budget_plan(plan.readings), error) if plan.readings else plan

    @property
    def spacing(self) -> float | None:
        """The present time between readings."""
        return self._state.timeline.spacing

    @property
    def delta_star(self) -> float | None:
        """δ*: the shortest interval at which n readings are worth n/2 independent ones.

        If the present readings are worth that already, it is their spacing, as an upper bound.
        """
        if before_slowing := self._given.thinning.knee:
            return before_slowing[0]
        return self._measured.knee.cadence if self._measured else None

    @property
    def delta_range(self) -> tuple[float, float] | None:
        """Where the true δ* lies, about 19 times in 20 once the status is ready."""
        if before_slowing := self._given.thinning.knee:
            return before_slowing[1:]
        return self._measured.delta_range if self._measured else None

    @cached_property
    def inflation(self) -> tuple[tuple[float, float], ...]:
        """Pairs of an interval and its variance, relative to that of independent readings."""
        if not self._measured:
            return ()
        knee = self._measured.knee
        return tuple(zip(knee.cadences.tolist(), knee.inflation.tolist(), strict=True))

    @property
    def cycle(self) -> float | None:
        """The period of a cycle that dominates the signal's changes, which δ* keeps clear of."""
        return self._measured.cycle if self._measured else None

    # What was counted?

    @property
    def remembered(self) -> int:
        """How many of the readings the distribution describes: all, or those in the window."""
        if not (self.settings.window and self._record):
            return self.readings
        return min(max(int(self._record.blocks.readings.sum()), 1), self.readings)

    @cached_property
    def start(self) -> float | None:
        """The time of the oldest reading that is remembered."""
        return float(self._record.bank.blocks["time"][0]) if self._record else None

    @cached_property
    def observed(self) -> float:
        """The seconds that the density describes. Outages are not among them."""
        timed = self._record if self.spacing is not None else None
        return float(timed.blocks.seconds.sum()) if timed else 0.0

    @cached_property
    def excluded(self) -> float:
        """The seconds between `start` and `end` that count as outage."""
        if self.start is None or not self.observed:
            return 0.0
        return self._state.timeline.excluded(self.start, self.observed)

    @cached_property
    def doubtful(self) -> float:
        """The share of the time in silences that may be steady values or outages; 0 if ≤ 10%."""
        start = -math.inf if self.start is None else self.start
        return self._state.timeline.doubt(start).share(self.observed)

    @cached_property
    def history(self) -> tuple[Span, ...]:
        """The hourly distributions that the estimator holds. Empty if it records no history."""
        recorder, last = duplicate(self._given.recorder), self._finished[1]
        if recorder and last:
            recorder.absorb(last)
        return recorder.spans if recorder else ()

    # What did the paper's method choose?

    @property
    def r_star(self) -> int | None:
        """The kernel order with the least risk."""
        return self._measured.choice.order if self._measured else None

    @property
    def gamma_star(self) -> float | None:
        """`gamma_hat` rounded to the paper's grid of γ; infinite if no reading can be spared."""
        return self._measured.gamma_star if self._measured else None

    @property
    def gamma_hat(self) -> float | None:
        """The path's roughness, summed over the axes: ½ for a diffusion, 1 for a smooth signal."""
        return self._measured.gamma_hat if self._measured else None

    @cached_property
    def cells(self) -> Mapping[Pair, Cell]:
        """The paper's estimate for each (r, γ). The adaptive one is at (r_star, gamma_star)."""
        selected, record = self._measured, self._record
        whole = record if record and record.measurable else selected
        return MappingProxyType(cells_of(whole, selected) if whole and selected else {})

    @property
    def adaptive(self) -> Cell | None:
        """The paper's adaptive estimate: the selected pair's, from its own readings alone."""
        return self.cells[self.r_star, self.gamma_star] if self.r_star and self.gamma_star else None

    @cached_property
    def _finished(self) -> tuple[State, Held | None]:
        """The state with its unfinished batch of readings added to the sums, and that batch."""
        if self._given.sums:
            return self._given, self._last
        state = duplicate(self._given)
        return state, state.finish()

    @property
    def _state(self) -> State:
        return self._finished[0]

    @cached_property
    def _record(self) -> Calibration | None:
        """The calibration of every reading, which also holds their sums by block."""
        return self._state.calibration()

    @cached_property
    def _measured(self) -> Calibration | None:
        """The calibration that gives δ* and the status, once there is enough to measure."""
        if milestone := self._given.milestone():
            milestone.finish()
            if (earlier := milestone.calibration()) and earlier.measurable:
                return earlier
        return self._record if self._record and self._record.measurable else None

    @cached_property
    def _thinning(self) -> ThinningTracker:
        tracker = duplicate(self._given.thinning)
        if last := self._finished[1]:
            tracker.absorb(last, self.settings)
        return tracker

    @cached_property
    def _verdict(self) -> tuple[Status, str]:
        if not (calibration := self._measured or self._record):
            return Status.LEARNING, "There are no readings yet."
        if calibration.settled and (lost := self._state.timeline.unplaced) > _MOST_UNPLACED:
            return Status.LEARNING, (
                f"No place in time was found for {lost:.0%} of the readings: they came too late, "
                "or their stamps are far from the others'."
            )
        if self.doubtful and calibration.verdict.status != Status.CONSTANT:
            return Status.LEARNING, words.in_doubt(self.doubtful)
        return calibration.verdict

    def _unless_in_doubt(self, answer: _Answer) -> _Answer:
        if not self.doubtful:
            return answer
        return replace(answer, settled=False, reason=words.in_doubt(self.doubtful))

    @cached_property
    def _marginals(self) -> list[Distribution]:
        if not (self._record and (sums := self._state.sums)):
            return [NO_READINGS] * self.dimensions
        whole = sums.bank, self._record.blocks, self.observed, self.settings.circular
        return [sums.fields.marginal(axis, *whole) for axis in range(self.dimensions)]

    @property
    def _is_line(self) -> bool:
        return self.dimensions == 1 and self.settings.at is None

    @property
    def _line(self) -> Distribution:
        if self.dimensions > 1:
            raise ValueError("this is defined for one axis: use marginal(axis)")
        return self.marginal(0)

    @cached_property
    def _joint(self) -> JointDensity:
        if not (self._record and (sums := self._state.sums)):
            raise ValueError("there are no readings yet")
        fields = self._marginals if self.settings.at is None else []
        return JointDensity(self._record, self.dimensions, fields, sums.fields.ridge)
