"""`mixed_prior`, against the dense covariance A⁻¹MA⁻¹."""

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from reference import SELF, WORLD

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import measure, scatter, solve_state


@pytest.fixture(autouse=True)
def _order_with_boost():
    """SCOTCH fails on an "R" space on two ranks."""
    before, dl.parameters["dof_ordering_library"] = dl.parameters["dof_ordering_library"], "Boost"
    yield
    dl.parameters["dof_ordering_library"] = before


def field_and_scalar(comm=WORLD, cells=10):
    mesh = dl.UnitSquareMesh(comm, cells, cells)
    return dl.FunctionSpace(mesh, dl.FiniteElement("P", dl.triangle, 1) * dl.FiniteElement("R", dl.triangle, 0))


def whole(prior, matrix):
    return np.vstack(prior.Vh.mesh().mpi_comm().allgather(matrix.array()))


def covariance(prior):
    inverse = np.linalg.inv(whole(prior, prior.A))
    return inverse @ whole(prior, prior.M) @ inverse


def unknowns(part):
    return np.concatenate(part.mesh().mpi_comm().allgather(part.dofmap().dofs())).astype(int)


@pytest.mark.parametrize(("dimension", "cells", "evenness"), [(1, 100, 0.07), (2, 16, 0.11), (3, 6, 0.4)])
@pytest.mark.parametrize(("side", "length"), [(1e-3, 5e-4), (1, 50), (4000, 4000)])
def test_a_field_has_the_std_on_any_domain(dimension, cells, evenness, side, length):
    mesh = [dl.UnitIntervalMesh, dl.UnitSquareMesh, dl.UnitCubeMesh][dimension - 1](*[cells] * dimension)
    mesh.coordinates()[:] *= side
    prior = mud.mixed_prior(dl.FunctionSpace(mesh, "P", 1), 2, 0.6, length)
    variances = covariance(prior).diagonal()
    assert np.average(variances, weights=prior.M.array().diagonal()) ** 0.5 == pytest.approx(0.6, rel=0.02)
    np.testing.assert_allclose(variances**0.5, 0.6, rtol=evenness)
    np.testing.assert_array_equal(prior.mean.get_local(), 2)


def test_the_correlation_at_the_length_is_materns():
    V = dl.FunctionSpace(dl.UnitIntervalMesh(200), "P", 1)
    x, C = V.tabulate_dof_coordinates().ravel(), covariance(mud.mixed_prior(V, length=0.1))
    i, j = (np.argmin(abs(x - place)) for place in (0.45, 0.55))
    assert C[i, j] / C[i, i] == pytest.approx((1 + 12**0.5) * np.exp(-(12**0.5)), rel=0.01)


@pytest.mark.parallel
def test_a_field_with_a_scalar_in_far_units_is_one_prior_on_any_partition():
    def build(comm):
        mean = [dl.Expression("x[0]", degree=1, mpi_comm=comm), 0.3]
        return mud.mixed_prior(field_and_scalar(comm), mean, std=[1e10, 0.02], length=[0.5, None])

    prior = build(WORLD)
    C, (field, (scalar,)) = covariance(prior), map(unknowns, prior.Vh.split())
    assert type(prior) is hp.SqrtPrecisionPDE_Prior
    assert C[scalar, scalar] == pytest.approx(0.02**2)
    assert not C[scalar, field].any()
    assert C.diagonal()[field].mean() ** 0.5 == pytest.approx(1e10, rel=0.03)
    np.testing.assert_allclose(np.sort(C.diagonal()), np.sort(covariance(build(SELF)).diagonal()), rtol=1e-9)

    mean, x = (
        np.concatenate(WORLD.allgather(a)) for a in (prior.mean.get_local(), prior.Vh.tabulate_dof_coordinates())
    )
    np.testing.assert_allclose(mean[field], x[field, 0], atol=1e-14)
    assert mean[scalar] == 0.3

    root = np.linalg.solve(whole(prior, prior.A), whole(prior, prior.sqrtM))  # what hIPPYlib's `sample` applies
    np.testing.assert_allclose(np.sum(root**2, axis=1), C.diagonal())


