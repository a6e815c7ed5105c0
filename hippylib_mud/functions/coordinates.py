"""Parameters as NumPy vectors, whole on every rank, and their whitened coordinates."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from ..core.fields import Field, uniform_shape
from ..core.groups import Groups
from ..core.inputs import Floats
from ..core.labels import Labels, align_vector
from ..core.parallel import ALONE, Comm
from ..core.protocols import Coordinates, Layout, Sampler
from .roots import Root
from .shapes import matrix_fields

REACHED = 1e-6  # the relative residual below which coordinates stand for a parameter
DENSE_SHAPES = 2500  # parameters whose covariance's spectrum takes a second or two


class ArrayLayout(Layout):
    """Each rank has its own copy of the model."""

    kind = "a parameter of the function"

    def __init__(self, size: int, everyone: Comm, labels: Labels | None = None) -> None:
        self.comm, self.groups = ALONE, Groups(ALONE, everyone)
        self.size, self.start, self.rows = size, 0, size
        self.labels = labels

    def read(self, value: Any, name: str) -> Floats:
        return super().read(align_vector(value, name, self.labels), name)

    def vector(self, values: Floats) -> Floats:
        return values.flatten()

    def column(self, vector: Floats) -> Floats:
        return vector[:, None].copy()

    def multivector(self, block: Floats) -> Floats:
        return block.copy()


class RootCoordinates(Coordinates):
    """The w of m = mean + L w, for the initial covariance L Lᵀ.

    `from_primal` and `to_dual` invert L, which for a large `SquareRoot` takes an iteration.
    """

    can_sample = mixed_units = True

    def __init__(self, layout: Layout, mean: Floats, root: Root, names: list[Hashable] | None = None) -> None:
        self.layout, self.comm, self.mean, self.root = layout, layout.comm, mean[:, None].copy(), root
        self.invertible, self.names = root.invertible, names

    @property
    def rows(self) -> int:
        return self.root.shape[1]

    def from_dual(self, dual: Floats) -> Floats:
        return self.root.apply_transpose(dual)

    def from_primal(self, primal: Floats) -> Floats:
        block = self.root.solve(primal)
        missed, whole = (np.linalg.norm(part) for part in (self.to_primal(block) - primal, primal))
        if not missed <= REACHED * whole:
            raise ValueError(
                f"The initial density cannot give this parameter: {missed / whole:.1g} of its deviation from the mean "
                "lies where the covariance is singular, or nearly. Start from the initial mean, or from a sample."
            )
        return block

    def to_dual(self, block: Floats) -> Floats:
        return self.root.solve_transpose(block)

    def to_primal(self, block: Floats) -> Floats:
        return self.root.apply(block)

    def inner(self, left: Floats, right: Floats) -> Floats:
        return left.T @ right

    def squared_norms(self, block: Floats) -> Floats:
        return np.einsum("ij,ij->j", block, block)

    def resync(self, block: Floats) -> Floats:
        return block

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        return self.to_primal(generator.standard_normal((count, self.rows)).T)

    def sampler(self, directions: Floats) -> Sampler:
        def draw(count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
            white = generator.standard_normal((count, self.rows)).T
            return self.to_primal(white), self.inner(directions, white)

        return draw

    def fields(self) -> list[Field]:
        return self._fields

    @cached_property
    def _fields(self) -> list[Field]:
        if max(self.root.shape) <= DENSE_SHAPES:
            root = self.to_primal(np.eye(self.rows))
            return matrix_fields(root @ root.T, self.names)
        (field,) = super().fields()
        uniform = [uniform_shape(ALONE, field.rows)] * (self.rows >= self.layout.rows)
        return [Field(field.name, field.rows, field.shapes + uniform)]

    def mass(self, primal: Floats) -> Floats:
        return primal
