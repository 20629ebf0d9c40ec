"""Which readings are angles, whose distribution lies on a circle.

An angle stays within one turn, and either its name says that it is a compass direction or its
jumps are nearly whole turns, as from 358 to 3.
"""

import math
import re
from functools import lru_cache
from urllib.parse import unquote

import numpy as np

from stream_kde.adapters.decoding.vocabulary import VALUE_KEYS, plain, words_of
from stream_kde.adapters.names import fields_of, source_of
from stream_kde.arrays import Floats

Circle = tuple[float, float]

DEGREES, RADIANS = (0.0, 360.0), (0.0, math.tau)
ROUNDING = 1.003  # 2π may be written 6.3
_COMPASS = re.compile(
    r"\b(?:(?:wind|gust|wave|swell) ?(?:from |gust )?(?:dir|direction|bearing|angle|deg)|wdir|mwd"
    r"|heading|azimuth|cog|course over ground"
    r"|(?:direction|dir|bearing|course|compass|yaw|wd)(?= deg| rad))"
    r"(?: (?:deg|degrees?|rad|radians?|true|apparent|t|mag|magnetic|avg|mean|last|state|value"
    r"|\d+|m|min))*$"
)
_FEWEST_LEVELS = 4  # of different values, on each side of north


def circle_of(series: str, values: Floats) -> Circle | None:
    """The range of a series' circle, or None if it is no angle. `values` are finite, in order."""
    name = _COMPASS.search(subject_of(series))
    if not len(values) or not (name or len(values) > 2 * _FEWEST_LEVELS):
        return None
    sizes, said = np.abs(values), name[0] if name else ""
    for circle, other_unit in ((RADIANS, "deg"), (DEGREES, "rad")):
        turn = circle[1]
        # One reading in a hundred may be garbled.
        if other_unit in said or np.count_nonzero(sizes > ROUNDING * turn) > len(values) // 100:
            continue
        # A tenth of a radian is six degrees, so whoever uses radians gives more decimals.
        # `dir_rad` may be direct radiation, so there the name does not settle it.
        is_coarse = circle is RADIANS and np.allclose(values[:999], values[:999].round(1), 0, 1e-6)
        if is_coarse and ("rad" not in said or said.startswith(("dir ", "bearing"))):
            continue
        if name or _wraps(values, turn):
            return circle if name or values.min() >= 0 else (-turn / 2, turn / 2)
    return None


@lru_cache(maxsize=16)
def subject_of(series: str) -> str:
    """Words for what a series measures: its field's name or, for `value`, its topic's end."""
    source, path = source_of(series), fields_of(series)
    keys = [key for key in path.split(".") if key and plain(key) not in VALUE_KEYS]
    field = unquote(" ".join(keys or source.split("/")[-2:]))
    return words_of(field.replace("°", " deg ")) + " %" * ("%" in field)


def _wraps(values: Floats, turn: float) -> bool:
    """Whether the largest jumps are small steps past north, and not a switch from 0 to 350."""
    seam = turn - np.ptp(values)
    if not -0.01 * turn < seam < 0.1 * turn:
        return False
    steps = np.abs(np.diff(values))
    jumps = steps > 0.75 * turn
    ordinary = steps[(steps > 0) & ~jumps]
    if np.count_nonzero(jumps) < 2 or not len(ordinary):
        return False
    step, high = ordinary.mean(), values > values.min() + turn / 2
    return bool(
        step < turn / 8
        and seam <= step
        and np.mean(turn - steps[jumps]) < 3 * step
        and min(len(np.unique(values[side])) for side in (high, ~high)) >= _FEWEST_LEVELS
    )
