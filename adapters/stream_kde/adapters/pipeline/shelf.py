"""Lets a series take readings while its sums (its estimator's large arrays) stay on disk.

Loading and saving the sums for each reading would be slow. So new readings wait in a small buffer,
and the sums are loaded only when it is full. An estimator buffers single readings in the same way,
so this changes no answer.
"""

import math
import struct
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

import stream_kde
from stream_kde.settings import Settings

if TYPE_CHECKING:
    from stream_kde import Estimate, StreamKDE
    from stream_kde.history.recorder import Recorder

_MOST_WAITING = 8 << 10  # bytes: 512 single values


def switch_history(estimator: "StreamKDE", new: "Recorder | None") -> None:
    """Turn history on, or off if `new` is None. Either way, what has been recorded stays."""
    if (recorder := estimator.recorder) is None:
        estimator.recorder = new
    else:
        recorder.until = math.inf if new else min(recorder.until, estimator._timeline.latest)


class Shelf(NamedTuple):
    """Where one series' sums are."""

    read: Callable[[], bytes]
    taken: Callable[[], None]
    """Called when the sums are loaded and kept in memory, rather than read for one report."""


class Stub(msgspec.Struct):
    """What is saved with a series in place of its estimator."""

    settings: Settings
    dimensions: int
    told: dict[str, int]
    """The estimator's counts of late or repeated readings that the pipeline has tallied so far."""
    rows: bytearray = msgspec.field(default_factory=bytearray)
    """The estimator's buffer: the values and the time of each waiting row, as doubles."""


class StandIn:
    """A proxy for a `StreamKDE` on disk. Using any attribute that is not defined here loads it."""

    __slots__ = ("_newest", "_recorder", "_row", "_shelf", "settings", "stub", "whole")

    def __init__(self, stub: Stub, shelf: Shelf, newest: float) -> None:
        self.stub, self.settings = stub, stub.settings
        self.whole: StreamKDE | None = None
        self._shelf, self._newest, self._row = shelf, newest, f"{stub.dimensions + 1}d"
        self._recorder: Recorder | None = None

    def update(self, x: Any, t: float) -> None:
        # A reading out of order is not buffered: only the estimator can tell if it is a duplicate.
        if self.whole is None and t > self._newest and self._waits(x, t):
            self._newest = t
        else:
            (self.whole or self._take()).update(x, t)

    def _mark(self, kind: float, time: float) -> None:
        if self.whole or not self._waits((kind,) * self.stub.dimensions, time):
            (self.whole or self._take())._mark(kind, time)

    def estimate(self) -> "Estimate":
        """Made from a temporary copy of the estimator, so that the sums need no saving again."""
        return (self.whole or self._read()).estimate()

    @property
    def recorder(self) -> "Recorder | None":
        """The history's recorder. Until the sums are loaded it is empty, or None if that is off."""
        return self.whole.recorder if self.whole else self._recorder

    @recorder.setter
    def recorder(self, recorder: "Recorder | None") -> None:
        self._recorder = recorder
        if self.whole:
            self.whole.recorder = recorder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole or self._take(), name)

    def _waits(self, x: Any, t: float) -> bool:
        values = x if type(x) is tuple else (x,)
        if len(values) != self.stub.dimensions or len(self.stub.rows) >= _MOST_WAITING:
            return False
        self.stub.rows += struct.pack(self._row, *values, t)
        return True

    def _take(self) -> "StreamKDE":
        self.whole = self._read()
        self.stub.rows.clear()
        self._shelf.taken()
        return self.whole

    def _read(self) -> "StreamKDE":
        estimator = stream_kde.StreamKDE.from_bytes(self._shelf.read())
        switch_history(estimator, copy(self._recorder))
        estimator._rows += self.stub.rows
        return estimator
