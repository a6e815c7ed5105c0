"""Pictures of fields. Each function is collective, and gathers one 2-D field or slice on rank 0."""

from collections.abc import Mapping

import dolfin as dl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation
from numpy.typing import ArrayLike

from ...core.groups import Groups
from ...core.inputs import Floats, as_count
from ...core.parallel import Comm, together
from ...output.drawing import drawing
from ...output.figures import FilePath, finish, panels
from ...output.findings import Findings
from ..sensors.basis import require_pointwise
from ..sensors.points import as_points
from ..stock import parameter_space
from ..vectors import Vector, as_vectors, entries
from .flattening import Picture, Plane, flatten

LEVELS = 49  # enough for filled contours to look smooth
LEAST_RANGE = 1e-12  # relative; Matplotlib needs rising levels for a constant field too


def plot_points(
    result: Findings,
    path: FilePath | None = None,
    truth: Vector = None,
    sensors: ArrayLike | None = None,
    plane: Plane | None = None,
    component: int = 0,
) -> Figure:
    """The MUD and MAP points, after the truth if there is one, on one colour scale."""
    fields = {} if truth is None else {"truth": truth}
    fields |= {"MUD point": result.mud_point, "MAP point": result.map_point}
    return plot_fields(parameter_space(result.model), fields, path, sensors, plane, component, result.everyone)


def plot_deviations(
    result: Findings,
    path: FilePath | None = None,
    sensors: ArrayLike | None = None,
    plane: Plane | None = None,
    component: int = 0,
) -> Figure:
    """The pointwise standard deviations of the initial density, the updated one and the posterior."""
    V = parameter_space(result.model)
    densities = {"initial": result.initial, "updated": result.updated, "posterior": result.posterior}
    fields = {
        f"{name} standard deviation": result.space.layout.vector(np.sqrt(entries(density.pointwise_variance())))
        for name, density in densities.items()
    }
    return plot_fields(V, fields, path, sensors, plane, component, result.everyone)


def plot_fields(
    V: dl.FunctionSpace,
    fields: Mapping[str, Vector],
    path: FilePath | None = None,
    sensors: ArrayLike | None = None,
    plane: Plane | None = None,
    component: int = 0,
    comm: Comm = None,
) -> Figure:
    """Named vectors of V side by side, on one colour scale. Only rank 0's figure is drawn.

    A 3-D field is cut at `plane`, such as ("y", 0.3); by default halfway up z. A vector field shows one component.
    Of the copies of V on `comm`, only the first is drawn.
    """
    mesh, size = V.mesh(), V.ufl_element().value_size()
    groups = Groups(mesh.mpi_comm(), comm)
    with together(groups.everyone):
        if not isinstance(fields, Mapping) or not fields:
            raise ValueError('fields must be a dictionary of at least one field, such as {"mean": vector}.')
        if as_count(component, "component", minimum=0) >= size:
            raise ValueError(f"component must lie in range({size}), not {component}.")
        if mesh.topology().dim() == 1 < mesh.geometry().dim():
            raise ValueError("A field on a curve in space cannot be drawn here. Use mud.write_paraview.")
        require_pointwise(V, [int(component)])
        marks = None if sensors is None else as_points(sensors, "sensors", mesh.geometry().dim())
    picture = flatten(V, list(as_vectors(V, fields.values())), int(component), plane)
    with drawing(groups.everyone):
        figure, row = panels(len(fields), width=3.7, height=3.4)
        if picture is None or groups.index > 0:
            return finish(figure, None)
        for axes, name in zip(row, fields, strict=True):
            axes.set_title(f"{name}, component {component}" if size > 1 else str(name), parse_math=False)
        if mesh.geometry().dim() == 1:
            _draw_lines(row, picture)
        else:
            _draw_contours(figure, row, picture, marks)
        return finish(figure, path)


def _draw_lines(row: list[Axes], picture: Picture) -> None:
    for axes, field in zip(row, picture.values, strict=True):
        axes.plot(picture.vertices[picture.cells.T, 0], field[picture.cells.T], color="C0")
        axes.sharey(row[0])


def _draw_contours(figure: Figure, row: list[Axes], picture: Picture, sensors: Floats | None) -> None:
    vertices, cells, values, shown = picture
    triangles = Triangulation(vertices[:, 0], vertices[:, 1], cells)
    levels = np.linspace(values.min(), values.max() + LEAST_RANGE * (abs(values.max()) or 1), LEVELS)
    for axes, field in zip(row, values, strict=True):
        image = axes.tricontourf(triangles, field, levels)
        axes.set(aspect="equal", xlabel="xyz"[shown[0]], ylabel="xyz"[shown[1]] if axes is row[0] else None)
        if sensors is not None:
            axes.plot(*sensors[:, shown].T, ".", color="white", markersize=2.5)
    figure.colorbar(image, ax=row, shrink=0.9, ticks=MaxNLocator(6))
