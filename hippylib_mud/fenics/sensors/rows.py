"""Making B from rows that ranks have found, with what it knows of its sensors."""

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import dolfin as dl
import numpy as np
import scipy.sparse
from petsc4py import PETSc

from ...core.labels import Labels, row_labels
from ...core.parallel import Comm


class SensorMatrix(dl.Matrix):
    """A B that knows what its rows are. Its attributes are whole on every rank."""

    kinds: np.ndarray
    """A number for each row, from 0. Rows of one kind have the same units and noise."""
    sensors: np.ndarray
    """The sensor that each row belongs to, from 0."""
    labels: Labels | None
    """The sensors' names if they have the same number of rows, and otherwise the rows'."""
    names: list[Hashable] | None
    """The sensors' names."""


class Legend(NamedTuple):
    """What a `SensorMatrix` knows."""

    kinds: np.ndarray
    sensors: np.ndarray
    labels: Labels | None
    names: list[Hashable] | None

    @classmethod
    def regular(cls, count: int, width: int, labels: Labels | None) -> Legend:
        """For sensors that each have one row of every kind."""
        names = labels.names if labels and not labels.default else None
        return cls(np.tile(np.arange(width), count), np.arange(count).repeat(width), labels, names)

    @classmethod
    def of(cls, B: Any, size: int) -> Legend:
        """In a B that does not say, each of the `size` rows is a sensor of the one kind."""
        if isinstance(B, SensorMatrix):
            return cls(B.kinds, B.sensors, B.labels, B.names)
        return cls.regular(size, 1, row_labels(B, "B") if getattr(B, "ndim", 0) == 2 else None)


class Unknowns(NamedTuple):
    """How B's columns are spread over the ranks."""

    comm: Comm
    owned: int
    numbers: np.ndarray
    """The global numbers of this rank's unknowns, and then of its ghosts."""

    @classmethod
    def of(cls, V: dl.FunctionSpace) -> Unknowns:
        start, stop = V.dofmap().ownership_range()
        return cls(V.mesh().mpi_comm(), stop - start, V.dofmap().tabulate_local_to_global_dofs())


def sensor_matrix(unknowns: Unknowns, part: scipy.sparse.csr_array, legend: Legend) -> SensorMatrix:
    """The sum of the ranks' parts, each of which has B's whole shape. Collective."""
    comm = unknowns.comm
    firsts = np.flatnonzero(np.diff(legend.sensors, prepend=-1, append=-1))
    cuts = firsts[np.arange(comm.size + 1) * (len(firsts) - 1) // comm.size]  # a sensor's rows stay together
    first, *others = comm.alltoall([part[start:stop] for start, stop in itertools.pairwise(cuts)])
    rows = sum(others, start=first)
    rows.sum_duplicates()
    B = SensorMatrix(as_dolfin(unknowns, rows))
    B.kinds, B.sensors, B.labels, B.names = legend
    return B


def as_dolfin(unknowns: Unknowns, rows: scipy.sparse.csr_array) -> dl.PETScMatrix:
    """Every rank's rows in turn, as a matrix that multiplies the unknowns. Collective."""
    comm = unknowns.comm
    sizes = ((rows.shape[0], None), (unknowns.owned, rows.shape[1]))
    csr = (rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data)
    matrix = PETSc.Mat().createAIJ(sizes, csr=csr, comm=comm)
    # The vectors of `init_vector` inherit these maps, and dolfin cannot write to one that has none.
    numberings = np.arange(*matrix.getOwnershipRange()), unknowns.numbers
    maps = [PETSc.LGMap().create(numbers.astype(PETSc.IntType), comm=comm) for numbers in numberings]
    matrix.setLGMap(*maps)
    wrapped = dl.PETScMatrix(matrix)
    for handle in (*maps, matrix):
        handle.destroy()  # dolfin holds its own reference
    return wrapped
