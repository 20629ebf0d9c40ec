"""`stream-kde replay`: estimate from a file, or publish it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from stream_kde.adapters.cli.files import (
    FILE_FLAGS,
    check_page,
    page_flag,
    progress_shown,
    recordings_in,
    tell,
    tell_losses,
)
from stream_kde.adapters.cli.options import (
    BROKER,
    DURATION,
    ESTIMATOR,
    FULL,
    JSON_REPORTS,
    POSITIVE,
    setting,
    with_settings,
)
from stream_kde.adapters.cli.ranges import calendar_of
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.files.account import ReadSummary

if TYPE_CHECKING:
    from stream_kde.adapters.files.spooled import Stored
    from stream_kde.adapters.pipeline.report import Report
    from stream_kde.adapters.settings import Settings
    from stream_kde.adapters.views.page.traces import TracingPipeline
    from stream_kde.changes.events import Event

EVENTS = setting(
    "--events",
    "events.enabled",
    is_flag=True,
    help="Print the events that the service would have sent.",
)


@click.command()
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True)
)
@JSON_REPORTS
@FULL
@page_flag("Also write the reports as one web page, with charts.")
@click.option("--every", type=DURATION, help="Also report this often, in recorded time.")
@click.option(
    "--speed", type=POSITIVE, metavar="TIMES", help="Play at this many times the recorded pace."
)
@click.option("--publish", is_flag=True, help="Send it to the broker instead; --broker implies it.")
@click.option("--prefix", default="replay", show_default=True, help="Of topics; '' for none.")
@with_settings(EVENTS, *FILE_FLAGS, *ESTIMATOR, *BROKER)
def replay(
    *,
    settings: "Settings",
    paths: tuple[str, ...],
    as_json: bool,
    full: bool,
    page: Path | None,
    every: float | None,
    speed: float | None,
    publish: bool,
    prefix: str,
) -> None:
    """Estimate from files or folders of readings, or publish them.

    FILE is CSV or another text table, a workbook, JSON, Parquet, line protocol, a LabVIEW file,
    or a log from `record` or `mosquitto_sub`. It may be compressed, and `-` is standard input.
    """
    given = click.get_current_context().params
    publish = publish or given["broker__url"] is not None
    if publish and (as_json or every or full or page or given["events__enabled"]):
        raise click.UsageError(
            "publishing makes no reports: give no --json, --full, --report, --every or --events"
        )
    if not math.isfinite(every or 0) or math.isnan(speed or 0):
        raise click.UsageError("--every and --speed take a number above 0")
    if page:
        check_page(page, *paths)
    if publish:
        _publish(paths, settings, speed, prefix)
        return
    paced = speed is not None and speed < math.inf
    with recordings_in(paths, settings, interleaved=paced) as recordings:
        _estimate(recordings, as_json=as_json, full=full, page=page, every=every, speed=speed)


def _estimate(
    recordings: Sequence["Stored"],
    *,
    as_json: bool,
    full: bool,
    page: Path | None,
    every: float | None,
    speed: float | None,
) -> None:
    from stream_kde.adapters.files.replay import answers, feed_into, last_reports, renamed
    from stream_kde.adapters.pipeline.pipeline import Pipeline
    from stream_kde.adapters.views.page.traces import TracingPipeline

    show_now = partial(_print_running, as_json=as_json, settings=recordings[0].settings)
    traced: list[TracingPipeline] = []

    def job(pipeline: Pipeline, recording: "Stored") -> dict[str, tuple["Report", list["Event"]]]:
        events: list[Event] = []
        pipeline.on_event.append(events.append)
        running = partial(show_now, events=events)
        feed_into(pipeline, recording, speed=speed, every=every, running=running)
        # Without its estimate, which only the page needs, a report is a twentieth of the size.
        reports = (each if page else replace(each) for each in last_reports(pipeline, recording))
        found = {report.series: (report, list["Event"]()) for report in reports}
        # A silence of several series bears no series' name, and travels with the first.
        for event in events if found else ():
            found.get(event.series, next(iter(found.values())))[1].append(event)
        if isinstance(pipeline, TracingPipeline):
            traced.append(pipeline)
        return found

    # Devices that go quiet together are one event, so one pipeline must see them all.
    in_turn = bool(page or speed or every or recordings[0].settings.events.enabled)
    kind = TracingPipeline if page else Pipeline
    with nullcontext() if every else progress_shown():
        found, skipped, troubles = answers(recordings, job, kind, in_turn=in_turn)
    tell_losses(skipped)
    if not found:
        troubles.raise_if_failed()
        raise UserError("the file holds no readings")
    reports = [renamed(report, name) for name, (report, _) in found.items()]
    if page:
        _write_page(page, reports, recordings, traced, skipped)
    events = [
        replace(event, series=name) if event.series == report.series else event
        for name, (report, own) in found.items()
        for event in own
    ]
    show_now(reports if as_json else [], events=events)
    if not as_json:
        from stream_kde.adapters.views.terminal import show

        show(reports, full=full)
    troubles.raise_if_failed()


def _write_page(
    page: Path,
    reports: Sequence["Report"],
    recordings: Sequence["Stored"],
    pipelines: Sequence["TracingPipeline"],
    skipped: Mapping[str, int],
) -> None:
    from stream_kde.adapters.views.page.document import write_report

    paths = [path for each in recordings for path in each.paths]
    title = Path(paths[0]).name + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
    histories = {name: past for each in pipelines for name, past in each.histories.items()}
    traffic = {topic: sent for each in pipelines for topic, sent in each.traffic.items()}
    read = list({sentence: None for each in recordings for sentence in each.summary.sentences()})
    zone = recordings[0].settings.override.timezone
    write_report(page, title, reports, histories, skipped, read, zone, traffic)
    tell([f"Wrote {page}."])


def _publish(paths: Sequence[str], settings: "Settings", speed: float | None, prefix: str) -> None:
    from stream_kde.adapters.files.publish import publish_recording
    from stream_kde.adapters.mqtt.connection import run_loop

    unsent, under = ReadSummary(), f" under {prefix.rstrip('/')}/" if prefix else ""
    with recordings_in(paths, settings, estimating=False, interleaved=True) as recordings:
        sent = sum(run_loop(publish_recording(each, speed, prefix, unsent)) for each in recordings)
        address = settings.broker.address
        tell([*unsent.sentences(), f"Published {sent:,} messages to {address}{under}."])


def _print_running(
    reports: Sequence["Report"], as_json: bool, events: list["Event"], settings: "Settings"
) -> None:
    """The events so far, in order of time, and then the reports."""
    events.sort(key=lambda event: (event.noticed, event.series))
    if as_json:
        for each in (*events, *reports):
            click.echo(msgspec.json.encode(each))
    else:
        from stream_kde.adapters.views.changes import show_events
        from stream_kde.adapters.views.terminal import show_lines

        show_events(events, calendar_of(settings))
        show_lines(reports)
    events.clear()
