"""The outlier rule: a specimen, sensor or reading is excluded only if no plausible parameter gives it.

A plausible parameter may be as rough as the shortest covariance term. Its standard deviation is the initial one, or
twice the population's if that is larger.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from ..core.fields import Mask
from ..core.inputs import TINY, Floats
from .likelihood import Likelihood, LinearMixedModel
from .precision import Level
from .scaling import MAX_BAD_FRACTION, ScaledTable
from .specimens import MAX_AMPLITUDE, SpecimenPoint
from .statistics import SIGNIFICANCE_LEVEL, compute_robust_scale

MAX_READING_ERROR = 6.0  # standard deviations; chance exceeds it once in 5·10⁸ readings
MAX_DELETIONS = 200  # from one specimen
MAX_NOISE_RATIO = 4.0  # of a specimen's typical residual to the noise
MODE_COUNT, SPECIMENS_PER_MODE = 3, 8  # the leading modes, along which each sensor must follow the others
MODE_SCORE = 2.5  # where a specimen is simulated along each, in standard deviations
HARMLESS_OFFSET = 0.05  # of a reading's spread


@dataclass(frozen=True)
class PlausibleModel:
    """A specimen's deviations from the mean readings, if its coefficients have the plausible covariance."""

    covariance: Floats
    noise_root: Floats

    def find_implausible_readings(self, deviations: Floats, design: Floats, noise: Floats, limit: float) -> Mask:
        """Return the readings whose deletion residual exceeds `limit` times the typical one.

        One bad reading spoils the predictions of the others, so they are deleted in turn, the worst first. Each is
        judged by what is typical without it, and the last that stands out ends the list, as in Rosner's test. A
        reading that the others do not predict cannot be contradicted by them.
        """
        levels = [Level(np.zeros(1, dtype=int), self.covariance)]
        likelihood = Likelihood(LinearMixedModel(deviations[None], design, levels, noise, {}, self.noise_root))
        residuals, precisions = likelihood.residuals[0].copy(), likelihood.cell_precisions[0].copy()
        signal = np.sum(design @ self.covariance * design, axis=1) + np.sum(self.noise_root**2, axis=1)
        is_kept, is_predicted = ~np.isnan(deviations), precisions * (signal / 2 + 2 * noise) > 1
        columns: list[Floats] = []
        is_implausible, least_error = np.zeros_like(is_kept), np.inf
        while True:
            errors = np.where(is_kept, np.abs(residuals) / np.sqrt(precisions.clip(TINY)), np.nan)
            if columns and least_error > limit * max(compute_robust_scale(errors).item(), 1):
                is_implausible = ~is_kept & ~np.isnan(deviations)
            worst = np.argmax(is_predicted * np.nan_to_num(errors))
            least_error = min(least_error, is_predicted[worst] * np.nan_to_num(errors[worst]))
            if least_error <= limit or len(columns) >= min(MAX_BAD_FRACTION * len(deviations), MAX_DELETIONS):
                return is_implausible
            unit = 1.0 * (np.arange(len(deviations)) == worst)
            column = likelihood.precision.project(unit[None, :, None]).residuals.ravel()
            column = column - sum(other * other[worst] for other in columns)
            columns.append(column := column / np.sqrt(max(column[worst], TINY)))
            residuals -= column * residuals[worst] / column[worst]
            precisions -= column**2
            is_kept[worst] = False

    def find_faulty_sensors(
        self, deviations: Floats, scores: Floats, design: Floats, centre: Floats, amplitude: float
    ) -> Mask:
        """Return the sensors with an offset or a gain that the others contradict.

        Each column of `deviations` is regressed on the specimens' `scores` in the leading modes. That gives the mean
        specimen and one along each mode, nearly free of noise, and a plausible parameter must give those too. The
        mean specimen includes the `centre`, which may have followed a fault. Its smooth part has this `amplitude`.
        """
        is_read, table = ~np.isnan(deviations), np.nan_to_num(deviations)
        count = min(MODE_COUNT, int(is_read.any(axis=1).sum()) // SPECIMENS_PER_MODE)
        regressors = np.c_[np.ones(len(scores)), scores[:, :count] / MODE_SCORE]
        products = np.tensordot(is_read.T, regressors[:, :, None] * regressors[:, None], 1)
        inverses = np.linalg.inv(products + 1e-9 * np.eye(regressors.shape[1]))
        slopes = (inverses @ (table.T @ regressors)[:, :, None])[:, :, 0]
        freedom = is_read.sum(axis=0) - regressors.shape[1]
        variances = np.sum((is_read * (table - regressors @ slopes.T)) ** 2, axis=0) / freedom.clip(1)
        variances = np.where(freedom > SPECIMENS_PER_MODE, variances, np.maximum(variances, 1))
        slopes[:, 0] += design @ centre
        of_mean = replace(self, covariance=self.covariance + amplitude**2 * np.eye(len(centre)))
        is_faulty, limit = np.zeros(len(slopes), dtype=bool), -scipy.special.ndtri(SIGNIFICANCE_LEVEL / 2 / len(slopes))
        for k, specimen in enumerate(slopes.T):
            specimen = np.where(is_read.any(axis=0) & ~is_faulty, specimen, np.nan)
            noise = variances * inverses[:, k, k] + HARMLESS_OFFSET**2
            is_faulty |= (self if k else of_mean).find_implausible_readings(specimen, design, noise, limit)
        return is_faulty


class Exclusions:
    """The cells that the fit leaves out. A gross deviation stays out until its specimen has been examined."""

    def __init__(self, table: ScaledTable, keep_outliers: bool) -> None:
        self._is_read = ~np.isnan(table.values)
        self.is_constant = table.is_constant & ~table.is_sensitive
        """The columns that are constant in the model too."""
        self.is_stuck = table.is_constant & table.is_sensitive & (not keep_outliers)
        self.sensors, self.cells = self.is_stuck.copy(), table.is_gross.copy()
        self.specimens, self.is_examined = np.zeros((2, len(table.values)), dtype=bool)

    @property
    def is_sensor_used(self) -> Mask:
        return ~self.sensors & ~self.is_constant

    @property
    def is_cell_used(self) -> Mask:
        return self._is_read & ~self.cells & ~self.specimens[:, None] & self.is_sensor_used

    @property
    def is_unusual(self) -> Mask:
        """The specimens that were suspected, and that a plausible parameter gives."""
        return self.is_examined & ~self.specimens & ~self.cells.any(axis=1)


@dataclass(frozen=True)
class SpecimenExaminer:
    """The rule for one specimen, applied through the true model."""

    plausible: PlausibleModel
    design: Floats
    """The shared one."""
    mean: Floats
    """The population's coefficients."""
    fit_specimen: Callable[[Floats, Floats], SpecimenPoint]
    """From readings and their noise variances to the nearest parameter under the plausible covariance."""
    compute_noise: Callable[[Floats], Floats]
    """From predicted readings to their noise variances."""
    measure_amplitude: Callable[[Floats], float]

    def examine(self, readings: Floats, point: SpecimenPoint) -> tuple[Mask | None, SpecimenPoint]:
        """Return the readings to exclude, or None for the whole specimen, and the point that gives the others.

        `readings` are without the model's offsets, and `point` is the specimen's present one.
        """
        is_bad = np.zeros(len(readings), dtype=bool)
        whole = self.fit_specimen(readings, self.compute_noise(np.nan_to_num(readings)))
        if self._is_plausible(readings, whole):
            return is_bad, whole
        is_bad, count = self._find_implausible_readings(readings, point), np.count_nonzero(~np.isnan(readings))
        if count > 2 and 0 < is_bad.sum() <= max(MAX_BAD_FRACTION * count, 1):
            rest = np.where(is_bad, np.nan, readings)
            partial = self.fit_specimen(rest, self.compute_noise(np.nan_to_num(rest)))
            if self._is_plausible(rest, partial):
                return is_bad, partial
        return None, point

    def _is_plausible(self, readings: Floats, point: SpecimenPoint) -> bool:
        errors = (readings - point.predictions) / np.sqrt(
            self.compute_noise(point.predictions) + np.sum(self.plausible.noise_root**2, axis=1)
        )
        typical = max(compute_robust_scale(errors).item(), 1)
        return bool(
            self.measure_amplitude(point.coefficients - self.mean) <= MAX_AMPLITUDE
            and typical <= MAX_NOISE_RATIO
            and np.nanmax(np.abs(errors)) <= MAX_READING_ERROR * typical
            and not self._find_implausible_readings(readings, point).any()
        )

    def _find_implausible_readings(self, readings: Floats, point: SpecimenPoint) -> Mask:
        design = self.design if point.design is None else point.design
        deviations = readings - point.predictions + design @ (point.coefficients - self.mean)
        noise = self.compute_noise(point.predictions)
        return self.plausible.find_implausible_readings(deviations, design, noise, MAX_READING_ERROR)
