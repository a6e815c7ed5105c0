"""The extension classes under stock hIPPYlib's own algorithms."""

from functools import partial

import hippylib as hp
import models
import numpy as np
import pytest
from models import NEAR_WALLS, answer_for, darcy, steady
from reference import SELF, Dense, gathered, vector_of

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import field

pytestmark = pytest.mark.parallel

AT_WALLS = partial(steady, sensors=NEAR_WALLS)


def eigenpairs(model, parameter, k):
    x = model.generate_vector()
    x[hp.PARAMETER].axpy(1.0, parameter)
    model.solveFwd(x[hp.STATE], x)
    model.setPointForHessianEvaluations(x, gauss_newton_approx=True)
    probes = hp.MultiVector(parameter, k + 5)
    hp.parRandom.normal(1.0, probes)
    return x, *hp.doublePassG(hp.ReducedHessian(model, misfit_only=True), model.prior.R, model.prior.Rsolver, probes, k)


def newton(model, x, globalization="LS"):
    settings = hp.ReducedSpaceNewtonCG_ParameterList()
    settings["print_level"], settings["rel_tolerance"], settings["globalization"] = -1, 1e-8, globalization
    return hp.ReducedSpaceNewtonCG(model, settings).solve(x)


@pytest.mark.parametrize("builder", [steady, AT_WALLS, models.pollutant])
def test_stock_newton_finds_the_mud_point(builder):
    model, answer = builder(), answer_for(builder, True)
    x, d, U = eigenpairs(model, model.prior.mean, 32)  # more pairs than data, so some are round-off
    x = newton(mud.MUDModel(model, d, U), x)
    assert answer.error(model.prior.Vh, x[hp.PARAMETER], "mud_point") < 1e-5

    updated = mud.GaussianLRUpdated(model.prior, d, U, mean=x[hp.PARAMETER])
    assert len(updated.d) == answer.rank
    assert (updated.mean - x[hp.PARAMETER]).norm("l2") == 0
    np.testing.assert_allclose(gathered(model.prior.Vh, updated.pointwise_variance()), answer.updated.diagonal(), 1e-5)
    assert updated.trace() == pytest.approx(np.sum(answer.updated * answer.mass), 1e-5)


def test_directions_below_the_cut_can_be_kept():
    model, answer = steady(), answer_for(steady, True, 20)
    x, d, U = eigenpairs(model, model.prior.mean, 20)
    assert d[-1] < 1
    x = newton(mud.MUDModel(model, d, U, rank="full"), x)
    assert answer.error(model.prior.Vh, x[hp.PARAMETER], "mud_point") < 1e-5
    assert mud.GaussianLRUpdated(model.prior, d, U, rank="full").trace() == pytest.approx(
        np.sum(answer.updated * answer.mass), 1e-5
    )


def test_a_results_eigenpairs_serve_by_hand_on_a_nonlinear_model():
    model = darcy()
    result = mud.solve(model)
    x = model.generate_vector()
    x[hp.PARAMETER].axpy(1.0, result.map_point)
    x = newton(mud.MUDModel(model, *result.eigenpairs), x)
    assert answer_for(darcy, False).error(model.prior.Vh, x[hp.PARAMETER], "mud_point") < 1e-4


def test_the_regularization_is_the_formula_and_its_solver_inverts_the_hessian():
    model = steady(SELF, 6, cells=6, noise=1e-3)
    _, d, U = eigenpairs(model, model.prior.mean, 6)
    prior, dense = mud.DeregularizedPrior(model.prior, d, U), Dense(model, linear=True)
    A, covariance = dense.jacobian(dense.mean), dense.root @ dense.root.T
    R = np.linalg.inv(covariance) - A.T @ np.linalg.solve(A @ covariance @ A.T, A)
    values = np.random.default_rng(0).standard_normal(len(R))
    m, out = vector_of(prior.mean, values), prior.mean.copy()
    prior.grad(m, out)
    np.testing.assert_allclose(out.get_local(), R @ values, atol=1e-7 * np.abs(R @ values).max())
    assert prior.cost(m) == pytest.approx(values @ R @ values / 2)
    prior.Rsolver.solve(out, m)
    np.testing.assert_allclose(out.get_local(), np.linalg.solve(R + A.T @ A, values), atol=1e-7)


@pytest.mark.parametrize("builder", [partial(darcy, beta=2.0), partial(darcy, sensors=NEAR_WALLS)])
def test_gradient_and_hessian_against_finite_differences(builder):
    model = builder()
    V = model.prior.Vh
    extended = mud.MUDModel(model, *eigenpairs(model, model.prior.mean, 7)[1:])
    steps = np.array([1e-3, 1e-4])
    direction = field("cos(4 * x[0] * x[1])", V)
    _, gradient, hessian = hp.modelVerify(extended, field("0.3 * x[0]", V), verbose=False, eps=steps, h=direction)
    # One-sided differences err in proportion to the step only if the derivative is right.
    assert gradient[0] / gradient[1] == pytest.approx(10, rel=0.05)
    assert hessian[0] / hessian[1] == pytest.approx(10, rel=0.05)


def test_eigenvectors_in_the_wrong_inner_product_are_refused():
    model = steady()
    _, d, U = eigenpairs(model, model.prior.mean, 5)
    with pytest.raises(ValueError, match="d must have 5 entries"):
        mud.MUDModel(model, d[:3], U)
    U.orthogonalize()
    with pytest.raises(ValueError, match=r"orthonormal in prior\.R"):
        mud.MUDModel(model, d, U)
