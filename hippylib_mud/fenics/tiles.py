"""PETSc's LU on 2 × 2 tiles, for an unsymmetric matrix that is solved with thousands of times.

A plain triangular solve waits for each addition before the next. Tiles have half as many again of entries, but
their additions overlap, so a solve is 1.5 times as fast for as long as the factors stay in cache.
"""

import numpy as np
import scipy.sparse
from petsc4py import PETSc

from ..core.inputs import Floats
from .matrices import Matrix, by_vectors

TILE = 2


class TiledLU:
    """Of a matrix that is whole on this rank. It pivots only within tiles, so its user must check a solution."""

    def __init__(self, matrix: Matrix) -> None:
        # Neighbours in the order of elimination have much the same fill, so they make the fullest tiles.
        self._order = matrix.getOrdering("amd")[0].getIndices().astype(np.intp)
        self._places, size = np.argsort(self._order), len(self._order)
        ordered = scipy.sparse.csr_array(matrix.getValuesCSR()[::-1], (size, size))[self._order][:, self._order]
        padded = scipy.sparse.block_diag([ordered, scipy.sparse.eye_array(-size % TILE)])
        self._order = np.resize(self._order, padded.shape[0])  # the padding's own equation takes any value
        # A transposed solve would lose the gain, so the transpose has factors of its own.
        self._solvers = [_factorized(part.tobsr((TILE, TILE))) for part in (padded, padded.T)]

    def solve(self, block: Floats, transpose: bool) -> Floats:
        factors, ordered = self._solvers[transpose].getFactorMatrix(), block.T.take(self._order, axis=1).T
        return by_vectors(factors.solve, ordered, len(ordered), factors.comm).T.take(self._places, axis=1).T


def _factorized(tiles: scipy.sparse.bsr_array) -> PETSc.PC:
    tiles.sort_indices()
    starts, columns = (indices.astype(PETSc.IntType) for indices in (tiles.indptr, tiles.indices))
    matrix = PETSc.Mat().createBAIJ(tiles.shape, TILE, csr=(starts, columns, tiles.data), comm=PETSc.COMM_SELF)
    solver = PETSc.PC().create(matrix.comm)
    solver.setOperators(matrix)
    solver.setType("lu")
    solver.setFactorOrdering("amd")
    solver.setUp()
    return solver
