"""Trends that a historian has compressed, as with the swinging-door method.

Such a file keeps only the points where the signal bends, to be joined by straight lines. In most
files a value holds until the next, and nothing in the rows says which is meant. So values are
held unless the setting `join` is on, and a note says when the choice matters.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.batches import Batch, Column

_FEWEST_LEVELS, _ROWS_LOOKED_AT = 20, 1_000
_DECILES = np.linspace(0.1, 0.9, 9)
_DISAGREEMENT = 0.2  # of the range of the values
_POINTS_A_LINE = 20  # on average
_DISAGREE = (
    "Holding each value gives another distribution than joining the values by lines; "
    "give --join if a historian compressed the trend of a series"
)


def note_if_compressed(batch: Batch, summary: ReadSummary) -> None:
    """Suggest `--join` if interpolating a series' first readings would change its distribution."""
    for column in batch:
        if _disagree(column.part(slice(_ROWS_LOOKED_AT))):
            summary.note(_DISAGREE, column.series)
            return


def joined_up(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Add readings by linear interpolation between each reading and the next."""
    last: dict[str, Column] = {}
    for batch in batches:
        yield [_with_lines(column, last.get(column.series)) for column in batch]
        last |= {column.series: column.part(slice(-1, None)) for column in batch}


def _disagree(column: Column) -> bool:
    """Whether any decile moves by a fifth of the range when the values are joined, not held."""
    _, values, times = column
    if len(times) < _FEWEST_LEVELS or values.ndim > 1:
        return False
    # Readings at a steady rate were not compressed, even if there are outages among them.
    if np.mean(np.abs(np.diff(times, 2)) <= 0.1 * np.diff(times)[1:]) >= 0.5:
        return False
    grid = np.linspace(times[0], times[-1], 2 * _ROWS_LOOKED_AT)
    held, joined = values[np.searchsorted(times, grid, "right") - 1], np.interp(grid, times, values)
    known = np.isfinite(held + joined)
    if len(np.unique(held[known])) < _FEWEST_LEVELS:
        return False
    apart = np.quantile(held[known], _DECILES) - np.quantile(joined[known], _DECILES)
    return bool(np.abs(apart).max() > _DISAGREEMENT * np.ptp(held[known]))


def _with_lines(column: Column, before: Column | None) -> Column:
    """Interpolate one column, from `before`, its last reading so far. Gaps are not bridged."""
    series, values, times = column
    if before:
        values, times = np.concatenate((before.values, values)), np.append(before.times, times)
    steps, rises = np.diff(times, append=times[-1]), np.diff(values, axis=0, append=values[-1:])
    lines = (steps > 0) & np.isfinite(rises).reshape(len(times), -1).all(axis=1)
    if not lines.any():
        return column
    # Points are spaced by the shortest step, the best guess at the historian's scan interval.
    grain = max(steps[lines].min(), steps[lines].mean() / _POINTS_A_LINE)
    counts = np.where(lines, np.maximum(np.round(steps / grain), 1), 1).astype(int)
    rows = np.repeat(np.arange(len(times)), counts)
    shares = (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) / counts[rows]
    along = values[rows] + (np.nan_to_num(rises[rows]).T * shares).T
    return Column(series, along, times[rows] + steps[rows] * shares).part(slice(bool(before), None))
