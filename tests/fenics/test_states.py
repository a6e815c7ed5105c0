"""The direct route's shortcuts to a state, against the problem's own forward solve."""

from functools import partial

import dolfin as dl
import hippylib as hp
import models
import numpy as np
import pytest
import ufl

from hippylib_mud.adapters import adapt
from hippylib_mud.fenics.factorization import Factorization
from hippylib_mud.fenics.forms import holds_at_rest
from hippylib_mud.problems.synthetic import solve_state


@pytest.mark.parametrize(
    ("integrand", "holds"),
    [
        (lambda u, m, p: dl.exp(m[0]) * dl.inner(dl.sym(dl.grad(u)), dl.grad(p)) - p[0], False),
        (lambda u, m, p: dl.dot(dl.as_vector([u[1], 0]), p) / m[0] + dl.div(m[1] * u) * p[1], False),
        (lambda u, m, p: dl.inner(dl.grad(u), dl.grad(p)) - dl.dot(m, p), True),
        (lambda u, m, p: m[0] * (u[0] - 1) * p[0], True),
        (lambda u, m, p: m[0] * dl.dot(dl.as_vector([u[1], 1]), p), True),
        (lambda u, m, p: dl.conditional(m[0] > 0, u[0], 1) * p[0], True),
    ],
)
def test_whether_the_load_depends_on_the_parameter(integrand, holds):
    element = ufl.VectorElement("P", "triangle", 1)
    u, m = ufl.Coefficient(element), ufl.Coefficient(element)
    assert holds_at_rest(integrand(u, m, ufl.TestFunction(element)) * ufl.dx, m, u) == holds


def opened(model):
    """The forward map, its state at the initial mean, and a draw."""
    adapter = adapt(model)
    return *next(adapter.routes(adapter.space.mean)), adapter.space.sample(1, np.random.default_rng(0))


def error(model, state, origin):
    """Relative to the change from the origin."""
    own = solve_state(model.problem, adapt(model).layout.vector(state.parameter))
    return (state.solution - own).norm("l2") / (origin.solution - own).norm("l2")


@pytest.mark.parallel
@pytest.mark.parametrize("builder", [models.darcy, partial(models.darcy, beta=2.0), models.rubber])
def test_an_estimate_takes_no_factorization_after_a_short_step_and_is_as_good_after_a_long_one(builder, monkeypatch):
    model, updates, update = builder(), [], Factorization.update
    forward, origin, draw = opened(model)
    forward.push(origin, draw)
    monkeypatch.setattr(Factorization, "update", lambda self: updates.append(update(self)))
    near = forward.estimate(origin.parameter + 0.02 * draw, origin)
    assert not updates
    assert error(model, near, origin) < 2e-3
    far = forward.estimate(origin.parameter + draw, near)
    assert error(model, far, near) < 2e-3
    assert error(model, forward.evaluate(far.parameter, far), near) < 1e-6


@pytest.mark.parallel
def test_a_new_matrix_gives_the_residual_with_a_load_and_boundary_values():
    model = models.poisson(form=models.conduction)
    model.problem.bc = [dl.DirichletBC(model.problem.Vh[hp.STATE], dl.Constant(2), "on_boundary")]
    forward, origin, draw = opened(model)
    for near in (origin, None):
        draw = -draw
        assert error(model, forward.evaluate(origin.parameter + draw, near), origin) < 1e-9
