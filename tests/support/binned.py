"""Distributions made straight from readings, without an estimator."""

import numpy as np

from stream_kde.density import Distribution


def distribution(values, *, atoms=(), blocks=24, **options):
    """Bin readings that each held for a second, on knots at order statistics."""
    values = np.asarray(values, float)
    knots = np.unique(values)
    if knots.size > 640:
        ranks = np.round((knots.size - 1) * np.sin(np.linspace(0, np.pi / 2, 600)) ** 2)
        knots = np.union1d(knots[ranks.astype(int)], atoms)
    left, part = np.divmod(np.interp(values, knots, np.arange(knots.size)), 1)
    count = min(blocks, values.size)
    rows, sums = np.arange(values.size) * count // values.size, np.zeros((count, knots.size + 1))
    np.add.at(sums, (rows, left.astype(int)), 1 - part)
    np.add.at(sums, (rows, left.astype(int) + 1), part)
    (used,) = sums.sum(axis=0).nonzero()
    return Distribution(knots[used], sums.take(used, 1), np.isin(knots[used], atoms), **options)
