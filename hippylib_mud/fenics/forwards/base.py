"""What every form of a hIPPYlib model's `Forward` shares."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import hippylib as hp
import numpy as np

from ...core.failures import FailureMonitor
from ...core.inputs import Floats
from ...core.parallel import together
from ...core.protocols import Data, Forward, ForwardSolveError, Increments, State
from ..jacobians.block_solver import BlockSolver
from ..stock import Model, ModelState, revive_solvers
from ..vectors import DolfinLayout, Vector

type SolveState = Callable[[ModelState, Vector], None]

FIRST_FAILURE_CHECK = 8  # consecutive failures; fewer are common in a line search, and each check takes a PDE solve


class Route(NamedTuple):
    """One way to a model's state and Jacobian."""

    jacobian: BlockSolver
    solve_state: SolveState
    witness: SolveState
    """The user's own forward solve."""
    suspects: dict[str, str]
    linear: bool = False
    derived: bool = False
    remembers: bool = False
    """Whether the forward solve may leave something behind that the Jacobian uses."""
    estimate_state: SolveState | None = None
    """A cheaper `solve_state` for `Forward.estimate`, if there is one."""


class ModelForward(Forward):
    """What the three forms share: the states, the linearization point and the count of solves."""

    data: Data | None = None

    def __init__(self, model: Model, layout: DolfinLayout, route: Route) -> None:
        self._model, self._layout, self.route = model, layout, route
        self.linear, self.derived, self.suspects = route.linear, route.derived, route.suspects
        self.solves = 0
        self._failure_monitor = FailureMonitor(FIRST_FAILURE_CHECK)
        self._solved: State | None = None
        self._linearized: State | None = None

    @property
    def width(self) -> int:
        return self.route.jacobian.width

    def evaluate(self, parameter: Floats, near: State | None = None) -> State:
        solve = partial(self._solve, self.route.solve_state, self._cost)
        return self._failure_monitor.call(solve, parameter, near)

    def estimate(self, parameter: Floats, near: State) -> State:
        if self.route.estimate_state is None or self._solved is not near:  # the factors at hand are another point's
            return self.evaluate(parameter, near)
        return self._solve(self.route.estimate_state, self._cost, parameter, near)

    def witness(self, parameter: Floats, near: State) -> State:
        return self._solve(self.route.witness, self._own_cost, parameter, near)

    def _solve(
        self, solve_state: SolveState, cost: Callable[[State], float], parameter: Floats, near: State | None
    ) -> State:
        self.solves += 1
        self._solved = self._linearized = None
        state = State(parameter, self._model.generate_vector(hp.STATE))
        if near is not None:
            state.solution.axpy(1.0, near.solution)
        try:
            with together(self._layout.comm), np.errstate(all="ignore"):
                solve_state(state.solution, self._layout.vector(parameter))
        except Exception as error:  # a user's solver may fail in any way
            revive_solvers(self._model)
            raise ForwardSolveError(f"{type(error).__name__}: {error}") from error
        with np.errstate(all="ignore"):
            state.misfit = cost(state)
        if not np.isfinite(state.misfit):
            revive_solvers(self._model)
            raise ForwardSolveError("The misfit is not finite.")
        self._solved = state
        return state

    def gradient(self, state: State) -> Floats:
        if state.gradient is None:
            self.solves += 1
            state.gradient = self._gradient(state)
        return state.gradient

    def push(self, state: State, block: Floats) -> Increments:
        self._linearize(state)
        self.solves += block.shape[1]
        return self._push(block)

    def pull_functionals(self, state: State, functionals: Increments) -> Floats:
        self._linearize(state)
        block = self._pull(functionals)
        self.solves += block.shape[1]
        return block

    def _recall(self, state: State) -> None:
        """Stock Newton-CG differentiates only where it has last solved, and a model may count on that."""
        if self.route.remembers and self._solved is not state:
            with suppress(ForwardSolveError):  # we have the state, and the line search reports a failing solver
                self.evaluate(state.parameter, state)
            self._solved = state

    def _linearize(self, state: State) -> None:
        self._recall(state)
        if self._linearized is not state:
            self._set_point(state)
            self._linearized = state

    def _set_point(self, state: State) -> None:
        self.route.jacobian.linearize(state.solution, self._layout.vector(state.parameter))

    def _x(self, state: State) -> list:
        return [state.solution, self._layout.vector(state.parameter), None]

    def _own_cost(self, state: State) -> float:
        return float(self._model.misfit.cost(self._x(state)))

    def _cost(self, state: State) -> float:
        return self._own_cost(state)

    @abstractmethod
    def _gradient(self, state: State) -> Floats: ...

    @abstractmethod
    def _push(self, block: Floats) -> Increments: ...

    @abstractmethod
    def _pull(self, functionals: Increments) -> Floats: ...
