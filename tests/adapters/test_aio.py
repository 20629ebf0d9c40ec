"""The async library on an iterable. Its use with a broker is in test_service.py."""

import asyncio
import itertools
import math
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from support.fleet import START, comparable, stream, undisturbed

from stream_kde.adapters.aio import Listener, Message, Outgoing, Reading, watch
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Snapshot
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service import dispatcher, inbox, warmup
from stream_kde.adapters.settings import SettingsError


async def each(items):
    for item in items:
        yield item


def ramp(series, count, first=0):
    return [Reading(series, float(step % 7), START + step) for step in range(first, first + count)]


async def last_reports(items, **options):
    async with watch(each(items), **options) as reports:
        return {report.series: report async for report in reports}


async def test_a_source_that_ends_gives_the_pipelines_final_reports():
    messages = stream(3, 1500)
    final = await last_reports(Message(*message, 2 * START) for message in messages)
    assert comparable(report.to_json() for report in final.values()) == undisturbed(messages)


async def test_numpy_values_gaps_and_joint_readings_survive_a_restart(tmp_path):
    first = [Reading("a", np.float32(step), np.int64(step)) for step in range(10)]
    first += [Reading("a", math.nan, 10), Reading("wind", np.array([1, 2]), 0)]
    await last_reports(first, state=tmp_path)
    final = await last_reports([Reading("a", 1, 500), Reading("wind", (2, 1), 1)], state=tmp_path)
    assert (final["a"].readings, final["wind"].readings, final["wind"].dimensions) == (11, 2, 2)
    assert final["a"].observed < 20


async def test_text_none_and_datetimes_mean_what_they_say():
    moment = datetime.fromtimestamp(START, UTC)
    items = [Reading("text", "21", moment), Reading("bytes", b"21", np.datetime64(int(START), "s"))]
    items += [Reading("array", np.array(21), START), Reading("array", None, START)]
    items += [Message("string", "21", moment), Message("number", 21, START)]
    final = await last_reports(items)
    assert len(final) == 5
    for report in final.values():
        assert (report.readings, report.quantiles["0.5"], report.end) == (1, 21, START)


@pytest.mark.parametrize("leave", ["break", "cancel", "raise"])
async def test_leaving_closes_the_source_and_leaves_no_task(leave, tmp_path):
    closed, started = asyncio.Event(), asyncio.Event()

    async def endless():
        try:
            for step in itertools.count():
                yield Reading("a", step % 5, step)
        finally:
            closed.set()

    async def consume():
        async with watch(endless(), every=0.01, state=tmp_path) as reports:
            async for _ in reports:
                started.set()
                if leave == "break":
                    break
                if leave == "raise":
                    raise LookupError

    before, task = asyncio.all_tasks(), asyncio.create_task(consume())
    await first_to_end(started.wait(), asyncio.wait([task]))
    if leave == "cancel":
        task.cancel()
    (outcome,) = await asyncio.gather(task, return_exceptions=True)
    expected = {"break": type(None), "cancel": asyncio.CancelledError, "raise": LookupError}
    assert type(outcome) is expected[leave]
    assert closed.is_set()
    assert asyncio.all_tasks() == before
    async with watch(each([]), state=tmp_path) as reports:
        assert (await reports.latest("a")).readings > 0


async def test_a_sources_error_comes_after_the_reports_on_what_it_gave():
    async def failing():
        yield Reading("a", 1, 0)
        raise OSError("unplugged")

    async with watch(failing()) as reports:
        assert (await anext(reports)).readings == 1
        with pytest.raises(OSError, match="unplugged"):
            await anext(reports)


async def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="Reading or Message, not tuple"):
        await last_reports([("a", 1, 0)])
    with pytest.raises(SettingsError, match="every"):
        await last_reports([], every=0)
    with pytest.raises(SettingsError, match="topic filter"):
        await watch("mqtt://127.0.0.1:1").__aenter__()


