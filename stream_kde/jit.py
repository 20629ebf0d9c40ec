"""The one way that this package compiles a function, and keeps numba's cache of it sound."""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PRECOMPILED = Path(__file__).with_name("precompiled")  # in a wheel; see hatch_build.py
_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile on first use and cache on disk. Arithmetic keeps its written order."""
    return _jit(function, set())


def vectorised(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `compiled`, but sums may be reordered, which lets reductions use SIMD."""
    return _jit(function, {"reassoc", "contract"})


def _jit(function: Callable[Arguments, Result], liberties: set[str]) -> Callable[Arguments, Result]:
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", fastmath=liberties, no_cfunc_wrapper=True
    )
    # numba raises RuntimeError if it can write neither beside the code nor in the user's cache.
    with suppress(RuntimeError, OSError):
        if dispatcher is not function:
            # numba renews its cache only when the function's own file changes. The cache is named
            # after the function, so a digest in that name renews it for the imports as well.
            function.__qualname__ += f"_{_digest(function.__module__)}"
            dispatcher.enable_caching()
            files = Path(dispatcher.stats.cache_path), f"*.{function.__qualname__}-*"
            dispatcher.compile = partial(_load_or_compile, dispatcher.compile, *files)
    return cast(Callable[Arguments, Result], dispatcher)


def _load_or_compile(numbas_own: Any, folder: Path, files: str, signature: Any) -> Any:
    """Stands in for a dispatcher's `compile`. It first copies in what a wheel has precompiled."""
    if isinstance(signature, tuple):
        # Otherwise numba compiles the function again for each constant that a caller passes.
        signature = tuple(map(numba.types.unliteral, signature))
    with suppress(OSError):
        for path in _PRECOMPILED.glob(files):
            if not (folder / path.name).exists():
                shutil.copyfile(path, folder / path.name)
    try:
        return numbas_own(signature)
    except numba.NumbaError:
        raise
    except Exception:
        # A power cut can leave cache files empty or cut short, and a full disk unwritten.
        for path in folder.glob(files):
            path.unlink(missing_ok=True)
        return numbas_own(signature)


@cache
def _digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports from its package, directly or not."""
    modules = [module]
    for name in modules:
        modules += _read(name)[1].difference(modules)
    sources = "".join(_read(name)[0] for name in sorted(modules))
    return hashlib.sha256(sources.encode()).hexdigest()[:12]


@cache
def _read(module: str) -> tuple[str, set[str]]:
    """A module's source, and the modules of its package that it imports."""
    source = Path(sys.modules[module].__file__ or "").read_text(encoding="utf-8")
    imported = {
        name
        for parent, names in _IMPORT.findall(source)
        if parent.partition(".")[0] == module.partition(".")[0]
        for name in (parent, *(f"{parent}.{word}" for word in re.findall(r"\w+", names)))
    }
    return source, imported & sys.modules.keys()
