"""The events that users get: one when an incident is raised, and one when it is cleared."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

Kind = Literal["level", "spread", "shape"]
Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
LINK = "$link"
"""The `series` of a silence of all sensors. MQTT reserves `$`, so no user's topic clashes."""


class _Event(msgspec.Struct, tag_field="event", tag=str.lower, kw_only=True):
    """An incident began at `time`, or ended then if it is not `active`. Times are in seconds.

    `size` is in the sensor's unit, or in seconds for `Stuck` and `Silence`.
    """

    series: str
    time: float
    noticed: float = 0.0
    active: bool = True
    severity: Severity = "warning"
    size: float = 0.0
    sentence: str = ""
    axis: int = 0  # which field of a joint series


class Anomaly(_Event, kw_only=True):
    """An excursion of `count` readings far beyond the usual range. `value` is the furthest."""

    value: float
    score: float
    count: int


class Drift(_Event, kw_only=True):
    """The series' status has become `drifting`."""

    drifting: bool
    reason: str


class Change(_Event, kw_only=True):
    """A lasting change, with the mean `before` and `after` it, and their difference, `shift`.

    `gap` is about the largest difference between the two cdfs.
    """

    kind: Kind
    gap: float
    shift: float
    before: float
    after: float


class Limit(_Event, kw_only=True):
    """The value has passed `limit`, an end of the setting `spec`. `value` is the furthest."""

    value: float
    limit: float


class Stuck(_Event, kw_only=True):
    """The series has stood at `value` for far longer than it usually stands still."""

    value: float


class Silence(_Event, kw_only=True):
    """Nothing came from `count` series for `age` seconds after `since`.

    `series` names one of them, the topic that they all lie under, or `LINK`.
    """

    silent: bool
    since: float
    age: float
    count: int = 1


Event = Anomaly | Change | Drift | Limit | Silence | Stuck


def kind_of(event: Event) -> str:
    """Its `event` in JSON, such as "change"."""
    return type(event).__name__.lower()


def worst_first(events: Iterable[Event]) -> list[Event]:
    """By severity, and then the newest first."""
    return sorted(events, key=lambda each: (-SEVERITIES.index(each.severity), -each.time))
