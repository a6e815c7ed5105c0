"""Solving with a PDE's matrix: by factors, or by the user's Krylov solvers where factors would not fit."""

from collections.abc import Sequence
from typing import Any, Protocol

import dolfin as dl
import hippylib as hp

from ..core.inputs import Floats
from .factorization import Factorization, fits_in_memory, may_be_positive_definite
from .matrices import Matrix, petsc
from .stock import is_krylov_solver
from .vectors import DolfinLayout

# Where hIPPYlib's steady and time-dependent problems keep their solvers.
FORWARD_SOLVERS = ("solver", "solverA", "solver_fwd_inc")
ADJOINT_SOLVERS = ("solver_adj_inc", "solverAadj")


class Inverse(Protocol):
    """`Factorization` explains the methods."""

    @property
    def width(self) -> int: ...

    @property
    def holds_communicator(self) -> bool: ...

    def update(self) -> None: ...

    def null_vector(self) -> Floats | None: ...

    def solve(self, block: Floats, transpose: bool = False) -> Floats: ...


class Inverter:
    """Makes the inverses for one stock problem. A Krylov solver is a means, and no part of the model."""

    def __init__(self, problem: Any, factorize: bool | None) -> None:
        self._space, self._always = problem.Vh[hp.STATE], bool(factorize)
        self.dimension = self._space.mesh().topology().dim()
        chosen = (getattr(problem, name, None) for name in FORWARD_SOLVERS + ADJOINT_SOLVERS)
        self._solvers = [solver for solver in chosen if is_krylov_solver(solver)]

    def __call__(self, matrix: Matrix) -> Inverse:
        if self._always or not self._solvers or fits_in_memory(matrix, self.dimension):
            return Factorization(matrix, self.dimension)
        return KrylovInverse(matrix, self._solvers, DolfinLayout(dl.Function(self._space).vector()))


class KrylovInverse:
    """The first solver serves the matrix, and the last its transpose. A symmetric matrix needs one preconditioner."""

    width = 1
    holds_communicator = False

    def __init__(self, matrix: Matrix, solvers: Sequence[dl.PETScKrylovSolver], layout: DolfinLayout) -> None:
        self._matrix, self._solvers, self._layout = matrix, solvers, layout
        self.update()

    def update(self) -> None:
        # A copy, since multigrid would keep its old interpolation for a matrix that it has seen.
        self._operator, self._transposed = dl.PETScMatrix(self._matrix.copy()), None
        self._symmetric = may_be_positive_definite(self._matrix)

    def null_vector(self) -> None:
        """A singular system is the solver's own affair."""

    def solve(self, block: Floats, transpose: bool = False) -> Floats:
        solver, operator = self._solvers[0], self._operator
        if transpose and not self._symmetric:
            if self._transposed is None:
                self._transposed = dl.PETScMatrix(petsc(operator).copy().transpose())
            solver, operator = self._solvers[-1], self._transposed
        if solver.ksp().getOperators()[0] != petsc(operator):  # other problems and time steps may share the solver
            solver.set_operator(operator)
        return self._layout.by_columns(lambda rhs, out: solver.solve(out, rhs), block)
