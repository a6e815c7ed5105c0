"""Bad input gets an error that names its cause, and awkward input gets the right answer."""

from functools import partial

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import answer_for, darcy, steady
from reference import SELF, WORLD, assert_matches, gathered

import hippylib_mud as mud
from hippylib_mud.core import parallel
from hippylib_mud.problems.synthetic import field, scatter, solve_state

pytestmark = pytest.mark.parallel

POINTS = scatter(6, 2, seed=1)
DATA = np.array([1, 2, 3, 2, 1, 2])


@pytest.fixture(scope="module")
def model():
    return steady(sensors=POINTS)


def observing(model, misfit):
    return hp.Model(model.problem, model.prior, misfit)


def mud_point(model, misfit=None, **options):
    return gathered(model.prior.Vh, mud.solve(observing(model, misfit or model.misfit), **options).mud_point)


@pytest.mark.parametrize(
    ("mean", "covariance", "cause"),
    [
        ([1, 2, np.nan, 4, 5, 6], 1, r"mean\[2\] = nan"),
        (DATA, np.inf, "covariance must be finite"),
        (DATA[:5], 1, "6 entries, but has 5"),
        (list("abcdef"), 1, "real numbers"),
        (DATA, 0, "must be positive"),
        (DATA, [1, 1, -1, 1, 1, 1], "variance 2 is -1"),
        (DATA, np.eye(5), r"shape \(5, 5\)"),
        (DATA, np.eye(6) + np.eye(6, k=1) / 2, "not symmetric"),
        (DATA, 2 - np.eye(6), "not positive definite"),
        (DATA, np.ones((6, 6)), "not positive definite"),
    ],
)
def test_bad_observed_densities(model, mean, covariance, cause):
    with pytest.raises(ValueError, match=cause):
        mud.GaussianObservation(model.misfit.B, mean, covariance)


def test_input_that_is_bad_or_different_on_one_rank_raises_on_all(model):
    last = WORLD.rank == WORLD.size - 1
    with pytest.raises(ValueError, match="finite"):
        mud.GaussianObservation(model.misfit.B, DATA * (np.nan if last else 1), 1)
    if WORLD.size > 1:
        with pytest.raises(ValueError, match="same on every rank"):
            mud.GaussianObservation(model.misfit.B, DATA + last, 1)
        with pytest.raises(ValueError, match="same on every rank"):
            mud.observe_points(model.prior.Vh, scatter(5, 2, seed=WORLD.rank))


def test_replicates(model):
    B, table = model.misfit.B, np.random.default_rng(0).normal(DATA, 0.01, (30, 6))
    expected = mud_point(model, mud.GaussianObservation(B, table.mean(axis=0), np.cov(table.T)))
    for kind in ((), ("Full",)):
        misfit = mud.GaussianObservation.from_samples(B, pd.DataFrame(table), *kind)
        np.testing.assert_allclose(mud_point(model, misfit), expected, rtol=1e-8)
    with pytest.raises(ValueError, match=r"variances alone.*mud\.Population"):
        mud.GaussianObservation.from_samples(B, table, covariance="diagonal")
    with pytest.raises(ValueError, match=r"more than 6 replicates.*mud\.Population"):
        mud.GaussianObservation.from_samples(B, table[:6])
    with pytest.raises(ValueError, match=r"one row of 6 data.*\(6, 30\)"):
        mud.GaussianObservation.from_samples(B, table.T)
    with pytest.raises(ValueError, match="Column 0 of replicates has zero variance"):
        mud.GaussianObservation.from_samples(B, np.column_stack([np.ones(30), table[:, 1:]]))


def test_repeated_readings_give_the_weighted_mean_error(model):
    B, table = model.misfit.B, np.random.default_rng(0).normal(DATA, 0.3, (25, 6))
    x = [solve_state(model.problem, field("x[0]", model.prior.Vh)), None, None]
    error = ((mud.readings(B, x[0]) - table) / 0.3).sum(axis=0) / np.sqrt(25)
    assert mud.GaussianObservation.from_readings(B, table, noise=0.09).cost(x) == pytest.approx(error @ error / 2)


