"""The advice and δ* in plain words, for every view."""

from stream_kde.plans.advice import LEAST_SAVING, Advice, Loss
from stream_kde.wording import counted, duration, percent, rounded, value

_MUCH_EXCLUDED = 0.1
_PERIODS: dict[float, str] = {
    1: "second",
    60: "minute",
    3_600: "hour",
    86_400: "day",
    604_800: "week",
}
_KNEES = {
    "ready": "{}",
    "learning": "{} so far",
    "undersampled": "at most {}",
    "drifting": "{} and growing",
}


def slows(advice: Advice) -> bool:
    """Whether following the advice would send fewer readings than the sensor does now."""
    return (advice.saving or 1) >= LEAST_SAVING


def action(advice: Advice) -> str:
    """What to do, in a word or two for a list. `~` marks what is provisional."""
    if advice.kind != "varying":
        return advice.kind + (f", {duration(advice.interval or 0)}" if slows(advice) else "")
    if advice.interval is None or _too_early(advice):
        return "too early"
    doubt = "" if advice.settled else "~"
    if slows(advice):
        return f"every {doubt}{duration(advice.interval)}"
    return f"slowed {rounded(advice.saved)}×" if advice.saved else "keep rate"


def saving(advice: Advice) -> str:
    return f"{rounded(advice.saving)}×" if advice.saving and slows(advice) else "-"


def advised(advice: Advice, unit: str | None = None) -> list[str]:
    """The advice as sentences: what to do, what it keeps, its backtest, what it loses, and why."""
    if advice.kind != "varying":
        still = f" It has not changed for {duration(advice.still)}." if advice.still else ""
        return [advice.reason + still, *([_instruction(advice)] if slows(advice) else [])]
    lines = [_instruction(advice)]
    if advice.saved:
        lines.append(f"It already sends {rounded(advice.saved)} times fewer readings than it did.")
    if not slows(advice):
        return [*lines, advice.reason]
    if advice.period:
        period = _PERIODS.get(advice.period) or f"period of {duration(advice.period)}"
        lines.append(
            f"That keeps the distribution of each {period}: the share of the time spent below "
            f"any level stays within {rounded(100 * advice.error)} percentage points."
        )
    if advice.tried:
        lines.append(
            f"The advice held in {advice.held:,} of {counted(advice.tried, 'period')} that came "
            "after it was given."
        )
    if advice.loss:
        lines.append(_loss(advice.loss, f" {unit}" if unit else ""))
    return [*lines, advice.reason]


def knee(status: str, delta_star: float | None) -> str:
    """δ*, worded by how far the status lets it be trusted, such as "at most 2 s"."""
    return _KNEES[status].format(duration(delta_star)) if delta_star and status in _KNEES else "-"


def extent(readings: int, observed: float, spacing: float | None) -> str:
    over = f" over {duration(observed)}" if observed else ""
    apart = f", now {duration(spacing)} apart" if spacing else ""
    return counted(readings, "reading") + over + apart


def headline(advice: Advice, status: str, delta_star: float | None) -> str:
    """The advice with δ* beside it, short enough for a title."""
    fewer = f", {saving(advice)} fewer readings" if slows(advice) else ""
    return f"Advice: {action(advice)}{fewer}; δ*: {knee(status, delta_star)}"


def outage_share(observed: float, excluded: float) -> float:
    """The share of the time that is left out, or 0 if it is too small to mention."""
    return (
        excluded / (observed + excluded) if excluded > _MUCH_EXCLUDED * (observed + excluded) else 0
    )


def in_doubt(share: float) -> str:
    return (
        f"{percent(share)} of the time lies in silences that could be rests or outages. Set "
        "`max_hold` to the longest that the sensor stays quiet while it works."
    )


def cautions(observed: float, excluded: float, cycle: float | None) -> list[str]:
    """Warnings about outages and cycles, which bear on every figure."""
    lines = []
    if share := outage_share(observed, excluded):
        lines.append(
            f"Outages take up {duration(excluded)}, or {percent(share)} of the time, and are left "
            "out of every figure."
        )
    if cycle:
        lines.append(f"It goes through a cycle every {duration(cycle, 3)}.")
    return lines


def _too_early(advice: Advice) -> bool:
    return not (advice.settled or slows(advice))


def _instruction(advice: Advice) -> str:
    if advice.interval is None or _too_early(advice):
        return "It is too early to say whether it can be slowed."
    doubt = "" if advice.settled else " This is provisional."
    if not (advice.saving and slows(advice)):
        return "Keep the present rate."
    return (
        f"Sample every {duration(advice.interval)}, for {rounded(advice.saving)} times fewer "
        f"readings.{doubt}"
    )


def _loss(loss: Loss, unit: str) -> str:
    sentence = (
        f"Between readings, the last one is off by {rounded(loss.typical)}{unit} on average "
        f"and {rounded(loss.worst)}{unit} at worst."
    )
    peak, kept = (value(x, 10 * loss.worst) for x in (loss.peak, loss.peak_kept))
    if peak == kept:
        return sentence
    return f"{sentence} The peak of {peak}{unit} would show as {kept}{unit}."
