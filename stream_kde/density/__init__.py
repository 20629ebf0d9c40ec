"""The distribution of one signal's values, made from its binned sums.

Readings are not kept. The time for which each held is added to the nearest *knots*, a few hundred
values that follow the data, and is kept apart for about 32 consecutive *blocks* of time. An *atom*
is a value held exactly, such as 0 W. A *level* is a value that a quantised sensor can give, and its
*step* is the distance between levels.
"""

from stream_kde.density.distribution import Atom, Distribution

__all__ = ["Atom", "Distribution"]
