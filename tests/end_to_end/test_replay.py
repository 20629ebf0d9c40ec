"""Replay, record and publish, through the command and against a real broker."""

import asyncio
import gzip
import json
import shutil
import subprocess
import sys
import time

import aiomqtt
import numpy as np
import pytest
from click.testing import CliRunner
from support.live import live_reports, until

from stream_kde import StreamKDE
from stream_kde.adapters.aio import watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.files import playback
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.log import Gap, log_line
from stream_kde.adapters.files.recording import open_recording
from stream_kde.adapters.files.replay import replay
from stream_kde.adapters.readings import Message
from stream_kde.adapters.service.recording import Recorder, open_log
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.simulators import ornstein_uhlenbeck

COMMAND = [sys.executable, "-m", "stream_kde.adapters"]
TIMES = 1_773_480_000 + 0.25 * np.arange(4000)
VALUES = ornstein_uhlenbeck(4000, 0.25, seed=3)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "tank.csv"
    path.write_text(
        "ts,value\n" + "".join(f"{t},{v}\n" for t, v in zip(TIMES, VALUES, strict=True))
    )
    return path


def invoke(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def reports_of(*arguments, **options):
    result = invoke("replay", "--json", *arguments, **options)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def events_of(path):
    with open_recording(path) as recording:
        return list(recording.events())


def test_replay_equals_the_estimator_on_the_same_readings(table):
    kde = StreamKDE()
    kde.update_many(VALUES, TIMES)
    (report,) = reports_of(table)
    assert (report["series"], report["readings"]) == ("tank", 4000)
    assert report["delta_star"] == kde.estimate().delta_star
    assert report["quantiles"]["0.5"] == pytest.approx(kde.estimate().quantile(0.5))
    assert reports_of("-", "--name", "tank", input=gzip.compress(table.read_bytes())) == [report]


def test_plain_output_says_what_was_understood_and_skipped(table):
    table.write_text(table.read_text() + "Total,3\n")
    result = invoke("replay", table)
    assert "Time: 'ts', in seconds" in result.stderr
    assert "Skipped 1 row with no readable time, such as 'Total'" in result.stderr
    assert "now 0.25 s apart" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timezone", "Mars/Base"], "Mars/Base"),
        (["--encoding", "rot13"], "--encoding"),
        (["--joint", "value"], "two or more"),
        (["--value", "depth"], "no column 'depth'"),
        (["--delimiter", "é"], "delimiter"),
        (["--speed", "nan"], "speed"),
        (["--every", "nan"], "every"),
        (["--rate", "inf"], "rate"),
        (["--publish", "--json"], "no reports"),
    ],
)
def test_a_bad_option_is_named(table, arguments, message):
    result = invoke("replay", table, *arguments)
    assert result.exit_code
    assert message in result.stderr
    assert not result.stdout


def test_running_reports_lead_to_the_same_last_one(table):
    running = reports_of(table, "--every", 100)
    assert [report["readings"] for report in running] == list(range(400, 4001, 400))
    assert running[-1] == reports_of(table)[0]


def test_running_reports_have_the_units_and_the_judgement_of_the_last(tmp_path):
    rows = (f"{n},{999 if n < 20 else 20 + n % 7 / 10},°C\n" for n in range(60))
    (path := tmp_path / "oven.csv").write_text("t,value,unit\n" + "".join(rows))
    reports = reports_of(path, "--every", 10)
    assert {report["unit"] for report in reports} == {"°C"}
    assert (reports[-1]["readings"], reports[-1]["skipped"]) == (40, {"fault_code": 20})


