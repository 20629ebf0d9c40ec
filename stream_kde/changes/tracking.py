"""Follows one value reading by reading, and stops wherever an incident may begin or end.

It learns the series' *habits*: the range of its values, the longest time for which it stood still,
and the limits of the control charts. Each covers this fortnight and the last. Nothing is learnt
from an excursion or a standstill, so that a second fault is found as readily as the first.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Record, Records
from stream_kde.changes import charts
from stream_kde.changes.charts import CONTRASTS, LENGTHS, LEVEL, SCORES, SHAPE, SPREAD, WIDTHS
from stream_kde.clock.rows import ALIVE, HUGE
from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.jit import compiled

FORTNIGHT = 2 * WEEK
YOUTH = 3 * DAY  # until then, a series may not have shown its daily cycle
ENOUGH = 100  # readings, or moves of the value, to know a series by

# Why `follow` stopped, as bits.
LIMIT, EXCURSION, LASTING, STILLNESS, CHANGE, DUE, BEHIND = (1 << bit for bit in range(7))

_SETTINGS = [
    ("turn", "f8"),  # of a circular value, or 0
    ("bounds", "f8", 2),  # other values are passed over
    ("spec", "f8", 2),
    ("evidence", "f8"),  # the normal score that shows a change in a steady series
    ("reach", "f8"),  # how many margins beyond the usual range an excursion begins
    ("quiet", "f8"),  # seconds back in bounds that end a spell
]
_PRESENT = [
    ("start", "f8"),
    ("time", "f8"),  # of the newest row
    ("behind", "i8"),  # readings in a row that were older than that
    ("count", "f8", 2),  # a counter's latest reading, and its time
    ("value", "f8"),  # the latest
    ("level", "f8"),  # the same, but on a circle at the turn that is nearest to the centre
    ("spacing", "f8"),  # a running mean
    ("readings", "f8"),
    ("travel", "f8"),  # the sum of the squared differences between readings
    ("moves", "f8"),  # readings that differed from the one before
    ("due", "f8"),  # a time at which to stop
    ("still", "f8"),  # seconds observed at the latest value,
    ("repeats", "f8"),  # the readings since it came,
    ("moved", "f8"),  # and when it came
    # Readings are summed in a slice: the open block of the shortest length that suits their
    # spacing. When it ends, it is added to the charts of that length and all longer ones.
    ("length", "i8"),
    ("slice_end", "f8"),
    ("seconds", "f8"),
    ("sums", "f8", SCORES),
    ("alarm", "i8", 2),  # the length and the contrast of the latest change
]
_HABITS = [
    ("fortnight", "f8"),  # when this one began
    ("centre", "f8"),  # the mean since the last change,
    ("centred", "f8"),  # and the seconds that it covers
    ("distance", "f8"),  # the mean distance from it
    # The extremes of the values that are too recent to count, of this fortnight and of the last.
    ("lows", "f8", 3),
    ("highs", "f8", 3),
    ("fenced", "f8"),  # when the next two were set
    ("usual", "f8", 2),
    ("margins", "f8", 2),
    ("stills", "f8", 2),  # the longest of this fortnight and of the last
]
_FLAGS = [
    ("counter", "?"),
    ("timed", "?"),  # whether times are seconds; if not, nothing is stuck
    ("holding", "?"),  # whether the latest value counts towards the charts
    ("frozen", "?"),  # whether it has stood still for longer than is its habit,
    ("stuck", "?"),  # and for long enough to tell
]
TRACK = np.dtype([*_SETTINGS, *_PRESENT, *_HABITS, *_FLAGS])

# A spell is a stretch out of bounds. A track has one for `spec` and one for its usual range.
OUT_OF_SPEC, UNUSUAL = 0, 1
SPELL = np.dtype(
    [
        ("since", "f8"),
        ("back", "f8"),  # when it came back in bounds; infinite while it is out
        ("lull", "f8"),  # the longest recent time in bounds between two readings out of them
        ("count", "f8"),  # of the readings out of bounds, and their mean and extremes
        ("mean", "f8"),
        ("lowest", "f8"),
        ("highest", "f8"),
        ("open", "?"),
        ("told", "?"),
    ]
)

# A silence is an outage beyond both of these, and a value then holds no longer.
_OUTAGE_SPACINGS, _OUTAGE_SECONDS = 8, 60.0
_SPACING_MEMORY = 16  # readings
# A block takes eight readings, or twenty minutes if that is less. Only blocks that long are
# tested on a series that is not steady, since it often strays far for an hour.
_BLOCK_READINGS, _SLOW_BLOCK = 8, 1200.0
_DOUBT_AT_FIRST = 1.6  # added to the charts' margin as youth ends; it falls as 1/age
_NEAR = 0.75  # mean distances: about half of the values are this near to the centre
_FIRST_QUESTION = 32  # readings behind the newest
_STILL_MARGIN, _LEAST_STILL, _LEAST_REPEATS = 3.0, 600.0, 16
_LULL_MARGIN, _LONGEST_WAIT = 4.0, 6 * HOUR
# An excursion becomes a change after an hour or a quarter of the record, and three readings. If it
# was not told as an anomaly, more readings will do in place of the time.
_LASTING, _LASTING_SHARE, _LASTING_READINGS, _LASTING_UNTOLD = HOUR, 0.25, 3, 32
_FEW = 30.0  # for a record worth N readings, the usual range's margin is 1 + _FEW/√N times as wide


@compiled
def follow(
    values: Floats, times: Floats, tracks: Records, spells: Records, blocks: Records
) -> tuple[int, int]:
    """Take rows until there is news. Returns the number taken, and the news.

    A row that is older than the newest is passed over: it is a repeat, or too late to act on.
    """
    track, limit, excursion = tracks[0], spells[OUT_OF_SPEC], spells[UNUSUAL]
    for row in range(times.size):
        value, time = values[row], times[row]
        alive = value == ALIVE and track["readings"] > 0
        if not (alive or abs(value) <= HUGE):
            track["holding"] = False
            continue
        if not alive:
            track["behind"] = track["behind"] + 1 if time < track["time"] else 0
            if is_question(track["behind"]):
                return row + 1, BEHIND
            value = _rate(track, value, time) if track["counter"] else value
        if time < track["time"] or not (alive or track["bounds"][0] <= value <= track["bounds"][1]):
            continue
        if not track["readings"]:
            _begin(track, value, time)
        start, hold = track["time"], _hold(track, time, alive)
        track["time"] = time
        news = DUE if time >= track["due"] else 0
        if track["holding"] and start + hold < track["slice_end"]:
            _score(track, hold)
        elif track["holding"] and _pass_slices(track, blocks, start, start + hold):
            news |= CHANGE
        if not alive:
            news |= _watch_stillness(track, value, time, hold)
            news |= _watch_spec(track, limit, value, time)
            if track["turn"]:
                value -= track["turn"] * np.rint((value - track["centre"]) / track["turn"])
            news |= _watch_range(track, excursion, value, time)
            track["level"], track["holding"] = value, not (excursion["open"] or track["frozen"])
        if news:
            return row + 1, news
    return times.size, 0


@compiled
def follow_one(value: float, time: float, tracks: Records, spells: Records, blocks: Records) -> int:
    return follow(np.full(1, value), np.full(1, time), tracks, spells, blocks)[1]


@compiled
def rows_until_question(values: Floats, times: Floats, newest: float, behind: int) -> int:
    """How many rows `follow` would take before it stops with BEHIND."""
    for row in range(times.size):
        if abs(values[row]) <= HUGE:
            behind, newest = behind + 1 if times[row] < newest else 0, max(newest, times[row])
            if is_question(behind):
                return row + 1
    return times.size


@compiled
def is_question(behind: int) -> bool:
    """Whether to ask if the clock was set back: after 32 old readings in a row, 64, 128..."""
    return behind >= _FIRST_QUESTION and behind & (behind - 1) == 0


@compiled
def _rate(track: Record, count: float, time: float) -> float:
    """A counter's rise per second. NaN if it fell, as at a reset, or if the time has not moved."""
    rise, seconds = count - track["count"][0], time - track["count"][1]
    if seconds <= 0:
        return math.nan
    track["count"][0], track["count"][1] = count, time
    return float(rise / seconds) if rise >= 0 else math.nan


