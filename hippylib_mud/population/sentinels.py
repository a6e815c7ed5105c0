"""Refusing a table in which one value stands for something else: a gap, or a gauge's limit."""

import numpy as np
import scipy.special

from ..core.fields import Mask
from ..core.inputs import Floats
from ..core.readings import Readings
from .statistics import SIGNIFICANCE_LEVEL

NEIGHBOUR_COUNT = 8  # distinct values, whose frequency shows how often rounding alone gives ties
MIN_FREQUENCY_RATIO = 4  # to that frequency; a preference for some last digits gives up to about 3
MIN_TIES = 5
CONTINUOUS_VALUE_COUNT = 20  # distinct values in a column, from which its rounding is fine


def require_no_sentinel(readings: Readings, is_sensitive: Mask) -> None:
    """Raise a ValueError if zero, or a column's extreme, fills far more cells than the values next to it.

    A column that the parameter does not affect is exempt, since the model itself may give its value.
    """
    ordered = np.sort(readings.values, axis=0)
    counts, distinct = np.sum(~np.isnan(ordered), axis=0), 1 + np.sum(np.diff(ordered, axis=0) > 0, axis=0)
    extremes = np.array([ordered[0], ordered[(counts - 1).clip(0), np.arange(len(counts))], np.zeros(len(counts))])
    ties = np.sum(ordered == extremes[:, None], axis=1)
    is_continuous = distinct > np.clip((counts - ties.max(axis=0)) / 2, 2, CONTINUOUS_VALUE_COUNT)
    is_candidate = (ties > 0) & is_continuous & is_sensitive
    values, inverse = np.unique(extremes[is_candidate], return_inverse=True)
    totals, repeats = (np.bincount(inverse, ties[is_candidate] - shift) for shift in (0, 1))
    for value in values[(totals >= MIN_TIES) & (repeats > 0)]:
        columns = np.flatnonzero((is_candidate & (extremes == value)).any(axis=0))
        cells = ordered[:, columns]
        if _is_too_frequent(value, cells[~np.isnan(cells)], SIGNIFICANCE_LEVEL / len(counts)):
            raise ValueError(
                f"{np.sum(cells == value)} cells of the table are exactly {value:.6g}, first in column "
                f"{readings.columns[columns[0]]}: far more than the values next to it. If that value marks a gap, put "
                f"NaN in those cells, as table.replace({value:.6g}, np.nan) does. If it is a gauge's limit, put NaN in "
                "the whole columns, since dropping only those cells would narrow the spread. If the readings are "
                "real, pass keep_outliers=True."
            )


def _is_too_frequent(value: float, cells: Floats, level: float) -> bool:
    """Return whether the value's repeats are significant against its neighbours', by the exact test of two rates."""
    others, counts = np.unique(cells[cells != value], return_counts=True)
    neighbours = counts[np.argsort(np.abs(others - value))[:NEIGHBOUR_COUNT]]
    count = np.sum(cells == value)
    p_value = scipy.special.betainc(count - 1, neighbours.sum() - len(neighbours) + 1, 1 / (1 + len(neighbours)))
    return bool(count > MIN_FREQUENCY_RATIO * neighbours.mean() and p_value < level)
