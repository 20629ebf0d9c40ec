"""A series that was saved by an earlier release carries on as one that was never saved."""

import lzma
import math

import msgspec
import pytest
from support import SAVED
from support.probe import NOW, message

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Reading
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings


def send(pipeline, rows):
    """One reading a second, from a clock that is set back an hour at the 1,500th."""
    for k in rows:
        stamp = NOW + k - 3600 * (k >= 1500)
        pipeline.take(message({"ts": stamp, "value": math.sin(k / 7)}, NOW + k))
    return pipeline


def test_a_step_and_a_redelivery_are_known_across_the_upgrade():
    # Saved after send(Pipeline(), range(2060)) and gap(NOW + 2060), with few readings waiting.
    upgraded = Pipeline()
    upgraded.import_series("t", lzma.decompress((SAVED / "series-1.xz").read_bytes()))
    assert upgraded.report("t").readings == 2060
    found = send(upgraded, range(2020, 4000)).report("t")
    expected = send(Pipeline(), range(4000)).report("t")
    assert found.skipped == {"duplicate": 40}
    for field in ("readings", "observed", "excluded", "clock_steps", "end", "quantiles"):
        assert getattr(found, field) == pytest.approx(getattr(expected, field), abs=0.01)


def test_the_changes_and_silences_of_version_2_are_taken_up():
    # "pump" went from 20 to 24 and was last heard at 35,940 s. "dead" has been told as silent.
    saved, start = (
        msgspec.msgpack.decode(lzma.decompress((SAVED / "alerts-2.xz").read_bytes())),
        1.7e9,
    )
    pipeline, events = Pipeline(Settings(events=EventSettings(enabled=True)), recall=saved.get), []
    pipeline.on_event.append(events.append)
    pipeline.import_state(saved[""])
    pipeline.add(Reading("dead", 20.0, start + 36_500))
    pipeline.advance(start + 36_600)
    assert [(each.series, each.active) for each in events] == [("dead", False), ("pump", True)]
    (change,) = pipeline.report("pump").changes
    assert change.sentence == "The level went from 20.00 to 23.70."
