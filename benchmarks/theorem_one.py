"""Theorem 1: the scaled mean squared error tends to the i.i.d. constant when δ/δ* grows.

The estimate is the biweight's at x = 0 with h = n^(-1/5). Each figure is n^(4/5)·MSE over
f(x)·∫K² + b₂²(x), so the theorem's limit is 1. It is worked out exactly from the law of pairs of
readings, and checked by Monte Carlo on the simulators where n allows.

    python benchmarks/theorem_one.py
"""

import sys

import numpy as np

from stream_kde import kernels, schedule
from stream_kde.simulators import ornstein_uhlenbeck, wong

PROCESSES = {
    "Ornstein-Uhlenbeck": (ornstein_uhlenbeck, 0.5, lambda u: np.exp(-u)),
    "Wong": (wong, 1.0, lambda u: 1.5 * np.exp(-u / 3**0.5) - 0.5 * np.exp(-u * 3**0.5)),
}
RATIOS = {"δ = n^0.1·δ*": lambda n: n**0.1, "δ = δ*/20": lambda n: 0.05}
SIZES = [10**2, 10**3, 10**4, 10**5, 10**7, 10**10, 10**15]
PATHS, LARGEST_SIMULATED = 2000, 10**5

PEAK = (2 * np.pi) ** -0.5
# For the standard normal f''(0) = -f(0).
CONSTANT = PEAK * kernels.squared_norm(2) + (PEAK * kernels.moment(2, 2) / 2) ** 2
NODES, WEIGHTS = np.polynomial.legendre.leggauss(96)


def exact_error(correlation, n, step):
    h = schedule.mean_square_bandwidth(n, 2)
    x, k = h * NODES, kernels.kernel(2, NODES)
    marginal = PEAK * np.exp(-(x**2) / 2)
    mean = WEIGHTS @ (k * marginal)
    variance = WEIGHTS @ (k**2 * marginal) / h - mean**2

    def covariance(rho):
        spread = np.sqrt(1 - rho**2)
        given = PEAK * np.exp(-(((x[:, None] - rho * x) / spread) ** 2) / 2) / spread
        return (WEIGHTS * k) @ given @ (WEIGHTS * k * marginal) - mean**2

    # The covariance is smooth in the lag, so the trapezoid rule can skip among the long ones.
    lags = np.unique(np.geomspace(1, min(n, 40 / step), 600).round())
    terms = (1 - lags / n) * [covariance(rho) for rho in correlation(lags * step)]
    dependence = np.trapezoid(terms, lags) + terms[0] / 2
    return (variance + 2 * dependence) / n + (mean - PEAK) ** 2


def simulated_errors(simulate, n, step):
    h, random = schedule.mean_square_bandwidth(n, 2), np.random.default_rng(n)
    paths = (simulate(n, step, random) for _ in range(PATHS))
    sums = np.array([kernels.kernel(2, x[np.abs(x) < h] / h).sum() for x in paths])
    return (sums / (n * h) - PEAK) ** 2


def column(process, ratio):
    """Print one regime's rows. Return its exact figures, and whether Monte Carlo agreed."""
    simulate, gamma, correlation = process
    figures, agreed = [], True
    for n in SIZES:
        step, scale = ratio(n) * schedule.minimal_cadence(n, 2, gamma), n**0.8 / CONSTANT
        figures.append(scale * exact_error(correlation, n, step))
        row = f"  n = {n:.0e}  δ = {step:<8.2g}  exact {figures[-1]:6.3f}"
        if n <= LARGEST_SIMULATED:
            errors = scale * simulated_errors(simulate, n, step)
            margin = errors.std() / PATHS**0.5
            agreed &= abs(errors.mean() - figures[-1]) < 4 * margin
            row += f"  simulated {errors.mean():6.2f} ± {margin:.2f}"
        print(row)
    return np.array(figures), agreed


def main():
    passed = True
    for name, process in PROCESSES.items():
        results = []
        for label, ratio in RATIOS.items():
            print(f"{name}, {label}")
            results.append(column(process, ratio))
        (growing, growing_agreed), (small, small_agreed) = results
        approaches = abs(growing[-1] - 1) < min(0.05, abs(growing[0] - 1))
        passed &= approaches and small.min() > 3 and growing_agreed and small_agreed
    print("pass" if passed else "FAIL")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
