"""The check of an ensemble against a table."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from rod import Rod, kernel, measured, specimens

import hippylib_mud as mud
from hippylib_mud.population.comparison import compare_tables
from hippylib_mud.population.diagnostics import check_row_order

ROD = Rod(58)
FIELDS = specimens(sd=0.15)
TABLE, VARIANCE = measured(ROD(FIELDS), noise=0.3, gaps=0)


@pytest.fixture(scope="module")
def result():
    return ROD.solve(TABLE)


def test_the_true_specimens_and_the_fitted_ensembles_pass(result):
    for samples in (FIELDS, result.population.sample(300, seed=0), result.sample_consistent(300, seed=0)):
        check = result.check_consistency(samples)
        assert check, check
        assert check.typical_spread == pytest.approx(1, abs=0.06)


def test_other_specimens_of_the_same_population_seldom_fail():
    rod, alarms = Rod(10), 0
    for seed in range(150):
        table, variance = measured(rod(specimens(seed=seed)), noise=0.3, seed=seed)
        others = rod(specimens(60, seed=1000 + seed))
        others += np.random.default_rng(seed).normal(0, np.sqrt(variance), others.shape)
        alarms += bool(compare_tables(table, others, np.full(10, variance), list("abcdefghij"), seed)["mismatched"])
    assert alarms <= 5


def collapsed_covariances():
    covariance, noise = np.cov(TABLE.T), VARIANCE * np.eye(58)
    values, vectors = np.linalg.eigh(covariance)
    blocks = np.arange(58) % 4
    return {
        "variances alone": np.diag(covariance.diagonal()),
        "nearly as many readings as specimens": covariance,
        "sample covariance plus noise": np.cov(TABLE[:12].T) + noise / 100,
        "leading components plus noise": vectors[:, -1:] * values[-1:] @ vectors[:, -1:].T + noise,
        "one covariance for each load": covariance * (blocks == blocks[:, None]),
    }


@pytest.mark.parametrize("name", collapsed_covariances())
def test_each_collapsed_ensemble_fails(name, result):
    observed = scipy.stats.multivariate_normal(TABLE.mean(axis=0), collapsed_covariances()[name])
    gaussian = mud.solve(mud.FunctionModel(ROD, 0.0, kernel(0.6, 0.3), observed, ROD.jacobian))
    check = result.check_consistency(gaussian.sample_consistent(200, seed=0))
    assert not check, check
    assert "NOT consistent" in str(check)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda m, mean: mean + 0.75 * (m - mean), "spread"),
        (lambda m, mean: mean + 1.7 * (m - mean), "spread"),
        (lambda m, mean: m + 0.1, "mean"),
    ],
)
def test_a_wrong_spread_or_mean_is_named(change, fault, result):
    samples = result.population.sample(300, seed=0).to_numpy()
    assert f"the {fault}" in result.check_consistency(change(samples, samples.mean(axis=0))).mismatched[0]


def test_the_picture_names_the_readings_in_plain_text(tmp_path):
    names = [f"$gauge^^{i}$" for i in range(58)]
    result = ROD.solve(pd.DataFrame(measured(ROD(specimens(20)))[0], columns=names))
    figure = mud.plot_consistency(result.check_consistency(result.population.sample(50, seed=0)), tmp_path / "a.png")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == names[::2]


def test_a_gaussian_fails_two_batches_in_shape_and_the_picture_shows_it(tmp_path):
    result = ROD.solve(measured(ROD(specimens(sd=0.05) + 0.4 * (np.arange(60) % 2)[:, None]))[0])
    checks = {"fitted": result.population, "Gaussian": result.population.gaussian}
    checks = {name: result.check_consistency(density.sample(300, seed=0)) for name, density in checks.items()}
    assert checks["fitted"]
    assert checks["Gaussian"].mismatched == ["the kurtosis in mode 1 is too high"]
    figure = mud.plot_consistency(checks, tmp_path / "check.png")
    assert [line.get_label() for line in figure.axes[2].lines] == ["table", "fitted", "Gaussian"]
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata(), checks["Gaussian"].sensor_spread)


@pytest.mark.parametrize(
    "shifts", [np.linspace(-0.3, 0.3, 60), np.repeat([0.2, -0.2, 0.1, -0.3, 0.3], 12)], ids=["drift", "batches"]
)
def test_rows_that_drift_or_cluster_fail_in_solve_and_in_the_check(shifts):
    fields = specimens(sd=0.1) + shifts[:, None]
    with pytest.warns(RuntimeWarning, match="rows drift or cluster in their order"):
        result = ROD.solve(measured(ROD(fields))[0])
    (fault,) = result.check_consistency(fields).mismatched
    assert "drift or cluster" in fault
    assert "drift or cluster" in str(result.predict(np.sum, seed=0))
    shuffled = np.random.default_rng(0).permutation(fields)
    assert ROD.solve(measured(ROD(shuffled))[0]).check_consistency(shuffled)


@pytest.mark.parametrize("count", [8, 20, 200])
def test_independent_rows_seldom_fail_the_order_test(count):
    tables = np.random.default_rng(0).standard_normal((1500, count, 1))
    assert sum(len(list(check_row_order(scores))) for scores in tables) <= 5
