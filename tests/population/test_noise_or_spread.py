"""Spread must not be fitted as noise. The expected values are those of the simulated specimens themselves."""

import numpy as np
import pytest

import hippylib_mud as mud

NODES, GAUGES = np.linspace(0, 1, 61), np.arange(0, 61, 5)
DISTANCES = np.sqrt(12) * np.abs(NODES - NODES[:, None]) / 0.5
CORRELATION = (1 + DISTANCES) * np.exp(-DISTANCES)


def compute_strains(m):
    return np.exp(-m[..., GAUGES])


def fit_rods(table, **options):
    def compute_jacobian(m):
        return -np.eye(len(m))[GAUGES] * np.exp(-m)

    observed = mud.Population(table, **options)
    return mud.solve(mud.FunctionModel(compute_strains, 0.0, 0.4**2 * CORRELATION, observed, compute_jacobian))


def simulate_rods(seed, defect_depth=0.0):
    generator = np.random.default_rng(seed)
    rods = 0.1 * generator.standard_normal((40, len(NODES))) @ np.linalg.cholesky(CORRELATION).T
    rods[2] -= defect_depth * np.exp(-(((NODES - 0.5) / 0.03) ** 2) / 2)
    return rods, compute_strains(rods) + generator.normal(0, 0.005, (len(rods), len(GAUGES)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("parameter_count", [1, 3])
def test_directly_read_scalars_keep_their_sample_spread(parameter_count, seed):
    table = np.random.default_rng(seed).standard_normal((100, parameter_count))
    result = mud.solve(mud.FunctionModel(lambda m: m, np.zeros(parameter_count), 9.0, mud.Population(table)))
    assert result.predict(np.sum, seed=0).std.value == pytest.approx(table.sum(axis=1).std(ddof=1), rel=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_noisy_replicates_give_the_analysis_of_variance_estimate(seed):
    generator = np.random.default_rng(seed)
    table = generator.standard_normal((100, 1)) + generator.standard_normal((100, 2))
    fit = mud.solve(mud.FunctionModel(lambda m: np.r_[m, m], [0.0], 9.0, mud.Population(table))).population
    within = table.var(axis=1, ddof=1).mean()
    assert not fit.misfit_specimens
    assert fit.std == pytest.approx(np.sqrt(table.mean(axis=1).var(ddof=1) - within / 2), rel=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_proportional_noise_over_several_decades_excludes_no_specimen(seed):
    def compute_decay(m):
        return np.exp(m[0] - np.exp(m[1]) * np.linspace(0.2, 5, 10))

    generator = np.random.default_rng(seed)
    specimens = generator.normal([0, -1], [1.5, 0.5], (40, 2))
    table = np.array([compute_decay(m) for m in specimens]) * generator.normal(1, 0.05, (40, 10))
    fit = mud.solve(mud.FunctionModel(compute_decay, [1.0, -0.5], [16.0, 2.0], mud.Population(table))).population
    assert not fit.misfit_specimens
    assert fit.std == pytest.approx(specimens.std(axis=0, ddof=1), rel=0.04)


@pytest.mark.parametrize("seed", [0, 7])
def test_a_deeper_defect_under_one_gauge_raises_the_bound(seed):
    bounds = []
    for depth in (0.5, 0.8, 1.5, 2.0):
        rods, table = simulate_rods(seed, depth)
        predicted = fit_rods(table).predict(lambda m: np.exp(-m).max(), seed=0)
        bounds.append(predicted.quantile(0.99).at_most())
        assert predicted.std.value > 0.85 * np.exp(-rods).max(axis=1).std(ddof=1)
    assert bounds == sorted(bounds)


@pytest.mark.parametrize("specimen_count", [8, 40])
def test_a_kept_row_in_other_units_is_an_error_that_names_the_units(specimen_count):
    table = simulate_rods(0)[1][:specimen_count]
    table[2] *= 1000
    with pytest.raises(ValueError, match=r"cannot fit the table.*most in specimen 2.*units"):
        fit_rods(table, keep_outliers=True)
