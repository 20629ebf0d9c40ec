"""Closed blocks are packed into whole numbers, and keep their exact totals."""

import numpy as np
import pytest
from support.fitting import fitted

from stream_kde.clock.held import Held
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.probes import Probes

LEVELS = np.arange(6.0)


def levels_held(seed, size=100 * 1024):
    """Levels whose shares range over five decades, and change as the record goes on."""
    rng = np.random.default_rng(seed)
    chances = 10.0**-LEVELS / (10.0**-LEVELS).sum()
    values = rng.choice(LEVELS, size, p=chances)
    values[size // 2 :] = LEVELS[-1] - values[size // 2 :]
    values[: LEVELS.size] = LEVELS
    clocks = np.append(0, rng.exponential(1, size).cumsum())
    return Held(values[:, None], clocks[:-1], clocks, np.arange(0, size + 1, 1024))


@pytest.mark.parametrize("window", [None, 30_000.0, 70_000.0])
def test_each_block_holds_the_time_that_each_level_had_in_it(window):
    held, bank = levels_held(1), Bank.new(Lattice.new(1), window)
    bank.absorb(held)
    edges = np.append(bank.blocks["clock"][: bank.closed + 1], bank.clock)
    for level in LEVELS:
        so_far = np.append(0, (np.diff(held.clocks) * (held.values[:, 0] == level)).cumsum())
        naive = np.diff(np.interp(edges, held.clocks, so_far))
        kept = bank.table()[:, bank.lattice.knots[0] == level].ravel()
        assert kept == pytest.approx(naive, abs=2e-4 * naive.max())
        assert kept.sum() == pytest.approx(naive.sum(), rel=1e-4 if window else 1e-7)
        assert ((kept > 0) == (naive > 0)).all()


def test_sums_of_either_sign_keep_their_total_as_blocks_merge():
    held, probes = levels_held(1), Probes.new(LEVELS[:, None], [4], np.array([[3.0]]))
    held, bank = held.with_values(5 * np.sin(held.times / 900)[:, None]), Bank.new(probes)
    bank.absorb(held)
    whole = Held(held.values, held.times, held.clocks, held.edges[[0, -1]])
    naive = np.diff(held.clocks) @ probes.place(whole, np.inf, False)[0].shares
    assert bank.table().sum(axis=0) == pytest.approx(naive, rel=1e-5)


def test_a_switch_has_its_exact_share():
    values = (np.arange(200_001) % 10 < 3).astype(float)
    assert fitted(values).estimate().share(1, 1) == pytest.approx(60_001 / 200_001, rel=1e-7)


def test_moving_the_knots_adds_nothing_to_the_open_piece():
    values = np.random.default_rng(1).standard_cauchy(200_000)
    bank = fitted(values).estimate()._state.sums.bank
    so_far = bank.terms.move_rows(bank.open_block[None])[0] - bank.batch_means.before
    far = Held(1e3 * values[:1024, None], np.arange(1024.0), np.arange(1025.0), np.array([0, 1024]))
    bank.move_to(bank.lattice.refitted(bank.totals(), far), bank.table())
    after = bank.terms.move_rows(bank.open_block[None])[0] - bank.batch_means.before
    assert after == pytest.approx(so_far, abs=1e-5 * bank.open_block.sum())


def test_a_steady_signal_seldom_moves_its_knots_as_windows_pass():
    random, bank, moments = np.random.default_rng(1), Bank.new(Lattice.new(1), 102_400.0), set()
    for window in range(30):
        clocks = 102_400.0 * window + np.arange(102_401.0)
        edges = np.arange(0, clocks.size, 1024)
        bank.absorb(Held(random.uniform(size=(102_400, 1)), clocks[:-1], clocks, edges))
        moments.add(float(bank.lattice.axes["chosen"][0]))
    assert len(moments) <= 5, moments
