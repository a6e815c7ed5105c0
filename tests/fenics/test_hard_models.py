"""Good models that are hard to solve get their answer, and singular ones are called so."""

from functools import partial

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from models import SOURCE, THREE, answer_for, conduction, own_cost, poisson, spread_prior, three_sensors
from reference import SELF, WORLD, assert_matches, gathered

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import field, solve_state

pytestmark = pytest.mark.parallel


def conductor(comm=WORLD, truth=1.0, deviation=4.0):
    """The data are those of a constant log-conductivity, to 1%."""
    model = poisson(comm, conduction)
    V = model.prior.Vh
    data = mud.readings(model.misfit.B, solve_state(model.problem, field("1", V) * truth))
    return hp.Model(model.problem, spread_prior(V, deviation), three_sensors(V, data, (data.max() / 100) ** 2))


def install_multigrid_solvers(problem):
    solvers = [hp.PETScKrylovSolver(WORLD, "cg", "petsc_amg") for _ in range(3)]
    for solver in solvers:
        solver.parameters["relative_tolerance"] = 1e-12
    problem.solver, problem.solver_fwd_inc, problem.solver_adj_inc = solvers


def observed_everywhere(comm=WORLD):
    problem = poisson(comm, conduction).problem
    V = problem.Vh[hp.STATE]
    misfit = hp.ContinuousStateObservation(V, dl.dx, problem.bc0, solve_state(problem, field("x[0]", V)), 1.0)
    return hp.Model(problem, hp.LaplacianPrior(V, 1e-8, 1e-9), misfit)


@pytest.mark.parametrize("factorize", [None, False])
@pytest.mark.parametrize("builder", [partial(conductor, deviation=1e4), observed_everywhere])
def test_an_initial_deviation_of_ten_thousand(builder, factorize):
    model = builder()
    assert mud.check_jacobian(model)
    assert_matches(mud.solve(model, factorize=factorize), answer_for(builder, False), model.prior.Vh, 1e-4, False)


@pytest.mark.parametrize(("truth", "multigrid"), [(-7, True), (-9, True), (-9, False)])
def test_data_many_e_folds_from_the_initial_mean(truth, multigrid, no_room_for_factors):
    builder = partial(conductor, truth=truth)
    model = builder()
    problem, at_mean = model.problem, own_cost(model, model.prior.mean)
    if multigrid:
        install_multigrid_solvers(problem)
    assert_matches(mud.solve(model), answer_for(builder, False), model.prior.Vh, 1e-4, False)
    assert own_cost(model, model.prior.mean) == pytest.approx(at_mean)


@pytest.mark.parametrize("truth", [-15, -20])
def test_data_beyond_a_plateau_around_the_initial_mean(truth):
    model = conductor(truth=truth)
    found = mud.readings(model.misfit.B, solve_state(model.problem, mud.solve(model).mud_point))
    expected = mud.readings(model.misfit.B, solve_state(model.problem, field("1", model.prior.Vh) * truth))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("factorize", [None, False])
def test_multigrid_works_again_after_a_matrix_that_overflows(factorize, no_room_for_factors):
    model = conductor()
    model.problem.solver = hp.PETScKrylovSolver(WORLD, "cg", "petsc_amg")
    model.problem.solver.parameters["relative_tolerance"] = 1e-12
    result = mud.solve(model, factorize=factorize)
    samples = [result.mud_point + shift for shift in (0.0, 1000.0, 0.0, -1000.0) * 3]
    assert result.check_consistency(samples).failed == list(range(1, 12, 2))
    assert own_cost(model, result.mud_point) < 1e-6


def cavity(comm=WORLD, pinned=False, components=(0, 1)):
    """Navier-Stokes flow under a moving lid, whose log-viscosity is unknown. Unpinned, its pressure has no level."""
    mesh = dl.UnitSquareMesh(comm, 4, 4)
    W = dl.FunctionSpace(mesh, dl.VectorElement("P", "triangle", 2) * dl.FiniteElement("P", "triangle", 1))
    M = dl.FunctionSpace(mesh, "P", 1)

    def residual(state, m, test):
        (u, p), (v, q) = dl.split(state), dl.split(test)
        friction = 0.05 * dl.exp(m) * dl.inner(dl.grad(u), dl.grad(v))
        return (friction + dl.dot(dl.grad(u) * u, v) - p * dl.div(v) + q * dl.div(u)) * dl.dx(degree=4)

    lid = dl.Expression(("x[1] > 1-1e-9 ? 4*x[0]*(1-x[0]) : 0", "0"), degree=2, mpi_comm=comm)
    pin = [dl.DirichletBC(W.sub(1), 0.0, "near(x[0], 0) && near(x[1], 0)", "pointwise")] if pinned else []
    walls = [[dl.DirichletBC(W.sub(0), value, "on_boundary"), *pin] for value in (lid, dl.Constant((0, 0)))]
    problem, B = hp.PDEVariationalProblem([W, M, W], residual, *walls), mud.observe_points(W, THREE, list(components))
    misfit = mud.GaussianObservation(B, mud.readings(B, solve_state(problem, field("x[0]", M) * 0.5)), 1e-6)
    return hp.Model(problem, spread_prior(M, 0.5), misfit)