@compiled
def _begin(track: Record, value: float, time: float) -> None:
    track["start"] = track["time"] = track["fortnight"] = track["moved"] = time
    track["value"] = track["centre"] = value
    track["slice_end"] = track["fenced"] = -math.inf


@compiled
def _hold(track: Record, time: float, alive: bool) -> float:
    """For how long the latest value held. `alive` is the sensor's word that it did throughout."""
    silence, spacing = min(time - track["time"], FORTNIGHT), track["spacing"]
    if spacing and not alive:
        silence = min(silence, max(_OUTAGE_SPACINGS * spacing, _OUTAGE_SECONDS))
    if silence:
        track["spacing"] += (silence - spacing) / _SPACING_MEMORY if spacing else silence
    return float(silence)


@compiled
def _score(track: Record, seconds: float) -> None:
    distance = abs(track["level"] - track["centre"])
    track["seconds"] += seconds
    track["sums"][LEVEL] += seconds * track["level"]
    track["sums"][SPREAD] += seconds * distance
    track["sums"][SHAPE] += seconds * (distance <= _NEAR * track["distance"])


@compiled
def _pass_slices(track: Record, blocks: Records, start: float, end: float) -> bool:
    """Score a hold that outlasts its slice. Whether a chart found a change."""
    while track["slice_end"] <= end:
        if start < track["slice_end"]:
            _score(track, track["slice_end"] - start)
            start = track["slice_end"]
        if track["seconds"] and _close_slice(track, blocks):
            return True
        spacing, length = track["spacing"], 0
        wanted = min(_BLOCK_READINGS * spacing, max(spacing, _SLOW_BLOCK))
        while length < LENGTHS - 1 and WIDTHS[length] < wanted:
            length += 1
        width = WIDTHS[length]
        track["length"], track["slice_end"] = length, (np.floor(start / width) + 1) * width
        if track["slice_end"] <= start:  # times so large that a block is lost in rounding
            return False
    _score(track, end - start)
    return False


