"""The audit as CSV, for a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from msgspec.structs import asdict

from stream_kde.adapters.audit.findings import Finding
from stream_kde.adapters.audit.totals import Device, total
from stream_kde.adapters.names import source_of

_COLUMNS = (
    *("row", "series", "device", "interval", "readings", "kept", "saving", "limited_by"),
    *("bytes", "bytes_kept", "kind", "settled", "period", "error", "limit", "tried", "held"),
    *("typical", "worst", "peak", "peak_kept", "reason"),
)
_DEADBAND = "deadband", "heartbeat", "deadband_messages"
# What a spreadsheet would run as a formula, or read as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'].*|[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*|true|false", re.I | re.S)


def to_csv(findings: Mapping[str, Finding], devices: list[Device]) -> bytes:
    """A row for each series, then for each device, whose readings are messages, then the total."""
    with_deadband = any(finding.deadband for finding in findings.values())
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS + _DEADBAND * with_deadband, extrasaction="ignore")
    writer.writeheader()
    rows = [_series(*each) for each in findings.items()]
    rows += [*(_device("device", each) for each in devices), _device("total", total(devices))]
    for row in rows:
        writer.writerow({k: f"{v:.10g}" if isinstance(v, float) else v for k, v in row.items()})
    # Excel takes a file for UTF-8 only if it has the mark.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _series(series: str, finding: Finding) -> dict[str, Any]:
    advice, band = finding.advice, finding.deadband
    row = asdict(advice) | (asdict(advice.loss) if advice.loss else {})
    if band:
        row |= zip(_DEADBAND, (band.deadband, band.heartbeat, band.messages), strict=True)
    return row | {"row": "series", "series": as_text(series), "device": as_text(source_of(series))}


def _device(kind: str, device: Device) -> dict[str, Any]:
    return {
        "row": kind,
        "series": as_text(device.name),
        "interval": device.interval,
        "readings": device.messages,
        "kept": device.kept,
        "saving": device.saving,
        "limited_by": device.limited_by and as_text(device.limited_by),
        "bytes": device.size and round(device.size),
        "bytes_kept": device.kept_size and round(device.kept_size),
    }


def as_text(series: str) -> str:
    """A name as its owner wrote it, in a form that a spreadsheet keeps as text."""
    name = unquote(series)
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
