"""The cadences that δ* is chosen among. Rung k of this ladder is 2^(k/4) seconds."""

import math
from functools import cache

RUNGS_PER_OCTAVE = 4


@cache
def cadence_of(rung: int) -> float:
    """In seconds. Four rungs up is exactly twice as long, with no rounding."""
    octave, step = divmod(rung, RUNGS_PER_OCTAVE)
    return math.ldexp(2 ** (step / RUNGS_PER_OCTAVE), octave)


def rung_above(cadence: float) -> int:
    """The first rung that is at least this many seconds."""
    return math.ceil(RUNGS_PER_OCTAVE * math.log2(cadence) - 1e-9)


def fastest_rung(spacing: float) -> int:
    """The first rung that is clearly slower than readings this many seconds apart."""
    return rung_above(1.05 * spacing)
