"""One nonlinear problem, −(exp(m) u′)′ = 1 with u = 0 at both ends, written in FEniCS and again in NumPy."""

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
import scipy.stats
from reference import gathered, order

import hippylib_mud as mud

CELLS, GAMMA, DELTA, DEVIATION = 40, 0.05, 2.0, 1e-3
NODES, H = np.linspace(0, 1, CELLS + 1), 1 / CELLS
SENSORS = np.arange(3, CELLS, 5)
SLOPE = np.diff(np.eye(CELLS + 1), axis=0) / H
MIDDLE = abs(SLOPE) * H / 2
INNER = SLOPE[:, 1:-1]


def stiffness(m):
    return H * INNER.T * np.exp(MIDDLE @ m) @ INNER


def state(m):
    return np.linalg.solve(stiffness(m), np.full(CELLS - 1, H))


def function(m):
    return state(m)[SENSORS - 1]


def jacobian(m):
    flux = np.exp(MIDDLE @ m) * (INNER @ state(m))
    return -np.linalg.solve(stiffness(m), H * INNER.T * flux @ MIDDLE)[SENSORS - 1]


DATA = function(0.8 * np.sin(7 * NODES)) + DEVIATION * np.cos(SENSORS**2)


def as_function(jacobian):
    mass = H * MIDDLE.T @ MIDDLE + H**3 / 12 * SLOPE.T @ SLOPE
    inverse = np.linalg.inv(GAMMA * H * SLOPE.T @ SLOPE + DELTA * mass)
    return mud.FunctionModel(function, 0, inverse @ mass @ inverse, scipy.stats.norm(DATA, DEVIATION), jacobian)


def as_pde():
    V = dl.FunctionSpace(dl.UnitIntervalMesh(CELLS), "P", 1)
    ends = dl.DirichletBC(V, dl.Constant(0), "on_boundary")

    def residual(u, m, p):
        return (dl.exp(m) * u.dx(0) * p.dx(0) - p) * dl.dx(degree=1)

    pde = hp.PDEVariationalProblem([V, V, V], residual, ends, ends, is_fwd_linear=True)
    observed = mud.GaussianObservation(mud.observe_points(V, NODES[SENSORS, None]), DATA, DEVIATION**2)
    return hp.Model(pde, hp.BiLaplacianPrior(V, GAMMA, DELTA), observed)


@pytest.mark.parallel
@pytest.mark.parametrize("jacobian", [jacobian, None], ids=["jacobian", "differences"])
def test_both_give_the_same_points_and_spectrum(jacobian):
    ours, theirs = (mud.solve(model, tolerance=1e-7) for model in (as_function(jacobian), as_pde()))
    V = theirs.model.prior.Vh
    assert not ours.linear
    assert 0 < ours.rank == theirs.rank < len(SENSORS)
    for name in ("mud_point", "map_point"):
        point = getattr(ours, name)
        assert np.linalg.norm(point - gathered(V, getattr(theirs, name))) < 1e-6 * np.linalg.norm(point)
    assert ours.spectrum == pytest.approx(theirs.spectrum, rel=1e-5)
    assert ours.updated.pointwise_variance() == pytest.approx(
        gathered(V, theirs.updated.pointwise_variance()), rel=1e-5
    )


def test_both_give_the_same_sample_statistics():
    count, pde = 300, as_pde()
    ours = mud.solve(as_function(jacobian)).sample_consistent(count, seed=1).to_numpy()
    theirs = mud.solve(pde).sample_consistent(count, seed=2).to_numpy()[:, order(pde.prior.Vh)]
    ours, theirs = (np.c_[table, [function(m) for m in table]] for table in (ours, theirs))
    # Four standard errors of each difference.
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 4 * np.sqrt(2 / count) * ours.std(axis=0)).all()
    assert ours.std(axis=0) == pytest.approx(theirs.std(axis=0), rel=4 / np.sqrt(count))


@pytest.mark.parametrize("plot", [mud.plot_points, mud.plot_deviations])
def test_plots_of_fields_refuse_a_function(plot):
    with pytest.raises(ValueError, match="needs a mesh, and a FunctionModel has none"):
        plot(mud.solve(as_function(jacobian)))
