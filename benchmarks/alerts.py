"""How often alerts are false, how soon they are true, and what they cost.

    python benchmarks/alerts.py [steady] [steps] [cost] [--sensors 1200]

steady  Alerts from simulated sensors that never change, in their first week.
steps   The share of steps that are told within a day, and the median delay.
cost    CPU time with events over that without, for a message and for a replay.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from stream_kde import StreamKDE
from stream_kde.adapters.files.replay import replay
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.changes.events import Change
from stream_kde.changes.incidents import Incidents
from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.simulators import ornstein_uhlenbeck, wong

START = 1.77e9
WITH, WITHOUT = Settings(events=EventSettings(enabled=True)), Settings()

# From a steady signal z with a variance of 1, the time in days, and white noise.
STEADY = {
    "normal": lambda z, day, white: z,
    "noisy": lambda z, day, white: z + 0.5 * white,
    "daily cycle": lambda z, day, white: z + 4 * np.sin(2 * np.pi * day),
    "coarse": lambda z, day, white: np.round(3 * z),
    "coarse cycle": lambda z, day, white: np.round(2 * z + 3 * np.sin(2 * np.pi * day)),
    "skewed": lambda z, day, white: np.exp(0.5 * z),
}
CYCLING = {
    "steady": lambda z, day, slow: z,
    "daily cycle": lambda z, day, slow: np.sin(2 * np.pi * day) + 0.2 * z,
    "on and off": lambda z, day, slow: (day % 1 < 0.4) + 0.1 * z,
    "cycle and drift": lambda z, day, slow: np.sin(2 * np.pi * day) + 0.1 * z + slow,
}


def alerts_in(values, times):
    incidents = Incidents.new()
    incidents.configure(StreamKDE().settings, None, WITH.events.threshold, WITH.events.quiet)
    return [event for event in incidents.update_many(values, times) if event.active]


def steady(sensors):
    """Readings 10 s to 5 min apart, rough or smooth, with correlation times from 10 s to 3 h."""
    random, counts = np.random.default_rng(7), Counter(dict.fromkeys(STEADY, 0))
    for _ in range(sensors // len(STEADY)):
        for name, shape in STEADY.items():
            spacing, scale = random.choice([10, 30, 60, 300]), 10 * 1080 ** random.random()
            times = START + DAY * random.random() + np.arange(0, WEEK, spacing)
            z = random.choice([ornstein_uhlenbeck, wong])(times.size, spacing / scale, random)
            values = shape(z, times / DAY, random.normal(size=times.size))
            counts[name] += len(alerts_in(values, times))
    print("Alerts from 200 steady sensors in a week")
    for name, count in counts.items():
        print(f"{name:16}{200 * count * len(STEADY) / sensors:6.1f}")
    print(f"{'a mix of all':16}{200 * counts.total() / sensors:6.1f}")


def steps(sensors):
    random, trials = np.random.default_rng(8), sensors // 20
    print("\nSteps of 3 deviations told within a day, and the median delay in hours")
    print(f"{'':16}{'on day 4':>14}{'on day 15':>14}")
    for name, shape in CYCLING.items():
        cells = []
        for day in (3, 14):
            delays = []
            for _ in range(trials):
                spacing = random.choice([30, 60, 600])
                times = START + DAY * random.random() + np.arange(0, (day + 2) * DAY, spacing)
                z, slow = (
                    ornstein_uhlenbeck(times.size, spacing / scale, random)
                    for scale in (HOUR / 2, 3 * DAY)
                )
                values, row = (
                    shape(z, times / DAY, slow),
                    int((day + random.random()) * DAY / spacing),
                )
                values[row:] += random.choice([-3, 3]) * values[:row].std()
                told = (
                    x.noticed - times[row] for x in alerts_in(values, times) if type(x) is Change
                )
                delays.append(min((delay for delay in told if delay >= 0), default=np.inf))
            cells.append(f"{np.mean(np.array(delays) <= DAY):8.0%}{np.median(delays) / HOUR:6.1f}")
        print(f"{name:16}" + "".join(cells))


def compare(name, count, work):
    """The least of several runs, taken in turn."""
    seconds = np.empty((6, 2))
    for run, side in np.ndindex(seconds.shape):
        began = time.process_time()
        work((WITHOUT, WITH)[side])
        seconds[run, side] = time.process_time() - began
    without, with_events = 1e6 * seconds.min(axis=0) / count
    print(f"{name:34}{without:9.3f}{with_events:9.3f}{with_events / without:7.2f}×", flush=True)


def cost(_):
    print(f"\n{'µs a message or a row':34}{'without':>9}{'with':>9}")
    values = 20 + ornstein_uhlenbeck(1_000_000, 0.05, seed=1).round(3)
    messages = [
        Message(
            f"s/{k % 50}", json.dumps({"ts": (t := START + k // 50 * 10), "value": x}).encode(), t
        )
        for k, x in enumerate(values[:100_000].reshape(50, -1).T.ravel().tolist())
    ]

    def take(settings):
        pipeline = Pipeline(settings)
        for message in messages:
            pipeline.take(message)
        list(pipeline.reports())

    compare("messages, without the transport", len(messages), take)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for rows, spacing in (1_000_000, 0.02), (1_000_000, 10), (50_000, 600):
            table = np.column_stack([START + spacing * np.arange(rows), values[:rows]])
            np.savetxt(path, table, "%.3f", ",", header="time,flow", comments="")
            compare(f"replay, {rows:,} rows of {spacing} s", rows, lambda each: replay(path, each))


def main():
    parts = {part.__name__: part for part in (steady, steps, cost)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--sensors", type=int, default=1200)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.sensors)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
