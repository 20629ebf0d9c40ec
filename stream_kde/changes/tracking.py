"""Follows one value reading by reading, and stops wherever an incident may begin or end.

It learns what is usual for the series: the range of its values, the longest time for which it stood
still, and the limits of the control charts. Each covers this fortnight and the last. Nothing is
learnt during an *excursion*, when the value is far outside that range, or while it is stuck, so a
second fault is found as readily as the first. All of this is kept in one record, the *track*.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Record, Records
from stream_kde.changes import charts
from stream_kde.changes.charts import CHART, LENGTHS, LEVEL, NOISE, SCORES, SHAPE, SPREAD, WIDTHS
from stream_kde.clock.rows import ALIVE, HUGE
from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.jit import compiled

FORTNIGHT = 2 * WEEK
YOUTH = 3 * DAY  # until then, a series may not have shown its daily cycle
ENOUGH = 100  # readings before the range is trusted; changes of value before `stuck` or `anomaly`

# Why `follow` stopped, as bits.
LIMIT, EXCURSION, LASTING, STILLNESS, CHANGE, DUE = (1 << bit for bit in range(6))

_SETTINGS = [
    ("counter", "?"),
    ("timed", "?"),  # whether times are seconds; if not, nothing is stuck
    ("turn", "f8"),  # of a circular value, or 0
    ("bounds", "f8", 2),  # values outside these are ignored
    ("spec", "f8", 2),
    ("reach", "f8"),  # how many margins beyond the usual range an excursion begins
    ("quiet", "f8"),  # seconds back in bounds that end a spell
    ("due", "f8"),  # when `follow` is to stop anyway, for the caller's periodic work
]
_PRESENT = [
    ("start", "f8"),
    ("time", "f8"),  # of the newest row
    ("count", "f8", 2),  # a counter's latest reading, and its time
    ("value", "f8"),  # the latest; on a circle, at the turn that is nearest to the centre
    ("holding", "?"),  # whether that value's hold is to be added to the charts
    ("spacing", "f8"),  # a running mean of the seconds between readings
    ("readings", "f8"),
    ("moves", "f8"),  # readings that differed from the one before
    ("step", "f8"),  # the size of the latest reading's move,
    ("travel", "f8"),  # and the sum of the squares of all
    ("still", "f8"),  # seconds observed at the latest value,
    ("repeats", "f8"),  # the readings since it came,
    ("stuck", "?"),  # and whether that is long enough to raise `stuck`
    ("moved", "f8"),  # when the value last changed
    # Readings are summed in a *slice*: the open block of the shortest chart that suits their
    # spacing. When the slice ends, it is added to that chart and to all longer ones.
    ("length", "i8"),
    ("slice_end", "f8"),
    ("seconds", "f8"),
    ("sums", "f8", SCORES),
    ("alarm", "i8", 2),  # the chart and the contrast of the latest change
]
_USUAL = [
    ("centre", "f8"),  # the mean since the last change,
    ("centred", "f8"),  # and the seconds that it covers
    ("distance", "f8"),  # the mean distance from it
    # Extremes over three spans: since `fenced`, this fortnight, and the last. The first is not yet
    # in the usual range, so that a gradual excursion cannot widen the range as it goes.
    ("lows", "f8", 3),
    ("highs", "f8", 3),
    ("fenced", "f8"),  # when `usual` and `margins` were last set
    ("usual", "f8", 2),  # the usual range,
    ("margins", "f8", 2),  # and how far below and above it an excursion begins by default
    ("stills", "f8", 2),  # the longest standstill of this fortnight and of the last
]
TRACK = np.dtype([*_SETTINGS, *_PRESENT, *_USUAL])

# A *spell* is a stretch out of bounds. A track has one for `spec` and one for its usual range.
OUT_OF_SPEC, UNUSUAL = 0, 1
SPELL = np.dtype(
    [
        ("since", "f8"),
        ("back", "f8"),  # when it came back in bounds; infinite while it is out
        ("lull", "f8"),  # the longest recent time in bounds between two readings out of them
        ("count", "f8"),  # of the readings out of bounds, and their mean and extremes
        ("mean", "f8"),
        ("extremes", "f8", 2),
        ("open", "?"),
        ("told", "?"),  # whether it was raised as an anomaly
    ]
)
_SPELLS, _CHARTS = TRACK.itemsize, TRACK.itemsize + 2 * SPELL.itemsize  # byte offsets
BYTES = _CHARTS + LENGTHS * CHART.itemsize

# The z-scores that show a change in a steady series: for an alert, and for river's detector.
_ALERT_EVIDENCE, _MODEL_EVIDENCE = 5.5, 4.2
# A value holds through a silence for at most 8 usual spacings, or a minute if that is longer.
_OUTAGE_SPACINGS, _OUTAGE_SECONDS = 8, 60.0
_SPACING_MEMORY = 16  # readings
# The shortest block used spans eight readings, or twenty minutes if that is less. A series that is
# not steady is tested only on blocks of twenty minutes or more: it often strays far for an hour.
_BLOCK_READINGS, _SLOW_BLOCK = 8, 1200.0
_DOUBT_AT_FIRST = 1.6  # added to the charts' margin on day three; it falls as 1/age
_NEAR = 0.75  # mean distances: about half of the values are this near to the centre
_STILL_MARGIN, _LEAST_STILL, _LEAST_REPEATS = 3.0, 600.0, 16
_LULL_MARGIN, _LONGEST_WAIT = 4.0, 6 * HOUR
# An excursion becomes a change after three readings and an hour, or a quarter of a shorter record.
# One that was not told as an anomaly, such as a setpoint's step, also does after 32 readings.
_LASTING, _LASTING_SHARE, _LASTING_READINGS, _LASTING_UNTOLD = HOUR, 0.25, 3, 32
_FEW = 30.0  # for a record worth N readings, the usual range's margin is 1 + _FEW/√N times as wide


def parts_of(memory: np.ndarray) -> tuple[Records, Records, Records]:
    """The track, the two spells and the charts that lie in these bytes.

    They are kept as bytes because numba takes ten times as long to accept an array of records.
    """
    spells = memory[_SPELLS:_CHARTS].view(SPELL)
    return memory[:_SPELLS].view(TRACK), spells, memory[_CHARTS:].view(CHART)


_parts_of = compiled(parts_of)


@compiled
def follow(values: Floats, times: Floats, memory: np.ndarray) -> tuple[int, int]:
    """Take rows until one needs the caller's action. Returns how many, and why, as the bits above.

    A row that is older than the newest is passed over: it is a repeat, or too late to act on.
    """
    tracks, spells, blocks = _parts_of(memory)
    track, limit, excursion = tracks[0], spells[OUT_OF_SPEC], spells[UNUSUAL]
    for row in range(times.size):
        value, time = values[row], times[row]
        alive = value == ALIVE and track["readings"] > 0
        if not (alive or abs(value) <= HUGE):
            track["holding"] = False
            continue
        value = _rate(track, value, time) if track["counter"] and not alive else value
        if time < track["time"] or not (alive or track["bounds"][0] <= value <= track["bounds"][1]):
            continue
        if not track["readings"]:
            track["start"] = track["time"] = track["moved"] = time
            track["value"] = track["centre"] = value
        # The latest value held until now, or for a few spacings if there was an outage.
        start, spacing = track["time"], track["spacing"]
        longest = max(_OUTAGE_SPACINGS * spacing, _OUTAGE_SECONDS)
        hold = min(time - start, longest if spacing and not alive else FORTNIGHT)
        if hold:
            track["spacing"] += (hold - spacing) / _SPACING_MEMORY if spacing else hold
        track["time"], news = time, DUE if time >= track["due"] else 0
        if track["holding"] and start + hold < track["slice_end"]:
            _score(track, hold)
        elif track["holding"]:
            news |= _pass_slices(track, blocks, start, start + hold)
        if not alive:
            news |= _watch_spec(track, limit, value, time)
            if track["turn"]:
                value -= track["turn"] * np.rint((value - track["centre"]) / track["turn"])
            news |= _watch_range(track, excursion, value, time)
            track["holding"] = not excursion["open"]
            news |= _watch_stillness(track, value, time, hold)
        if news:
            return row + 1, news
    return times.size, 0


@compiled
def follow_one(value: float, time: float, memory: np.ndarray) -> int:
    return follow(np.full(1, value), np.full(1, time), memory)[1]


@compiled
def _rate(track: Record, count: float, time: float) -> float:
    """A counter's rise per second. NaN if it fell, as at a reset, or if the time has not moved."""
    rise, seconds = count - track["count"][0], time - track["count"][1]
    if seconds <= 0:
        return math.nan
    track["count"][0], track["count"][1] = count, time
    return float(rise / seconds) if rise >= 0 else math.nan


