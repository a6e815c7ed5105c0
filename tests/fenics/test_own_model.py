"""The answer is that of the user's own model, or there is none. No shortcut solves another problem."""

from functools import partial

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from models import SOURCE, answer_for, own_cost, own_data, poisson, source_form, spread_prior
from reference import SELF, WORLD, Dense, assert_matches, gathered, order

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import field, solve_state

pytestmark = pytest.mark.parallel

DEVIATION = 1e-3  # of `poisson`'s data


def assert_samples_hit(result, data, count=12):
    """Through the user's own methods, each sample's data are as far from the mean as its draw from N(0, I)."""
    samples, targets = result.sample_consistent(count, seed=0), result.updated.sample_with_scores(count, 0)[1]
    assert samples.failed == []
    np.testing.assert_allclose(np.linalg.norm(data(samples), axis=1), np.linalg.norm(targets, axis=0), atol=0.09)


def switched(variable, data):
    height = dl.Constant(0.02 if variable == "state" else 0.5)
    form = source_form(lambda u, m: m + dl.conditional((u if variable == "state" else m) > height, 1, 0))
    return poisson(form=form, data=data, linear=variable != "state")


@pytest.mark.parametrize("variable", ["state", "parameter"])
def test_a_switch_that_differentiation_loses_gives_the_true_misfit_or_an_error(variable):
    model = switched(variable, (0.03, 0.04, 0.035))
    try:
        result = mud.solve(model, max_iterations=15)
    except mud.ConvergenceError as error:  # the cost jumps, so its least value may lie on an edge
        result = error.result
    assert not result.linear
    assert result.mud_misfit == pytest.approx(own_cost(model, result.mud_point), rel=1e-6, abs=1e-9)
    assert not result.converged or result.mud_misfit < 1e-6


@pytest.mark.parametrize("variable", ["state", "parameter"])
def test_a_switch_that_stays_off_at_the_mud_point_still_acts_on_the_samples(variable):
    model = switched(variable, (0.01, 0.01, 0.01))
    result = mud.solve(model)
    assert own_cost(model, result.mud_point) < 1e-9
    samples = result.updated.sample(8, seed=0)
    distances = np.linalg.norm(own_data(model, samples) - 0.01, axis=1) / DEVIATION
    np.testing.assert_allclose(np.linalg.norm(result.check_consistency(samples).scores, axis=1), distances, rtol=1e-6)


SHIFT = dl.Constant(0)
SHIFTED = source_form(lambda u, m: m + SHIFT)


@pytest.mark.parametrize("power", [1, 2])  # the second has no effect on the derivative at the initial mean
def test_a_handler_that_computes_from_the_parameter_is_refused(power):
    def computing(u, m, p):
        return source_form(lambda u, m: m + dl.Constant((m.vector().sum() / m.vector().size()) ** power))(u, m, p)

    with pytest.raises(ValueError, match="number that varf_handler"):
        mud.solve(poisson(form=computing))


def setting(value):
    """A problem class whose forward solve first sets a constant of the form."""

    class Setting(hp.PDEVariationalProblem):
        def solveFwd(self, state, x):
            SHIFT.assign(value(x[hp.PARAMETER].sum() / x[hp.PARAMETER].size()))
            super().solveFwd(state, x)

    SHIFT.assign(0)
    return Setting


@pytest.mark.parametrize("value", [lambda mean: mean, lambda mean: mean**2])
def test_a_forward_solve_that_sets_a_constant_from_the_parameter_is_refused(value):
    with pytest.raises(ValueError, match="number that varf_handler, solveFwd"):
        mud.solve(poisson(form=SHIFTED, kind=setting(value)))


def scaled(comm=WORLD):
    return poisson(comm, source_form(lambda u, m: (1 + SHIFT) * m), kind=setting(lambda mean: 0.5))


def test_a_constant_that_the_forward_solve_sets_reaches_the_jacobian():
    answer, model = answer_for(scaled, True), scaled()
    assert_matches(mud.solve(model), answer, model.prior.Vh, 1e-5)


