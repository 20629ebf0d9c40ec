"""Simulated sensors that fall silent. Each gives values, times and the true holds."""

from itertools import pairwise

import numpy as np

from stream_kde.simulators import ornstein_uhlenbeck

HOUR, DAY = 3600, 86_400


def on_change(values, deadband):
    """The rows that a sensor with this deadband would send."""
    sent, last = [], np.inf
    for row, value in enumerate(values.tolist()):
        if abs(value - last) > deadband:
            sent.append(row)
            last = value
    return np.array(sent)


def _resting(runs, rests, spacing=1.0):
    """Each run of values is sent at an even pace, and its last value holds for a rest."""
    values = np.concatenate(runs)
    holds = np.full(values.size, spacing)
    holds[np.cumsum([run.size for run in runs])[:-1] - 1] = rests[: len(runs) - 1]
    return values, holds.cumsum() - holds, holds


def _wander(random, size, step):
    return ornstein_uhlenbeck(size, step, seed=random.integers(2**32))


def scale(random, days=None):
    """It sends while it settles on a new load: a light one for most of a day, then a heavy one."""
    days, readings = days or random.integers(10, 60), random.integers(10, 60)
    loads = random.normal([800, 100], [60, 20], (days, 2)).ravel()
    left = np.exp(-random.uniform(5, 12) * np.arange(1, readings + 1) / readings)
    runs = loads[:, None] + np.outer(np.roll(loads, 1) - loads, left)
    rests = np.tile([2 * HOUR, 22 * HOUR], days) * random.uniform(0.8, 1.2, 2 * days)
    return _resting(random.normal(runs, 0.3).round(1), rests)


def plug(random):
    """It sends while it runs, and a few readings of its standby power."""
    standby, tail, size = (
        random.choice([0, 0.4, 2]),
        random.integers(1, 5),
        random.integers(30, 900),
    )
    runs = [
        np.append(random.normal(130, 4, random.integers(size, 2 * size)).round(), [standby] * tail)
        for _ in range(random.integers(3, 40))
    ]
    return _resting(runs, 5 * size * random.lognormal(1.5, 0.7, len(runs)), 5.0)


def valve(random):
    """It sends while it moves, and stops anywhere."""
    stops = random.integers(5, 25, random.integers(20, 200)).cumsum() % 51 * 2.0
    runs = [np.linspace(a, b, int(abs(b - a) / 2) + 1)[1:] for a, b in pairwise(stops)]
    return _resting(runs, random.lognormal(6, 1, len(runs)))


def tank(random):
    """It sends a noisy level while it fills and empties."""
    rising = np.linspace(20, 90, random.integers(50, 1000))
    levels = np.tile([rising, rising[::-1]], (random.integers(6, 30), 1))
    rests = rising.size * random.uniform(5, 50, len(levels))
    return _resting(random.normal(levels, 0.2).round(1), rests)


def selector(random):
    """It sends each change among three positions, in working hours."""
    times = np.sort(random.uniform(0, 30 * DAY, random.integers(2000, 20_000)))
    times = times[(times % DAY < 9 * HOUR) & (times // DAY % 7 < 5)]
    values = 1.0 + random.integers(1, 3, times.size).cumsum() % 3
    return values, times, np.diff(times, append=times[-1])


def sleeping_logger(random):
    """It logs a daily cycle and the weather, and sleeps every night."""
    spacing, days = random.choice([60, 300]), random.integers(3, 40)
    times = np.arange(0.0, days * DAY, spacing)
    cycle = -5 * np.cos(2 * np.pi * times / DAY)
    weather = random.choice([0, 0.3, 2]) * _wander(random, times.size, spacing / DAY)
    values = random.normal(random.choice([0, 20]) + cycle + weather, 0.1).round(1)
    hours = random.choice([6, 8]), random.choice([16, 18, 22])
    wakes, sleeps = random.normal(hours, random.choice([0, 0.3]), (days, 2))[
        (times // DAY).astype(int)
    ].T
    awake = (wakes <= times % DAY / HOUR) & (times % DAY / HOUR < sleeps)
    return values[awake], times[awake], np.full(awake.sum(), spacing)


def poor_link(random):
    """A sensor on a clock, whose link is down for about half of the time."""
    values = _wander(random, 50_000, 10 ** random.uniform(-4, -1)).round(random.integers(1, 4))
    changes = random.uniform(100, 2000, 500).cumsum()
    heard = np.flatnonzero(changes.searchsorted(np.arange(values.size)) % 2 == 0)
    return values[heard], 1.0 * heard, np.ones(heard.size)


SENSORS = {
    sensor.__name__.replace("_", " "): sensor
    for sensor in (scale, plug, valve, tank, selector, sleeping_logger, poor_link)
}
