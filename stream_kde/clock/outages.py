"""Whether a long silence was a rest, in which the value held, or an outage.

The model has two levels.

1. **The sensor** may have any of four *habits* of resting, such as going quiet when switched off.
   Each leaves its own *sign* in the values around a silence (see `signs`). With a habit, nine in
   ten long silences are rests that show its sign. So, by Bayes' rule, each silence multiplies the
   habit's odds by 0.1 + 0.9 × the sign's likelihood ratio. The likeliest habit of any axis counts.
2. **A silence** of such a sensor is a rest if it shows the sign and is not too long. Once three
   rests are known, the odds of a rest are even at six times the third longest of them, and fall
   beyond that. No sign can outweigh this, because an outage that begins during a rest shows the
   sign too. Until then the yardstick is the longest ordinary silence, and a sign can outweigh it.

A silence counts as a rest if that is more likely than not. Silences are remembered, and judged
again as the evidence grows. For example, a tank's first stop is left out as an outage, and is added
to the sums once the tank has stopped at that level a few more times. A silence is *doubtful* while
there is over one chance in five that it was counted wrongly.
"""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.clock.rows import Rows
from stream_kde.clock.signs import ON_CHANGE, SIGNS, ratios_of, shows_deadband
from stream_kde.jit import compiled

# The columns of a remembered silence. From LEVELS on, they are the value at which it began.
START, LENGTH, COUNTED, DOUBTFUL, LEVELS = range(5)

# The next three constants have a number for each habit, in the order of `signs`.
# The habit's odds before any silence. A single silence can prove either of the first two.
_PRIOR_ODDS = 1 / 16, 1 / 16, 1 / 100, 1 / 100
# A factor on the evidence of every long silence, since a sensor with a deadband has more of them if
# it rests. This decides where the values tell nothing, as for a switch with three positions.
_MORE_OFTEN = 1.5, 1.0, 1.0, 1.0
# The signs assume that an outage begins at a random moment. A logger's nightly sleep does not, so
# the evidence from a silence at the same hour as an earlier day's is divided by this.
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
        """The doubtful seconds over the observed and left-out ones, or 0 if under a tenth."""
        whole = observed + self.left_out
        return min(self.seconds / whole, 1.0) if self.seconds > _MATTERS * whole > 0 else 0.0


class Judge(msgspec.Struct):
    """What is remembered of a sensor's long silences. Its arrays are replaced, never written to."""

    evidence: np.ndarray  # the log of each habit's Bayes factor, by axis and sign
    silences: np.ndarray
    ratios: np.ndarray  # likelihood ratios, by silence, axis and sign
    longest_rest: float = 0.0  # the longest silence that would count as a rest; 0 until three did
    old_doubt: float = 0.0  # the seconds of doubtful silences that are no longer remembered,
    old_doubt_time: float = 0.0  # and when that was last added to

    @classmethod
    def new(cls, axes: int) -> Self:
        return cls(
            np.zeros((axes, SIGNS)), np.empty((0, LEVELS + axes)), np.empty((0, axes, SIGNS))
        )

    def reports_on_change(self, batch: Rows, holds: Floats, limit: float) -> list[bool]:
        """For each axis, whether earlier silences or this batch's values show a deadband."""
        return [
            bool(evidence[ON_CHANGE] > 0)
            or shows_deadband(np.ascontiguousarray(levels), holds, limit)
            for evidence, levels in zip(self.evidence, batch.values.T, strict=True)
        ]

    def decide(
        self,
        batch: Rows,
        holds: Floats,
        rows: Integers,
        limit: float,
        on_change: list[bool],
        window: float,
    ) -> tuple[Flags, Floats]:
        """Returns which silences after these `rows` are rests, and earlier ones that now are."""
        old, now = len(self.silences), float(batch.times[holds.size - 1])
        silences = np.concatenate((self.silences, np.zeros((rows.size, self.silences.shape[1]))))
        ratios = np.concatenate((self.ratios, np.empty((rows.size, *self.evidence.shape))))
        silences[old:, START], silences[old:, LENGTH] = batch.times[rows], holds[rows]
        silences[old:, LEVELS:] = batch.values[rows]
        for axis, levels in enumerate(batch.values.T):
            levels, places = np.ascontiguousarray(levels), silences[:, LEVELS + axis].copy()
            ratios[old:, axis] = ratios_of(levels, holds, limit, rows, places, on_change[axis])
        self.evidence = _with_evidence(self.evidence, silences, ratios, old)
        turned, self.longest_rest = _count_rests(silences, ratios, self.evidence, limit)
        self.silences, self.ratios = silences, ratios
        if len(silences) > _REMEMBERED:
            self._forget_some(now, window)
        overturned = silences[:old][turned[:old]]
        return turned[old:], overturned[overturned[:, START] > now - window]

    def _forget_some(self, now: float, window: float) -> None:
        """Keep the silences with the most length per age. Add doubtful others to `old_doubt`."""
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
        # Rare bursts at irregular times may be triggered by events, so their readings may not be
        # typical: count the whole record as doubtful. Bursts on a regular timer are a fair sample.
        if len(outages) >= _BURSTS and observed < _HARDLY_HEARD * span:
            shorter, longer = np.quantile(outages, (0.25, 0.75))
            if longer > _IRREGULAR * shorter:
                return Doubt(span, span)
        return Doubt(seconds, left_out)


@compiled
def _with_evidence(evidence: Floats, silences: Floats, ratios: Floats, first: int) -> Floats:
    """Each habit's log Bayes factor, updated with the silences from index `first` on."""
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

    Returns which have newly become rests, and the length at which the odds of a rest are even.
    """
    beliefs = np.empty_like(evidence)
    for axis, sign in np.ndindex(evidence.shape):
        beliefs[axis, sign] = 1 / (1 + math.exp(-evidence[axis, sign]) / _PRIOR_ODDS[sign])
    first = second = third = 0.0  # the longest silences that pass for rests by their signs alone
    for index, length in enumerate(silences[:, LENGTH]):
        if _chance(ratios[index], beliefs, _RESTS / (1 - _RESTS), 1.0) > 0.5:
            third = max(third, min(second, length))
            first, second = max(first, length), max(second, min(first, length))
    # Lengths are compared with the third longest rest, so two outages cannot excuse each other.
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
    """The probability that a silence is a rest, under whichever habit makes that highest.

    `beliefs` are the habits' probabilities, and `odds` are those of a rest by its length alone.
    Each sign's likelihood ratio is capped at `strongest`.
    """
    most = 0.0
    for axis, sign in np.ndindex(beliefs.shape):
        by_sign = odds * min(float(ratios[axis, sign]), strongest)
        most = max(most, float(beliefs[axis, sign]) * (1 - 1 / (1 + by_sign)))
    return most
