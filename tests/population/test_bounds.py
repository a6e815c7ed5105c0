"""Tolerance bounds, against the exact normal factor and known distributions."""

import pickle

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scalars import fit_deflections, fit_table, fit_values, simulate_deflections

import hippylib_mud as mud
from benchmarks.bounds import compute_factor, run_campaigns
from hippylib_mud.core import parallel

NORMAL_VALUES = np.random.default_rng(0).normal(1, 0.2, 60)


def get_first(m):
    return m[0]


@pytest.fixture(scope="module")
def result():
    return fit_values(NORMAL_VALUES)


@pytest.mark.parametrize("count", [5, 6, 18, 60])
def test_stated_normal_distribution_gives_the_exact_factor_and_the_default_is_no_less_safe(count):
    values = NORMAL_VALUES[:count]
    normal, default = (fit_values(values).predict(get_first, seed=0, distribution=name) for name in ("normal", None))
    for probability, confidence in [(0.01, 0.95), (0.1, 0.95), (0.05, 0.75), (0.001, 0.9)]:
        distance = compute_factor(count, probability, confidence) * values.std(ddof=1)
        lower, upper = (
            normal.quantile(probability).at_least(confidence),
            normal.quantile(1 - probability).at_most(confidence),
        )
        np.testing.assert_allclose([values.mean() - lower, upper - values.mean()], distance, rtol=0.02)
        assert values.mean() - default.quantile(probability).at_least(confidence) > 0.98 * distance
        assert default.quantile(1 - probability).at_most(confidence) - values.mean() > 0.98 * distance


def test_stated_lognormal_distribution_gives_the_exact_factor_in_logarithms():
    values = 4 * NORMAL_VALUES[:12]
    fit, distance = fit_values(values), compute_factor(12, 0.01, 0.95) * values.std(ddof=1)
    stated, default = (fit.predict(lambda m: np.exp(m[0]), seed=0, distribution=name) for name in ("Lognormal", None))
    assert values.mean() - np.log(stated.quantile(0.01).at_least()) == pytest.approx(distance, rel=0.02)
    assert stated.mean.value == pytest.approx(np.exp(values.mean() + values.var(ddof=1) / 2), rel=0.01)
    assert stated.chance_below(np.exp(values.mean())).value == pytest.approx(0.5, abs=0.01)
    assert np.log(default.quantile(0.99).at_most()) - values.mean() > 0.98 * distance
    assert -0.01 * np.exp(values.mean()) < default.quantile(0.01).at_least() < np.exp(values.mean() - 0.9 * distance)
    with pytest.raises(ValueError, match="needs a positive quantity"):
        fit.predict(lambda m: m[0] - 4, distribution="lognormal")


def test_default_bound_covers_weibull_data_and_stays_near_the_normal_factor():
    """A short version of `benchmarks/bounds.py`, with room for the sampling error of 60 campaigns."""
    assert run_campaigns(scipy.stats.weibull_min(20), 18, 60).coverage[0] >= 0.83
    ratios = run_campaigns(scipy.stats.norm(), 18, 60).ratios[:, 0]
    assert np.mean((ratios > 0.95) & (ratios < 1.5)) >= 0.75


@given(st.integers(0, 1000), st.integers(6, 40), st.sampled_from([-1, 1]))
def test_more_extreme_specimen_never_makes_a_bound_less_safe(seed, count, side):
    values, bounds = np.random.default_rng(seed).standard_normal(count), []
    for _ in range(4):
        prediction = fit_values(values).predict(lambda m: side * m[0], seed=0)
        bounds.append([prediction.quantile(probability).at_most() for probability in (0.9, 0.99)])
        values[np.argmax(side * values)] += 1.5 * side
    assert (np.diff(bounds, axis=0) > 0).all()


