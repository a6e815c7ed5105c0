"""Sensors that read a derivative: gradients and strains."""

import itertools
from collections.abc import Sequence

import dolfin as dl
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ...core.inputs import Floats, as_floats
from ...core.labels import column_labels, positions, row_labels
from ...core.parallel import require_same, together
from .basis import basis_rows, components_of
from .points import Sites, as_points, read_components, read_sites
from .rows import Legend, SensorMatrix, Unknowns, sensor_matrix


def observe_gradients(
    V: dl.FunctionSpace,
    points: ArrayLike,
    directions: ArrayLike | None = None,
    components: Sequence[int] | None = None,
    radius: ArrayLike | None = None,
) -> SensorMatrix:
    """B, whose rows are derivatives at the points: each component's along each direction. Collective.

    `directions` is one vector for all points, a row for each point, or several for each as points × directions ×
    coordinates, where one entry may serve all points. Their lengths do not count. By default they are the axes.
    The rest is as for `observe_points`.
    """
    chosen, mesh = _differentiable(V, components), V.mesh()
    sites = read_sites(mesh, points, radius)
    units = _units(mesh, np.eye(mesh.geometry().dim())[None] if directions is None else directions, sites)
    weights = np.einsum("ab,sdx->sadbx", np.eye(len(chosen)), units)
    return _observe(V, chosen, sites, weights.reshape(len(units), -1, *weights.shape[3:]))


def observe_strains(
    V: dl.FunctionSpace,
    points: ArrayLike,
    directions: ArrayLike | None = None,
    components: Sequence[int] | None = None,
    radius: ArrayLike | None = None,
) -> SensorMatrix:
    """B, whose rows are what strain gauges read: n·εn for each unit direction n, with ε = (∇u + ∇uᵀ)/2. Collective.

    With no `directions`, a point has ε's own entries: xx, yy, xy in 2-D, and xx, yy, zz, xy, xz, yz in 3-D.
    `components` are the displacement's, where V has other fields too. The rest is as for `observe_gradients`.
    """
    chosen, mesh = _differentiable(V, components), V.mesh()
    dimension = mesh.geometry().dim()
    if len(chosen) != dimension:
        raise ValueError(
            f"A strain needs a displacement of {dimension} components, not {len(chosen)}. Name them, as in "
            f"components={list(range(dimension))}, or use mud.observe_gradients."
        )
    sites = read_sites(mesh, points, radius)
    if directions is None:
        pairs = [(axis, axis) for axis in range(dimension)] + list(itertools.combinations(range(dimension), 2))
        left, right = (_units(mesh, np.eye(dimension)[None, list(axes)], sites) for axes in zip(*pairs, strict=True))
    else:
        left = right = _units(mesh, directions, sites)
    weights = np.einsum("sdc,sdx->sdcx", left, right)
    return _observe(V, chosen, sites, (weights + weights.swapaxes(2, 3)) / 2)


def _differentiable(V: dl.FunctionSpace, components: Sequence[int] | None) -> list[int]:
    chosen, every = read_components(V, components), components_of(V.ufl_element())
    for index in chosen:
        if every[index].element.degree() == 0:
            raise ValueError(
                f"Component {index} is constant in each cell, so it has no gradient. Choose other components."
            )
    return chosen


def _units(mesh: dl.Mesh, directions: ArrayLike, sites: Sites) -> Floats:
    """Unit vectors, as sensors × directions × coordinates. Collective."""
    count, dimension = sites.footprints.count, mesh.geometry().dim()
    with together(mesh.mpi_comm()):
        vectors = as_floats(directions, "directions")
        given = vectors.shape
        if vectors.ndim < 3 and (dimension == 1 or given[-1:] == (dimension,)):
            vectors = as_points(directions, "directions", dimension)[:, None]
        if vectors.ndim != 3 or len(vectors) not in (1, count) or vectors.shape[2] != dimension or not vectors.size:
            raise ValueError(
                f"directions must be one vector of {dimension} coordinates, or one for each of the {count} points, but "
                f"has shape {given}. For several at every point, as in a rosette, give [[first, second, ...]]."
            )
        if column_labels(directions, "directions") and len(vectors) > 1:
            vectors = vectors[positions(row_labels(directions, "directions"), sites.labels) or slice(None)]
        lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
        if not lengths.all():
            raise ValueError(f"A direction of points[{np.argwhere(lengths == 0)[0, 0]}] is zero. Give it a length.")
    require_same(mesh.mpi_comm(), vectors / lengths, "The directions")
    return np.broadcast_to(vectors / lengths, (count, *vectors.shape[1:]))


def _observe(V: dl.FunctionSpace, chosen: list[int], sites: Sites, weights: Floats) -> SensorMatrix:
    """Combinations of the gradient's entries. The weights are sensors × rows × components × coordinates."""
    where, (count, width) = sites.footprints, weights.shape[:2]
    averaging = where.averaging(V.mesh(), len(chosen))
    rows = scipy.sparse.csr_array((count * width, V.dim()))
    for axis in range(weights.shape[3]):
        blocks = scipy.sparse.bsr_array((weights[..., axis].copy(), np.arange(count), np.arange(count + 1)))
        rows = rows + blocks.tocsr() @ (averaging @ basis_rows(V, where.cells, where.reference, chosen, axis))
    return sensor_matrix(Unknowns.of(V), rows, Legend.regular(count, width, sites.labels))
