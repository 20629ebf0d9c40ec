"""The advice: one interval to act on, how far to trust it, and what it saves.

The interval is the lesser of δ*, beyond which readings no longer repeat each other, and the
slowest that keeps each period's distribution. A user who sets `period` gets the second alone.
"""

import math
from typing import NamedTuple

from stream_kde.arrays import Record
from stream_kde.plans import backtest
from stream_kde.plans.advice import LEAST_SAVING, Advice, Kind, Limit, Plan
from stream_kde.plans.backtest import PeriodPlan
from stream_kde.plans.hold_errors import loss_at
from stream_kde.plans.periods import DAY, ENOUGH_PERIODS, Periods
from stream_kde.plans.tracker import PACED, ThinningTracker
from stream_kde.settings import Settings
from stream_kde.wording import counted, duration

_ENOUGH_READINGS = 100
_INSTANT = 1e-11  # seconds: readings that hold for less have no times of their own yet
# Advice is unreliable if it missed in more than one period plus this share of those tried.
_POOR = 0.2
# A counter has risen this many times, with at most so many falls and resets for each rise.
_RISES, _FALLS, _RESETS = 50, 0.002, 0.1
# A value with fewer changes than this is a setpoint or the like, whose rests are normal.
_CHANGES = 32
# A stuck sensor has repeated one value this many times, and so much longer than ever before.
_REPEATS, _LONGER = 32, 8

_TOO_SOON = "There is no whole period yet that has several readings and varies."
_FUTILE = (
    "A timer that ran through its long silences would spare no messages. If the sensor is off "
    "during them, set `max_hold`."
)
_REASONS: dict[Kind | Limit, str] = {
    "constant": "The value is steady, so any interval will do while that lasts.",
    "stuck": "The value has stood still for far longer than ever before: the sensor may be stuck.",
    "counter": "It only rises, as a cumulative counter does, or a tank that fills. A counter's "
    "distribution means nothing: the setting `counter` estimates its rate instead.",
    "period": "Slower readings would no longer keep each period's distribution and total.",
    "delta_star": "Faster readings mostly repeat each other, and slower ones would lose detail.",
    "spacing": "Fewer readings would lose some of each period's distribution, total or detail.",
}


class Known(NamedTuple):
    """What the advice takes from the rest of an estimate."""

    slowest: float  # δ*: 0 if the readings are that far apart already, and infinite if unknown
    constant: bool
    spacing: float | None  # the present seconds between readings
    excluded: float  # the seconds that were left out as outages


def advise(tracker: ThinningTracker, settings: Settings, known: Known) -> Advice:
    error, holding, periods = settings.allowed_error, tracker.holding, tracker.periods
    tally = holding.total() if holding else {"readings": 0, "seconds": 0}
    readings, seconds = int(tally["readings"]), float(tally["seconds"])
    if not (holding and periods and readings > 1 and seconds > readings * _INSTANT):
        return Advice(reason=_TOO_SOON, period=settings.period, error=error, readings=readings)
    slowest = math.inf if settings.period else known.slowest
    plan, measured = backtest.plan(periods, slowest), periods.indices.size
    plain = periods.centres.size == 1 and not settings.circular
    run, still = (float(holding.present[0][key]) for key in ("run", "still"))
    kind = _kind(tally, run) if plain else "varying"
    # A value that changed only between measured periods is as good as constant.
    steady = plain and not plan and measured >= ENOUGH_PERIODS and still >= periods.length
    kind = "constant" if known.constant or steady else kind

    mean, is_paced = seconds / readings, tracker.full_spacing < math.inf
    present = _present_spacing(periods, known.spacing or mean, mean)
    # A paced sensor's advice stays that of its full rate, which its pacer goes by.
    own, interval = mean if is_paced else present, plan.interval if plan else 0.0
    limit: Limit = "delta_star" if interval == slowest else "period"
    # Unless `max_hold` says that the long silences are outages, a timer may send through them too.
    overall = mean if settings.max_hold else (seconds + known.excluded) / readings
    futile = LEAST_SAVING * max(own, mean) <= interval < LEAST_SAVING * overall
    if interval < LEAST_SAVING * max(own, overall):
        interval, limit = own, "spacing"
    kept = readings
    if interval >= LEAST_SAVING * present:
        kept = max(round(readings * present / interval), 1)

    setpoint = plain and tally["rises"] + tally["falls"] < _CHANGES
    # More days would not change the advice for readings that are independent already.
    enough = ENOUGH_PERIODS if slowest else periods.needed
    lacking = enough - (plan.varied if plan and not setpoint else measured)
    slows = limit != "spacing" and not setpoint
    doubt = None if kind == "constant" else _doubt(tracker, plan, readings, lacking, slows)
    reason = (
        (doubt or (_FUTILE if futile else _REASONS[limit])) if kind == "varying" else _REASONS[kind]
    )
    remaining, is_final = None, settings.period or periods.length >= DAY
    if kind == "varying" and lacking > 0 and is_final and (plan or not periods.open):
        remaining = lacking * periods.length - periods.elapsed
        reason += f" Record for another {duration(remaining)} to settle it."
    elif kind == "varying" and slowest > LEAST_SAVING * interval and _awaits_day(settings, seconds):
        remaining = DAY - seconds
        reason += f" Record for another {duration(remaining)}: a whole day may allow more."
    # Slower readings of a counter average its rate, and so hold nothing.
    holds = plain and not settings.counter and limit != "spacing"
    return Advice(
        interval=None if kind == "constant" else interval,
        saving=None if kind == "constant" else readings / kept,
        period=periods.length,
        error=error,
        settled=not doubt and kind != "stuck",
        reason=reason,
        kind=kind,
        limit=None if kind == "constant" else limit,
        readings=readings,
        kept=kept,
        tried=plan.tried if plan else 0,
        held=plan.held if plan else 0,
        loss=loss_at(tally, interval / mean) if holds else None,
        still=still if kind == "stuck" else None,
        saved=_saved(periods, present, mean if is_paced else None),
        mean_spacing=mean,
        present_spacing=present,
        remaining=remaining,
    )


