"""The tails that a heavy-tailed quantity would have for Gaussian specimens, each with its own curvature."""

import numpy as np
import scipy.special
import scipy.stats

from ..core.inputs import TINY, Floats
from .shapes import LognormalShape, bend_scores

MIN_KURTOSIS = 4.0  # below it, one shifted lognormal distribution describes both tails
MIN_INDEX_FRACTION = 0.8  # of the variance of the quantity's normal scores, that a linear index must explain
TAIL_FRACTION = 0.25
CURVATURES = np.linspace(0, 4, 81)


def fit_tails(values: Floats, scores: Floats, score_inverse: Floats, gaussian: LognormalShape) -> list[LognormalShape]:
    """Return the lower and the upper tail of each entry that is nearly a monotone function of one linear index.

    The index is normal for Gaussian specimens, so the map from its quantiles to the quantity's is the shape. Other
    entries, and those with ties, keep `gaussian`.
    """
    squares = (values - values.mean(axis=0)) ** 2
    entries = np.flatnonzero(np.mean(squares**2, axis=0) > MIN_KURTOSIS * squares.mean(axis=0) ** 2)
    ordered, count = np.sort(values[:, entries], axis=0), len(values)
    normal_scores = scipy.special.ndtri(scipy.stats.rankdata(values[:, entries], axis=0) / (count + 1))
    slopes = score_inverse @ normal_scores
    index = scores @ slopes
    is_monotone = index.var(axis=0) > MIN_INDEX_FRACTION * normal_scores.var(axis=0)
    is_monotone &= (np.diff(ordered, axis=0) > 0).all(axis=0)
    if not is_monotone.any():
        return [gaussian] * 2
    index = np.sort(index / (np.linalg.norm(slopes, axis=0) + TINY), axis=0)[:, is_monotone]
    tails, tail_count = [], int(TAIL_FRACTION * count)
    for side, rows in [(-1, slice(tail_count)), (1, slice(-tail_count, None))]:
        parameters = np.array(gaussian)
        parameters[:, entries[is_monotone]] = _fit_shape(index[rows], ordered[rows, is_monotone], side * CURVATURES)
        tails.append(LognormalShape(*parameters))
    return tails


def _fit_shape(index: Floats, values: Floats, curvatures: Floats) -> Floats:
    """Return the rows median, slope and curvature of each column's least-squares fit among these `curvatures`."""
    fits, errors = [], []
    for curvature in curvatures:
        bent = bend_scores(index, curvature)
        feature = bent - bent.mean(axis=0)
        slope = np.sum(feature * values, axis=0) / (np.sum(feature**2, axis=0) + TINY)
        fits.append([np.mean(values - slope * bent, axis=0), slope, np.full(len(slope), curvature)])
        errors.append(np.var(values - slope * bent, axis=0))
    return np.take_along_axis(np.array(fits), np.argmin(errors, axis=0)[None, None], axis=0)[0]
