"""The result of one way of sending less, for one device or many: messages, bytes, bill, losses."""

from collections.abc import Iterable
from typing import NamedTuple

from stream_kde.adapters.audit.question import Question
from stream_kde.adapters.audit.recommending import Decision
from stream_kde.plans.ways import Losses

_MONTH = 30 * 86_400


class Outcome(NamedTuple):
    """A way's totals, with the errors and periods of the worst field. Unknown figures are None."""

    messages: int
    saving: float
    size: int | None  # bytes
    bill: float | None  # for thirty days like those of the record
    total_error: float | None = None
    peak_error: float | None = None
    periods: int | None = None
    periods_held: int | None = None
    crossings: int | None = None
    crossings_missed: int | None = None


def outcome(decisions: Iterable[Decision], way: str, question: Question) -> Outcome:
    """Totals over these devices. `way` may also be "now", or "best" for each one's recommended."""
    now, messages, bill, sizes, losses = 0, 0, 0.0, [], list[Losses]()
    for decision in decisions:
        name, device = decision.best() if way == "best" else way, decision.device
        kept = decision.kept(name)
        size = device.size and device.size * kept / device.messages
        billed = (size or 0) + question.overhead * kept
        cost = (question.price_per_million * kept + question.price_per_mb * billed) / 1e6
        bill += cost * _MONTH / decision.seconds if decision.seconds else 0.0
        now, messages = now + decision.now, messages + kept
        sizes.append(size)
        losses += decision.ways[name].losses.values() if name in decision.ways else []
    size = None if None in sizes else round(sum(filter(None, sizes)))
    counts = (
        messages,
        now / messages if messages else 1.0,
        size,
        bill if question.is_priced else None,
    )
    if not losses:
        return Outcome(*counts)
    least_held = min(losses, key=lambda each: each.periods_held - each.periods)
    return Outcome(
        *counts,
        total_error=max(each.total_error for each in losses),
        peak_error=max(each.peak_error for each in losses),
        periods=least_held.periods,
        periods_held=least_held.periods_held,
        crossings=sum(each.crossings for each in losses),
        crossings_missed=sum(each.crossings_missed for each in losses),
    )
