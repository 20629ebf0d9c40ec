"""The relay's promises, checked exactly and slowly from their definitions."""

import itertools

import numpy as np


def worst_errors(values, times, held_values, held_times, edges):
    """Of each promise, in the worst of the periods between `edges`.

    The sensor holds each of `values` from its time on, and the receiver each of `held_values`.
    """
    worst, range_before = np.zeros(4), 0.0
    moments = np.unique(np.r_[times, held_times])
    for start, end in itertools.pairwise(edges):
        cuts = np.unique(np.r_[start, moments[(start < moments) & (moments < end)], end])
        cuts = cuts[(times[0] <= cuts) & (cuts <= times[-1])]
        seconds = np.diff(cuts)
        x = values[np.searchsorted(times, cuts[:-1], "right") - 1]
        y = held_values[np.searchsorted(held_times, cuts[:-1], "right") - 1]
        lasting = seconds > 1e-9 * (end - start)
        assert (np.isnan(x) == np.isnan(y))[lasting].all(), "a gap did not arrive"
        x, y, seconds = (column[lasting & ~np.isnan(x)] for column in (x, y, seconds))
        if not x.size:
            range_before = 0.0
            continue
        scale, range_before = max(np.ptp(x), range_before, 1e-300), np.ptp(x)
        ranks = np.unique(np.r_[x, y], return_inverse=True)[1]
        errors = (
            np.abs(np.bincount(ranks, np.r_[seconds, -seconds]).cumsum()).max() / (end - start),
            abs((x - y) @ seconds) / max(np.abs(x) @ seconds, 1e-300),
            max(abs(x.max() - y.max()), abs(x.min() - y.min())) / scale,
            np.abs(x - y).max() / scale,
        )
        worst = np.maximum(worst, errors)
    return worst


def errors_of_mask(values, times, sent, period):
    edges = period * np.arange(times[0] // period, times[-1] // period + 2)
    return worst_errors(values, times, values[sent], times[sent], edges)
