"""Work in forked processes, and the spool that they share."""

import subprocess
import sys

import pytest

from stream_kde.adapters.files.cores import cores

# A process of its own, since one that has other threads, as pytest's may, never forks.
SCRIPT = """
import os, time
from stream_kde.adapters.files.cores import on_cores
from stream_kde.adapters.files.spool import Spool

def store(n):
    time.sleep(0.002)
    inner = on_cores(lambda _: os.getpid(), [0, 1])
    assert inner == [os.getpid()] * 2
    return os.getpid(), [spool.put([n] * (n * size)) for size in range(50)]

with Spool() as spool:
    here = []
    stored = on_cores(store, range(100), meanwhile=lambda: here.append(os.getpid()))
    assert here == [os.getpid()] and len({pid for pid, _ in stored} - {*here}) > 1
    found = on_cores(lambda each: [spool.get(place) for place in each[1]], stored)
assert found == [[[n] * (n * size) for size in range(50)] for n in range(100)]
on_cores(lambda n: 1 / n, [1, 0])
"""


@pytest.mark.skipif(sys.platform != "linux" or cores() < 2, reason="nothing is forked")
def test_processes_share_a_spool_and_give_their_results_and_errors_in_order():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stderr.endswith("ZeroDivisionError: division by zero\n")
