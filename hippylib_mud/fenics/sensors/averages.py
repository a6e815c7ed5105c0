"""Sensors that read the average over a marked subdomain or boundary."""

from collections.abc import Sequence
from typing import Any

import dolfin as dl
import numpy as np

from ...core.inputs import as_count
from ...core.labels import align_vector, row_labels
from ...core.parallel import require_same, together
from .footprints import marked
from .points import observe_values, read_components
from .rows import SensorMatrix

_MARKERS = (dl.cpp.mesh.MeshFunctionSizet, dl.cpp.mesh.MeshFunctionInt, dl.cpp.mesh.MeshFunctionBool)


def observe_averages(
    V: dl.FunctionSpace, markers: dl.MeshFunction, marks: Any, components: Sequence[int] | None = None
) -> SensorMatrix:
    """B, whose rows are the exact averages of a function in V over the cells or facets with each mark. Collective.

    `markers` is a `MeshFunction` of the cells or of the facets, as for `dx` or `ds`. `marks` is one of its values
    or several; the keys of a dictionary of them name the sensors. Components are as for `observe_points`.
    """
    chosen, mesh = read_components(V, components), V.mesh()
    with together(mesh.mpi_comm()):
        _require_markers(mesh, markers)
        numbers = _read_marks(marks)
    require_same(mesh.mpi_comm(), numbers, "The marks")
    regions = marked(mesh, markers, numbers, V.ufl_element().degree())
    absent = numbers[regions.sizes(mesh) == 0]
    if len(absent):
        present = np.unique(np.concatenate(mesh.mpi_comm().allgather(np.unique(markers.array()))))
        raise ValueError(f"Nothing has the mark {absent[0]}. markers has {np.array2string(present, threshold=10)}.")
    return observe_values(V, chosen, regions, row_labels(marks, "marks"))


def _require_markers(mesh: dl.Mesh, markers: dl.MeshFunction) -> None:
    dimension = mesh.topology().dim()
    if not isinstance(markers, _MARKERS) or markers.dim() < dimension - 1 or markers.mesh().id() != mesh.id():
        raise ValueError(
            'markers must mark the cells or the facets of V\'s mesh, as dl.MeshFunction("size_t", mesh, '
            f"{dimension}, 0) or one of dimension {dimension - 1} does."
        )
    if mesh.geometry().degree() > 1:
        raise ValueError("Averages need cells with straight edges. Use a mesh of geometric degree 1.")


def _read_marks(marks: Any) -> np.ndarray:
    given = np.ravel(align_vector(marks, "marks", None)).tolist()
    numbers = [as_count(int(mark) if isinstance(mark, bool) else mark, "Each mark", minimum=0) for mark in given]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError(f"marks must be one or more numbers, each given once, not {marks}.")
    return np.array(numbers)
