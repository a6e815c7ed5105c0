"""The `BlockSolver` for any model."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import hippylib as hp
import numpy as np

from ...core.inputs import Floats
from ...core.parallel import together
from ..factorization import SINGULAR, UNSOLVED
from ..stock import GuardedAdjoint, Model, ModelState, is_default_solver, is_stock, revive_solvers, snapshots
from ..vectors import DolfinLayout, Vector, assign, entries


class ModelSolver:
    """A `BlockSolver` that calls only the `Model` methods, one vector at a time."""

    linear = False
    width = 1

    def __init__(self, model: Model, layout: DolfinLayout) -> None:
        self._model, self._layout = model, layout
        self.sign = -1.0
        """It turns the model's incremental state into the change of its state."""
        self._unexamined = {"A": "solver_fwd_inc", "At": "solver_adj_inc"}

    @cached_property
    def adjoint(self) -> GuardedAdjoint:
        return GuardedAdjoint(self._model)

    def solve_state(self, state: ModelState, parameter: Vector) -> None:
        self._model.solveFwd(state, [state, parameter, self._model.generate_vector(hp.ADJOINT)])

    def solve_from_rest(self, state: ModelState, parameter: Vector) -> None:
        """From a zero state, as the user would call it, since a PDE may have several solutions.

        Only where that fails does it start from the given state.
        """
        guess = self._model.generate_vector(hp.STATE)
        guess.axpy(1.0, state)
        state.zero()
        try:
            with together(self._layout.comm):
                self.solve_state(state, parameter)
        except Exception:  # a user's solver may fail in any way
            revive_solvers(self._model)
            state.zero()
            state.axpy(1.0, guess)
            self.solve_state(state, parameter)

    def linearize(self, state: ModelState, parameter: Vector, adjoint: ModelState = None) -> None:
        x = [state, parameter, self._model.generate_vector(hp.ADJOINT) if adjoint is None else adjoint]
        self._model.setPointForHessianEvaluations(x, gauss_newton_approx=True)

    def push(self, column: Floats) -> ModelState:
        """The change of the whole state for one change of the parameter."""
        rhs, change = self._model.generate_vector(hp.STATE), self._model.generate_vector(hp.STATE)
        self._model.applyC(self._layout.vector(self.sign * column), rhs)
        self._model.solveFwdIncremental(change, rhs)
        self._require_regular("A", change, rhs)
        return change

    def pull(self, load: ModelState) -> Floats:
        """The transpose of `push`."""
        rhs, adjoint, out = map(self._model.generate_vector, (hp.ADJOINT, hp.ADJOINT, hp.PARAMETER))
        rhs.axpy(1.0, load)  # the solve may overwrite its right-hand side
        self.adjoint.solve_incremental(adjoint, rhs)
        self._require_regular("At", adjoint, rhs)
        self._model.applyCt(adjoint, out)
        return self.sign * entries(out)

    def _require_regular(self, matrix: str, solution: ModelState, rhs: ModelState) -> None:
        """LU solves a singular system with no complaint, so the first solution with each stock matrix is tried."""
        solver, problem = self._unexamined.pop(matrix, None), getattr(self._model, "problem", None)
        if not (solver and is_stock(self._model, hp.Model) and is_stock(problem, hp.PDEVariationalProblem)):
            return
        left_over = (getattr(problem, matrix) * solution - rhs).norm("l2")
        if is_default_solver(getattr(problem, solver)) and left_over > UNSOLVED * rhs.norm("l2"):
            raise ValueError(SINGULAR)

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        changes = (snapshots(self.push(column)) for column in block.T)
        columns = [[entries(change[index]) for index in wanted] for change in changes]
        return {index: np.array(rows).T for index, rows in zip(wanted, zip(*columns, strict=True), strict=True)}

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        pulled = []
        for columns in zip(*(block.T for block in loads.values()), strict=True):
            load = self._model.generate_vector(hp.ADJOINT)
            for index, column in zip(loads, columns, strict=True):
                assign(snapshots(load)[index], column)
            pulled.append(self.pull(load))
        return np.array(pulled).T
