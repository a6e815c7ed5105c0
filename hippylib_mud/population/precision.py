"""The projected precision P of a linear mixed model y_i = F_i (sum of the levels' effects) + noise.

P y is V⁻¹ times the residual from the estimated mean. Blocks have the shape specimens × readings × columns, and no
readings × readings matrix is formed. Both classes eliminate the random effects by Woodbury's identity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from ..core.fields import Mask
from ..core.inputs import Floats

MEAN_TOLERANCE = 1e-6  # of the conjugate gradients for the mean; the likelihood's error is its square


class Level(NamedTuple):
    """Random effects that are independent between groups."""

    groups: np.ndarray
    """The group of each specimen, numbered from 0. Each group lies within one group of the next level."""
    covariance: Floats


class Projection(NamedTuple):
    """P times a block."""

    residuals: Floats
    scores: list[Floats]
    """For each level, Fᵀ P y summed within each group. The level's covariance maps them to its effects."""
    quadratic_form: float
    """yᵀ P y, as a sum of squares."""


class Traces(NamedTuple):
    """What tr(P ∂V) needs."""

    levels: list[Floats]
    """For each level, Fᵀ P F summed over its groups."""
    readings: Floats
    """The diagonal of P: a row for each specimen, or one row of sums if they share their noise."""


def eliminate_level(information: Floats, covariance: Floats) -> tuple[Floats, float]:
    """Return T = (I + H S)⁻¹ for a stack of H, and the sum of log det(I + H S).

    Integrating out an effect with covariance S turns the information H into T H, and the score g into T g.
    """
    matrices = np.eye(len(covariance)) + information @ covariance
    return np.linalg.inv(matrices), float(np.linalg.slogdet(matrices)[1].sum())


class StackedPrecision:
    """For specimens with their own designs and noise, in nested levels. The mean is the last level's effect."""

    def __init__(self, designs: Floats, observed: Mask, levels: Sequence[Level], noise: Floats) -> None:
        self._designs, self._levels, self._weights = designs, levels, observed / noise
        self.observation_count = float(observed.sum())
        self.log_determinant = float(np.sum(observed * np.log(noise)))
        self.transfers: list[Floats] = []
        self._parents: list[np.ndarray] = []
        self._informations: list[Floats] = []
        information = designs.mT @ (self._weights[:, :, None] * designs)
        members = np.arange(len(observed))
        for level in levels:
            parents = np.zeros(members.max() + 1, dtype=int)
            parents[members], members = level.groups, level.groups
            information = _sum_groups(information, parents)
            transfer, log_determinant = eliminate_level(information, level.covariance)
            information = transfer @ information
            self.log_determinant += log_determinant
            self.transfers.append(transfer)
            self._parents.append(parents)
            self._informations.append(information)

    def project(self, block: Floats, has_zero_mean: bool = False) -> Projection:
        """Return P · block. The block must be finite in the gaps, where it is ignored."""
        score, scores = self._designs.mT @ (self._weights[:, :, None] * block), []
        for transfer, parents in zip(self.transfers, self._parents, strict=True):
            scores.append(score := transfer @ _sum_groups(score, parents))
        effects, quadratic_form = np.zeros_like(score), 0.0
        for index, level in reversed(list(enumerate(self._levels))):
            scores[index] = scores[index] - self._informations[index] @ effects
            own_effects = level.covariance @ scores[index]
            quadratic_form += float(np.vdot(own_effects, scores[index]))
            effects = (effects + own_effects)[self._parents[index]]
        errors = block - self._designs @ effects
        residuals = self._weights[:, :, None] * errors
        return Projection(residuals, scores, float(quadratic_form + np.vdot(errors, residuals)))

    def compute_traces(self) -> Traces:
        """Return the traces, from the posterior covariance of each group's total effect."""
        posterior, traces = np.zeros_like(self._informations[-1]), []
        for index, level in reversed(list(enumerate(self._levels))):
            information, transfer = self._informations[index], self.transfers[index]
            traces.append(np.sum(information - information @ posterior @ information, axis=0))
            posterior = (level.covariance @ transfer + transfer.mT @ posterior @ transfer)[self._parents[index]]
        leverages = self._weights * np.sum(self._designs @ posterior * self._designs, axis=2)
        return Traces(traces[::-1], self._weights * (1 - leverages).clip(0))


