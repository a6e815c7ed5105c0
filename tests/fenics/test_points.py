"""Point sensors read what a function is worth there: each test's space holds its polynomial exactly."""

import dolfin as dl
import hippylib as hp
import numpy as np
import pytest
from reference import SELF, WORLD

import hippylib_mud as mud

pytestmark = pytest.mark.parallel

MAP_ORIGIN = np.array([5e5, 5.4e6])
CELLS = ["interval", "triangle", "tetrahedron", "quadrilateral", "hexahedron"]


def unit_mesh(cell, comm=WORLD):
    if cell == "interval":
        return dl.UnitIntervalMesh(comm, 7)
    kind = getattr(dl.CellType.Type, cell)
    if cell in ("triangle", "quadrilateral"):
        return dl.UnitSquareMesh.create(comm, 5, 4, kind)
    return dl.UnitCubeMesh.create(comm, 3, 2, 3, kind)


def distorted(cell, comm=WORLD):
    """The unit cube still, but no cell is a parallelogram or has flat faces inside it."""
    mesh = unit_mesh(cell, comm)
    x = mesh.coordinates()
    x += 0.5 * x * (1 - x) * np.cos(4 * np.roll(x, 1, axis=1) + 3 * np.roll(x, 2, axis=1))
    return mesh


def sensors(dimension):
    """Random points, and some on the faces, edges and corners."""
    points = np.random.default_rng(dimension).uniform(-0.15, 1.15, (200, dimension)).clip(0, 1)
    return np.vstack([points, np.zeros(dimension), np.ones(dimension), np.full(dimension, 0.5)])


def nodal(V, *formulas):
    """The member of a Lagrange space that has one formula in each of its scalar parts."""

    def leaves(space):
        return [leaf for part in space.split() for leaf in leaves(part)] or [space]

    vector = dl.Function(V).vector()
    x, values = V.tabulate_dof_coordinates().reshape(-1, V.mesh().geometry().dim()), vector.get_local()
    for leaf, formula in zip(leaves(V), formulas, strict=True):
        own = np.array(leaf.dofmap().dofs(), dtype=int) - vector.local_range()[0]
        values[own] = formula(x[own])
    vector.set_local(values)
    vector.apply("insert")
    return vector


def linear(x):
    return 1 + x @ [2.0, -3.0, 5.0][: x.shape[1]]


def quadratic(x):
    return linear(x) + x[:, 0] * x[:, -1] - 2 * x[:, 0] ** 2


def first(x):
    return x[:, 0]


def last(x):
    return x[:, -1]


def assert_reads(V, vector, points, expected, components=None, tolerance=1e-12):
    found = mud.readings(mud.observe_points(V, points, components), vector)
    np.testing.assert_allclose(found, np.ravel(expected), rtol=0, atol=tolerance)


@pytest.mark.parametrize("cell", CELLS)
def test_a_quadratic_on_distorted_cells(cell):
    V = dl.FunctionSpace(distorted(cell), "Lagrange", 2)
    points = sensors(V.mesh().geometry().dim())
    assert_reads(V, nodal(V, quadratic), points, quadratic(points), tolerance=1e-10)


@pytest.mark.parametrize("cell", CELLS)
def test_the_distance_of_a_point_outside(cell):
    V = dl.FunctionSpace(distorted(cell), "Lagrange", 2)
    dimension = V.mesh().geometry().dim()
    for point, distance in [
        ([1.25, 0.4, 0.7], 0.25),
        ([-3, -4, 0.2], 5 if dimension > 1 else 3),
        ([-1e-5, 1, 1], 1e-5),
    ]:
        with pytest.raises(ValueError, match=f"1 of 1 sensors.* {distance:.2g} from the boundary"):
            mud.observe_points(V, [point[:dimension]])


