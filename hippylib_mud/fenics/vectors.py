"""The way between dolfin's distributed vectors and blocks."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np

from ..core.groups import Groups
from ..core.inputs import Floats, as_vector
from ..core.parallel import Comm
from ..core.protocols import Layout
from ..sampling.ensemble import Ensemble, as_block
from .collective import collective_work

type Vector = Any  # dolfin.GenericVector


def entries(vector: Vector) -> Floats:
    """A copy of this rank's entries. Unlike `get_local`, it is in global row order for data vectors too."""
    return np.array(dl.as_backend_type(vector).vec().array_r)


def assign(vector: Vector, values: Floats) -> Vector:
    """Overwrite this rank's entries and update the ghosts. Collective."""
    dl.as_backend_type(vector).vec().array[:] = values.ravel()
    vector.apply("insert")
    return vector


class DolfinLayout(Layout):
    """How one kind of dolfin vector is spread over the ranks, and the way between it and blocks."""

    kind = "a dolfin vector or function of the right space"

    def __init__(self, template: Vector, everyone: Comm = None) -> None:
        self._template = template  # it also keeps the communicator alive
        self.comm: Comm = template.mpi_comm()
        self.groups = Groups(self.comm, everyone)
        self.size: int = template.size()
        self.start, stop = template.local_range()
        self.rows: int = stop - self.start

    def vector(self, values: Floats) -> Vector:
        return assign(self._template.copy(), values)

    def column(self, vector: Vector) -> Floats:
        return entries(vector)[:, None]

    def block(self, vectors: hp.MultiVector) -> Floats:
        result = np.empty((self.rows, len(vectors)), order="F")
        for j in range(len(vectors)):
            result[:, j] = entries(vectors[j])
        return result

    def multivector(self, block: Floats) -> hp.MultiVector:
        vectors = hp.MultiVector(self._template, block.shape[1])
        for j, column in enumerate(block.T):
            assign(vectors[j], column)
        return vectors

    def is_spread(self, value: object) -> bool:
        return isinstance(value, dl.Function | dl.cpp.la.GenericVector)

    def read(self, value: Any, name: str) -> Floats:
        vector = value.vector() if isinstance(value, dl.Function) else value
        if self.is_spread(vector) and vector.size() == self.size and vector.local_size() == self.rows:
            return as_vector(entries(vector), name)[:, None]
        return super().read(value, name)

    def working(self) -> AbstractContextManager[None]:
        return collective_work(self.comm)

    def by_columns(
        self, operator: Callable[[Vector, Vector], object], block: Floats, source: DolfinLayout | None = None
    ) -> Floats:
        """Apply `operator(x, out)` to each column. `out` has this layout, and `x` that of `source`."""
        x, out = (source or self)._template.copy(), self._template.copy()
        result = np.empty((self.rows, block.shape[1]), order="F")
        for j, column in enumerate(block.T):
            out.zero()
            operator(assign(x, column), out)
            result[:, j] = entries(out)
        return result


def layout_of(operator: Any, dim: int | str, comm: Comm) -> DolfinLayout:
    """The layout that `operator.init_vector` gives."""
    template = dl.Vector(comm)
    operator.init_vector(template, dim)
    return DolfinLayout(template)


def as_vectors(V: dl.FunctionSpace, fields: Iterable[object]) -> Ensemble | list[Vector]:
    """Dolfin vectors of V, from its vectors, its functions or rows as from `to_numpy`. Collective."""
    if isinstance(fields, Ensemble) and fields.layout.size == V.dim():
        return fields
    layout = DolfinLayout(dl.Function(V).vector())
    return [layout.vector(column) for column in as_block(layout, fields, "Each field").T]