async def test_a_slow_reader_gets_the_newest_report_of_every_series(monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.aio._MOST_REPORTS", 2)
    readings = [reading for name in "abcde" for reading in ramp(name, 30)]
    async with watch(each(readings), every=0.001) as reports:
        await asyncio.wait([reports.running])
        assert sorted([(one.series, one.readings) async for one in reports]) == [
            (name, 30) for name in "abcde"
        ]


async def test_compiling_holds_up_neither_the_loop_nor_memory(monkeypatch):
    compiled, given = threading.Event(), itertools.count()
    monkeypatch.setattr(warmup, "_warmed", set())
    monkeypatch.setattr(warmup, "_exercise", lambda *_: compiled.wait())
    monkeypatch.setattr(inbox, "_MOST_BYTES", 50_000)
    source = each(reading for reading, _ in zip(ramp("a", 1000), given, strict=False))
    async with watch(source) as reports:
        while not reports.service.inbox.is_full():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert next(given) < 200
        compiled.set()
        assert [report async for report in reports][-1].readings == 1000


async def test_a_failing_series_or_listener_does_not_stop_the_rest(monkeypatch):
    report = Snapshot.report
    monkeypatch.setattr(Snapshot, "report", lambda one: 1 / 0 if one.series == "b" else report(one))

    class Broken(Listener):
        def on_report(self, report, now):
            raise RuntimeError

    async with watch(each(ramp("b", 9) + ramp("a", 9)), listeners=[Broken()]) as reports:
        assert {one.series: one.readings async for one in reports} == {"a": 9}
        assert reports.skipped["failed"] >= 1
        assert reports.service.dispatcher.failures >= 1


async def test_a_failure_of_ours_is_raised_after_the_reports(monkeypatch):
    monkeypatch.setattr(Pipeline, "take", lambda *_: 1 / 0)
    async with watch(each([Message("b", b"1", 0), *ramp("a", 1)])) as reports:
        assert (await anext(reports)).series == "a"
        with pytest.raises(UserError, match="failed on 'b'"):
            await anext(reports)


async def test_a_listeners_state_outlives_the_run(tmp_path):
    class Names(Listener):
        name, seen = "names", b""

        def on_report(self, report, now):
            self.seen += report.series.encode()
            yield Outgoing("goes/nowhere", b"")

        def save(self):
            return self.seen

        def load(self, data):
            self.seen = data

    await last_reports(ramp("a", 1), state=tmp_path, listeners=[Names()])
    await last_reports(ramp("b", 1), state=tmp_path, listeners=[later := Names()])
    assert later.seen.startswith(b"a")
    assert later.seen.endswith(b"b")
    later.load = int
    with pytest.raises(UserError, match="state of 'names' cannot be read"):
        await last_reports([], state=tmp_path, listeners=[later])


def test_a_large_state_is_saved_at_a_bounded_rate_and_at_exit(monkeypatch):
    now = 0
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=lambda: now))
    large = SimpleNamespace(name="large", save=lambda: b"%1000000d" % now)
    small = SimpleNamespace(name="small", save=lambda: b"%d" % now)
    listeners, saves = dispatcher.Dispatcher([large, small]), {"large": [], "small": []}
    for now in range(121):
        if now < 60:
            listeners.tell(lambda _: [Outgoing("a", b"")])
        for row in listeners.rows(listeners.is_due if now < 120 else bool):
            saves[row.name].append(now)
    assert saves == {"large": [0, 50, 100, 120], "small": [*range(60), 120]}


async def test_reports_are_a_period_apart_and_none_is_forgotten():
    times = []

    class Clock(Listener):
        def on_report(self, report, now):
            times.append(time.monotonic())
            return ()

    async def steady():
        for step in itertools.count():
            if len(times) == 3:
                await asyncio.sleep(0.03)  # so that it lands inside a period
                yield Reading("a", 5, step)
                await asyncio.Event().wait()
            yield Reading("a", 1, step)
            await asyncio.sleep(0.005)

    async with watch(steady(), every=0.15, listeners=[Clock()]) as reports:
        async for report in reports:
            if report.status != "constant" and len(times) > 3:
                break
    assert np.diff(times).min() >= 0.15
