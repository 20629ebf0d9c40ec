"""Messages and rows in, reports out. Live runs and replay both go through here.

It opens no socket or file and reads no clock, so the same input always gives the same reports.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.study import Revision
from stream_kde.adapters.names import fields_of, source_of
from stream_kde.adapters.pipeline.registry import Registry
from stream_kde.adapters.pipeline.series import Series
from stream_kde.adapters.pipeline.value_screen import named_codes, unusable
from stream_kde.adapters.readings import Found, Message, Reading, Traffic, Value
from stream_kde.arrays import Floats
from stream_kde.clock.devices import Device, Heard


class Pipeline(Registry):
    """An estimator for each series. Bad input is counted by reason, and raises nothing."""

    _in_table = False

    def take(self, message: Message) -> None:
        """Decode a message, and add its readings."""
        self.messages += 1
        self.silences.arrive(message.received)
        decoder = self.decoder
        try:
            found = decoder.decode(message)
        except RefusedError as refusal:
            self.count(refusal.args[0], message.topic)
            return
        for source in decoder.gone:
            self._interrupt(self._names_under(source), decoder.gone_since, certain=True)
        used = self._add_found(found, message.received)
        if used and (
            (sent := self.traffic.get(message.topic)) or len(self.traffic) < len(self._names)
        ):
            sent = sent or self.traffic.setdefault(message.topic, Traffic())
            sent.messages += 1
            sent.readings += len(found)
            sent.size += len(message.topic) + len(message.payload)
        if not (used or decoder.faulty or decoder.gone):
            self.count("no_readings", message.topic)
        if decoder.revision:
            self._revise(decoder.revision)

    def _add_found(self, found: list[Found], received: float) -> bool:
        """Give a message's readings to their series. Returns whether any series took one."""
        declared, batched, used = self.decoder.by_exception, self.decoder.batched, False
        batches: dict[str, list[tuple[Value, float]]] = {}
        for name, value, time in found:
            if batched and time is not None:
                batches.setdefault(name, []).append((value, time))
            else:
                used |= self._deliver(name, value, 1, Series.add, value, time, received, declared)
        if self.paused:
            self._hear_paused(found, received, declared)
        for name, batch in batches.items():
            first = next((value for value, _ in batch if value == value), math.nan)
            used |= self._deliver(
                name, first, len(batch), Series.add_batch, batch, received, declared
            )
        return used

    def _revise(self, revision: Revision) -> None:
        """Rebuild series from their first messages, if a field's role was guessed wrongly."""
        for name in self.paused.intersection(revision):  # Their saved state is already revised.
            del revision[name]
        known = {name for name in revision if name in self._resident or name in self._evicted}
        for name in revision:
            self.forget(name)
        self.foreseen.update(revision)
        for found, received in self.decoder.revised():
            self._add_found(found, received)
        self.foreseen.clear()
        self.withdrawn |= known.difference(self._resident)

    def _hear_paused(
        self, found: Iterable[tuple[str, Value, float | None]], received: float, by_exception: bool
    ) -> None:
        """Note arrival times for paused series, whose saved state has only the readings."""
        for name, value, _ in found:
            if name in self.paused and value == value:
                self.silences.hear(name, received, 0.0, by_exception)

    def add(self, reading: Reading) -> None:
        """Add a reading whose time is known to be right."""
        name, value, time = reading.series, reading.value, float(reading.time)
        if type(value) is not float:
            value = tuple(map(float, value)) if isinstance(value, Iterable) else float(value)
        if (name in self._resident or name in self._evicted) and math.isfinite(time):
            if self.paused:
                self._hear_paused([(name, value, time)], time, by_exception=False)
            self._deliver(name, value, 1, Series.add, value, time, time, False)
        else:
            self.extend(name, [value], [time])

    def extend(
        self, name: str, values: ArrayLike, times: ArrayLike, heard: Heard | None = None
    ) -> None:
        """Add rows, as `add` would one by one. `values` is (m,), or (m, d) for a joint series.

        `heard` has the silences of its whole device over the same time; see `clock.devices`.
        """
        values, times = np.asarray(values, dtype=float), np.asarray(times, dtype=float)
        if times.ndim != 1 or values.ndim > 2 or values.shape[:1] != times.shape:
            raise ValueError(f"values of shape {values.shape} do not go with times {times.shape}")
        if not (timed := np.isfinite(times)).all():
            self.count("bad_time", name, len(times) - int(timed.sum()))
            values, times = values[timed], times[timed]
        if len(times) and name not in self._resident and name not in self._evicted:
            # A series begins with its first value.
            missing = unusable(values, named_codes(name, self.settings.for_series(name)))
            if first := len(times) if missing.all() else int(missing.argmin()):
                self.count("missing", name, first)
                values, times = values[first:], times[first:]
        if len(times):
            self._deliver(name, values, len(times), Series.extend, values, times, heard)
        if not self._in_table:
            self.silences.settle()

    def extend_together(self, columns: Sequence[tuple[str, Floats, Floats]]) -> None:
        """Add each series' rows of one stretch of a table, as `add` would in order of time."""
        fields: defaultdict[str, list[Floats]] = defaultdict(list)
        for name, _, times in columns:
            if fields_of(name) and len(times):
                fields[source_of(name)].append(times)
        heard = {
            source: self._devices.setdefault(source, Device()).hear(times)
            for source, times in fields.items()
        }
        self._in_table = True  # so that the columns' silences are grouped
        try:
            for name, values, times in columns:
                own = heard.get(source_of(name)) if fields_of(name) else None
                self.extend(name, values, times, own)
        finally:
            self._in_table = False
            self.silences.settle()

    def forget(self, name: str) -> None:
        """Discard a series, and clear its incidents. Its next reading starts it afresh."""
        if (series := self._resident.get(name)) and series.alerts:
            series.alerts.clear_all()
        super().forget(name)

    def gap(self, time: float) -> None:
        """Messages stopped coming at this time. Timestamped readings may still fill the gap."""
        self.silences.interrupt(time)
        self.decoder.interrupt(time)
        names = [name for name in self._names if not self.decoder.sessions.follows(name)]
        self._interrupt(names, time, certain=False)
