"""Knots follow the signal closely, and move no more often than that needs."""

import numpy as np
import pytest
from support.fitting import STEP, fitted

from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.levels import find_atoms

rng = np.random.default_rng


@pytest.fixture
def moves(monkeypatch):
    """Counts how often the knots are chosen for some values."""
    calls, refitted = [], Lattice.refitted
    monkeypatch.setattr(Lattice, "refitted", lambda *given: calls.append(1) or refitted(*given))

    def count(values):
        fitted(values)
        return len(calls)

    return count


def test_a_signal_that_wanders_beyond_its_range_finds_knots_ready_for_it():
    for seed in range(6):
        values, tails = ornstein_uhlenbeck(20_000, 0.001, seed=seed), [0.001, 0.01, 0.99, 0.999]
        found = fitted(values).estimate().quantile(tails)
        # A hundred spare knots reach over a range of 5, so they are about 0.05 apart.
        assert found == pytest.approx(np.quantile(values, tails), abs=0.05)


def test_a_heavy_tail_moves_the_knots_only_now_and_then(moves):
    assert moves(rng(1).standard_cauchy(500_000)) <= 20


def test_a_signal_that_narrows_early_in_the_record_gets_finer_knots():
    values = rng(1).normal(size=20_000)
    values[10_000:] = np.where(
        rng(2).random(10_000) < 0.02, 1e-4 * values[10_000:], values[10_000:]
    )
    found = fitted(values).estimate().share(-4e-4, 4e-4)
    assert found == pytest.approx(np.mean(np.abs(values) < 4e-4), abs=0.005)


def test_the_last_printed_digit_is_no_step():
    values = ornstein_uhlenbeck(20_000, STEP, seed=1)
    assert fitted(values[:900].round(4)).estimate().step is None
    assert fitted(values[:900].round(2)).estimate().step == pytest.approx(0.01)


def atoms_among(knots, masses, step=0.0):
    hits = np.full(len(knots), 16, np.uint8)
    return find_atoms(np.array(knots, float), np.array(masses, float), hits, step).sum()


def test_even_settings_are_atoms_but_the_levels_of_a_rounded_bell_are_not():
    assert atoms_among(range(5), [1, 1, 1, 1, 1], step=1.0) == 5
    assert atoms_among(range(5), [1, 6, 10, 6, 1], step=1.0) == 0


def test_a_few_uneven_values_are_states_but_dozens_are_a_sensor_that_repeats_itself():
    knots = np.sort(rng(1).normal(size=30))
    assert atoms_among(knots[10:20], np.ones(10)) == 10
    assert atoms_among(knots, np.ones(30)) == 0
