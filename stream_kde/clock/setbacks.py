"""Finds where a device's clock was set back, among the readings that have just arrived.

Stamps also go back when readings are delayed or sent again. What marks a clock that was set back is
a *run* of rising stamps over time that the record already covers with other readings. `order`
defines the floor and placed rows, and `repeats` the landmarks.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.clock.repeats import landmark_rows, shares_stamps
from stream_kde.clock.rows import MOST, Rows
from stream_kde.clock.steps import latest_steps, usual_step

RUN = 16  # the fewest readings in a run
# Two runs cover the same time if each has at least this share of the other's readings there.
_AS_DENSE = 0.4
_HOUR = 3600


class Turn(NamedTuple):
    """A search's result: the arrivals before `row` are free of setbacks, and can be sorted in.

    With `set_back`, the clock was set back at that row. Otherwise the arrivals end there, or a run
    begins there that is still too short to judge.
    """

    row: int
    set_back: bool = False


class Round(NamedTuple):
    """Readings that arrived together, and what they are compared with."""

    arrivals: Rows
    known: Flags  # which of them repeat an earlier reading
    waiting: Rows  # the sorted rows that are not placed yet
    last: float  # the stamp that came just before the arrivals
    floor: float  # the stamp of the last placed row
    final: bool  # whether no more will come

    def among_placed(self, old: Flags, landmarks: Floats, placed: int, since: int) -> Turn:
        """Look for a setback to before the floor, which is where the `old` arrivals lie.

        `placed` counts all placed rows, and `since` those placed before the previous setback.
        """
        numbers, stamps = landmarks[:, 0], landmarks[:, 1]
        # The stretch from each landmark to the next, and the rows in it.
        starts, ends = np.sort((stamps, np.append(stamps, self.floor)[1:]), axis=0)
        between = np.diff(numbers, append=placed)
        recent = landmark_rows(landmarks[numbers >= since])
        edges = np.flatnonzero(np.diff(old, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges[(np.diff(edges)[:, 0] >= RUN) | (edges[:, 1] == old.size)]:
            run = self.arrivals.only(slice(start, stop))
            matches = start + np.flatnonzero(self.known[start:stop])
            can_wait = not (self.final and stop == old.size) and run.size <= MOST
            # A run that is merely sent again would contain the landmarks within its span, and no
            # more rows than the record has there. So it is new if it fails either test. One missing
            # landmark may have been lost, and the outer tenths of the span are not checked.
            low, early, late, high = np.quantile(run.times, (0, 0.1, 0.9, 1))
            crossed = numbers[(numbers >= since) & (early <= stamps) & (stamps <= late)]
            missed = crossed.size > can_wait and run.size >= _AS_DENSE * np.ptp(crossed)
            too_long = run.size > between[(starts <= high) & (low <= ends)].sum()
            differs = (missed or too_long) and not matches.size
            if run.size >= RUN and (differs or _contradictions(recent, run)):
                return Turn(start, True)
            if can_wait and stop == old.size:
                return Turn(matches[-1] + 1 if matches.size else start)
        return Turn(old.size)

    def among_waiting(self) -> Turn:
        """Look for a setback to after the floor, where every earlier reading is at hand."""
        arrivals, known = self.arrivals, self.known
        new = np.flatnonzero(~known & arrivals.readings)
        stamps = np.append(self.last, arrivals.times[new])
        turns = np.flatnonzero(np.diff(stamps) < 0)
        for turn, end in zip(turns, np.append(turns, new.size)[1:], strict=True):
            start, stop = new[turn], np.append(new, known.size)[end]
            if end - turn < RUN and end < new.size:
                continue
            # Where the value was steady, the run's first readings look like repeats.
            while start and known[start - 1] and arrivals.times[start - 1] < arrivals.times[start]:
                start -= 1
            if stop - start < RUN and not self.final:
                return Turn(start)
            if self._covers_again(start, stop, stamps[turn]):
                return Turn(start, True)
        return Turn(known.size)

    def end_of_daylight_saving(self) -> Turn:
        """Look for stamps that go from the end of an hour to its start, while the value is steady.

        Such readings are the same as those of the hour before, so only the stamps can tell.
        """
        rows = np.flatnonzero(self.arrivals.readings)
        values, times = self.arrivals.only(rows)
        stamps = np.append(self.last, times) if self.waiting.size else np.append(times[:1], times)
        spacing = usual_step(np.append(self.waiting.times[-RUN:], times))
        back = (np.diff(stamps // _HOUR) == 0) & (np.diff(stamps) + _HOUR < 1.5 * spacing)
        for turn in np.flatnonzero(back & np.append(True, ~self.known[rows])[:-1]):
            again = values[turn : turn + RUN][times[turn : turn + RUN] <= stamps[turn]]
            if spacing <= _HOUR / 4 and (again == values[turn]).all():
                return Turn(rows[turn], True)
        return Turn(self.known.size)

    def _covers_again(self, start: int, stop: int, until: float) -> bool:
        """Whether these arrivals, up to the stamp `until`, cover time that has other readings."""
        run, known = self.arrivals.only(slice(start, stop)), self.known[start:stop]
        overlap = run.readings & (self.floor <= run.times) & (run.times <= until)
        if (run := run.only(overlap & ~known)).size < 3:
            return False
        first = self.waiting.followed_by(self.arrivals.only(slice(start)))
        low, high = run.times.min(), run.times.max()
        first = first.only(first.readings & (low <= first.times) & (first.times <= high))
        # New readings among repeats may be ones that were lost the first time, and left gaps.
        steps = latest_steps(np.sort(first.times))
        lost = known[overlap].any() and not (steps.size and steps[-1] < 1.5 * steps[0])
        return _contradictions(first, run) >= 3 or (
            interleaved(first.times, run.times) and not lost
        )


def interleaved(first: Floats, again: Floats) -> bool:
    """Whether two runs of stamps cover the same time, so that neither just fills holes."""
    stamps = np.unique(first)
    places = np.unique(stamps.searchsorted(again)).size
    enough = max(3, _AS_DENSE * stamps.size, _AS_DENSE * np.unique(again).size)
    return places >= enough and again.size >= _AS_DENSE * first.size


def _contradictions(first: Rows, again: Rows) -> int:
    """How many stamps recur with another value. 0 if readings often share stamps anyway."""
    if shares_stamps(first.times) or shares_stamps(again.times):
        return 0
    return int(np.sum(np.isin(first.times, again.times) & ~np.isin(first.keys, again.keys)))
