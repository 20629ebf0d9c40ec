"""Logs the relay's summary: after a minute, then less often, down to hourly, and at exit."""

import logging
from collections.abc import Iterable

from stream_kde.adapters.relay.summary import summary_lines
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service

log = logging.getLogger("stream_kde")

_FIRST_WAIT, _LONGEST_WAIT = 60, 3_600  # ticks, which are seconds


class RelayLog(Listener):
    def on_start(self, service: Service) -> None:
        self._service, self._ticks, self._due = service, 0, _FIRST_WAIT

    def on_tick(self, now: float) -> Iterable[Outgoing]:
        self._ticks += 1
        if self._ticks == self._due:
            self._due += min(self._due, _LONGEST_WAIT)
            self.on_stop()
        return ()

    def on_stop(self) -> Iterable[Outgoing]:
        if relay := self._service.relay:
            log.info("%s", "\n".join(summary_lines(relay)))
        return ()
