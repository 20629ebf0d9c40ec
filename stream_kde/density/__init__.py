"""The distribution of one signal's values, made from its binned sums."""

from stream_kde.density.distribution import Atom, Distribution

__all__ = ["Atom", "Distribution"]
