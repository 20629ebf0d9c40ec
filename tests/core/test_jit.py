"""numba's cache, on a small package in which one file's compiled code uses two others."""

import os
import subprocess
import sys

import pytest

COMPILED = "from stream_kde.jit import compiled\n{}\n@compiled\ndef {}(x):\n    return {}\n"
FILES = {
    "__init__": "",
    "constants": "SCALE = 2",
    "unrelated": "",
    "inner": COMPILED.format("from toy.constants import SCALE", "scaled", "SCALE * x"),
    "outer": COMPILED.format("from toy import (\n    inner,\n)", "total", "inner.scaled(x) + 1"),
}


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    return tmp_path / "toy"


def run(toy, script=None):
    """The numbers that a script prints: by default the result, and how often it was cached."""
    usual = """
import pathlib, stream_kde.jit
stream_kde.jit._PRECOMPILED = pathlib.Path("toy/precompiled")
import toy.unrelated, toy.outer
print(toy.outer.total(5), len(toy.outer.total.stats.cache_hits))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(toy / "cache"), "NUMBA_DISABLE_JIT": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-B", "-c", script or usual], cwd=toy.parent, env=environment
    )
    return tuple(map(int, printed.split()))


def test_the_garbage_collector_keeps_running_while_code_is_compiled(toy):
    script = """
import gc, toy.inner
from numba.core import event
class Watch(event.Listener):
    on_start = on_end = lambda self, _: print(int(gc.isenabled()))
event.register("numba:compile", Watch())
toy.inner.scaled(5)
"""
    assert set(run(toy, script)) == {1}


def test_the_cache_follows_what_a_function_depends_on_and_heals_itself(toy):
    assert run(toy) == (11, 0)
    (toy / "constants.py").write_text("SCALE = 3")
    assert run(toy) == (16, 0)
    for path in toy.glob("cache/*/*"):
        if ("outer" in path.name) == (path.suffix == ".nbc"):
            path.write_bytes(b"")
    assert run(toy) == (16, 0)
    (toy / "unrelated.py").write_text("SCALE = 4")
    next(toy.glob("cache/*")).rename(toy / "precompiled")  # as a wheel brings it
    assert run(toy) == (16, 1)
