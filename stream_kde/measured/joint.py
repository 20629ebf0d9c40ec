"""The density of several fields together.

Each field is at one of its atoms, or else somewhere in its smooth part. Each combination of these
is a stratum, with its share of the time and its own density over the fields that vary in it. So
nothing is smoothed from one state of a machine into another, or out of a value held exactly.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.density import Distribution
from stream_kde.density.ridge import Ridge, by_cell
from stream_kde.density.spread import deviations
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.smoother import Smoother, Surface, as_rows
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.dependence import standard_errors

_SMOOTH = -1
_EVERY_NODE = 10**6
_SIDES = np.array([[-1], [1]])
# A stratum is read from the ridge's sums only if they agree on its time to within this share.
_AGREEMENT = 0.03


class _Line:
    """The density of a stratum in which one field varies."""

    def __init__(self, values: Floats, sums: Floats, step: float) -> None:
        if np.ptp(values) <= step:  # one level gives no scale to smooth it by
            reach = step or 1e-6 * abs(values[0]) or 1e-6
            values, sums = (
                values[0] + np.array([-reach, reach]),
                sums.sum(axis=1)[:, None] * [0.5, 0.5],
            )
        knots, index = np.unique(values, return_inverse=True)
        blocks = sums @ (index[:, None] == np.arange(knots.size))
        self._line = Distribution(knots, blocks, np.zeros(knots.size, np.bool_), step)

    def pdf(self, points: Floats) -> Floats:
        return self._line.pdf(points[:, 0])

    def band(self, points: Floats, level: float) -> Floats:
        return np.array(self._line.band(points[:, 0], level))

    def on_axes(self, axes: Sequence[Floats], pitches: Floats) -> Floats:
        """Averaged around each value, so that a narrow peak cannot fall between two."""
        pitch, (nodes, heights) = float(pitches[0]), self._line.curve(_EVERY_NODE)
        areas = np.append(0, np.diff(nodes) * (heights[1:] + heights[:-1]) / 2).cumsum()
        edges = np.append(axes[0] - pitch / 2, axes[0][-1] + pitch / 2)
        return np.asarray(np.diff(np.interp(edges, nodes, areas)) / pitch)


class _Cloud(NamedTuple):
    """The cells of a lattice that have any time: a point, a stratum's labels and sums for each."""

    points: Floats
    labels: Integers
    blocks: Blocks

    def only(self, which: Flags) -> "_Cloud":
        blocks = self.blocks._replace(sums=self.blocks.sums.compress(which, axis=1))
        return _Cloud(self.points[which], self.labels[which], blocks)


class _Stratum(NamedTuple):
    labels: Integers  # for each field, the index of its atom, or _SMOOTH
    share: float
    seconds: Floats  # by block
    shape: _Line | Surface | None


class AtPoints:
    """The density at the points given in `at`."""

    def __init__(self, calibration: Calibration, dimensions: int) -> None:
        self._calibration, self._dimensions = calibration, dimensions

    def pdf(self, xs: ArrayLike) -> Floats:
        points, shape = as_rows(xs, self._dimensions)
        return self._pdf(points).reshape(shape)[()]

    def band(self, xs: ArrayLike, level: float, *, simultaneous: bool) -> tuple[Floats, Floats]:
        points, shape = as_rows(xs, self._dimensions)
        if simultaneous and 0 < level < 1:
            level = 1 - (1 - level) / max(len(points), 1)  # Bonferroni's bound
        pdf, (low, high) = self._pdf(points), self._band(points, level)
        return low.clip(0, pdf).reshape(shape)[()], np.maximum(high, pdf).reshape(shape)[()]

    def grid(self, points: int) -> tuple[tuple[Floats, ...], Floats]:
        raise ValueError("this estimate exists only at the points given in `at`")

    def _pdf(self, points: Floats) -> Floats:
        return Smoother.calibrated(self._calibration).pdf(points)

    def _band(self, points: Floats, level: float) -> Floats:
        smoother = Smoother.calibrated(self._calibration)
        return smoother.band(points, level, smoother.narrower)


