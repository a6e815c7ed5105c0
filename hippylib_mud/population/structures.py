"""Parameterizations of a covariance. Each is immutable, and a step along its `terms` gives another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..core.fields import Mask
from ..core.inputs import Floats

MAX_DECREASE = 10  # the factor by which a well-determined weight may fall in one step
INITIAL_PREFERENCE = 2  # the weight of the penalty on a field's other lengths, in readings
NEAR_ZERO = 2  # standard errors from which a weight may step to zero
# The weight of an unstructured covariance's penalty, in specimens. It moves a well-determined variance by 0.1/N.
UNSTRUCTURED_PENALTY = 0.1
MAX_RELATIVE_STEP = 1e4


class Term(NamedTuple):
    """A derivative of the covariance V: of one level's random effects, or of the noise variances."""

    values: Floats
    """A matrix; for the noise, variances in one row or in a row for each specimen."""
    level: int | None = 0
    """None for the noise."""


class Penalty(NamedTuple):
    value: float
    gradient: Floats
    curvature: Floats
    """A positive diagonal that stands for minus the Hessian."""


class Structure(Protocol):
    @property
    def terms(self) -> list[Term]:
        """The derivative with respect to each parameter."""

    def list_summands(self) -> list[Term]:
        """Return what the structure adds to the covariance."""

    def compute_penalty(self) -> Penalty:
        """Return what it adds to the log-likelihood."""

    def compute_step_bounds(self, information: Floats) -> Floats:
        """Return each parameter's lowest step, given the information's diagonal. NaN holds a parameter fixed."""

    def move(self, step: Floats, informations: list[Floats]) -> Self:
        """Return the structure after the step. `informations` has what the readings tell of each level's effects."""


@dataclass(frozen=True)
class WeightedSum:
    """Variance components: Σ θ_k V_k, with θ ≥ 0."""

    terms: list[Term]
    weights: Floats
    is_free: Mask | bool = True

    def list_summands(self) -> list[Term]:
        return [Term(w * term.values, term.level) for w, term in zip(self.weights, self.terms, strict=True) if w]

    def compute_penalty(self) -> Penalty:
        return Penalty(0.0, np.zeros(len(self.terms)), np.zeros(len(self.terms)))

    def compute_step_bounds(self, information: Floats) -> Floats:
        may_vanish = self.weights**2 * information < NEAR_ZERO**2
        return np.where(self.is_free, -self.weights * np.where(may_vanish, 1, 1 - 1 / MAX_DECREASE), np.nan)

    def move(self, step: Floats, informations: list[Floats]) -> Self:
        return replace(self, weights=(self.weights + step).clip(0))


@dataclass(frozen=True, kw_only=True)
class FieldMixture(WeightedSum):
    """Each field's initial covariance and its variants of other lengths, all at the initial pointwise variance.

    A field whose weights sum to t has the penalty 2 log(θ_initial / t) + ½ log t − log(1 + t).
    Among equally likely fits it selects the initial length, and a field that no sensor sees gets t = 1.
    """

    fields: np.ndarray
    """The field of each term. A field's first term is its initial covariance."""

    @property
    def is_initial(self) -> Mask:
        return np.diff(self.fields, prepend=-1) > 0

    def compute_penalty(self) -> Penalty:
        totals, initial = np.bincount(self.fields, self.weights), self.weights[self.is_initial]
        reciprocals = self.is_initial / initial[self.fields]
        return Penalty(
            float(np.sum(INITIAL_PREFERENCE * np.log(initial / totals) + np.log(totals) / 2 - np.log1p(totals))),
            INITIAL_PREFERENCE * reciprocals - ((INITIAL_PREFERENCE - 0.5) / totals + 1 / (1 + totals))[self.fields],
            np.abs(INITIAL_PREFERENCE * reciprocals**2 - (INITIAL_PREFERENCE - 0.5) / totals[self.fields] ** 2),
        )

    def compute_step_bounds(self, information: Floats) -> Floats:
        return super().compute_step_bounds(np.where(self.is_initial, np.inf, information))


@dataclass(frozen=True)
class Unstructured:
    """Any positive definite T = L Lᵀ, in coordinates in which the initial covariance is the identity.

    Its terms are L E Lᵀ for an orthonormal basis E of the symmetric matrices, so steps are affine invariant. The
    penalty, a multiple of ½ log det T − log det(T₀ + T), keeps T definite and gives T = T₀ where no sensor sees.
    """

    root: Floats
    default_root: Floats
    """That of T₀."""
    level: int = 0

    @cached_property
    def _basis(self) -> Floats:
        rows, columns = np.triu_indices(len(self.root))
        basis, numbers = np.zeros((len(rows), *self.root.shape)), np.arange(len(rows))
        basis[numbers, rows, columns] = basis[numbers, columns, rows] = np.where(rows == columns, 1, np.sqrt(0.5))
        return basis

    @cached_property
    def terms(self) -> list[Term]:
        return [Term(matrix, self.level) for matrix in self.root @ self._basis @ self.root.T]

    def list_summands(self) -> list[Term]:
        return [Term(self.root @ self.root.T, self.level)]

    def compute_penalty(self) -> Penalty:
        _, sigma, rows = np.linalg.svd(np.linalg.solve(self.default_root, self.root))
        gradient = np.tensordot(self._basis, rows.T * (0.5 - sigma**2 / (1 + sigma**2)) @ rows)
        value = float(np.sum(np.log(sigma) - np.log1p(sigma**2)))
        weight = UNSTRUCTURED_PENALTY
        return Penalty(weight * value, weight * gradient, np.full(len(gradient), weight / 2))

    def compute_step_bounds(self, information: Floats) -> Floats:
        return np.full(len(information), -MAX_RELATIVE_STEP)

    def move(self, step: Floats, informations: list[Floats]) -> Self:
        """Multiply L by a triangular matrix, with the best determined column first: that can rotate a nearly singular
        T in one step. A pivot falls by Newton's step in its reciprocal, so it stays positive."""
        change = np.tensordot(step, self._basis, 1)
        pivots = (1 + np.abs(change.diagonal())) ** (np.sign(change.diagonal()) / 2)
        root = self.root @ ((np.eye(len(change)) + np.tril(change, -1)) * pivots)
        return replace(self, root=root @ np.linalg.eigh(root.T @ informations[self.level] @ root)[1][:, ::-1])
