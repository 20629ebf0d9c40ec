"""Test your own async code against a recording, with no broker and no waiting.

    pytest examples/test_with_a_recording.py

It needs pytest-asyncio.
"""

import pytest

from stream_kde.adapters.aio import watch
from stream_kde.adapters.files.playback import readings
from stream_kde.simulators import ornstein_uhlenbeck


async def too_warm(source, limit):
    """The code under test: which series spend over 5% of their time above the limit?"""
    async with watch(source) as reports:
        highs = {report.series: report.quantiles["0.95"] async for report in reports}
    return [series for series, high in highs.items() if high > limit]


@pytest.fixture
def recording(tmp_path):
    """Stands in for a file from your sensors, or from `stream-kde record`."""
    wander = ornstein_uhlenbeck(3_000, 0.2, seed=1)
    rows = [f"{1_800_000_000 + 60 * i},{4 + x:.2f},{8 + x:.2f}" for i, x in enumerate(wander)]
    path = tmp_path / "fridges.csv"
    path.write_text("\n".join(["time,dairy,drinks", *rows]))
    return path


@pytest.mark.asyncio
async def test_only_the_warm_fridge_is_named(recording):
    assert await too_warm(readings(recording), limit=7) == ["fridges/.drinks"]
