"""Fills the inbox from an async iterable, as the link does from a broker."""

import time
from collections.abc import AsyncGenerator, AsyncIterable
from functools import partial

import numpy as np

from stream_kde.adapters.readings import Delivery, Message, Reading, Value
from stream_kde.adapters.runtime.tasks import Turn, until
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.clock.stamps import second

Source = AsyncIterable[Reading | Message]


async def feed(source: Source, inbox: Inbox) -> None:
    items, turn = aiter(source), Turn()
    try:
        async for item in items:
            await until(partial(_put, item, inbox))
            await turn.give_way()  # a source that never waits must not hold the event loop
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()


def _put(item: Reading | Message, inbox: Inbox) -> bool:
    """Convert an item to the types that the journal holds. False if the inbox cannot take it."""
    if inbox.is_full():
        return False
    if isinstance(item, Message):
        is_binary = isinstance(item.payload, bytes | bytearray | memoryview)
        payload = bytes(item.payload) if is_binary else str(item.payload).encode()
        delivery = Delivery(str(item.topic), payload, bool(item.retain))
        return inbox.put_messages([delivery], second(item.received))
    if not isinstance(item, Reading):
        raise TypeError(f"the source should yield Reading or Message, not {type(item).__name__}")
    reading = Reading(str(item.series), _value(item.value), second(item.time))
    return inbox.put_reading(reading, time.time())


def _value(given: object) -> Value:
    """A number or a tuple of numbers. "21.5" gives 21.5, and None gives NaN, which is a gap."""
    if isinstance(given, float):
        return float(given)
    values = np.asarray(given, dtype=float)
    return tuple(map(float, values)) if values.ndim else float(values)
