"""What the paper calibration says, as plain data for a report."""

from typing import Literal

import msgspec

from stream_kde.printed.paper_settings import Scheme


class PaperPoint(msgspec.Struct, frozen=True):
    """The selection at one point, in the signal's units and in seconds."""

    x: float | tuple[float, ...]
    pdf: float
    bound: float
    r_star: int
    gamma_star: float | Literal["inf"]
    delta_star: float


class PaperSummary(msgspec.Struct, frozen=True):
    """`progress` is the share of the learning period done, and `remaining` the seconds left.

    `undersampled` says that some lane is faster than the sensor, and so takes readings twice.
    """

    scheme: Scheme
    n: int
    progress: float
    remaining: float | None
    undersampled: bool
    points: tuple[PaperPoint, ...]

    def describe(self) -> list[str]:
        """The same in lines of plain words."""
        stage = "complete" if self.progress == 1 else f"{int(100 * self.progress)}% done"
        lines = [f"Paper calibration ({self.scheme}, n = {self.n}): learning period {stage}"]
        if self.undersampled:
            lines.append("  Its cadences are faster than the readings: raise time_unit.")
        for point in self.points:
            x = point.x if isinstance(point.x, tuple) else (point.x,)
            lines.append(
                f"  f({', '.join(f'{axis:g}' for axis in x)}) = {point.pdf:.3g} ± {point.bound:.2g}"
                f", r* = {point.r_star}, γ* = {float(point.gamma_star):g}"
                f", δ* = {point.delta_star:.3g} s"
            )
        return lines
