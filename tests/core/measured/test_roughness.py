import numpy as np
import pytest

from stream_kde.measured.roughness import add_increments, gamma_hat, new_sums
from stream_kde.simulators import Effects, Sensor

SIZE = 50_000
TRUTH = {"ou": 0.5, "bimodal": 0.5, "wong": 1.0}


def summed(times, values):
    axes = values.reshape(len(times), -1).T.copy()
    sums = new_sums(len(axes))
    for start in range(0, len(times), 1024):
        run = slice(start, start + 1024)
        for axis_sums, axis in zip(sums, axes, strict=True):
            add_increments(axis_sums, axis[run], times[run])
    return sums


@pytest.mark.parametrize("process", TRUTH)
@pytest.mark.parametrize(
    "effects",
    [{}, {"noise": 0.15}, {"resolution": 0.2}, {"jitter": 0.9, "loss": 0.3}, {"deadband": 0.05}],
    ids=str,
)
def test_gamma_hat_sees_through_the_sensor(process, effects):
    readings = Sensor(process=process, effects=Effects(**effects), seed=1).read(SIZE)
    assert gamma_hat(summed(*readings)) == pytest.approx(TRUTH[process], abs=0.1)


@pytest.mark.parametrize("process", TRUTH)
def test_fault_codes_gaps_outages_and_coarse_timestamps_do_no_harm(process):
    times, values = Sensor(process=process, seed=2).read(SIZE)
    random = np.random.default_rng(2)
    values[random.integers(SIZE, size=200)] = random.choice([-127, 85, 1e9, 1e300, np.nan], 200)
    values[5000:8000] = 0
    values[6000] = 1e9
    kept = np.arange(SIZE) % 900 < 600
    sums = summed(np.floor(times[kept]), values[kept])
    assert gamma_hat(sums) == pytest.approx(TRUTH[process], abs=0.1)


def test_axes_add_up():
    sums = summed(*Sensor(d=3, seed=3).read(SIZE))
    assert gamma_hat(sums) == pytest.approx(1.5, abs=0.1)
    sums[1] = 0
    assert gamma_hat(sums) is None


@pytest.mark.parametrize("process", TRUTH)
@pytest.mark.parametrize("interval", [0.5, 2, 50])
@pytest.mark.parametrize("size", [300, SIZE])
def test_readings_far_apart_cannot_tell(process, interval, size):
    readings = Sensor(process=process, interval=interval, seed=4).read(size)
    assert gamma_hat(summed(*readings)) is None


@pytest.mark.parametrize(
    "values", [[1.0], [1.0, 2.0, 4.0], [3.0] * 999, [np.nan] * 99, [0, 1] * 99]
)
def test_degenerate_runs_cannot_tell(values):
    assert gamma_hat(summed(np.arange(len(values), dtype=float), np.array(values, float))) is None


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    times, values = Sensor(seed=5).read(5000)
    expected = gamma_hat(summed(times, values))
    assert gamma_hat(summed(times * 60, (values + 1e3) * unit)) == pytest.approx(expected)