def test_an_enclosed_flow_needs_no_pinned_pressure_unless_that_is_observed():
    pinned, model = cavity(SELF, pinned=True), cavity()
    expected, result = mud.solve(pinned), mud.solve(model)
    assert own_cost(pinned, expected.mud_point) == pytest.approx(expected.mud_misfit, abs=1e-6)
    np.testing.assert_allclose(result.singular_values, expected.singular_values, rtol=1e-5)
    np.testing.assert_allclose(
        gathered(model.prior.Vh, result.mud_point), gathered(pinned.prior.Vh, expected.mud_point), atol=1e-5
    )
    assert result.sample_consistent(3, seed=0).failed == []
    with pytest.raises(ValueError, match=r"singular.*leaves open"):
        mud.solve(cavity(components=[2]))


@pytest.mark.parametrize("factorize", [None, False])
@pytest.mark.parametrize("mean", [0.0, 1.0])  # the sources balance, or not
def test_a_singular_operator_is_called_so(mean, factorize):
    model = poisson(variance=1e4)
    model.problem.bc = model.problem.bc0 = []
    model.prior = spread_prior(model.prior.Vh, 1.0, mean)
    with pytest.raises(ValueError, match="matrix is singular"):
        mud.solve(model, factorize=factorize)


class Walls(dl.DirichletBC):
    def __init__(self, V):
        super().__init__(V, dl.Constant(0), "on_boundary")


@pytest.mark.parametrize("factorize", [None, False])
@pytest.mark.parametrize("listed", [False, True])
def test_a_subclass_of_the_boundary_condition(listed, factorize):
    model = poisson()
    V = model.prior.Vh
    walls = [Walls(V)] if listed else Walls(V)
    model.problem = hp.PDEVariationalProblem([V, V, V], SOURCE, walls, walls, True)
    assert_matches(mud.solve(model, factorize=factorize), answer_for(poisson, True), V, 1e-5, False)


@pytest.mark.parametrize("call_limit", [3, 5, 8])
def test_permanent_failure_of_the_forward_solver_raises_its_error(call_limit):
    class FailingProblem(hp.PDEVariationalProblem):
        call_count = 0

        def solveFwd(self, state, x):
            self.call_count += 1
            if self.call_count > call_limit:
                raise OSError("licence lost")
            super().solveFwd(state, x)

    model = poisson(form=conduction, kind=FailingProblem)
    with pytest.raises(RuntimeError, match=r"stopped working.*OSError: licence lost"):
        mud.solve(model, factorize=False)
    assert model.problem.call_count < 50


@pytest.mark.parametrize(("cells", "sensor_count"), [(12, 3), (12, 30), (24, 3)])
def test_seven_e_folds_with_only_the_multigrid_solvers(cells, sensor_count):
    model = poisson(form=conduction, cells=cells)
    problem, V, generator = model.problem, model.prior.Vh, np.random.default_rng(0)
    B = mud.observe_points(V, THREE if sensor_count == 3 else generator.uniform(0.1, 0.9, (sensor_count, 2)))
    data = mud.readings(B, solve_state(problem, field("1", V) * -7))
    noise_sd = data.max() / 1000
    misfit = mud.GaussianObservation(B, data + noise_sd * generator.standard_normal(sensor_count), noise_sd**2)
    model = hp.Model(problem, spread_prior(V, 4.0), misfit)
    expected = mud.solve(model, start=field("1", V) * -7)
    install_multigrid_solvers(problem)
    result = mud.solve(model, factorize=False, max_iterations=20)
    np.testing.assert_allclose(gathered(V, result.mud_point), gathered(V, expected.mud_point), atol=1e-3)
