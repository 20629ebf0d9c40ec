"""Each series' gauges, as Prometheus's own parser reads them."""

import asyncio
import re
import time
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import ROOT

from stream_kde.adapters.aio import Reading, watch
from stream_kde.adapters.listeners.gauges import Gauges
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import CappedSettings, EventSettings
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.simulators import ornstein_uhlenbeck

AWKWARD = 'plant/"a\\b\n}/.pm2%2E5'
GAUGES = CappedSettings(enabled=True, series=("plant/#",), limit=2)


def samples(families):
    return {
        (each.name.removeprefix("stream_kde_sensor_"), *sorted(each.labels.items())): each.value
        for family in families
        for each in family.samples
        if each.name.startswith("stream_kde_sensor_")
    }


async def test_chosen_series_have_gauges_that_outlast_a_restart_and_feed_the_dashboard():
    start = time.time() - 3_000

    async def source():
        for second, value in enumerate(ornstein_uhlenbeck(3_000, 0.05, seed=1)):
            yield Reading(AWKWARD, value, start + second)
        yield Reading(AWKWARD, 1.5, start + 3_000)
        for name in ("other", "plant/b", "plant/c"):
            yield Reading(name, 1.0, start)
        await asyncio.Event().wait()

    settings = Settings(gauges=GAUGES, service=ServiceSettings(http=0)).overridden(spec=(-1, 1))
    async with watch(source(), settings=settings, every=0.01) as reports:
        seen = {}
        while len(seen) < 4 or seen[AWKWARD].readings < 3_001:
            report = await anext(reports)
            seen[report.series] = report
        async with aiohttp.request("GET", f"{reports.service.url}/metrics") as reply:
            found = samples(text_string_to_metric_families(await reply.text()))
        elsewhere = {"Host": "example.test"}
        async with aiohttp.request("GET", reply.url, headers=elsewhere) as refusal:
            assert refusal.status == 403
        (gauges,) = (x for x in reports.service.dispatcher.listeners if isinstance(x, Gauges))

    report, names = seen[AWKWARD], (("name", AWKWARD.replace("%2E", ".")), ("series", AWKWARD))
    chosen = {dict(key[1:])["series"] for key in found}
    assert len(chosen) == 2
    assert "other" not in chosen
    assert found["advised_interval_seconds", *names] == report.advice.interval
    assert found["saving_ratio", *names] == report.advice.saving
    assert found["outside_limits_ratio", *names] == report.spec.outside
    assert found["value", *names, ("share", "0.95")] == report.quantiles["0.95"]
    assert found["age_seconds", *names] == pytest.approx(time.time() - report.heard, abs=100)

    limit = ("incident", ("kind", "limit"), *names, ("severity", "critical"))
    assert found[limit] == report.incidents[0].size != 0

    dashboard = (ROOT / "examples" / "grafana_dashboard.json").read_text(encoding="utf-8")
    assert set(re.findall(r"stream_kde_sensor_(\w+)", dashboard)) == {key[0] for key in found}

    restarted = Gauges(GAUGES)
    restarted.load(gauges.save())
    restarted.on_start(reports.service)
    assert samples(restarted.collect()).keys() == found.keys()
    restarted.on_reset(AWKWARD)
    assert not any(names[1] in key for key in samples(restarted.collect()))


async def test_incidents_are_counted_without_gauges_and_after_a_restart(tmp_path):
    async def source(readings):
        for reading in readings:
            yield reading
        await asyncio.Event().wait()

    settings = Settings(events=EventSettings(enabled=True), service=ServiceSettings(http=0))
    options = {"settings": settings.overridden(spec=(-1, 1)), "state": tmp_path}
    for readings in [Reading("hot", 5.0, second) for second in range(9)], []:
        async with watch(source(readings), **options) as reports:
            await reports.service.ready.wait()
            while readings and not (await anext(reports)).incidents:
                pass
            async with aiohttp.request("GET", f"{reports.service.url}/metrics") as reply:
                text = await reply.text()
        assert 'stream_kde_incidents{kind="limit",severity="critical"} 1.0' in text
        assert "hot" not in text


def test_a_device_s_silence_is_one_gauge():
    pipeline, gauges, now = Pipeline(), Gauges(GAUGES), time.time()
    gauges.on_start(SimpleNamespace(pipeline=pipeline, settings=Settings()))
    for name in ("plant/.a", "plant/.b"):
        pipeline.extend(name, [1.0] * 20, [now - 120 + second for second in range(20)])
        gauges.on_report(pipeline.report(name), now)
    pipeline.advance(now)
    ages = [age for key, age in samples(gauges.collect()).items() if key[0] == "incident"]
    assert ages == [pytest.approx(time.time() - now + 101, abs=5)]
