"""Decides how often a device should report. It sends nothing and reads no clock.

A device is either being *checked*, at a fast rate, or *paced*, at the shortest δ* of its fields.
Only checks measure δ*. Pacing ends when a field's behaviour changes, or when a check is due.
"""

import math
from typing import Any, NamedTuple

import msgspec

from stream_kde import state
from stream_kde.estimator import StreamKDE
from stream_kde.plans.behaviour import Behaviour
from stream_kde.plans.checking import Advice, Check
from stream_kde.settings import Settings

# Intervals within this factor count as the same rate: clocks jitter, and firmware rounds.
_ALIKE = 1.4
# Checks within this factor of the earlier ones' mean are pooled with them.
_AGREEING, _MOST_POOLED = 1.6, 4
# A knee is seen clearly only from readings this many times closer together.
_CLEARLY = 4.0
_NEAR = 2 ** (1 / 8)
_DISOBEYED, _OFTEN = 20, 2


class Policy(NamedTuple):
    """Seconds, but for `hysteresis`, a factor, and `checking`, a share of the time."""

    minimum: float
    maximum: float
    step: float | None = None
    hysteresis: float = 1.25
    rest: float = 60.0
    checking: float = 0.02

    def allowed(self, interval: float) -> float:
        interval = min(interval, self.maximum)
        if self.step:
            interval = math.floor(interval / self.step + 1e-9) * self.step
        elif interval < self.maximum:
            interval = float(f"{interval:.3g}")
        return min(max(interval, self.minimum), self.maximum)


class Field(msgspec.Struct):
    """One series of a device. Its times are on its own clock."""

    settings: Settings
    last: float = -math.inf
    turn: int = 0  # the device's count of readings when this field last had one
    check: Check | None = None
    began: float = 0.0
    behaviours: list[Behaviour] = []
    lag: float = 0.0
    watched: float = -math.inf
    due: float = math.inf


