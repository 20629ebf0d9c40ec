"""What `plan` prints: the audit as a table, and the other plans in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console

from stream_kde.adapters.audit.findings import Finding
from stream_kde.adapters.audit.totals import Device, total
from stream_kde.adapters.names import MAIN_FIELD, fields_of, source_of
from stream_kde.adapters.views.sentences import printable, readable, total_sentence
from stream_kde.adapters.views.terminal import MOST_IN_FULL, say
from stream_kde.display import words
from stream_kde.plans.advice import Advice, Deadband, Plan, Trial
from stream_kde.wording import duration, rounded, value

_CAVEAT = "An event that is shorter than the interval can be missed, so leave alarms at their rate."
_MOST_AVOIDED = 6
_HEADINGS = "series", "advice", "readings", "kept", "saving", "period", "held", "error", "peak"
_DEADBAND = "deadband", "heartbeat", "messages"

_Row = tuple[Sequence[str], str]  # cells, and a remark after them


def show_audit(
    findings: Mapping[str, Finding], devices: Sequence[Device], console: Console | None = None
) -> None:
    console = console or Console()
    bands = any(finding.deadband for finding in findings.values())
    rows: list[_Row] = [(_HEADINGS + _DEADBAND * bands, ""), *_rows(findings, devices)]
    widths: defaultdict[int, int] = defaultdict(int)
    for cells, _ in rows:
        for column, cell in enumerate(cells):
            widths[column] = max(widths[column], cell_len(cell))
    for number, (cells, remark) in enumerate(rows):
        pads = [" " * (widths[column] - cell_len(cell)) for column, cell in enumerate(cells)]
        left = [cell + pad for cell, pad in zip(cells[:2], pads, strict=False)]
        right = [pad + cell for cell, pad in zip(cells[2:], pads[2:], strict=True)]
        line = "  ".join([*left, *right, remark]).rstrip()
        say(line, console, "bold" if remark or not number else "")
    console.print()
    say(total_sentence(total(devices)), console, "bold")
    for sentence in _notes(findings, bands):
        say(sentence, console, "dim")


def _rows(findings: Mapping[str, Finding], devices: Sequence[Device]) -> Iterator[_Row]:
    fields = defaultdict(list)
    for series in findings:
        fields[source_of(series)].append(series)
    for device in devices:
        if len(own := fields[device.name]) == 1:
            yield _series(_name(own[0]), findings[own[0]]), ""
            continue
        advice = Advice(reason="", kind="constant")
        if device.limited_by:
            advice = replace(findings[device.limited_by].advice, kind="varying")
        advice = replace(advice, readings=device.messages, kept=device.kept, saving=device.saving)
        remark = f"set by {_field(device.limited_by)}" if device.limited_by else " "
        yield (_name(device.name), *_counts(advice)), remark
        for series in own:
            yield _series(f"  {_field(series)}", findings[series]), ""


def _series(name: str, finding: Finding) -> list[str]:
    advice, loss = finding.advice, finding.advice.loss
    cells = [name, *_counts(advice), "", "", "", ""]
    if advice.period and words.slows(advice):
        cells[-4:-2] = duration(advice.period), f"{advice.held}/{advice.tried}" * bool(advice.tried)
    if loss:
        peak, kept = (value(x, 10 * loss.worst) for x in (loss.peak, loss.peak_kept))
        cells[-2] = f"{rounded(loss.typical)}, {rounded(loss.worst)}"
        cells[-1] = f"{peak} → {kept}" * (peak != kept and advice.kind != "counter")
    return cells + (_deadband(finding.deadband) if finding.deadband else [])


def _counts(advice: Advice) -> list[str]:
    kept = f"{advice.kept:,}" if advice.interval else "-"
    return [words.action(advice), f"{advice.readings:,}", kept, words.saving(advice)]


def _deadband(band: Deadband) -> list[str]:
    return [f"{band.deadband:g}", duration(band.heartbeat), f"{band.messages:,}"]


def _notes(findings: Mapping[str, Finding], bands: bool) -> Iterator[str]:
    advice = {series: finding.advice for series, finding in findings.items()}
    slowed = [each for each in advice.values() if words.slows(each)]
    if len(advice) <= MOST_IN_FULL:
        for series, each in advice.items():
            yield _name(series)
            yield from (f"  {sentence}" for sentence in words.advised(each))
    else:
        if slowed:
            points = rounded(100 * max(each.error for each in slowed))
            yield f"In each period, the share of time below any level stays within {points} points."
            yield "held: in how many later periods it did. error: typical and worst, in its units."
            yield "peak: the highest reading, and the highest that would have been kept."
        if not all(each.settled for each in slowed):
            yield "~ marks what is provisional; --csv has the reasons."
        odd = (each for each in advice.values() if each.kind != "varying" or not each.interval)
        yield from dict.fromkeys(f"{words.action(each)}: {each.reason}" for each in odd)
    if bands:
        yield "A deadband sends a reading once it has moved that far, so no error is ever larger."
    if slowed:
        yield _CAVEAT


def _name(series: str) -> str:
    return printable(readable(series))


def _field(series: str) -> str:
    return _name(fields_of(series) or MAIN_FIELD)


def show_plans(plans: Mapping[str, Plan], console: Console | None = None) -> None:
    console = console or Console()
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
