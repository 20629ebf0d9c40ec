"""Calls the listeners, logging their errors, and decides when each one's state is saved."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.storage.store import Row, Store, StoreError

log = logging.getLogger("stream_kde")

_SAVE_EVERY = 300.0
# A listener's state is written whole, so a large one is saved less often: at most at this rate.
_BYTES_A_SECOND = 20_000


class Dispatcher:
    def __init__(self, listeners: Sequence[Listener], send: Callable[[Outgoing], None]) -> None:
        self.listeners = listeners
        self.failures = 0
        self._send = send
        self._due: set[str] = set()
        self._resting: dict[str, float] = {}  # by listener, the earliest time of its next save
        self._saved: dict[str, int] = {}  # hashes, since a state may be large
        self._saved_at = time.monotonic()

    def tell(self, call: Callable[[Listener], Iterable[Outgoing]]) -> None:
        for listener in self.listeners:
            try:
                for message in call(listener):
                    if message.callbacks:  # they may change the listener's state
                        message = message.then(partial(self._due.add, listener.name))
                    self._send(message)
                    self._due.add(listener.name)
            except Exception:
                self._failed(listener)

    def load(self, store: Store) -> None:
        for listener in self.listeners:
            if row := store.read("listener", listener.name):
                try:
                    listener.load(row.data)
                except Exception as error:
                    raise StoreError(
                        f"{store.path}: the state of {listener.name!r} cannot be read ({error})"
                    ) from error
                self._saved[listener.name] = hash(row.data)

    def unsaved(self, *, everyone: bool = False) -> list[Row]:
        """The states that are due to be saved, and differ from what `mark_saved` was given."""
        now = time.monotonic()
        if everyone or now > self._saved_at + _SAVE_EVERY:
            self._saved_at = now
            self._due.update(listener.name for listener in self.listeners)
        due = {name for name in self._due if everyone or now >= self._resting.get(name, now)}
        return self._rows(listener for listener in self.listeners if listener.name in due)

    def pressing(self) -> list[Row]:
        """The changed states of the listeners that must be saved before any series is."""
        return self._rows(listener for listener in self.listeners if listener.pressing)

    def mark_saved(self, rows: Iterable[Row]) -> None:
        self._saved.update((row.name, hash(row.data)) for row in rows)

    def _rows(self, listeners: Iterable[Listener]) -> list[Row]:
        rows = []
        for listener in listeners:
            if name := listener.name:
                self._due.discard(name)
                try:
                    data = listener.save()
                except Exception:
                    self._failed(listener)
                    continue
                self._resting[name] = time.monotonic() + len(data) / _BYTES_A_SECOND
                if hash(data) != self._saved.get(name, hash(b"")):
                    rows.append(Row("listener", name, 0, data))
        return rows

    def _failed(self, listener: Listener) -> None:
        self.failures += 1
        if self.failures.bit_count() == 1:  # the 1st, 2nd, 4th...
            log.exception("%s failed (%d so far).", type(listener).__name__, self.failures)