class Pacer(msgspec.Struct):
    """Give it a device's readings with `add`, and ask `command` what to tell the device.

    >>> from stream_kde.simulators import Sensor
    >>> sensor, pacer = Sensor(interval=0.02, seed=1), Pacer(Policy(minimum=0.02, maximum=60))
    >>> while (interval := pacer.command(now=sensor.next_time)) is None:
    ...     (time,), (value,) = sensor.read(1)
    ...     pacer.add("level", value, time)
    >>> 0.37 < interval < 0.84
    True
    """

    policy: Policy
    fields: dict[str, Field] = {}
    checking: bool = True
    wanted: float | None = None  # None until there is settled advice
    reason: str = ""
    sent: float | None = None
    sent_at: float = -math.inf
    paced: float | None = None  # the interval that the last check led to
    knee: float = 0.0
    pooled: int = 0
    turns: int = 0  # readings since the check began
    disobeyed: int = 0
    repeats: int = 0

    def add(self, name: str, value: Any, time: float, settings: Settings | None = None) -> None:
        """Take a reading: a number or a tuple. One no newer than the field's last is ignored."""
        field = self.fields.get(name)
        if field is None:
            field = self.fields[name] = Field(settings or Settings())
        axes = tuple(map(float, value)) if isinstance(value, tuple) else (float(value),)
        if not (time > field.last and all(map(math.isfinite, axes))):
            return
        silence, field.last = time - field.last, float(time)
        obeying = self.sent is None or 1 / _ALIKE <= silence / self.sent <= _ALIKE
        self.disobeyed = 0 if obeying else self.disobeyed + 1
        self.turns = field.turn = self.turns + 1
        if self.checking:
            self._check(field, axes, silence)
        else:
            self._watch(name, field, axes)

    def command(self, now: float) -> float | None:
        """The interval to send now, if any. `now` is in seconds, and serves the rate limit."""
        if self.wanted is None or 0 <= now - self.sent_at < self.policy.rest:
            return None
        if self.wanted != self.sent:
            self.repeats = 0
        elif self.disobeyed >= _DISOBEYED * len(self.fields) << self.repeats and self.fields:
            # The command was lost, or the device has restarted. One that never obeys hears less.
            self.repeats += 1
        else:
            return None
        self.sent, self.sent_at, self.disobeyed = self.wanted, now, 0
        return self.sent

    def start_check(self, reason: str) -> None:
        self.checking, self.turns = True, 0
        self.wanted, self.reason = self.policy.minimum, reason
        for field in self.fields.values():
            field.check, field.behaviours, field.turn = None, [], 0

    @property
    def unsettled(self) -> list[str]:
        """The fields that a check is waiting for. One that has fallen silent is not among them."""
        heard = (item for item in self.fields.items() if item[1].turn > self.turns / 2)
        return [name for name, f in heard if self.checking and not (f.check and f.check.advice)]

    @property
    def drifting(self) -> list[str]:
        """The fields that keep a check from ending, as a counter would for ever."""
        checks = ((name, field.check) for name, field in self.fields.items())
        return [name for name, check in checks if check and check.drifts >= _OFTEN]

    def _check(self, field: Field, axes: tuple[float, ...], silence: float) -> None:
        if field.check is None:
            fast = self.policy.minimum
            if self.paced and silence > max(self.paced / _ALIKE, fast * _ALIKE):
                return  # the device has not sped up yet
            field.check, field.began = Check.new(field.settings), field.last
        if field.check.add(axes, field.last) and not self.unsettled:
            advice = [f.check.advice for f in self.fields.values() if f.check and f.check.advice]
            if any(each.interval < math.inf for each in advice):
                self._conclude(advice)

    def _conclude(self, advice: list[Advice]) -> None:
        policy, (knee, spacing, _) = self.policy, min(advice)
        if self.wanted is None and spacing > max(_ALIKE * policy.minimum, knee / _CLEARLY):
            self.paced = spacing
            self.start_check("its readings are too far apart to show how slowly it may report")
            return
        agrees = 1 / _AGREEING < self.knee / knee < _AGREEING
        self.pooled = min(self.pooled + 1, _MOST_POOLED) if agrees else 1
        self.knee = knee ** (1 / self.pooled) * self.knee ** (1 - 1 / self.pooled)
        interval = policy.allowed(self.knee)
        if self.paced and 1 / policy.hysteresis <= interval / self.paced <= policy.hysteresis:
            interval = policy.allowed(self.paced)
        for cadence in sorted((c for each in advice for c in each.avoid), reverse=True):
            if 1 / _NEAR <= interval / cadence <= _NEAR:
                interval = policy.allowed(cadence / _NEAR**2)
        self.checking, self.paced, self.wanted = False, interval, interval
        self.reason = f"its δ* is {self.knee:.3g} s"
        for field in self.fields.values():
            check, field.check = field.check, None
            if check and check.advice:
                # A slower field is watched at its own δ*, where its readings differ enough.
                own = check.advice.interval
                field.lag = interval * (max(round(own / interval), 1) if own < math.inf else 1)
                field.behaviours = check.behaviours(field.lag)
                field.due = field.last + (field.last - field.began) * (1 / policy.checking - 1)

    def _watch(self, name: str, field: Field, axes: tuple[float, ...]) -> None:
        if not field.behaviours:
            # A field that the check did not hear may need a faster rate, if it keeps coming.
            field.check = field.check or Check.new(field.settings)
            if field.check.add(axes, field.last):
                self.start_check(f"{name} has appeared")
        elif field.last >= field.due:
            self.start_check("a check is due")
        elif (waited := field.last - field.watched) >= field.lag - (self.paced or 0) / 2:
            field.watched = field.last
            follows = 1 / _ALIKE <= waited / field.lag <= _ALIKE and not self.disobeyed
            pairs = zip(field.behaviours, axes, strict=True)
            if sum(behaviour.departs(x, follows=follows) for behaviour, x in pairs):
                self.start_check(f"{name} behaves differently")


class _Saved(msgspec.Struct):
    pacers: bytes


def encode(pacers: dict[str, Pacer]) -> bytes:
    """Versioned and checksummed, like an estimator's state."""
    return state.encode(_Saved(msgspec.msgpack.encode(pacers, enc_hook=StreamKDE.to_bytes)))


def decode(data: bytes) -> dict[str, Pacer]:
    return msgspec.msgpack.decode(
        state.decode(data, _Saved).pacers,
        type=dict[str, Pacer],
        dec_hook=lambda _, saved: StreamKDE.from_bytes(saved),
    )
