"""A function's misfit and its derivatives, from the user's Jacobian or from finite differences.

One rank makes each call and tells the others, so all take the same branches even if the function is not repeatable.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ..algorithms.krylov import FEW_DATA, FEW_UNKNOWNS
from ..core.failures import FailureMonitor
from ..core.finite import FiniteForward
from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError, State
from .coordinates import RootCoordinates
from .differences import Scales, differentiate
from .model import FunctionModel
from .observed import FunctionData
from .operators import Matrix, Operator
from .simulator import Simulator

SAME_ON_ALL = "Give every rank the same, or let each solve its own problem with comm=MPI.COMM_SELF."


class FunctionForward(FiniteForward):
    """A state's solution is the function's output."""

    data: FunctionData
    linear = False
    derived = False
    may_be_noisy = True

    def __init__(self, model: FunctionModel, space: RootCoordinates) -> None:
        self.data, self.solves = model.data, 0
        self._space, self._groups, self._simulator = space, space.layout.groups, Simulator(model)
        self._jacobians: WeakKeyDictionary[State, Matrix | Operator] = WeakKeyDictionary()
        self._call_function = partial(FailureMonitor().call, self._simulator)

    @property
    def width(self) -> int:
        return 1

    def evaluate(self, parameter: Floats, near: State | None = None) -> State:
        self._groups.require_same(parameter, f"The ranks ask for different parameters, or seeds. {SAME_ON_ALL}")
        state = State(parameter, self._once(lambda: self._call_function(parameter)))
        with np.errstate(all="ignore"):
            state.misfit = self.misfit(state)
        if not np.isfinite(state.misfit):
            raise ForwardSolveError("The misfit is not finite.")
        return state

    def witness(self, parameter: Floats, near: State) -> State:
        return self.evaluate(parameter, near)

    def gradient(self, state: State) -> Floats:
        if state.gradient is None:
            state.gradient = self.pull_functionals(state, self.data.residual(state))
        return state.gradient

    def push(self, state: State, block: Floats) -> Floats:
        return self.data.whiten(self._product(state, block, transpose=False))

    def pull_functionals(self, state: State, functionals: Floats) -> Floats:
        return self._product(state, self.data.covariance.whiten(functionals, transpose=True), transpose=True)

    def require_same_function(self, state: State, within: float) -> None:
        """Refuse ranks whose functions differ by more than so many observed standard deviations."""
        if self._groups.count > 1:
            outputs = self._share(lambda _: self._call_function(state.parameter), self._groups.count)
            for rank, output in enumerate(outputs):
                if isinstance(output, ForwardSolveError):
                    raise ValueError(
                        f"The function fails on rank {rank} at a parameter where it succeeded on rank 0. {output}"
                    ) from output
                if self._distance(output, state) > within:
                    raise ValueError(f"The function on rank {rank} gives other data than on rank 0. {SAME_ON_ALL}")

    def _distance(self, output: Floats, state: State) -> float:
        return float(np.abs(self.data.whiten(output - state.solution)).max())

    @abstractmethod
    def _product(self, state: State, block: Floats, transpose: bool) -> Floats:
        """With the Jacobian in the data's own units."""

    def _share[T](self, work: Callable[[int], T], count: int) -> list[T | ForwardSolveError]:
        """`Groups.share`, with the function's calls counted and its failures returned."""

        def counted(index: int) -> tuple[T | ForwardSolveError, int]:
            before = self._simulator.calls
            try:
                return work(index), self._simulator.calls - before
            except ForwardSolveError as error:
                return error, self._simulator.calls - before

        outcomes = self._groups.share(counted, count)
        self.solves += sum(calls for _, calls in outcomes)
        return [value for value, _ in outcomes]

    def _once[T](self, work: Callable[[], T]) -> T:
        (value,) = self._share(lambda _: work(), 1)
        if isinstance(value, ForwardSolveError):
            raise value
        return value


