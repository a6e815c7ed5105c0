"""Tables on hIPPYlib models, against known populations pushed through the model's own forward solve."""

import warnings
from pathlib import Path

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pandas as pd
import pytest
from reference import SELF, WORLD, covariance_root, gathered
from rod import spread_ratios

import hippylib_mud as mud
from hippylib_mud.adapters import adapt
from hippylib_mud.problems.campaigns import as_measured, draws, matern
from hippylib_mud.problems.coupon import coupon
from hippylib_mud.problems.synthetic import field, scatter, solve_state

pytestmark = pytest.mark.parallel

INSIDE = [(x, y) for x in (0.15, 0.55, 0.85) for y in (0.08, 0.48, 0.92)]  # clear of walls and buildings


def population(V, count=40, sd=0.25, length=0.6, seed=0):
    centre = field("0.2 + 0.3 * sin(3 * x[0]) * x[1]", V)
    return [centre + deviation for deviation in draws(matern(V, sd, length), count, seed)]


def assert_recovers(problem, prior, observed, fields, read):
    """`read` gives a specimen's noise-free readings."""
    result, exact = mud.solve(hp.Model(problem, prior, observed)), np.array([np.ravel(read(m)) for m in fields])
    varies = exact.std(axis=0) > 1e-12
    samples = result.sample_consistent(3 * len(fields), seed=0)
    typical, modes = spread_ratios(exact[:, varies], np.array([np.ravel(read(m))[varies] for m in samples]))
    assert samples.failed == []
    assert typical == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(modes, 1, atol=0.15)
    return result


def test_flow_with_more_readings_than_specimens_and_its_stored_result(shared_path):
    problem = models.darcy().problem
    V, M = problem.Vh[:2]
    B, fields = mud.observe_points(V, scatter(150, 2, 0)), population(M)

    def read(m):
        return mud.readings(B, solve_state(problem, m))

    table, variance = as_measured(np.array([read(m) for m in fields]), 0.3, 0.1, 0)
    result = assert_recovers(problem, matern(M, 0.6, 0.6), mud.Population(table, B), fields, read)
    assert np.median(result.population.noise_variance) == pytest.approx(variance, rel=0.1)
    assert result.population.std == pytest.approx(0.25, rel=0.2)
    assert result.check_consistency(fields)

    result.save(shared_path / "run.h5")
    serial = models.darcy(SELF).problem
    observed = mud.Population(table, mud.observe_points(serial.Vh[0], scatter(150, 2, 0)))
    loaded = mud.load(shared_path / "run.h5", hp.Model(serial, matern(serial.Vh[1], 0.6, 0.6), observed))
    assert str(loaded.population) == str(result.population)
    for find in (lambda fit: fit.pointwise_variance(), lambda fit: fit.specimens[3]):
        np.testing.assert_allclose(
            gathered(serial.Vh[1], find(loaded.population)), gathered(M, find(result.population)), atol=1e-6
        )


def test_two_makes_of_gauge_get_their_own_noise():
    problem = models.darcy().problem
    V, M = problem.Vh[:2]
    B = mud.observe_points(V, scatter(100, 2, 0))
    exact = np.array([mud.readings(B, solve_state(problem, m)) for m in population(M, 30)])
    (table, variance), factors = as_measured(exact, 0.3, 0.1, 0), np.tile([1, 0.2], 50)
    observed = mud.Population(exact + factors * (table - exact), B)
    fit = mud.solve(hp.Model(problem, matern(M, 0.6, 0.6), observed)).population
    levels = np.nanmedian(np.sqrt(fit.noise_variance / variance).reshape(50, 2), axis=0)
    np.testing.assert_allclose(levels, [1, 0.2], rtol=0.15)
    assert fit.std == pytest.approx(0.25, rel=0.2)


def test_two_loads_on_coupons_with_a_clamped_edge_and_a_missed_experiment():
    problems = coupon(4, [(0.01, 0), (0, 0.002)])
    V, M = problems[0].Vh[:2]
    B, fields = mud.observe_points(V, [(x, y) for x in np.linspace(0, 2, 6) for y in (0, 0.5, 1)]), population(M)

    def read(m):
        return [mud.readings(B, solve_state(problem, m)).reshape(-1, 2) for problem in problems]

    exact = np.array([read(m) for m in fields])
    tables = [np.where(exact[:, k] == 0, 0, as_measured(exact[:, k], 0.05, 0.1, k)[0]) for k in range(2)]
    tables[1][:4] = np.nan
    result = assert_recovers(
        mud.Experiments(problems), matern(M, 0.5, 0.6), mud.Population(tables, [B, B]), fields, read
    )
    assert "12 constant columns" in str(result.population)


def by_hand():
    model = models.pollutant()
    model.problem.block_solver = lambda: None
    return model


