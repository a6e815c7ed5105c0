"""No diagnostic reassures without evidence."""

from functools import partial
from types import SimpleNamespace

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
from models import conduction, darcy, own_data, poisson, spread_prior, steady, three_sensors
from reference import SELF, Dense

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import field, scatter, solve_state

pytestmark = pytest.mark.parallel


def predicted_root(builder):
    """R, such that the initial density's data have the covariance R Rᵀ."""
    dense = Dense(builder(SELF), linear=True)
    unwhitened = dense.jacobian(dense.mean) @ dense.root
    misfit = dense.singles[0]
    if isinstance(misfit, mud.GaussianObservation):
        return np.linalg.cholesky(misfit.dense_covariance) @ unwhitened
    return np.sqrt(misfit.noise_variance) * unwhitened


def updated_variances(root, observed):
    """Those of the update's data, by dense algebra."""
    color = np.linalg.cholesky(observed)
    directions, sigma, _ = np.linalg.svd(np.linalg.solve(color, root), full_matrices=False)
    return np.sum((color @ directions * np.minimum(sigma, 1)) ** 2, axis=1)


def specimens(root, count, noise=0.0):
    """Readings of specimens with half the initial spread."""
    generator = np.random.default_rng(0)
    table = generator.standard_normal((count, root.shape[1])) @ root.T / 2
    return table + noise * table.std() * generator.standard_normal(table.shape)


def fitted(model, table):
    return hp.Model(model.problem, model.prior, mud.GaussianObservation.from_samples(model.misfit.B, table))


def test_a_table_that_a_gaussian_serves_keeps_its_spread():
    builder = partial(steady, sensors=5)
    model, table = builder(), specimens(predicted_root(builder), 100)
    result = mud.solve(fitted(model, table))
    np.testing.assert_allclose(own_data(model, result.updated.sample(300, 0)).std(axis=0), table.std(axis=0), rtol=0.15)
    assert "reproduces 100% of the observed variance" in str(result)


@pytest.mark.parametrize(
    "fault", ["nearly as many readings as specimens", "a mode that the initial density finds rare"]
)
def test_a_table_whose_spread_would_collapse_is_refused(fault):
    builder = partial(steady, sensors=58 if "many" in fault else 5)
    root = predicted_root(builder)
    table = specimens(root, 60, noise=0.3 if "many" in fault else 0.0)
    if "rare" in fault:
        rarest = np.linalg.svd(root)[0][:, -1]
        table += 2 * table.std() * np.outer(np.random.default_rng(1).standard_normal(60), rarest)
    assert np.min(updated_variances(root, np.cov(table.T)) / table.var(axis=0, ddof=1)) < 0.7**2
    with pytest.raises(ValueError, match=r"of the table's spread.*mud\.Population"):
        mud.solve(fitted(builder(), table))


def under_loads(tables):
    """One experiment for each table, all alike, with five sensors of its own."""
    first = steady()
    V = first.prior.Vh
    misfits = []
    for shift, table in enumerate(tables):
        B = mud.observe_points(V, scatter(5, 2, seed=0) + shift / 100)
        loose = mud.GaussianObservation(B, np.zeros(5), 100.0)
        misfits.append(loose if table is None else mud.GaussianObservation.from_samples(B, table))
    return hp.Model(models.Experiments([first.problem] * len(tables)), first.prior, hp.MultiStateMisfit(misfits))


def test_tables_that_are_fitted_one_load_at_a_time_are_refused():
    table = specimens(predicted_root(partial(steady, sensors=5)), 100)
    for tables in ([table] * 3, [table, table[:80], table[20:90]], [5 * table, None]):
        with pytest.raises(ValueError, match=r"of the table's spread.*mud\.Population"):
            mud.solve(under_loads(tables))
    assert mud.solve(under_loads([table, None])).rank == 5


