"""What the fit of a table leaves behind. It is whole on every rank, and a stored result holds all of it."""

from dataclasses import dataclass

import numpy as np

from ..algorithms.confirmation import SAME_DATA
from ..core.inputs import Floats
from ..core.protocols import Data, State
from ..core.readings import Readings


@dataclass(frozen=True)
class PopulationEstimate:
    """A *covariance* is that of the coefficients: the parameter's components along the result's directions."""

    log_likelihood: float

    term_weights: Floats
    """Σ's weight for each covariance term. Scalars have no terms."""
    term_weight_covariance: Floats
    term_variances: Floats
    """Each term's pointwise variance at unit weight."""
    term_lengths: Floats
    term_fields: np.ndarray
    updated_weights: Floats
    """Those that the updated density has where no sensor sees."""
    field_deviations: Floats
    """For each field: the population's pointwise standard deviation, the initial one, and the fraction of the
    population's variance that no sensor sees."""
    correlation: Floats
    """Between the fields that are scalars."""

    stationary_covariance: Floats
    """Under `term_weights`."""
    widened_covariance: Floats
    """Under `updated_weights`."""
    information: Floats
    """Fᵀ noise⁻¹ F: what a complete specimen's readings tell."""
    specimen_means: Floats
    """A row for each of `specimen_indices`: its coefficients' conditional mean, about the centre."""
    principal_scores: Floats
    """A row for each too: its noise-free readings in their leading modes."""
    conditional_covariance: Floats
    """What a new specimen has beside the resampled conditional means."""
    error_covariance: Floats
    """For scalars, that of one specimen's estimate about its true value. Zero for fields."""
    updated_covariance: Floats
    mean_covariance: Floats
    """That of the error in the population's mean."""
    mean_noise_covariance: Floats
    mean_unseen_covariance: Floats
    """The same for the measured specimens' own mean: in the directions that their readings decide, and in the rest."""
    mean_roughness: float
    """The fitted amplitude of the mean field's variation, over the initial density's."""
    is_bounded: bool
    """Whether the model has no solution at some parameters that the population may reach."""

    specimen_indices: np.ndarray
    sensor_indices: np.ndarray
    """The rows and the columns that were used."""
    scale: Floats
    """For each column of the table. The next five are in its units, for `sensor_indices`."""
    noise: Floats
    """The variances or their matrix, with the floor's."""
    proportional_noise: Floats
    """Each variance has this times the squared reading too."""
    average_noise: Floats
    """The sum of both, for the average specimen."""
    noise_limit: Floats
    """The most noise that the table allows, where it cannot tell noise from spread."""
    offsets: Floats
    noise_floor: float
    noise_freedom: float
    """The degrees of freedom of the noise's estimate. Infinite if it is given."""
    discrepancy: float
    is_noise_estimated: bool
    is_noise_contradicted: bool
    stated_noise: float
    """The user's standard deviation at the typical sensor."""
    reproduced: float
    row_count: int
    gap_fraction: float

    constant_columns: np.ndarray
    misfit_specimens: np.ndarray
    unit_factors: Floats
    """For each of those, the factor by which it seems to be multiplied, or NaN."""
    misfit_sensors: np.ndarray
    misfit_readings: np.ndarray
    """Pairs of a row and a column."""
    unusual_specimens: np.ndarray
    fingerprint: Floats

    field_names: list[str]
    specimen_names: list[str]
    sensor_names: list[str]
    reading_names: list[str]
    """The last three are those of the misfits."""
    unusual_specimen_names: list[str]
    unusual_sensor_names: list[str]
    omissions: list[str]
    """What the table's reader left out."""
    failed_checks: list[str]
    """A sentence for each check that the fit itself fails."""

    @property
    def is_scalar(self) -> bool:
        return not self.term_weights.size

    @property
    def covariance(self) -> Floats:
        """The population's."""
        return (
            self.specimen_means.T @ self.specimen_means / (len(self.specimen_means) - 1) + self.conditional_covariance
        )

    def find_change(self, data: Data | None, centre: State, predicted: Floats) -> str | None:
        """Return the first sign that these are not the table and the model that were fitted."""
        if data is None or data.readings is None:
            return "it no longer has a Population"
        if data.readings.values.shape != (self.row_count, len(self.scale)):
            return f"its table had shape {self.row_count, len(self.scale)} and now has {data.readings.values.shape}"
        for subject, present, stored in zip(
            ("table", "noise_variance", "prediction at the mean field"),
            (*compute_fingerprint(data.readings), data.predict(centre)),
            (*self.fingerprint, predicted),
            strict=True,
        ):
            changes = np.abs(present - stored) / self.scale
            if not changes.max() <= SAME_DATA:
                return f"its {subject} differs in column {data.readings.columns[changes.argmax()]}"
        return None

    def select_cells(self, readings: Readings) -> Floats:
        """Return the rows and columns that were used, in units of the scale and with NaN in the excluded cells."""
        values = readings.values / self.scale
        values[tuple(self.misfit_readings.T)] = np.nan
        return values[np.ix_(self.specimen_indices, self.sensor_indices)]

    def compute_noise(self, predictions: Floats) -> Floats:
        """Return the noise variances of one specimen's predicted readings, or their matrix."""
        variances = self.proportional_noise * predictions**2
        return self.noise + (variances if self.noise.ndim == 1 else np.diag(variances))


def compute_fingerprint(readings: Readings) -> Floats:
    """Return each reading's sum over the specimens with uneven weights, and its stated noise."""
    weights = np.linspace(1, 2, len(readings.values))
    noise = readings.noise if readings.noise.ndim == 1 else np.abs(readings.noise).sum(axis=1)
    return np.array([weights @ np.nan_to_num(readings.values), np.sqrt(noise)])
