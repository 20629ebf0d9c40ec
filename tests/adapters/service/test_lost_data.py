"""Ways in which a service could lose readings without a word, against Mosquitto."""

import asyncio
import re
import shutil
import signal
import subprocess

import pytest
from click.testing import CliRunner
from support import SAVED, ordeals
from support.brokers import wait_until
from support.fleet import (
    COMMAND,
    Cable,
    ServiceProcess,
    comparable,
    publish,
    retained,
    stream,
    undisturbed,
    until_readings,
)

from stream_kde import StreamKDE
from stream_kde.adapters.aio import Listener, Outgoing, Settings, watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.mqtt.connection import BrokerError
from stream_kde.adapters.pipeline.report import Snapshot
from stream_kde.adapters.pipeline.series import Series
from stream_kde.adapters.readings import Message
from stream_kde.adapters.runtime.tasks import first_to_end, within
from stream_kde.adapters.service.vacancies import keep_making_room
from stream_kde.adapters.settings import Limits, TopicSettings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.adapters.storage import journal
from stream_kde.adapters.storage.applier import Applier
from stream_kde.adapters.storage.folder import state_folder
from stream_kde.adapters.storage.recovery import saved_reports


async def until(condition):
    async with asyncio.timeout(100):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def take(reports, broker, messages):
    pipeline = reports.service.pipeline
    await reports.service.ready.wait()
    count = pipeline.messages + len(messages)
    publish(broker, messages)
    await until(lambda: pipeline.messages >= count)


def saved(folder):
    return comparable(report.to_json() for report in saved_reports(folder, ["#"]))


def break_on(monkeypatch, kind, method, series):
    original = getattr(kind, method)

    def broken(self, *arguments):
        if series in (getattr(self, "name", None), getattr(self, "series", None)):
            raise ValueError("as numpy does for a bug of ours")
        return original(self, *arguments)

    monkeypatch.setattr(kind, method, broken)


@pytest.mark.parametrize("method", ["add", "to_parts"])
async def test_what_we_fail_on_waits_in_the_journal(method, mosquitto, tmp_path, monkeypatch):
    messages = stream(2, 60)
    settings = Settings(service=ServiceSettings(checkpoint=0.02, idle=0.02))
    async with watch(mosquitto.url, "plant/#", state=tmp_path, settings=settings) as reports:
        service = reports.service
        await take(reports, mosquitto, messages[:40])
        break_on(monkeypatch, Series, method, "plant/1")
        await take(reports, mosquitto, messages[40:80])
        await until(lambda: "a failure left readings uncounted" in service.problems)
        monkeypatch.undo()
        await take(reports, mosquitto, messages[80:])
        await until(lambda: list(service.pipeline.resident) == ["plant/1"])
    async with watch(mosquitto.url, "plant/#", state=tmp_path) as reports:
        await reports.service.ready.wait()
        assert reports.service.problems == []
    assert saved(tmp_path) == undisturbed(messages)


async def test_health_fails_for_as_long_as_a_report_does(mosquitto, monkeypatch):
    async with watch(mosquitto.url, "a", every=0.01) as reports:
        break_on(monkeypatch, Snapshot, "report", "a")
        await take(reports, mosquitto, [("a", b"1")])
        await until(lambda: reports.service.problems == ["a report cannot be made"])
        monkeypatch.undo()
        await take(reports, mosquitto, [("a", b"2")])
        await until(lambda: not reports.service.problems)


