"""Fitted populations against known ones, pushed through the model itself."""

import re
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from rod import CELLS, CENTRE, Rod, X, kernel, measured, specimens, spread_ratios
from scipy.spatial.distance import cdist

import hippylib_mud as mud
from hippylib_mud.functions import coordinates

ROD = Rod()


def assert_follows(exact, samples, model=ROD):
    typical, modes = spread_ratios(exact, model(samples.to_numpy()))
    assert typical == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(modes, 1, atol=0.15)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("noise", [0, 0.01, 0.3, 1])
def test_the_spread_is_the_noise_free_one(noise, given):
    rod = Rod(150)
    exact = rod(specimens(seed=1))
    table, variance = measured(exact, noise)
    result = rod.solve(table, variance if given else None)
    assert_follows(exact, result.population.sample(600, seed=0), rod)
    assert_follows(exact, result.sample_consistent(300, seed=0), rod)
    if noise >= 0.3:
        assert np.median(result.population.noise_variance) == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(("sd", "length"), [(0.06, 0.3), (0.18, 0.3), (0.42, 0.3), (0.25, 0.15), (0.25, 0.6)])
def test_other_populations_than_the_initial_density(sd, length):
    ratios = []
    for seed in range(3):
        fields = specimens(sd=sd, length=length, seed=seed)
        population = ROD.solve(measured(ROD(fields))[0]).population
        samples, pointwise = population.sample(600, seed=0), fields.std(axis=0, ddof=1)
        assert_follows(ROD(fields), samples)
        assert population.std == pytest.approx(np.sqrt(np.mean(pointwise**2)), rel=0.1)
        ratios.append([samples.to_numpy().std(axis=0), np.sqrt(population.pointwise_variance())] / pointwise)
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.2)
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_unmeasured_spreads_are_the_populations_whatever_the_initial_one():
    rod, fields = Rod(reach=0.6), specimens(sd=0.2, seed=3)
    table, found = measured(rod(fields))[0], []
    for sd in (0.2, 1.0):
        result = rod.solve(table, sd=sd)
        found.append(result.population.sample(2000, seed=0).to_numpy().std(axis=0))
        # The updated density keeps the initial spread there, and errs wide where the fitted one is as large.
        unseen = result.sample_consistent(400, seed=0).to_numpy()[:, -1].std()
        assert 0.85 * sd < unseen < max(1.1 * sd, 1.4 * 0.2)
    np.testing.assert_allclose(found[0], found[1], rtol=0.15)
    np.testing.assert_allclose(found[1][X < 0.55], fields.std(axis=0)[X < 0.55], rtol=0.15)
    np.testing.assert_allclose(found[1][X > 0.55], 0.2, rtol=0.4)


def test_a_population_wider_than_the_initial_density_keeps_its_spread_where_no_sensor_sees():
    rod = Rod(reach=0.5)
    exact = rod(specimens(sd=0.3, seed=4))
    samples = rod.solve(measured(exact)[0], sd=0.1).sample_consistent(400, seed=0)
    assert_follows(exact, samples, rod)
    assert samples.to_numpy()[:, -1].std() == pytest.approx(0.3, rel=0.3)


@pytest.mark.parametrize("first", [30, 6])
def test_two_batches_leave_their_gap_empty(first):
    exact = ROD(specimens(sd=0.08) + 0.7 * (np.arange(60) < first)[:, None])
    result = ROD.solve(measured(exact)[0])
    assert result.population.misfit_specimens == []
    ends, low, high = ROD(result.sample_consistent(600, seed=0).to_numpy())[:, -1], exact[:first, -1], exact[first:, -1]
    quarter = (high.min() - low.max()) / 4
    assert np.mean((ends > low.max() + quarter) & (ends < high.min() - quarter)) < 0.01
    assert np.mean(ends < low.max() + 2 * quarter) == pytest.approx(first / 60, abs=0.01)


