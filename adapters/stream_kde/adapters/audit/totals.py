"""Adds up the advice for series into that for each device, and for all devices.

A message can go only as slowly as its most demanding field allows. A constant sets no limit.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol, TypeVar

from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Traffic
from stream_kde.plans.advice import LEAST_SAVING

Each = TypeVar("Each")


class Advised(Protocol):
    """The part of an `Advice` that a device's depends on."""

    @property
    def interval(self) -> float | None: ...
    @property
    def readings(self) -> int: ...
    @property
    def kept(self) -> int: ...


class Device(NamedTuple):
    """A device's messages and bytes (`size`), now and if slowed to `limited_by`'s interval."""

    messages: int
    kept: int
    size: float | None = None
    kept_size: float | None = None
    interval: float | None = None
    limited_by: str | None = None

    @property
    def saving(self) -> float:
        return self.messages / self.kept if self.kept else 1.0


def by_device(by_series: Mapping[str, Each]) -> dict[str, dict[str, Each]]:
    grouped: defaultdict[str, dict[str, Each]] = defaultdict(dict)
    for series, each in by_series.items():
        grouped[source_of(series)][series] = each
    return grouped


def total(devices: Collection[Device]) -> Device:
    """The sum over devices. It has bytes only if every device's are known."""
    messages, kept = sum(each.messages for each in devices), sum(each.kept for each in devices)
    if any(each.size is None for each in devices):
        return Device(messages, kept)
    size, kept_size = sum(x.size or 0 for x in devices), sum(x.kept_size or 0 for x in devices)
    return Device(messages, kept, size, kept_size)


def device_of(fields: Mapping[str, Advised], traffic: Traffic | None) -> Device:
    """A device's totals, from its series' advice and, if known, the traffic on their topic."""
    messages = kept = max(each.readings for each in fields.values())
    says = [(each.interval, series) for series, each in fields.items() if each.interval]
    interval, limited_by = min(says, default=(None, None))
    if interval:
        # The limiting field may cover only part of the record, so go by the longest field.
        slowed = round(max(each.kept * (each.interval or 0) for each in fields.values()) / interval)
        if limited_by and fields[limited_by].readings == messages:
            slowed = fields[limited_by].kept
        kept = slowed if messages >= LEAST_SAVING * slowed else messages
    if not (messages and traffic):
        return Device(messages, kept, None, None, interval, limited_by)
    # The device gets its topic's messages and bytes in proportion to its readings.
    share = sum(each.readings for each in fields.values()) / max(traffic.readings, 1)
    sent, size, left = round(share * traffic.messages), share * traffic.size, kept / messages
    # One reading is not one message if fields are sent separately, or readings in batches. Then
    # count the topic's messages instead.
    if sent > messages or 0 < sent <= messages / 2:
        messages, kept = sent, max(round(left * sent), 1)
    return Device(messages, kept, size, size * left, interval, limited_by)
