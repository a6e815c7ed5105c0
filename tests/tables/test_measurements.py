"""An update from measurements has the spread of the specimens that were measured, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")

SAMPLES = np.random.default_rng(0).normal(size=(20_000, 3))


def specimens(count, seed=1):
    return np.random.default_rng(seed).normal(0.3, 0.5, (count, 3))


def sheet(x, thickness=0.1):
    return np.c_[x[:, 0], x[:, 1], x[:, 1] * np.sin(1.5 * x[:, 0]) + thickness * x[:, 2]]


def assert_recovers(problem, truth):
    assert_allclose(problem.mean(), truth.mean(axis=0), atol=0.04)
    assert_allclose(problem.covariance().diagonal() ** 0.5, truth.std(axis=0), rtol=0.08)


@pytest.mark.parametrize(("count", "thickness"), [(30, 0.1), (100, 0.1), (1000, 0.1), (100, 0.01)])
def test_outputs_near_a_curved_sheet(count, thickness):
    truth = specimens(count)
    assert_recovers(mud.DensityProblem(SAMPLES, sheet(SAMPLES, thickness), sheet(truth, thickness)), truth)


def test_any_order_and_units_and_every_way_in():
    def model(x):
        return sheet(x)[:, [2, 0, 1]] * [1e6, 1, 1e-6]

    truth, other = specimens(100), specimens(100, seed=2)
    problem = mud.DensityProblem(SAMPLES, model(SAMPLES), mud.estimate_density(model(truth)))
    assert_recovers(problem, truth)
    assert_recovers(problem.with_observed(model(other)), other)
    assert_recovers(mud.iterate_updates(SAMPLES, [(model(SAMPLES), model(truth))], sweeps=2), truth)


def test_the_estimate_is_still_a_density_of_the_outputs():
    def model(x):
        return np.c_[x[:, 0], x[:, 0] ** 2 + 0.05 * x[:, 1]]

    observed = mud.DensityProblem(SAMPLES, model(SAMPLES), model(specimens(1000))).observed
    x = specimens(500, seed=2)
    exact = stats.norm.logpdf(x[:, :2], 0.3, 0.5).sum(axis=1) - np.log(0.05)
    assert np.abs(observed.logpdf(model(x)) - exact).mean() < 0.1


def test_a_sheet_that_cannot_be_flattened_is_refused():
    rotation = np.linalg.qr(np.random.default_rng(5).normal(size=(3, 3)))[0]
    with pytest.warns(mud.PredictabilityWarning, match="does not reproduce the measurements. In it parameter 2"):
        problem = mud.DensityProblem(SAMPLES, sheet(SAMPLES) @ rotation, sheet(specimens(100)) @ rotation)
    with pytest.raises(mud.PredictabilityError):
        problem.covariance()


def test_a_kernel_estimate_that_is_too_smooth_is_refused():
    kde = stats.gaussian_kde(specimens(200)[:, 0], bw_method=1.0)
    with pytest.warns(mud.PredictabilityWarning, match="does not reproduce the measurements"):
        mud.DensityProblem(SAMPLES, SAMPLES[:, 0], kde)


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("count", [12, 100])
def test_sound_updates_are_not_refused(outputs, count):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, A = rng.normal(size=(3000, 12)), rng.normal(size=(12, outputs))
        assert mud.DensityProblem(x, x @ A, rng.normal(0.1, 0.5, (count, 12)) @ A).predictability
