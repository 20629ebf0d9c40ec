"""One incident for all the series that go quiet together.

When a series falls overdue, the incident is raised for the widest *branch* of its name in which
nothing has been heard since, and other series are late too. For `site/boiler/.flow` that may be the
series, `site/boiler`, `site` or the link. Series that fall overdue later in that branch join it.

The incident is cleared by the first reading from its branch. The other series' timeouts (their
*patience*, see `Pulse`) then restart, so that one that stays silent gets an incident of its own.
"""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import accumulate

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.adapters.names import source_of
from stream_kde.arrays import Floats
from stream_kde.changes.events import LINK, Silence
from stream_kde.changes.pulse import LEAST_PATIENCE, Pulse

_GLANCE = 4096  # rows that are searched for a silence at a time


class SilenceState(msgspec.Struct):
    pulses: dict[str, Pulse] = {}
    open: dict[str, Silence] = {}  # by branch
    ended: dict[str, float] = {}  # when each branch's last incident ended
    listening: float = -math.inf  # since when the connection has been up
    deaf: float | None = None  # since when it has been down, if it is


class Silences:
    """Knows when every series was heard, even while it is on disk. Times are those of arrival.

    `under(branch)` gives the names in a branch. `telling` says that events are wanted. Without it,
    silences are looked for only in `advance`, which is enough for reports.
    """

    def __init__(
        self,
        under: Callable[[str], list[str]],
        tell: Callable[[Silence], None],
        state: SilenceState,
        *,
        telling: bool,
    ) -> None:
        self.state, self.pulses, self.open = state, state.pulses, state.open
        self.news: set[str] = set()
        """Series that have fallen overdue or come back. The caller removes these."""
        self._under, self._tell, self._telling = under, tell, telling
        # A heap of when to check each series for being overdue, and the names that are in it.
        self._looks: list[tuple[float, str]] = []
        self._awaited: set[str] = set()
        self._raised = max((each.noticed for each in self.open.values()), default=-math.inf)
        self._down: float | None = None  # since when the link is known to be down
        self._columns: dict[str, Floats] = {}  # the arrivals in a table, until `settle`
        for name in self.pulses:
            self._await(name)

    def enrol(self, name: str, max_hold: float | None, saved: Pulse | None) -> None:
        """Watch a series. `saved` is its pulse, if an earlier release kept that with the series."""
        if saved and (name not in self.pulses or self.pulses[name].heard < saved.heard):
            self.pulses[name] = saved
            if saved.silent:
                self.reopen(_silence(name, saved.heard, saved.heard + saved.patience, 1))
        pulse = self.pulses.setdefault(name, Pulse())
        pulse.max_hold, pulse.routine = max_hold, min(pulse.routine, max_hold or math.inf)
        self._await(name)

    def reopen(self, incident: Silence) -> None:
        """Record an incident as open without sending its event, so that it is cleared later."""
        self.open[incident.series] = incident
        self._raised = max(self._raised, incident.noticed)

    def expect(self, name: str, interval: float) -> None:
        """Allow for a new interval at once, since the sensor was commanded to send at it."""
        if (pulse := self.pulses.get(name)) and math.isfinite(pulse.heard):
            pulse.learn(interval)
            pulse.learn(interval)  # the habit is the second longest silence

    def forget(self, name: str, now: float) -> None:
        self.pulses.pop(name, None)
        self._columns.pop(name, None)
        self.news.discard(name)
        for branch in _branches(name)[:-1]:
            if not self._under(branch):
                if branch in self.open:
                    self._clear(branch, max(now, self.open[branch].noticed))
                self.state.ended.pop(branch, None)

    def covering(self, name: str) -> list[Silence]:
        """The open incidents that a series is part of."""
        found = (self.open.get(branch) for branch in _branches(name)) if self.open else ()
        return [each for each in found if each and (each.count > 1 or each.series in (name, LINK))]

    def hear(self, name: str, time: float, spacing: float, by_exception: bool) -> None:
        """Note a reading's arrival.

        `spacing` is the time between its stamp and the last. It is learnt if it exceeds the time
        between the arrivals, as in a backlog. A sensor that reports by exception is never overdue.
        """
        pulse = self.pulses.get(name) or self.pulses.setdefault(name, Pulse())
        heard, routine = pulse.heard, pulse.routine
        is_routine = time - heard <= routine >= spacing and time < pulse.until
        if is_routine and heard > self._raised and not by_exception:
            pulse.heard = time
            return
        if time - heard > pulse.patience and name in self._awaited:
            self._examine(name, heard, pulse.patience, time)
        if pulse.silent:
            self.news.add(name)
        for incident in self.covering(name) if heard <= self._raised else ():
            if time >= incident.noticed:  # a journal that is read again has older times
                self._clear(incident.series, time)
        pulse.hear(time, max(time - heard, spacing) if heard >= self.state.listening else 0.0)
        pulse.arrivals *= not by_exception
        self._await(name)

    def hear_column(self, name: str, times: Floats) -> None:
        """Keep a column of arrivals for `settle`, after the last arrival before them."""
        self._columns[name] = np.append(self._columns.get(name, self.pulses[name].heard), times)

    def settle(self) -> None:
        """Process what `hear_column` kept, all together, so that shared silences are grouped."""
        overdue = []
        for name, times in self._columns.items():
            pulse, row = self.pulses[name], 1
            for incident in self.covering(name):
                self._clear(incident.series, float(times[1]))
            while row < times.size:
                heard, time = times[row - 1 : row + 1].tolist()
                if self._telling and pulse.patience < time - heard < math.inf:
                    overdue.append((heard + pulse.patience, name, heard, time))
                pulse.hear(time, time - heard)
                ahead = times[row : row + _GLANCE]
                routine = (ahead[1:] - ahead[:-1] <= pulse.routine) & (ahead[1:] < pulse.until)
                row += 1 + (routine.size if routine.all() else int(routine.argmin()))
                pulse.heard = float(times[row - 1])
            self._await(name)
        for times in self._columns.values() if overdue else ():
            times.sort()  # for `_around`, since a table's clock may go back
        for due, name, heard, back in sorted(overdue):
            self._examine(name, heard, due - heard, back)
            self.pulses[name].silent = False
            for incident in self.covering(name):
                others = (each for each in self._members(incident) if each != name)
                ends = (self._around(each, incident.noticed)[1] for each in others)
                self._clear(incident.series, min((back, *ends)))
        self._columns.clear()

    def interrupt(self, time: float) -> None:
        """Note that the connection is down from now on, so silences are not the sensors' fault."""
        if self.state.deaf is None:
            self.advance(time, -math.inf)
            self.state.deaf = time

    def arrive(self, time: float) -> None:
        """Note a message's arrival, which shows that the connection is up."""
        if self.state.deaf is not None:
            if time >= self.state.deaf:
                self.advance(time, time)
        elif self._telling and self._looks and self._looks[0][0] < time:
            self.advance(time, -math.inf)

    def advance(self, now: float, listening_since: float) -> None:
        """Raise the silences due by `now`. `listening_since` is infinite while the link is down."""
        state = self.state
        if listening_since == math.inf:
            self._down, state.deaf = min(self._down or now, now), state.deaf or now
            if now - self._down > LEAST_PATIENCE and LINK not in self.open:
                self._raise(_silence(LINK, self._down, now, len(self.pulses)))
            return
        if self._down and LINK in self.open and self.open[LINK].since == self._down:
            self._clear(LINK, max(now, listening_since))
        state.listening = max(state.listening, listening_since, state.deaf or -math.inf)
        state.deaf = self._down = None
        while self._looks and self._looks[0][0] < now:
            _, name = heappop(self._looks)
            self._awaited.discard(name)
            pulse = self.pulses.get(name)
            if pulse and (due := self._examine(name, pulse.heard, pulse.patience, now)) >= now:
                self._await(name, due)

    def _await(self, name: str, due: float = 0.0) -> None:
        pulse = None if name in self._awaited else self.pulses.get(name)
        if pulse and math.isfinite(due := due or pulse.heard + pulse.patience):
            self._awaited.add(name)
            heappush(self._looks, (due, name))

    def _examine(self, name: str, heard: float, patience: float, now: float) -> float:
        """Mark a series if it is overdue by now, and return when it is or would be."""
        due = max(heard, self.state.listening) + patience
        if due < now:
            ends = (self.state.ended.get(branch, heard) for branch in _branches(name))
            due = max(due, max(ends) + patience)
        if due < now:
            self.pulses[name].silent = True
            self.news.add(name)
            if not self.covering(name):
                self._raise(self._widest(name, heard, due, due - patience / 2))
        return due

    def _widest(self, name: str, heard: float, due: float, quiet_from: float) -> Silence:
        """The incident for the widest branch around a series that has been quiet since a time."""
        widest, members = name, {name: heard}
        for branch in _branches(name):
            others = {n: self._around(n, due)[0] for n in self._under(branch) if n not in members}
            if any(time > quiet_from for time in others.values()):
                break
            # Widen only if another series there is late too, and is not in an incident already.
            late = (n for n, time in others.items() if self._has_missed(n, due - time))
            whole = branch == LINK and not others and len(set(map(source_of, members))) > 1
            if branch not in self.open and (whole or any(not self.covering(n) for n in late)):
                widest, members = branch, members | others
        return _silence(widest, max(members.values()), due, len(members))

    def _has_missed(self, name: str, silence: float) -> bool:
        return silence < math.inf and silence > self.pulses[name].patience / 2

    def _around(self, name: str, time: float) -> tuple[float, float]:
        """A series' last arrival up to a time, and its next. Infinite if there is none."""
        if (times := self._columns.get(name)) is None:
            return self.pulses[name].heard if name in self.pulses else -math.inf, math.inf
        row = max(int(times.searchsorted(time, "right")), 1)
        return float(times[row - 1]), float(times[row]) if row < times.size else math.inf

    def _members(self, incident: Silence) -> list[str]:
        alone = incident.count == 1 and incident.series != LINK
        return [incident.series] if alone else self._under(incident.series)

    def _raise(self, incident: Silence) -> None:
        self.reopen(incident)
        self._tell(incident)

    def _clear(self, branch: str, time: float) -> None:
        incident, self.state.ended[branch] = self.open.pop(branch), time
        for name in self._members(incident):
            self._await(name)
        over = replace(incident, time=time, noticed=time, active=False, silent=False)
        self._tell(aged(over, time))


def aged(incident: Silence, now: float) -> Silence:
    age = max(now - incident.since, incident.age)
    return replace(incident, age=age, size=age)


def _silence(branch: str, since: float, noticed: float, count: int) -> Silence:
    new = Silence(
        series=branch, time=since, noticed=noticed, since=since, count=count, silent=True, age=0.0
    )
    return aged(replace(new, severity="critical") if branch == LINK else new, noticed)


def _branches(name: str) -> list[str]:
    """From the series itself up to the link.

    >>> _branches("site/boiler/.flow")
    ['site/boiler/.flow', 'site/boiler', 'site', '$link']
    """
    return [*reversed(list(accumulate(name.split("/"), "{}/{}".format))), LINK]
