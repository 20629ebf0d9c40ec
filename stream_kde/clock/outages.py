"""Whether a long silence was a rest, in which the value held, or an outage.

The model has two levels.

1. **The sensor** may have any of four habits of resting, each with its own sign (see `signs`).
   If it has one, nine in ten of its long silences are rests that show that sign. So each silence
   multiplies the habit's odds by 0.1 + 0.9 × the sign's likelihood ratio. Each axis is weighed on
   its own, and the likeliest habit of any axis counts.
2. **A silence** of such a sensor is a rest if it shows the sign and is not too long. Once three
   rests are known, its odds fall with its length over theirs, and no sign can make up for that,
   because an outage that begins during a rest shows the sign too. Until then they fall with its
   length over that of ordinary silences, and a strong sign can make up for it.

A silence counts as a rest if that is more likely than not. Silences are remembered, and judged
again as the evidence grows. For example, a tank's first stop is left out, and is *given back*, or
added to the sums, once the tank has stopped there a few more times. A silence is *doubtful* while
the way in which it was counted may well be wrong.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers, Record, Records
from stream_kde.clock import ordinary, signs
from stream_kde.clock.signs import ON_CHANGE, SAME_PLACE, SETTLED, SIGNS, SWITCHED_OFF
from stream_kde.clock.steps import count_outside
from stream_kde.jit import compiled

UNKNOWN = -1.0  # stands for a hold of which nothing tells the length

# For each axis. `evidence` is the log of each habit's Bayes factor.
HABITS = np.dtype([("on_change", "?"), ("evidence", "f8", (SIGNS,))])
# For each remembered silence and axis. The first four fields are used on axis 0 only.
SILENCE = np.dtype(
    [
        ("start", "f8"),
        ("length", "f8"),
        ("counted", "?"),  # as a rest
        ("doubtful", "?"),
        ("level", "f8"),
        ("ratios", "f4", (SIGNS,)),
    ]
)
SUMMARY = [
    ("longest_rest", "f8"),  # the longest silence that would pass for a rest; 0 if there are none
    ("old_doubt", "f8"),  # the seconds of the doubtful silences that are no longer remembered,
    ("old_doubt_time", "f8"),  # and when that was last added to
]

# The next three have a number for each habit, in the order of `signs`.
# Its odds before any silence. A single silence can prove either of the first two.
_PRIOR_ODDS = 1 / 16, 1 / 16, 1 / 100, 1 / 100
# A sensor with a deadband falls silent this much more often if it rests. That decides where the
# values cannot, as for a switch with three positions.
_MORE_OFTEN = 1.5, 1.0, 1.0, 1.0
# The signs assume that an outage begins at a random moment. A logger's nightly sleep does not, so
# the evidence from a silence that repeats an earlier day's is divided by this.
_IF_DAILY = 1.0, 20.0, math.inf, math.inf
_RESTS = 0.9  # the share of rests among the long silences of a sensor with a habit
_MOST_EVIDENCE = 16.0  # a cap on the log odds either way, so that a sensor can change its habits
_LONGER = 6  # a silence this many times as long as the other rests has even odds
_DOUBTFUL = 0.2  # a silence is doubtful if it is more likely than this to be counted wrongly
_REMEMBERED = 32
_HOUR, _DAY = 3600, 86_400
# A sensor that is heard for less than this share of the time, in at least so many bursts, whose
# silences have quartiles this factor apart, is always in doubt.
_HARDLY_HEARD, _BURSTS, _IRREGULAR = 0.01, 4, 1.1
_MATTERS = 0.1  # the share of the time in doubt beyond which no answer is settled


class Doubt(NamedTuple):
    """The seconds of the doubtful silences, and the part of them that counts as outage."""

    seconds: float
    left_out: float

    def share(self, observed: float) -> float:
        """Of the time that may belong in the distribution. 0 if it is too small to matter."""
        whole = observed + self.left_out
        return min(self.seconds / whole, 1.0) if self.seconds > _MATTERS * whole > 0 else 0.0


@compiled
def judge(
    values: Floats,
    times: Floats,
    holds: Floats,
    vouched: Flags,
    remembered: Records,
    habits: Records,
    rhythm: Record,
    window: float,
) -> tuple[Records, Records]:
    """Make a batch's holds `UNKNOWN` where they were outages, and update `habits` and `rhythm`.

    Returns the silences to remember, and the earlier ones to give back.
    """
    axes = [signs.axis_of(values, axis, holds, rhythm["limit"]) for axis in range(habits.size)]
    on_change = False
    for axis, habit in enumerate(habits):
        habit["on_change"] = signs.reports_on_change(axes[axis], habit["on_change"])
        on_change |= habit["on_change"]
    rows, old = ordinary.long_ones(holds, vouched, on_change, rhythm), len(remembered)
    silences = np.zeros((old + rows.size, habits.size), SILENCE)
    for index in range(old):
        _copy(remembered[index], silences[index])
    for new, row in enumerate(rows):
        silence = silences[old + new, 0]
        silence["start"], silence["length"] = times[row], holds[row]
    for axis, habit in enumerate(habits):
        _weigh_signs(axes[axis], rows, silences, axis, habit)

    owed, count, now = np.empty_like(remembered), 0, times[holds.size - 1]
    for index, rest in enumerate(_probabilities(silences, habits, rhythm)):
        silence = silences[index, 0]
        if index >= old and rest <= 0.5:
            holds[rows[index - old]] = UNKNOWN
        was_left_out = index < old and not silence["counted"]
        if was_left_out and rest > 0.5 and silence["start"] > now - window:
            _copy(silences[index], owed[count])
            count += 1
        silence["counted"] |= rest > 0.5
        silence["doubtful"] = (1 - rest if silence["counted"] else rest) > _DOUBTFUL
    return _longest_for_their_age(silences, rhythm, now, window), owed[:count]


@compiled
def _weigh_signs(
    batch: signs.Axis, rows: Integers, silences: Records, axis: int, habit: Record
) -> None:
    """Add one axis's evidence from the last of the silences, which began at `rows`."""
    waking, evidence = signs.share_waking(batch), habit["evidence"]
    for new, row in enumerate(rows):
        index = len(silences) - rows.size + new
        earlier = silences[max(index - _REMEMBERED, 0) : index]
        silences[index, axis]["level"], ratios = batch.levels[row], silences[index, axis]["ratios"]
        if habit["on_change"]:
            ratios[ON_CHANGE] = signs.on_change(batch, row, silences[index, 0]["length"])
        ratios[SWITCHED_OFF] = signs.switched_off(batch, row)
        ratios[SETTLED] = signs.settled(batch, row, waking)
        ratios[SAME_PLACE] = signs.same_place(batch, row, earlier[:, axis])
        daily = _is_daily(silences[index, 0], earlier[:, 0])
        for sign in range(SIGNS):
            factor = _MORE_OFTEN[sign] * (1 - _RESTS + _RESTS * ratios[sign])
            if daily and factor > 1:
                factor = max(factor / _IF_DAILY[sign], 1.0)
            total = evidence[sign] + math.log(factor)
            evidence[sign] = min(max(total, -_MOST_EVIDENCE), _MOST_EVIDENCE)


