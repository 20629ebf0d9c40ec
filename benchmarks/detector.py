"""DensityDetector beside river's GaussianScorer and HalfSpaceTrees: ROC AUC and time.

Each reading is scored and then learnt, faults included. One reading in a hundred is faulty, in
runs of one to ten, and the first tenth of each signal is left out of the AUC. The peers run with
their defaults and with other settings, and the best of each on every row is shown too.

    python benchmarks/detector.py [--size 20000] [--seeds 3]
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from river import anomaly, preprocessing
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from stream_kde.adapters.river import DensityDetector
from stream_kde.simulators import bimodal, cyclic, ornstein_uhlenbeck

STEP = 0.2
FAULTY_SHARE = 0.01


def states(size, random, count):
    """A machine that keeps to each of its states for about 50 readings."""
    switches = np.cumsum(random.random(size) < 1 / 50)
    return random.integers(count, size=switches[-1] + 1)[switches]


def wander(size, random):
    return ornstein_uhlenbeck(size, STEP, random)


def three_speeds(size, random):
    state = states(size, random, 3)
    return np.array([10, 25, 60])[state] + np.array([1, 1.5, 3])[state] * wander(size, random)


def on_and_off(size, random):
    return states(size, random, 2) * np.round(130 + 4 * wander(size, random), 1)


def two_axes(size, random):
    centres = np.array([[0, 0], [8, 8], [16, 0]])[states(size, random, 3)]
    return centres + np.column_stack([wander(size, random), wander(size, random)])


SIGNALS = {
    "three speeds": three_speeds,
    "on and off": on_and_off,
    "two broad modes": lambda size, random: bimodal(size, STEP, random),
    "cycle": lambda size, random: cyclic(size, STEP / 3, random),
    "two axes": two_axes,
    "one normal mode": wander,
}


def with_faults(clean, random):
    """Offsets, sticking anywhere in the range, and lost gain. Some land on usual values."""
    values, faulty = clean.copy(), np.zeros(len(clean), bool)
    low, high, spread = clean.min(axis=0), clean.max(axis=0), clean.std(axis=0)
    while faulty.mean() < FAULTY_SHARE:
        start = random.integers(len(clean))
        run = slice(start, start + random.integers(1, 11))
        offset = random.choice([-1, 1], spread.size) * random.uniform(1, 4) * spread
        kinds = (
            clean[run] + offset,
            random.uniform(low, high),
            clean[run] * random.uniform(0.3, 0.7),
        )
        values[run] = kinds[random.integers(len(kinds))]
        faulty[run] = (values[run] != clean[run]).any(axis=1)
    return values, faulty


class Gaussians:
    """GaussianScorer watches one target, so each feature gets its own."""

    def __init__(self, **settings):
        self.scorers = defaultdict(lambda: anomaly.GaussianScorer(**settings))

    def score_one(self, x):
        return max([self.scorers[name].score_one(None, value) for name, value in x.items()])

    def learn_one(self, x):
        for name, value in x.items():
            self.scorers[name].learn_one(None, value)


def detectors(names, seed):
    """Each family's candidates, with its defaults first."""

    def trees(**settings):
        return preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed, **settings)

    return {
        "DensityDetector": [DensityDetector(joint=names if len(names) > 1 else None)],
        "GaussianScorer": [Gaussians(), Gaussians(window_size=1000)],
        "HalfSpaceTrees": [trees(), trees(window_size=1000), trees(window_size=2000, height=6)],
    }


def measure(detector, rows, faulty):
    """The AUC, and microseconds of CPU to score and learn a reading."""
    scores, began = [], time.process_time()
    for row in rows:
        scores.append(detector.score_one(row))
        detector.learn_one(row)
    cost, start = (time.process_time() - began) / len(rows), len(rows) // 10
    return roc_auc_score(faulty[start:], scores[start:]), 1e6 * cost


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'signal':17}{'detector':17}{'AUC':>7}{'best':>7}{'µs':>7}")
    for title, signal in SIGNALS.items():
        results = defaultdict(list)
        for seed in range(arguments.seeds):
            random = np.random.default_rng(seed)
            clean = signal(arguments.size, random).reshape(arguments.size, -1).astype(float)
            values, faulty = with_faults(clean, random)
            names = tuple("xy"[: values.shape[1]])
            rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
            if not seed:  # loads the compiled code
                measure(detectors(names, seed)["DensityDetector"][0], rows, faulty)
            for family, candidates in detectors(names, seed).items():
                results[family].append([measure(each, rows, faulty) for each in candidates])
        for family, runs in results.items():
            aucs, costs = np.mean(runs, axis=0).T
            print(
                f"{title:17}{family:17}{aucs[0]:7.3f}{aucs.max():7.3f}{costs[0]:7.1f}", flush=True
            )


if __name__ == "__main__":
    with threadpool_limits(1):  # idle BLAS threads spin, and would count as CPU time
        main()
