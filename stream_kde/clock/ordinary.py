"""Which silences are ordinary for a sensor, and so count as holds without any judging.

The silences are counted by their length, in octaves. The usual lengths reach up from the bulk until
two octaves in a row are nearly empty, and a silence is *long* if it is well beyond them. Several
alike in a row are not long either, because that is how a sensor that has slowed down looks.

A sensor that reports on change may have a limit of half as much. Its silences vary so widely that
many outages would otherwise pass for ordinary, and its values can tell which they were.
"""

import math

import numpy as np

from stream_kde.arrays import Flags, Floats, Record
from stream_kde.clock.steps import OCTAVES, count_outside, octave
from stream_kde.jit import compiled, vectorised

LENGTHS = [
    ("unit", "f8"),  # the silence at which the middle octave begins
    ("limit", "f8"),  # the longest silence that is ordinary for any sensor,
    ("clocked_limit", "f8"),  # and for one that reports on a clock
    ("last_hold", "f8"),  # the latest silence, or 0 if that was long
    ("octaves", "f8", (OCTAVES,)),
]

# Shares of the silences: an octave with fewer is nearly empty, and one with more is always usual.
_RARE, _COMMON = 0.003, 0.1
_MARGIN = 4.0  # the limit, over the top of the usual octaves
_FADE = 0.9  # of the counts, with each batch
_FORGOTTEN = 1e-30  # smaller counts become 0, since denormal numbers are slow
_SAMPLED = 13  # where no silence is long, one in so many is counted
# A change of rate is this many silences in a row that are alike within this factor.
_RUN, _ALIKE = 6, 2.5


@compiled
def learn(silences: Floats, lengths: Record) -> None:
    """Count a batch's silences, and set the limit."""
    stride = 1 if count_outside(silences, -math.inf, lengths["limit"]) else _SAMPLED
    counts, unit = np.zeros(OCTAVES, np.int32), lengths["unit"]
    for k in range(0, silences.size, stride):
        if silences[k] > 0:
            # Whole multiples of the first silence then never fall on the edge of an octave.
            unit = unit or silences[k] / math.sqrt(2)
            counts[octave(silences[k] / unit)] += stride
    lengths["unit"] = unit
    _add_counts(counts, lengths)


@compiled
def learn_from_times(
    times: Floats, start: int, stop: int, shortest: float, longest: float, lengths: Record
) -> None:
    """Like `learn`, for a batch whose `shortest` and `longest` steps are known to be ordinary."""
    counts, unit = np.zeros(OCTAVES, np.int32), lengths["unit"]
    alike = octave(shortest / unit) == octave(longest / unit)
    stride = (stop - start + _SAMPLED - 1) // _SAMPLED * _SAMPLED if alike else _SAMPLED
    for k in range(start, stop, stride):
        counts[octave((times[k + 1] - times[k]) / unit)] += stride
    _add_counts(counts, lengths)


@compiled
def long_ones(silences: Floats, vouched: Flags, on_change: bool, lengths: Record) -> np.ndarray:
    """The indices of the long silences, leaving out those `vouched` to be holds."""
    rows, count, last = np.empty(silences.size, np.int64), 0, lengths["last_hold"]
    limit = lengths["limit"] if on_change else lengths["clocked_limit"]
    for k in range(silences.size):
        sudden = silences[k] > max(limit, _ALIKE * last)
        if sudden and not vouched[k] and not _begins_a_run(silences, k):
            rows[count], count, last = k, count + 1, 0.0
        else:
            last = silences[k] or last
    lengths["last_hold"] = last
    return rows[:count]


@vectorised
def _add_counts(counts: np.ndarray, lengths: Record) -> None:
    octaves, total = lengths["octaves"], 0.0
    for k in range(OCTAVES):
        count = _FADE * octaves[k] + counts[k]
        octaves[k] = count if count > _FORGOTTEN else 0.0
        total += count
    bulk, top, below = 0, 0, 0.0
    for k in range(OCTAVES):
        if octaves[k] > 0:
            in_bulk = below < 0.75 * total
            common = octaves[k] >= max(3, _COMMON * total)
            adjoining = k <= top + 2 and octaves[k] >= max(2, _RARE * total)
            bulk = k if in_bulk else bulk
            top, below = k if in_bulk or common or adjoining else top, below + octaves[k]
    lengths["clocked_limit"] = _MARGIN * math.ldexp(lengths["unit"], top + 1 - OCTAVES // 2)
    lengths["limit"] = lengths["clocked_limit"] / (2 if top > bulk else 1)


@compiled
def _begins_a_run(silences: Floats, k: int) -> bool:
    run = silences[k : k + _RUN]
    return run.size == _RUN and not count_outside(run, run[0] / _ALIKE, run[0] * _ALIKE)
