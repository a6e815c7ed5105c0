"""Several PDE problems that share one parameter, as one hIPPYlib problem."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import hippylib as hp
import numpy as np

from ..core.parallel import everywhere
from .stock import GuardedAdjoint, ModelState, inner_product
from .vectors import Vector


class States:
    """The states of all experiments, in the list `data`, with the arithmetic that hIPPYlib asks of a state."""

    def __init__(self, data: Iterable[ModelState]) -> None:
        self.data = list(data)

    def copy(self) -> States:
        return States(state.copy() for state in self.data)

    def zero(self) -> None:
        for state in self.data:
            state.zero()

    def axpy(self, a: float, other: States) -> None:
        for state, theirs in zip(self.data, other.data, strict=True):
            state.axpy(a, theirs)

    def inner(self, other: States) -> float:
        return sum(map(inner_product, self.data, other.data, strict=True))

    def __imul__(self, factor: float) -> States:
        for number in range(len(self.data)):
            self.data[number] *= factor
        return self


class Experiments(hp.PDEProblem):
    """Problems with one parameter, such as several loads on one specimen. Every method is collective.

    They may be steady or transient, stock or hand-written, each with its own state's space. The misfit is an
    `hp.MultiStateMisfit` with one misfit for each, or a `Population` with one table for each.
    """

    def __init__(self, problems: Iterable[hp.PDEProblem]) -> None:
        if not np.iterable(problems) or not (problems := list(problems)):
            raise ValueError("problems must be a list of one or more, as in mud.Experiments([tension, bending]).")
        for number, problem in enumerate(problems):
            if not all(hasattr(problem, name) for name in ("generate_state", "generate_parameter", "solveFwd")):
                raise ValueError(f"problems[{number}] must be an hp.PDEProblem, not a {type(problem).__name__}.")
            if not _same_parameter(problem, problems[0]):
                raise ValueError(
                    f"problems[{number}] has another parameter space than problems[0]. Make all with the same one."
                )
        self.problems = problems
        self._guards = [GuardedAdjoint(hp.Model(problem, None, None)) for problem in problems]

    def generate_state(self) -> States:
        return States(problem.generate_state() for problem in self.problems)

    def generate_parameter(self) -> Vector:
        return self.problems[0].generate_parameter()

    def init_parameter(self, m: Vector) -> None:
        m.init(self.generate_parameter().local_range())

    def solveFwd(self, state: States, x: list) -> None:
        for problem, own, point in self._each(state, x):
            problem.solveFwd(own, point)

    def solveAdj(self, adj: States, x: list, adj_rhs: States) -> None:
        for problem, own, point, rhs in self._each(adj, x, self._constrained(adj_rhs)):
            problem.solveAdj(own, point, rhs)

    def evalGradientParameter(self, x: list, out: Vector) -> None:
        self._gather(lambda problem, point, part: problem.evalGradientParameter(point, part), out, x)

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool = False) -> None:
        for problem, point in self._each(x):
            problem.setLinearizationPoint(point, gauss_newton_approx)

    def solveIncremental(self, out: States, rhs: States, is_adj: bool) -> None:
        for problem, own, load in self._each(out, self._constrained(rhs) if is_adj else rhs):
            problem.solveIncremental(own, load, is_adj)

    def apply_ij(self, i: int, j: int, dir: States | Vector, out: States | Vector) -> None:
        self._gather(lambda problem, *rest: problem.apply_ij(i, j, *rest), out, dir)

    def apply_ijk(self, i: int, j: int, k: int, x: list, jdir: Any, kdir: Any, out: States | Vector) -> None:
        self._gather(lambda problem, *rest: problem.apply_ijk(i, j, k, *rest), out, x, jdir, kdir)

    def _each(self, *arguments: Any) -> Iterator[tuple]:
        """Each problem, with its own part of each argument."""
        for number, problem in enumerate(self.problems):
            yield problem, *(_part(argument, number) for argument in arguments)

    def _gather(self, apply: Callable[..., None], out: States | Vector, *arguments: Any) -> None:
        """Call `apply(problem, *arguments, out)` for each problem. States stand side by side, and parameters add up."""
        out.zero()
        for *own, part in self._each(*arguments, out):
            if part is out:
                term = self.generate_parameter()
                apply(*own, term)
                out.axpy(1.0, term)
            else:
                apply(*own, part)

    def _constrained(self, rhs: States) -> States:
        """A copy with zeros on the Dirichlet rows, which hIPPYlib's problems leave in."""
        copy = self.generate_state()
        copy.axpy(1.0, rhs)
        for guard, part in zip(self._guards, copy.data, strict=True):
            guard.constrain(part)
        return copy


def _part(argument: Any, number: int) -> Any:
    if isinstance(argument, list | tuple):
        return [_part(entry, number) for entry in argument]
    return argument.data[number] if isinstance(argument, States) else argument


def _same_parameter(one: hp.PDEProblem, other: hp.PDEProblem) -> bool:
    """By the vectors' layouts, and by the unknowns' positions where both problems show their spaces."""
    mine, theirs = one.generate_parameter(), other.generate_parameter()
    same = mine.size() == theirs.size() and mine.local_range() == theirs.local_range()
    spaces = [getattr(problem, "Vh", None) for problem in (one, other)]
    if same and all(isinstance(Vh, list | tuple) for Vh in spaces):
        a, b = (Vh[hp.PARAMETER] for Vh in spaces if Vh)
        same = a is b or np.array_equal(a.tabulate_dof_coordinates(), b.tabulate_dof_coordinates())
    return everywhere(mine.mpi_comm(), same)
