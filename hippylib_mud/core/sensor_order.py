"""Bringing labelled data into the order of B's rows.

A sensor with several components labels each datum by a pair, (sensor, component). A frame of sensors × components
stands for those pairs.
"""

from typing import Any

import numpy as np

from .axes import axis_order
from .containers import adapt_container
from .inputs import Floats, as_floats, as_vector
from .labels import Labels, align_vector, column_labels, entry_labels, leading, positions, row_labels

# The value sizes of vectors and tensors in up to three dimensions. Any other width is likelier a misshapen table.
COMPONENT_COUNTS = (1, 2, 3, 4, 9)


def row_order(B: Any, size: int, *given: Labels | None) -> Labels | None:
    """The labels of B's `size` rows: B's own, or else those of the first labelled input."""
    own = getattr(B, "labels", None) if hasattr(B, "mpi_comm") else row_labels(B, "B")
    if np.ndim(adapt_container(B, "B")) == 1:
        own = None  # a series is one row, and its index runs over the unknowns
    if own and len(own.names) == size:
        return leading(own, *given)
    first = leading(*given)
    if first is None or first.default:
        return first
    if all(isinstance(name, tuple) and len(name) == 2 for name in first.names):
        return _by_sensor(first, own)
    if own and not own.default and not first.shuffled:
        raise ValueError(
            f"Each sensor in {own.source} has {size // len(own.names)} rows of B, so {first.source} cannot be matched "
            "with it. Label the data by pairs (sensor, component), or pass a plain array to pair them by position."
        )
    return first


def _by_sensor(pairs: Labels, sensors: Labels | None) -> Labels:
    """The pairs with each sensor's components together, and the sensors in their order if they have one."""
    names: list[Any] = pairs.names
    heads, tails = (Labels(list(dict.fromkeys(part)), pairs.source) for part in zip(*names, strict=True))
    if sensors is None and len(heads.names) * len(tails.names) != len(names):
        return pairs  # not sensors × components, but names in two parts
    if axis_order(tails) != list(range(len(tails.names))):
        raise ValueError(
            f"The components in {pairs.source} come as {tails.names}, and B has no names for its own. "
            "Put them in the order x, y, z, or pass a plain array in the order of B's rows."
        )
    if sensors is None:
        return pairs
    order = positions(heads, sensors) or range(len(heads.names))
    return Labels([(heads.names[place], tail) for place in order for tail in tails.names], sensors.source)


def data_labels(values: object, name: str) -> Labels | None:
    """The labels of one set of readings: a vector, or a frame of sensors × components."""
    rows, columns = row_labels(values, name), column_labels(values, name)
    if rows and columns and len(rows.names) > 1 and len(columns.names) > 1:
        return Labels([(row, column) for row in rows.names for column in columns.names], f"the labels of {name}")
    return entry_labels(values, name)


def square_labels(values: object, name: str) -> Labels | None:
    """The labels of a covariance: a vector of variances or a matrix."""
    return leading(entry_labels(values, name), row_labels(values, name))


def as_data(values: Any, name: str, size: int, order: Labels | None) -> Floats:
    """One set of readings as a vector in B's order."""
    array = as_floats(align_vector(values, name, None), name)
    if array.ndim == 2 and array.shape[1] in COMPONENT_COUNTS and array.size == size:
        array = array.ravel()  # sensors × components, as B orders its rows
    places = positions(data_labels(values, name), order)
    vector = as_vector(array, name, size)
    return vector if places is None else vector[places]
