"""Gauges, averages and stacks, against polynomials that the spaces hold exactly and against dolfin's integrals."""

import dolfin as dl
import numpy as np
import pandas as pd
import pytest
from reference import WORLD

import hippylib_mud as mud
from hippylib_mud.problems.synthetic import scatter

pytestmark = pytest.mark.parallel
POINTS = scatter(7, 2, seed=0, margin=0.2)


def interpolant(V, *formulas):
    """With no compiler: each formula takes the coordinates."""
    u, x = dl.Function(V), V.tabulate_dof_coordinates().reshape(-1, V.mesh().geometry().dim())
    values = np.zeros(len(x))
    for part, formula in zip(V.split() or [V], formulas, strict=True):
        rows = np.array(part.dofmap().dofs(), dtype=int) - V.dofmap().ownership_range()[0]
        values[rows] = formula(*x[rows].T)
    u.vector().set_local(values)
    u.vector().apply("")
    return u


def warped(mesh):
    """The same unit box, with cells of unequal shapes."""
    x = mesh.coordinates()
    x += 0.08 * np.sin(np.pi * x).prod(axis=1, keepdims=True)
    return mesh


@pytest.fixture
def plate():
    V = dl.VectorFunctionSpace(warped(dl.UnitSquareMesh(5, 4)), "P", 2)
    return V, interpolant(V, lambda x, y: x * x + 3 * y, lambda x, y: x * y - y * y)


def gradient(points):
    x, y = np.transpose(points)
    return np.moveaxis([[2 * x, 3 + 0 * x], [y, x - 2 * y]], -1, 0)


def test_gradients_and_strains(plate):
    (V, u), G = plate, gradient(POINTS)
    each = np.random.default_rng(1).normal(size=(7, 2))
    n, strain = each / np.linalg.norm(each, axis=1, keepdims=True), (G + G.swapaxes(1, 2)) / 2
    xx, xy, _, yy = strain.reshape(7, 4).T
    for B, expected in [
        (mud.observe_gradients(V, POINTS), G),
        (mud.observe_gradients(V, POINTS, [3, 4], components=[1]), G[:, 1] @ [0.6, 0.8]),
        (mud.observe_strains(V, POINTS), np.c_[xx, yy, xy]),
        (mud.observe_strains(V, POINTS, each), np.einsum("pi,pij,pj->p", n, strain, n)),
        (mud.observe_strains(V, POINTS, [[(1, 0), (1, 1), (0, 1)]]), np.c_[xx, (xx + yy) / 2 + xy, yy]),
        (mud.observe_strains(V, POINTS, (0, 1), radius=0.15), yy),
    ]:
        np.testing.assert_allclose(mud.readings(B, u), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("cell", ["interval", "quadrilateral", "tetrahedron", "hexahedron"])
def test_every_kind_on_other_cells(cell):
    kind = getattr(dl.CellType.Type, cell)
    dimension = {"interval": 1, "quadrilateral": 2}.get(cell, 3)
    box = [None, None, dl.UnitSquareMesh, dl.UnitCubeMesh][dimension]
    mesh = warped(box.create(*[3] * dimension, kind) if box else dl.UnitIntervalMesh(4))
    V, slopes = dl.FunctionSpace(mesh, "P", 1), np.array([1.0, 3.0, -0.7])[:dimension]
    u, points = interpolant(V, lambda *x: 1 + slopes @ x), scatter(3, dimension, 0, margin=0.2)
    np.testing.assert_allclose(mud.readings(mud.observe_gradients(V, points), u), np.tile(slopes, 3))
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, points, radius=0.2), u), 1 + points @ slopes)

    # Half a ball has its centroid at 1/2, 4/(3π) or 3/8 of its radius.
    side, depth = np.array([0, 0.5, 0.5])[:dimension], 0.3 * [1 / 2, 4 / (3 * np.pi), 3 / 8][dimension - 1]
    (half,) = mud.readings(mud.observe_points(V, [side], radius=0.3), u)
    assert half - (1 + side @ slopes) == pytest.approx(depth, rel=0.02)

    cells, facets = (dl.MeshFunction("size_t", mesh, d, 1 if d == dimension else 0) for d in (dimension, dimension - 1))
    for facet in dl.facets(mesh):
        facets[facet] = 5 * int(facet.midpoint().x() < 1e-12)
    np.testing.assert_allclose(mud.readings(mud.observe_averages(V, cells, 1), u), 1 + slopes.sum() / 2)
    np.testing.assert_allclose(mud.readings(mud.observe_averages(V, facets, 5), u), 1 + side @ slopes)


def test_the_gradient_of_a_piola_element():
    mesh = warped(dl.UnitSquareMesh(3, 3))
    V, linear = dl.FunctionSpace(mesh, "BDM", 1), dl.VectorFunctionSpace(mesh, "P", 2)
    u = dl.interpolate(interpolant(linear, lambda x, y: 2 * x + 3 * y, lambda x, y: 5 * x - y), V)
    np.testing.assert_allclose(mud.readings(mud.observe_gradients(V, POINTS), u), [2, 3, 5, -1] * 7)


def test_a_patch_averages_and_does_not_read_its_centre(plate):
    V, u = plate
    radii = np.linspace(0.02, 0.2, 7)
    x, y = POINTS.T
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, POINTS, [0], radii), u), x**2 + 3 * y + radii**2 / 4)


