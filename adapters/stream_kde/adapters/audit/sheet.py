"""The audit as CSV, for a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from msgspec.structs import asdict

from stream_kde.adapters.audit.findings import Finding, audits
from stream_kde.adapters.audit.outcomes import outcome
from stream_kde.adapters.audit.question import Question
from stream_kde.adapters.audit.recommending import WAYS, Decision
from stream_kde.adapters.audit.totals import total
from stream_kde.adapters.names import source_of

_LOST = "total_error", "peak_error", "periods_held", "crossings_missed"
_IN_UNITS = "typical", "worst", "peak", "peak_kept"
_COLUMNS = (
    *("row", "series", "device", "interval", "readings", "kept", "saving", "limited_by"),
    *("bytes", "bytes_kept", "kind", "settled", "period", "error", "limit", "tried", "held"),
    *(*_IN_UNITS, "reason", "advised_interval", "remaining", "saved"),
    *("periods", "crossings", *_LOST, "interval_bill", "deadband", "heartbeat"),
    *(f"{way}_{key}" for way in WAYS[1:] for key in ("messages", "saving", *_LOST, "bill")),
    *("use", "why", "messages_now", "messages_after", "bill_now", "bill_after"),
)
# What a spreadsheet would run as a formula, or read as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'].*|[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*|true|false", re.I | re.S)

_Row = dict[str, Any]


def to_csv(findings: Mapping[str, Finding], question: Question) -> bytes:
    """A row for each series as if it were sent alone, then for each device, then the total."""
    rows, decisions = [_series(*each) for each in findings.items()], []
    for name, decision, own in audits(findings):
        limited_by = next((as_text(series) for series in own if own[series].limits), None)
        settled = not any(each.provisional for each in own.values())
        row = {"row": "device", "series": as_text(name), "limited_by": limited_by}
        rows.append(row | {"settled": settled} | _device(decision, question))
        decisions.append(decision)
    rows.append({"row": "total", "series": "total"} | _figures(decisions, question))
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for each in rows:
        writer.writerow({k: f"{v:.10g}" if isinstance(v, float) else v for k, v in each.items()})
    # Excel reads a file as UTF-8 only if it starts with a byte order mark.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def as_text(series: str) -> str:
    """A name as its owner wrote it, in a form that a spreadsheet keeps as text."""
    name = unquote(series)
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def _series(series: str, finding: Finding) -> _Row:
    advice, alone = finding.advice, finding.alone
    row = asdict(advice) | {"advised_interval": advice.interval}
    if alone and advice.interval:
        row |= _device(alone, Question()) | {"bytes": None, "bytes_kept": None}
        row["deadband"] = min(alone.tolerances.values(), default=None)
        if alone.interval and (losses := [*alone.ways["interval"].losses.values()]):
            row |= {key: x for key in _IN_UNITS if not math.isnan(x := getattr(losses[0], key))}
    return row | {"row": "series", "series": as_text(series), "device": as_text(source_of(series))}


def _device(decision: Decision, question: Question) -> _Row:
    return _figures([decision], question) | {
        "interval": decision.interval or decision.seconds / max(decision.now, 1) or None,
        "period": decision.period,
        "heartbeat": decision.heartbeat if "deadband" in decision.ways else None,
        "use": decision.best() or "keep",
        "why": unquote(decision.why()),
    }


def _figures(decisions: Sequence[Decision], question: Question) -> _Row:
    """A row's figures. The interval's columns have no prefix (`saving`, but `relay_saving`)."""
    by_way = {way: outcome(decisions, way, question) for way in ("now", "best", *WAYS)}
    now, best, interval, deadband, _ = by_way.values()
    row = {f"{way}_{key}": x for way in WAYS for key, x in by_way[way]._asdict().items()}
    row |= interval._asdict() | {"kept": interval.messages, "bytes_kept": interval.size}
    if deadband.periods and not interval.periods:  # keeping the present rate loses nothing
        row |= dict.fromkeys(_LOST, 0) | {"periods_held": deadband.periods}
    row |= {"periods": deadband.periods, "crossings": deadband.crossings}
    recorded = total([each.device for each in decisions])
    row |= {"readings": recorded.messages, "bytes": recorded.size and round(recorded.size)}
    row |= {"messages_now": now.messages, "messages_after": best.messages}
    return row | {"bill_now": now.bill, "bill_after": best.bill}
