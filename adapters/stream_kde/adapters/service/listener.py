"""The interface for whatever acts on reports: the live page, events, metrics and so on."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from stream_kde.adapters.mqtt.packets import Outgoing as Outgoing
from stream_kde.adapters.pipeline.report import Report

if TYPE_CHECKING:
    from aiohttp import web


class Listener:
    """Override what you need. Methods run on the event loop, so they must be quick.

    `now` is seconds since the epoch. A method that raises is logged, and the service carries on.
    """

    name = ""
    """The key under which `save` is stored. If it is empty, nothing is saved."""

    @property
    def pressing(self) -> bool:
        """Whether its state must be saved before any series is.

        That is so while it holds something, such as an unsent event, that replaying the journal
        would not produce again once the series is saved.
        """
        return False

    def on_start(self, service: Any) -> None:
        """Called once with the `Service` that it runs in, after `load` and before any report."""

    def on_connect(self) -> Iterable[Outgoing]:
        """Called at each connection to the broker."""
        return ()

    def follows(self, series: str) -> bool:
        """Whether it wants a report whenever this series has new readings, at most every 10 s.

        If no listener does, a report is built only when it is to be published on the broker.
        """
        return type(self).on_report is not Listener.on_report

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        """Called with each report. Do not keep many: each holds a copy of its series' state."""
        return ()

    def on_tick(self, now: float) -> Iterable[Outgoing]:
        """Called about once a second."""
        return ()

    def on_stop(self) -> Iterable[Outgoing]:
        """Called at a clean stop, if there is a connection to the broker."""
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        return ()

    def add_routes(self, app: "web.Application") -> None:
        """Add pages beside the metrics, if the service answers HTTP."""

    def save(self) -> bytes:
        """Called soon after a message is returned or acknowledged, every 5 minutes, and at exit.

        Calls are at least a second apart for each 20 kB returned, except for the one at exit.
        """
        return b""

    def load(self, data: bytes) -> None:
        """Restore the state that `save` last returned. Called before `on_start`."""
