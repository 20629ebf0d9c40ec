"""Fills the inbox from an async iterable, as the link does from a broker."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from functools import partial

import numpy as np

from stream_kde.adapters.readings import Delivery, Message, Reading, Value
from stream_kde.adapters.runtime.tasks import Turn
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.clock.stamps import second

Source = AsyncIterable[Reading | Message]


async def feed(source: Source, inbox: Inbox) -> None:
    items, turn = aiter(source), Turn()
    try:
        async for item in items:
            put = _putter(item, inbox)
            while not put():  # noqa: ASYNC110
                await asyncio.sleep(1)
            if turn.over:  # a source that never waits must not hold the event loop
                await turn.give_way()
            await inbox.room.wait()
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()


def _putter(item: Reading | Message, inbox: Inbox) -> Callable[[], bool]:
    """A call that puts the item in the inbox, converted to types that the journal can hold."""
    if isinstance(item, Message):
        delivery = Delivery(str(item.topic), _payload(item.payload), bool(item.retain))
        return partial(inbox.put_messages, [delivery], second(item.received))
    if not isinstance(item, Reading):
        raise TypeError(f"the source should yield Reading or Message, not {type(item).__name__}")
    reading = Reading(str(item.series), _value(item.value), second(item.time))
    return partial(inbox.put_reading, reading, time.time())


def _payload(given: object) -> bytes:
    return (
        bytes(given) if isinstance(given, bytes | bytearray | memoryview) else str(given).encode()
    )


def _value(given: object) -> Value:
    """A number or a tuple of numbers. "21.5" gives 21.5, and None gives NaN, which is a gap."""
    if isinstance(given, float):
        return float(given)
    values = np.asarray(given, dtype=float)
    return tuple(map(float, values)) if values.ndim else float(values)
