"""The objective: a linear mixed model's penalized restricted log-likelihood, and its maximization.

The steps are those of average-information REML (Gilmour, Thompson and Cullis, Biometrics 51, 1995), with bounds.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.optimize

from ..core.fields import Mask
from ..core.inputs import Floats
from .precision import Level, Projection, SharedPrecision, StackedPrecision, Traces
from .structures import Structure, Term

MAX_BACKTRACKS = 12
RIDGE = 1e-8  # terms that the readings cannot tell apart make the information singular
BLOCK_ENTRIES = 2**22  # of the working vectors that are projected at once


@dataclass(frozen=True)
class LinearMixedModel:
    """y_i = F_i (sum of the levels' effects) + noise. The structures add to the fixed covariances."""

    responses: Floats
    """Specimens × readings, with NaN in the gaps."""
    designs: Floats
    """Specimens × readings × coefficients. Without the first axis it is shared, and each reading has a free mean."""
    fixed_levels: list[Level]
    fixed_noise: Floats
    structures: Mapping[str, Structure] = field(default_factory=dict)
    noise_root: Floats | None = None
    """With a shared design: a factor of the noise's correlated part."""

    @cached_property
    def observed(self) -> Mask:
        return ~np.isnan(self.responses)

    @cached_property
    def levels(self) -> list[Level]:
        return [
            Level(level.groups, self._add_summands(level.covariance, index))
            for index, level in enumerate(self.fixed_levels)
        ]

    @cached_property
    def noise(self) -> Floats:
        """The variances, in one row or in a row for each specimen."""
        return np.atleast_2d(self._add_summands(self.fixed_noise, None))

    @cached_property
    def terms(self) -> list[Term]:
        return [term for structure in self.structures.values() for term in structure.terms]

    def split_parameters(self, values: Floats) -> dict[str, Floats]:
        """Return each structure's part of an array whose first axis runs over the terms."""
        ends = np.cumsum([len(structure.terms) for structure in self.structures.values()])
        return dict(zip(self.structures, np.split(values, ends[:-1]), strict=True))

    def move(self, step: Floats, informations: list[Floats]) -> Self:
        parts = self.split_parameters(step).items()
        return replace(self, structures={name: self.structures[name].move(part, informations) for name, part in parts})

    def fix_covariances(self, covariance: Floats, noise: Floats) -> Self:
        """Return the model with this covariance of the first level and this noise, and no parameters."""
        levels = [self.levels[0]._replace(covariance=covariance), *self.levels[1:]]
        return replace(self, fixed_levels=levels, fixed_noise=noise, structures={})

    def build_precision(self) -> SharedPrecision | StackedPrecision:
        if self.designs.ndim == 3:
            return StackedPrecision(self.designs, self.observed, self.levels, self.noise)
        root = self.designs[:, :0] if self.noise_root is None else self.noise_root
        return SharedPrecision(self.designs, self.observed, self.levels[0].covariance, self.noise[0], root)

    def _add_summands(self, fixed: Floats, level: int | None) -> Floats:
        return sum((term.values for term in self._summands if term.level == level), start=fixed)

    @cached_property
    def _summands(self) -> list[Term]:
        return [term for structure in self.structures.values() for term in structure.list_summands()]


class Likelihood:
    """The objective at one value of the parameters. Derivatives are computed at their first use."""

    def __init__(self, model: LinearMixedModel) -> None:
        self.model, self.precision = model, model.build_precision()
        self._projection = self.precision.project(np.nan_to_num(model.responses)[:, :, None])
        self.residuals = self._projection.residuals[:, :, 0]
        """P y."""
        self.scores = [scores[:, :, 0] for scores in self._projection.scores]
        self._penalties = [structure.compute_penalty() for structure in model.structures.values()]
        deviance = self.precision.log_determinant + self._projection.quadratic_form
        deviance += self.precision.observation_count * np.log(2 * np.pi)
        self.value = float(sum(penalty.value for penalty in self._penalties) - deviance / 2)

    @cached_property
    def traces(self) -> Traces:
        return self.precision.compute_traces()

    @cached_property
    def cell_precisions(self) -> Floats:
        """The diagonal of P for each cell: the reciprocal of its variance given all others. With a shared design it is
        the average over the column."""
        observed = self.model.observed
        return observed * self.traces.readings / (1 if self.model.designs.ndim == 3 else observed.sum(axis=0).clip(1))

    @cached_property
    def gradient(self) -> Floats:
        """½ (yᵀ P V_k P y − tr P V_k) for each term V_k, plus the penalty's."""
        slopes: dict[int | None, Floats] = {None: self.residuals**2 - self.cell_precisions}
        slopes |= {k: scores.T @ scores - self.traces.levels[k] for k, scores in enumerate(self.scores)}
        gradient = [np.sum(slopes[term.level] * term.values) / 2 for term in self.model.terms]
        return gradient + np.concatenate([penalty.gradient for penalty in self._penalties])

    @cached_property
    def information(self) -> Floats:
        """The average information ½ yᵀ P V_k P V_l P y, without the penalty's curvature."""
        terms = self.model.terms
        levels = [term.level for term in terms]
        factors = [self.residuals * t.values if t.level is None else self.scores[t.level] @ t.values for t in terms]
        information, width = np.zeros((len(terms), len(terms))), max(BLOCK_ENTRIES // self.residuals.size, 1)
        for start in range(0, len(terms), width):
            columns = slice(start, start + width)
            vectors = list(map(self._build_working_vector, factors[columns], levels[columns], strict=True))
            projection = self.precision.project(np.stack(vectors, axis=2), has_zero_mean=True)
            for level in set(levels):
                rows = [k for k in range(len(terms)) if levels[k] == level]
                information[rows, columns] = _pair_factors([factors[k] for k in rows], projection, level)
        return (information + information.T) / 4

    @cached_property
    def curvature(self) -> Floats:
        """The information with the penalty's."""
        return self.information + np.diag(np.concatenate([penalty.curvature for penalty in self._penalties]))

    def compute_step(self, model: LinearMixedModel | None = None) -> Floats:
        """Return the maximizer of the quadratic model within the bounds, which may be those of another `model`."""
        model = model or self.model
        diagonals = model.split_parameters(self.curvature.diagonal())
        bounds = np.concatenate([model.structures[name].compute_step_bounds(part) for name, part in diagonals.items()])
        is_free, step = ~np.isnan(bounds), np.zeros(len(bounds))
        scales, matrix = equilibrate(self.curvature[np.ix_(is_free, is_free)])
        values, vectors = np.linalg.eigh(matrix)
        roots, lowest = np.sqrt(values.clip(RIDGE)), bounds[is_free] * scales
        factor = (vectors * roots).T
        right = self.gradient[is_free] / scales @ vectors / roots - factor @ lowest
        step[is_free] = bounds[is_free] + scipy.optimize.nnls(factor, right, maxiter=30 * len(right))[0] / scales
        return step

    def _build_working_vector(self, factor: Floats, level: int | None) -> Floats:
        """Return V_k P y."""
        return factor if level is None else apply_designs(self.model.designs, factor[self.model.levels[level].groups])


def apply_designs(designs: Floats, coefficients: Floats) -> Floats:
    """Return each specimen's design times its row of coefficients."""
    return coefficients @ designs.T if designs.ndim == 2 else (designs @ coefficients[:, :, None])[:, :, 0]


def _pair_factors(factors: list[Floats], projection: Projection, level: int | None) -> Floats:
    return np.tensordot(np.array(factors), projection.residuals if level is None else projection.scores[level])


def equilibrate(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the roots of the diagonal, and the matrix scaled by them and made definite."""
    scales = np.sqrt(np.abs(matrix.diagonal())) + 1e-100
    return scales, matrix / scales / scales[:, None] + RIDGE * np.eye(len(scales))


def invert_information(information: Floats) -> Floats:
    scales, matrix = equilibrate(information)
    return np.linalg.inv(matrix) / scales / scales[:, None]


class Maximum(NamedTuple):
    likelihood: Likelihood
    step_count: int
    converged: bool


def maximize_likelihood(model: LinearMixedModel, tolerance: float, max_iterations: int) -> Maximum:
    """Return the maximum over the model's structures, starting from their values.

    It has converged when the next step is under 2 · `tolerance` standard errors, or changes the covariances by less
    than a tenth of `tolerance`.
    """
    likelihood = Likelihood(model)
    for step_count in range(max_iterations):
        step = likelihood.compute_step()
        limit = tolerance**2 * max(4, likelihood.precision.observation_count / 200)
        if step @ likelihood.curvature @ step <= limit or (better := _search_line(likelihood, step)) is None:
            return Maximum(likelihood, step_count, True)
        likelihood = better
    return Maximum(likelihood, max_iterations, False)


def _search_line(likelihood: Likelihood, step: Floats) -> Likelihood | None:
    """Return the first of the halved steps that raises the objective, or None if round-off hides the gain."""
    for damping in 0.5 ** np.arange(MAX_BACKTRACKS):
        with suppress(np.linalg.LinAlgError):  # a long step can leave a covariance singular
            trial = Likelihood(likelihood.model.move(damping * step, likelihood.traces.levels))
            if trial.value > likelihood.value:
                return trial
    return None
