"""`stream-kde plan`: how to sample, from files or from saved state."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import asdict

from stream_kde.adapters.audit.question import Question
from stream_kde.adapters.cli.files import FILE_FLAGS, answers_from
from stream_kde.adapters.cli.options import (
    COUNTER,
    MAX_HOLD,
    PERIOD,
    POSITIVE,
    SPEC,
    WHICH_STATE,
    with_settings,
)
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.audit.findings import Finding
    from stream_kde.adapters.files.spooled import Stored
    from stream_kde.adapters.pipeline.pipeline import Pipeline
    from stream_kde.adapters.settings import Settings


def _tolerances(context: click.Context, flag: click.Parameter, texts: Sequence[str]) -> Any:
    parts = (text.rpartition("=") for text in texts)
    return tuple((glob or "*", POSITIVE.convert(units, flag, context)) for glob, _, units in parts)


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--csv", "as_csv", is_flag=True, help="Print the audit for a spreadsheet.")
@click.option("--json", "as_json", is_flag=True, help="Print each series' plan as a JSON line.")
@click.option(
    "--for",
    "system",
    type=click.Choice(["tasmota", "esphome", "zigbee2mqtt", "relay"]),
    help="Print the settings to paste.",
)
@click.option(
    "--way",
    type=click.Choice(["interval", "deadband", "relay"]),
    help="Use this way for every device, in place of the one recommended.",
)
@click.option(
    "--tolerance",
    "tolerances",
    metavar="[FIELD=]UNITS",
    multiple=True,
    callback=_tolerances,
    help="The largest error allowed, in place of the deadband suggested; may be repeated.",
)
@click.option("--price-per-million", type=POSITIVE, metavar="MONEY", help="Of messages.")
@click.option("--price-per-mb", type=POSITIVE, metavar="MONEY", help="Of a million bytes.")
@click.option(
    "--overhead", type=click.IntRange(0), metavar="BYTES", help="Billed with each message."
)
@click.option("--n", type=click.IntRange(2, 10**15), metavar="READINGS", help="A budget to spend.")
@click.option(
    "--error",
    type=click.FloatRange(1e-6, 1, max_open=True),
    metavar="SHARE",
    help="The largest gap allowed in the cdf: each period's with --period, or else the whole.",
)
@click.option("--series", default="#", metavar="FILTER", help="Which saved series to plan for.")
@with_settings(PERIOD, SPEC, COUNTER, MAX_HOLD, *FILE_FLAGS, *WHICH_STATE)
def plan(*, settings: "Settings", paths: tuple[str, ...], **_: Any) -> None:
    """Say how each device can send less, what that saves, and what is lost.

    It reads files and folders, or the service's saved state. Other questions:

    \b
    --period 1d --error 0.02  How slowly, and get each day right to 2 points?
    --error 0.05              How long must I record for this accuracy?
    --n 1000                  How should I spend these readings?
    """
    given = click.get_current_context().params
    asked = {key: given[key] for key in Question._fields if given.get(key)}
    question = Question(period=settings.override.period, **asked)
    _refuse_muddles(question, period_flag=bool(given["override__period"]))
    with _findings(paths, given, settings, question) as findings:
        if not findings:
            raise UserError("no readings were found" if paths else "no such series is saved")
        for glob, _units in question.tolerances:
            if not any(Question(tolerances=((glob, 1),)).tolerance(name) for name in findings):
                raise UserError(f"--tolerance names {glob!r}, but there is no such field")
        _print(findings, question)


def _refuse_muddles(asked: Question, period_flag: bool) -> None:
    of_the_audit = asked.as_csv, asked.is_priced, asked.tolerances, asked.way, asked.system
    if asked.n and (asked.error or period_flag):
        raise click.UsageError("--n asks another question than --period and --error: give one")
    if asked.as_csv + asked.as_json + bool(asked.system) > 1:
        raise click.UsageError("give one of --csv, --json and --for")
    if any(of_the_audit) and not asked.is_audit:
        raise click.UsageError("the audit's flags go with neither --n nor a lone --error")
    if asked.overhead and not asked.price_per_mb:
        raise click.UsageError("--overhead is in bytes, so it needs --price-per-mb")
    if asked.system and asked.way and (asked.way == "relay") != (asked.system == "relay"):
        raise click.UsageError(f"--for {asked.system} cannot set the {asked.way}")


def _findings(
    paths: Sequence[str], given: dict[str, Any], settings: "Settings", question: Question
) -> AbstractContextManager[dict[str, "Finding"]]:
    def audit(pipeline: "Pipeline", recording: "Stored") -> dict[str, "Finding"]:
        from stream_kde.adapters.audit.findings import in_recording

        return in_recording(pipeline, recording, question)

    if paths:
        if given["service__state"] or given["series"] != "#":
            raise click.UsageError("--state and --series are for saved state; a FILE takes --value")
        settings = settings.overridden(error=question.error) if question.period else settings
        return answers_from(paths, settings, audit)
    needs_rows = question.tolerances, given["override__counter"], given["override__spec"]
    if any(needs_rows) or question.system == "relay" or question.way not in (None, "interval"):
        raise click.UsageError("these flags need a FILE: readings are not saved")
    if not (given["service__state"] or settings.service.state or settings.broker.topics):
        raise click.UsageError("give a FILE, or --state DIR")
    from stream_kde.adapters.audit.findings import in_state
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.storage.folder import find_state

    with compiling_explained():
        return nullcontext(in_state(find_state(settings), given["series"], question))


def _print(findings: dict[str, "Finding"], question: Question) -> None:
    from stream_kde.adapters.audit.sheet import to_csv
    from stream_kde.adapters.views.audit_settings import settings_for
    from stream_kde.adapters.views.audit_table import show_audit
    from stream_kde.adapters.views.other_plans import show_plans

    if question.as_json:
        for name, each in findings.items():
            more = {"advice": each.advice, "deadband": _deadband(each)} if question.is_audit else {}
            click.echo(msgspec.json.encode({"series": name, **asdict(each.plan), **more}))
    elif question.as_csv:
        click.echo(to_csv(findings, question), nl=False)
    elif question.system:
        click.echo("\n".join(settings_for(question.system, findings)))
    elif question.is_audit:
        show_audit(findings, question)
    else:
        show_plans({name: each.plan for name, each in findings.items()})


def _deadband(finding: "Finding") -> dict[str, float] | None:
    if not ((alone := finding.alone) and alone.tolerances):
        return None
    tolerance, messages = min(alone.tolerances.values()), alone.kept("deadband")
    return {"deadband": tolerance, "heartbeat": alone.heartbeat, "messages": messages}
