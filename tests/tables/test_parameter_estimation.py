"""Maps for noisy readings against least squares, and iterated updates against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
BOX, NORMAL, NOISE = RNG.uniform(-1, 1, (20_000, 2)), RNG.normal(size=(20_000, 2)), RNG.normal(size=60)
DESIGN = np.c_[np.ones(60), np.linspace(-1, 1, 60)]
DEVIATIONS = np.linspace(0.3, 0.9, 60)
DATA = DESIGN @ [0.2, -0.3] + DEVIATIONS * NOISE


def test_repeated_readings_give_their_mean_and_its_standard_error():
    data = 0.3 + 0.5 * NOISE
    problem = mud.DensityProblem(BOX[:, 0], mud.weighted_mean_error(BOX[:, 0], data, 0.25), stats.norm())
    assert problem.mud_point[0] == pytest.approx(data.mean(), abs=0.005)
    assert problem.covariance().item() == pytest.approx(0.25 / 60, rel=0.08)


def test_the_mean_error_by_hand():
    assert_allclose(mud.weighted_mean_error([[3, 5], [1, 2]], [1, 2], [4, 9]), [[np.sqrt(2)], [0]])


def test_the_mean_error_of_correlated_noise_is_standard_normal():
    covariance = 0.8 ** np.abs(np.subtract.outer(range(5), range(5)))
    noise = np.random.default_rng(1).multivariate_normal(np.zeros(5), covariance, 20_000)
    assert mud.weighted_mean_error(noise, np.zeros(5), covariance).var() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("stride", [1, 8])  # the iterative and the direct SVD
def test_principal_components_give_weighted_least_squares(stride):
    design, data, deviations = DESIGN[::stride], DATA[::stride], DEVIATIONS[::stride] * stride**-0.5
    qoi = mud.principal_components(BOX @ design.T, data, deviations**2, 2)
    problem = mud.DensityProblem(BOX, qoi, stats.norm())
    covariance = np.linalg.inv(design.T / deviations**2 @ design)
    fit = covariance @ (design.T / deviations**2 @ data)
    assert qoi[:, 0].var() > qoi[:, 1].var()
    assert_allclose(problem.mean(), fit, atol=0.015)
    assert_allclose(problem.covariance(), covariance, atol=0.12 * covariance.max())
    assert_allclose(problem.mud_point, fit, atol=np.sqrt(covariance.max()) / 2)


def test_bad_readings():
    with pytest.raises(ValueError, match="vary in only 2"):
        mud.principal_components(BOX @ DESIGN.T, DATA, 1, 3)
    with pytest.raises(ValueError, match="vary in only 0"):
        mud.principal_components(np.ones((50, 60)), DATA, 1, 1)
    with pytest.raises(ValueError, match="60 columns and data has 59"):
        mud.weighted_mean_error(BOX @ DESIGN.T, DATA[1:], 1)
    with pytest.raises(ValueError, match="noise_covariance is not positive definite"):
        mud.weighted_mean_error(BOX @ DESIGN.T, DATA, 0)


def test_sweeps_match_two_observed_densities_at_once():
    A = np.array([[1, 0], [0.8, 0.6]])
    qoi = NORMAL @ A.T
    steps = [(qoi[:, 0], stats.norm(0.3, 0.5)), (qoi[:, 1], stats.norm(0.7, 0.6))]
    problem = mud.iterate_updates(NORMAL, steps, initial=stats.norm())
    assert_allclose(problem.mean(qoi), [0.3, 0.7], atol=0.015)
    assert_allclose(problem.covariance(qoi).diagonal(), [0.25, 0.36], rtol=0.04)
    assert_allclose(A @ problem.mud_point, [0.3, 0.7], atol=0.1)
    # One sweep leaves the first output at 0.3 + 0.46 · 0.2 / 0.52, by the linear-Gaussian formula.
    assert_allclose(mud.iterate_updates(NORMAL, steps, sweeps=1).mean(qoi), [0.477, 0.7], atol=0.02)


def test_batches_of_readings_locate_two_parameters():
    batches = slice(0, 30), slice(30, 60)
    steps = [(mud.weighted_mean_error(BOX @ DESIGN[b].T, DATA[b], 0.25), stats.norm()) for b in batches]
    zero_errors = np.linalg.solve([DESIGN[b].sum(axis=0) for b in batches], [DATA[b].sum() for b in batches])
    assert_allclose(mud.iterate_updates(BOX, steps).mud_point, zero_errors, atol=0.04)


def test_steps_that_cannot_all_hold():
    x = NORMAL[:2000, 0]
    with pytest.raises(mud.PredictabilityError, match="contradict"):
        mud.iterate_updates(x, [(x, stats.norm(0, 0.5)), (x, stats.norm(0.15, 0.5))])
    with pytest.warns(mud.PredictabilityWarning), pytest.raises(mud.PredictabilityError, match=r"steps\[1\]"):
        mud.iterate_updates(x, [(x, stats.uniform(-1, 1)), (x, stats.uniform(0, 1))])
    with pytest.raises(ValueError, match="pairs"):
        mud.iterate_updates(x, [x, stats.norm()])
