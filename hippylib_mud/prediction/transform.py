"""The increasing map from a quantity to the standardized values that its posterior works with."""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..core.inputs import TINY, Floats

SIGNIFICANCE_LEVEL = 1e-3  # of the likelihood ratio that selects the logarithm


class Transform(NamedTuple):
    """y ↦ (g(y) − offset) / unit, with g(y) = s log(s y) for s = `log_sign` = ±1, and g(y) = y for s = 0.

    Each array has an element for each entry of the quantity.
    """

    log_sign: Floats
    offset: Floats
    unit: Floats

    @classmethod
    def from_samples(cls, values: Floats, log_sign: Floats) -> Transform:
        """Map each column into [−2, 2], so that its squares neither overflow nor underflow, and a constant to 0."""
        zeros = np.zeros(values.shape[1])
        values = clip_infinite_values(cls(log_sign, zeros, zeros + 1).apply(values))
        offset = np.quantile(values, 0.5, axis=0, method="lower")
        magnitude = np.abs(values - offset).max(axis=0)
        return cls(log_sign, offset, np.ldexp(0.5, np.frexp(np.where(magnitude > 0, magnitude, offset))[1]))

    def select_entries(self, entries: slice | np.ndarray) -> Transform:
        return Transform(*(array[entries] for array in self))

    def apply(self, values: Floats) -> Floats:
        """Return the standardized values. A value outside the logarithm's domain becomes infinite."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.log_sign.any():
                values = np.where(self.log_sign, self.log_sign * np.log((self.log_sign * values).clip(0)), values)
            return (values - self.offset) / self.unit

    def invert(self, values: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            values = self.offset + self.unit * values
            if self.log_sign.any():
                values = np.where(self.log_sign, self.log_sign * np.exp(self.log_sign * values), values)
        return values

    def invert_moments(self, mean: Floats, deviation: Floats) -> tuple[Floats, Floats]:
        """Return the quantity's mean and standard deviation, taking a logarithm with these moments to be normal."""
        with np.errstate(invalid="ignore", over="ignore"):
            deviation = self.unit * deviation
            log_variance = np.where(self.log_sign, deviation, 0) ** 2
            mean = self.invert(mean + self.log_sign * log_variance / 2 / self.unit)
            return mean, np.where(self.log_sign, np.abs(mean) * np.sqrt(np.expm1(log_variance)), deviation)

    def compute_moment_ratios(self, values: Floats) -> Floats:
        """Return the factors by which a logarithm's departure from normality changes the mean and the deviation.

        The standardized samples are compared with normal order statistics of the same mean and variance.
        """
        ratios, is_log = np.ones((2, values.shape[1])), self.log_sign != 0
        logarithms = (self.log_sign * self.unit * (values - values.mean(axis=0)))[:, is_log]
        scores = scipy.special.ndtri((np.arange(len(values)) + 0.625) / (len(values) + 0.25))[:, None]
        normal = scores / scores.std() * logarithms.std(axis=0)
        largest = np.maximum(logarithms.max(axis=0), normal[-1])
        actual, expected = np.exp(logarithms - largest), np.exp(normal - largest)
        ratios[:, is_log] = [(moment(actual, 0) + TINY) / (moment(expected, 0) + TINY) for moment in (np.mean, np.std)]
        return ratios


def select_log_signs(values: Floats, scores: Floats, specimen_count: float) -> Floats:
    """Return the sign of each column whose logarithm fits a normal linear model in the scores better, and else 0.

    This is the likelihood ratio of Box and Cox (1964) between the powers 0 and 1. The samples are worth no more
    observations than `specimen_count`. The logarithm must also fit better than the cube root, which normalizes a
    gamma distribution: the lognormal moments of such a quantity would be far too large.
    """
    signs = 1.0 * (values > 0).all(axis=0) - (values < 0).all(axis=0)
    is_candidate = (signs != 0) & np.isfinite(values).any(axis=0)
    magnitudes = np.abs(clip_infinite_values(values[:, is_candidate]))
    magnitudes = (magnitudes / magnitudes.max(axis=0)).clip(TINY)
    basis = np.linalg.qr(np.c_[np.ones(len(values)), scores])[0]
    rounding_variance = (len(values) * np.finfo(float).eps) ** 2
    log_geometric_mean = np.log(magnitudes).mean(axis=0)

    def compute_deviance(power: float) -> Floats:
        columns = scipy.special.boxcox(magnitudes, power)
        variance = np.var(columns - basis @ (basis.T @ columns), axis=0) + rounding_variance
        return min(specimen_count, len(values)) * (np.log(variance) - 2 * power * log_geometric_mean)

    critical_value = scipy.special.chdtri(1, SIGNIFICANCE_LEVEL)
    is_candidate[is_candidate] = compute_deviance(0) < np.minimum(
        compute_deviance(1) - critical_value, compute_deviance(1 / 3)
    )
    return np.where(is_candidate, signs, 0.0)


def clip_infinite_values(values: Floats) -> Floats:
    """Return the values with each infinite one at its column's finite extreme, or at 0 if there is none."""
    if np.isfinite(values).all():
        return values
    finite = np.ma.masked_invalid(values)
    return values.clip(finite.min(axis=0).filled(0), finite.max(axis=0).filled(0))
