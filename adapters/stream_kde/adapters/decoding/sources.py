"""A topic as the decoder knows it: its settings, and what its messages have shown."""

import math
from collections.abc import Collection
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from stream_kde.adapters.decoding.availability import availability_of
from stream_kde.adapters.decoding.field_settings import hinting_keys
from stream_kde.adapters.decoding.joint_fields import Axis
from stream_kde.adapters.decoding.json_rows import Path, Shape
from stream_kde.adapters.decoding.roles.sampled import Verdict
from stream_kde.adapters.decoding.scalars import split_unit, to_number
from stream_kde.adapters.decoding.sparkplug import address_of
from stream_kde.adapters.decoding.vocabulary import Hint, hint_of, path_of_topic
from stream_kde.adapters.names import field_name, source_name
from stream_kde.adapters.settings import TopicSettings

Labels = tuple[tuple[str, str], ...]
POSITION = "#"
"""Stands for an item's place in its array. If that is its identity, it is in the series' name."""


class Learnt(msgspec.Struct, omit_defaults=True):
    """What a topic's messages have shown, and where its study stands. It is saved."""

    verdicts: dict[str, Verdict] = {}  # by `Place.key`
    # Payloads and arrival times. Those with a private or ignored field are kept in memory alone.
    sample: list[tuple[bytes, float]] = []
    whole: bool = False  # The sample holds every message that the topic's series were made from.
    examined: bool = False  # A sample has been completed.
    studying: bool = False
    reviewed: int = 0  # The size of the sample at its last review,
    wait: int = 0  # and the number of messages from then to the next; 0 if none is planned.
    least: int = 0  # After a constant field has changed, the size that the sample has to reach.


class Place:
    """Where in a topic's messages some rows stand: at the top, or as the items of an array."""

    __slots__ = ("is_position", "layouts", "path", "positions", "prefix")

    def __init__(self, path: Path = (), prefix: str = "", *, is_position: bool = False) -> None:
        self.path, self.prefix, self.is_position = path, prefix, is_position
        self.layouts: dict[Shape, Any] = {}
        self.positions: dict[int, Place] = {}

    def key(self, path: Path) -> str:
        """A name for one of the rows' fields, such as `sensors[].value`."""
        return self.prefix + field_name(path)

    def inside(self, path: Path) -> "Place":
        """That of the items in one of the rows' arrays."""
        return Place((*self.path, *path), f"{self.key(path)}[].")

    def at(self, position: int) -> "Place":
        """That of one item, in an array whose items are known by their position."""
        self.positions[position] = Place((*self.path, str(position)), self.prefix, is_position=True)
        return self.positions[position]


class Source:
    def __init__(self, topic: str, settings: TopicSettings, learnt: Learnt) -> None:
        self.topic, self.settings, self.learnt, self.zone = topic, settings, learnt, settings.zone
        self.top = Place()
        self.axes: dict[str, list[Axis]] = {}
        self.address, self.availability = address_of(topic), availability_of(topic)
        self.resends = topic.startswith("zigbee2mqtt")
        self.heard = -math.inf
        self.sample, self.sample_bytes = learnt.sample, 0
        # Its format states the labels; or those and the fields, each of which is a measurement.
        self.states_labels = self.states_fields = self.address is not None
        self.named: Collection[str] | None = None
        """The `@label` keys and `.fields` in the names of the series that it had when opened."""
        self.surprised = False
        """Whether a field that had been constant has changed since the last review."""

    @cached_property
    def devices(self) -> tuple[str, ...]:
        """The starts of its name, any of which may stand for its device."""
        return tuple(accumulate(source_name(self.topic).split("/"), "{}/{}".format))

    def hint(self, path: Path, beside: dict[str, str]) -> Hint:
        alone = path in ((), ("value",))
        keys = path_of_topic(self.topic) if alone else hinting_keys(self.settings, path)
        hint = hint_of(keys, beside)
        if path and alone and hint not in (Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE):
            return Hint.QUANTITY
        if self.states_fields and hint not in (Hint.PRIVATE, Hint.PRIVATE_IF_WHOLE):
            return Hint.MAYBE_TIME if hint in (Hint.CLOCK, Hint.MAYBE_TIME) else Hint.QUANTITY
        return hint

    def number(self, raw: Any) -> float:
        """The number that a cell stands for under these settings, or NaN."""
        settings = self.settings
        bare = split_unit(raw, settings.decimal_comma)[0] if settings.units else raw
        return to_number(bare, settings.booleans, settings.decimal_comma)

    def lay_out_again(self) -> None:
        """Drop all that was derived from the verdicts."""
        self.top.layouts.clear()
