"""What a table shows before any fit: its scales, its constant columns and its gross deviations."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg.interpolative

from ..core.fields import Mask
from ..core.inputs import Floats
from ..core.readings import Readings
from .statistics import compute_median

ROUND_OFF = 1e-13  # a spread this small, relative to the readings, is none
INSENSITIVE = 1e-8  # an initial variance, relative to a reading's scale, that no parameter causes
GROSS_DEVIATION = 8  # times the deviation from the median that a tenth of the specimens reach
MAX_BAD_FRACTION = 0.2  # of a specimen's readings, beyond which the whole specimen is in doubt
# A specimen with a standard deviation this many times the table's is still plausible, whatever the initial density.
PLAUSIBLE_SPREAD = 2


@dataclass(frozen=True)
class ScaledTable:
    """Specimens × readings, in units of each reading's spread."""

    values: Floats
    scale: Floats
    initial_variances: Floats
    """Those of the readings under the linearized initial density."""
    is_constant: Mask
    is_gross: Mask
    """The cells that stay out of the fit until the outlier rule has examined them."""
    leading_spread: float
    """The standard deviation of the first principal component."""

    @property
    def is_sensitive(self) -> Mask:
        return self.initial_variances > INSENSITIVE

    @property
    def variance_ratio(self) -> float:
        """The table's variance over the initial density's, at the typical reading."""
        return 1 / float(np.median(self.initial_variances[self.is_sensitive]))

    @property
    def plausible_variance(self) -> float:
        """The variance of a plausible parameter, over the initial one."""
        return max(1, PLAUSIBLE_SPREAD**2 * self.variance_ratio)

    def rank_entries(self, axis: int) -> np.ndarray:
        """Return each row's (0) or column's (1) rank in an order that does not depend on the table's own."""
        return np.argsort(np.argsort(np.nansum(self.values, axis=1 - axis), kind="stable"))


def scale_table(readings: Readings, initial_variances: Floats) -> ScaledTable:
    """Return the scaled table. The initial variances, in the readings' units, count as one more specimen."""
    values = readings.values
    is_gross = np.zeros(values.shape, dtype=bool) if readings.keep_outliers else _find_gross_cells(values)
    clean = np.ma.masked_invalid(np.where(is_gross, np.nan, values))
    counts = clean.count(axis=0)
    squares = np.ma.filled(clean.var(axis=0), 0) * counts
    is_constant = (counts > 1) & (squares <= counts * (ROUND_OFF * _compute_magnitudes(readings)) ** 2)
    varies = (counts > 1) & ~is_constant
    if not varies.any():
        raise ValueError(
            "No reading differs between two specimens, so the table shows no spread. "
            "For one specimen, use mud.GaussianObservation."
        )
    variances = squares / np.maximum(counts - 1, 1)
    is_seen = varies & (initial_variances > INSENSITIVE * variances)
    if not is_seen.any():
        raise ValueError(
            "The model cannot fit the table: its data do not depend on the parameter, or the readings vary over "
            f"{INSENSITIVE**-0.5:g} times as much as the initial density gives. Check B and the units of every row."
        )
    expected = initial_variances * np.median(variances[is_seen] / initial_variances[is_seen])
    scale = np.sqrt((squares * varies + expected) / np.maximum(counts, 1))
    scale[~varies & (scale <= ROUND_OFF * np.median(scale[varies]))] = np.median(scale[varies])
    centred = np.ma.filled(clean - clean.mean(axis=0), 0) / scale
    leading = scipy.linalg.interpolative.estimate_spectral_norm(centred, rng=0) / np.sqrt(len(values))
    return ScaledTable(values / scale, scale, initial_variances / scale**2, is_constant, is_gross, max(leading, 1))


def _find_gross_cells(values: Floats) -> Mask:
    """Return the cells far from their column's median, and all of a row that has many."""
    deviations, is_read = np.abs(values - compute_median(values)), ~np.isnan(values)
    counts = is_read.sum(axis=0)
    usual = np.take_along_axis(np.sort(deviations, axis=0), (counts - 2 - counts // 10).clip(0)[None], axis=0)
    limits = GROSS_DEVIATION * (1 + (10 / counts.clip(1)) ** 2) * usual  # in a short column, `usual` is rough
    is_gross = (deviations > limits) & (counts > 4) & (usual > 0)
    return is_read & (is_gross | (is_gross.sum(axis=1) > MAX_BAD_FRACTION * is_read.sum(axis=1))[:, None])


def _compute_magnitudes(readings: Readings) -> Floats:
    """Return the size that sets each reading's round-off: a clamped edge reads 1e-17 where the others read 1."""
    sizes = np.abs(readings.medians)
    if not readings.one_unit:
        return sizes
    largest = np.zeros(readings.kinds.max() + 1)
    np.maximum.at(largest, readings.kinds, sizes)
    return largest[readings.kinds]
