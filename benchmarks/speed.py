"""Times every interface beside its peer, in one run: `python benchmarks/speed.py [PART ...]`.

The parts are `library`, `service`, `replay` and `others`. Each figure is the least of several
tries, taken in turn with the peer's, and in CPU time except for the whole `replay` process.
"""

import sys
import time
from itertools import count

import numpy as np
import replay_speed
import service_speed
from fast_histogram import histogram1d
from KDEpy import FFTKDE
from river.sketch import Histogram
from threadpoolctl import threadpool_limits

from stream_kde import StreamKDE
from stream_kde.paper import PaperKDE, PaperSettings
from stream_kde.simulators import diffusion, ornstein_uhlenbeck

SIZE, STEP = 4_000_000, 0.02
TIMES = 1.7e9 + STEP * np.arange(SIZE)
POINTS = np.linspace(-4, 4, 1024)
RANDOM = np.random.default_rng(1)


def least(*jobs, tries=7):
    seconds = np.empty((tries, len(jobs)))
    for attempt, index in np.ndindex(seconds.shape):
        start = time.process_time()
        jobs[index]()
        seconds[attempt, index] = time.process_time() - start
    return seconds.min(axis=0)


def brief(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def compare(name, peer_name, ours, peer, target):
    ratio = peer / ours
    verdict = f"{ratio:.1f}× | {target}×" + ("" if ratio >= target else ", missed")
    print(f"| {name} | {brief(ours)} | {peer_name} | {brief(peer)} | {verdict} |", flush=True)


def fitted(values, times=TIMES, **options):
    kde = StreamKDE(**options)
    kde.update_many(values, times[: len(values)])
    return kde


def answer(kde):
    """The density and δ* both, although the peers give only the first."""
    estimate = kde.estimate()
    density = estimate.pdf(POINTS) if estimate.dimensions == 1 else estimate.grid(64)
    return density, estimate.delta_star


def one_by_one(values, times):
    update = (kde := StreamKDE()).update
    for value, moment in zip(values, times, strict=True):
        update(value, moment)
    return kde.readings


def library():
    smooth, white = ornstein_uhlenbeck(SIZE, STEP, seed=1), RANDOM.normal(size=SIZE)

    def batch_peer(values):
        return FFTKDE(bw="ISJ").fit(values).evaluate(1024)

    for name, values, target in ("oversampled", smooth, 3), ("independent", white, 2):
        costs = least(lambda x=values: answer(fitted(x)), lambda x=values: batch_peer(x)) / SIZE
        compare(f"`update_many`, `estimate`: {name}, a reading", "FFTKDE, ISJ", *costs, target)

    values, times = smooth[:500_000].tolist(), TIMES[:500_000].tolist()

    def sketch():
        update = Histogram().update
        for value in values:
            update(value)

    costs = least(lambda: one_by_one(values, times), sketch, tries=5) / len(values)
    compare("`update`, a reading", "river's Histogram", *costs, 3)

    kde, starts = fitted(smooth[:50_000]), count(50_000, 100)

    def refresh():
        for _ in range(20):
            more = slice(start := next(starts), start + 100)
            kde.update_many(smooth[more], TIMES[more])
            kde.estimate().pdf(POINTS)

    costs = least(refresh, lambda: [batch_peer(smooth[:50_000]) for _ in range(20)]) / 20
    compare("100 more readings, `estimate`, 1,024 pdf values", "FFTKDE on 50,000", *costs, 2)

    plane = diffusion(SIZE, STEP, seed=1, d=2)
    costs = least(
        lambda: answer(fitted(plane)), lambda: FFTKDE(bw=0.1).fit(plane).evaluate(64), tries=4
    )
    compare("`update_many`, `estimate`: two axes, a reading", "FFTKDE, 64²", *costs / SIZE, 2)

    weights = np.full(SIZE, STEP)
    (floor,) = least(lambda: histogram1d(smooth, 1024, (-6, 6), weights=weights)) / SIZE
    print(f"| the floor: fast-histogram with weights, a reading | {brief(floor)} | | | | |")

    kde = fitted(smooth[:100_000])
    early = len(kde.to_bytes())
    for repeat in range(1, 251):
        kde.update_many(smooth, TIMES + repeat * SIZE * STEP)
    sizes = f"{early / 1024:.0f}, {len(kde.to_bytes()) / 1024:.0f} KiB"
    print(f"| state after 10⁵ and 10⁹ readings | {sizes} | | | | 256 KiB |")


def service():
    compare("`run`, a message", "aiomqtt, json, Histogram", *service_speed.service_costs(), 2)


def replay():
    result = replay_speed.measure()
    compare("`replay`, 10⁷ rows", "pandas, FFTKDE", result.seconds, result.peer_seconds, 2)


def others():
    size = 1_000_000
    smooth, space = ornstein_uhlenbeck(size, STEP, seed=2), diffusion(size, STEP, seed=2, d=3)
    irregular = TIMES[0] + RANDOM.exponential(STEP, size).cumsum()
    large, saved = fitted(smooth), fitted(smooth).to_bytes()

    def paper():
        kde = PaperKDE(PaperSettings(n=5000, at=(-1.0, 0.0, 1.0)))
        kde.update_many(smooth, TIMES[:size])
        return kde.estimate().select()

    def fleet():
        series = [StreamKDE() for _ in range(10_000)]
        for moment, value in enumerate(smooth[:20].tolist()):
            for kde in series:
                kde.update(value, 60.0 * moment)

    jobs = {
        "ten readings and an answer": (lambda: answer(fitted(smooth[:10])), 1),
        "1,000 readings and an answer": (lambda: answer(fitted(smooth[:1000])), 1),
        "an answer from a full state": (lambda: answer(large), 1),
        "irregular times, a reading": (lambda: answer(fitted(smooth, irregular)), size),
        "quantised values, a reading": (lambda: answer(fitted(smooth.round(1))), size),
        "heavy tails, a reading": (lambda: answer(fitted(space[:, 0] / space[:, 1])), size),
        "a counter, a reading": (lambda: answer(fitted(TIMES[:size])), size),
        "a window of 50,000, a reading": (lambda: answer(fitted(smooth, window=1000)), size),
        "a window of 500, a reading": (lambda: answer(fitted(smooth, window=10)), size),
        "three axes, a reading": (lambda: answer(fitted(space)), size),
        "the paper calibration, a reading": (paper, size),
        "10,000 series of 20 readings, a reading": (fleet, 200_000),
        "`to_bytes`": (large.to_bytes, 1),
        "`from_bytes`": (lambda: StreamKDE.from_bytes(saved), 1),
    }
    print("\n| job | cost |\n|---|---|")
    for name, (job, divisor) in jobs.items():
        print(f"| {name} | {brief(least(job, tries=3)[0] / divisor)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (library, service, replay, others)}
    print("| interface | ours | peer | its cost | ratio | target |\n|---|---|---|---|---|---|")
    # Idle BLAS threads spin, and would be charged to whoever runs next.
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
