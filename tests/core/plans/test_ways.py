"""The three ways and their losses, against plain code that shares nothing with them."""

from functools import partial

import numpy as np
import pytest
from support.halves import naive_deadband, naive_losses, naive_timer

from stream_kde.plans import ways
from stream_kde.plans.recorded import tables
from stream_kde.plans.thinning import held_in
from stream_kde.plans.ways import Column
from stream_kde.relay import thin
from stream_kde.settings import Settings

PERIOD, SPEC = 1_000.0, (-8.0, 9.0)
SETTINGS = Settings(max_hold=200)


def record(times, values):
    """In batches, as an estimator hands them on."""
    whole = held_in(values, times, SETTINGS)
    return [held.part(batch, batch + 1) for held in whole for batch in range(held.batches)]


def deadband(tolerance, heartbeat, turn=np.inf):
    bands = {"tolerances": np.array([tolerance]), "turns": np.array([turn])}
    return partial(ways.by_deadband, **bands, heartbeat=heartbeat)


def signal(seed):
    """Ties, spikes and uneven times, with rests that cross the ends of periods."""
    random = np.random.default_rng(seed)
    times = 123 + random.choice([1, 2, 3.5, 150], 4_000, p=[0.5, 0.3, 0.195, 0.005]).cumsum()
    values = 10 * np.sin(times / 300) + random.normal(0, 0.5, times.size)
    return times, (values + 30 * (random.random(times.size) < 0.004)).round(seed % 2)


@pytest.mark.parametrize("seed", range(4))
def test_each_way_s_messages_and_losses_are_those_of_plain_thinning(seed):
    times, values = signal(seed)
    (table,), columns = (
        tables([record(times, values)], PERIOD, 1e9),
        [Column(0.05 * PERIOD, spec=SPEC)],
    )
    ends = np.append(times[1:], table.times[-1])
    relayed = thin(values, times, period=PERIOD, heartbeat=400, spec=SPEC)
    promises = [{"period": PERIOD, "heartbeat": 400, "spec": SPEC}]
    for way, (rows, moments) in (
        (partial(ways.by_interval, interval=47), naive_timer(times, ends, 47)),
        (
            deadband(2.0, 100),
            naive_deadband(times, values, ends, 2, 100),
        ),
        (partial(ways.by_relay, promises=promises), (relayed, times[relayed])),
    ):
        messages, (lost,) = ways.try_way([table], columns, way)
        expected = naive_losses(times, values, ends, rows, moments, PERIOD, SPEC)
        assert messages == pytest.approx(moments.size, abs=1)  # the last hold may need one
        assert {key: getattr(lost, key) for key in expected} == pytest.approx(expected, rel=0.01)


def test_a_long_record_is_cut_into_tables_that_give_the_same_losses():
    (times, values), columns = signal(0), [Column(0.05 * PERIOD)] * 2
    late = times > 2_500

    def tried(reach):
        records = record(times, values), record(times[late][::3], -values[late][::3])
        parts = list(tables(records, PERIOD, reach))
        assert sum(part.is_message.sum() for part in parts) == times.size
        return len(parts), *ways.try_way(parts, columns, partial(ways.by_interval, interval=0.5))

    (one, *whole), (many, *cut) = tried(1e9), tried(1_500)
    assert (one, many > 3, cut) == (1, True, whole)
    assert [(lost.worst, lost.periods) for lost in whole[1]] == [(0, 11), (0, 8)]


def test_an_outage_costs_no_messages_and_loses_nothing():
    times = np.arange(10_000.0)
    times = times[(times < 3_505) | (times >= 6_200)]
    found = tables([record(times, times)], PERIOD, 1e9)
    messages, (lost,) = ways.try_way(
        found, [Column(0.05 * PERIOD)], partial(ways.by_interval, interval=10)
    )
    assert (messages, lost.worst) == (pytest.approx(times.size / 10, rel=0.03), 9)


def test_readings_that_share_a_stamp_are_all_messages_and_all_weigh():
    times = np.arange(5_000) // 10 * 1.0
    (table,) = tables([record(times, np.arange(5_000.0))], 100, 1e9)
    assert (table.is_message.sum(), np.median(np.diff(table.times))) == (5_000, pytest.approx(0.1))


def test_a_direction_moves_the_short_way_round_and_has_no_total():
    times = np.arange(3_000.0)
    (table,) = tables([record(times, np.where(times % 2, 359.0, 1.0))], PERIOD, 1e9)
    columns = [Column(0.05 * PERIOD, turn=360, spec=(350, 10))]
    way = deadband(5.0, 1e9, turn=360.0)
    messages, (lost,) = ways.try_way([table], columns, way)
    assert (messages, lost.worst, lost.total_error, lost.crossings) == (1, 2, 0, 0)


def test_a_field_with_one_reading_does_not_prolong_the_record():
    times = 1.6e9 + np.arange(3_000.0)
    lone = held_in([1.0], times[-1:], Settings())
    found = tables([record(times, times), lone], PERIOD, 1e6)
    assert (
        ways.try_way(found, [Column(0.05 * PERIOD)] * 2, partial(ways.by_interval, interval=10))[0]
        == 300
    )
