"""One sparse factorization that solves whole blocks, with the matrix or its transpose."""

from typing import NamedTuple

import numpy as np
import scipy.constants
from petsc4py import PETSc

from ..core.blocks import by_chunks
from ..core.inputs import Floats
from ..core.parallel import everywhere, memory_per_rank, total
from .matrices import Matrix, by_vectors, dense_view, multiply, petsc, stored_entries
from .tiles import TiledLU

# Below both limits each rank factorizes its own copy and takes a share of a block's columns.
# At such sizes a distributed solve is slower than a serial one.
COPY_UNKNOWNS = 100_000
COPY_BYTES = 4e8
# Factors this small stay in cache, where plain loops beat supernodal ones.
CACHE_BYTES = 8e6
# The factors' entries for each of the matrix's, over log₂ n and over n^⅓, for nested dissection on a mesh.
FILL_2D, FILL_3D = 0.4, 0.55
ENTRY_BYTES = 16  # a float in each of L and U
MEMORY_SHARE = 0.25  # for one kind of factors; the rest is for the others, the model and the directions
FAST_WIDTH = 8  # supernodal solves gain little from wider blocks
SIMPLICIAL_WIDTH = 4  # CHOLMOD's plain loops take so many columns at a time
PIVOT_ROOM = 60  # in percent; MUMPS's own default is too little for the delayed pivots of a saddle point
ROUND_OFF = 1e-13  # of a row's diagonal entry: what summing that row's products may lose

# A solve that leaves this share of its right-hand side has no accurate digit to speak of.
UNSOLVED = 1e-3
SINGULAR = "The PDE's matrix is singular: check its boundary conditions and coefficients."

_ORDERING, _UNTRANSPOSED, _EXTRA_ROOM = 7, 9, 14  # MUMPS's numbers for its controls
_AMF, _METIS = 2, 5  # and for two orderings
_PREFIX = "hippylib_mud_"
_OPTIONS = {
    "mat_cholmod_print": 0,  # an indefinite matrix is no news: LU takes it
    "mat_mumps_icntl_20": 10,  # right-hand sides stay distributed
}
# CHOLMOD then stores its factor by single columns, rid of the zeros that pad its supernodes.
_SIMPLICIAL_OPTIONS = {
    "mat_cholmod_final_asis": 0,
    "mat_cholmod_final_super": 0,
    "mat_cholmod_final_ll": 1,
    "mat_cholmod_final_resymbol": 1,
}


class _Method(NamedTuple):
    kind: str
    package: str
    simplicial: bool = False


# A plane mesh's supernodes are too thin for BLAS: without them a solve is twice as fast, and an update half as fast.
_SIMPLICIAL = _Method("cholesky", "cholmod", simplicial=True)
_TILED_LU, _PLAIN_LU, _PIVOTED_LU = _Method("tiled lu", "petsc"), _Method("lu", "petsc"), _Method("lu", "mumps")


def factor_bytes(matrix: Matrix, dimension: int) -> float:
    """An estimate of the memory for L and U, from the fill of nested dissection on a mesh."""
    unknowns = matrix.getSize()[0]
    fill = FILL_3D * unknowns ** (1 / 3) if dimension == 3 else FILL_2D * np.log2(unknowns + 1)
    return ENTRY_BYTES * fill * stored_entries(matrix)


def fits_in_memory(matrix: Matrix, dimension: int) -> bool:
    """Whether the factors would take less than a quarter of the memory."""
    comm = matrix.comm.tompi4py()
    return factor_bytes(matrix, dimension) < comm.size * memory_per_rank(comm) * MEMORY_SHARE


def may_be_positive_definite(matrix: Matrix) -> bool:
    """Whether the matrix is symmetric with a positive diagonal, judged row by row so that units cancel."""
    diagonal, probe = matrix.getDiagonal(), _probe(matrix)
    asymmetry = np.abs(multiply(matrix, probe) - multiply(matrix, probe, transpose=True))
    return everywhere(matrix.comm.tompi4py(), (asymmetry[:, 0] < ROUND_OFF * diagonal.array_r).all())