@pytest.mark.parametrize(
    "form", [list, tuple, pd.Series, pd.DataFrame, lambda v: v[:, None], lambda v: v[None], lambda v: v.astype("f4")]
)
def test_data_in_any_form(model, form):
    B = model.misfit.B
    expected = mud_point(model, mud.GaussianObservation(B, DATA.astype(float), np.diag(DATA / 64)))
    np.testing.assert_allclose(mud_point(model, mud.GaussianObservation(B, form(DATA), form(DATA / 64))), expected)


def test_an_observation_works_as_a_stock_misfit(model):
    ours = mud.GaussianObservation(model.misfit.B, model.misfit.d, model.misfit.noise_variance)
    x = [field("x[0] * x[1]", model.prior.Vh), None, None]
    assert ours.cost(x) == pytest.approx(model.misfit.cost(x))
    for call in (lambda m, out: m.grad(hp.STATE, x, out), lambda m, out: m.apply_ij(0, 0, x[0], out)):
        outs = [x[0].copy(), x[0].copy()]
        call(ours, outs[0]), call(model.misfit, outs[1])
        assert (outs[0] - outs[1]).norm("l2") < 1e-12 * outs[1].norm("l2")


def test_points_keep_their_order_and_components():
    V = dl.VectorFunctionSpace(dl.UnitSquareMesh(5, 5), "P", 1)
    position = dl.interpolate(dl.Expression(("x[0]", "x[1]"), degree=1), V)
    for points in (POINTS, POINTS.tolist(), pd.DataFrame(POINTS), np.asfortranarray(POINTS)):
        np.testing.assert_allclose(mud.readings(mud.observe_points(V, points), position), POINTS.ravel())
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, POINTS, components=[1]), position), POINTS[:, 1])
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, (1, 0)), position), [1, 0], atol=1e-9)
    assert mud.GaussianObservation(mud.observe_points(V, POINTS), POINTS, 1).cost([position.vector()]) < 1e-25


def test_points_on_a_slanted_boundary_are_snapped():
    mesh = dl.UnitSquareMesh(7, 7)
    turn = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    mesh.coordinates()[:] = mesh.coordinates() @ turn
    V = dl.FunctionSpace(mesh, "P", 1)
    points = np.column_stack([np.linspace(0, 1, 200), np.ones(200)]) @ turn
    assert (mud.readings(hp.assemblePointwiseObservation(V, points), field("1", V)) == 0).any()
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, points), field("x[0]", V)), points[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([(0.5, 0.5), (1.06, 0.2), (2, 2)], r"2 of 3 sensors lie outside the mesh, first points\[1\].*0\.06 from"),
        (np.full((4, 3), 0.5), r"2-D mesh, but has shape \(4, 3\)"),
        (np.full(6, 0.5), r"shape \(6,\)"),
        (np.empty((0, 2)), r"shape \(0, 2\)"),
        ([(0.5, np.nan)], "finite"),
    ],
)
def test_bad_points(model, points, cause):
    with pytest.raises(ValueError, match=cause):
        mud.observe_points(model.prior.Vh, points)


def test_spaces_that_cannot_be_observed(model):
    mixed = dl.VectorFunctionSpace(model.prior.Vh.mesh(), "P", 1)
    with pytest.raises(ValueError, match="components="):
        mud.observe_points(mixed.sub(0), POINTS)
    traces = dl.FunctionSpace(mixed.mesh(), "HDiv Trace", 0)
    with pytest.raises(ValueError, match="no value at an arbitrary point"):
        mud.observe_points(traces, POINTS)
    with pytest.raises(ValueError, match="169 unknowns that B observes"):
        mud.readings(model.misfit.B, dl.Function(mixed))


