"""The initial covariance as C = L Lᵀ, from each form in which a user can give it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from ..core.blocks import by_chunks, combine
from ..core.covariance import Covariance
from ..core.inputs import Floats, as_floats
from .operators import as_linear_map, is_operator

NAME = "initial_covariance"
# The correlation that a factorization may leave out: round-off in double precision, and failing that in single.
PIVOT_FLOORS = (1e-13, 1e-6)
SEMIDEFINITE = 1e-4  # a greater remainder shows a negative eigenvalue
SYMMETRIC = 1e-6  # leaves room for a matrix stored in single precision
TRANSPOSED = 1e-4  # likewise, with the round-off of long sums
DENSE_WORK = 2e10  # operations of a dense factorization that takes seconds
THIN_COLUMNS, THIN_ENTRIES = 1000, 1e8  # of a root with few modes, whose inverse is cheaper than iterating
RESOLVED = 1e-8  # a singular value of L below this share of the largest is below round-off in C
LSQR_TOLERANCE = 1e-10
LSQR_STEPS = 5000


class Root(Protocol):
    """L, which may have fewer columns than rows. Each method takes a block."""

    shape: tuple[int, ...]
    invertible: bool = True
    """Whether the solves are cheap and exact."""

    def apply(self, block: Floats) -> Floats: ...

    def apply_transpose(self, block: Floats) -> Floats: ...

    def solve(self, block: Floats) -> Floats:
        """The shortest w with L w = block, where there is one."""

    def solve_transpose(self, block: Floats) -> Floats:
        """A d with Lᵀ d = block, where there is one."""


class SquareRoot(Root):
    """The covariance L Lᵀ, given by L: a `LinearOperator` with `matvec` and `rmatvec`, or a dense or sparse matrix.

    L has a row for each parameter and any number of columns. It need have no inverse.
    """

    invertible = False

    def __init__(self, L: Any) -> None:
        self._map = as_linear_map(L, "the square root")
        self.shape = self._map.shape
        if len(self.shape) != 2 or 0 in self.shape:
            raise ValueError(f"The square root must have a row for each parameter, but has shape {self.shape}.")
        white = np.random.default_rng(0).standard_normal((self.shape[1], 1))
        draw = self.apply(white)
        there, back = np.vdot(draw, draw), np.vdot(white, self.apply_transpose(draw))
        if not 0 < there < np.inf:
            raise ValueError("The square root gives only zeros, or values that are not finite.")
        if not abs(there - back) <= TRANSPOSED * there:
            raise ValueError(
                f"The square root's rmatvec is not the transpose of its matvec: ‖L x‖² = {there:.6g}, "
                f"but x · Lᵀ L x = {back:.6g}."
            )

    def apply(self, block: Floats) -> Floats:
        return self._map.apply(block)

    def apply_transpose(self, block: Floats) -> Floats:
        return self._map.apply_transpose(block)

    def solve(self, block: Floats) -> Floats:
        if self._inverse is None:
            return _least_squares(self.apply, self.apply_transpose, block, self.shape[1])
        return combine(self._inverse, block)

    def solve_transpose(self, block: Floats) -> Floats:
        if self._inverse is None:
            return _least_squares(self.apply_transpose, self.apply, block, self.shape[0])
        return combine(self._inverse.T, block)

    @cached_property
    def _inverse(self) -> Floats | None:
        """The pseudo-inverse, if it is cheap. Rows are scaled alike first, so that units do not matter."""
        rows, columns = self.shape
        thin = columns <= THIN_COLUMNS and rows * columns <= THIN_ENTRIES
        if max(rows, columns) * columns**2 > DENSE_WORK and not thin:
            return None
        dense = by_chunks(self.apply, np.eye(columns), rows)
        deviations = np.linalg.norm(dense, axis=1)
        deviations[deviations == 0] = 1
        return scipy.linalg.pinv(dense / deviations[:, None], rtol=RESOLVED) / deviations


def _least_squares(apply: Callable, transpose: Callable, block: Floats, unknowns: int) -> Floats:
    operator = scipy.sparse.linalg.LinearOperator(
        (len(block), unknowns), lambda x: apply(x.reshape(-1, 1)), lambda y: transpose(y.reshape(-1, 1)), dtype=float
    )
    result = np.empty((unknowns, block.shape[1]), order="F")
    for j, column in enumerate(block.T):
        result[:, j] = scipy.sparse.linalg.lsqr(operator, column, 0, LSQR_TOLERANCE, LSQR_TOLERANCE, 0, LSQR_STEPS)[0]
    return result


class _Diagonal(Root):
    def __init__(self, variances: Floats) -> None:
        self.shape, self._deviations = (len(variances),) * 2, np.sqrt(variances)[:, None]

    def apply(self, block: Floats) -> Floats:
        return block * self._deviations

    def solve(self, block: Floats) -> Floats:
        return block / self._deviations

    apply_transpose, solve_transpose = apply, solve


class _Dense(Root):
    """Cholesky's factor with pivoting. It has only as many columns as the matrix has rank, which for a
    squared-exponential kernel are few."""

    def __init__(self, correlation: Floats, deviations: Floats) -> None:
        factor, order = _pivoted_cholesky(correlation)
        self.shape, self._pivots = factor.shape, order[: factor.shape[1]]
        self._factor = np.asfortranarray(factor[np.argsort(order)] * deviations[:, None])

    def apply(self, block: Floats) -> Floats:
        return combine(self._factor, block)

    def apply_transpose(self, block: Floats) -> Floats:
        return combine(self._factor.T, block)

    def solve(self, block: Floats) -> Floats:
        return scipy.linalg.solve_triangular(self._triangle, block[self._pivots], lower=True)

    def solve_transpose(self, block: Floats) -> Floats:
        result = np.zeros((self.shape[0], block.shape[1]), order="F")
        result[self._pivots] = scipy.linalg.solve_triangular(self._triangle, block, trans="T", lower=True)
        return result

    @cached_property
    def _triangle(self) -> Floats:
        return self._factor[self._pivots]


def _pivoted_cholesky(correlation: Floats) -> tuple[Floats, Any]:
    """The factor, and the order of its rows."""
    for floor in PIVOT_FLOORS:
        packed, order, rank, _ = scipy.linalg.lapack.dpstrf(correlation, tol=floor, lower=True)
        factor, order = np.tril(packed[:, :rank]), order - 1
        remainder = correlation[np.ix_(order[rank:], order[rank:])] - factor[rank:] @ factor[rank:].T
        if np.abs(remainder).max(initial=0) <= SEMIDEFINITE:
            return factor, order
    raise ValueError(
        f"{NAME} is not positive semidefinite: some combination of the parameters has a negative variance. "
        "Check its entries, or add a variance to its diagonal."
    )


class _Sparse(Root):
    """Cholesky's factor, from an LU factorization that kept to the diagonal."""

    def __init__(self, factors: Any, deviations: Floats) -> None:
        self.shape, self._factors, self._deviations = factors.shape, factors, deviations[:, None]
        self._factor = (factors.L @ scipy.sparse.diags(np.sqrt(factors.U.diagonal()))).tocsr()[factors.perm_r]

    def apply(self, block: Floats) -> Floats:
        return self._deviations * (self._factor @ block)

    def apply_transpose(self, block: Floats) -> Floats:
        return self._factor.T @ (self._deviations * block)

    def solve(self, block: Floats) -> Floats:
        return self._factor.T @ self._factors.solve(block / self._deviations)

    def solve_transpose(self, block: Floats) -> Floats:
        return self._factors.solve(self._factor @ block) / self._deviations


