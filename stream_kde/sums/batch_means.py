"""The long-run variance S: the variance of a long mean, times its length in seconds.

The spread between the blocks gives S from 32 means, and so only to about 17%, however long the
record is. Shorter stretches are more numerous (Flyvbjerg and Petersen, 1989), but they understate
S. For neighbouring means of length L, half their squared difference times L is about S·exp(-θ/L),
where θ is the signal's memory. So ln S is the intercept of a line in 1/L, fitted to the blocks and
to as many of the shorter lengths as lie on it.

What is averaged is the pilot, a coarse density (see `bank`). Each *level* averages it over
stretches of 2^k seconds, and two neighbouring stretches make one of the next level. The shortest
stretches, which are measured directly, are called *pieces*.
"""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Record, Singles
from stream_kde.jit import compiled, vectorised
from stream_kde.sums.placement import Placement, carry

_LEVELS, _LEVEL_OF_A_SECOND = 56, 28
LEVEL = np.dtype([("newest", "f8"), ("squares", "f4"), ("count", "f4")])
PIECE = np.dtype([("level", "i8"), ("due", "f8")])  # the level is -1 while no piece is measured
# The record should hold 256 pieces or more. Means are taken over 1, 2, 4, ... pieces: 8 lengths.
_PIECES, _DOUBLINGS = 256, 8
# Ending a piece costs about as much as adding one reading for each cell of the sums. To balance
# that cost against detail, a piece holds from 0.1 to 5 readings for each cell.
_LEAST_READINGS, _MOST_READINGS = 0.1, 5.0
# Longer stretches than this share of the record say no more than the blocks do.
_LONGEST = 1 / 48
_LEAST_COUNT = 16  # differences, before a level is used
# The degrees of freedom in a difference of neighbouring means: under 1, as each mean is used twice.
_INDEPENDENT = 0.55
# ln S is not quite linear in 1/L. The fit's bias, this times (θ/L)², must be within its error.
_BEND = 0.04
_MISFIT = 7.0  # standard deviations of χ², beyond which points do not lie on the line
# The fitted line is right for a diffusion, whose memory θ is about 2½ correlation times. It gives
# too low an S where θ is longer (several time scales), and too high where θ is shorter (a smooth
# signal). So ln S is corrected by 0.13 × the line's rise × ln(θ / a diffusion's θ).
_MEMORY_OF_A_DIFFUSION, _STILL_TO_RISE = 2.5, 0.13


class LongRun(NamedTuple):
    time: float  # S/C₀, the correlation time
    error: float  # the standard error of its logarithm


class BatchMeans(msgspec.Struct):
    levels: np.ndarray  # for each: when its newest stretch ended, and its squared differences
    newest: np.ndarray  # the terms of the newest stretch, by level modulo _DOUBLINGS
    piece: np.ndarray
    before: np.ndarray  # the open block's terms when the open piece began

    @classmethod
    def new(cls, terms: int = 0, levels: np.ndarray | None = None) -> Self:
        """Start afresh. Given `levels` keep their squared differences, but not their last means."""
        levels = np.zeros(_LEVELS, LEVEL) if levels is None else levels
        levels["newest"] = -math.inf
        newest = np.zeros((_DOUBLINGS, terms), np.float32)
        return cls(levels, newest, np.array([(-1, 0.0)], PIECE), np.zeros(terms))

    def long_run(self, between: float, time: float, seconds: Floats, modes: float) -> LongRun:
        """Refine the correlation time from the blocks, `time`, with the means of shorter stretches.

        `seconds` are the blocks' lengths, and `between` is the pilot's S from the spread between
        them. The pilot varies in about `modes` independent ways, each adding degrees of freedom.
        """
        # The blocks are compared with their overall mean, not with neighbours. That understates S
        # as much as comparing neighbours 1½ times as long would, so they are fitted at that length.
        observed, weight = float(seconds.sum()), modes / 2 * max(seconds.size - 1, 1)
        found = [(1.5 * observed / seconds.size, between, weight)]
        for level, (_, squares, count) in reversed(list(enumerate(self.levels.tolist()))):
            length = 2.0 ** (level - _LEVEL_OF_A_SECOND)
            if count >= _LEAST_COUNT and length <= _LONGEST * observed:
                found.append((length, squares / count, modes / 2 * _INDEPENDENT * count))
        for stop in range(len(found) if between else 0, 2, -1):
            shortest = found[stop - 1][0]
            # The logarithm of a χ² is too low by half of its variance, which is 1/weight.
            points = [
                (shortest / x, math.log(y / between + 1e-300) + 0.5 / w, w) for x, y, w in found
            ]
            if line := _line(points[:stop]):
                intercept, rise, error = line
                usual = _MEMORY_OF_A_DIFFUSION * time * math.exp(intercept) + 1e-300
                scales = rise * shortest / usual
                beyond = _STILL_TO_RISE * rise * math.log(min(max(scales, 0.1), 6))
                return LongRun(time * math.exp(intercept + beyond), math.hypot(error, beyond / 2))
        return LongRun(time, weight**-0.5)


