"""The constants that the paper leaves to its user, and the lanes that follow from them."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr

from stream_kde import schedule
from stream_kde.settings import MAX_POINTS

# The preliminary estimate of the bias needs a kernel of order r + 2, and kernels stop at 12.
MAX_R = 10
MAX_GAMMAS = 64
# A lane sums in single precision, which keeps its digits up to this many readings.
MAX_N = 10**7
_WHOLE_NUMBERS = {"n": (2, MAX_N), "p": (2, 9), "r": (1, MAX_R), "r_max": (1, MAX_R)}

Scheme = Literal["known", "adaptive order", "adaptive cadence", "doubly adaptive"]


class PaperSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Settings of the paper calibration. Which of `r` and `gamma` are given picks the scheme.

    >>> PaperSettings(n=105, r=2).scheme
    'adaptive cadence'
    """

    n: int = 1000
    """Readings that each lane takes in the learning period."""
    r: int | None = None
    """r₀, if it is known."""
    gamma: float | None = None
    """γ₀ if it is known, or an upper bound on it, or inf for the fixed design."""
    at: tuple[float | tuple[float, ...], ...] = ()
    """Points x, in the signal's units, with exact sums. Without any, sums are binned (d ≤ 3)."""
    scale: float | tuple[float, ...] = 1.0
    """The paper's unit of value in the signal's units, for all axes or for each."""
    time_unit: float = 1.0
    """The paper's unit of time in seconds."""
    a: float = 2.01
    """The margin of the threshold η̂, above 2."""
    c: float = 1.0
    """The constant of the bandwidth."""
    zeta: float = 1.0
    """ζ, the threshold on γ."""
    p: int = 2
    """How many times the logarithm is taken in ln_p."""
    delta: float = 1.0
    """δ, the cadence of the fixed design, in the paper's unit of time."""
    r_max: int | None = None
    """r_n, the largest order tried. By default it grows with n."""
    gamma_step: float = 0.5
    """τ_n, the spacing of the grid of γ."""
    ordered: bool = False
    """Raise each cadence to the longest among smaller γ, as the theory supposes it to be."""

    def __post_init__(self) -> None:
        # Lists and arrays become tuples, so that settings compare by value and can be saved.
        force_setattr(self, "at", tuple(map(_plain, self.at)))
        force_setattr(self, "scale", _plain(self.scale))
        for name, (least, most) in _WHOLE_NUMBERS.items():
            if (value := getattr(self, name)) is None:
                continue
            if not (least <= value <= most and value == int(value)):
                raise ValueError(f"{name} must be a whole number, {least} to {most:,}, not {value}")
            force_setattr(self, name, int(value))
        for name in ("scale", "time_unit", "c", "zeta", "delta", "gamma_step"):
            if not all(0 < value < math.inf for value in _axes(getattr(self, name))):
                raise ValueError(f"{name} must be positive and finite, not {getattr(self, name)}")
        if not 2 < self.a < math.inf:
            raise ValueError(f"a must be finite and above 2, not {self.a}")
        if self.gamma is not None and not self.gamma > 0:
            raise ValueError(f"gamma must be positive, not {self.gamma}")
        if len(self.at) > MAX_POINTS:
            raise ValueError(f"at may hold {MAX_POINTS} points, not {len(self.at)}")
        if not all(math.isfinite(value) for point in self.points for value in point):
            raise ValueError("at must hold finite numbers")
        if len(self._sizes) > 1 or 0 in self._sizes:
            raise ValueError("at and scale must have one number for each axis")
        self.cadences(self.dimensions or 1)

    @property
    def dimensions(self) -> int | None:
        """The number of axes, if `at` or `scale` gives it."""
        return min(self._sizes, default=None)

    @property
    def _sizes(self) -> set[int]:
        return {len(each) for each in (*self.points, self.scale) if isinstance(each, tuple)}

    @property
    def points(self) -> list[tuple[float, ...]]:
        """`at`, with every point as a tuple."""
        return [_axes(point) for point in self.at]

    @property
    def scheme(self) -> Scheme:
        if self.r is None:
            return "doubly adaptive" if self.gamma is None else "adaptive order"
        return "adaptive cadence" if self.gamma is None else "known"

    @property
    def orders(self) -> tuple[int, ...]:
        """Δ_n, or r₀ alone."""
        if self.r is not None:
            return (self.r,)
        return tuple(range(1, self.r_max + 1)) if self.r_max else schedule.order_grid(self.n)

    def gammas(self, d: int) -> tuple[float, ...]:
        """Γ_n, or γ₀ alone."""
        return self._gamma_grid(d) if self.gamma is None else (self.gamma,)

    def cadences(self, d: int) -> list[list[float]]:
        """δ_h in seconds, with a row for each of `orders` and a column for each of `gammas`."""
        try:
            table = [[self._cadence(r, gamma, d) for gamma in self.gammas(d)] for r in self.orders]
        except ArithmeticError:
            table = [[math.inf]]
        if not all(1e-12 < cadence < 1e15 for row in table for cadence in row):
            raise ValueError("c, delta and time_unit must give cadences from 1e-12 to 1e15 s")
        return table

    def _cadence(self, r: int, gamma: float, d: int) -> float:
        smaller = [low for low in self._gamma_grid(d) if low < gamma] if self.ordered else []
        row = schedule.ordered_cadences(self.n, r, [*smaller, gamma], d, self.c, self.p, self.delta)
        return row[-1] * self.time_unit

    def _gamma_grid(self, d: int) -> tuple[float, ...]:
        if (d - 1) / self.gamma_step > MAX_GAMMAS:
            raise ValueError(f"gamma_step must be at least {(d - 1) / MAX_GAMMAS:g} for {d} axes")
        return schedule.gamma_grid(d, self.gamma_step)


def _plain(value: Any) -> float | tuple[float, ...]:
    return tuple(map(float, value)) if isinstance(value, Iterable) else float(value)


def _axes(value: float | tuple[float, ...]) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)
