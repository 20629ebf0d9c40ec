"""Names for the array types, and the error for one of the wrong shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
# Unsigned, so that compiled code skips the test for a negative index.
Indices = NDArray[np.uint32]
Flags = NDArray[np.bool_]
# Structured arrays give compiled code named fields that it can change in place.
Records = NDArray[Any]
Record = Any


class ShapeError(ValueError):
    """A reading has a number of axes that its estimator cannot take."""
