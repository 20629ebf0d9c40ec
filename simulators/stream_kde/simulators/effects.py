"""What a real sensor does to a signal."""

import math
from dataclasses import dataclass, fields

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.jit import compiled


@dataclass(frozen=True, kw_only=True)
class Effects:
    """Faults and habits of a sensor, in its own units and in seconds. All are off by default."""

    noise: float = 0.0
    """Standard deviation of independent measurement error."""
    resolution: float = 0.0
    """Values are rounded to multiples of this."""
    jitter: float = 0.0
    """Each reading is taken late by up to this share of the interval."""
    loss: float = 0.0
    """The share of messages that never arrive."""
    deadband: float = 0.0
    """Report on change: say nothing until the value has moved this far."""
    heartbeat: float = math.inf
    """With a deadband, report at least this often anyway."""
    change_at: float = math.inf
    """The regime changes this long after the start."""
    shift: float = 0.0
    """What the change of regime adds to the mean."""
    stretch: float = 1.0
    """What the change of regime multiplies the spread by."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default != math.inf and not math.isfinite(value):
                raise ValueError(f"{field.name} must be finite, not {value}")
            if field.name != "shift" and not value >= 0:
                raise ValueError(f"{field.name} must be 0 or more, not {value}")
            if field.name in ("jitter", "loss") and value >= 1:
                raise ValueError(f"{field.name} is a share and must be below 1, not {value}")


@compiled
def reported(
    last: Floats, times: Floats, values: Floats, deadband: float, heartbeat: float
) -> Flags:
    """Which rows a report-on-change sensor sends. `last` is its last report: time, then axes."""
    sent = np.zeros(times.size, dtype=np.bool_)
    for i in range(times.size):
        sent[i] = times[i] - last[0] >= heartbeat
        for axis in range(values.shape[1]):
            sent[i] |= abs(values[i, axis] - last[1 + axis]) >= deadband
        if sent[i]:
            last[0] = times[i]
            for axis in range(values.shape[1]):
                last[1 + axis] = values[i, axis]
    return sent