def _sparse_root(correlation: Any, deviations: Floats) -> Root:
    try:
        factors = scipy.sparse.linalg.splu(
            correlation.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        if np.array_equal(factors.perm_r, factors.perm_c) and factors.U.diagonal().min() > RESOLVED:
            return _Sparse(factors, deviations)
    except RuntimeError:  # exactly singular
        pass
    if len(deviations) ** 3 > DENSE_WORK:
        raise ValueError(
            f"{NAME} is not positive definite, as a large sparse one must be. "
            "Add a variance to its diagonal, or give a mud.SquareRoot."
        )
    return _Dense(correlation.toarray(), deviations)


def as_root(covariance: Any, size: int | None) -> Root:
    """The root of a user's covariance of `size` parameters; by default, of as many as it has."""
    if is_operator(covariance) or callable(covariance):
        raise ValueError(
            f"{NAME} is an operator, and samples need its square root. Give mud.SquareRoot(L), where L Lᵀ is the "
            "covariance."
        )
    given, sparse = isinstance(covariance, SquareRoot), scipy.sparse.issparse(covariance)
    if not given and not sparse:
        covariance = as_floats(covariance, NAME)
    shape = covariance.shape
    size = size or (shape[0] if given else max(shape, default=1))
    if given:
        if shape[0] != size:
            raise ValueError(f"The square root has shape {shape}, but needs a row for each of {size} parameters.")
        return covariance
    is_matrix = size > 1 and shape == (size, size)
    if sparse and not is_matrix and 1 not in shape:
        raise ValueError(f"{NAME} has shape {shape}, but there are {size} parameters.")
    if sparse:
        covariance = scipy.sparse.csr_array(covariance, dtype=float) if is_matrix else covariance.toarray()
    variances = covariance.diagonal() if is_matrix else covariance.ravel()
    if variances.size == size and variances.min() == 0 < variances.max():
        return _Embedded(covariance if is_matrix else variances, np.flatnonzero(variances))
    return _matrix_root(covariance, sparse) if is_matrix else _Diagonal(Covariance(covariance, size, NAME).variances)


class _Embedded(Root):
    """The root of the parameters that are free. The others have no variance, and keep their initial mean."""

    def __init__(self, covariance: Any, free: np.ndarray) -> None:
        inner = covariance[free] if covariance.ndim == 1 else covariance[free][:, free]
        if (covariance != 0).sum() > (inner != 0).sum():
            raise ValueError(f"{NAME} is not positive semidefinite: a parameter with no variance has a covariance.")
        self._root, self._free = as_root(inner, len(free)), free
        self.shape = (covariance.shape[0], self._root.shape[1])

    def apply(self, block: Floats) -> Floats:
        return self._embed(self._root.apply(block))

    def apply_transpose(self, block: Floats) -> Floats:
        return self._root.apply_transpose(block[self._free])

    def solve(self, block: Floats) -> Floats:
        return self._root.solve(block[self._free])

    def solve_transpose(self, block: Floats) -> Floats:
        return self._embed(self._root.solve_transpose(block))

    def _embed(self, block: Floats) -> Floats:
        whole = np.zeros((self.shape[0], block.shape[1]), order="F")
        whole[self._free] = block
        return whole


def _matrix_root(matrix: Any, sparse: bool) -> Root:
    """Factorizing the correlations keeps the checks and the factor independent of units."""
    entries = as_floats(matrix.data, NAME) if sparse else matrix
    variances = Covariance(matrix.diagonal(), matrix.shape[0], NAME).variances
    if np.count_nonzero(entries) == len(variances):
        return _Diagonal(variances)
    deviations = np.sqrt(variances)
    scaling = scipy.sparse.diags(1 / deviations)
    correlation = scaling @ matrix @ scaling if sparse else matrix / deviations / deviations[:, None]
    asymmetry = abs(correlation - correlation.T)
    if asymmetry.max() > SYMMETRIC:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(f"{NAME} is not symmetric: entries [{i}, {j}] and [{j}, {i}] differ.")
    return _sparse_root(correlation, deviations) if sparse else _Dense(correlation, deviations)
