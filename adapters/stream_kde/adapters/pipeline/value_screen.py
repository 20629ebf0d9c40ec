"""Checks a series' values before its estimator gets them: for gaps, fault codes and angles."""

import math
import re
from collections.abc import Set
from urllib.parse import unquote

import numpy as np

from stream_kde.adapters.decoding.roles import fault_codes
from stream_kde.adapters.decoding.roles.angles import ROUNDING, Circle, circle_of, subject_of
from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.names import MAIN_FIELD, fields_of
from stream_kde.adapters.readings import Value
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Flags, Floats

# Under these names 99 and the like are real, however far from the other readings.
_CHOSEN = re.compile(r"\b(?:set ?point|set|sp|target|desired|limit|threshold)\b")
_PERCENTAGE = re.compile(
    r"%|\b(?:bat|batt\w*|soc|hum|\w*humid\w*|rh|percent\w*|pct|spo2|cpu|load|duty|usage|util\w*"
    r"|eff|efficiency|purity|yield|progress|\w*quality|position|valve|damper|opening|blinds?|shutter"
    r"|brightness|dimmer|(?:current|target) value)\b"  # the last are Z-Wave's levels, 0 to 99
)
_TEMPERATURE = re.compile(r"\b(?:temp|temperatur[ae]?|ds 18)\b")
_BUT_SMALL = fault_codes.CUSTOMARY - fault_codes.SMALL
_BUT_PERCENTAGES = frozenset(code for code in fault_codes.CUSTOMARY if not 0 <= code <= 100)
_MOST_OFF_CIRCLE = 4  # More distinct values in a row than this beyond a turn: it is no angle.


class OutgrownError(Exception):
    """A series that was taken for an angle has left its circle."""


def named_codes(series: str, settings: TopicSettings) -> tuple[float, ...]:
    """The codes in the setting `missing`, where `FIELD=CODE` is for one field."""
    fields = unquote(fields_of(series) or MAIN_FIELD).casefold()
    entries = (str(entry).rpartition("=") for entry in settings.missing or ())
    own = ("", fields, *fields.split(","))
    codes = (to_number(code, comma=True) for field, _, code in entries if field.casefold() in own)
    return tuple(filter(math.isfinite, codes))


def unusable(values: Floats, codes: tuple[float, ...]) -> Flags:
    """Which rows hold one of the codes, or a number that is not finite."""
    flags = ~np.isfinite(values)
    for code in codes:
        flags |= values == code
    return flags if flags.ndim == 1 else np.asarray(flags.any(axis=1))


class Screen:
    """Tells gaps from readings. `ranges` is its state: a `seen` of `fault_codes` per axis."""

    __slots__ = (
        "_codes",
        "_largest",
        "_last",
        "_named",
        "_off",
        "_series",
        "_settings",
        "circle",
        "ranges",
    )

    def __init__(self, series: str, settings: TopicSettings, ranges: list[list[float]]) -> None:
        self._named, self.ranges = named_codes(series, settings), ranges
        self._series, self._settings = series, settings
        self.circle: Circle | None = None  # set if the series was found to be an angle
        self._largest = math.inf  # the largest size of a reading on that circle
        self._off: tuple[float, ...] = ()  # the current run of distinct values beyond the circle
        # The previous number. It is not saved, so after a load assume that an 85 is being held.
        self._last = fault_codes.POWER_ON if ranges else math.nan
        self._codes = _possible_codes(series, settings)

    def foresee(self, values: Floats) -> Circle | None:
        """Look at a new series' first values before it takes them. Returns the circle they show."""
        values = values[~unusable(values, self._named)]
        if len(values) > 1:
            axes = values.T if values.ndim > 1 else [values]
            self.ranges[:] = [fault_codes.foreseen(axis, self._codes) for axis in axes]
        if values.ndim > 1 or not len(values):
            return self.keep_to(None)
        readings = values[~fault_codes.codes_in(list(self._range(0)), values, self._codes)]
        return self.keep_to(circle_of(self._series, readings if len(readings) else np.zeros(1)))

    def keep_to(self, circle: Circle | None) -> Circle | None:
        """Adopt a detected circle, unless the settings overrule it. Returns the circle to use."""
        given = self._settings
        if circle is None or given.circular or given.bounds or given.counter or given.at:
            return given.circular
        self.circle, self._largest = circle, ROUNDING * (circle[1] - circle[0])
        self._codes = self._codes and _BUT_PERCENTAGES
        return circle

    def reason(self, value: Value) -> str | None:
        """Why a value is a gap, if it is one."""
        if type(value) is float and self.ranges and not (self._named or self._off):
            seen = self.ranges[0]
            if seen[0] <= value <= seen[1] and not (seen[2] and value % seen[2]):
                self._last = value
                return "fault_code" if self.circle and self._is_off_circle(value) else None
        point = value if isinstance(value, tuple) else (value,)
        if not all(math.isfinite(x) and x not in self._named for x in point):
            return "missing"
        if self._is_off_circle(point[0]):
            return "fault_code"
        axes, last, self._last = enumerate(point), self._last, point[-1]
        codes = [fault_codes.is_code(self._range(axis), x, self._codes, last) for axis, x in axes]
        return "fault_code" if any(codes) else None

    def gaps(self, values: Floats) -> tuple[Flags, Flags]:
        """Which rows are missing, and which hold a fault code."""
        missing, codes = unusable(values, self._named), np.zeros(len(values), bool)
        if self._off or (self.circle and (np.abs(values) > self._largest).any()):
            codes[~missing] = list(map(self._is_off_circle, values[~missing].tolist()))
        rows = np.flatnonzero(~gaps) if (gaps := missing | codes).any() else slice(None)
        for axis, column in enumerate(values[rows].T if values.ndim > 1 else [values[rows]]):
            codes[rows] |= fault_codes.codes_in(self._range(axis), column, self._codes, self._last)
            self._last = float(column[-1]) if len(column) else self._last
        return missing, codes

    def _range(self, axis: int) -> list[float]:
        while len(self.ranges) <= axis:
            self.ranges.append(fault_codes.nothing_seen())
        return self.ranges[axis]

    def _is_off_circle(self, value: float) -> bool:
        """Whether a value is beyond one turn. Raises OutgrownError if such values keep coming."""
        if abs(value) <= self._largest:
            self._off = ()
        elif value not in self._off and value not in fault_codes.CUSTOMARY:
            self._off += (value,)
        if len(self._off) > _MOST_OFF_CIRCLE:
            raise OutgrownError
        return abs(value) > self._largest


def _possible_codes(series: str, settings: TopicSettings) -> Set[float]:
    if "none" in (settings.missing or ()):
        return frozenset()
    low, high = settings.bounds or settings.circular or (0, math.inf)
    if math.isfinite(high - low):
        return frozenset(code for code in fault_codes.CUSTOMARY if not low <= code <= high)
    if _CHOSEN.search(words := subject_of(series)):
        return _BUT_SMALL
    if _PERCENTAGE.search(words):
        return _BUT_PERCENTAGES
    is_thermometer = _TEMPERATURE.search(words) and "," not in fields_of(series)
    return fault_codes.OF_THERMOMETERS if is_thermometer else fault_codes.CUSTOMARY
