"""Fields on quadrilaterals and hexahedra are drawn and stored, and a plot fails on every rank or on none."""

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from models import steady
from reference import SELF, WORLD
from test_points import distorted, first, linear, nodal

import hippylib_mud as mud
from hippylib_mud.fenics.fields.flattening import flatten

pytestmark = pytest.mark.parallel

SPACES = [("quadrilateral", "DG", 0), ("quadrilateral", "DG", 1), ("quadrilateral", "Q", 2), ("hexahedron", "DG", 0)]


@pytest.mark.parametrize(("cell", "family", "degree"), [*SPACES[1:3], ("hexahedron", "Q", 2)])
def test_a_linear_field_is_drawn_exactly_over_the_whole_square(cell, family, degree):
    V = dl.FunctionSpace(distorted(cell), family, degree)
    picture = flatten(V, [nodal(V, linear)], 0, ("z", 0.3))
    if WORLD.rank == 0:
        np.testing.assert_allclose(
            picture.values[0], linear(picture.vertices) + 1.5 * (cell == "hexahedron"), atol=1e-9
        )
        edges = np.diff(picture.vertices[picture.cells], axis=1)
        assert np.abs(np.linalg.det(edges)).sum() / 2 == pytest.approx(1)


def test_each_quadrilateral_is_drawn_with_its_own_value():
    V = dl.FunctionSpace(dl.UnitSquareMesh.create(4, 4, dl.CellType.Type.quadrilateral), "DG", 0)
    picture = flatten(V, [nodal(V, linear)], 0, None)
    if WORLD.rank == 0:
        centres = (np.floor(4 * picture.vertices[picture.cells].mean(axis=1)) + 0.5) / 4
        np.testing.assert_allclose(picture.values[0][picture.cells], np.tile(linear(centres), (3, 1)).T)


class WhiteNoise:
    """hIPPYlib's own priors cannot be built on quadrilaterals or hexahedra."""

    def __init__(self, V):
        self.Vh, self.mean = V, dl.Function(V).vector()
        self.R = self.M = dl.assemble(dl.TrialFunction(V) * dl.TestFunction(V) * dl.dx)
        self.Rsolver = dl.PETScLUSolver(V.mesh().mpi_comm(), dl.as_backend_type(self.R), "mumps")

    def init_vector(self, vector, dim):
        self.R.init_vector(vector, 0)

    def cost(self, m):
        return m.inner(self.R * m) / 2

    def grad(self, m, out):
        self.R.mult(m, out)


def projection(cell, family, degree, comm):
    """The state is the parameter itself."""
    V = dl.FunctionSpace(distorted(cell, comm), family, degree)
    problem = hp.PDEVariationalProblem([V, V, V], lambda u, m, p: (u - m) * p * dl.dx, [], [], True)
    points = np.random.default_rng(0).random((3, V.mesh().geometry().dim()))
    return hp.Model(problem, WhiteNoise(V), mud.GaussianObservation(mud.observe_points(V, points), [1, 2, 3], 0.01))


@pytest.mark.parametrize("space", SPACES)
def test_results_on_quadrilaterals_and_hexahedra_are_stored_and_drawn(space, shared_path):
    mud.solve(projection(*space, WORLD)).save(shared_path / "result.h5")
    model = projection(*space, SELF)
    loaded = mud.load(shared_path / "result.h5", model)
    np.testing.assert_allclose(mud.readings(model.misfit.B, loaded.mud_point), [1, 2, 3], rtol=1e-6)
    assert len(mud.plot_points(loaded).axes) == 3


def test_a_plots_error_is_raised_on_every_rank(shared_path):
    result = mud.solve(steady(sensors=3))
    if WORLD.rank == 0:
        (shared_path / "file").touch()
    for plot in (mud.plot_spectrum, mud.plot_predictions, mud.plot_points, mud.plot_deviations):
        with pytest.raises(OSError, match="file"):
            plot(result, shared_path / "file" / "plot.png")
        with pytest.raises(ValueError, match="not supported"):
            plot(result, shared_path / "plot.unknown")
    for options, cause in [
        ({"sensors": [0.1, 0.2, 0.3]}, "sensors must have shape"),
        ({"sensors": [[0.1, np.nan]]}, "sensors must be finite"),
        ({"component": 1}, r"range\(1\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mud.plot_points(result, **options)


def test_curves_and_curved_surfaces_are_left_to_paraview():
    for cell in ("triangle", "tetrahedron"):
        V = dl.FunctionSpace(dl.BoundaryMesh(distorted(cell), "exterior"), "P", 1)
        with pytest.raises(ValueError, match="write_paraview"):
            mud.plot_fields(V, {"x": nodal(V, first)})
