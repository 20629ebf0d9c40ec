"""The estimator's settings, all of them optional."""

import math
from numbers import Real

import msgspec

DEFAULT_ERROR = 0.05
MAX_POINTS = 1024  # in `at`

Bounds = tuple[float | None, float | None]
Points = tuple[tuple[float, ...], ...]


class Settings(msgspec.Struct, frozen=True):
    """What `StreamKDE` was given, checked. Its docstring explains each."""

    n: int | None = None
    window: float | None = None
    inflation: float = 2.0
    max_hold: float | None = None
    bounds: Bounds | None = None
    circular: tuple[float, float] | None = None
    at: Points | None = None
    period: float | None = None
    error: float | None = None
    counter: bool = False

    def __post_init__(self) -> None:
        if self.counter and (self.bounds or self.circular):
            raise ValueError("bounds and circular do not apply to a counter's rate")
        if self.bounds is not None and self.circular is not None:
            raise ValueError("a value has bounds or is circular, not both")
        if self.at is not None and (self.bounds or self.circular):
            raise ValueError("bounds and circular do not apply to estimates at given points")

    @property
    def allowed_error(self) -> float:
        return self.error or DEFAULT_ERROR

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value that can be summed."""
        if self.circular:
            return self.circular[0], math.nextafter(self.circular[1], -math.inf)
        low, high = self.bounds or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high


def above(name: str, value: object, least: float) -> float:
    """The setting as a float, if it is a finite number above `least`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not least < float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a finite number above {least:g}, not {value!r}")
    return float(value)


def whole(name: str, value: object, least: int) -> int:
    """The setting as an int, if it is a whole number above `least`."""
    number = above(name, value, least)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    return int(number)


def share(name: str, value: object) -> float:
    """The setting as a float, if it lies between 0 and 1."""
    number = above(name, value, 0)
    if not 1e-6 <= number < 1:
        raise ValueError(
            f"{name} must be a share from 1e-06 to below 1, such as 0.05, not {value!r}"
        )
    return number


def interval(name: str, value: object) -> Bounds:
    """The setting as (low, high), where an end that is None or infinite is open."""
    match value:
        case (Real() | None as low, Real() | None as high):
            start = -math.inf if low is None else float(low)
            end = math.inf if high is None else float(high)
            if start < end:
                return (start if start > -math.inf else None, end if end < math.inf else None)
    raise ValueError(f"{name} must be (low, high) with low below high, not {value!r}")


def closed_interval(name: str, value: object) -> tuple[float, float]:
    low, high = interval(name, value)
    if low is None or high is None:
        raise ValueError(f"{name} needs both of its ends, such as (0, 360), not {value!r}")
    return low, high
