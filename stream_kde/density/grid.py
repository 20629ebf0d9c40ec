"""Move a piece's mass from its knots to a grid whose spacing follows the local scale."""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.spread import Tally
from stream_kde.jit import compiled, vectorised

NODES = 192
# The share of nodes placed by equal mass. The square root of the density places the rest.
BY_MASS = 0.2
# A knot's span reaches halfway to its neighbour, unless that gap is empty space: this many times
# the mean of the `RUN` gaps on the knot's other side.
LOPSIDED = 8.3
RUN = 8
_EVEN = np.linspace(0, 1, NODES)
_SIDES = np.array([[-1.0], [1.0]])


class Grid(NamedTuple):
    """A cell surrounds each node, and reaches halfway to the next."""

    nodes: Floats  # as offsets from the piece's first knot
    widths: Floats
    # Seconds by (cell, block). One more column estimates the ripple that binning left in them.
    cells: Floats


def lay_grid(knots: Floats, seconds: Tally, step: float, readings: int) -> Grid:
    """For two or more knots. The grid ends where they do, which keeps a true edge sharp."""
    knots, mass = knots - knots[0], seconds.by_knot.copy()
    for end in (0, -1):  # half of each outermost reading belongs beyond the end
        mass[end] -= min(seconds.total / readings, mass[end]) / 2
    starts, stops = spans(knots, step)

    nodes = _nodes(knots, mass)
    edges = np.concatenate(([0], (nodes[:-1] + nodes[1:]) / 2, nodes[-1:]))
    borders, cells = np.empty(knots.size + 1), np.zeros((NODES, len(seconds.blocks) + 1))
    _join_spans(mass, starts, stops, np.empty((4, knots.size)), borders)
    _deposit(seconds.blocks, seconds.by_knot, step, mass, (starts, stops, borders), edges, cells)
    return Grid(nodes, edges[1:] - edges[:-1], cells)


def _nodes(knots: Floats, mass: Floats) -> Floats:
    """Spaced by the mass and by the root of the density, and then evened out."""
    borders = np.concatenate(([0], (knots[:-1] + knots[1:]) / 2, knots[-1:]))
    below, roots = np.zeros((2, borders.size))
    below[1:], roots[1:] = mass.cumsum(), np.sqrt(mass * (borders[1:] - borders[:-1])).cumsum()
    heaviest, below = mass.max() / below[-1], below / below[-1]
    places = BY_MASS * below + (1 - BY_MASS) / roots[-1] * roots
    nodes, ranks = np.interp(_EVEN, places, borders), np.interp(_EVEN, places, below)
    rounds = min(6 + 30 * NODES**2 // knots.size**2, 400)
    _even_out(nodes, rounds)
    # No node may pass much mass: over many decades, all would be drawn away from the small values.
    leeway = (heaviest + rounds**0.5 / 600) * _SIDES
    nodes = nodes.clip(*np.interp(ranks + leeway, below, borders))
    nodes[0], nodes[-1] = 0, knots[-1]
    return np.asarray(nodes)


def spans(knots: Floats, step: float) -> tuple[Floats, Floats]:
    """The stretch of values that each of two or more knots stands for: at least its step."""
    starts, stops = np.empty(knots.size), np.empty(knots.size)
    _fill_spans(knots, step, starts, stops)
    return starts, stops


@compiled
def _fill_spans(knots: Floats, step: float, starts: Floats, stops: Floats) -> None:
    last = knots.size - 1
    for i in range(knots.size):
        before, after = knots[i] - knots[max(i - 1, 0)], knots[min(i + 1, last)] - knots[i]
        # Knots fall unevenly, so only a run of them tells an empty stretch from a chance gap.
        lower, upper = max(i - RUN, 0), min(i + RUN, last)
        if i < last and before * (upper - i) > LOPSIDED * (knots[upper] - knots[i]):
            before = (knots[upper] - knots[i]) / (upper - i)
        elif i > 0 and after * (i - lower) > LOPSIDED * (knots[i] - knots[lower]):
            after = (knots[i] - knots[lower]) / (i - lower)
        starts[i] = max(knots[i] - max(before, step) / 2, knots[0])
        stops[i] = min(knots[i] + max(after, step) / 2, knots[last])


@compiled
def _even_out(nodes: Floats, rounds: int) -> None:
    for _ in range(rounds):
        previous = nodes[0]
        for node in range(1, nodes.size - 1):
            previous, nodes[node] = nodes[node], (previous + 2 * nodes[node] + nodes[node + 1]) / 4


@compiled
def _join_spans(mass: Floats, starts: Floats, stops: Floats, room: Floats, borders: Floats) -> None:
    """Set the density at the spans' `borders` so that the parabolas' slopes meet; 0 at a gap.

    That is a tridiagonal system, which a few Gauss-Seidel sweeps solve.
    """
    for i in range(mass.size):
        room[0, i], borders[i] = mass[i] / (stops[i] - starts[i]), 0.0
    for i in range(mass.size - 1):
        left, right = stops[i] - starts[i], stops[i + 1] - starts[i + 1]
        room[1, i] = right / (left + right) / 2
        room[2, i] = 3 * (room[1, i] * room[0, i] + (0.5 - room[1, i]) * room[0, i + 1])
        joined = starts[i + 1] - stops[i] < 0.1 * min(left, right)
        # Past three times its mean, a parabola would dip below zero.
        room[3, i] = 3 * min(room[0, i], room[0, i + 1]) * joined
    borders[0], borders[-1] = room[0, 0], room[0, mass.size - 1]
    for _ in range(4):  # each sweep divides the error by four
        height = borders[0]
        for i in range(mass.size - 1):
            pull = room[2, i] - (0.5 - room[1, i]) * borders[i + 2]
            borders[i + 1] = height = min(pull - room[1, i] * height, room[3, i])


@vectorised
def _deposit(
    blocks: Floats,
    whole: Floats,
    step: float,
    mass: Floats,
    laid: tuple[Floats, Floats, Floats],
    edges: Floats,
    cells: Floats,
) -> None:
    """Share `mass` of each knot's `whole` seconds among the cells that its span covers.

    Within a span the density is the parabola that joins its neighbours' and keeps the knot's
    mass, so coarse levels make a smooth curve instead of a comb or a staircase.
    """
    (starts, stops, borders), cell = laid, np.uint32(0)
    for i in range(mass.size):
        width = stops[i] - starts[i]
        first, last = borders[i] * width / mass[i], borders[i + 1] * width / mass[i]
        # True detail would have drawn more knots to it. So where a knot is denser than its two
        # neighbours, the excess was mostly left by earlier, coarser knots, unless it is a level.
        near_mass = near_width = 0.0
        for other in range(max(i - 1, 0), min(i + 2, mass.size)):
            near_mass += mass[other]
            near_width += stops[other] - starts[other]
        excess = mass[i] - width / near_width * near_mass if width > 1.2 * step else 0.0
        while cell > 0 and edges[cell] > starts[i]:
            cell = np.uint32(cell - 1)
        given = 0.0
        while True:
            t = min(max((edges[cell + 1] - starts[i]) / width, 0.0), 1.0)
            reached = t * t * (3 - 2 * t) + t * (1 - t) * (first * (1 - t) - last * t)
            share = max(reached - given, 0.0) * mass[i] / whole[i]
            for block in range(blocks.shape[0]):
                cells[cell, block] += share * blocks[block, i]
            cells[cell, -1] += share * excess
            if t == 1.0 or cell == edges.size - 2:
                break
            given = reached
            cell = np.uint32(cell + 1)
