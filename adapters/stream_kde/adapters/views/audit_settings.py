"""The audit as settings to paste into Tasmota, ESPHome, Zigbee2MQTT or the relay."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from stream_kde.adapters.audit.findings import Finding, audits
from stream_kde.adapters.audit.recommending import Decision
from stream_kde.adapters.names import fields_of, topic_of
from stream_kde.adapters.settings.control import TASMOTA_RANGE
from stream_kde.adapters.views.sentences import printable, readable
from stream_kde.settings import DEFAULT_ERROR
from stream_kde.wording import rounded

_ON_THE_DEVICE = "interval", "deadband"
# Tasmota's PowerDelta is a percentage up to 100, and above that watts plus 100.
_WATTS_FROM, _MOST_POWER_DELTA = 100, 32_000
# By Zigbee2MQTT's name for a field: its cluster, its attribute, and raw units to one of its own.
_ZIGBEE = {
    "temperature": ("msTemperatureMeasurement", "measuredValue", 100),
    "humidity": ("msRelativeHumidity", "measuredValue", 100),
    "soil_moisture": ("msSoilMoisture", "measuredValue", 100),
    "pressure": ("msPressureMeasurement", "measuredValue", 1),
    "power": ("haElectricalMeasurement", "activePower", 1),
}
_LONGEST_ZIGBEE = 65_534  # seconds: one more turns reporting off
_RELAY_DEFAULTS = {"period": 86_400, "heartbeat": 3_600, "error": DEFAULT_ERROR}
_PROMISE_BY_KEY = {
    "tolerance": "tolerance",
    "total_error": "total",
    "peak_error": "peaks",
    "lag_error": "lag",
}
_ADVICE = {
    "tasmota": "Paste each into its device's console. Leave out any device that uses deep sleep.",
    "esphome": "Add each to its sensor, after the filters that convert its value.",
    "zigbee2mqtt": "Wake a battery device first, and check its endpoint, which is taken to be 1.",
    "relay": "Save this, and run: stream-kde relay --config FILE --broker URL --to URL",
}


def settings_for(system: str, findings: Mapping[str, Finding]) -> Iterator[str]:
    """Lines of settings, and comments that start with `#`."""
    yield f"# {_ADVICE[system]}"
    if system == "relay":
        topics = dict.fromkeys(_quoted(unquote(topic_of(name))) for name in findings)
        yield f"[broker]\ntopics = [{', '.join(topics)}]"
    for name, decision, own in audits(findings):
        way = "relay" if system == "relay" else _way_on_device(decision)
        if not (way and decision.saves(way)):
            yield "\n" + _comment(f"{name}: leave it as it is. {decision.why()}")
            continue
        fault = decision.against(way)
        doubt = " This is provisional." * any(each.provisional for each in own.values())
        saving = f"{rounded(decision.saving(way))} times fewer messages"
        yield "\n" + _comment(f"{name}: {saving}{f', but it {fault}' * bool(fault)}.{doubt}")
        if system == "tasmota":
            yield from _tasmota(decision, way)
        for series, finding in own.items():
            if system == "relay":
                yield from _relay(series, finding)
            elif system != "tasmota":
                yield from _for_field(system, series, decision, way)


def _way_on_device(decision: Decision) -> str | None:
    """The best sound way, or else one that at least keeps the totals and the crossings."""
    if (best := decision.best(_ON_THE_DEVICE)) or decision.chosen:
        return best
    # Prefer the deadband: at worst it distorts the distribution, while an interval misses peaks.
    for name in filter(decision.saves, reversed(_ON_THE_DEVICE)):
        way = decision.ways[name]
        if way.keeps_totals and not any(each.crossings_missed for each in way.losses.values()):
            return name
    return None


def _tasmota(decision: Decision, way: str) -> Iterator[str]:
    seconds = decision.interval if way == "interval" and decision.interval else decision.heartbeat
    if seconds < TASMOTA_RANGE[0]:
        yield _comment(f"Tasmota cannot report every {seconds:g} s.")
        return
    yield f"TelePeriod {min(seconds, TASMOTA_RANGE[1]):.0f}"
    if way == "deadband" and decision.tolerances:
        watts = max(math.floor(min(decision.tolerances.values())), 1)
        yield f"PowerDelta {min(_WATTS_FROM + watts, _MOST_POWER_DELTA)}"


def _for_field(system: str, series: str, decision: Decision, way: str) -> Iterator[str]:
    field = fields_of(series)
    tolerance = decision.tolerances.get(field) if way == "deadband" else None
    seconds = decision.heartbeat if way == "deadband" else decision.interval or 0.0
    if way == "deadband" and tolerance is None:
        yield _comment(f"{field} has no tolerance: give one with --tolerance.")
    elif system == "esphome":
        yield from [_comment(field)] * bool(field)
        yield _esphome(seconds, tolerance)
    else:
        yield _zigbee2mqtt(series, seconds, tolerance, decision.seconds / decision.now)


def _esphome(seconds: float, tolerance: float | None) -> str:
    throttle = f"{seconds:.0f}s" if seconds >= 1 else f"{seconds * 1e3:g}ms"
    if tolerance is None:
        return f"filters:\n  - throttle: {throttle}"
    # Filters in a plain list must all pass, which would hold back both changes and heartbeats.
    return f"filters:\n  - or:\n      - throttle: {throttle}\n      - delta: {tolerance:.10g}"


def _zigbee2mqtt(series: str, seconds: float, tolerance: float | None, spacing: float) -> str:
    field, topic = unquote(fields_of(series)), unquote(topic_of(series))
    if not field:  # each attribute has a topic of its own
        topic, _, field = topic.rpartition("/")
    if field not in _ZIGBEE or seconds < 1:
        return _comment(f"{field}: no setting is known.")
    base, _, name = topic.partition("/") if "/" in topic else ("zigbee2mqtt", "", topic)
    (cluster, attribute, scale), longest = _ZIGBEE[field], min(int(seconds), _LONGEST_ZIGBEE)
    request = {
        "id": name,
        "endpoint": 1,
        "cluster": cluster,
        "attribute": attribute,
        "minimum_report_interval": min(max(round(spacing), 1), longest)
        if tolerance is not None
        else longest,
        "maximum_report_interval": longest,
        "reportable_change": max(math.floor(scale * (tolerance or 0) + 1e-6), 1),
    }
    command = f"{printable(base)}/bridge/request/device/reporting/configure"
    return shlex.join(["mosquitto_pub", "-t", command, "-m", json.dumps(request)])


def _relay(series: str, finding: Finding) -> Iterator[str]:
    """A table of the keys that differ from the relay's defaults, if any do."""
    decision, error = finding.decision, finding.advice.error
    keys = {"period": decision.period, "heartbeat": decision.heartbeat, "error": error}
    keys |= {key: finding.promises.get(promise) for key, promise in _PROMISE_BY_KEY.items()}
    lines = [f"{key} = {x:.10g}" for key, x in keys.items() if x != _RELAY_DEFAULTS.get(key)]
    lines += [f"spec = {list(finding.spec)}"] if finding.spec else []
    if lines:
        yield f"[topic.{_quoted(series if topic_of(series) != series else unquote(series))}]"
        yield from lines


def _comment(text: str) -> str:
    return f"# {printable(readable(text))}"


def _quoted(text: str) -> str:
    """As a TOML string."""
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'
