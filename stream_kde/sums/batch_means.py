"""The long-run variance S: the variance of a long mean, times its length in seconds.

The spread between the blocks gives S from 32 means, and so only to about 17%, however long the
record is. Shorter stretches are more numerous (Flyvbjerg and Petersen, 1989), but they understate
S. For neighbouring means of length L, half their squared difference times L is about S·exp(-θ/L),
where θ is the signal's memory. So ln S is the intercept of a line in 1/L, fitted to the blocks and
to as many of the shorter lengths as lie on it.

The means are those of the pilot's terms. They are taken over *pieces* of 2^k seconds of the
observed clock, and two neighbouring stretches of one *level* k make one of the next.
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
# The record is cut into at least this many pieces, and stretches double this often from a piece.
_PIECES, _DOUBLINGS = 256, 8
# Ending a piece costs about as much as adding one reading for each cell. So a piece holds between
# these many readings for each cell.
_LEAST_READINGS, _MOST_READINGS = 0.1, 5.0
# Longer stretches than this share of the record say no more than the blocks do.
_LONGEST = 1 / 48
_LEAST_COUNT = 16  # differences, before a level is used
# What a difference is worth in degrees of freedom, since each shares its stretches with others.
_INDEPENDENT = 0.55
# The line is off by about this times (θ/L)², which must stay below its standard error.
_BEND = 0.04
_MISFIT = 7.0  # standard deviations of χ², beyond which points do not lie on the line
# For a diffusion θ is about 2½ correlation times, and the line is right. A signal with several time
# scales has a longer θ, and S goes on rising beyond the line; a smooth one does the opposite. The
# intercept moves by this share of the line's rise for each e-fold between the two, within limits.
_MEMORY_OF_A_DIFFUSION, _STILL_TO_RISE = 2.5, 0.13


class LongRun(NamedTuple):
    time: float  # S/C₀, the correlation time
    error: float  # the standard error of its logarithm


class BatchMeans(msgspec.Struct):
    levels: np.ndarray  # when its newest stretch ended, and the squared differences so far
    newest: np.ndarray  # the terms of the newest stretch, by level modulo _DOUBLINGS
    piece: np.ndarray
    before: np.ndarray  # the open block's terms when the open piece began

    @classmethod
    def new(cls, terms: int = 0, levels: np.ndarray | None = None) -> Self:
        """With what these `levels` have measured, but no stretch to compare the next one with."""
        levels = np.zeros(_LEVELS, LEVEL) if levels is None else levels
        levels["newest"] = -math.inf
        newest = np.zeros((_DOUBLINGS, terms), np.float32)
        return cls(levels, newest, np.array([(-1, 0.0)], PIECE), np.zeros(terms))

    def long_run(self, between: float, time: float, seconds: Floats, modes: float) -> LongRun:
        """The correlation time, where blocks of these `seconds` alone give it as `time`.

        `between` is the S of the pilot's terms that the same blocks give. The terms vary in about
        `modes` independent ways, and each adds degrees of freedom.
        """
        # The blocks' variance about their mean falls short as neighbours' does at 1½ the length.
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
    """Fitted to (x, y, weight): the intercept, the rise from x = 1 to 0, and the former's error.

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
    """End the open piece and begin another, in a record of so many seconds."""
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
