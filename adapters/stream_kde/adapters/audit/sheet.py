"""The audit as CSV, for a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from msgspec.structs import asdict

from stream_kde.adapters.audit.findings import Finding, by_device
from stream_kde.adapters.audit.recommending import WAYS, Decision, Prices
from stream_kde.adapters.names import source_of

_LOST = "total_error", "peak_error", "periods_held", "crossings_missed"
_OF_A_WAY = "messages", "saving", *_LOST, "bill"
_COLUMNS = (
    *("row", "series", "device", "interval", "readings", "kept", "saving", "limited_by"),
    *("bytes", "bytes_kept", "kind", "settled", "period", "error", "limit", "tried", "held"),
    *("typical", "worst", "peak", "peak_kept", "reason", "advised_interval", "remaining", "saved"),
    *("periods", "crossings", *_LOST, "interval_bill", "deadband", "heartbeat"),
    *(f"{way}_{figure}" for way in WAYS[1:] for figure in _OF_A_WAY),
    *("use", "why", "messages_now", "messages_after", "bill_now", "bill_after"),
)
# The interval's figures go by their plain names.
_PLAIN = {"interval_messages": "kept"} | {f"interval_{key}": key for key in ("saving", *_LOST)}
_SUMMED = re.compile(r"readings|kept|bytes.*|.*(?:messages|bill|crossings).*")
# What a spreadsheet would run as a formula, or read as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'].*|[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*|true|false", re.I | re.S)

_Row = dict[str, Any]


def to_csv(findings: Mapping[str, Finding], prices: Prices) -> bytes:
    """A row for each series as if it were sent alone, then for each device, then the total."""
    devices = [_device(name, own, prices) for name, own in by_device(findings).items()]
    rows = [*(_series(*each) for each in findings.items()), *devices, _total(devices)]
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: f"{v:.10g}" if isinstance(v, float) else v for k, v in row.items()})
    # Excel takes a file for UTF-8 only if it has the mark.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def as_text(series: str) -> str:
    """A name as its owner wrote it, in a form that a spreadsheet keeps as text."""
    name = unquote(series)
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def _series(series: str, finding: Finding) -> _Row:
    advice, alone = finding.advice, finding.alone
    row = asdict(advice) | {"advised_interval": advice.interval}
    if alone and advice.interval:
        row |= _figures(alone, Prices()) | {
            "deadband": min(alone.tolerances.values(), default=None)
        }
        if alone.interval and (losses := list(alone.ways["interval"].losses.values())):
            row |= {
                key: getattr(losses[0], key) for key in ("typical", "worst", "peak", "peak_kept")
            }
    return row | {"row": "series", "series": as_text(series), "device": as_text(source_of(series))}


def _device(name: str, findings: Mapping[str, Finding], prices: Prices) -> _Row:
    decision = next(iter(findings.values())).decision
    limited_by = next((series for series, each in findings.items() if each.limits), None)
    size, size_kept = decision.device.size, decision.size("interval")
    return _figures(decision, prices) | {
        "row": "device",
        "series": as_text(name),
        "limited_by": limited_by and as_text(limited_by),
        "settled": not any(each.provisional for each in findings.values()),
        "bytes": size and round(size),
        "bytes_kept": size_kept and round(size_kept),
    }


def _figures(decision: Decision, prices: Prices) -> _Row:
    best, priced = decision.best(), any(prices)
    row: _Row = {
        "interval": decision.interval or decision.seconds / max(decision.now, 1) or None,
        "readings": decision.device.messages,
        "period": decision.period,
        "heartbeat": decision.heartbeat if "deadband" in decision.ways else None,
        "use": best or "keep",
        "why": unquote(decision.why()),
        "messages_now": decision.now,
        "messages_after": decision.kept(best),
        "bill_now": decision.bill(None, prices) if priced else None,
        "bill_after": decision.bill(best, prices) if priced else None,
    }
    for name in WAYS:
        figures = {"messages": decision.kept(name), "saving": decision.saving(name)}
        figures |= {"bill": decision.bill(name, prices)} if priced else {}
        if "relay" in decision.ways:  # it was tried on the rows
            way, relay = decision.ways[name], decision.ways["relay"]
            row |= {"periods": relay.held[1], "crossings": relay.summed("crossings")}
            figures |= {key: way.worst(key) for key in ("total_error", "peak_error")}
            figures["periods_held"] = way.held[0] if way.losses else row["periods"]
            figures["crossings_missed"] = way.summed("crossings_missed")
        row |= {_PLAIN.get(f"{name}_{key}", f"{name}_{key}"): x for key, x in figures.items()}
    return row


def _total(devices: list[_Row]) -> _Row:
    """Counts add up, if every device's are known. An error is that of the worst device."""
    row: _Row = {"row": "total", "series": "total"}
    for key in _COLUMNS:
        figures = [each[key] for each in devices if each.get(key) is not None]
        if key.endswith("_error"):
            row[key] = max(figures, default=None)
        elif _SUMMED.fullmatch(key) and (len(figures) == len(devices) or "crossings" in key):
            row[key] = sum(figures)
    for kept in "kept", "deadband_messages", "relay_messages":
        saving = kept.replace("kept", "saving").replace("messages", "saving")
        row[saving] = row["messages_now"] / row[kept] if row[kept] else 1.0
    return row
