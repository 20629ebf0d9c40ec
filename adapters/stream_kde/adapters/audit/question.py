"""The flags of `plan`. It imports no estimator, so files can be read while numba is loading."""

from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from stream_kde.adapters.names import fields_of


class Question(NamedTuple):
    """Asks for a budget plan if `n` is set, an accuracy plan if only `error` is, else the audit."""

    n: int | None = None
    period: float | None = None
    error: float | None = None
    tolerances: tuple[tuple[str, float], ...] = ()  # by a glob of the field's name
    way: str | None = None  # the user's choice for every device
    system: str | None = None  # that the settings are for
    as_csv: bool = False
    as_json: bool = False
    price_per_million: float = 0.0  # messages
    price_per_mb: float = 0.0
    overhead: int = 0  # bytes that are billed with each message

    @property
    def is_audit(self) -> bool:
        return not self.n and bool(self.period or not self.error)

    @property
    def is_priced(self) -> bool:
        return bool(self.price_per_million or self.price_per_mb)

    def tolerance(self, series: str) -> float | None:
        """The series' tolerance, from the last `--tolerance` glob that matches its field."""
        field = unquote(fields_of(series) or series)
        matching = [units for glob, units in self.tolerances if fnmatchcase(field, glob)]
        return matching[-1] if matching else None
