"""The series whose valid readings were lost: to a bug of ours, or to the limit on series."""

import logging

from stream_kde.adapters.errors import UserError
from stream_kde.arrays import ShapeError

log = logging.getLogger("stream_kde.pipeline")

_MOST_REMEMBERED, _MOST_NAMED = 100_000, 1_000


class FailureError(UserError):
    """The program failed on some readings, so its results are incomplete."""


class Troubles:
    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        """What went wrong, by series or topic."""
        self.refused: set[str] = set()
        """Series that keep coming, and for which there was no room."""
        self._refused_once: set[str] = set()

    def note(self, reason: str, where: str, error: Exception | None) -> None:
        if error and not isinstance(error, ShapeError):
            self.failures.setdefault(where, f"{type(error).__name__}: {error}".rstrip(": "))
        elif reason == "too_many_series" and where not in self.refused:
            self._refuse(where)

    def raise_if_failed(self) -> None:
        for where, error in self.failures.items():
            others = f" and {len(self.failures) - 1:,} more" * (len(self.failures) > 1)
            raise FailureError(f"the results are not whole: failed on {where!r}{others} ({error})")

    def _refuse(self, series: str) -> None:
        """Log a series at its second refusal, so that one-off topics do not flood the log."""
        if series not in self._refused_once:
            if len(self._refused_once) >= _MOST_REMEMBERED:
                self._refused_once.clear()
            self._refused_once.add(series)
        elif len(self.refused) < _MOST_NAMED:
            self.refused.add(series)
            log.warning("There is no room for %r. Raise limits.series, or reset some.", series)