def positive_part(m):
    return dl.conditional(m > 0, m, 0)


class ClippedHeating:
    dt = 0.5

    def __call__(self, u, u_old, m, p, t):
        return (u - u_old) / dl.Constant(self.dt) * p * dl.dx + SOURCE(u, positive_part(m), p)


@pytest.mark.parametrize("route", ["factorized", "own solvers", "transient"])
def test_a_kink_that_only_the_samples_reach_is_not_taken_for_linear(route):
    model = poisson(form=source_form(lambda u, m: positive_part(m)))
    V, walls, sensors = model.prior.Vh, model.problem.bc, model.misfit
    model.prior = spread_prior(V, 1.0, mean=0.5)
    if route == "transient":
        problem = hp.TimeDependentPDEVariationalProblem(
            [V] * 3, ClippedHeating(), walls, walls, dl.Function(V), 0, 1, True
        )
        model = hp.Model(problem, model.prior, hp.MisfitTD([sensors], problem.times[-1:]))
    result = mud.solve(model, factorize=False if route == "own solvers" else None)
    assert result.mud_point.min() > 0
    assert not result.linear

    def data(samples):
        states = [solve_state(model.problem, m) for m in samples]
        last = [state.data[-1] if route == "transient" else state for state in states]
        return (np.array([mud.readings(sensors.B, u) for u in last]) - (0.03, 0.04, 0.035)) / DEVIATION

    assert_samples_hit(result, data)


def dense_linear_answer(jacobian, residual, covariance):
    """σ, and the MUD point's distance from the initial mean, for whitened data that are all kept."""
    predicted = jacobian @ covariance @ jacobian.T
    return np.sqrt(np.linalg.eigvalsh(predicted))[::-1], -covariance @ jacobian.T @ np.linalg.solve(predicted, residual)


def assert_linear_answer(model, serial, sigma, point):
    result = mud.solve(model)
    np.testing.assert_allclose(result.singular_values, sigma, rtol=1e-6)
    np.testing.assert_allclose(gathered(model.prior.Vh, result.mud_point), point[order(serial.prior.Vh)], atol=1e-6)
    return result


def lumped(comm=WORLD):
    model = poisson(comm, cells=6)
    prior, mass = model.prior, model.prior.M.copy()
    sums = prior.M * field("1", prior.Vh)
    mass.zero()
    mass.set_diagonal(sums)
    solver = hp.PETScLUSolver(comm)
    solver.set_operator(mass)
    prior.R, prior.Rsolver = type(prior.R)(prior.A, solver), type(prior.Rsolver)(prior.Asolver, mass)
    return model


def test_a_prior_with_a_lumped_mass():
    serial = lumped(SELF)
    dense, inverse = Dense(serial, linear=True), np.linalg.inv(serial.prior.A.array())
    covariance = inverse * serial.prior.M.array().sum(axis=1) @ inverse
    sigma, point = dense_linear_answer(dense.jacobian(dense.mean), dense.residual(dense.mean), covariance)
    assert not np.allclose(sigma, mud.solve(poisson(cells=6)).singular_values, rtol=1e-3)
    assert_linear_answer(lumped(), serial, sigma, point)


def test_a_method_patched_on_the_stock_problem_class(monkeypatch):
    stock = hp.PDEVariationalProblem.solveFwd

    def with_offset(self, state, x):
        stock(self, state, x)
        state += 0.01

    monkeypatch.setattr(hp.PDEVariationalProblem, "solveFwd", with_offset)
    model = poisson()
    assert own_cost(model, mud.solve(model).mud_point) < 1e-9


def test_methods_patched_on_the_stock_misfit_class(monkeypatch):
    expected, kind = mud.solve(poisson(variance=4e-6)).singular_values, hp.DiscreteStateObservation

    def quartered(method):
        def patched(self, *arguments):
            self.noise_variance *= 4
            try:
                return method(self, *arguments)
            finally:
                self.noise_variance /= 4

        return patched

    for name in ("cost", "grad", "apply_ij"):
        monkeypatch.setattr(kind, name, quartered(getattr(kind, name)))
    np.testing.assert_allclose(mud.solve(poisson()).singular_values, expected, rtol=1e-6)


