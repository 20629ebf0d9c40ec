"""The cells into which history is cut: the older a time, the longer its cell.

Each cell is a whole number of the next shorter kind, so old ones merge without being split.
Days are those of UTC, and weeks begin on Monday.
"""

from typing import NamedTuple

HOUR, DAY, WEEK = 3_600.0, 86_400.0, 604_800.0
_YEAR = 52 * WEEK
_MONDAY = 4 * DAY
# For each length of cell: the next longer one, and the age at which cells merge into it. Hours are
# kept for eight days, so that a work shift can be compared with the same one a week before.
_LONGER = {HOUR: (DAY, 8 * DAY), DAY: (WEEK, 10 * WEEK), WEEK: (_YEAR, _YEAR)}
_GROWTH = 8


class Slot(NamedTuple):
    """One cell of the calendar: an hour, a day, a week or longer."""

    start: float
    length: float

    @property
    def end(self) -> float:
        return self.start + self.length

    def successor(self, now: float) -> "Slot | None":
        """The longer cell that has taken this one's place by `now`, if there is one."""
        length, age = _LONGER.get(self.length, (_GROWTH * self.length,) * 2)
        longer = _around(self.start, length)
        return longer if longer.end + age <= now else None


def cell_at(time: float, now: float) -> Slot:
    cell = _around(time, HOUR)
    while longer := cell.successor(now):
        cell = longer
    return cell


def _around(time: float, length: float) -> Slot:
    return Slot((time - _MONDAY) // length * length + _MONDAY, length)
