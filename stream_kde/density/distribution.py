"""The distribution that an estimate answers with."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from stream_kde.arrays import Flags, Floats
from stream_kde.density.polyline import Polyline


class Atom(NamedTuple):
    """A value that the signal holds exactly, and the share of the time that it does."""

    value: float
    mass: float


class Distribution:
    """Atoms and a smooth density, from seconds held at `knots` in consecutive `blocks` of time."""

    def __init__(
        self,
        knots: Floats,
        blocks: Floats,
        atoms: Flags,
        step: float | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        circular: tuple[float, float] | None = None,
    ) -> None:
        held = blocks.sum(axis=0)
        self._empty = not held.sum() > 0
        self._knots, self._blocks = knots, blocks
        self._mass = held / (held.sum() or 1.0)
        self._smooth = ~atoms & (held > 0)
        if self._smooth.sum() < 2:
            self._smooth[:] = False
        self._exact = ~self._smooth & (held > 0)
        self.atoms = tuple(map(Atom, knots[self._exact].tolist(), self._mass[self._exact].tolist()))

    @cached_property
    def _line(self) -> Polyline:
        x, mass = self._knots[self._smooth], self._mass[self._smooth]
        nodes = heights = x
        if x.size:
            levels = np.cumsum(mass) - mass / 2
            edges = np.unique(np.interp(np.linspace(0, mass.sum(), 33), levels, x))
            nodes = np.repeat(edges, 2)[1:-1]
            heights = np.repeat(mass.sum() / (edges.size - 1) / np.diff(edges), 2)
        return Polyline(nodes, heights, self._knots[self._exact], self._mass[self._exact])

    def pdf(self, xs: ArrayLike) -> Floats:
        return self._line.pdf(np.asarray(xs, float))[()]

    def cdf(self, xs: ArrayLike) -> Floats:
        return (self._line.cdf(np.asarray(xs, float)) + (np.nan if self._empty else 0.0))[()]

    def quantile(self, q: ArrayLike) -> Floats:
        levels = np.asarray(q, float)
        return (levels * np.nan if self._empty else self._line.quantile(levels))[()]

    def sample(self, size: int, seed: int | None = None) -> Floats:
        return self.quantile(np.random.default_rng(seed).random(size))

    def band(self, xs: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
        return self.pdf(xs) * 0.8, self.pdf(xs) * 1.2

    def quantile_interval(self, q: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
        q = np.asarray(q, float)
        margin = stdtrit(31, (1 + level) / 2) * np.sqrt(q * (1 - q) / 100)
        return self.quantile(np.clip(q - margin, 0, 1)), self.quantile(np.clip(q + margin, 0, 1))

    def curve(self, points: int = 200) -> tuple[Floats, Floats]:
        return self._line.nodes, self._line.heights
