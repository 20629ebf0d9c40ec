"""Recognises the messages that a broker delivers again, by their packet ids and checksums.

Such a pair is a message's *receipt*. There are two cases. If our acknowledgement was lost, the
broker sets the DUP flag. The first copy may never have reached us, so a flagged message counts as a
repeat only if we also have its receipt.

If the broker crashed, it starts from its last save and sets no flag: the session resumes with a run
of old messages in their old order. Packet ids are reused and sensors repeat their values, so a run
counts as a repeat only if a match by chance is very unlikely.
"""

import struct
from zlib import crc32

import msgspec
import numpy as np

from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.storage.journal import Record

_RECEIPT = np.dtype([("packet", "<u2"), ("checksum", "<u4")])
_SIZE, _pack = _RECEIPT.itemsize, struct.Struct("<HI").pack
_MOST_KEPT = 1 << 20  # Mosquitto's half hour between saves, at 580 messages a second
_LATELY = 1 << 15  # receipts that are searched for a flagged message: half of all packet ids
_LEAST_KEPT, _CHANCE = 100, 1e-3


class Receipts(msgspec.Struct):
    kept: bytearray = msgspec.field(default_factory=bytearray)
    """The packet id and checksum of each message of the session above QoS 0, oldest first."""
    resuming: bool = False
    run: int | None = None
    """Where in `kept` the next message of a repeated run would be."""

    def news(self, record: Record) -> list[Delivery]:
        """A record's messages without the repeats. Receipts are kept for those returned."""
        if record.resumed is not None:
            self.resuming, self.run = record.resumed, None
            if not record.resumed:
                self.kept.clear()
        if self.resuming and (first := [_receipt(each) for each in record.messages if each.packet]):
            self.resuming, self.run = False, self._start_of_run(first)
        return [each for each in record.messages if not (each.packet and self._is_repeat(each))]

    def _is_repeat(self, delivery: Delivery) -> bool:
        receipt, kept = _receipt(delivery), self.kept
        if self.run is not None:
            self.run = self.run + _SIZE if kept.startswith(receipt, self.run) else None
            if self.run:
                return True
        if delivery.resent and self._was_unacknowledged(receipt):
            return True
        if len(kept) >= _SIZE * _MOST_KEPT:
            del kept[: _SIZE * _LATELY]
        kept += receipt
        return False

    def _was_unacknowledged(self, receipt: bytes) -> bool:
        """Whether a message flagged DUP has reached us before.

        It must equal the last receipt with its packet id. Ids wrap round at 65,535, so the steps
        between the ids since then must also add up to 0, and not to a whole turn.
        """
        lately = np.frombuffer(self.kept[-_SIZE * _LATELY :] + receipt, _RECEIPT)
        packets = lately["packet"]
        earlier = np.flatnonzero(packets[:-1] == packets[-1])
        return bool(
            earlier.size
            and lately[earlier[-1]] == lately[-1]
            and not np.diff(packets[earlier[-1] :]).astype(np.int16).sum()
        )

    def _start_of_run(self, first: list[bytes]) -> int | None:
        """Where in `kept` a resumed session's first messages begin, if they are surely repeats."""
        kept, come = (np.frombuffer(each, _RECEIPT) for each in (bytes(self.kept), b"".join(first)))
        if kept.size < _LEAST_KEPT or not (starts := np.flatnonzero(kept == come[0])).size:
            return None
        # A false match needs this packet id and this run of contents to coincide. Its probability
        # is about (uses of the id) × (places with the same contents) / (receipts).
        start, alike = int(starts[-1]), np.arange(kept.size)
        for offset, (old, new) in enumerate(zip(kept[start:], come, strict=False)):
            if old != new:
                break
            alike = alike[alike + offset < kept.size]
            alike = alike[kept["checksum"][alike + offset] == new["checksum"]]
        others = np.count_nonzero(kept["packet"] == come["packet"][0]) * alike.size - 1
        return _SIZE * start if others <= _CHANCE * kept.size else None


def _receipt(delivery: Delivery) -> bytes:
    return _pack(delivery.packet, crc32(delivery.payload or b"", crc32(delivery.topic.encode())))
