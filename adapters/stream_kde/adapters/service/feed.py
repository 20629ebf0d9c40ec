"""Fills the inbox from an async iterable, as the link does from a broker."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from functools import partial

from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.tasks import Turn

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
    """Types are settled here, so that the journal never holds what cannot be read back."""
    if isinstance(item, Message):
        delivery = str(item.topic), bytes(item.payload), bool(item.retain)
        return partial(inbox.put_messages, [delivery], float(item.received))
    if not isinstance(item, Reading):
        raise TypeError(f"the source should yield Reading or Message, not {type(item).__name__}")
    value = tuple(map(float, item.value)) if isinstance(item.value, Iterable) else float(item.value)
    reading = Reading(str(item.series), value, float(item.time))
    return partial(inbox.put_reading, reading, time.time())
