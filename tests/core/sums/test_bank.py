"""The sums: equal to the naive formula, and independent of chunking, snapshots and units."""

import math
import os
import pickle
import subprocess
import sys
from copy import copy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fitting import STEP, fitted

from stream_kde import StreamKDE
from stream_kde.clock.held import Held
from stream_kde.kernels import kernel
from stream_kde.simulators import bimodal, diffusion, ornstein_uhlenbeck, wong
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice


def naive_terms(order, bandwidth, readings, points):
    scaled = (points[:, None] - readings) / np.asarray(bandwidth)
    terms = kernel(order, scaled) / np.asarray(bandwidth)
    return terms.prod(axis=-1) if readings.ndim > 1 else terms


def naive_pdf(order, bandwidth, readings, points):
    return naive_terms(order, bandwidth, readings, points).mean(axis=1)


def taken_by(cell, values, times):
    ticks = times[0] + cell.offset + cell.cadence * np.arange(cell.count)
    return values[np.searchsorted(times, ticks + 1e-9, "right") - 1]


def messy_stream(seed, size=6000):
    """Irregular and repeated times, an outage, bad readings, a fault code and a level shift."""
    rng = np.random.default_rng(seed)
    values = ornstein_uhlenbeck(size, STEP, seed=seed)
    values[size // 2 :] += 40
    values[rng.integers(size, size=8)] = [np.nan, np.nan, np.inf, -127, -127, 1e9, np.nan, 85]
    silences = np.where(np.arange(size) < size // 3, rng.integers(0, 3, size), 1) * STEP
    silences[rng.integers(size)] = 500
    times = 1.7e9 + silences.cumsum()
    times[rng.integers(1, size, size=3)] -= 1
    return values, times


def binning_error(order, bandwidth, readings, points, gap):
    """How far linear binning can move an estimate, if no two knots are more than `gap` apart.

    Sharing a reading between two knots keeps its mean and adds a variance of gap²/4 at most, which
    changes its term by half that times K″. The knots move as the record grows, so allow it twice.
    """
    terms = [naive_terms(order, bandwidth, readings, points + side * gap) for side in (-1, 0, 1)]
    return np.abs(terms[0] - 2 * terms[1] + terms[2]).mean(axis=1).max() / 4


@pytest.mark.parametrize("process", [ornstein_uhlenbeck, wong, bimodal])
@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("window", [None, 300.0])
def test_every_pair_equals_the_kernel_formula_on_its_lanes_readings(process, irregular, window):
    """On levels that each have a knot, binning is exact, so one wrong reading would show."""
    levels = np.linspace(-4, 4, 161)
    values = levels[levels[:-1].searchsorted(process(40_000, STEP, seed=3))]
    values[: levels.size] = levels
    jitter = np.random.default_rng(3).uniform(-0.3, 0.3, values.size) * irregular
    times = STEP * (np.arange(values.size) + jitter)
    estimate = fitted(values, times, window=window).estimate()
    cells, points = estimate.cells, np.linspace(-4, 4, 81)
    assert {order for order, _ in cells} == {1, 2, 3, 4, 5, 6}
    assert {gamma for _, gamma in cells} == {0.5, 1, 1.5, math.inf}
    assert len({cell.cadence for cell in cells.values() if not cell.inferred}) >= 2
    for (order, _), cell in cells.items():
        terms = naive_terms(order, cell.bandwidth, taken_by(cell, values, times), points)
        # Single precision, and for the inferred readings, five times their sampling error.
        error = 1e-5 + 5 * math.sqrt(cell.inferred) * terms.std(axis=1).max() / cell.count
        assert cell.pdf(points) == pytest.approx(terms.mean(axis=1), abs=error)
        assert cell.offset == pytest.approx(800 - estimate.observed, abs=cell.cadence + 10)
        assert cell.offset + cell.count * cell.cadence == pytest.approx(800, abs=1.1 * cell.cadence)


@pytest.mark.parametrize("window", [None, 100.0])
def test_a_lane_takes_the_reading_that_holds_at_each_tick(window):
    rng = np.random.default_rng(1)
    values, clocks = rng.integers(0, 20, 20 * 1024), np.append(0, rng.exponential(STEP, 20 * 1024))
    clocks, bank = clocks.cumsum(), Bank.new(Lattice.new(1), window)
    bank.lanes = bank.lanes.at(np.array([0.007, 0.03, 0.5]), np.full(3, 0.001))
    bank.absorb(Held(1.0 * values[:, None], clocks[:-1], clocks, 1024 * np.arange(21)))
    for number, lane in enumerate(bank.lanes.table):
        ticks = lane["origin"] + lane["cadence"] * np.arange(lane["first"], lane["next"])
        naive = np.bincount(values[clocks.searchsorted(ticks) - 1])
        sums = bank.lanes.total(number)[np.isin(bank.lattice.knots[0], range(20))]
        assert sums == pytest.approx(naive)
        assert 0.49 < (clocks[-1] - ticks[0]) / (window or clocks[-1]) < 1.01


@pytest.mark.parametrize("process", [ornstein_uhlenbeck, wong, bimodal])
def test_between_knots_a_pair_is_within_the_error_of_binning(process):
    values, times = process(16_000, STEP, seed=3), STEP * np.arange(16_000)
    estimate, points = fitted(values).estimate(), np.linspace(-4, 4, 81)
    # Half of the 640 knots are spread by the density's square root, which leaves no wider gap
    # where there is any mass to speak of.
    gap = np.ptp(values) / 100
    exact = {pair: cell for pair, cell in estimate.cells.items() if not cell.inferred}
    assert exact
    for (order, _), cell in exact.items():
        readings = taken_by(cell, values, times)
        error = binning_error(order, cell.bandwidth, readings, points, gap)
        naive = naive_pdf(order, cell.bandwidth, readings, points)
        assert cell.pdf(points) == pytest.approx(naive, abs=error)


def test_the_last_bit_of_the_readings_does_not_decide_the_knots():
    """It differs between processors wherever a reading comes from a function such as asinh."""
    for seed in range(6):
        values = bimodal(20_000, STEP, seed=seed)
        nudged = np.where(np.arange(values.size) % 3, values, np.nextafter(values, np.inf))
        ours, theirs = (fitted(x).estimate().adaptive.pdf([-2, 0, 3]) for x in (values, nudged))
        assert ours == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize(
    ("dimensions", "given", "within"), [(2, 0, 0.02), (3, 0, 0.05), (5, 1, 1e-4)]
)
def test_pairs_in_several_dimensions(dimensions, given, within):
    values = diffusion(20_000, STEP, seed=1, d=dimensions) * 10.0 ** np.arange(dimensions)
    times, points = STEP * np.arange(len(values)), values[::2000]
    estimate = fitted(values, at=points if given else None).estimate()
    cell = estimate.cells[estimate.r_star, math.inf]
    assert not cell.inferred
    naive = naive_pdf(estimate.r_star, cell.bandwidth, taken_by(cell, values, times), points)
    assert np.abs(cell.pdf(points) - naive).max() < within * naive.max()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(0, 6000), max_size=6),
    window=st.sampled_from([None, 3.0, 60.0]),
    nan_is_gap=st.booleans(),
)
def test_chunks_snapshots_and_saving_change_nothing(seed, cuts, window, nan_is_gap):
    values, times = messy_stream(seed)
    whole, pieces = StreamKDE(window=window), StreamKDE(window=window)
    whole.update_many(values, times, nan_is_gap=nan_is_gap)
    for number, part in enumerate(np.split(np.arange(values.size), sorted(cuts))):
        if number % 2:
            pieces.update_many(values[part], times[part], nan_is_gap=nan_is_gap)
        else:
            for value, time in zip(values[part].tolist(), times[part].tolist(), strict=True):
                gap = nan_is_gap and math.isnan(value)
                pieces.mark_gap(time) if gap else pieces.update(value, time)
        assert pieces.estimate().reason
        pieces = StreamKDE.from_bytes(pieces.to_bytes())
    assert pieces.to_bytes() == whole.to_bytes()