def test_bad_misfits(model):
    V, B, d = model.prior.Vh, model.misfit.B, model.misfit.d
    lost = hp.assemblePointwiseObservation(V, np.array([[0.5, 0.5], [1.5, 0.5]]))
    coarse = mud.observe_points(dl.FunctionSpace(dl.UnitSquareMesh(3, 3), "P", 1), POINTS)
    for misfit, cause in [
        (hp.DiscreteStateObservation(lost, None, 1.0), "1 of 2 rows of B are zero, first row 1"),
        (hp.DiscreteStateObservation(B, d), "noise_variance is not set"),
        (hp.DiscreteStateObservation(B, d, 0.0), "must be positive"),
        (hp.DiscreteStateObservation(B, d, -1.0), "must be positive"),
        (hp.DiscreteStateObservation(B, d * np.nan, 1.0), r"misfit\.d must be finite"),
        (hp.DiscreteStateObservation(coarse, None, 1.0), "B has 16 columns, but the state has 169"),
        (hp.ContinuousStateObservation(V, dl.dx, [], field("1", V) * np.inf, 1.0), r"misfit\.d must be finite"),
        (hp.ContinuousStateObservation(V, dl.dx, [], None, -1.0), "must be positive"),
        (hp.MultDiscreteStateObservation(B, d), "MultDiscreteStateObservation is not a Gaussian"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mud.solve(observing(model, misfit))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": 7}, "above the number of data, 6"),
        ({"rank": -1}, "rank must be"),
        ({"rank": 2.5}, "rank must be"),
        ({"rank": "all"}, "rank must be"),
        ({"method": "lanczos"}, "method must be"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"seed": -1}, "seed must be"),
        ({"callback": 3}, "callback must be"),
        ({"start": np.zeros(168)}, "starting point must be a dolfin vector.*169 unknowns"),
    ],
)
def test_bad_options(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        mud.solve(model, **options)


def test_an_unknown_option_is_named(model):
    with pytest.raises(TypeError, match="'tol'"):
        mud.solve(model, tol=1e-3)


def test_options_in_any_case(model):
    expected = mud_point(model, method="double-pass", rank=6)
    np.testing.assert_allclose(mud_point(model, method="Double_Pass", rank="FULL"), expected, atol=1e-9)


def test_things_that_are_not_models_or_not_gaussian(model):
    with pytest.raises(ValueError, match=r"must be an hp\.Model"):
        mud.solve(model.problem)
    with pytest.raises(ValueError, match="The order is"):
        mud.solve(hp.Model(model.problem, model.misfit, model.prior))
    heavy = steady()
    heavy.prior.cost = lambda m: m.norm("l1")
    with pytest.raises(ValueError, match="must be Gaussian"):
        mud.solve(heavy)


def test_a_job_too_large_for_memory_is_refused(model, monkeypatch):
    result = mud.solve(model)
    with pytest.raises(ValueError, match=r"samples would need .* GB"):
        result.updated.sample(10**12)
    monkeypatch.setattr(parallel, "memory_per_rank", lambda comm: 1e4)
    for large in (model, steady(sensors=200), steady(sensors=None)):
        with pytest.raises(ValueError, match=r"directions would need .* GB"):
            mud.solve(large)


AWKWARD = {
    "twin sensors": partial(steady, sensors=np.vstack([POINTS, POINTS[:3]]), noise=1e-4),
    "many twins": partial(steady, sensors=np.tile(POINTS, (15, 1))),
    "on a Dirichlet boundary": partial(steady, sensors=np.vstack([POINTS, [(0, 0.4), (1, 1)]])),
    "one datum": partial(steady, sensors=POINTS[:1]),
    "all sensors on one rank": partial(steady, sensors=0.1 + POINTS / 20),
}


@pytest.mark.parametrize("wrap", [lambda model: model, models.HandWritten])
@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-5), ("double-pass", 1e-2)])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_sensors(name, method, tolerance, wrap):
    model = AWKWARD[name]()
    assert_matches(mud.solve(wrap(model), method), answer_for(AWKWARD[name], True), model.prior.Vh, tolerance)


@pytest.mark.parametrize("method", ["auto", "double-pass"])
def test_full_rank_with_twins_is_the_least_squares_fit(method):
    builder = AWKWARD["twin sensors"]
    model = builder()
    assert_matches(mud.solve(model, method, "full"), answer_for(builder, True, 6), model.prior.Vh, 1e-5)
    with pytest.raises(ValueError, match="only 6 independent directions"):
        mud.solve(model, method, rank=8)


@pytest.mark.parametrize("options", [{}, {"method": "double-pass"}, {"factorize": False}])
@pytest.mark.parametrize("builder", [steady, darcy])
def test_data_that_inform_nothing(builder, options):
    wide = builder(noise=30.0)
    result = mud.solve(wide, **options)
    assert result.rank == 0
    assert (result.mud_point - result.map_point).norm("l2") == 0
    assert result.updated.trace() == pytest.approx(builder(SELF).prior.trace(method="Exact"))
    check = result.check_consistency(result.sample_consistent(3))
    assert not check
    assert "NOT checked" in str(check)

    for count in (2, 80):
        on_wall = mud.observe_points(wide.problem.Vh[0], np.column_stack([np.linspace(0, 1, count), np.zeros(count)]))
        blind = mud.solve(observing(wide, mud.GaussianObservation(on_wall, np.ones(count), 0.1)), **options)
        assert blind.rank == 0
        assert (blind.mud_point - wide.prior.mean).norm("linf") < 1e-9
        assert "no direction is kept" in str(blind)


