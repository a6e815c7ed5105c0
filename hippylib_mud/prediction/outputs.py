"""A user's quantity at many parameters: a number, an array, or a dictionary of those."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from ..core.inputs import Floats
from ..core.labels import entry_labels
from ..core.parallel import require_memory, require_same, together
from ..core.protocols import Layout, Vector

Form = dict[Hashable, tuple[int, ...]]  # each part's shape, by its name; None names a lone one
Outcome = dict[Hashable, Floats] | str  # the parts of a value, or the reason for a failure

TABLE_COPIES = 4  # of all the values, that a prediction holds at once


class QuantityEvaluator:
    """Calls are collective, and copies of the model share them."""

    def __init__(self, function: Callable[[Vector], Any], layout: Layout) -> None:
        if not callable(function):
            raise ValueError(f"f must be a function of the parameter, not a {type(function).__name__}.")
        self._function, self._layout = function, layout
        self.form: Form = {}
        self.is_boolean = np.array(True)
        """For each entry, whether every value so far has had the type bool."""
        self.call_count = 0
        self.failures: list[str] = []

    def evaluate(self, block: Floats) -> Floats:
        """Return a flat row for each column. It is NaN where the function raises or returns any NaN."""
        groups, count = self._layout.groups, block.shape[1]
        outcomes: list[Outcome] = []
        with groups.progress("predicting", "samples", count) as bar:
            while not self.form and len(outcomes) < count:  # the first value shows whether all will fit in memory
                first = block[:, len(outcomes) : len(outcomes) + groups.count]
                outcomes += groups.share(lambda j, first=first: self._call(first[:, j]), first.shape[1], bar)  # type: ignore[misc]
                self._set_form(outcomes, count)
            rest = block[:, len(outcomes) :]
            outcomes += groups.share(lambda j: self._call(rest[:, j]), rest.shape[1], bar)
        self.call_count += count
        self.failures += [outcome for outcome in outcomes if isinstance(outcome, str)]
        if not self.form:
            raise ValueError(f"f failed at all {count} samples, first with {self.failures[0]}")
        rows = np.full((count, _count_entries(self.form)), np.nan)
        for row, outcome in zip(rows, outcomes, strict=True):
            if isinstance(outcome, str):
                continue
            if (form := _get_form(outcome)) != self.form:
                shapes = " and ".join(str(one.get(None, one)) for one in (self.form, form))
                raise ValueError(f"f must always return the same shapes, but gave {shapes}.")
            row[:] = np.concatenate([outcome[name].ravel() for name in self.form])
            self.is_boolean = self.is_boolean & np.concatenate(
                [np.full(outcome[name].size, outcome[name].dtype == bool) for name in self.form]
            )
        if self._layout.comm.size > 1:
            require_same(self._layout.comm, np.nan_to_num(rows, posinf=1, neginf=-1), "The values of f")
        return rows

    def _set_form(self, outcomes: list[Outcome], count: int) -> None:
        self.form = next((_get_form(outcome) for outcome in reversed(outcomes) if not isinstance(outcome, str)), {})
        size = _count_entries(self.form)
        remedy = "Return fewer values from f, such as their maximum, or ask for fewer samples."
        require_memory(
            self._layout.groups.everyone, TABLE_COPIES * count * size, f"{count} samples of {size} values", remedy
        )

    def _call(self, column: Floats) -> Outcome:
        comm = self._layout.comm
        try:
            with together(comm), np.errstate(all="ignore"):
                value = self._function(self._layout.vector(column.copy()))
                labels = entry_labels(value, "f") if np.ndim(value) == 1 else None
                if labels and not labels.default:  # a series names its entries
                    value = dict(zip(labels.names, np.asarray(value), strict=True))
                parts = value if isinstance(value, Mapping) else {None: value}
                return {name: _convert_part(part) for name, part in parts.items()}
        except (Exception, SystemExit) as error:  # a user's solver may fail in any way
            return comm.bcast(f"{type(error).__name__}: {error}")


def _convert_part(part: Any) -> Floats:
    """Return the part as floats or booleans. An infinite value is kept, since it is an extreme one."""
    if np.asarray(part).dtype.kind in "cmM":
        raise ValueError(f"its value must be real numbers, but has the type {np.asarray(part).dtype}")
    if np.asarray(part).dtype == bool and not np.ma.is_masked(part):
        return np.array(part)
    values = np.array(np.ma.filled(np.ma.asarray(part, dtype=float), np.nan))
    if np.isnan(values).any():
        raise ValueError("its value is NaN" if values.size == 1 else "its value has a NaN")
    return values


def _get_form(parts: dict[Hashable, Floats]) -> Form:
    return {name: part.shape for name, part in parts.items()}


def _count_entries(form: Form) -> int:
    return sum(int(np.prod(shape)) for shape in form.values())