def test_tensors_and_mixed_spaces():
    mesh, points = distorted("triangle"), sensors(2)
    a, b, c, d = (formula(points) for formula in (linear, first, last, quadratic))
    full = dl.TensorFunctionSpace(mesh, "P", 1)
    assert_reads(full, nodal(full, linear, first, last, linear), points, np.column_stack([a, b, c, a]))

    symmetric = dl.TensorElement("P", mesh.ufl_cell(), 1, symmetry=True)
    V = dl.FunctionSpace(mesh, dl.MixedElement([symmetric, dl.FiniteElement("P", mesh.ufl_cell(), 2)]))
    vector = nodal(V, linear, first, last, quadratic)
    assert_reads(V, vector, points, np.column_stack([a, b, b, c, d]))
    assert_reads(V, vector, points, np.column_stack([d, c, b]), components=[4, 3, 2])
    stress = V.sub(0).collapse()
    assert_reads(stress, nodal(stress, linear, first, last), points, np.column_stack([a, b, b, c]))


@pytest.mark.parametrize(
    ("family", "formulas", "expected"),
    [
        ("RT", ("1 + 2 * x[0]", "2 * x[1] - 3"), lambda x, y: [1 + 2 * x, 2 * y - 3]),
        ("N1curl", ("1 - x[1]", "2 + x[0]"), lambda x, y: [1 - y, 2 + x]),
        ("Regge", (("x[0]", "x[1]"), ("x[1]", "2 - x[0]")), lambda x, y: [x, y, y, 2 - x]),
    ],
)
def test_piola_mapped_elements(family, formulas, expected):
    V, points = dl.FunctionSpace(distorted("triangle"), family, 1), sensors(2)
    vector = dl.interpolate(dl.Expression(formulas, degree=1), V).vector()
    assert_reads(V, vector, points, np.column_stack(expected(*points.T)))


def test_a_curved_surface():
    def sphere(comm):
        mesh = dl.BoundaryMesh(dl.UnitCubeMesh(comm, 3, 3, 3), "exterior")
        x = mesh.coordinates()
        x[:] = (x - 0.5) / np.linalg.norm(x - 0.5, axis=1)[:, None]
        return mesh

    V, whole = dl.FunctionSpace(sphere(WORLD), "P", 1), sphere(SELF)
    corners = whole.coordinates()[whole.cells()]
    points = np.vstack([corners.mean(axis=1), corners[:, :2].mean(axis=1), whole.coordinates()])
    assert_reads(V, nodal(V, linear), points, linear(points))
    assert_reads(V, nodal(V, linear), points.astype("f4"), linear(points), tolerance=1e-6)
    with pytest.raises(ValueError, match=r"0\.01 from the boundary"):
        mud.observe_points(V, 1.01 * whole.coordinates()[:1])


def test_fluxes_on_an_oriented_surface():
    """Each face of the cube carries its own constant vector, the normal × (1, 2, 3), whose flux is continuous."""
    mesh = dl.BoundaryMesh(dl.UnitCubeMesh(2, 2, 2), "exterior")
    V, normals = dl.FunctionSpace(mesh, "RT", 1), np.vstack([np.eye(3), -np.eye(3)])
    points = 0.5 + normals / 2 + [0.1, 0.2, 0.3] * (normals == 0)
    with pytest.raises(ValueError, match="init_cell_orientations"):
        mud.observe_points(V, points)
    mesh.init_cell_orientations(dl.Expression(("x[0] - 0.5", "x[1] - 0.5", "x[2] - 0.5"), degree=1))
    flux = dl.project(dl.cross(dl.CellNormal(mesh), dl.Constant((1, 2, 3))), V)
    assert_reads(V, flux.vector(), points, np.cross(normals, [1, 2, 3]))


def test_a_curve_in_the_plane():
    V = dl.FunctionSpace(dl.BoundaryMesh(unit_mesh("triangle"), "exterior"), "P", 1)
    points = np.array([point for point in sensors(2) if np.isin(point, (0, 1)).any()])
    assert_reads(V, nodal(V, linear), points, linear(points))
    with pytest.raises(ValueError, match=r"0\.3 from the boundary"):
        mud.observe_points(V, [(0.3, 0.45)])


