"""One series: its estimator, what feeds it, and how both are saved."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import msgspec
import numpy as np

import stream_kde
from stream_kde.adapters.pipeline.feed import Feed
from stream_kde.adapters.pipeline.observers import Observer
from stream_kde.adapters.pipeline.report import Snapshot
from stream_kde.adapters.pipeline.shelf import Shelf, StandIn, Stub, switch_history
from stream_kde.adapters.pipeline.silences import Silences
from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.readings import Value
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.arrays import Floats
from stream_kde.changes.events import Event
from stream_kde.changes.pulse import Pulse
from stream_kde.clock.arrival import FUTURE, Arrival
from stream_kde.clock.devices import Device, Heard
from stream_kde.migrations.series_state import migrate_series
from stream_kde.state import StateError, decode, encode

if TYPE_CHECKING:
    from stream_kde import StreamKDE
    from stream_kde.changes.alerts import Alerts
    from stream_kde.paper import PaperKDE

_ESTIMATOR_KEYS = (
    *("n", "window", "inflation", "max_hold", "bounds", "circular", "at", "period", "error"),
    "counter",
)


def new_estimator(settings: TopicSettings) -> "StreamKDE":
    given = settings.given()
    return stream_kde.StreamKDE(**{key: given[key] for key in _ESTIMATOR_KEYS if key in given})


class Watching(NamedTuple):
    """What a pipeline keeps for a series beside its estimator."""

    silences: Silences | None = None
    alerts: EventSettings | None = None
    tell: Callable[[Event], None] = lambda _: None
    history: bool = False
    archived: bool = False


_UNWATCHED = Watching()


class _Saved(msgspec.Struct):
    name: str
    estimator: bytes | Stub
    paper: bytes | None
    arrival: Arrival
    skipped: dict[str, int]
    ranges: list[list[float]] = []
    alerts: bytes | None = None
    pulse: Pulse | None = None  # from a release that kept it with the series


class Series:
    """A new series, whose values begin with `first`, or one from `to_bytes` or `to_parts`."""

    __slots__ = (
        "_estimator",
        "_feed",
        "_paper",
        "_saved_alerts",
        "_screen",
        "_silences",
        "_skipped",
        "_tell",
        "_told",
        "alerts",
        "name",
    )

    def __init__(
        self,
        name: str,
        settings: TopicSettings,
        count: Callable[[str, str, int], None],
        data: bytes | None = None,
        observers: Sequence[Observer] = (),
        device: Device | None = None,
        watching: Watching = _UNWATCHED,
        shelf: Shelf | None = None,
        first: Floats | None = None,
    ) -> None:
        self.name = name
        self._screen = Screen(name, settings, [])
        self._tell = count
        self._skipped: dict[str, int] = {}
        saved = None if data is None else decode(data, _Saved, migrate_series)
        kept = _estimator_of(saved, shelf) if saved else None
        if kept:
            circle = self._screen.keep_to(kept.settings.circular)
        else:
            circle = self._screen.foresee(np.empty(0) if first is None else first)
        self._estimator = new_estimator(msgspec.structs.replace(settings, circular=circle))
        self._paper: PaperKDE | None = None
        if settings.paper is not None:
            from stream_kde import paper

            self._paper = paper.PaperKDE(settings.paper, max_hold=settings.max_hold)
        arrival = self._restore(saved, kept) if saved and kept else Arrival()
        # The estimator's counts, as the pipeline last heard them.
        self._told = self.stub.told if self.stub else self._counts() if saved else {}
        sinks = [observe(name) for observe in observers]
        self._silences, alerts = watching.silences, saved.alerts if saved else None
        if self._silences:
            self._silences.enrol(name, settings.max_hold, saved.pulse if saved else None)
        self.alerts = self._start_watching(settings, watching, alerts)
        self._saved_alerts = None if self.alerts else alerts  # until they are on again
        self._feed = Feed(
            list(filter(None, (self._estimator, self._paper))),
            [sink for sink in (self.alerts, *sinks) if sink is not None],
            arrival,
            device,
            math.inf if settings.clock == "device" else FUTURE,
            lambda kind: count(kind, name, 0),
        )

    @property
    def estimator(self) -> "StreamKDE":
        return self._estimator

    @property
    def stub(self) -> Stub | None:
        """The part of its estimator that is in memory, while the sums are on disk."""
        estimator: object = self._estimator
        return estimator.stub if isinstance(estimator, StandIn) and not estimator.whole else None

    def interrupt(self, time: float, certain: bool) -> None:
        self._feed.interrupt(time, certain)

    def count(self, reason: str, number: int = 1) -> None:
        """Count readings left out."""
        self.add_skipped(reason, number)
        self._tell(reason, self.name, number)

    def add_skipped(self, reason: str, number: int) -> None:
        """Add to the series' report what has been counted elsewhere."""
        if number:
            self._skipped[reason] = self._skipped.get(reason, 0) + number

    def add(self, value: Value, time: float | None, received: float, by_exception: bool) -> None:
        if (value := self._screened(value)) == value and self._silences:
            spacing = 0.0 if time is None else time - self._feed.arrival.stamp
            self._silences.hear(self.name, received, spacing, by_exception)
        self._feed.add(value, time, received, by_exception)

    def add_batch(
        self, batch: list[tuple[Value, float]], received: float, by_exception: bool
    ) -> None:
        batch = [(self._screened(value), time) for value, time in batch]
        if self._silences and any(value == value for value, _ in batch):
            self._silences.hear(self.name, received, by_exception=by_exception)
        self._feed.add_batch(batch, received, by_exception)

    def add_row(self, value: Value, time: float) -> None:
        if (value := self._screened(value)) == value and self._silences:
            self._silences.hear(self.name, time)
        self._feed.add_row(value, time)

    def tell_counts(self, final: bool = False) -> None:
        """Pass on the estimator's counts of repeated, late and stray readings, and clock steps."""
        if self._feed.disordered:
            self._tell_of(self._counts(), final)

    def _counts(self) -> dict[str, int]:
        timeline = self._estimator._timeline.settled()
        return timeline.skips | {"clock_stepped_back": timeline.order.steps}

    def _tell_of(self, counts: dict[str, int], final: bool = False) -> None:
        # Readings that seem late may yet prove to be repeats, or a clock that was set back. A
        # count cannot go down, so they are not counted until that is known.
        timeline = None if final or self.stub else self._estimator._timeline
        self._feed.disordered = False
        if timeline and timeline.latest < timeline.order.floor:
            self._feed.disordered, counts["late"] = True, timeline.order.late
        for reason in ("duplicate", "late", "stray", "clock_stepped_back"):
            if (more := counts.get(reason, 0) - self._told.get(reason, 0)) > 0:
                self._told[reason] = counts[reason]
                self._tell(reason, self.name, more)

    def _screened(self, value: Value) -> Value:
        """The value, or NaN if it is a fault code or not finite."""
        if (reason := self._screen.reason(value)) is None:
            return value
        self.count(reason)
        return math.nan

    def extend(self, values: Floats, times: Floats, heard: Heard | None = None) -> None:
        for reason, gaps in zip(("missing", "fault_code"), self._screen.gaps(values), strict=True):
            if gaps.any():
                self.count(reason, int(gaps.sum()))
                values = values.copy()
                values[gaps] = math.nan
        gaps = np.isnan(values if values.ndim == 1 else values.sum(axis=1))
        if self._silences and not gaps.all():
            self._silences.hear_rows(self.name, times[~gaps] if gaps.any() else times)
        vouched = self._feed.vouched(times, heard)
        while times.size:
            rows = self.alerts.room(values, times) if self.alerts else times.size
            self._feed.extend(values[:rows], times[:rows], vouched[:rows])
            values, times, vouched = values[rows:], times[rows:], vouched[rows:]

    def snapshot(self) -> Snapshot:
        estimate, arrival = self._estimator.estimate(), self._feed.arrival
        self._tell_of(estimate.skipped | {"clock_stepped_back": estimate.clock_steps})
        newest = math.nan if estimate.end is None else estimate.end - estimate.clock_offset
        return Snapshot(
            series=self.name,
            estimate=estimate,
            paper=None if self._paper is None else self._paper.estimate().summary,
            skipped=dict(self._skipped),
            timed=arrival.timed,
            end=newest if arrival.timed else arrival.received,
        )

    def to_bytes(self) -> bytes:
        self.tell_counts()
        return self._encoded(self._estimator.to_bytes())

    def to_parts(self) -> tuple[bytes, bytes | None]:
        """The series without its sums, and the sums if those on disk are out of date."""
        self.tell_counts()
        if self.stub:
            return self._encoded(self.stub), None
        sums, dimensions = self._estimator.to_bytes(), self._estimator._timeline.dimensions
        if self._feed.disordered or not dimensions:
            return self._encoded(sums), None
        return self._encoded(Stub(self._estimator.settings, dimensions, self._told)), sums

    def _encoded(self, estimator: bytes | Stub) -> bytes:
        paper = None if self._paper is None else self._paper.to_bytes()
        alerts = self.alerts.to_bytes() if self.alerts else self._saved_alerts
        rest = self._feed.arrival, self._skipped, self._screen.ranges, alerts
        return encode(_Saved(self.name, estimator, paper, *rest))

    def _start_watching(
        self, settings: TopicSettings, watching: Watching, saved: bytes | None
    ) -> "Alerts | None":
        """Turn history on or off, and return the alerts if they are wanted. Both load numba."""
        from stream_kde.history.recorder import Recorder

        switch_history(self._estimator, Recorder(watching.archived) if watching.history else None)
        if not (wanted := watching.alerts):
            return None
        from stream_kde.changes.alerts import Alerts

        limits = {"threshold": wanted.threshold, "quiet": wanted.quiet}
        return Alerts(
            self.name, self._estimator, watching.tell, saved, spec=settings.spec, **limits
        )

    def _restore(self, saved: _Saved, estimator: "StreamKDE") -> Arrival:
        if saved.name != self.name:
            raise StateError(f"the state given for {self.name!r} is of {saved.name!r}")
        if estimator.settings != self._estimator.settings:
            estimator = estimator.with_settings_of(self._estimator)
        self._estimator, self._skipped = estimator, saved.skipped
        if self._paper is not None and saved.paper is not None:
            paper = self._paper.from_bytes(saved.paper)
            # Under other constants, the paper's learning period begins again.
            self._paper = paper if paper.settings == self._paper.settings else self._paper
        self._screen.ranges = saved.ranges
        return saved.arrival


def _estimator_of(saved: _Saved, shelf: Shelf | None) -> "StreamKDE":
    if not isinstance(saved.estimator, Stub):
        return stream_kde.StreamKDE.from_bytes(saved.estimator)
    if shelf is None:
        raise StateError(f"the state of {saved.name!r} came without its sums")
    return cast("StreamKDE", StandIn(saved.estimator, shelf, saved.arrival.stamp))
