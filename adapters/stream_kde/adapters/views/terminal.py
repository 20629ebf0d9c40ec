"""Reports in plain words, for a terminal.

Everything is built as `rich.text.Text`, so no name is ever read as markup, and `printable` keeps
escape codes out.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_kde.adapters.pipeline.report import Marginal, Report
from stream_kde.adapters.views import sentences
from stream_kde.adapters.views.sentences import printable, readable, value
from stream_kde.adapters.views.sketch import ASCII_BARS, BARS, sketch
from stream_kde.display import words
from stream_kde.wording import counted, duration, percent

MOST_IN_FULL = 3
_KEY = "The advice keeps distributions, not brief events. ~ is provisional; see --full."
_PLOT_WIDTH, _PLOT_HEIGHT, _SKETCH_WIDTH = 64, 6, 12
_LEAST_NAME = 24
# The columns that a narrow terminal leaves out, in that order.
_OPTIONAL = ("density", "readings", "5%", "95%", "δ*", "unit", "median", "now every")


def show(reports: Sequence[Report], console: Console | None = None, *, full: bool = False) -> None:
    """Print a few reports in full, or many as a table."""
    console = console or Console()
    blocks = console.encoding.startswith("utf")
    if full or len(reports) <= MOST_IN_FULL:
        for number, report in enumerate(reports):
            if number:
                console.print()
            console.print(_encodable(describe(report, console.width, blocks=blocks), console))
    elif console.is_terminal:
        if under := _shared_levels([readable(report.series) for report in reports]):
            say(under, console, "bold")
        console.print(table(reports, console, under=under))
        console.print(_encodable(Text(_KEY, "dim"), console))
    else:
        # In a pipe or a file, a row stays whole and on one line.
        wide = Console(file=console.file, width=10_000)
        wide.print(table(reports, wide))


def say(text: str, console: Console, style: str = "") -> None:
    """Print one line that may hold a user's text."""
    console.print(_encodable(Text(printable(text), style), console), soft_wrap=True)


def show_lines(reports: Iterable[Report], console: Console | None = None) -> None:
    """Print a line for each report, to follow series as they change."""
    console = console or Console()
    for report in reports:
        median = value(report.quantiles.get("0.5"), report.quantiles)
        facts = [counted(report.readings, "reading"), f"median {median}", *_notes(report)]
        say(f"{readable(report.series)}  {report.summary[0]}  {', '.join(facts)}", console)


def describe(report: Report, width: int = 80, *, blocks: bool = True) -> Text:
    """One report in full. Without `blocks`, the plot is drawn in ASCII."""
    lines = [
        Text(printable(readable(report.series)), "bold"),
        *(Text(printable(line), "yellow") for line in sentences.cautions(report)),
        Text(printable(report.summary[0]), _advice_style(report) + " bold"),
        *(Text(printable(line)) for line in [*report.summary[1:], sentences.knee(report)] if line),
    ]
    for axis, marginal in enumerate(sentences.marginals(report), 1):
        if report.marginals:
            lines.append(Text(f"Axis {axis}", "bold"))
        lines += _distribution(marginal, max(min(width - 2, _PLOT_WIDTH), 16), blocks)
    closing = [f"Unit: {report.unit}."] if report.unit else []
    closing += [sentences.extent(report), *sentences.skipped(report.skipped)]
    closing += report.paper.describe() if report.paper else []
    return Text("\n").join([*lines, *(Text(printable(line), "dim") for line in closing)])


