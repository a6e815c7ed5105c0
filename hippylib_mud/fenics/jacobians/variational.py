"""The direct `BlockSolver` for a stock `PDEVariationalProblem`."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import dolfin as dl
import hippylib as hp
import numpy as np
from mpi4py import MPI

from ...core.inputs import TINY, Floats
from ...core.parallel import everywhere, total
from ..factorization import SINGULAR
from ..forms import Residual, compiled, holds_at_rest, is_affine
from ..inverses import Inverse, Inverter
from ..matrices import Matrix, multiply, petsc
from ..stock import dirichlet_values
from ..vectors import DolfinLayout, Vector, assign, entries
from .derivative import Derivative
from .methods import ModelSolver
from .twins import same_operator

NEWTON_TOLERANCE = 1e-11  # on the error of the state, relative to the state
ESTIMATE_TOLERANCE = 1e-3  # on the same, relative to the change from the starting guess
NEWTON_STEPS = 60
# An old factorization serves for as long as it shrinks each step by this factor.
CHORD_RATE = 0.2
AT_REST = 5e-11  # half the residual below which dolfin's Newton takes no step
MOST_NULL_VECTORS = 7  # a rigid body's motions, and a constant pressure
VISIBLE = 1e-6  # a relative component along a null vector that round-off does not explain
IMAGINED_STEP = 0.25  # of the state, before the first: so that one may use old factors too, if it is small
# Steps that shrink more slowly than the first, within the second times the tolerance, are round-off.
STAGNANT, ROUND_OFF_ROOM = 0.5, 1e3


class VariationalSolver:
    """For a residual F(u, m) = 0 with A = ∂F/∂u and C = ∂F/∂m, the Jacobian is −A⁻¹C.

    Each form is compiled once, and one factorization of A serves the forward, adjoint and incremental
    problems. A `closed` form changes only with u and m, so its matrices are assembled only when those move.
    Where A is singular, as with an enclosed flow's pressure, one unknown is pinned for each null vector.
    """

    def __init__(
        self, problem: hp.PDEVariationalProblem, residual: Residual, invert: Inverter, closed: bool = True
    ) -> None:
        self._problem, self._u, self._m, self._closed = problem, residual.u, residual.m, closed
        form = residual.form
        self._residual_form = compiled(form)
        self._A = Derivative(form, self._u, self._u, self._m)
        self._C = Derivative(form, self._m, self._u, self._m)
        self._linear_in_state = all(f is not self._u for f in self._A.inputs) and is_affine(form, self._u)
        self.linear = not self._A.inputs and not self._C.inputs and is_affine(form, self._u, self._m)

        self._layout = DolfinLayout(self._u.vector().copy())
        self._invert = invert
        boundary = dirichlet_values(problem.bc, self._u.vector())
        self._fixed = np.flatnonzero(~np.isnan(boundary))
        self._boundary = boundary[self._fixed]
        self._pinned, self._null_vectors = self._fixed[:0], np.empty((self._layout.rows, 0))
        self._residual: Vector = None
        self._solved: tuple[Floats, Floats] | None = None
        self._factors: Inverse | None = None
        self._examined = False
        self._equation = residual
        self._twin: VariationalSolver | None = None

    @property
    def width(self) -> int:
        return self._factors.width if self._factors else 1

    @cached_property
    def _fields(self) -> list:
        """The rows of each field of a mixed state."""
        fields = self._problem.Vh[hp.STATE].split()
        return [np.array(field.dofmap().dofs(), dtype=int) - self._layout.start for field in fields] or [...]

    @cached_property
    def _load(self) -> Floats | None:
        """F(0, m), if that is the same for every m."""
        if holds_at_rest(self._equation.form, self._m, self._u):
            return None
        return self._residual_at(np.zeros((self._layout.rows, 1)))

    def share_factors(self, others: Sequence[VariationalSolver]) -> None:
        """From now on, take A and its factors from the first of the others that provably has the same A."""
        for other in others:
            alike = all(solver._closed and solver._linear_in_state for solver in (self, other))
            alike = everywhere(self._layout.comm, alike and np.array_equal(self._fixed, other._fixed))
            if alike and same_operator(self._equation, other._equation):
                self._twin, self._A = other, other._A
                return

    def estimate_state(self, state: Vector, parameter: Vector) -> None:
        """After a short step, two residuals on the old factors take the place of a new matrix and its factors."""
        self.solve_state(state, parameter, ESTIMATE_TOLERANCE)

    def solve_state(self, state: Vector, parameter: Vector, leeway: float = 0.0) -> None:
        """`leeway` is the share of its change by which the state may be off."""
        assign(self._m.vector(), entries(parameter))
        u = entries(state)[:, None]
        if self.linear and self._solved is not None:  # F is affine, so the first solution needs no new residual
            m, u = self._solved
            self._C.assemble()
            u = u + self.apply(entries(parameter)[:, None] - m, [0])[0]
        elif self._linear_in_state and not (leeway and self._A.is_stale()):
            u = self._one_step(u)
            self._solved = entries(parameter)[:, None], u
        else:
            u = self._newton(u, leeway)
        if self._null_vectors.shape[1]:
            self._require_balance(u)
        assign(state, u)

    def witness(self, methods: ModelSolver, state: Vector, parameter: Vector) -> None:
        """The problem's own `solveFwd`, spared the factorizations that it does not need."""
        if self._problem.is_fwd_linear:
            own, self._problem.solver = self._problem.solver, _LentSolver(self)
            try:
                methods.solve_state(state, parameter)
            finally:
                self._problem.solver = own
            return
        self.solve_state(state, parameter)
        # From a solution whose round-off is above its absolute tolerance, dolfin's Newton would never stop.
        at_rest = self._length(self._residual_at(entries(state)[:, None])) < AT_REST
        (methods.solve_state if at_rest else methods.solve_from_rest)(state, parameter)

    def refine(self, matrix: Matrix, load: Floats, u: Floats) -> Floats:
        """Solve a system from `assemble_system` near the point of our factors, starting from u."""
        u[self._fixed, 0] = load[self._fixed, 0] / matrix.getDiagonal().array_r[self._fixed]
        previous = np.inf
        while True:
            residual = multiply(matrix, u) - load
            residual[self._fixed] = 0
            step = self._solve(residual)
            u, length = u - step, self._length(step)
            if length <= NEWTON_TOLERANCE * self._length(u):
                return u
            if not length < CHORD_RATE * previous:
                return self._invert(matrix).solve(load)
            previous = length

    def _one_step(self, u: Floats) -> Floats:
        """For F = A u + F(0, m). A new A gives the residual too, before its columns are held."""
        u[self._fixed, 0] = self._boundary
        renewed = self._twin is None and self._factors is not None and self._A.is_stale()
        if from_matrix := renewed and self._load is not None:
            residual = self._free_rows(multiply(self._A.assemble(), u) + self._load)
        else:
            residual = self._residual_at(u)
        self._factorize(force=from_matrix)
        return u - self._solve(residual)

    def _newton(self, u: Floats, leeway: float) -> Floats:
        """Each field of a mixed state is judged by its own size, since their units may be far apart."""
        guess, previous = u, IMAGINED_STEP * self._norms(u)
        settled = np.zeros(len(self._fields), dtype=bool)
        for count in range(NEWTON_STEPS):
            residual = self._residual_at(u)
            lift = np.zeros_like(u)
            lift[self._fixed, 0] = u[self._fixed, 0] - self._boundary
            on_boundary = count > 0 or everywhere(self._layout.comm, not lift.any())
            step = self._solve(residual) if self._factors and on_boundary else None
            if step is None or not (settled | (self._norms(step) <= CHORD_RATE * previous)).all():
                if not on_boundary:
                    # Reach the boundary values through the tangent: imposing them could fold cells over.
                    residual -= multiply(self._A.assemble(force=True), lift)
                    residual[self._fixed] = lift[self._fixed]
                self._factorize(force=not on_boundary)
                step = self._solve(residual)
                if self._linear_in_state and on_boundary:
                    return u - step
                leeway = 0.0  # the rates tell the error well only on one set of factors
            u = u - step
            u[self._fixed, 0] = self._boundary
            lengths, allowed = self._norms(step), NEWTON_TOLERANCE * self._norms(u)
            rates = np.minimum(lengths / (previous + TINY), 1) if count else 1
            round_off = (
                (count > 1) & (rates > STAGNANT) & (lengths <= np.maximum(ROUND_OFF_ROOM * allowed, allowed.max()))
            )
            settled = (rates * lengths <= allowed + leeway * self._norms(u - guess)) | round_off
            if settled.all():
                return u
            previous = lengths
        raise RuntimeError(f"Newton's method for the state did not converge in {NEWTON_STEPS} steps.")

    def _norms(self, column: Floats) -> Floats:
        return np.sqrt(total(self._layout.comm, np.array([np.sum(column[rows] ** 2) for rows in self._fields])))

    def _length(self, column: Floats) -> float:
        return float(np.sqrt(self._layout.inner(column, column).item()))

    def _residual_at(self, u: Floats) -> Floats:
        assign(self._u.vector(), u)
        self._residual = dl.assemble(self._residual_form, tensor=self._residual)
        return self._free_rows(entries(self._residual)[:, None])

    def _free_rows(self, residual: Floats) -> Floats:
        residual[self._fixed] = 0
        if not everywhere(self._layout.comm, np.isfinite(residual).all()):
            raise FloatingPointError("The PDE's residual is not finite.")
        return residual

    def _factorize(self, force: bool = False) -> None:
        """Factorize A at the current u and m, with identity rows and columns for the unknowns that are held."""
        if twin := self._twin:
            assign(twin._m.vector(), entries(self._m.vector()))
            twin._factorize()
            self._factors, self._pinned, self._null_vectors = twin._factors, twin._pinned, twin._null_vectors
            return
        if self._factors is not None and not force and not self._A.is_stale():
            return
        matrix = self._A.assemble(force=force and not self._closed)
        self._hold(matrix, np.append(self._fixed, self._pinned))
        factors, self._factors = self._factors, None  # a failure must not leave the old ones in use
        if factors is None:
            factors = self._invert(matrix)
        else:
            factors.update()
        while not self._examined and (null := factors.null_vector()) is not None:
            self._pin(matrix, null)
            factors.update()
        self._factors, self._examined = factors, True

    def _hold(self, matrix: Matrix, rows: np.ndarray) -> None:
        matrix.zeroRowsColumns((rows + self._layout.start).astype(dl.la_index_dtype()))

    def _pin(self, matrix: Matrix, null: Floats) -> None:
        """Hold the unknown at which a null vector is largest."""
        if self._null_vectors.shape[1] == MOST_NULL_VECTORS:
            raise RuntimeError(SINGULAR)
        comm, sizes = self._layout.comm, np.abs(null[:, 0])
        _, owner = comm.allreduce((sizes.max(initial=0), comm.rank), op=MPI.MAXLOC)
        self._pinned = np.append(self._pinned, np.argsort(-sizes)[: int(owner == comm.rank)])
        self._null_vectors = np.hstack([self._null_vectors, null / self._length(null)])
        self._hold(matrix, self._pinned)

    def _require_balance(self, u: Floats) -> None:
        """The pinned unknowns' equations were left out, so they must hold of themselves."""
        left_over = self._length(self._residual_at(u)[self._pinned])
        if left_over > VISIBLE * self._length(multiply(self._A.matrix, u)):
            raise RuntimeError(f"{SINGULAR} Its sources do not balance, so it has no solution.")

    def _solve(self, block: Floats, transpose: bool = False) -> Floats:
        """It overwrites the block's pinned rows."""
        assert self._factors is not None
        block[self._pinned] = 0
        return self._factors.solve(block, transpose)

    def linearize(self, state: Vector, parameter: Vector) -> None:
        assign(self._u.vector(), entries(state))
        assign(self._m.vector(), entries(parameter))
        try:
            self._factorize(force=not self._closed)
        except RuntimeError as error:
            raise ValueError(f"The model has no derivative at a parameter where it was solved. {error}") from error
        self._C.assemble(force=not self._closed)

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        rhs = multiply(self._C.matrix, -block)
        rhs[self._fixed] = 0
        return {0: self._solve(rhs)}

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        load = loads[0]
        if self._null_vectors.shape[1]:
            load, sizes = load.copy(), np.sqrt(total(self._layout.comm, np.sum(load**2, axis=0)))
            if (np.abs(self._layout.inner(self._null_vectors, load)) > VISIBLE * sizes).any():
                raise ValueError(f"{SINGULAR} The data depend on the part of the state that it leaves open.")
        adjoint = self._solve(load, transpose=True)
        adjoint[self._fixed] = 0
        return -multiply(self._C.matrix, adjoint, transpose=True)


class _LentSolver:
    """A linear solver as hIPPYlib calls one, which iterates on a `VariationalSolver`'s factors."""

    def __init__(self, lender: VariationalSolver) -> None:
        self._lender = lender

    def set_operator(self, matrix: dl.Matrix) -> None:
        self._matrix = matrix

    def solve(self, solution: Vector, load: Vector) -> None:
        assign(solution, self._lender.refine(petsc(self._matrix), entries(load)[:, None], entries(solution)[:, None]))
