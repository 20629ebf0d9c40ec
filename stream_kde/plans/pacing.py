"""Decides how often a device should report. It sends nothing and reads no clock.

A device alternates between two phases. In a *check* it reports at its own, full rate. While *paced*
it is slowed to the advice for its most demanding field. Only readings from checks feed the advice:
see `StreamKDE.mark_paced`. Phases are timed by counting readings, so that outages and clock steps
cannot upset them.

Whatever the device sends, and however the policy is changed:

1. No command asks for a shorter interval than the device's own, which is the one that its timer
   kept before the first command. A device that shows no timer is sent nothing.
2. A device is paced only while the advice of every regular field is settled.
3. A paced device always comes back to a check, and a command that it does not follow is repeated.
4. A device that has announced deep sleep is sent nothing.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_kde import state
from stream_kde.estimate import Estimate
from stream_kde.estimator import StreamKDE
from stream_kde.migrations.pacer_state import migrate_pacers
from stream_kde.plans.advice import ROUND_INTERVALS, Advice
from stream_kde.plans.periods import DAY
from stream_kde.plans.tracker import GROUP, PACED, Knee
from stream_kde.settings import Settings
from stream_kde.status import Status

# Intervals within this factor count as the same rate: clocks jitter, and firmware rounds.
_ALIKE = 1.2
# A device's timer is inferred from its last 100 silences (the times between readings). At least 5
# of them must have about the timer's length, and together fill a third of the time.
_SILENCES, _TIMER_SILENCES, _TIMER_SHARE = 100, 5, 1 / 3
_DISOBEYED = 20  # readings of each field at a wrong rate, before a command is repeated
# A field is regular if it has at least this share of the readings of the most frequent one.
_REGULAR = 0.25
# `Pacer.add` asks for an estimate after this many readings, and whenever they grow by this factor.
_FIRST_LOOK, _GROWTH = 100, 1.1
_SETTLED = Status.READY, Status.UNDERSAMPLED


class Policy(NamedTuple):
    """Limits on commands, from a `[[control]]` table. `checking` is a share; times are seconds."""

    minimum: float
    maximum: float
    step: float | None = None
    hysteresis: float = 1.25
    rest: float = 60.0
    checking: float = 0.02

    def allowed(self, interval: float) -> float:
        """The interval, rounded down to a step or to three digits, within the limits."""
        interval = min(interval, self.maximum)
        if self.step:
            interval = math.floor(interval / self.step + 1e-9) * self.step
        elif interval < self.maximum:
            interval = float(f"{interval:.3g}")
        return min(max(interval, self.minimum), self.maximum)

    def at_least(self, own: float) -> float:
        """The interval of checks: the device's own, rounded up to a step and to the minimum."""
        step = self.step or 10.0 ** (math.floor(math.log10(own)) - 2)
        return max(round(math.ceil(own / step - 1e-9) * step, 9), self.minimum)


class Need(NamedTuple):
    """What one field's advice asks of its device."""

    interval: float  # infinite for a constant, which sets no limit
    spacing: float  # the mean seconds between readings at the full rate, lost messages included
    period: float
    doubt: str | None  # why the advice is not settled
    final: bool  # a longer record would not bring a much longer interval
    cyclic: bool = False

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        advice, settings = estimate.advice, estimate.settings
        if advice.kind == "constant":
            return cls(math.inf, 0.0, 0.0, None, final=True)
        period, spacing = advice.period or 0.0, advice.mean_spacing or 0.0
        final = (
            bool(settings.period or period >= DAY)
            or estimate.observed >= 0.9 * (settings.window or math.inf)
            or (advice.limit == "delta_star" and estimate.status == Status.READY)
        )
        interval = advice.interval if advice.interval and advice.limit != "spacing" else 0.0
        doubt = None if advice.settled else advice.reason.partition(" Record for")[0]
        return cls(interval, spacing, period, doubt, final, bool(estimate.cycle))


def _period_just_ended(advice: Advice) -> bool:
    """Whether the latest period ended within the last `GROUP` of readings.

    Readings are classed as paced or not a group at a time. If the device were slowed now, the group
    that ends the period could count as paced, and the advice would lose that whole period.
    """
    if not (advice.interval and advice.period and (spacing := advice.mean_spacing)):
        return False
    since = (advice.readings + 0.5) * spacing % advice.period
    return since < min((GROUP + 1) * spacing, advice.period / 2)