@compiled
def _close_slice(track: Record, blocks: Records) -> bool:
    seconds, sums, found = track["seconds"], track["sums"], False
    number = track["slice_end"] / WIDTHS[track["length"]]  # of the next block
    age = track["time"] - track["start"]
    for length in range(track["length"], LENGTHS):
        charts.add(blocks[length], np.ceil(number) - 1, seconds, sums)
        if number == np.floor(number):
            known = age >= YOUTH and WIDTHS[length] >= _SLOW_BLOCK
            doubt = _DOUBT_AT_FIRST * YOUTH / age if known else math.inf
            which = charts.test(blocks[length], length, track["evidence"], doubt)
            if which >= 0 and not found:
                track["alarm"][0], track["alarm"][1], found = length, which, True
        number /= 2
    track["centred"] += seconds
    track["centre"] += (sums[LEVEL] - seconds * track["centre"]) / track["centred"]
    track["distance"] += (sums[SPREAD] - seconds * track["distance"]) / track["centred"]
    track["seconds"] = sums[LEVEL] = sums[SPREAD] = sums[SHAPE] = 0
    if track["time"] >= track["fortnight"] + FORTNIGHT:
        _forget(track, blocks)
    return found


@compiled
def _forget(track: Record, blocks: Records) -> None:
    """Begin a fortnight. Extremes from before the last one go, and sums count half."""
    track["fortnight"] = track["time"]
    track["centred"] /= 2
    track["lows"][2], track["lows"][1] = track["lows"][1], math.inf
    track["highs"][2], track["highs"][1] = track["highs"][1], -math.inf
    track["stills"][1], track["stills"][0] = track["stills"][0], 0
    for chart in blocks:
        for score in range(SCORES):
            chart["based"][score] /= 2
        for which in range(CONTRASTS):
            chart["learnt"][which] /= 2
            chart["squares"][which] /= 2
            chart["steps"][which] /= 2
            chart["peaks"][1, which], chart["peaks"][0, which] = chart["peaks"][0, which], 0


