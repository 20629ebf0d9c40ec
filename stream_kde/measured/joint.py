"""The density of several fields together, or at the points given in `at`.

At any moment a field is at one of its atoms (values held exactly), or else it is *free*: in its
smooth part. Each combination is a *stratum*, with its own density over its free fields. For a
pump's switch and flow, "off, flow exactly 0" and "on, flow free" are two strata. So nothing is
smoothed from one state of a machine into another, or out of a value that is held exactly.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.density import Distribution
from stream_kde.density.continuous import Continuous
from stream_kde.density.pieces import Piece
from stream_kde.density.ridge import Ridge, by_cell, rebinned
from stream_kde.measured import risk
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.kernel_choice import ORDERS
from stream_kde.measured.smoother import Kernel, Smoother, Surface, as_rows, student_band
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.dependence import standard_errors
from stream_kde.sums.lattice import Lattice

_FREE = -1
# The sheared sums (see `density.ridge`) cannot tell an atom on a sheared axis from values beside
# it. So a stratum uses them only if its time there is within this share of that in the plain sums.
_AGREEMENT = 0.03


class _OneField:
    """A stratum in which one field is free. It is fitted as a single series is, edges and all."""

    def __init__(self, values: Floats, blocks: Blocks, step: float) -> None:
        order = values.argsort()
        cells = Piece(values[order], blocks.sums.take(order, axis=1))
        own = cells.joined(np.append(True, np.diff(cells.knots) > 0))
        self._density = Continuous(own, Piece(np.zeros(1), blocks.seconds[:, None]), step, None)

    def pdf(self, points: Floats) -> Floats:
        return self._density.pdf(points[:, 0])

    def band(self, points: Floats, errors: float) -> Floats:
        return np.array(self._density.band(points[:, 0], errors, simultaneous=False))

    def on_grid(self, axes: Sequence[Floats], pitches: Floats) -> Floats:
        """The mean density in each grid cell, so that a narrow peak cannot fall between points."""
        (nodes, heights), pitch = self._density.line, float(pitches[0])
        areas = np.append(0, np.diff(nodes) * (heights[1:] + heights[:-1]) / 2).cumsum()
        edges = np.append(axes[0] - pitch / 2, axes[0][-1] + pitch / 2)
        return np.asarray(np.diff(np.interp(edges, nodes, areas)) / pitch)


class _Stratum(NamedTuple):
    labels: Integers  # for each field, the index of its atom, or _FREE
    blocks: Blocks  # its own sums, and the seconds of the whole record
    density: Smoother | _OneField | None  # None if no field is free


class JointDensity:
    """A density in the fields that are free at a point, times the share of the time at its atoms.

    Under `at` there are no `fields`, and so no atoms.
    """

    def __init__(
        self, calibration: Calibration, axes: int, fields: Sequence[Distribution], ridge: Ridge
    ) -> None:
        self._calibration, self._dimensions = calibration, axes
        self._fields, self._ridge = fields, ridge
        self._atoms = [np.array([atom.value for atom in field.atoms]) for field in fields]

    def pdf(self, xs: ArrayLike) -> Floats:
        points, shape = as_rows(xs, self._dimensions)
        heights = np.where(np.isnan(points).any(axis=1), np.nan, 0)
        for (_, blocks, density), here, free in self._visited(points):
            heights[here] += density.pdf(free) if density else _share(blocks)
        return heights.reshape(shape)[()]

    def band(self, xs: ArrayLike, level: float, *, simultaneous: bool) -> tuple[Floats, Floats]:
        """Limits from the spread between blocks, widened to hold `pdf`."""
        points, shape = as_rows(xs, self._dimensions)
        if simultaneous and 0 < level < 1:
            level = 1 - (1 - level) / max(len(points), 1)  # Bonferroni's bound
        errors = standard_errors(self._calibration.blocks.sums, level)
        limits = np.zeros((2, len(points)))
        for (_, blocks, density), here, free in self._visited(points):
            if density:
                limits[:, here] = density.band(free, errors)
            else:
                limits[:, here] = student_band(
                    blocks.sums.sum(axis=1)[None], blocks.seconds, errors
                )
        (low, high), pdf = limits.reshape(2, *shape), self.pdf(xs)
        return np.clip(low, 0, pdf), np.maximum(high, pdf)

    def grid(self, points: int) -> tuple[tuple[Floats, ...], Floats]:
        if not self._fields:
            raise ValueError("this estimate exists only at the points given in `at`")
        axes = [_axis(field, points) for field in self._fields]
        heights, pitches = np.zeros([x.size for x in axes]), np.array(list(map(_pitch, axes)))
        for labels, blocks, density in self._strata:
            # An atom goes to the nearest value of its axis, unless it lies outside the grid.
            where: list[slice | int] = [slice(None)] * len(axes)
            scale, free = 1.0, np.flatnonzero(labels == _FREE)
            for a in np.flatnonzero(labels != _FREE):
                offsets = np.abs(axes[a] - self._atoms[a][labels[a]])
                where[a] = int(offsets.argmin())
                scale *= (offsets.min() <= pitches[a] * (axes[a].size > 1) / 2) / pitches[a]
            own = [axes[a] for a in free], pitches[free]
            part = (
                density.on_grid(*own)
                if isinstance(density, Surface | _OneField)
                else _share(blocks)
            )
            heights[tuple(where)] += scale * part
        return tuple(axes), heights

    def _visited(self, points: Floats) -> Iterator[tuple[_Stratum, Flags, Floats]]:
        """Each stratum that holds any of the points, with their mask and their free fields."""
        found = self._labels(points)
        for stratum in self._strata:
            if (here := (found == stratum.labels).all(axis=1)).any():
                yield stratum, here, points[here][:, stratum.labels == _FREE]

    def _labels(self, points: Floats) -> Integers:
        labels = np.full(points.shape, _FREE)
        for a, atoms in enumerate(self._atoms):
            # A knot that was laid a whole number of steps away misses its level by rounding.
            rows, which = np.nonzero(abs(points[:, [a]] - atoms) <= 1e-6 * self._fields[a].step)
            labels[rows, a] = which
        return labels

    @cached_property
    def _strata(self) -> list[_Stratum]:
        bank, blocks = self._calibration.bank, self._calibration.blocks
        if self._ridge.bank or any(atoms.size for atoms in self._atoms):
            points, labels, blocks = self._cells(bank, blocks)
            _, firsts, keys = np.unique(labels @ 1024 ** np.arange(self._dimensions), True, True)
            return [
                self._stratum(labels[first], points[keys == key], _of_cells(blocks, keys == key))
                for key, first in enumerate(firsts)
            ]
        # With a single stratum on plain axes, the calibration has already chosen the kernel.
        choice, free = self._calibration.choice, np.full(self._dimensions, _FREE)
        order, rung = choice.for_record
        kernel = order, choice.bandwidths[ORDERS.index(order)], rung
        if not self._fields:
            return [_Stratum(free, blocks, Smoother(bank.basis, blocks, kernel))]
        surface = Surface(bank.lattice, blocks, kernel, self._ridge.shear, self._limits)
        return [_Stratum(free, blocks, surface)]

    @cached_property
    def _limits(self) -> Floats:
        """Each field's lowest and highest value. Atoms count only where it has no others."""
        smooth = map(np.setdiff1d, [field.knots for field in self._fields], self._atoms)
        kept = (own if own.size else atoms for own, atoms in zip(smooth, self._atoms, strict=True))
        return np.column_stack([knots[[0, -1]] for knots in kept])

    def _cells(self, bank: Bank, blocks: Blocks) -> tuple[Floats, Integers, Blocks]:
        """The point, the labels and the sums of each cell that has any time."""
        used = blocks.sums.sum(axis=0) > 0
        points = by_cell(bank.lattice, np.flatnonzero(used))
        labels = self._labels(points)
        for a, (field, atoms) in enumerate(zip(self._fields, self._atoms, strict=True)):
            # If a field has only atoms, joint knots that miss them are assigned to the nearest.
            if atoms.size == field.knots.size:
                labels[:, a] = abs(points[:, [a]] - atoms).argmin(axis=1)
        return points, labels, _of_cells(blocks, used)

    def _stratum(self, labels: Integers, points: Floats, blocks: Blocks) -> _Stratum:
        """Fit one stratum. It uses the sheared sums if all the sheared fields are free in it."""
        if not (free := labels == _FREE).any():
            return _Stratum(labels, blocks, None)
        limits, steps = self._limits[:, free], np.array([f.step for f in self._fields])[free]
        points, shear, ridge = points[:, free].clip(*limits), np.eye(steps.size), self._ridge
        if steps.size == 1 and np.ptp(points):
            return _Stratum(labels, blocks, _OneField(points[:, 0], blocks, steps[0]))
        plain = np.count_nonzero(ridge.shear, axis=0) == 1
        if ridge.bank and free[~plain].all():
            along, found, sums = self._cells(ridge.bank, ridge.bank.by_block())
            own = (found == labels)[:, plain].all(axis=1)
            if abs(_share(sums := _of_cells(sums, own)) / _share(blocks) - 1) < _AGREEMENT:
                blocks, shear = sums, ridge.shear[free][:, free]
                points = (along[own] @ np.linalg.inv(ridge.shear))[:, free] @ shear
        lattice, moved = rebinned(points, blocks.sums, self._calibration.bank.lattice.shape[0])
        lattice.steps[:] = (steps[:, None] * np.abs(shear)).max(axis=0)
        blocks = blocks._replace(sums=moved)
        kernel = _least_risk(lattice, blocks)
        return _Stratum(labels, blocks, Surface(lattice, blocks, kernel, shear, limits))


