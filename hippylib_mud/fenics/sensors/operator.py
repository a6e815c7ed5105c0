"""An observation operator B with its data, in the user's sensor order on every rank."""

from collections.abc import Hashable, Sequence
from typing import Any

import dolfin as dl
import numpy as np
import scipy.sparse
from petsc4py import PETSc

from ...core.covariance import Covariance
from ...core.inputs import Floats, as_floats
from ...core.labels import Labels, align_table, column_labels
from ...core.parallel import Comm, everywhere, require_same, together, total
from ..matrices import petsc
from ..vectors import Vector, entries
from .rows import Legend

type Operator = Any  # a dolfin matrix, or a SciPy matrix, array or frame that is whole on every rank


def is_matrix(operator: object) -> bool:
    return isinstance(operator, dl.cpp.la.GenericMatrix)


def as_operator(B: Operator) -> Operator:
    """A dolfin matrix as it is; any other as a checked sparse copy."""
    if is_matrix(B):
        return B
    if scipy.sparse.issparse(B):
        matrix = scipy.sparse.csr_array(B.reshape(1, -1) if B.ndim == 1 else B, copy=True)
        matrix.data = as_floats(matrix.data, "B.data")
    elif np.iterable(B) and not isinstance(B, str):
        columns = column_labels(B, "B")
        unknowns = columns and Labels(list(range(len(columns.names))), "the numbers of the unknowns")
        array = np.atleast_2d(as_floats(align_table(B, "B", columns=unknowns), "B"))
        if array.ndim > 2:
            raise ValueError(f"B must have one row for each datum and one column for each unknown, not {array.shape}.")
        matrix = scipy.sparse.csr_array(array)
    else:
        raise ValueError(
            f"B must be a dolfin matrix, as from mud.observe_points, or a SciPy or NumPy one, not a {type(B).__name__}."
        )
    if 0 in matrix.shape:
        raise ValueError(f"B must have one row for each datum and one column for each unknown, not {matrix.shape}.")
    return matrix


def shape(B: Operator) -> tuple[int, int]:
    return (B.size(0), B.size(1)) if is_matrix(B) else B.shape


def own_columns(B: scipy.sparse.csr_array, state: Vector) -> scipy.sparse.csr_array:
    """The rows of Bᵀ for this rank's share of the state."""
    return scipy.sparse.csr_array(B[:, slice(*state.local_range())].T)


def require_same_matrix(comm: Comm, B: scipy.sparse.csr_array) -> None:
    """Compare the ranks' copies by their product with one fixed vector."""
    if comm.size > 1:
        probe = np.random.default_rng(0).uniform(1, 2, B.shape[1])
        require_same(comm, B @ probe, "A B that is an array, with a column for each global unknown,")


def whole(data: Vector) -> Floats:
    """A distributed data vector, on every rank."""
    return np.concatenate(data.mpi_comm().allgather(entries(data)))


class Sensors:
    """The whitened observation Γ_obs^(−½) B, and the residual that it gives.

    Each rank keeps the columns of B for its own unknowns, so B costs one reduction and Bᵀ none.
    `table` holds the replicates that the density was estimated from, if it was: specimens × B's rows.
    """

    def __init__(self, B: Operator, mean: Floats, covariance: Covariance) -> None:
        """B is a dolfin matrix, or what `as_operator` makes of an array."""
        self.mean, self.covariance = mean, covariance
        self.table: Floats | None = None
        self.size, self.unknowns = shape(B)
        self._B, self.legend = B, Legend.of(B, self.size)
        self._comm: Comm = None
        self._share: tuple[int, int, int] | None = None
        if is_matrix(B):
            self._comm = B.mpi_comm()
            transposed = petsc(B).transpose(PETSc.Mat())
            starts, sensors, weights = transposed.getValuesCSR()
            transposed.destroy()
            self._keep(scipy.sparse.csr_array((weights, sensors, starts), shape=(len(starts) - 1, self.size)))
            sums = total(self._comm, abs(self._columns).sum(axis=0))
            cause = "their sensors lie outside the mesh. Move or remove them; mud.observe_points says how far out."
        else:
            sums, cause = abs(B).sum(axis=1), "they observe nothing. Remove them and their data."
        blind = np.flatnonzero(sums == 0)
        if len(blind):
            raise ValueError(f"{len(blind)} of {self.size} rows of B are zero, first row {blind[0]}: {cause}")

    def _keep(self, own: scipy.sparse.csr_array) -> None:
        self._rows = own.shape[0]
        self._touched = np.flatnonzero(np.diff(own.indptr))
        self._columns = own[self._touched]

    def attach(self, state: Vector) -> None:
        """Check a state's size, and learn from it how to share an array B among the ranks. Collective.

        `apply` and `apply_transpose` take blocks that are laid out like the last state given here or to `predict`.
        """
        if is_matrix(self._B):
            self._require_size(state)
            return
        comm = self._comm = state.mpi_comm()
        share = (comm.size, *state.local_range())
        if everywhere(comm, share == self._share and state.size() == self.unknowns):
            return
        with together(comm):
            self._require_size(state)
        require_same_matrix(comm, self._B)
        require_same(comm, np.concatenate([self.mean, self.covariance.variances]), "The observed mean and covariance")
        self._keep(own_columns(self._B, state))
        self._share = share

    def _require_size(self, state: Vector) -> None:
        if state.size() != self.unknowns:
            raise ValueError(
                f"B has {self.unknowns} columns, but the state has {state.size()} unknowns. "
                "Give B a column for each unknown of the state's space, on all ranks together."
            )

    def reads_like(self, other: Sensors) -> bool:
        """Whether both have the same B. Collective."""
        if is_matrix(self._B) != is_matrix(other._B) or shape(self._B) != shape(other._B):
            return False
        if not is_matrix(self._B):
            return not (self._B != other._B).nnz
        same = np.array_equal(self._touched, other._touched) and not (self._columns != other._columns).nnz
        return everywhere(self._comm, same)

    def apply(self, states: Floats) -> Floats:
        return self.covariance.whiten(total(self._comm, self._columns.T @ states[self._touched]))

    def apply_transpose(self, data: Floats) -> Floats:
        loads = np.zeros((self._rows, data.shape[1]), order="F")
        loads[self._touched] = self._columns @ self.covariance.whiten(data, transpose=True)
        return loads

    def predict(self, state: Vector) -> Floats:
        """B u, in the data's own units."""
        self.attach(state)
        return total(self._comm, self._columns.T @ entries(state)[self._touched])

    def residual(self, predicted: Floats) -> Floats:
        return self.covariance.whiten(predicted - self.mean)[:, None]


def numbered(sets: Sequence[Sensors]) -> tuple[np.ndarray, list[Hashable] | None]:
    """The sensor of each row of the sets in turn, and the names. Equal B's are the same sensors. Collective."""
    distinct: list[tuple[Sensors, np.ndarray]] = []
    numbers, count = [], 0
    for one in sets:
        known = next((theirs for other, theirs in distinct if one.reads_like(other)), None)
        if known is None:
            known = count + one.legend.sensors
            distinct.append((one, known))
            count = known.max() + 1
        numbers.append(known)
    names = [name for one, _ in distinct for name in one.legend.names or []]
    return np.concatenate(numbers), names if len(names) == count else None
