"""A `[[control]]` table: which devices may be told their interval, and how."""

import json
import re
from functools import cache
from string import Template
from typing import Annotated, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec.structs import force_setattr

from stream_kde.adapters.names import matches, topic_of
from stream_kde.adapters.settings.duration_keys import DURATION

Seconds = Annotated[float, msgspec.Meta(ge=1e-3, le=1e9), DURATION]

_TASMOTA = {
    "sensors": "tele/$device/SENSOR",
    "topic": "cmnd/$device/TelePeriod",
    "step": 1.0,
    "ignore": tuple(
        f"ENERGY.{name}*" for name in ("*Total", "Today", "Yesterday", "Period", "Export", "Import")
    ),
}
# The seconds that TelePeriod takes. Below them, 0 stops telemetry and 1 resets the interval.
TASMOTA_RANGE = 10, 3600
_ONE_LEVEL = re.compile(r"[^/+#$\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]+")
_PLAIN_WORD = re.compile(r"\w[\w.-]*")
_LABEL = re.compile(r"/@[^=]*=([^,/]*)")


class Command(NamedTuple):
    topic: str
    payload: str


class ControlSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`topic` and `payload` are templates of $device, $seconds and $milliseconds."""

    minimum: Seconds
    maximum: Seconds
    preset: Literal["tasmota"] | None = None
    sensors: str = ""
    topic: str = ""
    payload: str = "$seconds"
    step: Seconds | None = None
    ignore: tuple[str, ...] | None = None
    hysteresis: Annotated[float, msgspec.Meta(ge=1, le=10)] = 1.25
    rest: Annotated[float, msgspec.Meta(gt=0, le=1e9), DURATION] = 60.0
    checking: Annotated[float, msgspec.Meta(ge=1e-4, le=0.5)] = 0.02
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.preset:
            for key, value in _TASMOTA.items():
                if getattr(self, key) in (None, ""):
                    force_setattr(self, key, value)
            if self.minimum < TASMOTA_RANGE[0] or self.maximum > TASMOTA_RANGE[1]:
                raise ValueError("Tasmota takes intervals from {} to {} s".format(*TASMOTA_RANGE))
        if not self.minimum < self.maximum:
            raise ValueError("minimum must be below maximum")
        if self.step and abs(self.minimum / self.step - round(self.minimum / self.step)) > 1e-6:
            raise ValueError(f"minimum must be a multiple of the step, {self.step:g}")
        if not (self.sensors and self.topic):
            raise ValueError("give sensors and topic, or a preset")
        self._check_templates()

    @property
    def sensor_filter(self) -> str:
        return _as_filter(self.sensors)

    @property
    def command_filter(self) -> str:
        return _as_filter(self.topic)

    def device_of(self, series: str) -> str:
        """A device's name: its topic's `$device` level, else its payload's identifier, else ''."""
        if "$device" in (levels := self.sensors.split("/")):
            return unquote(topic_of(series).split("/")[levels.index("$device")])
        label = _LABEL.search(series)
        return unquote(label[1]) if label else ""

    def command(self, device: str, interval: float) -> Command:
        """Raises ValueError for a name that could alter the command, such as `a/b` in a topic."""
        topic, payload = Template(self.topic), Template(self.payload)
        if "device" in topic.get_identifiers() and not _ONE_LEVEL.fullmatch(device):
            raise ValueError(f"the name {device!r} cannot be one level of a topic")
        is_json = self._is_json
        if "device" in payload.get_identifiers() and not (
            device if is_json else _PLAIN_WORD.fullmatch(device)
        ):
            raise ValueError(f"the name {device!r} cannot be one word of a payload")
        numbers = {"seconds": f"{interval:.10g}", "milliseconds": round(1000 * interval)}
        quoted = json.dumps(device)[1:-1] if is_json else device
        return Command(
            topic.substitute(numbers, device=device), payload.substitute(numbers, device=quoted)
        )

    @property
    def _is_json(self) -> bool:
        return self.payload.lstrip().startswith(("{", "[", '"'))

    def _check_templates(self) -> None:
        levels = self.sensors.split("/")
        if "#" in levels[:-1] or any(
            re.search("[$+#]", level) for level in levels if level not in ("$device", "+", "#")
        ):
            raise ValueError("in sensors, $device, + and a final # each stand for a whole level")
        try:
            example, other = self.command("name", 1.0), self.command("name", 2.0)
        except (KeyError, ValueError):
            raise ValueError(
                "a template may hold $device, $seconds and $milliseconds, and $$ for a $"
            ) from None
        if example == other:
            raise ValueError("the command needs $seconds or $milliseconds")
        if re.search(r"[+#\x00]", example.topic):
            raise ValueError("topic must be one topic, without + or #")
        if matches(self.command_filter, self.sensor_filter):
            raise ValueError("topic would cover the sensors' own messages")
        if self._is_json:
            try:
                json.loads(example.payload)
            except ValueError:
                raise ValueError("payload is not valid JSON; $device needs quotes") from None


@cache
def _as_filter(template: str) -> str:
    levels = map(Template, template.split("/"))
    return "/".join("+" if level.get_identifiers() else level.safe_substitute() for level in levels)
