"""The advection-diffusion problem's domain, a unit square less two buildings, and the wind through it."""

from itertools import pairwise
from pathlib import Path

import dolfin as dl
import numpy as np

from ..core.inputs import Floats, as_count
from ..core.parallel import Comm, together
from .synthetic import scatter

BUILDINGS = np.array([[(0.25, 0.15), (0.5, 0.4)], [(0.6, 0.6), (0.75, 0.85)]])  # lower and upper corners
REYNOLDS = 100


def outdoors(points: Floats) -> np.ndarray:
    return ~((points[:, None] > BUILDINGS[:, 0]) & (points[:, None] < BUILDINGS[:, 1])).all(axis=2).any(axis=1)


def outdoor_points(count: int, seed: int) -> Floats:
    """Random sensors. A larger count with the same seed adds to the same ones."""
    count = as_count(count, "The number of sensors")
    points = scatter(2 * count + 20, 2, seed, margin=0.02)
    return points[outdoors(points)][:count]


def building_mesh(spacing: float = 0.045, comm: Comm = dl.MPI.comm_world) -> dl.Mesh:
    """A grid whose lines follow the walls, cut into triangles."""
    axes = []
    for walls in BUILDINGS.reshape(-1, 2).T:
        spans = pairwise(np.unique([0, 1, *walls]))
        axes.append(np.unique([x for a, b in spans for x in np.linspace(a, b, max(round((b - a) / spacing), 1) + 1)]))
    grid = dl.UnitSquareMesh(dl.MPI.comm_self, len(axes[0]) - 1, len(axes[1]) - 1, "left/right")
    vertices = np.column_stack(
        [np.interp(x, np.linspace(0, 1, len(axis)), axis) for x, axis in zip(grid.coordinates().T, axes, strict=True)]
    )
    triangles = grid.cells()[outdoors(vertices[grid.cells()].mean(axis=1))]
    used, triangles = np.unique(triangles, return_inverse=True)

    mesh = dl.Mesh(comm)
    if comm.rank == 0:
        editor = dl.MeshEditor()
        editor.open(mesh, "triangle", 2, 2)
        editor.init_vertices(len(used))
        editor.init_cells(len(triangles))
        for index, vertex in enumerate(vertices[used]):
            editor.add_vertex(index, vertex)
        for index, triangle in enumerate(triangles):
            editor.add_cell(index, triangle.astype(np.uintp))
        editor.close()
    dl.MeshPartitioning.build_distributed_mesh(mesh)
    return mesh


def read_mesh(path: Path, comm: Comm = dl.MPI.comm_world) -> dl.Mesh:
    """A mesh of the same domain, from dolfin's XML format."""
    with together(comm):
        if not path.is_file():
            raise FileNotFoundError(f"There is no mesh file {path}.")
    return dl.Mesh(comm, str(path))


def wind(mesh: dl.Mesh, refinements: int = 0) -> dl.Function:
    """Steady Navier-Stokes flow, driven up the left wall and down the right, on the mesh refined so often.

    It is solved on the mesh as given, so every refinement has the same wind.
    """
    velocities = dl.VectorElement("P", mesh.ufl_cell(), 2)
    space = dl.FunctionSpace(mesh, velocities * dl.FiniteElement("P", mesh.ufl_cell(), 1))
    # The corners stay still: wind through the boundary there would make the transport unstable on a coarse mesh.
    upward = "((x[0] < 1e-12) - (x[0] > 1 - 1e-12)) * (x[1] * (1 - x[1]) > 1e-12)"
    drive = dl.Expression(("0", upward), degree=2, mpi_comm=mesh.mpi_comm())
    conditions = [
        dl.DirichletBC(space.sub(0), drive, "on_boundary"),
        dl.DirichletBC(space.sub(1), dl.Constant(0), "near(x[0], 0) && near(x[1], 0)", "pointwise"),
    ]
    flow = dl.Function(space)
    (v, q), (w, r) = dl.split(flow), dl.TestFunctions(space)
    viscous = 2 / REYNOLDS * dl.inner(dl.sym(dl.grad(v)), dl.sym(dl.grad(w)))
    residual = (viscous + dl.dot(dl.grad(v) * v, w) - q * dl.div(w) + dl.div(v) * r) * dl.dx
    dl.solve(residual == 0, flow, conditions, solver_parameters={"newton_solver": {"linear_solver": "mumps"}})

    for _ in range(refinements):
        mesh = dl.refine(mesh)
    velocity = dl.Function(dl.FunctionSpace(mesh, velocities))
    dl.LagrangeInterpolator.interpolate(velocity, flow.split(deepcopy=True)[0])
    return velocity
