"""Finding the cell that holds each of many points, on any mesh and any number of ranks.

dolfin's own search knows only simplices, has no tolerance, and goes stale when a mesh is moved.
"""

from dataclasses import dataclass

import dolfin as dl
import numpy as np
from mpi4py import MPI

from ...core.inputs import Floats
from ..box import Box
from .cells import Shape

# A point this close to the mesh, relative to its extent, counts as on it: coordinates are often given to 7 digits.
SNAP_DISTANCE = 1e-7
# What a few operations leave of a position, relative to the largest coordinate.
ROUND_OFF = 16 * np.finfo(float).eps
# Pairs of a point and a cell that are worked on at once, which bounds the temporaries.
BATCH = 32_768


@dataclass(frozen=True)
class Places:
    """Where the points lie. Each one that is on the mesh belongs to exactly one rank."""

    points: np.ndarray
    """The indices of this rank's points, ascending."""
    cells: np.ndarray
    reference: Floats
    """Their coordinates in the reference cell."""
    outside: np.ndarray
    """The indices of the points that no rank holds, the same on every rank."""


def shape_of(mesh: dl.Mesh) -> Shape:
    return Shape(mesh.topology().dim(), mesh.ufl_cell().is_simplex())


def cell_vertices(mesh: dl.Mesh) -> np.ndarray:
    """The local numbers of the vertices of this rank's cells, without the ghosts."""
    count = mesh.topology().ghost_offset(mesh.topology().dim()) if mesh.mpi_comm().size > 1 else mesh.num_cells()
    return mesh.cells()[:count]


def locate(mesh: dl.Mesh, points: Floats) -> Places:
    """Each point's nearest cell, if that is within the tolerance. Collective, with the same points on every rank.

    Of cells that share a point, the lowest in the global numbering takes it, whatever the partition.
    """
    if mesh.geometry().degree() > 1:
        raise ValueError("Points can be located only in cells with straight edges. Use a mesh of geometric degree 1.")
    comm, shape, corners = mesh.mpi_comm(), shape_of(mesh), mesh.coordinates()[cell_vertices(mesh)]
    box = Box.around(comm, mesh.coordinates())
    round_off = ROUND_OFF * box.magnitude
    tolerance = SNAP_DISTANCE * box.extent + round_off
    which, cells = _in_boxes(corners.min(axis=1) - tolerance, corners.max(axis=1) + tolerance, points)

    reference, distance = np.empty((len(which), shape.dimension)), np.empty(len(which))
    pending = np.arange(len(which))
    # The search along cells' boundaries costs much more, and only points that are in no cell need it.
    for search in (shape.project, shape.nearest):
        for start in range(0, len(pending), BATCH):
            pairs = pending[start : start + BATCH]
            reference[pairs], distance[pairs] = search(corners[cells[pairs]], points[which[pairs]])
        distance[distance <= round_off] = 0
        pending = np.flatnonzero(~np.isin(which, which[distance == 0]))

    def least(values: Floats) -> Floats:
        """For each point, the least value among its pairs on all ranks."""
        result = np.full(len(points), np.inf)
        np.minimum.at(result, which, values)
        comm.Allreduce(MPI.IN_PLACE, result, op=MPI.MIN)
        return result

    shortest = least(distance)
    nearest = (distance == shortest[which]) & (distance <= tolerance)
    numbers = np.where(nearest, _global_numbers(mesh, cells), np.inf)
    chosen = nearest & (numbers == least(numbers)[which])
    return Places(which[chosen], cells[chosen], reference[chosen], np.flatnonzero(shortest > tolerance))


def distance_to(mesh: dl.Mesh, point: Floats) -> float:
    """How far one point is from the mesh. Collective."""
    corners = mesh.coordinates()[cell_vertices(mesh)]
    to_box = np.linalg.norm(point - point.clip(corners.min(axis=1), corners.max(axis=1)), axis=1)
    to_vertex = np.linalg.norm(corners - point, axis=2).min(initial=np.inf)
    near = corners[to_box <= to_vertex]
    _, distances = shape_of(mesh).nearest(near, np.tile(point, (len(near), 1)))
    return float(mesh.mpi_comm().allreduce(distances.min(initial=to_vertex), op=MPI.MIN))


def _global_numbers(mesh: dl.Mesh, cells: np.ndarray) -> np.ndarray:
    if mesh.mpi_comm().size == 1:
        return cells
    return np.asarray(mesh.topology().global_indices(mesh.topology().dim()))[cells]


def _in_boxes(low: Floats, high: Floats, points: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a point and a box around it, as two arrays of indices, sorted by point.

    The boxes are halved into ever smaller groups. A point follows each group whose hull it is in, and a group
    that no point follows is dropped, so a few sensors in a large mesh cost only a few passes over its cells.
    """
    count = len(low)
    if count == 0:
        return np.empty(0, int), np.empty(0, int)
    low, high, points = (np.ascontiguousarray(array.T) for array in (low, high, points))
    centres = low + high
    members = np.arange(count)[None]  # one row for each group
    which, groups = np.arange(points.shape[1]), np.zeros(points.shape[1], int)
    while True:
        for lows, highs, coordinates in zip(low, high, points, strict=True):
            x = coordinates[which]
            within = (lows[members].min(axis=1)[groups] <= x) & (x <= highs[members].max(axis=1)[groups])
            which, groups = which[within], groups[within]
        if members.shape[1] == 1 or len(which) == 0:
            return np.divmod(np.unique(which * count + members[groups, 0]), count)
        followed = np.bincount(groups, minlength=len(members)) > 0
        members, groups = members[followed], np.cumsum(followed)[groups] - 1
        widest = np.argmax([np.ptp(axis[members], axis=1) for axis in centres], axis=0)
        half = (members.shape[1] + 1) // 2  # an odd group's middle box goes to both halves
        members = np.take_along_axis(members, np.argpartition(centres[widest[:, None], members], half - 1), axis=1)
        which, groups = np.tile(which, 2), np.concatenate([groups, groups + len(members)])
        members = np.vstack([members[:, :half], members[:, -half:]])
