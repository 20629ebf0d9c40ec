"""Calls the listeners, publishes what they return, and decides when each one's state is saved."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import aiomqtt

from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.storage.store import Row, Store, StoreError

log = logging.getLogger("stream_kde")

_SAVE_EVERY = 300.0
# A listener's state is written whole, so a large one is saved less often: at most at this rate.
_BYTES_A_SECOND = 20_000
_MOST_TOPICS = 100_000


class Dispatcher:
    """A listener's error is logged and counted, and stops nothing else."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.listeners = listeners
        self.outbox: Outbox | None = None
        self.failures = 0
        self.topics: set[str] = set()
        """The topics that listeners have published on, so that we do not read them back."""
        self._active: set[str] = set()  # listeners that have sent something since they were saved
        self._saved: dict[str, tuple[float, int, int]] = {}  # when, and the state's size and hash

    def tell(self, call: Callable[[Listener], Iterable[Outgoing]]) -> None:
        for listener in self.listeners:
            with self._guarded(listener):
                for message in call(listener):
                    self._send(listener, message)

    def load(self, store: Store) -> None:
        for listener in self.listeners:
            if (row := store.read("listener", listener.name)) and row.data:
                try:
                    listener.load(row.data)
                except Exception as error:
                    raise StoreError(
                        f"{store.path}: the state of {listener.name!r} cannot be read ({error})"
                    ) from error

    def is_due(self, listener: Listener) -> bool:
        saved_at, size, _ = self._saved.get(listener.name, (-math.inf, 0, 0))
        usual_wait = 0 if listener.name in self._active else _SAVE_EVERY
        return time.monotonic() >= saved_at + max(usual_wait, size / _BYTES_A_SECOND)

    def rows(self, wanted: Callable[[Listener], bool]) -> Iterator[Row]:
        """A row to save for each `wanted` listener whose state has changed since its last row."""
        for listener in self.listeners:
            with self._guarded(listener):
                if (name := listener.name) and wanted(listener):
                    self._active.discard(name)
                    data, before = listener.save(), self._saved.get(name, ())
                    self._saved[name] = time.monotonic(), len(data), hash(data)
                    if self._saved[name][1:] != before[1:]:
                        yield Row("listener", name, 0, data)

    def _send(self, listener: Listener, message: Outgoing) -> None:
        self._active.add(listener.name)
        if not self.outbox:
            message.done()
            return
        aiomqtt.Topic(message.topic)  # raises here for a bad topic, rather than in a later batch
        self.outbox.put(message.then(partial(self._acknowledged, listener, message)))
        if len(self.topics) < _MOST_TOPICS:
            self.topics.add(message.topic)

    def _acknowledged(self, listener: Listener, message: Outgoing) -> None:
        self._active.add(listener.name)
        with self._guarded(listener):
            message.done()

    @contextmanager
    def _guarded(self, listener: Listener) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.failures += 1
            if self.failures.bit_count() == 1:  # the 1st, 2nd, 4th...
                log.exception("%s failed (%d so far).", type(listener).__name__, self.failures)
