"""Quick passes over the steps between stamps, or between values."""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled, vectorised

OCTAVES = 64
_MOST_BITS = np.float64(np.inf).view(np.int64)


def latest_steps(stamps: Floats) -> Floats:
    """The forward steps among the last few hundred stamps, shortest first."""
    steps = np.diff(stamps[-500:])
    return np.sort(steps[steps > 0])


def usual_step(stamps: Floats) -> float:
    """The median of the latest steps, or 0 if there are none."""
    steps = latest_steps(stamps)
    return float(steps[steps.size // 2]) if steps.size else 0.0


@compiled
def extreme_steps(times: Floats, start: int, stop: int) -> tuple[float, float]:
    """The shortest and longest step among these times. The shortest is negative if any step is."""
    # Positive floats sort as their bits do, and numba vectorises only an integer's maximum.
    least, most = _MOST_BITS, np.int64(0)
    for i in range(np.uint64(start), np.uint64(stop - 1)):
        bits = np.float64(times[i + np.uint64(1)] - times[i] + 0.0).view(np.int64)
        least, most = min(least, bits), max(most, bits)
    return np.int64(least).view(np.float64), np.int64(most).view(np.float64)


@vectorised
def count_outside(numbers: Floats, low: float, high: float) -> int:
    count = 0
    for k in range(numbers.size):
        count += (numbers[k] < low) | (numbers[k] > high)
    return count


@compiled
def octave(ratio: float) -> int:
    """The bin of a ratio in a histogram of powers of two, which has 1 in its middle."""
    exponent = int(np.float64(ratio).view(np.int64) >> 52) - 1023  # far quicker than frexp
    return min(max(exponent + OCTAVES // 2, 0), OCTAVES - 1)
