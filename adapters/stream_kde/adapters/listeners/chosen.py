"""A capped choice of series, for outputs that cost another system something for each."""

import logging

from stream_kde.adapters.settings.listeners import CappedSettings

log = logging.getLogger("stream_kde")


class Chosen:
    """The first series that a section's filters cover, up to its limit."""

    def __init__(self, settings: CappedSettings, section: str) -> None:
        self.names: set[str] = set()
        self._settings, self._section = settings, section
        self._warned = False

    def may_admit(self, series: str) -> bool:
        room = len(self.names) < self._settings.limit
        return series in self.names or (room and self._settings.covers(series))

    def admits(self, series: str) -> bool:
        if series in self.names:
            return True
        if not self._settings.covers(series):
            return False
        if len(self.names) < self._settings.limit:
            self.names.add(series)
            return True
        if not self._warned:
            self._warned = True
            log.warning(
                "[%s] has reached its limit of %d series, so %r and later ones are left out. "
                "Choose with its key series, or raise limit.",
                self._section,
                self._settings.limit,
                series,
            )
        return False