def test_a_skewed_population_keeps_its_skew_and_samples_are_new_specimens():
    exact = ROD(specimens(sd=0.08) - 0.25 * scipy.stats.expon.ppf(np.linspace(0.01, 0.99, 60))[:, None])
    data = ROD(ROD.solve(measured(exact)[0]).sample_consistent(600, seed=0).to_numpy())
    assert scipy.stats.skew(exact[:, -1]) > 1.5
    assert scipy.stats.skew(data[:, -1]) == pytest.approx(scipy.stats.skew(exact[:, -1]), rel=0.25)
    between_specimens = np.sort(cdist(exact, exact))[:, 1]
    assert np.median(cdist(data, exact).min(axis=1)) > 0.6 * np.median(between_specimens)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_clean_gaussian_table_gives_the_dense_formulas(seed):
    generator = np.random.default_rng(seed)
    A, C = generator.standard_normal((6, CELLS)), kernel(1.0, 0.1)
    table = generator.standard_normal(6) + generator.standard_normal((3000, 6)) @ generator.standard_normal((6, 6)) / 3
    result = mud.solve(mud.FunctionModel(lambda m: A @ m, 0.0, C, mud.Population(table, None, 0), lambda m: A))
    gain = C @ A.T @ np.linalg.inv(A @ C @ A.T)
    covariance = C + gain @ (np.cov(table.T) - A @ C @ A.T) @ gain.T
    assert result.linear
    np.testing.assert_allclose(result.mud_point, gain @ table.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(result.updated.pointwise_variance(), covariance.diagonal(), rtol=0.01)
    np.testing.assert_allclose(
        result.singular_values**2, scipy.linalg.eigvalsh(A @ C @ A.T, np.cov(table.T))[::-1][: result.rank], rtol=0.1
    )
    samples = result.sample_consistent(6000, seed=0).to_numpy()
    np.testing.assert_allclose(samples.var(axis=0), covariance.diagonal(), rtol=0.1)
    np.testing.assert_allclose(np.cov(A @ samples.T), np.cov(table.T), atol=0.04)


def test_each_specimen_has_its_own_field_and_the_mean_its_uncertainty():
    rod, fields = Rod(reach=0.6), specimens()
    table = measured(rod(fields), noise=0.01)[0]
    table[7] = np.nan
    population, seen = rod.solve(table).population, X < 0.55
    assert population.specimens.failed == [7]
    errors = np.delete(population.specimens.to_numpy() - fields, 7, axis=0)
    assert errors[:, seen].std() < 0.1 * 0.25
    deviations = np.sqrt(population.mean_density.pointwise_variance())
    sampling_error = 0.25 / np.sqrt(59)  # and a little more for the detail between the gauges
    assert sampling_error < deviations[seen].min() < deviations[seen].max() < 1.5 * sampling_error
    assert deviations[-1] > 0.4
    assert np.abs((population.mean - CENTRE) / deviations).max() < 3.5


def test_scalars_each_have_their_own_spread_and_an_unseen_one_keeps_the_initial():
    times, generator = np.linspace(0.2, 3, 15), np.random.default_rng(0)
    truth = [1e6, -0.5, 3.0] + generator.standard_normal((60, 2)) @ [[4e4, 0.16, 0], [0, 0.12, 0]]

    def decay(m):
        return m[0] * np.exp(-np.exp(m[1]) * times)

    table = measured(np.array([decay(m) for m in truth]))[0]
    result = mud.solve(mud.FunctionModel(decay, [8e5, 0, 3], [4e5**2, 1, 0.5**2], mud.Population(table)))
    samples = result.population.sample(1200, seed=0).to_numpy()
    np.testing.assert_allclose(samples.std(axis=0), [*truth.std(axis=0)[:2], 0.5], rtol=0.12)
    assert np.corrcoef(samples.T)[0, 1] == pytest.approx(np.corrcoef(truth.T[:2])[0, 1], abs=0.07)
    assert re.search("parameter 2: .* this is a guess", str(result.population))


def test_a_noise_matrix_is_honoured():
    exact, generator = ROD(specimens()), np.random.default_rng(0)
    variance = np.median(exact.var(axis=0))
    noise = variance * (0.8 + 0.2 * np.eye(40))  # a zero error that all gauges share
    table = measured(exact + generator.multivariate_normal(np.zeros(40), noise, 60), noise=0)[0]
    assert_follows(exact, ROD.solve(table, noise).population.sample(600, seed=0))


@pytest.mark.parametrize("factor", [0, 100])
def test_a_stated_noise_that_the_table_refutes_is_replaced(factor):
    exact = ROD(specimens())
    table, variance = measured(exact, noise=0.15)
    population = ROD.solve(table, factor * variance).population
    assert np.median(population.noise_variance) == pytest.approx(variance, rel=0.15)
    assert "contradicts noise_variance" in str(population)
    assert_follows(exact, population.sample(600, seed=0))


def test_where_noise_cannot_be_told_from_spread_it_says_so_and_errs_wide():
    rod = Rod(1)
    table = measured(rod(specimens()), noise=0.7, gaps=0)[0]
    population = rod.solve(table).population
    assert "cannot tell noise from spread" in str(population)
    assert rod(population.sample(600, seed=0).to_numpy()).std() == pytest.approx(table.std(), rel=0.1)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_few_specimens_give_about_the_true_spread(count):
    found = [ROD.solve(measured(ROD(specimens(count, seed=seed)), seed=seed)[0]).population.std for seed in range(5)]
    assert np.median(found) == pytest.approx(0.25, rel=0.35)


def test_a_table_that_is_mostly_gaps():
    exact = ROD(specimens())
    assert_follows(exact, ROD.solve(measured(exact, gaps=0.75)[0]).population.sample(600, seed=0))


@pytest.mark.parametrize("seed", [15, 21, 28])
def test_a_fit_that_flips_between_more_noise_and_a_rougher_field_settles(seed):
    rod = Rod(8)
    exact = rod(specimens(30, seed=seed))
    samples = rod.solve(measured(exact, 0.15, seed=seed)[0]).population.sample(600, seed=0)
    assert spread_ratios(exact, rod(samples.to_numpy()))[0] == pytest.approx(1, abs=0.1)


def test_memory_grows_only_as_the_table_does():
    def is_consistent(result):
        return result.check_consistency(result.population.sample(20, seed=0))

    rod = Rod(8000)
    table = measured(rod(specimens(10)))[0]
    assert is_consistent(ROD.solve(measured(ROD(specimens(10)))[0]))  # so that imports are not counted
    tracemalloc.start()
    assert is_consistent(rod.solve(table))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 8 / 4


@pytest.mark.parallel
def test_ranks_share_the_specimens_and_get_the_same_answer():
    MPI = pytest.importorskip("mpi4py.MPI")
    model = ROD.model(measured(ROD(specimens(20)))[0])
    shared, alone = mud.solve(model), mud.solve(model, comm=MPI.COMM_SELF)
    np.testing.assert_allclose(shared.mud_point, alone.mud_point, atol=1e-8)
    np.testing.assert_allclose(*(r.sample_consistent(9, seed=1).to_numpy() for r in (shared, alone)), atol=1e-6)


def test_a_large_square_root_is_never_inverted(monkeypatch, tmp_path):
    root, table = np.linalg.cholesky(kernel(0.6, 0.3)), measured(Rod()(specimens()))[0]
    monkeypatch.setattr(coordinates, "DENSE_SHAPES", 0)

    def model(covariance):
        return mud.FunctionModel(Rod(), 0.0, covariance, mud.Population(table), Rod().jacobian)

    expected = mud.solve(model(kernel(0.6, 0.3))).population.pointwise_variance()
    for name in ("solve", "solve_transpose"):
        monkeypatch.setattr(mud.SquareRoot, name, None)
    mud.solve(model(mud.SquareRoot(root))).save(tmp_path / "fit.h5")
    loaded = mud.load(tmp_path / "fit.h5", model(mud.SquareRoot(root)))
    np.testing.assert_allclose(loaded.population.pointwise_variance(), expected, rtol=0.05)
    candidates = mud.FunctionModel(
        Rod(), 0.0, mud.SquareRoot(root), scipy.stats.norm(np.zeros(40), 0.01), Rod().jacobian
    )
    assert len(mud.choose_sensors(candidates, 3, earlier=loaded).indices) == 3


def test_a_draws_covariance_through_given_components_is_that_of_its_samples():
    density = Rod().solve(measured(Rod()(specimens()))[0])._densities.updated
    generator, size = np.random.default_rng(0), density._to_scores.shape[1]
    root = 0.3 * generator.standard_normal((size, 2)) / np.linalg.norm(density._to_scores, axis=0)[:, None]
    draws = density.sample_given(root @ generator.standard_normal((2, 20_000)), generator)
    covariance = density.apply_covariance_given(root @ root.T, np.eye(len(draws)))
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.04 * covariance.max())
