"""An estimator stays whole through exceptions, threads and extreme numbers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.clock.timeline import Timeline
from stream_kde.history.recorder import Recorder
from stream_kde.state import encode
from stream_kde.sums.bank import Bank

VALUES, TIMES = np.random.default_rng(0).normal(size=400_000), np.arange(400_000.0)


def interrupted(after):
    """Ctrl-C comes just after the bank has taken readings for this many times."""
    absorb, calls = Bank.absorb, []

    def absorb_and_stop(*arguments):
        calls.append(absorb(*arguments))
        if len(calls) == after:
            raise KeyboardInterrupt

    return mock.patch.object(Bank, "absorb", absorb_and_stop)


@pytest.mark.parametrize("after", [1, 4])
def test_an_interrupted_call_changes_nothing_and_can_be_repeated(after):
    kde = fitted(VALUES[:5000], TIMES[:5000])
    before = kde.to_bytes()
    with interrupted(after), pytest.raises(KeyboardInterrupt):
        kde.update_many(VALUES[5000:], TIMES[5000:])
    assert kde.to_bytes() == before
    kde.update_many(VALUES[5000:], TIMES[5000:])
    assert kde.to_bytes() == fitted(VALUES, TIMES).to_bytes()


def test_single_readings_outlast_an_interruption():
    kde = StreamKDE()
    for value, time in zip(VALUES[:3000], TIMES[:3000], strict=True):
        kde.update(value, time)
    with interrupted(1), pytest.raises(KeyboardInterrupt):
        kde.estimate()
    assert kde.to_bytes() == fitted(VALUES[:3000], TIMES[:3000]).to_bytes()


def test_threads_may_write_and_read_at_once():
    kde, rows = StreamKDE(), iter(range(40_000))

    def write():
        for row in rows:
            if row % 500:
                kde.update(VALUES[row], TIMES[row])
            else:
                kde.update_many(VALUES[row : row + 1], TIMES[row : row + 1])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(write) for _ in range(2)]
            jobs += [pool.submit(kde.estimate) for _ in range(30)]
            for job in jobs:
                job.result()
    finally:
        sys.setswitchinterval(interval)
    estimate = kde.estimate()
    # A thread can be held up between taking its row and giving it.
    assert estimate.readings + estimate.skipped.get("late", 0) == 40_000
    assert estimate.readings > 39_900


@pytest.mark.parametrize("size", [60, 3000])
@pytest.mark.parametrize(("scale", "spacing"), [(5e-324, 1), (1e-310, 1), (1, 1e36), (1, 1e-300)])
def test_extreme_numbers_get_an_answer(size, scale, spacing):
    estimate = fitted(3 * scale * VALUES[:size], spacing * TIMES[:size]).estimate()
    assert estimate.readings + estimate.skipped.get("infinite", 0) == size
    assert estimate.reason
    assert np.isfinite(estimate.quantile(0.5))


def test_a_short_even_record_is_not_said_to_have_sped_up():
    for size in range(10, 130):
        assert "more slowly" not in fitted(VALUES[:size], TIMES[:size]).estimate().reason


@pytest.mark.parametrize("back", [0, 3, 5000])
def test_the_callers_arrays_are_neither_changed_nor_kept(back):
    values, times = VALUES.copy(), TIMES - back * (TIMES > 280_000)
    kde, stamps = StreamKDE(), times.copy()
    kde.recorder = Recorder(archived=False)
    kde.update_many(values, times)
    np.testing.assert_array_equal([values, times], [VALUES, stamps])
    saved = kde.to_bytes()
    values[:], times[:] = 0, 0
    assert kde.to_bytes() == saved


def test_minus_zero_is_zero_however_the_readings_are_cut():
    values = np.append(VALUES[:5000].round(), np.nan)
    kde = fitted(values[:3000], TIMES[:3000])
    kde.update_many(values[3000:], TIMES[3000:5001])
    assert kde.to_bytes() == fitted(values, TIMES[:5001]).to_bytes()
    estimate, plain = kde.estimate(), fitted(values + 0.0, TIMES[:5001]).estimate()
    assert repr((estimate.atoms, estimate.advice)) == repr((plain.atoms, plain.advice))


def test_a_window_that_was_lifted_forgets_no_backlog():
    kde = fitted(VALUES[:10], TIMES[:10], window=100).with_settings_of(StreamKDE())
    for part in slice(10, 1000), slice(2000, 9000), slice(1000, 2000), slice(9000, 12_000):
        kde.update_many(VALUES[part], TIMES[part])
    assert kde.estimate().observed == pytest.approx(12_000)


def test_saved_stamps_take_little_room_and_lose_nothing():
    timeline = fitted(VALUES[:1500], 1.7e9 + 0.02 * TIMES[:1500])._timeline
    saved = timeline.packed()
    assert saved.times.nbytes < 0.1 * timeline.times.nbytes
    saved.unpack()
    assert encode(saved) == encode(timeline)


def test_swapped_values_and_times_are_refused_by_name():
    series, kde = pd.Series(VALUES[:9], pd.date_range("2026", periods=9, freq="s")), StreamKDE()
    index = series.index
    kinds = index, index.values, index.tz_localize("CET"), index.to_pydatetime(), list(index)
    for times in (*kinds, index - index[0], pl.Series(index.values)):
        with pytest.raises(TypeError, match="values first and times second"):
            kde.update_many(times, series.values)
    kde.update(1.0, 0)
    kde.update(1.0, 1)
    for time in index[0], index.values[0], index[0].to_pydatetime():
        with pytest.raises(TypeError, match="values first and times second"):
            kde.update(time, 2.0)
    assert kde.readings == 2


@pytest.mark.parametrize("axes", [1, 3])
def test_batches_carry_their_extremes_and_their_outages(axes):
    values = VALUES[: 9000 * axes].reshape(-1, axes)
    times = TIMES[:9000] + 5000 * np.searchsorted([1023, 2500, 2600], TIMES[:9000])
    held = Timeline.new().push(values, times)
    batches = np.split(held.values, held.edges[1:-1])
    expected = np.array([np.transpose((each.min(axis=0), each.max(axis=0))) for each in batches])
    np.testing.assert_array_equal(held.extremes, expected)
    np.testing.assert_array_equal(held.part(2, 4).extremes, expected[2:4])
    assert held.outages.tolist() == [1023, 2500, 2600]
    assert held.part(2, 4).outages.tolist() == [2500 - 2048, 2600 - 2048]
