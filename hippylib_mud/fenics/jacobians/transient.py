"""The direct `BlockSolver` for a stock time-dependent variational problem."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import dolfin as dl
import hippylib as hp
import numpy as np
from petsc4py import PETSc

from ...core.blocks import CHUNK
from ...core.inputs import Floats
from ...core.parallel import Comm, memory_per_rank
from ..factorization import MEMORY_SHARE, factor_bytes
from ..inverses import Inverse, Inverter
from ..matrices import Matrix, multiply, stored_entries
from ..stock import as_conditions, dirichlet_values
from ..vectors import Vector, assign, entries
from .steps import PARAMETER, PREVIOUS, STATE, StepForms

MOST_COMMUNICATORS = 300  # of MPI's 2,000 or so, for the factors of one sweep; the sweep before may hold as many
MATRIX_ENTRY_BYTES = 12  # a float and an index
STORES = 4  # factors and matrices, each for this sweep and the one before
REMAKING_WIDTH = CHUNK // 2  # a sweep that assembles costs much the same for any block, so few wide ones are best


class _Step(NamedTuple):
    inverse: Inverse
    previous: Matrix
    coupling: Matrix


class TransientSolver:
    """For steps F(uₖ, uₖ₋₁, m, tₖ) = 0, the Jacobian is the sweep Aₖ δuₖ = −Bₖ δuₖ₋₁ − Cₖ δm from δu₀ = 0.

    hIPPYlib assembles and factorizes at every step of every sweep. Here equal matrices are made once, and kept
    for as many steps as memory allows. Each sweep makes those of the other steps again, from the stored states.
    """

    linear = False

    def __init__(self, problem: Any, invert: Inverter) -> None:
        self._problem, self._invert, self._forms = problem, invert, StepForms(problem)
        self._comm = problem.Vh[hp.STATE].mesh().mpi_comm()
        self._template = dl.Function(problem.Vh[hp.STATE]).vector()
        self._fixed = np.flatnonzero(~np.isnan(dirichlet_values(problem.fwd_bc, self._template)))
        self._global_fixed = (self._fixed + self._template.local_range()[0]).astype(dl.la_index_dtype())
        self._room = self._comm.size * memory_per_rank(self._comm) * MEMORY_SHARE / STORES
        self._inverses: _Store[Inverse] = _Store(self._comm)
        self._matrices: _Store[Matrix] = _Store(self._comm)
        self._steps: dict[int, _Step] = {}
        self.width = 1

    def solve_state(self, state: hp.TimeDependentVector, parameter: Vector) -> None:
        """For steps that are linear in the new state, which one Newton step from the old state then solves."""
        problem, conditions = self._problem, as_conditions(self._problem.fwd_bc)
        self._begin_sweep(self._inverses)
        assign(state.data[0], entries(problem.init_cond.vector()))
        for time, old, new in zip(problem.times[1:], state.data, state.data[1:], strict=False):
            problem._set_time(conditions, time)
            u = entries(old)[:, None]
            u[self._fixed, 0] = dirichlet_values(conditions, self._template)[self._fixed]
            self._forms.move(time, assign(new, u), old, parameter)
            residual = self._forms.residual()
            residual[self._fixed] = 0
            assign(new, u - self._inverse().solve(residual))

    def linearize(self, state: hp.TimeDependentVector, parameter: Vector) -> None:
        self._begin_sweep(self._inverses, self._matrices)
        self._point = state, parameter
        for k in range(1, len(self._problem.times)):
            step = self._step(k)
            self.width = step.inverse.width
            if self._inverses.full or self._matrices.full:
                self.width = REMAKING_WIDTH
                break
            self._steps[k] = step

    def _begin_sweep(self, *stores: _Store) -> None:
        self._steps = {}
        for store in stores:
            store.renew()

    def _step(self, k: int) -> _Step:
        if k in self._steps:
            return self._steps[k]
        state, parameter = self._point
        self._forms.move(self._problem.times[k], state.data[k], state.data[k - 1], parameter)
        try:
            return _Step(self._inverse(), self._matrix(PREVIOUS), self._matrix(PARAMETER))
        except RuntimeError as error:
            raise ValueError(f"The model has no derivative at a parameter where it was solved. {error}") from error

    def _inverse(self) -> Inverse:
        def make() -> tuple[Inverse, float]:
            matrix = self._forms.derivative(STATE)
            matrix.zeroRowsColumns(self._global_fixed)
            inverse = self._invert(matrix)
            size = factor_bytes(matrix, self._invert.dimension) + MATRIX_ENTRY_BYTES * stored_entries(matrix)
            return inverse, max(size / self._room, inverse.holds_communicator / MOST_COMMUNICATORS)

        return self._inverses.get(STATE, self._forms.key(STATE), make)

    def _matrix(self, variable: int) -> Matrix:
        def make() -> tuple[Matrix, float]:
            matrix = self._forms.derivative(variable)
            return matrix, MATRIX_ENTRY_BYTES * stored_entries(matrix) / self._room

        return self._matrices.get(variable, self._forms.key(variable), make)

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        change = np.zeros((self._template.local_size(), block.shape[1]), order="F")
        found, times = {0: change}, set(wanted)
        for k in range(1, max(times) + 1):
            step = self._step(k)
            rhs = -multiply(step.previous, change) - multiply(step.coupling, block)
            rhs[self._fixed] = 0
            change = step.inverse.solve(rhs)
            if k in times:
                found[k] = change
        return found

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        carried = np.zeros_like(loads[max(loads)])
        result = np.zeros((self._point[1].local_size(), carried.shape[1]), order="F")
        for k in range(max(loads), 0, -1):
            step = self._step(k)
            adjoint = step.inverse.solve(carried + loads.get(k, 0), transpose=True)
            adjoint[self._fixed] = 0
            result -= multiply(step.coupling, adjoint, transpose=True)
            carried = -multiply(step.previous, adjoint, transpose=True)
        return result


class _Store[T]:
    """What this sweep and the one before have made, as far as there is room. The first of each kind always has room."""

    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._kept: dict[Hashable, tuple[T, float]] = {}
        self.renew()

    def renew(self) -> None:
        self._earlier, self._kept, self._used, self.full = self._kept, {}, 0.0, False
        self._latest: dict[int, tuple[Hashable, T]] = {}
        self._free_the_dead()

    def get(self, kind: int, key: Hashable, make: Callable[[], tuple[T, float]]) -> T:
        """`make` gives the thing, and the share of the room that it takes."""
        if key in self._kept:
            return self._kept[key][0]
        if kind in self._latest and self._latest[kind][0] == key:
            return self._latest[kind][1]
        thing, share = self._earlier.pop(key) if key in self._earlier else make()
        if kind not in self._latest or self._used + share <= 1:
            self._kept[key], self._used = (thing, share), self._used + share
        else:
            self.full = True
            self._free_the_dead()
        self._latest[kind] = key, thing
        return thing

    def _free_the_dead(self) -> None:
        """In parallel petsc4py only queues them, and they would use up the communicators."""
        if self._comm.size > 1:
            PETSc.garbage_cleanup(self._comm)
