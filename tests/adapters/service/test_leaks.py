"""What a service writes, serves and publishes that it should not, against Mosquitto."""

import asyncio
import json
import signal

import aiohttp
import aiomqtt
import pytest
from click.testing import CliRunner
from support import ordeals
from support.brokers import wait_until
from support.fleet import START, ServiceProcess, publish, retained, stream, until_readings

from stream_kde.adapters.aio import Listener, Outgoing, Settings, watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.errors import UserError
from stream_kde.adapters.service.http import TOKEN_VARIABLE
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.listeners import HomeAssistantSettings, PageSettings
from stream_kde.adapters.settings.service import ServiceSettings


async def test_ignored_topics_never_reach_the_disk(mosquitto, tmp_path):
    settings = Settings(topic={"door/+": TopicSettings(ignore=True)})
    async with watch(mosquitto.url, "#", state=tmp_path, settings=settings) as reports:
        publish(mosquitto, [("door/hunter1", b"hunter2"), ("cmnd/a", b"hunter3"), ("a", b"4711")])
        await until_readings(reports, 1)
        written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert (b"4711" in written, b"hunter" in written) == (True, False)
        assert reports.skipped == {"ignored": 2}


async def test_off_loopback_nothing_is_served_without_a_token(mosquitto, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr("aiohttp.web.TCPSite", None)  # so that even a failure here binds nothing
    with pytest.raises(UserError, match="needs a token"):
        await watch(
            mosquitto.url, "a", settings=Settings(service=ServiceSettings(http="0.0.0.0:0"))
        ).__aenter__()


@pytest.mark.parametrize("in_a_file", [True, False])
async def test_an_empty_token_stops_the_start(in_a_file, mosquitto, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("\n")
    monkeypatch.setenv(TOKEN_VARIABLE, "sesame" * in_a_file)
    service = ServiceSettings(http=0, token_file=str(tmp_path / "token") if in_a_file else None)
    with pytest.raises(UserError, match="is empty"):
        await watch(mosquitto.url, "a", settings=Settings(service=service)).__aenter__()


async def test_a_token_guards_all_but_the_health_check(mosquitto, tmp_path):
    (tmp_path / "token").write_text("sésame\r\n", encoding="utf-8-sig")
    service = ServiceSettings(http=0, token_file=str(tmp_path / "token"))
    settings = Settings(service=service, page=PageSettings(enabled=True))
    async with (
        watch(mosquitto.url, "a", settings=settings) as reports,
        aiohttp.ClientSession(reports.service.url) as client,
    ):
        await reports.service.ready.wait()

        async def statuses(authorization):
            headers = {"Authorization": authorization} if authorization else {}
            paths = "/health", "/metrics", "/", "/rows"
            return [(await client.get(path, headers=headers)).status for path in paths]

        for wrong in (None, "Bearer ", "Bearer sesame", "Basic !", "Basic c8Opc2FtZTo="):
            assert await statuses(wrong) == [200, 401, 401, 401]
        for right in ("Bearer sésame", "Basic YWRhOnPDqXNhbWU="):  # the second is ada:sésame
            assert await statuses(right) == [200] * 4


@pytest.mark.parametrize(
    "arguments",
    [
        "run mqtt://ada:hunter2@127.0.0.1",
        "mqtt://ada:hunter2@127.0.0.1",
        "run --topic a --broker mqtt://ada:hunter2@127.0.0.1",
        "run --topic a --http ada:hunter2@127.0.0.1",
        "run --topic a --every mqtt://:x@hunter2@127.0.0.1",
        "run --password=hunter2",
        "replay mqtt://ada:hunter2@127.0.0.1",
    ],
)
def test_a_usage_error_does_not_echo_a_password(arguments):
    result = CliRunner().invoke(main, arguments.split())
    assert (result.exit_code > 0, "Error" in result.output) == (True, True)
    assert "hunter2" not in result.output


async def test_our_output_is_not_read_back_however_it_returns(mosquitto):
    class Medians(Listener):
        def on_report(self, report, now):
            yield Outgoing("medians/of/plant", b"5")
            yield Outgoing("stream_kde/plant/median", b"5")

    async with watch(mosquitto.url, "#", every=0.01, publish=True, listeners=[Medians()]) as seen:
        publish(mosquitto, stream(1, 30))
        report = await until_readings(seen, 30)
        event = {"event_data": {"entity_id": "sensor.stream_kde_x", "new_state": {"state": "5"}}}
        echoes = [
            ("site/stream_kde/plant/0/estimate", report.to_json()),  # a bridge
            ("site/stream_kde/plant/median", b"5"),
            ("flows/out", json.dumps({"payload": json.loads(report.to_json())}).encode()),
            ("ha/sensor/stream_kde_plant_0_1a2b_p95/state", b"5"),  # statestream
            ("ha/sensor/plant_0_median/state", b"5"),
            ("ha/sensor/plant_0_95th_percentile_2/state", b"5"),
            ("ha/events", json.dumps(event).encode()),
        ]
        others = ["ha/sensor/kitchen_median/state", "trying/stream_kde/level"]
        publish(mosquitto, [*echoes, *((topic, b"5") for topic in others)])
        while (await anext(seen)).series != others[-1]:
            pass
        assert seen.series == [others[0], "plant/0", others[1]]


async def test_statestream_does_not_feed_discovery(mosquitto):
    settings = Settings(home_assistant=HomeAssistantSettings(enabled=True))
    async with (
        aiomqtt.Client(mosquitto.host, mosquitto.port) as home,
        watch(mosquitto.url, "#", every=0.01, publish=True, settings=settings) as reports,
    ):
        await home.subscribe("homeassistant/#")
        publish(mosquitto, stream(1, 30))
        entity = json.loads((await anext(home.messages)).payload)["default_entity_id"]
        publish(mosquitto, [(f"ha/{entity.replace('.', '/')}/state", b"5"), ("z", b"1")])
        while (await anext(reports)).series != "z":
            pass
        assert reports.series == ["plant/0", "z"]


@pytest.mark.parametrize(("every", "published"), [(None, [200, 202]), (0.01, [200, 201, 202])])
async def test_an_unchanged_answer_waits_unless_every_is_set(
    every, published, mosquitto, monkeypatch
):
    monkeypatch.setattr("stream_kde.adapters.service.reporter._EVERY", 0.01)
    steady = [b'{"ts": %d, "value": 7}' % (START + step) for step in range(202)]
    async with aiomqtt.Client(mosquitto.host, mosquitto.port) as spy:
        await spy.subscribe("stream_kde/a/estimate")
        async with watch(mosquitto.url, "a", every=every, publish=True) as reports:
            for count, payload in enumerate([b"[%b]" % b",".join(steady[:200]), *steady[200:]]):
                publish(mosquitto, [("a", payload)])
                await until_readings(reports, 200 + count)  # listeners see every one
        async with asyncio.timeout(60):
            payloads = [(await anext(spy.messages)).payload for _ in published]
    assert [json.loads(payload)["readings"] for payload in payloads] == published


async def test_a_broker_that_has_lost_a_report_gets_the_next(mosquitto, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.service.reporter._EVERY", 0.01)
    steady = [b'{"ts": %d, "value": 7}' % (START + step) for step in range(201)]
    async with asyncio.timeout(60), watch(mosquitto.url, "a", publish=True) as reports:
        publish(mosquitto, [("a", b"[%b]" % b",".join(steady[:200]))])
        await until_readings(reports, 200)
        await reports.service.link.outbox.wait_for_room(0)
        mosquitto.process.kill()
        mosquitto.restart()
        while reports.service.link.connections < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        publish(mosquitto, [("a", steady[200])])
        await until_readings(reports, 201)
        await reports.service.link.outbox.wait_for_room(0)
        assert "stream_kde/a/estimate" in await retained(mosquitto)


async def test_metrics_wait_for_recovery(mosquitto, monkeypatch):
    recovered = asyncio.Event()
    monkeypatch.setattr("stream_kde.adapters.service.worker.warm_up", lambda _: recovered.wait())
    async with (
        watch(mosquitto.url, "a", settings=Settings(service=ServiceSettings(http=0))) as reports,
        aiohttp.ClientSession(reports.service.url) as client,
    ):
        assert (await client.get("/metrics")).status == 503
        recovered.set()
        await reports.service.ready.wait()
        assert (await client.get("/metrics")).status == 200


def test_no_counter_goes_down_at_a_clock_step_or_a_crash(mosquitto, tmp_path):
    first = stream(1, 50)
    stepped_back = [(topic, payload.replace(b"17", b"16", 1)) for topic, payload in first[:12]]
    with ServiceProcess(tmp_path, mosquitto.url, "[service]\nidle = 0.01") as service:
        service.wait_for("healthy")
        seen = []
        for part in [first, first[-5:], *zip(stepped_back), None]:
            if part:
                publish(mosquitto, part)
            else:
                service.wait_for("healthy")
                wait_until(lambda: not service.metrics()["series_in_memory"])
                service.stop(signal.SIGKILL)
                service.start()
            ordeals.drain(service, mosquitto)
            seen.append(service.metrics())
    assert seen[-1]["duplicate"] >= 5
    for name in ("messages_total", "duplicate", "late", "stray"):
        counts = [metrics.get(name, 0) for metrics in seen]
        assert counts == sorted(counts)
