"""What the page is told about the whole fleet: a row for each series, and their total."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec

from stream_kde.adapters.audit.totals import Device, by_device, device_of, total
from stream_kde.adapters.names import topic_of
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Traffic
from stream_kde.adapters.views import sentences
from stream_kde.adapters.views.sentences import readable
from stream_kde.changes.events import kind_of
from stream_kde.display import words
from stream_kde.wording import duration


class Incident(msgspec.Struct, frozen=True, gc=False):
    """An open incident. `since` is by our own clock, because the device's may be wrong."""

    kind: str
    severity: str
    sentence: str
    since: float


class Row(msgspec.Struct, frozen=True, gc=False):
    """`figures` are the saving, the spacing and δ* as text; the numbers are for sorting and CSV."""

    series: str
    name: str
    device: str
    field: str
    action: str = "-"
    figures: tuple[str, str, str] = ("-", "-", "-")
    slowed: bool = False
    kind: str = "varying"
    readings: int = 0
    kept: int = 0
    interval: float | None = None
    saving: float | None = None
    spacing: float | None = None
    delta_star: float | None = None
    heard: float | None = None
    silent: bool = False
    incidents: tuple[Incident, ...] = ()  # worst first, and none of them a silence
    watched: bool = False
    watched_from: float | None = None


def unreported(series: str) -> Row:
    """The row of a series with no report yet. Both `a/b/.c` and `a/b/c` are of device `a/b`."""
    device, _, field = series.partition("/.") if "/." in series else series.rpartition("/")
    return Row(series, readable(series), readable(device), readable(field) or "/")


def row_of(report: Report) -> Row:
    advice, spacing = report.advice, report.now_every
    behind = report.heard - (report.end or report.heard)
    incidents = [
        Incident(kind_of(each), each.severity, each.sentence, each.time + behind)
        for each in report.incidents
        if kind_of(each) != "silence"
    ]
    return msgspec.structs.replace(
        unreported(report.series),
        action=report.action,
        figures=(
            words.saving(advice),
            duration(spacing) if spacing else "-",
            words.knee(report.status, report.delta_star),
        ),
        slowed=words.slows(advice),
        kind=advice.kind,
        readings=advice.readings,
        kept=advice.kept,
        interval=advice.interval,
        saving=advice.saving,
        spacing=spacing,
        delta_star=report.delta_star,
        heard=report.heard,
        silent=report.silence is not None,
        incidents=tuple(incidents),
        watched=report.watched,
        watched_from=report.watched_from and report.watched_from + behind,
    )


def totals(rows: Mapping[str, Row], traffic: Mapping[str, Traffic]) -> dict[str, Any]:
    """The whole fleet's saving, and for each device with several fields, which one limits it."""
    devices, remarks = [], {}
    for name, fields in by_device(rows).items():
        devices.append(device := device_of(fields, traffic.get(unquote(topic_of(name)))))
        if device.limited_by and len(fields) > 1:
            remarks[readable(name)] = _remark(device, rows[device.limited_by])
    return {"total": sentences.total_sentence(total(devices)), "devices": remarks}


def _remark(device: Device, demanding: Row) -> str:
    if device.interval and device.saving > 1:
        return f"whole message every {duration(device.interval)}, set by {demanding.field}"
    return f"whole message keeps its rate, set by {demanding.field}"


def notes(skipped: Mapping[str, int], assumed: Sequence[str]) -> dict[str, Any]:
    """What was skipped or assumed while reading."""
    lost = sum(skipped.values())
    title = "How the input was read" + f", and what was skipped ({lost:,})" * (lost > 0)
    return {"notes_title": title, "notes": [*assumed, *sentences.skipped(skipped)]}
