"""Save live traffic as a log that `replay` reads."""

import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.log import GAP_TOPIC, is_log, log_line
from stream_kde.adapters.readings import Message
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.settings import Limits, Settings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.storage.journal import Record
from stream_kde.adapters.storage.receipts import Receipts


class Recorder:
    """Writes messages to `output` as they come, up to `count` of them."""

    def __init__(self, output: BinaryIO, count: int | None = None) -> None:
        self.messages, self._output, self._count = 0, output, count
        self._inbox, self._receipts = Inbox(), Receipts()

    async def run(self, broker: BrokerSettings, duration: float | None = None) -> None:
        link = Link(whole_payloads(broker), self._inbox)
        await first_to_end(self._keep_writing(), listen(link, duration))

    async def _keep_writing(self) -> None:
        while self.messages != self._count:
            await self._inbox.filled.wait()
            for line, is_message in log_lines(iter(self._inbox.pop, None), self._receipts):
                if self.messages != self._count:
                    self._output.write(line)
                    self.messages += is_message
            self._output.flush()


def whole_payloads(broker: BrokerSettings) -> Settings:
    return Settings(broker=broker, limits=Limits(payload_bytes=sys.maxsize))


async def listen(link: Link, duration: float | None) -> None:
    """Run a link until cancelled, or for `duration` seconds from its first subscription."""

    async def wait() -> None:
        await link.subscribed.wait()
        await (asyncio.Event().wait() if duration is None else asyncio.sleep(duration))

    await first_to_end(link.run(), wait())


def log_lines(records: Iterable[Record], receipts: Receipts) -> Iterator[tuple[bytes, bool]]:
    """Each line of the log, and whether it is a message rather than the mark of a gap."""
    for record in records:
        for each in receipts.news(record):
            message = Message(each.topic, each.payload or b"", record.time, each.retain)
            yield log_line(message, min(each.packet, 1)), True
        if record.gap:
            yield log_line(Message(GAP_TOPIC, b"", record.time)), False


@contextmanager
def open_log(path: str) -> Iterator[BinaryIO]:
    """Standard output for "-", a new file, or the end of an earlier log."""
    file = Path(path)
    if file.suffix.lower() == ".gz":
        raise FileError("to compress a recording, pipe it through gzip")
    try:
        if path == "-":
            yield sys.stdout.buffer
            return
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
    """Mark the end of an earlier recording as a gap, so its last values do not count until now."""
    output.seek(0)
    if not is_log([output.readline(1 << 24)]):
        raise FileError(f"{path} exists and is not a recording, so it is left as it is")
    ended = os.fstat(output.fileno()).st_mtime
    output.seek(-1, os.SEEK_END)
    unfinished = output.read(1) != b"\n"
    output.write(b"\n" * unfinished + log_line(Message(GAP_TOPIC, b"", ended)))
