"""Samples, variances and consistent ensembles."""

import gc
from functools import partial

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
import scipy.stats
from models import answer_for, darcy, steady
from reference import SELF, Dense, gathered, order

import hippylib_mud as mud
from hippylib_mud.problems.methods_only import MethodsOnly
from hippylib_mud.problems.synthetic import solve_state

pytestmark = pytest.mark.parallel


def table(model, samples):
    return samples.to_numpy()[:, order(model.prior.Vh)]


@pytest.mark.parametrize("builder", [steady, partial(steady, noise=1e-6), models.correlated, models.laplacian])
@pytest.mark.parametrize("factorize", [None, False])
def test_updated_samples_reproduce_the_observed_density(builder, factorize):
    model, answer, count = builder(), answer_for(builder, True), 4000 if factorize is None else 600
    deviations = table(model, mud.solve(model, factorize=factorize).updated.sample(count, seed=1)) - answer.mud_point
    scores, error = deviations @ answer.kept_jacobian.T, count**-0.5
    assert np.abs(scores.mean(axis=0)).max() < 4.5 * error
    assert np.abs(np.cov(scores.T) - np.eye(answer.rank)).max() < 6 * error
    np.testing.assert_allclose(deviations.var(axis=0), answer.updated.diagonal(), rtol=6.5 * error)


def test_the_observed_covariance_comes_back_through_the_model_itself():
    model = steady(sensors=4, noise=1e-3)
    B, mean = model.misfit.B, mud.readings(model.misfit.B, solve_state(model.problem, model.prior.mean)) + 0.1
    covariance = 1e-6 * (np.eye(4) + 0.8)
    result = mud.solve(hp.Model(model.problem, model.prior, mud.GaussianObservation(B, mean, covariance)))
    data = np.array([mud.readings(B, solve_state(model.problem, m)) for m in result.updated.sample(400, seed=0)])
    np.testing.assert_allclose(data.mean(axis=0), mean, atol=3e-4)
    np.testing.assert_allclose(np.cov(data.T), covariance, atol=4e-7)


def test_posterior_samples_have_the_posterior_covariance():
    model, answer = steady(), answer_for(steady, True)
    deviations = table(model, mud.solve(model).posterior.sample(4000, seed=1)) - answer.map_point
    scores = deviations @ answer.kept_jacobian.T
    d = answer.sigma[: answer.rank] ** 2
    np.testing.assert_allclose(np.mean(scores**2, axis=0), d / (1 + d), rtol=0.1)
    np.testing.assert_allclose(np.mean(deviations**2, axis=0), answer.posterior.diagonal(), rtol=0.1)


def test_an_ensemble_is_a_sequence_of_vectors_that_a_seed_repeats():
    model = steady()
    updated = mud.solve(model).updated
    samples = updated.sample(5, seed=3)
    assert len(list(samples)) == 5
    np.testing.assert_array_equal(gathered(model.prior.Vh, samples[-1]), table(model, samples[3:])[1])
    np.testing.assert_array_equal(samples.to_numpy(), updated.sample(5.0, seed=3).to_numpy())
    assert not np.allclose(updated.sample(5).to_numpy(), updated.sample(5).to_numpy())


@pytest.mark.parametrize(("sensors", "noise"), [(30, 1e-2), (100, 1e-6)])
def test_the_estimated_variance_is_within_its_tolerance_of_the_exact_one(sensors, noise):
    updated = mud.solve(steady(sensors=sensors, cells=56, noise=noise)).updated
    estimate, exact = updated.pointwise_variance().get_local(), updated.pointwise_variance(tolerance=0).get_local()
    assert not np.array_equal(estimate, exact)
    np.testing.assert_allclose(estimate, exact, rtol=0.03)
    assert updated.trace() == pytest.approx(updated.trace(tolerance=0), rel=0.01)


def test_variance_is_right_where_a_sensor_sees_the_parameter_itself():
    V = dl.FunctionSpace(dl.UnitSquareMesh(6, 6), "P", 1)
    problem = hp.PDEVariationalProblem([V, V, V], lambda u, m, p: (u - m) * p * dl.dx, [], [], True)
    misfit = mud.GaussianObservation(mud.observe_points(V, [(0.5, 0.5)]), [1.0], 1e-16)
    variance = mud.solve(hp.Model(problem, hp.BiLaplacianPrior(V, 0.1, 1.0), misfit)).updated.pointwise_variance()
    assert variance.min() == pytest.approx(1e-16, rel=1e-3, abs=0)


PRECISE = partial(darcy, sensors=25, noise=0.004, cells=10)


