"""`Coordinates` for a covariance that has no square root at hand."""

from abc import abstractmethod

import numpy as np

from .inputs import Floats
from .parallel import total
from .protocols import Coordinates


class StackedCoordinates(Coordinates):
    """The dual stacked on the primal, so that an inner product applies nothing."""

    @abstractmethod
    def _covariance(self, dual: Floats) -> Floats: ...

    @property
    def rows(self) -> int:
        return 2 * self.layout.rows

    def from_dual(self, dual: Floats) -> Floats:
        return np.asfortranarray(np.vstack([dual, self._covariance(dual)]))

    def to_dual(self, block: Floats) -> Floats:
        return block[: self.layout.rows]

    def to_primal(self, block: Floats) -> Floats:
        return block[self.layout.rows :]

    def inner(self, left: Floats, right: Floats) -> Floats:
        return self.layout.inner(self.to_primal(left), self.to_dual(right))

    def squared_norms(self, block: Floats) -> Floats:
        return total(self.comm, np.einsum("ij,ij->j", self.to_primal(block), self.to_dual(block)))

    def resync(self, block: Floats) -> Floats:
        return self.from_dual(self.to_dual(block))
