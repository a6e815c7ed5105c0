"""Tables with one row for each sample, and the weights of their rows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.inputs import Floats, as_floats, as_vector


def as_table(values: ArrayLike, name: str, columns: int | None = None) -> Floats:
    """A finite matrix with one row for each sample. A flat array is one column, or one row of `columns`."""
    table = as_floats(values, name)
    given_shape = table.shape
    if table.ndim < 2:
        table = table.reshape(1, -1) if table.size == columns else table.reshape(-1, 1)
    if table.ndim > 2 or not table.size or columns not in (None, table.shape[1]):
        raise ValueError(
            f"{name} must have one row for each sample and {columns or 'one or more'} column(s), "
            f"but has shape {given_shape}."
        )
    return table


def as_weights(weights: ArrayLike | None, size: int) -> Floats:
    """Weights that sum to one; equal ones for None."""
    if weights is None:
        return np.full(size, 1 / size)
    vector = as_vector(weights, "weights", size)
    if vector.min() < 0 or vector.max() == 0:
        raise ValueError(
            f"weights must be non-negative and not all zero, but they run from {vector.min():g} to "
            f"{vector.max():g}. If they are logarithms, pass np.exp(weights - weights.max())."
        )
    vector /= vector.max()
    vector[vector < 1e-100] = 0  # they count for nothing, and their squares would underflow
    return vector / vector.sum()


def effective_size(weights: Floats) -> float:
    """The number of equally weighted samples that would give the same sampling error (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def even_draws(weights: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """At most `count` distinct rows that stand for all the weighted ones, and their shares."""
    # Shuffled, since even steps through a sorted or gridded table could fall in with its pattern.
    order = np.random.default_rng(0).permutation(len(weights))
    cumulative = np.cumsum(weights[order])
    steps = (np.arange(count) + 0.5) / count * cumulative[-1]
    rows, repeats = np.unique(order[np.searchsorted(cumulative, steps)], return_counts=True)
    return rows, repeats / count
