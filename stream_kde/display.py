"""An estimate as text, or drawn with matplotlib."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stream_kde.estimate import Estimate

_SHARES = (0.05, 0.5, 0.95)
_MOST_ATOMS = 4


def summary(estimate: "Estimate") -> str:
    lines = [f"<Estimate: {_headline(estimate)}", estimate.reason]
    if estimate.readings and estimate.settings.at is None:
        for axis in range(estimate.dimensions):
            marginal = estimate.marginal(axis)
            low, median, high = marginal.quantile(_SHARES)
            # Enough digits to tell them apart: 101325.02 is not 101325.04.
            digits = 3 + int(np.log10(max(abs(median) / (high - low), 1))) if high > low else 10
            lines.append(
                f"axis {axis}: " * (estimate.dimensions > 1)
                + f"5% {low:.{digits}g}, median {median:.{digits}g}, 95% {high:.{digits}g}"
            )
            heaviest = sorted(marginal.atoms, key=lambda atom: -atom.mass)[:_MOST_ATOMS]
            lines += [
                f"exactly {value:.10g} for {mass:.1%} of the time" for value, mass in heaviest
            ]
    if skipped := estimate.skipped:
        lines.append("skipped: " + ", ".join(f"{n:,} {why}" for why, n in skipped.items()))
    return "\n  ".join(lines) + ">"


def plot(estimate: "Estimate", ax: "Axes | None", level: float) -> "Axes":
    if estimate.dimensions > 2 or estimate.settings.at is not None:
        raise ValueError("a plot needs one or two axes and no `at`: draw pdf(points) yourself")
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plots need matplotlib: install stream-kde[plot]") from error
        ax = pyplot.subplots(layout="constrained")[1]
    if estimate.dimensions == 2:
        (x, y), heights = estimate.grid()
        ax.figure.colorbar(ax.contourf(x, y, heights.T, 10, cmap="Blues"), ax=ax, label="density")
        ax.set(xlabel="axis 0", ylabel="axis 1")
    elif estimate.readings:
        _draw_line(estimate, ax, level)
    ax.set_title(_headline(estimate), fontsize="medium")
    return ax


def _draw_line(estimate: "Estimate", ax: "Axes", level: float) -> None:
    x, heights = estimate.curve()
    # A stray fault code must not squeeze the rest into a sliver.
    low, high = estimate.quantile([0.01, 0.99])
    reach = 0.5 * (high - low) or np.inf
    bulk = (x >= low - reach) & (x <= high + reach)
    x, heights = x[bulk], heights[bulk]
    if x.size:
        (curve,) = ax.plot(x, heights)
        ax.fill_between(x, *estimate.band(x, level), color=curve.get_color(), alpha=0.25, lw=0)
        ax.set_ylabel("density")
        ax.set_ylim(bottom=0, auto=None)
    if atoms := [atom for atom in estimate.atoms if low - reach <= atom.value <= high + reach]:
        stems = ax.twinx() if x.size else ax
        stems.stem(*np.transpose(atoms), linefmt="C1-", basefmt=" ")
        stems.set_ylabel("share of the time at exactly that value", color="C1")
        stems.set_ylim(bottom=0)
    ax.set_xlabel("value")


def _headline(estimate: "Estimate") -> str:
    parts = [estimate.status, f"{estimate.readings:,} reading{'s' * (estimate.readings != 1)}"]
    if estimate.spacing:
        parts[-1] += f" every {estimate.spacing:.3g} s"
    if estimate.delta_star:
        parts.append(f"δ* = {estimate.delta_star:.3g} s")
    return ", ".join(parts)
