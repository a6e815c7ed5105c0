"""One B from sensors of several kinds."""

from collections.abc import Hashable, Sequence

import numpy as np
import scipy.sparse

from ...core.labels import Labels
from ...core.parallel import Comm, together
from ..matrices import petsc
from .operator import Operator, as_operator, is_matrix, require_same_matrix, shape
from .rows import Legend, SensorMatrix, Unknowns, sensor_matrix


def stack_sensors(parts: Sequence[Operator]) -> SensorMatrix:
    """B, with the rows of each part in turn. Collective.

    Every part keeps its own kinds and sensors, numbered on from those before it. At least one is a dolfin matrix;
    the others may be arrays, as `GaussianObservation` takes them. If all have names for their sensors, so has B.
    """
    first = next(filter(is_matrix, parts), None) if isinstance(parts, Sequence) else None
    if first is None:
        raise ValueError("parts must be a list with at least one dolfin matrix, as from mud.observe_points.")
    comm = first.mpi_comm()
    with together(comm):
        matrices = [as_operator(part) for part in parts]
        for number, matrix in enumerate(matrices):
            if shape(matrix)[1] != first.size(1):
                raise ValueError(
                    f"parts[{number}] observes {shape(matrix)[1]} unknowns, and another {first.size(1)}. "
                    "Make all parts with the whole state's space."
                )
    legends = [Legend.of(part, shape(matrix)[0]) for part, matrix in zip(parts, matrices, strict=True)]
    rows = scipy.sparse.csr_array(scipy.sparse.vstack([_own_part(comm, matrix) for matrix in matrices]))
    unknowns = Unknowns(comm, petsc(first).getLocalSize()[1], petsc(first).getLGMap()[1].getIndices())
    return sensor_matrix(unknowns, rows, _joined(legends))


def _own_part(comm: Comm, B: Operator) -> scipy.sparse.csr_array:
    """B with the rows of other ranks left empty. Those of an array count as rank 0's."""
    if not is_matrix(B):
        require_same_matrix(comm, B)
        return B if comm.rank == 0 else scipy.sparse.csr_array(B.shape)
    (starts, columns, values), (first, last) = petsc(B).getValuesCSR(), petsc(B).getOwnershipRange()
    return scipy.sparse.csr_array((values, columns, np.pad(starts, (first, B.size(0) - last), "edge")), shape=shape(B))


def _joined(legends: list[Legend]) -> Legend:
    kinds, sensors = _numbered_on([part.kinds for part in legends]), _numbered_on([part.sensors for part in legends])
    if not all(part.names for part in legends):
        return Legend(kinds, sensors, None, None)
    names = [name for part in legends for name in part.names or []]
    widths, labels = np.bincount(sensors).tolist(), names
    if len(set(widths)) > 1:
        labels = [label for name, width in zip(names, widths, strict=True) for label in _row_names(name, width)]
    return Legend(kinds, sensors, Labels(labels, "the names of B's sensors"), names)


def _numbered_on(numbers: list[np.ndarray]) -> np.ndarray:
    starts = np.cumsum([0, *(part.max() + 1 for part in numbers)])
    return np.concatenate([part + start for part, start in zip(numbers, starts, strict=False)])


def _row_names(name: Hashable, width: int) -> list[Hashable]:
    return [name] if width == 1 else [(name, row) for row in range(width)]