@pytest.mark.parametrize("options", [{}, {"method": "double-pass"}, {"factorize": False}])
@pytest.mark.parametrize(
    "builder", [steady, darcy, partial(darcy, sensors=100, beta=1.0), partial(steady, sensors=None)]
)
def test_data_that_the_initial_mean_already_fits(builder, options):
    model = builder()
    model.prior.mean.axpy(1.0, field("0.5 * x[0]", model.prior.Vh))
    state = solve_state(model.problem, model.prior.mean)
    model.misfit.d = model.misfit.B * state if hasattr(model.misfit, "B") else state
    result = mud.solve(model, **options)
    assert result.rank > 5
    assert (result.mud_point - model.prior.mean).norm("linf") < 1e-6


def test_a_mesh_on_a_sub_communicator():
    group = WORLD.Split(WORLD.rank)
    builder = partial(darcy, sensors=20 + WORLD.rank)  # each group has its own problem
    model = builder(group)
    for method, tolerance in [("auto", 1e-4), ("double-pass", 1e-2)][: WORLD.rank + 1]:
        result = mud.solve(model, method)
        assert_matches(result, answer_for(builder, False), model.prior.Vh, tolerance)
    assert result.check_consistency(result.sample_consistent(10, seed=0))


def rescaled(model, equation, state, parameter):
    """The same flow problem, with its equation, state and parameter each in other units."""
    problem, V = model.problem, model.problem.Vh[0]
    a, b, c = (dl.Constant(scale) for scale in (equation, 1 / state, 1 / parameter))
    driven = dl.DirichletBC(V, dl.Expression("s * x[1]", s=state, degree=1), problem.bc[0].sub_domain)
    scaled = hp.PDEVariationalProblem(
        problem.Vh, lambda u, m, p: problem.varf_handler(b * u, c * m, a * p), driven, problem.bc0
    )
    prior = hp.BiLaplacianPrior(model.prior.Vh, 0.1 / parameter, 0.5 / parameter, robin_bc=True)
    misfit = hp.DiscreteStateObservation(model.misfit.B, model.misfit.d * state, model.misfit.noise_variance * state**2)
    return hp.Model(scaled, prior, misfit)


SCALES = st.sampled_from([1e-8, 1e-3, 1.0, 1e8])
NONLINEAR = partial(darcy, beta=2.0, sensors=80)


@given(SCALES, SCALES, SCALES)
def test_units_do_not_matter(equation, state, parameter):
    model = rescaled(NONLINEAR(), equation, state, parameter)
    result, answer = mud.solve(model), answer_for(NONLINEAR, False)
    assert result.rank == answer.rank
    assert answer.error(model.prior.Vh, result.mud_point * (1 / parameter), "mud_point") < 1e-4


@given(st.integers(0, 2**16), st.sampled_from([7, 90]))
def test_sensor_order_and_each_sensors_unit_do_not_matter(seed, count):
    generator = np.random.default_rng(seed)
    points, order = scatter(count, 2, seed), generator.permutation(count)
    model = steady(SELF, points)
    data = model.misfit.d.get_local()
    variances = model.misfit.noise_variance * generator.uniform(0.3, 3, count)
    expected = mud_point(model, mud.GaussianObservation(model.misfit.B, data, variances))

    spread, units = steady(sensors=points), 10 ** generator.uniform(-8, 8, count)
    B = mud.observe_points(spread.prior.Vh, points[order])
    matrix = dl.as_backend_type(B).mat()
    rows = matrix.createVecLeft()
    rows.array[:] = units[slice(*matrix.getOwnershipRange())]
    matrix.diagonalScale(rows)
    misfit = mud.GaussianObservation(B, data[order] * units, variances[order] * units**2)
    assert np.linalg.norm(mud_point(spread, misfit) - expected) < 1e-5 * np.linalg.norm(expected)