def _line(points: list[tuple[float, float, float]]) -> tuple[float, float, float] | None:
    """A least-squares line through (x, y, weight): its intercept, -slope and intercept's error.

    None if the line is too steep to trust, or the points do not lie on it.
    """
    total, freedom = sum(w for _, _, w in points), len(points) - 2
    centre, mean = (
        sum(w * x for x, _, w in points) / total,
        sum(w * y for _, y, w in points) / total,
    )
    spread = sum(w * (x - centre) ** 2 for x, _, w in points)
    slope = sum(w * (x - centre) * y for x, y, w in points) / spread
    error = math.sqrt(1 / total + centre**2 / spread)
    misfit = sum(w * (y - mean - slope * (x - centre)) ** 2 for x, y, w in points)
    if _BEND * slope**2 > min(error, 0.1) or misfit > freedom + _MISFIT * math.sqrt(2 * freedom):
        return None
    return mean - slope * centre, -slope, error


Arrays = tuple[Record, Singles, Record, Floats]


@compiled
def next_piece(
    means: Arrays,
    open_block: Floats,
    pilot: Placement,
    clock: float,
    seconds: float,
    spacing: float,
) -> None:
    """Record the piece that ends at `clock`, and choose the length of the next.

    `seconds` is the record's length. A piece of 2^k seconds counts only if it begins at a multiple
    of 2^k, so that pieces pair up into longer stretches.
    """
    levels, newest, pieces, before = means
    piece, work = pieces[0], pilot.cells.size * len(pilot.offsets) * spacing
    wanted = max(min(_MOST_READINGS * work, seconds / _PIECES), _LEAST_READINGS * work)
    exponent = math.floor(math.log2(max(wanted, 2 * _LONGEST * seconds / 2**_DOUBLINGS, 1e-300)))
    length, level, ended = 2.0**exponent, exponent + _LEVEL_OF_A_SECOND, piece["level"]
    piece["level"], piece["due"] = -1, 0.0
    if 0 <= level < levels.size and 1e-12 * clock < length <= _LONGEST * seconds:
        piece["due"] = (np.floor(clock / length) + 1) * length
        piece["level"] = level if piece["due"] - length == clock else -1
    if ended >= 0 or piece["level"] >= 0:
        terms = np.zeros(pilot.size)
        carry(open_block, pilot, terms)
        for term in range(terms.size):
            terms[term], before[term] = terms[term] - before[term], terms[term]
        if ended >= 0:
            _record(levels, newest, terms, ended, clock)


@vectorised
def _record(levels: Record, newest: Singles, terms: Floats, first: int, clock: float) -> None:
    """Compare a stretch with the one before it. Every second one completes a longer stretch."""
    length = 2.0 ** (first - _LEVEL_OF_A_SECOND) / 2
    for index in range(first, min(first + _DOUBLINGS, levels.size)):
        level, last, length, squares = levels[index], newest[index % _DOUBLINGS], 2 * length, 0.0
        for term in range(terms.size):
            squares += (terms[term] - last[term]) ** 2
            terms[term], last[term] = terms[term] + last[term], terms[term]
        follows, level["newest"] = level["newest"] == clock - length, clock
        if follows:
            level["squares"] += squares / (2 * length)
            level["count"] += 1
        if not follows or int(clock / length) % 2:
            return


@compiled
def fade_levels(levels: Record, share: float) -> None:
    """Keep only this share of what has been measured, as a window passes."""
    for index in range(levels.size if share < 1 else 0):
        levels[index]["squares"] *= share
        levels[index]["count"] *= share