def _of_cells(blocks: Blocks, which: np.ndarray) -> Blocks:
    return blocks._replace(sums=blocks.sums.compress(which, axis=1))


def _share(blocks: Blocks) -> float:
    return float(blocks.sums.sum() / blocks.seconds.sum())


def _least_risk(lattice: Lattice, blocks: Blocks) -> Kernel:
    """The kernel that suits a stratum, judged by the time that was spent in it."""
    seconds = blocks.sums.sum(axis=1)
    own = Blocks(blocks.sums, seconds, seconds / blocks.spacings).only(seconds > 0)
    found = risk.candidates(lattice, own, own.sums.sum(axis=0), None)
    # Too few blocks can show less variance than independent readings would have.
    variance = np.maximum(
        found.long_run / seconds.sum(), found.variance / max(own.readings.sum(), 1)
    )
    order, rung = np.unravel_index((found.bias + variance).argmin(), variance.shape)
    return ORDERS[order], found.bandwidths[order], int(rung)


def _axis(field: Distribution, points: int) -> Floats:
    """Even values over the bulk of a field, or just its levels where those are evenly spaced."""
    first, low, high, last = field.quantile([0.001, 0.05, 0.95, 0.999])
    # A fault code must not stretch the axis.
    fence = 1.5 * (high - low) or np.inf
    first, last = max(first, low - fence), min(last, high + fence)
    if len(field.atoms) == field.knots.size:
        levels = field.knots[(field.knots >= first) & (field.knots <= last)]
        if levels.size < 3 or np.ptp(np.diff(levels)) < 1e-3 * _pitch(levels):
            return np.asarray(levels)
    return np.unique(np.linspace(float(first), float(last), points))


def _pitch(axis: Floats) -> float:
    return float(axis[1] - axis[0]) if axis.size > 1 else 1.0