@pytest.mark.parametrize("builder", [models.conducting, models.pollutant, by_hand])
def test_a_time_series_is_one_joint_table(builder):
    model = builder()
    problem, V = model.problem, model.prior.Vh
    B, times, fields = mud.observe_points(V, INSIDE), problem.times[[1, 3]], population(V, 24)

    def read(m):
        state = solve_state(problem, m)
        return [mud.readings(B, state.view(time)) for time in times]

    table = as_measured(np.array([read(m) for m in fields]), 0.1, 0.1, 0)[0]
    assert_recovers(problem, matern(V, 0.5, 0.6), mud.Population(table, B, times=times), fields, read)
    for wrong, message in [({}, "Give `times`"), ({"times": [0.123]}, "no step there; the nearest is 0.1")]:
        with pytest.raises(ValueError, match=message):
            mud.solve(hp.Model(problem, model.prior, mud.Population(table[:, 0], B, **wrong)))


def test_a_model_with_no_base_class():
    stock = models.steady()
    model, B, fields = models.HandWritten(stock), stock.misfit.B, population(stock.prior.Vh)
    exact = np.array([mud.readings(B, solve_state(stock.problem, m)) for m in fields])
    model.misfit = model._misfit = mud.Population(exact, B, 0)
    samples = mud.solve(model).population.sample(200, seed=0)
    typical, _ = spread_ratios(exact, np.array([mud.readings(B, solve_state(stock.problem, m)) for m in samples]))
    assert typical == pytest.approx(1, abs=0.1)


def test_a_field_with_a_scalar():
    before, dl.parameters["dof_ordering_library"] = dl.parameters["dof_ordering_library"], "Boost"
    mesh = dl.UnitSquareMesh(8, 8)
    V = dl.FunctionSpace(mesh, "P", 1)
    M = dl.FunctionSpace(mesh, V.ufl_element() * dl.FiniteElement("R", "triangle", 0))
    dl.parameters["dof_ordering_library"] = before
    ends = "on_boundary && (near(x[1], 0) || near(x[1], 1))"
    driven, held = (dl.DirichletBC(V, value, ends) for value in (dl.Expression("x[1]", degree=1), 0))
    problem = hp.PDEVariationalProblem(
        [V, M, V],
        lambda u, m, p: (dl.exp(m[0]) * dl.dot(dl.grad(u), dl.grad(p)) - m[1] * p) * dl.dx,
        driven,
        held,
        True,
    )
    prior, B = mud.mixed_prior(M, [0, 0], [0.6, 2], [0.5, None]), mud.observe_points(V, scatter(40, 2, 0))
    fields = draws(mud.mixed_prior(M, 0, [0.1, 1.5], [0.5, None]), 40, 0)

    def read(m):
        return mud.readings(B, solve_state(problem, m))

    table = as_measured(np.array([read(m) for m in fields]), 0.02, 0.1, 0)[0]
    result = assert_recovers(problem, prior, mud.Population(table, B), fields, read)
    sources = [dl.assemble(hp.vector2Function(m, M)[1] * dl.dx) for m in fields]
    assert result.population.std[1] == pytest.approx(np.std(sources, ddof=1), rel=0.15)
    assert result.population.std[0] == pytest.approx(0.1, rel=0.4)  # its uniform part looks much like the source


@pytest.mark.parametrize(("cells", "degree"), [((40,), 1), ((8, 8), 1), ((4, 4), 2)])
@pytest.mark.parametrize("kind", [hp.BiLaplacianPrior, hp.LaplacianPrior])
def test_each_shape_is_the_stock_prior_of_another_length(kind, cells, degree):
    V = dl.FunctionSpace((dl.UnitIntervalMesh if len(cells) == 1 else dl.UnitSquareMesh)(SELF, *cells), "P", degree)
    problem = hp.PDEVariationalProblem([V, V, V], None, [], [], True)
    (found,) = adapt(hp.Model(problem, kind(V, 0.1, 2.0), None)).space.fields()
    smoothness = 2 - len(cells) / 2 if kind is hp.BiLaplacianPrior else 0.5
    for shape, shorter in zip(found.shapes, [1, 16, 4, 1 / 4], strict=False):
        root = covariance_root(kind(V, 0.1, 2.0 * shorter**2))
        covariance = root @ root.T
        assert shape.length == pytest.approx(np.sqrt(8 * smoothness * 0.1 / 2.0) / shorter)
        np.testing.assert_allclose(shape.covariance(np.eye(V.dim())), covariance, atol=1e-8 * covariance.max())
        samples = shape.sample(4000, np.random.default_rng(0))
        np.testing.assert_allclose(np.mean(samples**2, axis=1), covariance.diagonal(), rtol=0.12)


def test_copies_of_the_model_share_the_work_and_get_the_same_samples():
    problem = models.darcy(SELF).problem
    B, M = mud.observe_points(problem.Vh[0], scatter(20, 2, 0)), problem.Vh[1]
    table = np.array([mud.readings(B, solve_state(problem, m)) for m in population(M, 12)])
    model = hp.Model(problem, matern(M, 0.6, 0.6), mud.Population(table, B, 0))
    shared, alone = (mud.solve(model, comm=comm).sample_consistent(7, seed=1).to_numpy() for comm in (WORLD, None))
    np.testing.assert_allclose(shared, alone, atol=1e-6)


