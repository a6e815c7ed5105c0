"""Constant, discrete, strongly skewed and extremely scaled quantities."""

import numpy as np
import pytest
import scipy.stats
from scalars import fit_values

from benchmarks.bounds import compute_factor

VALUES = np.random.default_rng(0).permutation(0.1 * scipy.stats.norm.ppf((np.arange(30) + 0.5) / 30))
ZERO_EVENT_BOUND = 1 - 0.05 ** (1 / len(VALUES))


@pytest.fixture(scope="module")
def result():
    return fit_values(VALUES)


def test_unobserved_event_has_the_binomial_bound(result):
    event, excess = (result.predict(f, seed=1) for f in (lambda m: m[0] > 0.5, lambda m: max(m[0] - 0.5, 0)))
    assert event.mean.value == 0
    for estimate in (event.mean, event.chance_above(0), excess.chance_above(0)):
        assert ZERO_EVENT_BOUND <= estimate.at_most() < 1.1 * ZERO_EVENT_BOUND
    with pytest.warns(RuntimeWarning, match="constant over all 500 samples"):
        excess.mean.at_most()
    assert "constant over all" in str(excess)


@pytest.mark.parametrize("constant", [3.0, -3.0, 0.1, 0.0])
def test_constant_has_a_step_distribution(constant, result):
    prediction = result.predict(lambda m: constant, seed=1)
    assert [prediction.chance_above(constant + change).value for change in (-2, 0, 2)] == [1, 0, 0]
    assert prediction.mean.value == prediction.quantile(0.01).value == constant


@pytest.mark.parametrize("function", [lambda m: round(10 * m[0]), lambda m: max(m[0], 0), lambda m: m[0] > 0.1])
def test_tied_samples_give_the_sample_fraction(function, result):
    prediction = result.predict(function, seed=1)
    fraction = np.mean(prediction.samples > 0)
    for estimate, expected in [(prediction.chance_above(0), fraction), (prediction.chance_below(0), 1 - fraction)]:
        assert estimate.value == pytest.approx(expected)
        assert estimate.low < expected - 0.05 < expected + 0.05 < estimate.high


def test_quantiles_of_a_boolean_are_zero_or_one(result):
    prediction = result.predict(lambda m: {"event": m[0] > 0.1, "value": m[0]}, seed=1)["event"]
    assert prediction.quantile(0.99).interval(0.9) == (1, 1)
    assert prediction.quantile(0.01).interval(0.9) == (0, 0)


@pytest.mark.parametrize("rate", [10, 20, 40])
def test_exponential_has_the_exponential_of_the_normal_tolerance_bound(rate, result):
    distance = rate * compute_factor(len(VALUES), 0.01, 0.95) * VALUES.std(ddof=1)
    positive, negative = result.predict(lambda m: np.exp(rate * m[0]) * np.array([1, -1]), seed=1)
    for bound in (positive.quantile(0.99).at_most(), 1 / positive.quantile(0.01).at_least()):
        assert distance < np.log(bound) < 1.5 * distance
    assert distance < np.log(-negative.quantile(0.01).at_least()) < 1.5 * distance
    assert positive.chance_below(0).value == negative.chance_above(0).value == 0
    assert positive.mean.low < np.exp(rate**2 * VALUES.var(ddof=1) / 2) < positive.mean.high


@pytest.mark.parametrize("factor", [1e200, 1e-200])
@pytest.mark.parametrize("function", [np.exp, np.negative])
def test_estimates_are_proportional_to_the_unit(factor, function, result):
    unscaled, scaled = result.predict(lambda m: function(m[0] + 0.1) * np.array([1, factor]), seed=1)
    for expected, actual in [(unscaled.mean, scaled.mean), (unscaled.std, scaled.std)]:
        np.testing.assert_allclose(np.array(actual.interval(0.9)) / factor, expected.interval(0.9), rtol=1e-6)


def test_large_offset_prints_distinct_bounds(result):
    words = str(result.predict(lambda m: 1e12 + m[0], seed=1).mean).strip(")").replace("(", "").split()
    half_width = scipy.stats.t.ppf(0.95, 29) * scipy.stats.sem(VALUES)
    np.testing.assert_allclose([float(words[1]) - 1e12, float(words[3]) - 1e12], [-half_width, half_width], atol=0.01)


def test_quantity_that_varies_in_few_samples_warns(result):
    threshold = np.sort(result.predict(lambda m: m[0], seed=1).samples)[-4]
    with pytest.warns(RuntimeWarning, match="constant over all but 3 of 500 samples"):
        result.predict(lambda m: max(m[0] - threshold, 0), seed=1).quantile(0.99).at_most()


def test_square_has_a_bound_near_that_of_the_variance(result):
    expected = np.sum(VALUES**2) / scipy.stats.chi2.ppf(0.05, len(VALUES))
    assert 0.8 * expected < result.predict(lambda m: m[0] ** 2, seed=1).mean.at_most() < 1.5 * expected


@pytest.mark.parametrize("transform", [lambda x: x**3, lambda x: np.expm1(20 * x), lambda x: np.sinh(15 * x)])
def test_heavy_tailed_quantity_of_both_signs_is_as_safe_as_the_normal_tolerance_bound(transform, result):
    predicted = result.predict(lambda m: transform(m[0]), seed=1)
    limit = compute_factor(len(VALUES), 0.01, 0.95) * VALUES.std(ddof=1)
    assert transform(limit) <= predicted.quantile(0.99).at_most() < transform(1.6 * limit)
    assert predicted.quantile(0.01).at_least() <= transform(-limit)
    assert predicted.chance_above(transform(limit)).at_most() >= 0.01
