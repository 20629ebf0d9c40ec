"""One series: its estimators and alerts, and how they are made, reported and saved."""

import math
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np

import stream_kde
from stream_kde.adapters.pipeline.feed import Feed, Surroundings
from stream_kde.adapters.pipeline.report import Snapshot
from stream_kde.adapters.pipeline.shelf import Shelf, StandIn, Stub, switch_history
from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Floats
from stream_kde.changes.pulse import Pulse
from stream_kde.clock.arrival import FUTURE, Arrival
from stream_kde.migrations.series_state import migrate_series
from stream_kde.state import StateError, decode, encode

if TYPE_CHECKING:
    from stream_kde import StreamKDE
    from stream_kde.paper import PaperKDE

_ESTIMATOR_KEYS = (
    *("n", "window", "inflation", "max_hold", "bounds", "circular", "at", "period", "error"),
    "counter",
)


def new_estimator(settings: TopicSettings) -> "StreamKDE":
    given = settings.given()
    return stream_kde.StreamKDE(**{key: given[key] for key in _ESTIMATOR_KEYS if key in given})


class _Saved(msgspec.Struct):
    name: str
    estimator: bytes | Stub
    paper: bytes | None
    arrival: Arrival
    skipped: dict[str, int]
    ranges: list[list[float]] = []
    alerts: bytes | None = None
    pulse: Pulse | None = None  # from a release that kept it with the series


class Series(Feed):
    """A new series, whose values begin with `first`, or one from `to_bytes` or `to_parts`."""

    __slots__ = ("_paper", "_saved_alerts", "_told", "estimator")

    def __init__(
        self,
        name: str,
        settings: TopicSettings,
        around: Surroundings,
        data: bytes | None = None,
        first: Floats | None = None,
    ) -> None:
        # Imported here, like `Alerts`, so that a pipeline with no series does not load numba.
        from stream_kde.history.recorder import Recorder

        empty = _Saved(name, b"", None, Arrival(), {}, [])
        saved = empty if data is None else decode(data, _Saved, migrate_series)
        if saved.name != name:
            raise StateError(f"the state given for {name!r} is of {saved.name!r}")
        screen, kept = Screen(name, settings, saved.ranges), _estimator_of(saved, around.shelf)
        if kept:
            circle = screen.keep_to(kept.settings.circular)
        else:
            circle = screen.foresee(np.empty(0) if first is None else first)
        new = new_estimator(msgspec.structs.replace(settings, circular=circle))
        if kept and kept.settings != new.settings:
            kept = kept.with_settings_of(new)
        self.estimator, self._paper = kept or new, _paper_of(settings, saved.paper)
        switch_history(self.estimator, Recorder(around.archived) if around.history else None)
        # The estimator's counts of skipped readings that were already passed on to the pipeline.
        self._told = self.stub.told if self.stub else self._counts() if kept else {}
        if around.silences:
            around.silences.enrol(name, settings.max_hold, saved.pulse)
        alerts = None
        if around.alerts:
            from stream_kde.changes.alerts import Alerts

            limits = settings.spec, around.alerts.threshold, around.alerts.quiet
            alerts = Alerts(name, self.estimator, around.tell, saved.alerts, *limits)
        self._saved_alerts = None if alerts else saved.alerts  # kept while alerts are off
        estimators: list[Any] = [*filter(None, (self.estimator, self._paper))]
        future = math.inf if settings.clock == "device" else FUTURE
        super().__init__(name, screen, saved.arrival, future, estimators, alerts, around)
        self._skipped = saved.skipped

    @property
    def stub(self) -> Stub | None:
        """The part of its estimator that is in memory, while the sums are on disk."""
        estimator: object = self.estimator
        return estimator.stub if isinstance(estimator, StandIn) and not estimator.whole else None

    def tell_counts(self, final: bool = False) -> None:
        """Pass on the estimator's counts of repeated, late and stray readings, and clock steps."""
        if not self._disordered:
            return
        counts, timeline = self._counts(), self.estimator._timeline
        # Readings that seem late may yet prove to be repeats, or a clock that was set back. A
        # count cannot go down, so they are not counted until that is known.
        self._disordered = timeline.latest < timeline.order.floor and not final
        counts |= {"late": timeline.order.late} if self._disordered else {}
        for reason, number in counts.items():
            if number > (told := self._told.get(reason, 0)):
                self._told[reason] = number
                self._count(reason, self.name, number - told)

    def snapshot(self) -> Snapshot:
        self.tell_counts()
        estimate, arrival = self.estimator.estimate(), self._arrival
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
        return self._encoded(self.estimator.to_bytes())

    def to_parts(self) -> tuple[bytes, bytes | None]:
        """The series without its sums, and the sums if those on disk are out of date."""
        self.tell_counts()
        if self.stub:
            return self._encoded(self.stub), None
        sums, dimensions = self.estimator.to_bytes(), self.estimator._timeline.dimensions
        if self._disordered or not dimensions:
            return self._encoded(sums), None
        return self._encoded(Stub(self.estimator.settings, dimensions, self._told)), sums

    def _counts(self) -> dict[str, int]:
        order = self.estimator._timeline.settled().order
        counts = {"duplicate": order.duplicate, "late": order.late, "stray": order.stray}
        return {key: n for key, n in (counts | {"clock_stepped_back": order.steps}).items() if n}

    def _encoded(self, estimator: bytes | Stub) -> bytes:
        paper = None if self._paper is None else self._paper.to_bytes()
        alerts = self.alerts.to_bytes() if self.alerts else self._saved_alerts
        rest = self._arrival, self._skipped, self._screen.ranges, alerts
        return encode(_Saved(self.name, estimator, paper, *rest))


def _estimator_of(saved: _Saved, shelf: Shelf | None) -> "StreamKDE | None":
    if not isinstance(saved.estimator, Stub):
        return stream_kde.StreamKDE.from_bytes(saved.estimator) if saved.estimator else None
    if shelf is None:
        raise StateError(f"the state of {saved.name!r} came without its sums")
    return cast("StreamKDE", StandIn(saved.estimator, shelf, saved.arrival.stamp))


def _paper_of(settings: TopicSettings, saved: bytes | None) -> "PaperKDE | None":
    if settings.paper is None:
        return None
    from stream_kde.paper import PaperKDE

    new = PaperKDE(settings.paper, max_hold=settings.max_hold)
    kept = new.from_bytes(saved) if saved else new
    # If its settings have changed, the paper's estimator starts afresh.
    return kept if kept.settings == new.settings else new