def test_speed_paces_on_recorded_time(table, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    paced = reports_of(table, "--speed", 50)
    assert sum(slept) == pytest.approx((TIMES[-1] - TIMES[0]) / 50, abs=0.06)
    assert max(slept) < 0.06
    assert paced == reports_of(table)


@pytest.mark.parametrize(
    "order",
    [np.r_[:3000, 2900:4000], np.r_[3999:-1:-1], np.r_[1000:4000, :1000], np.r_[:500, 3999:499:-1]],
    ids=["a step back", "newest first", "ring buffer", "turning"],
)
def test_the_size_of_blocks_changes_no_report(table, monkeypatch, order):
    header, *lines = table.read_text().splitlines(True)
    table.write_text(header + "".join(lines[row] for row in order))
    whole = replay(table)
    monkeypatch.setattr("stream_kde.adapters.files.source.BLOCK_BYTES", 2000)
    assert replay(table) == whole


def test_a_damaged_archive_is_refused(table):
    table.write_bytes(gzip.compress(table.read_bytes())[:-8] + bytes(8))
    with pytest.raises(FileError, match="damaged"):
        replay(table)


def test_joint_columns_have_a_marginal_each(tmp_path):
    path = tmp_path / "wind.csv"
    np.savetxt(path, np.c_[TIMES, VALUES, VALUES[::-1] + 9], "%.3f", ",", header="ts,u,v")
    (report,) = reports_of(path, "--joint", "u,v")
    medians = [marginal["quantiles"]["0.5"] for marginal in report["marginals"]]
    assert medians == pytest.approx(np.median(VALUES) + np.array([0, 9]), abs=0.1)


def test_replay_starts_without_pandas(table):
    script = "import sys; from stream_kde.adapters.files.recording import read_batches as read;"
    script += "assert all(list(read(path)) for path in sys.argv[1:]);"
    script += "assert not {'pandas', 'numba'} & set(sys.modules)"
    (lines := table.with_suffix(".jsonl")).write_text('{"t": 1, "x": 2}\n{"t": 2, "x": 3}\n')
    subprocess.run([sys.executable, "-c", script, table, lines], check=True)


async def test_a_recording_plays_into_an_async_service(tmp_path):
    path = tmp_path / "rooms.csv"
    path.write_text("time,room,value\n0,a,1\n2,a,\n4,a,3\n1,b,5\n3,b,nan\n")
    rows = [(r.series[-1], str(r.value), r.time) async for r in playback.readings(path)]
    assert rows == [("a", "1.0", 0), ("b", "5.0", 1), ("b", "nan", 3), ("a", "3.0", 4)]
    sent = [(m.topic, json.loads(m.payload)) async for m in playback.messages(path, speed=1000)]
    assert [(topic, body["value"], body["ts"] - sent[0][1]["ts"]) for topic, body in sent] == [
        ("rooms/room=a", 1, 0),
        ("rooms/room=b", 5, 1),
        ("rooms/room=b", None, 3),
        ("rooms/room=a", 3, 4),
    ]


def test_logs_of_every_mosquitto_version_are_read(tmp_path):
    stamps = ["2026-03-14T11:26:53.25+0200", "2026-03-14T11:26:53.250000Z+0200", 1773480413.25]
    lines = [{"tst": tst, "topic": "a b", "retain": 0, "payload": "4.5"} for tst in stamps]
    lines += [lines[0] | {"payload": {"x": 1}}, lines[0] | {"payload": None, "retain": 1}]
    path = tmp_path / "log"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"tst": "2026-')
    assert events_of(path) == [
        *[Message("a b", b"4.5", 1773480413.25)] * 3,
        Message("a b", b'{"x": 1}', 1773480413.25),
        Message("a b", b"", 1773480413.25, retain=True),
    ]


def test_a_recording_is_added_to_and_nothing_else_is_touched(tmp_path, table):
    path, message = tmp_path / "log.jsonl", Message("é", b"\xff\0\n", 1773480413.25)
    path.write_bytes(log_line(message) + b'{"tst": "cut')
    with open_log(str(path)) as output:
        output.write(log_line(message))
    assert events_of(path) == [message, Gap(pytest.approx(time.time(), abs=300)), message]
    before = table.read_bytes()
    with pytest.raises(FileError, match="not a recording"), open_log(str(table)):
        pass
    assert table.read_bytes() == before


async def send(broker, messages):
    async with aiomqtt.Client(broker.host, broker.port) as client:
        for topic, payload in messages:
            await client.publish(topic, payload, qos=1)


async def subscribed(broker, path, times=1):
    """Retain a message, and wait until the recorder has been sent it."""
    async with aiomqtt.Client(broker.host, broker.port) as client:
        await client.publish("hello", b"1", qos=1, retain=True)
    await until(lambda: path.exists() and path.read_bytes().count(b'"hello"') >= times)


async def test_the_recorder_marks_a_cut_and_carries_on(mosquitto, tmp_path):
    path = tmp_path / "log.jsonl"
    with open_log(str(path)) as output:
        recorder = Recorder(output)
        running = asyncio.create_task(
            recorder.run(BrokerSettings(url=mosquitto.url, topics=("#",)))
        )
        await subscribed(mosquitto, path)
        await asyncio.to_thread(mosquitto.restart)
        await until(lambda: recorder.messages == 2)
        await send(mosquitto, [("after", b"2")])
        await until(lambda: recorder.messages == 3)
        running.cancel()
        await asyncio.wait([running])
    assert [getattr(event, "topic", "gap") for event in events_of(path)] == [
        *("hello", "gap", "hello", "after")
    ]


async def test_record_writes_what_mosquitto_sub_writes(mosquitto, tmp_path):
    if not shutil.which("mosquitto_sub"):
        pytest.skip("mosquitto_sub is not installed")
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    sent = [("a/b c", b'{"x":\n 1}'), ("é", "21 °C".encode()), ("empty", b""), ("q", b'"\\')]
    with theirs.open("wb") as file:
        sub = ["-h", mosquitto.host, "-p", str(mosquitto.port), "-t", "#", "-F", "%j", "-C", "5"]
        record = ["record", "--broker", mosquitto.url, "--topic", "#", "-o", ours, "--count", "5"]
        processes = [
            await asyncio.create_subprocess_exec("mosquitto_sub", *sub, stdout=file),
            await asyncio.create_subprocess_exec(*COMMAND, *record),
        ]
    await subscribed(mosquitto, ours)
    await until(lambda: theirs.stat().st_size)
    await send(mosquitto, sent)
    assert [await process.wait() for process in processes] == [0, 0]
    for path in (ours, theirs):
        assert [(message.topic, message.payload) for message in events_of(path)[1:]] == sent
    assert list(json.loads(ours.read_text().splitlines()[1])) == list(
        json.loads(theirs.read_text().splitlines()[1])
    )


async def test_publishing_a_log_commands_no_device(mosquitto, tmp_path):
    topics = ["lamp/on", "lamp/set", "cmnd/lamp/POWER", "stream_kde/a/estimate", "bad/#", "tank"]
    lines = [log_line(Message(topic, b"1", 1773480413)) for topic in topics]
    path = tmp_path / "log.jsonl"
    path.write_bytes(log_line(Message("old", b"1", 1773480413, retain=True)) + b"".join(lines))
    async with aiomqtt.Client(mosquitto.host, mosquitto.port) as client:
        await client.subscribe("#", qos=1)
        result = await asyncio.to_thread(invoke, "replay", path, "--broker", mosquitto.url)
        assert "Published 2 messages" in result.stderr
        heard = [(await anext(client.messages)).topic.value for _ in range(2)]
    assert heard == ["replay/lamp/on", "replay/tank"]


async def test_a_live_run_and_the_replay_of_its_recording_agree(mosquitto, tmp_path):
    traffic = []
    for n, (ts, value) in enumerate(zip(TIMES[:1200].tolist(), VALUES.tolist(), strict=False)):
        body = {"ts": ts - 30 * (n > 700), "env": {"x": value if n % 97 else None}, "seq": n}
        traffic.append(("plant/a", json.dumps(body)))
        if n % 10 == 0:
            traffic.append(("plant/b", json.dumps({"t0": ts, "dt": 0.5, "v": [value, 1.5, n]})))
        if n % 100 == 0:
            traffic += [traffic[-1], ("plant/a", b"\xff{")]
    path = tmp_path / "log.jsonl"
    record = ["record", "--broker", mosquitto.url, "--topic", "#", "-o", path]
    recorder = await asyncio.create_subprocess_exec(*COMMAND, *record)
    try:
        await subscribed(mosquitto, path)
        async with watch(mosquitto.url, "plant/#") as reports:
            await send(mosquitto, traffic)
            live = await live_reports(reports, len(traffic))
        await until(lambda: path.read_bytes().count(b"\n") > len(traffic))
    finally:
        recorder.terminate()
    assert await recorder.wait() == 0
    assert [report.readings for report in live] == [1187, 360]
    assert {r.series: r for r in replay(path) if r.series != "hello"} == {r.series: r for r in live}


async def test_the_library_gives_the_report_of_replay(table):
    async with watch(playback.readings(table)) as reports:
        last = [report async for report in reports][-1]
    assert [last] == replay(table)
