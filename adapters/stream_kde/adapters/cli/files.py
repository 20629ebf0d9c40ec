"""What the commands that read a file share: its flags, its progress, and a page of the results."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from stream_kde.adapters.cli.options import POSITIVE, Decorator, setting
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.files.account import PROGRESS, ReadSummary
from stream_kde.adapters.settings.files import DateOrder, TimeUnit

if TYPE_CHECKING:
    from stream_kde.adapters.files.recording import Recording
    from stream_kde.adapters.files.replay import Job
    from stream_kde.adapters.files.spooled import Stored
    from stream_kde.adapters.settings import Settings

Answer = TypeVar("Answer")

LEFT_OUT = 3  # The exit status when there are results, but not from every file.


def _file(flag: str, metavar: str | None, text: str, **attributes: Any) -> Decorator:
    key = flag.partition("/")[0].lstrip("-").replace("-", "_")
    return setting(flag, f"file.{key}", metavar=metavar, help=text, **attributes)


FILE_FLAGS = (
    _file("--time", "COLUMN", "The time. Repeat it for a date and a time.", multiple=True),
    _file("--value", "COLUMN", "A column to estimate; may be repeated.", multiple=True),
    _file("--by", "COLUMN", "A column that tells series apart; may be repeated.", multiple=True),
    _file("--joint", "A,B", "Columns to estimate together; may be repeated.", multiple=True),
    _file(
        "--missing", "CODE", "A fault code: -1, COLUMN=99, or none; may be repeated.", multiple=True
    ),
    _file("--rate", "HZ", "Rows a second, for a file with no time.", type=POSITIVE),
    _file("--date-order", None, "Of day, month and year.", type=click.Choice(get_args(DateOrder))),
    _file("--time-format", "FORMAT", "For unusual times, such as '%j %Y %H%M'."),
    _file("--time-unit", None, "Of times that are numbers.", type=click.Choice(get_args(TimeUnit))),
    _file("--timezone", "ZONE", "Of times that have none, such as Europe/Paris.  [default: UTC]"),
    _file("--decimal", None, "The decimal mark.", type=click.Choice([".", ","])),
    _file("--delimiter", "CHARACTER", "What separates cells: ' ' for any run of spaces."),
    _file("--skip", "LINES", "Lines to pass over at the start.", type=click.IntRange(0)),
    _file("--sheet", "NAME", "The one sheet of a workbook to read."),
    _file("--encoding", "NAME", "Such as cp1252."),
    _file("--sort/--no-sort", None, "Sort rows by time, or keep the file's order."),
    _file("--join", None, "Join readings by lines, for a compressed trend.", is_flag=True),
    _file("--name", "TOPIC", "What series' names start with.  [default: the file's name]"),
)


@contextmanager
def reading(path: str, settings: "Settings") -> Iterator["Recording"]:
    """Open one file for a command, and afterwards say what was understood and skipped."""
    from stream_kde.adapters.files.recording import open_recording

    with progress_shown(), open_recording(path, settings) as recording:
        yield recording
    tell([f"Read {recording.summary.rows:,} rows.", *recording.summary.sentences()])


@contextmanager
def recordings_in(
    paths: Sequence[str],
    settings: "Settings",
    *,
    estimating: bool = True,
    interleaved: bool = False,
) -> Iterator[list["Stored"]]:
    """Read files and folders, and print what was understood. On exit, name any unreadable file.

    If they are for `estimating`, other processes read them while this one loads the estimator.
    """
    from stream_kde.adapters.files.folders import read_files
    from stream_kde.adapters.files.sequences import files_in
    from stream_kde.adapters.files.spool import Spool

    # A command ends soon, so collecting garbage often, or at its exit, would only waste time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    files, meanwhile = list(dict.fromkeys(files_in(paths))), _load if estimating else None
    with Spool() as spool:
        with progress_shown():
            recordings, left_out = read_files(
                files, settings, spool, interleaved=interleaved, meanwhile=meanwhile
            )
        faults = [f"{click.format_filename(path)!r}: {why}" for path, why in left_out.items()]
        if not recordings:
            why = "\n".join(["no readings were found", *faults])
            raise UserError(left_out[files[0]] if len(files) == 1 else why)
        tell(_account(recordings, len(files)))
        yield recordings
    for fault in faults:
        click.secho(f"Left out {fault}", err=True, fg="yellow")
    if faults:
        raise click.exceptions.Exit(LEFT_OUT)


@contextmanager
def answers_from(
    paths: Sequence[str], settings: "Settings", job: "Job[Answer]"
) -> Iterator[dict[str, Answer]]:
    """Read files and folders, run `job` on them in parallel, and yield its results by series."""
    with recordings_in(paths, settings) as recordings:
        from stream_kde.adapters.files.replay import answers

        with progress_shown():
            found = answers(recordings, job)
        tell_losses(found.skipped)
        yield found.by_series
        found.troubles.raise_if_failed()


def _load() -> None:
    from stream_kde.adapters.service.warmup import load_estimator

    """Load the estimator, and keep the garbage collector from ever scanning numba's objects."""
    gc.disable()
    load_estimator()
    gc.freeze()
    gc.enable()


