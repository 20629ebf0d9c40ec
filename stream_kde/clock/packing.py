"""Compresses stamps for saving, with no loss. They shrink well, since their steps are alike."""

import zlib

import numpy as np

from stream_kde.arrays import Floats

_FEWEST = 100  # fewer numbers than this are not worth compressing


def packed(numbers: Floats) -> np.ndarray:
    """Take the differences of the floats as integers, group their bytes by place, and deflate."""
    if numbers.size < _FEWEST:
        return numbers
    steps = np.diff(numbers.T.ravel().view(np.int64), prepend=0)
    places = steps.view(np.uint8).reshape(-1, 8).T
    return np.frombuffer(zlib.compress(places.tobytes(), 1), np.uint8)


def unpacked(saved: np.ndarray, *columns: int) -> Floats:
    if saved.dtype != np.uint8:
        return saved
    places = np.frombuffer(zlib.decompress(saved.tobytes()), np.uint8).reshape(8, -1)
    numbers = places.T.ravel().view(np.int64).cumsum().view(np.float64)
    return numbers.reshape(*columns, -1).T.copy()
