"""The pilot: a coarse density that is cheap enough to measure all the time.

Comparing each lane with each block on all 640 knots would cost more than adding the readings. So
the sums are first reduced to a few dozen *terms*: triangular kernels on an even grid, about as wide
as the chosen kernel. A term means the same wherever the knots are.
"""

import msgspec
import numpy as np


class Pilot(msgspec.Struct, frozen=True):
    """The kernel that the terms imitate, and the middle of their grid."""

    order: int
    bandwidths: np.ndarray
    centre: np.ndarray
