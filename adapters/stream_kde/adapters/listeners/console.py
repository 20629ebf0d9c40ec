"""What `run` and `demo` print as reports come."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.relay.summary import saving_line
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.views import terminal
from stream_kde.display import words

_SPARE_LINES = 6


class JsonLines(Listener):
    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        click.echo(report.to_json())
        return ()


class StatusLines(Listener):
    """For a log: a line when a series appears, and when its advice or status changes in kind."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._statuses: dict[str, object] = {}

    def follows(self, series: str) -> bool:
        return False

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        advice = report.advice
        advised = advice.kind, advice.settled, words.slows(advice)
        status = report.status, advised, not report.silence
        if self._statuses.get(report.series) != status:
            self._statuses[report.series] = status
            terminal.show_lines([report], self._console)
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._statuses.pop(series, None)
        return ()


class LiveTable(Listener):
    """For a terminal: a table of as many series as fit or, if there is just one, its detail."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown: dict[str, Report] = {}
        self._hidden: set[str] = set()
        self._service: Service | None = None

    def on_start(self, service: Service) -> None:
        self._service = service

    def follows(self, series: str) -> bool:
        return series in self._shown

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        if report.series in self._shown or len(self._shown) < self._console.height - _SPARE_LINES:
            self._shown[report.series] = report
        else:
            self._hidden.add(report.series)
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._shown.pop(series, None)
        self._hidden.discard(series)
        return ()

    def render(self) -> RenderableType:
        relay = self._service and self._service.relay
        return Group(self._series(), Text(saving_line(relay.total))) if relay else self._series()

    def _series(self) -> RenderableType:
        console = self._console
        blocks = console.encoding.startswith("utf")
        reports = [report for _, report in sorted(self._shown.copy().items())]
        if not reports:
            ready = self._service and self._service.ready.is_set()
            return Text("Waiting for readings." if ready else "Starting.", "dim")
        if len(reports) == 1:
            return terminal.describe(reports[0], console.width, blocks=blocks)
        table = terminal.table(reports, console)
        more = f"and {len(self._hidden):,} more; --web lists them all" if self._hidden else ""
        return Group(table, Text(more, "dim"))


@contextmanager
def display(*, as_json: bool = False, transient: bool = False) -> Iterator[Listener]:
    """The listener that suits standard output."""
    console = Console()
    if as_json:
        yield JsonLines()
    elif not console.is_terminal:
        yield StatusLines(console)
    else:
        table = LiveTable(console)
        with Live(
            get_renderable=table.render, console=console, refresh_per_second=2, transient=transient
        ):
            yield table
