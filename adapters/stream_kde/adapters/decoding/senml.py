"""SenML packs (RFC 8428)."""

from collections.abc import Iterator
from typing import Any

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.decoding.times import FARTHEST_TIME
from stream_kde.adapters.names import MAIN_FIELD

PLACES = ("lat", "lon")
"""The units of coordinates."""
_VERSIONS = (*range(11), 26)  # 26 adds the secondary units of RFC 8798
_EARLIEST_ABSOLUTE_TIME = 2**28
_VALUES = frozenset({"v", "vs", "vb", "vd", "s"})


def is_pack(items: list[Any]) -> bool:
    """Whether an array is SenML: its first value has a name, perhaps from an earlier record."""
    if not items or not all(isinstance(record, dict) and "ts" not in record for record in items):
        return False
    named = False
    for record in items:
        named |= isinstance(record.get("n", record.get("bn")), str)
        if not _VALUES.isdisjoint(record):
            return named
    return False


def resolve(
    pack: list[dict[str, Any]], now: float
) -> Iterator[tuple[tuple[str, ...], Any, float | None, str]]:
    """Each measurement's path, value, time (None if the pack has none) and unit, bases applied."""
    base: dict[str, Any] = {"bn": "", "bt": 0, "bv": 0, "bs": 0, "bu": "", "bver": 10}
    timed = any("t" in record or "bt" in record for record in pack)
    for record in pack:
        base.update((key, record[key]) for key in base if key in record)
        if any(key.endswith("_") for key in record) or to_number(base["bver"]) not in _VERSIONS:
            raise RefusedError("unsupported_senml")
        name, unit = record.get("n", ""), record.get("u", base["bu"])
        unit = unit if isinstance(unit, str) else ""
        time = to_number(base["bt"]) + to_number(record.get("t", 0))
        if not (
            isinstance(name, str) and isinstance(base["bn"], str) and abs(time) < FARTHEST_TIME
        ):
            raise RefusedError("malformed")
        name = base["bn"] + name or MAIN_FIELD
        when = None if not timed else time + now if time < _EARLIEST_ABSOLUTE_TIME else time
        if "v" in record:
            yield (name,), _added(record["v"], base["bv"]), when, unit
        elif isinstance(record.get("vb"), bool):
            yield (name,), record["vb"], when, ""
        if "s" in record:  # The integral of the value over time.
            sum_unit = f"{unit}·s" if unit and unit not in PLACES else unit
            yield (name, "sum"), _added(record["s"], base["bs"]), when, sum_unit


def _added(raw: Any, base: Any) -> float | None:
    value = to_number(to_number(raw) + to_number(base))
    return value if value == value else None
