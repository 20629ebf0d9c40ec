"""Standard output and error that never block, so that a reader who stalls cannot stop a service."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

log = logging.getLogger("stream_kde")

_MOST_BYTES = 16 << 20
_PATIENCE = 2.0  # seconds, at exit, for a reader to take one more write


class _Spool(io.FileIO):
    """A file whose writes a thread carries out. If too many wait, the oldest are dropped whole."""

    def __init__(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._writes: SimpleQueue[bytes | None] = SimpleQueue()
        self._given = self._written = 0  # bytes
        self._has_dropped = False
        self._thread = Thread(target=self._pour, args=(descriptor, on_closed), daemon=True)
        self._thread.start()

    def write(self, data: Any) -> int:
        with suppress(Empty):
            while self._given - self._written > _MOST_BYTES:
                self._given -= len(self._writes.get_nowait() or b"")
                if not self._has_dropped:
                    self._has_dropped = True
                    log.warning("The output is not being read, so its oldest lines are dropped.")
        self._given += len(data)
        self._writes.put(bytes(data))
        return len(data)

    def drain(self) -> None:
        """Wait for the last writes, for as long as the reader keeps taking them."""
        self._writes.put(None)
        before = -1
        while before != self._written:
            before = self._written
            self._thread.join(_PATIENCE)

    def _pour(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        for data in iter(self._writes.get, None):
            try:
                rest = data
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            except OSError as error:  # a full disk, say, only costs this write
                if isinstance(error, BrokenPipeError):
                    on_closed()
            self._written += len(data)


@contextmanager
def spooled_output(on_closed: Callable[[], None]) -> Iterator[None]:
    """Within this block, threads write standard output and error, so printing never blocks.

    `on_closed` is called, in one of those threads, when standard output's reader has gone.
    """
    with ExitStack() as stack:
        for stream, redirect in (sys.stderr, redirect_stderr), (sys.stdout, redirect_stdout):
            with suppress(AttributeError, OSError):  # it may be closed, or no real file
                spool = _Spool(stream.fileno(), on_closed if stream is sys.stdout else lambda: None)
                stream.flush()
                stack.callback(spool.drain)
                text = io.TextIOWrapper(spool, stream.encoding, stream.errors, line_buffering=True)
                stack.enter_context(redirect(text))
        yield
