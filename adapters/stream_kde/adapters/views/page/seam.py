"""Where a chart cuts the circle of a direction, so that its bulk is drawn in one piece."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.adapters.pipeline.report import Report
from stream_kde.arrays import Floats
from stream_kde.density.circle import wrapped


class Seam(NamedTuple):
    """Charts run one `turn` on from `start`: with a start of 180, 10° is drawn at 370."""

    start: float = 0.0
    turn: float = 0.0  # 0 for values that are not angles

    @classmethod
    def of(cls, report: Report) -> "Seam":
        """Cut the circle opposite the median, where the fewest readings are likely to be."""
        if not report.circular or (median := report.quantiles.get("0.5")) is None:
            return cls()
        low, high = report.circular
        return cls(wrapped(median + (high - low) / 2, low, high), high - low)

    def unrolled(self, values: ArrayLike) -> Floats:
        values = np.asarray(values, dtype=float)
        return (
            np.asarray(wrapped(values, self.start, self.start + self.turn)) if self.turn else values
        )

    def curve(self, x: Sequence[float], *heights: Sequence[float]) -> list[list[float]]:
        """The positions and each list of heights, in the order in which they are drawn."""
        order = self.unrolled(x).argsort(kind="stable")
        lines = (self.unrolled(x), *map(np.array, heights))
        return [each[order].tolist() if each.size else [] for each in lines]

    def ticks(self, circle: tuple[float, float] | None) -> dict[str, Any]:
        """For plotly: a tick at each eighth of the turn, labelled with its true angle."""
        if not (circle and self.turn):
            return {}
        marks = np.linspace(*circle, 8, endpoint=False)
        return {"tickvals": self.unrolled(marks).tolist(), "ticktext": [f"{x:.3g}" for x in marks]}
