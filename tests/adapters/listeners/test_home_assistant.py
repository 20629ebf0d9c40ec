"""Home Assistant's discovery. examples/try_in_home_assistant.py tries it in the real one."""

import json
import re

import jinja2
import numpy as np
from support.fleet import START

from stream_kde.adapters.listeners.home_assistant import HomeAssistant
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import HomeAssistantSettings
from stream_kde.simulators import ornstein_uhlenbeck

SIGNAL = ornstein_uhlenbeck(4_000, 0.05, seed=1)
CONFIG_TOPIC = re.compile(r"homeassistant/sensor/[a-zA-Z0-9_-]+/([a-zA-Z0-9_-]+)/config")


def report_on(series, values=(1.0,), **keys):
    pipeline = Pipeline(Settings().overridden(**keys))
    pipeline.extend(series, values, START + np.arange(len(values)))
    return pipeline.report(series)


def announced(listener, report):
    """Configurations by sensor."""
    return {
        CONFIG_TOPIC.fullmatch(message.topic)[1]: json.loads(message.payload)
        for message in listener.on_report(report, 0)
    }


def rendered(template, report):
    strict = jinja2.Template(template, undefined=jinja2.StrictUndefined)
    return strict.render(value_json=json.loads(report.to_json()))


def test_the_sensors_read_the_advice_from_the_report():
    report = report_on("pump/.pm2%2E5", SIGNAL, spec=(-1, 1), unit="µg/m³")
    configs = announced(HomeAssistant(Settings()), report)
    assert {key: rendered(each["value_template"], report) for key, each in configs.items()} == {
        "alert": "learning",
        "advice": report.summary[0],
        "interval": str(report.advice.interval),
        "saving": f"{report.advice.saving:.1f}",
        "delta_star": str(report.delta_star),
        "status": report.status,
        "p05": format(report.quantiles["0.05"], ".7g"),
        "median": format(report.quantiles["0.5"], ".7g"),
        "p95": format(report.quantiles["0.95"], ".7g"),
        "outside": str(round(100 * report.spec.outside, 2)),
    }
    grounds = json.loads(rendered(configs["advice"]["json_attributes_template"], report))
    assert "µg/m³ at worst" in grounds["grounds"]
    assert configs["median"]["unit_of_measurement"] == "µg/m³"
    assert configs["median"]["device"]["name"] == "pump/.pm2.5"
    for key in ("interval", "saving", "delta_star", "outside"):
        assert rendered(configs[key]["value_template"], report_on("young")) == "None"


def test_the_alert_is_the_worst_open_incident():
    settings = Settings(home_assistant=HomeAssistantSettings(enabled=True))
    pipeline = Pipeline(settings.overridden(spec=(-9, 9)))
    pipeline.extend("pump", SIGNAL, START + 100 * np.arange(SIGNAL.size))
    alert = announced(HomeAssistant(settings), pipeline.report("pump"))["alert"]
    assert rendered(alert["value_template"], pipeline.report("pump")) == "ok"
    pipeline.extend("pump", [30], [START + 100 * SIGNAL.size])
    report = pipeline.report("pump")
    attributes = json.loads(rendered(alert["json_attributes_template"], report))
    assert rendered(alert["value_template"], report) == "critical"
    assert attributes["kinds"] == ["limit", "anomaly"]
    assert attributes["message"].startswith("Reached 30.0, which is 21.0 above the limit of 9.")


def test_awkward_names_get_valid_distinct_ids_and_reach_no_template():
    names, listener = ["a/b", "a_b", "a b", "温度", "湿度", "{{ 7 }}"], HomeAssistant(Settings())
    configs = [each for name in names for each in announced(listener, report_on(name)).values()]
    for key in ("unique_id", "default_entity_id"):
        assert len({config[key] for config in configs}) == 9 * len(names)
    assert len({config["value_template"] for config in configs}) == 9


def test_discovery_is_sent_once_a_connection_or_for_a_new_unit_and_withdrawn_at_a_reset():
    listener, report = HomeAssistant(Settings()), report_on("pump", spec=(0, 1))
    configs = list(listener.on_report(report, 0))
    assert all(config.retain for config in configs)
    assert not announced(listener, report)
    listener.on_connect()
    assert list(listener.on_report(report, 0)) == configs
    assert announced(listener, report_on("pump", unit="bar"))["p95"]["unit_of_measurement"] == "bar"
    assert list(listener.on_reset("pump")) == [each._replace(payload=b"") for each in configs]


def test_discovery_is_capped_across_restarts(caplog):
    settings = Settings(home_assistant=HomeAssistantSettings(limit=2))
    first, second = HomeAssistant(settings), HomeAssistant(settings)
    assert [name for name in "abcd" if announced(first, report_on(name))] == ["a", "b"]
    assert caplog.text.count("limit of 2 series, so 'c'") == 1
    second.load(first.save())
    assert [name for name in "dcba" if announced(second, report_on(name))] == ["b", "a"]
    second.on_reset("a")
    assert announced(second, report_on("c"))


def test_discovery_under_another_prefix_is_not_taken_for_readings():
    settings = Settings(home_assistant=HomeAssistantSettings(prefix="my/ha", series=("12/#",)))
    listener, pipeline = HomeAssistant(settings), Pipeline(settings)
    assert not list(listener.on_report(report_on("13"), 0))
    for config in listener.on_report(report_on("12", unit="bar"), 0):
        pipeline.take(Message(config.topic, config.payload, START))
    assert (pipeline.messages, pipeline.series) == (9, [])