class JointDensity(AtPoints):
    """A density in the fields that vary at a point, times the share of the time at its atoms."""

    def __init__(
        self, calibration: Calibration, fields: Sequence[Distribution], ridge: Ridge
    ) -> None:
        super().__init__(calibration, len(fields))
        self._fields, self._ridge = fields, ridge
        self._atoms = [np.array([atom.value for atom in field.atoms]) for field in fields]

    def grid(self, points: int) -> tuple[tuple[Floats, ...], Floats]:
        axes = [_axis(field, points) for field in self._fields]
        heights, pitches = np.zeros([x.size for x in axes]), np.array(list(map(_pitch, axes)))
        for labels, share, _, shape in self._strata:
            where: list[slice | int] = [slice(None)] * len(axes)
            for a in np.flatnonzero(labels != _SMOOTH):
                offsets = np.abs(axes[a] - self._atoms[a][labels[a]])
                where[a] = int(offsets.argmin())
                share *= (offsets.min() <= pitches[a] * (axes[a].size > 1) / 2) / pitches[a]
            free = np.flatnonzero(labels == _SMOOTH)
            varying = [axes[a] for a in free], pitches[free]
            heights[tuple(where)] += share * (shape.on_axes(*varying) if shape else 1)
        return tuple(axes), heights

    def _pdf(self, points: Floats) -> Floats:
        heights, found = np.where(np.isnan(points).any(axis=1), np.nan, 0), self._labels(points)
        for labels, share, _, shape in self._strata:
            if (here := (found == labels).all(axis=1)).any():
                varying = points[here][:, labels == _SMOOTH]
                heights[here] += share * (shape.pdf(varying) if shape else 1)
        return heights

    def _band(self, points: Floats, level: float) -> Floats:
        limits, found, blocks = (
            np.zeros((2, len(points))),
            self._labels(points),
            self._calibration.blocks,
        )
        errors = standard_errors(blocks.sums, level)
        for labels, share, seconds, shape in self._strata:
            if (here := (found == labels).all(axis=1)).any():
                varying = points[here][:, labels == _SMOOTH]
                pdf = shape.pdf(varying) if shape else np.ones(len(varying))
                band = shape.band(varying, level) if shape else pdf
                of_share = errors * np.linalg.norm(deviations(seconds, blocks.seconds))
                reach = np.hypot(share * (_SIDES * (band - pdf)).clip(0), of_share * pdf)
                limits[:, here] = share * pdf + _SIDES * reach
        return limits

    def _labels(self, points: Floats) -> Integers:
        labels = np.full(points.shape, _SMOOTH)
        for a, atoms in enumerate(self._atoms):
            # A knot that was laid a whole number of steps away misses its level by rounding.
            rows, which = np.nonzero(abs(points[:, [a]] - atoms) <= 1e-6 * self._fields[a].step)
            labels[rows, a] = which
        return labels

    @cached_property
    def _limits(self) -> Floats:
        """Each field's lowest and highest value. Atoms count only where it has no others."""
        smooth = map(np.setdiff1d, [field.knots for field in self._fields], self._atoms)
        ends = [
            (own if own.size else all_)[[0, -1]]
            for own, all_ in zip(smooth, self._atoms, strict=True)
        ]
        return np.column_stack(ends)

    @cached_property
    def _strata(self) -> list[_Stratum]:
        whole = self._calibration.blocks
        if not (self._ridge.bank or any(atoms.size for atoms in self._atoms)):
            labels = np.full(self._dimensions, _SMOOTH)
            return [_Stratum(labels, 1.0, whole.seconds, self._whole_surface())]
        cloud, strata = self._cloud(self._calibration.bank, whole), []
        keys = np.ravel_multi_index(tuple(cloud.labels.T + 1), cloud.labels.max(axis=0) + 2)
        for first in np.unique(keys, return_index=True)[1]:
            labels, own = cloud.labels[first], cloud.only(keys == keys[first])
            seconds = own.blocks.sums.sum(axis=1)
            shape = self._shape(own, labels) if (labels == _SMOOTH).any() else None
            strata.append(_Stratum(labels, seconds.sum() / whole.seconds.sum(), seconds, shape))
        return strata

    def _cloud(self, bank: Bank, blocks: Blocks) -> _Cloud:
        cells = np.flatnonzero(blocks.sums.sum(axis=0))
        points = by_cell(bank.lattice.knots, cells)
        snapped = points.copy()
        for a, (field, atoms) in enumerate(zip(self._fields, self._atoms, strict=True)):
            if atoms.size == field.knots.size:
                snapped[:, a] = atoms[abs(points[:, [a]] - atoms).argmin(axis=1)]
        return _Cloud(
            points, self._labels(snapped), blocks._replace(sums=blocks.sums.take(cells, 1))
        )

    def _shape(self, cloud: _Cloud, labels: Integers) -> _Line | Surface:
        free = labels == _SMOOTH
        limits, steps = self._limits[:, free], np.array([f.step for f in self._fields])[free]
        points, shear = cloud.points[:, free].clip(*limits), np.eye(steps.size)
        if steps.size == 1:
            return _Line(points[:, 0], cloud.blocks.sums, steps[0])
        if along := self._along_ridge(labels, float(cloud.blocks.sums.sum())):
            cloud, shear = along, self._ridge.shear[free][:, free]
            points = (cloud.points @ np.linalg.inv(self._ridge.shear))[:, free] @ shear
        elif not any(atoms.size for atoms in self._atoms):
            return self._whole_surface()
        sums, seconds = cloud.blocks.sums, cloud.blocks.sums.sum(axis=1)
        blocks = Blocks(sums, seconds, seconds / cloud.blocks.spacings).only(seconds > 0)
        steps = (steps[:, None] * np.abs(shear)).max(axis=0)
        side = self._calibration.bank.lattice.shape[0]
        return Surface(Smoother.fitted(points, blocks, steps, side), shear, limits)

    def _whole_surface(self) -> Surface:
        smoother = Smoother.calibrated(self._calibration)
        return Surface(smoother, np.eye(self._dimensions), self._limits)

    def _along_ridge(self, labels: Integers, seconds: float) -> _Cloud | None:
        """A stratum's part of the ridge's sums. Its atoms must be on axes that are not sheared."""
        bank, plain = self._ridge.bank, np.count_nonzero(self._ridge.shear, axis=0) == 1
        if bank is None or (labels[~plain] != _SMOOTH).any():
            return None
        cloud = self._cloud(bank, bank.by_block())
        cloud = cloud.only((cloud.labels == labels)[:, plain].all(axis=1))
        return cloud if abs(cloud.blocks.sums.sum() / seconds - 1) < _AGREEMENT else None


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
