"""The listeners that the settings switch on."""

from stream_kde.adapters.service.listener import Listener
from stream_kde.adapters.settings import Settings


def configured_listeners(settings: Settings) -> list[Listener]:
    listeners: list[Listener] = []
    if settings.service.http is not None:
        from stream_kde.adapters.listeners.metrics import Metrics

        listeners.append(metrics := Metrics())
        if settings.gauges.enabled:
            from stream_kde.adapters.listeners.gauges import Gauges

            listeners.append(gauges := Gauges(settings.gauges))
            metrics.registry.register(gauges)
    if settings.page.enabled:
        from stream_kde.adapters.listeners.page import LivePage

        listeners.append(LivePage())
    if settings.events.enabled:
        from stream_kde.adapters.listeners.event_publisher import Events

        listeners.append(Events())
    if settings.home_assistant.enabled:
        from stream_kde.adapters.listeners.home_assistant import HomeAssistant

        listeners.append(HomeAssistant(settings))
    if settings.relay.to:
        from stream_kde.adapters.listeners.relay_log import RelayLog

        listeners.append(RelayLog())
    if settings.control:
        from stream_kde.adapters.listeners.closed_loop import ClosedLoop

        listeners.append(ClosedLoop(settings))
    tables = (*settings.topic.values(), settings.override)
    if any(table.rebirth for table in tables) and not settings.service.trial:
        from stream_kde.adapters.listeners.rebirth import Rebirth

        listeners.append(Rebirth())
    return listeners
