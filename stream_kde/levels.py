"""Values that recur exactly: the step of a quantised signal, and point masses."""

import numpy as np

from stream_kde.arrays import Flags, Floats, Indices

_FEW_LEVELS = 3
_LEAST_SHARE = 0.015
_LEAST_HITS = 4
_PROMINENCE = 5.0
# More heavy values than this are not the states of a machine, but a sensor repeating its readings.
_MOST_STATES = 12


def quantisation_step(levels: Floats, repeated: bool) -> float | None:
    """The step that sorted distinct values keep to, allowing for their printed digits."""
    gaps = np.sort(levels[1:] - levels[:-1])
    if gaps.size < (2 if repeated else 8):
        return None
    # A stray value between two levels spoils the least gap, but not the lower quartile.
    for guess in (gaps[0], gaps[gaps.size // 4]):
        step = gaps[
            gaps.searchsorted(0.8 * guess) : gaps.searchsorted(1.25 * guess, "right")
        ].mean()
        multiples = gaps[: gaps.searchsorted(12 * step)] / step
        fitting = np.count_nonzero(
            (np.abs(multiples - multiples.round()) < 0.1) & (multiples > 0.5)
        )
        if fitting >= max(0.9 * multiples.size, min(8, gaps.size // 2), 2):
            return float(step)
    return None


def find_atoms(knots: Floats, masses: Floats, hits: Indices, step: float | None) -> Flags:
    """Which knots are point masses, given how many readings fell exactly on each."""
    recurring = hits >= 2
    if knots.size == 1 or (knots.size <= _FEW_LEVELS and recurring.all()):
        return np.ones(knots.size, np.bool_)
    atoms = np.zeros(knots.size, np.bool_)
    if not recurring.any():
        return atoms
    shares = masses / masses.sum()
    gaps = np.concatenate(([np.inf], knots[1:] - knots[:-1], [np.inf]))
    trimmed = knots.size // 10
    bulk = knots[-1 - trimmed] - knots[trimmed]
    atoms |= recurring & (np.minimum(gaps[:-1], gaps[1:]) > bulk)

    heavy = (shares >= _LEAST_SHARE) & (hits >= _LEAST_HITS)
    # Without a step to say which values are adjacent, one point mass does not hide another.
    rivals = np.pad(
        shares if step else np.where(heavy & (heavy.sum() <= _MOST_STATES), 0, shares), 2
    )
    places = np.pad(knots, 2, mode="edge")
    tallest = np.zeros(knots.size)
    for offset in (0, 1, 3, 4):
        near = np.abs(places[offset : offset + knots.size] - knots) <= 2.5 * (step or np.inf)
        tallest = np.maximum(tallest, rivals[offset : offset + knots.size] * near)
    return atoms | (heavy & (shares >= _PROMINENCE * tallest))
