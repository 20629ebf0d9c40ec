"""Spans against the readings that they were made from."""

import numpy as np
import pytest
from msgspec.structs import replace

from stream_kde import StreamKDE, compare
from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.history.recorder import Recorder
from stream_kde.history.spans import Span, aged, distribution_of
from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.state import decode, encode

MIDNIGHT = 20_000 * DAY
SHARES = np.linspace(0.02, 0.98, 49)


def recording(values, times, parts=1, **settings):
    kde = StreamKDE(**settings)
    kde.recorder = Recorder(archived=False)
    for rows in np.array_split(np.arange(len(values)), parts):
        kde.update_many(values[rows], MIDNIGHT + times[rows])
        kde = StreamKDE.from_bytes(kde.to_bytes())
    return kde


def recorded(*arguments, **settings):
    return recording(*arguments, **settings).estimate()


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


@pytest.mark.parametrize(
    "shape",
    [
        lambda z: 101_325 + 0.01 * z,
        lambda z: np.exp(3 * z),
        lambda z: z + 30 * (z > 0.5),
        lambda z: np.where(z < -3, -127.0, z),
    ],
)
def test_an_hour_of_many_batches_keeps_its_distribution_in_2_kib(shape):
    values = shape(noise(72_000))
    spans = recorded(values, np.arange(72_000) / 10).history[:2]
    for span, hour in zip(spans, np.split(values, 2), strict=True):
        assert (span.readings, span.observed) == (36_000, pytest.approx(HOUR))
        found = np.sort(hour).searchsorted(span.quantile(SHARES)) / hour.size
        assert np.abs(found - SHARES).max() < 0.015
        assert span.quantile([0, 1]).tolist() == [hour.min(), hour.max()]
        assert len(encode(span.closed())) <= 2048


@pytest.mark.parametrize("hours", [1, 12])
def test_a_meters_common_levels_keep_their_shares_among_hundreds_of_rare_ones(hours):
    values = np.floor(np.exp(1.5 * noise(36_000) + 1.5))
    estimate = recorded(values, np.arange(values.size) * hours / 10)
    found, levels = distribution_of(estimate.history, estimate.marginal(0)), np.arange(200.0)
    assert found.share(2, 2) == pytest.approx(np.mean(values == 2), abs=0.001)
    assert found.cdf(levels) == pytest.approx(np.mean(values <= levels[:, None], 1), abs=0.015)
    assert found.quantile(0.5) == estimate.history[0].quantile(0.5) == np.median(values)


def test_a_span_saved_with_no_flag_for_each_knot_still_keeps_a_heavy_value_exact():
    values = noise(3_600)
    values[np.abs(values) < 0.5] = 0
    span = replace(recorded(values, np.arange(3_600.0)).history[0].closed(), exact=False)
    found = decode(encode(span), Span).quantile(SHARES)
    assert found == pytest.approx(np.quantile(values, SHARES), abs=0.06)
    assert not found[np.abs(SHARES - 0.5) < 0.15].any()


def test_a_span_leaves_a_valley_empty_and_fills_each_mode_evenly():
    values = np.random.default_rng(1).random(12_000) + 9 * (noise(12_000) > 0.2)
    found = recorded(values, 0.3 * np.arange(12_000)).history[0].quantile(np.linspace(0, 1, 2_000))
    assert np.mean((found > 1.1) & (found < 8.9)) < 0.002
    assert np.histogram(found, 50, (0, 1))[0].all()


def test_chunking_and_saving_change_nothing():
    values, times = noise(9_000), np.cumsum(np.random.default_rng(1).exponential(5, 9_000))
    assert encode(recorded(values, times).history) == encode(recorded(values, times, 7).history)


@pytest.mark.parametrize("cut", [0, 500, 4_000, 8_700])
def test_a_sum_of_estimators_has_the_history_of_both(cut):
    values, times = noise(9_000), 5.0 * np.arange(9_000)
    both = recording(values[cut:], times[cut:]) + recording(values[:cut], times[:cut])
    spans, whole = both.estimate().history, recorded(values, times).history
    for key in "origin", "readings", "observed", "clock":
        expected = [getattr(span, key) for span in whole]
        assert [getattr(span, key) for span in spans] == pytest.approx(expected, abs=5.01)


def test_a_hold_is_shared_among_its_hours_and_an_outage_belongs_to_none():
    times = HOUR * np.array([0.5, 2.75, 3, 3.5, 30, 30.5])
    spans = recorded(np.array([1.0, 2, 3, 4, 5, 6]), times, max_hold=3 * HOUR).history
    assert [(span.cell.start - MIDNIGHT) / HOUR for span in spans[:4]] == [0, 1, 2, 3]
    assert [span.observed / HOUR for span in spans[:3]] == pytest.approx([0.5, 1, 1])
    assert spans[2].quantile([0.74, 0.76]).tolist() == [1, 2]
    assert not any(7 * HOUR < span.start - MIDNIGHT < 30 * HOUR for span in spans)


def test_old_spans_merge_and_lose_no_time():
    times = np.arange(0, 3 * 365 * DAY, 2 * HOUR)
    estimate = recorded(noise(times.size) + times / (365 * DAY), times)
    spans = aged(estimate.history)
    lengths = [span.cell.length for span in spans]
    assert len(spans) < len(estimate.history) + 1 < 700
    assert lengths == sorted(lengths, reverse=True)
    assert set(lengths) == {HOUR, DAY, WEEK, 52 * WEEK}
    assert sum(span.observed for span in spans) == pytest.approx(estimate.observed)
    assert sum(span.readings for span in spans) == times.size
    assert compare(distribution_of(spans, estimate.marginal(0)), estimate).gap < 0.015


def test_a_range_keeps_atoms_and_is_cut_at_an_eighth_of_a_span():
    times = np.arange(0, 2 * HOUR, 0.5)
    estimate = recorded(np.where(times % HOUR < HOUR / 4, 0, 130 + noise(times.size)), times)
    part = estimate.history[0].between(MIDNIGHT, MIDNIGHT + HOUR / 2)
    assert (part.end - part.start, part.readings) == (HOUR / 2, pytest.approx(3_600, abs=5))
    (atom,) = distribution_of([part], estimate.marginal(0)).atoms
    assert atom == (0, pytest.approx(0.5, abs=0.002))
    assert estimate.history[0].between(0, MIDNIGHT) is None


def test_hours_of_one_dependent_signal_are_alike_and_a_shifted_one_is_not():
    values = ornstein_uhlenbeck(3_600 * 41, 0.2, seed=3)
    values[-3_600:] += 0.7
    estimate = recorded(values, np.arange(values.size, dtype=float))
    *hours, last = (distribution_of([span], estimate.marginal(0)) for span in estimate.history)
    assert sum(bool(compare(*hours[k : k + 2]).differs) for k in range(0, 40, 2)) <= 2
    assert sum(bool(compare(hour, last).differs) for hour in hours[:10]) >= 9


@pytest.mark.parametrize("step", [1e-9, 1e9, 1e20])
def test_absurd_times_end_in_few_spans(step):
    assert len(recorded(noise(3_000), step * np.arange(3_000) - MIDNIGHT).history) < 1_500
