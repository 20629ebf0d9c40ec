"""The advice: one interval to act on, how far to trust it, and what it saves.

The interval is the lesser of δ*, beyond which readings no longer repeat each other, and the
slowest that keeps each period's distribution. A user who sets `period` gets the second alone.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from stream_kde.arrays import Record
from stream_kde.plans import backtest
from stream_kde.plans.advice import LEAST_SAVING, Advice, Kind, Limit, Plan
from stream_kde.plans.hold_errors import loss_at
from stream_kde.plans.periods import DAY, ENOUGH_PERIODS, Periods
from stream_kde.plans.tracker import PACED, ThinningTracker
from stream_kde.settings import Settings
from stream_kde.wording import counted, duration

_ENOUGH_READINGS = 100
_INSTANT = 1e-11  # seconds; a shorter mean hold means that all readings so far share one stamp
# Advice is unreliable if it missed in more than one period plus this share of those tried.
_POOR = 0.2
# A series looks like a counter after _RISES rises, if its falls and resets per rise are under
# these.
_RISES, _FALLS, _RESETS = 50, 0.002, 0.1
# A value with fewer changes than this is a setpoint or the like, whose rests are normal.
_CHANGES = 32
# A sensor is stuck if its run of equal readings exceeds _REPEATS, and _LONGER times any earlier
# run.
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

    slowest: float  # δ*; 0 if readings are already δ* apart, and infinite if δ* is unknown
    constant: bool
    spacing: float | None  # the present seconds between readings
    excluded: float  # the seconds that were left out as outages


def advise(tracker: ThinningTracker, settings: Settings, known: Known) -> Advice:
    holding, error = tracker.holding, settings.allowed_error
    tally = holding.total[0] if holding else {"readings": 0, "seconds": 0}
    readings, seconds = int(tally["readings"]), float(tally["seconds"])
    if not (holding and tracker.ladder and readings > 1 and seconds > readings * _INSTANT):
        return Advice(reason=_TOO_SOON, period=settings.period, error=error, readings=readings)
    periods, slowest = tracker.ladder[0], math.inf if settings.period else known.slowest
    choice, measured = backtest.choose(periods, slowest), periods.indices.size
    mean, is_paced = seconds / readings, tracker.full_spacing < math.inf
    present, saved = _present_rate(periods, known.spacing or mean, mean, is_paced)
    advice = Advice(
        period=periods.length,
        error=error,
        settled=True,
        reason=_REASONS["constant"],
        kind="constant",
        readings=readings,
        kept=readings,
        saved=saved,
        mean_spacing=mean,
        present_spacing=present,
    )
    plain, (now,) = len(periods.trace) == 1 and not settings.circular, holding.present
    # A value that changed only between measured periods is as good as constant.
    steady = not choice.varied and measured >= ENOUGH_PERIODS and now["still"] >= periods.length
    if known.constant or (plain and steady):
        return advice

    # For a sensor that the closed loop has slowed (paced), compare with its original spacing.
    own, interval = mean if is_paced else present, choice.interval
    limit: Limit = "delta_star" if interval == slowest else "period"
    # A timer would also send during the long silences, unless `max_hold` marks them as outages.
    # Slowing is futile if those extra messages would cancel the saving.
    overall = mean if settings.max_hold else (seconds + known.excluded) / readings
    futile = LEAST_SAVING * max(own, mean) <= interval < LEAST_SAVING * overall
    if interval < LEAST_SAVING * max(own, overall):
        interval, limit = own, "spacing"
    kept = readings
    if interval >= LEAST_SAVING * present:
        kept = max(round(readings * present / interval), 1)

    setpoint = plain and tally["rises"] + tally["falls"] < _CHANGES
    # With independent readings (slowest = 0), one day settles it: more would change nothing.
    enough = ENOUGH_PERIODS if slowest else periods.needed
    lacking = enough - (measured if setpoint else choice.varied or measured)
    doubt = _doubt(tracker, choice, readings, lacking, slows=limit != "spacing" and not setpoint)
    kind, remaining = _kind(tally, now["run"]) if plain else "varying", None
    reason = doubt or (_FUTILE if futile else _REASONS[limit])
    is_final = settings.period or periods.length >= DAY
    remembers_days = (settings.window or math.inf) >= ENOUGH_PERIODS * DAY
    if kind != "varying":
        reason = _REASONS[kind]
    elif is_final and lacking > 0 and (choice.varied or not periods.open):
        remaining = periods.length * (lacking - periods.trace.shape[1] / periods.ticks)
        reason += f" Record for another {duration(remaining)} to settle it."
    elif not is_final and seconds < DAY and remembers_days and slowest > LEAST_SAVING * interval:
        remaining = DAY - seconds
        reason += f" Record for another {duration(remaining)}: a whole day may allow more."
    # The loss from holding the last value does not apply to a counter, whose rate is averaged.
    holds = plain and not settings.counter and limit != "spacing"
    return replace(
        advice,
        interval=interval,
        saving=readings / kept,
        settled=not doubt and kind != "stuck",
        reason=reason,
        kind=kind,
        limit=limit,
        kept=kept,
        tried=choice.tried,
        held=choice.held,
        loss=loss_at(tally, interval / mean) if holds else None,
        still=float(now["still"]) if kind == "stuck" else None,
        remaining=remaining,
    )


def period_plan(advice: Advice, tracker: ThinningTracker) -> Plan:
    """The advice, in the form of the other plans."""
    plan = Plan(question="period", reason=advice.reason, duration=advice.period, error=advice.error)
    if not (advice.interval and advice.period):
        return plan
    if not (choice := backtest.choose(tracker.ladder[0], math.inf)).varied:
        return plan
    return replace(
        plan,
        settled=advice.settled,
        interval=advice.interval,
        saving=advice.saving,
        readings=math.ceil(advice.period / advice.interval),
        avoid=choice.avoid,
    )


def _present_rate(
    periods: Periods, latest: float, mean: float, is_paced: bool
) -> tuple[float, float | None]:
    """The present spacing and, if the sensor has been slowed, by what factor.

    `latest` is the most recent spacing, and `mean` the record's. A faster rate may be only a burst,
    so it counts once it has lasted a whole period. A slower rate must last as long before the
    sensor counts as slowed, unless the closed loop is known to have paced it.
    """
    spacings = (periods.length / periods.readings[periods.readings > 0]).tolist() or [latest]
    present = latest if _alike(latest, spacings[-1]) else max(latest, min(spacings[-1], mean))
    present = mean if _alike(present, mean) else present
    before = mean if is_paced else min(spacings) if _alike(spacings[-1], present) else present
    return present, present / before if present >= PACED * before else None


def _alike(a: float, b: float) -> bool:
    return max(a, b) < LEAST_SAVING * min(a, b)


def _kind(tally: Record, run: float) -> Kind:
    rises, falls, resets = tally["rises"], tally["falls"], tally["resets"]
    if rises >= _RISES and falls <= _FALLS * rises and resets <= _RESETS * rises:
        return "counter"
    usual = max(_REPEATS, _LONGER * tally["longest"])
    return "stuck" if rises + falls >= _CHANGES and run > usual else "varying"


def _doubt(
    tracker: ThinningTracker, choice: backtest.Choice, readings: int, lacking: int, slows: bool
) -> str | None:
    """Why the advice is provisional, if it is. `lacking` counts the periods still needed."""
    if readings < _ENOUGH_READINGS:
        return f"Only {counted(readings, 'reading')} so far: too few to rely on."
    if not choice.varied:
        return _TOO_SOON
    if lacking > 0:
        return (
            f"It has varied in only {counted(choice.varied, 'whole period')}: too few to rely on."
        )
    if tracker.paced and backtest.grown_rougher(tracker.ladder[0], tracker.paced):
        return "The signal has grown rougher since it was slowed: check it at the full rate."
    if slows and not choice.tried:
        return "It has not been tried on a later period yet."
    if slows and choice.tried - choice.held > 1 + _POOR * choice.tried:
        return "Earlier advice missed too often on later periods, so the signal keeps changing."
    return None
