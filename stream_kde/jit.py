"""The one way that this package compiles a function."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile on first use and cache on disk. Arithmetic keeps its written order."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy")
    return cast(Callable[Arguments, Result], jit(function))


def vectorised(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `compiled`, but sums may be reordered, which lets reductions use SIMD."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
    return cast(Callable[Arguments, Result], jit(function))
