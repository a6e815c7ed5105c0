"""Fields as values on segments or triangles in a plane, which is what Matplotlib draws."""

from numbers import Real
from typing import NamedTuple

import dolfin as dl
import hippylib as hp
import numpy as np

from ...core.inputs import Floats
from ...core.parallel import together
from ..box import Box
from ..dofs import CONTINUOUS
from ..sensors.basis import basis_rows
from ..sensors.location import SNAP_DISTANCE, cell_vertices, locate, shape_of
from ..sensors.rows import Unknowns, as_dolfin
from ..vectors import Vector, entries

SLICE_POINTS = 81  # along each side

type Plane = tuple[str, float]


class Picture(NamedTuple):
    vertices: Floats
    cells: np.ndarray
    values: Floats
    """One row for each field, one column for each vertex."""
    shown: list[int]
    """The axes of space that lie in the picture."""


def flatten(V: dl.FunctionSpace, vectors: list[Vector], component: int, plane: Plane | None) -> Picture | None:
    """One component of each field, on rank 0; None elsewhere. A 3-D mesh is cut at the plane. Collective."""
    if V.mesh().geometry().dim() == 3:
        return _slice(V, vectors, component, plane)
    pieces = V.mesh().mpi_comm().gather(_own_part(V, vectors, component))
    if pieces is None:
        return None
    vertices, cells, values = zip(*pieces, strict=True)
    offsets = np.cumsum([0, *map(len, vertices[:-1])])
    joined = np.vstack([part + offset for part, offset in zip(cells, offsets, strict=True)])
    return Picture(np.vstack(vertices), _split(joined), np.hstack(values), [0, 1])


def _split(cells: np.ndarray) -> np.ndarray:
    """Two triangles for each quadrilateral, whose vertices dolfin lists in a zigzag."""
    return np.vstack([cells[:, :3], cells[:, 1:]]) if cells.shape[1] == 4 else cells


def _own_part(V: dl.FunctionSpace, vectors: list[Vector], component: int) -> tuple[Floats, np.ndarray, Floats]:
    """This rank's vertices, cells and values. The cells of a discontinuous field share no vertices."""
    mesh, element = V.mesh(), V.ufl_element()
    cells = cell_vertices(mesh)
    if element.family() in CONTINUOUS and len(element.value_shape()) < 2:
        values = [hp.vector2Function(vector, V).compute_vertex_values(mesh) for vector in vectors]
        return mesh.coordinates(), cells, np.reshape(values, (len(vectors), element.value_size(), -1))[:, component]
    corners = np.tile(shape_of(mesh).vertices, (len(cells), 1))
    at_corners = _evaluate(V, vectors, component, np.arange(len(cells)).repeat(cells.shape[1]), corners)
    return mesh.coordinates()[cells.ravel()], np.arange(cells.size).reshape(cells.shape), at_corners


def _evaluate(
    V: dl.FunctionSpace, vectors: list[Vector], component: int, cells: np.ndarray, reference: Floats
) -> Floats:
    """Each field at this rank's own places. Collective."""
    B = as_dolfin(Unknowns.of(V), basis_rows(V, cells, reference, [component]))
    return np.array([entries(B * vector) for vector in vectors])


def _slice(V: dl.FunctionSpace, vectors: list[Vector], component: int, plane: Plane | None) -> Picture | None:
    """The fields on a grid across the plane, less any part outside the mesh."""
    comm = V.mesh().mpi_comm()
    box = Box.around(comm, V.mesh().coordinates())
    with together(comm):
        normal, level = _normal_and_level(plane, box)
        if V.mesh().topology().dim() < 3 and box.high[normal] - box.low[normal] > SNAP_DISTANCE * box.extent:
            raise ValueError("A surface can be drawn here only if it lies in the `plane`. Use mud.write_paraview.")
    shown = [axis for axis in range(3) if axis != normal]
    grid = dl.UnitSquareMesh(dl.MPI.comm_self, SLICE_POINTS - 1, SLICE_POINTS - 1)
    vertices = box.low[shown] + (box.high - box.low)[shown] * grid.coordinates()
    places = locate(V.mesh(), np.insert(vertices, normal, level, axis=1))
    cells = grid.cells()[~np.isin(grid.cells(), places.outside).any(axis=1)]
    if len(cells) == 0:
        raise ValueError(f"The plane {'xyz'[normal]} = {level:g} cuts no area of the mesh. Choose another.")
    pieces = comm.gather((places.points, _evaluate(V, vectors, component, places.cells, places.reference)))
    if pieces is None:
        return None
    values = np.empty((len(vectors), len(vertices)))
    for points, part in pieces:
        values[:, points] = part
    used, renumbered = np.unique(cells, return_inverse=True)
    return Picture(vertices[used], renumbered.reshape(cells.shape), values[:, used], shown)


def _normal_and_level(plane: Plane | None, box: Box) -> tuple[int, float]:
    if plane is None:
        return 2, (box.low[2] + box.high[2]) / 2
    name, level = plane if isinstance(plane, tuple | list) and len(plane) == 2 else (None, None)
    normal = {"x": 0, "y": 1, "z": 2}.get(str(name).lower())
    if normal is None or not isinstance(level, Real) or not box.low[normal] <= level <= box.high[normal]:
        raise ValueError(
            f'plane must be like ("y", 0.3), and cut the mesh between {box.low} and {box.high}, not {plane!r}.'
        )
    return normal, float(level)
