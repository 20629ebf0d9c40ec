"""Decides how often a device should report. It sends nothing and reads no clock.

A device is either being *checked*, at its full rate, or *paced*, by the advice of its most
demanding field. The advice rests on the checks alone: see `StreamKDE.mark_paced`. Both phases
are counted in readings, which no outage and no step of a clock can upset.
"""

import math
from statistics import median
from typing import Any, NamedTuple, Self

import msgspec

from stream_kde import state
from stream_kde.estimate import Estimate
from stream_kde.estimator import StreamKDE
from stream_kde.migrations.pacer_state import migrate_pacers
from stream_kde.plans.tracker import DAY, GROUP, PACED, Knee
from stream_kde.settings import Settings
from stream_kde.status import Status

# Intervals within this factor count as the same rate: clocks jitter, and firmware rounds.
_ALIKE = 1.2
_SILENCES, _DISOBEYED = 15, 20
# A field that comes in a smaller share of the messages keeps no check waiting.
_REGULAR = 0.25
_FIRST_LOOK, _GROWTH = 100, 1.1
_SETTLED = Status.READY, Status.UNDERSAMPLED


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


class Need(NamedTuple):
    """What one field's advice asks of its device."""

    interval: float  # infinite if it has no say
    spacing: float  # its mean at the full rate, lost messages included
    period: float
    doubt: str | None
    final: bool  # a longer record would not bring a much longer interval
    cyclic: bool = False

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        advice, settings = estimate.advice, estimate.settings
        period, spacing = advice.period or 0.0, (advice.interval or 0.0) / (advice.saving or 1.0)
        if advice.kind == "constant":
            return cls(math.inf, spacing, 0.0, None, final=True)
        final = (
            bool(settings.period or period >= DAY)
            or estimate.observed >= 0.9 * (settings.window or math.inf)
            or (advice.limit == "delta_star" and estimate.status == Status.READY)
        )
        doubt = None if advice.settled or advice.kind == "stuck" else advice.reason
        return cls(advice.interval or 0.0, spacing, period, doubt, final, bool(estimate.cycle))


class Field(msgspec.Struct):
    """One series of a device."""

    last: float = -math.inf
    silences: list[float] = []
    readings: int = 0  # in this phase
    need: Need | None = None
    full_spacing: float | None = None  # once the device has been paced,
    knee: Knee | None = None  # and δ*, if a check has since found another
    check: StreamKDE | None = None  # of this check's readings alone

    def mark(self, estimator: StreamKDE) -> None:
        """Tell the field's estimator what pacing has come to."""
        if self.full_spacing:
            estimator.mark_paced(self.full_spacing, self.knee)

    def finds_new_knee(self, estimate: Estimate) -> bool:
        """Take up the check's δ*, if that has settled clearly apart from the one in use."""
        used = self.knee[1:] if self.knee else estimate.delta_range
        found = self.check and self.check.estimate()
        if not (found and found.delta_star and found.delta_range and found.status in _SETTLED):
            return False
        low, high = found.delta_range
        if used and low <= used[1] and used[0] <= high:
            return False
        self.knee = found.delta_star, low, high
        return True


