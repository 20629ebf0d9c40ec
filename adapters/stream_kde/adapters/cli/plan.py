"""`stream-kde plan`: how to sample, from files or from saved state."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import asdict, replace

from stream_kde.adapters.cli.files import FILE_FLAGS, reading, tell, tell_losses
from stream_kde.adapters.cli.options import COUNTER, PERIOD, POSITIVE, WHICH_STATE, with_settings
from stream_kde.adapters.errors import UserError

if TYPE_CHECKING:
    from stream_kde.adapters.audit.findings import Finding, Question
    from stream_kde.adapters.files.recording import Recording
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
    if paths:
        findings = _from_files(paths, settings, question)
    elif tolerances or given["override__counter"]:
        raise click.UsageError("--tolerance and --counter need a FILE: readings are not saved")
    elif given["service__state"] or settings.service.state or settings.broker.topics:
        findings = _from_state(settings, series, question)
    else:
        raise click.UsageError("give a FILE, or --state DIR")
    if not findings:
        raise UserError("no readings were found" if paths else "no such series is saved")
    for glob, _ in tolerances:
        if not any(question._replace(tolerances=((glob, 1),)).tolerance(s) for s in findings):
            raise UserError(f"--tolerance names {glob!r}, but there is no such field")
    _print(findings, question, as_csv, as_json)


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
) -> dict[str, "Finding"]:
    """Where two recordings name a device alike, their paths tell them apart."""
    from stream_kde.adapters.audit.sequences import sequences
    from stream_kde.adapters.files.account import FileError
    from stream_kde.adapters.names import source_name, source_of

    if question.period:
        settings = settings.overridden(error=question.error)
    files, by_file = dict(_files(paths)), {}
    for parts, name in sequences(files, settings):
        if name:
            tell([f"The next {len(parts):,} files follow one another, so they are one recording."])
        named = replace(settings, file=replace(settings.file, name=settings.file.name or name))
        try:
            by_file[parts[0]] = _from_parts(parts, named, question, announce=len(files) > 1)
        except FileError as error:
            if name or files[parts[0]]:
                raise
            click.secho(f"Left out: {error}", err=True, fg="yellow")
    homes = Counter(name for found in by_file.values() for name in set(map(source_of, found)))
    return {
        f"{source_name(path)}: {name}" if homes[source_of(name)] > 1 else name: finding
        for path, found in by_file.items()
        for name, finding in found.items()
    }


def _from_parts(
    paths: Sequence[str], settings: "Settings", question: "Question", *, announce: bool
) -> dict[str, "Finding"]:
    from stream_kde.adapters.audit.findings import in_recordings
    from stream_kde.adapters.pipeline.pipeline import Pipeline

    def opened() -> Generator["Recording"]:
        for path in paths:
            tell([f"{click.format_filename(path)!r}"] * announce)
            with reading(path, settings) as recording:
                yield recording

    with closing(opened()) as parts:
        pipeline = Pipeline((first := next(parts)).settings)
        findings = dict(in_recordings(chain([first], parts), pipeline, question))
    tell_losses(pipeline)
    return findings


def _files(paths: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was named itself. Hidden ones in a folder are passed over."""
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            yield str(Path(path)), True
            continue
        for file in sorted(Path(path).rglob("*")):
            parts = file.relative_to(path).parts
            if file.is_file() and not any(p[0] == "." or p == "_state" for p in parts):
                yield str(file), False


def _from_state(settings: "Settings", pattern: str, question: "Question") -> dict[str, "Finding"]:
    from stream_kde.adapters.audit.findings import in_state
    from stream_kde.adapters.runtime.compiling import compiling_explained
    from stream_kde.adapters.storage.folder import find_state

    with compiling_explained():
        return dict(in_state(find_state(settings), pattern, question))
