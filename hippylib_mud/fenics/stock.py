"""Telling stock hIPPYlib from what a user has changed, and guarding it where it goes wrong."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc

from ..core.parallel import everywhere
from .forms import differentiable
from .vectors import Vector, assign, entries

type Model = Any  # an hp.Model, or any class with its methods
type ModelState = Any  # whatever `model.generate_vector(hp.STATE)` returns

# hIPPYlib's deprecation decorator hides the second class behind a function.
TIME_DEPENDENT = (
    hp.TimeDependentPDEVariationalProblem,
    inspect.unwrap(hp.ImplicitEulerTimeDependentPDEVariationalProblem),
)
_LIBRARIES = (hp.__name__, __name__.partition(".")[0])


def overridden(instance: object, base: type) -> set[str]:
    """The methods of `base` that a subclass, the instance itself or a patch on the class replaces."""
    names = (name for name in dir(base) if callable(getattr(base, name)) and not name.startswith("__"))
    return {name for name in names if _function(instance, name) is not _function(base, name) or _patched(base, name)}


def _function(owner: object, name: str) -> Any:
    method = getattr(owner, name, None)
    return getattr(method, "__func__", method)


def _patched(base: type, name: str) -> bool:
    """Whether a library's method was written outside its class. `functools.wraps` does not hide that."""
    owner = next(kind for kind in base.__mro__ if name in vars(kind))
    if owner.__module__.partition(".")[0] not in _LIBRARIES:
        return False
    function = _function(base, name)
    home = getattr(function, "__globals__", {}).get("__name__")
    return home != owner.__module__ or function.__code__.co_qualname != f"{owner.__qualname__}.{name}"


def is_stock(instance: object, base: type) -> bool:
    return isinstance(instance, base) and not overridden(instance, base)


def is_default_solver(solver: Any) -> bool:
    """Whether this is no solver yet, or the LU solver that hIPPYlib makes when nobody chooses one."""
    if solver is None:
        return True
    if solver.__class__ is not dl.PETScLUSolver:
        return False
    chosen = solver.ksp().getPC()
    default = hp.PETScLUSolver(chosen.comm.tompi4py())
    return chosen.getFactorSolverType() == default.ksp().getPC().getFactorSolverType()


def is_krylov_solver(solver: Any) -> bool:
    """Whether this is one of PETSc's that iterates to a tolerance, so that factors would give the same solution."""
    return type(solver) is dl.PETScKrylovSolver and solver.ksp().getType() not in ("preonly", "python")


def snapshots(state: ModelState) -> list[Vector]:
    """The dolfin vectors in a state: itself, or those of a time-dependent or multi-state vector."""
    if isinstance(state, dl.cpp.la.GenericVector):
        return [state]
    parts = getattr(state, "data", None)
    return [vector for part in parts for vector in snapshots(part)] if isinstance(parts, list | tuple) else []


def inner_product(left: ModelState, right: ModelState) -> float:
    if hasattr(left, "inner"):
        return left.inner(right)
    if not snapshots(left):
        raise ValueError(f"The model's state, a {type(left).__name__}, needs a method `inner(other)`.")
    return sum(a.inner(b) for a, b in zip(snapshots(left), snapshots(right), strict=True))


def revive_solvers(model: Model) -> None:
    """After a matrix that is not finite, PETSc's multigrid refuses every later one until it is told to forget."""
    for owner in (model, getattr(model, "problem", None)):
        for value in getattr(owner, "__dict__", {}).values():
            for solver in value if isinstance(value, list | tuple) else [value]:
                if isinstance(solver, dl.PETScKrylovSolver):
                    _revive(solver.ksp())


def _revive(solver: PETSc.KSP) -> None:
    preconditioner = solver.getPC()
    failed = solver.getConvergedReason() < 0 or preconditioner.getFailedReason()
    if everywhere(solver.comm.tompi4py(), not failed):
        return
    operators = solver.getOperators()
    solver.reset()  # its work vectors may hold NaN
    solver.setOperators(*operators)
    preconditioner.setFailedReason(0)


def parameter_space(model: Model) -> dl.FunctionSpace:
    """The parameter's function space, from where hIPPYlib's classes and applications keep it."""
    if not hasattr(model, "prior"):
        raise ValueError(
            f"This needs a mesh, and a {type(model).__name__} has none. Its parameters and samples are NumPy arrays: "
            "draw them with Matplotlib."
        )
    for owner in (model.prior, getattr(model, "problem", None), model):
        spaces = getattr(owner, "Vh", None)
        if spaces is not None:
            return spaces if isinstance(spaces, dl.FunctionSpace) else spaces[hp.PARAMETER]
    raise ValueError("This needs the parameter's function space. Keep it in the prior's attribute `Vh`.")


