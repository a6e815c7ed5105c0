"""xarray objects, Arrow tables and structured arrays behind a data frame's interface, without importing them."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class LabelledValues:
    """An array with the `index` and `columns` of a data frame, or with only the `index` of a series."""

    array: np.ndarray
    index: Sequence[Hashable]
    columns: Sequence[Hashable] | None = None
    """For more than two dimensions, a tuple for each entry of a flattened row."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype=dtype, copy=copy)


def adapt_container(values: Any, name: str) -> Any:
    """Return `LabelledValues` for an xarray, Arrow or structured container, and any other input unchanged."""
    if isinstance(values, np.ndarray | np.void):
        return _adapt_structured_array(values, name) if values.dtype.names else values
    # On the class, because an instance of a data frame also has an attribute for each column.
    container_type = type(values)
    if hasattr(container_type, "data_vars"):
        return _adapt_dataset(values, name)
    if hasattr(container_type, "coords") and hasattr(container_type, "indexes"):
        return _adapt_data_array(values)
    if hasattr(container_type, "column_names") and hasattr(container_type, "schema"):
        return _adapt_arrow_table(values)
    return values


def _adapt_data_array(values: Any) -> Any:
    coordinates = [_get_coordinate(values, dimension) for dimension in values.dims]
    if not any(coordinates):
        return values.to_numpy()
    index, *trailing = (names or range(length) for names, length in zip(coordinates, values.shape, strict=True))
    columns = list(itertools.product(*trailing)) if len(trailing) > 1 else next(iter(trailing), None)
    return LabelledValues(values.to_numpy(), index, columns)


def _get_coordinate(values: Any, dimension: Hashable) -> list[Hashable] | None:
    """Return the index of `dimension`, or else its only coordinate of unique strings."""
    if dimension in values.indexes:
        return list(values.indexes[dimension])
    candidates = [
        coordinate.values.tolist() for coordinate in values.coords.values() if coordinate.dims == (dimension,)
    ]
    unique = [names for names in candidates if len({name for name in names if isinstance(name, str)}) == len(names)]
    return unique[0] if len(unique) == 1 else None


def _adapt_dataset(values: Any, name: str) -> Any:
    """Put the data variables along the last axis."""
    dimensions = {key: variable.dims for key, variable in values.data_vars.items()}
    if len({frozenset(dims) for dims in dimensions.values()}) != 1:
        raise ValueError(
            f"The data variables of {name} must share their dimensions, but have {dimensions}. Select those that do."
        )
    order = next(iter(dimensions.values()))
    return _adapt_data_array(values.to_dataarray("variable").transpose(*order, "variable"))


def _adapt_arrow_table(table: Any) -> LabelledValues:
    """A table that pandas wrote stores its index in columns, which the schema's metadata lists."""
    stored_index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index_names = [column for column in table.column_names if column in stored_index]
    levels = [table.column(column).to_pylist() for column in index_names]
    index = list(zip(*levels, strict=True)) if len(levels) > 1 else next(iter(levels), range(table.num_rows))
    data = table.drop_columns(index_names)
    array = _stack_columns([np.asarray(column) for column in data.columns], table.num_rows)
    return LabelledValues(array, index, data.column_names)


def _adapt_structured_array(values: Any, name: str) -> LabelledValues:
    """A single record is a series, and a vector of records is a data frame."""
    fields = values.dtype.names
    if values.ndim > 1 or any(values.dtype[field].shape or values.dtype[field].names for field in fields):
        raise ValueError(
            f"{name} is a structured array of shape {values.shape} and dtype {values.dtype}, but must be a vector of "
            "records with scalar fields. Select one field, or use numpy.lib.recfunctions.structured_to_unstructured."
        )
    array = _stack_columns([np.ma.ravel(values[field]) for field in fields], values.size)
    return LabelledValues(array, range(values.size), fields) if values.ndim else LabelledValues(array[0], fields)


def _stack_columns(columns: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return a matrix with NaN for masked entries, of dtype object unless every column holds real numbers."""
    is_real = all(column.dtype.kind in "biuf" for column in columns)
    array = np.empty((row_count, len(columns)), dtype=float if is_real else object)
    for index, column in enumerate(columns):
        # A cast to object would turn nanosecond timedelta64 values into integers.
        array[:, index] = column if is_real else np.fromiter(np.asarray(column), dtype=object)
        array[np.ma.getmaskarray(column), index] = np.nan
    return array
