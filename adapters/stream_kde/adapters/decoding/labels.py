"""Which device a record is about, where several share a topic."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from stream_kde.adapters.decoding.scalars import is_gap, to_number
from stream_kde.adapters.decoding.vocabulary import plain
from stream_kde.adapters.names import MAIN_FIELD

Device = tuple[tuple[str, str], ...]

# These are labels only as text: `"sensor": 21.5` is a measurement.
_NAMES = (
    *("model", "name", "device", "sensor", "node", "host", "station", "metric", "devicename"),
    *("sensorname", "machine", "site", "location", "room", "serial", "type"),
    *("measurement", "variable", "parameter", "tagname"),
)
_IDENTIFIERS = (
    *("deviceid", "sensorid", "nodeid", "stationid", "entityid", "deveui", "mac"),
    *("serialnumber", "imei", "chipid"),
)
_ORDER = (*_NAMES, *_IDENTIFIERS, "channel", "id", "tags")
_SCALARS = (str, int, float, bool)
_LONGEST_NAME = 200
# A bare `id` as often numbers the message. Those are counters, hashes, UUIDs and long tokens.
_MESSAGE_ID = re.compile(r"[0-9a-f-]*|[^.]{20,}|(?:m|msg|message|evt|event|req)[-_]?\d+", re.I)
# Fewer than an 8-bit counter has values, and more often than a message is redelivered.
_MOST_IDS, _RECURRENCES = 200, 5


class BareIds:
    """Learns whether an `id` numbers messages or devices: only a device's keeps coming back."""

    __slots__ = ("_seen", "are_devices")

    def __init__(self, are_devices: bool) -> None:
        self.are_devices = are_devices
        self._seen: Counter[int] | None = None if are_devices else Counter()

    def prove_devices(self, label: str | int) -> bool:
        """Take note of an id. True the one time that it settles the matter for devices."""
        seen = self._seen
        if seen is None:
            return False
        seen[hash(label)] += 1
        if seen[hash(label)] == _RECURRENCES and len(seen) > 1:
            # Most of them, since a counter's first values come back at each reboot.
            self.are_devices = statistics.median_low(seen.values()) >= _RECURRENCES
        if self.are_devices or len(seen) > _MOST_IDS:
            self._seen = None
        return self.are_devices


def dig(record: Any, dotted: str) -> Any:
    """The value under a key or a dotted path of keys, or None."""
    if dotted in record:
        return record[dotted]
    for key in dotted.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def may_label(keys: tuple[str, ...], identity: Sequence[str] | None) -> bool:
    """Whether an object with these keys could name its device."""
    return bool(_label_keys(keys) if identity is None else identity)


def id_key(keys: tuple[str, ...]) -> str | None:
    """The key that may number either messages or devices: see `BareIds`."""
    return next((key for key in keys if key.lower() in ("id", "idx")), None)


def device_of(record: dict[str, Any], identity: Sequence[str] | None) -> Device:
    """The labels of a record: the fields in `identity` or, failing that, the usual ones."""
    if identity is not None:
        found = [(key, dig(record, key)) for key in identity]
    else:
        known = _label_keys(tuple(record))
        keys = [(key, kind) for key, kind in known if _is_label(kind, record[key], record)]
        if not keys:
            return ()
        if len(keys) > 1 and any(kind in _IDENTIFIERS for _, kind in keys):
            # A device can be renamed, but `name` may as well be that of the quantity.
            keys = [(key, kind) for key, kind in keys if kind != "devicename"]
        found = [(key, record[key]) for key, _ in keys]
    labels = []
    for key, label in found:
        if isinstance(label, dict):
            labels += [
                (f"{key}.{tag}", str(label[tag]))
                for tag in sorted(label)
                if type(label[tag]) in _SCALARS
            ]
        elif type(label) in _SCALARS:
            labels.append((key, str(label)))
    return tuple(labels)


@lru_cache(maxsize=64)
def _label_keys(keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    ranked = sorted((_ORDER.index(plain(key)), key) for key in keys if plain(key) in _ORDER)
    return tuple((key, _ORDER[rank]) for rank, key in ranked)


def _is_label(kind: str, label: object, record: dict[str, Any]) -> bool:
    if kind in _IDENTIFIERS or (kind in ("channel", "id") and "model" in record):
        return isinstance(label, (str, int))
    if kind == "tags":
        return isinstance(label, dict)
    # Beside a field that is only called `value`, the others say what it is the value of.
    if kind == "type" and MAIN_FIELD not in record:
        return False
    if type(label) is int:
        return kind in ("node", "station") or (
            kind in ("sensor", "device") and MAIN_FIELD in record
        )
    return isinstance(label, str) and len(label) <= _LONGEST_NAME and _is_name(kind, label)


@lru_cache(maxsize=4096)
def _is_name(kind: str, text: str) -> bool:
    if not math.isnan(to_number(text)) or is_gap(text):
        return False
    if kind in ("location", "measurement"):
        return text[0].isalpha()  # Not coordinates, nor a value with its unit.
    return kind != "id" or not _MESSAGE_ID.fullmatch(text)
