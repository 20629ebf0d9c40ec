"""δ* against the true knee: exactly on one axis, and by Monte Carlo on two and three.

python benchmarks/knee.py [--seeds 5] [--one-axis]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from stream_kde import StreamKDE, kernels
from stream_kde.simulators import ornstein_uhlenbeck

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.knees import STEP, Case, knee, measured

TOLERANCE = 1.5
BUDGETS = (200, 2000, None)
CASES = [
    Case(("ou", "ou"), (1, 1)),
    Case(("wong", "wong"), (1, 1)),
    Case(("bimodal", "ou"), (1, 1)),
    Case(("ou", "wong"), (1, 4)),
    Case(("ou", "ou"), (1, 1), correlation=0.8),
    Case(("ou", "ou", "ou"), (1, 1, 1)),
    Case(("wong", "wong", "wong"), (1, 1, 1)),
    Case(("bimodal", "wong", "ou"), (1, 2, 0.5)),
]
MARGINALS = {
    "Weibull": stats.weibull_min(1.8),
    "inverse Gaussian": stats.invgauss(0.3),
    "Student, 4": stats.t(4),
    "hyperbolic secant": stats.hypsecant(),
    "log-gamma": stats.loggamma(1.5),
    "log-logistic": stats.fisk(6),
}
# Sums of diffusions, as (share of the variance, rate of decay).
PATHS = {
    "one time scale": [(1, 1.5)],
    "two": [(0.6, 6), (0.4, 0.7)],
    "three": [(0.4, 30), (0.35, 3), (0.25, 0.5)],
    "four": [(0.25, 50), (0.25, 10), (0.25, 2), (0.25, 0.4)],
    "noise and a slow part": [(0.3, 500), (0.7, 0.6)],
}
BUDGET, READINGS = 1000, 50_000


def term_correlation(marginal):
    """A polynomial that takes the correlation of two normal scores to that of their kernel terms.

    By Mehler's formula, for the kernel that is best for `BUDGET` independent readings.
    """
    scores = np.linspace(-6, 6, 4001)
    chances = stats.norm.pdf(scores) / stats.norm.pdf(scores).sum()
    values = marginal.ppf(stats.norm.cdf(scores)) / np.ptp(marginal.ppf([0.25, 0.75]))
    frequencies = np.arange(0.025, 30, 0.05)
    hermite = [np.ones(scores.size), scores]
    for k in range(1, 150):
        hermite.append((scores * hermite[k] - k**0.5 * hermite[k - 1]) / (k + 1) ** 0.5)
    powers = np.abs(hermite * chances @ np.exp(1j * np.outer(values, frequencies))) ** 2
    scaled = np.outer(np.geomspace(0.1, 6, 80), frequencies)
    gains = np.vstack([kernels.transform(order, scaled) for order in (2, 4, 6)])
    risks = (1 - gains) ** 2 @ powers[0] + gains**2 @ (1 - powers[0]) / BUDGET
    passed = gains[risks.argmin()] ** 2
    return np.polynomial.Polynomial([0, *powers[1:] @ passed / ((1 - powers[0]) @ passed)])


def one_axis(seeds):
    """A good δ* has a true inflation of at most 2.5, and is at most 1.5 times the knee."""
    cadences, lags, good = np.geomspace(STEP, 5, 60), np.arange(1, BUDGET), []
    polynomials = [term_correlation(marginal) for marginal in MARGINALS.values()]
    for row, (name, parts) in enumerate(PATHS.items()):
        correlation = sum(share * np.exp(-rate * np.outer(cadences, lags)) for share, rate in parts)
        ratios, costs = [], []
        for column, marginal in enumerate(MARGINALS.values()):
            inflation = 1 + 2 * polynomials[column](correlation) @ (1 - lags / BUDGET)
            for seed in seeds:
                random, kde = np.random.default_rng([row, column, seed]), StreamKDE(n=BUDGET)
                scores = sum(
                    share**0.5 * ornstein_uhlenbeck(READINGS, rate * STEP, random)
                    for share, rate in parts
                )
                grid, second = np.linspace(-6, 6, 4001), 2 ** random.random()
                values = np.interp(scores, grid, marginal.ppf(stats.norm.cdf(grid)))
                kde.update_many(values, second * STEP * np.arange(READINGS))
                found = kde.estimate().delta_star / second
                ratios.append(found / np.interp(-2, -inflation, cadences))
                costs.append(np.interp(found, cadences, inflation))
        good.append((np.array(costs) <= 2.5) & (np.array(ratios) <= TOLERANCE))
        print(
            f"{name:22} δ*/knee {stats.gmean(ratios):.2f}  worst inflation {max(costs):.2f}  "
            f"good {good[-1].mean():.0%}"
        )
    print(f"one axis: good in {np.mean(good):.1%} of {np.size(good)} runs (target 97%)")
    return np.mean(good) >= 0.97


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--one-axis", action="store_true")
    arguments = parser.parse_args()
    seeds, ratios = range(arguments.seeds), []
    if arguments.one_axis:
        return 0 if one_axis(seeds) else 1
    for case in CASES:
        for budget in BUDGETS:
            truth = knee(case, budget)
            row = np.array([measured(case, budget, seed) for seed in seeds]) / truth
            ratios.extend(row)
            print(
                f"{case!s:26} n = {budget!s:5} knee {truth:.2f}  δ*/knee", row.round(2), flush=True
            )
    good = np.abs(np.log(ratios)) <= np.log(TOLERANCE)
    print(f"{good.sum()} of {good.size} within {TOLERANCE}×:", "pass" if good.all() else "FAIL")
    return 0 if good.all() else 1


if __name__ == "__main__":
    sys.exit(main())
