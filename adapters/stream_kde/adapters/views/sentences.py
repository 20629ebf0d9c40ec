"""What the terminal and the page say about a report."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from urllib.parse import unquote

from rich.filesize import decimal

from stream_kde import wording
from stream_kde.adapters.audit.totals import Device
from stream_kde.adapters.pipeline.compared import Compared
from stream_kde.adapters.pipeline.report import Marginal, Report, Spec
from stream_kde.adapters.pipeline.tally import REASONS
from stream_kde.adapters.readings import Flow
from stream_kde.display import words
from stream_kde.wording import counted, duration, percent, rounded

_MOST_ATOMS = 4
_QUANTILES = {"0.05": "5%", "0.25": "25%", "0.5": "median", "0.75": "75%", "0.95": "95%"}
_KNEES = {
    "ready": "δ* is {}: faster readings mostly repeat each other.",
    "learning": "δ* is {}. The record is still short beside the signal's slowest changes.",
    "undersampled": "δ* is {}: the present readings hardly repeat each other.",
    "drifting": "δ* is {}, since later values differ from earlier ones.",
}


def readable(series: str) -> str:
    """A series' name without its percent-encoding."""
    return unquote(series)


def printable(text: str) -> str:
    """Text with its control and direction characters spelt out, so it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def knee(report: Report) -> str:
    """A sentence that gives δ*, and says why the advice differs from it if it does."""
    if report.delta_star is None or report.status == "constant":
        return "There is no δ* yet." if report.status == "learning" else ""
    figure = words.knee(report.status, report.delta_star)
    if report.advice.limit == "delta_star" and report.status == "ready":
        return f"δ* is {figure}, and it sets the advice."
    sentence = _KNEES[report.status].format(figure)
    interval = report.advice.interval
    if interval and interval < report.delta_star and report.advice.limit != "delta_star":
        return f"{sentence} The advice is shorter, since each period needs its own readings."
    return sentence


def cautions(report: Report) -> list[str]:
    """What a reader of the figures must know, most pressing first."""
    lines = []
    if report.silence:
        lines.append(f"Silent for {duration(report.silence.age)}, far longer than is its habit.")
    if report.spec:
        lines.append(_outside(report.spec, report.unit))
    lines += words.cautions(report.observed, report.excluded, report.cycle)
    if report.circular:
        low, high = report.circular
        lines.append(f"The value wraps around: {high:.10g} is the same as {low:.10g}.")
    return lines


def compared(row: Compared) -> list[tuple[str, str]]:
    """The figures of a comparison, each with its name."""
    test, known = row.comparison, row.a.quantiles
    return [
        ("shift of the median", "+" * (test.shift > 0) + value(test.shift, known)),
        ("largest gap", f"{percent(test.gap)} of the time, at {value(test.at, known)}"),
        ("usual gap", "-" if test.usual_gap is None else percent(test.usual_gap)),
        ("p-value", "-" if test.differs is None else rounded(test.p_value)),
    ]


def total_sentence(whole: Device) -> str:
    if whole.saving <= 1:
        return f"In all, none of {counted(whole.messages, 'message')} can be spared."
    sentence = f"In all, {counted(whole.messages, 'message')} would be {whole.kept:,}"
    if whole.size and whole.kept_size:
        sentence += f", and {decimal(round(whole.size))} would be {decimal(round(whole.kept_size))}"
    return f"{sentence}: {rounded(whole.saving)} times fewer."


def relayed(flow: Flow) -> tuple[str, str]:
    """A headline and the counts, for a service that runs a relay."""
    came, went = flow.messages_in, flow.messages_out
    headline = f"sends {rounded(came / went)} times fewer" if came > went > 0 else "is running"
    return f"The relay {headline}", (
        f"{counted(came, 'message')} came in and {went:,} went out; "
        f"{decimal(flow.bytes_in)} came in and {decimal(flow.bytes_out)} went out."
    )


def extent(report: Report) -> str:
    sentence = words.extent(report.remembered or report.readings, report.observed, report.now_every)
    if report.effective_readings:
        sentence += f", worth about {rounded(report.effective_readings)} independent ones"
    return f"{sentence}."


def skipped(counts: Mapping[str, int]) -> list[str]:
    """What was left out and why, largest first."""
    return [
        f"{number:,} skipped because {REASONS.get(reason, reason.replace('_', ' '))}."
        for reason, number in sorted(counts.items(), key=lambda item: -item[1])
    ]


def assumed(reasons: Iterable[str]) -> list[str]:
    return [f"{text[0].upper()}{text[1:]}." for text in (REASONS.get(key, key) for key in reasons)]


def marginals(report: Report) -> list[Marginal]:
    return report.marginals or [Marginal(report.quantiles, report.density, report.atoms)]


def summary(marginal: Marginal) -> list[tuple[str, str]]:
    """The quantiles and the heaviest atoms, each as a name and a figure."""
    known, atoms = marginal.quantiles, sorted(marginal.atoms, key=lambda atom: -atom.mass)
    exact = {atom.value for atom in atoms}
    pairs = [
        (name, f"{known[p]:.10g}" if known[p] in exact else value(known[p], known))
        for p, name in _QUANTILES.items()
    ]
    for atom in atoms[:_MOST_ATOMS]:
        pairs.append((f"exactly {atom.value:.10g}", f"for {percent(atom.mass)} of the time"))
    if rest := atoms[_MOST_ATOMS:]:
        share = percent(sum(atom.mass for atom in rest))
        pairs.append((f"and {counted(len(rest), 'more exact value')}", f"for {share} of the time"))
    return pairs


def value(number: float | None, quantiles: Mapping[str, float | None]) -> str:
    # The spread sets the digits. An angle's quantiles may step down, as from 350 to 10.
    steps = (max(b - a, 0) for a, b in pairwise(quantiles[p] or 0.0 for p in _QUANTILES))
    return "-" if number is None else wording.value(number, sum(steps))


def _outside(spec: Spec, unit: str | None) -> str:
    if spec.low is None or spec.high is None:
        where = f"above {spec.high:.10g}" if spec.low is None else f"below {spec.low:.10g}"
    else:
        where = f"outside {spec.low:.10g} to {spec.high:.10g}"
    low, high = map(percent, spec.interval)
    doubt = f" (likely {low} to {high})" if low != high else ""
    where += f" {unit}" if unit else ""
    return f"It is {where} for {percent(spec.outside)} of the time{doubt}."
