"""Taking readings and saving state, the same for either calibration."""

import struct
import threading
from collections.abc import Callable
from copy import copy
from itertools import repeat
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import state
from stream_kde.arrays import Floats, ShapeError
from stream_kde.clock.held import Held
from stream_kde.clock.rows import OFFLINE
from stream_kde.clock.stamps import Time, are_times, index_of, second, seconds, without_na
from stream_kde.clock.stored import presorted
from stream_kde.clock.timeline import Timeline

# Single readings wait in a buffer of so many bytes.
_BUFFER = 1 << 18
_ROW = struct.Struct("dd")
_pack_row = _ROW.pack


class Absorbing(Protocol):
    """The whole state of an estimator."""

    timeline: Timeline

    def absorb(self, held: Held) -> None: ...


State = TypeVar("State", bound=Absorbing)


class Intake(Generic[State]):
    """Buffers, converts and screens readings, and saves the state that absorbs them.

    Readings are added to a copy of the state, which then takes its place. So a call that is
    interrupted has changed nothing, and any thread may call anything.
    """

    _STATE: type[State]
    _MIGRATE: ClassVar[state.Migration]
    _tap: Callable[[Held], object] | None = None
    """For the adapters: it is called with the readings as they are handed on to be summed."""

    def __init__(self, whole: State) -> None:
        self._state, self._lock = whole, threading.RLock()
        # Rows of values and time. Any thread may append to them without the lock.
        self._rows = bytearray()
        # A countdown: it yields once for each one-axis reading that the buffer still has room for.
        # Stepping it in `update` is quicker than checking the buffer's length.
        self._room = repeat(None, 0)

    def update(self, x: ArrayLike, t: Time) -> None:
        """Add one reading: a number, or one for each axis, at `t` seconds or at a datetime.

        A datetime without a zone is taken as UTC, so that differences between them are exact.
        """
        rows = self._rows
        for _ in self._room:
            try:
                # Adding 0.0 raises for a datetime64, which would otherwise pass as nanoseconds.
                rows += _pack_row(x, t + 0.0)  # type: ignore[operator]
                return
            except (TypeError, OverflowError, struct.error):
                break
        self._update_generally(x, t)

    def update_many(self, xs: ArrayLike, ts: Any = None, *, nan_is_gap: bool = False) -> None:
        """Add readings of shape (m,) or (m, d), at times in seconds or as datetimes.

        Columns of pandas and polars do, and `ts` may be left out if `xs` has a datetime index.
        With `nan_is_gap`, a NaN value ends the hold of the reading before it.
        """
        _refuse_times(xs)
        values = np.asarray(without_na(xs), dtype=np.float64)
        times = seconds(index_of(xs) if ts is None else ts)
        if values.ndim not in (1, 2) or times.shape != values.shape[:1]:
            raise ValueError(
                "readings need values of shape (m,) or (m, d) and times of shape (m,), "
                f"not {values.shape} and {times.shape}"
            )
        if not times.size:
            return
        values = values.reshape(times.size, -1)
        with self._lock:
            self._check_dimensions(values.shape[1])
            self._flush()
            self._add(*presorted(values, times), nan_is_gap)

    def mark_gap(self, t: Time) -> None:
        """Say that the last value stopped holding at `t`, as when its sensor goes offline.

        If `t` is not after the last reading, that reading holds for one usual spacing at most.
        """
        self._mark(OFFLINE, second(t))

    def _mark(self, kind: float, time: float) -> None:
        """For the adapters: add one of the marks that `clock.rows` defines."""
        if dimensions := self._state.timeline.dimensions:
            self._update_generally([kind] * dimensions, time)

    @property
    def _timeline(self) -> Timeline:
        """The up-to-date timeline, for the adapters. New readings replace it, so do not keep it."""
        return self._flush().timeline

    @property
    def readings(self) -> int:
        """How many readings were accepted."""
        return self._timeline.settled().readings

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed."""
        whole = copy(self._flush())
        whole.timeline = whole.timeline.packed()
        return state.encode(whole)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """An estimator that carries on exactly where a saved one stopped. Raises `StateError`."""
        whole = state.decode(data, cls._STATE, cls._MIGRATE)
        whole.timeline.unpack()
        return cls._resumed(whole)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    @classmethod
    def _resumed(cls, whole: State) -> Self:
        estimator = cls.__new__(cls)
        Intake.__init__(estimator, whole)
        return estimator

    def _copy(self) -> State:
        """A copy of the state that also has the readings held back in case earlier ones arrive."""
        whole = state.duplicate(self._flush())
        if held := whole.timeline.settle():
            whole.absorb(held)
        return whole

    def _check_dimensions(self, dimensions: int) -> None:
        known = self._state.timeline.dimensions
        if dimensions == 0 or known not in (0, dimensions):
            raise ShapeError(f"each reading must hold {known or 'some'} value(s), not {dimensions}")

    def _update_generally(self, x: ArrayLike, t: Time) -> None:
        _refuse_times(x)
        values = np.asarray(x, dtype=np.float64)
        if values.ndim > 1:
            raise ValueError(f"one reading cannot have shape {values.shape}: use update_many")
        time = second(t)
        with self._lock:
            self._check_dimensions(values.size)
            if not self._state.timeline.dimensions:
                self._add(values.reshape(1, -1), np.array([time]))
                return
            if len(self._rows) >= _BUFFER:
                self._flush()
            self._rows += values.tobytes() + struct.pack("d", time)
            self._room = repeat(None, (_BUFFER - len(self._rows)) // _ROW.size * (values.size == 1))

    def _flush(self) -> State:
        with self._lock:
            if waiting := self._rows[:]:
                rows = np.frombuffer(waiting).reshape(-1, self._state.timeline.dimensions + 1)
                self._add(rows[:, :-1], rows[:, -1], buffered=len(waiting))
            return self._state

    def _add(
        self, values: Floats, times: Floats, nan_is_gap: bool = False, buffered: int = 0
    ) -> None:
        whole, shared = copy(self._state), True
        timeline = whole.timeline.copy()
        for held in timeline.batches(self._prepare(values), times, nan_is_gap):
            whole, shared = state.duplicate(whole) if shared else whole, False
            whole.absorb(held)
            if self._tap:
                self._tap(held)
        whole.timeline, self._state = timeline, whole
        del self._rows[:buffered]

    def _prepare(self, values: Floats) -> Floats:
        """The values in the form in which they are summed."""
        return values


def _refuse_times(values: Any) -> None:
    """numpy would turn datetimes into numbers, so swapped arguments would pass unnoticed."""
    if are_times(values):
        raise TypeError(
            "the values are datetimes: give values first and times second, "
            "as in update_many(series.values, series.index)"
        )
