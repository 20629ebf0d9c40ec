"""`stream-kde plan`: how to sample, from files or from saved state."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import asdict

from stream_kde.adapters.cli.files import FILE_FLAGS, answers_from
from stream_kde.adapters.cli.options import COUNTER, PERIOD, POSITIVE, WHICH_STATE, with_settings
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.audit.findings import Finding, Question
    from stream_kde.adapters.settings import Settings


def _tolerances(context: click.Context, flag: click.Parameter, texts: Sequence[str]) -> Any:
    parts = (text.rpartition("=") for text in texts)
    return tuple((glob or "*", POSITIVE.convert(units, flag, context)) for glob, _, units in parts)


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--csv", "as_csv", is_flag=True, help="Print the audit for a spreadsheet.")
@click.option("--json", "as_json", is_flag=True, help="Print each series' plan as a JSON line.")
@click.option(
    "--tolerance",
    "tolerances",
    metavar="[FIELD=]UNITS",
    multiple=True,
    callback=_tolerances,
    help="Also try a deadband that keeps this error; may be repeated.",
)
@click.option("--n", type=click.IntRange(2, 10**15), metavar="READINGS", help="A budget to spend.")
@click.option(
    "--error",
    type=click.FloatRange(1e-6, 1, max_open=True),
    metavar="SHARE",
    help="The largest gap allowed in the cdf: each period's with --period, or else the whole.",
)
@click.option("--series", default="#", metavar="FILTER", help="Which saved series to plan for.")
@with_settings(PERIOD, COUNTER, *FILE_FLAGS, *WHICH_STATE)
def plan(
    *,
    settings: "Settings",
    paths: tuple[str, ...],
    as_csv: bool,
    as_json: bool,
    tolerances: tuple[tuple[str, float], ...],
    n: int | None,
    error: float | None,
    series: str,
) -> None:
    """Say which sensors can be slowed, to what, and what that saves.

    It reads files and folders, or the service's saved state. Other questions:

    \b
    --period 1d --error 0.02  How slowly, and get each day right to 2 points?
    --error 0.05              How long must I record for this accuracy?
    --n 1000                  How should I spend these readings?
    """
    from stream_kde.adapters.audit.findings import Question

    given = click.get_current_context().params
    if n and (error or given["override__period"]):
        raise click.UsageError("--n asks another question than --period and --error: give one")
    question = Question(n, settings.override.period, error, tolerances)
    question = question._replace(trial=as_json or not question.is_audit)
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    if (as_csv or tolerances) and not question.is_audit:
        raise click.UsageError("--csv and --tolerance go with neither --n nor a lone --error")
    if paths and (given["service__state"] or series != "#"):
        raise click.UsageError("--state and --series are for saved state; a FILE takes --value")
    with ExitStack() as stack:
        if paths:
            findings = stack.enter_context(_from_files(paths, settings, question))
        else:
            findings = _saved(given, settings, series, question)
        if not findings:
            raise UserError("no readings were found" if paths else "no such series is saved")
        for glob, _ in tolerances:
            if not any(question._replace(tolerances=((glob, 1),)).tolerance(s) for s in findings):
                raise UserError(f"--tolerance names {glob!r}, but there is no such field")
        _print(findings, question, as_csv, as_json)


def _saved(
    given: dict[str, Any], settings: "Settings", series: str, question: "Question"
) -> dict[str, "Finding"]:
    if question.tolerances or given["override__counter"]:
        raise click.UsageError("--tolerance and --counter need a FILE: readings are not saved")
    if not (given["service__state"] or settings.service.state or settings.broker.topics):
        raise click.UsageError("give a FILE, or --state DIR")
    return _from_state(settings, series, question)


def _print(
    findings: dict[str, "Finding"], question: "Question", as_csv: bool, as_json: bool
) -> None:
    from stream_kde.adapters.audit.sheet import to_csv
    from stream_kde.adapters.audit.totals import devices
    from stream_kde.adapters.views.plans import show_audit, show_plans

    traffic = {name: each.traffic for name, each in findings.items() if each.traffic}
    grouped = devices({name: each.advice for name, each in findings.items()}, traffic)
    if as_json:
        for name, (advice, answer, _, deadband) in findings.items():
            more = {"advice": advice, "deadband": deadband} if question.is_audit else {}
            click.echo(msgspec.json.encode({"series": name, **asdict(answer), **more}))
    elif as_csv:
        click.echo(to_csv(findings, grouped), nl=False)
    elif question.is_audit:
        show_audit(findings, grouped)
    else:
        show_plans({name: each.plan for name, each in findings.items()})


def _from_files(
    paths: Sequence[str], settings: "Settings", question: "Question"
) -> AbstractContextManager[dict[str, "Finding"]]:
    from stream_kde.adapters.audit.findings import in_recording

    if question.period:
        settings = settings.overridden(error=question.error)
    return answers_from(paths, settings, lambda new, read: dict(in_recording(new, read, question)))


def _from_state(settings: "Settings", pattern: str, question: "Question") -> dict[str, "Finding"]:
    from stream_kde.adapters.audit.findings import in_state
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.storage.folder import find_state

    with compiling_explained():
        return dict(in_state(find_state(settings), pattern, question))
