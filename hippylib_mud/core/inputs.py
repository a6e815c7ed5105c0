"""Users' numbers as clean arrays, or an error that names the input."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cells import cast_to_float, format_cell, parse_cells, require_separated_columns
from .containers import adapt_container
from .labels import column_labels, row_labels

Floats = NDArray[np.float64]

TINY = 1e-300  # keeps a zero from a division or a logarithm


def as_floats(values: ArrayLike, name: str) -> Floats:
    """A finite float copy of a number, list, array or data frame."""
    values = adapt_container(values, name)
    if columns := column_labels(values, name):
        rows = row_labels(values, name)
        require_separated_columns(name, rows, columns)
        array = parse_cells(values, name, rows, columns, allow_gaps=False)
    else:
        rows = None
        try:
            array = cast_to_float(np.ma.asarray(values))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must be a rectangular array of real numbers, with none missing: {error}"
            ) from None
    is_invalid = ~np.isfinite(array)
    if is_invalid.any():
        first = tuple(np.argwhere(is_invalid)[0].tolist())
        remedy = "Remove or replace them."
        for axis, kind in enumerate(("rows", "columns") if columns and array.ndim == 2 else ()):
            if np.isnan(array).all(axis=1 - axis).any():
                remedy += f' dropna(how="all", axis={axis}) removes the blank {kind} of a data frame.'
        raise ValueError(
            f"{name} must be finite, but {is_invalid.sum()} of {array.size} values are not, "
            f"first {format_cell(name, first, rows, columns)} = {array[first]}. {remedy}"
        )
    return array


def as_vector(values: ArrayLike, name: str, size: int | None = None) -> Floats:
    """A finite vector from a row, a column or a flat array, of `size` entries if that is given."""
    array = as_floats(values, name)
    if sum(length != 1 for length in array.shape) > 1:
        raise ValueError(f"{name} must be a vector, but has shape {array.shape}.")
    if size is not None and array.size != size:
        raise ValueError(f"{name} must have {size} entries, but has {array.size}.")
    return array.ravel()


def as_count(value: object, name: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`; 1e4 counts as one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
