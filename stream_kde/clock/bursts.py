"""Spreads out readings that were held up on their way, and so were stamped on arrival in a burst.

For example, a sensor sends every 10 s, its link is down for a minute, and six messages then arrive
at once. By their stamps they would have no weight, and suggest a very fast sensor. Each is given
the sensor's usual 10 s instead, and these are taken out of the silence before the burst.
"""

import numpy as np

from stream_kde.arrays import Floats, Record, Records
from stream_kde.clock.steps import count_outside
from stream_kde.jit import compiled

QUEUE = [
    ("pace", "f8"),  # the hold that each reading of the present burst is given
    ("owed", "f8"),  # the seconds of the silence before it that are not yet given out
    ("patience", "f8"),  # ordinary steps until the burst counts as over
    ("bursts", "f8"),  # a fading count of the bursts in which a gateway forwards readings
    ("jumps", "f8"),  # a fading sum of how far the value moved between them, in its usual steps
]

# A burst comes 10 times as fast as the sensor's usual pace, after a silence of 1.5 usual steps.
_BURST, _SILENCE = 10, 1.5
_PATIENCE = 3
_RECENT = 16  # the holds that give the pace
_IN_TRANSIT = 0.002  # the messages of a gateway's burst are under so many seconds apart
# A gateway is recognised after 6 bursts, if the value moves by under 2 usual steps between them.
_LEAST_BURSTS, _SEAMLESS = 6, 2.0
_FADE = 0.95  # with each batch


@compiled
def spread(times: Floats, holds: Floats, rhythms: Records) -> None:
    """Change `holds` so that each burst after a silence has the pace of the readings before it."""
    queue, silent = rhythms[0], -1
    for k in range(min(holds.size, times.size - 1)):
        silence = times[k + 1] - times[k]
        if queue["owed"] > 0 and silence < queue["pace"] / 2:
            holds[k] = min(queue["pace"], silence + queue["owed"])
            queue["owed"], queue["patience"] = queue["owed"] + silence - holds[k], _PATIENCE
            if silent >= 0:
                holds[silent] = min(holds[silent], queue["owed"] + queue["pace"])
            continue
        queue["patience"] -= 1
        queue["owed"] *= queue["patience"] > 0
        step = times[k + 2] - times[k + 1] if k + 2 < times.size else silence
        if step * _BURST * _SILENCE < silence:
            recent = holds[max(k - _RECENT, 0) : k]
            pace = recent.sum() / recent.size if k >= 3 else queue["spacing"]
            # The sensor must be regular, or known to have been cut off. Others may burst by nature.
            queued = holds[k] < silence or count_outside(recent, pace / 2, 2 * pace) <= 2
            if queued and step * _BURST < pace < min(silence / _SILENCE, silence - queue["owed"]):
                queue["pace"], queue["owed"], queue["patience"] = pace, silence - pace, _PATIENCE
                silent = k


def gateway_pace(values: Floats, silences: Floats, limit: float, queue: Record) -> float:
    """The sensor's true pace, if a gateway forwards its readings in regular bursts, and else 0.

    A sensor that sleeps between bursts has the same stamps, but its value jumps across each pause.
    Behind a gateway it moves no more there than within a burst.
    """
    if count_outside(silences, -np.inf, 2 * _IN_TRANSIT) > silences.size / 2:
        return 0.0
    paused = silences > limit
    pause, busy = np.median(silences[paused]), silences[~paused].clip(0).sum()
    regular = silences.size - count_outside(silences, pause / 1.5, pause * 1.5)
    if busy >= _IN_TRANSIT * silences.size or regular < 0.75 * paused.sum():
        queue["bursts"] = queue["jumps"] = 0
        return 0.0
    changes = abs(np.diff(values[: silences.size + 1], axis=0))
    across, within = (changes[rows[: len(changes)]].sum(axis=0) for rows in (paused, ~paused))
    jumps = np.max(across / np.maximum(within / silences.size, 1e-150))  # on the roughest axis
    queue["bursts"] = _FADE * queue["bursts"] + regular
    queue["jumps"] = _FADE * queue["jumps"] + jumps
    known = queue["bursts"] >= _LEAST_BURSTS and queue["jumps"] <= _SEAMLESS * queue["bursts"]
    return float(busy + regular * pause) / silences.size if known else 0.0
