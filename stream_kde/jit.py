"""The one way that this package compiles a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile on first use and cache on disk. Arithmetic keeps its written order."""
    return _jit(function, set())


def vectorised(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `compiled`, but sums may be reordered, which lets reductions use SIMD."""
    return _jit(function, {"reassoc", "contract"})


def _jit(function: Callable[Arguments, Result], liberties: set[str]) -> Callable[Arguments, Result]:
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", fastmath=liberties)
    # numba raises this if it can write neither beside the code nor in the user's cache.
    with suppress(RuntimeError):
        if dispatcher is not function:
            dispatcher.enable_caching()
    return cast(Callable[Arguments, Result], dispatcher)
