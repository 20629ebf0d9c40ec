"""Whatever the sums, the answer is a distribution, and its parts agree with each other."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.binned import distribution

from stream_kde import StreamKDE
from stream_kde.density import Atom, Distribution
from stream_kde.density.newton import errors_of, newton_step
from stream_kde.density.penalty import lay_penalty

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def awkward(seed):
    """Clusters of any size, scale and weight, with empty blocks, atoms and every option."""
    rng = np.random.default_rng(seed)
    laws = [rng.standard_normal, rng.standard_cauchy, rng.random, rng.standard_exponential]
    clusters = [
        rng.normal() * 10 ** rng.uniform(-2, 9 * rng.random())
        + 10 ** rng.uniform(-4, 2) * laws[rng.integers(4)](int(200 ** rng.random()))
        for _ in range(rng.integers(1, 4))
    ]
    knots, options = np.concatenate(clusters), {}
    if rng.random() < 0.3:
        options["step"] = 10 ** rng.uniform(-3, 1)
        knots = np.round(knots / options["step"]) * options["step"]
    if rng.random() < 0.2:
        options["circular"], knots = (0.0, 360.0), knots % 360
    knots = np.unique(knots)
    shape = rng.integers(1, 34), knots.size
    blocks = rng.lognormal(0, rng.uniform(0, 6), shape) * (rng.random(shape) < rng.random())
    blocks[rng.integers(shape[0]), rng.integers(shape[1])] += 1
    knots, blocks = knots[blocks.any(axis=0)], blocks.compress(blocks.any(axis=0), axis=1)
    return Distribution(knots, blocks, rng.random(knots.size) < rng.choice([0, 0.1]), **options)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
@example(608)  # a lone knot beside a tight cluster
def test_any_sums_give_a_true_distribution(seed):
    found = awkward(seed)
    x, pdf = found.curve(10**6)
    assert np.all(pdf >= 0)
    assert np.all(np.diff(x) > 0)
    assert np.trapezoid(pdf, x) + sum(atom.mass for atom in found.atoms) == pytest.approx(1)

    shares = np.linspace(0, 1, 101)
    values = found.quantile(shares)
    rounding = 4 * np.spacing(np.abs(values))
    assert found.share(None, None) == pytest.approx(1)
    low, high = found.band(values)
    assert np.all((low >= 0) & (low <= found.pdf(values)) & (found.pdf(values) <= high))
    assert np.all(np.isfinite(high))
    if found.circular:
        assert np.all((values >= 0) & (values < 360))
        return
    assert np.all((values >= found.knots[0]) & (values <= found.knots[-1]))
    assert np.all(np.diff(values) >= -rounding[1:])
    assert np.all(found.cdf(values + rounding) >= shares - 1e-6)
    assert np.all(1 - found.share(values - rounding, None) <= shares + 1e-9)
    assert found.cdf(values) == pytest.approx(found.share(None, values))
    low, high = found.quantile_interval(shares)
    assert np.all((low <= values + rounding) & (values - rounding <= high))


def test_no_time_held_gives_no_density_and_unknown_quantiles():
    found = StreamKDE().estimate().marginal(0)
    assert found.atoms == ()
    assert found.pdf(1.0) == 0
    assert found.band(1.0) == (0, 0)
    assert np.isnan([found.cdf(1.0), found.quantile(0.5), *found.quantile_interval(0.5)]).all()
    assert found.curve()[0].size == 0


def test_one_reading_is_an_atom():
    found = distribution([3.5])
    assert found.atoms == (Atom(3.5, 1.0),)
    assert found.quantile([0, 0.5, 1]).tolist() == [3.5] * 3
    assert found.quantile_interval(0.5) == (3.5, 3.5)


@pytest.mark.parametrize("blocks", [1, 5])
def test_five_readings_give_one_hump_around_them(blocks):
    found = distribution([19.2, 20.1, 20.4, 21.0, 21.9], blocks=blocks)
    slopes = np.sign(np.diff(found.pdf(np.linspace(19.3, 21.8, 50))))
    assert np.count_nonzero(np.diff(slopes)) == 1
    assert found.quantile([0.05, 0.5, 0.95]) == pytest.approx([19.3, 20.5, 21.8], abs=0.4)


def test_only_atoms_give_steps():
    found = distribution([0, 0, 0, 1], atoms=[0, 1])
    assert found.cdf([-1, 0, 0.5, 1]).tolist() == [0, 0.75, 0.75, 1]
    assert found.quantile([0, 0.75, 0.76, 1]).tolist() == [0, 0, 1, 1]
    assert found.curve()[0].size == 0


@pytest.mark.parametrize("place", [-20.0, 0.3, 20.0])
def test_cdf_jumps_at_an_atom_and_samples_land_on_it(place):
    values = np.random.default_rng(1).normal(size=6000)
    values[::3] = place
    found = distribution(values, atoms=[place])
    assert found.atoms[0].mass == pytest.approx(1 / 3, abs=0.003)
    assert found.cdf(place) - found.cdf(place - 1e-9) == pytest.approx(found.atoms[0].mass)
    draws = found.sample(20_000, seed=2)
    assert np.mean(draws == place) == pytest.approx(1 / 3, abs=0.015)
    assert np.mean(draws <= 1) == pytest.approx(found.cdf(1), abs=0.015)
    assert np.array_equal(draws, found.sample(20_000, seed=2))


@pytest.mark.parametrize("sign", [1, -1])
def test_cdf_runs_from_0_to_1_where_readings_lie_beyond_the_outer_level(sign):
    knots, seconds = np.r_[0, 0.1, 0.2, 1:40], np.r_[1, 6, 30, np.ones(39)]
    line = Distribution(sign * knots[::sign], seconds[None, ::sign].copy(), knots < 0, step=1.0)
    assert line.cdf([-np.inf, np.inf]) == pytest.approx([0, 1])


def test_cdf_is_the_integral_of_pdf_but_for_the_readings_noise():
    found = distribution(np.random.default_rng(3).gamma(3, size=3000))
    x = np.linspace(1, 4, 20_001)
    assert found.cdf(4) - found.cdf(1) == pytest.approx(np.trapezoid(found.pdf(x), x), abs=0.01)


def test_answers_take_the_shape_of_the_question():
    found = distribution(np.random.default_rng(4).normal(size=200))
    for ask in (found.pdf, found.cdf, found.quantile):
        assert isinstance(ask(0.5), float)
        assert ask([[0.1, 0.5, 0.9]]).shape == (1, 3)
    for ask in (found.band, found.quantile_interval):
        assert all(isinstance(limit, float) for limit in ask(0.5))
    assert found.cdf([-np.inf, np.inf]) == pytest.approx([0, 1])
    assert np.isnan([found.pdf(np.nan), found.cdf(np.nan)]).all()


def test_a_percentage_for_a_share_is_refused():
    found = distribution([1, 2, 4])
    with pytest.raises(ValueError, match="between 0 and 1"):
        found.quantile(95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        found.band(2, level=95)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9), (-1.8, 32)])
def test_units_change_nothing_else(scale, offset):
    values = np.random.default_rng(5).lognormal(0, 0.5, 500)
    plain, moved = distribution(values), distribution(scale * values + offset)
    x = plain.quantile(np.linspace(0.01, 0.99, 30))
    assert abs(scale) * moved.pdf(scale * x + offset) == pytest.approx(plain.pdf(x), rel=2e-3)


def test_values_apart_only_near_zero_keep_their_mass():
    rng = np.random.default_rng(8)
    found = distribution(np.append(rng.normal(size=300), 1e-100 * rng.normal(size=100)))
    assert found.cdf(0.05) - found.cdf(-0.05) == pytest.approx(0.25 + 0.75 * 0.04, abs=0.03)


def test_a_short_curve_keeps_every_mode_and_its_mass():
    rng = np.random.default_rng(6)
    found = distribution(rng.normal(size=6000) + rng.choice([0, 1e3, 1e6], 6000))
    x, pdf = found.curve(100)
    assert x.size == 100
    assert pdf == pytest.approx(found.pdf(x))
    assert np.trapezoid(pdf, x) == pytest.approx(1, abs=0.02)


def test_the_banded_solver_matches_a_dense_one():
    rng = np.random.default_rng(7)
    nodes = np.cumsum(rng.uniform(0.5, 2, 30))
    rows, diagonal, weights = lay_penalty(nodes)[0], rng.random(30), rng.random(27)
    dense = np.array([np.pad(row, (j, 26 - j)) for j, row in enumerate(rows.T)])
    assert dense @ nodes**2 == pytest.approx(np.zeros(27), abs=1e-9)
    assert lay_penalty(np.arange(4.0))[0][:, 0] == pytest.approx([-1, 3, -3, 1])

    noise, factor = rng.normal(size=(30, 5)), np.empty((30, 4))
    logs, mass, hessian = np.zeros(30), diagonal * rng.uniform(0.9, 1.1, 30), np.diag(diagonal)
    hessian += dense.T * weights @ dense
    newton_step(logs, diagonal.copy(), diagonal, mass, rows, weights, factor)
    assert logs == pytest.approx(np.linalg.solve(hessian, mass - diagonal), abs=1e-6)
    assert errors_of(factor, noise) == pytest.approx(np.linalg.solve(hessian, noise), abs=1e-6)
