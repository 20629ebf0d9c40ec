"""Adds up the advice for series into that for each device, and for all devices.

A message can go only as slowly as its most demanding field allows. A constant sets no limit.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, TypeVar
from urllib.parse import unquote

from stream_kde.adapters.names import source_of, topic_of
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
    """`limited_by` names the series that sets the interval. `size` is the messages' bytes."""

    name: str
    interval: float | None
    limited_by: str | None
    messages: int
    kept: int
    size: float | None = None
    kept_size: float | None = None

    @property
    def saving(self) -> float:
        return self.messages / self.kept if self.kept else 1.0


def traffic_of(series: str, by_topic: Mapping[str, Traffic]) -> Traffic | None:
    return by_topic.get(unquote(topic_of(series)))


def by_device(by_series: Mapping[str, Each]) -> dict[str, dict[str, Each]]:
    grouped: defaultdict[str, dict[str, Each]] = defaultdict(dict)
    for series, each in by_series.items():
        grouped[source_of(series)][series] = each
    return grouped


def devices(advice: Mapping[str, Advised], traffic: Mapping[str, Traffic] = {}) -> list[Device]:
    """From each series' advice and, where it is known, the traffic that it came in."""
    return [_device(name, fields, traffic) for name, fields in by_device(advice).items()]


def total(each: Iterable[Device]) -> Device:
    """Bytes are given only if every device's are known."""
    each = list(each)
    whole = Device("total", None, None, sum(x.messages for x in each), sum(x.kept for x in each))
    if any(device.size is None for device in each):
        return whole
    size, kept_size = sum(x.size or 0 for x in each), sum(x.kept_size or 0 for x in each)
    return whole._replace(size=size, kept_size=kept_size)


def _device(name: str, fields: Mapping[str, Advised], traffic: Mapping[str, Traffic]) -> Device:
    messages = kept = max(each.readings for each in fields.values())
    says = [(each.interval, series) for series, each in fields.items() if each.interval]
    interval, limited_by = min(says, default=(None, None))
    if interval and limited_by:
        slowed = fields[limited_by].kept
        if fields[limited_by].readings < messages:
            # The limiting field may cover only part of the record, so go by the longest field.
            slowed = round(max(f.kept * (f.interval or 0) for f in fields.values()) / interval)
        kept = slowed if messages >= LEAST_SAVING * slowed else messages
    if not (messages and all(series in traffic for series in fields)):
        return Device(name, interval, limited_by, messages, kept)
    # Each series gets its topic's messages and bytes in proportion to its readings.
    shares = [(f.readings / max(traffic[k].readings, 1), traffic[k]) for k, f in fields.items()]
    size, left = sum(share * each.size for share, each in shares), kept / messages
    # Count the topic's messages if fields come apart, or if a message holds a batch of readings.
    sent = round(sum(share * each.messages for share, each in shares))
    if sent > messages or 0 < sent <= messages / 2:
        messages, kept = sent, max(round(left * sent), 1)
    return Device(name, interval, limited_by, messages, kept, size, size * left)
