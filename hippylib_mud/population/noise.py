"""The noise's terms, and the tests that decide which of them apply. Variances are in units of the scale.

Too much noise makes the spread too narrow. So a variance that a plausible parameter can explain is never noise.
"""

from dataclasses import replace

import numpy as np
import scipy.special
import scipy.stats

from ..core.fields import Mask
from ..core.inputs import TINY, Floats
from ..core.readings import Readings
from .likelihood import Likelihood, LinearMixedModel
from .statistics import ROUND_OFF, SIGNIFICANCE_LEVEL, compute_robust_scale
from .structures import Term, WeightedSum

FIRST_NOISE = 0.03  # of the typical reading's variance, where the maximization starts
MIN_STATED_ERROR = 1.25  # a factor in variance by which a stated noise may be wrong without moving any spread
MIN_SENSOR_ERROR = 2.0  # likewise, of a single sensor's noise
MIN_REFUTING_SENSORS = 0.25  # the fraction of the sensors that must exceed a stated noise for it to be raised
BARTLETT_MARGIN = 1.25  # over thousands of sensors, the test would else detect its own approximations
WINSOR_LIMIT = 4.0  # robust standard deviations
SENSOR_PRIOR_SCALE = 0.5  # of the Cauchy prior on a sensor's log variance, about the lower quartile of all
UNUSUAL_FACTOR = 16
MAX_SENSOR_STEPS, SENSOR_TOLERANCE = 15, 0.05
PERTURBATION = 0.01
FLAT_EFFECT_VARIANCE = 100  # times the plausible one
MIN_CELL_FREEDOM = 0.1  # one minus its leverage


