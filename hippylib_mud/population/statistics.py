"""The significance level, robust scales and small matrix functions that the estimator's parts share."""

import numpy as np
import scipy.special

from ..core.inputs import TINY, Floats

# Of every test that adds a term to the model, refutes a stated noise or flags a specimen.
SIGNIFICANCE_LEVEL = 1e-4
CRITICAL_DEVIANCE = float(scipy.special.chdtri(1, SIGNIFICANCE_LEVEL))
NORMAL_MEDIAN_DEVIATION = 0.6745  # the median of |z|
ROUND_OFF = 1e-12  # of a covariance's eigenvalues, relative to the largest


def compute_median(values: Floats, axis: int = 0) -> Floats:
    """Return the median of the entries that are not NaN, or 0 where there are none."""
    ordered, counts = np.sort(values, axis), np.count_nonzero(~np.isnan(values), axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, index.clip(0), axis) for index in ((counts - 1) // 2, counts // 2))
    return np.nan_to_num(low + high).squeeze(axis) / 2


def compute_robust_scale(deviations: Floats, axis: int = 0) -> Floats:
    """Return the standard deviation of normal deviations from their median size, ignoring NaN."""
    return compute_median(np.abs(deviations), axis) / NORMAL_MEDIAN_DEVIATION


def compute_matrix_power(covariance: Floats, power: float) -> Floats:
    """Return a power of a positive semidefinite matrix. It does not depend on the choice of eigenvectors."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * values.clip(0 if power > 0 else ROUND_OFF**1.5 * values[-1] + TINY) ** power @ vectors.T


def sample_normal(covariance: Floats, count: int, generator: np.random.Generator) -> Floats:
    """Return `count` columns from N(0, covariance)."""
    return compute_matrix_power(covariance, 0.5) @ generator.standard_normal((len(covariance), count))


def compute_signal_modes(covariance: Floats, information: Floats, min_ratio: float) -> tuple[Floats, Floats, Floats]:
    """Return the independent modes of the coefficients whose signal-to-noise ratio reaches `min_ratio`, at least one.

    Returns:
        Those ratios of standard deviations, descending; a column for each mode at one standard deviation; and a
        row for each, which maps coefficients to its standard score.
    """
    root = compute_matrix_power(covariance, 0.5)
    values, vectors = np.linalg.eigh(root @ information @ root)
    ratios = np.sqrt(values[::-1].clip(0))
    count = max(int(np.count_nonzero(ratios >= min_ratio)), 1)
    vectors = vectors[:, ::-1][:, :count]
    return ratios[:count], root @ vectors, vectors.T @ compute_matrix_power(covariance, -0.5)


def select_noise(noise: Floats, indices: np.ndarray) -> Floats:
    """Return the variances, or the covariance matrix, of some readings."""
    return noise[indices] if noise.ndim == 1 else noise[np.ix_(indices, indices)]


def get_variances(noise: Floats) -> Floats:
    return noise if noise.ndim == 1 else noise.diagonal()


def build_noise(variances: Floats, root: Floats) -> Floats:
    """Return diag(variances) + root rootᵀ, as a vector if it is diagonal."""
    return np.diag(variances) + root @ root.T if root.any() else variances
