"""Tells each device's pacer of its readings and reports, and publishes what the pacer decides."""

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from stream_kde.adapters.names import fields_of, matches, topic_of
from stream_kde.adapters.pipeline.observers import EachReading
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.control import ControlSettings
from stream_kde.adapters.views.sentences import printable, readable
from stream_kde.plans import pacing
from stream_kde.plans.pacing import Pacer, Policy

log = logging.getLogger("stream_kde")


class _Device(NamedTuple):
    name: str
    rule: ControlSettings
    pacer: Pacer


class ClosedLoop(Listener):
    """Keeps a pacer for each device. Series whose commands would be the same are one device."""

    name = "control"
    _pipeline: Pipeline

    def __init__(self, settings: Settings) -> None:
        # A trial run saves no state, so it could never check a device that it had slowed.
        self._rules = [
            msgspec.structs.replace(rule, dry_run=True) if settings.service.trial else rule
            for rule in settings.control
        ]
        self._pacers: dict[str, Pacer] = {}
        # Pacers from saved state, each with its key in `_pacers`, by (series, is a dry run).
        self._saved: dict[tuple[str, bool], tuple[str, Pacer]] = {}
        self._devices: dict[str, _Device] = {}
        self._by_series: dict[str, _Device | None] = {}
        self._marked: dict[str, object] = {}  # what each series' estimator was last told

    def on_start(self, service: Service) -> None:
        self._pipeline = service.pipeline
        self._pipeline.observers.append(self._observe)
        for series in self._pipeline.series:
            self._device_of(series)

    def on_report(self, report: Report, now: float) -> Iterator[Outgoing]:
        device = self._device_of(report.series)
        if not device:
            return
        pacer, before = device.pacer, device.pacer.held_back
        pacer.consider(report.series, report.estimate)
        if pacer.held_back and pacer.held_back != before:
            field, why = pacer.held_back
            log.info("%s", printable(f"{readable(field)} keeps its device at the full rate. {why}"))
        for series, each in pacer.fields.items():
            marks = each.full_spacing, each.knee
            news = series in self._by_series and self._marked.get(series) != marks
            if news and each.full_spacing and not device.rule.dry_run:
                each.mark(self._pipeline.estimator(series))
                self._pipeline.changed.add(series)
                self._marked[series] = marks
        yield from self._commands([device], now)

    def on_tick(self, now: float) -> Iterator[Outgoing]:
        return self._commands(list(self._devices.values()), now)

    def on_stop(self) -> Iterator[Outgoing]:
        for device in self._with_sleep_noted(self._devices.values()):
            if interval := device.pacer.parting():
                yield from _send(device, interval, "the service is stopping")

    def on_reset(self, series: str) -> Sequence[Outgoing]:
        if device := self._by_series.pop(series, None):
            self._pipeline.decoder.memory.sleeping.discard(device.name)
        self._marked.pop(series, None)
        for pacer in self._pacers.values():
            if pacer.fields.pop(series, None) and pacer.wanted:
                pacer.start_check(f"{series} was reset")
        return ()

    def save(self) -> bytes:
        return pacing.encode(self._pacers)

    def load(self, data: bytes) -> None:
        self._pacers = pacing.decode(data)
        for key, pacer in self._pacers.items():
            dry_run = msgspec.json.decode(key)[-1]
            self._saved |= {(series, dry_run): (key, pacer) for series in pacer.fields}

    def _observe(self, series: str) -> EachReading | None:
        if device := self._device_of(series):
            return EachReading(partial(device.pacer.hear, series))
        return None

    def _device_of(self, series: str) -> _Device | None:
        """The series' device under the last rule that covers it, if any does."""
        if series in self._by_series:
            return self._by_series[series]
        topic, field = unquote(topic_of(series)), unquote(fields_of(series))
        rules = [rule for rule in self._rules if matches(rule.sensor_filter, topic)]
        self._by_series[series] = None
        if rules and not any(fnmatchcase(field, glob) for glob in rules[-1].ignore or ()):
            try:
                self._by_series[series] = self._device(rules[-1], series)
            except ValueError as error:
                log.warning("%r will be sent no command: %s.", series, error)
        return self._by_series[series]

    def _device(self, rule: ControlSettings, series: str) -> _Device:
        name = rule.device_of(series)
        # `dry_run` is part of the key, since a dry run's pacer records commands that never went.
        key = msgspec.json.encode((*rule.command(name, 1.0), rule.dry_run)).decode()
        if key not in self._devices:
            policy = Policy(*(getattr(rule, field) for field in Policy._fields))
            if key not in self._pacers:
                self._pacers[key] = self._inherited(series, rule.dry_run, policy)
            pacer = self._pacers[key]
            if pacer.policy != policy:
                pacer.revise(policy)
            if pacer.checking:
                log.info("Measuring how often %s needs to report.", printable(name or series))
            self._devices[key] = _Device(name, rule, pacer)
        return self._devices[key]

    def _inherited(self, series: str, dry_run: bool, policy: Policy) -> Pacer:
        """A copy of the series' pacer from before its command was edited, or else a new pacer.

        The device may still be slowed. A new pacer would mistake that for the device's full rate,
        and so would never return it to the real one.
        """
        if not (saved := self._saved.get((series, dry_run))):
            return Pacer(policy)
        key, old = saved
        if key not in self._devices:
            self._pacers.pop(key, None)
        pacer = copy.deepcopy(old)  # an edit may split one device into several
        pacer.revise(policy)
        return pacer

    def _with_sleep_noted(self, devices: Iterable[_Device]) -> Iterable[_Device]:
        """Flag Tasmota devices in deep sleep, where TelePeriod would set their time awake."""
        sleeping = self._pipeline.decoder.memory.sleeping
        for device in devices:
            asleep = bool(device.rule.preset) and device.name in sleeping
            if asleep and not device.pacer.asleep:
                log.info("%r uses deep sleep, so the Tasmota preset leaves it alone.", device.name)
            device.pacer.asleep = asleep
            yield device

    def _commands(self, devices: Iterable[_Device], now: float) -> Iterator[Outgoing]:
        for device in self._with_sleep_noted(devices):
            if interval := device.pacer.command(now):
                for series in () if device.rule.dry_run else device.pacer.fields:
                    self._pipeline.silences.expect(series, interval)
                yield from _send(device, interval, readable(device.pacer.reason))


def _send(device: _Device, interval: float, reason: str) -> Iterator[Outgoing]:
    topic, payload = device.rule.command(device.name, interval)
    what = printable(f"{payload} to {topic}, since {reason}")
    if not device.rule.dry_run:
        log.info("%s %s.", "Again sent" if device.pacer.repeats else "Sent", what)
        yield Outgoing(topic, payload.encode())
    elif not device.pacer.repeats:
        log.info("Dry run: would send %s.", what)
