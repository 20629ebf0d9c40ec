"""Which silences are ordinary for a sensor, and so count as holds without any judging.

A silence is the time from one reading to the next. Their lengths go into a histogram with a bin for
each octave (doubling). The *usual* bins hold the shortest three quarters of the silences, and go on
upwards until two bins in a row are nearly empty. A silence is *long* if it is over four times the
top of the usual bins, unless it is one of six in a row, as when the sensor has slowed down.

If the usual bins include such a tail, a sensor that reports on change gets half that limit, because
its values can tell a rest from an outage. Any other sensor's long silences count as outages, so
the lower limit would cut off the tail of a sensor that is merely irregular.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Integers, Records
from stream_kde.clock.steps import OCTAVES, count_outside, octave
from stream_kde.jit import compiled

LENGTHS = [
    ("unit", "f8"),  # the silence at which the middle octave begins
    ("limit", "f8"),  # the lower of the two limits
    ("octaves", "f8", (OCTAVES,)),
]

# Shares of the silences: an octave with fewer is nearly empty, and one with more is always usual.
_RARE, _COMMON = 0.003, 0.1
_MARGIN = 4.0  # the limit, as a multiple of the top of the usual octaves
_FADE = 0.9  # of the counts, with each batch
# A long silence is a slower rate if it lies among 6 in a row that are at least 0.4 as long.
_RUN, _ALIKE = 6, 0.4


@compiled
def learn(silences: Floats, rhythms: Records) -> tuple[float, float]:
    """Count a batch's silences. Returns the limits for a sensor on change, and for any other."""
    counts, unit = rhythms[0]["octaves"], rhythms[0]["unit"]
    total = 0.0
    for k in range(OCTAVES):
        counts[k] = _FADE * counts[k] if counts[k] > 1e-30 else 0.0  # denormal numbers are slow
        total += counts[k]
    for silence in silences:
        if silence > 0:
            # Whole multiples of the first silence then never fall on the edge of an octave.
            unit, total = unit or silence / math.sqrt(2), total + 1
            counts[octave(silence / unit)] += 1
    bulk, top, below = 0, 0, 0.0
    for k in range(OCTAVES):
        bulk = k if counts[k] and below < 0.75 * total else bulk
        common = counts[k] >= max(3, _COMMON * total)
        adjoining = k <= top + 2 and counts[k] >= max(2, _RARE * total)
        top, below = k if k == bulk or common or adjoining else top, below + counts[k]
    upper = _MARGIN * math.ldexp(unit, top + 1 - OCTAVES // 2)
    lower = upper / 2 if top > bulk else upper
    rhythms[0]["unit"], rhythms[0]["limit"] = unit, lower
    return lower, upper


@compiled
def long_ones(silences: Floats, limit: float) -> Integers:
    """The indices of the long silences."""
    rows, count = np.empty(silences.size, np.int64), 0
    for k, silence in enumerate(silences):
        if silence > limit:
            for first in range(max(k + 1 - _RUN, 0), min(k, silences.size - _RUN) + 1):
                if not count_outside(silences[first : first + _RUN], _ALIKE * silence, math.inf):
                    break
            else:
                rows[count], count = k, count + 1
    return rows[:count]