def _account(recordings: Sequence["Stored"], files: int) -> Iterator[str]:
    """Sentences on what was understood and skipped, given once for files of the same layout."""
    alike: dict[tuple[str, ...], list[Stored]] = {}
    for each in recordings:
        # Files are grouped by their notes, except those with an example, which concern odd cells.
        layout = tuple(note for note in each.summary.notes if not each.summary.examples[note])
        alike.setdefault(layout, []).append(each)
    for group in alike.values():
        summary, paths = ReadSummary(), [path for each in group for path in each.paths]
        for each in group:
            summary.add(each.summary)
        names = [click.format_filename(path) for path in (paths[0], paths[-1])]
        if group[1:]:
            yield f"{len(paths):,} files of one layout, {names[0]!r} to {names[1]!r}:"
        elif paths[1:]:
            yield f"{len(paths):,} files that follow one another, {names[0]!r} to {names[1]!r}:"
        elif files > 1:
            yield f"{names[0]!r}:"
        yield from (f"Read {summary.rows:,} rows.", *summary.sentences())


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show progress on one line of a terminal. It starts no thread, which would bar forking."""
    line = logging.StreamHandler()
    line.terminator = "\x1b[K\r"  # Erases the rest of the line, and returns to its start.
    if sys.stderr.isatty():
        PROGRESS.setLevel(logging.DEBUG)
        PROGRESS.handlers, PROGRESS.propagate = [line], False
    try:
        yield
    finally:
        PROGRESS.debug("")
        PROGRESS.setLevel(logging.NOTSET)


def page_flag(text: str) -> Decorator:
    """`--report`, which the command receives as `page`."""
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option("--report", "page", type=kind, metavar="OUT.html", help=text)


def check_page(page: Path, *paths: str) -> None:
    """Refuse a bad `--report` early. It must end in `.html`, so a slip cannot overwrite data."""
    if page.suffix.lower() not in (".html", ".htm") or page.resolve() in (
        Path(path).resolve() for path in paths
    ):
        raise click.BadParameter("name a new file that ends in .html", param_hint="--report")
    if not page.parent.is_dir():
        raise click.BadParameter(f"there is no folder {page.parent}", param_hint="--report")


def tell_losses(skipped: Mapping[str, int]) -> None:
    """Say what the pipelines left out, by reason."""
    from stream_kde.adapters.pipeline.tally import REASONS

    hints = {"late": "; --sort puts a table's rows in order"}
    tell(
        f"Skipped {number:,} because {REASONS.get(reason, reason)}{hints.get(reason, '')}."
        for reason, number in skipped.items()
    )


def tell(sentences: Iterable[str]) -> None:
    """Print on standard error, which leaves standard output to the results."""
    for sentence in sentences:
        click.secho(sentence, err=True, dim=True)
