"""The page as one HTML document."""

import base64
import gzip
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from stream_kde.adapters.errors import UserError
from stream_kde.adapters.pipeline.compared import Compared
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Traffic
from stream_kde.adapters.views import sentences
from stream_kde.adapters.views.page.detail import curve_of, detail_of
from stream_kde.adapters.views.page.fleet_rows import notes, row_of, totals
from stream_kde.adapters.views.page.traces import Trace
from stream_kde.history.spans import aged

_SCRIPTS = {
    "page": ("text", "charts", "place", "list", "answers", "detail", "main"),
    "comparison": ("text", "charts", "comparison"),
}


def chart_library() -> Path:
    """plotly.js, as its Python package ships it. The package itself is never imported."""
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def live_document() -> str:
    """It fetches the charts' library and its content from beside its own address."""
    return _document("page", "", "", "'self'", connect="'self'")


def write_report(
    path: Path,
    title: str,
    reports: Iterable[Report],
    histories: Mapping[str, Trace],
    skipped: Mapping[str, int],
    assumed: Sequence[str] = (),
    zone: str | None = None,
    traffic: Mapping[str, Traffic] = {},
) -> None:
    """`assumed` says how the file was read, and `zone` is that of its times."""
    rows, details = [], []
    for report in reports:
        rows.append(row_of(report))
        detail = detail_of(
            report, histories.get(report.series, Trace()), aged(report.estimate.history)
        )
        # Packed one by one, so that the browser unpacks only the series that it shows.
        details.append(gzip.compress(msgspec.json.encode(detail), compresslevel=5, mtime=0))
    content = {
        "title": title,
        "zone": zone or "UTC",
        "now": max((row.heard or 0 for row in rows), default=0),
        "whole": True,
        "rows": rows,
    }
    _write(
        path,
        "page",
        content | totals({row.series: row for row in rows}, traffic) | notes(skipped, assumed),
        details,
    )


def write_comparison(path: Path, titles: tuple[str, str], rows: Sequence[Compared]) -> None:
    pairs = [
        {
            "name": sentences.readable(row.series),
            "differs": row.comparison.differs,
            "verdict": row.comparison.verdict,
            "reason": row.comparison.reason,
            "figures": sentences.compared(row),
            "curves": [
                curve_of(marginal) | {"name": title}
                for title, marginal in zip(titles, (row.a, row.b), strict=True)
            ],
        }
        for row in rows
    ]
    verdicts = Counter(row.comparison.verdict for row in rows)
    differing, wider = verdicts["differs"], verdicts["more than usual"]
    total = f"{differing:,} of {len(rows):,} series differ{'s' * (differing == 1)}."
    total += f" For {wider:,} more, the gap is wider than within either record." * (wider > 0)
    _write(path, "comparison", {"title": " against ".join(titles), "total": total, "pairs": pairs})


def _write(path: Path, kind: str, content: object, details: Iterable[bytes] = ()) -> None:
    """One file that holds all that it needs, and may fetch nothing."""
    # With no "<", no name can end the element or open a comment in it.
    text = msgspec.json.encode(content).decode().replace("<", r"\u003c")
    library = chart_library().read_text(encoding="utf-8")
    # These come after the page's own script, so the list shows while they are being read.
    packed = (f'<script type="text/plain">{base64.b64encode(x).decode()}</script>' for x in details)
    rest = f'<script>{library}</script><div id="details">{"".join(packed)}</div>'
    page = _document(kind, text, rest, _digest(library), connect="'none'")
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _document(kind: str, content: str, rest: str, library_source: str, *, connect: str) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS[kind])
    policy = (
        f"default-src 'none'; script-src {_digest(script)} {library_source}; "
        f"connect-src {connect}; style-src 'unsafe-inline'; img-src data: blob:; base-uri 'none'"
    )
    return Template(_asset("frame.html")).substitute(
        body=_asset(f"{kind}.html"),
        policy=policy,
        style=_asset("page.css"),
        content=content,
        script=script,
        rest=rest,
    )


def _asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
