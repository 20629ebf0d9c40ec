"""The report on a series: what is published, printed and drawn."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np

from stream_kde.adapters.names import report_topic
from stream_kde.adapters.readings import Relayed
from stream_kde.arrays import Floats
from stream_kde.changes.events import Change, Event
from stream_kde.display import words
from stream_kde.plans.advice import Advice, Plan
from stream_kde.printed.paper_summary import PaperSummary

if TYPE_CHECKING:
    from stream_kde import Estimate
    from stream_kde.density import Distribution

PROBABILITIES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
CURVE_POINTS = 200
GRID_POINTS = {2: 32, 3: 12}  # along each axis
_DEAD = ["The sensor is dead: it has sent nothing but fault codes."]
_POWERS = np.array([float(10**k) for k in range(309)])

Gamma = float | Literal["inf"]


class Density(msgspec.Struct, frozen=True):
    """The continuous part of a distribution, with its pointwise 95% band where one is known."""

    x: list[float] = []
    pdf: list[float] = []
    low: list[float] = []
    high: list[float] = []


class Atom(msgspec.Struct, frozen=True):
    """A single value, and the share of the time spent at it."""

    value: float
    mass: float


class PairSummary(msgspec.Struct, frozen=True):
    """One pair (r, γ) of the grid."""

    r: int
    gamma: Gamma
    cadence: float
    bandwidth: float | tuple[float, ...]
    count: int


class Curve(msgspec.Struct, frozen=True):
    """The selected pair's own estimate. Under `at`, `x` holds the given points."""

    x: list[float | tuple[float, ...]] = []
    pdf: list[float] = []


class Marginal(msgspec.Struct, frozen=True):
    """The distribution of one axis of a joint series."""

    quantiles: dict[str, float | None]
    density: Density
    atoms: list[Atom]
    mean: float | None = None
    std: float | None = None
    integral: float | None = None


class Grid(msgspec.Struct, frozen=True):
    """A joint density at every combination of the axes' values, the last axis varying fastest."""

    axes: list[list[float]]
    pdf: list[float]


class Point(msgspec.Struct, frozen=True):
    """The density at one of the points given in the setting `at`."""

    x: tuple[float, ...]
    pdf: float


class Spec(msgspec.Struct, frozen=True):
    """The share of the time outside the limits in the setting `spec`, and its 95% interval."""

    low: float | None
    high: float | None
    outside: float
    interval: tuple[float, float]


class Overdue(msgspec.Struct, frozen=True):
    """When a sensor that is overdue by its own habits was last heard, and how long ago that is."""

    since: float
    age: float


