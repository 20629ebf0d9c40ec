"""The listeners that the settings switch on."""

from stream_kde.adapters.service.listener import Listener
from stream_kde.adapters.settings import Settings


def configured_listeners(settings: Settings) -> list[Listener]:
    listeners: list[Listener] = []
    return listeners
