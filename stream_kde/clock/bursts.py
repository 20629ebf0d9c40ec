"""Readings that were queued somewhere and stamped on arrival share the silence before them.

Stamps of arrival would give them no weight, and suggest a very fast sensor. Each is given the
sensor's pace instead, for no longer in all than that silence.
"""

from stream_kde.arrays import Floats, Record
from stream_kde.clock.steps import count_outside
from stream_kde.jit import compiled

QUEUE = [
    ("pace", "f8"),
    ("owed", "f8"),  # what is left of the silence
    ("patience", "f8"),  # ordinary steps until the backlog counts as over
    ("pause", "f8"),  # between a gateway's bursts
    ("bursts", "f8"),  # lately, with that pause
    ("jumps", "f8"),  # the value's changes across those pauses, in usual changes
]

_BURST, _SILENCE, _PATIENCE, _RECENT = 10, 1.5, 3, 16
# Seconds between messages that left together. A network's pace, so the one constant with a unit.
_IN_TRANSIT = 0.002
_BUSY, _SEAMLESS, _LEAST_BURSTS, _FADE = 0.02, 2.0, 6, 0.95


@compiled
def spread(times: Floats, holds: Floats, queue: Record, spacing: float) -> None:
    """Give a backlog the pace of the readings before it."""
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
    """0 for an irregular sensor, whose bursts are its own unless an interruption explains one."""
    if recent.size < 3:
        return spacing
    mean = recent.sum() / recent.size
    return mean if interrupted or count_outside(recent, mean / 2, 2 * mean) <= 2 else 0.0


@compiled
def gateway_pace(values: Floats, silences: Floats, limit: float, queue: Record) -> float:
    """The pace behind regular bursts across which the signal carries on, unlike a duty cycle's."""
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
    quick = busy < min(_BUSY * regular * pause, _IN_TRANSIT * silences.size)
    bursty = quick and regular >= 0.75 * pauses
    carried = _FADE * bursty * (pause / 1.5 < queue["pause"] < pause * 1.5)
    queue["pause"], queue["bursts"] = pause, carried * queue["bursts"] + bursty * regular
    queue["jumps"] = carried * queue["jumps"] + (_jumps(values, silences, limit) if bursty else 0.0)
    if queue["bursts"] < _LEAST_BURSTS or queue["jumps"] > _SEAMLESS * queue["bursts"]:
        return 0.0
    return float((busy + regular * pause) / silences.size)


@compiled
def _jumps(values: Floats, silences: Floats, limit: float) -> float:
    """The value's changes across the pauses, in usual changes, on the axis where they are most."""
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
