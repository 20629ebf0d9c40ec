"""Redraw Figures 1 to 4 of the paper: n = 105 readings, N = 50 paths, a standard normal density.

The slides do not name their kernel. This uses the biweight, widened to a standard deviation of
n^(-1/5). It needs the `plot` extra.

    python examples/paper_figures.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_kde import kernels, schedule
from stream_kde.paper import PaperKDE, PaperSettings
from stream_kde.simulators import ornstein_uhlenbeck, wong

READINGS, PATHS, STEP = 105, 50, 0.02
PROCESSES = {"Ornstein-Uhlenbeck": ornstein_uhlenbeck, "Wong": wong}
PAPERS_CADENCE = {"Ornstein-Uhlenbeck": 0.4, "Wong": 1.83}
CADENCES = np.array([0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 1.83, 2.2, 2.6, 3])
X = np.linspace(-5, 5, 201)
TRUTH = np.exp(-(X**2) / 2) / np.sqrt(2 * np.pi)
BANDWIDTH = schedule.mean_square_bandwidth(READINGS, 2) / np.sqrt(kernels.moment(2, 2))


def estimates(simulate, cadence):
    """The estimate from each path, by the fixed design at this cadence."""
    c = BANDWIDTH / schedule.bandwidth(READINGS, 2)
    settings = PaperSettings(n=READINGS, r=2, gamma=np.inf, delta=cadence, c=c, at=tuple(X))
    times = np.arange(0, (READINGS + 1) * cadence, STEP)
    rows = []
    for seed in range(PATHS):
        kde = PaperKDE(settings)
        kde.update_many(simulate(times.size, STEP, seed), times)
        rows.append(kde.estimate().select().pdf)
    return np.array(rows)


def squared_errors(densities):
    return np.trapezoid((densities - TRUTH) ** 2, X)


def panels(count):
    figure = Figure(figsize=(4 * count, 2.7), dpi=90, layout="constrained")
    return figure, figure.subplots(1, count, sharey=True, squeeze=False)[0]


def draw_paths():
    figure, axes = panels(2)
    times = STEP * np.arange(1000)
    for panel, (name, simulate) in zip(axes, PROCESSES.items(), strict=True):
        panel.plot(times, simulate(times.size, STEP, 0), linewidth=0.8)
        panel.set(title=name, xlabel="t")
    return figure


def draw_densities(cadences):
    """Dashed is the path of median error, so that no picture is a lucky one."""
    figure, axes = panels(len(cadences))
    for panel, (name, cadence) in zip(axes, cadences.items(), strict=True):
        densities = estimates(PROCESSES[name], cadence)
        errors = squared_errors(densities)
        panel.fill_between(X, *np.quantile(densities, [0.05, 0.95], axis=0), alpha=0.2, linewidth=0)
        panel.plot(X, TRUTH, "black", linewidth=1)
        panel.plot(X, densities[errors.argsort()[PATHS // 2]], "--")
        title = f"{name}, δ = {cadence}: ISE {errors.mean():.4f}"
        panel.set_title(title, fontsize="medium")
        panel.set(xlabel="x", xlim=(-4, 4), ylim=(0, 0.6))
    return figure


def error_curve(simulate):
    """ISE(δ) at each of CADENCES."""
    return np.array([squared_errors(estimates(simulate, each)).mean() for each in CADENCES])


def draw_errors():
    figure, axes = panels(2)
    for panel, (name, simulate) in zip(axes, PROCESSES.items(), strict=True):
        errors = error_curve(simulate)
        print(name, *(f"{x:g}: {y:.4f}" for x, y in zip(CADENCES, errors, strict=True)), sep="  ")
        panel.plot(CADENCES, errors, ".-")
        panel.axvline(PAPERS_CADENCE[name], color="grey", linestyle=":")
        panel.set(title=name, xlabel="δ", ylim=(0, 0.06))
    axes[0].set_ylabel("ISE(δ)")
    return figure


def main(folder="."):
    Path(folder).mkdir(parents=True, exist_ok=True)
    figures = (
        draw_paths(),
        draw_densities(PAPERS_CADENCE),
        draw_densities({"Wong": 0.4}),
        draw_errors(),
    )
    for number, figure in enumerate(figures, 1):
        figure.savefig(Path(folder) / f"figure-{number}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
