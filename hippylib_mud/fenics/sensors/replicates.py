"""Tables of measurements, with one row for each specimen or repeat, and what their spread allows."""

from typing import Any

import numpy as np

from ...core.inputs import Floats, as_floats
from ...core.labels import Labels, align_table, column_labels
from ...core.sensor_order import COMPONENT_COUNTS, as_data, data_labels


def table_labels(rows: Any, name: str) -> Labels | None:
    """The labels of a frame's columns, or of the first in a list of labelled rows."""
    if isinstance(rows, list | tuple) and rows:
        return data_labels(rows[0], f"{name}[0]")
    return column_labels(rows, name)


def as_table(rows: Any, name: str, size: int, order: Labels | None) -> Floats:
    """One row for each measurement, and `size` columns in B's order."""
    if isinstance(rows, list | tuple) and any(data_labels(row, name) for row in rows):
        return np.array([as_data(row, f"{name}[{i}]", size, order) for i, row in enumerate(rows)])
    table = as_floats(align_table(rows, name, columns=order), name)
    misshapen = table.ndim == 3 and table.shape[2] not in COMPONENT_COUNTS
    if table.ndim == 0 or len(table) == 0 or table[0].size != size or misshapen:
        raise ValueError(f"{name} must have one row of {size} data for each measurement, but has shape {table.shape}.")
    return table.reshape(-1, size)


def sample_variances(table: Floats, name: str) -> Floats:
    if len(table) < 2:
        raise ValueError(f"A spread needs at least 2 rows of {name}, but there is 1.")
    constant = np.flatnonzero(np.ptp(table, axis=0) == 0)
    if len(constant):
        raise ValueError(
            f"Column {constant[0]} of {name} has zero variance. Remove that sensor, or give the covariance."
        )
    return table.var(axis=0, ddof=1)