@compiled
def _watch_stillness(track: Record, value: float, time: float, hold: float) -> int:
    track["readings"] += 1
    track["still"] += hold
    if value != track["value"]:
        stuck = track["stuck"]
        if not stuck:
            track["stills"][0] = max(track["stills"][0], track["still"])
        track["travel"] += (value - track["value"]) ** 2
        track["value"], track["moved"] = value, time
        track["frozen"] = track["stuck"] = False
        track["still"] = track["repeats"] = 0
        track["moves"] += 1
        return STILLNESS if stuck else 0
    track["repeats"] += 1
    if track["stuck"] or track["repeats"] < _LEAST_REPEATS or track["moves"] < ENOUGH:
        return 0
    habit = max(track["stills"][0], track["stills"][1])
    track["frozen"] = track["timed"] and track["still"] > habit
    # A young series has not shown its longest standstills, so the margin is wider. One that rests
    # at an end of its range, as a lamp does, may do so every night.
    youth = YOUTH / max(track["moved"] - track["start"], 1.0)
    if not track["frozen"] or (youth > 1 and not track["usual"][0] < value < track["usual"][1]):
        return 0
    track["stuck"] = track["still"] > max(_STILL_MARGIN * habit * max(youth, 1), _LEAST_STILL)
    return STILLNESS if track["stuck"] else 0


@compiled
def _watch_spec(track: Record, spell: Record, value: float, time: float) -> int:
    out = not track["spec"][0] <= value <= track["spec"][1]
    if not (out or spell["open"]):
        return 0
    # A value that keeps crossing its limit must stay inside for longer, so that it cannot chatter.
    lull = time - spell["back"]
    if out and lull > 0:
        spell["lull"] = max(spell["lull"], lull) if lull < _LONGEST_WAIT else 0
    wait = max(track["quiet"], min(_LULL_MARGIN * spell["lull"], _LONGEST_WAIT))
    return LIMIT if _turns(spell, out, value, time, wait - track["spacing"]) else 0


@compiled
def _watch_range(track: Record, spell: Record, value: float, time: float) -> int:
    lasting = min((time - track["start"]) * _LASTING_SHARE, _LASTING)
    if time >= track["fenced"] + lasting and not spell["open"]:
        _fence(track, time)
    usual, margins, reach = track["usual"], track["margins"], track["reach"]
    out = value < usual[0] - reach * margins[0] or value > usual[1] + reach * margins[1]
    if not (out or spell["open"]):
        track["lows"][0] = min(track["lows"][0], value)
        track["highs"][0] = max(track["highs"][0], value)
        return 0
    if _turns(spell, out, value, time, track["quiet"] - track["spacing"]):
        return EXCURSION
    long = time - spell["since"] >= lasting and spell["count"] >= _LASTING_READINGS
    if out and (long or (spell["count"] >= _LASTING_UNTOLD and not spell["told"])):
        spell["open"] = False
        return LASTING
    return 0


@compiled
def _fence(track: Record, time: float) -> None:
    """Let the recent values into the usual range, and set the margin on either side of it."""
    lows, highs = track["lows"], track["highs"]
    lows[1], highs[1] = min(lows[0], lows[1]), max(highs[0], highs[1])
    lows[0], highs[0] = math.inf, -math.inf
    low, high = min(lows[1], lows[2]), max(highs[1], highs[2])
    track["usual"][0], track["usual"][1], track["fenced"] = low, high, time
    if track["readings"] < ENOUGH and time < track["start"] + YOUTH:
        track["margins"][0] = track["margins"][1] = math.inf
        return
    # As far again as the range reaches from the centre, and further while little is known. The
    # travel tells how many independent readings the record is worth; hours of record count too.
    known = 12 * track["travel"] / max((high - low) ** 2, 1e-300)
    doubt = 1 + _FEW / math.sqrt(1 + known + ((time - track["start"]) / HOUR) ** 2)
    track["margins"][0] = doubt * max(track["centre"] - low, (high - low) / 2)
    track["margins"][1] = doubt * max(high - track["centre"], (high - low) / 2)


@compiled
def _turns(spell: Record, out: bool, value: float, time: float, wait: float) -> bool:
    """Take a reading. Whether it opens the spell, or closes it after `wait` seconds in bounds."""
    was_open = spell["open"]
    if out:
        if not was_open:
            spell["since"], spell["count"], spell["mean"] = time, 0, 0
            spell["lowest"] = spell["highest"] = value
        spell["count"] += 1
        spell["mean"] += (value - spell["mean"]) / spell["count"]
        spell["lowest"] = min(spell["lowest"], value)
        spell["highest"] = max(spell["highest"], value)
    spell["back"] = math.inf if out else min(spell["back"], time)
    spell["open"] = out or time - spell["back"] < wait
    return bool(spell["open"] != was_open)
