"""Stationary processes with known densities, drawn exactly at any times.

Each starts in its stationary law and has a correlation time near 1. A path does not depend on how
it is cut into calls.
"""

import math
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats
from stream_kde.jit import compiled

Seed = int | np.random.Generator | None

_SLOW, _FAST = 1 / math.sqrt(3), math.sqrt(3)


class Process(Protocol):
    """One axis of a signal."""

    def walk(self, steps: Floats) -> Floats:
        """Move on by each of these times in turn, and return the values reached."""

    def pdf(self, x: ArrayLike) -> Floats:
        """The stationary density."""


class OrnsteinUhlenbeck:
    """dX = -X dt + √2 dW: standard normal, with correlation exp(-u) and γ₀ = ½."""

    def __init__(self, seed: Seed = None) -> None:
        self._random = np.random.default_rng(seed)
        self._state = self._random.standard_normal(1)

    def walk(self, steps: Floats) -> Floats:
        return _relax(self._state, steps, self._random.standard_normal(steps.size))

    def pdf(self, x: ArrayLike) -> Floats:
        return _normal_pdf(x)


class Wong:
    """Standard normal and differentiable (γ₀ = 1): correlation 1.5·exp(-u/√3) - 0.5·exp(-√3·u).

    The paper's integral overflows for large t. The same process solves X'' + (4/√3)X' + X = noise,
    so it is the difference of two Ornstein-Uhlenbeck processes driven by one Brownian motion.
    """

    def __init__(self, seed: Seed = None) -> None:
        self._random = np.random.default_rng(seed)
        self._state = np.zeros(2)
        self.walk(np.array([math.inf]))

    def walk(self, steps: Floats) -> Floats:
        return _relax_pair(self._state, steps, self._random.standard_normal((steps.size, 2)))

    def pdf(self, x: ArrayLike) -> Floats:
        return _normal_pdf(x)


class Bimodal:
    """dX = -tanh X·(1 + 16 sech²X) dt + 4√2 sech X dW, with modes near ±2 and γ₀ = ½.

    By Itô's formula this is asinh(4Z) for an Ornstein-Uhlenbeck Z, so it needs no Euler scheme.
    """

    def __init__(self, seed: Seed = None) -> None:
        self._driver = OrnsteinUhlenbeck(seed)

    def walk(self, steps: Floats) -> Floats:
        return np.arcsinh(4 * self._driver.walk(steps))

    def pdf(self, x: ArrayLike) -> Floats:
        bounded = np.clip(np.asarray(x, dtype=np.float64), -20.0, 20.0)
        return _normal_pdf(np.sinh(bounded) / 4) * np.cosh(bounded) / 4


class Cyclic:
    """A machine's cycle: a sine of period 1 whose phase wanders, plus Ornstein-Uhlenbeck noise.

    The phase is forgotten in about 20 cycles, so a cadence near a whole period is a poor one.
    """

    _WANDER = math.sqrt(0.1)
    _NOISE = 0.25

    def __init__(self, seed: Seed = None) -> None:
        self._random, other = np.random.default_rng(seed).spawn(2)
        self._noise = OrnsteinUhlenbeck(other)
        self._phase = self._random.uniform(0, math.tau)

    def walk(self, steps: Floats) -> Floats:
        shocks = self._random.standard_normal(steps.size)
        turns = math.tau * steps + self._WANDER * np.sqrt(steps) * shocks
        phases = np.cumsum(np.append(self._phase, turns))
        self._phase = phases[-1]
        values: Floats = np.sin(phases[1:]) + self._NOISE * self._noise.walk(steps)
        return values

    def pdf(self, x: ArrayLike) -> Floats:
        levels = np.sin(np.linspace(0, math.tau, 128, endpoint=False))
        offsets = np.asarray(x, dtype=np.float64)[..., None] - levels
        density: Floats = _normal_pdf(offsets / self._NOISE).mean(axis=-1) / self._NOISE
        return density


def ornstein_uhlenbeck(size: int, step: float, seed: Seed = None) -> Floats:
    """`size` values of `OrnsteinUhlenbeck`, `step` apart."""
    return OrnsteinUhlenbeck(seed).walk(_even_steps(size, step))


def wong(size: int, step: float, seed: Seed = None) -> Floats:
    """`size` values of `Wong`, `step` apart."""
    return Wong(seed).walk(_even_steps(size, step))


def bimodal(size: int, step: float, seed: Seed = None) -> Floats:
    """`size` values of `Bimodal`, `step` apart."""
    return Bimodal(seed).walk(_even_steps(size, step))


def cyclic(size: int, step: float, seed: Seed = None) -> Floats:
    """`size` values of `Cyclic`, `step` apart."""
    return Cyclic(seed).walk(_even_steps(size, step))


def diffusion(size: int, step: float, seed: Seed = None, *, d: int) -> Floats:
    """d independent Ornstein-Uhlenbeck axes, of shape (size, d). γ₀ = d/2."""
    if d < 1:
        raise ValueError(f"d must be at least 1, not {d}")
    seeds = np.random.default_rng(seed).spawn(d)
    return np.column_stack([ornstein_uhlenbeck(size, step, each) for each in seeds])


def _even_steps(size: int, step: float) -> Floats:
    if size < 0:
        raise ValueError(f"size must not be negative, not {size}")
    if not 0 < step < math.inf:
        raise ValueError(f"step must be positive and finite, not {step}")
    return np.full(size, float(step))


def _normal_pdf(x: ArrayLike) -> Floats:
    density: Floats = np.exp(-np.square(x) / 2) / math.sqrt(math.tau)
    return density


@compiled
def _relax(state: Floats, steps: Floats, shocks: Floats) -> Floats:
    values = np.empty(steps.size)
    value, step, kept, added = state[0], 0.0, 1.0, 0.0
    for i in range(steps.size):
        if steps[i] != step:
            step = steps[i]
            kept, added = math.exp(-step), math.sqrt(-math.expm1(-2 * step))
        value = kept * value + added * shocks[i]
        values[i] = value
    state[0] = value
    return values


@compiled
def _relax_pair(state: Floats, steps: Floats, shocks: Floats) -> Floats:
    values = np.empty(steps.size)
    slow, fast = state[0], state[1]
    step, slow_kept, fast_kept, slow_added, shared, own = 0.0, 1.0, 1.0, 0.0, 0.0, 0.0
    for i in range(steps.size):
        if steps[i] != step:
            step = steps[i]
            slow_kept, fast_kept = math.exp(-_SLOW * step), math.exp(-_FAST * step)
            # The Cholesky factor of the covariance of what the step adds to the two states.
            slow_added = math.sqrt(_accrued(2 * _SLOW, step))
            shared = _accrued(_SLOW + _FAST, step) / slow_added if step > 0 else 0.0
            own = math.sqrt(max(_accrued(2 * _FAST, step) - shared**2, 0.0))
        slow = slow_kept * slow + slow_added * shocks[i, 0]
        fast = fast_kept * fast + shared * shocks[i, 0] + own * shocks[i, 1]
        values[i] = (slow - fast) * math.sqrt(2 * _FAST)
    state[0], state[1] = slow, fast
    return values


@compiled
def _accrued(rate: float, step: float) -> float:
    """The integral of exp(-rate·u) from 0 to step."""
    return -math.expm1(-rate * step) / rate
