"""Every pair's estimate covers the whole record, or window, whenever its lane began."""

import numpy as np
import pytest
from support.fitting import STEP, fitted

from stream_kde import StreamKDE
from stream_kde.adapters.files.recording import read_batches
from stream_kde.clock.held import Held
from stream_kde.measured.ladder import cadence_of
from stream_kde.measured.trace import MOST_TICKS, Trace
from stream_kde.simulators import ornstein_uhlenbeck


def assert_covered(estimate):
    for cell in estimate.cells.values():
        # A window drops whole blocks, of a thirtieth each, and a lane's older half all at once.
        slack = cell.cadence + estimate.observed / 25 * bool(estimate.settings.window)
        assert cell.count * cell.cadence == pytest.approx(estimate.observed, abs=slack)


def share_below(cell, low, level):
    xs = np.linspace(low, level, 2001)
    return np.trapezoid(cell.pdf(xs), xs)


@pytest.mark.parametrize("window", [None, 50.0])
def test_the_trace_has_the_readings_of_every_slow_rung(window):
    rng = np.random.default_rng(1)
    values, clocks = rng.normal(size=(20_000, 2)), np.append(0, rng.exponential(STEP, 20_000))
    clocks, edges = clocks.cumsum(), np.array([0, 30, 31, 900, 1000, 14_000, 20_000])
    held = Held(values, clocks[:-1], clocks, edges)
    trace = Trace.new(held)
    for batch in range(held.batches):
        end = clocks[edges[batch + 1]]
        since = max(end - (window or end), 0)
        trace = trace.after(held.part(batch, batch + 1), since, window)
        for rung in range(-60, 40):
            cadence = cadence_of(rung)
            assert (rung >= trace.fastest) == ((end - since) / cadence <= MOST_TICKS)
            if rung >= trace.fastest:
                first, readings = trace.taken_at(rung)
                assert since <= first < since + cadence
                assert (
                    readings == values[clocks.searchsorted(np.arange(first, end, cadence)) - 1]
                ).all()


@pytest.mark.parametrize("size", [500, 3000, 20_000, 300_000])
def test_on_a_ramp_every_pair_reaches_from_the_start_to_the_end(size):
    estimate = fitted(np.linspace(0, 1, size)).estimate()
    assert_covered(estimate)
    for cell in estimate.cells.values():
        assert share_below(cell, -5, 0.5) == pytest.approx(0.5, abs=1 / cell.count)
    assert estimate.adaptive.pdf(np.linspace(0.02, 0.98, 25)).min() > 0.2


@pytest.mark.parametrize("shift_at", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("size", "shift"), [(30_000, 20), (400_000, 20), (400_000, 0.01)])
def test_after_a_shift_every_pair_keeps_both_modes(size, shift, shift_at):
    values = ornstein_uhlenbeck(size, STEP, seed=1)
    values[round(shift_at * size) :] += shift
    estimate = fitted(values).estimate()
    assert_covered(estimate)
    for cell in estimate.cells.values():
        # The kernel blurs the modes, so the full-rate share under the same kernel is no closer.
        error = 0.02 + 1 / cell.count
        expected = np.mean(values < shift / 2)
        assert share_below(cell, -200, shift / 2) == pytest.approx(expected, abs=error)


def test_the_start_of_a_fast_cadence_is_inferred_from_the_same_stretch_of_time():
    """A brief first regime is far away, and too fast for the trace to hold its readings."""
    values = ornstein_uhlenbeck(400_000, 0.2, seed=1)
    values[:3000] += 50
    cell = fitted(values).estimate().cells[1, 0.5]
    assert cell.inferred * cell.cadence > 3000 * STEP
    assert share_below(cell, 25, 75) == pytest.approx(3000 / 400_000, rel=0.1)


@pytest.mark.parametrize("window", [30.0, 200.0, 900.0])
def test_every_pair_covers_the_window_at_all_times(window):
    values, kde = ornstein_uhlenbeck(100_000, STEP, seed=4), StreamKDE(window=window)
    for part in np.array_split(np.arange(values.size), 30):
        kde.update_many(values[part], STEP * part)
        assert_covered(estimate := kde.estimate())
        assert share_below(estimate.adaptive, -20, 20) == pytest.approx(1, abs=1e-3)


def test_every_pair_covers_both_of_two_merged_stretches():
    values, times = ornstein_uhlenbeck(60_000, STEP, seed=1), STEP * np.arange(60_000)
    values[:20_000] += 30
    merged = fitted(values[:20_000]) + fitted(values[20_000:40_000], times[20_000:40_000])
    merged.update_many(values[40_000:], times[40_000:])
    assert_covered(estimate := merged.estimate())
    cell = estimate.cells[2, 0.5]
    assert share_below(cell, -200, 15) == pytest.approx(2 / 3, abs=0.02 + 1 / cell.count)


@pytest.mark.parametrize("name", ["nab_machine_temperature.csv", "skab_anomaly_free.csv"])
def test_every_pair_covers_a_real_recording(shared, name):
    estimators = {}
    for batch in read_batches(shared / "recordings" / name):
        for series, values, times in batch:
            estimators.setdefault(series, StreamKDE()).update_many(values, times)
    assert estimators
    for kde in estimators.values():
        assert_covered(kde.estimate())


def test_a_direction_wraps_around_north():
    turning = 20 * ornstein_uhlenbeck(30_000, STEP, seed=1)
    cell = fitted(turning, circular=(0, 360)).estimate().adaptive
    xs, pdf = cell.curve()
    assert (xs[0], xs[-1]) == (0, pytest.approx(360))
    assert pdf == pytest.approx(cell.pdf(xs), abs=1e-9)
    assert np.trapezoid(pdf, xs) == pytest.approx(1, abs=0.01)
    assert cell.pdf([0, 359.999, 720]) == pytest.approx(0.02, rel=0.15)
    assert cell.pdf(-5) == cell.pdf(355)
