"""The sample-based problem against closed forms and quadrature."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hippylib_mud as mud

pytestmark = pytest.mark.filterwarnings("error")

NORMAL = np.random.default_rng(0).normal(size=(20_000, 2))
UNIFORM = np.random.default_rng(1).random(10_000)
X = NORMAL[:500, 0]


@pytest.mark.parametrize("seed", range(10))
def test_the_fifth_power(seed):
    """The predicted density is unbounded at 0. The reference values come from quadrature."""
    x = np.random.default_rng(seed).uniform(-1, 1, 100_000)
    problem = mud.DensityProblem(x, x**5, stats.norm(0.25, 0.1))
    assert problem.mean_ratio == pytest.approx(1, abs=0.02)
    assert problem.kl_divergence == pytest.approx(1.9884, abs=0.06)
    assert problem.mud_point[0] == pytest.approx(0.7745, abs=0.015)


def test_a_linear_map_against_the_closed_form():
    """Q = λ₁ + λ₂ is N(0, 2), observed as N(1, ¼); the difference λ₁ − λ₂ keeps its variance 2."""
    problem = mud.DensityProblem(NORMAL, NORMAL.sum(axis=1), stats.norm(1, 0.5))
    covariance = np.array([[2.25, -1.75], [-1.75, 2.25]]) / 4
    assert_allclose(problem.mean(), 0.5, atol=0.02)
    assert_allclose(problem.covariance(), covariance, atol=0.025)
    assert_allclose(problem.mud_point, 0.5, atol=0.08)  # with the initial density inferred
    assert problem.kl_divergence == pytest.approx((1.25 / 2 - 1 + np.log(8)) / 2, abs=0.03)
    assert stats.kstest(problem.qoi[problem.accept(), 0], stats.norm(1, 0.5).cdf).pvalue > 0.01
    assert_allclose(np.cov(problem.resample(50_000).T), covariance, atol=0.03)


def test_the_sampling_error_is_the_spread_over_seeds():
    base = [np.random.default_rng(seed).normal(size=1000) for seed in range(150)]
    problems = [mud.DensityProblem(x, x, stats.norm(1, 0.5), predicted=stats.norm()) for x in base]
    spread = np.std([problem.mean_ratio for problem in problems])
    assert np.mean([problem.mean_ratio_error for problem in problems]) == pytest.approx(spread, rel=0.15)


def test_correlated_outputs_in_very_different_units():
    A = np.array([[1e9, 0], [1e-6, 1e-10]])  # correlation 1 − 5e-9
    x = 4 * np.random.default_rng(0).random((30_000, 2)) - 2
    inverse = np.array([[1e-9, 0], [-1e-5, 1e10]])
    problem = mud.DensityProblem(x, x @ A.T, lambda q: stats.norm(0.5, 0.4).pdf(q @ inverse.T).prod(axis=1) / 0.1)
    assert problem.mean_ratio == pytest.approx(1, abs=0.03)
    assert_allclose(problem.mean(), 0.5, atol=0.02)
    assert_allclose(problem.covariance(), 0.16 * np.eye(2), atol=0.01)


def test_five_bounded_outputs():
    x = np.random.default_rng(0).uniform(-2, 2, (15_000, 5))
    problem = mud.DensityProblem(x, x, stats.norm(0.2, 0.6))
    assert_allclose(problem.mean(), 0.2, atol=0.05)
    assert_allclose(problem.covariance().diagonal() ** 0.5, 0.6, rtol=0.08)


@pytest.mark.parametrize("initial", [None, stats.norm()])
def test_weighted_samples_stand_for_their_density(initial):
    x = np.random.default_rng(0).uniform(-5, 5, (60_000, 2))
    problem = mud.DensityProblem(
        x, x.sum(axis=1), stats.norm(1, 0.5), initial, weights=7 * stats.norm.pdf(x).prod(axis=1)
    )
    assert problem.mean_ratio == pytest.approx(1, abs=0.03)
    assert_allclose(problem.mud_point, 0.5, atol=0.08)
    assert np.var(x[problem.accept()] @ [1, -1]) == pytest.approx(2, rel=0.1)


def test_acceptance_is_independent_of_samples_drawn_with_the_same_seed():
    x = np.random.default_rng(0).random(20_000)
    accepted = x[mud.DensityProblem(x, x, stats.beta(3, 3)).accept(seed=0)]
    assert stats.kstest(accepted, stats.beta(3, 3).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "observed",
    [
        stats.norm([0.5, 0], [0.5, 0.4]),
        stats.Normal(mu=[0.5, 0], sigma=[0.5, 0.4]),
        stats.multivariate_normal([0.5, 0], [0.25, 0.16]),
        stats.multivariate_normal([0.5, 0], [0.25, 0.16]).logpdf,
        [stats.norm(0.5, 0.5), stats.norm(0, 0.4).pdf],
        (stats.norm(0.5, 0.5), stats.norm(0, 0.4)),
        lambda q: stats.norm.pdf(q[:, 0], 0.5, 0.5) * stats.norm.pdf(q[:, 1], 0, 0.4),
    ],
)
def test_every_form_of_density_gives_one_result(observed):
    x = NORMAL[:2000]
    expected = stats.norm.pdf(x, [0.5, 0], [0.5, 0.4]).prod(axis=1) / stats.norm.pdf(x).prod(axis=1)
    assert_allclose(mud.DensityProblem(x, x, observed, predicted=stats.norm()).ratios, expected)


@pytest.mark.parametrize("method", [None, "evaluate", "pdf", "logpdf", "__call__"])
def test_a_scipy_kernel_estimate_as_the_predicted_density(method):
    x, kde = NORMAL[:500], stats.gaussian_kde(NORMAL[:500].T)
    problem = mud.DensityProblem(x, x, stats.norm(0, 0.5), predicted=getattr(kde, method) if method else kde)
    assert_allclose(problem.ratios * kde(x.T), stats.norm.pdf(x, 0, 0.5).prod(axis=1))


def test_estimators_with_other_words_for_the_density():
    class Scored:
        def score_samples(self, table):
            return stats.norm.logpdf(table[:, 0], 0, 0.5)

    for observed in (Scored(), Scored().score_samples, SimpleNamespace(pdf=stats.norm(0, 0.5).pdf)):
        ratios = mud.DensityProblem(X, X, observed, predicted=stats.norm()).ratios
        assert_allclose(ratios, stats.norm.pdf(X, 0, 0.5) / stats.norm.pdf(X))


@pytest.mark.parametrize("columns", [2, 3])
def test_dirichlet_densities_of_all_fractions_or_all_but_one(columns):
    initial, observed = stats.dirichlet([2, 2, 2]), stats.dirichlet([12, 6, 8])
    whole = initial.rvs(10_000, random_state=0)
    x = whole[:, :columns]
    exact = mud.DensityProblem(x, x, observed.pdf, initial, predicted=initial)
    assert_allclose(exact.ratios, observed.pdf(whole.T) / initial.pdf(whole.T))
    assert not exact.observed.pdf(np.full(columns, 0.6))
    estimated = mud.DensityProblem(x, x, observed, initial)
    assert_allclose(estimated.covariance().diagonal(), observed.var()[:columns], rtol=0.06)
    assert_allclose(estimated.mud_point, (np.array([11, 5, 7]) / 23)[:columns], atol=0.02)


def test_measurements_are_matched_by_column_name():
    measured = pd.DataFrame(np.random.default_rng(2).normal([0.8, -0.3], 0.4, (400, 2)), columns=["b", "a"])
    problem = mud.DensityProblem(NORMAL, pd.DataFrame(NORMAL, columns=["a", "b"]), measured)
    assert_allclose(problem.mean(), measured[["a", "b"]].mean(), atol=0.02)
    assert_allclose(problem.covariance(), measured[["a", "b"]].cov(), atol=0.01)


def test_a_few_measurements_keep_their_mean_and_spread():
    measured = np.random.default_rng(3).normal(0.5, 0.3, 30)
    problem = mud.DensityProblem(NORMAL, NORMAL[:, 0], measured.tolist())
    assert problem.mean()[0] == pytest.approx(measured.mean(), abs=0.03)
    assert problem.covariance()[0, 0] ** 0.5 == pytest.approx(measured.std(ddof=1), rel=0.1)


def test_every_form_of_table_gives_one_result():
    x, observed = np.random.default_rng(0).integers(0, 1000, 500), stats.norm(900, 200)
    expected = mud.DensityProblem(1.0 * x, 2.0 * x, observed)
    for form in (np.asarray, list, pd.Series, pd.DataFrame, np.vstack):
        problem = mud.DensityProblem(form(x), form(2 * x), observed, weights=form(0 * x + 3))
        assert_allclose(problem.ratios, expected.ratios, rtol=1e-9)
        assert np.array_equal(problem.mud_point, expected.mud_point)


def test_a_new_observed_density_reuses_the_predicted_one():
    calls = []
    first = mud.DensityProblem(X, X, stats.norm(0, 0.5), predicted=lambda q: calls.append(q) or stats.norm.pdf(q))
    second = first.with_observed(stats.norm(0.4, 0.5))
    assert len(calls) == 1
    assert_allclose(second.ratios, stats.norm.pdf(X, 0.4, 0.5) / stats.norm.pdf(X))
    assert_allclose(first.ratios, stats.norm.pdf(X, 0, 0.5) / stats.norm.pdf(X))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(0.3, 0.7), st.floats(0.02, 0.1), st.floats(0.3, 3))
def test_the_push_forward_is_the_observed_density(mean, deviation, power):
    problem = mud.DensityProblem(UNIFORM, UNIFORM**power, stats.norm(mean, deviation))
    assert problem.mean(problem.qoi).item() == pytest.approx(mean, abs=0.1 * deviation)
    assert problem.covariance(problem.qoi).item() == pytest.approx(deviation**2, rel=0.1)


@pytest.mark.parametrize(
    ("qoi", "observed", "message"),
    [
        (UNIFORM, stats.norm(0.9, 0.1), "where there are no outputs"),
        (UNIFORM[:1000] + 4 * (UNIFORM[-1000:] > 0.5), stats.norm(0.95, 0.1), "where there are no outputs"),
        (NORMAL @ [[1, 1], [0, 0.01]], stats.norm(0, 0.5), "where there are no outputs"),
        (UNIFORM, lambda q: stats.norm.pdf(q, 0.9, 0.1), "cover only 8.%"),
        (UNIFORM, lambda q: stats.norm.pdf(q, 50, 0.1), "zero at every sample"),
        (UNIFORM, lambda q: 2 * stats.beta.pdf(q, 3, 3), "integrate"),
        (UNIFORM, stats.norm(0.5, 1e-4), "effective samples"),
    ],
)
def test_a_violated_assumption_gives_no_answer(qoi, observed, message):
    with pytest.warns(mud.PredictabilityWarning, match=message):
        problem = mud.DensityProblem(qoi, qoi, observed)
    assert "FAILS" in str(problem)
    assert np.isfinite(problem.ratios).all()
    answers = [problem.accept, problem.mean, problem.covariance, lambda: problem.resample(1)]
    for answer in [*answers, lambda: problem.mud_point, lambda: problem.kl_divergence]:
        with pytest.raises(mud.PredictabilityError, match=message):
            answer()


def test_lenient_answers_survive_underflow():
    with pytest.warns(mud.PredictabilityWarning):
        problem = mud.DensityProblem(UNIFORM, UNIFORM, stats.norm(50, 0.1), strict=False)
    assert not problem.ratios.any()
    assert problem.mud_point[0] == UNIFORM.max()


def test_the_best_sample_in_many_parameters():
    x = np.random.default_rng(0).normal(size=(1000, 30))
    with pytest.warns(UserWarning, match="cannot locate"), pytest.raises(ValueError, match="Pass initial="):
        _ = mud.DensityProblem(x, x[:, 0], stats.norm(0, 0.5)).mud_index
    with pytest.raises(ValueError, match="Pass initial="):
        _ = mud.DensityProblem(x, x[:, 0], stats.norm(0, 0.5)).mud_point


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qoi": np.r_[np.nan, X[1:]]}, r"qoi must be finite.*qoi\[0\]"),
        ({"samples": np.r_[X[1:], np.inf]}, "samples must be finite"),
        ({"qoi": X[1:]}, "500 rows and qoi has 499"),
        ({"qoi": np.ones(500)}, "qoi is constant"),
        ({"qoi": np.c_[X, X**2]}, "2 outputs of 1 parameter"),
        (
            {
                "observed": stats.multivariate_normal([0, 0, 0]).logpdf,
                "samples": NORMAL[:500],
                "qoi": NORMAL[:500],
            },
            "must be in 2",
        ),
        ({"observed": stats.multivariate_normal([0, 0])}, "observed is a density in 2 variable"),
        ({"observed": stats.dirichlet([1, 2, 3])}, "density of 3 fractions"),
        ({"observed": stats.gaussian_kde(NORMAL[:50].T).evaluate}, "observed is a density in 2 variable"),
        ({"observed": [stats.norm(), stats.norm()]}, "one distribution for each of 1"),
        ({"observed": stats.norm(0, -1)}, "observed is negative or NaN"),
        ({"observed": lambda q: -(q**2)}, "not its logarithm"),
        ({"observed": lambda q: 1.0}, "one density for each"),
        ({"observed": stats.poisson(3)}, "discrete"),
        ({"observed": 0.3}, "supply the density as a distribution"),
        ({"observed": "normal"}, "observed must be"),
        ({"predicted": stats.uniform()}, "predicted is zero"),
        ({"predicted": stats.norm.pdf(X)}, "predicted must be a distribution"),
        ({"initial": stats.uniform()}, "initial is zero"),
        ({"weights": np.zeros(500)}, "not all zero"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        mud.DensityProblem(**{"samples": X, "qoi": X, "observed": stats.norm(0, 0.5)} | change)
