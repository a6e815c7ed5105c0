"""The covariances by which specimens may differ from each other."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .inputs import Floats
from .parallel import Comm, total

Mask = NDArray[np.bool_]

LENGTH_RATIO = 4  # between neighbouring shapes: a mixture of two then stands well for any length between them


@dataclass(frozen=True)
class Shape:
    """A covariance of any amplitude, which is zero outside one field. Both functions are collective."""

    length: float
    """Its correlation length: infinite for a uniform change, and NaN where there is no geometry."""
    covariance: Callable[[Floats], Floats]
    """From a dual block to a primal one."""
    sample: Callable[[int, np.random.Generator], Floats]


@dataclass(frozen=True)
class Field:
    """A part of the parameter that the initial density keeps independent of the rest."""

    name: str
    rows: Mask
    """Which of this rank's unknowns are its own."""
    shapes: list[Shape]
    """The first is the initial covariance itself."""
    blend: Callable[[Floats], Shape] | None = None
    """The sum of the shapes with these amplitudes as one shape, where that is cheaper to apply."""
    cell_size: float = np.nan
    """The shortest correlation length that the mesh resolves."""

    def terms(self, amplitudes: Floats) -> list[tuple[float, Shape]]:
        """That sum's amplitudes and shapes."""
        return [(1.0, self.blend(amplitudes))] if self.blend else list(zip(amplitudes, self.shapes, strict=True))


def uniform_shape(comm: Comm, profile: np.ndarray) -> Shape:
    """One random number times a profile, of which this rank has its rows."""
    column = profile.astype(float)[:, None]
    return Shape(
        np.inf,
        lambda dual: column @ total(comm, column.T @ dual),
        lambda count, generator: column * comm.bcast(generator.standard_normal(count)),
    )
