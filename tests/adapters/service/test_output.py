"""Standard output, when its reader stalls."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from stream_kde.adapters.runtime.output import spooled_output


def test_a_stalled_reader_misses_the_oldest_lines(monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.runtime.output._MOST_BYTES", 10_000)
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, ThreadPoolExecutor(1) as pool:
        with os.fdopen(writing, "w") as writer:
            monkeypatch.setattr(sys, "stdout", writer)
            with spooled_output(lambda: None):
                for number in range(2000):
                    print(f"{number:999d}")
                lines = pool.submit(reader.readlines)
            monkeypatch.undo()
        numbers = [int(line) for line in lines.result()]
    assert numbers == sorted(numbers)
    assert len(numbers) < 2000
    assert numbers[-5:] == [1995, 1996, 1997, 1998, 1999]