def _sum_groups(stack: Floats, groups: np.ndarray) -> Floats:
    if np.array_equal(groups, np.arange(len(groups))):
        return stack
    sums = np.zeros((groups.max() + 1, *stack.shape[1:]))
    np.add.at(sums, groups, stack)
    return sums


class SharedPrecision:
    """For specimens that share one design and one noise, apart from their gaps, which are low-rank downdates.

    Each reading has a free mean, unless there is only one specimen. The log determinant is weighted by (N − 1)/N,
    which with no gaps is the restricted likelihood exactly. Whitened, a complete specimen's precision is I − Z Zᵀ.
    """

    def __init__(self, design: Floats, observed: Mask, covariance: Floats, noise: Floats, noise_root: Floats) -> None:
        """The noise has the covariance diag(`noise`) + `noise_root` `noise_root`ᵀ."""
        has_readings, is_read = observed.any(axis=1), observed.any(axis=0)
        self._observed, self._design, self._count = observed, design, int(has_readings.sum())
        self._weights = (is_read / np.sqrt(noise))[:, None]
        self._root = scipy.linalg.cholesky(covariance, lower=True)
        self._signal = self._weights * np.hstack([design @ self._root, noise_root])
        self._factor = scipy.linalg.cholesky(np.eye(self._signal.shape[1]) + self._signal.T @ self._signal, lower=True)
        self._Z = np.ascontiguousarray(scipy.linalg.solve_triangular(self._factor, self._signal.T, lower=True).T)
        gaps = ~observed & is_read & has_readings[:, None]
        self._gaps = {int(i): _GapPrecision(self._Z, np.flatnonzero(gaps[i])) for i in np.flatnonzero(gaps.any(axis=1))}
        self._share = 1 - (self._count > 1) / self._count
        self.observation_count = self._share * float(observed.sum())
        self.log_determinant = self._share * float(
            observed.sum(axis=0) @ np.log(noise)
            + 2 * self._count * np.log(self._factor.diagonal()).sum()
            + sum(gap.log_determinant for gap in self._gaps.values())
        )

    def project(self, block: Floats, has_zero_mean: bool = False) -> Projection:
        """Return P · block. The block must be finite in the gaps, where it is ignored."""
        if self._count > 1 and not has_zero_mean:
            block = block - self.estimate_mean(block[:, :, 0])[:, None]
        whitened = np.ascontiguousarray((self._observed[:, :, None] * self._weights * block).mT)
        if self._gaps:
            components = _multiply_rows(whitened, self._Z)
            for i, gap in self._gaps.items():
                whitened[i][:, gap.indices] = gap.solve(self._Z[gap.indices] @ components[i].T).T
        projected = whitened - _multiply_rows(_multiply_rows(whitened, self._Z), self._Z.T)
        residuals = projected * (self._observed * self._weights.T)[:, None]
        scores = _multiply_rows(residuals, self._design)
        return Projection(residuals.mT, [scores.mT], float(np.vdot(whitened, projected)))

    def estimate_mean(self, table: Floats) -> Floats:
        """Return the generalized least-squares mean of each reading: the solution of Σ P_i (y_i − mean) = 0."""
        mean = np.sum(self._observed * table, axis=0) / self._observed.sum(axis=0).clip(1)
        if not self._gaps:
            return mean
        weights = np.where(self._weights[:, 0] > 0, self._weights[:, 0], 1)

        def project(vector: Floats) -> Floats:
            return vector - self._Z @ (vector @ self._Z)

        def apply(vector: Floats) -> Floats:
            projected, imputed = project(vector), np.zeros_like(vector)
            for gap in self._gaps.values():
                imputed[gap.indices] += gap.solve(projected[gap.indices])
            return self._count * projected - project(imputed)

        def precondition(vector: Floats) -> Floats:
            return (vector + self._signal @ (vector @ self._signal)) / self._count

        system, inverse = (
            scipy.sparse.linalg.LinearOperator((len(mean),) * 2, operator, dtype=float)
            for operator in (apply, precondition)
        )
        right = self.project((table - mean)[:, :, None], has_zero_mean=True).residuals.sum(axis=0)[:, 0] / weights
        return mean + scipy.sparse.linalg.cg(system, right, rtol=MEAN_TOLERANCE, maxiter=500, M=inverse)[0] / weights

    def compute_traces(self) -> Traces:
        """Return the traces, from Σ P_i = N P − P Ω P, where Ω sums the inverses of P's blocks in the gaps."""
        Z, size = self._Z, len(self._root)
        omega_Z, omega_diagonal = np.zeros_like(Z), np.zeros(len(Z))
        for gap in self._gaps.values():
            product, diagonal = gap.multiply_factor()
            omega_Z[gap.indices] += product
            omega_diagonal[gap.indices] += diagonal
        lost = Z.T @ omega_Z
        readings = self._count - omega_diagonal - np.sum(Z * (self._count * Z - 2 * omega_Z + Z @ lost), axis=1)
        inverse_root = scipy.linalg.solve_triangular(self._root, np.eye(size), lower=True)
        padded = np.pad(inverse_root, [(0, Z.shape[1] - size), (0, 0)])
        X = scipy.linalg.solve_triangular(self._factor, padded, lower=True)  # P F = Z X
        level = (self._count * (self._weights * self._design).T @ Z - X.T @ lost) @ X
        return Traces([self._share * (level + level.T) / 2], self._share * self._weights.T**2 * readings.clip(0))

    def compute_imputation_variance(self) -> Floats:
        """Return each reading's conditional variance given the specimen's others, summed over its gaps."""
        variances = np.zeros(len(self._Z))
        for gap in self._gaps.values():
            variances[gap.indices] += gap.multiply_factor()[1] / self._weights[gap.indices, 0] ** 2
        return variances


