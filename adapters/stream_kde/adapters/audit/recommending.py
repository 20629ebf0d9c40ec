"""Decides for each device how to send less: a slower interval, a deadband, or the relay.

All three are tried on the recorded rows. A way is *sound* if it keeps every period's total and
peak, the distribution of nine periods in ten, and every crossing of the spec. The simplest sound
way is recommended, unless another sends far fewer messages.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from typing import Any, NamedTuple

from stream_kde.adapters.audit.bench import Bench, Field, Way
from stream_kde.adapters.audit.totals import Device
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.spool import Spool
from stream_kde.plans.advice import LEAST_SAVING, ROUND_INTERVALS
from stream_kde.plans.tracker import PACED
from stream_kde.wording import rounded

WAYS = "interval", "deadband", "relay"  # the simplest first
_FAR_FEWER = 1.5
_HEARTBEAT, _BEATS_A_PERIOD = 3_600.0, 24


class Decision(NamedTuple):
    device: Device
    now: int  # the messages of the record, or fewer if the device has since been slowed
    seconds: float  # that those messages took
    period: float | None
    ways: dict[str, Way]  # those that could be tried
    interval: float | None = None  # None if no round interval is both slower and safe
    tolerances: Mapping[str, float] = {}  # of the deadband, by field
    heartbeat: float = _HEARTBEAT
    chosen: str | None = None  # by the user

    def kept(self, way: str | None) -> int:
        return min(self.ways[way].kept, self.now) if way in self.ways else self.now

    def saving(self, way: str | None) -> float:
        return self.now / self.kept(way) if self.now else 1.0

    def saves(self, way: str) -> bool:
        return self.saving(way) >= LEAST_SAVING

    def best(self, among: Sequence[str] = WAYS) -> str | None:
        """The way to recommend, or None if the device should stay as it is."""
        if self.chosen:
            return self.chosen if self.saves(self.chosen) else None
        sound = [way for way in among if self.saves(way) and not self.ways[way].fault]
        fewest = min(map(self.kept, sound), default=0)
        return next((way for way in sound if self.kept(way) <= _FAR_FEWER * fewest), None)

    def why(self) -> str:
        """The recommendation in one line, with the case against each simpler way."""
        best = self.best()
        if not self.ways:
            return "Keep it as it is: there is nothing to spare, or it is too early to say."
        if best and self.chosen:
            return f"The {best}, as you chose, {self.against(best) or 'keeps every figure'}."
        if self.chosen:
            fault = self.against(self.chosen) if self.chosen in self.ways else "needs more readings"
            return f"Keep it as it is: the {self.chosen}, which you chose, {fault}."
        if best == "interval":
            figures = "totals, peaks and distribution" if self.ways[best].losses else "distribution"
            return f"Use the interval: it is the simplest, and keeps each period's {figures}."
        simpler = [way for way in WAYS[: WAYS.index(best) if best else None] if way in self.ways]
        cases = (
            f"the {way} {self.against(way) or f'saves only {rounded(self.saving(way))}×'}"
            for way in simpler
        )
        return f"{f'Use the {best}' if best else 'Keep it as it is'}: {'; '.join(cases)}."

    def against(self, way: str) -> str:
        """The gravest fault of a way, or nothing if it is sound."""
        tried, saves = self.ways[way], self.saves(way)
        if tried.fault and (saves or not tried.losses):
            return tried.fault
        return "" if saves else "saves nothing"


def decide(device: Device, fields: Mapping[str, Field], unthinned: str | None) -> Decision:
    """Try the three ways on a device. `unthinned` says why the relay cannot thin it, if so."""
    busiest = max(fields.values(), key=lambda field: field.advice.readings)
    readings, mean = busiest.advice.readings, busiest.advice.mean_spacing
    fields = {name: each for name, each in fields.items() if each.advice.readings}
    # Constant fields lose nothing, so for speed they are tried only if they have a tolerance.
    moving = {
        name: each
        for name, each in fields.items()
        if each.advice.kind != "constant" or "tolerance" in each.promises
    }
    leading = max(moving.values(), key=lambda field: field.advice.readings, default=busiest)
    period = leading.advice.period
    slowest = device.interval or 0.0
    candidates = [x for x in ROUND_INTERVALS if LEAST_SAVING * busiest.spacing <= x <= slowest]
    if not (busiest.record and mean and period and 2 * mean < period <= (readings + 1) * mean):
        # With no rows, or no whole period of them, there is only the advice to go by.
        untried = Decision(device, device.messages, readings * busiest.spacing, period, {})
        if not candidates or device.kept == device.messages:
            return untried
        kept = round(device.kept * slowest / candidates[-1])
        return untried._replace(interval=candidates[-1], ways={"interval": Way(kept)})

    if leading.advice.readings < readings or not moving:
        moving = dict(fields)  # some messages hold only constants
    usual = max(x for x in ROUND_INTERVALS if x <= max(period / _BEATS_A_PERIOD, _HEARTBEAT))
    heartbeat = min(each.promises.get("heartbeat") or usual for each in fields.values())
    with Spool() as spool:
        bench = Bench(moving, period, device.messages, readings, spool)
        searches: list[Callable[[], Any]] = [
            partial(bench.interval, candidates),
            partial(bench.deadband, heartbeat),
            partial(bench.relay, heartbeat),
        ]
        found = on_cores(call, searches) if bench.is_long else map(call, searches)
        (interval, slower), (tolerances, deadband), relay = found
    if unthinned:
        relay = Way(device.messages, fault=f"cannot thin it, since {unthinned}")
    slowed = mean / busiest.spacing if busiest.spacing > PACED * mean else 1.0
    now = max(round(device.messages * slowed), 1)
    ways = dict(zip(WAYS, (slower, deadband, relay), strict=True))
    return Decision(device, now, bench.seconds, period, ways, interval, tolerances, heartbeat)
