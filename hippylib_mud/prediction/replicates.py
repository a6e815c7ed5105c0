"""Quasi-random replicates of a quantity's distribution, and the standard variates that generate them."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.special
import scipy.stats

from ..core.inputs import Floats
from .shapes import EmpiricalShape, LognormalShape, bend_scores, divide_scores, unbend_scores
from .ties import StepShape
from .uncertainty import SHIFT_FREEDOM

QuantityShape = LognormalShape | EmpiricalShape | StepShape

REPLICATE_COUNT = 2048


class Pivots(NamedTuple):
    """A column for each replicate's standard variates."""

    specimen_mean: Floats
    specimen_variance: Floats
    skew: Floats
    shift: Floats
    noise_mean: Floats
    noise_variance: Floats
    sample_mean: Floats
    sample_variance: Floats
    sample_quantile: Floats
    weight_rank: Floats
    failure_rank: Floats


@cache
def compute_pivots(specimen_count: float, noise_freedom: float) -> Pivots:
    uniform = scipy.stats.qmc.Sobol(len(Pivots._fields), rng=0).random(REPLICATE_COUNT).T[:, :, None]
    levels = Pivots(*uniform)

    def compute_variance_ratio(freedom: float, level: Floats) -> Floats:
        return freedom / scipy.special.chdtri(freedom, level) if np.isfinite(freedom) else np.ones_like(level)

    return Pivots(*scipy.special.ndtri(uniform))._replace(
        specimen_variance=compute_variance_ratio(specimen_count - 1, levels.specimen_variance),
        noise_variance=compute_variance_ratio(noise_freedom, levels.noise_variance),
        shift=scipy.special.stdtrit(SHIFT_FREEDOM, levels.shift),
        weight_rank=levels.weight_rank,
        failure_rank=levels.failure_rank,
    )


@dataclass(frozen=True)
class Replicates:
    """Distributions with the quantiles centre + shift + stretch · (shape(location + scale · skewed z) − centre).

    Arrays have a row for each replicate and a column for each entry, or broadcast to that.
    """

    shape: QuantityShape
    centre: Floats
    location: Floats
    scale: Floats
    skew: Floats
    rank_error: Floats
    """The Monte Carlo error of an empirical quantile's score that is no change of location, scale or skew."""
    shift: Floats
    stretch: Floats

    def compute_quantiles(self, scores: Floats) -> Floats:
        return self._shift_values(self.shape.compute_values(scores))

    def compute_shape_scores(self, score: Floats) -> Floats:
        """Return the score on the shape that each replicate has at this score of its own."""
        return self.location + self.rank_error + self.scale * (bend_scores(score, self.skew) - self.skew / 2)

    def compute_own_scores(self, scores: Floats) -> Floats:
        """Return the inverse of `compute_shape_scores`."""
        return unbend_scores(
            divide_scores(scores - self.location - self.rank_error, self.scale) + self.skew / 2, self.skew
        )

    def locate_values(self, values: Floats) -> Floats:
        """Return the inverse of `compute_quantiles`."""
        return self.shape.compute_scores(
            values - self.shift - (1 - 1 / self.stretch) * (values - self.shift - self.centre)
        )

    def compute_moments(self) -> tuple[Floats, Floats]:
        mean, deviation = self.shape.compute_moments(self.location, self.scale)
        return self._shift_values(mean), self.stretch * deviation

    def _shift_values(self, values: Floats) -> Floats:
        return values + self.shift + (self.stretch - 1) * (values - self.centre)