class Pacer(msgspec.Struct):
    """Give it a device's readings with `add`, and ask `command` what to tell the device.

    If the fields have estimators already, call `hear`, `consider` and `Field.mark` instead.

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
    estimators: dict[str, StreamKDE] = {}  # of the fields that come through `add`
    checking: bool = True
    due: float = 0.0  # the readings after which this phase may end
    full: float | None = None  # the interval of checks: the device's own, before any command
    paced: float | None = None  # the interval that the last check led to
    wanted: float | None = None
    reason: str = ""
    held_back: tuple[str, str] | None = None  # the field that keeps it at its full rate, and why
    sent: float | None = None
    sent_at: float = -math.inf
    disobeyed: int = 0
    repeats: int = 0

    def add(self, name: str, value: Any, time: float, settings: Settings | None = None) -> None:
        """Take a reading: a number or a tuple."""
        if name not in self.estimators:
            self.estimators[name] = StreamKDE(**msgspec.structs.asdict(settings or Settings()))
        self.estimators[name].update(value, time)
        count = self.hear(name, value, time)
        if count >= _FIRST_LOOK and int(math.log(count, _GROWTH)) > math.log(count - 1, _GROWTH):
            self.consider(name, self.estimators[name].estimate())
            for each, estimator in self.estimators.items():
                self.fields[each].mark(estimator)

    def hear(self, name: str, value: Any, time: float) -> int:
        """Count a reading, and return how many its field has had in this phase."""
        field = self.fields.get(name) or self.fields.setdefault(name, Field())
        silence, field.last = float(time) - field.last, float(time)
        if not 0 < silence < math.inf:
            return field.readings
        field.silences = [*field.silences[1 - _SILENCES :], silence]
        field.readings += 1
        if field.check:
            field.check.update(value, time)
        obeying = self.sent is None or 1 / _ALIKE <= silence / self.sent <= _ALIKE
        self.disobeyed = 0 if obeying else self.disobeyed + 1
        if not self.checking and field.readings >= self.due:
            self.start_check("a check is due")
        return field.readings

    def consider(self, name: str, estimate: Estimate) -> None:
        """Take a field's latest estimate."""
        if not (field := self.fields.get(name)):
            return
        if not self.checking:
            field.full_spacing = field.full_spacing or self.full
            if field.readings >= GROUP and name in self._regular() and Need.of(estimate).doubt:
                self.start_check(f"{name} is new, or has begun to vary more")
            return
        at_full_rate = field.silences and field.silences[-1] < PACED * (field.full_spacing or 0)
        if at_full_rate and not field.check:
            field.check = StreamKDE(**msgspec.structs.asdict(estimate.settings))
        # A new δ* bears on the next estimate.
        if self._most_readings() >= self.due and not field.finds_new_knee(estimate):
            field.need = Need.of(estimate)
            self._conclude()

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
        self.sent, self.sent_at, self.disobeyed = self.wanted, float(now), 0
        return self.sent

    def parting(self) -> float | None:
        """The interval to send before stopping, if the device would be left at another."""
        if self.paced in (None, self.sent):
            return None
        self.sent, self.repeats = self.paced, 0
        return self.sent

    def start_check(self, reason: str) -> None:
        """It lasts for a period at least."""
        needs = [field.need for field in self.fields.values() if field.need and field.need.spacing]
        self._begin(max((need.period / need.spacing for need in needs), default=0) + 2 * GROUP)
        for field in self.fields.values():
            field.need = None
        self.checking, self.reason = True, reason
        self.wanted = self.full and self.policy.allowed(self.full)

    def _conclude(self) -> None:
        regular, policy = self._regular(), self.policy
        needs = {name: f.need for name, f in self.fields.items() if f.need and f.readings}
        if not regular or any(name not in needs for name in regular):
            return
        needs = {name: need for name, need in needs.items() if name in regular or not need.doubt}
        name = min(needs, key=lambda name: (not needs[name].doubt, needs[name].interval))
        need = needs[name]
        if need.interval == math.inf or not (need.final or self.paced):
            return
        if need.doubt:
            self.held_back = name, need.doubt
            return
        own = self.full or min(median(self.fields[each].silences) for each in regular)
        # Messages that are lost at the full rate will be lost at the slow one too.
        spacing = min(each.spacing for each in needs.values() if each.spacing)
        delivered = min(own / spacing, 1.0)
        interval = need.interval * delivered
        if interval > policy.maximum and any(each.cyclic for each in needs.values()):
            # A round limit is the likeliest to be in step with a cycle. Go down the tried cadences.
            interval *= 2 ** (math.floor(4 * math.log2(policy.maximum / interval)) / 4)
        full, interval = policy.allowed(own), policy.allowed(interval)
        if self.paced and 1 / policy.hysteresis <= interval / self.paced <= policy.hysteresis:
            interval = policy.allowed(self.paced)
        if interval < PACED * own:
            self.held_back, self.paced = (name, "No readings can be spared."), self.paced and full
            return
        self.full = policy.minimum if own < _ALIKE * policy.minimum else full
        self.checking, self.held_back, self.reason = False, None, f"{name} allows no slower"
        self.paced = self.wanted = interval
        for each, field in self.fields.items():
            usual = needs[each].spacing if each in needs else 0.0
            field.full_spacing = field.full_spacing or max(usual, own) * self.full / own
        check = max(each.period for each in needs.values()) + 2 * GROUP * spacing
        self._begin(check * (1 / policy.checking - 1) * delivered / interval)

    def _begin(self, due: float) -> None:
        self.due = due
        for field in self.fields.values():
            field.readings, field.check = 0, None

    def _most_readings(self) -> int:
        return max(field.readings for field in self.fields.values())

    def _regular(self) -> list[str]:
        least = _REGULAR * self._most_readings()
        return [name for name, field in self.fields.items() if field.readings > least]


class _Saved(msgspec.Struct):
    pacers: bytes


def encode(pacers: dict[str, Pacer]) -> bytes:
    """Versioned and checksummed, like an estimator's state."""
    return state.encode(_Saved(msgspec.msgpack.encode(pacers, enc_hook=StreamKDE.to_bytes)))


def decode(data: bytes) -> dict[str, Pacer]:
    return msgspec.msgpack.decode(
        state.decode(data, _Saved, migrate_pacers).pacers,
        type=dict[str, Pacer],
        dec_hook=lambda _, saved: StreamKDE.from_bytes(saved),
    )
