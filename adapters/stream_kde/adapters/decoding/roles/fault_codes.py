"""Numbers that a device sends in place of a reading, such as -127 or 9999.

A fault code is one value, far outside readings that otherwise vary in fine steps. A customary
code needs less evidence than any other number, and one that nobody would measure, such as -9999,
needs none but its distance. So 999 among 20.3 and 20.1 is a code, and between 0 and 999 a switch.
"""

import math
from collections.abc import Set
from itertools import pairwise

import numpy as np

from stream_kde.arrays import Flags, Floats

_Many = Floats | float


def _also_in_32_bits(*codes: float) -> frozenset[float]:
    return frozenset((*map(float, codes), *np.array(codes, np.float32).tolist()))


_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99)
_LONG_NINES = (99999, 99999.9, 999999)
# The fault codes of the DS18B20's library, well logs, Campbell's and Resol's loggers, and SCPI.
_UNMISTAKABLE = _also_in_32_bits(
    *(-127, -196.6, -251, -252, -253, -254, -999.25, -6999, -7999, 888.8, -88.8),
    *(9.9e37, -9.9e37, 9.91e37, *_LONG_NINES, *(-code for code in _NINES[3:] + _LONG_NINES)),
)
# The limits of 16-bit (also scaled by 10 and 100) and 32-bit numbers. A real output may rest there.
_ENDS = _also_in_32_bits(
    *(32767, -32767, -32768, 65535, 3276.7, -3276.8, 6553.5, 327.67, -327.68, 655.35),
    *(2**31 - 1, -(2**31), 2**32 - 1, 3.4028235e38, -3.4028235e38),
)
SMALL = _also_in_32_bits(-200, -250, *_NINES, *(-code for code in _NINES[:3]))
CUSTOMARY = _UNMISTAKABLE | _ENDS | SMALL
# A DS18B20 reads 85 °C once after it loses power. Twice in a row, 85 is taken for a real level.
POWER_ON = 85.0
OF_THERMOMETERS = CUSTOMARY | {POWER_ON}
# The grain of some readings is the first of these that they are all multiples of: 0.5 for 20 and
# 21, and 0 for 20.3. The finer it is, the less likely a reading is to be exactly 999.
_GRAINS = (50.0, 5.0, 0.5, 0.0)
_FEWEST_OTHERS, _FEWEST_TIMES, _RANGES_AWAY = 20, 3, 20


def nothing_seen() -> list[float]:
    """A new field's state, `seen`: its least reading, greatest and grain, then any learnt codes."""
    return [math.inf, -math.inf, _GRAINS[0]]


def is_code(seen: list[float], x: float, customary: Set[float], last: float = math.nan) -> bool:
    """Whether `x` is a fault code. An ordinary value updates the range and grain in `seen`."""
    low, high, grain, *own = seen
    if (x in customary and not x == last == POWER_ON) or x in own:
        return x in own or bool(_is_foreign(x, low, high, grain))
    grain = next(size for size in _GRAINS if size <= grain and not (size and x % size))
    seen[:3] = min(low, x), max(high, x), grain
    return False


def codes_in(
    seen: list[float], values: Floats, customary: Set[float] = CUSTOMARY, last: float = math.nan
) -> Flags:
    """Which finite values are codes, as `is_code` would say in turn. `last` came before them."""
    if not len(values):
        return np.zeros(0, bool)
    least, most = float(values.min()), float(values.max())
    possible = [code for code in (*customary, *seen[3:]) if least <= code <= most]
    if not possible or not (suspect := np.isin(values, possible)).any():
        grain = min(_refinements(values, seen[2]), default=seen[2])
        seen[:3] = min(seen[0], least), max(seen[1], most), grain
        return np.zeros(len(values), bool)
    if POWER_ON in possible:
        suspect &= (values != POWER_ON) | (np.append(last, values[:-1]) != POWER_ON)
    ordinary = np.where(suspect, math.nan, values)
    low = np.fmin(np.fmin.accumulate(ordinary), seen[0])
    high = np.fmax(np.fmax.accumulate(ordinary), seen[1])
    grains = np.full(len(values), seen[2])
    for grain, row in _refinements(ordinary, seen[2]).items():
        grains[row:] = grain
    seen[:3] = float(low[-1]), float(high[-1]), float(grains[-1])
    for code in np.unique(values[suspect]).tolist():
        if code not in seen[3:]:
            rows = values == code
            suspect[rows] = _is_foreign(code, low[rows], high[rows], grains[rows])
    return suspect


def foreseen(values: Floats, customary: Set[float] = CUSTOMARY) -> list[float]:
    """The state `seen` after a look ahead at finite values, so even the first can be judged."""
    seen = nothing_seen()
    if len(values) > _FEWEST_OTHERS and customary:
        least, most = values.min().item(), values.max().item()
        possible = [code for code in customary if least <= code <= most]
        seen += _own_codes(values[~np.isin(values, possible)] if possible else values)
    codes_in(seen, values, customary)
    return seen


def _own_codes(values: Floats) -> list[float]:
    """Fault codes that are on no list: a least or greatest value that recurs, far from the rest.

    A round number, such as 0, 100 or -500, is not taken: that is a machine off or flat out.
    """
    codes = []
    for end in (values.min(), values.max()) if len(values) > _FEWEST_OTHERS else ():
        others = values[values != end]
        if len(values) - len(others) < _FEWEST_TIMES or len(others) < _FEWEST_OTHERS:
            continue
        low, high = others.min(), others.max()
        far = max(low - end, end - high) > _RANGES_AWAY * (high - low)
        odd = end < 0 < low or (abs(end) > 3 * max(-low, high) and float(f"{end:.2g}") != end)
        odd = odd and end % _GRAINS[0] != 0
        if far and odd and len(np.unique(others[:1000])) >= _FEWEST_OTHERS / 2:
            codes.append(float(end))
    return codes


def _is_foreign(code: float, low: _Many, high: _Many, grain: _Many) -> Flags:
    """Whether a customary code is a fault, among readings of this range and grain.

    Its distance from the readings must exceed five times their range, clipped to between a fifth
    and a half of the code's size. So for 999, under 200 away is never enough and 500 always is.
    """
    size, distance = abs(code), np.maximum(low - code, code - high)
    far = distance > np.clip(5 * (high - low), size / 5, size / 2)
    if code in _UNMISTAKABLE:
        return np.asarray(far)
    if code in _ENDS:
        varied = (low < high) & (grain < _GRAINS[0]) & (distance > 2 * (high - low))
        return np.asarray(far & (varied | (low > high)))
    # Whole numbers may well reach 99, but hardly 99.9, or -99 from above zero.
    usual = 0.5 if size in (99, POWER_ON) else 5
    coarsest = np.where((code < 0) & (low >= 0) | (size > 1000), 50, usual)
    return np.asarray(far & (low < high) & (grain < coarsest))


@np.errstate(over="ignore")
def _refinements(values: Floats, grain: float) -> dict[float, int]:
    """The finer grains that these readings show, and the row from which each holds."""
    found, row = {}, 0
    for size, finer in pairwise(_GRAINS):
        if size <= grain:
            multiples = values[row:] / size
            if not (off := np.floor(multiples) < multiples).any():
                break
            found[finer] = row = row + int(off.argmax())
    return found
