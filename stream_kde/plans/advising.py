"""The one interval to act on: the lesser of δ* and the period plan's.

Slow down as far as readings repeat each other, and no further than keeps each period's cdf. A user
who sets `period` has said what they need, and gets that plan alone.
"""

import math

from stream_kde.arrays import Record
from stream_kde.plans import backtest
from stream_kde.plans.advice import LEAST_SAVING, Advice, Kind, Limit, Loss, Plan
from stream_kde.plans.hold_errors import LEVELS, WITHIN_A_BATCH
from stream_kde.plans.periods import ENOUGH_PERIODS
from stream_kde.plans.tracker import DAY, PACED, ThinningTracker
from stream_kde.settings import Settings
from stream_kde.wording import counted

_ENOUGH_READINGS = 100
_INSTANT = 1e-11  # readings that hold for less have no times of their own yet
# The record is poor past one miss and this share of the periods tried.
_POOR = 0.2
# A counter has risen this often, and for each rise has fallen, or been reset, at most so often.
_RISES, _FALLS, _RESETS = 50, 0.002, 0.1
# A stuck sensor has repeated itself this often, and so many times longer than it ever did before.
_REPEATS, _LONGER = 32, 8

_TOO_SOON = "There is no whole period yet that has several readings and varies."
_GROWING = " A longer record will bring a longer period, which may allow more."
_REASONS: dict[Kind | Limit, str] = {
    "constant": "The value is steady, so any interval will do while that lasts.",
    "stuck": "The value has stood still for far longer than ever before: the sensor may be stuck.",
    "counter": "It only rises, as a cumulative counter does, or a tank that fills. A counter's "
    "distribution means nothing: the setting `counter` estimates its rate instead.",
    "period": "Slower readings would no longer keep each period's distribution.",
    "delta_star": "Faster readings mostly repeat each other, and slower ones would lose detail.",
    "spacing": "Fewer readings would lose some of each period's distribution, or of its detail.",
}


def advise(tracker: ThinningTracker, settings: Settings, slowest: float, constant: bool) -> Advice:
    """`slowest` is δ*: 0 if the readings are that far apart already, and infinite if unknown."""
    error, holding, tracked = settings.allowed_error, tracker.holding, tracker.periods
    tally = holding.total() if holding else {"readings": 0, "seconds": 0}
    readings, seconds = float(tally["readings"]), float(tally["seconds"])
    if not (holding and tracked and readings > 1 and seconds > readings * _INSTANT):
        return Advice(reason=_TOO_SOON, period=settings.period, error=error, readings=int(readings))
    plain = tracked.centres.size == 1 and not settings.circular
    # One change, such as to a setpoint, does not make a signal.
    now, measured = holding.present[0], tracked.indices.size
    slowest, still = math.inf if settings.period else slowest, float(now["still"])
    plan = backtest.plan(tracked, slowest)
    steady = measured >= ENOUGH_PERIODS and not plan
    constant = constant or (plain and steady and still >= tracked.length)
    kind = "constant" if constant else _kind(tally, now["run"]) if plain else "varying"

    interval, spacing = plan.interval if plan else 0.0, seconds / readings
    stride, present = interval / spacing, backtest.present_spacing(tracked) or spacing
    if not 1 / PACED < present / spacing < PACED:
        # The sensor's rate has been changed, and only what is left to spare counts.
        spacing, seconds = present, present * readings
    limit: Limit = "delta_star" if interval == slowest else "period"
    if interval < LEAST_SAVING * spacing:
        interval, limit = spacing, "spacing"
    kept = max(round(seconds / interval), 1)
    tried, held = (plan.tried, plan.held) if plan else (0, 0)

    doubt = None
    if not plan:
        doubt = None if constant else _TOO_SOON
    elif measured < ENOUGH_PERIODS:
        doubt = f"Measured on {counted(measured, 'period')}: too few to rely on."
    elif tracker.paced and backtest.grown_rougher(tracked, tracker.paced):
        doubt = "The signal has grown rougher since it was slowed: check it at the full rate."
    elif limit != "spacing" and tried - held > 1 + _POOR * tried:
        doubt = "Earlier advice missed too often on later periods, so the signal keeps changing."
    if readings < _ENOUGH_READINGS:
        doubt = f"Only {counted(int(readings), 'reading')} so far: too few to rely on."
    reason = (doubt or _REASONS[limit]) if kind == "varying" else _REASONS[kind]
    if kind == "varying" and not doubt and tracker.ladder[1:] and tracked.length < DAY:
        reason += _GROWING * (slowest > LEAST_SAVING * interval)
    holds = plain and not settings.counter  # slower readings average a counter's rate
    return Advice(
        interval=None if constant else interval,
        saving=None if constant else readings / kept,
        period=tracked.length,
        error=error,
        settled=not doubt and kind != "stuck",
        reason=reason,
        kind=kind,
        limit=None if constant else limit,
        readings=int(readings),
        kept=kept,
        tried=tried,
        held=held,
        loss=_loss(tally, max(stride, 1)) if holds and limit != "spacing" else None,
        still=still if kind == "stuck" else None,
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


def _kind(tally: Record, run: float) -> Kind:
    rises, falls, resets = tally["rises"], tally["falls"], tally["resets"]
    if rises >= _RISES and falls <= _FALLS * rises and resets <= _RESETS * rises:
        return "counter"
    usual = max(_REPEATS, _LONGER * tally["longest"])
    return "stuck" if rises + falls >= _REPEATS and run > usual else "varying"


def _loss(tally: Record, saving: float) -> Loss:
    """Between the levels on either side of this saving."""
    errors, worst, peaks = (tally[name].tolist() for name in ("errors", "worst", "peaks"))

    def at(level: int) -> tuple[float, float, float]:
        weight = float(tally["examined" if level < WITHIN_A_BATCH else "batches"])
        _, median, highest = sorted(peaks[level])
        peak = median if median > -math.inf else highest
        return errors[level] / max(weight, 1), max(worst[: level + 1]), peak

    level = min(int(saving).bit_length(), LEVELS - 1) - 1
    share = min(saving / 2**level - 1, 1.0)
    typical, most, peak = (
        a + share * (b - a) for a, b in zip(at(level), at(level + 1), strict=True)
    )
    return Loss(typical=typical, worst=most, peak=peaks[0][0], peak_kept=peak)
