"""The default density estimate against densities that are known exactly."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")


class TwoParts:
    """A mixture of two frozen distributions, with their `rvs` and `logpdf` interface."""

    def __init__(self, first, second, share):
        self.first, self.second, self.share = first, second, share

    def rvs(self, size, random_state):
        first, second = (part.rvs(size, random_state=random_state) for part in (self.first, self.second))
        return np.where(random_state.random(size) < self.share, first, second)

    def logpdf(self, x):
        return np.log(self.share * self.first.pdf(x) + (1 - self.share) * self.second.pdf(x))


TWO_SCALES = TwoParts(stats.norm(0, 0.1), stats.norm(30, 2), 0.3)
TWO_BOXES = TwoParts(stats.uniform(0, 1), stats.uniform(5, 1), 0.5)


def draw(distribution, size, seed=0):
    return distribution.rvs(size, random_state=np.random.default_rng(seed))


@pytest.mark.parametrize(
    "truth",
    [
        stats.norm(),
        stats.uniform(),
        stats.expon(),
        stats.cauchy(),
        stats.lognorm(2),
        stats.arcsine(),
        TWO_SCALES,
        TWO_BOXES,
    ],
)
def test_one_variable(truth):
    for seed in range(3):
        x = draw(truth, 20_000, seed)
        assert np.abs(mud.estimate_density(x).logpdf(x) - truth.logpdf(x)).mean() < 0.05


def test_no_sag_at_a_boundary_and_no_mass_beyond_it():
    assert_allclose(
        mud.estimate_density(draw(stats.uniform(), 20_000)).pdf([-0.01, 0.001, 0.999, 1.01]),
        [0, 1, 1, 0],
        atol=0.06,
    )
    assert mud.estimate_density(draw(TWO_BOXES, 2000)).pdf([2, 3, 4]).max() < 1e-3


@pytest.mark.parametrize("size", [6, 40, 3000])
def test_integrates_to_one(size):
    grid = np.linspace(-40, 40, 200_001)
    assert integrate.trapezoid(mud.estimate_density(draw(stats.gumbel_r(), size)).pdf(grid), grid) == pytest.approx(
        1, abs=1e-3
    )


def test_integrates_to_one_in_two_variables_with_heavy_tails():
    density = mud.estimate_density(draw(stats.multivariate_t([0, 0], df=1), 5000))
    t = np.linspace(-12, 12, 601)
    points = np.stack(np.meshgrid(np.sinh(t), np.sinh(t)), axis=-1).reshape(-1, 2)
    areas = np.outer(np.cosh(t), np.cosh(t)).ravel() * (t[1] - t[0]) ** 2
    assert density.pdf(points) @ areas == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(("dimension", "error"), [(2, 0.1), (3, 0.12), (5, 0.2)])
def test_a_curved_ridge(dimension, error):
    u = draw(stats.norm(), (8000, dimension))
    x = u.copy()
    x[:, 1] = u[:, 0] ** 2 + 0.5 * u[:, 1]
    truth = stats.norm.logpdf(u).sum(axis=1) - np.log(0.5)
    assert np.abs(mud.estimate_density(x).logpdf(x) - truth).mean() < error


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_outliers_do_not_disturb_the_bulk(dimension):
    x = draw(stats.norm(), (5000, dimension))
    density = mud.estimate_density(np.r_[x, 1e12 * x[:3]])
    assert np.abs(density.logpdf(x) - stats.norm.logpdf(x).sum(axis=1)).mean() < 0.07


@pytest.mark.parametrize("dimension", [1, 2])
def test_weights(dimension):
    x = draw(stats.uniform(-6, 12), (40_000, dimension))
    truth = stats.norm.logpdf(x).sum(axis=1)
    error = mud.estimate_density(x, np.exp(truth)).logpdf(x) - truth
    assert np.average(np.abs(error), weights=np.exp(truth)) < 0.05


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(8, 400), st.integers(0, 10**6))
def test_units_do_not_matter(dimension, size, seed):
    rng = np.random.default_rng(seed)
    x, units = rng.gamma(2, size=(size, dimension)), 10 ** rng.uniform(-12, 12, dimension)
    y = (x + 100) * units
    expected = mud.estimate_density(x).logpdf(x) - np.log(units).sum()
    assert_allclose(mud.estimate_density(y).logpdf(y), expected, atol=1e-4)


def test_an_estimate_can_be_stored():
    x = draw(stats.norm(), (100, 2))
    density = mud.estimate_density(x)
    assert np.array_equal(pickle.loads(pickle.dumps(density)).pdf(x), density.pdf(x))


X = draw(stats.norm(), 100)


@pytest.mark.parametrize(
    ("values", "weights", "message"),
    [
        (np.c_[X, np.full(100, 0.1)], None, "Column 1 of values is constant"),
        (np.c_[X, 3 * X + 1], None, "Column 1 of values is a linear function"),
        (X > 0, None, "fewer than 5 distinct"),
        (X[:4], None, "too few"),
        (X, 10.0 ** np.arange(100), "too few"),
        (X, X, "non-negative"),
        (X, np.ones(99), "must have 100 entries"),
        (np.stack([X, X]), None, "Rows must be samples"),
        ([], None, "one row for each sample"),
    ],
)
def test_bad_input(values, weights, message):
    with pytest.raises(ValueError, match=message):
        mud.estimate_density(values, weights)