@compiled
def _score(track: Record, seconds: float) -> None:
    distance = abs(track["value"] - track["centre"])
    track["seconds"] += seconds
    track["sums"][LEVEL] += seconds * track["value"]
    track["sums"][SPREAD] += seconds * distance
    track["sums"][SHAPE] += seconds * (distance <= _NEAR * track["distance"])
    track["sums"][NOISE] += seconds * track["step"]


@compiled
def _pass_slices(track: Record, blocks: Records, start: float, end: float) -> int:
    """Divide a hold among the slices that it spans, closing each. Stops if one shows a change."""
    while track["slice_end"] <= end:
        if start < track["slice_end"]:
            _score(track, track["slice_end"] - start)
            start = track["slice_end"]
        if track["seconds"] and _close_slice(track, blocks):
            return CHANGE
        spacing, length = track["spacing"], 0
        wanted = min(_BLOCK_READINGS * spacing, max(spacing, _SLOW_BLOCK))
        while length < LENGTHS - 1 and WIDTHS[length] < wanted:
            length += 1
        width = WIDTHS[length]
        track["length"], track["slice_end"] = length, (np.floor(start / width) + 1) * width
        if track["slice_end"] <= start:  # times so large that a block is lost in rounding
            return 0
    _score(track, end - start)
    return 0


