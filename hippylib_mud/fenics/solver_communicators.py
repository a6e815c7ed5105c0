"""Moving a model's PETSc solvers to the communicator of its mesh, for the duration of a call.

dolfin's `PETScKrylovSolver(method, preconditioner)` takes no communicator, so `hp.PETScKrylovSolver(comm, ...)` falls
back to COMM_WORLD. Such a solver reduces over all ranks, and deadlocks once the copies of a model do different work.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dolfin as dl
import hippylib as hp
from petsc4py import PETSc

from ..core.parallel import Comm, world

type Solver = dl.PETScKrylovSolver | dl.PETScLUSolver

_SOLVER_TYPES = (dl.PETScKrylovSolver, dl.PETScLUSolver)
# The preconditioners that dolfin's constructors select by name. Others hold index sets, levels or callbacks.
_CLONEABLE_PRECONDITIONERS = {
    None, "none", "jacobi", "bjacobi", "sor", "asm", "ilu", "icc", "lu", "cholesky", "gamg", "ml", "hypre",
}  # fmt: skip
# The search for solvers does not enter instances of these packages' classes.
_OPAQUE_PACKAGES = {"builtins", "dolfin", "ufl", "numpy", "scipy", "pandas"}


class SolverRebinder:
    """Substitutes clones on `comm` for solvers on another communicator. A clone keeps its preconditioner's setup."""

    __slots__ = ("_clones", "_comm")  # with no __dict__, the search never enters the cache

    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._clones: dict[Solver, Solver] = {}

    @contextmanager
    def rebind(self, root: object, name: str) -> Iterator[None]:
        """Replace each such solver in the attributes of `root`, at any depth, and restore it on exit. Collective.

        `name` is what error messages call `root`.
        """
        with ExitStack() as stack:
            if self._comm.size < world().size:
                for container, key, path in list(_find_solver_references(root, name)):
                    original = container[key]
                    container[key] = self._substitute(original, path)
                    stack.callback(_restore_reference, container, key, container[key], original)
            yield

    def _substitute(self, value: Any, path: str) -> Any:
        """Return the clone of a solver on the wrong communicator, a tuple with such clones, or else `value`."""
        if type(value) is tuple:
            return tuple(self._substitute(item, f"{path}[{index}]") for index, item in enumerate(value))
        if not isinstance(value, _SOLVER_TYPES) or value.ksp().comm.size == self._comm.size:
            return value
        ksp = value.ksp()
        operators = ksp.getOperators()
        has_operators = operators[0].getType() is not None
        if has_operators and operators[0].comm.size != self._comm.size:
            return value  # it belongs to a problem on other ranks
        if value not in self._clones:
            self._clones[value] = _clone_solver(value, self._comm, path)
        clone = self._clones[value]
        clone.parameters.update(value.parameters)
        clone.ksp().setTolerances(*ksp.getTolerances())
        if has_operators:
            clone.ksp().setOperators(*operators)
        return clone


def _find_solver_references(root: object, name: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield the dictionary or list, the key and the path of each solver, or tuple with one, that `root` reaches."""
    queue: deque[tuple[Any, str]] = deque([(root, name)])
    visited = {id(root)}
    while queue:
        value, path = queue.popleft()
        is_container = isinstance(value, dict | list | tuple)
        container = value if is_container else getattr(value, "__dict__", {})
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            item_path = f"{path}[{key!r}]" if is_container else f"{path}.{key}"
            members = item if type(item) is tuple else [item]
            if not isinstance(container, tuple) and any(isinstance(member, _SOLVER_TYPES) for member in members):
                yield container, key, item_path
            if id(item) not in visited and _is_searchable(item):
                visited.add(id(item))
                queue.append((item, item_path))


def _is_searchable(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return True
    return type(value).__module__.partition(".")[0] not in _OPAQUE_PACKAGES


def _restore_reference(container: Any, key: Any, substitute: object, original: object) -> None:
    """Put `original` back, unless the model's own methods have replaced or removed the entry."""
    if key in (container if isinstance(container, dict) else range(len(container))) and container[key] is substitute:
        container[key] = original


def _clone_solver(solver: Solver, comm: Comm, path: str) -> Solver:
    """Create a solver on `comm` with the same method, preconditioner type and prefixed PETSc options."""
    source = solver.ksp()
    method, preconditioner = source.getType(), source.getPC().getType()
    if type(solver) not in _SOLVER_TYPES or method == "python" or preconditioner not in _CLONEABLE_PRECONDITIONERS:
        raise ValueError(
            f"{path} is on a communicator of {source.comm.size} ranks and the model's mesh on one of {comm.size}, "
            f"which would deadlock. A {type(solver).__name__} with method {method!r} and preconditioner "
            f"{preconditioner!r} cannot be cloned onto the mesh's communicator. Create it there, as in "
            "dl.PETScKrylovSolver(PETSc.KSP().create(mesh.mpi_comm()))."
        )
    is_direct = type(solver) is dl.PETScLUSolver
    clone = hp.PETScLUSolver(comm) if is_direct else dl.PETScKrylovSolver(PETSc.KSP().create(comm))
    target = clone.ksp()
    if method:
        target.setType(method)
    if preconditioner:
        target.getPC().setType(preconditioner)
    if preconditioner == "hypre" and (hypre_type := source.getPC().getHYPREType()):
        target.getPC().setHYPREType(hypre_type)
    if package := source.getPC().getFactorSolverType():
        target.getPC().setFactorSolverType(package)
    target.setInitialGuessNonzero(source.getInitialGuessNonzero())
    if prefix := source.getOptionsPrefix():
        target.setOptionsPrefix(prefix)
        target.setFromOptions()
    return clone