def test_map_coordinates():
    mesh, turn = distorted("triangle"), np.array([[0.8, 0.6], [-0.6, 0.8]])
    mesh.bounding_box_tree()  # dolfin's own, which moving the mesh leaves behind
    mesh.coordinates()[:] = MAP_ORIGIN + 100 * mesh.coordinates() @ turn
    V, offsets = dl.FunctionSpace(mesh, "P", 1), 100 * sensors(2) @ turn
    vector = nodal(V, lambda x: linear(x - MAP_ORIGIN))
    assert_reads(V, vector, MAP_ORIGIN + offsets, linear(offsets), tolerance=1e-7)
    for gap in (0.5, 0.001):
        with pytest.raises(ValueError, match=f"{gap} from the boundary"):
            mud.observe_points(V, MAP_ORIGIN + np.array([-gap, 50]) @ turn)


def test_thin_and_graded_cells():
    mesh, turn = dl.UnitSquareMesh(30, 30), np.array([[0.8, 0.6], [-0.6, 0.8]])
    mesh.coordinates()[:] = (mesh.coordinates() ** 4 * [1, 1e-3]) @ turn
    V, points = dl.FunctionSpace(mesh, "P", 1), (sensors(2) ** 4 * [1, 1e-3]) @ turn
    assert_reads(V, nodal(V, linear), points, linear(points))


@pytest.mark.parametrize("ghosts", ["none", "shared_facet"])
def test_a_sensor_between_cells_reads_the_same_one_on_any_partition(ghosts):
    def read(comm):
        V = dl.FunctionSpace(unit_mesh("triangle", comm), "DG", 0)
        return mud.readings(mud.observe_points(V, vertices), nodal(V, linear))

    whole = unit_mesh("triangle", SELF)
    vertices, expected = whole.coordinates(), []
    for vertex in range(whole.num_vertices()):
        lowest = np.flatnonzero((whole.cells() == vertex).any(axis=1))[0]
        expected.append(vertices[whole.cells()[lowest]].mean(axis=0))
    before, dl.parameters["ghost_mode"] = dl.parameters["ghost_mode"], ghosts
    try:
        for comm in (WORLD, WORLD.Split(WORLD.rank)):
            np.testing.assert_allclose(read(comm), linear(np.array(expected)))
    finally:
        dl.parameters["ghost_mode"] = before


@pytest.mark.parametrize("count", [1, 40])
def test_stock_hippylib_takes_the_matrix(count):
    V = dl.FunctionSpace(distorted("triangle"), "P", 1)
    points, x = np.random.default_rng(0).random((count, 2)), [nodal(V, quadratic), None, None]
    costs, gradients = [], []
    for B in (hp.assemblePointwiseObservation(V, points), mud.observe_points(V, points)):
        misfit, gradient, load = hp.DiscreteStateObservation(B, None, 0.5), dl.Function(V).vector(), dl.Vector()
        B.mult(nodal(V, first), misfit.d)
        misfit.grad(hp.STATE, x, gradient)
        B.init_vector(load, 1)
        B.transpmult(misfit.d, load)
        costs.append((misfit.cost(x), WORLD.allreduce(load.get_local() @ x[0].get_local())))
        gradients.append(gradient.get_local())
    np.testing.assert_allclose(*costs)
    np.testing.assert_allclose(*gradients, atol=1e-12)
    misfit.d.set_local(misfit.d.get_local())
    misfit.d.apply("")
    np.testing.assert_allclose(np.concatenate(WORLD.allgather(misfit.d.get_local())), points[:, 0])
    hp.parRandom.normal_perturb(1.0, misfit.d)


def test_more_points_than_one_batch():
    V, points = dl.FunctionSpace(distorted("triangle"), "P", 1), np.random.default_rng(0).random((70_000, 2))
    assert_reads(V, nodal(V, linear), points, linear(points))
