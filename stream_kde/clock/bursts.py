"""Spreads out readings that were queued on their way, and so were stamped on arrival in a burst.

For example, a sensor sends every 10 s, its link is down for a minute, and six messages then arrive
at once. By their stamps they would have no weight, and suggest a very fast sensor. Each is given
the sensor's usual 10 s instead, and these are taken out of the silence before the burst.
"""

from stream_kde.arrays import Floats, Record
from stream_kde.clock.steps import count_outside
from stream_kde.jit import compiled

QUEUE = [
    ("pace", "f8"),  # the hold that each reading of the present burst is given
    ("owed", "f8"),  # the seconds of the silence before it that are not yet given out
    ("patience", "f8"),  # ordinary steps until the burst counts as over
    ("pause", "f8"),  # the usual silence between a gateway's bursts,
    ("bursts", "f8"),  # a fading count of such bursts,
    ("jumps", "f8"),  # and a fading sum of the value's changes across the pauses, in usual changes
]

# A burst is this many times as fast as the pace, after a silence this many times as long.
_BURST, _SILENCE = 10, 1.5
_PATIENCE = 3
_RECENT = 16  # the holds that give the pace
_IN_TRANSIT = 0.002  # the messages of a gateway's burst are under so many seconds apart
# A gateway is known after so many bursts, if the value moves under so many steps in a pause.
_LEAST_BURSTS, _SEAMLESS = 6, 2.0
_FADE = 0.95  # with each batch


@compiled
def spread(times: Floats, holds: Floats, queue: Record, spacing: float) -> None:
    """Change `holds` so that each burst after a silence has the pace of the readings before it."""
    silent = -1
    for k in range(min(holds.size, times.size - 1)):
        silence, pace = times[k + 1] - times[k], queue["pace"]
        if queue["owed"] > 0 and silence < pace / 2:
            given = min(pace - silence, queue["owed"])
            holds[k] = silence + given
            queue["owed"], queue["patience"] = queue["owed"] - given, _PATIENCE
            if silent >= 0:
                holds[silent] = min(holds[silent], queue["owed"] + pace)
            continue
        queue["patience"] -= 1
        queue["owed"] *= queue["patience"] > 0
        step = times[k + 2] - times[k + 1] if k + 2 < times.size else silence
        if step * _BURST * _SILENCE < silence:
            pace = _pace(holds[max(k - _RECENT, 0) : k], spacing, holds[k] < silence)
            if step * _BURST < pace < silence / _SILENCE and silence - pace > queue["owed"]:
                queue["pace"], queue["owed"], queue["patience"] = pace, silence - pace, _PATIENCE
                silent = k


@compiled
def _pace(recent: Floats, spacing: float, interrupted: bool) -> float:
    """The mean of the recent holds, or 0 for an irregular sensor, which may send bursts itself.

    After an `interrupted` connection a burst is taken for a queue even so.
    """
    if recent.size < 3:
        return spacing
    mean = recent.sum() / recent.size
    return mean if interrupted or count_outside(recent, mean / 2, 2 * mean) <= 2 else 0.0


@compiled
def gateway_pace(values: Floats, silences: Floats, limit: float, queue: Record) -> float:
    """The sensor's true pace, if a gateway forwards its readings in regular bursts, and else 0.

    Behind a gateway the signal carries on across each pause. On a duty cycle it does not.
    """
    pauses, idle, busy = 0, 0.0, 0.0
    for silence in silences:
        if silence > limit:
            pauses, idle = pauses + 1, idle + 1 / silence
        else:
            busy += max(silence, 0.0)
    if not pauses:
        return 0.0
    pause = pauses / idle
    regular = silences.size - count_outside(silences, pause / 1.5, pause * 1.5)
    quick = busy < _IN_TRANSIT * silences.size
    bursty = quick and regular >= 0.75 * pauses
    carried = _FADE * bursty * (pause / 1.5 < queue["pause"] < pause * 1.5)
    queue["pause"], queue["bursts"] = pause, carried * queue["bursts"] + bursty * regular
    queue["jumps"] = carried * queue["jumps"] + (_jumps(values, silences, limit) if bursty else 0.0)
    if queue["bursts"] < _LEAST_BURSTS or queue["jumps"] > _SEAMLESS * queue["bursts"]:
        return 0.0
    return float((busy + regular * pause) / silences.size)


@compiled
def _jumps(values: Floats, silences: Floats, limit: float) -> float:
    """The sum of the value's changes across the pauses, in usual changes, on the roughest axis."""
    most = 0.0
    for axis in range(values.shape[1]):
        across = within = 0.0
        for k in range(min(silences.size, len(values) - 1)):
            jump = abs(values[k + 1, axis] - values[k, axis])
            across, within = (
                (across + jump, within) if silences[k] > limit else (across, within + jump)
            )
        most = max(most, across / max(within / silences.size, 1e-150))
    return most