class JacobianForward(FunctionForward):
    """With the user's Jacobian. Its count is of calls of the two functions, and of an operator's products."""

    def __init__(self, model: FunctionModel, space: RootCoordinates) -> None:
        super().__init__(model, space)
        self.suspects = {
            "jacobian": "`jacobian`, and that the function's own tolerances are tight",
            "transpose": "the Jacobian's rmatvec",
        }
        self._orders: WeakKeyDictionary[State, list[int] | None] = WeakKeyDictionary()
        self._call_jacobian = partial(FailureMonitor().call, self._simulator.jacobian)
        self._fresh_at = -1  # the count of calls when the latest operator was made

    def _product(self, state: State, block: Floats, transpose: bool) -> Floats:
        def product() -> tuple[Floats, bool]:
            jacobian, order = self._jacobian(state), self._orders[state]
            if transpose:
                result = jacobian.apply_transpose(block if order is None else block[np.argsort(order)])
            else:
                result = jacobian.apply(block) if order is None else jacobian.apply(block)[order]
            if not np.isfinite(result.sum()):
                raise ForwardSolveError("The Jacobian is not finite at a parameter where the function is.")
            return result, jacobian.lasting

        result, is_matrix = self._once(product)
        self.free_products = is_matrix and (self.data.size <= FEW_DATA or self._space.layout.size <= FEW_UNKNOWNS)
        self.solves += 0 if is_matrix else block.shape[1]
        return result

    def _jacobian(self, state: State) -> Matrix | Operator:
        """An operator may rest on what the user's code holds, such as a factorization, so any later call ends it."""
        known = self._jacobians.get(state)
        if known is not None and (known.lasting or self._fresh_at == self._simulator.calls):
            return known
        for stale in [key for key, jacobian in self._jacobians.items() if not jacobian.lasting]:
            del self._jacobians[stale]
        self._jacobians[state] = self._call_jacobian(state.parameter)
        self._orders[state], self._fresh_at = self._simulator.order, self._simulator.calls
        return self._jacobians[state]


class DifferenceForward(FunctionForward):
    """With finite differences, which the ranks share. Its count is of calls of the function."""

    free_products = True

    def __init__(self, model: FunctionModel, space: RootCoordinates) -> None:
        super().__init__(model, space)
        self.suspects, self.pull_price = {}, space.rows
        self._scales: WeakKeyDictionary[State, Scales | None] = WeakKeyDictionary()

    def evaluate(self, parameter: Floats, near: State | None = None) -> State:
        state = super().evaluate(parameter, near)
        self._scales[state] = None if near is None else self._scales.get(near)
        return state

    def push_once(self, state: State, block: Floats) -> Floats:
        """Differences along these columns alone."""
        return differentiate(partial(self._changes, state, block.dot), block.shape[1], None).jacobian

    def _product(self, state: State, block: Floats, transpose: bool) -> Floats:
        # Work that was shared may have left a Jacobian on some ranks only, so the first decides.
        known, scales = self._once(lambda: (state in self._jacobians, self._scales.get(state)))
        if not known:
            changes = partial(self._changes, state, self._space.to_primal)
            whitened, self._scales[state] = differentiate(changes, self._space.rows, scales)
            self._jacobians[state] = Matrix(self._space.to_dual(self.data.color(whitened).T).T, "the Jacobian")
        if transpose:
            return self._once(lambda: self._jacobians[state].apply_transpose(block))
        return self._once(lambda: self._jacobians[state].apply(block))

    def _changes(
        self, state: State, to_primal: Callable[[Floats], Floats], move: Callable[[int], Floats], count: int
    ) -> Floats:
        """The whitened data's change for each of some moves of the coordinates; NaN where the function fails."""
        outputs = self._share(lambda i: self._call_function(state.parameter + to_primal(move(i))), count)
        failed = np.full(self.data.size, np.nan)
        table = np.array([failed if isinstance(output, ForwardSolveError) else output for output in outputs])
        with np.errstate(all="ignore"):
            return self.data.whiten((table.reshape(count, self.data.size) - state.solution).T)
