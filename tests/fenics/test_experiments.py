"""Several experiments, against dense algebra on their own forward solves, and what they cost."""

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
from reference import SELF, WORLD, Dense, assert_matches, dense_answer, gathered, vector_of, whitening

import hippylib_mud as mud
from hippylib_mud.fenics.factorization import Factorization
from hippylib_mud.fenics.jacobians.variational import VariationalSolver
from hippylib_mud.problems.synthetic import field, measure, scatter, solve_state


def loaded(V, load, stiffness=1.0, sides="on_boundary"):
    """−∇·(k exp(m) ∇u) = load. Every call makes its own constants and conditions."""
    k, f, walls = dl.Constant(stiffness), dl.Constant(load), dl.DirichletBC(V, dl.Constant(0), sides)

    def residual(u, m, p):
        return (k * dl.exp(m) * dl.dot(dl.grad(u), dl.grad(p)) - dl.dot(f, dl.SpatialCoordinate(V.mesh())) * p) * dl.dx

    return hp.PDEVariationalProblem([V, V, V], residual, walls, walls, True)


def observed(problems, V):
    truth = field("0.5 * sin(3 * x[0]) + 0.3 * x[1]", V)
    states = [solve_state(problem, truth) for problem in problems]
    misfits = [measure(V, state, scatter(4, 2, seed), 0.02, seed) for seed, state in enumerate(states)]
    return hp.Model(mud.Experiments(problems), hp.BiLaplacianPrior(V, 0.3, 1.0), hp.MultiStateMisfit(misfits))


def two_loads(comm=WORLD, **second):
    V = dl.FunctionSpace(dl.UnitSquareMesh(comm, 3, 3), "P", 1)
    return observed([loaded(V, (1, 0)), loaded(V, (-1, 2), **second)], V)


class Backward(hp.PDEProblem):
    """A hand-written problem, whose increments have the opposite sign to hIPPYlib's."""

    def __init__(self, stock, factor=-1.0):
        self._stock, self._factor = stock, factor
        for name in ["generate_state", "generate_parameter", "solveFwd", "setLinearizationPoint"]:
            setattr(self, name, getattr(stock, name))

    def solveIncremental(self, out, rhs, is_adj):
        for condition in self._stock.bc0:
            condition.apply(rhs)
        self._stock.solveIncremental(out, rhs, is_adj)

    def apply_ij(self, i, j, dir, out):
        self._stock.apply_ij(i, j, dir, out)
        out *= self._factor


def assorted(comm=WORLD, factor=-1.0):
    """A steady, a transient and a hand-written problem, all linear."""
    transient, steady = models.heat(comm), models.steady(comm, 5, cells=4)
    other = models.steady(comm, 3, cells=4, diffusion=0.3, seed=1)
    problems = [steady.problem, transient.problem, Backward(other.problem, factor)]
    misfit = hp.MultiStateMisfit([steady.misfit, transient.misfit, other.misfit])
    return hp.Model(mud.Experiments(problems), transient.prior, misfit)


def two_sources(comm=WORLD):
    first, second = (models.steady(comm, scatter(count, 2, count, margin=0.25), cells=4) for count in (3, 5))
    misfit = hp.MultiStateMisfit([first.misfit, second.misfit])
    return hp.Model(mud.Experiments([first.problem, second.problem]), first.prior, misfit)


@pytest.fixture
def factorizations(monkeypatch):
    """The matrices' factorizations so far, the prior's among them."""
    made, update = [], Factorization.update
    monkeypatch.setattr(Factorization, "update", lambda self: (made.append(self), update(self)))
    return made


def test_two_loads_give_the_dense_answer_here_and_in_stock_hippylib():
    model, answer = two_loads(), dense_answer(two_loads(SELF), linear=False)
    assert_matches(mud.solve(model), answer, model.prior.Vh, 1e-4)
    assert mud.check_jacobian(model)

    settings = hp.ReducedSpaceNewtonCG_ParameterList()
    settings["print_level"], settings["rel_tolerance"], settings["GN_iter"] = -1, 1e-7, 2
    stock = hp.ReducedSpaceNewtonCG(model, settings).solve([None, model.prior.mean.copy(), None])[hp.PARAMETER]
    assert answer.error(model.prior.Vh, stock, "map_point") < 0.02  # its derivatives have their own quadrature


