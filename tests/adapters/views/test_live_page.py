"""The live page: in a real browser, and what its server answers."""

import asyncio
import signal
from contextlib import asynccontextmanager

import aiohttp
import msgspec
import numpy as np
from support.browser import MARKUP, assert_markup_is_text, choose, layout, plotted, shows, until
from support.fleet import START, ServiceProcess, publish, stream

from stream_kde.adapters.aio import Message, Reading, watch
from stream_kde.adapters.listeners.page import LivePage
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import PageSettings
from stream_kde.adapters.settings.service import ServiceSettings

DENSITY = "#marginals .chart"


async def shown_range(page):
    return (await layout(page, DENSITY))["xaxis"]["range"]


async def test_the_page_follows_live_traffic_and_shows_names_as_text(page, mosquitto, tmp_path):
    messages = stream(1, 3_000)
    with ServiceProcess(tmp_path, mosquitto.url, flags=["--web", "--every", "0.1"]) as service:
        service.wait_for("healthy")
        await page.goto(f"http://127.0.0.1:{service.port}/")
        await shows(page, "#count", "Waiting for readings")
        publish(mosquitto, messages[:1_000])
        await shows(page, "#extent", "1,000 readings")
        before = await plotted(page, DENSITY)
        whole = await shown_range(page)
        await page.locator(DENSITY).scroll_into_view_if_needed()
        box = await page.locator(DENSITY).bounding_box()
        await page.mouse.move(box["x"] + 200, box["y"] + 80)
        await page.mouse.down()
        await page.mouse.move(box["x"] + 400, box["y"] + 80, steps=3)
        await page.mouse.up()
        await until(page, f"document.querySelector('{DENSITY}').layout.xaxis.range[0] > {whole[0]}")
        zoomed = await shown_range(page)

        publish(mosquitto, [(f"plant/{MARKUP}", b"1.5"), ("plant/0", b"{"), *messages[1_000:]])
        await shows(page, "#extent", "3,000 readings")
        await shows(page, "#reading", "1 skipped because it is not valid JSON")
        assert await plotted(page, DENSITY) != before
        assert await shown_range(page) == zoomed
        assert len((await plotted(page, "#history"))[0]["y"]) > 1

        # A frozen service is not "Live", and leaves no series under another's address.
        await shows(page, "#count", "2 series")
        service.process.send_signal(signal.SIGSTOP)
        await page.locator("#rows a", has_text="bold").click()
        await shows(page, "#notice", "Loading plant/<b>")
        await page.expect(page.locator("#detail")).to_be_hidden()
        await shows(page, "#link", "not answering")
        service.process.send_signal(signal.SIGCONT)
        await page.expect(page.locator("#name")).to_have_text(f"plant/{MARKUP}")
        await assert_markup_is_text(page)

        service.stop()
        await shows(page, "#link", "not answering")
        service.start()
        await shows(page, "#link", "Live")
        await page.reload()
        await shows(page, "#count", "2 series")
        await choose(page, "plant/0")
        assert len((await plotted(page, "#history"))[0]["y"]) > 1


@asynccontextmanager
async def served():
    """A client of a service that has reported on the series a and b, and the page's listener."""

    async def source():
        for name in "ab":
            yield Reading(name, 1.0, START)
        await asyncio.Event().wait()

    settings = Settings(page=PageSettings(enabled=True), service=ServiceSettings(http=0))
    async with watch(source(), settings=settings) as reports:
        await anext(reports), await anext(reports)
        (listener,) = [x for x in reports.service.dispatcher.listeners if isinstance(x, LivePage)]
        async with aiohttp.ClientSession(reports.service.url) as client:
            yield client, listener, reports


async def test_the_server_is_read_only_and_answers_only_to_its_own_names():
    async with served() as (client, _, _):
        for path in ("/", "/rows", "/detail?series=a", "/plotly.min.js", "/metrics"):
            for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:80"):
                assert (await client.head(path, headers={"Host": host})).status == 200
            for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "["):
                assert (await client.head(path, headers={"Host": host})).status in (400, 403)
            assert (await client.post(path)).status == 405
        assert (await client.get("/detail?series=c")).status == 404


async def test_a_browser_is_sent_only_what_changed():
    async with served() as (client, listener, reports):

        async def since(cursor):
            news = await (await client.get("/rows", params={"cursor": cursor})).json()
            return news["cursor"], news["whole"], sorted(row["series"] for row in news["rows"])

        cursor, *first = await since("nonsense")
        assert first == [True, ["a", "b"]]
        assert await since(cursor) == (cursor, False, [])
        listener.on_report(await reports.latest("a"), 0)
        assert (await since(cursor))[1:] == (False, ["a"])
        listener.on_reset("a")
        assert (await since(cursor))[1:] == (True, ["b"])


async def test_the_service_s_own_reports_are_not_shown_as_skipped():
    async with served() as (client, _, reports):
        for topic in ("stream_kde/a/estimate", "c"):
            reports.service.pipeline.take(Message(topic, b"{", START))
        assert sum(reports.skipped.values()) == 2
        (note,) = (await (await client.get("/rows")).json())["notes"]
        assert note.startswith("1 skipped because")


async def test_the_history_of_state_version_1_is_kept_and_its_rows_are_filled_in():
    past = np.array([1, 10, 2, 20], "<f8").tobytes()
    async with served() as (client, listener, reports):
        listener.load(msgspec.msgpack.encode({"a": [["a", "ready", 9, 1.0, 20.0, 20.0], past, 7]}))
        listener.on_start(reports.service)
        news = await (await client.get("/rows")).json()
        assert {row["series"]: row["action"] for row in news["rows"]}["a"] == "-"
        news = await (await client.get("/rows", params={"cursor": news["cursor"]})).json()
        assert [row["action"] for row in news["rows"]] == ["too early"]
        detail = await (await client.get("/detail?series=a")).json()
        assert [point[:2] for point in detail["history"]] == [[1, 10], [2, 20]]


async def test_the_total_counts_messages_as_the_audit_does():
    async def source():
        for step in range(30):
            yield Message("a", b'{"%c": %d}' % (b"xy"[step % 2], step % 7), START + step)
        await asyncio.Event().wait()

    settings = Settings(page=PageSettings(enabled=True), service=ServiceSettings(http=0))
    async with watch(source(), settings=settings, every=0.01) as reports:
        counts = {}
        while sum(counts.values()) < 30:
            report = await anext(reports)
            counts[report.series] = report.readings
        async with aiohttp.ClientSession(reports.service.url) as client:
            assert "30 messages" in (await (await client.get("/rows")).json())["total"]


async def test_the_page_gives_a_relay_s_counts_and_notices_a_hung_broker(page, mosquitto, tmp_path):
    config, flags = f'[relay.to]\nurl = "{mosquitto.url}"', ["--web", "--every", "0.1"]
    with ServiceProcess(tmp_path, mosquitto.url, config, flags=flags) as service:
        service.wait_for("healthy")
        await page.goto(f"http://127.0.0.1:{service.port}/")
        publish(mosquitto, [("plant/a", b"21.5")] * 50)
        await shows(page, "#total", "50 messages came in and 1 went out")
        await shows(page, "#slowed", "The relay sends 50 times fewer")
        await shows(page, "#link", "Live")
        mosquitto.process.send_signal(signal.SIGSTOP)
        try:
            await shows(page, "#link", "Broker not connected")
        finally:
            mosquitto.process.send_signal(signal.SIGCONT)
