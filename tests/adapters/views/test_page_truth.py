"""What the page draws is what the report says, and a reader on any screen can find it."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.browser import choose, layout, open_report, plotted, shows
from support.fleet import START

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.views.page.detail import detail_of
from stream_kde.adapters.views.page.document import write_report
from stream_kde.adapters.views.page.traces import Trace, TracingPipeline
from stream_kde.changes.events import Limit, Stuck
from stream_kde.relay import thin
from stream_kde.simulators import ornstein_uhlenbeck

DENSITY = "#marginals .chart"
NOISE = ornstein_uhlenbeck(40_000, 0.3, seed=1)
MINUTES = START // 3600 * 3600 + 60.0 * np.arange(NOISE.size)


async def figures(page, selector):
    texts = await page.locator(f"{selector} dd").all_inner_texts()
    return [float(text.removeprefix("about ").split()[0]) for text in texts]


async def test_the_charts_show_what_the_reports_say(page, tmp_path):
    jump = 50 + 0.3 * NOISE + 15 * (MINUTES[-1] - MINUTES < 5 * 3600)
    tables = {
        "windowed": TopicSettings(window=3 * 3600),
        "vane": TopicSettings(circular=(0, 360)),
        "constant": TopicSettings(spec=(0, 1), unit="°C"),
        "jump": TopicSettings(unit="W"),
    }
    pipeline = TracingPipeline(Settings(topic=tables))
    for name, values in {
        "jump": jump,
        "windowed": jump,
        "vane": (20 * NOISE[:5_000]) % 360,
        "constant": np.full(300, 5.0),
        "an hour and a reading": NOISE[:61],
        "joint/.a,b": np.column_stack([NOISE[:3_000], 100 + NOISE[3_000:6_000]]),
    }.items():
        pipeline.extend(name, values, MINUTES[: len(values)])
    await open_report(page, tmp_path, pipeline)

    await choose(page, "joint/.a,b")
    for chart, marginal in enumerate(pipeline.report("joint/.a,b").marginals):
        traces = await page.locator(DENSITY).nth(chart).evaluate("chart => chart.data")
        assert [each["y"] for each in traces if "name" in each] == [marginal.density.pdf]

    # Five hours are under 1% of the record, and with a window they are all of the density.
    for name in "windowed", "jump":
        await choose(page, name)
        picture = (await plotted(page, "#past"))[0]
        shares, edges = np.array(picture["z"], float), np.array(picture["y"])
        assert np.nansum(shares, axis=0)[[0, -1]] == pytest.approx(1, abs=0.03)
        assert shares[edges[:-1] > 60, -1].sum() > 0.5 > shares[edges[:-1] > 60, :-2].max()

    # The latest readings, with the very ones that the relay sends.
    readings, _, marked = await plotted(page, "#recent")
    sent = thin(jump, MINUTES, heartbeat=3600)[-1001:-1]
    assert readings["y"] == pytest.approx(jump[-1001:-1], abs=1e-4)
    assert marked["y"] == pytest.approx(jump[-1001:-1][sent], abs=1e-4)
    await shows(page, "#recent-note", f"the {sent.sum()} marked readings")
    await shows(page, "#density-note", "The dotted curve")

    for label, last in ("First range to", -3), ("Second range from", -1):
        choices = await page.get_by_label(label).locator("option").count()
        await page.get_by_label(label).select_option(index=choices + last)
    await page.reload()
    await shows(page, "#medians", "W")
    assert await figures(page, "#medians") == pytest.approx([50, 65, 15], abs=0.5)

    await page.get_by_label("Compare with").fill("constant")
    await page.expect(page.locator(f"{DENSITY} .xtitle")).to_have_text("W and °C")
    await page.get_by_label("Compare with").fill("")

    await choose(page, "windowed")
    await shows(page, "#extent", f"{pipeline.report('windowed').remembered:,} readings")
    await choose(page, "constant")
    await shows(page, "#cautions", "outside 0 to 1 °C for 100% of the time.")
    await choose(page, "an hour and a reading")
    await page.expect(page.locator("#ranges-part")).to_be_hidden()

    # A direction around north is one hump, whose middle is labelled 0.
    await choose(page, "vane")
    axis = (await layout(page, DENSITY))["xaxis"]
    north = axis["tickvals"][axis["ticktext"].index("0")]
    for curve in [each for each in await plotted(page, DENSITY) if "name" in each]:
        x, pdf = np.array(curve["x"]), np.array(curve["y"])
        assert np.trapezoid(x * pdf, x) == pytest.approx(north, abs=5)
        assert np.interp([north - 1, north + 1], x, pdf).min() > 0.8 * pdf.max()
    edges = (await plotted(page, "#past"))[0]["y"]
    assert north - 120 < edges[0] < north < edges[-1] < north + 120


async def test_incidents_are_listed_worst_first(page, tmp_path):
    pipeline = TracingPipeline(Settings())
    for name in "abc":
        pipeline.extend(name, NOISE[:100], MINUTES[:100])
    open_ones = {
        "a": [
            Stuck(value=1.0, series="a", time=START + 90, sentence="It has stood at 1 for 9 min.")
        ],
        "b": [
            Limit(value=9, limit=5, series="b", time=START, severity="critical", sentence="4 over.")
        ],
    }
    reports = []
    for report in pipeline.reports():
        reports.append(replace(report, incidents=open_ones.get(report.series, [])))
        vars(reports[-1]).update(vars(report))
    write_report(tmp_path / "out.html", "", reports, {}, {})
    await page.goto((tmp_path / "out.html").as_uri())
    await shows(page, "#incidents", "2 open incidents")
    await page.expect(page.locator("#incidents small")).to_have_text(
        ["4 over.", "It has stood at 1 for 9 min."]
    )
    await shows(page, "#unwatched", "3 of 3 series are not fully watched yet")
    await page.locator("#incidents a").first.click()
    await shows(page, "#open", "4 over.")


async def test_a_reader_finds_a_series_and_keeps_it_in_view(page, tmp_path):
    pipeline = TracingPipeline(Settings())
    long = "a/very/long/name/of/a/sensor/on/the/third/floor/of/the/east/wing/temperature"
    names = ["pump7/.flow", "pump7", "Küche", "hall/", "hall/door", long, "tank14", "tank1"]
    for number, name in enumerate(names + [f"zone {number}" for number in range(150)]):
        pipeline.extend(name, NOISE[:30] + 10, 1_000 * (number + 1) * np.arange(30.0))
    await open_report(page, tmp_path, pipeline)
    await page.get_by_role("button", name="Now every").click()
    search, links = page.get_by_role("searchbox", name="Search"), page.locator("#rows a")
    for typed, found in ("tank1", "tank1"), ("pump7/flow", "pump7/.flow"), ("kuche", "Küche"):
        await search.fill(typed)
        await search.press("Enter")
        await page.expect(page.locator("#name")).to_have_text(found)
    await search.fill("pump7")
    await page.expect(links).to_have_text(["flow", "value"])
    await search.fill("hall")
    await page.expect(links).to_have_text(["/", "door"])
    await search.fill("")

    await choose(page, "zone 140")
    await page.reload()
    await page.expect(page.locator("#rows [aria-current=true]")).to_be_in_viewport()

    # On a phone, news does not sort the list while a series covers it.
    await page.set_viewport_size({"width": 320, "height": 700})
    await page.expect(page.locator("body")).to_have_class("covered")
    before = await links.all_inner_texts()
    news = "{ ...embedded, whole: false, rows: [{ series: 'zone 140', spacing: 1 }] }"
    await page.evaluate(f"take({news})")
    await page.get_by_text("All series").click()
    await page.expect(page.locator("#rows a:focus")).to_have_text("zone 140")
    assert await links.all_inner_texts() == before

    await page.evaluate("showLink('Service not answering: figures may be old', false)")
    cut = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    assert await page.locator("html, header, #link, #zone, #rows td").evaluate_all(cut) == 0
    await choose(page, "tank1")
    await page.get_by_label("Compare with").fill(long)
    await shows(page, f"{DENSITY} .legend", "temperature")
    for entry in await page.locator(f"{DENSITY} .legendtext").all():
        box = await entry.bounding_box()
        assert box["x"] + box["width"] <= 320


def test_the_caption_does_not_excuse_an_inflation_far_over_its_limit():
    pipeline = Pipeline()
    pipeline.extend("x", ornstein_uhlenbeck(5_000, 0.1, seed=2), np.arange(5_000.0))
    report = pipeline.report("x")
    raised = replace(report, inflation=[(cadence, 22.0) for cadence, _ in report.inflation])
    vars(raised).update(vars(report))
    note = detail_of(raised, Trace(), ())["repetition"]["note"]
    assert "does not bear δ* out" in note
    assert "doubt" not in note


def test_the_marked_readings_follow_the_relay_s_settings():
    tables = {
        "x": TopicSettings(tolerance=0.2),
        "vane": TopicSettings(circular=(0, 360), spec=(350, 10)),
    }
    pipeline = TracingPipeline(Settings(topic=tables))
    pipeline.extend("x", NOISE[:900], MINUTES[:900])
    pipeline.extend("vane", 20 * NOISE[:900] % 360, MINUTES[:900])
    sent = thin(NOISE[:900], MINUTES[:900], tolerance=0.2, heartbeat=3600)
    assert pipeline.histories["x"].recent.stretch()[2].tolist() == sent[:-1].tolist()
    assert pipeline.report("vane").readings == 900
