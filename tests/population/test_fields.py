"""Fields that are not stationary or not Gaussian, read by strain gauges."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scalars import fit_table

NODES = np.linspace(0, 1, 61)


def build_matern(std, length):
    distance = abs(NODES[:, None] - NODES) * 12**0.5 / length
    return std**2 * (1 + distance) * np.exp(-distance)


def sample_fields(covariance, count, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(61), covariance, count, method="cholesky")


def read_gauges(fields, gauge_count, seed=0):
    """Return the gauges' nodes, and the table of the strains exp(−m) there."""
    nodes = np.linspace(0, 60, gauge_count).round().astype(int)
    return nodes, np.exp(-fields[:, nodes]) + np.random.default_rng([seed, 1]).normal(
        0, 0.005, (len(fields), gauge_count)
    )


def fit_gauges(nodes, table, **options):
    def compute_jacobian(m):
        return -np.eye(61)[nodes] * np.exp(-m[nodes, None])

    return fit_table(lambda m: np.exp(-m[nodes]), 0.0, build_matern(0.4, 0.5), table, compute_jacobian, **options)


def compute_peak_strain(m):
    return np.exp(-m).max(axis=-1)


@pytest.mark.parametrize("noise_variance", [0.005**2, None])
@pytest.mark.parametrize("gauge_count", [7, 31])
def test_local_variance_under_a_gauge_is_spread_and_not_noise(gauge_count, noise_variance):
    factor = 1 + 3 * np.exp(-(((NODES - 0.5) / 0.04) ** 2) / 2)
    fields = sample_fields(build_matern(0.05, 0.4) * factor * factor[:, None], 60)
    result = fit_gauges(*read_gauges(fields, gauge_count), noise_variance=noise_variance)
    strains = result.predict(lambda m: np.exp(-m[[10, 30]]), seed=1)
    np.testing.assert_allclose(strains.std.value, np.exp(-fields[:, [10, 30]]).std(axis=0, ddof=1), rtol=0.06)
    assert np.sqrt(result.population.noise_variance).max() < 0.005 * (1.001 if noise_variance else 1.5)


@pytest.mark.filterwarnings("error")
def test_real_defects_are_kept_and_raise_the_bound():
    fields = sample_fields(build_matern(0.05, 0.5), 60)
    for row, centre in [(0, 0.3), (20, 0.5), (40, 0.7)]:
        fields[row] -= 0.7 * np.exp(-(((NODES - centre) / 0.03) ** 2) / 2)
    result = fit_gauges(*read_gauges(fields, 31))
    assert result.population.unusual_specimens == [0, 20, 40]
    assert "unusual   specimens 0, 20, 40, kept" in str(result.population)
    assert result.predict(compute_peak_strain, seed=1).quantile(0.99).at_most() > compute_peak_strain(fields).max()
    without = sample_fields(build_matern(0.05, 0.5), 1000, seed=1)
    assert "3 of 60 specimens exceed the samples' range" in result.check_consistency(without).mismatched[-1]


def test_interval_of_a_fields_minimum_covers_it_when_the_mean_is_uniform():
    result = fit_gauges(*read_gauges(sample_fields(build_matern(0.05, 0.4), 40), 5))
    expected, mean = (
        sample_fields(build_matern(0.05, 0.4), 4000, 1).min(axis=1).mean(),
        result.predict(np.min, seed=1).mean,
    )
    assert mean.low < expected < mean.high
    assert mean.value == pytest.approx(expected, abs=0.025)


def test_estimate_barely_moves_with_the_seed():
    nodes, table = read_gauges(sample_fields(build_matern(0.15, 0.4), 40), 13)
    fits = [fit_gauges(nodes, table, seed=seed).population for seed in range(3)]
    assert np.ptp([fit.std for fit in fits]) < 0.01 * 0.15
    assert np.ptp([fit.mean for fit in fits], axis=0).max() < 0.02 * 0.15


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_order_of_rows_and_columns_changes_nothing(seed):
    generator = np.random.default_rng(seed)
    nodes, table = read_gauges(sample_fields(build_matern(0.15, 0.4), 20, seed), 13, seed)
    table[generator.random(table.shape) < 0.1] = np.nan
    rows, columns = generator.permutation(20), generator.permutation(13)
    fits = fit_gauges(nodes, table), fit_gauges(nodes[columns], table[rows][:, columns])
    bounds = [fit.predict(compute_peak_strain, seed=0).quantile(0.99).at_most() for fit in fits]
    np.testing.assert_allclose(*(fit.population.pointwise_variance() for fit in fits), rtol=1e-4)
    assert bounds[0] == pytest.approx(bounds[1], rel=1e-3)


@pytest.mark.parametrize("decimals", [8, 3])
@pytest.mark.parametrize(
    ("spoil", "value"),
    [
        (lambda table, _: np.minimum(table, 1.15), "1.15"),
        (lambda table, is_gap: np.where(is_gap, 0, table), "0"),
        (lambda table, is_gap: np.where(is_gap, -999, table), "-999"),
    ],
)
def test_many_cells_at_one_value_are_refused(spoil, value, decimals):
    nodes, table = read_gauges(sample_fields(build_matern(0.08, 0.5) + 0.15**2, 60), 13)
    table = spoil(table.round(decimals), np.random.default_rng(0).random(table.shape) < 0.1)
    with pytest.raises(ValueError, match=f"are exactly {value}, .* put NaN"):
        fit_gauges(nodes, table)


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounded_readings_are_not_taken_for_sentinels(decimals):
    fields = sample_fields(build_matern(0.15, 0.5), 200)
    nodes, table = read_gauges(fields, 13)
    deviations = np.sqrt(fit_gauges(nodes, table.round(decimals)).population.pointwise_variance())
    np.testing.assert_allclose(deviations[nodes], fields.std(axis=0)[nodes], rtol=0.1)
