"""Sensors that read a function's value: at points, or averaged over patches."""

from collections.abc import Sequence
from typing import NamedTuple

import dolfin as dl
import numpy as np
from numpy.typing import ArrayLike

from ...core.axes import axis_order
from ...core.inputs import Floats, as_count, as_floats, as_vector
from ...core.labels import Labels, align_vector, column_labels, row_labels
from ...core.parallel import require_same, together
from .basis import basis_rows, require_pointwise
from .footprints import Footprints, around
from .rows import Legend, SensorMatrix, Unknowns, sensor_matrix


class Sites(NamedTuple):
    """A user's points, checked and found in the mesh."""

    footprints: Footprints
    labels: Labels | None


def observe_points(
    V: dl.FunctionSpace, points: ArrayLike, components: Sequence[int] | None = None, radius: ArrayLike | None = None
) -> SensorMatrix:
    """B, whose rows are the values of a function in V at the points, in their order. Collective.

    A V of vectors or tensors gives consecutive rows to each point: all its components, or the chosen ones.
    Points within round-off of the mesh are moved onto it; any further out are refused.
    The index of a frame of points names the sensors, and labelled data are matched with it.
    With a `radius`, for all points or for each, a sensor reads the average over the mesh within that distance.
    """
    chosen = read_components(V, components)
    return observe_values(V, chosen, *read_sites(V.mesh(), points, radius))


def observe_values(V: dl.FunctionSpace, chosen: list[int], where: Footprints, labels: Labels | None) -> SensorMatrix:
    rows = where.averaging(V.mesh(), len(chosen)) @ basis_rows(V, where.cells, where.reference, chosen)
    return sensor_matrix(Unknowns.of(V), rows, Legend.regular(where.count, len(chosen), labels))


def read_components(V: dl.FunctionSpace, components: Sequence[int] | None) -> list[int]:
    """The chosen components, or all. Collective."""
    comm, size = V.mesh().mpi_comm(), V.ufl_element().value_size()
    with together(comm):
        if len(V.component()):
            raise ValueError("V must be the whole state's space, not a V.sub(i). Choose fields with components=[0, 1].")
        given = range(size) if components is None else np.ravel(components)
        chosen = [as_count(component, "component", minimum=0) for component in given]
        if len(chosen) == 0 or max(chosen) >= size:
            raise ValueError(f"components must lie in range({size}), not {components}.")
        require_pointwise(V, chosen)
    require_same(comm, np.array(chosen), "The components")
    return chosen


def read_sites(mesh: dl.Mesh, points: ArrayLike, radius: ArrayLike | None) -> Sites:
    """Collective."""
    comm = mesh.mpi_comm()
    with together(comm):
        table = as_points(points, "points", mesh.geometry().dim())
        labels = row_labels(points, "points") if column_labels(points, "points") or table.shape[1] == 1 else None
        radii = None if radius is None else _radii(mesh, align_vector(radius, "radius", labels), len(table))
    # From the first point, or else large coordinates would hide a difference of metres.
    require_same(comm, table - comm.bcast(table[0]), "The points")
    require_same(comm, np.zeros(0) if radii is None else radii, "The radius")
    return Sites(around(mesh, table, radii), labels)


def as_points(points: ArrayLike, name: str, dimension: int) -> Floats:
    """One row for each point, with labelled coordinates in the order x, y, z."""
    given = as_floats(points, name)
    table = given.reshape(-1, dimension) if given.ndim < 2 and dimension in (1, given.size) else given
    if table.ndim != 2 or table.shape[1] != dimension or len(table) == 0:
        raise ValueError(
            f"{name} must have shape (number of sensors, {dimension}) on this {dimension}-D mesh, "
            f"but has shape {given.shape}."
        )
    axes = column_labels(points, name) if given.ndim == 2 else row_labels(points, name)
    return table[:, axis_order(axes)] if axes and dimension > 1 else table


def _radii(mesh: dl.Mesh, radius: ArrayLike, count: int) -> Floats:
    if mesh.topology().dim() < mesh.geometry().dim():
        raise ValueError("A curve or surface in space takes no radius. Mark its cells, and use mud.observe_averages.")
    radii = as_vector(radius, "radius")
    if len(radii) not in (1, count):
        raise ValueError(f"radius must be one number, or one for each of the {count} points, not {len(radii)}.")
    if radii.min() <= 0:
        raise ValueError(f"radius must be positive, not {radii.min():g}. Leave it out to read at the points.")
    return np.broadcast_to(radii, count).copy()
