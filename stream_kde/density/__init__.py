"""The headline distribution of one signal, made from its binned sums."""

from stream_kde.density.distribution import Atom, Distribution

__all__ = ["Atom", "Distribution"]