@pytest.mark.parametrize("factorize", [pytest.param(None, marks=pytest.mark.parallel), False])
def test_steady_transient_and_hand_written_problems_go_together(factorize, monkeypatch):
    def residual(self, m):
        """Each problem solved alone, with no `Experiments`."""
        steady, transient, other = (
            solve_state(problem, vector_of(self.model.prior.mean, m)) for problem in self.model.problem.problems
        )
        first, series, last = misfits
        pairs = [
            (first, steady),
            *zip(series.misfits, map(transient.view, series.sim_times), strict=True),
            (last, other),
        ]
        return np.concatenate([S @ u.get_local() - d for misfit, u in pairs for S, d in [whitening(misfit)]])

    serial, model = assorted(SELF), assorted()
    misfits, serial.misfit = serial.misfit.misfits, hp.MultiStateMisfit([])
    monkeypatch.setattr(Dense, "residual", residual)
    result = mud.solve(model, factorize=factorize)
    assert result.linear
    assert_matches(result, dense_answer(serial, linear=True), model.prior.Vh, 1e-6)


def test_a_wrong_derivative_is_traced_to_its_experiment():
    with pytest.raises(ValueError, match=r"derivatives are wrong.*in problems\[2\], applyC"):
        mud.solve(assorted(factor=1.5))


@pytest.mark.parallel
def test_shared_factors_give_one_answer_on_any_partition(factorizations):
    spread, whole = (mud.solve(two_loads(comm)) for comm in (WORLD, SELF))
    assert len(set(factorizations)) == 2 * 2  # for each, the prior's and one more
    assert spread.mud_point.norm("l2") == pytest.approx(whole.mud_point.norm("l2"), rel=1e-5)


def test_loads_on_one_operator_share_its_factorization(factorizations):
    def operators(**second):
        factorizations.clear()
        mud.solve(two_loads(**second))
        return len(set(factorizations)) - 1

    assert operators() == 1
    assert operators(stiffness=1.001) == 2
    assert operators(sides="on_boundary && x[0] < 0.9") == 2


def test_a_row_of_a_linear_model_costs_one_solve_in_its_own_experiment(monkeypatch):
    columns, apply = [], VariationalSolver.apply_transpose
    monkeypatch.setattr(
        VariationalSolver,
        "apply_transpose",
        lambda self, loads: (columns.append(loads[0].shape[1]), apply(self, loads))[1],
    )
    model = two_sources()
    result = mud.solve(model)
    assert columns == [3, 5]
    assert_matches(result, dense_answer(two_sources(SELF), linear=True), model.prior.Vh, 1e-8)


def test_a_whole_field_in_one_experiment():
    def build(comm):
        model, whole = two_sources(comm), models.steady(comm, None, cells=4, noise=0.3)
        model.problem.problems[1], model.misfit.misfits[1] = whole.problem, whole.misfit
        return hp.Model(mud.Experiments(model.problem.problems), model.prior, model.misfit)

    model = build(WORLD)
    assert_matches(mud.solve(model), dense_answer(build(SELF), linear=True), model.prior.Vh, 1e-3, variances=False)


def test_a_forward_solve_that_the_form_does_not_show_is_honoured():
    plain, odd = two_loads(), two_loads()
    V = odd.prior.Vh
    solved, shown = odd.problem.problems[1].varf_handler, loaded(V, (-1, 2.5)).varf_handler
    odd.problem.problems[1].varf_handler = lambda u, m, p: (shown if isinstance(u, dl.Function) else solved)(u, m, p)
    expected, found = mud.solve(plain), mud.solve(odd)
    assert (expected.route, found.route) == (0, 1)
    np.testing.assert_allclose(gathered(V, found.mud_point), gathered(V, expected.mud_point), atol=1e-5)


def test_the_problems_are_left_as_they_were():
    model = two_loads()
    before = [dict(vars(problem)) for problem in model.problem.problems]
    mud.solve(model, factorize=False)
    assert [vars(problem) for problem in model.problem.problems] == before


@pytest.mark.parallel
def test_bad_input_is_named():
    model = two_sources()
    (first, _), misfits = model.problem.problems, model.misfit.misfits
    for problems, message in [
        (first, "must be a list"),
        ([first, model], r"problems\[1\] must be an hp.PDEProblem, not a Model"),
        ([first, models.steady(cells=3).problem], r"problems\[1\] has another parameter space"),
    ]:
        with pytest.raises(ValueError, match=message):
            mud.Experiments(problems)
    for misfit, message in [
        (misfits[0], "Put one misfit for each problem"),
        (hp.MultiStateMisfit(misfits[:1]), "each of the 2 problems"),
        (hp.MultiStateMisfit([misfits[0], models.heat().misfit]), "state of a steady problem"),
    ]:
        with pytest.raises(ValueError, match=message):
            mud.solve(hp.Model(model.problem, model.prior, misfit))