@pytest.mark.parallel
def test_scalars_alone_and_a_vector_field_with_a_scalar():
    mesh = dl.IntervalMesh(30, 0, 50)
    prior = mud.mixed_prior(dl.VectorFunctionSpace(mesh, "R", 0, dim=2), np.array([1, 2]), (3, 4))
    at = np.concatenate([unknowns(part) for part in prior.Vh.split()])
    np.testing.assert_allclose(covariance(prior)[np.ix_(at, at)], np.diag([9, 16]))

    M = dl.FunctionSpace(mesh, dl.VectorElement("P", dl.interval, 1, dim=2) * dl.FiniteElement("R", dl.interval, 0))
    prior = mud.mixed_prior(M, dl.Constant((1, 2, 3)), [1, 2, 3], 20)
    variances, mean = covariance(prior).diagonal(), np.concatenate(WORLD.allgather(prior.mean.get_local()))
    for expected, part in enumerate([*M.sub(0).split(), M.sub(1)], start=1):
        np.testing.assert_allclose(variances[unknowns(part)] ** 0.5, expected, rtol=0.08)
        np.testing.assert_allclose(mean[unknowns(part)], expected)


@pytest.mark.parallel
def test_a_result_is_fast_agrees_with_stock_newton_and_loads_on_one_rank(shared_path):
    def build(comm):
        M = field_and_scalar(comm, cells=6)
        V = dl.FunctionSpace(M.mesh(), "P", 1)
        walls = dl.DirichletBC(V, dl.Constant(0), "on_boundary")
        problem = hp.PDEVariationalProblem(
            [V, M, V], lambda u, m, p: (dl.dot(dl.grad(u), dl.grad(p)) - (m[0] + m[1]) * p) * dl.dx, walls, walls, True
        )
        state = solve_state(problem, dl.interpolate(dl.Constant((1, 0.5)), M).vector())
        misfit = measure(V, state, scatter(6, 2, 0, margin=0.2), 0.02, 0)
        return hp.Model(problem, mud.mixed_prior(M, [0, 1], [0.6, 0.2], [0.5, None]), misfit)

    model = build(WORLD)
    result = mud.solve(model)
    assert result.space.factorized
    settings = hp.ReducedSpaceNewtonCG_ParameterList()
    settings["print_level"], settings["rel_tolerance"] = -1, 1e-8
    stock = hp.ReducedSpaceNewtonCG(model, settings).solve([None, model.prior.mean.copy(), None])[hp.PARAMETER]
    assert (stock - result.map_point).norm("linf") < 1e-5

    result.save(shared_path / "result.h5")
    again = mud.load(shared_path / "result.h5", build(SELF))
    assert again.mud_point.norm("l2") == pytest.approx(result.mud_point.norm("l2"))
    assert again.updated.trace(0) == pytest.approx(result.updated.trace(0))


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"std": [1, 2, 3]}, "std must have an entry for each of M's 2 components, but has 3"),
        ({"std": [1, 0]}, r"std\[1\] must be a positive number"),
        ({"length": None}, "Component 0 is a field, so length must be a positive number"),
        ({"length": [0.5, 0.5]}, r"Component 1 is a scalar, so length\[1\] must be None"),
        ({"mean": [0, "high"]}, r"mean\[1\] must be"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mud.mixed_prior(field_and_scalar(), **{"length": 0.5} | settings)


def test_a_discontinuous_field_is_refused():
    with pytest.raises(ValueError, match="Component 0 of M has Discontinuous Lagrange elements"):
        mud.mixed_prior(dl.FunctionSpace(dl.UnitSquareMesh(2, 2), "DG", 0), length=1)
