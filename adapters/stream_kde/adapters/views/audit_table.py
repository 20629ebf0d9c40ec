"""The audit in the terminal: for each device the three ways, what each loses, and which to use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rich.console import Console

from stream_kde.adapters.audit.findings import Finding, audits
from stream_kde.adapters.audit.outcomes import Outcome, outcome
from stream_kde.adapters.audit.question import Question
from stream_kde.adapters.audit.recommending import WAYS, Decision
from stream_kde.adapters.audit.totals import Device
from stream_kde.adapters.names import MAIN_FIELD, fields_of
from stream_kde.adapters.views.sentences import readable, total_sentence
from stream_kde.adapters.views.terminal import say
from stream_kde.plans.advice import LEAST_SAVING
from stream_kde.wording import counted, duration, rounded

_WIDTHS = {
    "messages": 11,
    "saving": 7,
    "total": 6,
    "peak": 5,
    "held": 7,
    "missed": 9,
    "a month": 10,
}
_KEY = """\
total, peak: the error in the worst period's total, and in its peak as a share of its range.
held: the periods in which the share of time below any level stayed within {points} points.
Any way can miss a brief event. With --spec, `missed` counts such crossings of your limits.
The relay also sends each change in a text field: `stream-kde relay FILE` gives the exact count."""
_UNTRIED = "Without readings, only the interval is given. `stream-kde record` saves some."


def show_audit(findings: Mapping[str, Finding], question: Question) -> None:
    console, devices = Console(), audits(findings)
    decisions = [decision for _, decision, _ in devices]
    overall = {way: outcome(decisions, way, question) for way in ("now", *WAYS, "best")}
    shown = [key for key in _WIDTHS if key in _cells(overall["deadband"])]

    def row(label: str, cells: Mapping[str, str], style: str = "") -> None:
        line = "".join(f" {cells.get(key, ''):>{_WIDTHS[key]}}" for key in shown)
        say(f"{label:16}{line}".rstrip(), console, style)

    row("", {key: key for key in shown}, "bold")
    for name, decision, own in devices:
        period = f" (periods of {duration(decision.period)})" if decision.period else ""
        say(readable(name) + period, console, "bold")
        row("  now", _cells(outcome([decision], "now", question)) | {"saving": ""})
        for way in decision.ways:
            every = way == "interval" and decision.interval and duration(decision.interval)
            label = f"{'*' if way == decision.best() else ' '} {f'every {every}' if every else way}"
            row(label, _cells(outcome([decision], way, question)))
        say(f"  {readable(decision.why())}", console)
        for remark in _remarks(decision, own):
            say(f"  {readable(remark)}", console, "dim")
    now, best = overall["now"], overall["best"]
    if decisions[1:]:
        say("all devices", console, "bold")
        row("  now", _cells(now) | {"saving": ""})
        for way in (way for way in WAYS if any(way in each.ways for each in decisions)):
            row(f"  {way}", _cells(overall[way]))
        row("* as marked", _cells(best))
    summary = total_sentence(Device(now.messages, best.messages, now.size, best.size))
    if now.bill is not None and best.bill is not None:
        summary += f" The monthly bill of {_money(now.bill)} would be {_money(best.bill)}."
    console.print()
    say(summary, console, "bold")
    points = rounded(100 * max(each.advice.error for each in findings.values()))
    key = _KEY if "held" in shown else _UNTRIED * any(each.ways for each in decisions)
    for sentence in key.format(points=points).splitlines():
        say(sentence, console, "dim")


def _cells(of: Outcome) -> dict[str, str]:
    saving = f"{rounded(of.saving)}×" if of.saving >= LEAST_SAVING else "-"
    cells = {"messages": f"{of.messages:,}", "saving": saving}
    if of.periods is not None:
        cells |= {"total": f"{of.total_error:.1%}", "peak": f"{of.peak_error:.0%}"}
        cells["held"] = f"{of.periods_held}/{of.periods}"
    if of.crossings:
        cells["missed"] = f"{of.crossings_missed}/{of.crossings}"
    return cells if of.bill is None else cells | {"a month": _money(of.bill)}


def _remarks(decision: Decision, findings: Mapping[str, Finding]) -> Iterator[str]:
    fields = {fields_of(series) or MAIN_FIELD: each for series, each in findings.items()}
    if doubts := [name for name, each in fields.items() if each.provisional]:
        yield f"Provisional, for {doubts[0]}. {fields[doubts[0]].advice.reason}"
    if saved := max(each.advice.saved or 0 for each in fields.values()):
        yield f"It already sends {rounded(saved)} times fewer readings than it did."
    if decision.now < decision.device.messages:
        recorded = counted(decision.device.messages, "message")
        yield f"The record has {recorded}, but savings are against the present, slower rate."
    if len(fields) > 1:
        yield from (f"The interval is limited by {name}." for name in fields if fields[name].limits)
    if decision.saves("deadband"):
        bands = (f"{name} ±{x:g}".lstrip() for name, x in decision.tolerances.items())
        yield f"Deadband: {', '.join(bands)}; heartbeat {duration(decision.heartbeat)}."
    kinds = defaultdict(list)
    for name, each in fields.items():
        # A series exists only once it has had a value, so here every value was skipped.
        dead = not each.advice.readings and "dead, with only fault codes or other skipped values"
        kinds[dead or each.advice.kind].append(name)
    kinds.pop("varying", None)
    yield from (f"{kind.capitalize()}: {', '.join(names)}." for kind, names in kinds.items())


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"
