"""The service against Mosquitto."""

import asyncio
import json
import resource
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from support import ordeals
from support.brokers import wait_until
from support.fleet import (
    COMMAND,
    ServiceProcess,
    comparable,
    publish,
    retained,
    stream,
    undisturbed,
    until_readings,
)
from support.live import until

from stream_kde.adapters.aio import Settings, watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.settings.service import ServiceSettings

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and prlimit")


def test_kills_lose_and_double_nothing(tmp_path, mosquitto):
    assert ordeals.kills(tmp_path, mosquitto, times=4, series=2, readings=1500)["readings"] == 6000


def test_it_comes_through_a_restart_and_cut_connections(tmp_path, mosquitto):
    assert ordeals.outages(tmp_path, mosquitto, rounds=1, series=3, readings=1500)["faults"] == 3


def test_a_broker_that_starts_from_an_old_save_doubles_nothing(tmp_path, mosquitto):
    assert ordeals.broker_crash(tmp_path, mosquitto, series=2, readings=4000)["sent again"] == 4000


@linux_only
def test_a_flood_is_refused_while_good_series_carry_on(tmp_path, mosquitto):
    sizes = {"oversized": 40 << 20, "new_topics": 3000, "cap": 20, "headroom": 38 << 20}
    assert ordeals.flood(tmp_path, mosquitto, rounds=3, **sizes)["MiB sent"] > 80


@linux_only
def test_a_full_disk_leaves_messages_with_the_broker(tmp_path, mosquitto):
    messages, unlimited = stream(2, 3000), resource.RLIM_INFINITY
    with ServiceProcess(tmp_path, mosquitto.url, "[service]\nname = 'one'") as service:
        service.wait_for("healthy")
        assert service.health() == (200, [])
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (100_000, unlimited))
        publish(mosquitto, messages)
        wait_until(lambda: "the journal cannot be written" in service.health()[1])
        assert service.metrics()["messages_total"] < len(messages) / 2
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        ordeals.drain(service, mosquitto)

        def status():
            return asyncio.run(retained(mosquitto)).get("stream_kde/one/status")

        wait_until(lambda: status() == b"online")
        service.stop(signal.SIGKILL)
        wait_until(lambda: status() == b"offline")
    assert ordeals.saved(service) == undisturbed(messages)
    assert "Traceback" not in service.log.read_text()


async def test_reports_are_retained_and_never_taken_as_readings(mosquitto):
    messages = stream(1, 50)
    settings = Settings(service=ServiceSettings(name="one"))
    async with watch(mosquitto.url, "#", every=0.01, publish=True, settings=settings) as reports:
        publish(mosquitto, messages[:40])
        await until_readings(reports, 40)
        publish(mosquitto, messages[40:])
        await until_readings(reports, 50)
        assert reports.series == ["plant/0"]
        assert reports.skipped["own_output"] > 0
    left = await retained(mosquitto)
    assert left.pop("stream_kde/one/status") == b"offline"
    assert list(left) == ["stream_kde/plant/0/estimate"]
    assert comparable(left.values()) == undisturbed(messages)


async def test_a_trial_leaves_nothing_on_disk_or_on_the_broker(mosquitto, tmp_path):
    settings = Settings(service=ServiceSettings(trial=True, state=str(tmp_path / "state")))
    async with watch(mosquitto.url, "plant/#", publish=True, settings=settings) as reports:
        publish(mosquitto, stream(1, 1))
        await until_readings(reports, 1)
    assert await retained(mosquitto) == {}
    assert not (tmp_path / "state").exists()
    mosquitto.stop()
    assert b"plant/#" not in (mosquitto.folder / "mosquitto.db").read_bytes()


async def test_downtime_is_a_gap_for_readings_without_times(mosquitto, tmp_path, monkeypatch):
    now, ahead = time.time, 0
    monkeypatch.setattr(time, "time", lambda: now() + ahead)
    # So long a hold is allowed, which leaves the gap alone to keep the downtime out.
    settings = Settings().overridden(max_hold=1e6)
    for count in (3, 6):
        async with watch(mosquitto.url, "a", every=0.01, state=tmp_path, settings=settings) as seen:
            for reading in range(count - 2, count + 1):
                publish(mosquitto, [("a", b"%d" % reading)])
                report = await until_readings(seen, reading)
                ahead += 100
        ahead += 50_000
    assert 400 < report.observed < 1000