def test_consistent_samples_match_the_observed_density_where_gaussian_ones_do_not():
    model = PRECISE()
    result = mud.solve(model)
    samples = result.sample_consistent(200, seed=1)
    assert samples.failed == []

    # Independently: stock forward solves, along the dense Jacobian's own singular vectors.
    serial, answer = PRECISE(SELF), answer_for(PRECISE, False)
    dense, back = Dense(serial, linear=False), np.argsort(order(serial.prior.Vh))
    directions = np.linalg.svd(dense.jacobian(answer.map_point[back]) @ dense.root)[0][:, : answer.rank]
    scores = np.array([dense.residual(m[back]) for m in table(model, samples)]) @ directions
    assert np.abs(scores.std(axis=0, ddof=1) - 1).max() < 0.2
    assert np.abs(scores.mean(axis=0)).max() < 0.3

    check = result.check_consistency(samples)
    assert check
    np.testing.assert_allclose(np.abs(check.scores), np.abs(scores), atol=0.01)
    gaussian = result.check_consistency(result.updated.sample(200, seed=1))
    assert not gaussian
    assert gaussian.spread.max() > 3
    assert "NOT consistent" in str(gaussian)
    assert "too crude" in str(result)


@pytest.mark.parametrize(
    "builder",
    [
        partial(darcy, beta=2.0),
        models.rubber,
        lambda: MethodsOnly(darcy(sensors=np.random.default_rng(0).uniform(0.2, 0.8, (9, 2)))),
        lambda: models.whole_field(darcy()),
    ],
)
def test_each_consistent_sample_hits_its_own_target(builder):
    result = mud.solve(builder())
    _, targets = result.updated.sample_with_scores(6, seed=2)
    scores = result.check_consistency(list(result.sample_consistent(6, seed=2))).scores
    np.testing.assert_allclose(scores, targets.T, atol=0.051)
    assert np.abs(result.check_consistency(result.updated.sample(6, seed=2)).scores - targets.T).max() > 0.5


@pytest.mark.parametrize("wrap", [lambda model: model, models.HandWritten])
def test_a_linear_models_consistent_samples_are_the_gaussian_ones(wrap):
    result = mud.solve(wrap(steady()))
    gaussian, targets = result.updated.sample_with_scores(30, seed=1)
    np.testing.assert_array_equal(result.sample_consistent(30, seed=1).to_numpy(), gaussian.to_numpy())
    np.testing.assert_allclose(result.check_consistency(gaussian).scores, targets.T, atol=1e-6)
    assert "Gaussian form" not in str(result)


def test_a_nearly_linear_model_is_not_called_crude():
    model = darcy(noise=1e-4, contrast=0.001)
    model = models.with_prior(model, hp.BiLaplacianPrior(model.prior.Vh, 100.0, 500.0))
    result = mud.solve(model)
    assert result.rank > 0
    assert "probably adequate" in str(result)
    assert result.check_consistency(result.updated.sample(100, seed=0))


def test_samples_that_fail_are_counted_and_kept():
    model = darcy()
    result = mud.solve(model)
    solve, poisoned = model.problem.solveFwd, result.updated.sample(5, seed=1)[3]

    def fails_near_one_sample(state, x):
        if (x[hp.PARAMETER] - poisoned).norm("l2") < 0.9 * (poisoned - result.mud_point).norm("l2"):
            raise RuntimeError("no convergence")
        solve(state, x)

    model.problem.solveFwd = fails_near_one_sample
    with pytest.warns(RuntimeWarning, match="did not reach their targets"):
        samples = result.sample_consistent(5, seed=1)
    assert len(samples) == 5
    assert 3 in samples.failed
    assert result.check_consistency(samples).failed == []  # the user's own solves work on all of them
    check = result.check_consistency(result.updated.sample(5, seed=1))
    assert 3 in check.failed
    assert not check


def test_a_changed_model_is_noticed():
    model = darcy()
    result = mud.solve(model)
    model.misfit.noise_variance *= 4
    with pytest.raises(ValueError, match="have changed"):
        result.sample_consistent(3)


def test_the_verdict_has_its_stated_false_alarm_rate_and_sees_a_real_mismatch():
    generator = np.random.default_rng(0)
    alarms = sum(not mud.Consistency(generator.standard_normal((50, 20)), []) for _ in range(3000))
    assert scipy.stats.binomtest(alarms, 3000, 0.01).pvalue > 0.01
    scores = generator.standard_normal((200, 20))
    assert mud.Consistency(scores * np.r_[1.4, np.ones(19)], []).mismatched == [0]
    assert mud.Consistency(scores + 0.5 * np.eye(20)[7], []).mismatched == [7]


def test_an_ensemble_outlives_its_model():
    samples = mud.solve(steady()).updated.sample(2, seed=0)
    gc.collect()
    assert samples[1].norm("l2") == pytest.approx(np.linalg.norm(samples.to_numpy()[1]))
