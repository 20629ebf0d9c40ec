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
again as the evidence grows. For example, a tank's first stop is left out as an outage, and is added
to the sums once the tank has stopped at that level a few more times. A silence is *doubtful* while
the way in which it was counted may well be wrong.
"""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.clock.rows import Rows
from stream_kde.clock.signs import ON_CHANGE, SIGNS, ratios_of
from stream_kde.jit import compiled

# The columns of a remembered silence. From LEVELS on, they are the value at which it began.
START, LENGTH, COUNTED, DOUBTFUL, LEVELS = range(5)

# The next three constants have a number for each habit, in the order of `signs`.
# The habit's odds before any silence. A single silence can prove either of the first two.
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
# A sensor is always in doubt if it is heard for under 1% of the time, in at least 4 bursts, and the
# quartiles of its silences differ by over 10%.
_HARDLY_HEARD, _BURSTS, _IRREGULAR = 0.01, 4, 1.1
_MATTERS = 0.1  # the share of the time in doubt beyond which no answer is settled


class Doubt(NamedTuple):
    """The seconds of the doubtful silences, and the part of them that counts as outage."""

    seconds: float = 0.0
    left_out: float = 0.0

    def share(self, observed: float) -> float:
        """Their share of the time that may belong in the distribution, or 0 if small."""
        whole = observed + self.left_out
        return min(self.seconds / whole, 1.0) if self.seconds > _MATTERS * whole > 0 else 0.0


class Judge(msgspec.Struct):
    """What is remembered of a sensor's long silences. Its arrays are replaced, never written to."""

    evidence: np.ndarray  # the log of each habit's Bayes factor, by axis and sign
    silences: np.ndarray
    ratios: np.ndarray  # by silence, axis and sign
    longest_rest: float = 0.0  # the longest silence that would pass for a rest; 0 until three have
    old_doubt: float = 0.0  # the seconds of doubtful silences that are no longer remembered,
    old_doubt_time: float = 0.0  # and when that was last added to

    @classmethod
    def new(cls, axes: int) -> Self:
        return cls(
            np.zeros((axes, SIGNS)), np.empty((0, LEVELS + axes)), np.empty((0, axes, SIGNS))
        )

    def decide(
        self, batch: Rows, holds: Floats, rows: Integers, limit: float, window: float
    ) -> tuple[Flags, Floats]:
        """Returns which silences after these `rows` are rests, and earlier ones that now are."""
        old, now = len(self.silences), float(batch.times[holds.size - 1])
        silences = np.concatenate((self.silences, np.zeros((rows.size, self.silences.shape[1]))))
        ratios = np.concatenate((self.ratios, np.empty((rows.size, *self.evidence.shape))))
        silences[old:, START], silences[old:, LENGTH] = batch.times[rows], holds[rows]
        silences[old:, LEVELS:] = batch.values[rows]
        for axis, levels in enumerate(batch.values.T):
            known, places = self.evidence[axis, ON_CHANGE] > 0, silences[:, LEVELS + axis].copy()
            ratios[old:, axis] = ratios_of(levels.copy(), holds, limit, rows, places, known)
        self.evidence = _with_evidence(self.evidence, silences, ratios, old)
        turned, self.longest_rest = _count_rests(silences, ratios, self.evidence, limit)
        self.silences, self.ratios = silences, ratios
        if len(silences) > _REMEMBERED:
            self._forget_some(now, window)
        overturned = silences[:old][turned[:old]]
        return turned[old:], overturned[overturned[:, START] > now - window]

    def _forget_some(self, now: float, window: float) -> None:
        """Keep the silences that are longest for their age. Of the others, only the doubt stays."""
        silences, lengths = self.silences, self.silences[:, LENGTH]
        ranked = (abs(now - silences[:, START]) / lengths).argsort(kind="stable")
        kept, dropped = np.sort(ranked[:_REMEMBERED]), ranked[_REMEMBERED:]
        self.silences, self.ratios = silences[kept], self.ratios[kept]
        if seconds := float(lengths[dropped] @ silences[dropped, DOUBTFUL]):
            fade = math.exp(-abs(now - self.old_doubt_time) / window)
            self.old_doubt, self.old_doubt_time = fade * self.old_doubt + seconds, now

    def doubt(self, since: float, observed: float, span: float) -> Doubt:
        """The doubt about the silences since a time, in a record `span` seconds long."""
        seconds = left_out = self.old_doubt if self.old_doubt_time >= since else 0.0
        outages = []
        for start, length, counted, doubtful in self.silences[:, :LEVELS].tolist():
            outages += [] if counted else [length]
            if doubtful and start >= since:
                seconds, left_out = seconds + length, left_out + length * (not counted)
        # A sensor that is hardly ever heard may be woken by events, whatever its values show. On a
        # duty cycle its silences would all be alike, and would not matter to the distribution.
        if len(outages) >= _BURSTS and observed < _HARDLY_HEARD * span:
            shorter, longer = np.quantile(outages, (0.25, 0.75))
            if longer > _IRREGULAR * shorter:
                return Doubt(span, span)
        return Doubt(seconds, left_out)