def as_conditions(conditions: dl.DirichletBC | Iterable[dl.DirichletBC] | None) -> list[dl.DirichletBC]:
    """hIPPYlib leaves a single condition out of its list if it is of a subclass."""
    return [conditions] if isinstance(conditions, dl.cpp.fem.DirichletBC) else list(conditions or [])


def dirichlet_values(conditions: Iterable[dl.DirichletBC] | None, template: Vector) -> NDArray[np.float64]:
    """This rank's prescribed values, with NaN at the free unknowns. Collective."""
    values = assign(template.copy(), np.full(template.local_size(), np.nan))
    for condition in as_conditions(conditions):
        dl.cpp.fem.DirichletBC.apply(condition, values)  # dolfin's solvers never call a subclass's `apply`
    return entries(values)


class GuardedAdjoint:
    """A model's adjoint solves, with the Dirichlet rows of their right-hand sides set to zero.

    hIPPYlib's problems leave those rows in, so a sensor in a boundary cell spoils the gradient.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        problem = getattr(model, "problem", None)
        self._fixed = None
        if isinstance(problem, (hp.PDEVariationalProblem, *TIME_DEPENDENT)):
            conditions = problem.bc0 if isinstance(problem, hp.PDEVariationalProblem) else problem.adj_bc
            template = dl.Function(problem.Vh[hp.ADJOINT]).vector()
            self._fixed = ~np.isnan(dirichlet_values(conditions, template))

    def constrain(self, state: ModelState) -> None:
        if self._fixed is not None:
            for vector in snapshots(state):
                assign(vector, np.where(self._fixed, 0.0, entries(vector)))

    def solve(self, out: ModelState, x: list) -> None:
        model = self._model
        if self._fixed is None or "solveAdj" in overridden(model, hp.Model):
            model.solveAdj(out, x)
            self.constrain(out)
            return
        rhs = model.generate_vector(hp.STATE)
        model.misfit.grad(hp.STATE, x, rhs)
        rhs *= -1.0
        self.constrain(rhs)
        model.n_adj_solve += 1
        model.problem.solveAdj(out, x, rhs)

    def solve_incremental(self, out: ModelState, rhs: ModelState) -> None:
        """It overwrites the Dirichlet rows of `rhs`."""
        self.constrain(rhs)
        self._model.solveAdjIncremental(out, rhs)


@contextmanager
def preserved(model: Model) -> Iterator[None]:
    """Put back the linearization point and solvers that hIPPYlib's own classes keep between calls.

    Attributes of a user's classes stay as their methods leave them: only the user knows what they cache.
    """
    problem: Any = getattr(model, "problem", None)
    owned: list[tuple[object, str]] = [(model, "gauss_newton_approx")] if isinstance(model, hp.Model) else []
    if isinstance(problem, hp.PDEVariationalProblem):
        names = "A At C Wmu Wmm Wuu solver solver_fwd_inc solver_adj_inc bc0 varf_handler"
        owned += [(problem, name) for name in names.split()]
    elif isinstance(problem, TIME_DEPENDENT):
        names = "linearize_x gauss_newton_approx solverA solverAadj solver_fwd_inc solver_adj_inc"
        owned += [(problem, name) for name in names.split()]
    saved = [(owner, name, getattr(owner, name)) for owner, name in owned if hasattr(owner, name)]
    try:
        if isinstance(problem, hp.PDEVariationalProblem) and hasattr(problem, "bc0"):
            problem.bc0 = as_conditions(problem.bc0)  # its own methods loop over them
            problem.varf_handler = differentiable(problem.varf_handler)
        yield
    finally:
        steady = isinstance(problem, hp.PDEVariationalProblem)
        moved = steady and getattr(problem, "A", None)
        for owner, name, value in saved:
            setattr(owner, name, value)
        if steady and getattr(problem, "A", None) is not None:
            for solver, matrix in (problem.solver_fwd_inc, problem.A), (problem.solver_adj_inc, problem.At):
                if problem.A is not moved or is_krylov_solver(solver):  # that kind may have served our matrices
                    solver.set_operator(matrix)
