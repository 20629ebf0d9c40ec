"""A tab of Chromium, and ways to read the page in it."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import pytest

from stream_kde.adapters.views.page.document import write_report

MARKUP = "<b>bold</b><img src=x onerror=\"document.title='ran'\"></script><!--<script>&amp;$style"
PATIENCE = 90_000


@asynccontextmanager
async def chromium_tab():
    """It must end with no error, and with no request to anywhere but its own address."""
    api = pytest.importorskip("playwright.async_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    async with api.async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        size = {"width": 1280, "height": 800}
        tab = await browser.new_page(viewport=size, timezone_id="Asia/Tokyo")
        tab.set_default_timeout(PATIENCE)
        api.expect.set_options(timeout=PATIENCE)
        tab.expect, errors, requests = api.expect, [], []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
        await browser.close()
    assert not errors
    assert all(url.startswith(("file:", "blob:", "data:", "http://127.0.0.1:")) for url in requests)


async def open_report(page, folder, pipeline, title="file"):
    path = folder / "report.html"
    write_report(path, title, pipeline.reports(), pipeline.histories, pipeline.skipped)
    await page.goto(path.as_uri())


async def shows(page, selector, text):
    await page.expect(page.locator(selector).first).to_contain_text(text)


async def plotted(page, selector):
    await page.wait_for_selector(f"{selector} .main-svg")
    return await page.locator(selector).first.evaluate("chart => chart.data")


async def layout(page, selector):
    return await page.locator(selector).first.evaluate("chart => chart.layout")


async def until(page, expression):
    """Playwright's own waiting needs eval, which the page's policy forbids."""
    async with asyncio.timeout(PATIENCE / 1_000):
        while not await page.evaluate(expression):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def choose(page, series):
    await page.evaluate("hash => { location.hash = hash }", urlencode({"series": series}))
    await page.expect(page.locator("#name")).to_have_text(series)


async def assert_markup_is_text(page):
    assert await page.locator("body img, .chart a, tspan[style], b:text('bold')").count() == 0
    assert await page.title() != "ran"
