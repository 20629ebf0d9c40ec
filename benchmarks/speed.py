"""Times every interface beside its peer, in one run: `python benchmarks/speed.py [PART ...]`.

The parts are `bulk`, `recordings`, `library`, `service`, `fleet`, `replay`, `plan`, `relaying`,
`others` and `long`. `recordings` reads the folders among the arguments, or else the one beside the
repository, if that exists. Each figure is the least of several tries, taken in turn with the
peer's, and in CPU time except for whole processes.
"""

import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import plan_speed
import relay
import relay_service
import replay_speed
import service_speed
from fast_histogram import histogram1d
from KDEpy import FFTKDE
from river.sketch import Histogram
from threadpoolctl import threadpool_limits

from stream_kde import StreamKDE
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.files.recording import read_batches
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.paper import PaperKDE, PaperSettings
from stream_kde.simulators import OrnsteinUhlenbeck, diffusion, ornstein_uhlenbeck

SIZE, STEP = 4_000_000, 0.02
TIMES = 1.7e9 + STEP * np.arange(SIZE)
POINTS = np.linspace(-4, 4, 1024)
RECORDINGS = Path(__file__).parents[2] / "shared/recordings"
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


def compare(name, peer_name, ours, peer, target=None):
    ratio = peer / ours
    aim = "" if target is None else f"{target}×" + ("" if ratio >= target else ", missed")
    print(
        f"| {name} | {brief(ours)} | {peer_name} | {brief(peer)} | {ratio:.2f}× | {aim} |",
        flush=True,
    )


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


def batch_peer(values, times=None):
    weights = None if times is None else np.diff(times, append=times[-1])
    return FFTKDE(bw="ISJ").fit(values, weights).evaluate(1024)


def beside_the_batch_peer(name, values, times, target=None, **options):
    """The peer gets bell-shaped values, since its bandwidth search can fail on others."""
    bell = ornstein_uhlenbeck(len(values), STEP, seed=1)
    uneven = bool(np.ptp(np.diff(times)) > 1e-3 * np.median(np.diff(times)))

    def ours():
        estimate = fitted(values, times, **options).estimate()
        return estimate.quantile(0.5), estimate.advice

    costs = least(ours, lambda: batch_peer(bell, times if uneven else None), tries=5) / len(values)
    compare(f"{name}, a reading", "FFTKDE, ISJ" + ", weights" * uneven, *costs, target)
    return costs


def bulk():
    """`update_many`, `estimate`, a quantile and the advice."""
    smooth, other = (ornstein_uhlenbeck(SIZE, STEP, seed=seed) for seed in (1, 2))
    irregular = TIMES[0] + RANDOM.exponential(STEP, SIZE).cumsum()
    beside_the_batch_peer("evenly spaced", smooth, TIMES, 4)
    beside_the_batch_peer("independent", RANDOM.normal(size=SIZE), TIMES, 2)
    beside_the_batch_peer("irregular times", smooth, irregular, 2)
    beside_the_batch_peer("heavy tails", smooth / other, TIMES, 2)
    beside_the_batch_peer("a window of a tenth", smooth, TIMES, 2, window=SIZE * STEP / 10)
    beside_the_batch_peer("drifting", smooth + np.linspace(0, 20, SIZE), TIMES, 2)
    beside_the_batch_peer("quantised", smooth.round(1), TIMES, 2)
    jitter = RANDOM.uniform(-0.2, 0.2, SIZE) * STEP
    beside_the_batch_peer("jittered times", smooth, TIMES + jitter, 2)


def recordings(folders):
    """The series with the most values in each file that can be read, and then their mean."""
    costs = []
    for path in sorted(path for folder in folders for path in folder.glob("*")):
        series = defaultdict(list)
        with suppress(UserError):
            for name, values, times in chain.from_iterable(read_batches(path)):
                series[name].append((values, times))
        columns = [
            [np.concatenate(part) for part in zip(*parts, strict=True)] for parts in series.values()
        ]
        values, times = max(columns, key=lambda each: np.unique(each[0]).size, default=((), ()))
        if len(values) > 1000:
            order = np.argsort(times, kind="stable")
            name = f"{path.name} ({len(values):,})"
            costs.append(beside_the_batch_peer(name, values[order], times[order]))
    if costs:
        mean = np.exp(np.log(costs).mean(axis=0))
        compare("a real recording, geometric mean, a reading", "FFTKDE, ISJ", *mean, 0.6)


