"""Series whose sums stay on disk give the same answers, and cost the disk little."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
from support.fleet import START

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Delivery, Message, Reading
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.adapters.storage import checkpointer
from stream_kde.adapters.storage.checkpointer import Checkpointer
from stream_kde.adapters.storage.recovery import saved_pipeline
from stream_kde.simulators import ornstein_uhlenbeck

SETTINGS = Settings(
    events=EventSettings(enabled=True), topic={"joint": TopicSettings(joint=(("x", "y"),))}
)


def traffic(steps):
    """With gaps, wills, a spike, repeats, a clock that steps back and a field that rests."""
    for step, value in enumerate(ornstein_uhlenbeck(steps, 0.1, seed=0).round(3).tolist()):
        now = START + 60 * step
        stamp = now - 3570 * (step > 900) - 60 * (step % 300 == 7)
        x = None if step % 211 == 0 else value + 50 * (step == 700)
        bodies = {
            "timed": {"ts": stamp, "value": x},
            "untimed": x,
            "joint": {"x": x, "y": step % 7},
        }
        bodies["device"] = {"volts": step % 5} | ({} if step % 25 > 15 else {"amps": value})
        yield now, [(topic, json.dumps(body).encode()) for topic, body in bodies.items()]
        if step % 400 == 399:
            yield now + 5, [("untimed/status", b"offline")]


def take(keeper, inbox, time, messages):
    inbox.put_messages([Delivery(*message) for message in messages], time)
    keeper.applier.apply(inbox.pop())
    keeper.applier.news()


def answers(pipeline):
    reports = {report.series: report for report in pipeline.reports()}
    spans = {
        name: [span.observed for span in each.estimate.history] for name, each in reports.items()
    }
    return {name: each.to_json() for name, each in reports.items()}, spans, pipeline.skipped


@pytest.fixture
def keeper(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_MOST_WHOLE", 0)
    with closing(Checkpointer(tmp_path / "state", SETTINGS)) as opened:
        yield opened


async def test_reports_history_and_events_are_those_of_a_series_in_memory(keeper, tmp_path):
    plain, events, expected = Pipeline(SETTINGS, history=True, archived=True), [], []
    keeper.applier.pipeline.on_event.append(events.append)
    plain.on_event.append(expected.append)
    inbox = Inbox(keeper.journal)
    for number, (time, messages) in enumerate(traffic(1500)):
        take(keeper, inbox, time, messages)
        for message in messages:
            plain.take(Message(*message, time))
        if number % 97 == 0:
            await keeper.evict()
        if number == 1300:
            await keeper.checkpoint(list)
    assert events == expected != []
    with saved_pipeline(shutil.copytree(keeper.folder, tmp_path / "crashed")) as recovered:
        assert answers(recovered) == answers(keeper.applier.pipeline) == answers(plain)


async def test_neither_a_few_readings_nor_a_report_has_the_sums_written_again(keeper):
    inbox, pipeline = Inbox(keeper.journal), keeper.applier.pipeline
    sums = []
    for steps in np.split(np.arange(3000), [2000, 2400]):
        for step in steps.tolist():
            payload = b'{"ts": %d, "value": %d}' % (START + step, step % 17)
            take(keeper, inbox, START + step, [("a", payload)])
        assert pipeline.report("a").readings == steps[-1] + 1
        await keeper.evict()
        await keeper.checkpoint(list)
        sums.append(keeper.store.read("sums", "a").data)
        assert len(keeper.store.read("series", "a").data) < len(sums[-1])
    assert sums[0] == sums[1] != sums[2]
    await keeper.evict()
    assert pipeline.report("a").readings == 3000
    assert not pipeline.resident
    pipeline.add(Reading("a", 1.0, START + 3000))
    assert not pipeline.whole
    keeper.note_reset("a")
    await keeper.write()
    assert keeper.store.read("sums", "a") is None