def timer_of(silences: list[float]) -> float | None:
    """The interval of the timer behind these silences between readings, if they show one.

    Silences of about the same length are grouped, and the timer is the longest silence of the
    group that fills the most time. A plug that reports every 300 s, and also in bursts 2 s apart,
    has more short silences than long ones, but they fill little time.
    """
    lengths = np.sort(silences)
    firsts, filled = lengths.searchsorted(lengths / _ALIKE), np.append(0, lengths.cumsum())
    counts = np.arange(1, lengths.size + 1) - firsts
    seconds = (filled[1:] - filled[firsts]) * (counts >= _TIMER_SILENCES)
    # If many messages are lost, no one group fills much time. A timer still shows, since the
    # silences are then its multiples, and each recurs almost exactly.
    twins = lengths.searchsorted(lengths * 1.01) - lengths.searchsorted(lengths / 1.01)
    if max(seconds.max(), lengths @ (twins >= 2 * _TIMER_SILENCES)) < _TIMER_SHARE * filled[-1]:
        return None
    timer = float(lengths[seconds.argmax()])
    # Snap to a round interval: jitter makes the estimate a little long, and bursts a little short.
    return next((each for each in ROUND_INTERVALS if 0.99 <= each / timer <= 1.05), timer)


class Field(msgspec.Struct):
    """One series of a device."""

    last: float = -math.inf  # the time of its latest reading
    silences: list[float] = []  # the latest; only one, once the device's own interval is known
    readings: int = 0  # in this phase
    need: Need | None = None
    full_spacing: float | None = None  # its spacing at the full rate; set when first paced
    knee: Knee | None = None  # δ* and its range, if a later check has revised them
    check: StreamKDE | None = None  # an estimator of the present check's readings alone

    def mark(self, estimator: StreamKDE) -> None:
        """Tell the field's estimator which readings are paced, and the latest δ*."""
        if self.full_spacing:
            estimator.mark_paced(self.full_spacing, self.knee)

    def finds_new_knee(self, estimate: Estimate) -> bool:
        """Adopt the check's δ*, if it has settled and each lies outside the other's range."""
        old, *used = self.knee or (estimate.delta_star or 0.0, *(estimate.delta_range or (0, 0)))
        found = self.check and self.check.estimate()
        if not (found and found.delta_star and found.delta_range and found.status in _SETTLED):
            return False
        low, high = found.delta_range
        if low <= old <= high or used[0] <= found.delta_star <= used[1]:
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
    due: float = 0.0  # this phase may end once a field has had this many readings
    full: float | None = None  # the interval of checks, known from the first command on
    paced: float | None = None  # the interval chosen at the last check; None if now in doubt
    wanted: float | None = None  # the interval that the device should be told
    reason: str = ""
    held_back: tuple[str, str] | None = None  # the field that keeps it at its full rate, and why
    sent: float | None = None  # the interval that it was last told
    sent_at: float = -math.inf
    disobeyed: int = 0  # readings in a row at another rate than the one sent
    repeats: int = 0  # of the last command
    asleep: bool = False  # set this if the device announces deep sleep

    def add(self, name: str, value: Any, time: float, settings: Settings | None = None) -> None:
        """Take a reading: a number or a tuple."""
        if name not in self.estimators:
            self.estimators[name] = StreamKDE(**msgspec.structs.asdict(settings or Settings()))
        self.estimators[name].update(value, time)
        count = self.hear(name, value, time)
        grown = count >= _FIRST_LOOK and int(math.log(count, _GROWTH)) > math.log(
            count - 1, _GROWTH
        )
        if grown or count == math.ceil(self.due) > 0:
            self.consider(name, self.estimators[name].estimate())
            for each, estimator in self.estimators.items():
                self.fields[each].mark(estimator)

    def hear(self, name: str, value: Any, time: float) -> int:
        """Count a reading, and return how many its field has had in this phase."""
        field = self.fields.get(name) or self.fields.setdefault(name, Field())
        silence, field.last = float(time) - field.last, float(time)
        if not 0 < silence < math.inf:
            return field.readings
        field.silences.append(silence)
        del field.silences[: -1 if self.full else -_SILENCES]
        field.readings += 1
        if field.check:
            field.check.update(value, time)
        pace = silence / (self.sent or silence)
        # A paced device that is slower still is left so: its owner may have set that.
        obeying = pace >= 1 / _ALIKE and (pace <= _ALIKE or not self.checking)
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
                self.paced = None
                # The first period to end will hold readings from before the change as well.
                self.start_check(f"the advice for {name} is not settled", periods=2)
            return
        at_full_rate = field.silences and field.silences[-1] < PACED * (field.full_spacing or 0)
        if at_full_rate and not field.check:
            field.check = StreamKDE(**msgspec.structs.asdict(estimate.settings))
        if self._most_readings() < self.due or _period_just_ended(estimate.advice):
            return
        # A revised δ* reaches the advice only in the next estimate, so wait for that one.
        if not field.finds_new_knee(estimate):
            field.need = Need.of(estimate)
            self._conclude()

    def command(self, now: float) -> float | None:
        """The interval to send now, if any. `now` is in seconds, and serves the rate limit."""
        if self.wanted is None or self.asleep or 0 <= now - self.sent_at < self.policy.rest:
            return None
        if self.wanted != self.sent:
            self.repeats = 0
        elif self.disobeyed >= _DISOBEYED * len(self.fields) << self.repeats and self.fields:
            # The command was lost, or the device has restarted. Each repeat waits twice as long.
            self.repeats += 1
            if self.checking:
                self._begin(self.due)
        else:
            return None
        self.sent, self.sent_at, self.disobeyed = self.wanted, float(now), 0
        return self.sent

    def parting(self) -> float | None:
        """The interval to send on shutdown, so that no device is left in a check, at full rate."""
        if self.asleep or self.paced in (None, self.sent):
            return None
        self.sent, self.repeats = self.paced, 0
        return self.sent

    def start_check(self, reason: str, periods: int = 1) -> None:
        """Bring the device back to its full rate, for so many periods at least."""
        needs = [field.need for field in self.fields.values() if field.need and field.need.spacing]
        readings = max(
            (periods * need.period / need.spacing + 2 * GROUP for need in needs), default=0
        )
        self._begin(readings or (self.due if self.checking else 2 * GROUP))
        for field in self.fields.values():
            field.need = None
        self.checking, self.reason, self.wanted = True, reason, self.full

    def revise(self, policy: Policy) -> None:
        """Carry on under another policy, or with another form of command."""
        self.policy, self.paced, self.sent = policy, None, None
        if before := self.full:
            self.full = policy.at_least(before)
            for field in self.fields.values():
                field.full_spacing = field.full_spacing and field.full_spacing * self.full / before
            self.start_check("its settings have changed")

    def _conclude(self) -> None:
        """End the check, if every regular field's advice is settled and allows a slower rate."""
        regular = self._regular()
        needs = {name: f.need for name, f in self.fields.items() if f.need and f.readings}
        if not regular or any(name not in needs for name in regular):
            return
        needs = {name: need for name, need in needs.items() if name in regular or not need.doubt}
        name = min(needs, key=lambda name: (not needs[name].doubt, needs[name].interval))
        need = needs[name]
        if need.interval == math.inf or not (need.final or self.full):
            return
        if need.doubt:
            self._hold_back(name, need.doubt)
            return
        timers = [self.full or timer_of(self.fields[each].silences) for each in regular]
        own = min(filter(None, timers), default=0.0)
        spacing = min(each.spacing for each in needs.values() if each.spacing)
        # A "timer" far quicker than the record's mean spacing was only a long burst of messages.
        if own < _TIMER_SHARE * spacing:
            self._hold_back(name, "It does not report at a regular interval.")
            return
        # Shorten the interval by the share of messages lost, since as many will be lost when slow.
        delivered = min(own / spacing, 1.0)
        interval = self._chosen(need.interval * delivered, any(n.cyclic for n in needs.values()))
        if interval < PACED * own or not need.interval:
            self._hold_back(name, "No readings can be spared.")
            return
        self.full = self.full or self.policy.at_least(own)
        self.checking, self.held_back, self.reason = False, None, f"{name} allows no slower"
        self.paced = self.wanted = interval
        for each, field in self.fields.items():
            usual = needs[each].spacing if each in needs else 0.0
            field.full_spacing = field.full_spacing or max(usual, own) * self.full / own
        check = max(each.period for each in needs.values()) + 2 * GROUP * spacing
        self._begin(check * (1 / self.policy.checking - 1) * delivered / interval)

    def _hold_back(self, name: str, why: str) -> None:
        """Go on checking. The next conclusion needs fresh advice from every field."""
        self.held_back, self.paced = (name, why), None
        for field in self.fields.values():
            field.need = None

    def _chosen(self, advised: float, cyclic: bool) -> float:
        """The interval to send for this advice."""
        policy = self.policy
        if cyclic and advised > policy.maximum:
            # A round maximum may be in step with the cycle. Take the nearest interval below it
            # that the advice has tested: those are a quarter of an octave apart.
            advised *= 2 ** (math.floor(4 * math.log2(policy.maximum / advised)) / 4)
        interval = policy.allowed(advised)
        if self.paced and 1 / policy.hysteresis <= interval / self.paced <= policy.hysteresis:
            return self.paced
        return interval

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