class Report(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The state of one series. Times are in seconds, values in the sensor's units."""

    series: str
    status: Literal["learning", "ready", "undersampled", "drifting", "constant"]
    reason: str
    readings: int
    skipped: dict[str, int]
    dimensions: int
    clock: Literal["device", "arrival"]
    clock_steps: int
    end: float | None
    observed: float
    excluded: float = 0.0
    doubtful: float = 0.0
    spacing: float | None
    delta_star: float | None
    delta_range: tuple[float | None, float | None] | None
    saving: float | None
    r_star: int | None
    gamma_star: Gamma | None
    gamma_hat: float | None
    correlation_time: float | None
    effective_readings: float | None
    step: float | None
    quantiles: dict[str, float | None]
    atoms: list[Atom]
    density: Density
    inflation: list[tuple[float, float]]
    cells: list[PairSummary]
    marginals: list[Marginal] = []
    grid: Grid | None = None
    points: list[Point] = []
    paper: PaperSummary | None = None
    plan: Plan | None = None
    adaptive: Curve = msgspec.field(default_factory=Curve)
    cycle: float | None = None
    unit: str | None = None
    circular: tuple[float, float] | None = None
    summary: list[str] = []
    advice: Advice = Advice(reason="This report is older than the advice.")
    spec: Spec | None = None
    silence: Overdue | None = None
    changes: list[Change] = []
    incidents: list[Event] = []
    watched: bool = False
    watched_from: float | None = None
    remembered: int | None = None
    mean: float | None = None
    std: float | None = None
    integral: float | None = None
    relay: Relayed | None = None

    @cached_property
    def estimate(self) -> "Estimate":
        """The full estimate. It is not part of the JSON."""
        raise AttributeError("a report that was read from JSON has no estimate")

    @cached_property
    def heard(self) -> float:
        """When the last message arrived. A report that was read from JSON has only its `end`."""
        return self.end or 0.0

    @property
    def topic(self) -> str:
        return report_topic(self.series)

    @property
    def now_every(self) -> float | None:
        """The sensor's usual interval, as shown to people. A burst of readings does not move it."""
        return self.advice.present_spacing or self.spacing

    @property
    def action(self) -> str:
        """What to do, in a word or two for a list."""
        return "dead sensor" if self.summary == _DEAD else words.action(self.advice)

    def to_json(self) -> bytes:
        """Strict JSON on one line."""
        return msgspec.json.encode(self)

    @classmethod
    def from_json(cls, data: bytes | str) -> "Report":
        return msgspec.json.decode(data, type=cls)


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """A series at one moment. Taking it is cheap, and the costly `report` can run in a thread."""

    series: str
    estimate: "Estimate"
    paper: Callable[[], PaperSummary] | None
    skipped: dict[str, int]
    timed: bool
    end: float
    unit: str | None = None
    spec: tuple[float, float] | None = None
    silence: Overdue | None = None
    changes: list[Change] = []
    incidents: list[Event] = []
    watched: bool = False
    watched_from: float | None = None
    heard: float | None = None
    relay: Relayed | None = None

    def report(self) -> Report:
        estimate = self.estimate
        dimensions, at = estimate.dimensions, estimate.settings.at
        marginals = (
            [] if at else [marginal_of(estimate.marginal(axis)) for axis in range(dimensions)]
        )
        first = marginals[0] if marginals else _UNKNOWN
        delta_star, spacing = _finite(estimate.delta_star), _finite(estimate.spacing)
        interval = estimate.delta_range
        summed = estimate.start is not None  # a counter has no rate before its second reading
        is_dead = not estimate.readings and "fault_code" in self.skipped
        report = Report(
            series=self.series,
            unit=self.unit,
            spec=spec_of(estimate.marginal(0), *self.spec)
            if self.spec and len(marginals) == 1
            else None,
            silence=self.silence,
            changes=self.changes,
            incidents=self.incidents,
            watched=self.watched,
            watched_from=self.watched_from,
            relay=self.relay,
            circular=estimate.settings.circular,
            status=estimate.status.value,
            reason=estimate.reason,
            readings=int(estimate.readings),
            remembered=int(estimate.remembered),
            skipped=_added(estimate.skipped, self.skipped),
            dimensions=dimensions,
            clock="device" if self.timed else "arrival",
            clock_steps=estimate.clock_steps,
            end=_finite(self.end),
            observed=float(estimate.observed),
            excluded=estimate.excluded,
            doubtful=estimate.doubtful,
            spacing=spacing,
            delta_star=delta_star,
            delta_range=None if interval is None else (_finite(interval[0]), _finite(interval[1])),
            summary=list(_DEAD) if is_dead else words.advised(estimate.advice, self.unit),
            advice=estimate.advice,
            saving=estimate.advice.saving,
            r_star=None if estimate.r_star is None else int(estimate.r_star),
            gamma_star=None if estimate.gamma_star is None else _gamma(estimate.gamma_star),
            gamma_hat=_finite(estimate.gamma_hat),
            correlation_time=_finite(estimate.correlation_time),
            effective_readings=_finite(estimate.effective_readings),
            step=_finite(estimate.step),
            **msgspec.structs.asdict(first),
            inflation=[
                (float(cadence), round(float(inflation), 3))
                for cadence, inflation in estimate.inflation
                if math.isfinite(inflation)
            ],
            cells=[
                PairSummary(
                    int(r), _gamma(gamma), float(cell.cadence), cell.bandwidth, int(cell.count)
                )
                for (r, gamma), cell in estimate.cells.items()
            ],
            adaptive=_adaptive(estimate),
            cycle=estimate.cycle,
            marginals=marginals if dimensions > 1 else [],
            grid=_grid(estimate) if dimensions > 1 and summed and not at else None,
            points=_points(estimate, at) if at and summed else [],
            paper=None if self.paper is None else self.paper(),
            plan=estimate.period_plan if estimate.settings.period else None,
        )
        vars(report).update(
            estimate=estimate, heard=self.heard if self.heard is not None else self.end
        )
        return report


_UNKNOWN = Marginal(dict.fromkeys(map(str, PROBABILITIES)), Density(), [])


def marginal_of(distribution: "Distribution") -> Marginal:
    x, pdf = distribution.curve(CURVE_POINTS)
    band = distribution.band(x)
    heights = _heights(np.concatenate([pdf, *band]) if np.isfinite(band).all() else pdf)
    quantiles = map(_finite, distribution.quantile(PROBABILITIES).tolist())
    return Marginal(
        dict(zip(_UNKNOWN.quantiles, quantiles, strict=True)),
        Density(x.tolist(), *(heights[k * x.size : (k + 1) * x.size] for k in range(3))),
        [Atom(*atom) for atom in distribution.atoms],
        *map(_finite, (distribution.mean, distribution.std, distribution.integral)),
    )


def spec_of(distribution: "Distribution", low: float | None, high: float | None) -> Spec | None:
    limited = _finite(low) is not None or _finite(high) is not None
    if not (limited and math.isfinite(inside := float(distribution.share(low, high)))):
        return None
    least, most = map(float, distribution.share_interval(low, high))
    return Spec(_finite(low), _finite(high), 1 - inside, (1 - most, 1 - least))


def _adaptive(estimate: "Estimate") -> Curve:
    if (cell := estimate.adaptive) is None:
        return Curve()
    if at := estimate.settings.at:
        return Curve([x if len(x) > 1 else x[0] for x in at], _heights(cell.pdf(at).ravel()))
    x, pdf = cell.curve()
    return Curve(x.tolist(), _heights(pdf))


def _grid(estimate: "Estimate") -> Grid:
    axes, pdf = estimate.grid(GRID_POINTS[estimate.dimensions])
    return Grid([axis.tolist() for axis in axes], _heights(pdf.ravel()))


def _points(estimate: "Estimate", at: tuple[tuple[float, ...], ...]) -> list[Point]:
    return list(map(Point, at, _heights(estimate.pdf(at).ravel())))


def _heights(heights: Floats) -> list[float]:
    """A curve's heights, rounded to four significant digits to keep the JSON short.

    >>> _heights(np.array([0.0123456, 0.99999, -98765.4, 0.0]))
    [0.01235, 1.0, -98770.0, 0.0]
    """
    decimals = 3 - np.floor(np.log10(np.fmin(np.fmax(abs(heights), 1e-300), 1e300))).astype(np.intp)
    # Dividing by an exact power of ten gives the float that prints in the fewest digits.
    up, down = _POWERS[np.maximum(decimals, 0)], _POWERS[np.maximum(-decimals, 0)]
    rounded: list[float] = (np.rint(heights * up / down) * down / up).tolist()
    return rounded


def _added(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    totals = {key: first.get(key, 0) + second.get(key, 0) for key in sorted(first | second)}
    return {key: total for key, total in totals.items() if total}


def _finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def _gamma(gamma: float) -> Gamma:
    return "inf" if math.isinf(gamma) else float(gamma)
