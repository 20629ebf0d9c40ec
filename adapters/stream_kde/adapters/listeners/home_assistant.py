"""Home Assistant's MQTT discovery: a device for each series, whose sensors read its report."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from stream_kde.adapters.listeners.chosen import Chosen
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.storage.folder import status_topic
from stream_kde.adapters.views.sentences import readable
from stream_kde.changes.events import SEVERITIES
from stream_kde.status import Status

_Sensors = dict[str, dict[str, Any]]  # configurations, by the last part of their ids

# A template that gives None makes its sensor "unknown". No template holds a user's text, and no
# configuration holds a number, so a service subscribed to "#" finds no readings in them.
_SECONDS = {"device_class": "duration", "unit_of_measurement": "s", "state_class": "measurement"}
_ALWAYS: _Sensors = {
    "alert": {
        "name": "Alert",
        "device_class": "enum",
        "options": ["learning", "ok", *SEVERITIES],
        "value_template": "{{ value_json.incidents[0].severity if value_json.incidents "
        "else 'ok' if value_json.watched else 'learning' }}",
        "json_attributes_template": "{{ {'kinds': value_json.incidents | map(attribute='event') "
        "| list, 'message': value_json.incidents | map(attribute='sentence') | join(' ')} "
        "| tojson }}",
    },
    "advice": {
        "name": "Advice",
        "value_template": "{{ value_json.summary[0] }}",
        "json_attributes_template": "{{ {'grounds': value_json.summary[1:] | join(' ')} "
        "| tojson }}",
    },
    "interval": {
        "name": "Advised interval",
        **_SECONDS,
        "value_template": "{{ value_json.advice.interval }}",
    },
    "saving": {
        "name": "Saving",
        "unit_of_measurement": "×",
        "state_class": "measurement",
        "value_template": "{{ value_json.advice.saving | round(1) "
        "if value_json.advice.saving else None }}",
    },
    "delta_star": {
        "name": "δ*",
        **_SECONDS,
        "entity_category": "diagnostic",
        "value_template": "{{ value_json.delta_star }}",
    },
    "status": {
        "name": "Status of δ*",
        "device_class": "enum",
        "options": list(Status),
        "entity_category": "diagnostic",
        "value_template": "{{ value_json.status }}",
    },
}
_SPEC: _Sensors = {
    "outside": {
        "name": "Time outside limits",
        "unit_of_measurement": "%",
        "state_class": "measurement",
        "value_template": "{{ (100 * value_json.spec.outside) | round(2) "
        "if value_json.spec else None }}",
    }
}
_QUANTILES: _Sensors = {
    key: {
        "name": name,
        "state_class": "measurement",
        "value_template": f"{{% set x = value_json.quantiles['{share}'] %}}"
        "{{ None if x is none else '%.7g' | format(x) }}",
    }
    for key, name, share in (
        ("p05", "5th percentile", "0.05"),
        ("median", "Median", "0.5"),
        ("p95", "95th percentile", "0.95"),
    )
}


class HomeAssistant(Listener):
    """Announces a series at its first report on each connection, in case the broker forgot it."""

    name = "home_assistant"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.home_assistant
        self._fitted = settings.broker.fitted
        self._availability: dict[str, str] = {}
        self._announced = Chosen[_Sensors](self._settings, "home_assistant")

    def on_start(self, service: Service) -> None:
        # A trial run publishes no status, and its sensors would never be available.
        if not service.settings.service.trial:
            self._availability = {"availability_topic": status_topic(service.settings)}

    def on_connect(self) -> Iterable[Outgoing]:
        self._announced |= {series: {} for series in self._announced}
        return ()

    def follows(self, series: str) -> bool:
        return self._announced.admits(series)

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        if not self._announced.admits(report.series):
            return
        topic = self._fitted(report.topic)
        sensors = _sensors(report, topic)
        if self._announced.get(report.series) == sensors:
            return
        self._announced[report.series] = sensors
        node, name = _node_id(report.series), readable(report.series)
        shared = {
            "state_topic": topic,
            "device": {"identifiers": [node], "name": name, "model": "stream-kde"},
            "origin": {"name": "stream-kde"},
            **self._availability,
        }
        for key, sensor in sensors.items():
            # If Home Assistant republishes these sensors, we recognise them by these ids.
            own = f"{node}_{key}".lower()
            ids = {
                "unique_id": f"{node}_{key}",
                "default_entity_id": f"sensor.{own}",
                "object_id": own,
            }
            payload = msgspec.json.encode({**sensor, **shared, **ids})
            yield Outgoing(self._topic(node, key), payload, retain=True)

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        """An empty configuration removes the sensor."""
        self._announced.pop(series, None)
        node = _node_id(series)
        keys = _ALWAYS | _QUANTILES | _SPEC
        return [Outgoing(self._topic(node, key), b"", retain=True) for key in keys]

    def save(self) -> bytes:
        """The announced series. Without them, each restart could announce `limit` more."""
        return msgspec.msgpack.encode(sorted(self._announced))

    def load(self, data: bytes) -> None:
        for series in msgspec.msgpack.decode(data, type=list[str]):
            if self._announced.admits(series):
                self._announced[series] = {}

    def _topic(self, node: str, key: str) -> str:
        return f"{self._settings.prefix}/sensor/{node}/{key}/config"


def _sensors(report: Report, topic: str) -> _Sensors:
    attributes = {"json_attributes_topic": topic}
    sensors = _ALWAYS | {key: _ALWAYS[key] | attributes for key in ("alert", "advice")}
    if report.dimensions == 1:
        unit = {"unit_of_measurement": report.unit} if report.unit else {}
        sensors |= {key: sensor | unit for key, sensor in _QUANTILES.items()}
    return sensors | _SPEC if report.spec else sensors


def _node_id(series: str) -> str:
    """Ids may hold only ASCII letters, digits, - and _. The digest keeps "a/b" and "a_b" apart."""
    words = "_".join(re.findall("[A-Za-z0-9]+", series))[:60]
    return f"stream_kde_{words}_{hashlib.sha256(series.encode()).hexdigest()[:12]}"
