"""The sentence of each event."""

from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from stream_kde.changes.events import LINK, Anomaly, Change, Drift, Event, Limit, Silence, Stuck
from stream_kde.wording import duration, value

AnyEvent = TypeVar("AnyEvent", bound=Event)


def described(event: AnyEvent, unit: str | None = None, field: str = "") -> AnyEvent:
    """With its sentence. `field` names its axis, if the series is joint.

    >>> described(Stuck(value=20.5, series="tank", time=0, size=7200), "°C").sentence
    'Stuck at 20.5 °C for 2 h.'
    """
    sentence = _sentence(event, f" {unit}" if unit else "")
    return replace(event, sentence=f"{field}: {sentence}" if field else sentence)


def _sentence(event: Event, unit: str) -> str:
    match event:
        case Change():
            return _change(event, unit)
        case Silence():
            return _silence(event)
        case Drift():
            return event.reason if event.active else "The distribution has settled."
        case Stuck():
            still = f"{event.value:.10g}{unit} for {duration(event.size)}."
            return (
                f"Stuck at {still}" if event.active else f"Moving again, after standing at {still}"
            )
        case Limit():
            bound, over = f"the limit of {event.limit:.10g}{unit}", "Back within limits"
        case Anomaly():
            bound, over = "the usual range", "No longer an anomaly"
    size, reached = (value(x, abs(event.size)) + unit for x in (abs(event.size), event.value))
    furthest = f"{reached}, which is {size} {'above' if event.size > 0 else 'below'} {bound}."
    return f"Reached {furthest}" if event.active else f"{over}. It reached {furthest}"


def _change(event: Change, unit: str) -> str:
    before, after = map(partial(value, spread=abs(event.shift)), (event.before, event.after))
    if event.kind == "level" and not event.size:
        return f"The level is back near {before}{unit}."
    told = {
        "level": f"The level went from {before} to {after}{unit}.",
        "spread": f"The spread {'widened' if event.size > 0 else 'narrowed'}.",
        "shape": "The shape of the distribution changed.",
    }[event.kind]
    return told if event.active else f"{told} That is no longer news."


def _silence(event: Silence) -> str:
    who = f" from the {event.count:,} series of {event.series}" if event.count > 1 else ""
    if event.series == LINK:
        who = " from any sensor"
    if event.active:
        return f"Nothing{who} for {duration(event.age)}."
    return f"Heard again, after nothing{who} for {duration(event.age)}."