def period_plan(advice: Advice, tracker: ThinningTracker) -> Plan:
    """The advice, in the form of the other plans."""
    period = advice.period
    plan = tracker.periods and backtest.plan(tracker.periods, math.inf)
    if not (plan and period and advice.interval):
        return Plan(question="period", reason=advice.reason, duration=period, error=advice.error)
    return Plan(
        question="period",
        reason=advice.reason,
        settled=advice.settled,
        interval=advice.interval,
        saving=advice.saving,
        readings=math.ceil(period / advice.interval),
        duration=period,
        error=advice.error,
        avoid=plan.avoid,
    )


def _alike(a: float, b: float) -> bool:
    return max(a, b) < LEAST_SAVING * min(a, b)


def _present_spacing(periods: Periods, latest: float, mean: float) -> float:
    """A faster rate counts once it has lasted a whole period. Until then it may be a burst."""
    counts = periods.readings[periods.readings > 0]
    lasting = float(periods.length / counts[-1]) if counts.size else latest
    present = (
        latest if latest > min(lasting, mean) or _alike(latest, lasting) else min(lasting, mean)
    )
    return mean if _alike(present, mean) else present


def _kind(tally: Record, run: float) -> Kind:
    rises, falls, resets = tally["rises"], tally["falls"], tally["resets"]
    if rises >= _RISES and falls <= _FALLS * rises and resets <= _RESETS * rises:
        return "counter"
    usual = max(_REPEATS, _LONGER * tally["longest"])
    return "stuck" if rises + falls >= _CHANGES and run > usual else "varying"


def _doubt(
    tracker: ThinningTracker, plan: PeriodPlan | None, readings: int, lacking: int, slows: bool
) -> str | None:
    """Why the advice is provisional, if it is. `lacking` counts the periods still needed."""
    if readings < _ENOUGH_READINGS:
        return f"Only {counted(readings, 'reading')} so far: too few to rely on."
    if not (plan and tracker.periods):
        return _TOO_SOON
    if lacking > 0:
        return f"It has varied in only {counted(plan.varied, 'whole period')}: too few to rely on."
    if tracker.paced and backtest.grown_rougher(tracker.periods, tracker.paced):
        return "The signal has grown rougher since it was slowed: check it at the full rate."
    if slows and not plan.tried:
        return "It has not been tried on a later period yet."
    if slows and plan.tried - plan.held > 1 + _POOR * plan.tried:
        return "Earlier advice missed too often on later periods, so the signal keeps changing."
    return None


def _awaits_day(settings: Settings, seconds: float) -> bool:
    """Whether the period will grow to a day, once the record is that long."""
    remembers = (settings.window or math.inf) >= ENOUGH_PERIODS * DAY
    return seconds < DAY and remembers and not settings.period


def _saved(periods: Periods, present: float, unpaced: float | None) -> float | None:
    """How many times slower the sensor is than it was, if it has been slowed."""
    spacings = periods.length / periods.readings[periods.readings > 0]
    # Without a pacer, only a rate that has lasted for a whole period shows a change of setting.
    if not unpaced and spacings.size and _alike(spacings[-1], present):
        unpaced = float(spacings.min())
    return present / unpaced if unpaced and present >= PACED * unpaced else None