def _multiply_rows(stack: Floats, matrix: Floats) -> Floats:
    """Return stack @ matrix, in one matrix product."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])


class _GapPrecision:
    """The block of I − Z Zᵀ in one specimen's gaps, inverted in the smaller of its two dimensions."""

    def __init__(self, Z: Floats, indices: np.ndarray) -> None:
        self._Z, self.indices, self._is_tall = Z, indices, len(indices) > Z.shape[1]
        rows = Z[indices]
        matrix = -(rows.T @ rows if self._is_tall else rows @ rows.T)
        matrix.flat[:: len(matrix) + 1] += 1
        factor, status = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError("The precision of a specimen's gaps is not positive definite.")
        self.log_determinant = 2 * np.log(factor.diagonal()).sum()
        self._inverse_factor = scipy.linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]

    def solve(self, block: Floats) -> Floats:
        if not self._is_tall:
            return self._solve_small(block)
        rows = self._Z[self.indices]
        return block + rows @ self._solve_small(rows.T @ block)

    def multiply_factor(self) -> tuple[Floats, Floats]:
        """Return the block's inverse times the gaps' rows of Z, and that inverse's diagonal."""
        rows = self._Z[self.indices]
        if not self._is_tall:
            return self._solve_small(rows), np.einsum("ij,ij->j", self._inverse_factor, self._inverse_factor)
        product = rows @ (self._inverse_factor.T @ self._inverse_factor)
        return product, 1 + np.einsum("ij,ij->i", product, rows)

    def _solve_small(self, block: Floats) -> Floats:
        return self._inverse_factor.T @ (self._inverse_factor @ block)
