"""The listeners that the settings switch on. Those with heavy imports load only when wanted."""

from stream_kde.adapters.listeners.event_publisher import Events
from stream_kde.adapters.listeners.home_assistant import HomeAssistant
from stream_kde.adapters.listeners.rebirth import Rebirth
from stream_kde.adapters.listeners.relay_log import RelayLog
from stream_kde.adapters.service.listener import Listener
from stream_kde.adapters.settings import Settings


def configured_listeners(settings: Settings) -> list[Listener]:
    listeners: list[Listener] = []
    if settings.service.http is not None:
        from stream_kde.adapters.listeners.gauges import Gauges
        from stream_kde.adapters.listeners.metrics import Metrics

        gauges = [Gauges(settings.gauges)] if settings.gauges.enabled else []
        listeners += Metrics(*gauges), *gauges
    if settings.page.enabled:
        from stream_kde.adapters.listeners.page import LivePage

        listeners.append(LivePage())
    if settings.events.enabled:
        listeners.append(Events())
    if settings.home_assistant.enabled:
        listeners.append(HomeAssistant(settings))
    if settings.relay.to:
        listeners.append(RelayLog())
    if settings.control:
        from stream_kde.adapters.listeners.closed_loop import ClosedLoop

        listeners.append(ClosedLoop(settings))
    tables = (*settings.topic.values(), settings.override)
    if any(table.rebirth for table in tables) and not settings.service.trial:
        listeners.append(Rebirth())
    return listeners
