"""Populations of a few scalars, against statsmodels, dense algebra and known specimens."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scalars import (
    DAYS,
    LINE,
    compute_deflection,
    fit_deflections,
    fit_lines,
    fit_table,
    simulate_deflections,
    simulate_lines,
)

import hippylib_mud as mud


def get_figures(prediction):
    return [prediction.mean.value, prediction.std.value, prediction.quantile(0.01).at_least()]


@pytest.mark.parametrize(("count", "gap_fraction"), [(18, 0), (30, 0.2), (60, 0.5)])
def test_linear_fit_matches_statsmodels(count, gap_fraction):
    table = simulate_lines(count, count, gap_fraction)
    rows, columns = np.nonzero(~np.isnan(table))
    expected = sm.MixedLM(table[rows, columns], LINE[columns], rows, LINE[columns]).fit(method="powell", ftol=1e-10)
    population, deviations = fit_lines(table).population, np.sqrt(expected.cov_re.diagonal())
    np.testing.assert_allclose((population.mean - expected.fe_params) / expected.bse_fe, 0, atol=0.02)
    np.testing.assert_allclose(population.std, deviations, rtol=0.02)
    np.testing.assert_allclose(population.correlation, expected.cov_re / np.outer(deviations, deviations), atol=0.03)
    np.testing.assert_allclose(population.noise_variance, expected.scale, rtol=0.02)


def test_log_likelihood_is_the_dense_restricted_one_plus_the_penalty():
    table, initial = simulate_lines(12, 0, 0.2), np.array([1e4, 1e3])
    result = fit_lines(table)
    population, is_read = result.population, ~np.isnan(table).ravel()
    covariance = population.correlation * np.outer(population.std, population.std)
    marginal = np.kron(np.eye(12), LINE @ covariance @ LINE.T + np.diag(population.noise_variance))
    design = np.tile(LINE * np.sqrt(initial), (12, 1))[is_read]
    contrasts = scipy.linalg.null_space(design.T)
    density = scipy.stats.multivariate_normal(cov=contrasts.T @ marginal[np.ix_(is_read, is_read)] @ contrasts)
    restricted = (
        density.logpdf(contrasts.T @ table.ravel()[is_read]) - np.linalg.slogdet(2 * np.pi * design.T @ design)[1] / 2
    )
    ratios = scipy.linalg.eigvalsh(covariance, np.diag(initial))
    assert population.log_likelihood == pytest.approx(
        restricted + 0.1 * np.sum(np.log(ratios**0.5 / (1 + ratios))), abs=0.02
    )
    assert result.history[-1].cost == -population.log_likelihood


def test_correlated_scalars_keep_their_spread():
    generator, temperatures = np.random.default_rng(0), np.linspace(330, 400, 8)
    energy = generator.normal(60, 3, 60)
    parameters = np.c_[energy / (8.314e-3 * 365) + generator.normal(0, 0.1, 60), energy]
    design = np.c_[np.ones(8), -1 / (8.314e-3 * temperatures)]
    table = parameters @ design.T + generator.normal(0, 0.05, (60, 8))
    result = fit_table(lambda m: design @ m, {"ln A": 19, "Ea": 58}, [9, 100.0], table)
    assert result.predict(lambda m: m[1], seed=1).std.value == pytest.approx(energy.std(ddof=1), rel=0.1)
    assert result.population.correlation[0, 1] == pytest.approx(np.corrcoef(parameters.T)[0, 1], abs=0.003)
    assert "parameter ln A and parameter Ea: correlation 0.99" in str(result.population)


@given(st.integers(0, 1000))
def test_linear_change_of_the_parameters_leaves_predictions_unchanged(seed):
    generator = np.random.default_rng(seed)
    change = np.linalg.qr(generator.standard_normal((2, 2)))[0] * 10 ** generator.uniform(-2, 2, 2)[:, None]
    table, inverse = simulate_lines(20, seed, 0.1), np.linalg.inv(change)
    changed = fit_lines(table, LINE @ inverse, change @ [200, 0], change @ np.diag([1e4, 1e3]) @ change.T)
    expected = get_figures(fit_lines(table).predict(lambda m: m[0] + 5 * m[1], seed=0))
    np.testing.assert_allclose(
        get_figures(changed.predict(lambda m: [1, 5] @ inverse @ m, seed=0)), expected, rtol=5e-3
    )


def test_shift_of_the_abscissa_leaves_predictions_unchanged():
    table, figures = simulate_lines(30, 0), []
    for shift in (0, 2000):
        result = fit_lines(table, np.c_[np.ones(10), DAYS + shift], covariance=[1e4 + 1e3 * shift**2, 1e3])
        figures.append(get_figures(result.predict(lambda m, day=12 + shift: m[0] + day * m[1], seed=0)))
    np.testing.assert_allclose(*figures, rtol=0.02)


@pytest.mark.parametrize("covariance", [[1e4, 0], np.diag([1e4, 0])])
def test_initial_variance_of_zero_fixes_a_parameter(covariance):
    generator = np.random.default_rng(0)
    table = generator.normal(250, 25, (20, 1)) + 10 * DAYS + generator.normal(0, 5, (20, 10))
    population = fit_lines(table, mean=[200, 10.0], covariance=covariance).population
    residuals = table - 10 * DAYS
    expected = residuals.mean(axis=1).var(ddof=1) - residuals.var(axis=1, ddof=1).mean() / 10
    np.testing.assert_allclose(population.std, [np.sqrt(expected), 0], rtol=0.01)
    np.testing.assert_array_equal(population.sample(5).to_numpy()[:, 1], 10)
    assert "parameter 1: fixed" in str(population)


def test_fixed_parameter_with_a_covariance_is_refused():
    with pytest.raises(ValueError, match="no variance has a covariance"):
        fit_lines(simulate_lines(5, 0), covariance=[[1, 0.1], [0.1, 0]])


def test_proportional_noise_on_a_decay_keeps_every_specimen():
    generator, times = np.random.default_rng(0), np.linspace(0, 1, 12)[1:]

    def compute_concentrations(m):
        first, second = np.exp(m)
        parent = np.exp(-first * times)
        return 5 * np.r_[parent, first / (second - first) * (parent - np.exp(-second * times))]

    parameters = generator.normal(np.log([20, 4]), 0.2, (40, 2))
    table = np.array([compute_concentrations(m) for m in parameters]) * generator.normal(1, 0.1, (40, 22))
    population = fit_table(compute_concentrations, np.log([15, 3]), 0.25, table).population
    assert population.misfit_specimens == population.misfit_readings == population.misfit_sensors == []
    np.testing.assert_allclose(population.std, parameters.std(axis=0, ddof=1), rtol=0.05)
    assert float(str(population).split(" with ")[1].split("%")[0]) == pytest.approx(10, abs=1)


def test_interval_of_a_variance_of_zero_reaches_zero():
    table = np.random.default_rng(0).normal(50, 3, (20, 5))
    deviation = fit_table(lambda m: np.full(5, m[0]), [48.0], 100.0, table).predict(lambda m: m[0], seed=1).std
    assert deviation.low == 0
    assert 0.5 < deviation.high < 2.5


def test_samples_and_bounds_stay_in_the_models_domain():
    generator, times = np.random.default_rng(0), np.linspace(0.3, 6, 8)

    def compute_remainder(m):
        return 1 - m[0] * (1 - np.exp(-np.exp(m[1]) * times)) if 0 <= m[0] <= 1 else np.full(8, np.nan)

    parameters = np.c_[generator.beta(12, 1, 50), generator.normal(0, 0.2, 50)]
    table = np.array([compute_remainder(m) for m in parameters]) + generator.normal(0, 0.02, (50, 8))
    result = fit_table(compute_remainder, [0.8, 0], [0.04, 0.25], table)
    fractions = result.population.sample(1000, seed=0).to_numpy()[:, 0]
    assert fractions.max() <= 1
    assert fractions.std() == pytest.approx(parameters[:, 0].std(ddof=1), rel=0.15)
    quantile = result.predict(lambda m: m[0], seed=1).quantile(0.99)
    assert quantile.low < scipy.stats.beta(12, 1).ppf(0.99) < quantile.high <= 1


def test_fewer_readings_than_scalars_keep_the_tables_spread():
    table = 8 + 0.24 * np.random.default_rng(0).standard_normal(60)
    result = fit_table(lambda m: np.exp(-m).sum(keepdims=True), [0, 0.0], 1.0, table, noise_variance=0)
    readings = np.exp(-result.population.sample(2000, seed=0).to_numpy()).sum(axis=1)
    assert readings.mean() == pytest.approx(table.mean(), abs=0.03)
    assert readings.std() == pytest.approx(table.std(ddof=1), rel=0.1)


def test_lack_of_fit_in_the_mean_is_not_taken_for_noise():
    parameters = np.random.default_rng(0).normal(0, [0.1, 0.3], (40, 2))
    population = fit_deflections(simulate_deflections(parameters) + 0.08 * (-1) ** np.arange(8)).population
    np.testing.assert_allclose(np.sqrt(population.noise_variance), 0.02, rtol=0.15)
    np.testing.assert_allclose(population.std, parameters.std(axis=0, ddof=1), rtol=0.05)
    assert "misses the mean readings" in str(population)


def test_tolerance_and_max_iterations_govern_the_fit():
    table, steps = simulate_deflections(np.random.default_rng(0).normal(0, [0.3, 0.5], (20, 2))), []
    model = mud.FunctionModel(compute_deflection, [0, 0.0], 1.0, mud.Population(table))
    for tolerance in (0.5, 1e-6):
        history = mud.solve(model, tolerance=tolerance, callback=lambda step, _: steps.append(step)).history
        assert history[-1].step <= tolerance < history[-2].step
        assert steps[-len(history) :] == history
    with pytest.raises(mud.ConvergenceError, match="did not converge in max_iterations=2") as raised:
        mud.solve(model, tolerance=1e-6, max_iterations=2)
    assert not raised.value.result.converged
    assert [step.stage for step in raised.value.result.history].count("REML") == 2


@given(st.integers(0, 1000))
def test_order_of_rows_and_columns_and_the_seed_change_nothing(seed):
    generator = np.random.default_rng(seed)
    table = simulate_deflections(generator.normal(0, [0.1, 0.3], (15, 2)), seed)
    table[generator.random(table.shape) < 0.1] = np.nan
    rows, columns = generator.permutation(15), generator.permutation(8)
    shuffled = fit_table(lambda m: compute_deflection(m)[columns], [0, 0.0], 1.0, table[rows][:, columns], seed=seed)
    figures = [get_figures(fit.predict(lambda m: np.exp(m[0]), seed=0)) for fit in (fit_deflections(table), shuffled)]
    np.testing.assert_allclose(*figures, rtol=1e-3)
