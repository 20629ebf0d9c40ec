"""Limits how many series are exported to Prometheus or Home Assistant, where each has a cost."""

import logging
from typing import TypeVar

from stream_kde.adapters.settings.listeners import CappedSettings

log = logging.getLogger("stream_kde")

Entry = TypeVar("Entry")


class Chosen(dict[str, Entry]):
    """An entry for each of the first series that a section's filters cover, up to its limit."""

    def __init__(self, settings: CappedSettings, section: str) -> None:
        self._settings, self._section, self._has_warned = settings, section, False

    def admits(self, series: str) -> bool:
        if series in self or not self._settings.covers(series):
            return series in self
        if (is_full := len(self) >= self._settings.limit) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "[%s] has reached its limit of %d series, so %r and later ones are left out. "
                "Choose with its key series, or raise limit.",
                self._section,
                self._settings.limit,
                series,
            )
        return not is_full
