"""The MUD point in many parameters, against closed forms and the maximum of the exact updated density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
NORMAL, A, Y = RNG.normal(size=(50_000, 10)), RNG.normal(size=(2, 10)) / 3, np.array([0.5, -0.3])
FEWER = NORMAL[:10_000]


def distance(problem, expected):
    return np.linalg.norm(problem.mud_point - expected)


@pytest.mark.parametrize("known", [True, False])
def test_a_linear_map_against_the_closed_form(known):
    root, mean = np.eye(10) + np.tri(10, k=-1) / 4, np.arange(10.0)
    x, covariance = mean + NORMAL @ root.T, root @ root.T
    initial = stats.multivariate_normal(mean, covariance) if known else None
    problem = mud.DensityProblem(x, x @ A.T, stats.norm(A @ mean + Y, 0.3), initial)
    assert distance(problem, mean + covariance @ A.T @ np.linalg.solve(A @ covariance @ A.T, Y)) < 0.04
    with pytest.warns(UserWarning, match="Use mud_point"):
        assert 0 <= problem.mud_index < len(x)


def test_a_hundred_parameters_in_very_different_units():
    units, z = np.logspace(-8, 8, 100), np.random.default_rng(1).normal(size=(5000, 100))
    problem = mud.DensityProblem(z * units, z.sum(axis=1), stats.norm(8, 3), stats.norm(0, units))
    assert_allclose(problem.mud_point / units, 0.08, atol=0.005)


def test_a_chain_of_updates():
    steps = [(FEWER @ row, stats.norm(y, 0.3)) for row, y in zip(A, Y, strict=True)]
    assert distance(mud.iterate_updates(FEWER, steps, stats.norm()), np.linalg.pinv(A) @ Y) < 0.06


def test_a_nonlinear_map():
    """Q = λ₀ + λ₁ + sin 1.5λ₂ is N(0, 2) plus a function of one normal, so quadrature gives its density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    observed = stats.norm(1.5, 0.4)

    def model(x):
        return x[..., 0] + x[..., 1] + np.sin(1.5 * x[..., 2])

    def cost(x):
        predicted = weights @ stats.norm.pdf(model(x) - np.sin(1.5 * nodes), 0, np.sqrt(2))
        return x @ x / 2 - observed.logpdf(model(x)) + np.log(predicted)

    problem = mud.DensityProblem(FEWER, model(FEWER), observed, stats.norm())
    assert distance(problem, optimize.minimize(cost, np.zeros(10)).x) < 0.04


@pytest.mark.parametrize("shapes", [np.arange(2.0, 10), np.r_[1, 1, np.arange(2.0, 8)]])
def test_a_skewed_initial_density_whose_peak_may_lie_on_a_bound(shapes):
    """A sum of gamma variables is a gamma variable."""
    initial, predicted = stats.gamma(shapes), stats.gamma(shapes.sum())
    x, observed = initial.rvs((20_000, 8), random_state=0), stats.norm(shapes.sum() + 3, 1.5)
    exact = optimize.minimize(
        lambda x: predicted.logpdf(x.sum()) - observed.logpdf(x.sum()) - initial.logpdf(x).sum(),
        shapes,
        bounds=[(1e-9, None)] * 8,
    )
    assert distance(mud.DensityProblem(x, x.sum(axis=1), observed, initial), exact.x) < 0.05
    with pytest.raises(mud.PredictabilityError, match="Pass initial="):
        _ = mud.DensityProblem(x, x.sum(axis=1), observed).mud_point


def test_a_peak_on_a_kink():
    """For a given weighted sum, Laplace densities are greatest with all of it in the heaviest parameter."""
    x = stats.laplace.rvs(size=(20_000, 8), random_state=0)
    qoi = x @ np.r_[1, np.full(7, 0.5)]
    point = mud.DensityProblem(x, qoi, stats.norm(2, 0.3), stats.laplace()).mud_point
    assert_allclose(point, np.r_[2, np.zeros(7)], atol=0.1)


def test_fractions_that_sum_to_one():
    """Given the first fraction, the others share the rest as at the mode of their own Dirichlet density."""
    alpha, observed = np.arange(2.0, 10), stats.beta(5, 55)
    x = stats.dirichlet.rvs(alpha, 20_000, random_state=0)
    grid = np.linspace(0.01, 0.5, 10_000)
    first = grid[np.argmax(observed.logpdf(grid) - 6 * np.log(1 - grid))]  # the other six free ones scale by 1 − λ₀
    expected = np.r_[first, (1 - first) * (alpha[1:] - 1) / (alpha[1:] - 1).sum()]
    assert distance(mud.DensityProblem(x, x[:, 0], observed, stats.dirichlet(alpha)), expected) < 0.01


def test_a_flat_initial_density_gives_a_point_of_the_ridge():
    x = np.random.default_rng(0).random((20_000, 10))
    problem = mud.DensityProblem(x, x[:, :2], stats.norm([0.4, 0.6], 0.1))
    assert_allclose(problem.mud_point[:2], [0.4, 0.6], atol=0.03)


def test_in_two_parameters_it_is_the_best_sample():
    problem = mud.DensityProblem(FEWER[:, :2], FEWER[:, 0], stats.norm(0.5, 0.3))
    assert np.array_equal(problem.mud_point, problem.samples[problem.mud_index])


def test_a_model_too_rough_for_the_samples_is_refused():
    qoi = FEWER[:, 0] + np.sin(5 * FEWER[:, 1:4].prod(axis=1))
    problem = mud.DensityProblem(FEWER, qoi, stats.norm(0.5, 0.3), stats.norm())
    assert problem.mean(qoi).item() == pytest.approx(0.5, abs=0.02)
    with pytest.raises(mud.PredictabilityError, match="misses the outputs"):
        _ = problem.mud_point
