"""γ̂: how rough the path is, from its increments. ½ is a diffusion and 1 a smooth signal.

At short lags u the mean squared increment is V(u) = noise + C·u^(2γ). Differences between lags
remove the noise: (V(4u) - V(2u)) / (V(2u) - V(u)) = 4^γ. The best u is long enough to rise above
noise and quantisation, and short beside the correlation time.

Lags are counted in readings, not seconds. Twice the readings is still twice the time on average,
and timestamps that are coarse, or that depend on the value as with report-on-change, do no harm.
"""

import math

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled, vectorised

_LAGS = 10  # 1, 2, 4, ..., 512 readings
_PAIRS, _MOVES, _SQUARES = range(3)
# A step this many times the usual one is a fault code or an outage, and no pair may span it.
_WILD = 12.0
# Rounding errors are independent only at lags over which this share of the readings move.
_LEAST_MOVING = 0.3
# The mean squared increment V levels off at long lags, which biases γ̂ low by about _BEND times the
# lag in correlation times (0.36 for Ornstein-Uhlenbeck). _BEND_ERROR is that factor's uncertainty.
_BEND, _BEND_ERROR = 0.4, 0.28
_HIGHEST_CLIMB = 0.5  # lags are too long if V rises over them by more than half way to its ceiling
_LARGEST_ERROR = 0.13  # a γ̂ with a larger standard error is not reported


def new_sums(dimensions: int) -> Floats:
    """Empty sums for each axis, by lag: pairs of readings, those that differ, and their squares."""
    return np.zeros((dimensions, 3, _LAGS))


@compiled
def add_increments(sums: Floats, values: Floats, times: Floats) -> None:
    """Add a run of consecutive readings of one axis. A NaN value is a gap."""
    usual, pause = _usual_step(values), _WILD * _usual_step(times)
    if not 1e-300 < usual < 1e300:
        return
    # Divide this call's increments by their usual size, so that a call whose values swing widely
    # cannot outweigh the others.
    scale, jump, start = 1 / usual, _WILD * usual, 0
    for i in range(1, values.size):
        if not (abs(values[i] - values[i - 1]) <= jump and times[i] - times[i - 1] <= pause):
            _add_stretch(sums, values[start:i], scale)
            start = i
    _add_stretch(sums, values[start:], scale)


def gamma_hat(sums: Floats) -> float | None:
    """γ₀ summed over the axes, from sums of shape (d, ...). None if any axis cannot tell."""
    gammas = [_axis_gamma(*axis) for axis in sums.tolist()]
    return sum(gammas) if all(gammas) else None


def _axis_gamma(pairs: list[float], moves: list[float], squares: list[float]) -> float:
    """γ from the three neighbouring lags that give it with the least error, or 0 if none can."""
    lags = sum(count >= 2**level for level, count in enumerate(pairs))
    if lags < 4:
        return 0.0
    mean_square = [squares[level] / pairs[level] for level in range(lags)]
    moving = [moves[level] / pairs[level] for level in range(lags)]
    ceiling, enough_moving = _ceiling(mean_square), _LEAST_MOVING * max(moving)
    best, least_error = 0.0, _LARGEST_ERROR
    for level in range(lags - 3):
        short, middle, long = mean_square[level : level + 3]
        if moving[level] < enough_moving or not short < middle < long:
            continue
        climbed = (long - short) / (ceiling - short)
        if climbed > _HIGHEST_CLIMB:
            break
        gamma = slope = math.log((long - middle) / (middle - short), 4)
        for _ in range(3):
            reach = math.pow(climbed, 0.5 / min(max(gamma, 0.5), 1.0))
            gamma = slope + _BEND * reach
        # The variance that noise brings, and that of a diffusion's own increments.
        variance = (2 * (short / (middle - short)) ** 2 + 2**level) / pairs[level + 2]
        error = math.sqrt(variance + (_BEND_ERROR * reach) ** 2)
        if gamma > 0 and error < least_error:
            best, least_error = min(gamma, 1.0), error
    return best


def _ceiling(mean_square: list[float]) -> float:
    """Where V levels off: its largest value, or an exponential's limit if it is still rising."""
    before, last = mean_square[-2:]
    limit = before / max(2 - last / before, 0.05) if before > 0 else 0.0
    return max(limit, *mean_square)


@vectorised
def _usual_step(series: Floats) -> float:
    """The mean size of the steps that are neither zero nor wild; 0 if there are none."""
    limit, usual = math.inf, 0.0
    later = series[1:]
    for _ in range(8):
        total, count = 0.0, 0
        for i in range(later.size):
            step = abs(later[i] - series[i])
            kept = (step > 0) & (step < limit)
            total += step if kept else 0.0
            count += kept
        previous, usual = usual, total / max(count, 1)
        if usual == previous:
            break
        limit = _WILD * usual
    return usual


@vectorised
def _add_stretch(sums: Floats, values: Floats, scale: float) -> None:
    for level in range(_LAGS):
        later = values[1 << level :]
        squares, moves = 0.0, 0
        for i in range(later.size):
            increment = (later[i] - values[i]) * scale
            squares += increment * increment
            moves += increment != 0
        sums[_PAIRS, level] += later.size
        sums[_MOVES, level] += moves
        sums[_SQUARES, level] += squares
