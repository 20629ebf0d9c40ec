"""A simulated sensor on a simulated clock. It does no I/O and never ends."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.simulators.effects import Effects, reported
from stream_kde.simulators.processes import Bimodal, Cyclic, OrnsteinUhlenbeck, Process, Seed, Wong

PROCESSES: dict[str, Callable[[Seed], Process]] = {
    "ou": OrnsteinUhlenbeck,
    "wong": Wong,
    "bimodal": Bimodal,
    "cyclic": Cyclic,
}
# 2026-01-01T00:00Z: a fixed start keeps seeded runs alike, and a recent one reads as a date.
START = 1_767_225_600.0
_NO_EFFECTS = Effects()


class Publication(NamedTuple):
    """One message, and the simulated time at which it is sent."""

    topic: str
    payload: bytes
    time: float


class Sensor:
    """Reads `mean + spread·X(speed·t)` every `interval` seconds, on d independent axes.

    `interval` and `speed` may be set at any time, and hold from the last reading on.

    >>> sensor = Sensor("tank/level", mean=40, interval=2, effects=Effects(resolution=10), seed=1)
    >>> next(sensor).payload
    b'{"ts": 1767225600.0, "value": 40.0}'
    >>> sensor.interval = 60
    >>> next(sensor).payload
    b'{"ts": 1767225660.0, "value": 40.0}'
    """

    def __init__(
        self,
        topic: str = "sensor",
        process: str = "ou",
        *,
        interval: float = 0.02,
        speed: float = 1.0,
        mean: float = 0.0,
        spread: float = 1.0,
        d: int = 1,
        start: float = START,
        effects: Effects = _NO_EFFECTS,
        seed: Seed = None,
    ) -> None:
        if process not in PROCESSES:
            raise ValueError(f"process must be one of {', '.join(PROCESSES)}, not {process!r}")
        if d < 1:
            raise ValueError(f"d must be at least 1, not {d}")
        if not all(map(math.isfinite, (mean, spread, start))):
            raise ValueError("mean, spread and start must be finite")
        self.topic, self.interval, self.speed = topic, interval, speed
        self.mean, self.spread, self.start, self.effects = mean, spread, start, effects
        self.fields = ("value",) if d == 1 else tuple(f"x{axis + 1}" for axis in range(d))
        self._check_pace()
        # Each use has its own random generator, so one effect cannot change another's draws.
        self._jitter, self._noise, self._loss, *seeds = np.random.default_rng(seed).spawn(3 + d)
        self._axes = [PROCESSES[process](each) for each in seeds]
        self._last_report = np.full(1 + d, -math.inf)
        self._elapsed = 0.0
        # Ticks are counted from the last change of interval, since summed intervals would drift.
        self._anchor, self._ticks, self._tick_length = 0.0, 0, interval

    @property
    def command_topic(self) -> str:
        """Where it listens for `obey`, when it is on a broker."""
        return f"{self.topic}/interval/set"

    @property
    def next_time(self) -> float:
        """When the next reading is due, before jitter."""
        anchor, ticks = self._next_tick()
        return self.start + (anchor + ticks * self.interval)

    def read(self, size: int) -> tuple[Floats, Floats]:
        """Take `size` readings. Return the times and values, (m,) or (m, d), of those sent."""
        effects = self.effects
        elapsed, steps = self._tick(size)
        signal = np.column_stack([axis.walk(steps * self.speed) for axis in self._axes])
        changed = elapsed >= effects.change_at
        signal[changed] *= effects.stretch
        values = self.mean + self.spread * signal
        values[changed] += effects.shift
        if effects.noise:
            values += effects.noise * self._noise.standard_normal(values.shape)
        if effects.resolution:
            # Dividing by 10 gives 0.3 where multiplying by 0.1 gives 0.30000000000000004.
            values = np.round(values / effects.resolution) / (1 / effects.resolution) + 0.0
        sent = self._loss.random(size) >= effects.loss
        if effects.deadband:
            limits = float(effects.deadband), float(effects.heartbeat)
            sent &= reported(self._last_report, elapsed, values, *limits)
        return self.start + elapsed[sent], values[sent, 0] if len(self._axes) == 1 else values[sent]

    def publications(self, size: int) -> Iterator[Publication]:
        """Take `size` readings, and yield those sent as JSON messages."""
        times, values = self.read(size)
        rows = values.reshape(times.size, len(self.fields))
        for time, row in zip(times.tolist(), rows.tolist(), strict=True):
            message = {"ts": time, **dict(zip(self.fields, row, strict=True))}
            yield Publication(self.topic, json.dumps(message).encode(), time)

    def obey(self, payload: bytes) -> None:
        """Take a new interval, as a number of seconds. Like firmware, it ignores nonsense."""
        with suppress(ValueError):
            if 0 < (interval := float(payload)) < math.inf:
                self.interval = interval

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Publication:
        while True:
            for publication in self.publications(1):
                return publication

    def _check_pace(self) -> None:
        for name, value in (("interval", self.interval), ("speed", self.speed)):
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {value}")

    def _next_tick(self) -> tuple[float, int]:
        if self._ticks and self.interval != self._tick_length:
            return self._elapsed, 1
        return self._anchor, self._ticks

    def _tick(self, size: int) -> tuple[Floats, Floats]:
        """The next readings' seconds since the start, and since the reading before."""
        self._check_pace()
        self._anchor, first = self._next_tick()
        self._ticks, self._tick_length = first + size, self.interval
        ticks = np.arange(first, first + size) + self.effects.jitter * self._jitter.random(size)
        elapsed = np.append(self._elapsed, self._anchor + ticks * self.interval)
        self._elapsed = float(elapsed[-1])
        return elapsed[1:], np.diff(elapsed)