def _probe(matrix: Matrix) -> Floats:
    """A vector with no pattern: the fractional parts of multiples of the golden ratio."""
    multiples = np.arange(*matrix.getOwnershipRange())[:, None] * scipy.constants.golden
    return multiples - np.floor(multiples) - 0.5


class Factorization:
    """By the fastest method that suits the matrix, with pivoted LU as the last. Every method is collective."""

    def __init__(self, matrix: Matrix, dimension: int, sweeps: bool = False) -> None:
        """`dimension` is the mesh's. `sweeps` says that thousands of solves will follow, which repay more work here."""
        matrix = petsc(matrix)
        self._matrix, self._comm = matrix, matrix.comm.tompi4py()
        size, small = factor_bytes(matrix, dimension), matrix.getSize()[0] <= COPY_UNKNOWNS
        self._copied = self._comm.size > 1 and small and size <= COPY_BYTES
        serial = self._copied or self._comm.size == 1
        self._in_cache, plane = size <= CACHE_BYTES, small and dimension < 3
        suitable = {
            _SIMPLICIAL: serial and (self._in_cache or plane),
            _TILED_LU: serial and sweeps and self._in_cache,
            _PLAIN_LU: serial and (self._in_cache or (sweeps and plane)),
            _Method("cholesky", "cholmod" if serial else "mumps"): True,
            _PIVOTED_LU: True,
        }
        self._methods = [method for method, suits in suitable.items() if suits]
        self._dissect = (sweeps and not self._in_cache) or not plane  # else minimum degree leaves little more fill
        self._copy: Matrix = None
        self._solver: PETSc.PC = None
        self.update()

    def update(self) -> None:
        """Factorize the matrix's current values, reusing the symbolic analysis."""
        operator = self._whole_copy() if self._copied else self._matrix
        if self._solver is not None and self._methods[0] == _SIMPLICIAL and not self._in_cache:
            self._methods, self._solver = self._methods[1:], None
        while not self._factorize(operator, self._methods[0]):
            self._methods, self._solver = self._methods[1:], None
            if not self._methods:
                raise RuntimeError(f"{SINGULAR} Or else its factors do not fit in memory.")

    @property
    def width(self) -> int:
        """The narrowest block that solves at nearly full speed."""
        each = {_TILED_LU: 1, _PLAIN_LU: 1, _SIMPLICIAL: SIMPLICIAL_WIDTH}.get(self._methods[0], FAST_WIDTH)
        return min(self._comm.size * each, FAST_WIDTH)

    @property
    def holds_communicator(self) -> bool:
        """Whether it takes one of MPI's, of which there are few."""
        return self._methods[0].package == "mumps"

    def _whole_copy(self) -> Matrix:
        """Gathered by hand, since CHOLMOD crashes on the copy that PETSc's `createSubMatrices` makes."""
        starts, columns, values = zip(*self._comm.allgather(self._matrix.getValuesCSR()), strict=True)
        row_starts = np.cumsum(np.concatenate([[0], *map(np.diff, starts)])).astype(PETSc.IntType)
        whole = (row_starts, np.concatenate(columns), np.concatenate(values))
        if self._copy is None:
            self._copy = PETSc.Mat().createAIJ(self._matrix.getSize(), csr=whole, comm=PETSc.COMM_SELF)
        else:
            self._copy.setValuesCSR(*whole)
        self._copy.assemble()
        return self._copy

    def _factorize(self, operator: Matrix, method: _Method) -> bool:
        kind, package, simplicial = method
        if kind == "cholesky" and not may_be_positive_definite(self._matrix):
            return False
        if method == _TILED_LU:
            self._tiles = TiledLU(operator)
            return self._is_stable(operator)
        if self._solver is None:
            self._solver = PETSc.PC().create(operator.comm)
            self._solver.setOptionsPrefix(_PREFIX)
            self._solver.setOperators(operator)
            self._solver.setType(kind)
            self._solver.setFactorSolverType(package)
            if package == "petsc":
                self._solver.setFactorOrdering("metisnd" if self._dissect else "amd")
            if package == "mumps":
                self._solver.setFactorSetUpSolverType()
                self._solver.getFactorMatrix().setMumpsIcntl(_ORDERING, _METIS if self._dissect else _AMF)
                self._solver.getFactorMatrix().setMumpsIcntl(_EXTRA_ROOM, PIVOT_ROOM)
        options, settings = PETSc.Options(_PREFIX), _OPTIONS | (_SIMPLICIAL_OPTIONS if simplicial else {})
        for name, value in settings.items():
            options[name] = value
        try:
            self._solver.setUp()
        except PETSc.Error:
            return False
        finally:
            for name in settings:  # PETSc complains at exit about any that stay unused
                del options[name]
        if self._solver.getFailedReason():
            return False
        return package != "petsc" or self._is_stable(operator)

    def _is_stable(self, operator: Matrix) -> bool:
        """PETSc's own LU does not pivot, so it must show a small backward error in every row."""
        diagonal, rhs = operator.getDiagonal(), multiply(operator, _probe(operator))
        residual = multiply(operator, self._solve(rhs, transpose=False)) - rhs
        return bool((np.abs(residual[:, 0]) <= ROUND_OFF * np.abs(diagonal.array_r)).all())

    def null_vector(self) -> Floats | None:
        """One if the matrix is singular, which round-off in the pivots hides from the factorization."""
        rhs = np.abs(multiply(self._matrix, _probe(self._matrix)))  # each row in its own units
        solution = self.solve(rhs)
        left, whole = total(self._comm, np.sum([(multiply(self._matrix, solution) - rhs) ** 2, rhs**2], axis=(1, 2)))
        return solution if left > UNSOLVED**2 * whole else None

    def solve(self, block: Floats, transpose: bool = False) -> Floats:
        """A⁻¹ · block, or A⁻ᵀ · block."""
        solve = self._solve_shared if self._copied else self._solve
        return by_chunks(lambda part: solve(np.asfortranarray(part), transpose), block, len(block))

    def _solve(self, block: Floats, transpose: bool) -> Floats:
        """petsc4py has no transposed block solve, so each package gets there its own way."""
        if self._methods[0] == _TILED_LU:
            return self._tiles.solve(block, transpose)
        factors, solution = self._solver.getFactorMatrix(), np.empty(block.shape, order="F")
        if self._methods[0] == _PLAIN_LU:
            return by_vectors(factors.solveTranspose if transpose else factors.solve, block, len(block), factors.comm)
        if self._methods[0] == _PIVOTED_LU:
            factors.setMumpsIcntl(_UNTRANSPOSED, int(not transpose))
        with dense_view(block, factors.comm) as rhs, dense_view(solution, factors.comm) as out:
            factors.matSolve(rhs, out)
        return solution

    def _solve_shared(self, block: Floats, transpose: bool) -> Floats:
        """Trade rows for whole columns, solve those here, and trade back."""
        comm, (rows, width) = self._comm, block.shape
        heights = np.diff(self._matrix.getOwnershipRanges())
        widths = np.diff(np.arange(comm.size + 1) * width // comm.size)
        mine = widths[comm.rank]
        traded = np.empty(heights.sum() * mine)
        comm.Alltoallv([block.T, rows * widths], [traded, heights * mine])
        if mine:
            pieces = [p.reshape(mine, -1) for p in np.split(traded, np.cumsum(heights * mine)[:-1])]
            solved = self._solve(np.hstack(pieces).T, transpose).T
            for piece, values in zip(pieces, np.hsplit(solved, np.cumsum(heights)[:-1]), strict=True):
                piece[:] = values
        solution = np.empty(block.shape, order="F")
        comm.Alltoallv([traded, heights * mine], [solution.T, rows * widths])
        return solution
