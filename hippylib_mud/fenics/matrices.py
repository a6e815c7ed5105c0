"""Sparse matrices times blocks, with no copy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dolfin as dl
import numpy as np
from petsc4py import PETSc

from ..core.blocks import by_chunks
from ..core.inputs import Floats
from ..core.parallel import Comm

type Matrix = Any  # petsc4py.PETSc.Mat, or a dolfin matrix where a user gives it

LEAST_BLOCK = 4  # fewer columns do not repay setting up a block product


def petsc(matrix: Matrix) -> Matrix:
    return matrix if isinstance(matrix, PETSc.Mat) else dl.as_backend_type(matrix).mat()


def stored_entries(matrix: Matrix) -> float:
    """On all ranks. Collective."""
    return matrix.getInfo(PETSc.Mat.InfoType.GLOBAL_SUM)["nz_used"]


@contextmanager
def dense_view(block: Floats, comm: Comm) -> Iterator[Matrix]:
    """A PETSc matrix on the memory of a column-major block."""
    rows, columns = block.shape
    view = PETSc.Mat().createDense(((rows, None), (None, columns)), array=block, comm=comm)
    yield view
    view.destroy()


def by_vectors(operator: Callable[[Any, Any], None], block: Floats, rows: int, comm: Comm) -> Floats:
    """Call PETSc's `operator(x, y)` on the memory of each column of a column-major block."""
    result = np.empty((rows, block.shape[1]), order="F")
    for columns in zip(block.T, result.T, strict=True):
        x, y = (PETSc.Vec().createWithArray(column, (len(column), None), comm=comm) for column in columns)
        operator(x, y)
        x.destroy(), y.destroy()
    return result


def multiply(matrix: Matrix, block: Floats, transpose: bool = False) -> Floats:
    """A sparse matrix, or its transpose, times a block. Collective."""
    matrix = petsc(matrix)
    rows = matrix.getLocalSize()[transpose]
    if block.shape[1] < LEAST_BLOCK:
        operator = matrix.multTranspose if transpose else matrix.mult
        return by_vectors(operator, np.asfortranarray(block), rows, matrix.comm)

    def product(part: Floats) -> Floats:
        result = np.empty((rows, part.shape[1]), order="F")
        with dense_view(np.asfortranarray(part), matrix.comm) as view, dense_view(result, matrix.comm) as image:
            (matrix.transposeMatMult if transpose else matrix.matMult)(view, image)
        return result

    return by_chunks(product, block, rows)
