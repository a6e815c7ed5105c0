"""Data-consistent inversion for Q(λ) = Aλ + b with Gaussian initial and observed densities.

With Γ = LLᵀ and z = L⁻¹(λ − λ̄), the SVD L_obs⁻¹ A L = U diag(σ) Vᵀ splits the problem into
independent directions. AΓAᵀ is never formed, since that would square the condition number.
"""

import warnings
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..core.covariance import Covariance
from ..core.inputs import Floats, as_count, as_vector
from ..core.labels import (
    Labels,
    align_square,
    align_vector,
    column_labels,
    entry_labels,
    leading,
    row_labels,
    square_labels,
)
from ..core.spectrum import Predictability, PredictabilityWarning, Rank, as_rank, curvatures, cut, filter_factors
from .operators import MatrixLike, as_matrix, graded_svd

MAX_COVARIANCE_SIZE = 20_000  # 3.2 GB


class LinearGaussianProblem:
    """The updated density and the Bayesian posterior of a linear map, from one SVD.

    Labelled inputs are matched by their labels. Results are in the order of A's columns, which is that of
    `initial_mean` if A has no labels.

    Args:
        A: The m×n map: dense, sparse or a SciPy `LinearOperator`.
        initial_mean, observed_mean: Vectors of n and m entries, or one number for all.
        initial_covariance, observed_covariance: One variance, a vector of them, or a matrix.
        offset: The b in Aλ + b.
        rank: The directions in which to match the observed density: "full" for all, None for
            those predicted wider than observed, or a number of leading ones.
    """

    def __init__(
        self,
        A: MatrixLike,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
        observed_mean: ArrayLike,
        observed_covariance: ArrayLike,
        offset: ArrayLike = 0.0,
        rank: Rank = "full",
    ) -> None:
        self._A = as_matrix(A, as_vector(align_vector(observed_mean, "observed_mean", None), "observed_mean").size)
        m, n = self._A.shape
        choice = as_rank(rank, m)
        rows, columns = _axes(A, m)
        data = leading(
            rows,
            entry_labels(observed_mean, "observed_mean"),
            square_labels(observed_covariance, "observed_covariance"),
            entry_labels(offset, "offset"),
        )
        self._parameters = leading(
            columns, entry_labels(initial_mean, "initial_mean"), square_labels(initial_covariance, "initial_covariance")
        )
        self._mean = _filled(initial_mean, "initial_mean", n, "column", self._parameters)
        self._target = _filled(observed_mean, "observed_mean", m, "row", data) - _filled(
            offset, "offset", m, "row", data
        )
        self._initial = _covariance(initial_covariance, "initial_covariance", n, self._parameters)
        self._observed = _covariance(observed_covariance, "observed_covariance", m, data)

        U, sigma, self._V = graded_svd(self._observed.whiten(self._initial.color(self._A.T, transpose=True).T))
        if not sigma.size:
            raise ValueError("A is zero, so the output is constant and says nothing about the parameters.")
        self.singular_values = sigma
        self.rank = cut(sigma, choice)
        self._exact_fit = -U.T @ self._residual(self._mean) / sigma  # z in the columns of V
        step = filter_factors(sigma, self.rank) * self._exact_fit
        self.predictability = Predictability.assess(sigma, self.rank, m, float(step @ step))
        if self.predictability.too_wide:
            warnings.warn(
                f"In {self.predictability.too_wide} of {self.rank} directions the observed density is wider "
                f"than the predicted one (smallest σ = {sigma[self.rank - 1]:.2g}), so predictability fails "
                "and noise is amplified. Widen initial_covariance, or pass rank=None to leave them out.",
                PredictabilityWarning,
                stacklevel=2,
            )

    @property
    def mud_point(self) -> Floats:
        """The mean and maximizer of the updated density."""
        return self._point(self.rank)

    @property
    def map_point(self) -> Floats:
        """The mean and maximizer of the Bayesian posterior."""
        return self._point(0)

    @cached_property
    def updated_covariance(self) -> Floats:
        """The n×n covariance of the updated density, formed on first use."""
        return self._covariance(posterior=False)

    @cached_property
    def posterior_covariance(self) -> Floats:
        """The n×n covariance of the Bayesian posterior, formed on first use."""
        return self._covariance(posterior=True)

    def sample(self, count: int, seed: int | None = 0, posterior: bool = False) -> Floats:
        """`count` draws from the updated density, or from the posterior, one in each row."""
        center = self.map_point if posterior else self.mud_point
        noise = np.random.default_rng(seed).standard_normal((as_count(count, "count"), len(self._mean)))
        return center + self._initial.color(self._shrink(noise.T, posterior)).T

    def cost(self, point: ArrayLike) -> float:
        """J = ½‖Aλ + b − y‖²_{Γ_obs⁻¹} + ½‖λ − λ̄‖²_R, least at the MUD point. Rank 0 makes it Bayes's."""
        point = self._vector(point, "point")
        residual, penalized = self._residual(point), self._penalized(point - self._mean)
        return float(residual @ residual + penalized @ penalized) / 2

    def gradient(self, point: ArrayLike) -> Floats:
        """∇J at `point`."""
        point = self._vector(point, "point")
        return self._pull_back(self._residual(point), point - self._mean)

    def hessian_product(self, direction: ArrayLike) -> Floats:
        """∇²J · direction, which is the same at every point."""
        direction = self._vector(direction, "direction")
        return self._pull_back(self._observed.whiten(self._A @ direction), direction)

    def _vector(self, values: ArrayLike, name: str) -> Floats:
        return as_vector(align_vector(values, name, self._parameters), name, len(self._mean))

    def _residual(self, point: Floats) -> Floats:
        return self._observed.whiten(self._A @ point - self._target)

    def _penalized(self, step: Floats) -> Floats:
        """The part of L⁻¹ · step on which the initial density still acts; its square is ‖step‖²_R."""
        z, kept = self._initial.whiten(step), self._V[:, : self.rank]
        return z - kept @ (kept.T @ z)

    def _pull_back(self, residual: Floats, step: Floats) -> Floats:
        """Aᵀ L_obs⁻ᵀ · residual + R · step."""
        misfit = self._A.T @ self._observed.whiten(residual, transpose=True)
        return misfit + self._initial.whiten(self._penalized(step), transpose=True)

    def _point(self, rank: int) -> Floats:
        factors = filter_factors(self.singular_values, rank)
        return self._mean + self._initial.color(self._V @ (factors * self._exact_fit))

    def _shrink(self, block: Floats, posterior: bool) -> Floats:
        """S · block, where the symmetric S turns the initial spread of z into its final spread."""
        # A direction that the update drops keeps its initial spread; Bayes narrows them all.
        sigma = self.singular_values
        curvature = curvatures(sigma, 0) if posterior else curvatures(sigma, self.rank)[: self.rank]
        V, deviations = self._V[:, : len(curvature)], curvature[:, None] ** -0.5
        return block + V @ ((deviations - 1) * (V.T @ block))

    def _covariance(self, posterior: bool) -> Floats:
        """L S S Lᵀ. Subtracting a low-rank term from Γ would lose a tiny variance to cancellation."""
        n = len(self._mean)
        if n > MAX_COVARIANCE_SIZE:
            raise ValueError(
                f"A covariance matrix is formed for at most {MAX_COVARIANCE_SIZE} parameters, not {n}. "
                "Estimate the entries that you need from sample()."
            )
        root = self._shrink(self._initial.color(np.eye(n), transpose=True), posterior)
        matrix = self._initial.color(self._shrink(root, posterior))
        return (matrix + matrix.T) / 2

    def __repr__(self) -> str:
        (m, n), sigma = self._A.shape, self.singular_values
        return (
            f"LinearGaussianProblem: {m} data, {n} parameters, rank {self.rank}, "
            f"σ from {sigma[0]:.3g} to {sigma[-1]:.3g}\n  {self.predictability}"
        )


def _axes(A: MatrixLike, rows: int) -> tuple[Labels | None, Labels | None]:
    """The labels of A's rows and columns. A series is one row or one column."""
    if rows == 1 and not column_labels(A, "A"):
        return None, row_labels(A, "A")
    return row_labels(A, "A"), column_labels(A, "A")


def _covariance(values: ArrayLike, name: str, size: int, labels: Labels | None) -> Covariance:
    return Covariance(align_square(values, name, labels), size, name)


def _filled(values: ArrayLike, name: str, size: int, side: str, labels: Labels | None) -> Floats:
    values = align_vector(values, name, labels)
    vector = as_vector(values, name)
    if np.ndim(values) and vector.size != size:
        raise ValueError(f"{name} has {vector.size} entries, but needs one for each {side} of A, which has {size}.")
    return np.broadcast_to(vector, size)