def library():
    smooth = ornstein_uhlenbeck(SIZE, STEP, seed=1)
    values, times = smooth[:500_000].tolist(), TIMES[:500_000].tolist()

    def sketch():
        update = Histogram().update
        for value in values:
            update(value)

    costs = least(lambda: one_by_one(values, times), sketch, tries=5) / len(values)
    compare("`update`, a reading", "river's Histogram", *costs, 4)

    kde, starts = fitted(smooth[:50_000]), count(50_000, 100)

    def refresh():
        for _ in range(20):
            more = slice(start := next(starts), start + 100)
            kde.update_many(smooth[more], TIMES[more])
            kde.estimate().pdf(POINTS)

    costs = least(refresh, lambda: [batch_peer(smooth[:50_000]) for _ in range(20)]) / 20
    compare("100 more readings, `estimate`, 1,024 pdf values", "FFTKDE on 50,000", *costs, 4)

    plane = diffusion(SIZE, STEP, seed=1, d=2)
    costs = least(
        lambda: answer(fitted(plane)), lambda: FFTKDE(bw=0.1).fit(plane).evaluate(64), tries=4
    )
    compare("`update_many`, `estimate`: two axes, a reading", "FFTKDE, 64²", *costs / SIZE, 2)

    space = diffusion(1_000_000, STEP, seed=2, d=3)
    costs = least(
        lambda: answer(fitted(space)), lambda: FFTKDE(bw=0.3).fit(space).evaluate(64), tries=4
    )
    compare("the same: three axes, a million readings", "FFTKDE, 64³", *costs / len(space))

    weights = np.full(SIZE, STEP)
    (floor,) = least(lambda: histogram1d(smooth, 1024, (-6, 6), weights=weights)) / SIZE
    print(f"| the floor: fast-histogram with weights, a reading | {brief(floor)} | | | | |")

    sizes = (len(fitted(smooth[:size]).to_bytes()) / 1024 for size in (100_000, SIZE))
    print(
        "| state after 10⁵ and 4·10⁶ readings | {:.0f}, {:.0f} KiB | | | | 128 KiB |".format(*sizes)
    )


def long():
    """δ* should fall slowly as the bandwidth narrows, and the status hold."""
    kde, process, steps = StreamKDE(), OrnsteinUhlenbeck(1), np.full(1_000_000, STEP)
    print("\n| readings | status | δ* | bandwidth | r* | γ* | state |\n" + "|---" * 7 + "|")
    for million in range(1, 1001):
        kde.update_many(process.walk(steps), TIMES[: steps.size] + (million - 1) * steps.sum())
        estimate = kde.estimate()
        if million in (1, 3, 10, 30, 100, 300, 1000) or estimate.status != "ready":
            print(
                f"| {estimate.readings:.0e} | {estimate.status} | {estimate.delta_star:.3f} "
                f"| {estimate.adaptive.bandwidth:.2f} | {estimate.r_star} | {estimate.gamma_star} "
                f"| {len(kde.to_bytes()) / 1024:.0f} KiB |",
                flush=True,
            )


def service():
    compare("`run`, a message", "aiomqtt, json, Histogram", *service_speed.service_costs(), 2)


def fleet():
    rate, _, _, lag = service_speed.fleet_reports()
    print(f"| reports of 20,000 series | {rate:.0f} a second, {lag:.0f} s late | | | | 645 |")


def plan():
    for work, ours, baseline, theirs in plan_speed.rows():
        target = 1.6 if baseline == "one core" else 2 if "365" in work else 1
        compare(work, baseline, ours.seconds, theirs.seconds, None if "log" in work else target)


def relaying():
    relay.speed()
    relay_service.cost()


def replay():
    result = replay_speed.measure()
    compare("`replay`, 10⁷ rows", "pandas, FFTKDE", result.seconds, result.peer_seconds, 3)
    peak = replay_speed.short_series().peak_bytes >> 20
    print(f"| `replay`, 10,000 series of three readings | {peak} MiB | | | | 700 MiB |")
    first = brief(replay_speed.first_run().seconds)
    print(f"| a first `replay`, compiling | {first} | | | | 16 s |")


def others():
    size = 1_000_000
    smooth = ornstein_uhlenbeck(size, STEP, seed=2)
    pipeline = Pipeline()
    pipeline.extend("series", smooth, TIMES[:size])
    large, saved = fitted(smooth), fitted(smooth).to_bytes()

    def paper():
        kde = PaperKDE(PaperSettings(n=5000, at=(-1.0, 0.0, 1.0)))
        kde.update_many(smooth, TIMES[:size])
        return kde.estimate().select()

    def many():
        series = [StreamKDE() for _ in range(10_000)]
        for moment, value in enumerate(smooth[:20].tolist()):
            for kde in series:
                kde.update(value, 60.0 * moment)

    jobs = {
        "ten readings and an answer": (lambda: answer(fitted(smooth[:10])), 1),
        "1,000 readings and an answer": (lambda: answer(fitted(smooth[:1000])), 1),
        "an answer from a full state": (lambda: answer(large), 1),
        "a whole report": (lambda: pipeline.report("series").to_json(), 1),
        "a counter, a reading": (lambda: answer(fitted(TIMES[:size])), size),
        "a window of 50,000, a reading": (lambda: answer(fitted(smooth, window=1000)), size),
        "a window of 500, a reading": (lambda: answer(fitted(smooth, window=10)), size),
        "the paper calibration, a reading": (paper, size),
        "10,000 series of 20 readings, a reading": (many, 200_000),
        "`to_bytes`": (large.to_bytes, 1),
        "`from_bytes`": (lambda: StreamKDE.from_bytes(saved), 1),
    }
    print("\n| job | cost |\n|---|---|")
    for name, (job, divisor) in jobs.items():
        print(f"| {name} | {brief(least(job, tries=3)[0] / divisor)} |", flush=True)


if __name__ == "__main__":
    everything = bulk, recordings, library, service, fleet, replay, plan, relaying, others, long
    parts = {part.__name__: part for part in everything}
    folders = [Path(name) for name in sys.argv[1:] if name not in parts]
    parts["recordings"] = partial(recordings, folders or [RECORDINGS])
    print("| interface | ours | peer | its cost | ratio | target |\n|---|---|---|---|---|---|")
    # Idle BLAS threads spin, and would be charged to whoever runs next.
    with threadpool_limits(1):
        for name in [name for name in sys.argv[1:] if name in parts] or parts:
            parts[name]()
