"""Calls the listeners, so that none can stop the service, and keeps track of their state."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.store import Row, Store, StoreError

log = logging.getLogger("stream_kde")

_SAVE_EVERY = 300.0


class Audience:
    def __init__(self, listeners: Sequence[Listener], send: Callable[[Outgoing], None]) -> None:
        self.listeners = listeners
        self.failures = 0
        self._send = send
        self._spoke: set[str] = set()
        self._saved: dict[str, bytes] = {}
        self._saved_at = time.monotonic()

    def tell(self, call: Callable[[Listener], Iterable[Outgoing]]) -> None:
        for listener in self.listeners:
            try:
                for message in call(listener):
                    self._send(message)
                    self._spoke.add(listener.name)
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
                self._saved[listener.name] = row.data

    def unsaved(self, *, everyone: bool = False) -> list[Row]:
        """The states that are due to be saved, and differ from what `mark_saved` was given."""
        if everyone or time.monotonic() > self._saved_at + _SAVE_EVERY:
            self._saved_at = time.monotonic()
            self._spoke.update(listener.name for listener in self.listeners)
        rows = []
        for listener in self.listeners:
            if listener.name and listener.name in self._spoke:
                try:
                    data = listener.save()
                except Exception:
                    self._failed(listener)
                    continue
                if data != self._saved.get(listener.name, b""):
                    rows.append(Row("listener", listener.name, 0, data))
        self._spoke.clear()
        return rows

    def mark_saved(self, rows: Iterable[Row]) -> None:
        self._saved.update((row.name, row.data) for row in rows)

    def _failed(self, listener: Listener) -> None:
        self.failures += 1
        if self.failures.bit_count() == 1:  # the 1st, 2nd, 4th...
            log.exception("%s failed (%d so far).", type(listener).__name__, self.failures)
