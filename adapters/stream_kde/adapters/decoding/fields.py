"""The fields of a topic's messages: their names, and which of them are wanted.

A device sends the same keys every time, so each decision is made once and kept in a tree.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple
from zoneinfo import ZoneInfo

from stream_kde.adapters.decoding.joint import Axis
from stream_kde.adapters.decoding.labels import BareIds, Device, id_key, may_label
from stream_kde.adapters.decoding.vocabulary import HEADER_CLOCKS, Role, clock_rank, role_of
from stream_kde.adapters.names import MAIN_FIELD, series_name, source_name
from stream_kde.adapters.settings import TopicSettings


def selects(patterns: Iterable[str], field: str) -> bool:
    """Whether a dotted field name is one of these names or matches one as a glob."""
    return any(field == pattern or fnmatchcase(field, pattern) for pattern in patterns)


class Topic:
    """A topic's settings, in the form that decoding needs."""

    __slots__ = ("axes", "name", "settings", "structural", "zone")

    def __init__(self, name: str, settings: TopicSettings) -> None:
        self.name = name
        self.settings = settings
        self.zone = ZoneInfo(settings.timezone) if settings.timezone else None
        named = (settings.time, settings.step, settings.rate, *(settings.identity or ()))
        self.structural = tuple(f".{key}" for key in named if isinstance(key, str))
        self.axes: dict[str, list[Axis]] = {}


class Keys(NamedTuple):
    """What the keys of one object are."""

    clocks: tuple[str, ...]
    labelled: bool
    id_key: str | None
    is_block: bool
    fields: tuple[tuple[str, "Field"], ...]


class Field:
    """A place in a topic's messages, which may hold a number, an object or an array."""

    __slots__ = (
        *("_included", "_labels", "_other", "bare_ids", "branches", "device", "layouts"),
        *("may_be_time", "ordinary", "path", "series", "topic", "visited", "wanted"),
    )

    def __init__(
        self,
        topic: Topic,
        device: Device = (),
        path: tuple[str, ...] = (),
        parent: "Field | None" = None,
    ) -> None:
        self.topic, self.device, self.path = topic, device, path
        source = source_name(topic.name, device)
        self.series = series_name(source, path)
        self.layouts: dict[tuple[str, ...], Keys] = {}
        self.branches: dict[str | Device, Field] = {}
        self.bare_ids: BareIds | None = None
        self._labels: tuple[str, ...] = ()

        settings, dotted = topic.settings, ".".join(path) or MAIN_FIELD
        include, joint = settings.include, settings.joint or ()
        role = role_of(path[-1]) if path else Role.MEASUREMENT
        axes = [
            Axis(
                series_name(source, *(tuple(member.split(".")) for member in members)),
                members.index(dotted),
                len(members),
            )
            for members in joint
            if dotted in members
        ]
        if axes:
            topic.axes[self.series] = axes
        # Naming a field takes it even if it looks like an identifier; a final `*` does not.
        named = bool(axes) or selects((p for p in include or () if p[-1:] != "*"), dotted)
        self._other: bool = role is Role.OTHER and not named
        self._included: bool = include is None or named or selects(include, dotted)
        if parent is not None and parent.path:
            self._other |= parent._other and not named
            self._included |= parent._included
        excluded = selects(settings.exclude or (), dotted)
        excluded |= f".{dotted}".endswith(topic.structural)
        self.visited = not excluded and not (self._other and not include and not joint)
        self.wanted = self._included and not self._other and not excluded
        self.may_be_time = role is Role.MEASUREMENT_OR_TIME and not named
        self.ordinary = self.wanted and not self.may_be_time

    def child(self, key: str) -> "Field":
        return Field(self.topic, self.device, (*self.path, key), self)

    def of_device(self, device: Device) -> "Field":
        """The same place in the messages of one device among several."""
        twin = Field(self.topic, self.device + device, self.path)
        twin._other, twin._included = self._other, self._included
        twin._labels = tuple(key for key, _ in device)
        return twin

    def lay_out(self, keys: tuple[str, ...]) -> Keys:
        settings = self.topic.settings
        if settings.clock == "arrival":
            clocks: tuple[str, ...] = ()
        elif settings.time is not None:
            present = settings.time in keys or settings.time.partition(".")[0] in keys
            clocks = (settings.time,) if present else ()
        else:
            ranked = [(rank, key) for key in keys if (rank := clock_rank(key)) is not None]
            clocks = tuple(key for _, key in sorted(ranked))
            clocks += tuple(key for key in HEADER_CLOCKS if key.partition(".")[0] in keys)
        implicit_block = "t0" in keys and "dt" in keys
        spent = (*self._labels, "dt") if implicit_block else self._labels
        children = ((key, self.child(key)) for key in keys if key not in spent)
        bare_id = id_key(keys) if settings.identity is None else None
        return Keys(
            clocks,
            may_label(keys, settings.identity) or bool(bare_id),
            bare_id,
            implicit_block or settings.step is not None or settings.rate is not None,
            tuple((key, child) for key, child in children if child.visited),
        )
