"""Save live traffic as a log that `replay` reads."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.log import GAP_TOPIC, is_log, log_line
from stream_kde.adapters.mqtt.connection import stay_connected, subscribe
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.readings import Delivery, Message
from stream_kde.adapters.settings.broker import BrokerSettings

log = logging.getLogger("stream_kde")


class Recorder:
    """Writes each message as it arrives, before it is acknowledged, so none waits in memory."""

    def __init__(self, output: BinaryIO, count: int | None = None) -> None:
        self.messages = 0
        self._output, self._count = output, count
        self._done = asyncio.Event()
        self._failure: OSError | None = None

    async def run(self, broker: BrokerSettings, duration: float | None = None) -> None:
        """Record until `stop`, the count, or `duration` seconds from the first subscription."""
        write, cut = self._write, None

        def take(deliveries: list[Delivery], now: float) -> bool:
            for each in deliveries:
                write(
                    Message(each.topic, each.payload or b"", now, each.retain), min(each.packet, 1)
                )
            return True

        async def session(client: Session) -> None:
            nonlocal cut
            if cut is not None:
                write(Message(GAP_TOPIC, b"", cut), 0)
            try:
                await subscribe(client, broker.topics)
                if cut is None and duration is not None:
                    asyncio.get_running_loop().call_later(duration, self.stop)
                log.info("Recording %s from %s.", ", ".join(broker.topics), broker.address)
                await client.lost()
            finally:
                cut = time.time()

        connect = partial(Session, take, sys.maxsize, broker.topics)
        listening = asyncio.create_task(stay_connected(broker, connect, session))
        listening.add_done_callback(lambda _: self.stop())
        try:
            await self._done.wait()
        finally:
            listening.cancel()
            await asyncio.wait([listening])
        if not listening.cancelled():
            listening.result()
        if isinstance(self._failure, BrokenPipeError):
            raise self._failure
        if self._failure:
            raise FileError(f"cannot write the recording: {self._failure.strerror}")

    def stop(self) -> None:
        self._done.set()

    def _write(self, message: Message, qos: int) -> None:
        if self._done.is_set():
            return
        try:
            self._output.write(log_line(message, qos))
            self._output.flush()
        except OSError as error:
            self._failure = error
        else:
            self.messages += message.topic != GAP_TOPIC
        if self._failure or self.messages == self._count:
            self.stop()


@contextmanager
def open_log(path: str) -> Iterator[BinaryIO]:
    """Standard output for "-", a new file, or the end of an earlier log."""
    if path == "-":
        yield sys.stdout.buffer
        return
    file = Path(path)
    if file.suffix.lower() == ".gz":
        raise FileError("to compress a recording, pipe it through gzip")
    try:
        # Traffic can hold secrets, so a new file is its owner's alone.
        if not file.exists():
            file.touch(0o600)
        with file.open("a+b" if file.is_file() else "ab") as output:
            if file.is_file() and file.stat().st_size:
                _resume(output, path)
            yield output
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def _resume(output: BinaryIO, path: str) -> None:
    """Mark the end of an earlier recording as a gap, so that no value is held until now."""
    output.seek(0)
    if not is_log([output.readline(1 << 24)]):
        raise FileError(f"{path} exists and is not a recording, so it is left as it is")
    ended = os.fstat(output.fileno()).st_mtime
    output.seek(-1, os.SEEK_END)
    unfinished = output.read(1) != b"\n"
    output.write(b"\n" * unfinished + log_line(Message(GAP_TOPIC, b"", ended)))
