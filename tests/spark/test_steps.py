"""Which rows are put back in their stored order, without a Spark session."""

import numpy as np
import pytest

from stream_kde.adapters.spark import stepped_clocks

TIMES = np.arange(3000.0)


def restored(times):
    rows = times.argsort(kind="stable")
    parts = ({"time": times[some], "row": some} for some in np.array_split(rows, 30))
    return np.concatenate([part["time"] for part in stepped_clocks.with_steps_restored(parts)])


@pytest.mark.parametrize("back", [4, 60, 60.5, 199.9])
def test_a_step_is_found_wherever_it_falls_among_the_blocks(back, monkeypatch):
    monkeypatch.setattr(stepped_clocks, "_BLOCK", 1000)
    for place in range(300, 2700, 37):
        stepped = TIMES - back * (place <= TIMES)
        assert restored(stepped).tolist() == stepped.tolist()


@pytest.mark.parametrize(
    "stored",
    [
        [TIMES[::2], TIMES[1::2]],
        [TIMES[:1000], TIMES[1000::2], TIMES[1001::2]],
        [TIMES[2000:], TIMES[:1000], TIMES[1000:2000]],
        [TIMES[:500], TIMES[600:], TIMES[500:600]],
        [TIMES[::-1]],
    ],
    ids=["dealt out", "dealt out in part", "files out of order", "a backlog", "newest first"],
)
def test_other_disorder_is_sorted(stored):
    assert restored(np.concatenate(stored)).tolist() == TIMES.tolist()
