"""Which silences are ordinary for a sensor, and so count as holds without any judging.

The silences are counted by their length, in octaves (doublings). The usual lengths reach up from
the shortest three quarters until two octaves in a row are nearly empty. A silence is *long* if it
is well beyond those, unless it is one of several in a row, as when the sensor has slowed down.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Integers, Records
from stream_kde.clock.steps import OCTAVES, count_outside, octave
from stream_kde.jit import compiled

LENGTHS = [
    ("unit", "f8"),  # the silence at which the middle octave begins
    ("limit", "f8"),  # the longest silence that is ordinary
    ("octaves", "f8", (OCTAVES,)),
]

# Shares of the silences: an octave with fewer is nearly empty, and one with more is always usual.
_RARE, _COMMON = 0.003, 0.1
# The limit, over the top of the usual octaves. It is half that where they include a tail.
_MARGIN = 4.0
_FADE = 0.9  # of the counts, with each batch
# A sensor has slowed down if so many silences in a row have this share of the length.
_RUN, _ALIKE = 6, 0.4


@compiled
def learn(silences: Floats, rhythms: Records) -> float:
    """Count a batch's silences, and return the new limit."""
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
    longest, margin = math.ldexp(unit, top + 1 - OCTAVES // 2), _MARGIN / (2 if top > bulk else 1)
    rhythms[0]["unit"], rhythms[0]["limit"] = unit, margin * longest
    return margin * longest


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