@compiled
def _close_slice(track: Record, blocks: Records) -> bool:
    """Add the slice to the charts, and test those whose blocks end with it."""
    seconds, sums, found = track["seconds"], track["sums"], False
    number = track["slice_end"] / WIDTHS[track["length"]]  # of the next block
    age = track["time"] - track["start"]
    evidence = _ALERT_EVIDENCE if track["timed"] else _MODEL_EVIDENCE
    for length in range(track["length"], LENGTHS):
        charts.add(blocks[length], np.ceil(number) - 1, seconds, sums)
        if number == np.floor(number):
            known = age >= YOUTH and WIDTHS[length] >= _SLOW_BLOCK
            doubt = _DOUBT_AT_FIRST * YOUTH / age if known else math.inf
            which = charts.test(blocks[length], evidence, doubt)
            if which >= 0 and not found:
                track["alarm"][0], track["alarm"][1], found = length, which, True
        number /= 2
    track["centred"] += seconds
    track["centre"] += (sums[LEVEL] - seconds * track["centre"]) / track["centred"]
    track["distance"] += (sums[SPREAD] - seconds * track["distance"]) / track["centred"]
    track["seconds"] = sums[LEVEL] = sums[SPREAD] = sums[SHAPE] = sums[NOISE] = 0
    return found


@compiled
def _watch_stillness(track: Record, value: float, time: float, hold: float) -> int:
    stuck, stills = track["stuck"], track["stills"]
    track["readings"] += 1
    track["still"] += hold
    track["repeats"] += 1
    track["step"] = abs(value - track["value"])
    track["travel"] += track["step"] ** 2
    if value != track["value"]:
        stills[0] = stills[0] if stuck else max(stills[0], track["still"])
        track["value"], track["moved"], track["moves"] = value, time, track["moves"] + 1
        track["stuck"], track["still"], track["repeats"] = False, 0, 0
        return STILLNESS if stuck else 0
    habit, known = max(stills[0], stills[1]), track["timed"] and track["moves"] >= ENOUGH
    if known and track["repeats"] >= _LEAST_REPEATS and track["still"] > habit:
        # A series under three days old has not shown its longest standstills, so it gets longer.
        # Nor is it stuck at an end of its range, since it may rest there nightly, as a lamp does.
        youth = max(YOUTH / max(track["moved"] - track["start"], 1.0), 1.0)
        long = track["still"] > max(_STILL_MARGIN * habit * youth, _LEAST_STILL)
        track["stuck"] |= long and (youth == 1 or track["usual"][0] < value < track["usual"][1])
        track["holding"] = False
    return STILLNESS if track["stuck"] != stuck else 0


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
    usual, margins, reach = track["usual"], track["margins"], track["reach"]
    lasting = min((time - track["start"]) * _LASTING_SHARE, _LASTING)
    if time >= track["fenced"] + lasting and not spell["open"]:
        _fence(track, time)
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
    usual, lows, highs, age = track["usual"], track["lows"], track["highs"], time - track["start"]
    lows[0], lows[1] = math.inf, min(lows[0], lows[1])
    highs[0], highs[1] = -math.inf, max(highs[0], highs[1])
    usual[0], usual[1], track["fenced"] = min(lows[1], lows[2]), max(highs[1], highs[2]), time
    # Margins are wider while the record is worth few independent readings. Their number is judged
    # from its age, and from its squared steps relative to its range.
    half = max((usual[1] - usual[0]) / 2, 1e-150)
    doubt = 1 + _FEW / math.sqrt(1 + 3 * track["travel"] / half**2 + (age / HOUR) ** 2)
    for side in range(2):
        # The margin is half the range's width, and up to four times that on a long tail's side.
        tail = min(max(abs(usual[side] - track["centre"]) / half, 1.0), 2.0)
        known = track["readings"] >= ENOUGH or age >= YOUTH
        track["margins"][side] = doubt * half * tail**2 if known else math.inf


@compiled
def _turns(spell: Record, out: bool, value: float, time: float, wait: float) -> bool:
    """Take a reading. Whether it opens the spell, or closes it after `wait` seconds in bounds."""
    was_open, extremes = spell["open"], spell["extremes"]
    if out:
        if not was_open:
            spell["since"], spell["count"], spell["mean"] = time, 0, 0
            extremes[0] = extremes[1] = value
        spell["count"] += 1
        spell["mean"] += (value - spell["mean"]) / spell["count"]
        extremes[0], extremes[1] = min(extremes[0], value), max(extremes[1], value)
    spell["back"] = math.inf if out else min(spell["back"], time)
    spell["open"] = out or time - spell["back"] < wait
    return bool(spell["open"] != was_open)