def test_weak_specimen_lowers_the_bound_as_it_gets_weaker():
    parameters, bounds = np.random.default_rng(0).normal(0, [0.1, 0.3], (60, 2)), []
    for stiffness in (0.6, 0.36, 0.3, 0.1):
        parameters[7, 0] = np.log(stiffness)
        fit = fit_deflections(simulate_deflections(parameters))
        bounds.append(fit.predict(lambda m: np.exp(m[0]), seed=1).quantile(0.01).at_least())
        assert fit.population.unusual_specimens == [7]
        assert 0 < bounds[-1] < stiffness
    assert (np.diff(bounds) < 0).all()


def test_noisy_readings_give_the_exact_interval_of_the_mean():
    generator = np.random.default_rng(0)
    table = generator.normal(50, 2, (10, 1)) + generator.normal(0, 3, (10, 4))
    mean = fit_table(lambda m: np.full(4, m[0]), [48.0], 100.0, table).predict(get_first, seed=0).mean
    low, high = scipy.stats.ttest_1samp(table.mean(axis=1), 0).confidence_interval(0.9)
    np.testing.assert_allclose([mean.low, mean.high], [low, high], atol=0.04 * (high - low))


def test_small_probabilities_have_no_floor(result):
    prediction = result.predict(get_first, seed=0, distribution="normal")
    chance = prediction.chance_above(NORMAL_VALUES.mean() + 9 * NORMAL_VALUES.std(ddof=1))
    assert np.log(chance.value) == pytest.approx(scipy.stats.norm.logsf(9), rel=0.01)
    assert 0 < chance.low < chance.value < chance.high < 1e-10
    assert str(chance).count("e-") == 3
    assert prediction.chance_below(prediction.quantile(1e-15).value).value == pytest.approx(1e-15, rel=1e-6)


@pytest.mark.filterwarnings("ignore:f failed")
@pytest.mark.parametrize("failure", [lambda: np.inf, lambda: np.nan, lambda: 1 / 0])
def test_failed_and_infinite_calls_lie_on_the_unsafe_side(failure, result):
    complete = result.predict(get_first, seed=0)
    limit = complete.quantile(0.95).value
    truncated = result.predict(lambda m: m[0] if m[0] < limit else failure(), seed=0)
    with pytest.warns(RuntimeWarning, match="no finite upper bound"):
        assert truncated.quantile(0.99).at_most() == np.inf
    assert truncated.mean.high == truncated.std.high == np.inf
    assert truncated.quantile(0.75).at_most() == pytest.approx(complete.quantile(0.75).at_most(), abs=0.02)
    assert truncated.chance_above(limit).at_most() > 0.05
    assert "no finite bound" in str(truncated)
    # A failure may be a low value too, but an infinite one cannot.
    assert (truncated.quantile(0.01).low == -np.inf) == bool(truncated.failures)
    assert (truncated.chance_below(0).high > 0.04) == bool(truncated.failures)


def test_output_beyond_the_memory_is_refused_after_one_call(result, monkeypatch):
    calls = []
    monkeypatch.setattr(parallel, "memory_per_rank", lambda comm: 1e9)
    with pytest.raises(ValueError, match="500 samples of 1000000 values would need"):
        result.predict(lambda m: calls.append(m) or np.zeros(10**6))
    assert len(calls) == 1


def test_each_entry_of_a_large_array_has_its_own_bound(result):
    slopes = np.linspace(-2, 3, 200)
    field, first = (result.predict(f, seed=0) for f in (lambda m: slopes * m[0] + 1, get_first))
    lower, upper = first.quantile(0.01).at_least(), first.quantile(0.99).at_most()
    np.testing.assert_allclose(
        field.quantile(0.99).at_most(), slopes * np.where(slopes > 0, upper, lower) + 1, atol=0.04
    )


def test_predictions_and_estimates_pickle(result):
    prediction = result.predict(lambda m: {"first": m[0]}, seed=0)
    estimate = prediction["first"].chance_above(1.2)
    assert str(pickle.loads(pickle.dumps(prediction))) == str(prediction)
    assert pickle.loads(pickle.dumps(estimate)).at_most(0.99) == estimate.at_most(0.99)
    assert isinstance(pickle.loads(pickle.dumps(prediction)), mud.Prediction)
