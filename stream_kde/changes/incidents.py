"""Raises and clears the incidents of one value: change, anomaly, limit and stuck.

`tracking` finds where each begins and ends. Every decision falls at a reading and goes by the
readings' own times, so it does not matter how they were divided among calls.

What keeps happening is a *habit*, such as a machine that switches on or a weekend's rest. An
incident is no longer told once it has come three times in four weeks, or two days running at the
same hour, unless it is larger or lasts longer.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.changes import charts, tracking
from stream_kde.changes.charts import LEVEL, TESTED
from stream_kde.changes.events import Anomaly, Change, Event, Kind, Limit, Stuck, kind_of
from stream_kde.changes.tracking import ENOUGH, FORTNIGHT, OUT_OF_SPEC, UNUSUAL, YOUTH
from stream_kde.density.circle import short_way, wrapped
from stream_kde.history.calendar import DAY, HOUR
from stream_kde.settings import Settings

_KINDS: tuple[Kind, ...] = ("level", "spread", "shape")  # by score
# The normal scores that show a change: to wake a person, and to refit a model.
_ALERT_EVIDENCE, _MODEL_EVIDENCE = 5.5, 4.2
_HABIT_COUNT = 3
# An earlier incident is alike if it had this share of the size, and the new one has not lasted
# this many times as long as that one had when it was told.
_HABIT_SIZE, _HABIT_TIME = 0.8, 3
_REMEMBERED = 8  # of each kind
_SETPOINT_READINGS = 1000  # for each move; with fewer, a young series may be a coarse sensor
_NEW_NORMAL = DAY  # after which a change is cleared
_REVIEWS = 8  # an open change is looked at again each time its age has grown by an eighth
_BACK = 1 / 3  # of a change: a level this near to the earlier one has returned
_LARGE = 2.0  # standard deviations: a smaller change is only for information
_NINES = 3  # an anomaly's score is 0.999 at one margin beyond the usual range


class Incidents(msgspec.Struct):
    """Its events have no series or sentence yet."""

    tracks: np.ndarray
    spells: np.ndarray
    blocks: np.ndarray
    timed: bool
    """False for a model's input, whose times count readings. It has no anomalies or habits."""
    circle: tuple[float, float] | None = None
    earlier_centre: float = 0.0  # before the last change
    open: dict[str, Event] = {}
    past: dict[str, list[Event]] = {}  # the latest few of each kind, by which habits are known

    @classmethod
    def new(cls, *, timed: bool = True) -> Self:
        tracks, spells = np.zeros(1, tracking.TRACK), np.zeros(2, tracking.SPELL)
        blocks = np.zeros(charts.LENGTHS, charts.CHART)
        tracks["timed"] = timed
        tracks["evidence"] = _ALERT_EVIDENCE if timed else _MODEL_EVIDENCE
        tracks["lows"] = tracks["due"] = math.inf
        tracks["highs"] = tracks["time"] = spells["back"] = blocks["number"] = -math.inf
        tracks["count"] = math.nan
        new = cls(tracks, spells, blocks, timed)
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

    def current(self) -> list[Event]:
        """The open incidents, at their present sizes."""
        return [self._updated(event) for event in self.open.values()]

    def update(self, value: float, time: float) -> list[Event]:
        """Take a reading. A NaN, or a mark of `clock.rows` other than ALIVE, starts a gap."""
        news = tracking.follow_one(value, time, self.tracks, self.spells, self.blocks)
        return list(self._act_on(news)) if news else []

    def update_many(self, values: Floats, times: Floats) -> list[Event]:
        events: list[Event] = []
        while times.size:
            used, news = tracking.follow(values, times, self.tracks, self.spells, self.blocks)
            events += self._act_on(news)
            values, times = values[used:], times[used:]
        return events

    def set_back(self, time: float) -> None:
        """Carry on from an earlier time, because the sensor's clock has."""
        track = self.tracks[0]
        seconds = track["time"] - time
        for moment in ("start", "moved", "due", "fortnight", "fenced"):
            track[moment] -= seconds
        track["time"], track["slice_end"] = time, -math.inf
        track["behind"], track["count"] = 0, math.nan
        self.spells["since"] -= seconds
        self.spells["back"] -= seconds
        self.blocks["number"] -= np.ceil(seconds / charts.WIDTHS)

    @property
    def _now(self) -> float:
        return float(self.tracks["time"][0])

    @property
    def _young(self) -> bool:
        return bool(self._now < self.tracks["start"][0] + YOUTH)

    def _act_on(self, news: int) -> Iterator[Event]:
        track, limit, excursion = self.tracks[0], self.spells[OUT_OF_SPEC], self.spells[UNUSUAL]
        if news & tracking.LIMIT and limit["open"]:
            yield self._raise(
                Limit(value=0.0, limit=0.0, series="", time=self._now, severity="critical")
            )
        elif news & tracking.LIMIT:
            yield from self._clear("limit", limit["back"])
        if news & tracking.STILLNESS:
            yield from self._on_stillness(track)
        if news & tracking.CHANGE:
            yield from self._on_change(track, self._charted_change(track), None)
        if news & tracking.EXCURSION:
            yield from self._on_excursion(track, excursion)
        if news & tracking.LASTING:
            yield from self._clear("anomaly", self._now)
            yield from self._on_change(track, self._lasting_change(track, excursion), excursion)
        if self._now >= track["due"]:
            yield from self._review_change(track)

    def _on_stillness(self, track: Any) -> Iterator[Event]:
        if track["stuck"]:
            yield self._raise(
                Stuck(value=float(track["value"]), series="", time=float(track["moved"]))
            )
            return
        for ended in self._clear("stuck", self._now):
            self._remember(ended)
            if self._is_habit(ended):
                track["stills"][0] = max(track["stills"][0], ended.size)
            yield ended

    def _on_excursion(self, track: Any, spell: Any) -> Iterator[Event]:
        if spell["open"]:
            # A setpoint has too few values for a range, and the return from a change is no news.
            varied = track["moves"] >= ENOUGH
            spell["told"] = self.timed and varied and not self._undoes_change(spell["mean"])
            if spell["told"]:
                anomaly = Anomaly(value=0.0, score=0.0, count=0, series="", time=self._now)
                yield self._raise(replace(anomaly, severity="info") if self._young else anomaly)
            return
        for ended in self._clear("anomaly", spell["back"]):
            self._remember(ended)
            if self._is_habit(ended):
                _widen(track, spell)
            yield ended

    def _on_change(self, track: Any, change: Change, excursion: Any) -> Iterator[Event]:
        """A change that undoes the open one only clears it. A habit is left to be learnt."""
        returned = change.kind == "level" and self._undoes_change(change.after)
        coarse = self._young and track["readings"] / _SETPOINT_READINGS < track["moves"] < ENOUGH
        lasted = change.noticed - change.time
        habit = self.timed and (coarse or self._is_habit(change))
        if returned or not habit:
            self._remember(change)
            yield from self._end_change(change.time, returned)
        if not habit:
            if not (returned and self.timed):
                # A model hears of a return as a change, so it needs no review.
                track["due"] = self._now + lasted if self.timed else math.inf
                yield self._raise(change)
            self._begin_regime(track, change.after)
            if change.kind != "level":  # the charts' limits no longer hold
                self.blocks[["learnt", "squares", "steps", "peaks", "based"]] = 0
        if excursion is not None:
            # The usual range moves with the level, so that a return is found as quickly.
            if not (habit or returned) and change.kind == "level" and track["moves"] >= ENOUGH:
                track["lows"] += change.shift
                track["highs"] += change.shift
            _widen(track, excursion)

    def _review_change(self, track: Any) -> Iterator[Event]:
        """Clear the open change if it has not lasted, or is a day old."""
        track["due"] = math.inf
        if not isinstance(change := self.open.get("change"), Change):
            return
        level, age = self._level_over(change.noticed - change.time), self._now - change.noticed
        # A cycle may pass by either of the two, but hardly by both.
        if self._undoes_change(level) and self._undoes_change(level, self.earlier_centre):
            yield from self._end_change(self._now, returned=True)
            self._begin_regime(track, self.earlier_centre)
        elif age >= _NEW_NORMAL:
            yield from self._end_change(self._now, returned=False)
        else:
            track["due"] = min(self._now + abs(age) / _REVIEWS, change.noticed + _NEW_NORMAL)

    def _level_over(self, seconds: float) -> float:
        """The median of the last four blocks that cover so long. NaN if one was unobserved."""
        length = max(charts.WIDTHS[:-1].searchsorted(seconds / TESTED), self.tracks["length"][0])
        return float(np.median(self.blocks["means"][length, LEVEL, -TESTED:]))

    def _end_change(self, time: float, returned: bool) -> Iterator[Event]:
        for ended in self._clear("change", time):
            yield replace(ended, size=0.0) if returned else ended

    def _lasting_change(self, track: Any, spell: Any) -> Change:
        before = self._level_over(self._now - spell["since"])
        before = track["centre"] if math.isnan(before) else before
        after, (low, high) = spell["mean"], track["usual"]
        if low < after < high:  # it strayed to both sides
            wider = (spell["highest"] - spell["lowest"] - (high - low)) / 2
            return self._change(charts.SPREAD, spell["since"], before, after, wider)
        return self._change(LEVEL, spell["since"], before, after, after - before)

    def _charted_change(self, track: Any) -> Change:
        length, which = track["alarm"]
        chart, score = self.blocks[length], which % charts.SCORES
        means = chart["means"][:, -2 * TESTED :]
        before = (
            np.median(means[:, :TESTED], axis=1) if which == charts.STEP else chart["baselines"]
        )
        # It began with the block from which the sum of the differences is largest for its length.
        sums = np.nancumsum(means[score, ::-1] - before[score])
        count = 1 + int((sums**2 / np.arange(1, sums.size + 1)).argmax())
        after = np.nanmedian(means[:, -count:], axis=1)
        began = (chart["number"] - count) * charts.WIDTHS[length]
        return self._change(score, began, before[0], after[0], after[score] - before[score])

    def _change(self, score: int, began: float, before: float, after: float, size: float) -> Change:
        unit = charts.unit_of(score, self.tracks["distance"][0] / charts.MEAN_DISTANCE)
        deviations = abs(float(size)) / unit if unit else math.inf
        large = score == LEVEL and deviations >= _LARGE
        return Change(
            series="",
            time=float(began),
            noticed=self._now,
            severity="warning" if large and not self._young else "info",
            size=float(size),
            kind=_KINDS[score],
            gap=math.erf(deviations / math.sqrt(8)),  # between two normal cdfs so far apart
            shift=float(after - before),
            before=self._on_circle(before),
            after=self._on_circle(after),
        )

    def _begin_regime(self, track: Any, centre: float) -> None:
        """Forget the blocks so far, so that no chart finds this change again or learns from it."""
        self.earlier_centre = float(track["centre"])
        track["centre"] = track["level"] + short_way(centre - track["level"], self.circle)
        track["centred"] = track["seconds"] = track["sums"] = 0
        self.blocks["based"][:, LEVEL] = self.blocks["seconds"] = self.blocks["sums"] = 0
        self.blocks["means"] = math.nan

    def _undoes_change(self, value: float, before: float | None = None) -> bool:
        """Whether a value is back near the level before the open change."""
        change = self.open.get("change")
        if not isinstance(change, Change) or change.kind != "level":
            return False
        before = change.before if before is None else before
        return bool(abs(short_way(value - before, self.circle)) < _BACK * abs(change.shift))

    def _remember(self, event: Event) -> None:
        kind = getattr(event, "kind", kind_of(event))
        self.past[kind] = [*self.past.get(kind, []), event][-_REMEMBERED:]

    def _is_habit(self, event: Event) -> bool:
        alike = [
            old
            for old in self.past.get(getattr(event, "kind", kind_of(event)), [])
            if event.noticed - old.noticed < 2 * FORTNIGHT
            and old.size * event.size >= _HABIT_SIZE * event.size**2
            and (
                self._young or event.noticed - event.time <= _HABIT_TIME * (old.noticed - old.time)
            )
        ]
        daily = any(abs(event.time - old.time - DAY) < HOUR for old in alike)
        return daily or len(alike) >= _HABIT_COUNT

    def _raise(self, event: Event) -> Event:
        event = self.open[kind_of(event)] = replace(self._updated(event), noticed=self._now)
        return event

    def _clear(self, kind: str, ended: float) -> Iterator[Event]:
        if event := self.open.pop(kind, None):
            yield replace(self._updated(event), time=float(ended), noticed=self._now, active=False)

    def _updated(self, event: Event) -> Event:
        track = self.tracks[0]
        match event:
            case Stuck():
                return replace(event, size=max(self._now - event.time, event.size))
            case Limit() if np.isfinite(track["spec"]).any():
                side, value, size = _furthest(self.spells[OUT_OF_SPEC], track["spec"])
                return replace(event, size=size, value=value, limit=float(track["spec"][side]))
            case Anomaly():
                spell = self.spells[UNUSUAL]
                side, value, size = _furthest(spell, track["usual"])
                score = 1 - 0.1 ** (_NINES * abs(size) / max(float(track["margins"][side]), 1e-150))
                value, count = self._on_circle(value), int(spell["count"])
                return replace(event, size=size, value=value, score=score, count=count)
        return event

    def _on_circle(self, value: float) -> float:
        return float(wrapped(float(value), *self.circle) if self.circle else value)


def _widen(track: Any, spell: Any) -> None:
    """Let an excursion's values into the usual range."""
    track["lows"][0] = min(track["lows"][0], spell["lowest"])
    track["highs"][0] = max(track["highs"][0], spell["highest"])
    track["fenced"] = -math.inf


def _furthest(spell: Any, bounds: Floats) -> tuple[int, float, float]:
    """The side on which a spell went furthest, its value there, and that less the bound."""
    side = int(spell["highest"] - bounds[1] > bounds[0] - spell["lowest"])
    value = float(spell["highest" if side else "lowest"])
    return side, value, value - float(bounds[side])
