"""The streaming estimator under the paper calibration: the printed rules, the user's constants."""

from typing import Self

from stream_kde import state
from stream_kde.intake import Intake
from stream_kde.lattice import KNOTS_PER_AXIS
from stream_kde.paper_estimate import PaperEstimate
from stream_kde.paper_lanes import PaperState
from stream_kde.paper_settings import PaperSettings
from stream_kde.settings import above
from stream_kde.timeline import Held, Timeline

__all__ = ["PaperEstimate", "PaperKDE", "PaperSettings"]


class PaperKDE(Intake):
    """Runs one of the paper's schemes over a learning period that begins with the first reading.

    Each grid pair's lane takes the value that holds at δ_h, 2δ_h, ..., n·δ_h, outages left out.
    Later readings are counted and change nothing. `max_hold` is as for `StreamKDE`.

    >>> from stream_kde.simulators import Sensor
    >>> kde = PaperKDE(PaperSettings(n=1000, gamma=0.5, at=(0.0,)))
    >>> times, values = Sensor(process="ou", seed=1).read(200_000)
    >>> kde.update_many(values, times)
    >>> estimate = kde.estimate()
    >>> estimate.progress, estimate.select().r_star, estimate.pdf().round(1)
    (1.0, array([4]), array([0.4]))
    """

    def __init__(self, settings: PaperSettings, *, max_hold: float | None = None) -> None:
        hold = None if max_hold is None else above("max_hold", max_hold, 0)
        self._adopt(PaperState(settings, Timeline.new(hold)))

    @property
    def settings(self) -> PaperSettings:
        return self._state.settings

    def estimate(self) -> PaperEstimate:
        """A snapshot. Taking one has no effect on later ones."""
        self._flush()
        return PaperEstimate(state.duplicate(self._state))

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed."""
        self._flush()
        return state.encode(self._state)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """An estimator that carries on exactly where a saved one stopped. Raises `StateError`."""
        return cls.__new__(cls)._adopt(state.decode(data, PaperState))

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def _adopt(self, whole: PaperState) -> Self:
        super().__init__(whole.timeline)
        self._state = whole
        return self

    def _absorb(self, held: Held) -> None:
        self._state.absorb(held)

    def _check_dimensions(self, dimensions: int) -> None:
        super()._check_dimensions(dimensions)
        if self._timeline.dimensions:
            return
        settings = self.settings
        if settings.dimensions not in (None, dimensions):
            raise ValueError(
                f"`at` and `scale` are for {settings.dimensions} axes, not {dimensions}"
            )
        if not settings.at and dimensions > max(KNOTS_PER_AXIS):
            raise ValueError(f"with {dimensions} axes, give the points to estimate at: at=[...]")
        settings.cadences(dimensions)  # Raises now what would otherwise cost a whole batch.
