"""A linear map as a dense matrix, and an SVD that survives rows and columns of very different size."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from ..core.inputs import Floats, as_floats
from ..core.progress import progress_bar

type MatrixLike = ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix | LinearOperator
MAX_ENTRIES = 10**8  # 0.8 GB, of which the factorization holds several copies


def as_matrix(A: MatrixLike, data: int) -> Floats:
    """A as an m×n array. A flat array is one row if there is one datum, and one column otherwise."""
    if np.prod(getattr(A, "shape", 1), dtype=float) > MAX_ENTRIES:
        raise ValueError(
            f"A has shape {np.shape(A)}, and the dense problem holds at most {MAX_ENTRIES:.0e} entries. "
            "Use fewer data, or give the problem to solve() as a hIPPYlib model."
        )
    if isinstance(A, LinearOperator):
        return _probe(A)
    matrix = as_floats(A.toarray() if hasattr(A, "toarray") else A, "A")
    if matrix.ndim > 2 or not matrix.size:
        raise ValueError(f"A must be a matrix with one row for each datum, but has shape {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix.reshape((-1, 1) if matrix.size == data > 1 else (1, -1))


def _probe(A: LinearOperator) -> Floats:
    """The matrix from min(m, n) products with unit vectors, and one more that checks them."""
    m, n = A.shape
    try:
        matrix = _images(A.rmatvec, m) if m < n else _images(A.matvec, n).T
    except NotImplementedError:  # no rmatvec
        matrix = _images(A.matvec, n).T
    x = np.random.default_rng(0).standard_normal(n)
    if (np.abs(A.matvec(x) - matrix @ x) > 1e-5 * (np.abs(matrix) @ np.abs(x)) + 1e-12 * np.abs(matrix).max()).any():
        raise ValueError(
            "A is not linear, or its rmatvec is not the transpose of its matvec. Correct it, and "
            "pass any constant term as offset."
        )
    return matrix


def _images(product: Callable[[Floats], Floats], count: int) -> Floats:
    rows = []
    with progress_bar("Applying A", "products", count) as bar:
        for index in range(count):
            rows.append(np.array(product(np.eye(1, count, index)[0])))  # it may reuse its output
            bar.update()
    return as_floats(rows, "A")


def graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, σ, V with matrix = U diag(σ) Vᵀ, for the σ above round-off, in descending order.

    A plain SVD errs by ε·σ₁ in every σ. Sorting, then QR with pivoting, grades the matrix from
    large to small, and the small σ keep their own relative accuracy.
    """
    tolerance = 8 * np.sqrt(max(matrix.shape)) * np.finfo(float).eps
    order = np.argsort(-np.abs(matrix).max(axis=0))
    # V is rebound at each stage, so that no more than two arrays of this size are ever alive.
    V = matrix.take(order, axis=1).T
    del matrix
    V, R, pivots = scipy.linalg.qr(V, mode="economic", pivoting=True, overwrite_a=True, check_finite=False)
    # What is left of a dependent row is round-off, yet if the row is heavy it can outweigh a light one.
    remainders = np.sqrt(np.cumsum(R[::-1] ** 2, axis=0))[::-1]
    R[remainders <= tolerance * remainders[0]] = 0

    # Divide and conquer is much the faster, but only QR iteration respects the grading.
    graded = abs(R[-1, len(R) - 1]) < 1e-5 * abs(R[0, 0])
    U, sigma, Wt = scipy.linalg.svd(R.T, full_matrices=False, lapack_driver="gesvd" if graded else "gesdd")
    rank = np.count_nonzero(sigma > tolerance * sigma[0])
    V = V @ Wt[:rank].T
    unsorted = np.empty_like(order)
    unsorted[order] = np.arange(len(order))
    return U[np.argsort(pivots), :rank], sigma[:rank], V.take(unsorted, axis=0)
