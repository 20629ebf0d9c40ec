"""The relay keeps its promises, whatever the signal, by every way of calling it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT
from support.promises import errors_of_mask, worst_errors

from stream_kde.relay import Gate, rule, thin
from stream_kde.simulators import ornstein_uhlenbeck

PROMISED = np.array([0.05, 0.02, 0.05, 0.25])
ROUNDING = 1e-7  # of sums of thousands of holds, on stamps of up to 2e9 seconds
DAY = 86_400


def wild(seed, size=None):
    """Noise, steps, spikes, ties and gaps, at uneven times, with holds that cross periods."""
    random = np.random.default_rng(seed)
    size = size or int(random.choice([60, 800, 6000]))
    values = ornstein_uhlenbeck(size, 10 ** random.uniform(-3, 0.5), seed=seed)
    values += random.choice([0, 0.3]) * random.normal(size=size)
    values += (5 * random.normal(size=size) * (random.random(size) < 3 / size)).cumsum()
    values += 30 * (random.random(size) < random.choice([0, 0.005]))
    values = random.choice([1e-6, 1, 1e9]) * (values + random.choice([0, 0, 3, 1000]))
    if random.random() < 0.4:
        step = values.std() / random.choice([1, 4, 30])
        values = (values / step).round() * step
    values[random.random(size) < random.choice([0, 0.01])] = np.nan
    steps = [np.ones(size), random.exponential(size=size), random.pareto(1.1, size)]
    steps = 10 * steps[random.integers(3)] * (random.random(size) >= random.choice([0, 0.1]))
    times = random.choice([0, 1.7e9, -4000]) + steps.cumsum()
    return values, times, float(np.ptp(times) / random.choice([1.5, 4, 30]) // 10 * 10 + 10)


def through(gate, values, times, timer=False):
    """The rows that a gate sends, and when it sends each."""
    rows, moments = [], []
    for row, (value, time) in enumerate(zip(values.tolist(), times.tolist(), strict=True)):
        if timer and (due := gate.due) < time:
            rows, moments = rows + gate.poll(due), [*moments, due]
        going = gate.offer(value, time, row)
        rows, moments = rows + going, moments + [time] * len(going)
    return np.array(rows), np.array(moments)


@pytest.mark.parametrize("seeds", np.arange(240).reshape(4, -1).tolist(), ids=range(4))
def test_every_promise_holds_in_every_period(seeds):
    for seed in seeds:
        values, times, period = wild(seed)
        errors = errors_of_mask(values, times, thin(values, times, period=period), period)
        assert (errors <= PROMISED + ROUNDING).all(), (seed, errors)


def test_the_promises_hold_for_a_receiver_that_stamps_on_arrival():
    for seed in range(300, 360):
        values, times, period = wild(seed, 800)
        rows, moments = through(Gate(period=period, stamped=False), values, times, timer=True)
        edges = period * np.arange(times[0] // period, times[-1] // period + 2)
        errors = worst_errors(values, times, values[rows], moments, edges)
        assert (errors <= PROMISED + 1e-5).all(), (seed, errors)  # a due time is rounded too


@pytest.mark.parametrize("name", ["distribution", "total", "peaks", "lag"])
def test_each_promise_can_be_set_alone_and_is_used_up(name):
    only = dict.fromkeys(["distribution", "total", "peaks", "lag"]) | {name: 0.1}
    values, times = ornstein_uhlenbeck(20_000, 0.01, seed=2), np.arange(20_000.0)
    errors = errors_of_mask(values, times, thin(values, times, period=2000, **only), 2000)
    assert 0.09 < errors[list(only).index(name)] <= 0.1 + ROUNDING


def test_a_gate_agrees_with_thin_and_knows_its_errors():
    for seed in range(400, 430):
        values, times, period = wild(seed, 800)
        both = np.column_stack([values, wild(seed + 100, 800)[0]])
        gate, sent = Gate(period=period), thin(both, times, period=period)
        assert through(gate, both, times)[0].tolist() == np.flatnonzero(sent).tolist()
        for field, told in zip(both.T, gate.errors, strict=True):
            exact = errors_of_mask(field, times, sent, period)
            assert exact[0] - ROUNDING <= told.distribution <= 0.05 + ROUNDING
            assert told[1:] == pytest.approx(exact[1:], abs=ROUNDING)


def test_a_fast_sensor_saves_as_much_as_if_its_values_fitted_the_cells():
    values, times = 20 + ornstein_uhlenbeck(400_000, 0.002, seed=1), np.arange(400_000.0)
    assert thin(values, times).sum() < 1.3 * thin(values.round(1), times).sum() < values.size / 300


@pytest.mark.parametrize("spacing", [1, 60])
def test_a_signal_that_keeps_reaching_new_levels_is_thinned_as_well(spacing):
    """A ramp needs 20 readings a period for its distribution, and a few more as R first grows."""
    times = np.arange(0.0, 8 * DAY, spacing)
    for values in times, -times, np.sin(2 * np.pi * times / DAY), times + 1e7 * (times % DAY == 0):
        assert thin(values + 1e7, times)[times >= DAY].sum() < 7 * 50


def test_tolerance_heartbeat_and_limits():
    values, times = ornstein_uhlenbeck(20_000, 0.001, seed=3) + 50, 10 * np.arange(20_000.0)

    def held(**promises):
        sent = thin(values, times, **promises)
        return values[sent][sent.cumsum() - 1], times[sent]

    assert np.abs(held(tolerance=0.1)[0] - values).max() <= 0.1 < np.abs(held()[0] - values).max()
    assert np.diff(held(heartbeat="10min")[1]).max() <= 610 < np.diff(held()[1]).max()
    assert ((held(spec=(None, 50.2))[0] > 50.2) == (values > 50.2)).all()
    assert ((held()[0] > 50.2) != (values > 50.2)).any()
    both = np.column_stack([np.ones_like(values), values])
    each = thin(both, times, tolerance=[None, 0.1], spec=[None, (49, 51)])
    assert (thin(both, times, spec=[None, None]) == thin(both, times, spec=(None, None))).all()
    assert (each == thin(values, times, tolerance=0.1, spec=(49, 51))).all()


def test_a_withheld_reading_goes_when_its_promise_falls_due():
    gate = Gate(period=1000, peaks=None, lag=None, total=None)
    assert [gate.offer(value, time) for time, value in enumerate([1.0, 2.0])] == [[(1.0, 0)], []]
    assert gate.due == 1 + 0.05 * 1000
    assert (gate.poll(50), gate.poll(51), gate.poll(52)) == ([], [(2.0, 1)], [])


def test_what_cannot_be_placed_in_time_is_sent_with_its_neighbours():
    for wrong in 5.0, np.nan, np.inf:
        times = np.r_[np.arange(20.0), wrong, np.arange(20.0, 40)]
        rows = through(Gate(), np.ones(41), times)[0].tolist()
        assert rows == np.flatnonzero(thin(np.ones(41), times)).tolist()
        assert {20, 21} <= set(rows) <= {0, 19, 20, 21}


def test_extreme_numbers_end_and_are_sent():
    random = np.random.default_rng(0)
    values = random.choice([1e308, -1e308, np.inf, 5e-324, 0.0], 3000) * random.random(3000)
    sent = thin(values, np.sort(random.choice([1e308, -1e308, 1.0], 3000) * random.random(3000)))
    assert sent[1:][np.isinf(values[1:]) != np.isinf(values[:-1])].all()


def test_a_field_takes_4_kib_at_most():
    assert sys.getsizeof(rule.new_account()) <= 4096


def test_pandas_and_mistakes():
    index = pd.date_range("2026-01-01", periods=500, freq="min", tz="UTC")
    series = pd.Series(ornstein_uhlenbeck(500, 0.01, seed=5), index)
    assert (thin(series) == thin(series.to_numpy(), 1767225600 + 60 * np.arange(500))).all()
    assert thin([], []).size == 0
    for arguments, promises, message in [
        (([1, 2], [1]), {}, "shape"),
        (([1], [1]), {"lag": 25}, "lag must be a share"),
        (([1], [1]), {"period": 0}, "period"),
        (([1], [1]), {"tolerance": [1, 2]}, "2 entries"),
        ((series.index, series.to_numpy()), {}, "values first"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            thin(*arguments, **promises)
    with pytest.raises(TypeError, match="perod"):
        Gate(perod=5)


@pytest.fixture
def micropython(tmp_path):
    """Runs a script in a folder that holds only the rule, as a device would."""
    if not shutil.which("micropython"):
        pytest.skip("MicroPython is not installed")
    shutil.copy(rule.__file__, tmp_path)

    def run(script):
        (tmp_path / "main.py").write_text(script)
        return subprocess.check_output(["micropython", "main.py"], cwd=tmp_path, text=True)

    return run


def test_micropython_runs_the_rule_unchanged(micropython):
    cases = [wild(seed, 1500) for seed in range(500, 506)]
    listed = [(np.nan_to_num(v).tolist(), t.tolist(), period) for v, t, period in cases]
    printed = micropython(
        "import json, rule\n"
        f"for values, times, period in json.loads('{json.dumps(listed)}'):\n"
        "    gate = rule.Gate([rule.new_account(period)])\n"
        "    print([r for i, t in enumerate(times) for r in gate.offer([values[i]], t, i)])\n"
    )
    for line, (values, times, period) in zip(printed.splitlines(), listed, strict=True):
        assert json.loads(line) == np.flatnonzero(thin(values, times, period=period)).tolist()


def test_the_example_for_a_device_sends_a_small_share(micropython):
    sent = micropython((ROOT / "examples" / "micropython_sensor.py").read_text()).split()
    assert 48 <= len(sent) < 2 * DAY / 10 / 20
    assert (min(map(float, sent)), max(map(float, sent))) == pytest.approx((18.9, 23.1), abs=0.21)


def test_limits_may_be_an_array_and_a_lone_number_is_refused_by_name():
    values, times = np.sin(np.arange(500) / 20), np.arange(500)
    expected = thin(values, times, spec=(0, 0.5))
    for spec in np.array([0, 0.5]), np.array([[0, 0.5]]):
        assert (thin(values, times, spec=spec) == expected).all()
    for spec in 0, 5:
        with pytest.raises(ValueError, match="spec must be"):
            thin(values, times, spec=spec)
