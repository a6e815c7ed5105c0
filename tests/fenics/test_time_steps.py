"""Our sweeps through a stock time-dependent problem, against dense algebra on its own forward solves."""

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
from models import NEAR_WALLS, answer_for
from reference import WORLD, assert_matches

import hippylib_mud as mud
from hippylib_mud.fenics import inverses
from hippylib_mud.fenics.jacobians import transient
from hippylib_mud.problems.heat import heat
from hippylib_mud.problems.synthetic import field, measure, solve_state

pytestmark = pytest.mark.parallel


class Seasons:
    """A step whose matrix changes in time, through a new Constant or through one Expression."""

    dt = 0.1

    def __init__(self, comm, hidden):
        self.expression = dl.Expression("1 + 3 * t", t=0.0, degree=0, mpi_comm=comm)
        self.hidden = hidden

    def __call__(self, u, u_old, m, p, t):
        self.expression.t = t
        conductivity = self.expression if self.hidden else dl.Constant(1 + 3 * t)
        rate = (u - u_old) / dl.Constant(self.dt)
        return ((rate - m) * p + conductivity * dl.dot(dl.grad(u), dl.grad(p))) * dl.dx


def seasons(comm=WORLD, hidden=False):
    """The boundary values move too, and the initial state is not zero."""
    V = dl.FunctionSpace(dl.UnitSquareMesh(comm, 3, 3), "P", 1)
    left = "on_boundary && near(x[0], 0)"
    boundary_value = dl.Expression("1 + 3 * t", t=0.0, degree=0, mpi_comm=comm)
    moving = dl.DirichletBC(V, boundary_value, left)
    moving.function_arg = boundary_value
    start = hp.vector2Function(field("1 + x[0] * x[1]", V), V)
    problem = hp.TimeDependentPDEVariationalProblem(
        [V, V, V], Seasons(comm, hidden), moving, dl.DirichletBC(V, dl.Constant(0), left), start, 0, 0.4, True
    )
    final = solve_state(problem, field("2 * sin(3 * x[0]) + x[1]", V)).data[-1]
    misfit = hp.MisfitTD([measure(V, final, NEAR_WALLS, 0.002, 0)], problem.times[-1:])
    return hp.Model(problem, hp.BiLaplacianPrior(V, 0.3, 1.0), misfit)


@pytest.fixture
def factorizations(monkeypatch):
    made, make = [], inverses.Factorization
    monkeypatch.setattr(inverses, "Factorization", lambda *arguments: made.append(1) or make(*arguments))
    return made


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("room", [True, False])
def test_steps_that_differ_are_kept_or_made_again(hidden, room, factorizations, monkeypatch):
    if not room:
        monkeypatch.setattr(transient, "memory_per_rank", lambda comm: 1.0)
    model = seasons(hidden=hidden)
    result = mud.solve(model)
    assert_matches(result, answer_for(seasons, True), model.prior.Vh, 1e-5)
    assert result.route == 0
    assert (len(factorizations) == 4) == room


def test_matrices_that_hold_the_parameter_follow_it(monkeypatch):
    monkeypatch.setattr(transient, "memory_per_rank", lambda comm: 1.0)
    model = models.conducting()
    result = mud.solve(model)
    assert_matches(result, answer_for(models.conducting, False), model.prior.Vh, 1e-4)
    assert result.route == 0


def test_many_equal_steps_share_one_factorization(factorizations):
    model = heat(3, NEAR_WALLS, steps=320).model
    result = mud.solve(model)
    state = solve_state(model.problem, result.mud_point)
    np.testing.assert_allclose(model.misfit.cost([state, result.mud_point, None]), result.mud_misfit, rtol=1e-6)
    assert len(factorizations) == 1


class Ramp(dl.UserExpression):
    t = 0.0

    def eval(self, values, x):
        values[0] = 1 + 3 * self.t

    def value_shape(self):
        return ()


def replace_boundary_value(model, value):
    """Replace the model's Dirichlet condition with one that has no `function_arg`."""
    model.problem.fwd_bc = [dl.DirichletBC(model.prior.Vh, value, "on_boundary && near(x[0], 0)")]


@pytest.mark.parametrize("factorize", [None, False])
def test_a_dirichlet_expression_that_is_never_advanced_is_refused(factorize):
    model = seasons()
    replace_boundary_value(model, dl.Expression("1 + 3 * t", t=0.0, degree=0))  # only the condition refers to it
    with pytest.raises(ValueError, match=r"problem\.fwd_bc\[0\] has a parameter t, which stays at 0 .*function_arg"):
        mud.solve(model, factorize=factorize)


def test_a_user_expression_that_is_never_advanced_is_refused_in_an_experiment():
    model, value = seasons(), Ramp(degree=0)
    replace_boundary_value(model, value)
    problem = mud.Experiments([seasons().problem, model.problem])
    with pytest.raises(ValueError, match=r"problem\.problems\[1\]\.fwd_bc\[0\] has a parameter t"):
        mud.solve(hp.Model(problem, model.prior, hp.MultiStateMisfit([model.misfit, model.misfit])))
    assert value.t == 0


def test_a_dirichlet_expression_that_the_form_advances_is_accepted():
    model = seasons()
    replace_boundary_value(model, model.problem.varf.expression)
    result = mud.solve(model)
    assert_matches(result, answer_for(seasons, True), model.prior.Vh, 1e-5)
    final_state = solve_state(model.problem, result.mud_point).data[-1]
    assert mud.readings(mud.observe_points(model.prior.Vh, [(0, 0.5)]), final_state) == pytest.approx([1 + 3 * 0.4])


def test_a_dirichlet_expression_with_no_time_is_accepted():
    model = seasons()
    replace_boundary_value(model, dl.Constant(2))
    expected = mud.solve(model).mud_point
    replace_boundary_value(model, dl.Expression("level", level=2.0, degree=0))
    assert (mud.solve(model).mud_point - expected).norm("linf") < 1e-8
