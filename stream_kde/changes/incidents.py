"""Raises and clears the incidents of one value: change, anomaly, limit and stuck.

`tracking` finds where each begins and ends. Every decision falls at a reading and goes by the
readings' own times, so it does not matter how they were divided among calls.

What keeps happening is a *habit*, such as a machine that switches on or a weekend's rest. An
incident is no longer raised once its like has come three times in four weeks, or two days running
at the same hour, unless it is larger or lasts longer. An *excursion* is a stretch outside the usual
range of values. It is raised as an anomaly, and becomes a change if it lasts.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.changes import charts, tracking
from stream_kde.changes.charts import LEVEL, SPREAD, TESTED
from stream_kde.changes.events import Anomaly, Change, Event, Kind, Limit, Stuck, kind_of
from stream_kde.changes.tracking import ENOUGH, FORTNIGHT, OUT_OF_SPEC, UNUSUAL, YOUTH
from stream_kde.density.circle import short_way, wrapped
from stream_kde.history.calendar import DAY, HOUR
from stream_kde.settings import Settings

_KINDS: tuple[Kind, ...] = ("level", "spread", "shape")  # by score
_HABIT_COUNT = 3
# An earlier incident is alike if it had 0.8 of the new one's size, and the new one has not taken
# over 3 times as long to be noticed.
_HABIT_SIZE, _HABIT_TIME = 0.8, 3
_REMEMBERED = 8  # of each kind
# A setpoint's value changes at most once in so many readings, and each step is raised. A young
# series that steps more often, but under 100 times so far, is a coarse sensor, and raises none.
_SETPOINT_READINGS = 1000
_NEW_NORMAL = DAY  # a change that has lasted so long is cleared
_REVIEWS = 8  # an open change is looked at again each time its age has grown by an eighth
_BACK = 1 / 3  # a level has returned once it is within this share of the change's size
_LARGE = 2.0  # standard deviations: a smaller change is only for information
_NINES = 3  # an anomaly's score is 0.999 at one margin beyond the usual range


class Incidents(msgspec.Struct, dict=True):
    """Takes readings and returns events, whose `series` and `sentence` are still empty."""

    memory: np.ndarray  # see `tracking.parts_of`
    timed: bool
    """False in river's detector, whose times count readings. It has no anomalies or habits."""
    circle: tuple[float, float] | None = None
    review: float = math.inf  # when to look whether the open change is over
    fortnight_end: float = -math.inf
    open: dict[str, Event] = {}
    past: dict[str, list[Event]] = {}  # the latest few of each kind, by which habits are known

    def __post_init__(self) -> None:
        self.tracks, self.spells, self.blocks = tracking.parts_of(self.memory)

    @classmethod
    def new(cls, *, timed: bool = True) -> Self:
        new = cls(np.zeros(tracking.BYTES, np.uint8), timed)
        new.tracks[["highs", "time", "due", "fenced", "slice_end"]] = -math.inf
        new.tracks[["timed", "lows", "count"]] = timed, math.inf, math.nan
        new.spells["back"] = new.blocks["number"] = -math.inf
        new.configure(Settings(), None, 0.999, 0.0)
        return new

    def configure(
        self, settings: Settings, spec: tuple[float, float] | None, threshold: float, quiet: float
    ) -> None:
        track, self.circle = self.tracks[0], settings.circular
        track["turn"] = self.circle[1] - self.circle[0] if self.circle else 0
        track["counter"], track["bounds"] = settings.counter, settings.limits
        track["spec"], track["quiet"] = spec or (-math.inf, math.inf), quiet
        track["reach"] = -math.log10(1 - threshold) / _NINES if threshold < 1 else math.inf

    @property
    def now(self) -> float:
        return float(self.tracks["time"][0])

    @property
    def grown_up(self) -> float:
        """When the series is old enough for a change to be told from a daily cycle."""
        return float(self.tracks["start"][0] + YOUTH) if self.tracks["readings"][0] else math.inf

    def current(self) -> list[Event]:
        """The open incidents, at their present sizes."""
        return [self._measured(event) for event in self.open.values()]

    def update(self, value: float, time: float) -> list[Event]:
        """Take a reading. A NaN, or a mark of `clock.rows` other than ALIVE, starts a gap."""
        news = tracking.follow_one(value, time, self.memory)
        return list(self._act_on(news)) if news else []

    def update_many(self, values: Floats, times: Floats) -> list[Event]:
        events: list[Event] = []
        while times.size:
            used, news = tracking.follow(values, times, self.memory)
            events += self._act_on(news) if news else ()
            values, times = values[used:], times[used:]
        return events

    def set_back(self, time: float) -> None:
        """Carry on from an earlier time, because the sensor's clock has."""
        track, seconds = self.tracks[0], max(self.now - time, 0.0)
        for moment in ("start", "time", "moved", "due", "fenced"):
            track[moment] -= seconds
        track["slice_end"], track["count"] = -math.inf, math.nan
        self.review, self.fortnight_end = self.review - seconds, self.fortnight_end - seconds
        self.spells["since"] -= seconds
        self.spells["back"] -= seconds
        self.blocks["number"] -= np.ceil(seconds / charts.WIDTHS)
        # An open incident that now lies in the future would not age until the clock caught up.
        for kind, event in self.open.items():
            if event.noticed > time:
                began, noticed = event.time - seconds, event.noticed - seconds
                self.open[kind] = replace(event, time=began, noticed=noticed)

    def _act_on(self, news: int) -> Iterator[Event]:
        track, (limit, excursion), now = self.tracks[0], self.spells, self.now
        if news & tracking.LIMIT and limit["open"]:
            yield self._raise(Limit(value=0.0, limit=0.0, series="", time=now, severity="critical"))
        elif news & tracking.LIMIT:
            yield from self._clear("limit", limit["back"])
        if news & tracking.STILLNESS and track["stuck"]:
            value, since = self._on_circle(track["value"]), float(track["moved"])
            yield self._raise(Stuck(value=value, series="", time=since))
        elif news & tracking.STILLNESS:
            yield from self._clear("stuck", now)
        if news & tracking.CHANGE:
            yield from self._on_change(self._charted_change(*track["alarm"]))
        if news & tracking.EXCURSION and excursion["open"]:
            # No anomaly for a setpoint, which has too few values to have a range, or for a value
            # that is only returning to its level before the open change.
            varied = self.timed and track["moves"] >= ENOUGH
            excursion["told"] = varied and not self._undoes_change(excursion["mean"])
            if excursion["told"]:
                new = Anomaly(value=0.0, score=0.0, count=0, series="", time=now)
                yield self._raise(replace(new, severity="info") if now < self.grown_up else new)
        elif news & tracking.EXCURSION:
            yield from self._clear("anomaly", excursion["back"])
        if news & tracking.LASTING:
            yield from self._clear("anomaly", now)
            yield from self._on_change(self._lasting_change(excursion))
            self._widen_range()
        if now >= self.review:
            yield from self._review_change()
        if now >= self.fortnight_end:
            self._begin_fortnight()
        track["due"] = min(self.review, self.fortnight_end)

    def _raise(self, event: Event) -> Event:
        event = self.open[kind_of(event)] = replace(self._measured(event), noticed=self.now)
        return event

    def _clear(self, kind: str, end: float) -> Iterator[Event]:
        """Clear the open incident of this kind. If it is now a habit, widen what is usual."""
        if event := self.open.pop(kind, None):
            event = replace(self._measured(event), time=float(end), noticed=self.now, active=False)
            if kind in ("stuck", "anomaly"):
                self._remember(event)
            if kind == "anomaly" and self._is_habit(event):
                self._widen_range()
            if kind == "stuck" and self._is_habit(event):
                self.tracks["stills"][0, 0] = max(self.tracks["stills"][0, 0], event.size)
            yield event

    def _measured(self, event: Event) -> Event:
        track = self.tracks[0]
        match event:
            case Stuck():
                return replace(event, size=max(self.now - event.time, event.size))
            case Limit() if np.isfinite(track["spec"]).any():
                side, value, size = _furthest(self.spells[OUT_OF_SPEC], track["spec"])
                return replace(event, size=size, value=value, limit=float(track["spec"][side]))
            case Anomaly():
                side, value, size = _furthest(self.spells[UNUSUAL], track["usual"])
                score = 1 - 0.1 ** (_NINES * abs(size) / max(float(track["margins"][side]), 1e-150))
                value, count = self._on_circle(value), int(self.spells[UNUSUAL]["count"])
                return replace(event, size=size, value=value, score=score, count=count)
        return event

    def _on_change(self, change: Change) -> Iterator[Event]:
        """Raise a change, unless it is a habit or undoes the open one, which it then clears."""
        track = self.tracks[0]
        returned = change.kind == "level" and self._undoes_change(change.after)
        coarse = track["readings"] / _SETPOINT_READINGS < track["moves"] < ENOUGH
        habit = self.timed and ((coarse and self.now < self.grown_up) or self._is_habit(change))
        if returned or not habit:
            self._remember(change)
            yield from self._end_change(change.time, returned)
        if not habit:
            # river's detector tells of a return as one more change, so it needs no review.
            if not (returned and self.timed):
                self.review = 2 * change.noticed - change.time if self.timed else math.inf
                yield self._raise(change)
            self._restart_charts(change.after)
            if change.kind != "level":  # the charts' limits no longer hold
                self.blocks[["learnt", "squares", "steps", "peaks", "based"]] = 0

    def _review_change(self) -> Iterator[Event]:
        """Clear the open change if the level is back, or if it is a day old."""
        self.review = math.inf
        if isinstance(change := self.open.get("change"), Change):
            age = self.now - change.noticed
            if self._undoes_change(self._level_over(change.noticed - change.time)):
                yield from self._end_change(self.now, returned=True)
                self._restart_charts(change.before)
            elif age >= _NEW_NORMAL:
                yield from self._end_change(self.now, returned=False)
            else:
                self.review = min(self.now + abs(age) / _REVIEWS, change.noticed + _NEW_NORMAL)

    def _end_change(self, time: float, returned: bool) -> Iterator[Event]:
        for ended in self._clear("change", time):
            yield replace(ended, size=0.0) if returned else ended

    def _undoes_change(self, value: float) -> bool:
        """Whether a value is back near the level before the open change."""
        change = self.open.get("change")
        if not isinstance(change, Change) or change.kind != "level":
            return False
        return bool(abs(short_way(value - change.before, self.circle)) < _BACK * abs(change.shift))

    def _level_over(self, seconds: float) -> float:
        """The median of four chart blocks that span about the last `seconds`. NaN after a gap."""
        length = max(charts.WIDTHS[:-1].searchsorted(seconds / TESTED), self.tracks["length"][0])
        return float(np.median(self.blocks["means"][length, LEVEL, -TESTED:]))

    def _lasting_change(self, excursion: Any) -> Change:
        since, after, (low, high) = excursion["since"], excursion["mean"], self.tracks["usual"][0]
        before = self._level_over(self.now - since)
        before = self.tracks["centre"][0] if math.isnan(before) else before
        if low < after < high:  # the excursion went out on both sides, so the spread has changed
            wider = (np.ptp(excursion["extremes"]) - (high - low)) / 2
            return self._change(SPREAD, since, before, after, wider)
        return self._change(LEVEL, since, before, after, after - before)

    def _charted_change(self, length: int, contrast: int) -> Change:
        blocks, before, after = charts.change_in(self.blocks[length], contrast)
        began = (self.blocks["number"][length] - blocks) * charts.WIDTHS[length]
        score = contrast % charts.SCORES
        return self._change(score, began, before[LEVEL], after[LEVEL], after[score] - before[score])

    def _change(self, score: int, began: float, before: float, after: float, size: float) -> Change:
        unit = charts.unit_of(score, self.tracks["distance"][0])
        deviations = abs(float(size)) / unit if unit else math.inf
        large = score == LEVEL and deviations >= _LARGE
        return Change(
            series="",
            time=float(began),
            noticed=self.now,
            severity="warning" if large and self.now >= self.grown_up else "info",
            size=float(size),
            kind=_KINDS[score],
            gap=math.erf(deviations / math.sqrt(8)),  # between two normal cdfs so far apart
            shift=float(after - before),
            before=self._on_circle(before),
            after=self._on_circle(after),
        )

    def _restart_charts(self, centre: float) -> None:
        """Forget the blocks so far, so that no chart finds this change again or learns from it."""
        track = self.tracks[0]
        track["centre"] = track["value"] + short_way(centre - track["value"], self.circle)
        track["centred"] = track["seconds"] = track["sums"] = 0
        self.blocks["based"][:, LEVEL] = self.blocks["seconds"] = self.blocks["sums"] = 0
        self.blocks["means"] = math.nan

    def _widen_range(self) -> None:
        """Let the latest excursion's values into the usual range."""
        lows, highs = self.tracks["lows"][0], self.tracks["highs"][0]
        low, high = self.spells["extremes"][UNUSUAL]
        lows[0], highs[0], self.tracks["fenced"] = min(lows[0], low), max(highs[0], high), -math.inf

    def _begin_fortnight(self) -> None:
        """Age what was learnt: drop extremes over two weeks old, and halve the charts' sums."""
        track, self.fortnight_end = self.tracks[0], self.now + FORTNIGHT
        track["lows"][1:] = math.inf, track["lows"][1]
        track["highs"][1:] = -math.inf, track["highs"][1]
        track["stills"], track["centred"] = (0, track["stills"][0]), track["centred"] / 2
        for sums in ("based", "learnt", "squares", "steps"):
            self.blocks[sums] /= 2
        self.blocks["peaks"][:, 1] = self.blocks["peaks"][:, 0]
        self.blocks["peaks"][:, 0] = 0

    def _remember(self, event: Event) -> None:
        kind = getattr(event, "kind", kind_of(event))
        self.past[kind] = [*self.past.get(kind, []), event][-_REMEMBERED:]

    def _is_habit(self, event: Event) -> bool:
        lasted = event.noticed - event.time if self.now >= self.grown_up else 0.0
        alike = [
            old
            for old in self.past.get(getattr(event, "kind", kind_of(event)), [])
            if event.noticed - old.noticed < 2 * FORTNIGHT
            and old.size * event.size >= _HABIT_SIZE * event.size**2
            and lasted <= _HABIT_TIME * (old.noticed - old.time)
        ]
        daily = any(abs(event.time - old.time - DAY) < HOUR for old in alike)
        return daily or len(alike) >= _HABIT_COUNT

    def _on_circle(self, value: float) -> float:
        return float(wrapped(float(value), *self.circle) if self.circle else value)


def _furthest(spell: Any, bounds: Floats) -> tuple[int, float, float]:
    """A spell's worst point: its side (0 low, 1 high), its value, and that less the bound."""
    beyond = spell["extremes"] - bounds
    side = int(beyond[1] > -beyond[0])
    return side, float(spell["extremes"][side]), float(beyond[side])
