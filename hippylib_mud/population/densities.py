"""A fitted population's densities. Each has its own covariance of the coefficients, and a stationary one elsewhere."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..core.blocks import chunks, combine
from ..core.fields import Mask
from ..core.inputs import Floats, as_count
from ..core.parallel import rank_generator, require_memory
from ..core.protocols import Coordinates
from ..sampling.ensemble import Ensemble
from ..sampling.gaussian import LowRankGaussian
from .bootstrap import SmoothedBootstrap
from .components import CovarianceComponents
from .estimate import PopulationEstimate
from .statistics import sample_normal

UNCHANGED = 1e-4  # a relative change of variance that is not worth a direction
REDRAWS_PER_SOURCE, MAX_REDRAWS = 10, 60


class ConditionedGaussian(LowRankGaussian):
    """The Gaussian of `space`, with the coefficients' covariance changed from `stationary` to `covariance`."""

    def __init__(self, space: Coordinates, dual: Floats, stationary: Floats, covariance: Floats, mean: Floats) -> None:
        variances, vectors = scipy.linalg.eigh(covariance, stationary)
        is_changed = np.abs(variances - 1) > UNCHANGED
        variances, vectors = variances[is_changed].clip(1e-16), vectors[:, is_changed]
        super().__init__(space, space.from_dual(combine(dual, vectors)), 1 / variances, mean)
        self._to_scores = (vectors / np.sqrt(variances)).T

    def sample_given(self, coefficients: Floats, generator: np.random.Generator) -> Floats:
        """Return draws whose coefficients, about the mean, are these columns."""
        block = np.empty((len(self.centre), coefficients.shape[1]), order="F")
        for columns in chunks(block.shape[1]):
            scores = self._to_scores @ coefficients[:, columns]
            block[:, columns] = self.centre + self.draw(scores.shape[1], generator, scores)[0]
        return block

    def compute_mean_given(self, coefficients: Floats) -> Floats:
        return self.centre + self.shift(self._to_scores @ coefficients)

    def apply_covariance_given(self, covariance: Floats, dual: Floats) -> Floats:
        """Return the covariance of draws whose coefficients have `covariance`, times a block."""
        slopes = self.curvatures[:, None] ** -0.5 * self.space.layout.inner(self.primal_directions, dual)
        seen = self.shift(self._to_scores @ covariance @ self._to_scores.T @ slopes)
        return seen + self.covariance_given_scores(dual)


class NewSpecimens(NamedTuple):
    block: Floats
    coefficients: Floats
    """About the centre."""
    redrawn_count: int
    """How many of the first draws lay where the model has no solution."""


class Densities:
    """Every method is collective, and so is the first use of a property."""

    def __init__(
        self,
        initial: Coordinates,
        directions: Floats,
        centre: Floats,
        estimate: PopulationEstimate,
        dual: Floats | None,
    ) -> None:
        self.initial, self.directions, self.centre, self.estimate = initial, directions, centre, estimate
        self._dual = dual
        self.specimens: Ensemble | None = None

    @cached_property
    def dual(self) -> Floats:
        return self.initial.to_dual(self.directions) if self._dual is None else self._dual

    @cached_property
    def components(self) -> CovarianceComponents:
        components, stored = CovarianceComponents(self.initial, self.estimate.is_scalar), self.estimate.term_lengths
        lengths = np.array([term.length for term in components.terms])
        if lengths.shape != stored.shape or not np.allclose(lengths, stored, rtol=0.01, equal_nan=True):
            raise ValueError("This population was fitted with other correlation lengths than its prior now offers.")
        return components

    @cached_property
    def stationary_space(self) -> Coordinates:
        return self.components.combine_terms(self.estimate.term_weights)

    @cached_property
    def population(self) -> ConditionedGaussian:
        estimate, space = self.estimate, self.stationary_space
        return ConditionedGaussian(space, self.dual, estimate.stationary_covariance, estimate.covariance, self.centre)

    @cached_property
    def updated(self) -> ConditionedGaussian:
        return self.build_like_initial(self.estimate.updated_covariance)

    @cached_property
    def mean(self) -> ConditionedGaussian:
        return self.build_like_initial(self.estimate.mean_covariance)

    def build_like_initial(self, covariance: Floats) -> ConditionedGaussian:
        """Return the density with this covariance of the coefficients, and elsewhere the initial spread or the fitted
        one, whichever is wider."""
        weights = self.estimate.updated_weights
        space = self.components.combine_terms(weights) if weights.max(initial=0) > 1 else self.initial
        return ConditionedGaussian(space, self.dual, self.estimate.widened_covariance, covariance, self.centre)

    def create_generators(self, seed: int | None) -> tuple[np.random.Generator, np.random.Generator]:
        """Return this rank's own stream, and one that all ranks have."""
        seed = self.initial.layout.groups.seed(seed)
        return rank_generator(self.initial.comm, seed), np.random.default_rng(seed)

    def sample_specimens(self, n: int, seed: int | None, find_failures: Callable[[Floats], Mask]) -> NewSpecimens:
        """Return new specimens. If the model's domain is bounded, those that `find_failures` marks are drawn again.

        They keep their source for some attempts, so that specimens near the boundary keep their weight.
        """
        layout, n, (own, shared) = self.initial.layout, as_count(n, "n"), self.create_generators(seed)
        require_memory(layout.comm, n * layout.rows, f"{n} samples", "Draw them in batches with different seeds.")

        def draw(sources: np.ndarray) -> tuple[Floats, Floats]:
            coefficients = self._bootstrap.sample(sources, shared)
            coefficients += sample_normal(self.estimate.conditional_covariance, len(sources), shared)
            with layout.working():
                return self.population.sample_given(coefficients, own), coefficients

        sources = self._bootstrap.choose_sources(n, shared)
        block, coefficients = draw(sources)
        failed = np.flatnonzero(find_failures(block) if self.estimate.is_bounded else [])
        redrawn_count = len(failed)
        for attempt in range(1, MAX_REDRAWS + 1):
            if not failed.size:
                return NewSpecimens(block, coefficients, redrawn_count)
            if attempt % REDRAWS_PER_SOURCE == 0:
                sources[failed] = self._bootstrap.choose_sources(len(failed), shared)
            block[:, failed], coefficients[:, failed] = draw(sources[failed])
            failed = failed[find_failures(block[:, failed])]
        raise ValueError(f"The model cannot be solved at {len(failed)} of {n} samples, each drawn {MAX_REDRAWS} times.")

    @cached_property
    def _bootstrap(self) -> SmoothedBootstrap:
        return SmoothedBootstrap(self.estimate.specimen_means, self.estimate.principal_scores)
