"""A covariance given as a number, a vector of variances or a matrix."""

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike

from .inputs import Floats, as_floats, as_vector


class Covariance:
    """Γ = LLᵀ, checked to be symmetric positive definite. A diagonal Γ is never stored as a matrix.

    Each method takes a vector, or a block with one vector in each column.
    """

    def __init__(self, values: ArrayLike, size: int, name: str = "covariance") -> None:
        if scipy.sparse.issparse(values):
            sparse = scipy.sparse.coo_array(values)
            diagonal = sparse.shape == (size, size) and np.array_equal(sparse.row, sparse.col)
            values = sparse.diagonal() if diagonal else sparse.toarray()
        array = as_floats(values, name)
        full = size > 1 and array.shape == (size, size)
        if not full and array.size != 1 and array.squeeze().shape != (size,):
            raise ValueError(
                f"{name} has shape {array.shape}. Give one variance, {size} variances, or a {size}×{size} matrix."
            )
        self.size = size
        self.variances = np.broadcast_to(array.diagonal().copy() if full else as_vector(array, name), size)
        if (self.variances <= 0).any():
            first = int(np.argmax(self.variances <= 0))
            raise ValueError(
                f"{name} is not positive definite: every variance must be positive, "
                f"but variance {first} is {self.variances[first]:g}."
            )
        self._deviations = np.sqrt(self.variances)
        # Factorizing the correlations keeps the checks and the factor independent of units.
        self._correlation_factor = None
        if full and np.count_nonzero(array) > size:
            self._correlation_factor = _cholesky(array / self._deviations / self._deviations[:, None], name)

    @property
    def correlated(self) -> bool:
        return self._correlation_factor is not None

    def color(self, block: Floats, transpose: bool = False) -> Floats:
        """L · block, which turns white noise into draws from N(0, Γ); or Lᵀ · block."""
        factor = self._correlation_factor
        if factor is None:
            return (block.T * self._deviations).T
        if transpose:
            return factor.T @ (block.T * self._deviations).T
        return ((factor @ block).T * self._deviations).T

    def whiten(self, block: Floats, transpose: bool = False) -> Floats:
        """L⁻¹ · block, which measures in standard deviations; or L⁻ᵀ · block."""
        factor = self._correlation_factor
        if factor is not None and transpose:
            block = scipy.linalg.solve_triangular(factor, block, trans="T", lower=True, check_finite=False)
        block = (block.T / self._deviations).T
        if factor is not None and not transpose:
            block = scipy.linalg.solve_triangular(factor, block, lower=True, check_finite=False)
        return block


def _cholesky(correlation: Floats, name: str) -> Floats:
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > 1e-6:  # leaves room for a matrix stored in single precision
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(f"{name} is not symmetric: entries [{i}, {j}] and [{j}, {i}] differ.")
    try:
        factor = scipy.linalg.cholesky(correlation, lower=True, check_finite=False)
        # A singular matrix can slip through on round-off.
        if factor.diagonal().min() ** 2 > 10 * len(factor) * np.finfo(float).eps:
            return factor
    except scipy.linalg.LinAlgError:
        pass
    raise ValueError(
        f"{name} is not positive definite: some combination of its entries has no variance, or a "
        "negative one. Remove dependent entries, or add a variance to its diagonal."
    )
