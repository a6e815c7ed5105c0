"""Applying the outlier rule to a fit: which sensors and specimens to examine, and what to examine them with."""

from functools import partial

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import Coordinates
from .likelihood import Likelihood, apply_designs
from .linearization import Linearization
from .mean import SpecimenEffects, get_mean_coefficients
from .noise import compute_deletion_residuals
from .outliers import MAX_READING_ERROR, Exclusions, PlausibleModel, SpecimenExaminer
from .specimens import SpecimenPoint, build_modes
from .statistics import CRITICAL_DEVIANCE, build_noise, compute_robust_scale, compute_signal_modes
from .variances import VarianceEstimator

PLAUSIBLE_AMPLITUDE = 2.5  # times the median specimen's, which is about twice the standard deviation
TOLERANCE = 0.5  # of an examination's last step


class OutlierScreen:
    """Collective. Verdicts on specimens are final, and those on sensors are renewed while the fit is young."""

    def __init__(
        self,
        exclusions: Exclusions,
        linearization: Linearization,
        variances: VarianceEstimator,
        plausible_space: Coordinates,
        plausible_variance: float,
        is_scalar: bool,
    ) -> None:
        """`plausible_space` has the plausible covariance of a field, or the initial one of scalars."""
        self._exclusions, self._linearization, self._variances = exclusions, linearization, variances
        self._space, self._plausible_variance, self._is_scalar = plausible_space, plausible_variance, is_scalar
        self._readmits_sensors = True

    def allow_readmission(self) -> None:
        """Let the next screening readmit sensors. Later ones only add to them, so that a selection cannot cycle."""
        self._readmits_sensors = True

    def update_exclusions(self, fitted: Likelihood, wide: Likelihood, offsets: Floats | None) -> bool:
        """Return whether the cells that the fit may use have changed.

        `offsets` are the model's at the centre. They are None until that is fitted, and only sensors are examined.
        """
        before, effects = self._exclusions.is_cell_used, SpecimenEffects.build(fitted)
        plausible = PlausibleModel(self._variances.plausible_covariance, self._variances.noise.root)
        self._examine_sensors(fitted, effects, plausible)
        if offsets is not None and np.array_equal(before, self._exclusions.is_cell_used):
            self._examine_specimens(fitted, wide, effects, plausible, offsets)
        return not np.array_equal(before, self._exclusions.is_cell_used)

    def _examine_sensors(self, fitted: Likelihood, effects: SpecimenEffects, plausible: PlausibleModel) -> None:
        exclusions, linearization = self._exclusions, self._linearization
        is_left_out = exclusions.cells | exclusions.specimens[:, None] | exclusions.is_constant | exclusions.is_stuck
        deviations = compute_deviations(linearization, fitted, effects)
        scores = effects.means @ compute_signal_modes(fitted.model.levels[0].covariance, effects.information, 0)[2].T
        is_known = exclusions.is_stuck if self._readmits_sensors else exclusions.sensors
        deviations[is_left_out | is_known], centre = np.nan, linearization.centre_point.coefficients
        amplitude = linearization.subspace.measure_amplitude(1, centre)
        is_faulty = plausible.find_faulty_sensors(deviations, scores, linearization.design, centre, amplitude)
        exclusions.sensors, self._readmits_sensors = is_known | is_faulty, False

    def _examine_specimens(
        self, fitted: Likelihood, wide: Likelihood, effects: SpecimenEffects, plausible: PlausibleModel, offsets: Floats
    ) -> None:
        exclusions, linearization = self._exclusions, self._linearization
        errors = compute_deletion_residuals(wide)
        error_scales = np.maximum(compute_robust_scale(errors), 1)  # a noisy sensor is no outlier
        amplitudes = linearization.subspace.compute_amplitudes(effects.means)
        usual = amplitudes[:, fitted.model.observed.any(axis=1)]
        is_suspect = (exclusions.cells & exclusions.is_sensor_used).any(axis=1)
        is_suspect |= (np.abs(errors) > MAX_READING_ERROR * error_scales).any(axis=1)
        is_suspect |= (amplitudes**2 > CRITICAL_DEVIANCE * compute_robust_scale(usual, 1)[:, None] ** 2).any(axis=0)
        indices = np.flatnonzero(is_suspect & ~exclusions.is_examined).tolist()
        if not indices:
            return
        limits = np.maximum(PLAUSIBLE_AMPLITUDE * np.median(usual, axis=1), np.sqrt(self._plausible_variance))
        precisions = wide.cell_precisions.sum(axis=0) / wide.model.observed.sum(axis=0).clip(1)
        excess = (error_scales**2 - 1) / np.where(precisions > 0, precisions, 1)
        examiner = self._build_examiner(effects, plausible, limits, excess)
        readings = np.where(exclusions.is_sensor_used, linearization.values - offsets, np.nan)
        verdicts = linearization.map_specimens(
            lambda i: examiner.examine(readings[i], linearization.get_point(i)), indices
        )
        for index, (cells, point) in zip(indices, verdicts, strict=True):
            exclusions.is_examined[index], exclusions.specimens[index] = True, cells is None
            exclusions.cells[index] = False if cells is None else cells
            linearization.points[index] = None if cells is None else point
        self._variances.plausible_specimens = np.flatnonzero(exclusions.is_unusual).tolist()

    def _build_examiner(
        self, effects: SpecimenEffects, plausible: PlausibleModel, limits: Floats, excess_noise: Floats
    ) -> SpecimenExaminer:
        linearization, subspace = self._linearization, self._linearization.subspace
        stationary = subspace.terms[0] if self._is_scalar else plausible.covariance
        modes = build_modes(
            self._space, subspace.dual, stationary, plausible.covariance, effects.information, self._is_scalar
        )
        centre, measure = linearization.centre_point, partial(subspace.measure_amplitude, limits)
        fitter = linearization.build_fitter(modes, measure, TOLERANCE)

        def compute_noise(predictions: Floats) -> Floats:
            noise = self._variances.noise
            return noise.limit_resolution(noise.compute_variances(predictions**2)) + excess_noise

        def fit_specimen(readings: Floats, variances: Floats) -> SpecimenPoint:
            return fitter.fit(
                readings, build_noise(variances, plausible.noise_root), centre.parameter, centre.coefficients, centre
            )

        return SpecimenExaminer(
            plausible, linearization.design, centre.coefficients, fit_specimen, compute_noise, measure
        )


def compute_deviations(linearization: Linearization, fitted: Likelihood, effects: SpecimenEffects) -> Floats:
    """Return every cell's deviation from the centre's reading, as it would be if all shared the centre's design."""
    table, design, centre = linearization.build_table(), linearization.design, linearization.centre_point.coefficients
    if not linearization.own_designs:
        return table.responses - design @ centre
    coefficients = effects.means + get_mean_coefficients(fitted)
    return table.responses - apply_designs(table.designs, coefficients) + (coefficients - centre) @ design.T
