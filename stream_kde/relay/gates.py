"""The relay's rule for Python programs: on arrays, a message at a time, or a field at a time."""

import math
from array import array
from datetime import datetime, tzinfo
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats, ShapeError
from stream_kde.clock.stamps import Time, are_times, index_of, second, seconds, without_na
from stream_kde.jit import compiled
from stream_kde.relay import rule
from stream_kde.relay.promises import Errors, Promises, accounts_for


def thin(values: ArrayLike, times: Any = None, **promises: Any) -> Flags:
    """True for each reading that is to be sent, so that holding those keeps the promises.

    `values` has shape (m,), or (m, d) for messages of several fields, and NaN starts a gap.
    `times` are seconds or datetimes, and may be left out if `values` has a datetime index.
    The keywords are those of `Promises`; `tolerance` and `spec` may be lists, one for each field.

    >>> times = np.arange(0, 7 * 86_400, 60)
    >>> sent = thin(20 + np.sin(times / 13_751), times, period="1d")
    >>> print(times.size // sent.sum() > 20)
    True
    """
    if are_times(values):
        raise TypeError("these values are times: give the values first, then their times")
    rows = np.asarray(without_na(values), dtype=np.float64)
    stamps = seconds(index_of(values) if times is None else times)
    if rows.ndim not in (1, 2) or stamps.shape != rows.shape[:1] or 0 in rows.shape[1:]:
        raise ShapeError(
            "readings need values of shape (m,) or (m, d) and times of shape (m,), "
            f"not {rows.shape} and {stamps.shape}"
        )
    rows = rows if rows.ndim == 2 else rows[:, None]
    return _sent_of(np.array(accounts_for(rows.shape[1], promises)), rows, stamps)


def _sent_of(accounts: Floats, rows: Floats, times: Floats) -> Flags:
    sent = np.zeros(len(rows), np.bool_)
    # One layout, so that the loop is compiled once.
    rows, times = (np.require(each, np.float64, ["C", "W"]) for each in (rows, times))
    _mark_sent(accounts, rows, times, sent)
    return sent


@compiled
def _mark_sent(accounts: Floats, rows: Floats, times: Floats, sent: Flags) -> None:
    """What `rule.Gate` does with stamped messages, as a compiled loop."""
    for row in range(sent.size):
        time, due = times[row], math.inf
        for field in range(len(accounts)):
            due = min(due, rule.read(_pointer(accounts, field), rows[row, field], time))
        if not time <= (times[row + 1] if row + 1 < times.size else time) <= due:
            sent[row] = True
            for field in range(len(accounts)):
                rule.sent(_pointer(accounts, field), time)


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, table: Any, row: Any) -> Any:
    """A row's address. As an array, its reference counts and index checks would double the time."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.create_struct_proxy(table)(context, builder, value=arguments[0]).data
        return builder.gep(data, [builder.mul(arguments[1], arguments[1].type(rule.SIZE))])

    return types.CPointer(table.dtype)(table, row), build


class Gate:
    """Takes one sensor's readings as they come, and says which to send. It agrees with `thin`.

    The keywords are as for `thin`. Set `stamped=False` if the messages carry no time of their own,
    so that the receiver holds each from its arrival.

    >>> gate = Gate(tolerance=0.5)
    >>> gate.offer(20.0, time=0), gate.offer(20.0, time=10), gate.offer(21.0, time=20)
    ([(20.0, 0)], [], [(21.0, 20)])
    """

    def __init__(self, *, stamped: bool = True, **promises: Any) -> None:
        accounts_for(1, promises | {"tolerance": None, "spec": None})  # refuse mistakes at once
        self._promises, self._gate = promises, rule.Gate([], stamped)

    def offer(self, value: Any, time: Time, message: Any = None) -> list[Any]:
        """Take a number, or one for each field. Returns the messages to send now, in order.

        A withheld one that has fallen due comes first. Without `message`, each is (value, time).
        """
        values = (value,) if type(value) is float else np.asarray(value, np.float64).reshape(-1)
        gate = self._gate
        gate.accounts = gate.accounts or accounts_for(len(values), self._promises)
        if len(values) != len(gate.accounts) or not len(values):
            raise ShapeError(f"each reading must hold {len(gate.accounts) or 'some'} value(s)")
        stamp = time if type(time) is float else second(time)
        return gate.offer(values, stamp, (value, time) if message is None else message)

    @property
    def due(self) -> float:
        """When to call `poll`, in seconds, if no reading has come by then. It may be infinite."""
        return self._gate.due

    def poll(self, now: Time) -> list[Any]:
        """Let time pass with no reading. Returns the withheld message if it has fallen due."""
        return self._gate.poll(second(now))

    @property
    def errors(self) -> list[Errors]:
        """For each field, each promise's worst error so far."""
        return [Errors(*rule.errors(account)) for account in self._gate.accounts]


class FieldGate:
    """The account of one field, for a caller whose messages do not all hold the same fields.

    With a `zone`, periods follow its wall clock: a day then starts at midnight there.
    """

    __slots__ = ("_account", "_zone")

    def __init__(self, promises: Promises, zone: tzinfo | None = None, saved: bytes = b"") -> None:
        self._account, self._zone = promises.new_account(), zone
        if saved and (earlier := array("d", saved))[rule.PERIOD] == self._account[rule.PERIOD]:
            self._account[rule.X : len(earlier)] = earlier[rule.X :]

    def read(self, value: float, time: float) -> float:
        """Take a reading, or NaN for a gap. Returns when it falls due: -inf is at once."""
        if self._zone and time >= self._account[rule.END]:
            self._open_local_period(time, self._zone)
        return rule.read(self._account, value, time)

    def sent(self, since: float) -> None:
        """The receiver holds the latest reading from then on: its own stamp, or its arrival."""
        if self._zone and since >= self._account[rule.END]:
            self._open_local_period(since, self._zone)
        rule.sent(self._account, since)

    def thin(self, values: Floats, times: Floats) -> Flags:
        """Like `thin`, for the next stretch, with no zone. `times` may end with the next one's."""
        return _sent_of(np.frombuffer(self._account)[None], values[:, None], times)

    @property
    def errors(self) -> Errors:
        return Errors(*rule.errors(self._account))

    def to_bytes(self) -> bytes:
        """For `saved`. The account carries on under new promises, unless the period is new too."""
        return self._account[: max(int(self._account[rule.CELLS_END]), rule.CELLS)].tobytes()

    def _open_local_period(self, time: float, zone: tzinfo) -> None:
        period, offset = self._account[rule.PERIOD], _offset(time, zone)
        number = (time + offset) // period
        start, end = number * period - offset, (number + 1) * period - offset
        # Daylight saving moves the ends of a day, but not those of an hour.
        start, end = (
            edge + shift if abs(shift := offset - _offset(edge, zone)) < period / 2 else edge
            for edge in (start, end)
        )
        if start > self._account[rule.END] + period / 2:
            rule.next_period(self._account, start, period)
        rule.next_period(self._account, end if end > time else end + period, end - start)


def _offset(time: float, zone: tzinfo) -> float:
    offset = datetime.fromtimestamp(time, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0
