"""Fault codes and compass directions, by rows and by messages."""

import numpy as np
import pytest
from support.probe import NOW, message

from stream_kde.adapters.decoding.roles.angles import DEGREES, RADIANS, circle_of
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.value_screen import Screen
from stream_kde.adapters.settings import Settings, TopicSettings


def gaps(values, name="t", **keys):
    """The values that are gaps, which must be the same one by one and in chunks of any size."""
    values, settings = np.array(values, float), TopicSettings(**keys)
    single = Screen(name, settings, [])
    expected = [single.reason(x) is not None for x in values.tolist()]
    for pieces in (1, 7):
        screen = Screen(name, settings, [])
        found = [np.logical_or(*screen.gaps(part)) for part in np.array_split(values, pieces)]
        assert np.concatenate(found).tolist() == expected
    return values[expected].tolist()


def around(centre, spread):
    return np.round(np.random.default_rng(0).normal(centre, spread, 300), 1)


@pytest.mark.parametrize(
    ("code", "centre", "spread"),
    [
        *[(code, 20, 3) for code in (-127, -200, -999, 99, 999, 9999, 65535)],
        (-200, 700, 220),
        (999, 180, 60),
        (9999, 1010, 9),
        (999, 600, 5),
        (float(np.float32(-999.9)), 5, 1),
    ],
)
@pytest.mark.parametrize("rows", [slice(0, None, 3), slice(0, 200), slice(150, 151)])
def test_a_code_that_stands_far_apart_is_a_gap(code, centre, spread, rows):
    values = around(centre, spread)
    values[rows] = code
    assert gaps([*around(centre, spread)[:3], *values]) == values[rows].tolist()
    pipeline = Pipeline()
    pipeline.foreseen["t"] = values
    pipeline.extend("t", values, np.arange(300.0))
    assert pipeline.skipped == {"fault_code": len(values[rows])}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t", [-127, 21, -127]),
        ("t", [3, 4, 65535]),
        *[("t", [70.1, code]) for code in (-196.6, -252, -254, 9.9e37, 9.91e37)],
        ("t", [20.1, 20.3, -250]),
        ("t", [3, 4, -99]),
        ("t", [20, 21, 99.9]),
        ("t", [412, 409, 9999]),
        ("t/.humidity", [41, 43, 999]),
        ("t/.setpoint", [20, -999]),
    ],
)
def test_a_code_that_nobody_would_choose_needs_little_evidence(name, values):
    assert set(gaps(values, name)) == {values[-1]}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t", [97.5, 98, 99, 99, 100.5]),
        ("t", np.arange(20, 120)),
        ("t", [1013, 1012, 999, 999]),
        ("t/.Pressure", [999] * 20 + [1000]),
        ("t/.battery", [99] * 20 + [30, 99]),
        ("t/.Load", [3, 2, 99, 99, 4]),
        ("t/.valve", [99, 99, 0, 99]),
        ("zwave/hall/switch_multilevel/endpoint_0/currentValue", [99, 0, 10, 99]),
        ("t", [0, 0, 99, 99, 0, 99]),
        *[("t", [code] * 9) for code in (99, 99.9, 999, 9999, -99, -200)],
        ("t", [0, 999, 0, 250, 999, 100]),
        ("t", [0, 9999, 500, 9999]),
        ("t", [0, -200, 100, -200]),
        ("t/.battery_power", [0, -200, 0, -250]),
        ("t/.ao", [0, 32767, 0, 32767]),
        ("t", [20, 20, 99, 99, 20]),
        ("t", [20, 21, 19, 20, 99, 99, 98]),
        ("t", [20.4, 20.4, 99]),
        ("t/.rssi", [-60, -61, -99]),
        ("t/.Setpoint", [20.3, 21.1, 99, 999]),
        ("t/.WDIR", [350, 351, 99]),
        ("t", [-110, -120, -127]),
        ("t", [230.1, 229.9, 0, 0]),
        ("t", np.arange(65_000, 66_000)),
    ],
)
def test_a_real_value_stays(name, values):
    assert gaps(values, name) == []


def test_bounds_say_what_is_real_whatever_the_name():
    assert gaps([5.1, 5.3, 99], "t/.position") == []
    assert gaps([5.1, 5.3, 99], "t/.position", bounds=(0, 50)) == [99]
    assert gaps([5, 6, 999, 9999], "t/.position", bounds=(0, 1000)) == [9999]


