"""Regressing a quantity on the samples' leading scores, whose exact mean is 0 and covariance is I."""

from typing import NamedTuple

import numpy as np

from ..core.inputs import TINY, Floats
from .shapes import MAX_CURVATURE, LognormalShape, bend_scores, compute_curvature
from .tails import fit_tails

GAUSS_NEWTON_STEPS = 4


class Surrogate(NamedTuple):
    """Each array has an entry for each of the quantity's."""

    mean: Floats
    variance: Floats
    """Both with the scores as control variates."""
    unexplained: Floats
    """The fraction of the variance that still has Monte Carlo error."""
    gaussian: LognormalShape
    """The distribution that the quantity would have if the scores were normal."""
    tails: list[LognormalShape]
    """The same, fitted to the lower and to the upper tail alone."""


def fit_surrogate(values: Floats, scores: Floats, score_inverse: Floats) -> Surrogate:
    """Fit values ≈ a + b (exp(λ t) − 1)/λ, where t is the standardized linear regression on the scores.

    The first two arrays have a row for each sample. `score_inverse` is the pseudo-inverse of the centred scores.
    """
    mean, deviations = values.mean(axis=0), values - values.mean(axis=0)
    variance, curvature = np.mean(deviations**2, axis=0), compute_curvature(deviations)
    if not scores.shape[1]:
        gaussian = LognormalShape.from_moments(mean, variance, curvature)
        return Surrogate(mean, variance, np.ones(len(mean)), gaussian, [gaussian] * 2)
    centred = scores - scores.mean(axis=0)
    slopes = score_inverse @ deviations
    residual = np.mean((deviations - centred @ slopes) ** 2, axis=0)
    explained = np.sum(slopes**2, axis=0)
    linear_scores = scores @ (slopes / (np.sqrt(explained) + TINY))

    own_curvature = np.zeros(len(mean))
    for step in range(GAUSS_NEWTON_STEPS + 1):
        bent = bend_scores(linear_scores, own_curvature)
        feature = bent - bent.mean(axis=0)
        slope = _fit_slope(deviations, feature)
        errors = deviations - slope * feature
        if step < GAUSS_NEWTON_STEPS:
            derivative = linear_scores**2 / 2 * np.exp(2 / 3 * own_curvature * linear_scores)  # of `bent`, nearly
            derivative -= derivative.mean(axis=0) + _fit_slope(derivative, feature) * feature
            change = _fit_slope(errors, slope * derivative).clip(-0.5, 0.5)
            own_curvature = (own_curvature + change).clip(-MAX_CURVATURE, MAX_CURVATURE)
    fitted = LognormalShape(mean - slope * bent.mean(axis=0), np.abs(slope), own_curvature)
    gaussian_mean, gaussian_deviation = fitted.compute_moments(0.0, 1.0)
    error_variance = np.mean(errors**2, axis=0)
    # The fitted part's skewness in the samples is replaced by the one that normal scores would give it.
    curvature += (1 - error_variance / (variance + TINY)).clip(0) ** 1.5 * (own_curvature - compute_curvature(feature))
    gaussian = LognormalShape.from_moments(gaussian_mean, gaussian_deviation**2 + error_variance, curvature)
    unexplained = (residual / (variance + TINY) * len(values) / (len(values) - scores.shape[1])).clip(0, 1)
    tails = fit_tails(values, scores, score_inverse, gaussian)
    return Surrogate(mean - scores.mean(axis=0) @ slopes, explained + residual, unexplained, gaussian, tails)


def _fit_slope(values: Floats, feature: Floats) -> Floats:
    return np.einsum("ij,ij->j", values, feature) / (np.einsum("ij,ij->j", feature, feature) + TINY)