class NoiseModel:
    """The stated noise, or else a level for each kind of reading, times a factor for each sensor.

    Each experiment has two more terms, in proportion to the readings' spread and to their square, which stay at
    zero unless a score test admits them.
    """

    def __init__(self, readings: Readings, scale: Floats, floor: float, resolution: float) -> None:
        """`floor` is the least standard deviation, and `resolution` the one below which it may be numerical error."""
        self.floor, self.resolution = floor, resolution
        self.kinds, self._experiments = readings.kinds, readings.experiments
        self._stated, self._stated_root = _split_stated_noise(readings.noise, scale)
        self._is_stated, self.is_estimated = ~readings.estimated, readings.estimated.copy()
        self._is_overstated = np.zeros(len(scale), dtype=bool)
        self.factors, self.has_sensor_levels = np.ones(len(scale)), False
        levels = [(self.kinds == kind) / scale**2 for kind in np.unique(self.kinds)]
        tables = [1.0 * (self._experiments == experiment) for experiment in np.unique(self._experiments)]
        self._profiles = np.array([*(level / np.median(level[level > 0]) for level in levels), *tables, *tables])
        self._is_proportional = np.arange(len(self._profiles)) >= len(levels) + len(tables)
        self.is_admitted = np.arange(len(self._profiles)) < len(levels)
        self.weights: Floats = np.where(self.is_admitted, FIRST_NOISE, 0.0)

    @property
    def root(self) -> Floats:
        """A factor of the stated noise's correlated part."""
        return self._stated_root * ~self.is_estimated[:, None]

    @property
    def fixed_variances(self) -> Floats:
        return np.maximum(self._stated * ~self.is_estimated, self.floor**2)

    @property
    def is_contradicted(self) -> Mask:
        return self._is_stated & self.is_estimated

    @property
    def is_unusual_sensor(self) -> Mask:
        """Those with far more noise than three quarters of all."""
        return self.has_sensor_levels & (self.factors > UNUSUAL_FACTOR * np.quantile(self.factors, 0.75))

    @property
    def proportional_variances(self) -> Floats:
        """Each reading's noise variance for a predicted reading of 1."""
        return (self.weights * self._is_proportional) @ self._scale_profiles()

    def compute_variances(self, squared_predictions: Floats) -> Floats:
        constant = (self.weights * ~self._is_proportional) @ self._scale_profiles()
        return self.fixed_variances + constant + self.proportional_variances * squared_predictions

    def limit_resolution(self, variances: Floats) -> Floats:
        return np.maximum(variances, self.resolution**2)

    def compute_actual_variances(self, squared_predictions: Floats) -> Floats:
        """Return the same without the floor: the stated variances, and 0 for an estimate that is not above it."""
        is_resolved = self.weights @ self._scale_profiles() > 0
        return np.where(self.is_estimated, is_resolved * self.compute_variances(squared_predictions), self._stated)

    def build_structure(self, squared_predictions: Floats) -> WeightedSum:
        profiles = self._scale_profiles()
        terms = [
            Term(profile * squared_predictions if is_proportional else profile, None)
            for profile, is_proportional in zip(profiles, self._is_proportional, strict=True)
        ]
        return WeightedSum(terms, self.weights, self.is_admitted & profiles.any(axis=1))

    def update_stated_noise(self, fitted: Likelihood, plausible: Floats) -> bool:
        """Estimate an experiment's noise if the table refutes the stated one, and return whether that has changed.

        It is too high if the residuals are significantly smaller. It is too low only if they are significantly
        larger when the coefficients have the `plausible` covariance.
        """
        if not self._is_stated.any():
            return False
        noise = np.where(self._is_stated, self.limit_resolution(self._stated), fitted.model.noise)
        model = replace(fitted.model.fix_covariances(plausible, noise), noise_root=self._stated_root)
        wide, is_understated = Likelihood(model), np.zeros_like(self._is_stated)
        ratios, counts = compute_variance_ratios(wide)
        for experiment in np.unique(self._experiments[self._is_stated]):
            is_member = self._experiments == experiment
            weights = self._stated * (is_member & ~self.is_estimated & (self._stated > self.resolution**2))
            if freedom := np.sum(weights * fitted.cell_precisions):
                ratio = np.sum(weights * fitted.residuals**2) / freedom
                is_significant = scipy.special.chdtr(freedom, ratio * freedom) < SIGNIFICANCE_LEVEL
                self._is_overstated |= is_member & is_significant & (ratio < 1 / MIN_STATED_ERROR)
            if (is_read := is_member & (counts > 0)).any():
                ratio = np.quantile(ratios[is_read], 1 - MIN_REFUTING_SENSORS)
                freedom = np.sum(is_read * noise * wide.cell_precisions) + 1
                pooled = np.average(ratios[is_read], weights=counts[is_read])
                is_significant = scipy.special.chdtrc(freedom, pooled * freedom) < SIGNIFICANCE_LEVEL
                is_understated |= is_member & (is_significant or ratio > WINSOR_LIMIT**2) & (ratio > MIN_STATED_ERROR)
        before, self.is_estimated = self.is_estimated, ~self._is_stated | self._is_overstated | is_understated
        return not np.array_equal(before, self.is_estimated)

    def are_sensors_unequal(self, fitted: Likelihood, wide: Likelihood) -> bool:
        """Return whether the sensors' deletion residuals refute one level of noise, whatever the spread is.

        The evidence is how far they fall below what the noise alone gives, or exceed what they are in the `wide` model.
        """
        ratios, counts = compute_variance_ratios(fitted, self.resolution)
        is_free = self.is_estimated & (self.factors > 0) & (counts > 0.5)
        if not _is_heterogeneous(ratios[is_free], counts[is_free]):
            return False
        model = fitted.model
        noisier = Likelihood(model.fix_covariances(model.levels[0].covariance, (1 + PERTURBATION) * model.noise))
        remaining = noisier.cell_precisions.sum(axis=0) / (fitted.cell_precisions.sum(axis=0) + TINY)
        noise_fractions = ((1 / (remaining + TINY) - 1) / PERTURBATION).clip(ROUND_OFF, 1)
        evidence = np.minimum(ratios / noise_fractions, 1) * np.maximum(compute_variance_ratios(wide)[0], 1)
        return _is_heterogeneous(evidence[is_free], counts[is_free])

    def update_sensor_levels(self, fitted: Likelihood, squared_predictions: Floats) -> bool:
        """Fit each sensor's factor by penalized Fellner-Schall steps, and return whether they have moved."""
        self.has_sensor_levels, model = True, fitted.model
        is_free = self.is_estimated & (self.factors > 0) & model.observed.any(axis=0)
        for step_count in range(MAX_SENSOR_STEPS):
            freedom = np.sum((fitted.model.noise - self.floor**2) * fitted.cell_precisions, axis=0)[is_free] / 2
            offsets = np.log(self.factors[is_free] / np.quantile(self.factors[is_free], 0.25))
            precisions = 2 / (SENSOR_PRIOR_SCALE**2 + offsets**2)
            log_ratios = np.log(compute_variance_ratios(fitted, self.resolution)[0][is_free].clip(ROUND_OFF))
            step = (freedom * log_ratios - precisions * offsets) / (freedom + precisions)
            step -= np.average(step, weights=freedom + TINY)  # a common factor is the maximization's to fit
            if np.sqrt(np.mean(step**2)) < SENSOR_TOLERANCE:
                return step_count > 0
            self.factors[is_free] *= np.exp(step)
            fitted = Likelihood(self._apply_to(model, squared_predictions))
        return True

    def _apply_to(self, model: LinearMixedModel, squared_predictions: Floats) -> LinearMixedModel:
        return model.fix_covariances(model.levels[0].covariance, self.compute_variances(squared_predictions))

    def _scale_profiles(self) -> Floats:
        return self._profiles * self.factors * self.is_estimated


