"""Running asyncio tasks side by side, without exception groups or leftover tasks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

_TURN_SECONDS = 0.005


class Turn:
    """A time slice. Long work on the event loop calls `give_way` after each step."""

    def __init__(self) -> None:
        self._end = time.monotonic() + _TURN_SECONDS

    @property
    def over(self) -> bool:
        return time.monotonic() > self._end

    async def give_way(self) -> None:
        """If the turn is over, let other tasks run, and begin another."""
        if self.over:
            await asyncio.sleep(0)
            self._end = time.monotonic() + _TURN_SECONDS


async def first_to_end(*jobs: Awaitable[object]) -> None:
    """Run until one job returns or raises, then cancel the others and wait for them."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(*tasks)
    for task in done:
        task.result()


async def within(seconds: float, job: Awaitable[object]) -> None:
    """Run a job, and give up quietly when the time runs out."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await job


async def until(condition: Callable[[], object], every: float = 0.01) -> None:
    """Poll a condition. This is for rare waits, which are not worth an event."""
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(every)


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    # Before Python 3.12, a `wait_for` in the user's source can swallow a cancellation: repeat it.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=2)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # marks it as seen
