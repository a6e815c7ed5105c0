"""A NumPy table that remembers its labels, so that they survive from one call of this package to the next."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..core.inputs import Floats
from ..core.labels import Labels

Names = list[Hashable] | None


class LabelledArray(np.ndarray):
    """An array with a data frame's `index` and `columns`, each a list or None.

    Selecting rows or columns, copying, pickling and entrywise arithmetic keep them. Whatever else
    might move an entry, such as a transpose, drops them.
    """

    index: Names = None
    columns: Names = None

    def __getitem__(self, key: Any) -> Any:
        part = np.asarray(self)[key]
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
        if self.ndim != 2 or np.ndim(part) != 2 or not (_selects(rows) and _selects(columns)):
            return part
        return _with_names(part, _select(self.index, rows), _select(self.columns, columns))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outputs = options.get("out", ())
        if outputs:
            options["out"] = tuple(map(_bare, outputs))
        if "where" in options:
            options["where"] = _bare(options["where"])
        result = getattr(ufunc, method)(*map(_bare, inputs), **options)
        if len(outputs) == 1:
            return outputs[0]
        entrywise = method == "__call__" and ufunc.signature is None
        if entrywise and isinstance(result, np.ndarray) and result.shape == self.shape:
            return _with_names(result, self.index, self.columns)
        return result

    def copy(self, order: Any = "C") -> Any:
        return _with_names(np.array(self, order=order), self.index, self.columns)

    def sort(self, *arguments: Any, **options: Any) -> None:
        self.index = self.columns = None
        super().sort(*arguments, **options)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return _with_names, (np.asarray(self), self.index, self.columns)


def labelled(table: Floats, rows: Labels | None, columns: Labels | None = None) -> Floats:
    """`table` with those labels; a plain array if there are none."""
    return _with_names(table, rows.names if rows else None, columns.names if columns else None)


def _with_names(table: Floats, index: Names, columns: Names) -> Floats:
    if index is None and columns is None:
        return table
    array = table.view(LabelledArray)
    array.index, array.columns = index, columns
    return array


def _bare(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, LabelledArray) else value


def _selects(key: Any) -> bool:
    return isinstance(key, slice) or (not isinstance(key, tuple) and np.ndim(key) == 1)


def _select(names: Names, key: Any) -> Names:
    if names is None or isinstance(key, slice):
        return names and names[key]
    return [names[place] for place in np.arange(len(names))[key]]