def compute_deletion_residuals(likelihood: Likelihood) -> Floats:
    """Return each cell's error when predicted from all others, in standard deviations. Gaps are NaN."""
    return np.where(likelihood.model.observed, likelihood.residuals, np.nan) / np.sqrt(
        likelihood.cell_precisions + TINY
    )


def compute_variance_ratios(likelihood: Likelihood, resolution: float = 0.0) -> tuple[Floats, Floats]:
    """Return each sensor's winsorized mean squared deletion residual, which should be 1, and its degrees of freedom.

    A cell counts as far as its noise is above the `resolution`.
    """
    residuals, model = compute_deletion_residuals(likelihood), likelihood.model
    weights = model.observed * (1 - resolution**2 / model.noise).clip(ROUND_OFF)
    squares = np.minimum(residuals**2, (WINSOR_LIMIT * np.maximum(compute_robust_scale(residuals), 1)) ** 2)
    totals = weights.sum(axis=0) + TINY**0.5
    return np.nansum(weights * squares, axis=0) / totals, (totals - 1).clip(0)


def find_supported_terms(model: LinearMixedModel, plausible: Floats) -> Mask:
    """Return the noise terms whose profile has a significant rank correlation with the residuals' size.

    With own designs a proportional profile is a function of the specimen's effects. So the test uses only the
    contrasts within specimens, which are independent of those.
    """
    flat = Likelihood(model.fix_covariances(FLAT_EFFECT_VARIANCE * plausible, model.noise))
    freedom, terms = model.observed * model.noise * flat.cell_precisions, model.structures["noise"].terms
    is_contrast = freedom > MIN_CELL_FREEDOM
    if not is_contrast.any():
        return np.zeros(len(terms), dtype=bool)
    columns = [np.abs(compute_deletion_residuals(flat)), *(term.values / model.noise for term in terms)]
    ranks = scipy.stats.rankdata([np.broadcast_to(column, freedom.shape)[is_contrast] for column in columns], axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + TINY
    return scipy.special.ndtr(-ranks[1:] @ ranks[0] * np.sqrt(freedom.sum())) < SIGNIFICANCE_LEVEL


def _is_heterogeneous(ratios: Floats, freedom: Floats) -> bool:
    """Return whether Bartlett's test rejects variance ratios of 1, jointly or for one sensor."""
    log_ratios = np.log(ratios.clip(ROUND_OFF))
    if np.abs(log_ratios).max(initial=0) < np.log(MIN_SENSOR_ERROR):
        return False
    deviances = freedom * (ratios - 1 - log_ratios) / (1 + 1 / (3 * freedom))
    joint, single = scipy.special.chdtri([len(ratios), 1], [SIGNIFICANCE_LEVEL, SIGNIFICANCE_LEVEL / len(ratios)])
    return bool(deviances.sum() > BARTLETT_MARGIN * joint or deviances.max() > single)


def _split_stated_noise(noise: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Return variances d and a factor E, with diag(d) + E Eᵀ equal to the scaled noise."""
    if noise.ndim == 1:
        return noise / scale**2, np.zeros((len(scale), 0))
    deviations = np.sqrt(noise.diagonal())
    units = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(noise / units / units[:, None] + np.diag(deviations == 0))
    excess = values - max(values[0], 0)
    is_real = excess > np.sqrt(ROUND_OFF)
    root = (deviations / scale)[:, None] * vectors[:, is_real] * np.sqrt(excess[is_real])
    return max(values[0], 0) * (deviations / scale) ** 2, root