def small(table):
    problem = models.darcy(cells=4).problem
    B = mud.observe_points(problem.Vh[0], scatter(6, 2, 0))
    return hp.Model(problem, matern(problem.Vh[1], 0.3, 0.6), mud.Population(table, B, 1e-8)), B


def test_a_stored_population_of_version_3_still_opens():
    """The figures are those of the result that wrote the file. It is never rewritten."""
    data = Path(__file__).parents[1] / "data"
    model, _ = small(pd.read_csv(data / "version_3.csv", index_col=0).to_numpy())
    result = mud.load(data / "version_3.h5", model)
    fit = result.population
    assert "cannot fit specimen C (about 1e+03 times" in str(fit)
    for vector, expected, tolerance in [
        (fit.pointwise_variance(), [0.07884112, 0.06141257], 1e-7),
        (result.updated.pointwise_variance(), [0.09786515, 0.06840156], 1e-7),
        (fit.mean_density.pointwise_variance(), [0.06385639, 0.04783741], 1e-7),
        (fit.specimens[5], [-0.0260167, 0.00894206], 1e-3),
    ]:
        np.testing.assert_allclose(gathered(model.prior.Vh, vector)[[0, 12]], expected, atol=tolerance)
    assert np.isnan(fit.log_likelihood)
    assert_samples_and_predicts(result)


def assert_samples_and_predicts(result):
    """The samples and a prediction have the stored variance."""
    fit, V = result.population, result.model.prior.Vh
    expected = gathered(V, fit.pointwise_variance())[12]
    assert np.var([gathered(V, m)[12] for m in fit.sample(400, seed=0)]) == pytest.approx(expected, rel=0.2)
    prediction = result.predict(lambda m: gathered(V, m)[12], seed=0, samples=200)
    assert prediction.std.value == pytest.approx(np.sqrt(expected), rel=0.15)
    assert prediction.mean.low < gathered(V, fit.mean)[12] < prediction.mean.high
    assert "left out: the model cannot fit specimen C" in str(prediction)
    assert result.sample_consistent(10, seed=0).failed == []


def test_stored_population_of_version_4_opens():
    """The figures are those of the result that wrote the file. It is never rewritten."""
    data = Path(__file__).parents[1] / "data"
    model, _ = small(pd.read_csv(data / "version_3.csv", index_col=0).to_numpy())
    result = mud.load(data / "version_4.h5", model)
    assert result.population.log_likelihood == pytest.approx(107.105349)
    np.testing.assert_allclose(
        gathered(model.prior.Vh, result.population.pointwise_variance())[[0, 12]], [0.08776423, 0.0671331], atol=1e-7
    )
    assert_samples_and_predicts(result)


@pytest.mark.parametrize(("length", "is_resolved"), [(0.6, True), (0.03, False)])
def test_variance_below_the_cell_size_fails_the_check(length, is_resolved):
    V = dl.FunctionSpace(dl.UnitSquareMesh(8, 8), "P", 1)
    problem = hp.PDEVariationalProblem([V, V, V], lambda u, m, p: (u - m) * p * dl.dx, [], [], True)
    B, fields = mud.observe_points(V, scatter(60, 2, 0)), draws(mud.mixed_prior(V, std=0.3, length=length), 40, 0)
    table = np.array([mud.readings(B, m) for m in fields])
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = mud.solve(hp.Model(problem, matern(V, 0.6, 0.6), mud.Population(table, B, 1e-6)))
    assert any("below the mesh's cell size" in str(warning.message) for warning in caught) != is_resolved
    assert bool(result.check_consistency(fields)) == is_resolved


def test_scalars_on_a_mesh_get_their_correlation():
    before, dl.parameters["dof_ordering_library"] = dl.parameters["dof_ordering_library"], "Boost"
    mesh = dl.UnitIntervalMesh(20)
    V, M = dl.FunctionSpace(mesh, "P", 2), dl.VectorFunctionSpace(mesh, "R", 0, dim=2)
    dl.parameters["dof_ordering_library"] = before
    left, x = dl.DirichletBC(V, 0.0, "near(x[0], 0)"), np.linspace(0.1, 1, 10)

    def residual(u, m, p):
        return (dl.exp(m[0]) * u.dx(0) * p.dx(0) - m[1] * p) * dl.dx - p * dl.ds

    generator = np.random.default_rng(0)
    truth = generator.multivariate_normal([0.2, 1], [[0.04, 0.048], [0.048, 0.09]], 40)
    table = np.exp(-truth[:, :1]) * (x + truth[:, 1:] * (x - x**2 / 2)) + generator.normal(0, 0.002, (40, 10))
    problem = hp.PDEVariationalProblem([V, M, V], residual, left, left, True)
    observed = mud.Population(table, mud.observe_points(V, x))
    fit = mud.solve(hp.Model(problem, mud.mixed_prior(M, [0, 0], [1, 1]), observed)).population
    np.testing.assert_allclose(fit.std, truth.std(axis=0, ddof=1), rtol=0.03)
    assert fit.correlation[0, 1] == pytest.approx(np.corrcoef(truth.T)[0, 1], abs=0.02)
