"""One incident for all the series that go quiet together.

When a series falls overdue, the incident is raised for the widest *branch* of its name in which
nothing has been heard since, and other series are late too. For `site/boiler/.flow` that may be the
series, `site/boiler`, `site` or the link. Series that fall overdue later in that branch join it.

The incident is cleared by the first reading from its branch. The other series then have their full
patience again, so that one that stays silent gets an incident of its own.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from stream_kde.adapters.names import source_of
from stream_kde.arrays import Floats
from stream_kde.changes.events import LINK, Silence
from stream_kde.changes.pulse import LEAST_PATIENCE, Pulse

_GLANCE = 4096  # rows that are searched for a silence at a time


class SilenceState(msgspec.Struct):
    pulses: dict[str, Pulse] = {}
    open: dict[str, Silence] = {}  # by branch
    ended: dict[str, float] = {}  # when each branch's last incident did
    listening: float = -math.inf  # since when readings could have come
    deaf: float | None = None  # since when they cannot


class Silences:
    """Knows when every series was heard, even while it is on disk. Times are those of arrival.

    `under(branch)` gives the names in a branch. Without `telling`, silences are found only by
    `advance`, which is enough for reports.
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
        # When to look at each series next. It has one entry, which is put off when it is reached.
        self._looks: list[tuple[float, str]] = []
        self._awaited: set[str] = set()
        self._raised = max((each.noticed for each in self.open.values()), default=-math.inf)
        self._down: float | None = None  # since when the link is known to be
        # For the rows of a table: each series' arrival before them and theirs, and its silences.
        self._rows: dict[str, tuple[float, Floats]] = {}
        self._in_table = False
        self._found: list[tuple[float, str, float, float]] = []
        for name in self.pulses:
            self._await(name)

    def enrol(self, name: str, max_hold: float | None, saved: Pulse | None) -> None:
        """Earlier releases `saved` the pulse with the series. If silent, that has been told."""
        if saved and (name not in self.pulses or self.pulses[name].heard < saved.heard):
            self.pulses[name] = saved
            if saved.silent:
                self.reopen(_silence(name, saved.heard, saved.heard + saved.patience, 1))
        self.pulses.setdefault(name, Pulse()).max_hold = max_hold
        self._await(name)

    def reopen(self, incident: Silence) -> None:
        """Take up an incident that has been told, so that it will be cleared."""
        self.open[incident.series] = incident
        self._raised = max(self._raised, incident.noticed)

    def expect(self, name: str, interval: float) -> None:
        """Allow for a sensor's having been told to send at this interval."""
        if pulse := self.pulses.get(name):
            pulse.expect(interval)

    def forget(self, name: str, now: float) -> None:
        self.pulses.pop(name, None)
        self.news.discard(name)
        for branch in _branches(name)[:-1]:
            if not self._under(branch):
                if branch in self.open:
                    self._clear(branch, max(now, self.open[branch].noticed))
                self.state.ended.pop(branch, None)

    def covering(self, name: str) -> list[Silence]:
        """The open incidents that a series is part of."""
        found = (self.open.get(branch) for branch in _branches(name))
        return [each for each in found if each and (each.count > 1 or each.series in (name, LINK))]

    def hear(
        self, name: str, time: float, spacing: float = 0.0, by_exception: bool = False
    ) -> None:
        """Note a reading's arrival.

        `spacing` is the time between its stamp and the last, since a backlog arrives far faster
        than the sensor sends. A sensor that reports by exception may say nothing for ever.
        """
        pulse = self.pulses.get(name) or self.pulses.setdefault(name, Pulse())
        silence = time - pulse.heard
        if silence > pulse.patience and name in self._awaited:
            self._examine(name, pulse.heard, pulse.patience, time)
        if pulse.silent:
            self.news.add(name)
        if pulse.heard <= self._raised:
            for incident in self.covering(name):
                if time >= incident.noticed:  # not so in a journal that is read again
                    self._clear(incident.series, time)
        pulse.hear(time, max(silence, spacing) if pulse.heard >= self.state.listening else 0.0)
        if by_exception:
            pulse.arrivals = 0
        if name not in self._awaited:
            self._await(name)

    def hear_rows(self, name: str, times: Floats) -> None:
        """Note a column of arrivals."""
        pulse, row = self.pulses[name], 0
        self._rows[name] = pulse.heard, times
        for incident in self.covering(name):
            self._clear(incident.series, float(times[0]))
        while row < times.size:
            time = float(times[row])
            if pulse.patience < time - pulse.heard < math.inf:
                self._found.append((pulse.heard + pulse.patience, name, pulse.heard, time))
            pulse.hear(time, time - pulse.heard)
            rest = times[row + 1 :]
            count = pulse.in_time(rest[:_GLANCE]) if self._telling else rest.size
            if count:
                pulse.hear_many(rest[:count])
            row += 1 + count
        self._await(name)
        if not self._in_table:
            self._settle()

    @contextmanager
    def table(self) -> Iterator[None]:
        """Columns that are heard meanwhile cover one stretch, so their silences are grouped."""
        self._in_table = True
        try:
            yield
        finally:
            self._in_table = False
            self._settle()

    def _settle(self) -> None:
        """Tell the silences that were found in the columns. Each has already ended."""
        for due, name, heard, back in sorted(self._found):
            silent = self.pulses[name].silent
            self._examine(name, heard, due - heard, back)
            self.pulses[name].silent = silent
            for incident in self.covering(name):
                members = self._members(incident, name)
                ends = (self._around(member, incident.noticed)[1] for member in members)
                self._clear(incident.series, min(ends, default=back))
        self._rows.clear()
        self._found.clear()

    def interrupt(self, time: float) -> None:
        """Nobody is listening from now on."""
        if self.state.deaf is None:
            self.advance(time, -math.inf)
            self.state.deaf = time

    def arrive(self, time: float) -> None:
        """A message has come, which shows that somebody is listening."""
        if self.state.deaf is not None:
            if time >= self.state.deaf:
                self.advance(time, time)
        elif self._telling and self._looks and self._looks[0][0] < time:
            self.advance(time, -math.inf)

    def advance(self, now: float, listening_since: float) -> None:
        """Let time pass. `listening_since` is infinite while the link is down."""
        state = self.state
        if listening_since == math.inf:
            self._down = min(self._down or now, now)
            state.deaf = state.deaf or now
            if now - self._down > LEAST_PATIENCE and LINK not in self.open:
                self._raise(_silence(LINK, self._down, now, len(self.pulses)))
            return
        if self._down and LINK in self.open and self.open[LINK].since == self._down:
            self._clear(LINK, max(now, listening_since))
        state.listening = max(state.listening, listening_since, state.deaf or -math.inf)
        state.deaf = self._down = None
        while self._looks and self._looks[0][0] < now:
            _, name = heappop(self._looks)
            pulse = self.pulses.get(name)
            due = self._examine(name, pulse.heard, pulse.patience, now) if pulse else math.inf
            if now <= due < math.inf:
                heappush(self._looks, (due, name))
            else:
                self._awaited.discard(name)

    def _await(self, name: str) -> None:
        pulse = self.pulses.get(name)
        if (
            pulse
            and name not in self._awaited
            and math.isfinite(due := pulse.heard + pulse.patience)
        ):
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
        widest, members = name, {name}
        for branch in _branches(name):
            others = [other for other in self._under(branch) if other not in members]
            if any(self._around(other, due)[0] > quiet_from for other in others):
                break
            whole = branch == LINK and not others and len(set(map(source_of, members))) > 1
            if branch not in self.open and (whole or any(self._is_late(n, due) for n in others)):
                widest, members = branch, members.union(others)
        since = max([heard, *(self._around(other, due)[0] for other in members - {name})])
        return _silence(widest, since, due, len(members))

    def _is_late(self, name: str, now: float) -> bool:
        """Whether a series has missed a message, and no incident says so yet."""
        age = now - self._around(name, now)[0]
        return age < math.inf and self.pulses[name].patience / 2 < age and not self.covering(name)

    def _around(self, name: str, time: float) -> tuple[float, float]:
        """A series' last arrival up to a time, and its next. Infinite if there is none."""
        if name not in self._rows:
            return self.pulses[name].heard if name in self.pulses else -math.inf, math.inf
        before, times = self._rows[name]
        row = times.searchsorted(time, "right")
        after = float(times[row]) if row < times.size else math.inf
        return float(times[row - 1]) if row else before, after

    def _members(self, incident: Silence, name: str) -> list[str]:
        alone = incident.count == 1 and incident.series != LINK
        return [name] if alone else self._under(incident.series)

    def _raise(self, incident: Silence) -> None:
        self.reopen(incident)
        self._tell(incident)

    def _clear(self, branch: str, time: float) -> None:
        incident = self.open.pop(branch)
        self.state.ended[branch] = time
        for name in self._members(incident, branch):
            self._await(name)
        over = replace(incident, time=time, noticed=time, active=False, silent=False)
        self._tell(aged(over, time))


def aged(incident: Silence, now: float) -> Silence:
    age = max(now - incident.since, incident.age)
    return replace(incident, age=age, size=age)


def _silence(branch: str, since: float, noticed: float, count: int) -> Silence:
    return Silence(
        series=branch,
        time=since,
        noticed=noticed,
        severity="critical" if branch == LINK else "warning",
        size=noticed - since,
        silent=True,
        since=since,
        age=noticed - since,
        count=count,
    )


def _branches(name: str) -> list[str]:
    """From the series itself up to the link.

    >>> _branches("site/boiler/.flow")
    ['site/boiler/.flow', 'site/boiler', 'site', '$link']
    """
    return [*reversed(list(accumulate(name.split("/"), "{}/{}".format))), LINK]
