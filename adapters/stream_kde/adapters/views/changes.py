"""Comparisons, ranges of history and events, for a terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_kde.adapters.history.archive import Summary
from stream_kde.adapters.history.time_ranges import Calendar
from stream_kde.adapters.pipeline.compared import Compared
from stream_kde.adapters.views.sentences import printable, readable, value
from stream_kde.adapters.views.terminal import say
from stream_kde.changes.events import Event, kind_of
from stream_kde.wording import duration, percent


def show_comparisons(titles: Sequence[str], rows: Sequence[Compared]) -> None:
    say(f"A is {titles[0]}, and B is {titles[1]}.", Console(), "dim")
    _show(
        {
            "series": readable(row.series),
            "verdict": row.comparison.verdict,
            "median A": value(row.a.quantiles["0.5"], row.a.quantiles),
            "median B": value(row.b.quantiles["0.5"], row.a.quantiles),
            "shift": "+" * (row.comparison.shift > 0)
            + value(row.comparison.shift, row.a.quantiles),
            "gap": percent(row.comparison.gap),
            "usual": "-" if row.comparison.usual_gap is None else percent(row.comparison.usual_gap),
            "at": value(row.comparison.at, row.a.quantiles),
            "p": "-" if row.comparison.differs is None else f"{row.comparison.p_value:.2g}",
        }
        for row in rows
    )


def show_summaries(summaries: Sequence[Summary], calendar: Calendar) -> None:
    shares = {"5%": "0.05", "median": "0.5", "95%": "0.95"}
    limited = any(each.spec for each in summaries)
    _show(
        {
            "series": readable(each.series),
            "from": calendar.text(each.start),
            "to": calendar.text(each.end),
            "observed": duration(each.observed),
            "readings": f"{each.readings:,}",
            **{name: value(each.quantiles[p], each.quantiles) for name, p in shares.items()},
            **({"outside": percent(each.spec.outside) if each.spec else "-"} if limited else {}),
        }
        for each in summaries
    )


def show_events(events: Iterable[Event], calendar: Calendar) -> None:
    console = Console()
    for event in events:
        kind = f"{kind_of(event)}, {event.severity if event.active else 'cleared'}"
        when, series = calendar.text(event.noticed), readable(event.series)
        say(f"{when}  {series}  {kind}: {event.sentence}", console)


def _show(rows: Iterable[dict[str, str]]) -> None:
    """In a pipe or a file, a row stays whole and on one line."""
    console = Console() if Console().is_terminal else Console(width=10_000)
    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2, 0, 0))
    for row in rows:
        for heading in list(row)[len(table.columns) :]:
            left = heading in ("series", "verdict", "from", "to")
            table.add_column(heading, justify="left" if left else "right", overflow="fold")
        cells = (
            printable(cell).encode(console.encoding, "backslashreplace") for cell in row.values()
        )
        table.add_row(*(Text(cell.decode(console.encoding)) for cell in cells))
    console.print(table)
