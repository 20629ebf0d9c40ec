"""A series' latest readings, each with whether the relay would send it."""

from array import array
from typing import Any

import numpy as np

from stream_kde.adapters.relay.field_account import promises_of
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Flags, Floats
from stream_kde.clock.rows import are_readings
from stream_kde.relay.gates import sent_of
from stream_kde.relay.promises import account_for

MOST_FOLLOWED = 500  # series, at up to 24 KiB each
_SHOWN, _BATCH = 1000, 128  # readings


class Recent:
    """An observer of one series. It does nothing until it is told to `follow`.

    The relay sees every reading from then on, since its choice depends on the whole period.
    """

    __slots__ = ("_accounts", "_rows", "_sent", "_waiting", "readings", "sent")

    def __init__(self) -> None:
        self._accounts: Floats | None = None
        self.readings = self.sent = 0

    def follow(self, settings: TopicSettings) -> None:
        if self._accounts is None:
            self._accounts, self._waiting = (
                np.array([account_for(**promises_of(settings))]),
                array("d"),
            )
            self._rows: Floats = np.empty((0, 2))
            self._sent: Flags = np.empty(0, np.bool_)

    def update(self, x: Any, t: float) -> None:
        if self._accounts is not None and type(x) is float:
            self._waiting.extend((t, x))
            if len(self._waiting) > 2 * _BATCH:
                self._decide(self._accounts)

    def update_many(self, xs: Floats, ts: Floats, *, nan_is_gap: bool) -> None:
        if self._accounts is not None and xs.size == ts.size:
            self._waiting.frombytes(np.column_stack([ts, xs])[are_readings(xs)].tobytes())
            self._decide(self._accounts)

    def mark(self, kind: float, t: float) -> None:
        pass

    def stretch(self) -> tuple[Floats, Floats, Flags] | None:
        """Times, values and whether each would be sent; None until there are two."""
        if self._accounts is None:
            return None
        self._decide(self._accounts)
        order = self._rows[:, 0].argsort(kind="stable")
        times, values = self._rows[order].T
        return (times, values, self._sent[order]) if order.size > 1 else None

    def _decide(self, accounts: Floats) -> None:
        """All but the newest reading: whether that goes depends on when the next one comes."""
        rows = np.array(self._waiting).reshape(-1, 2)
        sent = sent_of(accounts, rows[None, :-1, 1], rows[:, 0])
        self.readings, self.sent = self.readings + sent.size, self.sent + int(sent.sum())
        self._rows = np.vstack([self._rows, rows[-_SHOWN - 1 : -1]])[-_SHOWN:].copy()
        self._sent = np.append(self._sent, sent[-_SHOWN:])[-_SHOWN:]
        self._waiting = self._waiting[-2:]