def test_chunks_change_nothing_in_a_long_joint_stream():
    values = diffusion(70_000, STEP, seed=2, d=2).round(2)
    times, pieces = STEP * np.arange(len(values)), StreamKDE()
    for value, time in zip(values[:1500], times, strict=False):
        pieces.update(value, time)
    for part in np.array_split(np.arange(1500, len(values)), 7):
        pieces.update_many(values[part], times[part])
    assert pieces.to_bytes() == fitted(values).to_bytes()


def test_a_snapshot_stays_as_it_was():
    values = wong(9000, STEP, seed=1)
    kde = fitted(values[:5000])
    early = kde.estimate()
    kde.update_many(values[5000:] + 5, STEP * np.arange(5000, 9000))
    assert early.quantile(0.9) == fitted(values[:5000]).estimate().quantile(0.9)
    with pytest.raises(AttributeError):
        early.delta_star = 1


@pytest.mark.parametrize(
    ("scale", "offset", "second"), [(1e-6, 0, 1e-3), (7e5, -3e8, 60), (1, 1e9, 1)]
)
def test_units_change_the_answer_only_by_those_units(scale, offset, second):
    values, points = bimodal(50_000, STEP, seed=5), np.linspace(-2, 2, 41)
    plain = fitted(values).estimate()
    other = fitted(
        offset + scale * values, 1e4 * second + second * STEP * np.arange(50_000)
    ).estimate()
    pdf = plain.pdf(points)
    assert scale * other.pdf(offset + scale * points) == pytest.approx(pdf, abs=0.01 * pdf.max())
    assert abs(math.log2(other.delta_star / second / plain.delta_star)) <= 0.3
    assert (other.status, other.r_star) == (plain.status, plain.r_star)


