"""What the page is told about one series."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from stream_kde.adapters.pipeline.report import Curve, Density, Marginal, Report
from stream_kde.adapters.views import sentences
from stream_kde.adapters.views.page.past import past_of
from stream_kde.adapters.views.page.recent import Recent
from stream_kde.adapters.views.page.seam import Seam
from stream_kde.adapters.views.page.traces import Trace
from stream_kde.adapters.views.sketch import plotted_range
from stream_kde.display import words
from stream_kde.history.spans import Span
from stream_kde.wording import counted, duration, rounded

_ROUND_SECONDS = (
    *(step * 10.0**power for power in range(-6, 1) for step in (1, 2, 5)),
    *(10, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200),
    *(86_400 * days for days in (1, 2, 5, 10, 30, 100, 300, 1_000)),
)
_LINE = Seam()
_DOUBT = 1.5  # by chance, the inflation measured at δ* may be up to so many times its limit
_AS_REPORTED = ("series", "summary", "end", "grid", "points")
_TICKS = [(seconds, duration(seconds)) for seconds in _ROUND_SECONDS]


def detail_of(report: Report, trace: Trace, spans: Sequence[Span]) -> dict[str, Any]:
    """`spans` are the distribution over time."""
    trace.note(report.end, report.delta_star)
    marginals = [each for each in sentences.marginals(report) if each.quantiles["0.5"] is not None]
    spec, seam = report.spec, Seam.of(report)
    curves = [curve_of(each, report.status == "drifting", seam) for each in marginals]
    limits = [end for end in (spec.low, spec.high) if end is not None] if spec else []
    # A joint series' curve uses the bandwidth of the joint density, which suits no single field.
    adaptive = report.adaptive if report.dimensions == 1 else Curve()
    along, heights = seam.curve(cast(list[float], adaptive.x), adaptive.pdf)
    return {
        "report": {key: getattr(report, key) for key in _AS_REPORTED},
        "name": sentences.readable(report.series),
        "unit": report.unit,
        "figures": _figures(report),
        "incidents": [(each.severity, each.sentence) for each in report.incidents],
        "cautions": sentences.cautions(report),
        "recent": trace.recent and _recent(trace.recent),
        "axes": _axis_names(report),
        "marginals": curves,
        "adaptive": {"x": _short(along), "pdf": heights},
        "circle": seam.ticks(report.circular),
        "turn": report.circular,
        "limits": limits,
        "drawn_limits": seam.unrolled(limits).tolist(),
        "density_note": _density_note(report, curves, bool(along)),
        "past": past_of(spans, report.step, seam) if curves and spans[1:] else None,
        "changes": [(each.time, each.sentence) for each in report.changes],
        "knee": sentences.knee(report),
        "repetition": _repetition(report),
        "history": [
            (time, seconds, duration(seconds)) for time, seconds in trace.points().tolist()
        ],
        "ticks": _TICKS,
        "extent": sentences.extent(report) + " None was skipped." * (not report.skipped),
        "skipped": sentences.skipped(report.skipped),
        "symbols": _symbols(report),
        "cells": _cells(report),
        "paper": report.paper.describe() if report.paper else [],
    }


def curve_of(marginal: Marginal, drifting: bool = False, seam: Seam = _LINE) -> dict[str, Any]:
    """A distribution ready to draw. A band that would fill the chart is left out."""
    density = marginal.density
    if drifting or (density.low and max(density.high) > 2 * max(density.pdf)):
        density = Density(density.x, density.pdf)
    x, *heights = seam.curve(density.x, density.pdf, density.low, density.high)
    low, high = (seam.start, seam.start + seam.turn) if seam.turn else plotted_range(marginal)
    margin = 0.03 * (high - low) or abs(high) / 10 or 1
    return {
        "density": Density(_short(x), *heights),
        "atoms": [replace(a, value=float(seam.unrolled(a.value))) for a in marginal.atoms],
        "summary": sentences.summary(marginal),
        "range": (low - margin, high + margin),
    }


def _recent(recent: Recent) -> dict[str, Any] | None:
    times, values, sent = recent.stretch()
    if times.size < 2:
        return None
    return {
        "start": float(times[0]),
        "seconds": _short((times - times[0]).tolist()),
        "values": _short(values.tolist()),
        "sent": np.flatnonzero(sent).tolist(),
        "note": f"The relay would send the {counted(int(sent.sum()), 'marked reading')} of these "
        f"{sent.size:,}, and a receiver would hold the stepped line. Of all {recent.readings:,} "
        f"that this page has followed, it would send {recent.sent:,}.",
    }


def _short(x: list[float]) -> list[float]:
    """The numbers rounded to a millionth of their range, to keep a report file small."""
    if not x or not 1e-9 < (width := max(x) - min(x)) < 1e9:
        return x
    return [round(each, 6 - math.floor(math.log10(width))) for each in x]


def _figures(report: Report) -> list[tuple[str, str]]:
    return [
        ("now", f"every {duration(report.now_every)}" if report.now_every else "-"),
        ("advice", report.action),
        ("saving", words.saving(report.advice)),
        ("δ*, the paper's figure", words.knee(report.status, report.delta_star)),
    ]


def _density_note(report: Report, curves: list[dict[str, Any]], adaptive: bool) -> str:
    notes = []
    if report.grid and len(report.grid.axes) == 2:
        notes.append("The stronger the colour, the more time is spent at that pair of values.")
    if any(curve["density"].low for curve in curves):
        notes.append("The band holds the true density at a value 19 times in 20.")
    elif report.status == "drifting":
        notes.append(
            "This is where the value has been so far. It drifts, so there is no one true density "
            "for a band to hold."
        )
    elif any(curve["density"].x for curve in curves):
        notes.append("The record is too short for a useful band of uncertainty.")
    if any(atom.mass > 0.01 for curve in curves for atom in curve["atoms"]):
        notes.append("A stem is a value that is held exactly.")
    if adaptive and any(curve["density"].x for curve in curves):
        notes.append("The dotted curve is the paper's estimate, from one reading every δ* alone.")
    return " ".join(notes)


def _repetition(report: Report) -> dict[str, Any]:
    """The chart of inflation, with a caption that is read off its own curve and marks."""
    if not (report.inflation and report.spacing and report.delta_star):
        return {"cadences": [], "note": ""}
    cadences, factors = np.transpose(report.inflation)
    allowed = report.estimate.settings.inflation
    marks = {"now": report.spacing}
    if report.advice.interval and words.slows(report.advice):
        marks["advised"] = report.advice.interval
    if report.delta_star > report.spacing:
        marks["δ*"] = report.delta_star
    name, at = ("δ*", marks["δ*"]) if "δ*" in marks else ("the present spacing", report.spacing)
    height = np.interp(np.log(at), np.log(cadences), factors)
    note = f"At {name}, about {rounded(height)} readings are worth one independent one. "
    note += f"The limit is {allowed:g}, the dotted line."
    if height > _DOUBT * allowed:
        note += " So the curve does not bear δ* out: take δ* as a lower bound."
    elif float(f"{height:.2g}") > allowed:
        note += " The curve is uncertain, and δ* need meet the limit only within that doubt."
    if (factors[cadences < report.delta_star / 1.001] <= allowed).any():
        note += " Shorter intervals dip under it too, but δ* keeps to the paper's grid of cadences."
    return {
        "cadences": cadences.tolist(),
        "factors": factors.tolist(),
        "texts": [duration(cadence) for cadence in cadences],
        "allowed": allowed,
        "marks": list(marks.items()),
        "note": note,
    }


def _cells(report: Report) -> list[list[tuple[str, bool]]]:
    """A table of the pairs' cadences, each with whether it is the selected one."""
    rows = {"": [(f"r = {r}", False) for r in sorted({cell.r for cell in report.cells})]}
    for cell in sorted(report.cells, key=lambda cell: (cell.r, float(cell.gamma))):
        selected = (cell.r, cell.gamma) == (report.r_star, report.gamma_star)
        heading = f"γ = {_gamma(cell.gamma)}"
        rows.setdefault(heading, []).append((duration(cell.cadence), selected))
    return [[(heading, False), *row] for heading, row in rows.items()]


def _symbols(report: Report) -> list[tuple[str, object]]:
    ends = ("∞" if x is None else duration(x) if x else "0" for x in report.delta_range or ())
    return [
        ("δ*", report.delta_star and duration(report.delta_star)),
        ("its 95% range", " to ".join(ends) or None),
        ("kernel order r*", report.r_star),
        ("selected roughness γ*", report.gamma_star and _gamma(report.gamma_star)),
        ("measured roughness", report.gamma_hat and rounded(report.gamma_hat)),
        ("correlation time", report.correlation_time and duration(report.correlation_time)),
        ("quantisation step", report.step and f"{report.step:.6g}"),
        ("clock", report.clock),
        ("status in the JSON", report.status),
    ]


def _gamma(gamma: float | str) -> str:
    return "∞" if gamma == "inf" else f"{gamma:.3g}"


def _axis_names(report: Report) -> list[str]:
    """A joint series' name ends in its fields, unless the application named it."""
    fields = report.series.rpartition("/.")[2].split(",")
    if len(fields) == report.dimensions:
        return [sentences.readable(field) for field in fields]
    return [f"axis {axis + 1}" for axis in range(report.dimensions)]