def test_missing_names_more_codes_for_one_field_or_turns_the_customary_off():
    values = [5, -1, 7, -127]
    assert gaps(values, missing=(-1,)) == [-1, -127]
    assert gaps(values, missing=("none", -1)) == [-1]
    assert gaps(values, "t/.Wind", missing=("none", "wind=7", "rain=5")) == [7]


def test_codes_are_in_the_report_and_the_range_is_saved():
    pipeline, later = Pipeline(), Pipeline()
    for second, payload in enumerate(["-127", "98", "-127", "21,5"]):
        pipeline.take(message(payload, NOW + second))
    later.import_series("t", pipeline.export_series("t"))
    later.take(message("99", NOW + 5))
    report = later.report("t")
    assert (report.readings, report.skipped) == (
        2,
        {"fault_code": 2, "not_a_number": 1, "missing": 1},
    )


def test_one_axis_with_a_code_makes_a_gap_of_the_point():
    points = [(1.0, 2.0), (1.5, -999.0), (2.0, 2.5)]
    assert Screen("t", TopicSettings(), []).gaps(np.array(points))[1].tolist() == [0, 1, 0]
    screen = Screen("t", TopicSettings(), [])
    assert list(map(screen.reason, points)) == [None, "fault_code", None]


def test_compass_directions_are_told_by_their_names():
    angles = ["a/.WDIR", "a/.windDirection", "a/wind/dir", "a/.wind.deg", "a/.Heading (°)"]
    angles += ["a/@entity_id=sensor.wind_bearing/.state", "a/.wind_direction_deg"]
    others = ["a/.direction", "a/.bearing_temp", "a/.bearing_degC", "a/.yaw (rad/s)"]
    others += ["a/.wind_dir_std", "a/.yaw (deg/s)", "a/.wind_speed", "wind_direction/.battery"]
    others += ["a/.wind_dir,wind_speed", "azimuth/motor/current"]
    assert [name for name in angles + others if circle_of(name, np.ones(1))] == angles
    assert circle_of("a/.heading_rad", np.zeros(1)) == RADIANS
    assert circle_of("a/.Heading (°)", np.array([1.234])) == DEGREES


def test_a_direction_in_radians_has_a_turn_of_its_own():
    values, pipeline = np.radians(around(2, 15) % 360), Pipeline()
    pipeline.extend("boat/headingTrue", values, np.arange(300.0))
    report = pipeline.report("boat/headingTrue")
    assert report.circular == RADIANS
    assert np.sin(report.quantiles["0.5"]) == pytest.approx(np.radians(2), abs=0.05)


def test_degrees_that_begin_like_radians_lose_nothing_even_across_a_restart():
    values = [*around(0, 1.5), *around(40, 5)]
    pipeline, later = Pipeline(history=True), Pipeline(history=True)
    told = Pipeline(Settings().overridden(circular=DEGREES), history=True)
    for second, value in enumerate(values):
        if second == 200:
            later.import_series("a/heading", pipeline.export_series("a/heading"))
        for each in (told, pipeline if second < 200 else later):
            each.take(message(value, NOW + second, "a/heading"))
    assert later.report("a/heading") == told.report("a/heading")
    assert later.estimator("a/heading").recorder is not None


def test_a_direction_is_circular_unless_it_has_bounds_or_was_saved_as_linear():
    values, times = around(2, 15) % 360, np.arange(300.0)
    pipeline, bounded = Pipeline(), Pipeline(Settings().overridden(bounds=(0, 360)))
    for each in (pipeline, bounded):
        each.extend("mast/.wind_dir", values, times)
    report = pipeline.report("mast/.wind_dir")
    assert (report.circular, bounded.report("mast/.wind_dir").circular) == ((0, 360), None)
    assert (report.quantiles["0.5"] + 180) % 360 - 180 == pytest.approx(2, abs=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream_kde.adapters.pipeline.value_screen.circle_of", lambda *_: None)
        (linear := Pipeline()).extend("mast/.wind_dir", values, times)
    for saved in (pipeline, linear):
        (later := Pipeline()).import_series("mast/.wind_dir", saved.export_series("mast/.wind_dir"))
        assert later.report("mast/.wind_dir") == saved.report("mast/.wind_dir")


@pytest.mark.parametrize("keys", [{"counter": True}, {"at": ((90.0,),)}])
def test_a_direction_is_linear_under_a_setting_that_has_no_circle(keys):
    pipeline = Pipeline(Settings().overridden(**keys))
    pipeline.extend("winch/.heading", np.arange(300.0), np.arange(300.0))
    assert not pipeline.skipped
    assert pipeline.report("winch/.heading").readings == 300
