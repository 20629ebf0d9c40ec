"""The relay's rule for Python programs: on arrays, or a message at a time."""

import math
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
from stream_kde.relay.promises import Errors, accounts_for


def thin(values: ArrayLike, times: Any = None, **promises: Any) -> Flags:
    """True for each reading that is to be sent, so that holding those keeps the promises.

    `values` has shape (m,), or (m, d) for messages of several fields, and NaN starts a gap.
    `times` are seconds or datetimes, and may be left out if `values` has a datetime index.
    The keywords are `period`, `distribution`, `total`, `peaks`, `lag`, `tolerance`, `heartbeat`
    and `spec`, which `rule` explains. None drops a promise. `tolerance` and `spec` may be lists,
    with an entry for each field.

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
    fields = np.atleast_2d(rows.T)
    accounts = np.array(accounts_for(len(fields), **promises))
    return sent_of(accounts, fields, np.append(stamps, stamps[-1:]))


def sent_of(accounts: Floats, values: Floats, times: Floats, carried: Flags | None = None) -> Flags:
    """Like `thin`, but it carries on from the `accounts`, and its values are by (field, row).

    `times` has one more entry, for the row that is to come. `carried` says which fields each
    message has, if not all.
    """
    carried = np.ones(values.shape, np.bool_) if carried is None else carried
    # One layout, so that the loop is compiled once.
    values, times = (np.require(each, np.float64, ["C", "W"]) for each in (values, times))
    return _sent_of(accounts, values, times, carried)


@compiled
def _sent_of(accounts: Floats, values: Floats, times: Floats, carried: Flags) -> Flags:
    """Whether to send each message.

    It is dropped only if the next message with any of its fields has all of them, and comes before
    holding the last one sent would break a promise.
    """
    fields, rows = values.shape
    sent = np.zeros(rows, np.bool_)
    for row in range(rows):
        time, due, soonest, latest = times[row], math.inf, rows, row
        for field in range(fields):
            if carried[field, row]:
                due = min(due, rule.read(_pointer(accounts, field), values[field, row], time))
                later = row + 1
                while later < rows and not carried[field, later]:
                    later += 1
                soonest, latest = min(soonest, later), max(latest, later)
        sent[row] = soonest < latest or not time <= times[latest] <= due
        for field in range(fields if sent[row] else 0):
            if carried[field, row]:
                rule.sent(_pointer(accounts, field), time)
    return sent


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, table: Any, row: Any) -> Any:
    """A raw pointer to one account. An array view's reference counts would double the time."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.create_struct_proxy(table)(context, builder, value=arguments[0]).data
        return builder.gep(data, [builder.mul(arguments[1], arguments[1].type(rule.SIZE))])

    return types.CPointer(table.dtype)(table, row), build


class Gate(rule.Gate):
    """Takes one sensor's readings as they come, and says which to send. It agrees with `thin`.

    The keywords are as for `thin`. Set `stamped=False` if the messages carry no time of their own,
    so that the receiver holds each from its arrival.

    >>> gate = Gate(tolerance=0.5)
    >>> gate.offer(20.0, time=0), gate.offer(20.0, time=10), gate.offer(21.0, time=20)
    ([(20.0, 0)], [], [(21.0, 20)])
    """

    def __init__(self, *, stamped: bool = True, **promises: Any) -> None:
        accounts_for(1, **promises | {"tolerance": None, "spec": None})  # refuse mistakes at once
        super().__init__([], stamped)
        self._promises = promises

    def offer(self, value: Any, time: Time, message: Any = None) -> list[Any]:
        """Take a number, or one for each field. Returns the messages to send now, in order.

        A withheld one that has fallen due comes first. Without `message`, each is (value, time).
        """
        values = (value,) if type(value) is float else np.asarray(value, np.float64).reshape(-1)
        self.accounts = self.accounts or accounts_for(len(values), **self._promises)
        if len(values) != len(self.accounts) or not len(values):
            raise ShapeError(f"each reading must hold {len(self.accounts) or 'some'} value(s)")
        stamp = time if type(time) is float else second(time)
        return super().offer(values, stamp, (value, time) if message is None else message)

    def poll(self, now: Time) -> list[Any]:
        """Let time pass with no reading. Returns the withheld message if it has fallen due."""
        return super().poll(now if type(now) is float else second(now))

    @property
    def errors(self) -> list[Errors]:
        """For each field, each promise's worst error so far."""
        return [Errors(*rule.errors(account)) for account in self.accounts]