def test_replay_fails_after_a_failure_of_ours(tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text("ts,a,b\n1,1,2\n2,3,4\n3,1,1\n")
    break_on(monkeypatch, Series, "extend", "log/.b")
    result = CliRunner().invoke(main, ["replay", str(tmp_path / "log.csv"), "--json"])
    assert result.exit_code == 1
    assert "'log/.b' (ValueError: as numpy does" in result.stderr
    assert comparable(result.stdout.splitlines())["log/.a"]["readings"] == 3


def test_output_that_nobody_reads_stops_nothing(mosquitto, tmp_path):
    command = [*COMMAND, "run", "--broker", mosquitto.url, "--topic", "plant/#", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--state", tmp_path], **pipes) as process:
        try:
            assert any("Listening" in line for line in process.stderr)
            publish(mosquitto, stream(40, 20))  # whose reports fill a pipe several times over
            wait_until(lambda: len(asyncio.run(retained(mosquitto))) == 41)
            process.terminate()
            assert process.wait(100) == 0
        finally:
            process.kill()


def test_a_missing_journal_file_is_named(mosquitto, tmp_path):
    messages = stream(1, 90)
    with ServiceProcess(tmp_path, mosquitto.url) as service:
        for start in (0, 30, 60):
            service.wait_for("healthy")
            publish(mosquitto, messages[start : start + 30])
            ordeals.drain(service, mosquitto)
            service.stop(signal.SIGKILL)
            if start == 60:
                (middle := list(journal.files(service.state).values())[1]).unlink()
            service.start()
        assert service.process.wait(100) == 1
        assert f"{middle} is missing" in service.log.read_text()
        middle.touch()
        service.start()
        service.wait_for("healthy")
    assert saved(service.state)["plant/0"]["readings"] == 60


async def test_a_copied_folder_is_refused_before_it_takes_a_reading(mosquitto, tmp_path):
    async with watch(mosquitto.url, "a", state=tmp_path / "one", publish=True) as reports:
        shutil.copytree(tmp_path / "one", tmp_path / "two")
        renamed = Settings(service=ServiceSettings(name="other"))
        for settings in (None, renamed):
            options = {"state": tmp_path / "two", "publish": True, "settings": settings}
            with pytest.raises(BrokerError, match="Is this state folder a copy"):
                await watch(mosquitto.url, "a", **options).__aenter__()
        assert reports.service.link.connections == 1
    async with watch(mosquitto.url, "a", **options):  # as after a move to another machine
        pass


async def test_two_that_take_a_session_from_each_other_say_why(mosquitto, tmp_path, caplog):
    async with watch(mosquitto.url, "a", state=tmp_path / "one"):
        shutil.copytree(tmp_path / "one", tmp_path / "two")
        async with watch(mosquitto.url, "a", state=tmp_path / "two"):
            await until(lambda: "a copy of its state folder" in caplog.text)


async def test_no_two_services_share_a_status_topic(mosquitto, tmp_path):
    async with (
        watch(mosquitto.url, "a", state=tmp_path / "one", publish=True) as first,
        watch(mosquitto.url, "a", state=tmp_path / "two", publish=True),
    ):
        same = Settings(service=ServiceSettings(name=first.service.settings.service.name))
        with pytest.raises(BrokerError, match="would share a status topic"):
            await watch(mosquitto.url, "b", publish=True, settings=same).__aenter__()
    assert list((await retained(mosquitto)).values()) == [b"offline"] * 2


async def test_changed_settings_keep_the_sums_that_apply_and_set_the_rest_aside(
    mosquitto, tmp_path, caplog
):
    messages = stream(3, 2600)
    async with watch(mosquitto.url, "plant/#", state=tmp_path) as reports:
        await take(reports, mosquitto, messages[:-30])
    tables = {
        "plant/0": TopicSettings(n=500, inflation=3, max_hold=60, period=10, window=1e6),
        "plant/1": TopicSettings(circular=(0, 360)),
        "plant/2": TopicSettings(window=20),
    }
    settings = Settings(topic=tables)
    async with watch(mosquitto.url, "plant/#", state=tmp_path, settings=settings) as reports:
        await take(reports, mosquitto, messages[-30:])
        assert (await reports.latest("plant/0")).estimate.settings.inflation == 3
    assert [report["readings"] for report in saved(tmp_path).values()] == [2600, 10, 10]
    assert "'plant/1', whose circular was None" in caplog.text
    before = undisturbed(messages[:-30])
    del before["plant/0"]
    assert saved(re.search("show --state (.*)", caplog.text)[1]) == before


def test_an_estimator_carried_to_a_window_then_forgets():
    kde = StreamKDE()
    kde.update_many([0.0, 1.0] * 2000, range(4000))
    kde = kde.with_settings_of(StreamKDE(window=5000))
    kde.update_many([10.0, 11.0] * 5000, range(4000, 14_000))
    assert kde.estimate().quantile(0.05) > 9


def test_a_default_folder_and_its_session_follow_a_change_of_topics(mosquitto):
    def run(*topics):
        service = ServiceProcess(mosquitto.folder, mosquitto.url)
        service.arguments = ["run", "--broker", mosquitto.url, "--http", service.port]
        service.arguments += [f"--topic={topic}" for topic in topics]
        return service

    def folder(*topics):
        return state_folder(Settings(broker=BrokerSettings(url=mosquitto.url, topics=topics)))

    messages = stream(1, 20)
    with run("plant/#") as service:
        service.wait_for("healthy")
        assert folder("plant/#", "yard/#") != (first := folder("plant/#"))  # which is in use
        publish(mosquitto, messages[:10])
        assert service.stop() == 0
    publish(mosquitto, messages[10:])
    with run("plant/#", "yard/#") as service:
        service.wait_for_messages(20)
        assert folder("yard/#", "plant/#") == first != folder("shed/#")
    assert saved(first) == undisturbed(messages)
    assert len([topic for topic in asyncio.run(retained(mosquitto)) if "status" in topic]) == 1


async def test_a_new_sensor_whose_clock_is_behind_does_not_give_way():
    applier = Applier(Settings(limits=Limits(series=1), service=ServiceSettings(idle=0.01)))
    applier.time, resets = 1.8e9, []
    applier.pipeline.take(Message("plant/0", b'{"ts": 1.7e9, "value": 1}', applier.time))
    await within(0.1, keep_making_room(applier, resets.append))
    assert resets == []
    applier.time += 1
    await first_to_end(keep_making_room(applier, resets.append), until(lambda: resets))
    assert resets[0] == "plant/0"


async def test_one_off_topics_give_way_to_a_sensor_which_is_named_meanwhile(
    mosquitto, tmp_path, caplog
):
    one_offs = [(f"plant/once/{number}", b"1") for number in range(30)]
    limits, regular = Limits(series=20), stream(1, 5)
    options = {"state": tmp_path, "publish": True}
    async with watch(
        mosquitto.url, "plant/#", settings=Settings(limits=limits), **options
    ) as reports:
        await take(reports, mosquitto, [*regular, *one_offs, *[("plant/new", b"1")] * 2])
        assert "no room for 'plant/new'" in caplog.text
        assert "no room for 'plant/once" not in caplog.text
        assert reports.service.problems == ["there is no room for a sensor"]
    later = Settings(limits=limits, service=ServiceSettings(idle=0.01))
    async with watch(mosquitto.url, "plant/#", settings=later, **options) as reports:
        await take(reports, mosquitto, [("plant/new", b"")])
        await until(lambda: len(reports.series) < 20)
        await take(reports, mosquitto, [("plant/new", b"1")] * 3)
        await until(lambda: len(reports.series) < 20)
    reported = {topic[11:-9] for topic in await retained(mosquitto) if topic.endswith("estimate")}
    assert {"plant/0", "plant/new"} < saved(tmp_path).keys() == reported


def test_an_untimed_message_that_is_sent_again_counts_once(mosquitto, tmp_path):
    with Cable(mosquitto) as cable, ServiceProcess(tmp_path, cable.url) as service:
        service.wait_for("healthy")
        cable.deaf = True  # the broker hears no acknowledgement
        publish(mosquitto, [("plant/valve", b"1")] * 5)
        service.wait_for("messages_total", 5)
        service.process.send_signal(signal.SIGSTOP)
        publish(mosquitto, [("plant/valve", b"1")] * 3)  # flagged as sent again too, but new to us
        service.stop(signal.SIGKILL)
        cable.cut()
        cable.deaf = False
        service.start()
        ordeals.drain(service, mosquitto)
        assert service.metrics()["duplicate"] == 5
    assert saved(service.state)["plant/valve"]["readings"] == 8


async def test_a_folder_of_version_1_with_a_journal_pending_is_carried_on(mosquitto, tmp_path):
    """It holds 0 to 39 on plant/0, a second apart: 30 in the checkpoint and 10 in the journal."""
    folder = shutil.copytree(SAVED / "folder-1", tmp_path / "state")
    async with watch(mosquitto.url, "plant/#", every=0.01, state=folder) as reports:
        end = (await until_readings(reports, 40)).end
        payloads = [b'{"ts": %f, "value": %d}' % (end + 1 + n, 40 + n) for n in range(40)]
        publish(mosquitto, [("plant/0", payload) for payload in payloads])
        await until_readings(reports, 80)
    assert saved(folder)["plant/0"]["quantiles"]["0.5"] == pytest.approx(39.5, abs=2)


async def test_a_series_that_the_pipeline_withdraws_is_no_failure(mosquitto, tmp_path):
    messages = [("a", b'{"id": %d, "x": %d.5}' % (n % 2, 90 * (n % 2) + n % 7)) for n in range(40)]
    async with watch(mosquitto.url, "a", every=0.01, state=tmp_path, publish=True) as reports:
        publish(mosquitto, messages[:2])
        await until_readings(reports, 2)
        publish(mosquitto, messages[2:])
        await until_readings(reports, 20)
        assert reports.service.problems == []
    assert "stream_kde/a/.x/estimate" not in await retained(mosquitto)
    assert [report["readings"] for report in saved(tmp_path).values()] == [20, 20]


def test_series_past_the_resident_limit_go_to_disk_and_come_back_whole(mosquitto, tmp_path):
    messages = stream(30, 12)
    with ServiceProcess(tmp_path, mosquitto.url, "[service]\nresident = 5") as service:
        for start in range(0, len(messages), 120):
            service.wait_for("healthy")
            publish(mosquitto, messages[start : start + 120])
            service.wait_for_messages(start + 120)
            wait_until(lambda: service.metrics()["series_in_memory"] <= 5)
            service.stop(signal.SIGKILL)
            service.start()
    assert saved(service.state) == undisturbed(messages)


async def test_a_listener_hears_of_acknowledgements_and_can_be_saved_first(mosquitto, tmp_path):
    class Sender(Listener):
        name, pressing, acknowledged, reports = "sender", True, False, 0

        def on_report(self, report, now):
            self.reports += 1
            if not self.acknowledged:
                yield Outgoing("out", b"").then(lambda: setattr(self, "acknowledged", True))

        def save(self):
            return bytes(100_000) + b"%d" % self.reports  # so large that it would wait its turn

    sender, settings = Sender(), Settings(service=ServiceSettings(checkpoint=0.02))
    options = {"state": tmp_path, "settings": settings, "listeners": [sender]}
    async with watch(mosquitto.url, "a", every=0.01, **options) as reports:
        checkpointer = reports.service.saver.checkpointer
        for count in 1, 2:
            await take(reports, mosquitto, [("a", b"1")])
            await until(lambda: sender.acknowledged and sender.reports == count)  # noqa: B023
            reports.service.applier.unsaved.add("a")
            await checkpointer.checkpoint(list)
            assert checkpointer.store.read("listener", "sender").data.endswith(b"%d" % count)


async def test_an_acknowledgement_is_saved_so_that_a_crash_does_not_repeat_it(mosquitto, tmp_path):
    class Sender(Listener):
        name, state = "sender", b"unsent"

        def on_connect(self):
            mosquitto.process.send_signal(signal.SIGSTOP)
            yield Outgoing("out", b"").then(lambda: setattr(self, "state", b"acknowledged"))

        def save(self):
            return self.state

    async with watch(mosquitto.url, "a", state=tmp_path, listeners=[Sender()]) as reports:
        store = reports.service.saver.checkpointer.store
        try:
            await until(lambda: store.read("listener", "sender"))
        finally:
            mosquitto.process.send_signal(signal.SIGCONT)
        await until(lambda: store.read("listener", "sender").data == b"acknowledged")


async def test_a_checkpoint_bounds_the_work_that_a_crash_would_repeat(
    mosquitto, tmp_path, monkeypatch
):
    monkeypatch.setattr("stream_kde.adapters.service.saver._MOST_WORK", 1e-4)
    async with watch(mosquitto.url, "plant/#", state=tmp_path) as reports:
        await take(reports, mosquitto, stream(2, 100))
        await until(lambda: not reports.service.saver.checkpointer.journal.size)
    assert saved(tmp_path) == undisturbed(stream(2, 100))
