"""Drops the copies of a message that several of our topic filters match.

Some brokers deliver such a message once for each filter, and others just once. Say two filters
match. With the first kind of broker, identical messages always come in pairs, and the second of
each is dropped. A message that comes alone shows the other kind, and then nothing is dropped.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

from stream_kde.adapters.names import matches
from stream_kde.adapters.readings import Delivery

_AT_ONCE = 1.0  # seconds between a message and its copy, at most
_CONVINCING = 32  # complete sets of copies in a row, after which copies are dropped again
_MOST_TOPICS = 100_000


class Overlaps:
    def __init__(self, filters: Sequence[str]) -> None:
        distinct = set(filters)
        self._possible = any(_overlap(*pair) for pair in combinations(distinct, 2))
        self._covering = lru_cache(_MOST_TOPICS)(
            lambda topic: sum(matches(each, topic) for each in distinct)
        )
        self._runs: dict[str, tuple[int, float, int]] = {}  # the hash of a payload, when, how often
        self._doubt = 0  # complete sets of copies still to be seen before any is dropped again

    def originals(self, deliveries: list[Delivery], now: float) -> list[Delivery]:
        if not self._possible:
            return deliveries
        return [each for each in deliveries if not self._is_copy(each, now)]

    def _is_copy(self, delivery: Delivery, now: float) -> bool:
        # Every broker replays a retained message once a filter, so that shows nothing of its kind.
        if delivery.retain or (covering := self._covering(delivery.topic)) < 2:
            return False
        content, time, length = self._runs.get(delivery.topic, (0, now, 0))
        if length and (content != hash(delivery.payload) or now > time + _AT_ONCE):
            self._doubt = _CONVINCING if length % covering else max(self._doubt - 1, 0)
            length = 0
        if len(self._runs) >= _MOST_TOPICS and not length:
            self._runs.clear()
        self._runs[delivery.topic] = hash(delivery.payload), now, length + 1
        return not self._doubt and length % covering > 0


def _overlap(one: str, other: str) -> bool:
    for mine, theirs in zip([*one.split("/"), None], [*other.split("/"), None], strict=False):
        if "#" in (mine, theirs):
            return True
        if mine != theirs and (None in (mine, theirs) or "+" not in (mine, theirs)):
            return False
    return True
