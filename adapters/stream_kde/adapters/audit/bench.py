"""Finds each way's setting for one device, by thinning its recorded rows again and again."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from stream_kde.adapters.files.spool import Spool
from stream_kde.clock.held import Held
from stream_kde.plans import ways
from stream_kde.plans.advice import Advice
from stream_kde.plans.recorded import Table, tables
from stream_kde.plans.ways import Column, Losses, Sent
from stream_kde.wording import counted, duration, percent, rounded

_TOTAL_ERROR, _PEAK_ERROR, _HELD = 0.05, 0.1, 0.9
# An interval must keep the totals wherever its timer starts, and not only by luck.
_PHASES = 0.25, 0.5, 0.75
# The tolerance suggested is this share of a period's usual range, or one of the next smaller.
_TOLERANCE, _TIGHTENINGS = 0.05, 8
_TABLE_CELLS = 1 << 20


class Field(NamedTuple):
    """One series of a device. Saved state has no `read`, since its readings are gone."""

    advice: Advice
    spacing: float  # the present seconds between readings
    column: Column = Column(0.0)
    axes: int = 1
    read: Callable[[], Iterable[Held]] | None = None
    heartbeat: float | None = None  # the user's
    triggers: bool = True  # whether the firmware can send on a change of this field


Lost = IntEnum("Lost", "TOTAL CROSSING VALUE PEAK DISTRIBUTION")  # the gravest first


class Fault(NamedTuple):
    lost: Lost
    kept: float  # less is worse
    text: str


class Way(NamedTuple):
    kept: int  # messages
    losses: Mapping[str, Losses] = {}  # by field, or by axis of a joint series
    faults: tuple[Fault, ...] = ()  # why it is not sound, the gravest first

    def loses(self, *what: Lost) -> bool:
        return any(fault.lost in what for fault in self.faults)

    def worst(self, figure: str) -> float:
        return max((getattr(each, figure) for each in self.losses.values()), default=0.0)

    def summed(self, figure: str) -> int:
        return sum(getattr(each, figure) for each in self.losses.values())

    @property
    def held(self) -> tuple[int, int]:
        """For the field that fares worst, the periods that kept their distribution, and all."""
        counts = [(each.periods_held, each.periods) for each in self.losses.values()]
        return min(counts, key=lambda pair: pair[0] - pair[1], default=(0, 0))


class Bench:
    """`scale` is the device's messages for each row: over 1 if its fields are sent apart."""

    def __init__(
        self, fields: Mapping[str, Field], period: float, spacing: float, scale: float, spool: Spool
    ) -> None:
        self._fields = {
            name + f"[{axis}]" * (field.axes > 1): field
            for name, field in fields.items()
            for axis in range(field.axes)
        }
        self._columns = [field.column for field in self._fields.values()]
        self._scale, self._spool, self._places = scale, spool, []
        records = [field.read() for field in fields.values() if field.read]
        rest = tables(records, period, _TABLE_CELLS * spacing / len(self._columns))
        self._first = last = next(rest)
        for last in rest:
            self._places.append(spool.put(last))
        self.seconds = float(last.times[-2] - self._first.times[0])
        self.is_long = bool(self._places)  # so that a process for each way is worth starting

    def interval(self, candidates: list[float], messages: int) -> tuple[float | None, Way]:
        """The longest that keeps the totals and the distribution, or else why none does."""
        refusal: tuple[Fault, ...] = ()
        for interval in reversed(candidates):
            way = self._try(timer := partial(ways.by_interval, interval=interval))
            others = (self._try(partial(timer, phase=phase)).faults for phase in _PHASES)
            faults = chain(
                (each for each in way.faults if each.lost in (Lost.TOTAL, Lost.DISTRIBUTION)),
                (each for each in chain.from_iterable(others) if each.lost == Lost.TOTAL),
            )
            if not (fault := next(faults, None)):
                return interval, way
            refusal = (fault._replace(text=f"{fault.text} even at {duration(interval)}"),)
        return None, Way(messages, faults=refusal)

    def deadband(self, heartbeat: float) -> tuple[dict[str, float], Way]:
        """The user's tolerances, and for the other fields round ones that keep their totals."""
        tolerances = {
            name: field.column.tolerance or _round_down(_TOLERANCE * usual or 1e-3)
            for (name, field), usual in zip(
                self._fields.items(), ways.usual_ranges(self._first), strict=True
            )
            if field.triggers
        }
        for attempt in count():
            columns = [
                f.column._replace(tolerance=tolerances.get(k)) for k, f in self._fields.items()
            ]
            way = self._try(partial(ways.by_deadband, columns=columns, heartbeat=heartbeat))
            tighter = {
                name: _round_down(0.99 * tolerance)
                for name, tolerance in tolerances.items()
                if way.losses[name].total_error > _TOTAL_ERROR
                and not self._fields[name].column.tolerance
            }
            if not tighter or attempt == _TIGHTENINGS:
                break
            tolerances |= tighter
        return tolerances, way

    def relay(self, heartbeat: float) -> Way:
        """It has no faults: its promises hold whatever the readings."""
        way = self._try(partial(ways.by_relay, columns=self._columns, heartbeat=heartbeat))
        return way._replace(faults=())

    def _try(self, way: Callable[[Table], Sent]) -> Way:
        recorded = chain([self._first], map(self._spool.get, self._places))
        sent, losses = ways.try_way(recorded, self._columns, way)
        faults = sorted(chain(*map(_faults, self._fields, self._columns, losses)))
        by_field = dict(zip(self._fields, losses, strict=True))
        return Way(max(round(sent * self._scale), 1), by_field, tuple(faults))


def _round_down(number: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    digit, _, power = f"{number:.9e}".partition("e")
    return float(f"{max(each for each in (1, 2, 5) if each <= float(digit))}e{power}")


def _faults(name: str, column: Column, lost: Losses) -> Iterator[Fault]:
    of, failed = f" of {name}" * bool(name), lost.periods - lost.periods_held
    if (error := lost.total_error) > _TOTAL_ERROR:
        yield Fault(Lost.TOTAL, -error, f"gets a total{of} {percent(error)} wrong")
    if missed := lost.crossings_missed:
        text = f"misses {missed:,} of {counted(lost.crossings, 'crossing')}{of}"
        yield Fault(Lost.CROSSING, -missed, text)
    if lost.worst > (column.tolerance or math.inf) * (1 + 1e-9):
        yield Fault(Lost.VALUE, 0, f"strays by {rounded(lost.worst)} from the value{of}")
    if lost.peak_error > _PEAK_ERROR:
        text = f"shows a peak{of} of {lost.peak:.6g} as {lost.peak_kept:.6g}"
        yield Fault(Lost.PEAK, -lost.peak_error, text)
    if lost.periods_held < _HELD * lost.periods:
        text = f"loses the distribution{of} in {failed:,} of {counted(lost.periods, 'period')}"
        yield Fault(Lost.DISTRIBUTION, -failed, text)