async def test_a_report_that_the_broker_will_not_take_holds_up_no_other(mosquitto, caplog):
    # Mosquitto hangs up on a topic of over 200 levels, which this series' report would have.
    async with watch(mosquitto.url, "plant/#", publish=True) as reports:
        publish(mosquitto, [("plant" + "/a" * 199, b"1")])
        await until_readings(reports, 1)
        async with asyncio.timeout(100):
            while "stream_kde/plant/0/estimate" not in await retained(mosquitto):
                publish(mosquitto, [("plant/0", b"1")])
                await asyncio.sleep(0.1)
    assert "hangs up when sent" in caplog.text


async def test_a_hung_broker_is_noticed_and_no_sensor_is_blamed(mosquitto):
    settings = Settings().overridden(max_hold=3)
    async with watch(mosquitto.url, "a", every=0.01, settings=settings) as reports:
        service = reports.service
        await service.ready.wait()
        publish(mosquitto, [("a", b"1")])
        await until_readings(reports, 1)
        mosquitto.process.send_signal(signal.SIGSTOP)
        try:
            async with asyncio.timeout(20):  # the keepalive alone would take over 30 seconds
                await until(lambda: not service.connected)
            assert (await reports.latest("a")).silence is None
        finally:
            mosquitto.process.send_signal(signal.SIGCONT)
        await until(lambda: service.connected)
        assert service.link.connections == 1


async def test_overlapping_filters_count_a_reading_once(mosquitto):
    async with watch(mosquitto.url, ["a/#", "a/b", "+/b", "end"]) as reports:
        publish(mosquitto, [("a/b", b"1"), ("end", b"1")])
        while (await anext(reports)).series != "end":
            pass
        assert (await reports.latest("a/b")).readings == 1


async def test_a_dropped_filter_is_unsubscribed_from_the_kept_session(mosquitto, tmp_path):
    async with watch(mosquitto.url, ["a", "b"], state=tmp_path):
        pass
    async with watch(mosquitto.url, "b", state=tmp_path) as reports:
        publish(mosquitto, [("a", b"1"), ("b", b"1")])
        await until_readings(reports, 1)
        assert reports.series == ["b"]


async def test_reset_reaches_a_running_service(mosquitto, tmp_path):
    messages, settings = stream(1, 30), Settings(service=ServiceSettings(checkpoint=0.02))
    options = {"every": 0.01, "state": tmp_path, "publish": True, "settings": settings}
    async with watch(mosquitto.url, "plant/#", **options) as reports:
        publish(mosquitto, messages[:20])
        await until_readings(reports, 20)
        CliRunner().invoke(main, ["reset", "plant/0", "--state", str(tmp_path)])
        async with asyncio.timeout(60):
            while "stream_kde/plant/0/estimate" in await retained(mosquitto) or reports.series:
                pass
        publish(mosquitto, messages[20:])
        report = await until_readings(reports, 10)
    assert comparable([report.to_json()]) == undisturbed(messages[20:])


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_it_ends_tidily_once_nobody_reads_its_output(flags, mosquitto, tmp_path):
    command = [*COMMAND, "run", "--broker", mosquitto.url, "--topic", "a", "--state", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags], **pipes) as process:
        try:
            process.stdout.close()
            assert any("Listening" in line for line in process.stderr)
            publish(mosquitto, [("a", b"1")])
            assert (process.wait(200), "Traceback" in process.stderr.read()) == (0, False)
        finally:
            process.kill()
    assert json.loads(asyncio.run(retained(mosquitto))["stream_kde/a/estimate"])["readings"] == 1


def test_the_demo_shows_every_sensor():
    script = "from stream_kde.adapters.cli import main; main(['demo', '--duration', '1.5'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert done.stdout.count("median") >= 3


def test_help_imports_nothing_heavy():
    script = """
import sys
from stream_kde.adapters.cli import main
for name in ["", *main.list_commands(None)]:
    main([name, "--help"] if name else ["--help"], standalone_mode=False)
sys.exit(", ".join({"numba", "river", "scipy"} & sys.modules.keys()) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