@compiled
def _is_daily(silence: Record, earlier: Records) -> bool:
    """Whether a silence of about this length began at about this time on an earlier day."""
    for other in earlier:
        since = silence["start"] - other["start"]
        alike = 0.5 < silence["length"] / other["length"] < 2
        if alike and since > _DAY / 2 and (since + _HOUR) % _DAY < 2 * _HOUR:
            return True
    return False


@compiled
def _probabilities(silences: Records, habits: Records, rhythm: Record) -> Floats:
    beliefs = np.empty((habits.size, SIGNS))
    for axis in range(habits.size):
        for sign in range(SIGNS):
            odds = _PRIOR_ODDS[sign] * math.exp(habits[axis]["evidence"][sign])
            beliefs[axis, sign] = odds / (1 + odds)
    first = second = third = 0.0  # the longest silences that pass for rests by their signs alone
    for silence in silences:
        if _probability(silence, beliefs, _RESTS / (1 - _RESTS), 1.0) > 0.5:
            length = silence[0]["length"]
            third = max(third, min(second, length))
            first, second = max(first, length), max(second, min(first, length))
    # The third longest is the measure, so that two outages cannot vouch for each other.
    rhythm["longest_rest"], probabilities = _LONGER * third, np.empty(len(silences))
    for index, silence in enumerate(silences):
        if third:
            shortness = _LONGER * third / silence[0]["length"]
            odds, strongest = shortness * max(shortness, 1.0), 1.0
        else:
            odds, strongest = _LONGER * rhythm["limit"] / silence[0]["length"], math.inf
        probabilities[index] = _probability(silence, beliefs, odds, strongest)
    return probabilities


@compiled
def _probability(silence: Records, beliefs: Floats, by_length: float, strongest: float) -> float:
    """Of a rest, given the odds `by_length`, where no sign counts for more than `strongest`."""
    most = 0.0
    for axis in range(silence.size):
        for sign in range(SIGNS):
            odds = by_length * min(silence[axis]["ratios"][sign], strongest)
            most = max(most, beliefs[axis, sign] * (1 - 1 / (1 + odds)))
    return most


@compiled
def _longest_for_their_age(silences: Records, rhythm: Record, now: float, window: float) -> Records:
    """The silences to remember. Of the others, only the doubt is kept, and fades in a window."""
    worth, kept = np.empty(len(silences)), 0
    for index, silence in enumerate(silences[:, 0]):
        worth[index] = silence["length"] / (abs(now - silence["start"]) + silence["length"])
    for index, silence in enumerate(silences[:, 0]):
        if kept < _REMEMBERED and count_outside(worth, 0.0, worth[index]) < _REMEMBERED:
            _copy(silences[index], silences[kept])
            kept += 1
        elif silence["doubtful"]:
            fade = math.exp(-abs(now - rhythm["old_doubt_time"]) / window)
            rhythm["old_doubt"] = fade * rhythm["old_doubt"] + silence["length"]
            rhythm["old_doubt_time"] = now
    return silences[:kept].copy()


@compiled
def _copy(source: Records, target: Records) -> None:
    for axis in range(source.size):
        target[axis] = source[axis]


def doubt_since(start: float, remembered: Records, rhythm: Record, span: float) -> Doubt:
    """The doubt about the silences from `start` on, in a record that is `span` seconds long."""
    seconds = left_out = float(rhythm["old_doubt"]) if rhythm["old_doubt_time"] >= start else 0.0
    outages = []
    for began, length, counted, doubtful, *_ in remembered[:, :1].ravel().tolist():
        outages += [] if counted else [length]
        if doubtful and began >= start:
            seconds, left_out = seconds + length, left_out + length * (not counted)
    # A sensor that is hardly ever heard may be woken by events, whatever its values show. On a duty
    # cycle its silences would all be alike, and it would not matter to the distribution.
    if len(outages) >= _BURSTS and rhythm["clock"] < _HARDLY_HEARD * span:
        shorter, longer = np.quantile(outages, (0.25, 0.75))
        if longer > _IRREGULAR * shorter:
            return Doubt(span, span)
    return Doubt(seconds, left_out)
