"""Maps that turn many noisy readings of one true state into a few outputs, observed as N(0, I).

At the true parameter each output is a unit combination of standardized noise. Elsewhere it grows
like the square root of the number of readings, so the update narrows as data accumulate.
Labelled inputs are matched by their labels, and the outputs keep the index of `predictions`.
The maps are those of Pilosov et al. (2023).
"""

import numpy as np
import scipy.sparse.linalg
from numpy.typing import ArrayLike

from ..core.covariance import Covariance
from ..core.inputs import Floats, as_count, as_vector
from ..core.labels import align_square, align_vector, column_labels, entry_labels, leading, row_labels
from .labelled_array import labelled
from .rows import as_table, as_weights


def weighted_mean_error(predictions: ArrayLike, data: ArrayLike, noise_covariance: ArrayLike) -> Floats:
    """Q = n^(−½) Σⱼ (Mⱼ − dⱼ)/σⱼ for each sample, as one column. Its observed density is N(0, 1).

    `predictions` has a row for each sample and a column for each of the n readings in `data`, or
    one column if all readings are of the same quantity. The noise is given by its variance.
    """
    residuals = _residuals(predictions, data, noise_covariance)
    errors = residuals.sum(axis=1, keepdims=True) / np.sqrt(residuals.shape[1])
    return labelled(errors, row_labels(predictions, "predictions"))


def principal_components(
    predictions: ArrayLike,
    data: ArrayLike,
    noise_covariance: ArrayLike,
    components: int,
    weights: ArrayLike | None = None,
) -> Floats:
    """The standardized residuals along their leading principal axes. The observed density is N(0, I).

    Take one component for each parameter that the data inform. Unlike the mean error, this
    loses nothing when residuals of opposite sign cancel.
    """
    residuals = _residuals(predictions, data, noise_covariance)
    count, rows = as_count(components, "components"), row_labels(predictions, "predictions")
    shares = as_weights(align_vector(weights, "weights", rows), len(residuals))
    spread = (residuals - shares @ residuals) * np.sqrt(shares)[:, None]
    if 5 * count < min(spread.shape) and spread.any():
        _, sigma, axes = scipy.sparse.linalg.svds(spread, count, rng=0)
    else:
        _, sigma, axes = np.linalg.svd(spread, full_matrices=False)
    independent = np.count_nonzero(sigma > 1e-12 * np.abs(residuals).max())
    if count > independent:
        raise ValueError(
            f"components = {count}, but the predictions vary in only {independent} independent "
            "direction(s). Lower it, or add readings of another kind."
        )
    axes = axes[np.argsort(-sigma)[:count]]
    signs = np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])  # the solvers' own are arbitrary
    return labelled(residuals @ axes.T * signs, rows)


def _residuals(predictions: ArrayLike, data: ArrayLike, noise_covariance: ArrayLike) -> Floats:
    table = as_table(predictions, "predictions")
    columns = column_labels(predictions, "predictions") if table.shape[1] > 1 else None
    labels = leading(columns, entry_labels(data, "data"))
    readings = as_vector(align_vector(data, "data", labels), "data")
    if not readings.size or table.shape[1] not in (1, readings.size):
        raise ValueError(
            f"predictions has {table.shape[1]} columns and data has {readings.size} readings. "
            "Give one row for each sample and one column for each reading."
        )
    noise = Covariance(align_square(noise_covariance, "noise_covariance", labels), readings.size, "noise_covariance")
    return noise.whiten((table - readings).T).T