@pytest.mark.parametrize("ghosts", ["none", "shared_facet"])
def test_marked_averages_are_dolfins_integrals(ghosts):
    before, dl.parameters["ghost_mode"] = dl.parameters["ghost_mode"], ghosts
    V = dl.VectorFunctionSpace(warped(dl.UnitSquareMesh(5, 4)), "P", 2)
    dl.parameters["ghost_mode"] = before
    mesh, u = V.mesh(), interpolant(V, lambda x, y: np.sin(7 * x * y), lambda x, y: np.exp(x - y))
    cells, facets = dl.MeshFunction("size_t", mesh, 2, 0), dl.MeshFunction("int", mesh, 1, 0)
    for cell in dl.cells(mesh):
        cells[cell] = 1 + int(cell.midpoint().x() > 0.55)
    B = mud.observe_averages(V, cells, {"right": 2, "left": 1}, components=[0])
    ones, dx = interpolant(V, lambda x, y: 1, lambda x, y: 1), dl.dx(subdomain_data=cells)
    integrals = np.array([[dl.assemble(f[0] * dx(mark)) for mark in (2, 1)] for f in (u, ones)])
    np.testing.assert_allclose(mud.readings(B, u), integrals[0] / integrals[1])
    assert B.names == ["right", "left"]

    # Simpson's rule is exact on each edge, inner or outer, and counts it once whichever ranks hold it.
    facets.set_all(3)
    mesh.init_global(1)
    own = {edge.global_index(): mesh.coordinates()[edge.entities(0)] for edge in dl.edges(mesh)}
    edges = {number: ends for part in WORLD.allgather(own) for number, ends in part.items()}
    a, b = np.stack(list(edges.values()), axis=1)
    values = [mud.readings(mud.observe_points(V, x), u).reshape(-1, 2) for x in (a, (a + b) / 2, b)]
    expected = np.average(np.average(values, 0, [1, 4, 1]), 0, np.linalg.norm(b - a, axis=1))
    np.testing.assert_allclose(mud.readings(mud.observe_averages(V, facets, [3]), u), expected)


def test_a_stack_keeps_its_parts_rows_kinds_and_sensors(plate):
    V, u = plate
    summing = np.ones((1, V.dim()))
    parts = [mud.observe_points(V, POINTS[:2]), summing, mud.observe_strains(V, POINTS[:3], (1, 0))]
    B = mud.stack_sensors(parts)
    np.testing.assert_allclose(mud.readings(B, u), np.concatenate([mud.readings(part, u) for part in parts]))
    assert B.kinds.tolist() == [0, 1, 0, 1, 2, 3, 3, 3]
    assert B.sensors.tolist() == [0, 0, 1, 1, 2, 3, 4, 5]
    assert mud.stack_sensors([B, parts[0]]).kinds[-2:].tolist() == [4, 5]

    load = dl.Vector(WORLD)
    B.init_vector(load, 1)
    B.transpmult(B * u.vector(), load)
    assert load.inner(u.vector()) == pytest.approx(np.sum(mud.readings(B, u) ** 2))


def test_labels_follow_the_sensors(plate):
    V, u = plate
    points = pd.DataFrame(POINTS[:2], ["a", "b"], ["x", "y"])
    directions = pd.DataFrame({"y": [1, 0], "x": [0, 1]}, ["B", "A"])
    gauges = mud.observe_strains(V, points, directions)
    np.testing.assert_allclose(mud.readings(gauges, u), gradient(POINTS[:2])[[0, 1], [0, 1], [0, 1]])
    B = mud.stack_sensors([gauges, mud.observe_points(V, pd.DataFrame(POINTS[:1], ["tip"]))])
    mean = {("tip", 1): 4, "b": 2, ("tip", 0): 3, "a": 1}
    assert mud.GaussianObservation(B, mean, 1).mean.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("observe", "message"),
    [
        (lambda V: mud.observe_strains(V, [[0.5, 1.5]]), r"outside the mesh, first points\[0\]"),
        (lambda V: mud.observe_strains(V, POINTS, components=[0]), "displacement of 2 components, not 1"),
        (lambda V: mud.observe_strains(V, POINTS, np.eye(2)), "one for each of the 7 points.*rosette"),
        (lambda V: mud.observe_strains(V, POINTS, 45), "directions must be one vector of 2"),
        (lambda V: mud.observe_strains(V, POINTS, [0, int(WORLD.rank < WORLD.size - 1)]), r"points\[0\] is zero"),
        (lambda V: mud.observe_gradients(dl.FunctionSpace(V.mesh(), "DG", 0), POINTS), "has no gradient"),
        (lambda V: mud.observe_points(V, POINTS, radius=0), "radius must be positive"),
        (lambda V: mud.observe_points(V, POINTS, radius=50), "of the patch around points"),
        (lambda V: mud.observe_averages(V, POINTS, 1), "must mark the cells or the facets"),
        (lambda V: mud.observe_averages(V, dl.MeshFunction("size_t", V.mesh(), 2, 4), 1), r"mark 1. markers has \[4\]"),
        (lambda V: mud.stack_sensors([mud.observe_points(V, POINTS), np.ones(3)]), r"parts\[1\] observes 3 unknowns"),
        (lambda V: mud.stack_sensors(mud.observe_points(V, POINTS)), "parts must be a list"),
    ],
)
def test_bad_input_is_named_on_every_rank(plate, observe, message):
    with pytest.raises(ValueError, match=message):
        observe(plate[0])
