"""The distribution over time, as a picture: the share of each period in each band of values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_kde.adapters.views.page.seam import Seam
from stream_kde.history.spans import Span

_MOST_COLUMNS, _BANDS = 96, 48
# Each span's distribution is represented by its quantiles at these 400 probabilities.
_LEVELS = (np.arange(400) + 0.5) / 400
_TAIL = 8  # quantiles at each end, which may be outliers and so do not set the range


def past_of(spans: Sequence[Span], step: float | None, seam: Seam) -> dict[str, Any]:
    """A heat map with time across and bands of values up. Spans in one column are merged.

    The bands cover most of the values of every span, even of a short and unusual one.
    """
    starts, ends, seconds = np.array([(each.start, each.end, each.observed) for each in spans]).T
    values = np.sort(seam.unrolled([each.quantile(_LEVELS) for each in spans]))
    low, high = values[:, _TAIL].min(), values[:, -1 - _TAIL].max()
    margin = 0.04 * (high - low) or abs(high) / 10 or 1
    low, high = low - margin, high + margin
    edges = np.linspace(low, high, _BANDS + 1)
    if step:
        # Each band holds as many of a quantised sensor's levels, or the picture would be striped.
        width = step * np.ceil((high - low) / _BANDS / step)
        first = low - (low - spans[0].knots[0] - step / 2) % step
        edges = np.arange(first, high + width, width)
    counts = np.array([np.histogram(each, edges)[0] for each in values])
    columns = (starts - starts[0]) * _MOST_COLUMNS // (ends[-1] - starts[0])
    firsts = np.unique(columns, return_index=True)[1]
    weights = seconds + 1e-9  # a span of one reading lasts no time, but must still count
    totals = np.add.reduceat(weights, firsts)

    def by_column(figures: Any) -> Any:
        return np.add.reduceat(figures * weights[:, None], firsts) / totals[:, None]

    shares = by_column(counts) / _LEVELS.size
    # The page reads medians from each band's mean value, which is finer than the band's edges.
    sums = np.array([np.histogram(each, edges, weights=each - low)[0] for each in values])
    centres = (sums.T @ weights) / np.maximum(counts.T @ weights, 1e-300) + low
    return {
        "starts": starts[firsts].tolist(),
        "ends": np.maximum.reduceat(ends, firsts).tolist(),
        "seconds": totals.tolist(),
        "readings": np.add.reduceat([each.readings for each in spans], firsts).tolist(),
        "edges": edges.tolist(),
        "centres": centres.tolist(),
        "shares": shares.round(4).tolist(),
        # The top of the colour scale. The largest share would do badly: a stuck sensor's 100%
        # would make every other column pale.
        "darkest": float(np.quantile(shares.max(axis=1), 0.75)),
    }