@pytest.mark.parametrize("method", ["auto", "double-pass"])
@pytest.mark.parametrize("builder", [partial(steady, sensors=150), models.correlated])
def test_the_summary_tells_the_share_of_the_observed_variance(builder, method):
    model = builder()
    observed = (
        model.misfit.dense_covariance if builder is models.correlated else model.misfit.noise_variance * np.eye(150)
    )
    share = np.mean(updated_variances(predicted_root(builder), observed) / observed.diagonal())
    result = mud.solve(model, method)
    assert share < 0.9
    assert result.reproduced == pytest.approx(share, abs=0.01)
    assert f"reproduces {result.reproduced:.0%} of the observed variance" in str(result)


def clipped(mean):
    """Linear, except where the parameter is negative. Only some samples reach that."""
    model = poisson(
        form=models.source_form(lambda u, m: dl.conditional(m > 0, m, 0)), data=np.array([3, 4, 3.5]) * mean / 60
    )
    return models.with_prior(model, spread_prior(model.prior.Vh, 1.0, mean))


@pytest.mark.parametrize("builder", [partial(darcy, noise=0.03), partial(clipped, 1.0)])
def test_the_gaussian_form_is_called_crude_whatever_the_draws(builder):
    """A seed changes the draws as another number of ranks does."""
    model = builder()
    results = [mud.solve(model, seed=seed) for seed in range(8)]
    assert not results[0].check_consistency(results[0].updated.sample(100, seed=0))
    assert [str(result) for result in results if "too crude" not in str(result)] == []


def test_the_gaussian_form_has_no_verdict_without_a_sampler():
    model = darcy()
    stock = model.prior
    model.prior = SimpleNamespace(R=stock.R, Rsolver=stock.Rsolver, cost=stock.cost, grad=stock.grad, mean=stock.mean)
    result = mud.solve(model)
    assert np.isnan(result.nonlinearity)
    assert "Gaussian form   not tried" in str(result)


@pytest.mark.parametrize("wrap", [lambda model: model, models.HandWritten])
def test_a_wider_variance_is_noticed_where_the_misfit_is_zero(wrap):
    model = poisson(data=(0, 0, 0))
    result = mud.solve(wrap(model))
    model.misfit.noise_variance = 1e-4
    with pytest.raises(ValueError, match="have changed"):
        result.sample_consistent(3)


@pytest.mark.parametrize("wrap", [lambda model: model, models.HandWritten])
def test_a_linear_result_is_not_sampled_against_other_data(wrap, shared_path):
    mud.solve(wrap(poisson())).save(shared_path / "run.h5")
    assert len(mud.load(shared_path / "run.h5", wrap(poisson())).sample_consistent(3)) == 3
    with pytest.raises(ValueError, match="have changed"):
        mud.load(shared_path / "run.h5", wrap(poisson(data=(0.03, 0.05, 0.035)))).sample_consistent(3)


def test_samples_do_not_run_away_after_targets_that_the_model_cannot_reach():
    """The state is positive at any conductivity, but 8% of the observed density is negative at each sensor."""
    model = poisson(form=conduction)
    V = model.prior.Vh
    data = mud.readings(model.misfit.B, solve_state(model.problem, field("0", V)))
    result = mud.solve(hp.Model(model.problem, spread_prior(V, 3.0), three_sensors(V, data, (0.7 * data.mean()) ** 2)))
    with pytest.warns(RuntimeWarning, match="did not reach their targets"):
        samples = result.sample_consistent(60, seed=0)
    drawn = result.updated.sample(60, seed=0)
    moves = [np.sqrt(2 * result.model.prior.cost(samples[i] - drawn[i])) for i in range(60)]  # in initial deviations
    informed = result.space.layout.inner(result.updated.dual_directions, samples.block - drawn.block)
    assert np.linalg.norm(informed, axis=0).max() < 5  # those that hit may have been drawn again in the others
    assert max(moves[i] for i in samples.failed) < 5
    assert np.mean([moves[i] for i in samples.failed]) < 2
