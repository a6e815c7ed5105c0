"""A population's table, checked and in the order of the model's data."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .inputs import Floats


@dataclass(frozen=True)
class Readings:
    """Whole on every rank."""

    values: Floats
    """One row for each specimen and one column for each datum, with NaN in the gaps."""
    noise: Floats
    """The variances that the user gave, or their matrix; zero in the columns that are `estimated`."""
    estimated: NDArray[np.bool_]
    experiments: NDArray[np.int_]
    """Each column's table."""
    kinds: NDArray[np.int_]
    """Equal for columns with one unit and one kind of instrument."""
    one_unit: bool
    """Whether that is known. A function's outputs may each have their own."""
    specimens: list[Hashable]
    columns: list[Hashable]
    """The names of both, for messages."""
    keep_outliers: bool = False
    """Whether the fit must use every reading."""
    omissions: tuple[str, ...] = ()
    """A phrase for each row or column that the reader omitted, such as "row 'Mean', a statistic"."""

    @property
    def noise_variances(self) -> Floats:
        return self.noise if self.noise.ndim == 1 else self.noise.diagonal()

    @cached_property
    def medians(self) -> Floats:
        """Zero for an empty column."""
        return np.nanmedian(np.where(np.isnan(self.values).all(axis=0), 0, self.values), axis=0)
