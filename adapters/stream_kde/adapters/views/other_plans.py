"""The plans for a budget and for an accuracy, in plain words."""

from collections.abc import Mapping

from rich.console import Console

from stream_kde.adapters.views.sentences import readable
from stream_kde.adapters.views.terminal import say
from stream_kde.plans.advice import Plan, Trial
from stream_kde.wording import duration, rounded

_CAVEAT = "An event that is shorter than the interval can be missed, so leave alarms at their rate."
_MOST_AVOIDED = 6


def show_plans(plans: Mapping[str, Plan]) -> None:
    console = Console()
    for series, plan in plans.items():
        say(readable(series), console, "bold")
        for sentence in sentences(plan):
            say(f"  {sentence}", console)
    if any(plan.interval for plan in plans.values()):
        say(_CAVEAT, console, "dim")


def sentences(plan: Plan) -> list[str]:
    if not (plan.interval and plan.duration and plan.saving):
        return [f"No plan. {plan.reason}"]
    lines = [
        f"Take {plan.readings:,} readings, one every {duration(plan.interval, 3)}, "
        f"over {duration(plan.duration)}.",
        *_quality(plan),
    ]
    if plan.saving >= 1.05:
        lines.append(f"That is {plan.saving:,.1f} times fewer readings than at today's rate.")
    elif plan.saving > 0.95:
        lines.append("That is today's rate: no readings can be spared.")
    else:
        lines.append(f"That is {1 / plan.saving:,.1f} times as many readings as at today's rate.")
    if plan.avoid:
        named = ", ".join(duration(cadence, 3) for cadence in plan.avoid[:_MOST_AVOIDED])
        lines.append(f"Avoid intervals near {named}: they fall in step with a cycle.")
    if plan.trial:
        lines.append(_tried(plan.trial))
    if not plan.settled:
        lines.append(f"Provisional. {plan.reason}")
        lines.append("Without --n or --error, the advice does not need the signal to settle.")
    return lines


def _quality(plan: Plan) -> list[str]:
    lines = []
    if plan.error:
        lines.append(
            f"Nine times in ten, the share of the time below any level will be right to "
            f"{rounded(100 * plan.error)} percentage points."
        )
    if plan.density_error:
        lines.append(f"The density will be off by about {plan.density_error:.1%} of its size.")
    return lines


def _tried(trial: Trial) -> str:
    return (
        f"Thinned to {trial.kept:,} readings, this file met that in "
        f"{round(trial.held * trial.stretches):,} of {trial.stretches:,} such stretches: "
        f"typically {trial.typical_error:.1%} off, at worst {trial.worst_error:.1%}."
    )
