"""Converts readings whose unit changes, such as from W to kW, to their series' first unit."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from stream_kde.adapters.decoding.scalars import tidy
from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS
from stream_kde.adapters.names import MAIN_FIELD, series_name

_PREFIXES = {"": 1.0, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3}
_PREFIXES |= {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
# Families of units that SI prefixes do not relate. Each maps a unit's spellings to its size.
_SIZES = (
    {"": 1, "K k": 1e3, "M Mil": 1e6, "Bil": 1e9, "Tri": 1e12},  # as dashboards shorten a count
    {"ns": 1e-9, "μs us": 1e-6, "ms": 1e-3, "s sec": 1, "min mins": 60, "h hour hours": 3600}
    | {"d day days": 86_400, "week weeks": 604_800},
    {"Pa": 1, "hPa mbar": 1e2, "kPa": 1e3, "bar": 1e5, "MPa": 1e6, "psi": 6894.757}
    | {"mmHg": 133.3224, "inHg": 3386.389},
    {"m/s": 1, "km/h kph": 1 / 3.6, "mph": 0.44704, "kn kt knots": 1852 / 3600},
    {"B": 1, "kB KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
)
# For each temperature scale: the size of its degree and its zero point, both in Celsius.
_DEGREES = {"°C C Cel degC celsius": (1, 0), "°F F degF fahrenheit": (5 / 9, -160 / 9)}
_DEGREES |= {"K kelvin": (1, -273.15)}
_FAMILIES = [
    {name: (size, 0) for names, size in sizes.items() for name in names.split(" ")}
    for sizes in _SIZES
] + [{name: scale for names, scale in _DEGREES.items() for name in names.split()}]
_UNIT_KEY = re.compile(r"(.*?)(?:units?|uom|unitofmeasurement)")
_UNIT = re.compile(r"(?:(?:deg )?[^\d\s]{1,10}[23]?(?:/\S{1,4})?)?")
# Tasmota names a unit once, beside all the sensors that use it.
_SHARED = {"tempunit": r"(?:temperature\d*|dewpoint)$", "pressureunit": r"pressure$"}
_LONGEST = 20


def unit_of(raw: object) -> str:
    """The unit that a JSON scalar or a cell names, or none."""
    return tidy(raw) if isinstance(raw, str) and len(raw) <= _LONGEST and raw.isprintable() else ""


@lru_cache(maxsize=1024)
def shared_unit(key: str) -> tuple[str]:
    """The key, such as Tasmota's `tempunit`, that may give the unit of a field with this key."""
    return (next((unit for unit, fields in _SHARED.items() if re.search(fields, key)), ""),)


def measured_in(
    key: str, beside: Mapping[str, str], values: Iterable[object]
) -> tuple[str, ...] | None:
    """The keys whose unit a field gives, such as `flow` for `flow_unit`; None if it is no unit.

    `key` has no case or separators, and `beside` maps such keys of its object to their spellings.
    The result is empty for a bare `unit` that has no key like `value` beside it.
    """
    if not ((match := _UNIT_KEY.fullmatch(key)) and all(_UNIT.fullmatch(str(x)) for x in values)):
        return None
    names = [match[1]] if match[1] else sorted(VALUE_KEYS)
    own = tuple(beside[name] for name in names if name in beside)
    return (key,) if key in _SHARED else own if own or not match[1] else None


@lru_cache(maxsize=1024)
def conversion(unit: str, target: str) -> tuple[float, float]:
    """The factor and then the shift that turn one unit into another. NaN if they are unrelated."""
    unit, target = unit.replace("deg ", "deg"), target.replace("deg ", "deg")
    if unit == target:
        return 1.0, 0.0
    for family in _FAMILIES:
        if unit in family and target in family:
            (size, zero), (target_size, target_zero) = family[unit], family[target]
            return size / target_size, (zero - target_zero) / target_size
    if not unit or not target or (unit.lower() == target.lower() and unit[0] not in "mM"):
        return 1.0, 0.0
    # In `km2` the prefix is squared too, so such units are not converted.
    for prefix, size in () if unit[-1].isdigit() and "/" not in unit else _PREFIXES.items():
        base = unit.removeprefix(prefix)
        own = target.removesuffix(base)
        if base and (prefix + base, own + base) == (unit, target) and own in _PREFIXES:
            return size / _PREFIXES[own], 0.0
    return math.nan, math.nan


def converted(value: float, factor: float, shift: float) -> float:
    """A value in another unit, to 14 digits, so that `1.017 K` gives exactly 1017."""
    return value if (factor, shift) == (1, 0) else float(f"{value * factor + shift:.14g}")


def in_first_unit(units: dict[str, str], series: str, unit: str) -> tuple[str, float, float]:
    """The series for a reading in `unit`, and the factor and shift into that series' first unit.

    A unit of another kind measures something else, and so gets a series of its own.
    """
    factor, shift = conversion(unit, units.setdefault(series, unit))
    if factor == factor:
        if not units[series] and factor == 1:
            units[series] = unit
        return series, factor, shift
    stem = series if "/." in series else f"{series}/.{MAIN_FIELD}"
    units[other := f"{stem} {series_name('', (f'({unit})',))[2:]}"] = unit
    return other, 1.0, 0.0
