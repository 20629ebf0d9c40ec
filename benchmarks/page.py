"""The page with 10,000 series, in headless Chromium: live, and as a report file.

python benchmarks/page.py [--series 10000]
python benchmarks/page.py --picture docs/page.png    # of a simulated plant
"""

import argparse
import asyncio
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace
from playwright.async_api import async_playwright

from stream_kde.adapters.listeners.page import LivePage
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.views.page.document import write_report
from stream_kde.adapters.views.page.traces import TracingPipeline
from stream_kde.simulators import ornstein_uhlenbeck

# Milliseconds for an action and the layout that follows it: the median of five.
TIMED = """action => Array.from({ length: 5 }, (_, turn) => {
  const began = performance.now();
  action(turn);
  document.body.offsetHeight;
  return performance.now() - began;
}).sort((a, b) => a - b)[2]"""
# When the list, and then the charts, first came to be painted.
WATCH = """window.shown = [];
(function look() {
  if (document.querySelector(['#rows tr', '#inflation .main-svg'][shown.length])) {
    shown.push(performance.now());
  }
  if (shown.length < 2) requestAnimationFrame(look);
})()"""
ACTIONS = {
    "sort": "() => document.querySelector('[data-key=saving]').click()",
    "search": """turn => {
      byId('search').value = `line-${turn}`;
      byId('search').dispatchEvent(new Event('input'));
    }""",
    "take in news of every series": """() => {
      byId('search').value = '';
      const rows = fleet.inNameOrder.map(({ series }) => ({ series, saving: Math.random() }));
      take({ ...view, ...fleet, rows, notes: [], whole: false });
    }""",
    "draw a series": "redraw",
}


def fleet(count):
    """A hundred real reports, under as many names as are asked for."""
    pipeline = Pipeline(history=True)
    for seed in range(100):
        pipeline.extend(str(seed), ornstein_uhlenbeck(5_000, 0.1, seed), 60 * np.arange(5_000.0))
    models, reports = list(pipeline.reports()), {}
    for number in np.random.default_rng(0).permutation(count):
        model, name = (
            models[number % 100],
            f"plant/line-{number % 50}/device-{number // 200}/.field-{number}",
        )
        reports[name] = replace(model, series=name)
        vars(reports[name]).update(vars(model))
    return reports


def plant():
    """Eight days of simulated sensors. One changes its level, and one falls silent."""
    tables = {"plant/boiler/.temperature": TopicSettings(unit="°C", spec=(70, 80))}
    pipeline, times = TracingPipeline(Settings(topic=tables)), np.arange(0, 8 * 86_400, 10.0)
    names = """boiler/.temperature boiler/.pressure boiler/.flow chiller/.supply chiller/.return
        hall/.humidity hall/.pm2%2E5 meter/.energy pump-1/.current pump-1/.vibration tank/.level"""
    scales = 400, 200, 90, 900, 700, 3_000, 500, 100, 60, 2, 1_500
    for seed, (name, scale) in enumerate(zip(names.split(), scales, strict=True)):
        values = 74 + 1.4 * ornstein_uhlenbeck(times.size, 10 / scale, seed)
        values += 4 * (times > 5.4 * 86_400) * (seed == 0)
        values = values.cumsum() if "energy" in name else values
        last = int(0.9 * times.size) if "tank" in name else None
        pipeline.extend(f"plant/{name}", values[:last], 1_772_409_600 + times[:last])
    pipeline.finish()
    return pipeline


async def photograph(picture, folder):
    pipeline, path = plant(), folder / "report.html"
    write_report(path, "a simulated plant", pipeline.reports(), pipeline.histories, {})
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = await browser.new_page(viewport={"width": 1400, "height": 1045})
        await tab.goto(f"{path.as_uri()}#series=plant/boiler/.temperature")
        await tab.wait_for_selector("#history .main-svg")
        await tab.screenshot(path=picture)


def row(what, value, unit):
    print(f"{what:46}{value:8.1f} {unit}", flush=True)


async def time_opening(tab, kind, url):
    await tab.goto(url, wait_until="commit")
    await tab.wait_for_selector("#inflation .main-svg", timeout=300_000)
    await tab.evaluate("() => new Promise(requestAnimationFrame)")
    for part, moment in zip(("list", "charts"), await tab.evaluate("() => shown"), strict=True):
        row(f"{kind}: opening to {part}", moment, "ms")


async def main(count, folder):
    reports, live, app, pipeline = fleet(count), LivePage(), web.Application(), Pipeline()

    async def report(name):
        return reports[name]

    service = SimpleNamespace(
        settings=pipeline.settings,
        pipeline=pipeline,
        connected=True,
        folder=None,
        relay=None,
        ready=asyncio.Event(),
        report=report,
    )
    live.on_start(service)
    live.add_routes(app)
    for turn in range(10):
        for each in reports.values():
            earlier = replace(each, end=turn)
            vars(earlier).update(vars(each))
            live.on_report(earlier, 0)
    began = time.process_time()
    for each in reports.values():
        live.on_report(each, 0)
    row("service: CPU for each report", 1e6 * (time.process_time() - began) / count, "µs")
    began = time.process_time()
    size = len(live.save())
    row(f"service: CPU to save {size / 1e6:.1f} MB", 1e3 * (time.process_time() - began), "ms")

    path, began = folder / "report.html", time.process_time()
    write_report(path, "fleet", reports.values(), {}, {})
    row(f"file: CPU to write {path.stat().st_size / 1e6:.0f} MB", time.process_time() - began, "s")

    async with TestServer(app) as server, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = await browser.new_page()
        await tab.add_init_script(WATCH)
        await time_opening(tab, "live", str(server.make_url("/")))
        for name, action in ACTIONS.items():
            row(f"live: {name}", await tab.evaluate(f"() => ({TIMED})({action})"), "ms")
        await time_opening(tab, "file", path.as_uri())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--picture", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        job = partial(photograph, given.picture) if given.picture else partial(main, given.series)
        asyncio.run(job(Path(name)))