class WithCores(hp.Misfit):
    """Sensors on the state, and two cores that measure the parameter itself."""

    def __init__(self, sensors, V):
        cores = mud.GaussianObservation(mud.observe_points(V, [(0.2, 0.8), (0.8, 0.8)]), [1.0, -0.5], 0.01)
        self.parts = {hp.STATE: sensors, hp.PARAMETER: cores}

    def cost(self, x):
        return sum(part.cost([x[i]]) for i, part in self.parts.items())

    def grad(self, i, x, out):
        self.parts[i].grad(hp.STATE, [x[i]], out)

    def setLinearizationPoint(self, x, gauss_newton_approx=False):
        pass

    def apply_ij(self, i, j, dir, out):
        out.zero()
        if i == j:
            self.parts[i].apply_ij(hp.STATE, hp.STATE, dir, out)


def with_cores(model):
    return hp.Model(model.problem, model.prior, WithCores(model.misfit, model.prior.Vh))


def test_a_misfit_that_measures_the_parameter_too():
    serial = poisson(SELF)
    dense, cores = Dense(serial, linear=True), with_cores(serial).misfit.parts[hp.PARAMETER]
    jacobian = np.vstack([dense.jacobian(dense.mean), cores.B.array() / 0.1])
    residual = np.append(dense.residual(dense.mean), -cores.mean / 0.1)
    sigma, point = dense_linear_answer(jacobian, residual, dense.root @ dense.root.T)
    model = with_cores(poisson())
    result = assert_linear_answer(model, serial, sigma, point)
    assert result.rank == 5
    assert_samples_hit(result, lambda samples: [[np.sqrt(2 * own_cost(model, m))] for m in samples])


def test_a_misfit_that_measures_the_parameter_but_hides_its_hessian_is_refused():
    model = with_cores(poisson())
    model.misfit.apply_ij = lambda i, j, dir, out: model.misfit.parts[hp.STATE].apply_ij(i, j, dir, out)
    with pytest.raises(ValueError, match=r"apply_ij\(PARAMETER, PARAMETER"):
        mud.solve(model)


class Logarithms(hp.Misfit):
    """It observes log(1 + u / 0.01) at the sensors."""

    def __init__(self, B, data, variance):
        self.B, self.data, self.variance = B, data, variance

    def residual(self, state):
        return (np.log1p(mud.readings(self.B, state) / 0.01) - self.data) / np.sqrt(self.variance)

    def slopes(self, state):
        return 1 / (0.01 + mud.readings(self.B, state)) / np.sqrt(self.variance)

    def spread(self, weights, out):
        mud.GaussianObservation(self.B, -weights, 1.0).grad(hp.STATE, [out * 0.0], out)

    def cost(self, x):
        return np.sum(self.residual(x[hp.STATE]) ** 2) / 2

    def grad(self, i, x, out):
        self.spread((i == hp.STATE) * self.slopes(x[hp.STATE]) * self.residual(x[hp.STATE]), out)

    def setLinearizationPoint(self, x, gauss_newton_approx=False):
        self.weights = self.slopes(x[hp.STATE]) ** 2

    def apply_ij(self, i, j, dir, out):
        self.spread((i == j == hp.STATE) * self.weights * mud.readings(self.B, dir), out)


@pytest.mark.parametrize("factorize", [None, False])
def test_a_misfit_that_is_nonlinear_in_the_state_gets_its_point_but_no_linearized_samples(factorize):
    model = poisson()
    model.misfit = Logarithms(model.misfit.B, np.log1p([3, 4, 3.5]), 0.2**2)
    result = mud.solve(model, factorize=factorize)
    assert not result.linear
    assert result.rank == 3
    assert own_cost(model, result.mud_point) < 1e-9
    for call in (
        partial(result.sample_consistent, 20, 0),
        partial(result.check_consistency, result.updated.sample(20, 0)),
    ):
        with pytest.raises(ValueError, match="not quadratic in the state"):
            call()
