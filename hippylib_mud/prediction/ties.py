"""Quantities whose samples have ties, so that their distribution has point masses."""

from dataclasses import dataclass

import numpy as np
import scipy.special

from ..core.inputs import Floats
from .shapes import EmpiricalShape


@dataclass(frozen=True)
class StepShape:
    """The empirical distribution function for the columns with ties. Beyond the samples, and elsewhere, `smooth`."""

    smooth: EmpiricalShape
    ordered: Floats
    """The samples, with each column sorted."""
    has_ties: np.ndarray

    def compute_values(self, scores: Floats) -> Floats:
        smooth, count = self.smooth.compute_values(scores), len(self.ordered)
        indices = np.broadcast_to((count * scipy.special.ndtr(scores)).astype(int).clip(0, count - 1), smooth.shape)
        steps = np.take_along_axis(self.ordered, indices, axis=0)
        steps = np.where(indices == 0, np.minimum(steps, smooth), steps)
        steps = np.where(indices == count - 1, np.maximum(steps, smooth), steps)
        return np.where(self.has_ties, steps, smooth)

    def compute_scores(self, values: Floats) -> Floats:
        smooth, count = self.smooth.compute_scores(values), len(self.ordered)
        ranks = compute_ranks(self.ordered, values)
        steps = scipy.special.ndtri(ranks.clip(1, count - 1) / count)
        steps = np.where(ranks == 0, np.minimum(steps, smooth), steps)
        steps = np.where(ranks == count, np.maximum(steps, smooth), steps)
        return np.where(self.has_ties, steps, smooth)

    def compute_moments(self, location: Floats | float, scale: Floats | float) -> tuple[Floats, Floats]:
        return self.smooth.compute_moments(location, scale)

    def correct_continuity(self, thresholds: Floats) -> Floats:
        """Return each threshold moved to the midpoint of the two samples around it, in the columns with ties."""
        ranks, count = compute_ranks(self.ordered, thresholds[None]), len(self.ordered)
        neighbours = np.take_along_axis(self.ordered, np.vstack([ranks - 1, ranks]).clip(0, count - 1), axis=0)
        return np.where(self.has_ties & (ranks[0] > 0) & (ranks[0] < count), neighbours.mean(axis=0), thresholds)


def compute_ranks(ordered: Floats, values: Floats) -> np.ndarray:
    """Return for each value the number of samples in its column that are at most that value."""
    return np.column_stack(
        [np.searchsorted(column, queries, side="right") for column, queries in zip(ordered.T, values.T, strict=True)]
    )


def compute_binomial_bound(fraction: Floats, trial_count: float, level: float, side: int) -> Floats:
    """Return the bound of Clopper and Pearson (1934) on a probability: the upper for `side` 1, the lower for −1."""
    successes, failures = trial_count * fraction + (side > 0), trial_count * (1 - fraction) + (side < 0)
    return np.where(
        successes <= 0, 0.0, np.where(failures <= 0, 1.0, scipy.special.betaincinv(successes, failures, level))
    )