def test_state_is_small_and_stops_growing():
    values, kde, sizes = ornstein_uhlenbeck(102_400, STEP, seed=1), StreamKDE(), []
    for repeat in range(20):
        kde.update_many(values, STEP * (repeat * values.size + np.arange(values.size)))
        sizes.append(len(kde.to_bytes()))
    assert max(sizes) <= 132 * 1024
    assert sizes[-1] == pytest.approx(sizes[0], rel=0.02)


def test_interpreted_code_stays_in_bounds_and_agrees_with_compiled_code():
    """Compiled code checks no index, so run it once as plain Python, which does."""
    script = (
        "from test_bank import *\n"
        "for window in None, 3.0, 60.0:\n"
        "    estimate = fitted(*messy_stream(1, 2600), window=window).estimate()\n"
        "    print(estimate.observed, estimate.cells[2, 0.5].pdf(40.0))"
    )
    paths = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(paths)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    estimates = [fitted(*messy_stream(1, 2600), window=w).estimate() for w in (None, 3.0, 60.0)]
    expected = [(estimate.observed, estimate.cells[2, 0.5].pdf(40.0)) for estimate in estimates]
    assert np.array(printed.split(), float) == pytest.approx(np.ravel(expected), rel=1e-3)


@pytest.mark.parametrize("size", [500, 5000])
def test_a_lean_estimate_drops_what_was_worked_out_and_answers_the_same(size):
    estimate = fitted(wong(size, STEP, seed=1)).estimate()
    answers = estimate.quantile(0.9), estimate.delta_star, estimate.advice
    lean = copy(estimate)
    assert len(pickle.dumps(lean)) < len(pickle.dumps(estimate)) / 2
    assert (lean.quantile(0.9), lean.delta_star, lean.advice) == answers
