"""Labelled inputs in any order give the answer of plain arrays in the right order."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X, MEASURED, WEIGHTS = RNG.normal(size=(1500, 2)), RNG.normal([0.6, -0.6], 0.4, (80, 2)), RNG.uniform(1, 2, 1500)
SIDES = ["left", "right"]
FRAME = pd.DataFrame(X, columns=SIDES)
PARTS = [stats.norm(0.6, 0.4), stats.norm(-0.6, 0.5)]


def swapped(table):
    return pd.DataFrame(np.asarray(table)[:, ::-1], columns=[" Right", "LEFT "])


def shuffled(table, seed=1):
    return table.sample(frac=1, random_state=seed)


@pytest.mark.parametrize("index", [None, [f"run {row}" for row in range(len(X))]])
def test_rows_and_columns_of_a_density_problem(index):
    frame, weights = pd.DataFrame(X, index, SIDES), pd.Series(WEIGHTS, index)
    expected = mud.DensityProblem(X, X, MEASURED, weights=WEIGHTS)
    problem = mud.DensityProblem(frame, shuffled(frame), swapped(MEASURED), weights=weights.sort_values())
    assert_allclose(problem.ratios, expected.ratios)
    assert_allclose(problem.with_observed(swapped(MEASURED)).ratios, expected.ratios)
    assert_allclose(problem.mean(shuffled(frame)), expected.mean())
    assert_allclose(problem.covariance(frame["left"].sort_values()), expected.covariance(X[:, 0]))
    step = stats.norm(0.6, 0.3)
    assert_allclose(problem.update(shuffled(frame["left"]), step).ratios, expected.update(X[:, 0], step).ratios)


def test_labelled_densities():
    skewed = X * [1, 1.1] + [0.1, 0]
    estimate, plain = mud.estimate_density(swapped(skewed)), mud.estimate_density(skewed[:, ::-1])
    for points in (FRAME[:1], FRAME.iloc[0], dict(FRAME.iloc[0]), X[:1, ::-1]):
        assert_allclose(estimate.pdf(points), plain.pdf(X[0, ::-1]))
    expected = mud.DensityProblem(X, X, PARTS, *[lambda x: plain.pdf(x[:, ::-1])] * 2)
    by_name = {"Right": PARTS[1], "left": PARTS[0]}
    for observed in (by_name, pd.Series(by_name)):
        problem = mud.DensityProblem(FRAME, FRAME, observed, estimate, estimate)
        assert_allclose(problem.ratios, expected.ratios)
        assert problem.mud_index == expected.mud_index
    weighted = mud.estimate_density(FRAME, shuffled(pd.Series(WEIGHTS)))
    assert_allclose(weighted.pdf(X), mud.estimate_density(X, WEIGHTS).pdf(X))


def test_a_density_in_three_variables_is_reordered_and_not_merely_swapped():
    measured = pd.DataFrame(np.random.default_rng(1).normal([0.5, 0, -0.5], 0.5, (200, 3)), columns=list("abc"))
    x = pd.DataFrame(np.random.default_rng(2).normal(size=(4000, 3)), columns=list("bca"))
    assert_allclose(
        mud.DensityProblem(x, x, mud.estimate_density(measured)).mean(), measured[x.columns].mean(), atol=0.04
    )


def test_sweeps():
    steps = list(zip(SIDES, PARTS, strict=True))
    problem = mud.iterate_updates(FRAME, [(FRAME[side].sort_values(), part) for side, part in steps])
    expected = mud.iterate_updates(X, [(FRAME[side].to_numpy(), part) for side, part in steps])
    assert_allclose(problem.updated_weights, expected.updated_weights)


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_labels_pass_through_evaluate_model(form):
    def model(x):
        outputs = [("left", x[0]), ("right", x[1])]
        return form(dict(outputs if x[0] == X[0, 0] or x[1] > 0 else outputs[::-1]))

    runs = pickle.loads(pickle.dumps(mud.evaluate_model(model, FRAME.set_axis(["a", "b"], axis=1))))
    assert isinstance(runs.qoi, np.ndarray)
    assert np.array_equal(runs.qoi, X)
    problem = mud.DensityProblem(runs.samples, runs.qoi, swapped(MEASURED))
    assert (problem.parameter_names, problem.output_names) == (["a", "b"], SIDES)
    assert_allclose(problem.ratios, mud.DensityProblem(X, X, MEASURED).ratios)
    derived = mud.DensityProblem(runs.samples[:1000], (2 * runs.qoi)[:1000, ::-1].copy(), swapped(2 * MEASURED))
    assert_allclose(derived.mean(), MEASURED.mean(axis=0), atol=0.05)


def test_evaluations_lose_their_labels_where_entries_may_move():
    samples = mud.evaluate_model(sum, FRAME[:2]).samples
    for derived in (samples.T, samples @ np.eye(2), samples.reshape(1, 4), np.sort(samples), np.roll(samples, 1, 1)):
        assert getattr(derived, "columns", None) is None
    assert type(samples[0]) is type(samples.mean(axis=0)) is np.ndarray
    assert isinstance(samples.max(), float)


def test_an_output_with_other_names_is_a_failure():
    with pytest.warns(UserWarning, match="1 of 3.*'c'"):
        runs = mud.evaluate_model(lambda x: {"a": 1, "b" if x[0] else "c": 2}, pd.Series([0, 1, 2], list("xyz")))
    assert runs.qoi.index == ["y", "z"]


def test_a_linear_gaussian_problem():
    A = pd.DataFrame([[1.0, 2, 0], [0, 1, 3]], SIDES, list("abc"))
    mean, y, b = pd.Series([1.0, 2, 3], A.columns), pd.Series([4.0, -1], SIDES), pd.Series([0.5, 0], SIDES)
    covariance = pd.DataFrame(np.diag([1.0, 2, 3]) + 0.4, A.columns, A.columns)
    noise = pd.Series([0.1, 0.3], SIDES)
    expected = mud.LinearGaussianProblem(*(np.array(each) for each in (A, mean, covariance, y, noise, b)))
    turned = list("cab")
    problem = mud.LinearGaussianProblem(
        A, mean[turned], covariance.loc[turned, list("bac")], swapped([y]), noise[::-1], dict(b[::-1])
    )
    assert_allclose(problem.mud_point, expected.mud_point)
    assert_allclose(problem.updated_covariance, expected.updated_covariance)
    for method in ("cost", "gradient", "hessian_product"):
        assert_allclose(getattr(problem, method)(mean[turned]), getattr(expected, method)(mean.to_numpy()))
    unlabelled = mud.LinearGaussianProblem(A.to_numpy(), mean, covariance.loc[turned, turned], y, noise[::-1], b)
    assert_allclose(unlabelled.map_point, expected.map_point)
    assert_allclose(mud.LinearGaussianProblem(A.iloc[0], mean[turned], 1, 5, 1).mud_point, mean)
    with pytest.raises(ValueError, match="observed_mean: 'top'"):
        mud.LinearGaussianProblem(A, 0, 1, {"left": 1, "top": 2}, 1)


def test_data_maps():
    data, noise = pd.Series([0.2, -0.4], SIDES), pd.Series([0.1, 0.3], SIDES)
    qoi = mud.weighted_mean_error(shuffled(FRAME), data[::-1], noise[::-1])
    expected = ((X - [0.2, -0.4]) / np.sqrt([0.1, 0.3])).sum(axis=1) / np.sqrt(2)
    assert_allclose(mud.DensityProblem(FRAME, qoi, stats.norm()).qoi[:, 0], expected)
    assert_allclose(
        mud.principal_components(FRAME, data[::-1], noise[::-1], 2, shuffled(pd.Series(WEIGHTS))),
        mud.principal_components(X, [0.2, -0.4], [0.1, 0.3], 2, WEIGHTS),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": pd.DataFrame(MEASURED, columns=["left", "top"])}, "observed: 'top'.*qoi: 'right'"),
        ({"observed": pd.DataFrame(MEASURED, columns=["left", "Left"])}, "Repeated in the columns of observed"),
        ({"initial": {"left": stats.norm(), "top": stats.norm()}}, "initial: 'top'"),
        ({"samples": FRAME[1:], "qoi": shuffled(FRAME[:-1])}, "index of qoi: 0"),
        ({"samples": shuffled(FRAME)}, "sort_index"),
    ],
)
def test_mismatches_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        mud.DensityProblem(**{"samples": FRAME, "qoi": FRAME, "observed": PARTS} | change)


MEANS = pd.Series({"right": -0.6, "left": 0.6})


@pytest.mark.parametrize(
    "observed",
    [
        stats.norm(MEANS, [0.5, 0.4]),
        stats.norm(loc=MEANS, scale=pd.Series([0.4, 0.5], SIDES)),
        stats.norm(MEANS, [0.5, 0.4]).pdf,
    ],
)
def test_labelled_parameters_of_a_frozen_distribution_are_matched(observed):
    expected = mud.DensityProblem(X, X, PARTS).ratios
    assert_allclose(mud.DensityProblem(FRAME, FRAME, observed).ratios, expected)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.Normal(mu=MEANS, sigma=0.5),
        stats.Normal() * 0.5 + MEANS,
        stats.multivariate_normal(MEANS, 0.25),
        stats.gaussian_kde(swapped(MEASURED).T),
    ],
)
@pytest.mark.parametrize("argument", ["observed", "initial", "predicted"])
def test_a_distribution_that_discards_labels_is_refused_with_named_columns(distribution, argument):
    with pytest.raises(ValueError, match=f"{argument} cannot be matched with the columns.*discards the labels"):
        mud.DensityProblem(FRAME, FRAME, **{"observed": PARTS, argument: distribution})


@pytest.mark.parametrize("observed", [stats.multivariate_normal([0.1, 0.1], 0.25), stats.Normal() * 0.5 + 0.1])
def test_an_exchangeable_distribution_is_accepted_with_named_columns(observed):
    expected = mud.DensityProblem(X, X, [stats.norm(0.1, 0.5)] * 2).ratios
    assert_allclose(mud.DensityProblem(FRAME, FRAME, observed).ratios, expected)


@pytest.mark.parametrize("estimate", [False, True])
@pytest.mark.parametrize("is_series", [False, True])
def test_statistic_rows_of_measurements_are_omitted_with_a_warning(is_series, estimate):
    table = swapped(MEASURED).astype(object)
    table.loc["Mean"], table.loc["CV"] = table.mean(), "4%"
    table, qoi, measured = (table["LEFT "], X[:, 0], MEASURED[:, 0]) if is_series else (table, FRAME, MEASURED)
    with pytest.warns(RuntimeWarning, match=r"Omitted 2 row\(s\) .*: 'Mean', 'CV'") as warnings:
        problem = mud.DensityProblem(X, qoi, mud.estimate_density(table) if estimate else table)
    assert [warning.filename for warning in warnings] == [__file__]
    assert_allclose(problem.ratios, mud.DensityProblem(X, np.asarray(qoi), measured).ratios, atol=1e-6)
