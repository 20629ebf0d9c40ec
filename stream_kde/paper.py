"""The streaming estimator under the paper calibration: the printed rules, the user's constants."""

from stream_kde.arrays import ShapeError
from stream_kde.clock.timeline import Timeline
from stream_kde.intake import Intake
from stream_kde.migrations.estimators import migrate_paper
from stream_kde.printed.learning_period import PaperState
from stream_kde.printed.paper_estimate import PaperEstimate
from stream_kde.printed.paper_settings import PaperSettings
from stream_kde.settings import above
from stream_kde.sums.lattice import check_axes

__all__ = ["PaperEstimate", "PaperKDE", "PaperSettings"]


class PaperKDE(Intake[PaperState]):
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

    _STATE = PaperState
    _MIGRATE = migrate_paper

    def __init__(self, settings: PaperSettings, *, max_hold: float | None = None) -> None:
        hold = None if max_hold is None else above("max_hold", max_hold, 0)
        super().__init__(PaperState(settings, Timeline.new(hold)))

    @property
    def settings(self) -> PaperSettings:
        return self._state.settings

    def estimate(self) -> PaperEstimate:
        """A snapshot. Taking one has no effect on later ones."""
        return PaperEstimate(self._copy())

    def _check_dimensions(self, dimensions: int) -> None:
        super()._check_dimensions(dimensions)
        if self._state.timeline.dimensions:
            return
        settings = self.settings
        if settings.dimensions not in (None, dimensions):
            raise ShapeError(
                f"`at` and `scale` are for {settings.dimensions} axes, not {dimensions}"
            )
        if not settings.at:
            check_axes(dimensions)
        settings.cadences(dimensions)  # Raises now what would otherwise cost a whole batch.
