"""Tunes each *way* of sending less (interval, deadband, relay) by trying it on a device's rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from stream_kde.adapters.files.spool import Spool
from stream_kde.clock.held import Held
from stream_kde.plans import ways
from stream_kde.plans.advice import Advice
from stream_kde.plans.recorded import Table, tables
from stream_kde.plans.ways import Column, Losses, Sent
from stream_kde.wording import counted, duration, percent, rounded

# A way is sound within these errors, and if this share of periods keep their distribution.
_TOTAL_ERROR, _PEAK_ERROR, _HELD = 0.05, 0.1, 0.9
# An interval must keep the totals wherever its timer starts, and not only by luck.
_PHASES = 0.25, 0.5, 0.75
# A deadband starts at this share of a period's usual range. While it loses a total, it is lowered
# to the next round number, at most so many times.
_TOLERANCE, _TIGHTENINGS = 0.05, 8
_TABLE_CELLS = 1 << 20


class Field(NamedTuple):
    """One series of a device. Saved state has no `record`, since its readings are gone."""

    advice: Advice
    spacing: float  # the present seconds between readings
    # the relay's, from the user's settings; `tolerance` binds every way
    promises: Mapping[str, Any]
    record: Iterable[Held] = ()
    axes: int = 1
    turn: float = math.inf
    spec: tuple[float, float] | None = None
    triggers: bool = True  # whether the firmware can send on a change of this field


class Way(NamedTuple):
    kept: int  # messages
    losses: Mapping[str, Losses] = {}  # by field, or by axis of a joint series
    fault: str = ""  # its most serious loss, in words; empty if it is sound

    @property
    def keeps_totals(self) -> bool:
        return all(each.total_error <= _TOTAL_ERROR for each in self.losses.values())


class Bench:
    """Tries the ways on a device that sent `messages`. Its busiest field has `readings`."""

    def __init__(
        self, fields: Mapping[str, Field], period: float, messages: int, readings: int, spool: Spool
    ) -> None:
        self._fields = {
            name + f"[{axis}]" * (field.axes > 1): field
            for name, field in fields.items()
            for axis in range(field.axes)
        }
        columns = self._fields.values()
        self._columns = [Column(f.advice.error * period, f.turn, f.spec) for f in columns]
        spacing = min(each.advice.mean_spacing or math.inf for each in columns)
        reach = _TABLE_CELLS * min(spacing, period) / len(columns)
        self._places, self._load, rows, start = [], lru_cache(1)(spool.get), 0, math.inf
        for table in tables([field.record for field in fields.values()], period, reach):
            self._places.append(spool.put(table))
            rows, start = rows + int(table.is_message.sum()), min(start, table.times[0])
        self.seconds = float(table.times[-1] - start)
        self.is_long = len(self._places) > 1  # so that a process for each way is worth starting
        self._period, self._messages = period, messages
        # If fields come in separate messages, one timer tick or one row stands for several.
        self._per_tick, self._per_row = messages / readings, messages / rows

    def interval(self, candidates: list[float]) -> tuple[float | None, Way]:
        """The longest interval that keeps the totals and distribution, or else why none does."""
        refusal = ""
        for interval in reversed(candidates):
            timer = partial(ways.by_interval, interval=interval)
            way = self._try(timer, self._per_tick)
            others = (self._try(partial(timer, phase=phase), 1) for phase in _PHASES)
            faults = chain(
                _lost_total(way.losses),
                _lost_distribution(way.losses),
                (fault for other in others for fault in _lost_total(other.losses)),
            )
            if not (fault := next(faults, "")):
                return interval, way
            refusal = f"{fault} even at {duration(interval)}"
        return None, Way(self._messages, fault=refusal)

    def deadband(self, heartbeat: float) -> tuple[dict[str, float], Way]:
        """The user's tolerances, and for the other fields round ones that keep their totals."""
        ranges = ways.usual_ranges(self._load(self._places[0]))
        tolerances: dict[str, float] = {}
        turns = np.array([column.turn for column in self._columns])
        tighter = {
            name: field.promises.get("tolerance", _round_down(_TOLERANCE * usual or 1e-3))
            for (name, field), usual in zip(self._fields.items(), ranges, strict=True)
            if field.triggers
        }
        for _ in range(1 + _TIGHTENINGS):
            tolerances |= tighter
            bands = np.array([tolerances.get(name, math.inf) for name in self._fields])
            deadband = partial(ways.by_deadband, tolerances=bands, turns=turns, heartbeat=heartbeat)
            way = self._try(deadband, self._per_row)
            tighter = {
                name: _round_down(0.99 * tolerance)
                for name, tolerance in tolerances.items()
                if way.losses[name].total_error > _TOTAL_ERROR
                and "tolerance" not in self._fields[name].promises
            }
            if not tighter:
                break
        return tolerances, way

    def relay(self, heartbeat: float) -> Way:
        """Try the relay. It is always sound, since it keeps its promises whatever the readings."""
        shared = {"period": self._period, "heartbeat": heartbeat}
        promises = [{**field.promises, **shared} for field in self._fields.values()]
        return self._try(partial(ways.by_relay, promises=promises), self._per_row)._replace(
            fault=""
        )

    def _try(self, way: Callable[[Table], Sent], messages_each: float) -> Way:
        sent, losses = ways.try_way(map(self._load, self._places), self._columns, way)
        by_field = dict(zip(self._fields, losses, strict=True))
        return Way(max(round(sent * messages_each), 1), by_field, next(self._faults(by_field), ""))

    def _faults(self, losses: Mapping[str, Losses]) -> Iterator[str]:
        """Each kind of excessive loss in words, the most serious first, and for which field."""
        yield from _lost_total(losses)
        of, lost = _worst(losses, lambda each: each.crossings_missed)
        if lost.crossings_missed:
            yield f"misses {lost.crossings_missed:,} of {counted(lost.crossings, 'crossing')}{of}"
        for name, lost in losses.items():
            if lost.worst > self._fields[name].promises.get("tolerance", math.inf) * (1 + 1e-9):
                yield f"strays by {rounded(lost.worst)} from {name or 'the value'}"
        of, lost = _worst(losses, lambda each: each.peak_error)
        if lost.peak_error > _PEAK_ERROR:
            yield f"shows a peak{of} of {lost.peak:.6g} as {lost.peak_kept:.6g}"
        yield from _lost_distribution(losses)


def _lost_total(losses: Mapping[str, Losses]) -> Iterator[str]:
    of, lost = _worst(losses, lambda each: each.total_error)
    if lost.total_error > _TOTAL_ERROR:
        yield f"gets a total{of} {percent(lost.total_error)} wrong"


def _lost_distribution(losses: Mapping[str, Losses]) -> Iterator[str]:
    of, lost = _worst(losses, lambda each: _HELD * each.periods - each.periods_held)
    if lost.periods_held < _HELD * lost.periods:
        failed, periods = lost.periods - lost.periods_held, counted(lost.periods, "period")
        yield f"loses the distribution{of} in {failed:,} of {periods}"


def _worst(losses: Mapping[str, Losses], badness: Callable[[Losses], float]) -> tuple[str, Losses]:
    """The field that fares worst, as words such as " of power", and its losses."""
    name = max(losses, key=lambda name: badness(losses[name]))
    return f" of {name}" * bool(name), losses[name]


def _round_down(number: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    digit, _, power = f"{number:.9e}".partition("e")
    return float(f"{max(each for each in (1, 2, 5) if each <= float(digit))}e{power}")
