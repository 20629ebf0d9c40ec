"""The audit in the terminal: for each device the three ways, what each loses, and which to use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console

from stream_kde.adapters.audit.findings import Finding, by_device
from stream_kde.adapters.audit.recommending import WAYS, Decision, Prices
from stream_kde.adapters.audit.totals import total
from stream_kde.adapters.names import MAIN_FIELD, fields_of
from stream_kde.adapters.views.sentences import readable, total_sentence
from stream_kde.adapters.views.terminal import say
from stream_kde.plans.advice import LEAST_SAVING
from stream_kde.wording import counted, duration, rounded

_WIDTHS = {
    "messages": 12,
    "saving": 8,
    "total": 7,
    "peak": 6,
    "held": 8,
    "missed": 10,
    "a month": 11,
}
_WAY_WIDTH = 16
_KEY = (
    "total, peak: the error in the worst period's total, and in its peak as a share of its range.",
    "held: the periods in which the share of time below any level stayed within {points} points.",
    "Any way can miss a brief event. With --spec, `missed` counts such crossings of your limits.",
)
_UNTRIED = (
    "Saved state has no readings, so only the interval is given. `stream-kde record` gets some."
)


def show_audit(findings: Mapping[str, Finding], prices: Prices) -> None:
    console, devices = Console(), by_device(findings)
    decisions = [next(iter(own.values())).decision for own in devices.values()]
    tried = [way for each in decisions for way in each.ways.values() if way.losses]
    shown = {"messages", "saving", *(("total", "peak", "held") if tried else ())}
    shown |= {"missed"} if any(way.summed("crossings") for way in tried) else set()
    shown |= {"a month"} if any(prices) else set()

    def row(label: str, cells: Mapping[str, str], style: str = "") -> None:
        line = (f" {cells.get(key, ''):>{_WIDTHS[key] - 1}}" for key in _WIDTHS if key in shown)
        say(f"{label:{_WAY_WIDTH}}{''.join(line)}".rstrip(), console, style)

    row("", {key: key for key in shown}, "bold")
    for (name, own), decision in zip(devices.items(), decisions, strict=True):
        period = f" (periods of {duration(decision.period)})" if decision.period else ""
        say(readable(name) + period, console, "bold")
        for way in None, *decision.ways:
            mark = "*" if way and way == decision.best() else " "
            cells = _counts([decision], [way], prices) | _lost(decision, way)
            row(f"{mark} {_label(decision, way)}", cells)
        say(f"  {readable(decision.why())}", console)
        for remark in _remarks(decision, own):
            say(f"  {readable(remark)}", console, "dim")
    best = [each.best() for each in decisions]
    if decisions[1:]:
        say("all devices", console, "bold")
        for way in None, *(way for way in WAYS if any(way in each.ways for each in decisions)):
            row(f"  {way or 'now'}", _counts(decisions, [way] * len(decisions), prices))
        row("* as marked", _counts(decisions, best, prices))
    console.print()
    say(_summary(decisions, best, prices), console, "bold")
    points = rounded(100 * max(each.advice.error for each in findings.values()))
    for sentence in _KEY if tried else (_UNTRIED,) * any(each.ways for each in decisions):
        say(sentence.format(points=points), console, "dim")


def _label(decision: Decision, way: str | None) -> str:
    if way == "interval" and decision.interval:
        return f"every {duration(decision.interval)}"
    return way or "now"


def _counts(
    decisions: Sequence[Decision], ways: Sequence[str | None], prices: Prices
) -> dict[str, str]:
    now, kept = sum(each.now for each in decisions), sum(map(Decision.kept, decisions, ways))
    bill = sum(each.bill(way, prices) for each, way in zip(decisions, ways, strict=True))
    saving = f"{rounded(now / kept)}×" if now >= LEAST_SAVING * kept > 0 else "-" * any(ways)
    return {"messages": f"{kept:,}", "saving": saving, "a month": _money(bill)}


def _lost(decision: Decision, name: str | None) -> dict[str, str]:
    if not (name and (way := decision.ways[name]).losses):
        return {}
    crossings = way.summed("crossings")
    return {
        "total": f"{way.worst('total_error'):.1%}",
        "peak": f"{way.worst('peak_error'):.0%}",
        "held": "{}/{}".format(*way.held),
        "missed": f"{way.summed('crossings_missed')}/{crossings}" * bool(crossings),
    }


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
        kinds[each.advice.kind if each.advice.readings else "no readings"].append(name)
    for kind, names in kinds.items():
        if kind != "varying":
            yield f"{kind.capitalize()}: {', '.join(names)}."


def _summary(decisions: Sequence[Decision], ways: Sequence[str | None], prices: Prices) -> str:
    pairs = list(zip(decisions, ways, strict=True))
    sentence = total_sentence(
        total(
            each.device._replace(
                messages=each.now,
                kept=each.kept(way),
                size=each.size(None),
                kept_size=each.size(way),
            )
            for each, way in pairs
        )
    )
    if not any(prices):
        return sentence
    before = sum(each.bill(None, prices) for each in decisions)
    after = sum(each.bill(way, prices) for each, way in pairs)
    return f"{sentence} The monthly bill of {_money(before)} would be {_money(after)}."


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"
