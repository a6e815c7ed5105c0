"""Whether an update reproduces the measurements themselves, and not just the density estimated from them.

Matching each output's spread is not enough: a parameter may act across a thin sheet of outputs, where no single
output shows it. So each measurement is also traced back to the parameters, by regression on the samples nearest
to it. Draws from the update are traced back in the same way, and the two sets must agree.
"""

from collections.abc import Sequence

import numpy as np
import scipy.spatial
from numpy.typing import NDArray

from ..core.inputs import Floats
from .rows import effective_size, even_draws

MAX_SPREAD_RATIO = 1.2  # between standard deviations, either way
MAX_SHIFT = 0.3  # of a mean, in standard deviations
_CHANCE = 4.0  # standard errors allowed for noise, of which there is a trial in every column
_FITTED_CHANCE = 2.0  # for the measurements' own scatter, which the estimate was fitted to and should follow
_COMPARED = 1000  # points of each set
_NEIGHBORS_PER_TERM, _MIN_NEIGHBORS = 4, 30
_MAX_CURVED_OUTPUTS = 6  # beyond, a quadratic takes so many neighbours that they are no longer near


def disagreement(
    samples: Floats, qoi: Floats, updated: Floats, measured: Floats, shares: Floats, names: Sequence[str]
) -> str | None:
    """How the samples under the weights `updated` differ from the `measured` rows under their `shares`.

    None unless a difference is both large and beyond chance. `names` lists the parameters, then the outputs.
    """
    drawn, draw_weights = even_draws(updated, _COMPARED)
    kept, kept_weights = even_draws(shares, _COMPARED) if len(shares) > _COMPARED else (slice(None), shares)
    traced = _trace_back(samples, qoi, np.r_[qoi[drawn], measured[kept]])
    ours, theirs = np.c_[traced[: len(drawn)], qoi[drawn]], np.c_[traced[len(drawn) :], measured[kept]]

    whole_mean, whole_variance, _ = _moments(np.c_[samples[drawn], qoi[drawn]], draw_weights)
    our_mean, our_variance, kurtosis = _moments(ours, draw_weights)
    their_mean, their_variance, _ = _moments(theirs, kept_weights)
    # The spread that the outputs leave open is the same on both sides.
    unexplained = np.maximum(whole_variance - our_variance, 0)
    with np.errstate(divide="ignore", invalid="ignore"):  # a constant column gives NaN, which is no fault
        # The more of a parameter is left open, the more of its traced value is the regression's noise.
        errors = _FITTED_CHANCE + (_CHANCE - _FITTED_CHANCE) * np.sqrt(unexplained / whole_variance)
        chance = np.sqrt(_CHANCE**2 / effective_size(draw_weights) + errors**2 / effective_size(kept_weights))
        ratio = np.sqrt((our_variance + unexplained) / (their_variance + unexplained))
        wide = np.abs(np.log(ratio)) > np.log(MAX_SPREAD_RATIO)
        wide &= np.abs(np.log(our_variance / their_variance)) > chance * np.sqrt(kurtosis - 1)
    allowed = np.maximum(MAX_SHIFT * np.sqrt(whole_variance), chance * np.sqrt(our_variance))
    varies = np.ptp(np.c_[samples[drawn], qoi[drawn]], axis=0) > 0
    for column in np.flatnonzero(varies & (wide | (np.abs(our_mean - their_mean) > allowed))):
        mean, deviation = whole_mean[column], np.sqrt(whole_variance[column])
        return (
            f"{names[int(column)]} gets mean {mean:.3g} and sd {deviation:.3g}, where the measurements point to about "
            f"{mean + their_mean[column] - our_mean[column]:.2g} and {deviation / ratio[column]:.2g}"
        )
    return None


def _moments(table: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, variance and kurtosis."""
    mean = weights @ table
    squares = (table - mean) ** 2
    variance = weights @ squares
    return mean, variance, weights @ (squares / np.where(variance > 0, variance, 1)) ** 2


def _trace_back(samples: Floats, qoi: Floats, points: Floats) -> Floats:
    """E[λ | Q] at each point, from a quadratic in Q through the nearest samples."""
    outputs = qoi.shape[1]
    i, j = np.triu_indices(outputs if outputs <= _MAX_CURVED_OUTPUTS else 0)
    terms = 1 + outputs + len(i)
    scale = np.diff(np.quantile(qoi, [0.05, 0.95], axis=0), axis=0)
    scale[scale == 0] = 1
    count = min(max(_NEIGHBORS_PER_TERM * terms, _MIN_NEIGHBORS) + 1, len(qoi))
    # A draw is its own nearest sample, which a measurement is not, so the nearest is left out for both.
    near = scipy.spatial.cKDTree(qoi / scale).query(points / scale, count)[1][:, 1:]
    offsets = (qoi[near] - points[:, None]) / scale
    offsets /= np.abs(offsets).max(axis=(1, 2), keepdims=True) + np.finfo(float).tiny
    design = np.concatenate([np.ones_like(offsets[..., :1]), offsets, offsets[..., i] * offsets[..., j]], axis=2)
    return _combine(samples, near, np.linalg.pinv(design, 1e-10)[:, 0])


def _combine(samples: Floats, near: NDArray[np.intp], coefficients: Floats) -> Floats:
    """Each row's combination of its neighbours, held within their range, since a quadratic extrapolates wildly."""
    columns = []
    for column in samples.T:
        values = column[near]
        columns.append(np.clip((coefficients * values).sum(axis=1), values.min(axis=1), values.max(axis=1)))
    return np.column_stack(columns)