@compiled
def _with_evidence(evidence: Floats, silences: Floats, ratios: Floats, first: int) -> Floats:
    """Add the evidence from the silences from index `first` on."""
    evidence = evidence.copy()
    for new in range(first, len(silences)):
        daily = False
        for earlier in range(max(new - _REMEMBERED, 0), new):
            since = silences[new, START] - silences[earlier, START]
            alike = 0.5 < silences[new, LENGTH] / silences[earlier, LENGTH] < 2
            daily |= alike and since > _DAY / 2 and (since + _HOUR) % _DAY < 2 * _HOUR
        for axis, sign in np.ndindex(evidence.shape):
            factor = _MORE_OFTEN[sign] * (1 - _RESTS + _RESTS * ratios[new, axis, sign])
            if daily and factor > 1:
                factor = max(factor / _IF_DAILY[sign], 1.0)
            total = float(evidence[axis, sign] + math.log(factor))
            evidence[axis, sign] = min(max(total, -_MOST_EVIDENCE), _MOST_EVIDENCE)
    return evidence


@compiled
def _count_rests(
    silences: Floats, ratios: Floats, evidence: Floats, limit: float
) -> tuple[Flags, float]:
    """Mark the silences that count as rests, and the doubtful ones.

    Returns those that did not count before, and the length at which the odds of a rest are even.
    """
    beliefs = np.empty_like(evidence)
    for axis, sign in np.ndindex(evidence.shape):
        beliefs[axis, sign] = 1 / (1 + math.exp(-evidence[axis, sign]) / _PRIOR_ODDS[sign])
    first = second = third = 0.0  # the longest silences that pass for rests by their signs alone
    for index, length in enumerate(silences[:, LENGTH]):
        if _chance(ratios[index], beliefs, _RESTS / (1 - _RESTS), 1.0) > 0.5:
            third = max(third, min(second, length))
            first, second = max(first, length), max(second, min(first, length))
    # The third longest rest is the measure, so that two outages cannot vouch for each other.
    turned = np.empty(len(silences), np.bool_)
    for index, silence in enumerate(silences):
        shortness = _LONGER * (third or limit) / silence[LENGTH]
        odds = shortness * max(shortness, 1.0) if third else shortness
        chance = _chance(ratios[index], beliefs, odds, 1.0 if third else math.inf)
        turned[index] = chance > 0.5 and not silence[COUNTED]
        silence[COUNTED] += turned[index]
        silence[DOUBTFUL] = abs(silence[COUNTED] - chance) > _DOUBTFUL
    return turned, _LONGER * third


@compiled
def _chance(ratios: Floats, beliefs: Floats, odds: float, strongest: float) -> float:
    """The probability of a rest, from its `odds` by length. No sign counts above `strongest`."""
    most = 0.0
    for axis, sign in np.ndindex(beliefs.shape):
        by_sign = odds * min(float(ratios[axis, sign]), strongest)
        most = max(most, float(beliefs[axis, sign]) * (1 - 1 / (1 + by_sign)))
    return most
