"""Messages and rows in, reports out. Live runs and replay both go through here.

It opens no socket or file and reads no clock, so the same input always gives the same reports.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, KeysView
from operator import itemgetter

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_kde.adapters.decoding.availability import offline_source
from stream_kde.adapters.decoding.decoder import Decoder
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.readings import Found, Message, Reading, Value
from stream_kde.adapters.report import Report, Snapshot
from stream_kde.adapters.series import Series, new_estimator, unusable
from stream_kde.adapters.settings import Settings, SettingsError
from stream_kde.adapters.tally import Tally
from stream_kde.state import decode, encode

# When readings stopped, and whether that is certain (see Timeline.interrupt).
_Interruption = tuple[float, bool]


class _Saved(msgspec.Struct):
    messages: int
    skipped: dict[str, int]
    notes: dict[str, int]
    series: dict[str, _Interruption | None]


class Pipeline:
    """An estimator for each series. Bad input is counted by reason, and raises nothing.

    `recall(name)` returns what `evict` or `export_series` gave for a series that is not in
    memory, or None to start it afresh.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        recall: Callable[[str], bytes | None] | None = None,
    ) -> None:
        self.settings = settings or Settings()
        _check_estimators(self.settings)
        self.messages = 0
        self.changed: set[str] = set()
        """Series with news. The caller removes those it has dealt with."""
        self.paused: set[str] = set()
        """Evicted series that take no input, while a journal older than their state is replayed."""
        self._recall = recall
        self._tally = Tally()
        self.count = self._tally.count
        self._decoder = Decoder(self.settings, self.count)
        self._resident: dict[str, Series] = {}
        self._evicted: dict[str, _Interruption | None] = {}
        self._names: list[str] = []

    @property
    def series(self) -> list[str]:
        """The names of all series, evicted or not, in order."""
        return list(self._names)

    @property
    def resident(self) -> KeysView[str]:
        """The names of the series in memory, oldest first."""
        return self._resident.keys()

    @property
    def skipped(self) -> Counter[str]:
        """Messages and readings left out, by reason."""
        return +self._tally.skipped

    @property
    def notes(self) -> Counter[str]:
        """How often something had to be assumed about a time, by kind."""
        return +self._tally.notes

    def take(self, message: Message) -> None:
        """Decode a message, and add its readings."""
        self.messages += 1
        try:
            found = self._decoder.decode(message)
        except RefusedError as refusal:
            self.count(refusal.args[0], message.topic)
            return
        received, used = message.received, False
        if self._decoder.batched:
            found, used = self._take_batches(found, received)
        for name, value, time in found:
            series = self._resident.get(name) or self._open(name, value)
            if series is None:
                used |= value == value
                continue
            used = True
            self.changed.add(name)
            try:
                if series.faults or value != value:
                    value = series.screened(value)
                if time is None:
                    series.timeline.add_untimed(value, received)
                else:
                    series.timeline.add(value, time, received)
            except Exception as error:
                self.count("failed", name, error=error)
        if not (used or self._decoder.faulty):
            self._take_no_readings(message)

    def add(self, reading: Reading) -> None:
        """Add a reading whose time is known to be right."""
        name, value, time = reading.series, reading.value, float(reading.time)
        if type(value) is not float:
            value = tuple(map(float, value)) if isinstance(value, Iterable) else float(value)
        if not math.isfinite(time):
            self.count("bad_time", name)
        elif name not in self._resident:
            self.extend(name, [value], [time])
        else:
            series = self._resident[name]
            self.changed.add(name)
            try:
                series.timeline.add(series.screened(value), time, time, row=True)
            except Exception as error:
                self.count("failed", name, error=error)

    def extend(self, name: str, values: ArrayLike, times: ArrayLike) -> None:
        """Add rows, as `add` would one by one. `values` is (m,), or (m, d) for a joint series."""
        values, times = np.asarray(values, dtype=float), np.asarray(times, dtype=float)
        if times.ndim != 1 or values.ndim > 2 or values.shape[:1] != times.shape:
            raise ValueError(f"values of shape {values.shape} do not go with times {times.shape}")
        if not (timed := np.isfinite(times)).all():
            self.count("bad_time", name, len(times) - int(timed.sum()))
            values, times = values[timed], times[timed]
        if len(times) and name not in self._resident and name not in self._evicted:
            # A series begins with its first value.
            missing = unusable(values, self.settings.for_series(name).missing or ())
            if first := len(times) if missing.all() else int(missing.argmin()):
                self.count("missing", name, first)
                values, times = values[first:], times[first:]
        if len(times) and (series := self._resident.get(name) or self._open(name, 0.0, len(times))):
            self.changed.add(name)
            try:
                series.extend(values, times)
            except Exception as error:
                self.count("failed", name, len(times), error)

    def gap(self, time: float) -> None:
        """Messages stopped coming at this time. Timestamped readings may still fill the gap."""
        self._interrupt(self._names, time, certain=False)

    def snapshot(self, name: str) -> Snapshot:
        """A series as it is now. This is cheap, and `.report()` may run in another thread."""
        return (self._resident.get(name) or self._recalled(name)).snapshot()

    def report(self, name: str) -> Report:
        return self.snapshot(name).report()

    def reports(self) -> Iterator[Report]:
        """Every series' report: those in memory first, oldest first. Failures are counted."""
        for name in [*self._resident, *self._evicted]:
            try:
                report = self.report(name)
            except Exception as error:
                self.count("failed", name, error=error)
            else:
                yield report

    def export_series(self, name: str) -> bytes:
        return (self._resident.get(name) or self._recalled(name)).to_bytes()

    def import_series(self, name: str, data: bytes) -> None:
        """Raises StateError if the data is damaged or was made under other settings."""
        self._admit(self._built(name, data))

    def evict(self, name: str) -> bytes:
        """Drop a series from memory, and return what `recall` must give back."""
        data = self.export_series(name)
        self.release(name)
        return data

    def release(self, name: str) -> None:
        """Drop from memory a series that has not changed since it was exported."""
        if self._resident.pop(name, None):
            self._evicted[name] = None

    def forget(self, name: str) -> None:
        """Discard a series. Its next reading starts it afresh."""
        self.release(name)
        if name in self._evicted:
            del self._evicted[name], self._names[bisect_left(self._names, name)]
        self.changed.discard(name)

    def export_state(self) -> bytes:
        """The counts and the list of series, without the series themselves."""
        series = dict.fromkeys(self._resident) | self._evicted
        return encode(_Saved(self.messages, self.skipped, self.notes, series))

    def import_state(self, data: bytes) -> None:
        """Take up the counts. The series that are not in memory count as evicted."""
        saved = decode(data, _Saved)
        self.messages = saved.messages
        self._tally.skipped, self._tally.notes = Counter(saved.skipped), Counter(saved.notes)
        for name, interruption in saved.series.items():
            self.expect(name, interruption)

    def expect(self, name: str, interruption: _Interruption | None = None) -> None:
        """Count a series as evicted, if it is not known yet: `recall` has its state."""
        if name not in self._resident and name not in self._evicted:
            self._evicted[name] = interruption
            insort(self._names, name)

    def _take_batches(self, found: list[Found], received: float) -> tuple[list[Found], bool]:
        """Add the series that have several timed readings. Return the rest, and whether any did."""
        rest: list[Found] = []
        batches: dict[str, list[tuple[Value, float]]] = {}
        for name, value, time in found:
            if time is None:
                rest.append((name, value, time))
            else:
                batches.setdefault(name, []).append((value, time))
        used = False
        for name, batch in batches.items():
            first = next((value for value, _ in batch if value == value), math.nan)
            if len(batch) == 1:
                rest.append((name, *batch[0]))
            elif series := self._resident.get(name) or self._open(name, first, len(batch)):
                used = True
                self.changed.add(name)
                if batch[0][1] > batch[-1][1]:
                    batch.reverse()  # newest first: readings that share a time are reversed too
                batch.sort(key=itemgetter(1))
                try:
                    if series.faults or any(value != value for value, _ in batch):
                        batch = [(series.screened(value), time) for value, time in batch]
                    series.timeline.add_batch(batch, received)
                except Exception as error:
                    self.count("failed", name, len(batch), error)
        return rest, used

    def _take_no_readings(self, message: Message) -> None:
        source = offline_source(message)
        if source is None:
            self.count("no_readings", message.topic)
            return
        # "0" follows "/" in sorted order.
        start, end = bisect_left(self._names, f"{source}/"), bisect_left(self._names, f"{source}0")
        own = [source] if source in self._resident or source in self._evicted else []
        self._interrupt(own + self._names[start:end], message.received, certain=True)

    def _interrupt(self, names: list[str], time: float, certain: bool) -> None:
        for name in names:
            if name in self._resident:
                self.changed.add(name)
                try:
                    self._resident[name].timeline.interrupt(time, certain)
                except Exception as error:
                    self.count("failed", name, error=error)
            elif name not in self.paused:
                since, was_certain = self._evicted[name] or (time, certain)
                self._evicted[name] = since, certain or was_certain

    def _open(self, name: str, value: Value, readings: int = 1) -> Series | None:
        """Bring back or start the series of a value, unless there is a reason not to."""
        if name in self.paused:
            return None
        if name not in self._evicted:
            if value != value:
                return None
            if len(self._names) >= self.settings.limits.series:
                self.count("too_many_series", name, readings)
                return None
        try:
            return self._recalled(name) if name in self._evicted else self._admit(self._built(name))
        except Exception as error:
            self.count("failed", name, readings, error)
            return None

    def _recalled(self, name: str) -> Series:
        if name not in self._evicted:
            raise KeyError(name)
        return self._admit(self._built(name, self._recall(name) if self._recall else None))

    def _built(self, name: str, data: bytes | None = None) -> Series:
        return Series(name, self.settings.for_series(name), self.count, data)

    def _admit(self, series: Series) -> Series:
        self.expect(series.name)
        if interruption := self._evicted.pop(series.name, None):
            series.timeline.interrupt(*interruption)
        self._resident[series.name] = series
        return series


def _check_estimators(settings: Settings) -> None:
    """Refuse impossible settings now, not at a series' first reading."""
    for pattern, table in (*settings.topic.items(), ("#", settings.override)):
        if table.given():
            try:
                new_estimator(settings.for_series(pattern))
            except ValueError as error:
                raise SettingsError(f"settings for {pattern!r}: {error}") from None