def table(reports: Iterable[Report], console: Console, *, under: str = "") -> Table:
    """A row for each series, named without `under`, with the columns that fit the console."""
    drawn = console.is_terminal and console.encoding.startswith("utf")
    rows = [_row(report, under, drawn=drawn) for report in reports]
    widths = {
        heading: max(cell_len(heading), widest) + 2
        for heading in rows[0]
        if (widest := max(row[heading].cell_len for row in rows))
    }
    names = widths.pop("series", 0)
    for heading in _OPTIONAL:
        if sum(widths.values()) + min(names, _LEAST_NAME) > console.width:
            widths.pop(heading, None)
    room = max(console.width - sum(widths.values()), _LEAST_NAME // 2)
    grid = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2, 0, 0))
    for heading in ("series", *widths):
        left = heading in ("series", "advice", "unit", "density", "note")
        title = _encodable(Text(heading), console)
        grid.add_column(title, justify="left" if left else "right", no_wrap=True, overflow="crop")
    for row in rows:
        cells = [_shortened(row["series"].plain, room), *(row[heading] for heading in widths)]
        grid.add_row(*(_encodable(cell, console) for cell in cells))
    return grid


def _row(report: Report, under: str, *, drawn: bool) -> dict[str, Text]:
    known, style = report.quantiles, _advice_style(report)
    bars = sketch(sentences.marginals(report)[0], _SKETCH_WIDTH, 1, BARS)[0] if drawn else []
    return {
        "series": Text(printable(readable(report.series).removeprefix(under))),
        "advice": Text(report.action, style),
        "saving": Text(words.saving(report.advice), style),
        "now every": Text(duration(report.now_every) if report.now_every else "-"),
        "δ*": Text(words.knee(report.status, report.delta_star)),
        "readings": Text(f"{report.readings:,}"),
        "5%": Text(value(known["0.05"], known)),
        "median": Text(value(known["0.5"], known)),
        "95%": Text(value(known["0.95"], known)),
        "unit": Text(printable(report.unit or "")),
        "density": Text("".join(bars), "cyan"),
        "note": Text(", ".join(_notes(report)), "yellow"),
    }


def _notes(report: Report) -> list[str]:
    """The report's cautions in a few words each, for a row of a table."""
    notes = [f"silent {duration(report.silence.age)}"] if report.silence else []
    if report.spec and report.spec.outside:
        notes.append(f"{percent(report.spec.outside)} outside")
    if share := words.outage_share(report.observed, report.excluded):
        notes.append(f"{percent(share)} outage")
    if report.doubtful:
        notes.append(f"{percent(report.doubtful)} rest or outage: set max_hold")
    if codes := report.skipped.get("fault_code"):
        notes.append(counted(codes, "fault code"))
    if report.circular:
        notes.append(f"wraps at {report.circular[1]:g}")
    return notes


def _advice_style(report: Report) -> str:
    return "green" if words.slows(report.advice) else "default"


def _shortened(name: str, room: int) -> Text:
    """Names differ most at their ends, so a long one loses its middle."""
    if cell_len(name) <= room:
        return Text(name)
    tail = name[3 - room * 2 // 3 :]
    while cell_len(tail) > room * 2 // 3:
        tail = tail[1:]
    return Text(f"{set_cell_size(name, room - 3 - cell_len(tail))}...{tail}")


def _shared_levels(names: Sequence[str]) -> str:
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    return "".join(f"{level[0]}/" for level in takewhile(lambda x: len(set(x)) == 1, levels))


def _encodable(text: Text, console: Console) -> Text:
    plain = text.plain
    if not console.encoding.startswith("utf"):
        plain = plain.replace("δ", "delta").replace("×", "x")
    text.plain = plain.encode(console.encoding, "replace").decode(console.encoding)
    return text


def _distribution(marginal: Marginal, width: int, blocks: bool) -> list[Text]:
    rows, low, high = sketch(marginal, width, _PLOT_HEIGHT, BARS if blocks else ASCII_BARS)
    lines = [Text(f"  {row.rstrip()}", "cyan") for row in rows]
    if rows:
        left, middle, right = (value(x, marginal.quantiles) for x in (low, (low + high) / 2, high))
        room = width - 2 * max(len(left), len(right))
        middle = middle.center(room) if room > len(middle) + 1 else " "
        lines.append(Text(f"  {left.ljust((width - room) // 2)}{middle}", "dim"))
        lines[-1].append(right.rjust((width - room) // 2))
    return [*lines, Text("  " + "   ".join(map(" ".join, sentences.summary(marginal))))]
