"""The series of a pipeline: which exist, which are in memory, and how they are saved."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator, KeysView
from copy import copy
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np

from stream_kde.adapters.decoding.decoder import Decoder, Memory
from stream_kde.adapters.names import fields_of, source_name, source_of, topic_of
from stream_kde.adapters.pipeline.feed import Surroundings
from stream_kde.adapters.pipeline.observers import Observer
from stream_kde.adapters.pipeline.report import Overdue, Report, Snapshot
from stream_kde.adapters.pipeline.series import Series, new_estimator
from stream_kde.adapters.pipeline.shelf import Shelf
from stream_kde.adapters.pipeline.silences import Silences, SilenceState, aged
from stream_kde.adapters.pipeline.tally import IN_REPORTS, Tally
from stream_kde.adapters.pipeline.value_screen import OutgrownError
from stream_kde.adapters.readings import Traffic
from stream_kde.adapters.settings import Settings, SettingsError
from stream_kde.arrays import Floats
from stream_kde.changes.events import LINK, Event, Silence, worst_first
from stream_kde.changes.telling import AnyEvent, described
from stream_kde.clock.devices import Device
from stream_kde.migrations.series_state import migrate_registry
from stream_kde.state import decode, encode

if TYPE_CHECKING:
    from stream_kde import StreamKDE

# When readings stopped, and whether that is certain (see Series.interrupt).
_Interruption = tuple[float, bool]
_MOST_WOKEN = 200  # evicted series that one `advance` may load, to report that they are overdue


class _Saved(msgspec.Struct):
    messages: int
    skipped: dict[str, int]
    notes: dict[str, int]
    series: dict[str, _Interruption | None]
    decoder: Memory = msgspec.field(default_factory=Memory)
    traffic: dict[str, Traffic] = {}
    silences: SilenceState = msgspec.field(default_factory=SilenceState)
    devices: dict[str, Device] = {}


class Disk(NamedTuple):
    """Reads the parts that `export_parts` gave. Unlike `recall`, it leaves the series evicted."""

    rest: Callable[[str], bytes | None]
    sums: Callable[[str], bytes]


class Registry:
    """Holds series up to the limit, and counts what they leave out.

    A series is *resident* while it is in memory, and *evicted* while it is only on disk.
    `recall(name)` loads an evicted one: it returns the bytes that `export_series` gave (or the
    first part from `export_parts`), or None to start it afresh. With `history`, each series records
    its distribution by the hour. With `archived`, it keeps past hours until the caller saves them.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        recall: Callable[[str], bytes | None] | None = None,
        history: bool = False,
        archived: bool = False,
    ) -> None:
        self.settings = settings or Settings()
        _check_estimators(self.settings)
        self.messages = 0
        self.changed: set[str] = set()
        """Series that have changed. The caller removes those it has dealt with."""
        self.alarmed: set[str] = set()
        """Series whose open incidents have changed. The caller removes these too."""
        self.withdrawn: set[str] = set()
        """Series that the pipeline has itself discarded. The caller removes these too."""
        self.foreseen: dict[str, Floats] = {}
        """Values known in advance, by series. A new one detects fault codes and angles in them."""
        self.paused: set[str] = set()
        """Evicted series that take no input, while a journal older than their state is replayed."""
        self.observers: list[Observer] = []
        """Add to these before the first reading."""
        self.on_estimator: list[Callable[[str, StreamKDE], None]] = []
        """Called with a series' name and its estimator, before that takes any reading."""
        self.traffic: dict[str, Traffic] = {}
        """By topic."""
        self.on_event: list[Callable[[Event], None]] = []
        """Called with each event, if the settings turn events on."""
        self.disk: Disk | None = None
        """Reads back what `export_parts` gave, if that is how series are saved."""
        self.whole: set[str] = set()
        """The series whose sums are in memory."""
        self._history, self._archived, self._now = history, archived, -math.inf
        self._recall = recall
        self.tally = Tally()
        self.count = self.tally.count
        self._resident: dict[str, Series] = {}
        self._evicted: dict[str, _Interruption | None] = {}
        self._names: list[str] = []
        self.decoder = Decoder(self.settings, self._count_decoded, self._names_of_topic)
        self._devices: dict[str, Device] = {}
        self.silences = self._silences_from(SilenceState())

    @property
    def series(self) -> list[str]:
        """The names of all series, evicted or not, in order."""
        return list(self._names)

    @property
    def size(self) -> int:
        """The number of series."""
        return len(self._names)

    @property
    def resident(self) -> KeysView[str]:
        """The names of the series in memory, oldest first."""
        return self._resident.keys()

    @property
    def skipped(self) -> Counter[str]:
        """Messages and readings left out, by reason."""
        return +self._settled_tally().skipped

    @property
    def notes(self) -> Counter[str]:
        """How often something had to be assumed, by kind."""
        return +self._settled_tally().notes

    def snapshot(self, name: str, now: float | None = None) -> Snapshot:
        """A series as it is now. This is cheap, and `.report()` may run in another thread."""
        series = self._viewed(name)
        if now:
            self._now = now
            self.silences.advance(now, -math.inf)
        pulse, alerts, overdue = self.silences.pulses[name], series.alerts, None
        incidents = alerts.incidents if alerts else []
        if pulse.silent:
            overdue = Overdue(pulse.heard, max(self._now - pulse.heard, pulse.patience))
        if pulse.silent and alerts:
            incidents += (aged(each, self._now) for each in self.silences.covering(name))
        return msgspec.structs.replace(
            series.snapshot(),
            unit=self._unit(name),
            spec=self.settings.for_series(name).spec,
            heard=pulse.heard if pulse.heard > -math.inf else None,
            silence=overdue,
            incidents=worst_first(map(self._described, incidents)),
            changes=list(map(self._described, alerts.changes)) if alerts else [],
            watched=bool(alerts and alerts.watched),
            watched_from=alerts.watched_from if alerts else None,
        )

    def estimator(self, name: str) -> "StreamKDE":
        """A series' estimator. A caller that changes it adds the name to `changed`."""
        return self._loaded(name).estimator

    def report(self, name: str) -> Report:
        return self.snapshot(name).report()

    def reports(self) -> Iterator[Report]:
        """Every series' report: those in memory first, oldest first. Failures are counted."""
        for name in [*self._resident, *self._evicted]:
            try:
                report = self.report(name)
                if series := self._resident.get(name):
                    series.tell_counts(final=True)
            except Exception as error:
                self.count("failed", name, error=error)
            else:
                # A caller may keep thousands, and a copy leaves out what the estimate has cached.
                vars(report)["estimate"] = copy(report.estimate)
                yield report

    def advance(self, now: float, listening_since: float = -math.inf) -> None:
        """Move the clock to `now`, so that silent series fall overdue.

        `listening_since` is when the connection to the broker came up, or infinity if it is down.
        """
        self._now, news = now, self.silences.news
        self.silences.advance(now, listening_since)
        on_disk = (name for name in news if name in self._evicted and name not in self.paused)
        woken = {*islice(on_disk, _MOST_WOKEN), *(news & self._resident.keys())}
        self.changed |= woken
        self.alarmed |= woken
        news -= woken

    def finish(self) -> None:
        """End a recording: move the clock to the last arrival of any series."""
        pulses = self.silences.pulses.values()
        self.advance(max((pulse.heard for pulse in pulses), default=self._now))

    def tell(self, event: Event) -> None:
        """Pass an event to `on_event`, if the settings ask for those of its series."""
        wanted, names = self.settings.events, [event.series]
        if not isinstance(event, Silence):
            self.alarmed.add(event.series)
        elif event.count > 1 or event.series == LINK:
            names = self._names_under(event.series) or names
        if wanted.enabled and any(map(wanted.covers, names)):
            event = self._described(event)
            for take in self.on_event:
                take(event)

    def export_series(self, name: str) -> bytes:
        return self._loaded(name).to_bytes()

    def export_parts(self, name: str) -> tuple[bytes, bytes | None]:
        """A series' state without its sums, and the sums, or None if they need no saving."""
        return self._loaded(name).to_parts()

    def import_series(self, name: str, data: bytes) -> None:
        """Raises StateError if the data is damaged or was made under other settings."""
        self._admit(self._built(name, data))

    def release(self, name: str) -> None:
        """Drop from memory a series that has not changed since it was exported."""
        if self._resident.pop(name, None):
            self._evicted[name] = None
        self.whole.discard(name)

    def forget(self, name: str) -> None:
        """Discard a series. Its next reading starts it afresh."""
        self.release(name)
        if name in self._evicted:
            del self._evicted[name], self._names[bisect_left(self._names, name)]
        self.changed.discard(name)
        self.alarmed.discard(name)
        self.silences.forget(name, self._now)
        self.decoder.forget(name)
        if not self._names_under(source := source_of(name)):
            self._devices.pop(source, None)

    def resume(self, names: list[str]) -> None:
        """Unpause series. If one was reset, forget what the records from before that taught us."""
        self.paused.difference_update(names)
        for name in names:
            if name not in self._evicted and name not in self._resident:
                self.decoder.forget(name)
                self.silences.forget(name, self._now)

    def export_state(self) -> bytes:
        """The counts and the list of series, without the series themselves."""
        series = {name: self._evicted.get(name) for name in self._names}  # in order, to load fast
        rest = self.decoder.memory, self.traffic, self.silences.state, self._devices
        return encode(_Saved(self.messages, self.skipped, self.notes, series, *rest))

    def import_state(self, data: bytes) -> None:
        """Restore what `export_state` gave. Its series that are not in memory count as evicted."""
        saved = decode(data, _Saved, migrate_registry)
        self.messages, self.traffic = saved.messages, saved.traffic
        self.decoder = Decoder(
            self.settings, self._count_decoded, self._names_of_topic, saved.decoder
        )
        self._devices = saved.devices | self._devices
        self.tally.skipped, self.tally.notes = Counter(saved.skipped), Counter(saved.notes)
        for name, interruption in saved.series.items():
            self.expect(name, interruption)
        saved.silences.pulses.update(self.silences.pulses)
        self.silences = self._silences_from(saved.silences)

    def expect(self, name: str, interruption: _Interruption | None = None) -> None:
        """Count a series as evicted, unless it is resident: `recall` has its state."""
        if name not in self._resident:
            if name not in self._evicted:
                insort(self._names, name)
            self._evicted[name] = interruption

    def add_skipped(self, name: str, reason: str, number: int = 1) -> None:
        """Add skipped readings to the counts in a series' report, if the series exists."""
        self._deliver(name, math.nan, number, Series.add_skipped, reason, number)

    def _count_decoded(self, reason: str, where: str, number: int) -> None:
        self.count(reason, where, number)
        if reason in IN_REPORTS:
            self.add_skipped(where, reason, number)

    def _names_of_topic(self, topic: str) -> list[str]:
        source = source_name(topic)
        return [name for name in self._names_under(source) if topic_of(name) == source]

    def _settled_tally(self) -> Tally:
        for series in self._resident.values():
            series.tell_counts()
        return self.tally

    def _names_under(self, source: str) -> list[str]:
        if source == LINK:
            return self._names
        # "0" follows "/" in sorted order.
        start, end = bisect_left(self._names, f"{source}/"), bisect_left(self._names, f"{source}0")
        own = [source] if source in self._resident or source in self._evicted else []
        return own + self._names[start:end]

    def _interrupt(self, names: list[str], time: float, certain: bool) -> None:
        for name in names:
            if name in self._resident:
                self._deliver(name, 0.0, 1, Series.interrupt, time, certain)
            elif name not in self.paused:
                since, was_certain = self._evicted[name] or (time, certain)
                self._evicted[name] = since, certain or was_certain

    def _deliver(
        self, name: str, first: Any, readings: int, take: Callable[..., None], *given: Any
    ) -> bool:
        """Call `take(series, *given)`, loading or creating the series first.

        A new series looks at its `first` values for fault codes, and for whether it is an angle. A
        gap (NaN) creates no series, and then False is returned. If `take` fails or there is no
        room for the series, `readings` is the number that are counted as lost.
        """
        series = self._resident.get(name)
        try:
            if series is None:
                is_gap = isinstance(first, float) and first != first
                if name in self.paused or (is_gap and name not in self._evicted):
                    return not is_gap
                if name in self._evicted:
                    series = self._loaded(name)
                elif len(self._names) < self.settings.limits.series:
                    values = first if isinstance(first, np.ndarray) else np.array([first])
                    series = self._admit(self._built(name, None, self.foreseen.get(name, values)))
                else:
                    self.count("too_many_series", name, readings)
                    return True
            self.changed.add(name)
            take(series, *given)
        except OutgrownError:  # it was taken for an angle, but has left that range
            self.count("no_angle", name)
            series, on_a_line = self._resident[name], new_estimator(self.settings.for_series(name))
            series.estimator = series.estimator.with_settings_of(on_a_line)
            self._admit(self._built(name, series.to_bytes()))
            self._deliver(name, first, readings, take, *given)
        except Exception as error:
            self.count("failed", name, readings, error)
        return True

    def _viewed(self, name: str) -> Series:
        """A series to read from. One on disk stays there, unless a gap has yet to be applied."""
        if self.disk and name in self._evicted and not self._evicted[name]:
            return self._built(name, self.disk.rest(name))
        return self._loaded(name)

    def _loaded(self, name: str) -> Series:
        """A series, brought into memory if it was evicted. KeyError if there is none."""
        if name in self._evicted:
            self._admit(self._built(name, self._recall(name) if self._recall else None))
        return self._resident[name]

    def _built(self, name: str, data: bytes | None, first: Floats | None = None) -> Series:
        settings = self.settings.for_series(name)
        source, is_field, _ = name.partition("/.")
        device = self._devices.setdefault(source, Device()) if is_field else None
        events, page = self.settings.events, self.settings.page.enabled
        shown = self.settings.shows_incidents
        read = self.disk.sums if self.disk and data else None
        around = Surroundings(
            self.count,
            self.tell,
            self.observers,
            self.silences,
            device,
            shelf=Shelf(partial(read, name), partial(self.whole.add, name)) if read else None,
            alerts=events if shown or (events.enabled and events.covers(name)) else None,
            history=(self._history or page) and settings.history is not False,
            archived=self._archived,
        )
        series = Series(name, settings, around, data, first)
        for hook in self.on_estimator:
            hook(name, series.estimator)
        return series

    def _silences_from(self, state: SilenceState) -> Silences:
        return Silences(self._names_under, self.tell, state, telling=self.settings.events.enabled)

    def _unit(self, name: str) -> str | None:
        settings = self.settings.for_series(name)
        unit = settings.unit or self.decoder.memory.units.get(name) or None
        if settings.counter:
            return f"{unit}/s" if unit else "per s"
        return unit

    def _described(self, event: AnyEvent) -> AnyEvent:
        fields = fields_of(event.series).split(",")
        if len(fields) > 1 and not isinstance(event, Silence):
            return described(event, field=unquote(fields[event.axis % len(fields)]))
        return described(event, self._unit(event.series))

    def _admit(self, series: Series) -> Series:
        self.expect(series.name, self._evicted.get(series.name))
        if interruption := self._evicted.pop(series.name, None):
            series.interrupt(*interruption)
        self._resident[series.name] = series
        if not series.stub:
            self.whole.add(series.name)
        return series


def _check_estimators(settings: Settings) -> None:
    """Refuse impossible settings now, not at a series' first reading."""
    for pattern, table in (*settings.topic.items(), ("#", settings.override)):
        if table.given():
            try:
                new_estimator(settings.for_series(pattern))
            except ValueError as error:
                raise SettingsError(f"settings for {pattern!r}: {error}") from None
