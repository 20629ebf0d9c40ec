"""A series' latest readings, each with whether the relay would send it."""

from array import array

import numpy as np

from stream_kde.adapters.relay.field_account import promises_of
from stream_kde.adapters.settings import TopicSettings
from stream_kde.arrays import Flags, Floats
from stream_kde.relay.gates import sent_of
from stream_kde.relay.promises import account_for

_SHOWN, _BATCH = 1000, 128  # readings


class Recent:
    """It must be given every reading, since the relay's choice depends on the whole period."""

    __slots__ = ("_accounts", "_rows", "_sent", "_waiting", "readings", "sent")

    def __init__(self, settings: TopicSettings) -> None:
        self._accounts = np.array([account_for(**promises_of(settings))])
        self._waiting = array("d")  # a time, its value, the next time, and so on
        self._rows: Floats = np.empty((0, 2))
        self._sent: Flags = np.empty(0, np.bool_)
        self.readings = self.sent = 0

    def add(self, value: float, time: float) -> None:
        self._waiting.extend((time, value))
        if len(self._waiting) > 2 * _BATCH:
            self._decide()

    def extend(self, values: Floats, times: Floats) -> None:
        self._waiting.frombytes(np.column_stack([times, values]).tobytes())
        self._decide()

    def stretch(self) -> tuple[Floats, Floats, Flags]:
        """Times, values and whether each would be sent, in order of time."""
        self._decide()
        order = self._rows[:, 0].argsort(kind="stable")
        times, values = self._rows[order].T
        return times, values, self._sent[order]

    def _decide(self) -> None:
        """All but the newest reading: whether that goes depends on when the next one comes."""
        rows = np.array(self._waiting).reshape(-1, 2)
        sent = sent_of(self._accounts, rows[None, :-1, 1], rows[:, 0])
        self.readings, self.sent = self.readings + sent.size, self.sent + int(sent.sum())
        self._rows = np.vstack([self._rows, rows[-_SHOWN - 1 : -1]])[-_SHOWN:].copy()
        self._sent = np.append(self._sent, sent[-_SHOWN:])[-_SHOWN:]
        self._waiting = self._waiting[-2:]
